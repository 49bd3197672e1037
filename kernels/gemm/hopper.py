"""A persistent, warp-specialised GEMM for f16 and bf16 on Hopper.

One producer warp loads tiles by TMA, and warpgroups of four consumer warps multiply them by wgmma. Each SM
runs one block, which computes tile after tile, so the loads of one tile overlap the epilogue of the last.
"""

from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Const, Simd, View, f32
from warpsimd.experimental import Accumulator, copy_async, copy_wait, shared, wgmma, wgmma_wait
from warpsimd.kernels.gemm.epilogues import SUBTILE, Epilogue, Extras, apply_to_tile, from_corner, subtiles
from warpsimd.kernels.gemm.pipeline import BlockTile, Pipeline

WARP_ROWS, WARPGROUP_ROWS = 16, 64  # wgmma gives each warp 16 of its warpgroup's 64 rows.
# Each warp stores its results as TMA boxes whose rows have this many bytes, through a double buffer.
BOX_BYTES, STORE_BUFFERS = 128, 2

# The tiles to choose from, with the TFLOP/s that each reaches on an H100 at M = N = K = 4096.
TILES = {
    BlockTile(128, 256, depth=64, stages=4, swizzle=128): 800,
    BlockTile(128, 128, depth=64, stages=4, swizzle=128): 680,
    BlockTile(64, 128, depth=64, stages=8, swizzle=128): 450,
    BlockTile(64, 64, depth=64, stages=8, swizzle=128): 370,
}


def warps_per_block(tile: BlockTile) -> int:
    """Counts the consumer warps, and the producer after them."""
    return tile.rows // WARP_ROWS + 1


@ws.kernel
def gemm(tile: Const[BlockTile], a: View, b: View, out: View, epilogue: Epilogue, *extras: Any) -> None:
    consumers, warp = warps_per_block(tile) - 1, ws.warp_in_block()
    pipeline = Pipeline(a.dtype, tile, producers=1, consumers=consumers)
    box_columns = BOX_BYTES // np.dtype(out.dtype).itemsize
    staging = shared(out.dtype, (consumers, STORE_BUFFERS, WARP_ROWS, box_columns), swizzle=128)
    steps = max(ws.cdiv(a.shape[-1], tile.depth), 1)  # If K is 0, one step multiplies tiles of zeros.
    step = 0  # This counts the pipeline's steps across all of the block's tiles.
    tile_indices = range(ws.block_id(), tile.count(out.shape), ws.num_blocks())

    if warp == consumers:  # The last warp is the producer.
        for index in tile_indices:
            batch, row, column = tile.locate(index, out.shape)
            for k in range(0, steps * tile.depth, tile.depth):
                pipeline.produce(step, a[*batch, row:, k:], b[*batch, k:, column:])
                step += 1
        return

    warp = min(warp, consumers - 1)  # This changes nothing, but gives the compiler an upper bound.
    for index in tile_indices:
        acc = _mainloop(pipeline, step, steps, warp // 4 * WARPGROUP_ROWS, tile.columns)
        step += steps
        batch, row, column = tile.locate(index, out.shape)
        corner = (*batch, slice(row + warp * WARP_ROWS, None), slice(column, None))
        _store(acc, staging[warp], epilogue, *from_corner(corner, out, extras))


def _mainloop(pipeline: Pipeline, first_step: int, steps: int, first_row: int, columns: int) -> Simd:
    """Multiplies a warpgroup's rows of one tile along all of K, and returns this warp's accumulator.

    One wgmma stays in flight so that the tensor cores never idle. A stage is therefore released a step late.
    """
    acc = Accumulator(Simd[f32, (WARP_ROWS, columns)].splat(0))
    for step in range(steps):
        a, b = pipeline.consume(first_step + step)
        acc = wgmma(a[first_row : first_row + WARPGROUP_ROWS], b, acc)
        wgmma_wait(pending=1)
        if step > 0:
            pipeline.release(first_step + step - 1)
    result = wgmma_wait(acc)
    pipeline.release(first_step + steps - 1)
    return result


def _store(acc: Simd, staging: View, epilogue: Epilogue, out: View, extras: Extras) -> None:
    """Applies the epilogue to a warp's rows, and stores them through shared memory by TMA.

    A lane's accumulator fragment has only two adjacent columns, so direct stores would coalesce badly.
    """
    box_columns = BOX_BYTES // np.dtype(out.dtype).itemsize
    buffers_in_use = min(STORE_BUFFERS, acc.shape[1] // box_columns)
    for _, column, subtile in subtiles(acc):
        result = apply_to_tile(epilogue, subtile, *from_corner(np.s_[:, column:], out, extras))
        box, column_in_box = divmod(column, box_columns)
        if column_in_box == 0:  # The previous copy out of this buffer must have finished.
            copy_wait(pending=buffers_in_use - 1)
        result.store(staging[box % STORE_BUFFERS, :, column_in_box:])
        if column_in_box + SUBTILE == box_columns:
            copy_async(out[:, box * box_columns :], staging[box % STORE_BUFFERS])
