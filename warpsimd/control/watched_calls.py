"""Lets the "python" backend see the calls of `math`'s functions, which would take any scalar for a float.

    math.sin(x)   -->   hooks.callee(math.sin)(x)

That is the only change, so a debugger steps through the same lines. It reaches the calls that `calls` reaches
in a trace, and is made only if `math_calls.reaches_math` says that it may be needed.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from warpsimd.control import calls, math_calls
from warpsimd.control.mixed import keeping_numbers
from warpsimd.control.rewriting.rewrite import code_with_watched_calls
from warpsimd.language.elements import current_elements
from warpsimd.language.tracing import current
from warpsimd.reflection.source import HOOKS_VARIABLE

_REPLACEMENTS: dict[int, Callable[..., Any]] = {
    **math_calls.REPLACEMENTS,
    **{id(f): math_calls.keeping_marks(f) for f in (min, max)},
}


def callee(f: Any) -> Any:
    """Returns what to call in place of `f`."""
    kind = type(f)
    if not current():  # A generator expression may outlive the call.
        return f
    if kind is MethodType:
        return MethodType(callee(f.__func__), f.__self__) if calls.should_rewrite(f.__func__) else f
    if calls.should_rewrite(f):
        is_watched = HOOKS_VARIABLE in f.__code__.co_freevars
        if is_watched or isinstance(code := calls.code_or_reason(f, code_with_watched_calls), str):
            return f
        return calls.copy_with_code(f, code, sys.modules[__name__])
    if kind is functools.partial:
        return functools.partial(callee(f.func), *f.args, **f.keywords)
    if calls.should_rewrite(method := inspect.getattr_static(kind, "__call__", None)):
        return MethodType(callee(method), f)
    if any(f is x for x in calls.TAKE_A_CALLBACK):
        return lambda function, *args, **kwargs: f(callee(function), *args, **kwargs)
    if math_calls.is_numpy(f) and (elements := current_elements()) and elements.keeps_numbers:
        return functools.partial(keeping_numbers, f)
    call = _REPLACEMENTS.get(id(f), f)
    return functools.partial(_with_key, call) if getattr(f, "__name__", None) in calls.TAKE_A_KEY else call


def _with_key(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return call(*args, **kwargs | ({"key": callee(kwargs["key"])} if "key" in kwargs else {}))
