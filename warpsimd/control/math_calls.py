"""What stands for `math`'s functions in a call, and for the builtins that turn a scalar into a Python number.

They are written in C and have no protocol as NumPy's have, so the call itself must be replaced. A trace does
that in `calls`, and the "python" backend in `watched_calls`.
"""

import dis
import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from warpsimd.control.mixed import Mixed
from warpsimd.ir.dtypes import F64, FLOATS
from warpsimd.language import math_functions
from warpsimd.language.elements import current_elements
from warpsimd.language.indices import is_vector
from warpsimd.language.library_calls import has_mark, is_left_to_us, rejection, with_mark
from warpsimd.language.operands import Operand, Uniform, fp8_as_f32, is_run_time, unify, wrap
from warpsimd.language.origins import marked
from warpsimd.language.tracing import current
from warpsimd.language.untyped import untyped
from warpsimd.reflection.reachable import Reachable
from warpsimd.reflection.uses import uses_of

_Function = Callable[..., Any]

# NumPy's functions count too, since they must see that `float(x)` or `max(n, 1)` is a run-time value.
_NUMPY = [*(f for f in vars(np).values() if isinstance(f, np.ufunc)), np.around, np.clip, np.round, np.where]
_NUMPY_IDS = {*map(id, _NUMPY)}
_WATCHED_IDS = {*map(id, math_functions.FUNCTIONS), *_NUMPY_IDS}
_WATCHED_NAMES = {
    id(module): {"getattr", *(name for name, x in vars(module).items() if id(x) in _WATCHED_IDS)}
    for module in (math, np)
}


@lru_cache(maxsize=4096)
def _has_power(code: CodeType) -> bool:
    nested = (x for x in code.co_consts if isinstance(x, CodeType))
    return any(x.argrepr in ("**", "**=") for x in dis.get_instructions(code)) or any(map(_has_power, nested))


def reaches_math(roots: Iterable[object]) -> bool:
    """Returns whether a function may call `math`'s functions or NumPy's ufuncs, through helpers too."""
    reachable = Reachable(roots)
    names = {name for function in reachable.functions for name in uses_of(function.__code__).names}
    # The "python" backend must see where these make a number, or Python would compute its powers.
    makes_numbers = not names.isdisjoint(("float", "int", "max", "min", "round"))
    if makes_numbers and ("pow" in names or any(_has_power(x.__code__) for x in reachable.functions)):
        return True
    return any(
        key in _WATCHED_IDS or type(x) is np.ufunc or not names.isdisjoint(_WATCHED_NAMES.get(key, ()))
        for key, x in reachable.objects.items()
    )


def is_numpy(f: object) -> bool:
    """Returns whether it is one of NumPy's functions that may take run-time values."""
    return id(f) in _NUMPY_IDS


def _on_run_time_values(function: _Function) -> _Function:
    name = f"math.{function.__name__}"

    def call(*args: Any, **kwargs: Any) -> Any:
        if not ((context := current()) and is_left_to_us((*args, *kwargs.values()))):
            return function(*args, **kwargs)
        if not context.may_call_math():
            raise rejection(
                f'the "python" backend would not find this call of {name}(), and would give other bits: '
                f"write {name} in the function, or keep it in a variable that the function uses"
            )
        return math_functions.compute(function, args, kwargs)

    return call


def _conversion(builtin: _Function) -> _Function:
    """Returns a conversion that turns a run-time scalar into an untyped run-time number."""

    def convert(*args: Any, **kwargs: Any) -> Any:
        context, elements = current(), current_elements()
        if elements and len(args) == 1 and is_vector(args[0]):
            args = (elements.scalar(args[0]),)
        is_scalar = len(args) == 1 and (isinstance(args[0], Uniform) or (elements and is_vector(args[0])))
        if not (is_scalar and context and (is_run_time(args[0]) if context.builder else has_mark(args))):
            return builtin(*args, **kwargs)
        x = wrap(args[0]._value)
        if builtin is round and x.dtype in FLOATS:
            x = fp8_as_f32(x).round_ties_even()
        return untyped(x.cast(F64) if builtin is float else math_functions.as_int(x))

    return convert


def _as_marked_number(x: Any) -> Any:
    return with_mark(untyped(wrap(*unify(x))))


def _with_marks(x: Any, on_every_form: bool) -> Any:
    if not isinstance(x, Mixed):
        return _as_marked_number(x)
    number = _with_marks(x._number, True) if on_every_form else x._number
    return type(x)(marked(x._value), x._is_number, number)


def keeping_marks(min_or_max: _Function) -> _Function:
    """Makes `max(x, 1)` count as a run-time value if `x` does, even where it picks the constant."""

    def pick(*args: Any, **kwargs: Any) -> Any:
        result, context = min_or_max(*args, **kwargs), current()
        if kwargs or not (context and has_mark(args)):
            return result
        if context.builder:
            if isinstance(result, Mixed):
                return _with_marks(result, context.may_call_math())
            return with_mark(result) if is_run_time(result) else result
        if any(type(result) is kind for kind in (bool, int, float)):
            return _as_marked_number(result)
        return with_mark(result) if isinstance(result, Operand) else result

    return pick


# These are keyed by the ids of what they replace.
REPLACEMENTS: dict[int, _Function] = {
    **{id(f): _on_run_time_values(f) for f in math_functions.FUNCTIONS},
    **{id(f): _conversion(f) for f in (int, float, round)},
}
