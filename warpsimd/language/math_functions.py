"""The functions of `math` on run-time values.

A scalar is converted to a double, as Python does. The result is untyped, and an error of Python's is a fault.
A vector stands for each of its elements. It keeps its type, and gets C's special values, as in Numba.

In an elementwise function, what is a vector in a trace may be a scalar in plain Python. So there the type
decides instead: a typed float is treated as a vector, and anything else as a scalar.
"""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

from warpsimd.ir.dtypes import F64, FLOATS, I64, U64
from warpsimd.language.elements import current_elements
from warpsimd.language.formulas import ON_FLOATS, ON_NUMBERS, Formula
from warpsimd.language.library_calls import cannot_be_told, has_mark, of_one_type, unsupported
from warpsimd.language.operands import adapt, fault_if, fp8_as_f32, is_typed_float, typed_value, unify, wrap
from warpsimd.language.simd import Simd
from warpsimd.language.untyped import OVERFLOW, untyped

# `prod` and `sumprod` only apply operators, and so take any value as they are.
FUNCTIONS = [f for name, f in vars(math).items() if callable(f) and name[0] != "_" and "prod" not in name]

_SAME_NAME = (
    "cbrt", "ceil", "copysign", "cos", "cosh", "degrees", "erf", "erfc", "exp", "exp2", "expm1", "fabs",
    "floor", "fmod", "isfinite", "isinf", "isnan", "log", "log10", "log1p", "log2", "modf", "nextafter",
    "radians", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
)  # fmt: skip
_INVERSES = ("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh")
_FORMULAS: dict[str, Formula] = {
    **{name: (ON_FLOATS | ON_NUMBERS)[name] for name in _SAME_NAME},
    **{name: ON_FLOATS[f"arc{name[1:]}"] for name in _INVERSES},
    "fma": lambda x, factor, addend: x.mul_add(factor, addend),
    "hypot": lambda first, *others: reduce(ON_FLOATS["hypot"], others, first if others else first.abs()),
    "pow": lambda x, exponent: x.powf(exponent),
}
_ROUNDING, _TESTS = ("ceil", "floor", "trunc"), ("isfinite", "isinf", "isnan")
# Python's own results for these have our bits, so it does not matter which of us computes them.
_EXACT = {*_ROUNDING, *_TESTS, "copysign", "fabs", "fma", "fmod", "modf", "nextafter", "sqrt"}
_NEVER_RAISE = {*_TESTS, "copysign", "degrees", "fabs", "hypot", "modf", "nextafter", "radians"}


def as_int(x: Any) -> Any:
    """Truncates a typed value to i64. Where Python would raise, or need more bits, that is a fault."""
    if (dtype := x._value.type.dtype) in (*FLOATS, U64):
        fits = x < 2**63 if dtype == U64 else (x.cast(F64) >= -(2.0**63)) & (x.cast(F64) < 2.0**63)
        fault_if((~fits)._value, OVERFLOW)
    return x.cast(I64)


def _is_vector(x: Any) -> bool:
    return bool((value := typed_value(x)) and value.type.width)


def _on_doubles(name: str, *operands: Any) -> Any:
    result = _FORMULAS[name](*operands)
    if name not in _NEVER_RAISE:
        has_nan = reduce(operator.or_, (x.is_nan() for x in operands))
        are_finite = reduce(operator.and_, (x.is_finite() for x in operands))
        fails = (result.is_nan() & ~has_nan) | (result.is_infinite() & are_finite)
        message = f"math domain or range error: math.{name}({', '.join('{}' for _ in operands)})"
        fault_if(fails._value, message, *(x._value for x in operands))
    return result


def _on_scalars(name: str, arguments: tuple[Any, ...]) -> Any:
    if name in _ROUNDING:
        x = fp8_as_f32(wrap(*unify(*arguments)))
        return untyped(as_int(_FORMULAS[name](x) if x._value.type.dtype in FLOATS else x))
    doubles = [wrap(adapt(x, F64)).cast(F64) for x in arguments]
    if name == "log":  # The second argument is a base.
        return reduce(operator.truediv, [untyped(_on_doubles(name, x)) for x in doubles])
    result = _on_doubles(name, *doubles)
    return tuple(map(untyped, result)) if isinstance(result, tuple) else untyped(result)


def _on_vectors(name: str, arguments: tuple[Any, ...]) -> Any:
    operands = of_one_type(f"math.{name}()", arguments, floats_only=name not in (*_ROUNDING, *_TESTS))
    if name == "log" and len(operands) == 2:
        return operands[0].log(operands[1])
    if name in _ROUNDING:
        (x,) = operands
        return as_int(_FORMULAS[name](x)) if x._value.type.dtype in FLOATS else x
    return _FORMULAS[name](*operands)


def compute(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Stands for a call of one of `FUNCTIONS` that has a run-time argument."""
    name = function.__name__
    call = f"math.{name}()"
    if name not in _FORMULAS or keywords:
        raise unsupported(f"math.{name}({', '.join(f'{x}=' for x in keywords)})", name, Simd)
    with suppress(ValueError):  # This raises Python's own TypeError for a wrong number of arguments.
        function(*(0.5 for _ in arguments))
    keeps_type = any(map(_is_vector, arguments))
    if elements := current_elements():
        keeps_type = name not in _ROUNDING and any(map(is_typed_float, arguments))
        if not keeps_type:
            arguments = tuple(elements.scalar(x) if _is_vector(x) else x for x in arguments)
    if not has_mark(arguments) and (keeps_type or name not in _EXACT):
        raise cannot_be_told(call, name, Simd)
    return (_on_vectors if keeps_type else _on_scalars)(name, arguments)
