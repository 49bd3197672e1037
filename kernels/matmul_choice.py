"""Picks the kernel for a matrix product.

The order of a sum follows from the shapes and the dtype. The card, the strides and the alignment choose only
among kernels and tiles that give the same bits.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd.experimental import Card, card
from warpsimd.kernels import matmul_hopper, matmul_narrow, matmul_tiled, reductions
from warpsimd.kernels.arrays import accumulator, address, broadcast, empty
from warpsimd.kernels.epilogues import Epilogue, finish_all
from warpsimd.kernels.exchange import Array, is_array
from warpsimd.kernels.matmul_tiled import Split
from warpsimd.kernels.movement import copy
from warpsimd.kernels.ring import Tiling

AMPERE, HOPPER = 80, 90
TMA_ALIGNMENT, TMA_AXES = 16, 5
# In multiply-adds. Below this, a second launch costs more than slow loads do.
WORTH_REPACKING = 2**28
# A long sum for a small result is cut into spans, or most of the card would be idle.
LONG_SUM, LONG_SUM_IN_LANES, SHORTEST_SPAN = 2**15, 2**13, 512
FEW_TILES, WANTED_TILES = 32, 512  # of 128x128


def multiply(a: Array, b: Array, out: Array, epilogue: Epilogue, *extras: Any) -> None:
    """The batch axes of `a` and `b` broadcast to those of `out`, which is not empty."""
    *batches, m, n = out.shape
    depth, tiles = a.shape[-1], math.prod(batches) * ws.cdiv(m, 128) * ws.cdiv(n, 128)
    is_long = depth >= (LONG_SUM if a.itemsize == 2 or 1 in (m, n) else LONG_SUM_IN_LANES)
    if not (is_long and tiles <= FEW_TILES):
        return _in_one_launch(a, b, out, epilogue, *extras)
    span = SHORTEST_SPAN * ws.cdiv(depth * tiles, WANTED_TILES * SHORTEST_SPAN)
    whole, rest = divmod(depth, span)
    partials = empty(out, (*batches, whole + bool(rest), m, n), accumulator(a.dtype))
    a_spans = a[..., : depth - rest].reshape(*a.shape[:-1], whole, span).swapaxes(-2, -3)
    b_spans = b[..., : depth - rest, :].reshape(*b.shape[:-2], whole, span, n)
    _in_one_launch(a_spans, b_spans, partials[..., :whole, :, :], None)
    if rest:
        _in_one_launch(a[..., -rest:], b[..., -rest:, :], partials[..., whole, :, :], None)
    finish_all(epilogue, out.dtype, reductions.sum(partials, -3, partials.dtype), *extras, out=out)


def _in_one_launch(a: Array, b: Array, out: Array, epilogue: Epilogue, *extras: Any) -> None:
    (m, n), depth = out.shape[-2:], a.shape[-1]
    if max(m, n, depth) <= matmul_narrow.TINY:
        matmul_narrow.tiny(*_batched(a, b, out), out, epilogue, *extras)
    elif n == 1:
        matmul_narrow.times_vector(*_batched(a, b, out), out, epilogue, *extras)
    elif m == 1:
        b, a, out, *flipped = (
            x.swapaxes(-1, -2) if is_array(x) else x for x in (*_batched(b, a, out), out, *extras)
        )
        matmul_narrow.times_vector(b, a, out, epilogue, *flipped)
    else:
        _in_tiles(a, b, out, epilogue, *extras)


def _batched(a: Array, b: Array, out: Array) -> list[Array]:
    return [broadcast(x, out.shape[:-2] + x.shape[-2:]) for x in (a, b)]


def _in_tiles(a: Array, b: Array, out: Array, epilogue: Epilogue, *extras: Any) -> None:
    gpu = card(out)
    has_tensor_cores = accumulator(a.dtype) != a.dtype and gpu.capability >= AMPERE
    if out.size * a.shape[-1] >= WORTH_REPACKING:
        a, b = (x if _is_aligned(x, has_tensor_cores and _is_transposed(x)) else _repacked(x) for x in (a, b))
    a, b = _batched(a, b, out)
    transposed = (_is_transposed(a), _is_transposed(b)) if has_tensor_cores else (False, False)
    suits_tma = out.ndim <= TMA_AXES and all(map(_is_aligned, (a, b), transposed))
    if has_tensor_cores and gpu.capability == HOPPER and suits_tma:
        tiling = _for_hopper(gpu, out.shape, *transposed)
        blocks = min(tiling.total(out.shape), gpu.multiprocessors)
        matmul_hopper.multiply[blocks, matmul_hopper.warps(tiling)](a, b, out, tiling, epilogue, *extras)
    else:
        tiling, split = _for_any_card(gpu, out.shape, a.dtype, has_tensor_cores, suits_tma, *transposed)
        grid = tiling.total(out.shape), split.warps(tiling)
        matmul_tiled.multiply[grid](a, b, out, tiling, split, epilogue, *extras)


def _is_transposed(x: Array) -> bool:
    return x.strides[-2] == x.itemsize != x.strides[-1]


def _is_aligned(x: Array, is_transposed: bool) -> bool:
    """Whether it is made of runs of neighbours that TMA can address."""
    strides = list(x.strides)
    unit = strides.pop(-2 if is_transposed else -1)
    return unit == x.itemsize and math.gcd(address(x), *strides) % TMA_ALIGNMENT == 0 and min(strides) >= 0


def _repacked(x: Array) -> Array:
    per_line = 128 // x.itemsize
    padded = empty(x, (*x.shape[:-1], ws.cdiv(x.shape[-1], per_line) * per_line), x.dtype)
    copy(x, packed := padded[..., : x.shape[-1]])
    return packed


def _fastest(speeds: Iterable[tuple[Tiling, float]], gpu: Card, shape: tuple[int, ...]) -> Tiling:
    def time(tiling: Tiling, speed: float) -> float:
        return ws.cdiv(tiling.total(shape), gpu.multiprocessors) * tiling.rows * tiling.columns / speed

    return min(speeds, key=lambda pair: time(*pair))[0]


@lru_cache(maxsize=1024)
def _for_hopper(gpu: Card, shape: tuple[int, ...], a_is_transposed: bool, b_is_transposed: bool) -> Tiling:
    tiling = _fastest(matmul_hopper.TILINGS.items(), gpu, shape)
    return tiling._replace(a_is_transposed=a_is_transposed, b_is_transposed=b_is_transposed)


@lru_cache(maxsize=1024)
def _for_any_card(
    gpu: Card,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    has_tensor_cores: bool,
    suits_tma: bool,
    a_is_transposed: bool,
    b_is_transposed: bool,
) -> tuple[Tiling, Split]:
    table = matmul_tiled.BY_MMA if has_tensor_cores else matmul_tiled.IN_LANES
    speeds = {
        x: speed
        for x, speed in table.items()
        if dtype == np.float32 or has_tensor_cores or x[1].rows * x[1].columns <= 2048
    }
    tiling = _fastest(((x, speed) for (x, _), speed in speeds.items()), gpu, shape)
    split = next(split for x, split in speeds if x == tiling)
    if not (suits_tma and gpu.capability >= HOPPER):  # lanes do the copying, so all of them help
        split = split._replace(fillers=split.warps(tiling))
    stage_bytes = (tiling.rows + tiling.columns) * tiling.depth * dtype.itemsize
    stages = min(tiling.stages, (gpu.shared_bytes - 256) // stage_bytes)
    return tiling._replace(
        stages=stages, a_is_transposed=a_is_transposed, b_is_transposed=b_is_transposed
    ), split
