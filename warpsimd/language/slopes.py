"""Tells `ws.vjp` a value's derivative, where following its ops would give another or none."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.language.operands import Operand, adapt, wrap
from warpsimd.language.tracing import apply, current

_Value = TypeVar("_Value", bound=Operand | float | np.generic)


def _is_differentiated() -> bool:
    return bool((context := current()) and context.is_differentiated)


def with_slopes(value: Any, inputs: Sequence[Any], slopes: Callable[[], Sequence[Any]]) -> Any:
    """Returns `value`, whose derivative by each input is then its slope. Only `ws.vjp` traces those."""
    if not _is_differentiated():
        return value
    operands = (adapt(x, value._dtype) for x in (value, *inputs, *slopes()))
    return wrap(apply("with_slopes", *operands))


def stop_gradient(value: _Value) -> _Value:
    """Returns a scalar, a vector or a mask unchanged, but `ws.vjp` takes the result as a constant."""
    if not isinstance(value, Operand | int | float | np.generic):
        raise CompileError(
            f"stop_gradient() takes a scalar or a vector, not {type(value).__name__}: call it inside the "
            "function, on one value at a time"
        )
    if not (isinstance(value, Operand) and _is_differentiated()):
        return value
    stopped = apply("with_slopes", value._value)
    return cast(_Value, value._of(stopped) if value._adapts else wrap(stopped))
