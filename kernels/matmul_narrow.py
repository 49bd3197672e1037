"""Products that have too little to share for tiles: tiny matrices, and a matrix times a vector."""

import math
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Const, Simd, View
from warpsimd.kernels.arrays import accumulator, power_of_two
from warpsimd.kernels.epilogues import Epilogue, multiply_add, store_tile
from warpsimd.kernels.exchange import Array
from warpsimd.kernels.movement import unravel

TINY = 32  # along each axis
# A dot product has this many partial sums, each of every 256th term, and then folds them in halves.
# Both kernels below keep that order, so the bits do not depend on how the matrix lies in memory.
PARTIAL_SUMS = 256
ALONG_ELEMENTS, ALONG_STEPS = 512, 4  # in one load of a warp; and how many loads are in flight
ACROSS_BYTES, ACROSS_WARPS, ACROSS_STEPS = 128, 16, 2


@ws.kernel
def _tiny(
    a: View, b: View, out: View, shape: Const[tuple[int, int, int]], epilogue: Epilogue, *extras: Any
) -> None:
    (m, depth, n), T = shape, accumulator(a.dtype)
    corner = (*unravel(ws.warp_id(), out.shape[:-2])[: out.ndim - 2], ...)
    left = Simd[a.dtype, m * depth].load(a[corner], shape=(m, depth)).cast(T)
    right = Simd[b.dtype, depth * n].load(b[corner], shape=(depth, n)).cast(T)
    sums, (rows, columns) = Simd[T, m * n].splat(0), np.divmod(np.arange(m * n), n)
    for k in range(depth):
        sums = multiply_add(left.swizzle(rows * depth + k), right.swizzle(k * n + columns), sums)
    store_tile(sums, (m, n), corner, out, epilogue, extras)


def tiny(a: Array, b: Array, out: Array, epilogue: Epilogue, *extras: Any) -> None:
    """A warp for each product."""
    shape = tuple(power_of_two(size, least=4) for size in (*a.shape[-2:], b.shape[-1]))
    _tiny[math.prod(out.shape[:-2])](a, b, out, shape, epilogue, *extras)


@ws.kernel
def _along(
    a: View, x: View, out: View, width: Const[int], steps: Const[int], epilogue: Epilogue, *extras: Any
) -> None:
    """A warp reads along a few rows."""
    rows, V = ALONG_ELEMENTS // width, Simd[a.dtype, ALONG_ELEMENTS]
    *batch, down = unravel(ws.warp_id(), [*a.shape[:-2], ws.cdiv(a.shape[-2], rows)])
    corner = (*batch, slice(down * rows, None))
    a, x, sums = a[corner], x[*batch, :, 0], Simd[accumulator(a.dtype), ALONG_ELEMENTS].splat(0)
    for first in range(0, x.size, width * steps):
        starts = [first + step * width for step in range(steps)]
        pairs = [(V.load(a[:, k:], shape=(rows, width)), Simd[x.dtype, width].load(x[k:])) for k in starts]
        for tile, factors in pairs:
            sums = multiply_add(tile, factors.swizzle(np.arange(len(tile)) % width), sums)
    store_tile(sums.reduce_sum(group=width)[::width] + 0, (rows, 1), corner, out, epilogue, extras)


@ws.kernel
def _across(
    a: View, x: View, out: View, depth: Const[int], rows: Const[int], epilogue: Epilogue, *extras: Any
) -> None:
    """A block reads a few rows that lie side by side in memory. Its warps take their columns in turn."""
    warp, warps, T = ws.warp_in_block(), ws.warps_per_block(), accumulator(a.dtype)
    *batch, down = unravel(ws.block_id(), [*a.shape[:-2], ws.cdiv(a.shape[-2], rows)])
    corner, partials = (*batch, slice(down * rows, None)), ws.shared(T, (warps, rows))
    a, x, sums = a[corner].T[warp::warps], x[*batch, warp::warps, 0], Simd[T, depth * rows].splat(0)
    for first in range(0, x.size, depth * ACROSS_STEPS):
        factors = Simd[x.dtype, depth * ACROSS_STEPS].load(x[first:]).cast(T)
        starts = range(0, len(factors), depth)
        tiles = [Simd[a.dtype, len(sums)].load(a[first + k :], shape=(depth, rows)) for k in starts]
        for k, tile in zip(starts, tiles, strict=True):
            sums = multiply_add(tile, factors.swizzle(k + np.arange(len(tile)) // rows), sums)
    while len(sums) > rows:
        sums = sums[: len(sums) // 2] + sums[len(sums) // 2 :]
    sums.store(partials[warp])
    ws.barrier()
    if warp == 0:
        totals = [Simd[T, rows].load(partials[other]) for other in range(warps)]
        while half := len(totals) // 2:
            totals = [x + y for x, y in zip(totals[:half], totals[half:], strict=True)]
        store_tile(totals[0] + 0, (rows, 1), corner, out, epilogue, extras)


def times_vector(a: Array, x: Array, out: Array, epilogue: Epilogue, *extras: Any) -> None:
    """`x` and `out` have one column."""
    *batches, height, depth = a.shape
    width = power_of_two(depth, most=PARTIAL_SUMS)
    if height >= 8 and abs(a.strides[-2]) < abs(a.strides[-1]):
        rows, warps = min(ACROSS_BYTES // a.itemsize, 64), min(width, ACROSS_WARPS)
        blocks = math.prod(batches) * ws.cdiv(height, rows)
        _across[blocks, warps](a, x, out, width // warps, rows, epilogue, *extras)
    else:
        steps = power_of_two(ws.cdiv(depth, width), most=ALONG_STEPS)
        warps = math.prod(batches) * ws.cdiv(height, ALONG_ELEMENTS // width)
        _along[warps](a, x, out, width, steps, epilogue, *extras)
