"""Arrays that are made from numbers alone."""

import math
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Simd, View, i64
from warpsimd.experimental import empty
from warpsimd.kernels.arrays import FLOATS, Array, Shape, as_dtype, compute_dtype

ELEMENTS_PER_WARP = 256


def _allocate(shape: Shape, dtype: Any, device: str, zeroed: bool = False) -> Array:
    if not isinstance(device, str) or device not in ("cpu", "cuda"):
        raise ValueError(f'`device` is "cpu" or "cuda", not {device!r}')
    return empty(device, shape, as_dtype(dtype, fp8=True), zeroed)


def zeros(shape: Any, dtype: Any, device: str) -> Array:
    given = shape if isinstance(shape, tuple | list) else [shape]
    if isinstance(dtype, int) or not all(isinstance(size, int | np.integer) for size in given):
        raise TypeError(f"zeros takes a size or a tuple of sizes, and a dtype, not {shape!r} and {dtype!r}")
    sizes = tuple(map(int, given))
    if any(size < 0 for size in sizes):
        raise ValueError(f"a shape cannot have a negative size, as {sizes} has")
    return _allocate(sizes, dtype, device, zeroed=True)


@ws.kernel
def _fill_progression(out: View, first: Any, second: Any) -> None:
    """Continues from the first two elements by the formula of `numpy.arange`, and so with its roundings."""
    T, start = compute_dtype(out.dtype), ws.warp_id() * ELEMENTS_PER_WARP
    index = Simd[i64, ELEMENTS_PER_WARP].iota() + start
    values = (first.cast(T) + index.cast(T) * (second.cast(T) - first.cast(T))).cast(out.dtype)
    (index > 1).select(values, (index == 1).select(second, first)).store(out[start:])


def arange(start: Any, stop: Any, step: Any, dtype: Any, device: str) -> Array:
    given = [0, start, step] if stop is None else [start, stop, step]
    for x in given:
        if not isinstance(x, int | float | np.integer | np.floating):
            raise TypeError(f"arange takes real numbers, not {type(x).__name__}")
    are_whole = all(isinstance(x, int | np.integer) for x in given)
    start, stop, step = map(int if are_whole else float, given)
    if not step or not math.isfinite((stop - start) / step):
        raise ValueError(f"there is no range from {start} to {stop} in steps of {step}")
    if dtype is None:
        dtype = np.int64 if are_whole else np.float64
        if are_whole and (whole := range(start, stop, step)) and not -(2**63) <= whole[-1] < 2**63:
            raise OverflowError(f"the range reaches {whole[-1]}, which int64 cannot hold: pass a dtype")
    if (dtype := as_dtype(dtype)).kind == "b":
        raise TypeError("a range cannot be of bools")
    count = ws.cdiv(stop - start, step) if are_whole else math.ceil((stop - start) / step)
    out = _allocate((max(count, int(start < stop if step > 0 else start > stop)),), dtype, device)
    if out.size:
        # As Python ints, those that the dtype cannot hold are an OverflowError.
        first_two = start, start + step if out.size > 1 else start
        scalars = [dtype.type(x if dtype in FLOATS else int(x)) for x in first_two]
        _fill_progression[ws.cdiv(out.size, ELEMENTS_PER_WARP)](out, *scalars)
    return out
