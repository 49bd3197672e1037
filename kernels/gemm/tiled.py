"""A multistage GEMM in which each block computes one tile, and every warp both loads and multiplies.

A warp multiplies its part of the tile on the tensor cores by `mma` for f16 and bf16, or else on the CUDA
cores (SIMT), with a small accumulator tile in each lane.
"""

from typing import Any, NamedTuple

import numpy as np

import warpsimd as ws
from warpsimd import Const, Simd, View, f32, i32
from warpsimd.experimental import mma
from warpsimd.kernels.arrays import compute_dtype
from warpsimd.kernels.gemm.epilogues import (
    Epilogue,
    Extras,
    apply_in_bounds,
    from_corner,
    multiply_add,
    store_tile,
    subtiles,
    vector_type,
)
from warpsimd.kernels.gemm.pipeline import BlockTile, Pipeline

RUN = 4  # A lane loads this many adjacent elements at once, as with a float4.
LANE_ROWS, LANE_COLUMNS = 4, 8  # The 32 lanes of a SIMT warp form a grid of this shape.


class WarpTile(NamedTuple):
    """The part of a block's tile that one warp computes."""

    rows: int
    columns: int
    producers: int  # This many warps share the loads of one step. Such groups of warps take turns.
    uses_mma: bool = False

    def warps_per_block(self, tile: BlockTile) -> int:
        return tile.rows // self.rows * (tile.columns // self.columns)


class Config(NamedTuple):
    tile: BlockTile
    warp_tile: WarpTile
    tflops: int  # This was measured on an H100 at M = N = K = 4096.


SIMT_CONFIGS = [
    Config(BlockTile(128, 256, depth=32, stages=4, swizzle=None), WarpTile(64, 64, producers=1), 49),
    Config(BlockTile(128, 128, depth=32, stages=3, swizzle=None), WarpTile(64, 64, producers=1), 48),
    Config(BlockTile(128, 64, depth=16, stages=4, swizzle=None), WarpTile(32, 32, producers=1), 43),
    Config(BlockTile(32, 64, depth=32, stages=4, swizzle=None), WarpTile(16, 32, producers=1), 41),
]
MMA_CONFIGS = [
    Config(BlockTile(128, 128, depth=64, stages=3, swizzle=128), WarpTile(64, 64, 4, uses_mma=True), 430),
    Config(BlockTile(64, 64, depth=64, stages=4, swizzle=128), WarpTile(16, 32, 8, uses_mma=True), 220),
]


