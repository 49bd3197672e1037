"""The shorter formula of an `exp` that cannot overflow, and where it is used."""

import ml_dtypes
import numpy as np
import pytest

import warpsimd as ws
from warpsimd import Simd, f32
from warpsimd.codegen.lowering import lower, signs

EDGES = [0, -0.0, -1e-45, -87.3, -87.4, -103.2, -103.97, -104, -105, -3e38, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_it_has_the_bits_of_exp(backend, dtype):
    rng = np.random.default_rng(0)
    any_negative = rng.integers(2**31, 2**32 - 2**23, (4, 1000), dtype=np.uint32).view(np.float32)
    with np.errstate(over="ignore"):
        x = np.vstack([any_negative, rng.uniform(-106, 0, (12, 1000))]).astype(dtype)
        x[:, : len(EDGES)] = EDGES
    with ws.backend("emulator"):
        expected = ws.elementwise(lambda x: x.exp())(x)
    np.testing.assert_array_equal(
        ws.jit(lambda x: (x - x.reduce_max()).exp())(x).astype(float), expected.astype(float)
    )


@pytest.mark.parametrize(
    ("exponent", "is_shortened"),
    [
        (lambda x, y: x - x.reduce_max(), True),
        (lambda x, y: (x - x.reduce_max()) / 0.7 * 2, True),
        (lambda x, y: (lambda z: z - z.reduce_max(group=4))(x.reshape(-1)), True),
        (lambda x, y: (x - x.reduce_max()) * -2, False),
        (lambda x, y: (x - x.reduce_max()) * y, False),
        (lambda x, y: x - x.reduce_min(), False),
        (lambda x, y: x - y.reduce_max(), False),
        (lambda x, y: x.reduce_max() - x, False),
        (lambda x, y: x - x.reduce_max(1), False),
        (lambda x, y: x - x.cast(ws.i8).reduce_max().cast(f32), False),
    ],
)
def test_only_an_exponent_that_is_never_positive_gets_it(monkeypatch, exponent, is_shortened):
    @ws.jit
    def function(x: Simd[f32, (8, 8)], y: Simd[f32, (8, 8)]):
        return exponent(x, y).exp()

    changes = []
    monkeypatch.setattr(
        lower, "with_shorter_exps", lambda x: changes.append((y := signs.with_shorter_exps(x)) is not x) or y
    )
    x, y = np.random.default_rng(0).normal(0, 90, (2, 3, 8, 8)).astype(np.float32)
    with ws.backend("lowered"):
        found = function(x, y)
    np.testing.assert_array_equal(found, function(x, y))
    assert changes == [is_shortened]
