"""What NumPy's ufuncs compute, in terms of our ops. `math`'s functions share the formulas.

Each formula takes typed scalars or vectors of one element type. The tables are keyed by a ufunc's `__name__`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from warpsimd.ir.dtypes import F32, F64, FLOATS, HALVES, SIGNED, U8, UNSIGNED, bit_width
from warpsimd.language.slopes import with_slopes

Formula = Callable[..., Any]

_LN_2 = math.log(2)
_HUGE = 2.0**60  # Adding 1 to this changes nothing in f64, and its square is finite in f32.


def _method(name: str) -> Formula:
    return lambda x, *others: getattr(x, name)(*others)


def _through_f32(formula: Formula) -> Formula:
    """Makes a formula of several steps round only once to f16 or bf16."""

    def widened(*operands: Any) -> Any:
        if (dtype := operands[0]._dtype) not in HALVES:
            return formula(*operands)
        return formula(*(x.cast(F32) for x in operands)).cast(dtype)

    return widened


def _by_kind(on_floats: Formula, on_integers: Formula) -> Formula:
    return lambda x, *others: (on_floats if x._dtype in FLOATS else on_integers)(x, *others)


def _keeping_nan(method: str) -> Formula:
    def pick(a: Any, b: Any) -> Any:
        return a.is_nan().select(a, b.is_nan().select(b, getattr(a, method)(b)))

    return _by_kind(pick, _method(method))


def _absolute(x: Any) -> Any:
    return x if x._dtype in UNSIGNED else x.abs()


def _sign(x: Any) -> Any:
    return x.simd_min(1) if x._dtype in UNSIGNED else (x == 0).select(0, x.signum())


def _is_whole_shift(count: Any) -> Any:
    """NumPy shifts every bit out where our operators take the count modulo the width."""
    return count.to_bits() >= bit_width(count._dtype)


def _right_shift(x: Any, count: Any) -> Any:
    shifted = x >> count
    return _is_whole_shift(count).select(x >> (bit_width(x._dtype) - 1) if x._dtype in SIGNED else 0, shifted)


def _asinh(x: Any) -> Any:
    a = x.abs()
    is_huge = a > _HUGE
    logarithm = is_huge.select(a, a + a * a / (1 + a.mul_add(a, 1).sqrt())).ln_1p()
    result = is_huge.select(logarithm + _LN_2, logarithm).copysign(x)
    return with_slopes(result, [x], lambda: [1 / x.hypot(1)])


def _acosh(x: Any) -> Any:
    excess, is_huge = x - 1, x > _HUGE
    logarithm = is_huge.select(x, excess + excess.mul_add(excess, 2 * excess).sqrt()).ln_1p()
    result = (x < 1).select(math.nan, is_huge.select(logarithm + _LN_2, logarithm))
    return with_slopes(result, [x], lambda: [excess.rsqrt() * (x + 1).rsqrt()])


def _atanh(x: Any) -> Any:
    a = x.abs()
    result = (0.5 * (2 * a / (1 - a)).ln_1p()).copysign(x)
    return with_slopes(result, [x], lambda: [1 / ((1 - x) * (1 + x))])


def _log_of_sum(exponential: str, scale: float) -> Formula:
    def share(a: Any, b: Any) -> Any:
        return ((a == b).select(0, a - b) / scale).sigmoid()

    def formula(a: Any, b: Any) -> Any:
        gap = (a == b).select(0, -(a - b).abs())  # Equal infinities have no difference.
        result = a.simd_max(b) + getattr(gap, exponential)().ln_1p() * scale
        return with_slopes(result, [a, b], lambda: [share(a, b), share(b, a)])

    return _through_f32(formula)


def _next_after(x: Any, target: Any) -> Any:
    bits = x.to_bits()
    stepped = x._with_bits(((x < target) == (x > 0)).select(bits + 1, bits - 1))
    tiniest = x.dtype.from_bits(1).copysign(target)
    moved = (x == target).select(target, (x == 0).select(tiniest, stepped))
    return with_slopes((x.is_nan() | target.is_nan()).select(math.nan, moved), [x], lambda: [1])


def _modf(x: Any) -> tuple[Any, Any]:
    return with_slopes(x.is_infinite().select(0, x.fract()).copysign(x), [x], lambda: [1]), x.trunc()


_FLOAT_METHODS = {
    **{
        name: name
        for name in [
            "cbrt",
            "copysign",
            "cos",
            "cosh",
            "exp",
            "exp2",
            "hypot",
            "log10",
            "log2",
            "sin",
            "sinh",
            "sqrt",
            "tan",
            "tanh",
        ]
    },
    "arccos": "acos",
    "arcsin": "asin",
    "arctan": "atan",
    "arctan2": "atan2",
    "deg2rad": "to_radians",
    "degrees": "to_degrees",
    "expm1": "exp_m1",
    "fabs": "abs",
    "log": "ln",
    "log1p": "ln_1p",
    "rad2deg": "to_degrees",
    "radians": "to_radians",
    "reciprocal": "recip",
    "rint": "round_ties_even",
    # These three are those of `scipy.special`.
    "erf": "erf",
    "erfc": "erfc",
    "expit": "sigmoid",
}

# NumPy converts integers to floats for these.
ON_FLOATS: dict[str, Formula] = {
    **{name: _method(method) for name, method in _FLOAT_METHODS.items()},
    "arccosh": _through_f32(_acosh),
    "arcsinh": _through_f32(_asinh),
    "arctanh": _through_f32(_atanh),
    "divide": operator.truediv,
    "float_power": lambda x, y: x.cast(F64).powf(y.cast(F64)),
    "heaviside": lambda x, at_zero: (x == 0).select(at_zero, (x < 0).select(0, x.signum())),
    "logaddexp": _log_of_sum("exp", 1),
    "logaddexp2": _log_of_sum("exp2", 1 / _LN_2),
    "modf": _modf,
    "nextafter": _next_after,
}

ON_NUMBERS: dict[str, Formula] = {
    **{name: _by_kind(_method(name), operator.pos) for name in ("ceil", "floor", "trunc")},
    "absolute": _absolute,
    "bitwise_count": lambda x: _absolute(x).count_ones().cast(U8),
    "conjugate": operator.pos,
    "fmax": _method("simd_max"),
    "fmin": _method("simd_min"),
    "fmod": _method("rem_trunc"),
    "isfinite": _by_kind(_method("is_finite"), lambda x: x == x),
    "isinf": _by_kind(_method("is_infinite"), lambda x: x != x),
    "isnan": lambda x: x != x,
    "left_shift": lambda x, count: _is_whole_shift(count).select(0, x << count),
    "maximum": _keeping_nan("simd_max"),
    "minimum": _keeping_nan("simd_min"),
    "negative": _by_kind(operator.neg, _method("wrapping_neg")),
    "positive": operator.pos,
    "right_shift": _right_shift,
    "sign": _sign,
    "signbit": _by_kind(_method("is_sign_negative"), lambda x: x < 0),
    "square": lambda x: x * x,
}
