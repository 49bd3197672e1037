"""A persistent, warp-specialised GEMM for f16, bf16 and fp8 on Hopper.

One producer warp loads tiles by TMA, and warpgroups of four consumer warps multiply them by wgmma. Each SM
runs one block, which computes tile after tile, so the loads of one tile overlap the epilogue of the last.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Const, Simd, View, f32
from warpsimd.experimental import Accumulator, donate_registers, wgmma, wgmma_wait
from warpsimd.kernels.arrays import FP8
from warpsimd.kernels.gemm.epilogues import Epilogue, Extras, apply_to_tile, from_corner
from warpsimd.kernels.gemm.overlap import await_previous_kernel
from warpsimd.kernels.gemm.pipeline import Pipeline
from warpsimd.kernels.gemm.split_k import own_slice
from warpsimd.kernels.gemm.tiles import BlockTile, Location
from warpsimd.kernels.staged_stores import StagedStores
from warpsimd.kernels.tensor_core_shapes import WARP_ROWS, WARPGROUP, WARPGROUP_ROWS

MAX_PART = 192  # Where registers are short, one wgmma takes at most this many columns.


def _is_tall(tile: BlockTile) -> bool:
    """Three consumer warpgroups are short of registers, and of shared memory."""
    return tile.rows > 2 * WARPGROUP_ROWS


def _donates(tile: BlockTile) -> bool:
    """A large accumulator leaves few registers for an epilogue, or for the second accumulator of fp8."""
    return tile.rows * tile.columns > 128 * 128


def warps_per_block(tile: BlockTile) -> int:
    """Counts the consumer warps, and the producer after them. Only a whole warpgroup can donate registers."""
    return tile.rows // WARP_ROWS + (WARPGROUP if _donates(tile) else 1)


@ws.kernel(dependent=True)
def gemm(
    tile: Const[BlockTile], units: int | None, a: View, b: View, out: View, epilogue: Epilogue, *extras: Any
) -> None:
    """`units` is explained in `split_k.py`."""
    consumers, warp = tile.rows // WARP_ROWS, ws.warp_in_block()
    pipeline = Pipeline((a.dtype, b.dtype), tile, producers=1, consumers=consumers, swizzled=(True, True))
    stores = StagedStores(
        out.dtype, consumers, tile.columns, tile.out_is_transposed, 1 if _is_tall(tile) else 2
    )
    step = 0  # This counts the pipeline's steps across all of the block's tiles.
    period = 2 * tile.stages  # The pipeline repeats after this. Counting modulo it keeps steps in 32 bits.

    def tile_indices() -> Iterable[int]:
        """Each role works these out for itself, since ptxas spills what is alive across a donation."""
        return [0] if tile.has_own_block else range(ws.block_id(), tile.count(out.shape), ws.num_blocks())

    def locate(index: int) -> Location:
        return tile.locate_block(out.shape) if tile.has_own_block else tile.locate(index, out.shape)

    def steps_for(depth: int) -> int:
        return max(ws.cdiv(depth, tile.depth), 1)  # If K is 0, one step multiplies tiles of zeros.

    await_previous_kernel(a.shape[-1])
    if _donates(tile):
        donate_registers(keep=32 if _is_tall(tile) else 40)
    if warp >= consumers:  # The first of these warps is the producer.
        if warp > consumers:
            return
        for index in tile_indices():
            out_batch, row, column = locate(index)
            batch, first_k, depth = own_slice(out_batch, a.shape[-1], units)
            steps, first_step = steps_for(depth), step % period
            for i in range(steps):
                k = first_k + i * tile.depth
                pipeline.produce(first_step + i, a[*batch, row:, k:], b[*batch, k:, column:])
            step += steps
        return

    warp = min(warp, consumers - 1)  # This changes nothing, but gives the compiler an upper bound.
    mainloop = _promoting_mainloop if np.dtype(a.dtype) in FP8 else _mainloop
    for index in tile_indices():
        out_batch, row, column = locate(index)
        steps = steps_for(own_slice(out_batch, a.shape[-1], units)[2])
        acc = mainloop(pipeline, step % period, steps, warp // WARPGROUP * WARPGROUP_ROWS, tile.columns)
        step += steps
        corner = (*out_batch, slice(row + warp * WARP_ROWS, None), slice(column, None))
        target, own_extras = from_corner(corner, out, extras)
        stores.store(warp, acc, target, partial(_finished, epilogue, target, own_extras))


def _parts(columns: int) -> list[slice]:
    """Cuts a tile's columns, since one wgmma must fit the registers that a lane had before the donation."""
    return [slice(0, columns)] if columns <= MAX_PART else [slice(0, 128), slice(128, columns)]


def _zeros(part: slice) -> Simd:
    return Simd[f32, (WARP_ROWS, part.stop - part.start)].splat(0)


def _mainloop(pipeline: Pipeline, first_step: int, steps: int, first_row: int, columns: int) -> Simd:
    """Multiplies a warpgroup's rows of one tile along all of K, and returns this warp's accumulator.

    One step stays in flight so that the tensor cores never idle, and a stage is then released a step late.
    Three warpgroups keep them busy anyway, and have no stage to spare.
    """
    parts, lag = (_parts(columns), 0) if _is_tall(pipeline.tile) else ([slice(0, columns)], 1)
    accs = [Accumulator(_zeros(part)) for part in parts]
    for step in range(steps):
        a, b = pipeline.consume(first_step + step)
        a = a[first_row : first_row + WARPGROUP_ROWS]
        accs = [wgmma(a, b[:, part], acc) for part, acc in zip(parts, accs, strict=True)]
        wgmma_wait(pending=lag)
        if step >= lag:
            pipeline.release(first_step + step - lag)
    results = [wgmma_wait(acc) for acc in accs]
    if lag:
        pipeline.release(first_step + steps - 1)
    return ws.concat(results, axis=1)


def _promoting_mainloop(
    pipeline: Pipeline, first_step: int, steps: int, first_row: int, columns: int
) -> Simd:
    """Like `_mainloop`, for fp8, whose sums keep only 13 bits. Each step's sums are added to a total in f32.

    While one warpgroup adds, the tensor cores multiply for the other.
    """
    parts = _parts(columns)
    totals = [_zeros(part) for part in parts]
    for step in range(steps):
        a, b = pipeline.consume(first_step + step)
        a = a[first_row : first_row + WARPGROUP_ROWS]
        for index, part in enumerate(parts):
            sums = wgmma_wait(wgmma(a, b[:, part], Accumulator(_zeros(part))))
            if part == parts[-1]:
                pipeline.release(first_step + step)
            totals[index] += sums
    return ws.concat(totals, axis=1)


def _finished(epilogue: Epilogue, out: View, extras: Extras, subtile: Simd, column: int) -> Simd:
    return apply_to_tile(epilogue, subtile, *from_corner(np.s_[:, column:], out, extras))
