"""Gradients through branches and loops, and the refusal of what cannot be differentiated."""

import inspect

import numpy as np
import pytest

import warpsimd as ws
from tests.derivatives.support import check_by_differences, drawn
from warpsimd import CompileError, KernelFault, Simd, f64, i32


def huber(x, y):
    error = abs(x - y)
    if error < 1:
        return 0.5 * error * error
    return error - 0.5


def safe_sides(x, y):
    if x > 0:
        z = x.ln() * y if y > 0 else x.sqrt()
    elif y > 0:
        return y.sqrt() * x
    else:
        z = y
    return z * z + x


def newton(x, y):
    root = abs(y) + 1
    for _ in ws.range(5):
        root = (root + (x * x + 1) / root) / 2
    return root


def leaves_early(x, y):
    for i in ws.range(6):
        if x > 3:
            break
        if x < -3:
            return x * i
        if i % 2:
            continue
        x = x * y + 1
    return x


def counts_first(x, y):
    if y > 1:
        return x * y
    steps, rest = 0, 1.5 - y
    while rest < 20:  # It would never end for an element that has returned.
        steps, rest = steps + 1, rest * 2
    return x * steps


def stopped_loop(x, y):
    root = abs(x) + 1
    while abs(root * root - (x * x + 1)) > 1e-13:
        root = (root + (x * x + 1) / root) / 2
    root = ws.stop_gradient(root)
    return y * (root + (x * x + 1) / root) / 2


def raises_for_none(x, y):
    if x > 100:
        raise ValueError("too large")
    assert y < 100
    return x * y if x > 0 else y


@pytest.mark.parametrize(
    "formula", [huber, safe_sides, newton, leaves_early, counts_first, stopped_loop, raises_for_none]
)
@pytest.mark.parametrize("kind", ["elements", "rows", "inlined"])
def test_branches_and_constant_loops(backend, formula, kind):
    of_elements = ws.elementwise(formula)
    function = {
        "elements": of_elements,
        "rows": ws.jit(lambda x, y: formula(x[0], y.reduce_max()) * x),
        "inlined": ws.jit(lambda x, y: of_elements(x, y) * (x.reduce_sum() if y[0] > 0 else y[1])),
    }[kind]
    check_by_differences(function, *drawn((23, 3), (23, 3)))


def test_a_side_that_is_not_taken_neither_faults_nor_reads(backend):
    @ws.elementwise(checked=True)
    def function(x, index, table: ws.View):
        if index < 0:
            return x * x
        return x * table[index] + (7 // index).cast(f64) if index > 0 else x * table[0]

    (x,), index = drawn(5), np.array([-9, 0, 2, 1, -50])
    check_by_differences(function, x, index, np.array([2.0, 3, 4]), wrt="x")
    with pytest.raises(KernelFault, match="index 3"):
        ws.vjp(function, "x")(x, x, index + 1, np.array([2.0, 3, 4]))


def test_a_loop_with_a_small_bound_is_unrolled(backend):
    @ws.jit
    def function(x, count: i32):
        for _ in range(count.simd_min(4)):
            x = x.sin() * x.reduce_sum()
        return x

    check_by_differences(function, *drawn((6, 5), high=0.5, low=0), np.arange(-1, 5, dtype=np.int32))


def test_the_backward_does_not_print_again(cpu_backend, capsys):
    @ws.jit
    def function(x):
        print(x[0])
        return x * 2

    assert ws.vjp(function)(1, np.ones(3))[0].tolist() == [2, 2, 2]
    assert not capsys.readouterr().out


def run_time_loop(x, n, table: ws.View):
    for _ in range(n):  # refused
        x = x * x
    return x


def own_loop(x, n, table: ws.View):
    while x < 5:  # refused
        x = x * 2
    return x


def long_loop(x, n, table: ws.View):
    for _ in ws.range(10**9):  # refused
        x = x.sin()
    return x


def reads_a_view(x, n, table: ws.View):
    return x * table[n]  # refused


def gathers(x, n, table: ws.View):
    return table[x.cast(i32)]  # refused


def through_bits(x, n, table: ws.View):
    bits = x.to_bits()  # refused
    return type(x).from_bits(bits + 1)


def bits_as_a_number(x, n, table: ws.View):
    exponent = x.to_bits() >> 52  # refused
    return exponent.cast(f64)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (run_time_loop, "run-time loop.*stop_gradient"),
        (own_loop, "run-time loop"),
        (long_loop, "at most 1024"),
        (reads_a_view, "ws.View.*wrt="),
        (gathers, "ws.View"),
        (through_bits, "bits.*stop_gradient"),
        (bits_as_a_number, "bits"),
    ],
)
def test_what_cannot_be_differentiated_is_refused_with_its_line(backend, formula, message):
    lines, first = inspect.getsourcelines(formula)
    x, table = np.ones(3), np.ones(4)
    with pytest.raises(CompileError, match=message) as caught:
        ws.vjp(ws.elementwise(formula))(x, x, 2, table)
    assert "# refused" in lines[caught.value.where.line - first]

    @ws.elementwise
    def stopped(x, n, table: ws.View):
        return x * ws.stop_gradient(formula(x, n, table))

    if formula is not long_loop:
        dx, _, of_table = ws.vjp(stopped)(x, x, 2, table)
        assert dx.tolist() == ws.elementwise(formula)(x, 2, table).tolist()
        assert of_table.tolist() == [0] * 4


def test_a_refusal_waits_until_a_gradient_needs_it(backend):
    @ws.elementwise
    def function(x, y):
        return x * type(y).from_bits(y.to_bits() ^ 1), x.is_sign_negative().select(x, y)

    x, y = drawn(5, 5)
    assert ws.vjp(function)(None, 1, x, y)[1].tolist() == (x > 0).tolist()
    check_by_differences(function, x, y, wrt="x")
    with pytest.raises(CompileError, match="bits"):
        ws.vjp(function)(1, 1, x, y)


def test_a_view_is_refused_even_if_nothing_else_wants_a_gradient(backend):
    with pytest.raises(CompileError, match=r"ws\.View"):
        ws.vjp(ws.elementwise(reads_a_view), "table")(1, np.ones(3), 1, np.ones(4))


def test_the_tensor_cores_are_refused(backend):
    @ws.jit
    def function(a: Simd[ws.f16, (16, 16)]):
        return ws.experimental.mma(a, a, Simd[ws.f32, (16, 16)].splat(0))

    with pytest.raises(CompileError, match="tensor cores"):
        ws.vjp(function)(1, np.ones((16, 16), np.float16))


def test_a_users_reduction_of_a_very_wide_row_is_refused(backend):
    with pytest.raises(
        CompileError, match=r"gradient of ws.reduce\(\) takes vectors of up to 8192"
    ) as caught:
        ws.vjp(ws.jit(lambda x: ws.reduce(lambda a, b: a + b, x, 0)))(1, np.ones(9000))
    assert caught.value.where.file == __file__
