"""Untyped scalars: ids, sizes, counts and number arguments, which behave as Python's own numbers."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, overload

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import BOOL, F64, I64, Data, limits
from warpsimd.ir.nodes import Constant
from warpsimd.language.arithmetic import compare
from warpsimd.language.equality import unequal
from warpsimd.language.hints import no_attribute, spelling
from warpsimd.language.lanewise import Numeric
from warpsimd.language.library_calls import has_mark
from warpsimd.language.operands import (
    Operand,
    Uniform,
    adapt,
    fault_if,
    is_operand,
    is_plain_int,
    is_run_time,
    lanewise,
    natural_dtype,
    typed_value,
    unify,
    wrap,
)
from warpsimd.language.powers import by_squaring, power, refuse_modulus, whole_power
from warpsimd.language.static_types import ScalarLike, ScalarT, SimdT
from warpsimd.language.tracing import current, refuse
from warpsimd.reflection.uses import uses_of
from warpsimd.symbolic.numbers import Integer
from warpsimd.user_code import is_users

Operator = Callable[[Any, Any], Any]

OVERFLOW = "overflow: an untyped int has 64 bits"
# The methods of `enum.Flag` that ask for the class of their other operand.
_FLAG_OPERATORS = {"Flag.__and__", "Flag.__or__", "Flag.__xor__", "Flag._get_value"}


def untyped(scalar: Any) -> Any:
    """Turns an i64, f64 or bool scalar into an untyped one, which outside a kernel is a Python number."""
    return Number._of(scalar._value) if current() else scalar.item()


def _promote(*numbers: Any) -> list[Any]:
    """Converts untyped operands as Python's arithmetic does: to f64 if any is a float, otherwise to i64."""
    dtype = F64 if F64 in map(natural_dtype, numbers) else I64
    return [wrap(adapt(number, dtype)) for number in numbers]


def _fault_if_wrapped(result: Any, estimate: Any) -> None:
    """Wrapping moves an i64 by 2**64 or more, far beyond the error of an estimate in f64."""
    fault_if(((estimate - result.cast(F64)).abs() > 2.0**62)._value, OVERFLOW)


def _with_overflow_check(combine: Operator) -> Operator:
    """Adds a fault for an i64 result that wraps, where a Python int would have grown."""

    def checked(a: Any, b: Any) -> Any:
        result = combine(a, b)
        if result.dtype == I64 and (isinstance(result._value, Constant) or not result._value.is_bounded):
            _fault_if_wrapped(result, combine(a.cast(F64), b.cast(F64)))
        return result

    return checked


def _with_division_checks(combine: Operator) -> Operator:
    """Adds the faults that a typed division lacks: a float divisor of zero, and the least int over -1."""

    def divide(a: Any, b: Any) -> Any:
        if combine is operator.truediv:
            a, b = a.cast(F64), b.cast(F64)
        if b.dtype == F64:
            fault_if((b == 0)._value, "division by zero")
        elif combine is operator.floordiv:
            fault_if(((a == limits(I64)[0]) & (b == -1))._value, OVERFLOW)
        return combine(a, b)

    return divide


def _shift_right(a: Any, count: Any) -> Any:
    fault_if((count < 0)._value, "negative shift count")
    return a >> count.simd_min(63)


def _shift_left(a: Any, count: Any) -> Any:
    result = (count < 64).select(a << count, 0)
    fault_if((_shift_right(result, count) != a)._value, OVERFLOW)
    return result


def _int_power(a: Any, b: Any) -> Any:
    message = "an int to the negative power {} is a float, but types are fixed: make the base a float"
    fault_if((b < 0)._value, message, b._value)
    result = whole_power(a, b)
    _fault_if_wrapped(result, whole_power(a.cast(F64), b))
    return result


def _float_power(a: Any, b: Any) -> Any:
    """Adds faults where Python raises, or gives a complex number."""
    result, are_finite = a**b, a.is_finite() & b.is_finite()
    fault_if((are_finite & (a == 0) & (b < 0))._value, "zero cannot be raised to a negative power")
    fault_if((are_finite & result.is_nan())._value, "a negative number to a fractional power is complex")
    fault_if((are_finite & result.is_infinite())._value, "overflow: the power is too large for a float")
    return result


def _require_same_bits_in_python(base: Any, exponent: Any) -> None:
    """Refuses an inexact float power that the "python" backend would leave to Python. See `origins`."""
    is_power_of_two = not isinstance(base, Operand) and abs(math.frexp(base)[0]) == 0.5
    if is_power_of_two and natural_dtype(exponent) != F64:
        return
    if (is_run_time(base) or is_run_time(exponent)) and not has_mark([base, exponent]):
        raise refuse(
            "a float `**` cannot take only a loop's counter, or values that are constants on some path, "
            "since plain Python would compute that with other bits: give one side a type, as in "
            "ws.f32(x) ** y, or write x * x or math.sqrt(x)"
        )


