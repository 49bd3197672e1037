"""What a call of `ws.vjp(f)` takes and returns, and how it sums the gradients of broadcast arguments."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import warpsimd as ws
from tests.derivatives.support import check_by_differences, drawn, relaid, spread_by
from warpsimd import CompileError, Simd, f32, f64
from warpsimd.launch.backward import gradients, sums


@ws.jit
def layer_norm(x, weight, bias, eps=1e-5):
    centred = x - x.reduce_sum() / x.LEN
    return centred * ((centred * centred).reduce_sum() / x.LEN + eps).rsqrt() * weight + bias


@ws.elementwise
def scaled(x, scale, shift):
    return x * scale + shift * shift


def summed_to(x, shape):
    x = x.sum(tuple(range(x.ndim - len(shape))))
    return x.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


@pytest.mark.parametrize(
    "shapes",
    [
        [(37, 5), (5,), (5,)],
        [(3, 21, 33), (3, 1, 33), (1, 33)],
        [(9, 2, 300), (2, 300), (9, 1, 300)],
        [(19, 1100), (1100,), (19, 1100)],
        [(1, 7), (11, 7), (7,)],
        [(1, 1, 7), (7,), (1, 7)],
    ],
    ids=str,
)
def test_weights_of_rows(backend, shapes):
    check_by_differences(layer_norm, *drawn(*shapes), directions=2)


@pytest.mark.parametrize("plan", [(128, 4, 1, False), (128, 2, 2, False), (128, 2, 1, True)], ids=str)
def test_weights_of_rows_that_are_spread(backend, monkeypatch, plan):
    spread_by(monkeypatch, *plan)
    check_by_differences(ws.jit(layer_norm.__wrapped__), *drawn((11, 2501), 2501, 2501), directions=1)


@pytest.mark.parametrize("rows", [(50,), (3, 17)])
@pytest.mark.parametrize("width", [3, 700])
def test_scalars_and_matrices_of_rows(backend, rows, width):
    @ws.jit
    def function(x, temperature: f64, per_row: f64, m: Simd[f64, (2, 3)]):
        return (x / temperature).sin() * per_row, m * x[0]

    check_by_differences(function, *drawn((*rows, width), (), rows[-1:], (2, 3), low=0.5), directions=1)


SHAPES = [
    [(37, 300), (300,), (37, 1)],
    [(5000,), (), (1,)],
    [(3, 700), (3, 1), ()],
    [(50, 3), (50, 1), (3,)],
    [(9, 3, 5, 7), (3, 1, 1), (9, 1, 5, 1)],
    [(41, 1), (1, 67), (41, 67)],
    [(2, 2, 2), (2,), (1, 1, 1)],
    [(), (), ()],
    [(0, 5), (5,), ()],
    [(4, 0), (4, 1), (0,)],
]


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_broadcast_elements(backend, shapes):
    g, x, scale, shift = drawn(np.broadcast_shapes(*shapes), *shapes)
    whole = g * scale, g * x, g * 2 * shift
    for found, full, shape in zip(ws.vjp(scaled)(g, x, scale, shift), whole, shapes, strict=True):
        assert found.shape == shape
        np.testing.assert_allclose(found, summed_to(full, shape), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_sums_have_the_same_bits_for_any_strides_and_any_wrt(backend, seed):
    rng = np.random.default_rng(seed)
    shape = [int(x) for x in rng.permutation([rng.integers(40, 400), *rng.integers(1, 20, seed % 3)])]
    shapes = [[size if rng.random() < 0.5 else 1 for size in shape][rng.integers(2) :] for _ in range(2)]
    args = drawn(shape, shape, *shapes, seed=seed, dtype=np.float32)
    with ws.backend("emulator"):
        expected = ws.vjp(scaled)(*args)
    np.testing.assert_allclose(expected[1], summed_to(args[0] * args[1].astype(float), shapes[0]), atol=1e-3)
    for found, wanted in zip(ws.vjp(scaled)(*(relaid(x, rng) for x in args)), expected, strict=True):
        assert found.tobytes() == wanted.tobytes()
    assert ws.vjp(scaled, "shift")(*args)[2].tobytes() == expected[2].tobytes()


@pytest.mark.parametrize("shape", [(1203, 3), (9001, 1), (70, 9)], ids=str)
def test_many_partial_sums_take_several_short_passes(backend, monkeypatch, shape):
    monkeypatch.setattr(sums, "TILES", [(2, 16), (4, 8), (8, 1)])
    g, x, scale = drawn(shape, shape, shape[1:])
    np.testing.assert_allclose(ws.vjp(scaled, "scale")(g, x, scale, 0)[1], (g * x).sum(0), rtol=1e-9)


def test_halves_are_summed_in_f32(backend):
    ones, weight = np.ones((3001, 5), ml_dtypes.bfloat16), np.ones(5, ml_dtypes.bfloat16)
    gradient = ws.vjp(ws.jit(lambda x, weight: x * weight), "weight")(ones, ones, weight)[1]
    assert (gradient.dtype, gradient.tolist()) == (weight.dtype, [3008] * 5)  # It is the nearest to 3001.


def test_padding_adds_nothing_to_a_sum(backend):
    x = np.arange(1.0, 302)
    gradient = ws.vjp(ws.elementwise(lambda x, t: t / x + t), "t")(1, x, np.array(2.0))[1]
    np.testing.assert_allclose(gradient, (1 / x + 1).sum())


@pytest.mark.parametrize("shapes", [[(3, 37, 70), (70,)], [(5, 1, 301), (5, 1, 1)], [(7, 3), (3,)]], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_draws_repeat_those_of_the_forward_call(backend, shapes, order):
    x, weight = (np.asarray(x, order=order) for x in drawn(*shapes))
    dropout = ws.elementwise(lambda x, w: (ws.random.uniform(5, ws.element_id()) < 0.5).select(0, x * w))
    drop_rows = ws.jit(lambda x, w: x * w[0] if ws.random.uniform(5, ws.row_id()) < 0.5 else x)
    check_by_differences(dropout, x, weight, directions=1)
    check_by_differences(drop_rows, x, weight.reshape(-1), directions=1)


@pytest.mark.parametrize(("parallel", "steps"), [(500, 40), (10_000, 8), (10**6, 4)])
def test_no_array_has_the_full_size_unless_it_is_asked_for(monkeypatch, parallel, steps):
    monkeypatch.setattr(sums, "PARALLEL_ELEMENTS", parallel)
    sizes, empty = [], sums.empty
    for module in (sums, gradients):
        monkeypatch.setattr(module, "empty", lambda *x: sizes.append(np.prod(x[0])) or empty(*x))
    monkeypatch.setattr(gradients, "empty_in_order", None)
    x, weight = drawn((400, 50), 50)
    dx, of_weight, of_bias, of_eps = ws.vjp(layer_norm, ["weight"])(x, x, weight, weight)
    assert (dx, of_weight.shape, of_bias, of_eps) == (None, (50,), None, None)
    assert max(sizes) <= x.size / steps


def test_entries_follow_the_parameters(backend):
    @ws.jit
    def function(x, label: int, *others, scale=2.0, flag=True, **named):
        return x.reduce_argmax(), x[label] * scale * others[1], others[0] * named["z"]

    x, a, z, labels = *drawn((4, 3), (4, 3), 3), np.array([0, 2, 1, 1])
    found = ws.vjp(function)(np.ones(4), np.ones((4, 3)), x, labels, a, 3.0, z=z, scale=0.5)
    assert [x is None for x in found] == [False, True, False, True, True, True, False]
    assert found[0].tolist() == (1.5 * np.eye(3)[labels]).tolist()
    np.testing.assert_allclose(found[-1], a.sum(0))
    for wrt in ["others", "z"], ["others[0]", "named"]:
        found = ws.vjp(function, wrt)(None, 1, x, labels, a, 3.0, z=z)
        assert [x is None for x in found] == [True, True, False, True, True, True, False]


def test_the_number_of_gradients_is_found_beside_defaults(backend):
    backward = ws.vjp(ws.elementwise(lambda x, y=2.0, z=3.0: (x * y, x * z)))
    x = np.ones(2)
    assert backward(x, 10 * x, x)[0].tolist() == [32, 32]
    assert backward(x, 10 * x, x, 5.0)[0].tolist() == [35, 35]


def test_an_expanded_argument_gets_a_gradient_for_each_element(backend):
    g, x, scale = drawn((4, 3), (4, 3), 3)
    np.testing.assert_array_equal(ws.vjp(scaled)(g, x, np.broadcast_to(scale, (4, 3)), 0)[1], g * x)


def test_a_gradient_has_the_memory_order_of_the_result(backend):
    g, x = drawn((40, 50), (50, 40))
    dx = ws.vjp(scaled)(g, x.T, 2, 0)[0]
    assert dx.flags.f_contiguous
    np.testing.assert_array_equal(dx, 2 * g)


def test_vectors_give_vectors(backend):
    x = Simd[f32, 3].from_array([1, 2, 3])
    (gradient,) = ws.vjp(ws.jit(lambda x: (x * x).reduce_sum()))(f32(2), x)
    assert (type(gradient), gradient.to_array().tolist()) == (type(x), [4, 8, 12])


def test_captured_state_is_followed(backend):
    factor = [2.0]
    backward = ws.vjp(ws.elementwise(lambda x: x * factor[0]))
    for factor[0] in 2.0, 3.0, 2.0:
        assert backward(1, np.ones(2))[0].tolist() == factor * 2


def test_it_pickles():
    backward = pickle.loads(pickle.dumps(ws.vjp(scaled, "x")))
    assert backward(1, np.ones(2), np.full(2, 3.0), 0)[0].tolist() == [3, 3]


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ws.vjp(lambda x: x), TypeError, "ws.jit or ws.elementwise"),
        (lambda: ws.vjp(scaled, "y"), ValueError, r"names 'y'.*\['x', 'scale', 'shift'\]"),
        (lambda: ws.vjp(scaled, "x[0]"), ValueError, r"names 'x\[0\]'"),
        (lambda: ws.vjp(scaled, [0]), ValueError, "names 0"),
        (lambda: ws.vjp(scaled, 0), TypeError, "names of parameters"),
        (lambda: ws.vjp(scaled)(X, X, X), TypeError, r"a gradient for each .* \(x, scale, shift\)"),
        (lambda: ws.vjp(scaled)(X, X, X, X, X), TypeError, "1 such result.*2 gradient"),
        (lambda: ws.vjp(ws.jit(lambda x, y=1: (x, x.sin())))(X, X, X > 0), AttributeError, "Mask.*sin"),
        (lambda: ws.vjp(scaled)(X[0], X, X, X), ValueError, r"gradient 0 has shape \(3,\).*\(2, 3\)"),
        (lambda: ws.vjp(scaled)(X.astype(float), X, X, X), TypeError, "gradient 0 holds f64.*f32"),
        (lambda: ws.vjp(scaled)("g", X, X, X), TypeError, "not str"),
        (lambda: ws.vjp(scaled)(X, X, X, X, out=X), TypeError, "no out="),
        (lambda: ws.vjp(scaled)(X, X, X.T, X), ValueError, "do not broadcast"),
        (lambda: ws.vjp(ws.elementwise(lambda x: x > 0))(X, X), TypeError, "no floating-point result"),
        (lambda: ws.jit(lambda x: ws.vjp(scaled)(x, x, x, x))(X), CompileError, "inside"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.gpu
def test_one_replay_serves_other_numbers_of_rows(cupy, full_calls):
    backward = ws.vjp(layer_norm)
    for rows in (1100, 1250, 1401):
        arguments = drawn((rows, 40), (rows, 40), 40, 40, dtype=np.float32)
        full_calls.clear()
        found = backward(*map(cupy.asarray, arguments))
        assert bool(full_calls) == (rows == 1100)
        for x, expected in zip(found[:3], backward(*arguments), strict=False):
            assert x.get().tobytes() == expected.tobytes()
