"""One replay serves every length and number that needs the same kernels."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits
from tests.support.tensors import BF16, normal
from warpsimd import Simd, f32, kernels
from warpsimd.experimental import empty, recomputed, replayed_operation, to_host
from warpsimd.kernels import Tensor
from warpsimd.launch import replay
from warpsimd.launch.replay_runs import FullRun


@ws.kernel
def scale(x, factor, out):
    V, start = Simd[f32, 64], ws.warp_id() * 64
    (V.load(x[start:]) * factor).store(out[start:])


def launched(x, factor, out):
    scale[ws.cdiv(x.shape[0], 64)](x, factor, out)
    return out


@replayed_operation
def scaled(x, factor):
    out = empty(x, x.shape, x.dtype)
    scale[-(-x.size // 64)](x.reshape(-1), recomputed(np.float32, factor / 2), out.reshape(-1))
    return out


add = ws.elementwise(lambda x, y: x + y)
softmax = ws.jit(lambda v: (e := (v - v.reduce_max()).exp()) / e.reduce_sum())
tuned = ws.autotune({"shift": [1.0]})(ws.elementwise(lambda x, shift: x + shift))


def integers(count, high, dtype=np.int32):
    return (np.arange(count) * 7 % high).astype(dtype)


def shifted(x, shift):
    return x + shift


# Each gives a function and its arguments for a number n, which is one of LENGTHS.
LENGTHS = 68, 76, 92, 84
CALLS = {
    "kernel": lambda n: (launched, normal(n), n / 7, normal(n)),
    "elementwise": lambda n: (add, normal((n, 3, 5)), normal((3, 1))),
    "elementwise in tiles": lambda n: (add, normal((n, 64)), normal((64, n)).T),
    "jit": lambda n: (softmax, normal((n, 24))),
    "jit over warps": lambda n: (softmax, normal((n // 8, 3000))),
    "jit in launches": lambda n: (softmax, normal((5 + (n > 80), 200_000))),
    "a user's operation": lambda n: (scaled, normal((n, 3)), n / 3),
    "a tuned function in one": lambda n: (_tuned_operation, normal(n)),
    "multiply": lambda n: (kernels.multiply, normal(n), n / 3),
    "multiply in bf16": lambda n: (kernels.multiply, normal(n, BF16), np.float32(n)),
    "less": lambda n: (kernels.less, integers(n, 100), n),
    "where": lambda n: (kernels.where, normal(n, bool), n, normal(n)),
    "masked_fill": lambda n: (kernels.masked_fill, normal(n), normal(n, bool), -n / 3),
    "astype": lambda n: (kernels.astype, normal(n), np.int16),
    "gelu": lambda n: (kernels.gelu, normal((2, n, 8))),
    "softmax": lambda n: (kernels.softmax, normal((2, n // 4, n))),
    "softmax down": lambda n: (kernels.softmax, normal((n, 40)), 0),
    "long softmax": lambda n: (kernels.softmax, normal(33_000 + n)),
    "layer_norm": lambda n: (kernels.layer_norm, normal((n, 64)), normal(64), normal(64), 1 / n),
    "rms_norm": lambda n: (kernels.rms_norm, normal((1, n)), normal(n)),
    "sum": lambda n: (kernels.sum, normal(300_000 + n)),
    "mean": lambda n: (kernels.mean, normal((n, 4, 24)), (0, 2)),
    "sum of a transpose": lambda n: (kernels.sum, normal((n + 400, 40)).T),
    "argmax of a transpose": lambda n: (kernels.argmax, normal((n + 400, 40)).T),
    "var": lambda n: (partial(kernels.var, ddof=n / 9), normal((n, 24)), 0),
    "long softmax down": lambda n: (kernels.softmax, normal((n + 400, 40)), 0),
    "rms_norm of a transpose": lambda n: (kernels.rms_norm, normal((n + 200, 24)).T),
    "cumsum down": lambda n: (kernels.cumsum, normal((n + 400, 40)), 0),
    "argmax": lambda n: (kernels.argmax, normal((3, n)), -1),
    "cumsum": lambda n: (kernels.cumsum, normal(20_000 + n)),
    "sort": lambda n: (kernels.sort, normal(1100 + n)),
    "long argsort": lambda n: (kernels.argsort, normal((2, 8200 + n), np.int8)),
    "topk": lambda n: (kernels.topk, normal((3, n)), n // 4),
    "long topk": lambda n: (kernels.topk, normal(20_000 + n), 40),
    "topk of a large k": lambda n: (kernels.topk, normal(17_000 + n, np.int8), 5000 + n),
    "take": lambda n: (kernels.take, normal((50, 8)), integers(n, 50), 0),
    "power": lambda n: (kernels.power, normal(n), n / 30),
    "clip": lambda n: (kernels.clip, integers(n, 100), n // 4, n),
    "take_along_axis": lambda n: (
        kernels.take_along_axis,
        normal((n, 50)),
        integers(3 * n, 50).reshape(n, 3),
    ),
    "scatter_add": lambda n: (kernels.scatter_add, normal(n), 0, integers(4 * n, n), normal(4 * n)),
    "scatter_add by atomics": lambda n: (kernels.scatter_add, integers(9, 5), 0, *[integers(n, 9)] * 2),
    "searchsorted": lambda n: (kernels.searchsorted, np.sort(normal(n)), normal((2 * n, 3))),
    "searchsorted of a number": lambda n: (kernels.searchsorted, np.arange(n), n // 2),
    "nonzero": lambda n: (kernels.nonzero, normal((n + 200, 20), bool)),
    "concatenate": lambda n: (
        lambda *xs: kernels.concatenate([*xs], 1),
        normal((3, n)),
        normal((3, 200 - n)),
    ),
    "concatenate of many": lambda n: (_concatenated, *(normal((2 + i * n % 11, 16)) for i in range(40))),
    "stack": lambda n: (lambda *xs: kernels.stack(xs, -1), normal(n), normal(n, BF16), normal(n)),
    "contiguous": lambda n: (kernels.contiguous, normal((n, 40)).T),
    "tiny matmul": lambda n: (kernels.matmul, normal((n, 4, 4)), normal((n, 4, 4))),
    "gemv": lambda n: (kernels.matmul, normal(n), normal((n, 48))),
    "matmul": lambda n: (kernels.matmul, normal((2000 + n, 8)), normal((8, 12))),
    "matmul by TMA": lambda n: (kernels.matmul, normal((2000 + n, 64), BF16), normal((40, 64), BF16).T),
    "matmul in spans": lambda n: (kernels.matmul, normal((1, 33_000 + n)), normal((33_000 + n, 1))),
    "an epilogue": lambda n: (_with_epilogue, normal((n, 40)), normal((40, 48)), n / 3),
    "linear": lambda n: (kernels.linear, normal((2, 2000 + n, 40)), normal((40, 48)), normal(48), "relu"),
    "compress": lambda n: (kernels.compress, normal(20 * n + 5000), normal(20 * n + 5000)),
    "compress rows": lambda n: (kernels.compress, normal(n, bool), normal((n, 4)), 0),
    "bincount": lambda n: (kernels.bincount, integers(2 * n, n + 1)),
    "bincount of bytes": lambda n: (kernels.bincount, integers(3 * n, n + 1, np.uint8)),
}
_tuned_operation = replayed_operation(lambda x: tuned(x))


def _concatenated(*arrays):
    return kernels.concatenate([*arrays])


def _with_epilogue(a, b, shift):
    return kernels.matmul(a, b, epilogue=shifted, extras=(shift,))


def moved(x, library):
    if not isinstance(x, np.ndarray):
        return x
    if library == "numpy":
        return x.copy(order="K")
    if not x.flags.c_contiguous:
        return moved(x.T, library).T
    if library == "torch":
        torch = pytest.importorskip("torch")
        return torch.from_numpy(x.view(f"i{x.itemsize}")).view(getattr(torch, x.dtype.name)).cuda()
    return Tensor(x).to("cuda") if library == "Tensor" else Tensor(x).to("cuda").array


def on_host(result):
    return [to_host(kernels.contiguous(x)) for x in (result if isinstance(result, tuple) else [result])]


@pytest.mark.parametrize(
    "library", ["numpy", *(pytest.param(x, marks=pytest.mark.gpu) for x in ("cupy", "torch"))]
)
@pytest.mark.parametrize("name", CALLS)
def test_later_lengths_and_numbers_are_replayed(name, library, monkeypatch):
    runs, call = [], replay.ArrayExchange.call
    monkeypatch.setattr(replay.ArrayExchange, "call", lambda *args: runs.append(None) or call(*args))
    for n in LENGTHS:
        function, *args = CALLS[name](n)
        given = [moved(x, library) for x in args]
        runs.clear()
        with ws.backend("cpu") if library == "numpy" else nullcontext():
            result = function(*given)
        assert n == LENGTHS[0] or not runs, n
        for actual, expected in zip(on_host(result), on_host(function(*args)), strict=True):
            assert_same_bits(actual, expected)


@pytest.mark.gpu
def test_a_number_that_leaves_its_range(cupy):
    x = cupy.asarray(np.arange(5, dtype=np.int8))
    assert [kernels.less(x, k).tolist().count(True) for k in (1, 3, 300, 2, -300, 2**70)] == [
        1,
        3,
        5,
        2,
        0,
        5,
    ]
    assert [kernels.add(x, k).tolist()[0] for k in (1, 127)] == [1, 127]
    with pytest.raises(OverflowError, match="128"):
        kernels.add(x, 128)
    assert kernels.topk(x, 2).values.tolist() == [4, 3]
    with pytest.raises(ValueError, match="k=6 is out of range"):
        kernels.topk(x, 6)


def _by_type(x, k):
    return kernels.multiply(x, 0.0 if type(k) is float and k > 2 else k)


# Each uses a size or a number in a way that no symbol follows, or an array in a way that no stand-in does.
@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: kernels.add(x, len(x) * k),
        lambda x, k: kernels.add(x, float(np.sqrt(k * x.size))),
        lambda x, k: kernels.add(x, int(f"{x.shape[0]}{k:.0f}")),
        lambda x, k: kernels.add(x[: np.uint8(x.size) - 1], k),
        lambda x, k: kernels.add(x, sum(range(x.size))),
        lambda x, k: kernels.add(x, k, out=empty(x, (np.int64(x.size),), x.dtype)),
        lambda x, k: kernels.add(x[::-1], k),
        _by_type,
    ],
)
@pytest.mark.gpu
def test_an_operation_that_needs_the_very_values(function, cupy, full_calls):
    replayed, calls = replayed_operation(function), [(5, 1.0), (6, 1.0), (5, 3.0), (7, 2.0)]
    for turn, (n, k) in enumerate(calls * 2):
        expected = function(x := normal(n, seed=turn), k)
        full_calls.clear()
        assert_same_bits(replayed(cupy.asarray(x), k).get(), expected)
        assert turn < len(calls) or not full_calls


@pytest.mark.gpu
def test_an_operation_with_cupys_own_views_notices_new_overlap(cupy, full_calls):
    @replayed_operation
    def accumulate(x, out):
        return add(cupy.flip(x), 1, out=out)

    block, expected = cupy.asarray(np.arange(64)), np.arange(64)
    for turn, start in enumerate([32, 40, 4, 48, 0, 32]):
        full_calls.clear()
        accumulate(block[:8], block[start : start + 8])
        expected[start : start + 8] = expected[:8][::-1] + 1
        assert bool(full_calls) == (turn == 0 or start < 8)
    assert_same_bits(block.get(), expected)


@pytest.mark.gpu
def test_work_that_is_not_a_launch_is_never_skipped(cupy):
    @replayed_operation
    def cleared(x):
        x.data.memset_async(0, 8)
        return x

    assert [cleared(cupy.asarray(np.arange(1, 4))).tolist() for _ in range(3)] == [[0, 2, 3]] * 3


@pytest.mark.gpu
def test_an_operation_that_pins_every_length_is_seldom_recorded(cupy, monkeypatch):
    recordings, call = [], FullRun.call
    monkeypatch.setattr(FullRun, "call", lambda *args: recordings.append(None) or call(*args))
    function, x = replayed_operation(lambda x: add(x, len(x))), cupy.asarray(np.zeros(100, np.int64))
    assert [function(x[:n]).tolist()[0] for n in range(2, 100)] == [*range(2, 100)]
    assert len(recordings) <= replay.EAGER_ATTEMPTS + 7  # The pauses are of 1, 4, 9 and so on.


@pytest.mark.gpu
def test_refused_calls_do_not_delay_the_replay_of_good_ones(cupy, full_calls):
    function, x = ws.elementwise(lambda x, y: x + y), cupy.asarray(np.arange(9))
    for _ in range(50):
        with pytest.raises(ValueError, match="broadcast"):
            function(x[:8], x)
    full_calls.clear()
    assert [function(x[:2], x[2:4]).tolist() for _ in range(3)] == [[2, 4]] * 3 and len(full_calls) == 1


@pytest.mark.gpu
def test_unequal_sizes_may_change_their_order(cupy, full_calls):
    function = replayed_operation(lambda x: add(x, 1 if x.shape[0] == x.shape[1] else 2))
    for shape in (3, 5), (5, 3), (4, 4):
        assert function(cupy.asarray(np.zeros(shape, int))).get().max() == 2 - (shape == (4, 4))
    assert len(full_calls) == 2


def _or_zero(compute):
    def function(x, k):
        try:
            return compute(x, k)
        except (ZeroDivisionError, OverflowError, TypeError):
            return add(x, 0)

    return function


@pytest.mark.parametrize(
    "function",
    [
        _or_zero(lambda x, k: add(x, int(6 / k))),
        _or_zero(lambda x, k: add(x, x.size // k)),
        _or_zero(lambda x, k: kernels.add(x, 300 - 100 * k)),
        lambda x, k: add(x, 1 if type(x.shape[0]) is int and x.shape[0] > 6 else 2),
        lambda x, k: add(x, 0 if hasattr(x, "ctypes") == isinstance(x, np.ndarray) else k),
    ],
)
@pytest.mark.gpu
def test_python_that_could_hide_its_path_from_a_dry_run(cupy, function):
    replayed = replayed_operation(function)
    for length, k in (4, 0), (8, 2), (4, 0), (8, 3):
        x = np.arange(length, dtype=np.int8)
        assert_same_bits(replayed(cupy.asarray(x), k).get(), function(x, k))


@pytest.mark.parametrize("order", [[True, True, False, True], [False, False, True, False]])
@pytest.mark.gpu
def test_an_operation_that_compares_arrays_with_is(cupy, order):
    function = replayed_operation(lambda x, y: add(x[:4], y[4:] if y is x else y[:4]))
    x = cupy.asarray(np.arange(8))
    for is_same in order:
        result = function(x, x if is_same else x[:])
        assert result.tolist() == ([4, 6, 8, 10] if is_same else [0, 2, 4, 6])


@pytest.mark.gpu
def test_results_are_on_the_gpu_of_the_arguments(cupy, torch):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("it needs two GPUs")
    x = torch.ones(5).to("cuda:1")
    assert [add(x, 1).get_device() for _ in range(3)] == [1] * 3
