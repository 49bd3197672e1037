"""Replaces `is`, `id`, `type`, `isinstance`, `dir` and `locals`, which would otherwise see how tracing works.

While tracing, a `Number` stands for an int, a merged list stands for one of two lists, and a function's
variables are spread over closures. Each replacement gives the answer that Python would have given, or refuses
if that answer is known only at run time.
"""

import operator
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from warpsimd.control.aliases import ObjectSet
from warpsimd.control.checks import text
from warpsimd.control.flow import current_flow
from warpsimd.control.mixed import IntOrFloat, Mixed, on_each_form, typed_form
from warpsimd.control.ranges import RunTimeRange
from warpsimd.control.read_hooks import current_monitor
from warpsimd.control.rewriting.nodes import GENERATED_PREFIXES
from warpsimd.control.snapshots import closure_cells, values_in_cell
from warpsimd.language.operands import Operand, is_run_time
from warpsimd.language.tracing import refuse
from warpsimd.language.type_names import BOOL_TYPE, dtype_named, is_torch_dtype, stands_for
from warpsimd.language.untyped import Number

_UNKNOWN_IDENTITY = "whether these are one object is known only at run time: compare with ==, or keep a flag"
# `locals()` hides the variables that begin with these. A generator expression has a parameter named ".0".
_HIDDEN_PREFIXES = (*GENERATED_PREFIXES, ".")


def _possible_identities(x: object) -> ObjectSet:
    return flow.variables.aliases.possible_identities(x) if (flow := current_flow()) else {}


def identical(a: object, b: object) -> bool:
    """Stands for `a is b`."""
    if a is b:
        return True
    are_numbers = all(isinstance(x, Operand | int | float | np.generic) for x in (a, b))
    may_be_aliases = id(b) in _possible_identities(a) or id(a) in _possible_identities(b)
    if may_be_aliases or (are_numbers and (is_run_time(a) or is_run_time(b))):
        raise refuse(_UNKNOWN_IDENTITY)
    # `x.dtype is torch.float32` is true of a tensor, so it must not be silently false of a vector.
    may_be_dtypes = any(x is BOOL_TYPE or is_torch_dtype(x) for x in (a, b))
    if may_be_dtypes and (dtype := dtype_named(a)) is not None and stands_for(b, dtype):
        raise refuse("these are two names for one type, but not one object: compare types with ==")
    return False


def _id(x: object) -> int:
    if len(_possible_identities(x)) > 1:
        raise refuse(_UNKNOWN_IDENTITY)
    return id(x)


def _python_counterpart(x: Any) -> object:
    """Returns an object of the class that plain Python would have had in place of `x`."""
    if type(x) is Number:
        return x.__class__()  # That is `bool`, `int` or `float`.
    return range(0) if type(x) is RunTimeRange else typed_form(x)


def _isinstance(x: Any, kinds: Any) -> bool:
    # To code that asks for one of our classes, a mixed value has its type on every path.
    if type(x) is IntOrFloat or (type(x) is Mixed and not isinstance(typed_form(x), kinds)):
        return on_each_form(lambda form: _isinstance(form, kinds), [x])
    if type(x) is not Number:
        return isinstance(_python_counterpart(x), kinds)
    if (flow := current_flow()) and not isinstance(x, kinds):
        # A merge may have made this number from members of a subclass of its class, such as an `IntEnum`.
        merged = flow.variables.aliases.merged_number_classes
        subclasses = (kind for kind in merged if x.__class__ in kind.__mro__[1:] and kind is not bool)
        if any(issubclass(kind, kinds) for kind in subclasses):
            raise refuse("the class of a number that was chosen at run time is not known: compare with ==")
    # A protocol such as `SupportsIndex` goes by methods, and `Number` has those of both int and float.
    is_protocol = getattr(kinds, "_is_protocol", False)
    return isinstance(_python_counterpart(x) if is_protocol else x, kinds)


def _type(*args: Any, **kwargs: Any) -> type:
    if len(args) == 1 and type(args[0]) in (Number, IntOrFloat):
        raise refuse("type() cannot tell that a run-time number is an int or a float: use isinstance()")
    return type(_python_counterpart(args[0])) if len(args) == 1 else type(*args, **kwargs)


def with_locals(f: Any, call: Callable[..., Any], variables: FunctionType) -> Callable[..., Any]:
    """Returns what to call in place of `locals`, `vars`, `dir`, `eval` or `exec`, given the real locals.

    `f` is what the name is bound to, and `call` is its `callee`. The calling frame may be a generated lambda,
    which lacks most of the variables, so `variables` is a lambda whose closure has them all.
    """
    if not any(f is builtin for builtin in (dir, eval, exec, locals, vars)):
        return call
    frame, cells = sys._getframe(1), dict(closure_cells(variables))
    bound = {name: x for name, cell in cells.items() for x in values_in_cell(cell)}
    scope = {
        name: x for name, x in {**bound, **frame.f_locals}.items() if not name.startswith(_HIDDEN_PREFIXES)
    }
    if f is eval or f is exec:
        return lambda code: call(text.require_known(code), frame.f_globals, scope)
    if (flow := current_flow()) and (monitor := current_monitor()):
        for name in cells.keys() - scope.keys():
            if unbound := flow.variables.unbound.get(id(cells[name])):
                monitor.side_effects.warn(f"{f.__name__}() leaves out `{name}`: {unbound.reason}")
    return lambda: sorted(scope) if f is dir else scope


# `calls` uses these in place of the builtins whose ids are the keys.
REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(dir): lambda *args: dir(*map(_python_counterpart, args)),
    id(id): _id,
    id(isinstance): _isinstance,
    id(operator.is_): identical,
    id(operator.is_not): lambda a, b: not identical(a, b),
    id(type): _type,
}