def _power(base: Any, exponent: Any) -> Any:
    if typed_value(base) or typed_value(exponent):
        return power(base, exponent)
    a, b = _promote(base, exponent)
    if a.dtype == F64 or (is_plain_int(exponent) and exponent < 0):
        _require_same_bits_in_python(base, exponent)
        return untyped(_float_power(a.cast(F64), b.cast(F64)))
    if is_plain_int(exponent) and exponent > 0:
        return by_squaring(+base, exponent)  # Products keep their bounds, which matter for an index.
    return untyped(_int_power(a, b))


def _with_reflected(combine: Operator) -> tuple[Operator, Operator]:
    """Returns an operator and its reflected form, such as `__add__` and `__radd__`."""

    def forward(a: Any, b: Any) -> Any:
        return NotImplemented if isinstance(b, Operand) and b._leads else combine(a, b)

    return forward, lambda b, a: combine(a, b)


def _operators(python: Operator, on_untyped: Operator | None = None) -> tuple[Operator, Operator]:
    """Makes a binary operator and its reflected form.

    With a typed operand, the number takes that type and `python` is applied. Two untyped operands are
    promoted and go to `on_untyped`, which follows Python's rules.
    """

    def combine(a: Any, b: Any) -> Any:
        if typed_value(a) or typed_value(b):
            return python(*map(wrap, unify(a, b)))
        if on_untyped is None:  # This is a bitwise operator, for which two bools give a bool.
            return untyped(python(*map(wrap, unify(a, b))))
        return untyped(on_untyped(*_promote(a, b)))

    return _with_reflected(combine)


def _compare(name: str, a: Any, b: Any) -> Any:
    if any(isinstance(x, Operand) and x._leads for x in (a, b)):
        return NotImplemented
    if typed_value(a) or typed_value(b):
        return compare(name, a, b)
    return untyped(lanewise(name, *_promote(a, b)))


