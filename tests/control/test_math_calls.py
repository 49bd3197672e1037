"""The functions of `math` on run-time values, against `math` itself."""

import functools
import math
import math as m
from math import sin as sine

import numpy as np
import pytest

import warpsimd as ws
from warpsimd import f32, f64

X = np.linspace(0.05, 0.95, 37)
UNARY = [
    *(math.sin, math.cos, math.tan, math.asin, math.acos, math.atan, math.sinh, math.cosh, math.tanh),
    *(math.asinh, math.atanh, math.exp, math.exp2, math.expm1, math.log, math.log2, math.log10, math.log1p),
    *(math.sqrt, math.cbrt, math.erf, math.erfc, math.fabs, math.degrees, math.radians, math.hypot),
]
BINARY = [math.atan2, math.hypot, math.pow, math.copysign, math.fmod, math.log, math.nextafter]


def all_functions(x):
    return (
        *(f(x) for f in UNARY),
        *(f(x, 0.3) for f in BINARY),
        *(f(0.3, x) for f in BINARY),
        *math.modf(x * 8),
        math.acosh(x + 1),
        math.hypot(x, 2, x),
    )


def on_scalars(function):
    def each(x: f64):
        return function(x)

    return ws.jit(each)


@pytest.mark.slow
@pytest.mark.parametrize("mapped", [on_scalars, ws.elementwise])
def test_doubles_are_within_a_few_ulp_with_the_same_bits_everywhere(backend, mapped):
    x = X[::6]
    actual = mapped(all_functions)(x)
    np.testing.assert_allclose(np.transpose(actual), [*map(all_functions, x)], 1e-15)
    with ws.backend("emulator"):
        np.testing.assert_array_equal(actual, mapped(all_functions)(x))


def test_a_vector_keeps_its_type_and_gets_special_values(backend):
    x = np.float32([-1, 0, 0.3, 100])
    actual = ws.elementwise(lambda x: (math.exp(x), math.log(x), math.isnan(math.sqrt(x))))(x)
    expected = ws.elementwise(lambda x: (x.exp(), x.ln(), x < 0))(x)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    with pytest.raises(ws.CompileError, match=r"math.sqrt\(\) takes floats.*cast"):
        ws.jit(lambda n: math.sqrt(n))(np.arange(3))


@pytest.mark.parametrize("mapped", [on_scalars, ws.elementwise])
def test_rounding_gives_ints(backend, mapped):
    def rounded(x):
        return math.floor(x), math.ceil(x), math.trunc(x), math.isfinite(x), math.isinf(x)

    x = np.array([-2.5, -0.0, 1.5, 2.0**60])
    for ours, theirs in zip(mapped(rounded)(x), zip(*map(rounded, x), strict=True), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_scalar_gives_a_python_number(backend):
    @ws.kernel
    def kernel(x, n, out, counts):
        root = math.sqrt(x[0])
        assert isinstance(root, float) and isinstance(math.floor(n), int)
        out[0] = root
        for i in range(math.ceil(n / 4)):
            counts[i] = math.floor(math.sqrt(i) * 10)
        counts[-1] = math.floor(n << 55 | 1) & 1

    kernel[1](np.float32([2]), 9, out := np.zeros(1), counts := np.zeros(5, np.int32))
    assert out[0] == math.sqrt(2) and counts.tolist() == [0, 10, 14, 0, 1]


class Wave:
    function = staticmethod(math.sin)

    def __call__(self, x):
        return self.at(x)

    def at(self, x):
        return self.function(x)


def imported_inside(x):
    from math import sin

    return sin(x)


def nested(x, functions={"sin": math.sin}):  # noqa: B006
    def inner(name):
        return [functions[name](y) for y in (x,)]

    return inner("sin")[0]


inlined = ws.elementwise(lambda x: sine(x))


@pytest.mark.parametrize(
    "spelling",
    [
        math.sin,
        lambda x: m.sin(x),
        lambda x: sine(x),
        lambda x: next(map(math.sin, [x])),
        lambda x: functools.partial(math.sin, x)(),
        lambda x: getattr(math, "SIN".lower())(x),
        lambda x: inlined(x),
        imported_inside,
        nested,
        Wave(),
    ],
)
def test_however_it_is_reached(backend, spelling):
    actual = ws.elementwise(lambda f, x: f(x))(spelling, X)
    np.testing.assert_array_equal(actual, ws.elementwise(lambda x: x.sin())(X))


def test_the_warp_in_focus_finds_math(monkeypatch):
    monkeypatch.setattr("pdb.Pdb.interaction", lambda self, *_: self.set_continue())
    with ws.focus(0):
        actual = ws.elementwise(lambda x: math.sin(x))(X)
    np.testing.assert_allclose(actual, np.sin(X), 1e-15)


def test_conversions_min_and_max_keep_a_value_run_time(backend):
    @ws.jit
    def logs(x: f64):
        number = float(x)
        pairs = [
            (math.log(y), f64(y).ln()) for y in (number, max(number, 0.5), int(x * 90), min(x, f64(0.5)))
        ]
        return tuple(a == b for a, b in pairs)

    assert np.all(logs(X))


def test_constants_are_left_to_python(backend):
    @ws.jit
    def scaled(x):
        assert type(math.exp(f32(1))) is type(math.gamma(4)) is float
        return x[: math.isqrt(16)] * math.prod([x[0], x[1]])

    np.testing.assert_array_equal(scaled(X), X[:4] * (X[0] * X[1]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.sqrt(-x),
        lambda x: math.log(x - x),
        lambda x: math.log(2, x / x),
        lambda x: math.exp(x + 1000),
        lambda x: math.pow(-x, 0.5),
        lambda x: math.floor(x * math.inf),
    ],
)
def test_on_a_scalar_pythons_errors_are_faults(cpu_backend, function):
    with pytest.raises((ValueError, ArithmeticError)):
        function(0.5)
    with pytest.raises(ws.KernelFault, match=r"math domain|division by zero|overflow"):
        on_scalars(function)(np.array([0.5]))


def test_what_we_lack_is_refused_by_name(backend):
    with pytest.raises(ws.CompileError, match=r"math.gamma\(\) does not take"):
        on_scalars(lambda x: math.gamma(x))(X)
    with pytest.raises(ws.CompileError, match=r"math.fsum\(\) does not take.*reduce_sum"):
        on_scalars(lambda x: math.fsum([x, x]))(X)
    with pytest.raises(TypeError, match="argument"):
        on_scalars(lambda x: math.sin(x, x))(X)


def test_a_generator_is_told_to_use_methods(backend):
    def sines(x):
        yield math.sin(x)

    with pytest.raises(TypeError, match="use its methods"):
        ws.elementwise(lambda x: next(sines(x)))(X)


def test_a_trace_refuses_a_loops_counter():
    @ws.jit
    def waves(x, n):
        for i in range(n):
            x += math.sin(i * 0.1)
        return x

    with pytest.raises(ws.CompileError, match=r"math.sin\(\) cannot take a loop's counter.*x.sin\(\)"):
        waves(X, 3)


def test_a_trace_refuses_a_call_that_python_would_not_find():
    with pytest.raises(ws.CompileError, match="would not find this call"):
        on_scalars(lambda x: vars(math)["SIN".lower()](x))(X)
