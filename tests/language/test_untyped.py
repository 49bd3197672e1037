"""Untyped run-time scalars must do what Python's own numbers do."""

import itertools
import operator as op

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, raises_at
from warpsimd import Simd

ARITHMETIC = [
    op.add,
    op.sub,
    op.mul,
    op.floordiv,
    op.mod,
    op.truediv,
    op.lt,
    op.le,
    op.eq,
    op.ne,
    op.gt,
    op.ge,
]
UNARY = [lambda a, b: -a, lambda a, b: +a, lambda a, b: abs(a), lambda a, b: 3 - divmod(a, b)[1]]
BITWISE = [op.and_, op.or_, op.xor, lambda a, b: a << abs(b), lambda a, b: a >> 20 * abs(b)]
NUMBERS = [True, -7, 0, 3, -5.5, -0.0, 2.0]


@pytest.mark.parametrize("kinds", [*itertools.product([bool, int, float], repeat=2)], ids=str)
def test_operators(backend, kinds):
    operators = ARITHMETIC + UNARY + (BITWISE if float not in kinds else [])

    @ws.jit
    def function(*numbers):
        # A bool argument would be a constant, so it comes as an int and is compared.
        a, b = (x != 0 if kind is bool else x for x, kind in zip(numbers, kinds, strict=True))
        return *(f(a, b) for f in operators), isinstance(a, int), isinstance(b, float)

    for a, b in itertools.product(NUMBERS, filter(None, NUMBERS)):
        if (type(a), type(b)) == kinds:
            *results, is_int, is_float = function(+a, +b)
            assert (is_int, is_float) == (isinstance(a, int), isinstance(b, float))
            for f, result in zip(operators, results, strict=True):
                assert_same_bits(result, f(a, b), f"{f} of {a}, {b}")


@pytest.mark.parametrize(
    ("operator", "fits", "overflows"),
    [
        (op.add, (2**63 - 2, 1), (2**63 - 1, 1)),
        (op.sub, (-(2**63) + 1, 1), (-(2**63), 1)),
        (op.mul, (-(2**32), 2**31), (2**32, 2**31)),
        (op.mul, (3037000499, 3037000499), (2**62, 2**62)),
        (op.floordiv, (-(2**63), 1), (-(2**63), -1)),
        (op.pow, (-2, 63), (2, 63)),
        (op.pow, (3, 39), (3, 40)),
        (op.pow, (-1, 2**63 - 1), (-3, 2**63 - 1)),
        (lambda a, b: 2**b, (0, 62), (0, 64)),
        (lambda a, b: a**3, (-(2**21), 0), (2**21, 0)),
        (op.pow, (2.0, 62), (2.0, 1024)),
        (op.lshift, (-1, 63), (1, 63)),
        (op.lshift, (0, 1000), (1, 64)),
        (lambda a, b: -a, (2**63 - 1, 0), (-(2**63), 0)),
        (lambda a, b: abs(a), (1 - 2**63, 0), (-(2**63), 0)),
    ],
)
def test_overflow_is_a_fault(cpu_backend, operator, fits, overflows):
    function = ws.jit(lambda a, b: operator(a, b))
    assert int(function(*fits)) == operator(*fits)
    with raises_at(ws.KernelFault, "overflow", "a, b"):
        function(*overflows)


@pytest.mark.parametrize(
    ("operator", "b", "message"),
    [
        (op.floordiv, 0, "by zero"),
        (op.mod, 0.0, "by zero"),
        (op.truediv, 0, "by zero"),
        (op.rshift, -1, "negative"),
        (op.pow, -1, "make the base a float"),
    ],
)
def test_what_python_raises_is_a_fault(cpu_backend, operator, b, message):
    with raises_at(ws.KernelFault, message, "operator(a, b)"):
        ws.jit(lambda a, b: operator(a, b))(1, b)


@pytest.mark.parametrize(("a", "b", "message"), [(0, -1.0, "zero cannot be raised"), (-8.0, 0.5, "complex")])
def test_a_power_that_is_no_float_is_a_fault(cpu_backend, a, b, message):
    with raises_at(ws.KernelFault, message, "a**b"):
        ws.jit(lambda a, b: a**b)(a, b)


def test_powers(backend):
    def powers(a, b):
        return a**b, a**3, a**0, (a > 0) ** 2, 2 ** abs(b), 0.25**b, pow(abs(a) + 1, -2), (a * a) ** 0.5

    function = ws.jit(powers)
    for a, b in (3, 4), (-7, 5), (0, 0), (-1.5, 3), (4.0, -3), (9, 1.5), (0.0, np.inf), (1.0, np.nan):
        for result, expected in zip(function(a, b), powers(a, b), strict=True):
            assert np.asarray(result).dtype == np.asarray(expected).dtype
            np.testing.assert_allclose(np.asarray(result), expected, rtol=2**-52)


def test_powers_of_a_counter(backend):
    def total(rate, n):
        result = 0.0
        for k in range(n):
            result += rate**k + 0.5**k + k**2 + (-1) ** k + 3**k
        return result

    assert ws.jit(total)(1.5, 9) == total(1.5, 9)


def test_a_power_that_plain_python_would_compute_otherwise_is_refused():
    @ws.jit
    def total(n):
        result = 0.0
        for k in range(n):
            result += 0.9**k
        return result

    with ws.backend("emulator"), raises_at(ws.CompileError, "give one side a type", "0.9**k"):
        total(5)


def test_an_int_must_fit_the_type_that_it_meets(cpu_backend):
    with raises_at(ws.KernelFault, "the int 300 does not fit in u8", "x + n"):
        ws.elementwise(lambda x, n: x + n)(np.zeros(3, np.uint8), 300)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.uint64])
def test_comparing_with_an_int_is_exact_even_if_it_does_not_fit(backend, dtype):
    comparisons = ARITHMETIC[6:]
    function = ws.jit(lambda x, n: (*(f(x, n) for f in comparisons), *(f(n, x) for f in comparisons)))
    x = np.array([np.iinfo(dtype).min, 0, 5, np.iinfo(dtype).max], dtype)
    for n in -(2**40), -1, 0, 5, 2**32 + 5:
        expected = [f(x, n) for f in comparisons] + [f(n, x) for f in comparisons]
        assert_same_bits(np.array(function(x, n)), np.array(expected))


def test_giving_a_number_a_type(backend):
    results = ws.jit(lambda n, x: (ws.u8(n), ws.f16(n), ws.i8(x), ws.i8(-2.7), ws.u8(ws.i32(n) + 100)))(
        200, -1e9
    )
    assert [repr(x) for x in results] == ["u8(200)", "f16(200.0)", "i8(-128)", "i8(-2)", "u8(44)"]


def test_outside_a_kernel_counts_are_python_numbers():
    mask = Simd[ws.i32, 5].iota() > 1
    answers = mask.count(), mask.first_set(), mask.any(), mask.all(), ws.cdiv(7, 2)
    assert [(type(x), x) for x in answers] == [(int, 3), (int, 2), (bool, True), (bool, False), (int, 4)]


def test_cdiv_cannot_overflow(backend):
    results = ws.jit(lambda n, small: (ws.cdiv(n, 2), ws.cdiv(-n, 2), ws.cdiv(small, 16)))(
        2**63 - 1, ws.u8(250)
    )
    assert [int(x) for x in results] == [2**62, 1 - 2**62, 16]
    assert int(ws.cdiv(ws.i64(-(2**63)), 3)) == -(2**63 // 3)