def _unary(combine: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda number: untyped(combine(*_promote(number)))


def _negate(x: Any) -> Any:
    return -x if x.dtype == F64 else _with_overflow_check(operator.sub)(x.dtype(0), x)


class Number(Uniform):
    """An untyped scalar: a run-time bool, 64-bit int or double that takes the type of any typed operand."""

    _adapts = True
    __hash__ = Uniform.__hash__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The Python class, so that `isinstance(n, int)` answers as it would for the number itself."""
        if sys._getframe(1).f_code.co_qualname in _FLAG_OPERATORS:
            # An IntFlag would try to make a member from `flag & n`, so it must defer to our operator.
            return Number
        return {"b": bool, "i": int, "f": float}[self._value.type.dtype.kind]

    def _concrete(self, use: str) -> Data:
        """Each element may have its own number, and those may have been folded to one constant."""
        if (data := super()._concrete(use)).ndim and (data != data.flat[0]).any():
            raise refuse(f"each element has its own number here, so it cannot be {use}")
        return data.reshape(-1)[:1].reshape(())

    __add__, __radd__ = _operators(operator.add, _with_overflow_check(operator.add))
    __sub__, __rsub__ = _operators(operator.sub, _with_overflow_check(operator.sub))
    __mul__, __rmul__ = _operators(operator.mul, _with_overflow_check(operator.mul))
    __truediv__, __rtruediv__ = _operators(operator.truediv, _with_division_checks(operator.truediv))
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv, _with_division_checks(operator.floordiv))
    __mod__, __rmod__ = _operators(operator.mod, _with_division_checks(operator.mod))
    __divmod__, __rdivmod__ = _with_reflected(lambda a, b: (a // b, a % b))
    __lshift__, __rlshift__ = _operators(operator.lshift, _shift_left)
    __rshift__, __rrshift__ = _operators(operator.rshift, _shift_right)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __xor__, __rxor__ = _operators(operator.xor)

    __lt__, __gt__ = _with_reflected(lambda a, b: _compare("lt", a, b))
    __le__, __ge__ = _with_reflected(lambda a, b: _compare("le", a, b))

    def __eq__(self, other: object) -> Any:
        return _compare("eq", self, other) if is_operand(other) else unequal(self, other)

    def __ne__(self, other: object) -> Any:
        return _compare("ne", self, other) if is_operand(other) else unequal(self, other)

    __pos__ = _unary(operator.pos)
    __neg__ = _unary(_negate)
    __abs__ = _unary(lambda x: x.abs() if x.dtype == F64 else x.simd_max(_negate(x)))

    def _as_public_call(self, elements: Data) -> tuple[type, tuple[float]]:
        return self.__class__, (elements.item(),)

    def __invert__(self) -> Any:
        if natural_dtype(self) == BOOL:
            raise CompileError("`~` on a Python bool gives -1 or -2: write `flag == False`")
        return untyped(~wrap(self._value))

    def __pow__(self, exponent: Any, modulus: None = None) -> Any:
        refuse_modulus(modulus)
        return _power(self, exponent)

    def __rpow__(self, base: Any) -> Any:
        return _power(base, self)

    def __getattr__(self, name: str) -> Any:
        caller = sys._getframe(1)
        # A Fraction or a Decimal on the left of an operator asks for this, having taken us for an int.
        if name == "numerator" and not (is_users(caller) and name in uses_of(caller.f_code).names):
            raise CompileError(
                "a run-time number cannot meet a Fraction or a Decimal: convert that to a float"
            )
        if not name.startswith("_") and hasattr(self.__class__, name):
            return python_attribute(self, name)
        if name.startswith("_") or not hasattr(wrap(self._value), name) or name == "dtype":
            equivalent = spelling(name)
            hint = equivalent and f"{equivalent}, with a type as in x = ws.f32(n)"
            raise no_attribute("a Python number", name, hint)
        typed = "Mask[N].splat(flag) or ws.i64(n) > 0" if natural_dtype(self) == BOOL else "ws.f32(x)"
        raise CompileError(f"a Python number has no method {name}(): give it a type first, as in {typed}")


# The attributes of Python's own bool, int and float, computed at run time.


def _magnitude(n: Any) -> Any:
    return wrap(n._value).cast(I64).abs().to_bits()


def _is_integer(n: Any) -> Any:
    x = wrap(n._value)
    return untyped(x - x.floor() == 0) if x.dtype == F64 else True


def _real(n: Any) -> Any:
    return +n if n._value.type.dtype == BOOL else n


_PROPERTIES: dict[str, Callable[[Any], Any]] = {
    "real": _real,
    "imag": lambda n: n.__class__().imag,
    "numerator": _real,
    "denominator": lambda n: 1,
}
_METHODS: dict[str, Callable[[Any], Any]] = {
    "conjugate": _real,
    "is_integer": _is_integer,
    "bit_length": lambda n: untyped((64 - _magnitude(n).leading_zeros()).cast(I64)),
    "bit_count": lambda n: untyped(_magnitude(n).count_ones().cast(I64)),
}


def _unavailable(name: str, *_: Any, **__: Any) -> Any:
    raise refuse(
        f"this number is known only when the kernel runs, so it has no {name}(): compute with operators, "
        "or annotate the parameter that it comes from with ws.Const"
    )


def python_attribute(number: Any, name: str) -> Any:
    """Returns an attribute that the number's Python class has, such as `real` or `bit_length`."""
    if name in _PROPERTIES:
        return _PROPERTIES[name](number)
    return partial(_METHODS[name], number) if name in _METHODS else partial(_unavailable, name)


class AsPython:
    """Wraps a `Number` for one attribute access, and looks in its Python class first."""

    def __init__(self, number: Number) -> None:
        self.number = number

    def __getattribute__(self, name: str) -> Any:
        number = object.__getattribute__(self, "number")
        if hasattr(zero := number.__class__(), name):
            return getattr(number, name) if name in dir(Number) else python_attribute(number, name)
        return getattr(zero if name.endswith("__") else number, name)


@overload
def cdiv(a: int | np.integer[Any], b: int | np.integer[Any]) -> int: ...
@overload  # With `float` here, pyright would also give it to an untyped size, which then is no grid.
def cdiv(a: float, b: float) -> Any: ...
@overload
def cdiv(a: SimdT, b: SimdT | ScalarLike) -> SimdT: ...
@overload
def cdiv(a: ScalarLike, b: SimdT) -> SimdT: ...
@overload
def cdiv(a: ScalarT, b: ScalarLike) -> ScalarT: ...
@overload
def cdiv(a: ScalarLike, b: ScalarT) -> ScalarT: ...
def cdiv(a: Any, b: Any) -> object:
    """Returns `a / b` rounded up, which is how many pieces of size `b` cover `a`.

    It takes Python numbers, scalars and vectors, of either sign, and unlike `(a + b - 1) // b` it has no sum
    that could overflow. A divisor of zero fails as it does for `//`.
    """
    # A test of the remainder would split a replay.
    if all(type(x) is int or type(x) is Integer for x in (a, b)):
        return -(-a // b)
    whole, rest = divmod(a, b)
    return whole + ((rest != 0).cast(whole.dtype) if isinstance(whole, Numeric) else rest != 0)
