"""Values that are a Python number on some paths and typed on others, as `x if x > 0 else 0` is.

Python would compute with the number in its own way, in 64 bits, until that meets a typed operand. So a mixed
value keeps both forms. The two mostly agree, and the number's form then costs nothing.
"""

import contextvars
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np

from warpsimd.errors import Error, fault_message
from warpsimd.ir.builder import value_key
from warpsimd.ir.dtypes import BOOL, FLOATS
from warpsimd.ir.nodes import Value
from warpsimd.language.operands import (
    Operand,
    adapt,
    fault_if,
    is_operand,
    lanewise,
    natural_dtype,
    typed_value,
    unify,
    wrap,
)
from warpsimd.language.printing import as_template
from warpsimd.language.tracing import current, refuse
from warpsimd.language.untyped import Number, untyped


class Mixed(Operand):
    """Where `_is_number` holds, it is `_number`, and its typed form has that number converted."""

    _leads = True

    def __init__(self, typed: Value, is_number: Value, number: Any) -> None:
        self._value, self._is_number, self._number = typed, is_number, number

    def _changed(self, change: Callable[[Value], Value]) -> Self:
        number = self._number._changed(change) if isinstance(self._number, Operand) else self._number
        return type(self)(change(self._value), self._is_number, number)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return typed_form(self).__class__

    def __hash__(self) -> int:
        raise refuse("this value is known only when the kernel runs, so it cannot be a key: compare with ==")

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and (hasattr(int, name) or hasattr(float, name)):
            raise refuse(
                f"the class of this value depends on the path: write float(x).{name} or int(x).{name}"
            )
        return getattr(typed_form(self), name)

    def __getitem__(self, key: Any) -> Any:
        return typed_form(self)[key]

    def __bool__(self) -> bool:
        return bool(typed_form(self))

    def __repr__(self) -> str:
        return repr(typed_form(self))

    def __format__(self, spec: str) -> str:
        return format(typed_form(self), spec)


class IntOrFloat(Mixed):
    """Likewise an untyped float that is an int on some paths, as `0.5 if x > 0 else 0` is."""

    _adapts = True


def typed_form(x: Any) -> Any:
    return wrap(x._value) if type(x) is Mixed else Number._of(x._value) if type(x) is IntOrFloat else x


def _gives_type(x: Any) -> bool:
    value = not isinstance(x, Mixed) and is_operand(x) and typed_value(x)
    return bool(value and value.type.dtype != BOOL)


def _takes_a_type(function: Callable[..., Any], operands: Sequence[Any]) -> bool:
    """Whether a typed operand converts the numbers. The condition of `np.where` has no part in that."""
    return any(map(_gives_type, operands[1:] if function is np.where else operands))


def keeping_numbers(function: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
    """Calls NumPy or `select`. On numbers alone they give 64 bits, which here become a number again."""
    with np.errstate(all="ignore"):  # No element may take the path on which these numbers are.
        result = function(*operands, **options)
    if _takes_a_type(function, operands) or not _gives_type(result):
        return result
    return untyped(result) if isinstance(result, Operand) else result.item()


def numpy_on_forms(function: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
    """Calls one of NumPy's functions, or `select`, on what the operands are on each path."""
    keeps_exponent = function is np.power and _may_be_an_int_exponent(operands[-1])
    converts = _takes_a_type(function, operands) and not keeps_exponent
    if converts or not any(isinstance(x, Mixed) for x in operands):
        return function(*map(typed_form, operands), **options)
    return on_each_form(partial(keeping_numbers, function, **options), operands)


def on_both_forms(function: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
    """Applies an operator, a conversion or a function of `math` to what the operands are on each path."""
    mixed, typed = [x for x in operands if type(x) is Mixed], [*map(typed_form, operands)]
    if function is operator.pow and _may_be_an_int_exponent(operands[1]):
        return on_each_form(function, operands)
    if any(typed_value(x) if is_operand(x) else True for x in operands if not isinstance(x, Mixed)):
        return function(*typed, **options)  # Python would convert the numbers too.
    is_operator = getattr(function, "__module__", None) == operator.add.__module__
    if not mixed or not is_operator or function is operator.pow:
        return on_each_form(partial(function, **options), operands)
    are_numbers = wrap(mixed[0]._is_number)
    for x in mixed[1:]:
        are_numbers = lanewise("and", are_numbers, wrap(x._is_number))
    numbers = [x._number if type(x) is Mixed else x for x in operands]
    if not any(isinstance(x, Operand) for x in numbers):
        with suppress(ArithmeticError, ValueError):
            if contextvars.Context().run(_agrees, function, number := function(*numbers), numbers, operands):
                return Mixed(function(*typed)._value, are_numbers._value, number)
    return _choose(are_numbers._value, lambda: function(*numbers), lambda: function(*typed))


def _may_be_an_int_exponent(x: Any) -> bool:
    """An int exponent multiplies, where a float of the same value takes a logarithm."""
    if not isinstance(x, Mixed) or natural_dtype(x) not in FLOATS:
        return False
    return isinstance(x._number, Mixed) or natural_dtype(x._number) not in FLOATS


def on_each_form(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Branches on the form of each mixed operand in turn, and calls the function on every side."""
    if (mixed := next((x for x in operands if isinstance(x, Mixed)), None)) is None:
        return function(*operands)

    def side(form: Callable[[Mixed], Any]) -> Any:
        return on_each_form(
            function,
            [form(x) if isinstance(x, Mixed) and x._is_number is mixed._is_number else x for x in operands],
        )

    return _choose(mixed._is_number, lambda: side(lambda x: x._number), lambda: side(typed_form))


def _choose(is_number: Value, on_numbers: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """What Python raises for constant numbers is a fault, since no element may take their path."""

    def or_fault() -> Any:
        try:
            return on_numbers()
        except (ArithmeticError, ValueError) as error:
            fault_if(is_number, as_template(fault_message(error))[0])
            return otherwise()

    context = current()
    assert context
    return context.flow.choose(is_number, or_fault, otherwise)


def _agrees(
    function: Callable[..., Any], number: Any, numbers: Sequence[Any], operands: Sequence[Any]
) -> bool:
    """Whether an operator gives this number too if the constants are converted first."""
    try:
        pairs = zip(numbers, operands, strict=True)
        converted = [wrap(adapt(n, x._value.type.dtype)) if type(x) is Mixed else n for n, x in pairs]
        (typed,) = unify(function(*converted))
        return value_key(adapt(number, typed.type.dtype)) == value_key(typed)
    except Error:
        return False


def _method(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: on_both_forms(function, *operands[:: -1 if is_reflected else 1])


_ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor"
for _name in *_ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert":
    setattr(Mixed, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
for _name in _ARITHMETIC:
    setattr(Mixed, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), is_reflected=True))
for _name, _reflected in ("__divmod__", False), ("__rdivmod__", True):
    setattr(Mixed, _name, _method(divmod, _reflected))
