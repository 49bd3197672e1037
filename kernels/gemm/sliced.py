"""A GEMM on the tensor cores for small results, in which the warps of a block share one tile and slice K.

Each warp loads its own operands, with no pipeline and no barrier until the end. So a small product takes
little longer than one trip to memory, and a thin one keeps many loads in flight, even if it is misaligned.
"""

from functools import reduce
from operator import add
from typing import Any

import warpsimd as ws
from warpsimd import Const, Simd, View, f32
from warpsimd.experimental import mma
from warpsimd.kernels.gemm.epilogues import Epilogue, store_tile
from warpsimd.kernels.gemm.overlap import await_previous_kernel
from warpsimd.kernels.gemm.split_k import own_slice
from warpsimd.kernels.gemm.tiles import BlockTile

PADDING = 8  # With so many more elements in each row, the rows of a tile start in different banks.


def _matrix(memory: View, rows: int, columns: int) -> View:
    return memory[: rows * (columns + PADDING)].reshape(rows, columns + PADDING)[:, :columns]


def multiply_tile(
    tile: Const[BlockTile],
    turn: Const[int],
    units: int | None,
    a: View,
    b: View,
    out: View,
    epilogue: Epilogue,
    *extras: Any,
) -> None:
    """The warps take `turn` terms each, in turn. `units` is explained in `split_k.py`."""
    warp, warps = ws.warp_in_block(), ws.warps_per_block()
    out_batch, row, column = tile.locate_block(out.shape)
    batch, first_k, depth = own_slice(out_batch, a.shape[-1], units)
    a, b = a[*batch, row:], b[*batch, :, column:]
    await_previous_kernel(a.shape[-1])

    sizes = [rows * (columns + PADDING) for rows, columns in tile.stored_shapes]
    memory = ws.shared(a.dtype, (warps, max(sum(sizes), 2 * tile.rows * (tile.columns + PADDING))))
    tiles = (
        _matrix(memory[warp], *tile.stored_shapes[0]),
        _matrix(memory[warp, sizes[0] :], *tile.stored_shapes[1]),
    )
    acc = Simd[f32, (tile.rows, tile.columns)].splat(0)
    steps_per_turn = turn // tile.depth
    for step in range(ws.cdiv(max(depth - warp * turn, 0), warps * turn) * steps_per_turn):
        k = first_k + (step // steps_per_turn * warps + warp) * turn + step % steps_per_turn * tile.depth
        sources = tile.transposed_as_stored(a[:, k:], b[k:])
        parts = [Simd[a.dtype, shape].load(x) for x, shape in zip(sources, tile.stored_shapes, strict=True)]
        for part, target in zip(parts, tiles, strict=True):
            part.store(target)
        acc = mma(*tile.transposed_as_stored(*tiles), acc)

    acc.store(_matrix(memory[warp].view(f32), *acc.shape))
    ws.barrier()
    share = tile.rows // warps  # Each warp adds up and stores this many rows.
    V = Simd[f32, (share, tile.columns)]
    total = reduce(
        add, [V.load(_matrix(memory[other].view(f32), *acc.shape)[warp * share :]) for other in range(warps)]
    )
    store_tile(
        total, (*out_batch, slice(row + warp * share, None), slice(column, None)), out, epilogue, extras
    )


gemm, small_gemm = ws.kernel(multiply_tile), ws.kernel(dependent=True)(multiply_tile)
