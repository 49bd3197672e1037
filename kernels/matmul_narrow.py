"""Products that have too little to share for tiles: tiny matrices, and a matrix times a vector."""

import math
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Const, Simd, View, i32
from warpsimd.kernels.arrays import accumulator, power_of_two
from warpsimd.kernels.epilogues import Epilogue, multiply_add, store_tile
from warpsimd.kernels.movement import unravel

TINY = 32  # along each axis
# A dot product deals its terms, 8 at a time, to 16 partial sums, and then folds those in halves.
# Both of its kernels keep that order, so the bits do not depend on how the matrix lies in memory.
DEALT, PARTIAL_SUMS = 8, 16
ALONG_WIDTH, ALONG_STEPS = 32, 4  # partial sums in a warp; and the deals whose loads are in flight together
ACROSS_BYTES, ACROSS_STEPS = (
    512,
    4,
)  # what a warp's loads of one term may fill in registers, over all its steps


@ws.kernel
def _tiny(
    shape: Const[tuple[int, int, int]], a: View, b: View, out: View, epilogue: Epilogue, *extras: Any
) -> None:
    (m, depth, n), T = shape, accumulator(a.dtype)
    corner = (*unravel(ws.warp_id(), out.shape[:-2])[: out.ndim - 2], ...)
    left = Simd[a.dtype, m * depth].load(a[corner], shape=(m, depth)).cast(T)
    right = Simd[b.dtype, depth * n].load(b[corner], shape=(depth, n)).cast(T)
    sums, (rows, columns) = Simd[T, m * n].splat(0), np.divmod(np.arange(m * n), n)
    for k in range(depth):
        sums = multiply_add(left.swizzle(rows * depth + k), right.swizzle(k * n + columns), sums)
    store_tile(sums, (m, n), corner, out, epilogue, extras)


def tiny(shape: tuple[int, ...], depth: int) -> Callable[..., None]:
    """A warp for each product."""
    *batches, m, n = shape
    return partial(_tiny[math.prod(batches)], tuple(power_of_two(size, least=4) for size in (m, depth, n)))


@ws.kernel
def _along(partials: Const[int], a: View, x: View, out: View, epilogue: Epilogue, *extras: Any) -> None:
    """A warp reads along a few rows, and each lane keeps a partial sum."""
    rows, index, V = ALONG_WIDTH // partials, Simd[i32, ALONG_WIDTH].iota(), Simd[a.dtype, ALONG_WIDTH]
    *batch, down = unravel(ws.warp_id(), [*a.shape[:-2], ws.cdiv(a.shape[-2], rows)])
    corner, row, own = (*batch, slice(down * rows, None)), index // partials, index % partials * DEALT
    a, x, sums = a[corner], x[*batch, :, 0], Simd[accumulator(a.dtype), ALONG_WIDTH].splat(0)
    steps = ALONG_STEPS if partials == PARTIAL_SUMS else 1
    for first in range(0, x.size, steps * partials * DEALT):
        starts = [first + step * partials * DEALT for step in range(steps)]
        deals = [(V.gather(a[:, k:], (row, own), run=DEALT), V.gather(x[k:], own, run=DEALT)) for k in starts]
        for terms, factors in deals:
            for term, factor in zip(terms, factors, strict=True):
                sums = multiply_add(term, factor, sums)
    store_tile(sums.reduce_sum(group=partials)[::partials] + 0, (rows, 1), corner, out, epilogue, extras)


@ws.kernel
def _across(
    rows: Const[int], steps: Const[int], a: View, x: View, out: View, epilogue: Epilogue, *extras: Any
) -> None:
    """A block reads rows that lie side by side in memory, and each warp keeps a partial sum of them all."""
    warp, warps, V = ws.warp_in_block(), ws.warps_per_block(), Simd[accumulator(a.dtype), rows]
    *batch, down = unravel(ws.block_id(), [*a.shape[:-2], ws.cdiv(a.shape[-2], rows)])
    corner, sums = (*batch, slice(down * rows, None)), V.splat(0)
    a, x, partials = a[corner].T, x[*batch, :, 0], ws.shared(sums.dtype, (warps, rows))
    for first in range(warp * DEALT, x.size, steps * warps * DEALT):
        starts = [first + step * warps * DEALT for step in range(steps)]
        deals = [Simd[x.dtype, DEALT].load(x[k:]) for k in starts]
        terms = [Simd[a.dtype, rows].load(a[k + i :], shape=(1, rows)) for k in starts for i in range(DEALT)]
        for term, factor in zip(terms, chain(*deals), strict=True):
            sums = multiply_add(term, factor, sums)
    sums.store(partials[warp])
    ws.barrier()
    for first in range(32 * warp, rows, 32 * warps):
        totals = [Simd[sums.dtype, 32].load(partials[other, first:]) for other in range(warps)]
        while half := len(totals) // 2:
            totals = [x + y for x, y in zip(totals[:half], totals[half:], strict=True)]
        store_tile(totals[0] + 0, (32, 1), (*batch, slice(down * rows + first, None)), out, epilogue, extras)


def times_vector(
    shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int, is_aligned: bool, multiprocessors: int
) -> Callable[..., None]:
    """For a matrix of this layout, and a vector that is one column."""
    *batches, height, depth = shape
    count, partials = math.prod(batches), power_of_two(ws.cdiv(depth, DEALT), most=PARTIAL_SUMS)
    if height < 8 or abs(strides[-2]) >= abs(strides[-1]):
        return partial(_along[count * ws.cdiv(height, ALONG_WIDTH // partials)], partials)
    most = ACROSS_BYTES // max(itemsize, 2 if is_aligned else 4)  # an element read alone takes a register
    rows = power_of_two(
        min(ws.cdiv(count * height, multiprocessors), height),
        least=min(power_of_two(height, 32), 64),
        most=most,
    )
    steps = min(most // rows, ACROSS_STEPS) if partials == PARTIAL_SUMS else 1
    return partial(_across[count * ws.cdiv(height, rows), partials], rows, steps)
