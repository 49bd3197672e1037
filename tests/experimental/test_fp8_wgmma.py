"""wgmma on tiles of fp8."""

import itertools

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, mixed, placed, random_bits
from tests.support.fp8 import E4M3, E5M2, FP8, decoded, exact_dot, normal_fp8
from tests.support.tensors import F16, F32
from warpsimd import Const, Simd, f32
from warpsimd.experimental import Accumulator, copy_async, mbarrier, mma, shared, wgmma, wgmma_wait

pytestmark = pytest.mark.sanitized

each_pair = pytest.mark.parametrize(("left", "right"), [*itertools.product(FP8, FP8)], ids=str)


@ws.kernel
def product(a, b, c, out, n: Const, k: Const):
    """`b` is given as n x k."""
    block, full, pitch = ws.block_id(), mbarrier(4), max(1 << (k - 1).bit_length(), 128)
    left, right = shared(a.dtype, (64, pitch), swizzle=128), shared(b.dtype, (n, pitch), swizzle=128)
    if ws.warp_in_block() == 0:
        copy_async(left, a[block], full)
        copy_async(right, b[block], full)
    full.arrive()
    full.wait(0)
    top = 16 * ws.warp_in_block()
    sums = Accumulator(Simd[f32, (16, n)].load(c[block, top:]))
    wgmma_wait(wgmma(left[:, :k], right[:, :k].T, sums)).store(out[block, top:])


def multiplied(a, b, c):
    product[len(a), 4](placed(a), placed(b), placed(c), out := placed(np.full_like(c, 77)), *b.shape[1:])
    return out


@each_pair
@pytest.mark.parametrize(("n", "k"), [(8, 32), (72, 160)])
def test_every_element_meets_its_own_row_and_column(backend, left, right, n, k):
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-4, 5, (2, *shape)) for shape in [(64, k), (n, k), (64, n)])
    expected = (a @ b.swapaxes(1, 2) + c).astype(F32)
    assert_same_bits(multiplied(a.astype(left), b.astype(right), c.astype(F32)), expected)


def awkward(left, right, count, n):
    """Operands of every kind: ordinary, of any size, subnormal, sparse, all positive, and special."""
    rng = np.random.default_rng(0)

    def factors(dtype, shape):
        bits = random_bits(rng, dtype, shape)
        finite = np.where(np.isfinite(decoded(bits)), bits.view(np.uint8), 0x7B)
        sparse = np.where(rng.random(shape) < 0.8, finite & 0x80, finite)
        special = np.where(rng.random(shape) < 0.02, mixed(rng, dtype, shape).view(np.uint8), sparse)
        kinds = [finite, finite & 0x8F, sparse, finite & 0x0F | 0x30, special, finite & 0x80]
        return np.concatenate(
            [normal_fp8(shape, dtype, len(shape) + shape[1]), *(x.view(dtype) for x in kinds)]
        )

    a, b = factors(left, (count, 64, 32)), factors(right, (count, n, 32))
    shape = len(a), 64, n
    ordinary = (rng.standard_normal(shape) * 2.0 ** rng.integers(-20, 20, shape)).astype(F32)
    return a, b, np.choose(rng.integers(3, size=shape), [ordinary, mixed(rng, F32, shape), F32.type(0)])


@each_pair
def test_rounding_matches_exact_fractions(cpu_backend, left, right):
    a, b, c = awkward(left, right, 1, 8)
    result, rows = multiplied(a, b, c), range(0, 64, 5)
    expected = [
        exact_dot(a[block, i], b[block, j], c[block, i, j].item())
        for block, i, j in itertools.product(range(len(a)), rows, range(8))
    ]
    assert_same_bits(result[:, rows].ravel(), np.float32(expected))


@each_pair
@pytest.mark.real_gpu
def test_the_cpu_rounds_as_the_h100_does(left, right):
    operands = awkward(left, right, 8, 64)
    with ws.backend("emulator"):
        expected = multiplied(*operands)
    with ws.backend("cuda"):
        assert_same_bits(multiplied(*operands), expected)


@pytest.mark.parametrize(
    ("multiply", "match"),
    [
        (lambda a, _, acc: wgmma(a[:64], a, acc), "contiguous along k"),
        (lambda a, _, acc: wgmma(a.T[:64], a.T, acc), "contiguous along k"),
        (lambda a, _, acc: wgmma(a[:64, :16], a[:, :16].T, acc), "k of 32"),
        (lambda a, halves, acc: wgmma(a[:64], halves.T, acc), "not f8e4m3 and f16"),
        (lambda a, _, acc: wgmma(Simd[E4M3, (16, 128)].splat(0), a.T, acc), "fp8 only as tiles"),
        (lambda a, _, acc: mma(a[:16], a.T, Simd[f32, (16, 128)].splat(0)), "use wgmma"),
    ],
)
def test_other_forms_are_refused(cpu_backend, multiply, match):
    @ws.kernel
    def misuse():
        tiles = (shared(T, (128, 128), swizzle=128) for T in (E4M3, F16))
        multiply(*tiles, Accumulator(Simd[f32, (16, 128)].splat(0)))

    with pytest.raises(ws.CompileError, match=match):
        misuse[1, 4]()


def test_other_cards_refuse(pretend):
    pretend(86)
    with ws.backend("lowered"), pytest.raises(ws.CompileError, match="needs sm_90, not sm_86"):
        multiplied(np.zeros((1, 64, 32), E4M3), np.zeros((1, 8, 32), E5M2), np.zeros((1, 64, 8), F32))
