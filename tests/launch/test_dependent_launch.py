"""A dependent kernel may start while the one ahead of it still runs."""

import re

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits
from warpsimd import Simd, f32, kernels

N = 1001
X = np.arange(N, dtype=np.float32)


@ws.kernel(dependent=True)
def scale(weights, x, out):
    V, start = Simd[f32, 128], ws.warp_id() * 128
    weight = V.load(weights[start:])
    ws.wait_for_previous_kernel()
    ws.start_next_kernel()
    (weight * V.load(x[start:])).store(out[start:])


@ws.kernel
def late_fill(delay, out):
    ws.start_next_kernel()
    value = f32(0)
    for _ in range(delay):
        value += 1
    Simd[f32, 128].splat(value).store(out[ws.warp_id() * 128 :])


increment = ws.elementwise(lambda x: x + 1, dependent=True)


def steps(ptx):
    """The signals and the accesses in order, without repeats."""
    found = re.findall(r"griddepcontrol\.(\w+)|\b(ld|st)\.global", ptx)
    return re.sub(r"\b(\w+)( \1\b)+", r"\1", " ".join(map("".join, found)))


def test_the_calls_change_no_result(backend):
    x, out = np.zeros((2, N), np.float32)
    late_fill[8](3, x)
    scale[4, 2](X, x, out)
    assert_same_bits(increment(out), 3 * X + 1)


def test_only_what_comes_before_the_wait_is_loaded_early():
    ptx = scale[8].compile(X, X.copy(), X.copy()).ptx
    assert steps(ptx) == "ld wait launch_dependents ld st"
    assert ".nc" not in ptx  # such a load may be moved above the wait


def test_a_kernel_that_never_waits_does_so_first():
    assert steps(increment.compile(X).ptx).startswith("wait launch_dependents ld")
    assert steps(late_fill[8].compile(3, X.copy()).ptx) == "launch_dependents st"


@pytest.mark.parametrize("arch", ["sm_75", "sm_80"])
def test_older_cards_ignore_the_calls(arch):
    assert steps(scale[8].compile(X, X.copy(), X.copy(), arch=arch).ptx) == "ld st"


def test_the_calls_belong_in_a_kernel(cpu_backend):
    with pytest.raises(ws.CompileError, match="only inside a launched"):
        ws.jit(lambda x: ws.wait_for_previous_kernel() or x)(X)


@pytest.mark.real_gpu
def test_a_dependent_kernel_waits_for_a_slow_one(cupy):
    weights, (x, out) = cupy.asarray(X), cupy.zeros((2, N), np.float32)
    for delay in range(100_000, 100_005):
        late_fill[8](delay, x)
        scale[8](weights, x, out)
        assert_same_bits(increment(out).get(), np.float32(delay) * X + 1)


@pytest.mark.real_gpu
@pytest.mark.parametrize(("m", "depth", "n"), [(25, 40, 1), (1, 1000, 40), (25, 40, 3000), (250, 4, 3000)])
def test_a_small_product_waits_for_a_slow_kernel(cupy, m, depth, n):
    x, ones = cupy.zeros(N, np.float32), cupy.ones((depth, n), np.float32)
    a = x[: m * depth].reshape(m, depth)
    for delay in range(16_000, 16_005):  # The sums stay below 2^24, and so are exact.
        late_fill[8](delay, x)
        assert_same_bits(kernels.matmul(a, ones).get(), np.full((m, n), delay * depth, np.float32))
