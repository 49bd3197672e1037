"""Values that are a Python number on some paths and typed on others, as `x if x > 0 else 0` is.

Python would compute with the number in its own way, in 64 bits, until that meets a typed operand. So a mixed
value keeps both forms. The two mostly agree, and the number's form then costs nothing.
"""

import contextvars
import operator
from collections.abc import Callable, Sequence
from typing import Any

from warpsimd.errors import Error, fault_message
from warpsimd.ir.builder import value_key
from warpsimd.ir.nodes import Value
from warpsimd.language.operands import (
    Operand,
    adapt,
    fault_if,
    is_operand,
    lanewise,
    typed_value,
    unify,
    wrap,
)
from warpsimd.language.printing import as_template
from warpsimd.language.tracing import current


class Mixed(Operand):
    """Where `_is_number` holds, it is `_number`, and its typed form has that number converted."""

    _leads = True

    def __init__(self, typed: Value, is_number: Value, number: Any) -> None:
        self._value, self._is_number, self._number = typed, is_number, number

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(typed_form(self))

    def __getattr__(self, name: str) -> Any:
        return getattr(typed_form(self), name)

    def __getitem__(self, key: Any) -> Any:
        return typed_form(self)[key]

    def __bool__(self) -> bool:
        return bool(typed_form(self))

    def __repr__(self) -> str:
        return repr(typed_form(self))

    def __format__(self, spec: str) -> str:
        return format(typed_form(self), spec)


def typed_form(x: Any) -> Any:
    return wrap(x._value) if type(x) is Mixed else x


def on_both_forms(function: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
    """Applies a function of numbers to what the operands are on each path."""
    mixed, typed = [x for x in operands if type(x) is Mixed], [*map(typed_form, operands)]
    if not mixed or any(typed_value(x) if is_operand(x) else True for x in operands if type(x) is not Mixed):
        return function(*typed, **options)  # Python would convert the numbers too.
    are_numbers = wrap(mixed[0]._is_number)
    for x in mixed[1:]:
        are_numbers = lanewise("and", are_numbers, wrap(x._is_number))
    numbers = [x._number if type(x) is Mixed else x for x in operands]
    if not any(isinstance(x, Operand) for x in numbers):
        try:
            number = function(*numbers, **options)
        except (ArithmeticError, ValueError) as error:
            fault_if(are_numbers._value, as_template(fault_message(error))[0])
            return function(*typed, **options)
        is_operator = getattr(function, "__module__", None) == operator.add.__module__
        if is_operator and contextvars.Context().run(_agrees, function, number, numbers, operands):
            return Mixed(function(*typed)._value, are_numbers._value, number)
    context = current()
    assert context
    return context.flow.choose(
        are_numbers._value, lambda: function(*numbers, **options), lambda: function(*typed, **options)
    )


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
