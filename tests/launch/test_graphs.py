"""`ws.graph`, and capture by torch's and CuPy's own CUDA graphs."""

import gc
import itertools
import warnings
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits
from tests.support.tensors import normal
from warpsimd import kernels
from warpsimd.ir.definitions import Kind
from warpsimd.ir.ops import OPS
from warpsimd.kernels import Tensor
from warpsimd.launch.program import LoweredProgram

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
@pytest.mark.parametrize(
    ("data", "weights"), [(X, WEIGHT), (normal((2051, 8)), normal((8, 12)))], ids=["small", "in tiles by TMA"]
)
def test_a_graph_reads_its_arrays_anew(array, dependent, data, weights):
    calls, x, weight = [], array(data), array(weights)

    @ws.graph(dependent=dependent)
    def forward(x):
        calls.append(None)
        return chain(x, weight)

    for turn in range(5):
        assign(x, data * turn)
        result = forward(x)
        assert type(result) is type(x)
        assert_same_bits(on_host(result), chain(data * turn, weights))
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


@pytest.mark.slow
def test_every_kernel_of_a_dependent_graph_waits_first(monkeypatch):
    sources, emulate = [], LoweredProgram.emulate
    monkeypatch.setattr(LoweredProgram, "emulate", lambda x, *args: sources.append(x) or emulate(x, *args))
    with ws.backend("lowered"):
        assert_same_bits(ws.graph(chain, dependent=True)(X, WEIGHT), chain(X, WEIGHT))
    touching = [name for name, op in OPS.items() if op.kind in (Kind.READ, Kind.EFFECT)]
    effects = [[op.name for op in x.lowered.function.body.walk() if op.name in touching] for x in sources]
    for product in effects[1::4]:  # It places its own wait, after index checks that read no array.
        product[:] = [name for name in product if name != "fault"]
    waits = [names[0] == "wait_for_previous_kernel" for names in effects]
    outside_the_graph = [False, True, False, True]  # A small product and `cumsum` are always dependent.
    assert waits == [True] * len(outside_the_graph) + outside_the_graph
    assert all(x.lowered.function.dependent == wait for x, wait in zip(sources, waits, strict=True))


def test_only_a_function_can_be_a_graph():
    with pytest.raises(TypeError, match="expected a function to capture, not int"):
        ws.graph(3)
    with pytest.raises(TypeError, match="__call__ is a method: bind it first"):
        ws.graph(kernels.Linear.__call__)


@pytest.mark.gpu
def test_a_graph_keeps_its_memory_to_itself(cupy):
    layer, x = kernels.Linear(40, 35).to("cuda"), cupy.asarray(X)
    layers = itertools.repeat(layer)  # An iterator is not guarded, so the graph is still replayed.
    forward, expected = ws.graph(lambda: increment(increment(next(layers)(x)))), layer(x).get() + 1 + 1
    with pytest.warns(UserWarning, match="`layers`, which is an iterator"):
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
def test_a_stream_that_was_chosen_by_use_stays_current(cupy, torch):
    step, x, tensor = ws.graph(increment), cupy.zeros(3), torch.zeros(3, device="cuda")
    ws.synchronize()
    (stream := cupy.cuda.Stream(non_blocking=True)).use()
    try:
        for turn in range(3):
            assert step(increment(x, out=x)).tolist() == [turn + 2] * 3
            step(tensor)
            assert cupy.cuda.get_current_stream() is stream
    finally:
        cupy.cuda.Stream.null.use()


@pytest.mark.gpu
def test_a_graph_that_mixes_the_two_libraries_joins_their_streams(cupy, torch):
    add, x, zeros = ws.graph(kernels.add), cupy.zeros(3, np.float32), torch.zeros(3, device="cuda")
    ws.synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        assert [add(increment(x, out=x), zeros)[0].item() for _ in range(4)] == [1, 2, 3, 4]


@pytest.mark.real_gpu
@pytest.mark.parametrize("is_argument", [True, False])
def test_the_ops_of_torch_are_captured_too(torch, is_argument):
    x = torch.zeros(3, device="cuda")
    doubled = ws.graph(lambda y=x: Tensor(y * 2).relu())
    for turn in range(5):
        x.fill_(turn)
        assert doubled(*[x] * is_argument).numpy().tolist() == [2 * turn] * 3


