"""NumPy's ufuncs, `np.where`, `np.clip` and `np.round` on run-time values, through NumPy's own protocols."""

import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import BOOL, F64, I64, INTEGERS, limits
from warpsimd.language.formulas import ON_FLOATS, ON_NUMBERS, Formula
from warpsimd.language.library_calls import (
    cannot_be_told,
    has_mark,
    is_left_to_us,
    of_one_type,
    rejection,
    unsupported,
)
from warpsimd.language.operands import Operand, adapt, is_plain_int, nonzero, typed_value, unify, wrap
from warpsimd.language.simd import Simd
from warpsimd.language.tracing import current
from warpsimd.language.untyped import untyped

_COMPARISONS: dict[str, Formula] = {
    "equal": operator.eq,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "not_equal": operator.ne,
}
_OPERATORS: dict[str, Formula] = {
    **_COMPARISONS,
    "add": operator.add,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "divide": operator.truediv,
    "divmod": divmod,
    "floor_divide": operator.floordiv,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "multiply": operator.mul,
    "power": operator.pow,
    "remainder": operator.mod,
    "right_shift": operator.rshift,
    "subtract": operator.sub,
}
_LOGICAL: dict[str, Formula] = {
    "logical_and": operator.and_,
    "logical_not": operator.invert,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
}
_UFUNCS = _OPERATORS | _LOGICAL | ON_FLOATS | ON_NUMBERS
_TAKE_MASKS = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")
# NumPy's own code for these only reads attributes or indexes, which works on any value.
_HARMLESS = (np.can_cast, np.flip, np.imag, np.ndim, np.real, np.result_type, np.shape)

# The keys are names in `hints`. For a method such as `np.add.reduce`, they go by the ufunc.
_FOLDS = {
    "reduce": {"add": "sum", "multiply": "prod", "logical_and": "all", "logical_or": "any"}
    | {"maximum": "max", "fmax": "max", "minimum": "min", "fmin": "min"},
    "accumulate": {"add": "cumsum", "multiply": "cumprod", "maximum": "cummax", "minimum": "cummin"},
}
_IN_PLACE_OF_KEYWORD = {
    "out": "values are immutable, so assign the result",
    "where": "write np.where(mask, result, other)",
    "dtype": "convert the operands with .cast(T)",
}


def _require_no_keywords(call: str, keywords: dict[str, Any]) -> None:
    for keyword in keywords:
        remedy = _IN_PLACE_OF_KEYWORD.get(keyword, "leave it out")
        raise rejection(f"{call} takes no {keyword}= with run-time values: {remedy}")


def _truth(x: Any) -> Any:
    return wrap(nonzero(*unify(x)))


def _like(arguments: tuple[Any, ...], result: Any) -> Any:
    """Makes the result untyped if all the arguments are, as an operator does."""
    if isinstance(result, tuple):
        return tuple(_like(arguments, x) for x in result)
    if any(map(typed_value, arguments)):
        return result
    return untyped(result.cast(I64) if result._value.type.dtype in INTEGERS else result)


def _ufunc(name: str, *arguments: Any, call: str = "") -> Any:
    """Computes the ufunc of this name. `call` is what messages name, if that is another function."""
    call, formula = call or f"np.{name}()", _UFUNCS[name]
    if name in _LOGICAL:
        return _like(arguments, formula(*map(_truth, arguments)))
    if name in _COMPARISONS:  # An untyped int is compared by its value, so it must not get a type first.
        return formula(*(wrap(value) if (value := typed_value(x)) else x for x in arguments))
    converts = name in ON_FLOATS and not any(map(typed_value, arguments))
    given = [wrap(adapt(x, F64)) for x in arguments] if converts else arguments
    operands = of_one_type(call, given, floats_only=name in ON_FLOATS)
    if operands[0]._value.type.dtype == BOOL and name not in _TAKE_MASKS:
        raise CompileError(
            f"{call} takes numbers, not masks or bools: .cast(T) gives 0 or 1, and & | ~ combine masks"
        )
    if name == "power" and not typed_value(arguments[1]):  # `**` multiplies if the exponent is an int.
        operands[1] = arguments[1]
    return _like(arguments, formula(*operands))


