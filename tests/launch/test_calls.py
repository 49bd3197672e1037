"""Grids, arguments, results, and when a function is traced again."""

import functools
import gc
import threading
import weakref
from typing import Annotated

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, placed
from warpsimd import Mask, Simd, f32

X = placed(np.arange(24, dtype=np.float32).reshape(4, 6))


@ws.kernel
def record_ids(out):
    ids = [*map(ws.block_id, range(3)), ws.warp_in_block(), *map(ws.num_blocks, range(3))]
    for column, value in enumerate([*ids, ws.warps_per_block(), ws.num_warps()]):
        out[ws.warp_id(), column] += value + 1


@pytest.mark.parametrize("grid", [1, 5, 131, (3, 1), (2, 32), ((2, 3), 2), ((3, 2, 2), 3)], ids=str)
def test_each_warp_runs_once_and_knows_its_place(backend, grid):
    blocks, warps = grid if isinstance(grid, tuple) else (grid, 1)
    sizes = [*np.atleast_1d(blocks), 1, 1][:3]
    total = np.prod(sizes) * warps
    out = np.full((total + 9, 9), -1)
    record_ids[grid](out)
    expected = [[x, y, z, w, *sizes, warps, total] for z, y, x, w in np.ndindex(*sizes[::-1], warps)]
    assert out.tolist() == expected + [[-1] * 9] * 9


def test_a_grid_of_many_batches(backend):
    if backend == "python":
        pytest.skip("it has no batches")
    x = np.arange(70_001 * 3).reshape(-1, 3)
    assert_same_bits(ws.jit(lambda v: v.reduce_sum())(x), x.sum(1))


def test_scalar_parameters_take_one_value_per_row(backend):
    @ws.jit
    def scale(x, factor: f32, shift: float = 1.0):
        return x * factor.sqrt() + shift

    def shift(x, amount: np.float32):
        return x + amount

    assert_same_bits(ws.jit(shift)(X[:, :4], X[:, 0]), X[:, :4] + X[:, :1])
    assert_same_bits(scale(X, X[:, 0] ** 2), X * X[:, :1] + 1)
    assert_same_bits(scale(X, 4, shift=X[:2, :1]), X * 2 + X[:2, :1, None])
    assert_same_bits(scale(X, f32(4), np.array(3, np.float32)), X * 2 + 3)


def test_tuples_of_results_and_out(backend):
    function = ws.jit(lambda x: (x > 7, x.reduce_max(), x.extract(1, 2), 5))
    expected = X > 7, X[:, -1], X[:, 1:3], np.full(4, 5)
    out = tuple(np.zeros_like(x) for x in expected)
    for results in function(X), function(X, out=out), out:
        for result, wanted in zip(results, expected, strict=True):
            assert_same_bits(result, wanted)


def test_without_arrays_the_results_are_values(backend):
    v = Simd[f32, 3]([1, 2, 3])
    mask, total = ws.jit(lambda x: (x > 1, x.reduce_sum()))(v)
    assert (type(mask), mask.to_array().tolist(), repr(total)) == (Mask[3], [False, True, True], "f32(6.0)")
    assert repr(ws.elementwise(lambda x, y: x * y)(v, 2)) == "Simd[f32, 3]([2.0, 4.0, 6.0])"
    assert_same_bits(ws.jit(lambda x, y: x + y)(v, X[:, :3]), X[:, :3] + np.float32([1, 2, 3]))


@pytest.mark.parametrize("decorator", [ws.jit, ws.elementwise])
def test_out_may_overlap_the_inputs(backend, decorator):
    function = decorator(lambda x: x + 1)
    for source, target in (np.s_[:], np.s_[:]), (np.s_[:-1], np.s_[1:]), (np.s_[::-1], np.s_[:]):
        x = np.arange(701 * 100, dtype=np.int32).reshape(701, 100)
        expected = x.copy()
        expected[target] = x[source] + 1
        function(x[source], out=x[target])
        assert_same_bits(x, expected)


def test_outputs_may_interleave(backend):
    table = np.zeros((24, 3), np.float32)
    table[:, 0] = X.ravel()
    ws.elementwise(lambda v: (v + 1, v * 2))(table[:, 0], out=(table[:, 1], table[:, 2]))
    assert_same_bits(table, np.column_stack([X.ravel(), X.ravel() + 1, X.ravel() * 2]))


def test_an_elementwise_result_is_laid_out_like_its_input(backend):
    x = np.arange(60.0).reshape(3, 4, 5).transpose(2, 0, 1)
    doubled, constant = ws.elementwise(lambda v: (v * 2, 1.5))(x)
    assert_same_bits(doubled, x * 2)
    assert_same_bits(constant, np.full(x.shape, 1.5))
    assert doubled.strides == x.strides


def test_every_kind_of_parameter(backend):
    @ws.elementwise
    def combine(x, /, *others, fold, width: ws.Const[int] | None = 2, **named):
        return functools.reduce(fold, [x, *others, *named.values()]) * len(range(width))

    assert_same_bits(combine(X, X[0], 2, fold=lambda a, b: a - b, z=X, width=3), (X - X[0] - 2 - X) * 3)


@pytest.mark.parametrize("shape", [(1001,), (3, 100), (3, 300)])
def test_many_elementwise_inputs(backend, shape):
    arrays = np.random.default_rng(0).standard_normal((10, *shape), np.float32)[..., :-1]
    total = ws.elementwise(lambda *xs: sum(xs))
    assert_same_bits(total(*arrays), sum(arrays))


def test_flags_are_constants(backend):
    function = ws.jit(lambda x, negate: -x if negate is True else x)
    assert_same_bits(function(X, True), -X)
    assert_same_bits(function(X, False), X)