@pytest.mark.gpu
def test_a_graph_outlives_the_functions_in_it(cupy):
    step, x = ws.graph(lambda x: ws.elementwise(lambda v: v + 77)(x, out=x)), cupy.zeros(3)
    for turn in range(1, 5):
        assert step(x).tolist() == [77 * turn] * 3
        gc.collect()


@pytest.mark.gpu
def test_the_memory_of_a_graph_lasts_as_long_as_its_result(cupy, monkeypatch):
    blocks = weakref.WeakSet()

    class Memory(cupy.cuda.Memory):
        def __init__(self, count):
            super().__init__(count)
            blocks.add(self)

    monkeypatch.setattr(cupy.cuda, "Memory", Memory)
    x = cupy.zeros(1000)
    step = ws.graph(lambda: increment(increment(increment(increment(x))[:3])))
    result = [step() for _ in range(3)][-1]
    del step
    gc.collect()
    assert 0 < len(blocks) < 4  # scratch is reused
    assert result.tolist() == [4] * 3
    del result
    gc.collect()
    assert not blocks


@pytest.mark.gpu
def test_a_function_that_carries_state_in_a_variable(cupy):
    state = cupy.zeros(3)

    @ws.graph
    def step():
        nonlocal state
        state = increment(state)
        return state

    with pytest.warns(UserWarning, match="it rebinds `state`"):
        assert [on_host(step())[0] for _ in range(5)] == [1, 2, 3, 4, 5]


@pytest.mark.gpu
def test_a_variable_that_keeps_changing_is_reported(cupy):
    x, step = cupy.zeros(3), ws.graph(lambda: kernels.add(x, shift))
    with pytest.warns(UserWarning, match="keep changing"):
        for shift in range(45):
            assert step().tolist() == [shift] * 3


@pytest.mark.gpu
@pytest.mark.parametrize(
    "function",
    [
        lambda x: kernels.compress(x, x),
        kernels.bincount,
        lambda x: kernels.add(x, Tensor(x).max().item()),
        lambda x: (increment(x), ws.synchronize())[0],
        lambda x: kernels.add(x, Tensor([1, 2, 3]).to(Tensor(x).device).array),
    ],
)
def test_a_function_that_waits_or_copies_runs_plainly(cupy, function):
    x, waiting = cupy.asarray(np.int32([2, 0, 2])), ws.graph(function)
    with pytest.warns(UserWarning, match="it waits for the GPU|it copies an array"):
        assert [waiting(x).tolist() for _ in range(3)] == [function(x.get()).tolist()] * 3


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


@pytest.mark.gpu
@pytest.mark.parametrize("waits", [False, True])
def test_a_variable_rebound_just_before_the_capture(cupy, waits):
    x, count, is_logging = cupy.zeros(3), np.zeros(1), False

    @ws.graph
    def step():
        increment(x, out=x)
        if is_logging:
            increment(count, out=count)
            assert not waits or Tensor(x).max().item()

    step()
    is_logging = True
    with pytest.warns(UserWarning, match="does not run as a graph"):
        for _ in range(4):
            step()
    assert (x.tolist(), count[0]) == ([5] * 3, 4)


@pytest.mark.gpu
def test_work_that_only_the_capture_finds_it_cannot_replay(cupy):
    x, counts = cupy.zeros(3), []
    step = ws.graph(lambda: [increment(y, out=y) for y in (x, *counts)])
    step()
    counts.append(np.zeros(1))
    with pytest.warns(UserWarning, match="it has arrays on the host"):
        assert [step()[1][0] for _ in range(3)] == [1, 2, 3]


# Python's state


class Model:
    def __init__(self, array):
        self.array, self.shift, self.calls, self.step = array, 1, [], 0
        self.options, self.table = {"scale": 1.0, "step": 0}, np.ones(2, np.float32)
        self.layer = kernels.Linear(3, 3)
        self.layer.weight, self.layer.bias = self.identity(1), Tensor(array(np.zeros(3, np.float32)))
        self.sign = 1
        self.signed = ws.elementwise(lambda x: x * self.sign)

    def identity(self, scale):
        return Tensor(self.array(np.eye(3, dtype=np.float32) * scale))

    def forward(self, x):
        self.calls.append(None)
        y = kernels.multiply(self.layer(x), self.options["scale"] * float(self.table.sum()) / 2)
        return self.signed(kernels.add(y, self.shift))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda model: setattr(model, "shift", 5), 6),
        (lambda model: setattr(model, "sign", -1), -2),
        (lambda model: model.options.update(scale=3.0), 4),
        (lambda model: model.table.fill(2), 3),
        (lambda model: setattr(model.layer, "weight", model.identity(7)), 8),
        (lambda model: setattr(model.layer.weight, "array", model.identity(7).array), 8),
    ],
)
def test_a_graph_sees_a_change_to_what_it_read(array, change, expected):
    model, x = Model(array), array(np.ones((2, 3), np.float32))
    forward = ws.graph(model.forward)
    for result in 2, expected:
        for model.step in range(4):
            model.options["step"] += 1
            assert on_host(forward(x)).tolist() == [[result] * 3] * 2
        change(model)
    assert len(model.calls) == (8 if isinstance(x, np.ndarray) else 4)


