"""The derivatives of arithmetic and of every math function."""

import math

import ml_dtypes
import numpy as np
import pytest

import warpsimd as ws
from tests.derivatives.support import check_by_differences, drawn
from warpsimd.derivatives import lanewise
from warpsimd.derivatives.activity import STEPS
from warpsimd.derivatives.rules import REFUSALS, RULES
from warpsimd.errors import CompileError
from warpsimd.ir.definitions import Kind
from warpsimd.ir.dtypes import BOOL, F32, I32
from warpsimd.ir.math import expansions
from warpsimd.ir.nodes import Type
from warpsimd.ir.ops import OPS
from warpsimd.language.formulas import ON_FLOATS, ON_NUMBERS

NAN, INF = math.nan, math.inf
TRACED = list(OPS)[: list(OPS).index("each")]  # Only lowering makes the others, and `approximate`.
FUNCTIONS = [*expansions._EXACT]


def gives_floats(definition, name):
    """Tries the type rule on a few types. An op that needs attributes is taken to give floats."""
    choices = [Type(F32, 4), Type(I32, 4), Type(BOOL, 4)]
    for type in choices:
        try:
            results = definition.rule(*[type] * len(definition.signature.names))
        except CompileError:
            continue
        except (TypeError, AttributeError):
            return True
        if results and results.dtype == F32:
            return True
    return False


@pytest.mark.parametrize("name", [x for x in TRACED if x != "approximate"])
def test_an_op_on_floats_has_a_rule_or_a_stated_refusal(name):
    definition = OPS[name]
    has_no_float_operand = name in ("iota", "random")
    has_no_result = (
        definition.kind is Kind.EFFECT
        and not definition.buffers
        and "accumulator" not in definition.signature.names
    )
    if definition.kind is Kind.CONTROL or has_no_float_operand or has_no_result:
        assert name not in RULES
    elif gives_floats(definition, name):
        assert [name in RULES, name in REFUSALS, name in STEPS].count(True) == 1


def test_every_math_function_has_a_rule():
    assert {*FUNCTIONS, *expansions._EXACT_F64} <= {*lanewise.SLOPES, *lanewise.FORMULAS}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_math_functions(backend, name):
    x, y = drawn(37, 37, low=0.1, high=0.9)
    if name in ("atan2", "hypot", "powf"):
        check_by_differences(ws.elementwise(lambda x, y: getattr(x, name)(y)), x, y)
    else:
        is_positive = name.startswith(("ln", "log", "rsqrt"))
        check_by_differences(ws.elementwise(lambda x: getattr(x, name)()), x if is_positive else x - y)


UFUNCS = [
    ufunc
    for name in sorted({*ON_FLOATS, *ON_NUMBERS} - {"nextafter"})
    if (ufunc := getattr(np, name, None)) and any(x.startswith("d") and x.endswith("d") for x in ufunc.types)
]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda x: x.__name__)
def test_numpys_functions(backend, ufunc):
    x, y = drawn(19, 19, low=0.1, high=0.9)
    x = (
        x + 1
        if ufunc is np.arccosh
        else x
        if ufunc.__name__.startswith(("log", "sqrt", "float"))
        else x - y[::-1]
    )
    check_by_differences(ws.elementwise(lambda *xs: ufunc(*xs)), *[x, y][: ufunc.nin])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: (x + y) * (x - 2 * y) / (y * y + 1),
        lambda x, y: x.mul_add(y, -x) + abs(y),
        lambda x, y: x % y + x // y + x.rem_trunc(y) + x.fract() * y.round(),
        lambda x, y: x**3 + y**-2 + x**0 + 2.0**x + abs(x) ** 1.5,
        lambda x, y: x.simd_max(y) * x.simd_min(0.5) + y.simd_clamp(-1, abs(x)),
        lambda x, y: x.copysign(y) * y.signum() + (abs(x) + 1).log(abs(y) + 2) + y.recip(),
        lambda x, y: x.cast(ws.i32).cast(ws.f64) * y + x.floor() + x.ceil() + x.trunc(),
        lambda x, y: (x * y, x > y, x + y),
        lambda x, y: math.sin(x) * math.hypot(x, y) + max(x, y) + np.clip(x, -1, 1),
    ],
)
def test_arithmetic(backend, formula):
    x, y = drawn(45, 45)
    check_by_differences(ws.elementwise(formula), x, y + np.sign(y) / 4)  # Differences fail near a pole.


@pytest.mark.parametrize("count", [-3, 0, 1, 4])
def test_a_run_time_whole_exponent(backend, count):
    check_by_differences(ws.elementwise(lambda x, n: x**n), *drawn(9, low=0.5), count)


