"""Sorting and top-k selection along an axis. Both are stable, and count NaN as greater than everything.

A sort is a merge sort: each warp sorts a short run in registers, and every further pass merges pairs of runs.
"""

import operator
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Const, Simd, View, i32, i64
from warpsimd.experimental import empty, recomputed, replayed_operation
from warpsimd.kernels import signatures
from warpsimd.kernels.arrays import (
    FLOATS,
    Array,
    as_axis,
    bools_as_u8,
    next_power_of_two,
    require_array,
    require_out,
)
from warpsimd.kernels.bools import as_numbers, load_numbers
from warpsimd.kernels.movement import along_axis, as_rows, from_rows, reshape_unit_stride, unravel
from warpsimd.kernels.signatures import Int, TopK
from warpsimd.kernels.sort_keys import from_keys, highest, lowest, to_keys

# A warp sorts one run, or enough short rows to fill the smallest tile.
MIN_SORT_TILE, MAX_SORT_RUN = 256, 512
MERGE_ELEMENTS_PER_WARP = 128
MAX_SELECT_WIDTH, MAX_SELECT_K = 1024, 32  # For a greater k, `topk` sorts whole rows.


def _sort_keys(x: Simd, descending: bool, zeros_tie: bool) -> Simd:
    """Returns integer keys whose ascending order is the wanted order of `x`."""
    return ~to_keys(x, zeros_tie) if descending else to_keys(x, zeros_tie)


def _values_of(keys: Simd, descending: bool, T: Any) -> Simd:
    return from_keys(~keys if descending else keys, T)


def _padding(T: Any, descending: bool) -> float:
    """Returns the value that sorts last. If a real element equals it, stability keeps that element first."""
    return lowest(T) if descending else highest(T)


@ws.kernel
def _sort_runs(
    x: View, out: View | None, out_index: View | None, rows: Const[int], run: Const[int], descending: bool
) -> None:
    """Sorts each run of `run` elements of a row. A warp takes a tile of `rows` x `run`."""
    tile_row, tile_column = unravel(ws.warp_id(), [ws.cdiv(x.shape[0], rows), ws.cdiv(x.shape[1], run)])
    corner, shape = (slice(tile_row * rows, None), slice(tile_column * run, None)), (rows, run)
    tile = load_numbers(x[corner], rows * run, _padding(as_numbers(x).dtype, descending), shape)
    keys = _sort_keys(tile, descending, zeros_tie=out_index is not None)
    if out_index is None:
        keys = ws.sort(keys, group=run)
    else:
        keys, positions = ws.sort(keys, Simd[i32, len(tile)].iota() % run, group=run)
        (positions.cast(i64) + tile_column * run).store(out_index[corner], shape=shape)
    if out is not None:
        _values_of(keys, descending, out.dtype).store(out[corner], shape=shape)


def _start_of_partner(position: int, run: int) -> int:
    """Returns where the other run of the pair begins: flip the run's bit, and round down to a whole run."""
    return (position ^ run) & -run


@ws.kernel
def _merge_runs(
    x: View, x_index: View | None, out: View | None, out_index: View | None, run: int, descending: bool
) -> None:
    """Merges pairs of sorted runs of `run` elements. `x_index` has the original index of each element.

    An element's new position is its position in its own run, plus the number of elements of the partner run
    that go before it. A binary search finds that number.
    """
    V, Index = Simd[x.dtype, MERGE_ELEMENTS_PER_WARP], Simd[i64, MERGE_ELEMENTS_PER_WARP]
    row, tile = unravel(ws.warp_id(), [x.shape[0], ws.cdiv(x.shape[1], MERGE_ELEMENTS_PER_WARP)])
    start = tile * MERGE_ELEMENTS_PER_WARP
    # `run` is a power of two, so that one bit of a position tells the two runs of a pair apart.
    is_second_run = (start & run) != 0
    values = V.load(x[row, start:])
    partner = x[row, _start_of_partner(start, run) :][:run]
    keys = _sort_keys(values, descending, zeros_tie=out_index is not None)

    ahead, step = Index.splat(0), run
    while step:
        probe = _sort_keys(V.gather(partner, ahead + (step - 1)), descending, zeros_tie=out_index is not None)
        # Of equal keys, those of the first run go first, which keeps the sort stable.
        goes_before = (ahead + step <= partner.size) & ((probe < keys) | ((probe == keys) & is_second_run))
        ahead, step = goes_before.select(ahead + step, ahead), step // 2

    # Clearing the run's bit counts a position from the start of the pair, whichever run it is in.
    position = Index.iota() + (start & ~run) + ahead
    is_real = Index.iota() + start < x.shape[1]
    if out is not None:
        values.scatter(out[row], position, is_real, unique=True)
    if x_index is not None and out_index is not None:
        Index.load(x_index[row, start:]).scatter(out_index[row], position, is_real, unique=True)


