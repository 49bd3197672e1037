"""Copies and transposes, and the helpers that bring arrays into the layouts that kernels need."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import warpsimd as ws
from warpsimd import Const, Simd, View
from warpsimd.experimental import empty, replayed_operation
from warpsimd.kernels import signatures
from warpsimd.kernels.arrays import (
    Array,
    Shape,
    as_axis,
    as_bits,
    may_overlap,
    move_axis,
    next_power_of_two,
    require_array,
    require_out,
    view_as,
)
from warpsimd.kernels.signatures import Int

TRANSPOSE_WARPS, TRANSPOSE_TILE_SIDE = 16, 64
MIN_TRANSPOSE_ELEMENTS = 512  # A smaller matrix is copied elementwise.

copy_elementwise = ws.elementwise(lambda x: x)


def unravel(index: Any, sizes: Sequence[int]) -> list[Any]:
    """Splits a flat row-major index, or a vector of them, into coordinates, as `numpy.unravel_index` does."""
    coordinates = []
    for size in reversed(sizes[1:]):
        index, coord = divmod(index, size)
        coordinates.append(coord)
    return [index, *reversed(coordinates)]


@ws.kernel
def _transpose(x: View, out: View, rows: Const[int], columns: Const[int]) -> None:
    """Copies a matrix that is row-major in `x` to a column-major `out`, one tile for each block.

    The tile goes through shared memory, so that the loads and the stores are both coalesced.
    """
    *batch, tile_row, tile_column = unravel(
        ws.block_id(), [*x.shape[:-2], ws.cdiv(x.shape[-2], rows), ws.cdiv(x.shape[-1], columns)]
    )
    top, left = tile_row * rows, tile_column * columns
    odd_pitch = columns | 1  # This spreads a column over all the banks, which avoids bank conflicts.
    tile = ws.shared(x.dtype, (rows, odd_pitch))[:, :columns]
    _copy_tile(x[*batch, top:, left:], tile, rows, columns)
    ws.barrier()
    _copy_tile(tile.T, out[*batch, top:, left:].T, columns, rows)


def _copy_tile(source: View, target: View, rows: int, columns: int) -> None:
    """Copies a tile with the whole block. Each warp takes an equal run of it in row-major order."""
    count = rows * columns // ws.warps_per_block()
    shape = max(count // columns, 1), min(count, columns)
    row, column = divmod(ws.warp_in_block() * count, columns)
    part = Simd[source.dtype, count].load(source[row:, column:], shape=shape)
    part.store(target[row:, column:], shape=shape)


def copy(x: Array, out: Array) -> None:
    """Copies between arrays of one shape and dtype, by a tiled transpose if their fastest axes differ."""
    x, out = as_bits(x), as_bits(out)
    if x.size and not may_overlap(x, out):
        # The fastest axis of `out` is the last one from here on.
        x, out = merge_axes([x, out], sorted(range(out.ndim), key=lambda axis: -spacing(out, axis)))
        fastest = min(range(x.ndim), key=lambda axis: spacing(x, axis))
        is_transposed = fastest != x.ndim - 1 and x.strides[-1] != 0
        if is_transposed and x.shape[fastest] * x.shape[-1] >= MIN_TRANSPOSE_ELEMENTS:
            return _launch_transpose(*(move_axis(y, fastest, -1) for y in (x, out)))
    copy_elementwise(x, out=out)


def _launch_transpose(x: Array, out: Array) -> None:
    """Uses square tiles, or oblong ones of the same area if the matrices have few rows or columns."""
    *batches, height, width = x.shape
    area = TRANSPOSE_TILE_SIDE**2
    rows = next_power_of_two(height, most=area // next_power_of_two(width, most=TRANSPOSE_TILE_SIDE))
    columns = area // rows
    blocks = math.prod(batches) * ws.cdiv(height, rows) * ws.cdiv(width, columns)
    _transpose[blocks, TRANSPOSE_WARPS](x, out, rows, columns)


def spacing(x: Array, axis: int) -> float:
    """Returns the bytes between neighbours along an axis. One that never moves in memory is the slowest."""
    return math.inf if x.shape[axis] == 1 else abs(x.strides[axis]) or math.inf


def merged_sizes(arrays: Sequence[Array], axes: Sequence[int]) -> list[int]:
    """Returns the sizes of these axes, after merging the neighbours that every array's strides allow."""
    shape = arrays[0].shape
    axes = [axis for axis in axes if shape[axis] != 1]
    sizes = [shape[axis] for axis in axes[:1]]
    for outer, inner in pairwise(axes):
        if 0 in shape or all(x.strides[outer] == x.strides[inner] * shape[inner] for x in arrays):
            sizes[-1] *= shape[inner]
        else:
            sizes.append(shape[inner])
    return sizes


