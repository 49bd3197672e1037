"""Custom ops with `ws.View` parameters."""

import pytest

import warpsimd as ws
from tests.torch.support import assert_agree, assert_close, custom_op, torch


@ws.elementwise
def scaled_backward(grad, i, table: ws.View):
    return grad * table[0, 1, i]


def scaled(x, i, table: ws.View):
    return x * table[0, 1, i]


def table_backward(grad, x, i, table):
    of_table = torch.zeros_like(table)
    of_table[0, 1].index_add_(0, i.flatten(), (grad * x).flatten())
    return grad * table[0, 1, i], None, of_table


def arguments(device):
    x, table = torch.randn(7, 5, device=device).T, torch.randn(2, 3, 11, device=device)
    return x.requires_grad_(), torch.randint(11, (5, 7), device=device), table


@pytest.mark.parametrize("decorate", [ws.elementwise, ws.jit])
def test_a_table_is_not_mapped_over(device, decorate):
    op = custom_op(decorate(scaled), backward=scaled_backward)
    x, i, table = arguments(device)
    assert_agree(op, scaled, x, i, table)
    op.opcheck(x, i, table)
    compiled = torch.compile(op, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_close(compiled(x, i, table), scaled(x, i, table))


@pytest.mark.parametrize("decorate", [ws.elementwise, ws.jit])
def test_the_gradient_of_a_table_takes_a_function_of_tensors(device, decorate):
    x, i, table = arguments(device)
    assert_agree(custom_op(decorate(scaled), backward=table_backward), scaled, x, i, table.requires_grad_())
    with pytest.raises(TypeError, match=r"`table` is a ws\.View, so the backward"):
        custom_op(decorate(scaled), backward=scaled_backward)(x, i, table).sum().backward()
