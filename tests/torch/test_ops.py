"""`custom_op` under autograd and torch.compile, against torch's own ops."""

import copy
import io
import pickle

import pytest

import warpsimd as ws
from tests.torch.support import (
    accumulate,
    add_rows,
    assert_agree,
    compiled,
    gelu,
    matmul,
    product,
    softmax,
    summary,
    torch_product,
)
from warpsimd import f32, kernels

torch = pytest.importorskip("torch")
custom_op, assert_close, F = ws.torch.custom_op, torch.testing.assert_close, torch.nn.functional


@pytest.mark.parametrize("decorator", [ws.jit, ws.elementwise])
def test_a_traced_backward_returns_0_for_an_argument_with_no_gradient(decorator, run, randn):
    backward = decorator(lambda grad, keep: (0, keep.select(grad, 0)))
    masked = custom_op(decorator(lambda keep, x: keep.select(x, 0)), backward=backward)
    assert_agree(run(masked), lambda keep, x: x * keep, randn(3, 37) > 0, randn(3, 37))


def test_a_jit_function_at_new_sizes(run, randn):
    ours = run(softmax)
    for shape in (5, 37), (9, 37), (1, 37), (0, 37), (3, 11), (2, 3, 11), (11,):
        assert_agree(ours, lambda x: x.softmax(-1), randn(*shape))


def test_one_graph_serves_every_batch_size(randn):
    graphs = []
    ours = compiled(
        lambda x, b: product(softmax(x), b, x.shape[0]).sum(0),
        lambda graph, inputs: graphs.append(graph) or graph,
        dynamic=True,
    )
    for rows in 5, 8, 131:
        assert_agree(ours, lambda x, b: (x.softmax(-1) * b * len(x)).sum(0), randn(rows, 37), randn(37))
    assert len(graphs) == 1


@pytest.mark.parametrize("shapes", [[(5, 7), (7,)], [(5, 1), (3, 1, 7)], [(), (5, 7)], [(), ()]], ids=str)
def test_gradients_are_summed_over_broadcast_axes(run, randn, shapes):
    assert_agree(run(product), torch_product, *(randn(*shape) for shape in shapes))


def test_numbers_keywords_and_inputs_that_need_no_gradient(run, randn):
    ours, a, b = run(product), randn(5, 7), randn(7)
    assert_agree(ours, torch_product, a, 3)
    assert_agree(ours, torch_product, -0.5, b)
    assert_agree(ours, torch_product, a.detach(), b, 2)
    for scale in 0.25, 1.5:
        assert_agree(ours, torch_product, scale=scale, b=b, a=a)
    assert not ours(a.detach(), b.detach()).requires_grad


def test_constants_choose_the_results(run, randn):
    @custom_op
    @ws.jit
    def head(row, count: ws.Const, T=f32, *, with_sum=False):
        part = row.resize(count, 0).cast(T)
        return (part, row.reduce_sum()) if with_sum else part

    ours, x = run(lambda *args, **kwargs: head(*args, **kwargs)), randn(5, 7, requires_grad=False)
    for count in 2, 3:
        assert_close(ours(x, count), x[:, :count].float())
    assert_close(ours(x, 4, with_sum=True), (x[:, :4].float(), x.sum(-1)))
    assert_close(head(x, 2, ws.f16), x[:, :2].half())

    @custom_op
    @ws.elementwise
    def quantize(v, bits: ws.Const, bounds):
        return v.simd_clamp(*bounds).cast({8: ws.i8, 16: ws.i16}[bits])

    ours = run(quantize)
    assert_close(ours(9 * x, 8, (-2.5, 7)), (9 * x).clamp(-2.5, 7).char())
    assert_close(ours(9 * x, 16, (-3.5, 4)), (9 * x).clamp(-3.5, 4).short())


def test_a_shape_as_an_argument(run, randn):
    over_size = custom_op(ws.elementwise(lambda v, shape: v / (shape[0] * shape[1])))
    fold = custom_op(lambda x, shape: x.reshape(shape), fake=lambda x, shape: x.new_empty(shape))
    ours = run(lambda x: fold(over_size(x, x.shape), x.shape[::-1]))
    for rows in 5, 9:
        x = randn(rows, 7, requires_grad=False)
        assert_close(ours(x), x.reshape(7, rows) / x.numel())


