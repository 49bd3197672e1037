"""A repeated call on device arrays skips the checks, and must still notice whatever has changed."""

import gc
import weakref
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits
from tests.support.tensors import BF16, normal
from warpsimd import Simd, f32, kernels
from warpsimd.experimental import empty, operation, replayed_operation
from warpsimd.kernels import Tensor
from warpsimd.launch import fingerprints
from warpsimd.runtime.launches import LoadedKernel

pytestmark = pytest.mark.gpu


def test_new_addresses_and_numbers(cupy, full_calls):
    @ws.kernel
    def mix(a, n, b: f32, c, d, x, out):
        (a * Simd[f32, 64].load(x) + n + b * c + d).store(out)

    xs = cupy.asarray(np.arange(4 * 64, dtype=np.float32).reshape(4, 64))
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
        assert_same_bits(total.get(order="A"), x.T * k + k)
        assert_same_bits(above.get(order="A"), x.T * k > k)


def test_a_changed_layout_constant_variable_or_backend(cupy):
    def formula(x, k: ws.Const):
        return x * k + offset

    def views(x):
        return x[:128], x[1:129], x[:256:2], x[:256].reshape(2, 128), x[:128].view(np.int32), x[:128]

    function, x = ws.jit(formula), cupy.asarray(np.arange(1024, dtype=np.float32))
    for view, on_host in zip(views(x), views(x.get()), strict=True):
        for k, offset in (2, 0), (3, 0), (3, 1), (3, 1):
            assert_same_bits(function(view, k).get(), on_host * k + offset)

    is_traced = []
    function = ws.jit(lambda v: is_traced.append("traced" in repr(v)) or v)
    function(x)
    with ws.backend("python"):
        function(x)
    assert is_traced == [True, False]


def test_kernels_that_differ_only_in_the_size_of_their_shared_memory(cupy):
    @ws.kernel
    def padded(x, rows: ws.Const):
        tile = ws.shared(ws.f32, (rows, 32))
        ws.Simd[ws.f32, 32].load(x).store(tile[ws.warp_in_block()])
        (ws.Simd[ws.f32, 32].load(tile[0]) + 1).store(x)

    x = cupy.zeros(32, np.float32)
    for rows in 64, 8, 64, 448, 16, 448:
        padded[1, 1](x, rows)
    assert x.get().tolist() == [6] * 32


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
    x, expected = cupy.asarray(np.arange(3 * n, dtype=np.int32)), np.arange(3 * n, dtype=np.int32)
    for target in 2 * n, n, 0, 0, 4, 4, n - 4, n, 2 * n:
        out = x[target : target + n]
        assert increment(x[:n], out=out) is out
        expected[target : target + n] = expected[:n] + 1
    assert_same_bits(x.get(), expected)


def test_threads_repeat_one_launch_with_their_own_arguments(cupy):
    function, xs = ws.elementwise(lambda v, k: v * k), [cupy.asarray(np.full(99, i)) for i in range(200)]
    outs = [cupy.zeros_like(x) for x in xs]
    function(xs[0], 0, out=outs[0])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: function(xs[i], i, out=outs[i]), range(200)))
    assert [out.get().tolist() for out in outs] == [[i * i] * 99 for i in range(200)]


def test_a_function_that_takes_any_number_of_arguments(cupy, full_calls):
    function, x = ws.elementwise(lambda first, *rest: sum(rest, first)), cupy.asarray(np.arange(5))
    results = [
        function(x, *rest).get() for rest in [(), (x,), (x, 1), (), (cupy.asarray(np.arange(1, 6)),), (x, 2)]
    ]
    assert [int(result[4]) for result in results] == [4, 8, 9, 4, 9, 10]
    assert len(full_calls) == 3
    y = cupy.zeros_like(x)
    assert function(x, out=y) is y and y.tolist() == [0, 1, 2, 3, 4]  # It must not replay `function(x, y)`.


def test_keywords_and_defaults(cupy, full_calls):
    def formula(x, /, scale=2, *, shift, power: ws.Const = 1):
        return x * scale * power + shift

    function, x = ws.elementwise(formula), np.arange(5)
    for forms in range(3):
        calls = [{"shift": forms}, {"shift": 1, "scale": forms}, {"scale": 1, "shift": forms}]
        for options in *calls, {"shift": forms, "power": 3}, {"shift": forms, "power": 4}:
            assert_same_bits(function(cupy.asarray(x), **options).get(), formula(x, **options))
    assert len(full_calls) == 5