class SimtAccumulator:
    """A warp's tile on the CUDA cores. A lane owns every 4th row, and a run of 4 columns out of every 32.

    `acc[i]` holds column i of every run, as a vector of shape [rows per lane, runs per lane, 32 lanes].
    """

    def __init__(self, T: Any, warp_tile: WarpTile) -> None:
        self.rows_per_lane = warp_tile.rows // LANE_ROWS
        self.runs_per_lane = warp_tile.columns // (LANE_COLUMNS * RUN)
        self.acc = [Simd[compute_dtype(T), 32 * self.rows_per_lane * self.runs_per_lane].splat(0)] * RUN

    # Bits 0 and 4 of a lane's number give its row in the grid, and bits 1 to 3 its column. So neighbouring
    # lanes read the same row of A or the same columns of B, which halves the cost of both loads.

    def rows(self) -> Simd:
        """Returns the rows that each lane owns, as [rows per lane, 32 lanes]."""
        index = Simd[i32, 32 * self.rows_per_lane].iota()
        return index % 2 + index // 16 * 2

    def columns(self) -> Simd:
        """Returns the first column of each run that a lane owns, as [runs per lane, 32 lanes]."""
        index = Simd[i32, 32 * self.runs_per_lane].iota()
        return (index // 2 % LANE_COLUMNS + index // 32 * LANE_COLUMNS) * RUN

    def broadcast(self, x: Simd, axis: int) -> Simd:
        """Repeats `x` along axis 0 or 1 of the accumulator. No value leaves its lane, so this is free."""
        sources = np.expand_dims(np.arange(len(x)).reshape(-1, 32), axis)
        return x.swizzle(np.broadcast_to(sources, (self.rows_per_lane, self.runs_per_lane, 32)).ravel())

    def add_product(self, a: View, b: View, depth: int) -> None:
        """Adds `a @ b`, as one outer product in each lane for each k."""
        rows, columns = self.rows(), self.columns()
        # Unrolling is a tenth faster for a small accumulator tile, and as much slower for a large one.
        k_range = range if self.rows_per_lane * self.runs_per_lane <= 8 else ws.range
        for first_k in k_range(0, depth, RUN):
            for k, a_column in enumerate(Simd[a.dtype, len(rows)].gather(a, (rows, first_k), run=RUN)):
                b_row = Simd[b.dtype, len(columns)].gather(b, (first_k + k, columns), run=RUN)
                a_column = self.broadcast(a_column, axis=1)
                self.acc = [
                    multiply_add(a_column, self.broadcast(b_part, axis=0), acc)
                    for b_part, acc in zip(b_row, self.acc, strict=True)
                ]

    def store(self, epilogue: Epilogue, out: View, extras: Extras) -> None:
        """Stores one row of each lane at a time, so that the epilogue's temporaries fit in registers."""
        columns, width = self.columns(), 32 * self.runs_per_lane
        all_rows = self.broadcast(self.rows(), axis=1)
        for first in range(0, len(all_rows), width):
            rows = all_rows.extract(first, width)
            # Adding 0 turns -0.0 into 0.0. Otherwise the sign would depend on how much padding K got.
            acc = [x.extract(first, width) + 0 for x in self.acc]
            extra_runs = [
                vector_type(x, width).gather(x, (rows, columns), run=RUN)
                if isinstance(x, View)
                else [x] * RUN
                for x in extras
            ]
            results = [
                apply_in_bounds(epilogue, out, rows, columns + i, *operands)
                for i, operands in enumerate(zip(acc, *extra_runs, strict=True))
            ]
            ws.scatter_run(results, out, (rows, columns), unique=True)


class MmaAccumulator:
    """A warp's tile on the tensor cores. It has the methods of `SimtAccumulator` that the kernel calls."""

    def __init__(self, T: Any, warp_tile: WarpTile) -> None:
        self.acc = Simd[f32, (warp_tile.rows, warp_tile.columns)].splat(0)

    def add_product(self, a: View, b: View, depth: int) -> None:
        self.acc = mma(a, b, self.acc)

    def store(self, epilogue: Epilogue, out: View, extras: Extras) -> None:
        for row, column, subtile in subtiles(self.acc):
            store_tile(subtile, np.s_[row:, column:], out, epilogue, extras)


@ws.kernel
def gemm(
    tile: Const[BlockTile],
    warp_tile: Const[WarpTile],
    a: View,
    b: View,
    out: View,
    epilogue: Epilogue,
    *extras: Any,
) -> None:
    warp, warps = ws.warp_in_block(), ws.warps_per_block()
    pipeline = Pipeline(a.dtype, tile, warp_tile.producers, consumers=warps)
    accumulator = (MmaAccumulator if warp_tile.uses_mma else SimtAccumulator)(a.dtype, warp_tile)
    batch, row, column = tile.locate(ws.block_id(), out.shape)
    a, b = a[*batch, row:], b[*batch, :, column:]
    warp_row, warp_column = divmod(warp, tile.columns // warp_tile.columns)
    top, left = warp_row * warp_tile.rows, warp_column * warp_tile.columns
    steps, producer_groups = ws.cdiv(a.shape[1], tile.depth), warps // warp_tile.producers
    # The loads run this many steps ahead. With a stage to spare, a producer seldom waits for a slow consumer.
    prefetch = tile.stages - (2 if tile.stages > 3 else 1)

    for load_step in range(steps + prefetch):
        if load_step < steps and load_step % producer_groups == warp // warp_tile.producers:
            k = load_step * tile.depth
            pipeline.produce(load_step, a[:, k:], b[k:], warp % warp_tile.producers)
        if load_step >= prefetch:
            step = max(load_step - prefetch, 0)  # The max gives the compiler a lower bound.
            a_tile, b_tile = pipeline.consume(step)
            accumulator.add_product(
                a_tile[top : top + warp_tile.rows], b_tile[:, left : left + warp_tile.columns], tile.depth
            )
            pipeline.release(step)
    corner = (*batch, slice(row + top, None), slice(column + left, None))
    accumulator.store(epilogue, *from_corner(corner, out, extras))
