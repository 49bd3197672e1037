"""Accumulators of `mma` and `wgmma` that have two axes."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, placed, raises_at
from warpsimd import Const, Simd, f16, f32
from warpsimd.experimental import Accumulator, mma, shared, wgmma, wgmma_wait

pytestmark = pytest.mark.sanitized


@ws.kernel
def product(a, b, bias, out, shape: Const):
    left, right, top = shared(f16, (64, 64), 128), shared(f16, (16, 64), 128), 16 * ws.warp_in_block()
    Simd[f16, (16, 16)].load(a, at=(top, 0)).store(left, at=(top, 0))
    if top == 0:
        Simd[f16, (16, 24)].load(b).store(right)
    ws.barrier()
    start = (Simd[f32, (16, 24)].default() + Simd[f32, 24].load(bias)).reshape(shape)
    if ws.warps_per_block() == 1:
        sums = mma(left[:16, :16], right[:, :24], start)
    else:
        sums = wgmma_wait(wgmma(left[:, :16], right[:, :24], Accumulator(start)))
    assert sums.shape == shape
    sums.store(out, at=(top, 0))


def arguments(warps):
    rng = np.random.default_rng(0)
    a, b = (placed(rng.integers(-9, 10, shape).astype(f16)) for shape in [(16 * warps, 16), (16, 24)])
    return a, b, np.arange(24, dtype=f32), placed(np.zeros((16 * warps, 24), f32))


@pytest.mark.parametrize("warps", [1, 4])
def test_the_result_has_the_accumulators_shape(backend, warps):
    a, b, bias, out = arguments(warps)
    product[1, warps](a, b, bias, out, (16, 24))
    assert_same_bits(out, a.astype(f32) @ b.astype(f32) + bias)


@pytest.mark.parametrize("warps", [1, 4])
def test_another_shape_with_as_many_elements_is_refused(backend, warps):
    with raises_at(ws.CompileError, r"are a Simd\[f32, \(16, 24\)\] or a Simd\[f32, 384\], not", "mma("):
        product[1, warps](*arguments(warps), (24, 16))
