"""Launches the variant of a matrix product that the cost model chooses."""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

from warpsimd.experimental import Card, card, is_array, recomputed
from warpsimd.kernels.arrays import FP8, Array, DType, broadcast
from warpsimd.kernels.gemm import gemv, hopper, sliced, split_k, tiled, tiny
from warpsimd.kernels.gemm.cost_model import Layout, Problem, best_plan
from warpsimd.kernels.gemm.operands import (
    Alignment,
    alignment,
    is_transposed,
    padded,
    repacked,
    with_dense_stride,
)
from warpsimd.kernels.gemm.overlap import are_small, is_brief
from warpsimd.kernels.gemm.variants import HOPPER, VARIANTS, Variant

TMA_MAX_AXES = 5
RESIDENT_BLOCKS = 8  # An SM holds about so many blocks of a small tile, and then their order does not matter.
_POSITIONS = {variant: position for position, variant in enumerate(VARIANTS)}


def multiply(a: Array, b: Array, out: Array, *rest: Any) -> None:
    """Computes a non-empty `out`, to which the batch axes broadcast. `rest` is the epilogue and extras."""
    *batches, m, n = out.shape
    is_fp8 = a.dtype in FP8  # Only wgmma has its rounding, so that takes every shape.
    if not is_fp8 and all(size <= tiny.MAX_SIZE for size in (m, n, a.shape[-1])):
        return tiny.launch(*_broadcast(a, b, out), out, *rest)
    a, b = with_dense_stride(a), with_dense_stride(b)
    layout = Layout((alignment(a), alignment(b)), (not is_transposed(a), is_transposed(b)))
    plan = _planner(a.dtype, layout, card(out), is_fp8 or out.ndim <= TMA_MAX_AXES)
    # A replay works the plan out again, where following the model's comparisons would tie it to a few sizes.
    splits, position = divmod(recomputed(plan, math.prod(batches), m, a.shape[-1], n), len(VARIANTS))
    launch(VARIANTS[position], splits, a, b, out, *rest)


@cache
def _planner(dtype: DType, layout: Layout, gpu: Card, allows_wgmma: bool) -> Callable[..., int]:
    @lru_cache(maxsize=1024)  # Even rounding the sizes would add half to the cost of a repeated call.
    def plan(*sizes: int) -> int:
        """Returns the splits and the variant's position as one number, as `recomputed` takes no more."""
        variant, splits = best_plan(Problem.near(dtype, *sizes), layout, gpu, allows_wgmma)
        return splits * len(VARIANTS) + _POSITIONS[variant]

    return plan


def _broadcast(a: Array, b: Array, out: Array) -> list[Array]:
    return [broadcast(x, out.shape[:-2] + x.shape[-2:]) for x in (a, b)]


def _k_major(variant: Variant, x: Array, uses: int, work: int) -> Array:
    """Returns A, or the transpose of B, with contiguous and aligned rows, as wgmma needs for fp8."""
    return padded(x) if is_transposed(x) or variant.repacks(alignment(x), uses, work) else x


def launch(variant: Variant, splits: int, a: Array, b: Array, out: Array, *rest: Any) -> None:
    work = out.size * a.shape[-1]
    if a.dtype in FP8:
        a = _k_major(variant, a, out.shape[-1], work)
        b = _k_major(variant, b.swapaxes(-1, -2), out.shape[-2], work).swapaxes(-1, -2)
    else:
        a = repacked(a) if variant.repacks(alignment(a), out.shape[-1], work) else a
        b = repacked(b) if variant.repacks(alignment(b), out.shape[-2], work) else b
    if splits == 1:
        return _launch_once(variant, None, *_broadcast(a, b, out), out, *rest)
    split_k.multiply(partial(_launch_once, variant), splits, *_broadcast(a, b, out), out, *rest)


def _launch_once(variant: Variant, units: int | None, a: Array, b: Array, out: Array, *rest: Any) -> None:
    gpu, (family, tile, warp_tile, *_) = card(out), variant
    swaps = variant.swaps(*out.shape[-2:])
    if family == "gemv" and min(out.shape[-2:]) > gemv.MAX_VECTORS:
        # Either operand can be the matrix. The kernel for a row-major one needs its vectors contiguous.
        swaps = not is_transposed(b) if is_transposed(a) == is_transposed(b) else swaps
    if swaps:
        if family == "sliced":  # It takes a tile of either shape, and so its stores stay along rows.
            tile = tile._replace(rows=tile.columns, columns=tile.rows)
        else:
            a, b, out = (x.swapaxes(-1, -2) for x in (b, a, out))
            rest = tuple(x.swapaxes(-1, -2) if is_array(x) else x for x in rest)
            tile = tile._replace(out_is_transposed=True)
    arguments = units, a, b, out, *rest
    if family == "gemv":
        is_aligned = is_transposed(a) and alignment(a) >= Alignment.FOR_TMA
        return gemv.launch(is_aligned, gpu.multiprocessors, *arguments)

    is_one_wave = tile.count(out.shape) <= gpu.multiprocessors * (1 if family == "wgmma" else RESIDENT_BLOCKS)
    # The strides of a single row or column would not show that fp8 is K-major.
    transposed = (False, True) if a.dtype in FP8 else (is_transposed(a), is_transposed(b))
    tile = tile._replace(
        a_is_transposed=transposed[0], b_is_transposed=transposed[1], has_own_block=is_one_wave
    )
    grid = tile.grid(out.shape)
    if family == "wgmma":
        warps = hopper.warps_per_block(tile)
        hopper.gemm[grid if is_one_wave else gpu.multiprocessors, warps](tile, *arguments)
    elif warp_tile:
        tile, warps = (
            tile._replace(stages=variant.stages_on(gpu, a.itemsize)),
            warp_tile.warps_per_block(tile),
        )
        has_tma = gpu.capability >= HOPPER and a.ndim <= TMA_MAX_AXES
        # One warp starts a step's copies by TMA. If the lanes themselves do the copying, every warp helps.
        producers = 1 if has_tma and min(alignment(a), alignment(b)) >= Alignment.FOR_TMA else warps
        gemm = tiled.dependent_gemm if (is_dependent := is_brief(a, b)) else tiled.plain_gemm
        gemm[grid, warps](tile, warp_tile, producers, is_dependent, *arguments)
    else:
        (sliced.small_gemm if are_small(a, b) else sliced.gemm)[grid, tile.stages](
            tile, variant.turn, *arguments
        )
