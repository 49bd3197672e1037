"""Chooses the kernel and the tile for a matrix product.

The order in which a dot product is added up depends only on the shapes and the dtype. The GPU, the strides
and the alignment choose only among kernels and tiles that give the same bits.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import warpsimd as ws
from warpsimd.experimental import Card, card, empty, is_array
from warpsimd.kernels import reductions
from warpsimd.kernels.arrays import HALVES, Array, DType, Shape, address, broadcast, compute_dtype
from warpsimd.kernels.gemm import gemv, hopper, tiled, tiny
from warpsimd.kernels.gemm.epilogues import Epilogue, epilogue_kernel
from warpsimd.kernels.gemm.pipeline import BlockTile
from warpsimd.kernels.movement import copy, copy_elementwise

AMPERE, HOPPER = 80, 90
TMA_ALIGNMENT, TMA_MAX_AXES = 16, 5
MBARRIER_BYTES = 128  # This much shared memory is set aside for a pipeline's mbarriers.
WARPS_TO_FILL_AN_SM = 8

# From this many multiply-adds on, it pays to copy an operand that TMA cannot address into one that it can.
# Loads that are only misaligned are much faster than strided ones, so their threshold is higher.
REPACK_STRIDED_FROM, REPACK_MISALIGNED_FROM = 2**28, 2**31

# A product with a long K and a small result uses split-K, or most of the GPU would be idle. The limits on
# tiles count 128x128 tiles of the result.
SPLIT_K_FROM, SPLIT_K_FROM_SIMT, MIN_K_PER_SPLIT = 2**15, 2**13, 512
SPLIT_K_MAX_TILES, SPLIT_K_TARGET_TILES = 32, 512

# A result of at most this many 4x32 tiles goes to the GEMV kernels, which spread each dot product over many
# lanes. f16 and bf16 use those kernels only if M or N is 1.
GEMV_MAX_TILES = 512

Launcher = Callable[..., None]  # It takes the same arguments as `multiply`.


class Layout(NamedTuple):
    """What the choice of a kernel may know of an operand."""

    shape: Shape
    strides: Shape  # These are in bytes.
    misalignment: int  # This is the address modulo TMA_ALIGNMENT.

    def transpose(self) -> "Layout":
        shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (self.shape, self.strides))
        return Layout(shape, strides, self.misalignment)

    def is_transposed(self, itemsize: int) -> bool:
        """Tells whether the matrices are column-major."""
        return self.strides[-2] == itemsize and self.strides[-1] != itemsize

    def suits_tma(self, itemsize: int, is_transposed: bool) -> bool:
        """TMA needs a unit stride along one axis, and an address and other strides that are aligned."""
        outer_strides = list(self.strides)
        inner_stride = outer_strides.pop(-2 if is_transposed else -1)
        is_aligned = all(x % TMA_ALIGNMENT == 0 for x in (self.misalignment, *outer_strides))
        return inner_stride == itemsize and all(x >= 0 for x in outer_strides) and is_aligned


def multiply(a: Array, b: Array, out: Array, epilogue: Epilogue, *extras: Any) -> None:
    """Computes `epilogue(a @ b, *extras)` into a non-empty `out`, broadcasting the batch axes to match."""
    layouts = (Layout(x.shape, x.strides, address(x) % TMA_ALIGNMENT) for x in (a, b))
    _choose_launcher(card(out), a.dtype, out.shape, *layouts)(a, b, out, epilogue, *extras)


def _choose_launcher(gpu: Card, dtype: DType, shape: Shape, a: Layout, b: Layout) -> Launcher:
    """Picks the launcher for a result of this shape. Some only prepare the operands and call `multiply`."""
    *batches, m, n = shape
    depth, is_gemv = a.shape[-1], 1 in (m, n)

    tiles = math.prod(batches) * ws.cdiv(m, 128) * ws.cdiv(n, 128)
    split_k_from = SPLIT_K_FROM if dtype in HALVES or is_gemv else SPLIT_K_FROM_SIMT
    if depth >= split_k_from and tiles <= SPLIT_K_MAX_TILES:
        k_per_split = MIN_K_PER_SPLIT * ws.cdiv(depth * tiles, SPLIT_K_TARGET_TILES * MIN_K_PER_SPLIT)
        return partial(_split_k, k_per_split)

    uses_tensor_cores = dtype in HALVES and gpu.capability >= AMPERE
    # Only the tensor-core kernels can read a column-major tile from shared memory.
    transposed = [uses_tensor_cores and x.is_transposed(dtype.itemsize) for x in (a, b)]
    suit_tma = [x.suits_tma(dtype.itemsize, flag) for x, flag in zip((a, b), transposed, strict=True)]
    is_tiny = all(size <= tiny.MAX_SIZE for size in (m, n, depth))
    is_strided = any(
        x.strides[-1] != dtype.itemsize for x, suits in zip((a, b), suit_tma, strict=True) if not suits
    )
    repack_from = REPACK_STRIDED_FROM if is_strided else REPACK_MISALIGNED_FROM
    if not (is_tiny or is_gemv or all(suit_tma)) and math.prod(shape) * depth >= repack_from:
        return partial(_repack_and_multiply, suit_tma)
    if not a.shape[:-2] == b.shape[:-2] == shape[:-2]:
        return _broadcast_and_multiply

    if is_tiny:
        return tiny.launcher(shape, depth)
    if n == 1:
        return _gemv_launcher(gpu, dtype, a, n)
    gemv_tiles = math.prod(batches) * ws.cdiv(m, 4) * ws.cdiv(n, 32)
    if m == 1 or (dtype not in HALVES and gemv_tiles <= GEMV_MAX_TILES):
        return partial(_multiply_transposes, _gemv_launcher(gpu, dtype, b.transpose(), m))
    uses_tma = gpu.capability >= HOPPER and len(shape) <= TMA_MAX_AXES and all(suit_tma)
    if uses_tensor_cores and uses_tma and gpu.capability == HOPPER:  # Later GPUs have no wgmma.
        return _hopper_launcher(gpu, shape, transposed)
    return _tiled_launcher(gpu, dtype, shape, transposed, uses_tensor_cores, uses_tma)


def _split_k(k_per_split: int, a: Array, b: Array, out: Array, epilogue: Epilogue, *extras: Any) -> None:
    """Multiplies slices of K as one more batch axis, adds the partial products, and applies the epilogue."""
    *batches, m, n = out.shape
    splits, remainder = divmod(a.shape[-1], k_per_split)
    partials = empty(out, (*batches, splits + (1 if remainder else 0), m, n), compute_dtype(a.dtype))
    a_splits = a[..., : splits * k_per_split].reshape(*a.shape[:-1], splits, k_per_split).swapaxes(-2, -3)
    b_splits = b[..., : splits * k_per_split, :].reshape(*b.shape[:-2], splits, k_per_split, n)
    multiply(a_splits, b_splits, partials[..., :splits, :, :], None)
    if remainder:
        multiply(a[..., -remainder:], b[..., -remainder:, :], partials[..., splits, :, :], None)
    epilogue_kernel(epilogue, out.dtype, reductions.sum(partials, -3, partials.dtype), *extras, out=out)


def _repacked(x: Array) -> Array:
    """Copies an operand into row-major matrices whose rows are aligned to 128 bytes."""
    # Of a batch axis that is broadcast, only one matrix is copied.
    x = x[tuple(slice(None if stride else 1) for stride in x.strides[:-2])]
    alignment = 128 // x.itemsize
    padded = empty(x, (*x.shape[:-1], ws.cdiv(x.shape[-1], alignment) * alignment), x.dtype)
    packed = padded[..., : x.shape[-1]]
    (copy_elementwise if x.strides[-1] == x.itemsize else copy)(x, out=packed)
    return packed


def _repack_and_multiply(suit_tma: list[bool], a: Array, b: Array, *rest: Any) -> None:
    multiply(a if suit_tma[0] else _repacked(a), b if suit_tma[1] else _repacked(b), *rest)


def _broadcast_and_multiply(a: Array, b: Array, out: Array, *rest: Any) -> None:
    batches = out.shape[:-2]
    multiply(broadcast(a, batches + a.shape[-2:]), broadcast(b, batches + b.shape[-2:]), out, *rest)


def _multiply_transposes(launcher: Launcher, a: Array, b: Array, *rest: Any) -> None:
    """Computes out.T = b.T @ a.T, with the extras transposed too."""
    launcher(*[x.swapaxes(-1, -2) if is_array(x) else x for x in (b, a, *rest)])


def _gemv_launcher(gpu: Card, dtype: DType, a: Layout, columns: int) -> Launcher:
    is_aligned = a.suits_tma(dtype.itemsize, is_transposed=True)
    return gemv.launcher(a.shape, a.strides, columns, dtype.itemsize, is_aligned, gpu.multiprocessors)


def _estimated_time(gpu: Card, shape: Shape, tile: BlockTile, tflops: float, blocks_per_sm: int = 1) -> float:
    """Estimates a relative time from the number of waves. An SM needs `blocks_per_sm` to reach `tflops`."""
    waves = ws.cdiv(tile.count(shape), gpu.multiprocessors * blocks_per_sm)
    return waves * blocks_per_sm * tile.rows * tile.columns / tflops


def _hopper_launcher(gpu: Card, shape: Shape, transposed: list[bool]) -> Launcher:
    tile = min(hopper.TILES, key=lambda tile: _estimated_time(gpu, shape, tile, hopper.TILES[tile]))
    tile = tile._replace(a_is_transposed=transposed[0], b_is_transposed=transposed[1])
    blocks = min(tile.count(shape), gpu.multiprocessors)
    return partial(hopper.gemm[blocks, hopper.warps_per_block(tile)], tile)


def _tiled_launcher(
    gpu: Card, dtype: DType, shape: Shape, transposed: list[bool], uses_tensor_cores: bool, uses_tma: bool
) -> Launcher:
    def stages_that_fit(tile: BlockTile) -> int:
        stage_bytes = (tile.rows + tile.columns) * tile.depth * dtype.itemsize
        return min((gpu.shared_bytes - MBARRIER_BYTES) // stage_bytes, tile.stages)

    def estimated_time(config: tiled.Config) -> float:
        blocks_per_sm = ws.cdiv(WARPS_TO_FILL_AN_SM, config.warp_tile.warps_per_block(config.tile))
        return _estimated_time(gpu, shape, config.tile, config.tflops, blocks_per_sm)

    configs = tiled.MMA_CONFIGS if uses_tensor_cores else tiled.SIMT_CONFIGS
    if not (uses_tensor_cores or dtype == np.float32):  # Other dtypes need more registers for each element.
        configs = [x for x in configs if x.warp_tile.rows * x.warp_tile.columns <= 1024]
    tile, warp_tile, _ = min((x for x in configs if stages_that_fit(x.tile) >= 2), key=estimated_time)
    tile = tile._replace(
        stages=stages_that_fit(tile), a_is_transposed=transposed[0], b_is_transposed=transposed[1]
    )
    warps = warp_tile.warps_per_block(tile)
    if not uses_tma:  # The lanes themselves do the copying, so every warp helps.
        warp_tile = warp_tile._replace(producers=warps)
    return partial(tiled.gemm[tile.count(shape), warps], tile, warp_tile)