def _sort_rows(x: Array, out: Array | None, out_index: Array | None, descending: bool) -> None:
    """Writes the sorted rows of a matrix, the indices that sort them, or both."""
    count, length = x.shape
    run = next_power_of_two(length, most=MAX_SORT_RUN)
    rows = max(MIN_SORT_TILE // run, 1)
    out = None if out is None else bools_as_u8(out)

    def pass_outputs(run: int) -> tuple[Array | None, Array | None]:
        """Returns the output arrays, of values and of indices, for the pass that makes runs this long."""
        if run >= length:
            return out, out_index
        values = bools_as_u8(empty(x, x.shape, x.dtype))
        return values, None if out_index is None else empty(x, x.shape, np.int64)

    results = pass_outputs(run)
    _sort_runs[ws.cdiv(count, rows) * ws.cdiv(length, run)](x, *results, rows, run, descending)
    while run < length:
        merged = pass_outputs(2 * run)
        _merge_runs[count * ws.cdiv(length, MERGE_ELEMENTS_PER_WARP)](*results, *merged, run, descending)
        results, run = merged, 2 * run


def _flatten_if_no_axis(x: Array, axis: Int | None) -> tuple[Array, Int]:
    require_array(x)
    return (reshape_unit_stride(x, (x.size,)), 0) if axis is None else (x, axis)


@signatures.on_arrays
@replayed_operation
def sort(
    x: Array,
    axis: Int | None = -1,
    *,
    descending: bool = False,
    stable: bool | None = None,
    out: Array | None = None,
) -> Array:
    """Returns a copy of `x` sorted along an axis, as `numpy.sort` does. `axis=None` flattens it first.

    NaN is greater than everything, so it comes last, or first if `descending`. -0.0 is less than 0.0.
    `stable` is accepted and makes no difference. The axis may have any length, 0 included: beyond 512
    elements, each doubling adds a pass over memory. `out` must have exactly the result's shape, and the dtype
    of `x`.
    """
    x, axis = _flatten_if_no_axis(x, axis)

    def write(rows: Array, results: Array) -> None:
        _sort_rows(rows, results, None, bool(descending))

    return along_axis(write, x, axis, x.dtype, out)


@signatures.on_arrays
@replayed_operation
def argsort(
    x: Array,
    axis: Int | None = -1,
    *,
    descending: bool = False,
    stable: bool | None = None,
    out: Array | None = None,
) -> Array:
    """Returns the i64 indices that sort `x` along an axis, as `numpy.argsort` does. `axis=None` flattens it.

    Equal elements keep their order, also if `descending` and whatever `stable` says. NaN is greater than
    everything, and -0.0 equals 0.0. The axis may have any length, 0 included. `out` must be i64, of exactly
    the result's shape.
    """
    x, axis = _flatten_if_no_axis(x, axis)

    def write(rows: Array, results: Array) -> None:
        _sort_rows(rows, None, results, bool(descending))

    return along_axis(write, x, axis, np.int64, out)


@ws.kernel
def _select_top_k(
    x: View, x_index: View | None, out: View, out_index: View, width: Const[int], descending: bool
) -> None:
    """Writes the k first elements in sort order of each segment of `width` elements, to out[row, segment].

    A warp finds them by k rounds of argmin. After the first pass, `x_index` has the index in the original
    row of each element of `x`.
    """
    row, segment = unravel(ws.warp_id(), out.shape[:2])
    values = load_numbers(x[row, segment * width :], width, _padding(out.dtype, descending))
    keys, positions = _sort_keys(values, descending, zeros_tie=True), Simd[i32, width].iota()
    best_keys, best_positions = Simd[keys.dtype, MAX_SELECT_K].splat(0), Simd[i32, MAX_SELECT_K].splat(0)
    for rank in range(out.shape[2]):
        key = keys.reduce_min()
        position = (keys == key).select(positions, width).reduce_min()
        is_this_rank = best_positions.iota() == rank
        best_keys = is_this_rank.select(key, best_keys)
        best_positions = is_this_rank.select(position, best_positions)
        # The winner drops out by taking the highest key. Except among descending floats, a real element
        # may have that key too, so the winner must also lose the tie by its position.
        is_winner = positions == position
        keys = is_winner.select(highest(keys.dtype), keys)
        if not (descending and np.dtype(out.dtype) in FLOATS):
            positions = is_winner.select(width, positions)
    _values_of(best_keys, descending, out.dtype).store(out[row, segment])
    index = best_positions.cast(i64) + segment * width
    if x_index is not None:
        index = type(index).gather(x_index[row], index)
    index.store(out_index[row, segment])


def _top_k_of_rows(x: Array, k: int, descending: bool) -> tuple[Array, Array]:
    """Returns values and indices. Each pass keeps k candidates from every segment, until k remain."""
    count, x_index = len(x), None
    if k > MAX_SELECT_K or x.shape[1] <= 32 or k == 0 or count == 0:
        values, indices = empty(x, x.shape, x.dtype), empty(x, x.shape, np.int64)
        _sort_rows(x, values, indices, descending)
        return values[:, :k], indices[:, :k]
    while x_index is None or x.shape[1] > k:
        width = next_power_of_two(x.shape[1], least=32, most=MAX_SELECT_WIDTH)
        segments = ws.cdiv(x.shape[1], width)
        values, indices = empty(x, (count, segments, k), x.dtype), empty(x, (count, segments, k), np.int64)
        _select_top_k[count * segments](x, x_index, bools_as_u8(values), indices, width, descending)
        x, x_index = values.reshape(count, -1), indices.reshape(count, -1)
    return x, x_index


@signatures.top_k
@replayed_operation
def topk(
    x: Array,
    k: Int,
    axis: Int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: tuple[Array, Array] | None = None,
) -> TopK[Array]:
    """Returns the `k` largest or smallest elements along an axis, as the named tuple `(values, indices)`.

    As in `torch.topk`, the best comes first. The results are sorted whatever `sorted` says, and of equal
    elements the earlier comes first. NaN is greater than everything. -0.0 equals 0.0, and may come back as
    0.0.

    `k` is from 0 to the length of the axis, or else it is a ValueError. Beyond 32, the whole axis is sorted.
    `out` is a pair of arrays of exactly the results' shape: one in the dtype of `x`, and one in i64.
    """
    require_array(x)
    rows = as_rows(x, axis := as_axis(axis, x))
    if not 0 <= (k := recomputed(operator.index, k)) <= rows.shape[1] or (x.ndim == 0 and k == 0):
        raise ValueError(f"k={k} is out of range for axis {axis} of an array of shape {x.shape}")
    if out is not None and not (isinstance(out, tuple) and len(out) == 2):
        raise TypeError("`out` takes a pair of arrays, for the values and the indices")
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :]) if x.ndim else ()
    for target, dtype in zip(out or (), (x.dtype, np.int64), strict=False):
        require_out(target, shape, dtype)
    values, indices = _top_k_of_rows(rows, k, bool(largest))
    values_out, indices_out = out or (None, None)
    return TopK(from_rows(values, x, axis, values_out), from_rows(indices, x, axis, indices_out))
