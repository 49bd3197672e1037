"""Ops with no backward written, against torch's own."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import warpsimd as ws
from tests.torch.support import assert_agree, assert_close, compiled, custom_op, torch
from warpsimd import CompileError, Simd, f32, f64
from warpsimd.torch.states import MAX_STATES

F = torch.nn.functional


@custom_op
@ws.jit
def layer_norm(x, weight, bias, eps=1e-5):
    values = x.cast(f64 if x.dtype == f64 else f32)
    centred = values - values.reduce_sum() / x.LEN
    normed = centred * ((centred * centred).reduce_sum() / x.LEN + eps).rsqrt()
    return normed.mul_add(weight.cast(normed.dtype), bias.cast(normed.dtype)).cast(x.dtype)


@custom_op
@ws.elementwise
def swiglu(gate, up):
    return gate * gate.sigmoid() * up


@custom_op
@ws.jit
def cross_entropy(x, label: int):
    top = x.reduce_max()
    return (x - top).exp().reduce_sum().ln() + top - x[label]


def torch_layer_norm(x, weight, bias, eps=1e-5):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


def torch_swiglu(gate, up):
    return F.silu(gate) * up


def test_the_layers_of_a_model(run, randn, device):
    norm, gate, loss = run(layer_norm), run(swiglu), run(cross_entropy)
    for rows in (13, 70):
        x, labels = randn(rows, 37), torch.randint(37, (rows,), device=device)
        assert_agree(norm, torch_layer_norm, randn(3, rows, 37), randn(37), bias=randn(37), eps=0.5)
        assert_agree(gate, torch_swiglu, x, randn(rows, 37))
        assert_agree(loss, lambda *args: F.cross_entropy(*args, reduction="none"), x, labels)


def test_halves(randn):
    args = [randn(*shape, dtype=torch.bfloat16) for shape in [(301, 70), (70,), (70,)]]
    wide = [x.detach().double().requires_grad_() for x in args]
    seed = randn(301, 70, dtype=torch.bfloat16, requires_grad=False)
    found = torch.autograd.grad(layer_norm(*args), args, seed)
    expected = torch.autograd.grad(torch_layer_norm(*wide), wide, seed.double())
    assert_close([x.double() for x in found], [*expected], rtol=2**-8, atol=1e-5)


@pytest.mark.parametrize("shape", [(5, 7), (7,), (5, 1), (), (3, 1, 1), (1, 1, 7)], ids=str)
def test_broadcast_and_transposed_arguments(run, randn, shape):
    assert_agree(run(swiglu), torch_swiglu, randn(7, 5).T, randn(*shape))
    assert_agree(
        run(swiglu), torch_swiglu, randn(*shape), randn(7, 5, requires_grad=False).T if shape else 2.0
    )


def test_the_fake_of_the_backward_has_its_strides(randn):
    assert set(swiglu.opcheck(randn(7, 5).T, randn(1, 1, 7)).values()) == {"SUCCESS"}
    assert_agree(
        compiled(swiglu, "inductor"),
        torch_swiglu,
        randn(2, 7, 5).permute(2, 0, 1),
        randn(7, 1, 5).permute(2, 1, 0),
    )


def test_only_the_arguments_are_saved(randn):
    saved, args = [], (randn(5, 7), randn(7), randn(7))
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.data_ptr()) or x, lambda x: x):
        layer_norm(*args)
    assert saved == [x.data_ptr() for x in args]


def test_a_result_that_is_not_used_adds_nothing(run, randn):
    op = custom_op(ws.jit(lambda x: (x.reduce_argmax(), (-abs(x)).sqrt(), x * 3)))
    x = randn(4, 3)
    run(lambda x: op(x)[2].sum())(x).backward()
    assert_close(x.grad, torch.full_like(x, 3))


def test_constants_defaults_and_several_arguments(run, randn):
    @custom_op
    @ws.jit
    def op(m: Simd[f64, (2, 3)], *scales: float, powers=(1.0, 2.0), count: ws.Const[int] = 1, negate=False):
        return (
            sum(m * scale * power for scale, power in zip(scales, powers, strict=True)) ** count
            * (-1) ** negate
        )

    def expected(m, a, b):
        return -((m * a[:, None, None] + m * b * 2) ** 3)

    assert_agree(
        run(lambda *args: op(*args, negate=True, count=3)), expected, randn(4, 2, 3), randn(4), randn()
    )


def test_a_view_is_refused_only_if_it_needs_a_gradient(run, randn):
    @custom_op
    @ws.elementwise
    def op(x, table: ws.View):
        return x * table[1]

    assert_agree(run(op), lambda x, table: x * table[1], randn(5), randn(3, requires_grad=False))
    result = run(op)(randn(5), randn(3))
    with pytest.raises(CompileError, match=r"ws.View.*detach\(\)"):
        result.sum().backward()


def test_an_explicit_backward_wins(randn):
    x = randn(5)
    custom_op(ws.elementwise(lambda x: x * 2), backward=ws.elementwise(lambda grad: grad * 7))(
        x
    ).sum().backward()
    assert x.grad.tolist() == [7] * 5


def test_state_that_changes_before_the_backward_is_an_error(run, randn):
    factor, x = [2.0], randn(5)
    op = custom_op(ws.elementwise(lambda x: x * factor[0]))
    function = run(op)
    for value in (2.0, 3.0):
        factor[0] = value
        assert torch.autograd.grad(function(x).sum(), x)[0].tolist() == [value] * 5
    result = function(x)
    factor[0] = 2.0
    with pytest.raises(RuntimeError, match=r"factor.* has changed since"):
        result.sum().backward()


def test_each_backward_needs_the_state_of_its_own_call(run, randn):
    factor, x = [2.0], randn(5)
    op = custom_op(ws.elementwise(lambda x: x * factor[0]))
    function = run(op)
    first = function(x)
    factor[0] = 3.0
    second = function(x)
    factor[0] = 4.0
    with torch.no_grad():
        op(x)
    for result, value, other in (first, 2.0, 3.0), (second, 3.0, 4.0):
        factor[0] = other
        with pytest.raises(RuntimeError, match=r"factor.* has changed"):
            result.sum().backward(retain_graph=True)
        factor[0] = value
        assert torch.autograd.grad(result.sum(), x)[0].tolist() == [value] * 5


def test_a_graph_whose_state_is_forgotten_is_an_error(randn):
    factor, x = [2.0], randn(5)
    function = compiled(custom_op(ws.elementwise(lambda x: x * factor[0])))
    results = [function(x) for factor[0] in [2.0, 3.0] * MAX_STATES]
    assert torch.autograd.grad(results[-1].sum(), x)[0].tolist() == [3] * 5
    with pytest.raises(RuntimeError, match="Python state has changed"):
        results[0].sum().backward()


def test_threads_whose_nodes_have_equal_numbers(randn):
    factor, x, results = [2.0], randn(5), []
    op = custom_op(ws.elementwise(lambda x: x * factor[0]))
    for factor[0] in 2.0, 3.0:
        with ThreadPoolExecutor(1) as pool:
            results.append(pool.submit(op, x).result())
    assert torch.autograd.grad(results[1].sum(), x)[0].tolist() == [3] * 5
    with pytest.raises(RuntimeError, match=r"factor.* has changed"):
        results[0].sum().backward()


def test_a_second_derivative_is_refused(randn):
    x = randn(5)
    (slope,) = torch.autograd.grad(swiglu(x, x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match=r"swiglu_backward\(\) has no backward"):
        slope.sum().backward()


def test_vjp_takes_and_returns_tensors(randn):
    g, x = randn(5, 7, requires_grad=False), randn(5, 7, requires_grad=False)
    dx, of_scale = ws.vjp(ws.elementwise(lambda x, scale: x * scale))(g, x, x[0])
    assert_close((dx, of_scale), (g * x[0], (g * x).sum(0)))