def _where(condition: Any, *choices: Any) -> Any:
    if len(choices) != 2:
        raise rejection(
            "np.where() needs three arguments here: for positions, write Simd[i32, N].iota().compress(mask)"
        )
    return _like((condition, *choices), _truth(condition).select(*choices))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **keywords: Any) -> Any:
    low, high = keywords.pop("min", a_min), keywords.pop("max", a_max)
    _require_no_keywords("np.clip()", keywords if out is None else {"out": out})
    if (value := typed_value(a)) and value.type.dtype in INTEGERS:  # NumPy drops a bound that cannot matter.
        least, greatest = limits(value.type.dtype)
        low = None if is_plain_int(low) and low < least else low
        high = None if is_plain_int(high) and high > greatest else high
    given = tuple(x for x in (a, low, high) if x is not None)
    result, *bounds = of_one_type("np.clip()", given, floats_only=False)
    if low is not None:  # The bound comes first, since at a tie the second operand gets the gradient.
        result = _ufunc("maximum", bounds[0], result, call="np.clip()")
    if high is not None:
        result = _ufunc("minimum", bounds[-1], result, call="np.clip()")
    return _like(given, result)


def _round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    _require_no_keywords("np.round()", {} if out is None else {"out": out})
    if not is_plain_int(decimals):
        raise rejection("np.round() takes a constant int as its number of decimals")
    x = wrap(*unify(a))
    if x._value.type.dtype in INTEGERS and decimals >= 0:
        return a
    (x,) = of_one_type("np.round()", [x], floats_only=True)
    if not decimals:
        return _like((a,), x.round_ties_even())
    scale = 10.0 ** abs(decimals)
    rounded = (x * scale).round_ties_even() / scale if decimals > 0 else (x / scale).round_ties_even() * scale
    return _like((a,), rounded)


_FUNCTIONS: dict[Any, Formula] = {np.around: _round, np.clip: _clip, np.round: _round, np.where: _where}


def _as_arrays(x: Any) -> Any:
    if type(x) is tuple:
        return tuple(map(_as_arrays, x))
    return np.asarray(x) if isinstance(x, Operand) else x


def _array_ufunc(self: Operand, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
    """Computes a ufunc with our ops if an operand is a run-time value, and else leaves it to NumPy."""
    name, left = ufunc.__name__, inputs[0]
    modules = {"np": np, "scipy.special": sys.modules.get("scipy.special")}
    prefix = next((f"{x}." for x, module in modules.items() if getattr(module, name, None) is ufunc), "")
    is_plain_call = bool(prefix) and method == "__call__"
    has_scalar_on_left = isinstance(left, np.generic | np.ndarray) and not left.ndim
    if is_plain_call and not keywords and name in _OPERATORS and has_scalar_on_left:
        # This is also how `np.float32(2) * x` arrives, which means our operator even on a constant.
        return _OPERATORS[name](wrap(*unify(left)), *inputs[1:])
    if not is_left_to_us((*inputs, *keywords.values())):
        return getattr(ufunc, method)(*_as_arrays(inputs), **{k: _as_arrays(x) for k, x in keywords.items()})
    if method != "__call__":
        raise unsupported(f"{prefix}{name}.{method}()", _FOLDS.get(method, {}).get(name, method), Simd)
    call = f"{prefix}{name}()"
    if not (is_plain_call and name in _UFUNCS):
        raise unsupported(call, name, Simd)
    _require_no_keywords(call, keywords)
    if not has_mark(inputs):
        raise cannot_be_told(call, name, Simd)
    return _ufunc(name, *inputs, call=call)


def _array_function(self: Operand, function: Any, types: Any, args: Any, keywords: dict[str, Any]) -> Any:
    """Does the same for NumPy's other functions."""
    arguments, name = (*args, *keywords.values()), function.__name__
    if function in _HARMLESS or not is_left_to_us(arguments):
        return getattr(function, "_implementation", function)(*args, **keywords)
    call = f"{function.__module__.replace('numpy', 'np', 1)}.{name}()"
    if function not in _FUNCTIONS:
        raise unsupported(call, name, Simd)
    if not has_mark(arguments):
        raise cannot_be_told(call, name, Simd)
    return _FUNCTIONS[function](*args, **keywords)


class _OnlyInCalls:
    """A method that exists only while one of our functions runs. Elsewhere NumPy sees a plain array-like."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        if not current():
            raise AttributeError(self._method.__name__)
        return self._method if instance is None else partial(self._method, instance)


def install() -> None:
    """Gives `Operand` the two protocols, which it cannot import, as they build on its subclasses."""
    for name, method in ("__array_ufunc__", _array_ufunc), ("__array_function__", _array_function):
        setattr(Operand, name, _OnlyInCalls(method))
