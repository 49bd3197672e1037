"""A batched product of matrices so small that one warp holds both operands in registers."""

import math
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Const, Simd, View
from warpsimd.kernels.arrays import Array, compute_dtype, next_power_of_two
from warpsimd.kernels.gemm.epilogues import Epilogue, multiply_add, store_tile
from warpsimd.kernels.movement import unravel

MAX_SIZE = 32  # This limits each of M, N and K.


@ws.kernel(dependent=True)
def _tiny_gemm(
    sizes: Const[tuple[int, int, int]], a: View, b: View, out: View, epilogue: Epilogue, *extras: Any
) -> None:
    """Computes one product of the batch in each warp. `sizes` has M, K and N, padded to powers of two."""
    (m, depth, n), T = sizes, compute_dtype(out.dtype)
    batch = unravel(ws.warp_id(), out.shape[:-2])[: out.ndim - 2]  # With no batch axes, this is empty.
    a_tile = Simd[a.dtype, m * depth].load(a[*batch, ...], shape=(m, depth)).cast(T)
    b_tile = Simd[b.dtype, depth * n].load(b[*batch, ...], shape=(depth, n)).cast(T)
    # The values are flat, since broadcasting takes more shuffles when an extra is a column or column-major.
    acc = Simd[T, m * n].splat(0)
    rows, columns = np.divmod(np.arange(m * n), n)
    for k in range(depth):  # Each step adds the outer product of column k of A and row k of B.
        acc = multiply_add(a_tile.swizzle(rows * depth + k), b_tile.swizzle(k * n + columns), acc)
    store_tile(acc.reshape(m, n), (*batch, ...), out, epilogue, extras)


def launch(a: Array, b: Array, out: Array, *rest: Any) -> None:
    """`rest` is the epilogue and its extras."""
    *batches, m, n = out.shape
    sizes = tuple(next_power_of_two(size, least=4) for size in (m, a.shape[-1], n))
    _tiny_gemm[math.prod(batches)](sizes, a, b, out, *rest)
