"""The ops that are not done strip by strip. Each takes and gives vectors in slots, and scalars as terms."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from warpsimd.codegen.cpu import tensor_cores, tiles
from warpsimd.codegen.cpu.folds import Folder, reader_of
from warpsimd.codegen.cpu.frame import Frame, Slot
from warpsimd.ir.dtypes import BOOL, I32, I64, U32, U64, Data
from warpsimd.ir.function import Op
from warpsimd.ir.math.terms import Term
from warpsimd.ir.ops import compute
from warpsimd.ir.semantics.values import next_power_of_two

Results = Sequence[Slot | Term]


def _entry(frame: Frame, numbers: Data, index: Term) -> Term:
    """Numbers that are evenly spaced need no table, which would grow with a wide row."""
    if len(steps := np.unique(np.diff(numbers))) > 1:
        return frame.table(numbers.astype(I32)).load(index)
    return index * int(steps.sum()) + int(numbers[0])


def _permuted(frame: Frame, source: Slot, indices: Data) -> Slot:
    """Element i of the result is element `indices[i]` of the source."""
    width, result = len(indices), frame.slot(source.dtype, len(indices))
    lanes = frame.lanes_for(width)
    pattern = np.resize(indices, lanes) - indices[:lanes].min()
    starts, reach = indices[::lanes] - pattern[0], int(pattern.max()) + 1
    # If every strip takes the same pattern from a short run, one load and one shuffle make it.
    is_regular = reach <= 2 * frame.code.target.lanes and starts.min() >= 0
    is_regular = is_regular and np.array_equal((starts[:, None] + pattern).ravel()[:width], indices)
    with frame.code.loop(width, lanes) as index:
        if is_regular:
            start = _entry(frame, starts, index >> (lanes.bit_length() - 1))
            strip = frame.code.shuffle(source.load(start, reach), pattern)
        else:
            strip = source.gather(frame.table(indices.astype(I32)).load(index, lanes))
        result.store(index, strip, lanes)
    return result


def _copy(source: Slot, target: Slot, start: int) -> None:
    """It may overwrite what follows in the target."""
    with source.frame.code.loop(source.width, lanes := source.frame.lanes_for(source.width)) as index:
        target.store(index + start, source.load(index, lanes))


def _fill(target: Slot, start: Term, x: Term) -> None:
    lanes = target.frame.lanes_for(target.width)
    with target.frame.code.loop(target.width, lanes, first=start) as index:
        target.store(index, x, lanes)


def _padded(frame: Frame, source: Slot, width: int, fill: Term) -> Slot:
    _copy(source, result := frame.slot(source.dtype, width), 0)
    _fill(result, frame.code.constant(source.width), fill)
    return result


def _rearrange(frame: Frame, op: Op, *sources: Slot) -> Results:
    """The op's meaning says where the elements go. Several sources are first laid end to end."""
    starts = np.cumsum([0, *(x.width for x in sources)]).tolist()
    places = [start + np.arange(x.width)[None] for start, x in zip(starts, sources, strict=False)]
    joined = sources[0]
    if len(sources) > 1:
        joined = frame.slot(joined.dtype, starts[-1])
        for start, source in zip(starts, sources, strict=False):
            _copy(source, joined, start)
    return [_permuted(frame, joined, compute(op.name, places, op.attrs)[0][0])]


def _lines(op: Op) -> tuple[int, int, int]:
    """Returns the rows and the columns of a fold's operands, and its axis."""
    width = op.sources[0].type.width
    columns = op.attrs.get("columns") or width
    return width // columns, columns, op.attrs.get("axis", 1)


def _repeated(frame: Frame, totals: Slot, rows: int, columns: int, axis: int) -> Slot:
    """Gives each element of a matrix the total of its line."""
    result, lanes = frame.slot(totals.dtype, rows * columns), frame.lanes_for(rows * columns)
    with frame.code.loop(result.width, lanes) as index:
        is_one_line = axis and columns % lanes == 0
        places = index.cast(U32) if is_one_line else index.cast(U32) + frame.code.iota(lanes, U32)
        lines = places.apply("div_trunc" if axis else "rem_trunc", places, columns)
        result.store(index, totals.gather(lines.minimum(totals.width - 1)), lanes)
    return result


