"""FlashAttention on the tensor cores. `warpsimd.kernels.attention` is the finished form of this kernel."""

# mypy: disable-error-code="misc, name-defined, valid-type"

import math
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Const, Simd, View, f32, i32
from warpsimd.experimental import copy_async, mbarrier, mma, shared

WARPS, ROWS, KEYS = 4, 16, 128  # Each warp has ROWS queries, and a step takes KEYS keys.


@ws.kernel
def attention(q: View, k: View, v: View, out: View, size: Const[int]) -> None:
    """The arrays are [head, length, size], in f16 or bf16. The size is 64 or 128."""
    head, row = ws.block_id(1), (ws.block_id(0) * WARPS + ws.warp_in_block()) * ROWS
    keys, values = (shared(q.dtype, (KEYS, size), swizzle=128) for _ in range(2))
    loaded = mbarrier(1)
    queries = Simd[q.dtype, (ROWS, size)].load(q[head, row:])
    top, total = Simd[f32, ROWS].splat(-math.inf), Simd[f32, ROWS].splat(0)
    sums = Simd[f32, (ROWS, size)].splat(0)
    for first in range(0, k.shape[1], KEYS):
        if ws.warp_in_block() == 0:
            copy_async(keys, k[head, first:], loaded)
            copy_async(values, v[head, first:], loaded)
            loaded.arrive()
        loaded.wait(first // KEYS)
        scores = mma(queries, keys.T, Simd[f32, (ROWS, KEYS)].splat(0)) * (math.log2(math.e) / size**0.5)
        if first + KEYS > k.shape[1]:
            scores = (Simd[i32, KEYS].iota()[None] < k.shape[1] - first).select(scores, -math.inf)
        # The weights are relative to the largest score so far, so the earlier sums shrink when that grows.
        last_top, top = top, top.simd_max(scores.reduce_max(axis=1))
        weights, shrink = (scores - top[:, None]).exp2(fast=True), (last_top - top).exp2(fast=True)
        total = total * shrink + weights.reduce_sum(axis=1)
        sums = mma(weights.cast(q.dtype), values, sums * shrink[:, None])
        ws.barrier()  # The next copies must wait until every warp has read the tiles.
    (sums / total[:, None]).cast(q.dtype).store(out[head, row:])


def attend(q: Any, k: Any, v: Any, out: Any) -> None:
    heads, length, size = q.shape
    attention[(ws.cdiv(length, WARPS * ROWS), heads), WARPS](q, k, v, out, size)


def main() -> None:
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 150, 64)).astype(np.float16)
    with ws.backend("cuda" if ws.has_gpu() else "emulator"):
        attend(q, k, v, out := np.empty_like(q))
    weights = np.exp(q.astype(np.float64) @ k.swapaxes(1, 2) / 8)
    np.testing.assert_allclose(out, weights @ v / weights.sum(axis=2, keepdims=True), atol=1e-3)
    print("attention on", q.shape, "matches NumPy")


if __name__ == "__main__":
    main()
