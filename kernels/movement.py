"""Copies that change where elements lie, and with them the layouts that the other kernels ask for."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import warpsimd as ws
from warpsimd import Const, Simd, View, i32, i64
from warpsimd.experimental import empty, replayed_operation
from warpsimd.kernels.arrays import (
    Array,
    as_axis,
    as_bits,
    library,
    may_overlap,
    power_of_two,
    require_array,
    require_out,
    view_as,
)

TRANSPOSE_WARPS, TRANSPOSE_SIDE = 16, 64
TAKEN_BY_A_WARP = 256

copy_elementwise = ws.elementwise(lambda x: x)


def unravel(index: Any, sizes: Sequence[Any]) -> list[Any]:
    """The last axis counts fastest."""
    places = []
    for size in reversed(sizes[1:]):
        index, place = divmod(index, size)
        places.append(place)
    return [index, *reversed(places)]


@ws.kernel
def _transpose(x: View, out: View, rows: Const[int], columns: Const[int]) -> None:
    """Copies a tile that lies along its rows in `x` to where it lies along its columns in `out`."""
    *batch, down, across = unravel(
        ws.block_id(), [*x.shape[:-2], ws.cdiv(x.shape[-2], rows), ws.cdiv(x.shape[-1], columns)]
    )
    corner = (*batch, slice(down * rows, None), slice(across * columns, None))
    tile = ws.shared(x.dtype, (rows, columns | 1))[:, :columns]  # an odd pitch puts a column in every bank
    _copy_share(x[corner], tile, rows, columns)
    ws.barrier()
    _copy_share(tile.T, out[corner].T, columns, rows)


def _copy_share(source: View, target: View, rows: int, columns: int) -> None:
    """This warp's part of a tile, in row-major order."""
    count = rows * columns // ws.warps_per_block()
    shape = max(count // columns, 1), min(count, columns)
    row, column = divmod(ws.warp_in_block() * count, columns)
    part = Simd[source.dtype, count].load(source[row:, column:], shape=shape)
    part.store(target[row:, column:], shape=shape)


def copy(x: Array, out: Array) -> None:
    """Between arrays of one shape and type."""
    x, out = as_bits(x), as_bits(out)
    if x.size and not may_overlap(x, out):
        x, out = _with_fewest_axes(x, out)
        fastest = min(range(x.ndim), key=lambda axis: abs(x.strides[axis]) or math.inf)
        if fastest != x.ndim - 1 and x.strides[-1] and x.shape[fastest] * x.shape[-1] >= 512:
            return _copy_in_tiles(*(library(y).moveaxis(y, fastest, -1) for y in (x, out)))
    copy_elementwise(x, out=out)


def _copy_in_tiles(x: Array, out: Array) -> None:
    """Tiles are square, unless the matrices are too narrow or too low for that."""
    *batches, height, width = x.shape
    area = TRANSPOSE_SIDE**2
    rows = power_of_two(height, most=area // power_of_two(width, most=TRANSPOSE_SIDE))
    columns = area // rows
    blocks = math.prod(batches) * ws.cdiv(height, rows) * ws.cdiv(width, columns)
    _transpose[blocks, TRANSPOSE_WARPS](x, out, rows, columns)


def _with_fewest_axes(x: Array, out: Array) -> tuple[Array, Array]:
    """In the order that they have in the memory of `out`, and with neighbours merged where both allow it."""
    order = sorted(range(out.ndim), key=lambda axis: -abs(out.strides[axis]))
    x, out = x.transpose(order), out.transpose(order)
    axes = [axis for axis, size in enumerate(x.shape) if size > 1]
    shape = [x.shape[axes[0]] if axes else 1]
    for outer, inner in pairwise(axes):
        if all(y.strides[outer] == y.strides[inner] * y.shape[inner] for y in (x, out)):
            shape[-1] *= x.shape[inner]
        else:
            shape.append(x.shape[inner])
    return x.reshape(shape), out.reshape(shape)


@replayed_operation
def contiguous(x: Array, *, out: Array = None) -> Array:
    """`x` in row-major order: itself if it already is, and otherwise a copy."""
    require_array(x)
    if out is None and x.flags.c_contiguous:
        return x
    out = empty(x, x.shape, x.dtype) if out is None else out
    require_out(out, x.shape, x.dtype)
    copy(x, out)
    return out


def reshaped(x: Array, shape: Sequence[int]) -> Array:
    """With neighbours along the last axis, and copied only if that takes a copy."""
    view = view_as(x, shape)
    if view is not None and (shape[-1] == 1 or view.strides[-1] == x.itemsize):
        return view
    return contiguous(x).reshape(shape)


def produce(
    write: Callable[[Array], None], shape: tuple[int, ...], dtype: Any, out: Array, *inputs: Array
) -> Array:
    """Calls `write` on a row-major array that is apart from the inputs, and gives the result."""
    is_direct = False
    if out is not None:
        require_out(out, shape, dtype)
        is_direct = out.flags.c_contiguous and not any(may_overlap(x, out) for x in inputs if x is not None)
    target = out if is_direct else empty(inputs[0], shape, dtype)
    if target.size:
        write(target)
    return target if out is None or is_direct else contiguous(target, out=out)


def as_rows(x: Array, axis: int) -> Array:
    """A matrix whose rows run along the axis."""
    if axis < x.ndim - 1:
        x = library(x).moveaxis(x, axis, -1)
    *others, length = x.shape or (1,)
    return reshaped(x, (math.prod(others), length))


def from_rows(rows: Array, like: Array, axis: int, out: Array) -> Array:
    """The inverse of `as_rows`, for rows that may have another length."""
    if like.ndim == 0:
        return contiguous(rows.reshape(()), out=out)
    shape = (*like.shape[:axis], *like.shape[axis + 1 :], rows.shape[1])
    return contiguous(library(rows).moveaxis(rows.reshape(shape), -1, axis), out=out)


def along_axis(write: Callable[[Array, Array], None], x: Array, axis: Any, dtype: Any, out: Array) -> Array:
    """Calls `write(rows, results)` on two matrices, for an operation that keeps the shape."""
    axis = as_axis(axis, x)
    rows = as_rows(x, axis)

    def write_rows(target: Array) -> None:
        write(rows, target.reshape(rows.shape))

    if axis >= x.ndim - 1:
        return produce(write_rows, x.shape, dtype, out, x)
    return from_rows(produce(write_rows, rows.shape, dtype, None, x), x, axis, out)


@ws.kernel
def _take(x: View, indices: View, out: View, columns: Const[int]) -> None:
    """out[a, i, b] = x[a, indices[i], b], for a tile of i and b."""
    V, rows, length = Simd[i32, TAKEN_BY_A_WARP], TAKEN_BY_A_WARP // columns, x.shape[1]
    batch, down, across = unravel(
        ws.warp_id(), [out.shape[0], ws.cdiv(out.shape[1], rows), ws.cdiv(out.shape[2], columns)]
    )
    chosen = Simd[indices.dtype, rows].load(indices[down * rows :])
    assert ((chosen >= -length) & (chosen < length)).all(), f"an index is out of range for {length} elements"
    chosen = (chosen < 0).select(chosen.cast(i64) + length, chosen.cast(i64))
    chosen = chosen.swizzle(element // columns for element in range(TAKEN_BY_A_WARP))
    tile = Simd[x.dtype, len(chosen)].gather(x[batch, :, across * columns :], (chosen, V.iota() % columns))
    tile.store(out[batch, down * rows :, across * columns :], shape=(rows, columns))


@replayed_operation
def take(x: Array, indices: Array, axis: int | None = None, *, out: Array = None) -> Array:
    """As `numpy.take`, so `axis=0` gives embedding rows. On the GPU, an index out of range gives zeros."""
    require_array(x)
    require_array(indices, "indices")
    if indices.dtype.kind not in "iu":
        raise TypeError(f"`indices`, of shape {indices.shape}, holds {indices.dtype}, not integers")
    shape, axis = ((x.size,), 0) if axis is None else (x.shape or (1,), as_axis(axis, x))
    if indices.size and not shape[axis]:
        raise IndexError(f"there is nothing to take: the array has shape {x.shape}")
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])

    def write(target: Array) -> None:
        columns = power_of_two(after, most=TAKEN_BY_A_WARP)
        warps = before * ws.cdiv(indices.size, TAKEN_BY_A_WARP // columns) * ws.cdiv(after, columns)
        source, flat = reshaped(x, (before, shape[axis], after)), reshaped(indices, (indices.size,))
        _take[warps](as_bits(source), flat, as_bits(target.reshape(before, -1, after)), columns)

    return produce(write, (*shape[:axis], *indices.shape, *shape[axis + 1 :]), x.dtype, out, x, indices)
