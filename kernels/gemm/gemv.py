"""A matrix times one vector or a few (GEMV), where tiles in shared memory would find too little reuse.

There is a kernel for a row-major matrix and one for a column-major matrix. Both add up a dot product in the
same order, so that the bits do not depend on the layout: K is cut into runs of 4 or 8 terms, the runs
go round-robin to 16 partial sums, and those are then added in a tree. A short K has fewer partial sums.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Const, Simd, View, i32
from warpsimd.kernels.arrays import Array, compute_dtype, next_power_of_two
from warpsimd.kernels.gemm.epilogues import Corner, Epilogue, Extras, multiply_add, store_tile
from warpsimd.kernels.gemm.overlap import await_previous_kernel, is_brief
from warpsimd.kernels.gemm.split_k import UNIT, own_slice
from warpsimd.kernels.movement import unravel

CHUNK, PARTIAL_SUMS = 8, 16  # A partial sum takes a chunk of terms in each step, as one run or two.
LANES = 32
MAX_VECTORS = 4  # This many vectors share each load of the matrix.
MAX_UNROLL = 4  # The loop over K is unrolled, so that the loads of this many chunks are in flight together.
# In the column-major kernel, this limits rows * unroll * itemsize, and so the registers that the loads fill.
MAX_COLUMN_BYTES = 512
MIN_COLUMN_BYTES = 64  # A block reads at least so much of each column, even if that leaves SMs idle.


def _row_major(
    tile: Const[tuple[int, int, int]],
    is_dependent: Const[bool],
    units: int | None,
    a: View,
    x: View,
    out: View,
    epilogue: Epilogue,
    *extras: Any,
) -> None:
    """Gives each row of `a` to `partials` lanes. Each of those keeps one partial sum for each vector."""
    (rows, vectors, unroll), lane, V = tile, Simd[i32, LANES].iota(), Simd[a.dtype, LANES]
    partials = LANES // rows
    batch, top, left = _locate(ws.warp_id(), out.shape, rows, vectors)
    a, x = _own_operands(a, x, units, batch, top, left)
    row, own_k = lane // partials, lane % partials * (run := _run_length(a))
    accs = [Simd[compute_dtype(out.dtype), LANES].splat(0)] * vectors
    if is_dependent:
        await_previous_kernel(x.shape[1])
    for first in range(0, x.shape[1], unroll * partials * CHUNK):
        starts = [first + step * partials * run for step in range(unroll * CHUNK // run)]
        a_terms = [term for k in starts for term in V.gather(a[:, k:], (row, own_k), run=run)]
        x_chunks = [[V.gather(x[j:, k:], (0, own_k), run=run) for k in starts] for j in range(vectors)]
        accs = [
            _add_products(acc, a_terms, chain(*chunks)) for acc, chunks in zip(accs, x_chunks, strict=True)
        ]
    for j, acc in enumerate(accs):
        corner = (*batch, slice(top, None), slice(left + j, None))
        _store_column(acc.reduce_sum(group=partials)[::partials], corner, out, epilogue, extras)


def _column_major(
    tile: Const[tuple[int, int, int]],
    is_dependent: Const[bool],
    units: int | None,
    a: View,
    x: View,
    out: View,
    epilogue: Epilogue,
    *extras: Any,
) -> None:
    """Gives each block some adjacent rows of `a`. Each warp keeps one partial sum of all of those rows."""
    (rows, vectors, unroll), warp, warps = tile, ws.warp_in_block(), ws.warps_per_block()
    batch, top, left = _locate(ws.block_id(), out.shape, rows, vectors)
    a, x = _own_operands(a, x, units, batch, top, left)
    a, T, run = a.T, compute_dtype(out.dtype), _run_length(a)
    accs, partials = [Simd[T, rows].splat(0)] * vectors, ws.shared(T, (warps, vectors * rows))
    if is_dependent:
        await_previous_kernel(x.shape[1])
    for first in range(warp * run, x.shape[1], unroll * warps * CHUNK):
        starts = [first + step * warps * run for step in range(unroll * CHUNK // run)]
        x_chunks = [Simd[x.dtype, (vectors, run)].load(x[:, k:]) for k in starts]
        # Slicing twice lets the loads of one chunk share most of their index arithmetic.
        a_terms = [Simd[a.dtype, rows].load(a[k:][i:], shape=(1, rows)) for k in starts for i in range(run)]
        accs = [
            _add_products(acc, a_terms, [chunk[j, i] for chunk in x_chunks for i in range(run)])
            for j, acc in enumerate(accs)
        ]
    for j, acc in enumerate(accs):
        acc.store(partials[warp, j * rows :])
    ws.barrier()
    width = min(rows, LANES)
    for first in range(width * warp, vectors * rows, width * warps):
        totals = [Simd[T, width].load(partials[other, first:]) for other in range(warps)]
        while half := len(totals) // 2:  # This is the tree that `reduce_sum` uses in the other kernel.
            totals = [x + y for x, y in zip(totals[:half], totals[half:], strict=True)]
        column, row = divmod(first, rows)
        corner = (*batch, slice(top + row, None), slice(left + column, None))
        _store_column(totals[0], corner, out, epilogue, extras)


# Pass the matching `is_dependent`, as in `tiled.py`.
by_rows, dependent_by_rows = ws.kernel(_row_major), ws.kernel(dependent=True)(_row_major)
by_columns, dependent_by_columns = ws.kernel(_column_major), ws.kernel(dependent=True)(_column_major)


def _run_length(a: View) -> int:
    """Misaligned runs are loaded element by element, and long ones then touch too many cache lines."""
    return CHUNK if np.dtype(a.dtype).itemsize <= 2 else CHUNK // 2


def _own_operands(
    a: View, x: View, units: int | None, batch: Sequence[int], top: int, left: int
) -> list[View]:
    """Returns `a` and `x.T`, from a tile's corner and within its slice of K."""
    batch, first_k, depth = own_slice(batch, a.shape[-1], units)
    operands = [a[*batch, top:], x[*batch, :, left:].T]
    return operands if units is None else [y[:, first_k:][:, :depth] for y in operands]


