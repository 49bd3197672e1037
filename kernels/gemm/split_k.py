"""Split-K, for a result with too few tiles to fill the GPU: blocks multiply slices of K side by side.

A kernel takes `units`, the length of a slice, or None for all of K. Its `out` then has one more axis, the
first, for the partial products. A second launch adds them in a fixed order, and applies the epilogue.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import warpsimd as ws
from warpsimd import Const, Simd, View
from warpsimd.experimental import empty
from warpsimd.kernels.arrays import FP8, Array, DType, compute_dtype, next_power_of_two
from warpsimd.kernels.gemm.epilogues import Epilogue, store_tile
from warpsimd.kernels.movement import unravel

UNIT = 64  # A slice has a multiple of this many terms. A tiled kernel's steps divide it, or for fp8 twice it.
TILE_ELEMENTS, SPLITS_PER_WARP, MAX_WARPS = 128, 8, 32
MAX_SPLITS = SPLITS_PER_WARP * MAX_WARPS


def own_slice(batch: Sequence[int], depth: int, units: int | None) -> tuple[Sequence[int], int, int]:
    """Returns the operands' batch indices, the first k and the number of terms, for a batch of `out`."""
    if units is None:
        return batch, 0, depth
    # The limits change nothing, but prove to the compiler that the slice starts on an aligned element.
    first = min(max(batch[0] * units, 0), depth // UNIT) * UNIT
    return batch[1:], first, max(min(depth - first, min(max(units, 0), depth) * UNIT), 0)


@ws.kernel(dependent=True)
def _add_partials(partials: View, columns: Const[int], out: View, epilogue: Epilogue, *extras: Any) -> None:
    """Gives each block a tile of `out`. A warp loads all its partials at once, so there is only one wait."""
    rows, warp, warps = TILE_ELEMENTS // columns, ws.warp_in_block(), ws.warps_per_block()
    *batch, tile_row, tile_column = unravel(ws.block_id(), _grid_shape(out.shape, columns))
    corner = (*batch, slice(tile_row * rows, None), slice(tile_column * columns, None))
    ws.wait_for_previous_kernel()  # It starts no kernel early, for the reason in `overlap.py`.
    V, last = Simd[partials.dtype, (rows, columns)], partials.shape[0] - 1
    splits = [warp * SPLITS_PER_WARP + i for i in range(SPLITS_PER_WARP)]
    total = reduce(add, [V.load(partials[min(i, last), *corner][: rows if i <= last else 0]) for i in splits])
    if warps > 1:
        totals = ws.shared(V.dtype, (warps, rows, columns))
        total.store(totals[warp])
        ws.barrier()
        if warp > 0:
            return
        total = reduce(add, [V.load(totals[other]) for other in range(warps)])
    store_tile(total, corner, out, epilogue, extras)


def _grid_shape(shape: Sequence[int], columns: int) -> list[int]:
    return [*shape[:-2], ws.cdiv(shape[-2], TILE_ELEMENTS // columns), ws.cdiv(shape[-1], columns)]


def units_per_slice(dtype: DType, depth: int, splits: int) -> int:
    step = 2 if dtype in FP8 else 1
    return -(-depth // (splits * step * UNIT)) * step


def multiply(launch: Callable[..., None], splits: int, a: Array, b: Array, out: Array, *rest: Any) -> None:
    """Has `launch` compute the partials, and sums them into `out`. `rest` is the epilogue and extras."""
    units, n = units_per_slice(a.dtype, a.shape[-1], splits), out.shape[-1]
    splits = ws.cdiv(a.shape[-1], units * UNIT)  # Rounding the slices up may leave the last ones empty.
    aligned = empty(out, (splits, *out.shape[:-1], ws.cdiv(n, 4) * 4), compute_dtype(out.dtype))
    launch(units, a, b, partials := aligned[..., :n], None)
    columns = 4 if n <= 8 else 16 if n <= 64 else TILE_ELEMENTS
    warps = next_power_of_two(ws.cdiv(splits, SPLITS_PER_WARP), most=MAX_WARPS)
    _add_partials[math.prod(_grid_shape(out.shape, columns)), warps](partials, columns, out, *rest)
