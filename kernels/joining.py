"""Joins arrays into one, and splits one into views."""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import warpsimd as ws
from warpsimd import Simd, View, u32
from warpsimd.experimental import (
    ArrayWrapper,
    as_array,
    empty,
    is_array,
    recomputed,
    replayed_operation,
    to_host,
)
from warpsimd.kernels import signatures
from warpsimd.kernels.arrays import Array, DType, Shape, address, as_axis, as_bits, as_dtype, require_array
from warpsimd.kernels.movement import contiguous, copy, write_result
from warpsimd.kernels.pointwise import assign
from warpsimd.kernels.promotion import common_dtype
from warpsimd.kernels.signatures import AnyArray, Int

ELEMENTS_PER_WARP = 512
GROUP_SIZES = 4, 16  # A launch takes this many arrays, some of them perhaps only to fill the places.
# An array gets a launch of its own if that is worth it, and its rows fill whole cache lines of the result.
MIN_OWN_ELEMENTS, MIN_OWN_ROW_BYTES = 2**19, 128


@ws.kernel
def _join(out: View, count: int, *arrays_then_columns: Any) -> None:
    """Copies `count` flat arrays into the matrix `out`, each to the columns from its own on.

    Neighbouring warps take the same part of different arrays, so that short rows meet in the cache.
    """
    places, V = len(arrays_then_columns) // 2, Simd[out.dtype, ELEMENTS_PER_WARP]
    (part, own), lane = divmod(ws.warp_id(), count), Simd[u32, ELEMENTS_PER_WARP].iota()
    start, values, size, left = part * ELEMENTS_PER_WARP, V.splat(0), 0, 0
    for place in range(places):
        if place == own:
            x, left = arrays_then_columns[place], arrays_then_columns[places + place]
            values, size = V.gather(x[start:], lane), x.size
    if start >= size:
        return
    width = size // out.shape[0]
    top, column = divmod(start, width)
    if column + min(size - start, ELEMENTS_PER_WARP) <= width:  # Within one row, no lane needs to divide.
        values.store(out[top, left + column : left + width])
    else:
        values.scatter(out[top:, left:], divmod(lane + column, width), lane < size - start, unique=True)


def _as_flat(x: Array) -> Array | None:
    """Returns a 1-D view of the bits, if the elements are aligned and follow one another in memory."""
    if not x.flags.c_contiguous or address(x) % x.itemsize:
        return None
    flat = as_bits(x).reshape(-1)
    return flat if flat.strides[0] == x.itemsize else None


def _join_in_groups(out: Array, pieces: list[tuple[Array, int]]) -> None:
    """Each piece is a flat array and its first column."""
    # A kernel is compiled for the alignment of each argument, so mixing them would need a new one each time.
    alike = defaultdict[int, list[tuple[Array, int]]](list)
    for x, left in pieces:
        alike[address(x) % 16].append((x, left))
    for similar in alike.values():
        for first in range(0, len(similar), GROUP_SIZES[-1]):
            group = similar[first : first + GROUP_SIZES[-1]]
            spare = next(size for size in GROUP_SIZES if size >= len(group)) - len(group)
            arrays, columns = zip(*group, *group[-1:] * spare, strict=True)
            parts = ws.cdiv(recomputed(max, tuple(x.size for x, _ in group)), ELEMENTS_PER_WARP)
            _join[parts * len(group)](out, len(group), *arrays, *columns)


@replayed_operation
def _fill(out: Array, axis: int, left: int, arrays: tuple[Array, ...]) -> None:
    """Fills a row-major `out` from column `left` on, as a matrix whose rows begin at the axis."""
    matrix, pieces = out.reshape(math.prod(out.shape[:axis]), -1), []
    for x in arrays:
        if not x.size:
            continue
        width = x.size // matrix.shape[0]
        shares_a_launch = x.size < MIN_OWN_ELEMENTS or width * x.itemsize < MIN_OWN_ROW_BYTES
        if x.dtype == out.dtype and shares_a_launch and (flat := _as_flat(x)) is not None:
            pieces.append((flat, left))
        elif x.dtype == out.dtype:
            copy(x, matrix[:, left : left + width].reshape(x.shape))
        else:
            assign(matrix[:, left : left + width].reshape(x.shape), x)
        left += width
    _join_in_groups(as_bits(matrix), pieces)


def _layout(arrays: Sequence[Array], axis: Int | None, is_new_axis: bool) -> tuple[Shape, DType, int]:
    """Returns the result's shape and dtype, and the axis. It reads only what torch's tensors have too."""
    shapes = own_shapes = [tuple(x.shape) for x in arrays]
    if is_new_axis:
        axis = as_axis(axis, arrays[0], is_new=True)
        shapes = [(*shape[:axis], 1, *shape[axis:]) for shape in shapes]
    elif axis is None:
        axis, shapes = 0, [(math.prod(shape),) for shape in shapes]
    elif not all(shapes):
        raise ValueError("a 0-d array has no axis to be joined along: use stack, or axis=None")
    else:
        axis = as_axis(axis, arrays[0])
    before, after = shapes[0][:axis], shapes[0][axis + 1 :]
    for place, shape in enumerate(shapes):
        if len(shape) != len(shapes[0]) or shape[:axis] != before or shape[axis + 1 :] != after:
            rule = "must be equal" if is_new_axis else f"may differ only along axis {axis}"
            raise ValueError(
                f"`arrays[0]` has shape {own_shapes[0]} and `arrays[{place}]` has {own_shapes[place]}, "
                f"but the shapes {rule}"
            )
    dtype = common_dtype(*(as_dtype(T, fp8=True) for T in {x.dtype for x in arrays}))
    return (*before, sum(shape[axis] for shape in shapes), *after), dtype, axis