def _store_column(totals: Simd, corner: Corner, out: View, epilogue: Epilogue, extras: Extras) -> None:
    # Adding 0 turns -0.0 into 0.0. Otherwise the sign would depend on how much padding K got.
    store_tile((totals + 0)[:, None], corner, out, epilogue, extras)


def _grid_shape(out_shape: Sequence[int], rows: int, vectors: int) -> list[int]:
    """Returns the number of tiles along each axis. `vectors` is 1 only for a result with one column."""
    tile_rows = ws.cdiv(out_shape[-2], rows)
    return [*out_shape[:-2], tile_rows, ws.cdiv(out_shape[-1], vectors) if vectors > 1 else 1]


def _locate(index: int, out_shape: Sequence[int], rows: int, vectors: int) -> tuple[list[int], int, int]:
    """Returns the batch indices, the first row and the first column of the tile with this index."""
    *batch, tile_row, tile_column = unravel(index, _grid_shape(out_shape, rows, vectors))
    return batch, tile_row * rows, tile_column * vectors


def _add_products(acc: Simd, a_terms: Iterable[Simd], x_terms: Iterable[Any]) -> Simd:
    for a_term, x_term in zip(a_terms, x_terms, strict=True):
        acc = multiply_add(a_term, x_term, acc)
    return acc


def unrolling(vectors: int, depth: int, itemsize: int) -> int:
    most = MAX_UNROLL // 2 if itemsize == 8 else MAX_UNROLL  # Doubles take twice the registers.
    return most if vectors == 1 and depth > PARTIAL_SUMS * CHUNK else 1


def launch(
    is_aligned: bool, multiprocessors: int, units: int | None, a: Array, x: Array, out: Array, *rest: Any
) -> None:
    """`is_aligned` says that `a` is column-major and 16-byte aligned. `rest` is the epilogue and extras."""
    height, depth = a.shape[-2], a.shape[-1] if units is None else units * UNIT
    vectors = next_power_of_two(x.shape[-1], most=MAX_VECTORS)
    partials = next_power_of_two(ws.cdiv(depth, CHUNK), most=PARTIAL_SUMS)
    unroll, is_dependent = unrolling(vectors, depth, a.itemsize), is_brief(a, x)

    def tiles(rows: int) -> int:
        return math.prod(_grid_shape(out.shape, rows, vectors))

    if height < 8 or abs(a.strides[-2]) >= abs(a.strides[-1]):
        rows, gemv = LANES // partials, dependent_by_rows if is_dependent else by_rows
        return gemv[tiles(rows)]((rows, vectors, unroll), is_dependent, units, a, x, out, *rest)
    # Two 16-bit elements share a register only if they are loaded together, which needs alignment. The
    # sums, which may be much wider, must fit in shared memory.
    max_rows = MAX_COLUMN_BYTES // max(a.itemsize, 2 if is_aligned else 4, out.itemsize // 2)
    rows_per_sm = min(ws.cdiv(tiles(1), multiprocessors), height)
    rows = next_power_of_two(rows_per_sm, least=MIN_COLUMN_BYTES // a.itemsize, most=max_rows)
    tile = rows, vectors, min(max_rows // rows, unroll)
    gemv = dependent_by_columns if is_dependent else by_columns
    gemv[tiles(rows), partials](tile, is_dependent, units, a, x, out, *rest)
