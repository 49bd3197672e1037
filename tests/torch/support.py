"""Sample custom ops, and a comparison of results and gradients with those of torch's own ops."""

import pytest

import warpsimd as ws
from warpsimd import Simd, kernels

torch = pytest.importorskip("torch")
custom_op, assert_close = ws.torch.custom_op, torch.testing.assert_close


def compiled(function, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def leaves(x):
    return x if isinstance(x, tuple) else (x,)


def assert_agree(ours, theirs, *args, tolerance=None, **kwargs):
    """Checks that two functions give the same results, and the same gradients of a random weighted sum."""
    got, expected = ours(*args, **kwargs), theirs(*args, **kwargs)
    assert_close(got, expected, rtol=tolerance, atol=tolerance)
    inputs = [x for x in (*args, *kwargs.values()) if getattr(x, "requires_grad", False)]
    got, expected = ([x for x in leaves(y) if x.is_floating_point()] for y in (got, expected))
    weights = [torch.randn_like(x) for x in expected]
    got, expected = (torch.autograd.grad(x, inputs, weights) for x in (got, expected))
    assert_close(got, expected, rtol=tolerance, atol=tolerance)


@custom_op(backward=ws.jit(lambda grad, result: result * (grad - (grad * result).reduce_sum())))
@ws.jit
def softmax(x):
    e = (x - x.reduce_max()).exp()
    return e / e.reduce_sum()


@custom_op(backward=ws.elementwise(lambda grad, a, b, scale: (grad * b * scale, grad * a * scale)))
@ws.elementwise
def product(a, b, scale=1.0):
    return a * b * scale


def torch_product(a, b, scale=1.0):
    return a * b * scale


@ws.jit
def summary_backward(of_top: float, of_squares, row, result_1: int):
    return 2 * row * of_squares + (Simd[result_1.dtype, len(row)].iota() == result_1).select(of_top, 0)


@custom_op(backward=summary_backward)
@ws.jit
def summary(row):
    return row.reduce_max(), ws.i64(row.reduce_argmax()), row * row


gelu = custom_op(
    kernels.gelu, backward=kernels.gelu_backward, fake=lambda x, approximate=None: torch.empty_like(x)
)
matmul = custom_op(
    lambda a, b: kernels.matmul(a, b),
    backward=lambda grad, a, b: (kernels.matmul(grad, b.T), kernels.matmul(a.T, grad)),
    fake=lambda a, b: a.new_empty(a.shape[0], b.shape[1]),
)


@ws.kernel
def add_rows(total, x, times):
    Row, i = Simd[x.dtype, 64], ws.warp_id()
    (Row.load(total[i]) + Row.load(x[i]) * times).store(total[i])


@custom_op(mutates="total")
def accumulate(total, x, times=1):
    add_rows[len(x)](total, x, times)
