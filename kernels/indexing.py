"""Reads the elements that arrays of indices name."""

import math
import operator
from typing import Any

import warpsimd as ws
from warpsimd import Const, Simd, View, i32
from warpsimd.experimental import replayed_operation
from warpsimd.kernels import signatures
from warpsimd.kernels.arrays import (
    Array,
    Shape,
    as_axis,
    as_bits,
    next_power_of_two,
    require_array,
    view_as,
)
from warpsimd.kernels.coordinates import (
    ELEMENTS_PER_WARP,
    as_own_axis,
    broadcast_shape,
    checked_position,
    counter_type,
    flat_positions,
    indexed,
    merge_space,
    own_elements,
    require_indices,
)
from warpsimd.kernels.movement import reshape_unit_stride, unravel, write_result
from warpsimd.kernels.signatures import Int

TAKE_ELEMENTS_PER_WARP = 256
MIN_TAKEN_ROW = 32  # Rows this long are worth a kernel that reads each index once for a whole row.


@ws.kernel
def _take(x: View, indices: View, out: View, columns: Const[int]) -> None:
    """Computes out[batch, i, j] = x[batch, indices[i], j]. Each warp takes one tile of i and j."""
    Index, rows, length = Simd[i32, TAKE_ELEMENTS_PER_WARP], TAKE_ELEMENTS_PER_WARP // columns, x.shape[1]
    batch, tile_row, tile_column = unravel(
        ws.warp_id(), [out.shape[0], ws.cdiv(out.shape[1], rows), ws.cdiv(out.shape[2], columns)]
    )
    index = Simd[indices.dtype, rows].load(indices[tile_row * rows :])
    source_row = checked_position(index, length).swizzle(
        lane // columns for lane in range(TAKE_ELEMENTS_PER_WARP)
    )
    Tile = Simd[x.dtype, TAKE_ELEMENTS_PER_WARP]
    tile = Tile.gather(x[batch, :, tile_column * columns :], (source_row, Index.iota() % columns))
    tile.store(out[batch, tile_row * rows :, tile_column * columns :], shape=(rows, columns))