@replayed_operation
def _join_few(arrays: tuple[Array, ...], axis: Int | None, is_new_axis: bool, out: Array | None) -> Array:
    for place, x in enumerate(arrays):
        require_array(x, f"arrays[{place}]", fp8=True)
    shape, dtype, along = _layout(arrays, axis, is_new_axis)
    return write_result(lambda target: _fill(target, along, 0, arrays), shape, dtype, out, *arrays)


@replayed_operation
def _empty_of_kind(kinds: tuple[Array, ...], shape: Shape, dtype: DType) -> Array:
    return empty(kinds[0], shape, dtype)


def _join_many(arrays: Sequence[Array], axis: Int | None, is_new_axis: bool, out: Array | None) -> Array:
    """Replays each group on its own, since one replay would take seconds to make and serve one count alone.

    Viewing a torch tensor takes many times as long as passing it to a replay, so this views none.
    """
    places = {type(x): place for place, x in enumerate(arrays)}
    for place in places.values():
        require_array(as_array(arrays[place]), f"arrays[{place}]", fp8=True)
    described = [x if hasattr(x, "shape") else as_array(x) for x in arrays]
    shape, dtype, along = _layout(described, axis, is_new_axis)
    result, left = _empty_of_kind(tuple(arrays[place] for place in places.values()), shape, dtype), 0
    for first in range(0, len(arrays) if math.prod(shape) else 0, GROUP_SIZES[-1]):
        group = slice(first, first + GROUP_SIZES[-1])
        _fill(result, along, left, tuple(arrays[group]))
        left += sum(math.prod(x.shape) for x in described[group]) // math.prod(shape[:along])
    return result if out is None else contiguous(result, out=out)


def _joined(arrays: Sequence[Array], axis: Int | None, is_new_axis: bool, out: Array | None) -> Array:
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"`arrays` must be a list or a tuple of arrays, not {type(arrays).__name__}")
    if not arrays:
        raise ValueError("`arrays` is empty, so there is nothing to join")
    join = _join_few if len(arrays) <= GROUP_SIZES[-1] else _join_many
    return join(tuple(arrays), axis, is_new_axis, out)  # A call with a list would not be replayed.


@signatures.joining
def concatenate(arrays: Sequence[Array], axis: Int | None = 0, *, out: Array | None = None) -> Array:
    """Joins a list or a tuple of arrays along an axis, in their promoted dtype, as NumPy's function does.

    Their shapes must agree on all other axes. With `axis=None` each is flattened first, whatever its shape.
    There must be at least one array, and any may be empty. `out` must have exactly the result's shape and
    dtype.
    """
    return _joined(arrays, axis, False, out)


@signatures.joining
def stack(arrays: Sequence[Array], axis: Int = 0, *, out: Array | None = None) -> Array:
    """Joins a list or a tuple of arrays of one shape along a new axis, as `numpy.stack` does.

    `axis` is the place of the new axis in the result, which has the arrays' promoted dtype. There must be at
    least one array, and they may be 0-d. `out` must have exactly the result's shape and dtype.
    """
    return _joined(arrays, axis, True, out)


def _cuts(indices_or_sections: Any, x: Array, axis: int) -> list[int]:
    """Returns the indices at which all parts but the first begin."""
    given = to_host(array).tolist() if is_array(array := as_array(indices_or_sections)) else array
    numbers = given if isinstance(given, Sequence) else [given]
    if not all(hasattr(number, "__index__") for number in numbers):
        raise TypeError(f"split takes a number of parts or a sequence of indices, not {given!r}")
    if isinstance(given, Sequence):
        return [*map(operator.index, given)]
    if (count := operator.index(given)) < 1 or x.shape[axis] % count:
        raise ValueError(
            f"axis {axis} of an array of shape {x.shape} does not split into {count} equal parts"
        )
    return [x.shape[axis] // count * part for part in range(1, count)]


@signatures.splitting
def split(x: Array, indices_or_sections: Int | Sequence[Int] | AnyArray, axis: Int = 0) -> list[Array]:
    """Cuts `x` along an axis into a list of views, as `numpy.split` does.

    An integer is the number of parts, and not their size as in torch. It must divide the length of the axis,
    or else it is a ValueError. A sequence gives the indices of the cuts: `[2, 5]` makes `x[:2]`, `x[2:5]` and
    `x[5:]`, so they may be negative or beyond the end.
    """
    require_array(array := as_array(x), fp8=True)
    if not array.ndim:
        raise ValueError("a 0-d array has no axis to be split along")
    axis = as_axis(axis, array)
    bounds = pairwise([0, *_cuts(indices_or_sections, array, axis), None])
    # torch makes its own views, which then share the counter by which autograd notices a write.
    source = x if hasattr(x, "untyped_storage") else array
    views = [source[(slice(None),) * axis + (slice(start, stop),)] for start, stop in bounds]
    return [*map(type(x), views)] if isinstance(x, ArrayWrapper) else views
