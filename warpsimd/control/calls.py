"""Decides what a call in traced code really calls.

    helper(x)   -->   hooks.callee(helper)(x)

A user's function is rewritten at this point, so control flow works in helpers to any depth. A builtin that
needs to see run-time values, such as `range`, `min` or `print`, is replaced by our version of it. Any other
function runs as it is, once, while tracing. Its call is checked for side effects, and `call_reads` logs the
state that it may read.
"""

import builtins
import functools
import inspect
import itertools
import sys
import warnings
from collections.abc import Callable, Iterable
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from warpsimd.control import call_reads, math_calls, read_hooks
from warpsimd.control.checks import introspection, text
from warpsimd.control.flow import Flow, current_flow, require_flow
from warpsimd.control.mixed import numpy_on_forms, on_both_forms
from warpsimd.control.ranges import traced_range
from warpsimd.control.rewriting.rewrite import rewritten_code
from warpsimd.errors import Where
from warpsimd.language.elements import current_elements
from warpsimd.language.operands import Operand, lanewise
from warpsimd.language.printing import print_at_run_time
from warpsimd.language.scalars import ElementType
from warpsimd.language.tracing import refuse, with_control_flow
from warpsimd.language.untyped import untyped
from warpsimd.reflection.source import HOOKS_VARIABLE, Definition, NoSource, definition_of, received_texts
from warpsimd.runtime.backends import is_python_backend_named
from warpsimd.user_code import is_kernel_code, is_library, is_ours, top_package, user_frame

# The functions of these packages change nothing but their arguments, and the tracer notices those changes.
_PURE_PACKAGES = {
    "abc", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "dataclasses", "enum",
    "fractions", "functools", "heapq", "itertools", "math", "ml_dtypes", "numpy", "operator", "re",
    "statistics", "string", "struct", "types", "typing", "warpsimd",
}  # fmt: skip
_IMPURE_BUILTINS = (open, input)
# The names of functions and methods that are known not to write to an array that they are given.
_NEVER_WRITE_ARRAYS = {"float", "int", "isinstance", "item", "len", "reshape", "take", "view"}
TAKE_A_KEY = ("groupby", "max", "min", "nlargest", "nsmallest", "sort", "sorted")
TAKE_A_CALLBACK = (map, filter, functools.reduce, itertools.starmap)
# These look at the frame of their caller, so no wrapper may come between.
_NEED_CALLERS_FRAME = {
    *map(id, (eval, exec, globals, inspect.currentframe, locals, super, sys._getframe, vars, warnings.warn))
}
_GENERATOR_FLAGS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_Rewrite = Callable[[Definition, CodeType], CodeType]
# The rewritten code of each function, or the reason why it cannot be rewritten. The key has the file's name,
# since code objects from different files can be equal, and any source texts that came in a pickle.
_rewritten: dict[tuple[_Rewrite, CodeType, str, tuple[str, ...]], CodeType | str] = {}
_MAX_REMEMBERED = 4096


def callee(f: Any) -> Any:
    """Returns what traced code calls in place of `f`. Outside a call, that is `f` itself."""
    if not (flow := current_flow()):
        return with_control_flow(f)
    kind = type(f)
    if kind is MethodType and should_rewrite(f.__func__):
        return MethodType(callee(f.__func__), f.__self__)
    if should_rewrite(f):
        return _rewrite(f, flow)
    if kind is functools.partial:
        return functools.partial(callee(f.func), *f.args, **read_hooks.log_iteration(f.keywords))
    if should_rewrite(method := inspect.getattr_static(kind, "__call__", None)):
        call_reads.guard_call_method(f)
        return MethodType(callee(method), f)
    if id(f) not in _REPLACEMENTS and flow.is_conditional:
        _require_pure(f, flow)
    call = call_reads.with_reads_logged(f, _REPLACEMENTS.get(id(f), f))
    if current_elements() and (math_calls.is_numpy(f) or (kind is MethodType and _is_select(f))):
        call = functools.partial(numpy_on_forms, f)
    elif current_elements() and (id(f) in math_calls.REPLACEMENTS or kind is ElementType):
        call = functools.partial(on_both_forms, call)
    if is_ours(f.__func__ if kind is MethodType else f) or id(f) in _NEED_CALLERS_FRAME or not callable(f):
        return call
    return functools.partial(_call_library, flow, f, call)