def test_a_tuple_with_scalars_and_integers(run, randn):
    assert_agree(run(summary), lambda x: (*x.max(-1), x * x), randn(7, 7))
    assert_agree(run(lambda x: summary(x)[0]), lambda x: x.amax(-1), randn(3, 5, 9))


def test_a_tuple_of_one_stays_a_tuple(run, randn):
    x = randn(5, requires_grad=False)
    result = run(custom_op(ws.elementwise(lambda v: (-v,))))(x)
    assert type(result) is tuple
    assert_close(result, (-x,))


def test_host_functions_and_their_backwards(run, randn):
    assert_agree(run(gelu), F.gelu, randn(7, 5).T)
    assert_agree(run(gelu), F.gelu, randn(3, 5), approximate="tanh")
    ours = run(matmul)
    for rows in 5, 9:
        a, b = randn(rows, 7, dtype=torch.float32), randn(7, 3, dtype=torch.float32)
        assert_agree(ours, torch.matmul, a, b)


def test_a_host_backward_may_return_its_argument_or_none(run, randn):
    add = custom_op(
        lambda a, b, c: kernels.add(a, b),
        backward=lambda grad: (grad, grad, None),
        fake=lambda a, b, c: a + b,
    )
    for other in randn(5, 7), randn(7, dtype=torch.float32), randn():
        assert_agree(run(add), lambda a, b, c: a + b + 0 * c.sum(), randn(5, 7), other, randn(3))


def test_a_host_functions_results_never_share_memory(run, randn):
    views = custom_op(lambda x: (x, x[1:], kernels.contiguous(x)), fake=lambda x: (x, x[1:], x))
    x = randn(5, 7, requires_grad=False)
    results, before = run(views)(x), x.clone()
    x.zero_()
    assert_close(results, (before, before[1:], before))


def test_bf16(run, randn):
    a, b = (randn(*shape, dtype=torch.bfloat16) for shape in [(5, 37), (37,)])
    assert_agree(run(product), torch_product, a, b)
    assert_agree(run(gelu), F.gelu, a, tolerance=0.02)


def test_strided_inputs_and_expanded_gradients(run, randn):
    x = randn(9, 14)
    for view in (lambda y: y.T, lambda y: y[1:, ::2], lambda y: y[0].expand(3, 14)):
        assert_agree(run(softmax), lambda y: y.softmax(-1), view(x))
        assert_agree(run(lambda y: product(y, y).sum()), lambda y: (y * y).sum(), view(x))


def test_the_fakes_strides_are_the_real_ones(randn):
    x = randn(3, 5, 7, requires_grad=False)
    turned, thin = x.permute(2, 0, 1), x[:, :1].permute(2, 1, 0)
    calls = [(op, y) for op in (softmax, gelu) for y in (x, turned, thin, x[:, ::2])]
    calls += [
        (product, *pair)
        for pair in [
            (turned, 2),
            (turned[0], turned),
            (x[0].expand(3, 5, 7), x.mT.contiguous().mT),
            (thin, thin),
        ]
    ]
    calls += [(product, thin, x[0, :, :1]), (product, turned[0, 0].expand(7, 3, 5), turned)]
    for op, *args in calls:
        shells = [
            y.new_empty_strided(y.shape, y.stride(), device="meta") if torch.is_tensor(y) else y for y in args
        ]
        real, fake = op(*args).squeeze(), op(*shells).squeeze()
        assert (fake.shape, fake.stride(), fake.dtype) == (real.shape, real.stride(), real.dtype)
    assert product(turned, 2).stride() == turned.stride()