def test_tuples_and_constants_of_every_form(cupy, full_calls):
    def formula(x, form: ws.Const):
        return x + zlib.crc32(repr(form).encode())

    function, x = ws.elementwise(formula), np.arange(5)
    forms = [
        1,
        True,
        1.0,
        "1",
        None,
        (),
        (1,),
        (True,),
        (1, 1),
        ((1,), 1),
        (1, (1,)),
        ((1, 1),),
        ((), (1, 1)),
    ]
    for form in forms * 2:
        assert_same_bits(function(cupy.asarray(x), form).get(), formula(x, form))
    assert len(full_calls) == len(forms)

    longest = (1,) * (fingerprints.MAX_ARGUMENTS - 2)
    for form, calls in (longest, 1), ((*longest, 1), 2):
        full_calls.clear()
        for _ in range(2):
            assert_same_bits(function(cupy.asarray(x), form).get(), formula(x, form))
        assert len(full_calls) == calls


def test_an_operation_pickles_without_its_replays(cupy):
    cloudpickle = pytest.importorskip("cloudpickle")
    doubled = replayed_operation(lambda x: kernels.multiply(x, 2))
    size = len(cloudpickle.dumps(doubled))
    for _ in range(3):
        doubled(cupy.asarray(np.arange(3)))
    assert len(sent := cloudpickle.dumps(doubled)) == size
    assert cloudpickle.loads(sent)(cupy.asarray(np.arange(3))).tolist() == [0, 2, 4]


def test_a_keyword_that_is_no_name(cupy):
    @replayed_operation
    def scaled(x, **factors):
        return kernels.multiply(x, factors.get("x0): pass  # {v}", 3))

    for factors, wanted in [({"x0): pass  # {v}": 2}, [0, 2]), ({"other": 2}, [0, 3])] * 3:
        assert scaled(cupy.asarray(np.arange(2)), **factors).tolist() == wanted


def test_a_default_array_that_was_also_an_argument(cupy):
    base, other = cupy.asarray(np.arange(5.0)), cupy.asarray(np.full(5, 9.0))
    from_base = ws.elementwise(lambda x, origin=base: x - origin)
    assert [from_base(x).tolist() for x in (base, base, other)] == [[0] * 5, [0] * 5, [9, 8, 7, 6, 5]]


def test_one_array_twice_and_then_two(cupy):
    function, (a, b) = ws.elementwise(lambda x, y: x - y), cupy.asarray(np.array([[5, 7], [1, 2]]))
    results = [function(x, y).tolist() for x, y in [(a, a), (a, b), (b, b), (b, a)]]
    assert results == [[0, 0], [4, 5], [0, 0], [-4, -5]]


def test_an_empty_array_and_one_that_was_not_given(cupy):
    table = cupy.asarray(np.arange(3))

    @ws.kernel
    def total(x, out, more=table):
        out[0] = Simd[x.dtype, 4].load(x).reduce_sum() + more[2]

    for _ in range(3):
        total[1](table[:0], out := cupy.zeros(1, np.int64))
        assert out.tolist() == [2]


def _halves(*shapes):
    return [(shape, BF16) for shape in shapes]


# Between them these take scratch memory, zeroed or not, views at offsets, tensor maps and several launches.
OPERATIONS = {
    "softmax": (kernels.softmax, [(3, 100)]),
    "long softmax": (kernels.softmax, [(1, 33_000)]),
    "softmax down": (lambda x: kernels.softmax(x, 0), [(40, 30)]),
    "transposed add": (lambda x: kernels.add(x.T, 0.5), [(5, 7)]),
    "sum": (kernels.sum, [(300_001,)]),
    "cumsum": (kernels.cumsum, [(20_001,)]),
    "sort": (kernels.sort, [(1, 1500)]),
    "topk": (lambda x: kernels.topk(x, 3), [(5, 70)]),
    "layer_norm": (kernels.layer_norm, [(5, 70), (70,), (70,)]),
    "linear": (lambda x, w, b: kernels.linear(x, w, b, "relu"), [(33, 40), (40, 35), (35,)]),
    "linear in tiles": (lambda x, w, b: kernels.linear(x, w, b, "relu"), [(2051, 8), (8, 12), (12,)]),
    "matmul by TMA": (lambda a, b: kernels.matmul(a[8:], b), _halves((72, 64), (64, 40))),
    "matmul in spans": (kernels.matmul, [(1, 33_000), (33_000, 1)]),
    "out=": (lambda x, y: kernels.softmax(x, out=y[:, 1:]), [(3, 9), (3, 10)]),
    "in place": (lambda x: kernels.cumsum(x, 1, out=x), [(3, 9)]),
}


def _on_host(result):
    parts = result if isinstance(result, tuple) else [result]
    return [Tensor(x).numpy() for x in parts]


