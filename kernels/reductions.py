"""Sums, means, maxima and minima over any axes.

A long axis takes several passes, each of which leaves a shorter axis of partial results. There are no
atomics, so the order of a sum is fixed.
"""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from warpsimd.experimental import empty, replayed_operation
from warpsimd.kernels import signatures
from warpsimd.kernels.arrays import (
    FLOATS,
    Array,
    Shape,
    as_axis,
    as_dtype,
    bools_as_u8,
    compute_dtype,
    require_array,
    sum_dtype,
)
from warpsimd.kernels.movement import contiguous, reshape_unit_stride, write_result
from warpsimd.kernels.reduction_kernels import (
    MAX_STAGED_LENGTH,
    TILE_ELEMENTS,
    ReductionTile,
    extremum_pass,
    sum_pass,
)
from warpsimd.kernels.signatures import Int

Axes = Int | tuple[Int, ...] | list[int] | None


def _as_lines(x: Array, axes: list[int]) -> tuple[Array, bool]:
    """Arranges `x` as [batch, line, element], and tells whether the lines are columns in memory.

    That choice depends only on the shape, so that the order of a sum does not depend on the strides.
    """
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    length, count = (math.prod(x.shape[axis] for axis in group) for group in (axes, kept))
    axes_are_adjacent = axes and axes[-1] - axes[0] == len(axes) - 1
    if axes_are_adjacent:
        inner = math.prod(x.shape[axes[-1] + 1 :])
        if inner > 1 and length * inner >= TILE_ELEMENTS:
            return reshape_unit_stride(x, (count // inner, length, inner)).transpose(0, 2, 1), True
    rows = reshape_unit_stride(x.transpose(kept + axes), (1, count, length))
    return contiguous(rows) if length <= MAX_STAGED_LENGTH else rows, False  # Staging reads them as 1-D.


def _passes(lines: Array, are_columns: bool) -> Iterator[tuple[ReductionTile, int | tuple[int, int], int]]:
    """Yields each pass's tile, its launch grid, and the length that it leaves. The last pass leaves 1."""
    batches, count, length = lines.shape
    while True:
        tile = ReductionTile.for_lines(count, length, are_columns)
        grid_shape = tile.grid_shape((batches, count, length))
        blocks, length = math.prod(grid_shape), grid_shape[2]
        uses_shared_memory = tile.warps > 1 or tile.staged_length
        yield tile, (blocks, tile.warps) if uses_shared_memory else blocks, length
        if length == 1:
            return


def _pass_output(lines: Array, length: int, dtype: Any, tile: ReductionTile, final: Array | None) -> Array:
    """Returns where a pass writes: `final` for the last pass, or else a new array laid out like `lines`."""
    batches, count, _ = lines.shape
    if length == 1 and final is not None:
        return final.reshape(batches, count, 1)
    if tile.lines_are_columns:
        return empty(lines, (batches, length, count), dtype).transpose(0, 2, 1)
    return empty(lines, (batches, count, length), dtype)


def _runs_of_adjacent(axes: list[int]) -> list[list[int]]:
    """Splits [0, 2, 3] into [[0], [2, 3]]. Within a run, an axis minus its place in the list is constant."""
    runs = groupby(enumerate(axes), key=lambda pair: pair[1] - pair[0])
    return [[axis for _, axis in run] for _, run in runs]


def _sum_into(target: Array, x: Array, axes: list[int], divisor: float | None) -> None:
    runs = _runs_of_adjacent(axes)
    if len(runs) > 1:  # Summing one run at a time avoids a transposed copy of `x`.
        rest = empty(x, _reduced_shape(x, runs[-1], keepdims=False), compute_dtype(target.dtype))
        if rest.size:
            _sum_into(rest, x, runs[-1], None)
        return _sum_into(target, rest, axes[: -len(runs[-1])], divisor)
    lines, are_columns = _as_lines(x, axes)
    for tile, grid, length in _passes(lines, are_columns):
        partials = _pass_output(lines, length, compute_dtype(target.dtype), tile, target)
        sum_pass[grid](tile, lines, partials, divisor if length == 1 else None)
        lines = partials


def _as_axes(axis: Axes, x: Array) -> list[int]:
    """Checks `x` and the `axis` argument, and returns the axes to reduce in increasing order."""
    require_array(x)
    given = range(x.ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    axes = sorted(as_axis(one, x) for one in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis={axis} names an axis twice, for an array of shape {x.shape}")
    return axes if x.ndim else []  # A 0-d array accepts axis 0, but has nothing to reduce.


def _reduced_shape(x: Array, axes: list[int], keepdims: bool) -> Shape:
    return tuple(
        1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes
    )


@signatures.on_arrays
@replayed_operation
def sum(
    x: Array, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, out: Array | None = None
) -> Array:
    """Returns the sum over an axis, a tuple of axes, or by default all of them, as `numpy.sum` does.

    By default floats keep their dtype, unsigned integers give u64, and other integers and bools give i64.
    `dtype` may be any but bool. Integers wrap around, and f16 and bf16 are added in f32 and rounded once. The
    sum of no elements is 0. `out` must have exactly the result's shape and dtype.

    The order of the additions depends only on the shape, so results repeat, whatever the strides.
    """
    axes = _as_axes(axis, x)
    result_dtype = sum_dtype(x.dtype) if dtype is None else as_dtype(dtype)
    if result_dtype.kind == "b":
        raise TypeError(f"the sum of an array of shape {x.shape} cannot be bool: use max()")
    shape = _reduced_shape(x, axes, keepdims)
    return write_result(lambda target: _sum_into(target, x, axes, None), shape, result_dtype, out, x)


@signatures.on_arrays
@replayed_operation
def mean(
    x: Array, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, out: Array | None = None
) -> Array:
    """Returns the mean over an axis, a tuple of axes, or by default all of them, as `numpy.mean` does.

    By default floats keep their dtype, and integers and bools give f64. `dtype` must be a float. The mean of
    no elements is NaN, with no warning. The additions are those of `sum`, so results repeat. `out` must have
    exactly the result's shape and dtype.
    """
    axes = _as_axes(axis, x)
    if dtype is None:
        dtype = x.dtype if x.dtype in FLOATS else np.float64
    if (result_dtype := as_dtype(dtype)) not in FLOATS:
        raise TypeError(f"the mean of an array of shape {x.shape} is a float, not {result_dtype}")
    count = 1.0 * math.prod(x.shape[axis] for axis in axes)
    shape = _reduced_shape(x, axes, keepdims)
    return write_result(lambda target: _sum_into(target, x, axes, count), shape, result_dtype, out, x)


def _extremum(name: str, x: Array, axis: Axes, keepdims: bool, out: Array | None) -> Array:
    """Does the work of the operation of this name: "max", "min", "argmax" or "argmin"."""
    wants_index, is_max = name.startswith("arg"), name.endswith("max")
    axes = _as_axes(axis, x)
    if any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(f"there is no {name} of nothing: the array has shape {x.shape}, and axis={axis}")

    def write(target: Array) -> None:
        lines, are_columns = _as_lines(x, axes)
        line_indices = None
        for tile, grid, length in _passes(lines, are_columns):
            values = bools_as_u8(_pass_output(lines, length, x.dtype, tile, None if wants_index else target))
            indices = _pass_output(lines, length, np.int64, tile, target) if wants_index else None
            extremum_pass[grid](tile, lines, line_indices, values, indices, is_max)
            lines, line_indices = values, indices

    return write_result(
        write, _reduced_shape(x, axes, keepdims), np.int64 if wants_index else x.dtype, out, x
    )


@signatures.on_arrays
@replayed_operation
def max(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """Returns the greatest element over an axis, a tuple of axes, or by default all, as `numpy.max` does.

    The result is NaN if any element is, and 0.0 counts as greater than -0.0. Reducing an empty axis is a
    ValueError. `out` must have exactly the result's shape, and the dtype of `x`.
    """
    return _extremum("max", x, axis, keepdims, out)


@signatures.on_arrays
@replayed_operation
def min(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """Returns the least element over an axis, a tuple of axes, or by default all, as `numpy.min` does.

    The result is NaN if any element is, and -0.0 counts as less than 0.0. Reducing an empty axis is a
    ValueError. `out` must have exactly the result's shape, and the dtype of `x`.
    """
    return _extremum("min", x, axis, keepdims, out)


@signatures.on_arrays
@replayed_operation
def argmax(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """Returns the i64 index of the greatest element along an axis, as `numpy.argmax` does.

    Over a tuple of axes, or by default all, the index counts through them in row-major order. Of equal
    elements the first wins, and -0.0 equals 0.0. If there is a NaN, the first NaN wins. Reducing an empty
    axis is a ValueError. `out` must be i64, of exactly the result's shape.
    """
    return _extremum("argmax", x, axis, keepdims, out)


@signatures.on_arrays
@replayed_operation
def argmin(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """Returns the i64 index of the least element along an axis, as `numpy.argmin` does.

    Over a tuple of axes, or by default all, the index counts through them in row-major order. Of equal
    elements the first wins, and -0.0 equals 0.0. If there is a NaN, the first NaN wins. Reducing an empty
    axis is a ValueError. `out` must be i64, of exactly the result's shape.
    """
    return _extremum("argmin", x, axis, keepdims, out)
