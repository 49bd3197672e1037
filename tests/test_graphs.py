"""`ws.graph`, and capture by torch's and CuPy's own CUDA graphs."""

import gc
import warnings

import numpy as np
import pytest
from support import assert_same_bits
from tensor_support import normal

import warpsimd as ws
from warpsimd import kernels
from warpsimd.kernels import Tensor
from warpsimd.ops import OPS, Kind
from warpsimd.program import LoweredProgram

X, WEIGHT = normal((9, 40)), normal((40, 35))
increment = ws.elementwise(lambda x: x + 1)


def chain(x, weight):
    return kernels.cumsum(kernels.softmax(kernels.linear(increment(x), weight, None, "relu"), 0))


def on_host(x):
    return Tensor(x).numpy()


@pytest.fixture(params=["numpy", *(pytest.param(x, marks=pytest.mark.gpu) for x in ("cupy", "torch"))])
def array(request):
    """Makes a copy of a NumPy array in one of the libraries."""
    if request.param == "torch":
        return lambda x: request.getfixturevalue("torch").from_numpy(x).cuda()
    return np.array if request.param == "numpy" else request.getfixturevalue("cupy").asarray


def assign(target, values):
    Tensor(target)[...] = Tensor(values).to(Tensor(target).device)


@pytest.mark.parametrize("dependent", [False, True])
def test_a_graph_reads_its_arrays_anew(array, dependent):
    calls, x, weight = [], array(X), array(WEIGHT)

    @ws.graph(dependent=dependent)
    def forward(x):
        calls.append(None)
        return chain(x, weight)

    for turn in range(5):
        assign(x, X * turn)
        result = forward(x)
        assert type(result) is type(x)
        assert_same_bits(on_host(result), chain(X * turn, WEIGHT))
    assert len(calls) == (5 if isinstance(x, np.ndarray) else 2)


def test_each_call_takes_effect_once(array):
    x = array(np.zeros(5))
    step = ws.graph(lambda: increment(increment(x), out=x))
    assert [on_host(step())[0] for _ in range(5)] == [2, 4, 6, 8, 10]


def test_other_arrays_numbers_and_variables_get_graphs_of_their_own(array):
    @ws.graph
    def shifted(x, *, by):
        return kernels.add(kernels.add(x, by), offset)

    arrays = [array(X * k) for k in (1, 2)]
    for offset in 0, 1:
        for k, by in [(1, 0.5)] * 3 + [(2, 0.5)] * 3 + [(1, 1.5)] * 3 + [(1, 0.5)]:
            assert_same_bits(on_host(shifted(arrays[k - 1], by=by)), X * k + by + offset)


def test_a_graph_within_a_graph(array):
    inner, x = ws.graph(increment), array(np.zeros(3))
    outer = ws.graph(lambda: inner(inner(x, out=x), out=x))
    assert [on_host(outer())[0] for _ in range(4)] == [2, 4, 6, 8]


def test_every_kernel_of_a_dependent_graph_waits_first(monkeypatch):
    sources, emulate = [], LoweredProgram.emulate
    monkeypatch.setattr(LoweredProgram, "emulate", lambda x, *args: sources.append(x) or emulate(x, *args))
    with ws.backend("lowered"):
        assert_same_bits(ws.graph(chain, dependent=True)(X, WEIGHT), chain(X, WEIGHT))
    touching = [name for name, op in OPS.items() if op.kind in (Kind.READ, Kind.EFFECT)]
    effects = [[op.name for op in x.lowered.function.body.walk() if op.name in touching] for x in sources]
    waits = [names[0] == "wait_for_previous_kernel" for names in effects]
    assert waits == [True] * (len(waits) // 2) + [False] * (len(waits) // 2)
    assert all(x.lowered.function.dependent == wait for x, wait in zip(sources, waits, strict=True))


def test_only_a_function_can_be_a_graph():
    with pytest.raises(TypeError, match="expected a function to capture, not int"):
        ws.graph(3)


@pytest.mark.gpu
def test_a_graph_keeps_its_memory_to_itself(cupy):
    layer, x = kernels.Linear(40, 35).to("cuda"), cupy.asarray(X)
    forward, expected = ws.graph(lambda: increment(increment(layer(x)))), layer(x).get() + 1 + 1
    for _ in range(2):
        forward()
    layer.weight = None
    gc.collect()
    bystanders = [cupy.zeros(shape, np.float32) for shape in [(9, 35), (40, 35)] * 8]
    assert_same_bits(forward().get(), expected)
    assert not any(y.get().any() for y in bystanders)


@pytest.mark.gpu
def test_a_graph_replays_on_the_current_stream(cupy, torch):
    step, tensor, array = ws.graph(increment), torch.zeros(5, device="cuda"), cupy.zeros(5)
    ws.synchronize()
    for turn in range(1, 5):
        with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
            assert step(tensor, out=tensor).tolist() == step(array, out=array).tolist() == [turn] * 5


@pytest.mark.gpu
def test_what_cannot_be_a_graph_runs_with_a_warning(cupy):
    x = cupy.zeros(3)
    with pytest.warns(UserWarning, match="not run as a graph: an argument is not") as caught:
        assert ws.graph(lambda batch: increment(batch["x"]))({"x": x}).tolist() == [1] * 3
    assert caught[0].filename == __file__

    total = np.zeros(3)
    partly_on_host = ws.graph(lambda: (increment(x), increment(total, out=total)))
    with pytest.warns(UserWarning, match="it has arrays on the host"):
        partly_on_host()
    with warnings.catch_warnings(action="error"):
        assert [partly_on_host()[1][0] for _ in range(3)] == [2, 3, 4]

    shifted = ws.graph(lambda k: kernels.add(x, k))
    with pytest.warns(UserWarning, match="keep changing"):
        assert [shifted(k).get()[0] for k in range(25)] == [*range(25)]


@pytest.mark.gpu
def test_an_error_during_the_capture_leaves_the_gpu_usable(array):
    x, failures = array(np.zeros(3)), iter([False, True, False, False])

    @ws.graph
    def fragile():
        result = increment(x)
        if next(failures):
            raise KeyError
        return result

    fragile()
    with pytest.raises(KeyError):
        fragile()
    assert [on_host(fragile()).tolist() for _ in range(2)] == [[1] * 3] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("warm_calls", [1, 3], ids=["in full", "replayed"])
def test_capture_by_torch(torch, warm_calls):
    x, weight = (torch.from_numpy(y[:, : 40 - warm_calls].copy()).cuda() for y in (X, WEIGHT.T))
    for _ in range(warm_calls):
        chain(x, weight.T)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = chain(x, weight.T)
    for _ in range(3):
        x += 1
        graph.replay()
        assert_same_bits(result.cpu().numpy(), chain(x.cpu().numpy(), weight.cpu().numpy().T))


@pytest.mark.gpu
def test_capture_by_cupy(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, weight = cupy.asarray(X), cupy.asarray(WEIGHT)
        chain(x, weight)
        stream.begin_capture()
        result = chain(x, weight)
        graph = stream.end_capture()
        for turn in range(3):
            x.set(X * turn)
            graph.launch()
            assert_same_bits(result.get(), chain(X * turn, WEIGHT))
