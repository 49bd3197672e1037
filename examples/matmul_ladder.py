"""Four matmul kernels, from naive to tensor cores, each with one more optimisation than the last.

On a GPU they are timed against CuPy's matmul, which needs cuBLAS.
"""

# A type checker takes a shape only as `Literal`s, which would bury the sizes.
# mypy: disable-error-code="misc, valid-type"

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Simd, View, f16, f32
from warpsimd.experimental import copy_async, mbarrier, mma, shared
from warpsimd.kernels import matmul


@ws.kernel
def naive(a: View, b: View, out: View) -> None:
    """Each lane computes one output element. Every multiply-add takes two loads from global memory."""
    V = Simd[f32, 32]
    row, column, total = ws.block_id(1) * 32 + ws.warp_in_block(), ws.block_id(0) * 32, V.splat(0)
    if row < out.shape[0]:
        for k in range(a.shape[1]):
            total = V.load(b[k, column:]).mul_add(a[row, k], total)
        total.store(out[row, column:])


@ws.kernel
def tiled(a: View, b: View, out: View) -> None:
    """A block stages 32x32 tiles in shared memory, so that each global load is used 32 times."""
    V, warp = Simd[f32, (1, 32)], ws.warp_in_block()
    row, column, total = ws.block_id(1) * 32 + warp, ws.block_id(0) * 32, V.splat(0)
    a_tile, b_tile = ws.shared(f32, (32, 32)), ws.shared(f32, (32, 32))
    for first in range(0, a.shape[1], 32):
        V.load(a[row:, first:]).store(a_tile[warp:])
        V.load(b[first + warp :, column:]).store(b_tile[warp:])
        ws.barrier()
        for k in range(32):
            total = V.load(b_tile[k:]).mul_add(a_tile[warp, k], total)
        ws.barrier()
    total.store(out[row:, column:])


@ws.kernel
def coarsened(a: View, b: View, out: View) -> None:
    """A warp keeps a 16x128 accumulator in registers, so that each shared load is used 4 or 16 times."""
    top = ws.warp_in_block() * 16
    row, column, total = ws.block_id(1) * 128 + top, ws.block_id(0) * 128, Simd[f32, (16, 128)].splat(0)
    a_tile, b_tile, k_mine = ws.shared(f32, (128, 16)), ws.shared(f32, (16, 128)), ws.warp_in_block() * 2
    for first in range(0, a.shape[1], 16):
        # Each of the 8 warps copies 16 rows of a's tile, and the 2 rows of b's tile from `k_mine` on.
        # Both loads come before the stores, so that the warp waits for memory only once.
        a_part = Simd[f32, (16, 16)].load(a[row:, first:])
        b_part = Simd[f32, (2, 128)].load(b[first + k_mine :, column:])
        a_part.store(a_tile[top:])
        b_part.store(b_tile[k_mine:])
        ws.barrier()
        for k in range(16):  # A column times a row broadcasts to their outer product.
            a_column = Simd[f32, 16].load(a_tile[top:, k])[:, None]
            total = Simd[f32, 128].load(b_tile[k]).mul_add(a_column, total)
        ws.barrier()
    total.store(out[row:, column:])


@ws.kernel
def tensor_cores(a: View, b: View, out: View) -> None:
    """Each warp computes 64x64 outputs with `mma`, while asynchronous copies fill the other of two stages."""
    a_tiles, b_tiles = shared(f16, (2, 128, 64), swizzle=128), shared(f16, (2, 64, 128), swizzle=128)
    full, total = mbarrier(1, 2), Simd[f32, (64, 64)].splat(0)
    row, column = ws.block_id(1) * 128, ws.block_id(0) * 128
    top, left = ws.warp_in_block() // 2 * 64, ws.warp_in_block() % 2 * 64
    steps = ws.cdiv(a.shape[1], 64)
    # An iteration starts to copy the tiles of step `coming`, and multiplies those of the step before it.
    for coming in range(steps + 1):
        if coming < steps and ws.warp_in_block() == 0:
            copy_async(a_tiles[coming % 2], a[row:, coming * 64 :], full[coming % 2])
            copy_async(b_tiles[coming % 2], b[coming * 64 :, column:], full[coming % 2])
            full[coming % 2].arrive()
        if coming > 0:
            phase, stage = divmod(coming - 1, 2)
            full[stage].wait(phase)
            total = mma(a_tiles[stage, top : top + 64], b_tiles[stage, :, left : left + 64], total)
        ws.barrier()
    total.cast(f16).store(out[row + top :, column + left :])


def in_tiles(kernel: Any, side: int, warps: int, a: Any, b: Any, out: Any) -> None:
    """Launches a block of `warps` warps for each `side` x `side` tile of the output."""
    kernel[(ws.cdiv(out.shape[1], side), ws.cdiv(out.shape[0], side)), warps](a, b, out)


STEPS: list[tuple[str, Any, Callable[..., Any]]] = [
    ("naive", np.float32, partial(in_tiles, naive, 32, 32)),
    ("tiled", np.float32, partial(in_tiles, tiled, 32, 32)),
    ("coarsened", np.float32, partial(in_tiles, coarsened, 128, 8)),
    ("kernels.matmul", np.float32, matmul),
    ("tensor cores", np.float16, partial(in_tiles, tensor_cores, 128, 4)),
    ("kernels.matmul", np.float16, matmul),
]


def speeds(multiply: Callable[..., Any], dtype: Any, side: int = 4096) -> str:
    """Times `multiply` and cuBLAS on square matrices, and returns the figures as text."""
    import cupy
    from cupyx.profiler import benchmark

    a, b, out = cupy.random.default_rng(0).standard_normal((3, side, side), np.float32).astype(dtype)

    def teraflops(function: Callable[..., Any]) -> float:
        timing = benchmark(lambda: [function(a, b, out=out) for _ in range(10)], n_repeat=3, n_warmup=1)
        return 10 * 2 * side**3 / float(np.median(timing.gpu_times)) / 1e12

    return f"; {teraflops(multiply):.1f} TFLOP/s, against {teraflops(cupy.matmul):.1f} for cuBLAS"


def main() -> None:
    rng = np.random.default_rng(0)
    for name, dtype, multiply in STEPS:
        a, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in [(261, 75), (75, 237)])
        with ws.backend("cuda" if ws.has_gpu() else "emulator"):
            multiply(a, b, out=(out := np.full((261, 237), np.nan, dtype)))
        np.testing.assert_array_equal(out, a.astype(float) @ b.astype(float))  # Small integers sum exactly.
        print(f"{name}, {np.dtype(dtype)}: matches NumPy{speeds(multiply, dtype) if ws.has_gpu() else ''}")


if __name__ == "__main__":
    main()