@pytest.mark.parametrize(
    "annotation",
    [Annotated[f32, "gain"], f32 | None, np.dtype("f4"), "T", "'ws.f32'", "numpy.float32", "Optional[f32]"],
    ids=str,
)
def test_other_ways_to_annotate_a_scalar(annotation):
    T = f32

    def scale(x, gain):
        return x * gain * T(1)

    scale.__annotations__["gain"] = annotation
    assert_same_bits(ws.jit(scale)(X[:, :4], X[:, 0]), X[:, :4] * X[:, :1])


def test_annotations_that_cannot_be_evaluated():
    def repeat(x, y, unit, count):
        return sum(x + y for _ in range(count))

    harmless = {"x": "Simd[f32, N]", "y": "cp.ndarray", "unit": "in metres", "count": "ws.Const[Small]"}
    repeat.__annotations__ = {**harmless, "return": "Unknown"}
    assert_same_bits(ws.jit(repeat)(X, X, 1, 2), X * 4)
    for unclear in "Unknown", "module.Unknown", "Optional[Unknown]":
        repeat.__annotations__["unit"] = unclear
        with pytest.raises(TypeError, match="annotation of `unit` cannot be evaluated"):
            ws.jit(repeat)(X, X, 1, 2)


def test_decorated_functions_are_helpers_too(backend):
    double = ws.elementwise(lambda x: x * 2)
    assert_same_bits(ws.jit(lambda x: double(x).reduce_max())(X), X[:, -1] * 2)


def counting(decorator, function):
    traces = []

    @decorator
    @functools.wraps(function)
    def counted(*args):
        traces.append(None)
        return function(*args)

    return counted, traces


def test_lengths_and_numbers_do_not_trace_again():
    scale, traces = counting(ws.kernel, lambda a, x: (a * Simd[f32, 64].load(x)).store(x))
    for n in range(1, 70):
        x = placed(np.ones(n, np.float32))
        scale[1](n / 2, x)
        assert x[0] == n / 2
    assert len(traces) == 1


def test_constants_are_told_apart_by_type_and_bits():
    def function(x, constant: ws.Const):
        return x + len(repr(constant))

    counted, traces = counting(ws.jit, function)
    constants = [
        1,
        1.0,
        True,
        0.0,
        -0.0,
        np.float32(1),
        (1,),
        (1.0,),
        "1",
        None,
        f32,
        np.float32,
        float("nan"),
    ]
    for constant in constants * 2:
        assert_same_bits(counted(X, constant), X + len(repr(constant)))
    assert len(traces) == len(constants)


def test_the_python_backend_runs_the_function_itself_on_concrete_values(monkeypatch):
    seen = []

    @ws.kernel
    def look(x):
        if ws.warp_id() == 1:
            seen.append(f"{ws.warp_id()} {x[1]} {Simd[f32, 2].load(x[1])} {x[1, 0] > 0!r}")

    monkeypatch.setenv("WARPSIMD_BACKEND", "python")
    look[3](X)
    assert seen == [
        "1 View(x, f32, shape=(6,))\n[6.0 7.0 8.0 9.0 10.0 11.0] Simd[f32, 2]([6.0, 7.0]) Bool(True)"
    ]


def test_a_named_backend_holds_for_its_own_thread_only():
    concrete = []
    function = ws.jit(lambda x: concrete.append("traced" not in repr(x)) or x)
    with ws.backend("python"):
        thread = threading.Thread(target=function, args=[X[0]])
        thread.start()
        thread.join()
        function(X[0])
    assert concrete == [False, True]


@pytest.mark.gpu
def test_launches_follow_the_current_cupy_stream(cupy):
    increment, x = ws.elementwise(lambda v: v + 1), cupy.zeros(2**26, np.float32)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(20):
            x *= 2
            increment(x, out=x)
        assert (x == 2**20 - 1).all()


@pytest.mark.gpu
def test_a_named_backend_takes_host_and_device_arrays_together(backend, cupy):
    assert_same_bits(ws.jit(lambda a, b: a + b)(X, cupy.asarray(X)).get(), X + X)


@pytest.mark.parametrize(
    "view", [lambda x: x.reshape(3, 4).T, lambda x: x[::-1], lambda x: x.reshape(2, 6)[:, ::2]]
)
def test_an_input_of_any_layout_may_overlap_out(backend, view):
    for function in ws.elementwise(lambda x: x + 1), ws.jit(lambda x: x + 1):
        memory, expected = np.arange(13, dtype=np.float32), np.arange(13, dtype=np.float32)
        view(expected[1:])[...] = view(expected[:12]) + 1
        function(view(memory[:12]), out=view(memory[1:]))
        assert_same_bits(memory, expected)


FIRST_CALLS = {
    "elementwise": lambda x: ws.elementwise(lambda a: a + 1)(x),
    "jit": lambda x: ws.jit(lambda row: row.reduce_sum())(x),
    "kernel": lambda x: ws.kernel(lambda view: (Simd[f32, 32].load(view[0]) + 1).store(view[0]))[1](x),
    "vjp": lambda x: ws.vjp(ws.jit(lambda row: row * row))(1, x),
}


@pytest.mark.parametrize("kind", FIRST_CALLS)
def test_a_call_that_traces_lets_go_of_its_arrays_at_once(backend, kind):
    """Otherwise a large array would stay in memory until the garbage collector next ran."""
    x = np.ones((2, 32), np.float32)
    gc.disable()
    try:
        FIRST_CALLS[kind](x)
        argument, x = weakref.ref(x), None
        assert argument() is None
    finally:
        gc.enable()
