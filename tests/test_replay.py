"""A repeated call on device arrays skips the checks, and must still notice whatever has changed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same_bits

import warpsimd as ws
from warpsimd import Simd, f32
from warpsimd.arguments import Signature

pytestmark = pytest.mark.gpu


@pytest.fixture
def full_calls(monkeypatch):
    calls, bind = [], Signature.bind
    monkeypatch.setattr(Signature, "bind", lambda *args: calls.append(None) or bind(*args))
    return calls


def test_new_addresses_and_numbers(cupy, full_calls):
    @ws.kernel
    def mix(a, n, b: f32, c, d, x, out):
        (a * Simd[f32, 64].load(x) + n + b * c + d).store(out)

    xs = cupy.arange(4 * 64, dtype=np.float32).reshape(4, 64)
    outs = [cupy.zeros(64, np.float32) for _ in xs]
    for i, (x, out) in enumerate(zip(xs, outs, strict=True)):
        mix[1](i + 0.5, -i, i, np.float32(2 * i), f32(7 * i), x, out)
    for i, (x, out) in enumerate(zip(xs, outs, strict=True)):
        assert_same_bits(out.get(), (i + 0.5) * x.get() - i + 2 * i * i + 7 * i)
    assert len(full_calls) == 1
    with pytest.raises(ValueError, match="an int has 64 bits"):
        mix[1](0.5, 2**63, 1, np.float32(1), f32(1), xs[0], outs[0])


def test_each_call_gets_its_own_results(cupy, full_calls):
    function, x = ws.elementwise(lambda v, k: (v + k, v > k)), np.arange(12.0).reshape(3, 4)
    results = [function(cupy.asarray(x * k).T, k) for k in range(3)]
    assert len(full_calls) == 1
    for k, (total, above) in enumerate(results):
        assert_same_bits(total.get(), x.T * k + k)
        assert_same_bits(above.get(), x.T * k > k)


def test_a_changed_layout_constant_variable_or_backend(cupy):
    def formula(x, k: ws.Const):
        return x * k + offset

    function, x = ws.jit(formula), cupy.arange(1024, dtype=np.float32)
    for view in x[:128], x[1:129], x[:256:2], x[:256].reshape(2, 128), x[:128].view(np.int32), x[:128]:
        for k, offset in (2, 0), (3, 0), (3, 1), (3, 1):
            assert_same_bits(function(view, k).get(), view.get() * k + offset)

    is_traced = []
    function = ws.jit(lambda v: is_traced.append("traced" in repr(v)) or v)
    function(x)
    with ws.backend("python"):
        function(x)
    assert is_traced == [True, False]


def test_a_changed_grid(cupy):
    @ws.kernel
    def count(out):
        out[ws.warp_id()] += 1

    out = cupy.zeros(5, np.int32)
    for grid in 2, 2, 3, (2, 2), (2, 2):
        count[grid](out)
    assert out.tolist() == [5, 5, 3, 2, 0]


def test_arrays_that_come_to_overlap(cupy):
    increment, n = ws.elementwise(lambda v: v + 1), 2**22
    x, expected = cupy.arange(3 * n, dtype=np.int32), np.arange(3 * n, dtype=np.int32)
    for target in 2 * n, n, 0, 0, 4, 4, n - 4, n, 2 * n:
        out = x[target : target + n]
        assert increment(x[:n], out=out) is out
        expected[target : target + n] = expected[:n] + 1
    assert_same_bits(x.get(), expected)


def test_threads_repeat_one_launch_with_their_own_arguments(cupy):
    function, xs = ws.elementwise(lambda v, k: v * k), [cupy.full(99, i, np.int64) for i in range(200)]
    outs = [cupy.zeros_like(x) for x in xs]
    function(xs[0], 0, out=outs[0])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: function(xs[i], i, out=outs[i]), range(200)))
    assert [out.get().tolist() for out in outs] == [[i * i] * 99 for i in range(200)]


def test_a_function_that_takes_any_number_of_arguments(cupy, full_calls):
    function, x = ws.elementwise(lambda first, *rest: sum(rest, first)), cupy.arange(5)
    results = [function(x, *rest).get() for rest in [(), (x,), (x, 1), (), (x + 1,), (x, 2)]]
    assert [int(result[4]) for result in results] == [4, 8, 9, 4, 9, 10]
    assert len(full_calls) == 3
    y = cupy.zeros_like(x)
    assert function(x, out=y) is y and y.tolist() == [0, 1, 2, 3, 4]  # not the call with y as an input
