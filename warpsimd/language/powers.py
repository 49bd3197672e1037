"""`**` on typed values.

The kind of the exponent chooses the method, and never whether it is a constant: a loop's counter is a
constant on the "python" backend and a run-time value on the others, and all must give the same bits.
"""

from typing import Any

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import F32, F64, FLOATS, HALVES, I64, INTEGERS, bit_width
from warpsimd.language.broadcasting import broadcast_to, broadcast_type
from warpsimd.language.operands import (
    Operand,
    adapt,
    fault_if,
    is_plain_int,
    is_typed_float,
    natural_dtype,
    typed_value,
    unify,
    wrap,
)
from warpsimd.language.slopes import with_slopes
from warpsimd.language.tracing import apply, current, options

_NEGATIVE = "an integer cannot be raised to the negative power {}: convert it with .cast(f32)"


def refuse_modulus(modulus: object) -> None:
    if modulus is not None:
        raise CompileError("pow() takes no modulus here: multiply and take `%` in a loop")


def by_squaring(base: Any, exponent: int) -> Any:
    """Unrolls the op `power` for a constant exponent of 1 or more."""
    if exponent == 1:
        return base
    root = by_squaring(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def whole_power(base: Any, exponent: Any) -> Any:
    """Raises a typed value to a Python int that is not negative, or to a typed one taken as unsigned."""
    if is_plain_int(exponent):
        return by_squaring(base, exponent) if exponent else whole_power(base, wrap(adapt(0, I64)))
    count = exponent.to_bits()
    if base._value.is_always(2) and not base._value.type.width:
        return (count < bit_width(base._dtype)).select(1 << count.cast(base._dtype), 0)
    return wrap(apply("power", base._value, count._value))


def _reciprocal_power(base: Any, count: Any) -> Any:
    x = base.cast(F32) if base._dtype in HALVES else base
    whole = whole_power(x, count)
    overflows = whole.is_infinite()  # The reciprocal may still be a subnormal number.
    inverse = 1 / overflows.select(x, whole)
    result = overflows.select(whole_power(inverse, count), inverse)

    def slopes() -> list[Any]:  # The chain rule would square `whole`, which overflows far sooner.
        return [result / x * -(float(count) if is_plain_int(count) else count.to_bits().cast(x._dtype))]

    return with_slopes(result, [x], slopes).cast(base._dtype)


def _to_integer(base: Any, exponent: Any) -> Any:
    """Raises a typed value to a Python int or a typed one, of either sign."""
    if is_plain_int(exponent):
        if exponent >= 0:
            return whole_power(base, exponent)
        if base._dtype in INTEGERS:
            raise CompileError(_NEGATIVE.format(exponent))
        return _reciprocal_power(base, -exponent)
    if base._dtype in FLOATS:
        count = exponent.abs()
        return (exponent < 0).select(_reciprocal_power(base, count), whole_power(base, count))
    result = whole_power(base, exponent)
    spread = wrap(broadcast_to(apply, exponent._value, result._value.type.shape))  # A fault names a lane.
    fault_if((spread < 0)._value, _NEGATIVE, spread._value)
    return result


def power(base: Any, exponent: Any) -> Any:
    """Returns `base ** exponent`, where at least one of them is typed."""
    if (context := current()) and context.elements and any(map(is_typed_float, (base, exponent))):
        context.elements.require_our_operator("**", base, exponent)
    if not typed_value(exponent) and natural_dtype(exponent) != F64:
        count = wrap(adapt(exponent, I64)) if isinstance(exponent, Operand) else int(exponent)
        return _to_integer(wrap(*unify(base)), count)
    a, b = unify(base, exponent)
    if broadcast_type(a.type, b.type).dtype in INTEGERS:
        return _to_integer(wrap(a), wrap(b))
    return wrap(apply("math", a, b, function="powf", fast=options().fast_math))