def merge_axes(arrays: Sequence[Array], *groups: Sequence[int]) -> list[Array]:
    """Views arrays of one shape with the axes in this order. Each group gets as few as it can, or one."""
    order = [axis for group in groups for axis in group]
    sizes = [merged_sizes(arrays, group) for group in groups]
    # An axis that None adds has a stride of 0, so it takes nothing from what is known of the alignment.
    key = tuple(entry for group in sizes for entry in ((slice(None),) * len(group) or (None,)))
    return [x.transpose(order).reshape([size for group in sizes for size in group])[key] for x in arrays]


@signatures.on_arrays
@replayed_operation
def contiguous(x: Array, *, out: Array | None = None) -> Array:
    """Returns `x` in row-major order: `x` itself if it already is, and otherwise a copy.

    With `out` it always copies, into whatever strides `out` has. That must have the shape and dtype of `x`,
    and may overlap it. The bits are copied unchanged, also those of NaNs and bools.
    """
    require_array(x, fp8=True)
    if out is None and x.flags.c_contiguous:
        return x
    out = empty(x, x.shape, x.dtype) if out is None else out
    require_out(out, x.shape, x.dtype)
    copy(x, out)
    return out


def reshape_unit_stride(x: Array, shape: Sequence[int]) -> Array:
    """Reshapes `x` so that its last axis has a stride of one element. It copies only if no view has that."""
    view = view_as(x, shape)
    if view is not None and (shape[-1] == 1 or view.strides[-1] == x.itemsize):
        return view
    return contiguous(x).reshape(shape)


def write_result(
    write: Callable[[Array], None], shape: Shape, dtype: Any, out: Array | None, *inputs: Array
) -> Array:
    """Handles `out=` for an operation, and returns its result.

    `write(target)` computes the result into a row-major array that overlaps none of the inputs. That is `out`
    if it qualifies, and otherwise a new array, which is then copied to `out` if there is one. `write` is not
    called for an empty result. Any input but the first may be None.
    """
    writes_in_place = False
    if out is not None:
        require_out(out, shape, dtype)
        writes_in_place = out.flags.c_contiguous and not any(
            may_overlap(x, out) for x in inputs if x is not None
        )
    target: Array = out if writes_in_place else empty(inputs[0], shape, dtype)
    if target.size:
        write(target)
    return target if out is None or writes_in_place else contiguous(target, out=out)


def as_rows(x: Array, axis: int) -> Array:
    """Returns a matrix whose rows run along the axis with unit stride, copying `x` if it must."""
    if axis < x.ndim - 1:
        x = move_axis(x, axis, -1)
    *others, length = x.shape or (1,)
    return reshape_unit_stride(x, (math.prod(others), length))


def from_rows(rows: Array, like: Array, axis: int, out: Array | None) -> Array:
    """Undoes `as_rows(like, axis)`, for rows whose length may have changed."""
    if like.ndim == 0:
        return contiguous(rows.reshape(()), out=out)
    shape = (*like.shape[:axis], *like.shape[axis + 1 :], rows.shape[1])
    return contiguous(move_axis(rows.reshape(shape), -1, axis), out=out)


def along_axis(
    write: Callable[[Array, Array], None], x: Array, axis: Int, dtype: Any, out: Array | None
) -> Array:
    """Runs an operation on rows along any axis of `x`. `write(rows, results)` gets matrices of one shape."""
    axis = as_axis(axis, x)
    rows = as_rows(x, axis)

    def write_rows(target: Array) -> None:
        write(rows, target.reshape(rows.shape))

    if axis >= x.ndim - 1:
        return write_result(write_rows, x.shape, dtype, out, x)
    return from_rows(write_result(write_rows, rows.shape, dtype, None, x), x, axis, out)
