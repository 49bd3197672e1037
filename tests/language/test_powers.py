"""`**` on typed values. The accuracy of a float exponent is tested with the other math functions."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import (
    FLOATS,
    INTEGERS,
    assert_same_bits,
    check,
    combinations,
    each_dtype,
    each_launcher,
    mixed,
    raises_at,
    references,
)
from tests.support.references import on_ints
from warpsimd import Simd

EXPONENTS = range(-7, 10)


@each_dtype(INTEGERS)
@each_launcher
def test_integers_wrap(backend, dtype, launcher):
    modulus, (a, b) = 2 ** (8 * dtype.itemsize), combinations(np.random.default_rng(0), dtype, 2)
    cases = {
        "vectors": (lambda a, b: a**b, on_ints(lambda a, b: pow(a, b, modulus))),
        "two": (lambda a, b: 2**b, on_ints(lambda a, b: pow(2, b, modulus))),
        "three": (lambda a, b: pow(3, b), on_ints(lambda a, b: pow(3, b, modulus))),
        "zero": (lambda a, b: a**0, on_ints(lambda a, b: 1)),
    }
    check(cases, a, b & np.iinfo(dtype).max, launcher=launcher)


def test_an_untyped_exponent_need_not_fit_the_base(backend):
    x, function = np.arange(7, dtype=np.uint8), ws.elementwise(lambda x, n: (x**n, ws.u8(2) ** n + x * 0))
    for n in 0, 7, 257, 2**62 + 1:
        assert [y.tolist() for y in function(x, n)] == [
            [pow(a, n, 256) for a in range(7)],
            [pow(2, n, 256)] * 7,
        ]


def test_a_negative_exponent_of_an_integer_is_a_fault(cpu_backend):
    function = ws.elementwise(lambda a, b: a**b)
    for exponent in np.array([1, -3, 2], np.int32), -3:
        with raises_at(ws.KernelFault, "negative power -3", "a**b"):
            function(np.ones(3, np.int32), exponent)


@each_dtype(FLOATS)
def test_an_int_exponent_has_the_same_bits_as_a_constant_an_argument_or_a_counter(backend, dtype):
    x = mixed(np.random.default_rng(1), dtype, (45,))
    constants = np.array(ws.elementwise(lambda x: tuple(x**k for k in EXPONENTS))(x))
    by_argument = ws.elementwise(lambda x, k: x.powf(k))
    assert_same_bits(np.array([by_argument(x, k) for k in EXPONENTS]), constants)

    @ws.kernel
    def by_counter(x, out, first, last):
        for k in range(first, last + 1):
            (Simd[dtype, 45].load(x) ** k).store(out[k - first])

    by_counter[1](x, out := np.zeros_like(constants), EXPONENTS[0], EXPONENTS[-1])
    assert_same_bits(out, constants)
    with np.errstate(all="ignore"):
        assert_same_bits(constants[EXPONENTS.index(5)], (x * x) * (x * x) * x)
        assert_same_bits(constants[EXPONENTS.index(0)], np.ones_like(x))


@each_dtype([np.float16, np.float32, np.float64])
@np.errstate(all="ignore")
def test_a_negative_int_exponent_reaches_the_subnormals(backend, dtype):
    info = np.finfo(dtype)
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 10, -3, -(2.0 ** (info.maxexp // 3 + 2))], dtype)
    expected = (x.astype(float) ** -3).astype(dtype)
    assert 0 < -expected[-1] < info.smallest_normal
    assert_same_bits(ws.elementwise(lambda x: x**-3)(x), expected)


@each_dtype(FLOATS)
def test_a_float_exponent_has_the_same_bits_as_a_constant_or_not(backend, dtype):
    x, exponents = mixed(np.random.default_rng(2), dtype, (99,)), (0.0, 1.0, 2.0, 3.0, 0.5, -1.0, -2.5)
    function = ws.elementwise(lambda x, y: (x**y, y**x))
    constants = ws.elementwise(lambda x: tuple(z for y in exponents for z in (x**y, y**x)))(x)
    for place, y in enumerate(exponents):
        for given in y, np.full_like(x, y):
            assert_same_bits(np.array(function(x, given)), np.array(constants[2 * place :][:2]), str(y))


@each_dtype([np.float32, np.float64])
def test_simple_float_exponents_are_correctly_rounded(backend, dtype):
    x = np.abs(mixed(np.random.default_rng(3), dtype, (9, 33)))
    cases = {
        "square": (lambda x: x**2.0, np.square),
        "root": (lambda x: x**0.5, np.sqrt),
        "reciprocal": (lambda x: x**-1.0, lambda x: references.cast(1 / x.astype(float), dtype)),
    }
    check(cases, x)


def test_a_simple_constant_exponent_leaves_no_logarithm():
    pytest.importorskip("cuda.bindings.nvrtc")
    x = np.zeros(8, np.float32)
    assert "fma.rn" not in ws.elementwise(lambda x: x**2.0 + x**0.5 + x**-1.0 + x**-2).compile(x).ptx
    assert "fma.rn" in ws.elementwise(lambda x: x**2.5).compile(x).ptx


def test_operands_broadcast(backend):
    @ws.jit
    def table(x: Simd[ws.i32, 5], n: Simd[ws.i32, 3]):
        return x[:, None] ** n, x.cast(ws.f32)[:, None] ** n.cast(ws.f32), x[0] ** n, x ** n[1]

    x, n = np.arange(3, 8, dtype=np.int32), np.array([0, 3, 5], np.int32)
    expected = x[:, None] ** n, (x[:, None] ** n).astype(np.float32), x[0] ** n, x ** n[1]
    for result, wanted in zip(table(x, n), expected, strict=True):
        assert_same_bits(result, wanted)


@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("different types", lambda x: x ** x.cast(ws.i32)),
        ("a float does not adapt to i32", lambda x: x.cast(ws.i32) ** 0.5),
        (r"powf\(\) takes floats", lambda x: x.cast(ws.i32).powf(2)),
        ("no modulus", lambda x: pow(x.cast(ws.i32), 2, 5)),
        ("different types", lambda x: x.hypot(x.cast(ws.f64))),
    ],
)
def test_refusals(cpu_backend, message, function):
    with pytest.raises(ws.CompileError, match=message):
        ws.elementwise(function)(np.ones(3, np.float32))