def _reduce(frame: Frame, op: Op, *operands: Any) -> Results:
    x = op.bind(operands)
    (rows, columns, axis), folder = _lines(op), Folder(frame, op.attrs["fold"], x.identities)
    read = reader_of(x.sources)
    totals = folder.reduce(read, rows, columns) if axis else folder.reduce(read, 1, rows, columns)
    if not op.attrs.get("repeats"):
        return totals
    return [
        total.load(0) if total.width == 1 else _repeated(frame, total, rows, columns, axis)
        for total in totals
    ]


def _scan(frame: Frame, op: Op, *operands: Any) -> Results:
    """A scan down columns, or in reverse, permutes its operands so that it runs along rows, and back."""
    x, (rows, columns, axis) = op.bind(operands), _lines(op)
    folder, exclusive = Folder(frame, op.attrs["fold"], x.identities), op.attrs.get("exclusive", False)
    sources, width, reverse = x.sources, rows * columns, op.attrs.get("reverse")
    if axis and not reverse:
        return folder.scan(sources, columns, exclusive)
    if not op.attrs.get("columns"):  # The padding is mirrored too.
        columns = next_power_of_two(width)
        sources = [
            _padded(frame, slot, columns, fill) for slot, fill in zip(sources, x.identities, strict=True)
        ]
    lines = np.moveaxis(np.arange(rows * columns).reshape(rows, columns), axis, 1)[:, :: -1 if reverse else 1]
    scanned = folder.scan(
        [_permuted(frame, slot, lines.ravel()) for slot in sources], lines.shape[1], exclusive
    )
    return [_permuted(frame, slot, np.argsort(lines.ravel(), kind="stable")[:width]) for slot in scanned]


def _any(frame: Frame, op: Op, mask: Slot) -> Results:
    folder = Folder(frame, "or", [frame.code.constant(False, BOOL)])
    return [folder.reduce(reader_of([mask]), 1, mask.width)[0].load(0)]


def _bitmask(frame: Frame, op: Op, mask: Slot) -> Results:
    return [frame.code.bitmask(mask.load(0, mask.width)).cast(U64)]


def _match_any(frame: Frame, op: Op, source: Slot) -> Results:
    result, everyone = frame.slot(U64, source.width), source.load(0, source.width)
    with frame.code.loop(source.width) as index:
        result.store(index, frame.code.bitmask(everyone.equals(source.load(index))))
    return [result]


def _lookup(frame: Frame, op: Op, source: Slot, indices: Slot | Term) -> Results:
    def read(index: Term) -> Term:
        return source.gather(index.cast(U32).minimum(source.width - 1))  # Padding may hold anything.

    if isinstance(indices, Term):
        return [read(indices)]
    result = frame.slot(source.dtype, indices.width)
    with frame.code.loop(indices.width, lanes := frame.lanes_for(indices.width)) as index:
        result.store(index, read(indices.load(index, lanes)), lanes)
    return [result]


def _counting(frame: Frame, mask: Slot, visit: Callable[[Term, Term], None]) -> Term:
    """Calls `visit` with each index and the number of true elements before it. Returns the number of all."""
    count = frame.code.variable(I64).set(frame.code.constant(0))
    with frame.code.loop(mask.width) as index:
        visit(index, before := count.get())
        count.set(before + mask.load(index).cast(I64))
    return count.get()


def _rank(frame: Frame, op: Op, mask: Slot) -> Results:
    result = frame.slot(I32, mask.width)
    _counting(frame, mask, lambda index, before: result.store(index, before.cast(I32)))
    return [result]


def _compress(frame: Frame, op: Op, source: Slot, mask: Slot) -> Results:
    result = frame.slot(source.dtype, source.width)
    count = _counting(frame, mask, lambda index, before: result.store(before, source.load(index)))
    _fill(result, count, frame.code.constant(0, source.dtype))
    return [result]


CROSSINGS: dict[str, Callable[..., Results]] = {
    "any": _any,
    "bitmask": _bitmask,
    "match_any": _match_any,
    "reduce": _reduce,
    "scan": _scan,
    "broadcast": _rearrange,
    "transpose": _rearrange,
    "swizzle": _rearrange,
    "lookup": _lookup,
    "rank": _rank,
    "compress": _compress,
    "copy": tiles.copy,
    "mbarrier_init": tiles.mbarrier_init,
    "mbarrier_arrive": tiles.mbarrier_arrive,
    "mma": tensor_cores.mma,
    # A copy or a product ends as soon as it starts.
    "copy_wait": lambda *_: (),
    "wgmma_wait": lambda frame, op, enabled, *accumulator: accumulator,
}