def _is_select(method: Any) -> bool:
    return isinstance(method.__self__, Operand) and method.__name__ == "select"


# Functions that are rewritten


def should_rewrite(function: object) -> bool:
    return type(function) is FunctionType and is_kernel_code(function.__globals__)


def _rewrite(function: Any, flow: Flow) -> Callable[..., Any]:
    """Returns a rewritten copy of a Python function, which shares its globals and its closure.

    A function that cannot be rewritten runs as plain Python, which works while its control flow is constant.
    """
    if isinstance(code := code_or_reason(function, rewritten_code), str):
        flow.context.not_rewritten[function.__code__] = code
        return call_reads.with_reads_logged(function, function)
    call_reads.guard_rewritten_function(function)
    return copy_with_code(function, code, flow.hooks)


def copy_with_code(function: FunctionType, code: CodeType, hooks: ModuleType) -> FunctionType:
    """Returns a function that runs rewritten code on the globals, closure and defaults of the original."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells[HOOKS_VARIABLE] = CellType(hooks)
    closure = tuple(cells[name] for name in code.co_freevars)
    copy = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def code_or_reason(function: FunctionType, rewrite: _Rewrite) -> CodeType | str:
    """Returns the code that `rewrite` makes of the function's, or the reason why it cannot be rewritten."""
    key = rewrite, function.__code__, function.__code__.co_filename, received_texts(function)
    if (code := _rewritten.get(key)) is None:
        if len(_rewritten) >= _MAX_REMEMBERED:
            _rewritten.clear()
        code = _rewritten[key] = _rewrite_anew(function, rewrite)
    return code


def _rewrite_anew(function: FunctionType, rewrite: _Rewrite) -> CodeType | str:
    if function.__code__.co_flags & _GENERATOR_FLAGS:
        return "it is a generator: return a list, or write the loop where it is used"
    try:
        return rewrite(definition_of(function), function.__code__)
    except NoSource as reason:
        return str(reason)


# Functions that run as they are


