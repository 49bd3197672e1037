"""A multistage GEMM in which each block computes one tile, and every warp both loads and multiplies.

A warp multiplies its part of the tile on the tensor cores by `mma`, or else on the CUDA cores.
"""

import operator
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Const, Simd, View
from warpsimd.experimental import mma
from warpsimd.kernels.arrays import compute_dtype
from warpsimd.kernels.gemm.epilogues import Epilogue, Extras, from_corner, store_tile, subtiles
from warpsimd.kernels.gemm.overlap import await_previous_kernel
from warpsimd.kernels.gemm.pipeline import Pipeline
from warpsimd.kernels.gemm.simt import SimtAccumulator
from warpsimd.kernels.gemm.split_k import own_slice
from warpsimd.kernels.gemm.tiles import BlockTile, WarpTile
from warpsimd.kernels.rings import SWIZZLE_BYTES


class MmaAccumulator:
    """A warp's tile on the tensor cores. It has the methods of `SimtAccumulator` that the kernel calls."""

    def __init__(self, T: Any, tile: BlockTile, warp_tile: WarpTile) -> None:
        self.acc = Simd[T, (warp_tile.rows, warp_tile.columns)].splat(0)

    def add_product(self, a: View, b: View) -> None:
        self.acc = mma(a, b, self.acc)

    def store(self, epilogue: Epilogue, out: View, extras: Extras) -> None:
        # Adding 0 turns -0.0, which only f64 can give, into 0.0, as on the CUDA cores.
        for row, column, subtile in subtiles(self.acc + 0 if self.acc.dtype == ws.f64 else self.acc):
            store_tile(subtile, np.s_[row:, column:], out, epilogue, extras)


def gemm(
    tile: Const[BlockTile],
    warp_tile: Const[WarpTile],
    producers: Const[int],
    is_dependent: Const[bool],
    units: int | None,
    a: View,
    b: View,
    out: View,
    epilogue: Epilogue,
    *extras: Any,
) -> None:
    """Groups of `producers` warps take turns to load a step. `units` is explained in `split_k.py`."""
    warp, warps = ws.warp_in_block(), ws.warps_per_block()
    # Lanes that read down a column would meet bank conflicts. On the CUDA cores, only K is read along rows.
    is_read_down = (not tile.a_is_transposed, tile.b_is_transposed) if warp_tile.lane_rows else (True, True)
    are_wide = [columns * np.dtype(a.dtype).itemsize >= SWIZZLE_BYTES for _, columns in tile.stored_shapes]
    pipeline = Pipeline(
        (a.dtype, b.dtype), tile, producers, warps, [*map(operator.and_, is_read_down, are_wide)]
    )
    Accumulator = SimtAccumulator if warp_tile.lane_rows else MmaAccumulator
    accumulator = Accumulator(compute_dtype(out.dtype), tile, warp_tile)
    out_batch, row, column = tile.locate_block(out.shape)
    batch, first_k, depth = own_slice(out_batch, a.shape[-1], units)
    a, b = a[*batch, row:], b[*batch, :, column:]
    warp_row, warp_column = divmod(warp, tile.columns // warp_tile.columns)
    top, left = warp_row * warp_tile.rows, warp_column * warp_tile.columns
    steps = ws.cdiv(depth, tile.depth)
    # The loads run this many steps ahead. With a stage to spare, a producer seldom waits for a slow consumer.
    prefetch = tile.stages - (2 if tile.stages > 3 else 1)
    if is_dependent:
        await_previous_kernel(a.shape[-1])

    for load_step in range(steps + prefetch):
        if load_step < steps and load_step % (warps // producers) == warp // producers:
            k = first_k + load_step * tile.depth
            pipeline.produce(load_step, a[:, k:], b[k:], warp % producers)
        if load_step >= prefetch:
            step = max(load_step - prefetch, 0)  # The max gives the compiler a lower bound.
            a_tile, b_tile = pipeline.consume(step)
            accumulator.add_product(
                a_tile[top : top + warp_tile.rows], b_tile[:, left : left + warp_tile.columns]
            )
            pipeline.release(step)
    corner = (*out_batch, slice(row + top, None), slice(column + left, None))
    accumulator.store(epilogue, *from_corner(corner, out, extras))


# Pass the matching `is_dependent`. A plain launch leaves out the wait, and starts no kernel early.
plain_gemm, dependent_gemm = ws.kernel(gemm), ws.kernel(dependent=True)(gemm)