@pytest.mark.parametrize("kind", ["cupy", "Tensor", "torch"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_whole_operation_is_replayed(name, kind, cupy, full_calls):
    function, shapes = OPERATIONS[name]
    shapes = [x if isinstance(x[0], tuple) else (x, np.float32) for x in shapes]

    def moved(x):
        if kind == "torch":
            torch = pytest.importorskip("torch")
            return torch.from_numpy(x.view(f"i{x.itemsize}")).view(getattr(torch, x.dtype.name)).cuda()
        return cupy.asarray(x) if kind == "cupy" else Tensor(x).to("cuda")

    inputs = [[(normal(*x) * (turn + 1)).astype(x[1]) for x in shapes] for turn in range(4)]
    given = [list(map(moved, arrays)) for arrays in inputs]  # all alive, so that no address repeats
    results = [function(*arrays) for arrays in given[:2]]
    full_calls.clear()
    results += [function(*arrays) for arrays in given[2:]]
    assert not full_calls
    assert len({type(result) for result in results}) == 1
    for result, arrays in zip(results, inputs, strict=True):
        for ours, expected in zip(_on_host(result), _on_host(function(*arrays)), strict=True):
            assert_same_bits(ours, expected)


def test_an_operation_whose_number_keeps_changing(cupy, full_calls):
    x = cupy.asarray(np.arange(7, dtype=np.float32))
    results = [kernels.multiply(x, k) for k in (0.0, -0.0, 1.5, 2.5, 3.5)]
    assert len(full_calls) <= 1
    for k, result in zip((0.0, -0.0, 1.5, 2.5, 3.5), results, strict=True):
        assert_same_bits(result.get(), x.get() * k)


def test_an_operation_whose_out_comes_to_overlap(cupy):
    x = np.arange(300, dtype=np.int64)
    on_gpu = cupy.asarray(x)
    for start in 200, 200, 200, 2, 2, 2, 200:
        for memory in x, on_gpu:
            kernels.cumsum(memory[:100], out=memory[start : start + 100])
    assert_same_bits(on_gpu.get(), x)


def test_an_operation_whose_epilogue_changes(cupy):
    def epilogue(total):
        return total + shift

    a = cupy.asarray(np.ones((3, 3), np.float32))
    for shift in 1, 1, 1, 1, 2, 2:
        assert kernels.matmul(a, a, epilogue=epilogue).get()[0, 0] == 3 + shift


def test_a_result_whose_size_depends_on_the_data(cupy):
    x = cupy.asarray(np.arange(9))
    for count in 2, 3, 4, 5:
        assert kernels.compress(cupy.asarray(np.arange(9) < count), x).tolist() == [*range(count)]
        assert len(kernels.bincount(cupy.asarray(np.array([count])))) == count + 1


increment = ws.elementwise(lambda x: x + 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: increment(Tensor(x.tolist()).to(Tensor(x).device).array),
        lambda x: increment(x)[1:],
        lambda x: increment(x)[::-1][::-1][:4],
        lambda x: (increment(x), len(x))[0][:2],
        lambda x: operation(lambda y: increment(y[: int(y[0]) + 1]))(x),
    ],
)
def test_what_cannot_be_replayed_is_run(function, cupy):
    replayed, inputs = replayed_operation(function), [np.arange(5) + turn for turn in range(4)]
    assert [replayed(cupy.asarray(x)).tolist() for x in inputs] == [function(x).tolist() for x in inputs]


def test_a_replay_frees_its_scratch_as_it_goes_and_keeps_no_argument(cupy):
    @replayed_operation
    def chain(x):
        for _ in range(20):
            x = increment(x, out=empty(x, x.shape, x.dtype))
        return x

    for _ in range(3):
        x, pool = cupy.zeros(1024, np.int32), cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            assert chain(x).tolist() == [20] * 1024
        assert pool.total_bytes() == 2 * x.nbytes
        argument, x = weakref.ref(x), None
        assert argument() is None


def test_a_replay_keeps_its_kernels_when_their_traces_are_dropped(cupy, monkeypatch):
    loaded, load = [], LoadedKernel.__init__
    monkeypatch.setattr(
        LoadedKernel, "__init__", lambda *args: loaded.append(weakref.ref(args[0])) or load(*args)
    )
    double = ws.elementwise(lambda x: 2 * x)
    function, x = replayed_operation(lambda x: double(x)), cupy.asarray(np.arange(3))
    function(x)
    double._traces.clear()
    gc.collect()
    assert loaded[0]() is not None
    assert function(x).tolist() == [0, 2, 4] and len(loaded) == 1
