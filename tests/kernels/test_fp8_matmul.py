"""`matmul` on fp8."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, each_dtype, placed
from tests.support.fp8 import E4M3, E5M2, FP8, assert_same_bytes, decoded, encoded, exact_dot, normal_fp8
from tests.support.products import choosing_from, fast_backends
from tests.support.tensors import BF16, F16, F32
from warpsimd.experimental import Card
from warpsimd.kernels import Tensor, matmul
from warpsimd.kernels.gemm import dispatch, variants

pytestmark = pytest.mark.sanitized


def operands(a_shape, b_shape, types=(E4M3, E4M3)):
    return placed(normal_fp8(a_shape, types[0])), placed(normal_fp8(b_shape, types[1], seed=1))


def promoted_dot(xs, ys):
    steps = (exact_dot(xs[k : k + 128], ys[k : k + 128]) for k in range(0, len(xs), 128))
    return sum(map(np.float32, steps), np.float32(0))


def assert_is_close(result, a, b):
    exact, magnitude = decoded(a) @ decoded(b), abs(decoded(a)) @ abs(decoded(b))
    assert (result.shape, result.dtype) == (exact.shape, F32)
    assert (abs(result - exact) <= magnitude * 2**-9).all()


@fast_backends
@pytest.mark.parametrize("variant", variants.WGMMA_FP8, ids=lambda x: x.name)
def test_each_tile_adds_128_terms_at_a_time(backend, pretend, variant):
    """One SM takes both tiles, whose steps together go round the pipeline."""
    pretend(Card(90, 1, 227 << 10))
    (rows, columns, depth, stages, *_), place = variant.tile, variants.WGMMA_FP8.index(variant)
    m, n = (columns - 1, rows + 1) if variant.may_swap and place % 2 else (rows + 1, columns - 1)
    k = depth * stages // 2 + 1
    a, b = operands((m, k), (k, n), (FP8[place % 2], FP8[place // 2 % 2]))
    whole = placed(np.full((m + 1, n // 4 * 4 + 4), 77, F32))
    dispatch.launch(variant, 1, a, b, out := whole[:m, :n], None)
    assert_is_close(out, a, b)
    assert (whole[m] == 77).all() and (whole[:, n:] == 77).all()
    for i, j in [(0, 0), (m - 1, n - 1), *np.random.default_rng(0).integers((m, n), size=(10, 2))]:
        assert_same_bits(out[i, j], promoted_dot(a[i], b[:, j]))


@fast_backends
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((200,), (200,)),
        ((1, 144), (144, 70)),
        ((70, 144), (144,)),
        ((20, 1), (1, 17)),
        ((3, 0), (0, 5)),
        ((0, 3), (3, 5)),
        ((3, 5, 32), (3, 32, 16)),
        ((2, 1, 17, 48), (2, 48, 9)),
        ((2, 1, 2, 1, 3, 16), (2, 1, 2, 16, 4)),
    ],
    ids=str,
)
def test_any_shapes_and_strides_give_the_same_bits(backend, a_shape, b_shape):
    a, b = operands(a_shape, b_shape, (E5M2, E4M3))
    assert_is_close(result := matmul(a, b, dtype=F32), a, b)

    def transposed(x):
        return placed(x.swapaxes(-1, -2)).swapaxes(-1, -2) if x.ndim > 1 else placed(x, 1)

    assert_same_bits(matmul(transposed(a), transposed(b), dtype=F32), result)
    assert_same_bits(matmul(placed(a, 3), np.repeat(b[..., ::-1], 2, -1)[..., ::-2], dtype=F32), result)


def test_a_small_product(backend):
    a, b = encoded([[1, 2], [3, 448]], E4M3), np.array([[0.5, np.inf], [-2, 0]], E5M2)
    assert_same_bits(matmul(a, b), np.array([[-3.5, np.inf], [-896, np.inf]], BF16))


@fast_backends
def test_slices_of_k_are_whole_steps(backend):
    a, b = operands((3, 550), (550, 20))
    with choosing_from({"wgmma"}, splits=3):
        result = matmul(a, b, dtype=F32)
    slices = (promoted_dot(a[2, k : k + 256], b[k : k + 256, 7]) for k in (0, 256, 512))
    assert_same_bits(result[2, 7], sum(slices))
    assert_is_close(result, a, b)


def dequantised(total, row_scale, column_scale):
    return total * row_scale * column_scale


@fast_backends
@each_dtype([BF16, F16, E4M3, E5M2])
@pytest.mark.parametrize(("m", "n"), [(70, 144), (5, 70)])
def test_scales_come_before_the_one_rounding(backend, dtype, m, n):
    a, b = operands((m, 64), (64, n))
    scales = np.linspace(1, 50, m, dtype=F32)[:, None], np.linspace(-2, 2, n, dtype=F32)
    with ws.backend("emulator"):
        wide = dequantised(matmul(a, b, dtype=F32), *scales)
    result = matmul(a, b, dtype=dtype, epilogue=dequantised, extras=scales)
    assert_same_bytes(result, encoded(wide, dtype) if dtype in FP8 else wide.astype(dtype))


def test_tensors_and_replays(device):
    for k in 144, 144, 144, 160, 150:
        a, b = operands((20, k), (k, 24))
        result = Tensor(a).to(device) @ Tensor(b).to(device)
        assert_same_bits(result.numpy(), matmul(a, b))


def test_refusals(pretend):
    a, b = operands((2, 2), (2, 2))
    with pytest.raises(TypeError, match="only by fp8, not float8_e4m3fn by bfloat16"):
        matmul(a, b.astype(BF16))
    for dtype in np.float64, np.int32, bool:
        with pytest.raises(TypeError, match="a product of fp8 is float32"):
            matmul(a, b, dtype=dtype)
    with pytest.raises(TypeError, match="no arithmetic in float8_e4m3fn"):
        matmul(a.astype(F32), b.astype(F32), dtype=E4M3)
    pretend(86)
    with ws.backend("lowered"), pytest.raises(TypeError, match="this GPU is sm_86"):
        matmul(a, b)
