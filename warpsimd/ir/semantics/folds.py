"""What reductions and scans compute, in NumPy. The order of their steps decides the bits on every backend.

Both work on fields: vectors of one width, whose i-th elements together make up the i-th item. With `columns`,
the fields are row-major matrices, and each line along `axis` is folded on its own.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from warpsimd.ir.dtypes import FLOATS, Data, DType, limits
from warpsimd.ir.semantics.values import maximum, minimum, next_power_of_two

FOLDS: dict[str, Callable[[Data, Data], Data]] = {
    "add": np.add,
    "mul": np.multiply,
    "min": minimum,
    "max": maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


class Computable(Protocol):
    def compute(self, low: Sequence[Data], high: Sequence[Data]) -> list[Data]: ...


Fold: TypeAlias = str | Computable  # It is a key of `FOLDS`, or the `Combiner` of a user's function.


def identity(fold: str, dtype: DType) -> float:
    """Returns the value that a fold can combine with any other without changing that one's bits."""
    if dtype in FLOATS:
        return {"add": -0.0, "mul": 1.0}.get(fold, np.nan)
    low, high = limits(dtype)
    return {"mul": 1, "min": high, "max": low, "and": low | high}.get(fold, 0)


def is_order_free(fold: Fold, dtype: DType) -> bool:
    """Returns whether every order of the steps gives the same bits."""
    return isinstance(fold, str) and not (dtype in FLOATS and fold in ("add", "mul"))


def _combine(fold: Fold, low: Sequence[Data], high: Sequence[Data]) -> list[Data]:
    return [FOLDS[fold](*low, *high)] if isinstance(fold, str) else fold.compute(low, high)


def _as_lines(operands: Sequence[Data], columns: int | None, axis: int) -> tuple[list[Data], list[Data]]:
    """Returns the fields with the axes (warp, line, place in the line), and their identities to match."""
    count, warps = len(operands) // 2, max(map(len, operands))
    lines = []
    for x in operands[:count]:
        matrix = np.broadcast_to(x, (warps, x.shape[1])).reshape(warps, -1, columns or x.shape[1])
        lines.append(matrix if axis else matrix.swapaxes(1, 2))
    return lines, [x[:, :, None] for x in operands[count:]]


def _padded(lines: Data, padding: Data) -> Data:
    *outer, length = lines.shape
    extra = next_power_of_two(length) - length
    return np.concatenate([lines, np.broadcast_to(padding, (*outer, extra))], axis=2) if extra else lines


def _flattened(lines: Data, axis: int) -> Data:
    return (lines if axis else lines.swapaxes(1, 2)).reshape(len(lines), -1)


def reduce(
    *operands: Data, fold: Fold, columns: int | None = None, axis: int = 1, repeats: bool = False
) -> tuple[Data, ...]:
    """Pads each line to a power of two, and folds its upper half onto the lower until one item is left.

    With `repeats`, every item of a line gets the line's result.
    """
    lines, identities = _as_lines(operands, columns, axis)
    totals = list(map(_padded, lines, identities))
    while half := totals[0].shape[2] // 2:
        totals = _combine(fold, [x[..., :half] for x in totals], [x[..., half:] for x in totals])
    return tuple(_flattened(np.broadcast_to(x, lines[0].shape) if repeats else x, axis) for x in totals)


def reduce_warp(x: Data, *, fold: str) -> Data:
    return reduce(x, np.zeros_like(x[:, :1]), fold=fold)[0]


def scan(
    *operands: Data,
    fold: Fold,
    columns: int | None = None,
    axis: int = 1,
    exclusive: bool = False,
    reverse: bool = False,
) -> tuple[Data, ...]:
    """Joins ever longer spans in pairs, combining the left one's last item with all of the right one.

    This is Sklansky's scan. An `exclusive` one then moves every item up, and starts with the identities.
    A scan in `reverse` is the mirror image. With no `columns`, its padding is mirrored too, and comes first.
    """
    lines, identities = _as_lines(operands, columns, axis)
    length, way = lines[0].shape[2], -1 if reverse else 1
    before, after = (way, 1) if columns else (1, way)
    padded = (_padded(x[..., ::before], fill) for x, fill in zip(lines, identities, strict=True))
    running = [np.array(x[..., ::after], order="C") for x in padded]
    for bit in range((length - 1).bit_length()):
        pairs = [x.reshape(*x.shape[:2], -1, 2, 2**bit) for x in running]
        rights = [x[..., 1, :] for x in pairs]
        lefts = [np.broadcast_to(x[..., 0, -1:], rights[0].shape) for x in pairs]
        for right, joined in zip(rights, [*map(np.array, _combine(fold, lefts, rights))], strict=True):
            right[...] = joined
    if exclusive:
        firsts = [np.broadcast_to(x, (*lines[0].shape[:2], 1)) for x in identities]
        running = [np.concatenate(pair, axis=2)[..., :-1] for pair in zip(firsts, running, strict=True)]
    return tuple(_flattened(x[..., ::after][..., :length][..., ::before], axis) for x in running)