def test_only_what_the_backward_names_is_saved(randn):
    x, saved = randn(5, 7), []
    with torch.autograd.graph.saved_tensors_hooks(lambda y: saved.append(y.data_ptr()) or y, lambda y: y):
        result = softmax(x)
    assert saved == [result.data_ptr()]
    assert_agree(lambda y: product(y, 2).relu_(), lambda y: (2 * y).relu(), x)
    assert_agree(lambda y: gelu(y).relu_(), lambda y: F.gelu(y).relu(), x)


@pytest.mark.slow
def test_opcheck_and_gradcheck(randn):
    x, total = randn(3, 5), randn(3, 5, requires_grad=False)
    for op, *args in (
        (softmax, x.T),
        (product, x.T, randn(3), 1.5),
        (matmul, x, randn(5, 2)),
        (gelu, x, "tanh"),
    ):
        args = [y.detach().requires_grad_() if torch.is_tensor(y) else y for y in args]
        assert set(op.opcheck(*args).values()) == {"SUCCESS"}
        assert torch.autograd.gradcheck(op, args)
    assert set(summary.opcheck(x).values()) == {"SUCCESS"}
    assert set(accumulate.opcheck(total, x.detach(), times=2).values()) == {"SUCCESS"}


def test_a_backward_that_is_an_op_gives_second_derivatives(randn):
    slope = custom_op(
        ws.elementwise(lambda grad, x: 3 * x * x * grad),
        backward=ws.elementwise(lambda outer, grad, x: (3 * x * x * outer, 6 * x * grad * outer)),
    )
    cube = custom_op(ws.elementwise(lambda x: x * x * x), backward=slope)
    assert torch.autograd.gradgradcheck(cube, [randn(5)])
    assert_agree(compiled(cube), lambda x: x**3, randn(5))


def test_a_kernel_that_writes_in_place(run, randn):
    def step(total, x):
        before = total * 1
        accumulate(total[1:], x, times=3)
        return before + total

    ours = run(step)
    for rows in 5, 9:
        total, x = (randn(n, 37, requires_grad=False) for n in (rows + 1, rows))
        before = total.clone()
        after = before + F.pad(3 * x, (0, 0, 1, 0))
        assert_close((ours(total, x), total), (before + after, after))


