"""`ws.compare`, which makes one call on two backends and compares the bits that they give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from warpsimd.interop.exchange import as_array
from warpsimd.ir.dtypes import FLOATS, NAMES, Data, unsigned
from warpsimd.launch.on_copies import call_on_copies, map_leaves
from warpsimd.runtime import gpu
from warpsimd.runtime.backends import Watcher


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `ws.compare` returns. It is true if the backends agree, and it prints as one sentence.

    Attributes:
        backends: The names of the two backends.
        name: The first array that differs: "result", or the name of an argument, with a subscript if it is
            inside a tuple, a list or a dict. It is None if the backends agree.
        index: The index of that array's first differing element, in row-major order.
        values: That element on each backend, in the order of `backends`.

    `index` and `values` are also None if the arrays differ in type or shape, or one backend returns none.
    """

    backends: tuple[str, ...]
    name: str | None = None
    index: tuple[int, ...] | None = None
    values: tuple[np.generic, np.generic] | None = None
    _text: str = ""

    def __bool__(self) -> bool:
        return self.name is None

    def __repr__(self) -> str:
        return self._text


def _outcome(backend: str, function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Data]:
    """Makes the call on one backend, and returns by name its results and its arguments' copies afterwards."""
    result, arrays = call_on_copies(Watcher(backend), function, args, kwargs)
    results: dict[str, Data] = {}

    def keep(name: str, x: Any) -> None:
        if (x := as_array(x, name)) is not None:
            results[name] = gpu.downloaded(x) if hasattr(x, "__cuda_array_interface__") else np.asarray(x)

    has_argument_named_result = any(x.partition("[")[0] == "result" for x in arrays)
    map_leaves(keep, "the result" if has_argument_named_result else "result", result)
    return results | arrays


def _differs(a: Data, b: Data) -> Data:
    """Returns a mask of the elements whose bits differ, except that all NaNs count as equal."""
    if a.dtype not in FLOATS:
        return np.asarray(a != b)
    with np.errstate(all="ignore"):
        return np.asarray((a.view(unsigned(a.dtype)) != b.view(unsigned(b.dtype))) & ((a == a) | (b == b)))


def compare(
    function: Callable[..., object], /, *args: object, backends: Sequence[str] | None = None, **kwargs: object
) -> Comparison:
    """Calls a function, or a launch such as `kernel[grid]`, on two backends, and compares the bits.

    Each call gets its own host copies of the arrays among the arguments, with the same strides, alignment and
    overlap, so the originals do not change. Arrays that the function reaches in other ways are not copied.
    What the calls return and what they leave in the copies are both compared. All NaNs count as equal, but
    0.0 and -0.0 differ. An exception from either call propagates.

    `backends` is a pair of names, and one name, or more than two, is a `ValueError`. By default they are
    "emulator" and "cuda", or with no GPU "python" and "emulator".
    """
    pair = tuple(backends or (("emulator", "cuda") if gpu.has_gpu() else ("python", "emulator")))
    if len(pair) != 2:
        raise ValueError(f"`backends` is a pair of names, not {backends!r}")
    ours, theirs = (_outcome(backend, function, args, kwargs) for backend in pair)
    for name in ours | theirs:
        a, b = ours.get(name), theirs.get(name)
        if a is None or b is None or (a.dtype, a.shape) != (b.dtype, b.shape):
            kinds = [
                "missing" if x is None else f"{NAMES.get(x.dtype, x.dtype)} of shape {x.shape}"
                for x in (a, b)
            ]
            return Comparison(
                pair, name, _text=f'`{name}` is {kinds[0]} on "{pair[0]}", but {kinds[1]} on "{pair[1]}"'
            )
        if (differs := _differs(a, b)).any():
            index = tuple(map(int, np.unravel_index(differs.argmax(), a.shape)))
            text = (
                f'`{name}`{[*index] if index else ""} is {a[index]!s} on "{pair[0]}", but {b[index]!s} '
                f'on "{pair[1]}": {differs.sum():,} of its {a.size:,} elements differ'
            )
            return Comparison(pair, name, index, (a[index], b[index]), text)
    count = sum(x.size for x in ours.values())
    return Comparison(pair, _text=f'"{pair[0]}" and "{pair[1]}" agree on all {count:,} elements')
