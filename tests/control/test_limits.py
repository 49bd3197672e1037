"""What would take too long to trace or to compile is refused."""

import itertools

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, raises_at
from warpsimd import Simd, f32, i32

V = Simd[f32, 32]
X = np.ones(32, np.float32)


def on_constants(v, count: ws.Const):
    w = V.splat(0)
    for _ in range(count):
        w = sum([w, *[1] * count])  # here
    return v + w


def computed_before(v, count: ws.Const):
    return [v + count * count for _ in range(count * count)][-1]  # here


def in_plain_python(v, count: ws.Const):
    total = 0
    for _ in range(count):
        for _ in range(count):  # here
            total += 1
    return v + total


@pytest.mark.parametrize("body", [on_constants, computed_before, in_plain_python])
def test_work_that_records_nothing_has_a_limit(backend, body, monkeypatch):
    monkeypatch.setattr("warpsimd.language.tracing.MAX_WORK", 1000)
    assert_same_bits(ws.jit(body)(X, 10), X + 100)
    if backend == "python":  # which traces nothing
        assert_same_bits(ws.jit(body)(X, 50), X + 2500)
    else:
        with raises_at(ws.CompileError, "unrolls too far.*ws.range", "# here"):
            ws.jit(body)(X, 50)


@pytest.mark.parametrize("values", [range(10**12), itertools.count()], ids=["range", "endless"])
def test_too_many_values_are_not_read(values):
    with pytest.raises(ws.CompileError, match="takes 4 values, not more than 8192"):
        Simd[i32, 4].from_array(values)


def test_an_endless_run_is_not_read():
    with pytest.raises(ws.CompileError, match="a run has from 1 to 64"):
        ws.scatter_run(itertools.repeat(V.splat(0)), X.copy(), Simd[i32, 32].iota())


def many_scans(v):
    for _ in range(20):
        v = v.scan_sum()
    return v.reverse()  # This keeps the row in one warp.


@pytest.mark.parametrize(("body", "code"), [(lambda v: ws.sort(v), "sort"), (many_scans, "scan_sum")])
def test_code_that_is_too_large_to_compile(body, code):
    with raises_at(ws.CompileError, "too large to compile.*narrower", code):
        ws.jit(body).compile(np.ones((2, 8000), np.float32))


def test_the_emulator_still_sorts_a_wide_row():
    x = np.random.default_rng(0).standard_normal(8000, np.float32)
    with ws.backend("emulator"):
        assert_same_bits(ws.jit(lambda v: ws.sort(v))(x), np.sort(x))


@pytest.mark.parametrize(("start", "message"), [(lambda v: v, "50,000"), (lambda v: V.splat(0), "too far")])
def test_a_loop_that_is_sure_to_pass_a_limit_is_refused_early(start, message):
    iterations = []

    def nested(v):
        w = start(v)
        for i in range(1000):
            iterations.append(i)
            for _ in range(1000):
                w = w + 1
        return v + w

    with pytest.raises(ws.CompileError, match=message):
        ws.jit(nested)(X)
    assert len(iterations) < 5


def test_a_long_loop_that_a_constant_condition_ends_is_not_refused():
    def nested(v):
        for i in range(10_000):
            for _ in range(100):
                v = v + 1
            if i == 19:
                break
        return v

    assert_same_bits(ws.jit(nested)(X), X + 2000)


def test_a_loop_whose_first_iterations_cost_the_most_is_not_refused():
    counts = [400] * 4 + [1] * 400

    def uneven(v):
        for row in range(len(counts)):
            for _ in range(counts[row]):
                v = v + 1
        return v

    assert_same_bits(ws.jit(uneven)(X), X + 2000)
