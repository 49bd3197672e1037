"""Custom ops whose rows have two axes, or whose operands are transposed."""

import pytest

import warpsimd as ws
from tests.torch.support import assert_agree, product, torch_product
from warpsimd import Simd, f64

torch = pytest.importorskip("torch")
custom_op = ws.torch.custom_op
Matrix, Flipped = Simd[f64, (3, 5)], Simd[f64, (5, 3)]


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@pytest.fixture(params=["eager", "dynamic"])
def run(request):
    torch.compiler.reset()
    if request.param == "eager":
        return lambda function: function
    return lambda function: torch.compile(function, fullgraph=True, backend="aot_eager", dynamic=True)


@ws.jit
def scaled(m: Matrix, row, scale: f64):
    return (m * scale + row).T


@ws.jit
def scaled_backward(grad: Flipped, m: Matrix, scale: f64):
    return grad.T * scale, grad.reduce_sum(axis=1), grad.T * m


def test_a_matrix_a_vector_and_a_scalar(run):
    op = custom_op(scaled, backward=scaled_backward)
    ours = run(op)
    for batch in (3,), (7,), (2, 3), ():
        arguments = randn(*batch, 3, 5), randn(5), randn(*batch)
        assert_agree(ours, lambda m, row, scale: (m * scale[..., None, None] + row).mT, *arguments)
    assert set(op.opcheck(randn(4, 5, 3).mT, randn(4, 5), randn(4)).values()) == {"SUCCESS"}


def test_a_backward_may_treat_every_element_alone(run):
    @custom_op(backward=ws.elementwise(lambda grad, m: 2 * m * grad))
    @ws.jit
    def square(m: Matrix):
        return m * m

    assert_agree(run(square), torch.square, randn(3, 3, 5))


def test_a_backward_that_would_line_up_axes_wrongly_is_refused():
    """There are as many matrices as each has rows, so the shapes would broadcast."""

    @ws.jit
    def by_rows(grad, m: Matrix):
        return grad, grad, grad

    @ws.jit
    def not_summed(grad: Flipped):
        return grad.T, grad.T, 0.0

    arguments = randn(3, 3, 5), randn(3, 5), randn(3)
    with pytest.raises(TypeError, match="2-D vector for each row in `grad`"):
        custom_op(scaled, backward=by_rows)(*arguments)
    with pytest.raises(ValueError, match=r"`row` has rows of shape \(5,\).*\(3, 5\)"):
        custom_op(scaled, backward=not_summed)(*arguments).sum().backward()


def test_transposed_operands(run):
    a, b = randn(45, 61), randn(61, 45)
    assert_agree(run(lambda a, b: product(a, b.T)), lambda a, b: torch_product(a, b.T), a, b)
    assert set(product.opcheck(b.T, a).values()) == {"SUCCESS"}