def _call_library(flow: Flow, f: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Makes `call`, which stands for the library function or class `f`, with the checks that it needs."""
    name = getattr(f, "__name__", None)
    if name not in _NEVER_WRITE_ARRAYS and flow.is_conditional:
        for argument in (getattr(f, "__self__", None), *args, *kwargs.values()):
            for x in argument if type(argument) is tuple else [argument]:  # NumPy's `out` can be a tuple.
                flow.variables.array_writes.before_use(x)
    if name in TAKE_A_KEY and kwargs.get("key"):
        call = functools.partial(_call_with_checked_key, call)
    if not (monitor := read_hooks.current_monitor()):
        return text.checked_call(f, call, args, kwargs)
    side_effects, is_cache = monitor.side_effects, type(f) is functools._lru_cache_wrapper
    side_effects.check_call(f, args, kwargs)
    side_effects.running_caches += is_cache
    try:
        return text.checked_call(f, call, args, kwargs)
    finally:
        side_effects.running_caches -= is_cache


def _call_with_checked_key(call: Callable[..., Any], /, *args: Any, key: Any, **kwargs: Any) -> Any:
    return call(*args, key=lambda item: text.require_known(callee(key)(item)), **kwargs)


def _require_pure(f: Any, flow: Flow) -> None:
    """Refuses a call under run-time control flow if it may have side effects, judging by its package."""
    owner = f.__self__ if type(f) in (BuiltinMethodType, MethodType) else None
    if owner is not None and not isinstance(owner, ModuleType):
        flow.variables.last_method_call[id(owner)] = Where.of(user_frame())
        classes = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
        definer: Any = next((base for base in classes if f.__name__ in vars(base)), classes[0])
    else:
        definer = f if isinstance(f, FunctionType | BuiltinMethodType | type) else type(f)
    module = str(definer.__module__).lstrip("_")
    is_users_class = isinstance(f, type) and not is_library(vars(inspect.getmodule(f) or ModuleType("user")))
    is_pure = (
        top_package(module) in _PURE_PACKAGES
        and not module.startswith("numpy.random")
        and not any(f is x for x in _IMPURE_BUILTINS)
    )
    if callable(f) and not (is_users_class or is_pure):
        raise refuse(
            f"{getattr(f, '__name__', 'this')}() of the module {module} may have side effects, and run-time "
            "control flow is traced only once: call it beforehand, or pass its result as an argument"
        )


# Replacements of builtins. The first four are plain Python, and get run-time control flow by being rewritten.


def _any(items: Iterable[Any]) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def _all(items: Iterable[Any]) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def _bool(x: Any = False) -> bool:
    return not not x  # noqa: SIM208


def _item_with_best_key(items: list[Any], keys: list[Any], is_max: bool) -> Any:
    best, best_key = items[0], keys[0]
    for item, key in zip(items[1:], keys[1:], strict=True):
        best, best_key = (item, key) if (key > best_key if is_max else key < best_key) else (best, best_key)
    return best


def _rewritten_when_called(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: _rewrite(function, require_flow())(*args)


def _min_or_max(builtin: Any) -> Callable[..., Any]:
    def pick(*args: Any, key: Any = None, **default: Any) -> Any:
        items = list(args[0] if len(args) == 1 else args)
        if not items:
            return builtin(items, **default)
        keys = items if key is None else list(map(callee(key), items))
        if not any(isinstance(x, Operand) for x in keys):
            return items[builtin(range(len(keys)), key=keys.__getitem__)]
        if key is None and all(x.__class__ is int for x in items):
            # Untyped ints use the IR's own `min` or `max`, whose result has tighter bounds than a branch's.
            return untyped(functools.reduce(functools.partial(lanewise, builtin.__name__), items, items[0]))
        return _rewrite(_item_with_best_key, require_flow())(items, keys, builtin is max)

    return pick


def _next(*args: Any) -> Any:
    if (flow := current_flow()) and flow.is_inside("if", "loop"):
        raise refuse(
            "next() cannot be under run-time control flow, which is traced only once: index an array"
        )
    return next(*args)


def _breakpoint(*_: Any, **__: Any) -> None:
    # Under `ws.focus` the backend is "python" while the other blocks are traced, and no warning is due.
    if not is_python_backend_named():
        message = (
            'breakpoint() stops only on the "python" backend: set WARPSIMD_BACKEND=python, or use ws.focus'
        )
        warnings.warn_explicit(message, UserWarning, *Where.of(user_frame()))


def _cycle(items: Iterable[Any]) -> Iterable[Any]:
    """Works like `itertools.cycle`, but a snapshot can see how far it has advanced."""
    items = tuple(items)
    return itertools.chain.from_iterable(itertools.repeat(items) if items else ())


def _with_rewritten_callback(builtin: Any) -> Callable[..., Any]:
    return lambda function, *args, **kwargs: builtin(callee(function), *args, **kwargs)


# These are keyed by id, since what is called need not be hashable.
_REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(range): traced_range,
    id(builtins.print): print_at_run_time,
    id(breakpoint): _breakpoint,
    id(next): _next,
    **introspection.REPLACEMENTS,
    id(itertools.cycle): _cycle,
    **{id(f): math_calls.keeping_marks(_min_or_max(f)) for f in (min, max)},
    **math_calls.REPLACEMENTS,
    **{id(f): _with_rewritten_callback(f) for f in TAKE_A_CALLBACK},
    **{id(f): _rewritten_when_called(ours) for f, ours in ((any, _any), (all, _all), (bool, _bool))},
}