@pytest.mark.parametrize(
    ("formula", "x", "expected"),
    [
        (lambda x: x.simd_max(0), [0, -0.0, 1, -1, NAN], [0, 0, 1, 0, 0]),
        (lambda x: x.simd_min(0), [0, 1, -1], [0, 0, 1]),
        (lambda x: type(x).splat(0).simd_max(x), [0, 1, -1], [1, 1, 0]),
        (lambda x: x.simd_clamp(-1, 1), [-1, 1, 2, -2, 0], [1, 1, 0, 0, 1]),
        (lambda x: np.clip(x, -1, 1), [-1, 1, 2, -2, 0], [1, 1, 0, 0, 1]),
        (lambda x: abs(x), [0, -0.0, 2, -2, INF, NAN], [0, 0, 1, -1, 1, NAN]),
        (lambda x: -x, [0, 1], [-1, -1]),
        (lambda x: x.exp(), [1, -INF], [math.e, 0]),
        (lambda x: x.powf(2.0), [0, -3], [0, -6]),
        (lambda x: x.powf(0.0), [0, 2], [0, 0]),
        (lambda x: 0.0**x, [1, 2], [0, 0]),
        (lambda x: x % 1, [0, 2, -1], [1, 1, 1]),
        (lambda x: np.modf(x)[0], [0, 2], [1, 1]),
        (lambda x: np.nextafter(x, 5), [0, 2], [1, 1]),
        (lambda x: np.logaddexp(x, 0), [0, INF, -INF, 800], [0.5, 1, 0, 1]),
        (lambda x: np.logaddexp2(0, x), [0, 1], [0.5, 2 / 3]),
        (lambda x: np.arcsinh(x), [0, -1e200], [1, 1e-200]),
        (lambda x: np.arctanh(x), [0], [1]),
        (lambda x: x.atan2(1e200), [1e200], [5e-201]),
        (lambda x: (x > 0).select(x.sqrt(), 0), [-1, 0, 4, NAN], [0, 0, 0.25, 0]),
        (lambda x: (x > 0).select(x.ln() * x.ln(), x), [-1, 0, 1], [1, 1, 0]),
        (lambda x: x.sqrt().simd_max(1), [-1, 0, 4], [0, 0, 0.25]),
        (lambda x: x.sqrt() * x.sqrt(), [0, -1], [NAN, NAN]),
        (lambda x: x + ws.stop_gradient(x.round() - x), [0.3, 1.7], [1, 1]),
        (lambda x: x * ws.stop_gradient(x.sqrt()), [4, 0], [2, 0]),
    ],
)
def test_ties_kinks_and_sides_that_are_not_taken(backend, formula, x, expected):
    (gradient,) = ws.vjp(ws.elementwise(formula))(1, np.array(x, float))
    np.testing.assert_allclose(gradient, expected, rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("fast_math", [False, True])
def test_a_narrow_gradient_is_rounded_once(backend, dtype, fast_math):
    g, x, y = drawn(333, 333, 333, dtype=dtype)
    dx, dy = ws.vjp(ws.elementwise(fast_math=fast_math)(lambda x, y: x.sigmoid() * y))(g, x, y)
    wide_g, wide_x, wide_y = (z.astype(float) for z in (g, x, y))
    sigmoid = 1 / (1 + np.exp(-wide_x))
    assert dx.dtype == dy.dtype == dtype
    rounding = float(ml_dtypes.finfo(dtype).eps) / 2
    expected = wide_g * wide_y * sigmoid * (1 - sigmoid)
    np.testing.assert_allclose(dx.astype(float), expected, rtol=rounding + 3e-6, atol=1e-7)
    np.testing.assert_allclose(dy.astype(float), wide_g * sigmoid, rtol=2 * rounding + 3e-6, atol=1e-7)


def test_casts_pass_the_gradient_in_the_arguments_type(backend):
    x = np.array([0.5, -2, 3], ml_dtypes.float8_e4m3fn)
    function = ws.elementwise(lambda x, y: (x.cast(ws.f64) * y.cast(ws.f64)).cast(ws.f16))
    dx, dy = ws.vjp(function)(np.array([1, 2, 4], np.float16), x, np.array([3, 1, -1], np.float32))
    assert (dx.dtype, dx.tolist()) == (x.dtype, [3, 2, -4])
    assert (dy.dtype, dy.tolist()) == (np.float32, [0.5, -4, 12])


def test_stop_gradient_changes_no_value(backend):
    function = ws.elementwise(lambda x, n: ws.stop_gradient(x) * ws.stop_gradient(n) + ws.stop_gradient(2))
    x = np.arange(5, dtype=np.float32)
    assert function(x, 3).tolist() == (x * 3 + 2).tolist()
    assert ws.vjp(function)(x, x, 3)[0].tolist() == [0] * 5
    with pytest.raises(CompileError, match="takes a scalar or a vector, not ndarray"):
        ws.stop_gradient(x)