@signatures.on_arrays
@replayed_operation
def take(x: Array, indices: Array, axis: Int | None = None, *, out: Array | None = None) -> Array:
    """Gathers along an axis, as `numpy.take` does. With `axis=0` this is an embedding lookup.

    `indices` is an array of integers, not a number, and its shape replaces the axis. With no axis, `x` is
    flattened. Negative indices count from the end. An index out of range is a `KernelFault` on the CPU, but
    gives zeros on the GPU. Taking anything from an empty axis is an IndexError. `out` must have exactly the
    result's shape and the dtype of `x`.
    """
    require_array(x, fp8=True)
    require_indices(indices, "indices")
    shape, axis = ((x.size,), 0) if axis is None else (x.shape or (1,), as_axis(axis, x))
    if indices.size and not shape[axis]:
        raise IndexError(f"there is nothing to take: the array has shape {x.shape}")
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])

    def write(target: Array) -> None:
        columns = next_power_of_two(inner, most=TAKE_ELEMENTS_PER_WARP)
        warps = outer * ws.cdiv(indices.size, TAKE_ELEMENTS_PER_WARP // columns) * ws.cdiv(inner, columns)
        source = reshape_unit_stride(x, (outer, shape[axis], inner))
        flat_indices = reshape_unit_stride(indices, (indices.size,))
        _take[warps](as_bits(source), flat_indices, as_bits(target.reshape(outer, -1, inner)), columns)

    return write_result(write, (*shape[:axis], *indices.shape, *shape[axis + 1 :]), x.dtype, out, x, indices)


@ws.kernel
def _gather(x: View, out: View, T: Const[Any], *indices: View) -> None:
    """Computes out[c] = x[*c, indices[0][c], indices[1][c], ...] for each place c of a row-major `out`."""
    coordinates, _ = own_elements(out.shape, T)
    values = Simd[x.dtype, ELEMENTS_PER_WARP].gather(x, indexed(x, coordinates, indices))
    values.store(out.reshape(-1)[ws.warp_id() * ELEMENTS_PER_WARP :])


def _gathered(x: Array, indices: list[Array], shape: Shape, out: Array | None) -> Array:
    """The result's shape is the space. `x` has an axis of its own for each array of indices."""

    def write(target: Array) -> None:
        source, result, *merged = merge_space(shape, as_bits(x), as_bits(target), *indices)
        _gather[ws.cdiv(target.size, ELEMENTS_PER_WARP)](source, result, counter_type(target.size), *merged)

    return write_result(write, shape, x.dtype, out, x, *indices)


@signatures.on_arrays
@replayed_operation
def take_along_axis(x: Array, indices: Array, axis: Int | None = -1, *, out: Array | None = None) -> Array:
    """Picks from each line of `x` along an axis by the same line of `indices`, as NumPy's function does.

    `indices` holds integers, such as those of `argsort`, and has as many axes as `x`. Their other axes
    broadcast. With `axis=None`, `x` is flattened and `indices` is 1-D. Negative indices count from the end.
    An index out of range is a `KernelFault` on the CPU, but gives zero on the GPU. Taking anything from an
    empty axis is an IndexError. `out` must have exactly the result's shape and the dtype of `x`.
    """
    require_array(x, fp8=True)
    require_indices(indices, "indices")
    if indices.ndim != (rank := 1 if axis is None else x.ndim):
        raise ValueError(
            f"`indices` has shape {indices.shape}, but needs {rank} axes for `x` {x.shape} with axis={axis}"
        )
    if axis is None:
        return take(x, indices, out=out)
    axis = as_axis(axis, x)
    lines = as_own_axis(x, axis)
    if (shape := broadcast_shape([lines.shape[:-1], indices.shape])) is None:
        raise ValueError(f"`x` {x.shape} and `indices` {indices.shape} do not broadcast beside axis {axis}")
    if 0 not in shape and not lines.shape[-1]:
        raise IndexError(f"there is nothing to take: the array has shape {x.shape}")
    return _gathered(lines, [indices], shape, out)


class Selection:
    """The elements `x[:, ..., :, *indices]`, where the index arrays stand for the axes from `first` on.

    Its space is the shape that NumPy gives them: the indices' broadcast shape replaces those axes.
    """

    def __init__(self, x: Array, first: int, indices: tuple[Array, ...]) -> None:
        if (index_shape := broadcast_shape(y.shape for y in indices)) is None:
            shapes = ", ".join(str(y.shape) for y in indices)
            raise IndexError(f"index arrays of the shapes {shapes} do not broadcast together")
        end = first + len(indices)
        self.before, self.lengths, self.after = x.shape[:first], x.shape[first:end], x.shape[end:]
        if 0 in self.lengths and 0 not in index_shape:
            raise IndexError(f"there is nothing to index: the indexed axes have the lengths {self.lengths}")
        self.index_shape, self.shape = index_shape, (*self.before, *index_shape, *self.after)
        indexed_last = x.transpose([*range(first), *range(end, x.ndim), *range(first, end)])
        self.x = indexed_last[(slice(None),) * first + (None,) * len(index_shape)]

    def in_space(self, index: Array) -> Array:
        """Gives an array that broadcasts to the shape of the indices all the axes of the space."""
        leading = len(self.shape) - index.ndim - len(self.after)
        return index[(*[None] * leading, ..., *[None] * len(self.after))]


@replayed_operation
def gather(x: Array, first: int, indices: tuple[Array, ...]) -> Array:
    """Returns a copy of the elements of a `Selection`."""
    chosen = Selection(x, operator.index(first), indices)
    outer, length, inner = map(math.prod, (chosen.before, chosen.lengths, chosen.after))
    rows = view_as(x, (outer, length, inner)) if inner >= MIN_TAKEN_ROW else None
    if rows is not None and rows.strides[-1] == x.itemsize:
        flat = indices[0] if len(indices) == 1 else flat_positions(indices, chosen.lengths)
        return take(rows, flat, 1).reshape(chosen.shape)
    return _gathered(chosen.x, [*map(chosen.in_space, indices)], chosen.shape, None)
