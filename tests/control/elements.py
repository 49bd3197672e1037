"""Compares an elementwise function with calls of it on NumPy's scalars, one element at a time."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits
from warpsimd import CompileError, Simd

RANDOM = np.random.default_rng(0)
WHOLE, OTHER = RANDOM.integers(1, 40, (2, 301)).astype(np.int32)
REAL = RANDOM.uniform(-2, 2, 301).astype(np.float32)


def each_alone(function, *arrays, dtype):
    arrays = np.broadcast_arrays(*arrays)
    results = [function(*elements) for elements in zip(*(x.flat for x in arrays), strict=True)]
    return np.array(results, dtype).reshape(arrays[0].shape)


def on_arrays(function, arrays, dtype):
    assert_same_bits(ws.elementwise(function)(*arrays), each_alone(function, *arrays, dtype=dtype))


def in_a_kernel(function, arrays, dtype):
    @ws.kernel
    def kernel(out, *views):
        vectors = [Simd[x.dtype, 43].load(x[43 * ws.warp_id() :]) for x in views]
        ws.elementwise(function)(*vectors).store(out[43 * ws.warp_id() :])

    kernel[2](out := np.zeros(86, dtype), *arrays)
    assert_same_bits(out, each_alone(function, *arrays, dtype=dtype)[:86])


def on_arrays_and_in_a_kernel(*cases):
    """Each case has a function, its arrays and its result's dtype. The test also gets the `check` to call."""
    checks = pytest.mark.parametrize("check", [on_arrays, in_a_kernel])
    each = pytest.mark.parametrize(("function", "arrays", "dtype"), cases, ids=[x[0].__name__ for x in cases])
    return lambda test: checks(each(test))


def assert_trace_refuses(function, message):
    with ws.backend("emulator"), pytest.raises(CompileError, match=message):
        ws.elementwise(function)(WHOLE)