@pytest.mark.gpu
def test_a_graph_of_a_torch_module(torch):
    class Inner(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = torch.nn.Parameter(torch.ones(3, device="cuda"), requires_grad=False)

        def forward(self, x):
            calls.append(None)
            return kernels.add(x, self.bias) if self.training else increment(increment(x))

    calls, model, x = [], torch.nn.Sequential(Inner()), torch.zeros(3, device="cuda")
    forward = ws.graph(model)
    assert [forward(x)[0].item() for _ in range(4)] == [1] * 4
    model[0].bias.data = torch.full((3,), 5.0, device="cuda")
    assert [forward(x)[0].item() for _ in range(4)] == [5] * 4
    model.eval()
    assert [forward(x)[0].item() for _ in range(4)] == [2] * 4
    assert len(calls) == 6


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["array", "count", "item"])
def test_a_function_that_carries_state_in_an_object(cupy, name):
    x = cupy.zeros(3)
    state, buffers = SimpleNamespace(array=x, count=0), [x]

    def in_array():
        state.array = increment(state.array)
        return state.array

    def in_count():
        state.count += 1
        return kernels.add(x, state.count)

    def in_item():
        buffers[0] = increment(buffers[0])
        return buffers[0]

    step = ws.graph({"array": in_array, "count": in_count, "item": in_item}[name])
    with pytest.warns(UserWarning, match=r"it rebinds `(state\.|buffers)"):
        assert [on_host(step())[0] for _ in range(5)] == [1, 2, 3, 4, 5]


@pytest.mark.gpu
def test_a_graph_reports_what_is_too_large_to_watch(cupy):
    x, table = cupy.zeros(3), np.ones(10**5)
    sized, summed = (
        ws.graph(f) for f in (lambda: kernels.add(x, table.size), lambda: kernels.add(x, table.sum()))
    )
    with warnings.catch_warnings(action="error"):
        assert [sized().get()[0] for _ in range(3)] == [10**5] * 3
    with pytest.warns(UserWarning, match="reads `table`, which is too large"):
        assert [summed().get()[0] for _ in range(3)] == [10**5] * 3


@pytest.mark.gpu
def test_a_function_that_draws_numbers_runs_plainly(cupy):
    x, ours, theirs = cupy.zeros(3), np.random.default_rng(0), np.random.default_rng(0)
    step = ws.graph(lambda: kernels.add(x, ours.random()))
    with pytest.warns(UserWarning, match="other numbers each time"):
        assert [step().get()[0] for _ in range(5)] == theirs.random(5).tolist()


class Stage:
    def __init__(self):
        self.log = []

    def run(self, x):
        self.log.append(None)
        return kernels.add(x, 1)


@pytest.mark.gpu
def test_a_graph_may_append_store_its_result_and_leave_items_unread(cupy):
    x, stage = cupy.zeros(3), Stage()
    stages, options = [stage], {"shift": 1, "step": 0}

    @ws.graph
    def step():
        stage.last = kernels.add([each.run(x) for each in stages][0], options.get("shift", 0))  # noqa: RUF015

    with warnings.catch_warnings(action="error"):
        for options["step"] in range(5):
            step()
            assert stage.last.tolist() == [2] * 3
        assert len(stage.log) == 2
        stage.last = None
        step()
        assert stage.last.tolist() == [2] * 3


@pytest.mark.gpu
def test_a_graph_names_what_keeps_it_being_captured_again(cupy):
    x, settings = cupy.zeros(3), SimpleNamespace()
    step = ws.graph(lambda: kernels.add(x, settings.shift))
    with pytest.warns(UserWarning, match=r"keep changing, such as `settings\.shift`"):
        for settings.shift in range(21):
            assert [step().get()[0] for _ in range(3)] == [settings.shift] * 3