def test_autograd_knows_of_writes(randn):
    x, total = randn(5, 7), randn(5, 7, requires_grad=False)
    loss = (x * total).sum()
    with pytest.raises(RuntimeError, match=r"accumulate\(\) writes in place"):
        accumulate(total, x)
    with torch.no_grad():
        accumulate(total, x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.slow
def test_inductor(randn):
    def ours(x, bias, total):
        accumulate(total, x.detach())
        return gelu(softmax(product((x + 1).T, bias, 0.5) * 2).T) + total

    def theirs(x, bias, total):
        return F.gelu(((x + 1).T * bias).softmax(-1).T) + total

    ours = compiled(ours, "inductor", dynamic=True)
    for columns in 5, 9:
        x, total = randn(7, columns), randn(7, columns, requires_grad=False)
        after = total + x.detach()
        assert_agree(ours, theirs, x, randn(7), total)
        assert_close(total, after)


def test_for_a_host_function_with_no_backward_only_the_backward_pass_fails(run, randn):
    @custom_op(fake=torch.empty_like)
    def halve(x):
        return kernels.divide(x, 2)

    x = randn(5)
    result = run(halve)(x)
    assert_close(result, x / 2)
    with pytest.raises(RuntimeError, match=r"halve\(\) has no backward: pass backward="):
        result.sum().backward()


def test_other_derivatives_are_refused(randn):
    x = randn(5, 7)
    with pytest.raises(RuntimeError, match="no forward-mode derivative"):
        torch.func.jvp(softmax, (x,), (x,))
    square = custom_op(
        ws.elementwise(lambda x: x * x), backward=lambda grad, x: kernels.multiply(grad, x + x)
    )
    (slope,) = torch.autograd.grad(square(x)[0, 0], x, create_graph=True)
    with pytest.raises(RuntimeError, match=r"_backward\(\) has no backward"):
        slope.sum().backward()


def test_a_traced_backward_gives_a_second_derivative(randn):
    def second_derivative(function, x):
        (slope,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    x = randn(5, 7)
    assert_close(second_derivative(softmax, x), second_derivative(lambda x: x.softmax(-1), x))


def test_export_and_vmap(randn):
    class Model(torch.nn.Module):
        def forward(self, x):
            return softmax(product(x, 2.5))

    x, other = (randn(rows, 7, requires_grad=False) for rows in (5, 9))
    exported = torch.export.export(Model(), (x,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    assert_close(exported.module()(other), (other * 2.5).softmax(-1))
    assert_close(torch.vmap(softmax, 1)(x), x.T.softmax(-1))


def test_ops_of_one_name_stay_apart(run, randn):
    def define(factor):
        @custom_op(backward=ws.elementwise(lambda grad: grad * factor))
        @ws.elementwise
        def scale(x):
            return x * factor

        return scale

    x, op = randn(5), define(2)
    first, model = op, run(lambda y: op(y))
    assert_agree(model, lambda y: 2 * y, x)
    op = define(3)  # as when a notebook's cell is run again
    assert_agree(model, lambda y: 3 * y, x)
    assert_agree(run(lambda y: first(y) * op(y)), lambda y: 6 * y * y, x)


def test_an_op_keeps_its_name_and_pickles():
    assert softmax.__name__ == "softmax"
    assert pickle.loads(pickle.dumps(softmax)) is softmax


def test_definitions_that_are_refused():
    def host(x): ...

    for message, define in {
        "add_rows needs a grid": lambda: custom_op(add_rows),
        "`function` must be a function, not str": lambda: custom_op("mine::op"),
        "`backward` must be a function": lambda: custom_op(host, fake=host, backward=1),
        "cannot be traced: pass fake=": lambda: custom_op(host),
        "takes no fake= or mutates=": lambda: custom_op(ws.jit(host), mutates="x"),
        "`y`, which is not a parameter of host": lambda: custom_op(host, mutates=["x", "y"]),
        "torch allows it no backward": lambda: custom_op(host, mutates="x", backward=host),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            define()


def test_calls_that_are_refused():
    x = torch.ones(3, 5)
    for message, call in {
        "`b` cannot be ndarray": lambda: product(x, x.numpy()),
        "`b` cannot be tuple": lambda: matmul(x, (x, x)),
        "`b` has dtype torch.complex64": lambda: product(x, x.cfloat()),
        "missing a required argument: 'b'": lambda: product(x),
        "needs a tensor": lambda: product(1, 2),
        "takes no out=": lambda: product(x, x, out=x),
        r"`a` \(3, 5\), `b` \(5, 3\) do not broadcast": lambda: product(x, x.T),
        "`total` is written to, so it must be a tensor": lambda: accumulate(1, x),
        "pass a fake= that does too, or return None": lambda: custom_op(lambda y: y, mutates="y")(x),
        "the fake of .* must return a tensor": lambda: custom_op(kernels.exp, fake=lambda y: y.shape)(x),
        "must return a tensor .* not ndarray": lambda: custom_op(lambda y: y.numpy(), fake=lambda y: y)(x),
        "float32, 2.* its fake gave .*float64, 2": lambda: custom_op(kernels.exp, fake=torch.Tensor.double)(
            x
        ),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize(
    ("message", "backward"),
    [
        (r"has \['grad', 'y'\]: .* among \['result', 'a', 'b'\]", lambda grad, y: grad),
        (r"so 1, but it has \[\]", lambda a, b: (a, b)),
        ("no gradient for `b`", lambda grad, b: b),
        ("returns 3 gradients", lambda grad, a: (a, a, a)),
        ("the gradient of `b` must be a tensor or None, not int", lambda grad, a: (a, 0)),
        (r"`a` has shape \(5, 5\), but its gradient has \(5,\)", lambda grad: (grad, grad)),
        ("one scalar for each row in `grad`", ws.jit(lambda grad, a, b: (grad * b, grad * a))),
    ],
)
def test_backwards_that_are_refused(message, backward):
    dot = custom_op(ws.jit(lambda a, b: (a * b).reduce_sum()), backward=backward)
    x = torch.ones(5, 5, requires_grad=True)
    with pytest.raises((TypeError, ValueError), match=message):
        dot(x, x).sum().backward()


def test_rebinding_may_change_the_types_of_the_results():
    op = custom_op(ws.elementwise(lambda v: v.cast(T)))
    for T, dtype in (f32, torch.float32), (ws.f64, torch.float64):  # noqa: B007
        assert op(torch.ones(3)).dtype == dtype


def test_a_graph_is_refused_once_its_rows_have_another_width(randn):
    count, x = 2, randn(3, 7)
    head = custom_op(
        ws.jit(lambda row: row.resize(count, 0)), backward=ws.jit(lambda grad, row: grad.resize(len(row), 0))
    )
    model = compiled(lambda y: head(y).mean())
    assert_agree(model, lambda y: y[:, :2].mean(), x)
    count = 4
    with pytest.raises(TypeError, match=r"torch\.compiler\.reset"):
        model(x)
    assert_agree(compiled(lambda y: head(y).mean()), lambda y: y[:, :4].mean(), x)


def scale_rows(row, by: float):
    return row * by


@pytest.mark.parametrize("shape", [(4,), (3,), ()])
def test_the_gradient_of_a_scalar_is_summed_over_its_row(run, randn, shape):
    def backward(grad, row, by: float):
        return grad * by, grad * row

    op = custom_op(ws.jit(scale_rows), backward=ws.jit(backward))
    assert_agree(run(op), lambda x, by: x * by[..., None], randn(*shape or (4,), 4), randn(*shape))


@pytest.mark.parametrize(
    ("function", "backward"),
    [
        (scale_rows, ws.jit(lambda grad, row, by: (grad * by, (grad * row).reduce_sum()))),
        (scale_rows, ws.elementwise(lambda grad, row, by: (grad * by, grad * row))),
        (lambda a, b: (a * b).reduce_sum(), ws.elementwise(lambda grad, a, b: (grad * b, grad * a))),
    ],
)
def test_scalars_do_not_pass_for_a_row_in_a_square_batch(function, backward):
    x = torch.ones(4, 4, requires_grad=True)
    with pytest.raises(TypeError, match="one scalar for each row"):
        custom_op(ws.jit(function), backward=backward)(x, x[0])


def test_an_op_that_has_been_called_goes_by_value():
    op = custom_op(ws.elementwise(lambda v: v * 2))
    result = op(x := torch.ones(2))
    assert_close(pickle.loads(pytest.importorskip("cloudpickle").dumps(op))(x), result)


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.k = 2
        self.traced = custom_op(ws.elementwise(self.times), backward=ws.elementwise(self.slope))
        self.host = custom_op(self.multiply, fake=torch.empty_like, backward=self.host_slope)

    def times(self, v):
        return v * self.k

    def slope(self, grad):
        return grad * self.k

    def multiply(self, input):
        return kernels.multiply(input, self.k)

    def host_slope(self, grad):
        return self.multiply(grad)

    def forward(self, x):
        return self.host(self.traced(x))


def test_an_op_sees_a_changed_attribute_and_stays_one_operator(run, randn):
    module, x = Scale(), randn(3, 5)
    model, family = run(module), module.traced.opcheck.__self__
    for module.k in 2, 3, 2, 5:
        assert_agree(model, lambda y: y * module.k**2, x)
        operators = [*family.operators.values()]
        module.k += 1
        module(x)
        assert operators == [*family.operators.values()]


def saved_and_loaded(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, saved_and_loaded])
@pytest.mark.parametrize("was_called", [False, True])
def test_the_ops_of_a_copied_module_belong_to_the_copy(run, randn, clone, was_called):
    module, x = Scale(), randn(3, 5)
    if was_called:
        module(x)
    twin = clone(module)
    twin.k = 3
    assert_agree(run(twin), lambda y: y * 9, x)
    assert_agree(run(module), lambda y: y * 4, x)
    alone = clone(twin.traced)
    twin.k = 4
    assert_agree(run(alone), lambda y: y * 3, x)
