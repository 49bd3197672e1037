import math
import re

import ml_dtypes
import numpy as np
import pytest

import warpsimd as ws
from tests.support import FLOATS, assert_same_bits, each_dtype, random_bits, specials
from tools import fit_coefficients
from warpsimd.ir.math import coefficients

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
HALVES = [dtype for dtype in FLOATS if dtype.itemsize == 2]

REFERENCES = {
    "exp": np.exp,
    "exp2": np.exp2,
    "ln": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
each_function = pytest.mark.parametrize("name", REFERENCES)
# One decorated function for each, so that tests share their traces and kernels.
EXACT = {name: ws.elementwise(lambda x, name=name: getattr(x, name)()) for name in REFERENCES}


@np.errstate(all="ignore")
def ulps(result, exact):
    """Infinity counts as the step after the greatest number. NaN must be where it belongs."""
    info, result = ml_dtypes.finfo(result.dtype), result.astype(F64)
    assert (np.isnan(result) == np.isnan(exact)).all()
    top = np.ldexp(1.0, min(info.maxexp, 1023))
    result, exact = (np.clip(np.nan_to_num(x), -top, top) for x in (result, exact))
    exponent = np.frexp(np.maximum(np.abs(exact), float(info.smallest_normal)))[1] - 1
    return np.abs(result - exact) / np.ldexp(1.0, exponent - info.nmant)


def assert_within(limit, name, x, result):
    with np.errstate(all="ignore"):
        errors = ulps(result, REFERENCES[name](x.astype(F64)))
    assert errors.max() <= limit, f"{name}({x.flat[errors.argmax()]!r})"


def on_the_emulator(function, *arrays):
    with ws.backend("emulator"):
        return function(*arrays)


def neighbours(centres, reach=3):
    bits = np.asarray(centres, F32).view(np.int32)
    return (bits[:, None] + np.arange(-reach, reach + 1, dtype=np.int32)).view(F32).ravel()


def f32_samples():
    rng = np.random.default_rng(0)
    ends_of_exp = [87.33654, 88.72284, 103.27893, 103.97208, 126, 128, 149, 150]
    changes_of_method = [math.sqrt(0.5), 1, math.sqrt(2), math.log(2) / 4, 4, 9.010914, 10, 2**16, 2**80]
    edges = neighbours([*ends_of_exp, *changes_of_method, *(np.arange(1, 40) * np.pi / 4)])
    spread = [rng.uniform(-scale, scale, 500) for scale in (0.1, 1, 5, 150, 1e5)]
    subnormals = rng.integers(1, 2**23, 200, np.uint32).view(F32)
    everywhere = random_bits(rng, F32, (3000,))
    return np.concatenate(
        [specials(F32), edges, -edges, np.ravel(spread).astype(F32), subnormals, everywhere]
    )


@each_function
def test_f32_is_within_3_ulp_with_the_same_bits_everywhere(backend, name):
    x = f32_samples()
    result = EXACT[name](x)
    assert_within(3, name, x, result)
    assert_same_bits(result, on_the_emulator(EXACT[name], x))


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_angles_that_nearly_cancel_in_every_binade(backend, name):
    """The denominators of a continued fraction give the f32 closest to multiples of pi / 2."""
    hard = []
    for exponent in range(-23, 105):
        modulus = fit_coefficients.scaled_pi(400)
        rest, previous, whole = (1 << 401 + exponent) % modulus, 0, 1
        while whole < 2**24:
            hard.append(math.ldexp(whole, exponent))
            previous, whole = whole, modulus // rest * whole + previous
            modulus, rest = rest, modulus % rest
    x = np.array(hard, F32)
    assert np.abs(REFERENCES[name](x[x > 1].astype(F64))).min() < 1e-8
    assert_within(3, name, x, EXACT[name](x))


@each_function
@each_dtype(HALVES)
def test_every_f16_and_bf16(backend, name, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    # Plain Python is far quicker on a few wide vectors than on many narrow ones.
    function = ws.jit(EXACT[name]) if backend == "python" else EXACT[name]
    result = function(x.reshape(8, -1))
    assert_within(0.501, name, x, result.ravel())  # half an ulp, and 3 of f32's
    assert_same_bits(result.ravel(), on_the_emulator(EXACT[name], x))


@each_function
def test_f64(backend, name):
    rng = np.random.default_rng(1)
    x = np.concatenate([specials(F64), random_bits(rng, F64, (200,)), rng.uniform(-8, 8, 200)])
    assert_within(4, name, x, EXACT[name](x))  # the GPU's library and the reference may each be 2 off


INF, NAN = math.inf, math.nan
LOGARITHMS = [-INF, -INF, INF, NAN, NAN], {1: 0.0, -1: NAN}
SPECIAL_VALUES = {  # at 0.0, -0.0, INF, -INF and NAN, and then elsewhere
    "exp": ([1, 1, INF, 0.0, NAN], {1000: INF, -1000: 0.0}),
    "exp2": ([1, 1, INF, 0.0, NAN], {3: 8, -24: 2.0**-24, 2000: INF, -2000: 0.0}),
    "ln": LOGARITHMS,
    "log2": LOGARITHMS,
    "log10": LOGARITHMS,
    "sin": ([0.0, -0.0, NAN, NAN, NAN], {}),
    "cos": ([1, 1, NAN, NAN, NAN], {}),
    "tanh": ([0.0, -0.0, 1, -1, NAN], {30: 1, -30: -1}),
    "erf": ([0.0, -0.0, 1, -1, NAN], {7: 1, -7: -1}),
    "rsqrt": ([INF, -INF, 0.0, NAN, NAN], {-1: NAN}),
}


@each_function
@each_dtype(FLOATS)
def test_special_values_are_exact(backend, name, dtype):
    usual, others = SPECIAL_VALUES[name]
    x = np.array([0.0, -0.0, INF, -INF, NAN, *others]).astype(dtype)
    assert_same_bits(EXACT[name](x), np.array([*usual, *others.values()]).astype(dtype))


def test_whole_powers_are_exact(backend):
    twos, tens = np.arange(-149, 128), np.arange(-37, 39)
    assert_same_bits(EXACT["exp2"](twos.astype(F32)), (2.0**twos).astype(F32))
    assert_same_bits(EXACT["log2"]((2.0**twos).astype(F32)), twos.astype(F32))
    assert_same_bits(EXACT["log10"]((10.0**tens).astype(F32)), tens.astype(F32))


@pytest.mark.parametrize(
    ("name", "low", "high"), [("sin", 1.57, 1.572), ("cos", 0, 0.001), ("tanh", 7, 11), ("erf", 3.5, 4.5)]
)
def test_bounded_functions_reach_1_and_never_pass_it(backend, name, low, high):
    assert EXACT[name](np.linspace(low, high, 4000, dtype=F32)).max() == 1


def test_scalars_have_the_bits_of_lanes(backend):
    @ws.jit
    def all_functions(x: ws.f32):
        return tuple(getattr(x, name)() for name in REFERENCES)

    x = np.array([-0.0, 1e-40, 0.3, -2.5, 77, 1e30, INF, NAN], F32)
    for name, result in zip(REFERENCES, all_functions(x), strict=True):
        assert_same_bits(result, on_the_emulator(EXACT[name], x), name)


@each_dtype(FLOATS)
def test_log_to_a_base(backend, dtype):
    x, base = np.exp(np.random.default_rng(2).uniform(-8, 8, (2, 300))).astype(dtype)
    by_lane, by_constant = ws.elementwise(lambda x, base: (x.log(base), x.log(3)))(x, base)
    limit = 0.501 if dtype in HALVES else 6  # two logarithms and a division
    assert ulps(by_lane, np.log(x.astype(F64)) / np.log(base.astype(F64))).max() <= limit
    assert ulps(by_constant, np.log(x.astype(F64)) / math.log(3)).max() <= limit


FAST = {  # the instruction, a range of inputs, and the relative and absolute errors allowed there
    "exp": ("ex2", -20, 20, 2**-18, 0),
    "exp2": ("ex2", -20, 15, 2**-21, 0),
    "ln": ("lg2", 0.01, 100, 2**-21, 2**-21),
    "log2": ("lg2", 0.01, 100, 2**-21, 2**-21),
    "log10": ("lg2", 0.01, 100, 2**-21, 2**-21),
    "sin": ("sin", -math.pi, math.pi, 0, 2**-20),
    "cos": ("cos", -math.pi, math.pi, 0, 2**-20),
    "tanh": ("tanh", -10, 10, 2**-10, 0),
    "rsqrt": ("rsqrt", 0.01, 100, 2**-21, 0),
}


@each_dtype([*HALVES, F32])
def test_fast_math_is_close(backend, dtype):
    rng, info = np.random.default_rng(3), ml_dtypes.finfo(dtype)
    inputs = [rng.uniform(low, high, 500).astype(dtype) for _, low, high, _, _ in FAST.values()]

    @ws.elementwise(fast_math=True)
    def all_functions(*xs):
        return tuple(getattr(x, name)() for name, x in zip(FAST, xs, strict=True))

    for name, x, result in zip(FAST, inputs, all_functions(*inputs), strict=True):
        relative, absolute = FAST[name][3:]
        if dtype in HALVES:
            relative, absolute = relative + float(info.eps), absolute + float(info.smallest_subnormal)
        exact = REFERENCES[name](x.astype(F64))
        exact[exact > float(info.max)] = INF
        np.testing.assert_allclose(result.astype(F64), exact, relative, absolute, err_msg=name)


def approximations(function, dtype, **options):
    pytest.importorskip("cuda.bindings.nvrtc")
    ptx = ws.elementwise(function, **options).compile(np.zeros(8, dtype)).ptx
    return set(re.findall(r"(\w+)\.approx", ptx))


@pytest.mark.parametrize("name", FAST)
def test_fast_math_uses_the_hardware(name):
    for dtype in (*HALVES, F32):
        assert approximations(EXACT[name], dtype, fast_math=True) == {FAST[name][0]}


def test_nothing_else_is_approximated():
    assert not approximations(lambda x: tuple(getattr(x, name)() for name in REFERENCES), F32)
    assert not approximations(lambda x: (x / (x + 1), x.recip(), x.sqrt(), x.erf()), F32, fast_math=True)


def test_fast_math_leaves_f64_alone(backend):
    x = np.linspace(0.1, 9, 50)
    fast = ws.elementwise(lambda x: tuple(getattr(x, name)() for name in REFERENCES), fast_math=True)
    for name, result in zip(REFERENCES, fast(x), strict=True):
        assert_same_bits(result, EXACT[name](x), name)


@pytest.mark.parametrize("name", fit_coefficients.FITS)
def test_the_coefficients_are_those_of_the_fit(name):
    """As polynomials, because another BLAS may round one coefficient the other way and move the next."""
    fit, committed = fit_coefficients.FITS[name], np.array(getattr(coefficients, name), F32)
    x, difference = fit.points(), committed - np.array(fit.coefficients())
    assert np.abs(np.polyval(difference[::-1], x) * fit.weight(x)).max() < 2**-27


def test_the_bits_of_pi():
    assert fit_coefficients.inverse_pi() == coefficients.INVERSE_PI
    assert math.pi == 2**coefficients.PI_BITS / coefficients.INVERSE_PI
