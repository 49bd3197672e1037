"""Operands and checks for matrix products, and a way to limit which kernels compute them."""

import math
from contextlib import contextmanager

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, placed
from tests.support.tensors import assert_close, layouts, normal, wide
from warpsimd.kernels import (
    matmul,
)
from warpsimd.kernels.gemm import cost_model, dispatch, variants

# "python" takes seconds for each tile, so it gets the small cases alone.
fast_backends = pytest.mark.parametrize(
    "backend", ["emulator", "lowered", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


def operands(a_shape, b_shape, dtype):
    return placed(normal(a_shape, dtype, 1)), placed(normal(b_shape, dtype, 1, seed=1))


def assert_is_product(result, a, b):
    """Allows f16 and bf16 one unit in the last place, plus the error of accumulating in f32."""
    exact, magnitude = wide(a) @ wide(b), abs(wide(a)) @ abs(wide(b))
    assert_close(result, exact, a.dtype, abs(exact) + magnitude * (1e-3 if a.itemsize == 2 else 0.1))


def check(a, b):
    """Checks the product against f64, and bit for bit against the emulator's on another layout."""
    assert_is_product(result := matmul(a, b), a, b)
    with ws.backend("emulator"):
        assert_same_bits(result, matmul(layouts(a)[0], layouts(b)[a.size % 2]))
    return result


@contextmanager
def choosing_from(kernels, splits=None):
    """Limits the cost model to some kernels, so that small products can stand for large ones."""
    with pytest.MonkeyPatch.context() as patch:
        all_for = variants.variants_for
        patch.setattr(cost_model, "variants_for", lambda T: [x for x in all_for(T) if x.family in kernels])
        if splits:
            patch.setattr(cost_model, "splits_to_try", lambda *_: {splits})
        patch.setattr(cost_model, "MAX_GEMV_WORK", math.inf)
        patch.setattr(cost_model, "_best_order", cost_model._best_order.__wrapped__)
        patch.setattr(dispatch, "best_plan", cost_model.best_plan.__wrapped__)
        patch.setattr(dispatch, "_planner", dispatch._planner.__wrapped__)
        yield


def padded(x):
    """Copies `x` into rows that are aligned for TMA, with NaN, or for integers 77, in the padding."""
    filler = 77 if x.dtype.kind in "iu" else np.nan
    whole = placed(np.full((*x.shape[:-1], x.shape[-1] // 8 * 8 + 8), filler, x.dtype))
    whole[..., : x.shape[-1]] = x
    return whole[..., : x.shape[-1]]


def as_stored(x, is_transposed):
    return padded(x.swapaxes(-1, -2)).swapaxes(-1, -2) if is_transposed else padded(x)


def scaled(x, factor):
    return x * factor
