"""Notices when a global or closure variable that a trace read has been rebound."""

import dis
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from numbers import Number
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

_UNBOUND = object()
# Nobody rebinds the variables of these.
_LIBRARIES = sys.stdlib_module_names | {"cupy", "jax", "numpy", "torch", "warpsimd"}

# Objects that hold a helper, and the attributes that it is in.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    cached_property: ("func",),
    partial: ("func", "args", "keywords"),
}


class Captures:
    """The variables that some functions, and every helper that they can reach, refer to."""

    def __init__(self, roots: Iterable[Any]) -> None:
        search = _Search(roots)
        self.globals = [(scope, name, scope.get(name, _UNBOUND)) for scope, name in search.globals.values()]
        self.cells = [(cell, _contents(cell)) for f in search.functions for cell in f.__closure__ or ()]
        self.codes = [(f, f.__code__) for f in search.functions]  # IPython's autoreload swaps these

    def unchanged(self) -> bool:
        return (
            all(scope.get(name, _UNBOUND) is value for scope, name, value in self.globals)
            and all(_contents(cell) is value for cell, value in self.cells)
            and all(function.__code__ is code for function, code in self.codes)
        )


class _Search:
    """Follows variables, containers, and those attributes whose name some reachable code mentions."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.globals: dict[tuple[int, str], tuple[dict[str, Any], str]] = {}
        self.functions: list[FunctionType] = []
        self.mentioned = {"__wrapped__"}
        self.unmentioned = defaultdict[str, list[Any]](list)
        pending, seen = list(roots), {}
        while pending:
            x = pending.pop()
            if id(x) not in seen and not isinstance(x, Number | str | bytes | None):
                seen[id(x)] = x
                pending += self._referents(x)
        for scope in (vars(x) for x in seen.values() if isinstance(x, ModuleType)):
            if not _is_library(scope.get("__name__")):  # `config.SCALE` is a global too
                self.globals.update(
                    {(id(scope), name): (scope, name) for name in self.mentioned & scope.keys()}
                )

    def _referents(self, x: Any) -> Iterator[Any]:
        if isinstance(x, FunctionType):
            yield from (x.__defaults__, x.__kwdefaults__, *map(_contents, x.__closure__ or ()))
            if not _is_library(x.__globals__.get("__name__")):
                yield from self._variables(x)
        elif isinstance(x, tuple | list | dict | set | frozenset | deque):
            yield from x.values() if isinstance(x, dict) else x
        yield from (getattr(x, name) for name in _WRAPPERS.get(type(x), ()))
        yield from x.__mro__ if isinstance(x, type) else [type(x)]
        for name, member in _members(x):
            # Python calls special methods without naming them.
            if name in self.mentioned or (isinstance(x, type) and name.endswith("__")):
                yield member
            else:
                self.unmentioned[name].append(member)

    def _variables(self, function: FunctionType) -> Iterator[Any]:
        scope = function.__globals__
        self.functions.append(function)
        for op in _instructions(function.__code__):
            if not isinstance(name := op.argval, str):
                continue
            self.mentioned.add(name)
            yield from self.unmentioned.pop(name, ())
            if op.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                self.globals[id(scope), name] = scope, name
                yield scope.get(name)
            elif op.opname == "IMPORT_NAME":
                yield from map(sys.modules.get, (name, f"{scope.get('__package__')}.{name}".rstrip(".")))


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _members(x: Any) -> list[tuple[str, Any]]:
    """Read without running any of the object's own code."""
    if isinstance(x, type | ModuleType):
        is_library = _is_library(x.__module__ if isinstance(x, type) else vars(x).get("__name__"))
        return [] if is_library else list(vars(x).items())
    members = list(object.__getattribute__(x, "__dict__").items()) if type(x).__dictoffset__ else []
    for base in type(x).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):  # the slot is empty
                    members.append((name, slot.__get__(x)))
    return members


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND
