"""Notices when a global or closure variable that a trace may have read is rebound."""

import dis
import os
import sys
from collections import ChainMap, UserDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache, partial, partialmethod
from numbers import Number
from types import (
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_UNBOUND = object()
_LIBRARIES = ("_pytest", "cupy", "jax", "numpy", "torch", "warpsimd")
_STANDARD_LIBRARY = os.path.dirname(dis.__file__)

# How to get at what these hold, without running any code of a subclass.
_CONTENTS: dict[type, Any] = {
    **{container: container.__iter__ for container in (tuple, list, set, frozenset, deque)},
    dict: dict.values,
    MappingProxyType: MappingProxyType.values,
    UserDict: lambda x: [namespace(x)],
    ChainMap: lambda x: [namespace(x)],
    MethodType: lambda x: [x.__func__, x.__self__],
    staticmethod: lambda x: [x.__func__],
    classmethod: lambda x: [x.__func__],
    property: lambda x: [x.fget, x.fset],
    cached_property: lambda x: [x.func],
    partial: lambda x: [x.func, x.args, x.keywords],
    partialmethod: lambda x: [x.func, x.args, x.keywords],
    FunctionType: lambda x: [x.__defaults__, x.__kwdefaults__, *map(_contents, x.__closure__ or ())],
}


class Wrapper:
    """Shows a search only its `__wrapped__`. The rest is bookkeeping, which other threads may be changing."""


class Captures:
    """The variables that some functions, and every helper that they can reach, refer to."""

    def __init__(self, roots: Iterable[Any]) -> None:
        search = Search(roots)
        self.assigned = search.assigned
        self.rebound_while_tracing: str | None = None
        self.globals = [(scope, name, scope.get(name, _UNBOUND)) for scope, name in search.globals.values()]
        self.cells = [
            (cell, name, _contents(cell))
            for function in search.functions
            for cell, name in zip(function.__closure__ or (), function.__code__.co_freevars, strict=True)
        ]
        self.codes = [(f, f.__code__) for f in search.functions]  # IPython's autoreload swaps these

    def ignore_own_assignments(self) -> None:
        self.globals = [entry for entry in self.globals if entry[1] not in self.assigned]
        self.cells = [entry for entry in self.cells if entry[1] not in self.assigned]

    def rebound(self) -> str | None:
        """The name of a variable that has changed, if any has."""
        for scope, name, value in self.globals:
            if scope.get(name, _UNBOUND) is not value:
                return name
        for cell, name, value in self.cells:
            if _contents(cell) is not value:
                return name
        for function, code in self.codes:
            if function.__code__ is not code:
                return function.__name__
        return self.rebound_while_tracing


def watched(roots: list[Any], trace: Callable[[], _Result]) -> tuple[_Result, Captures]:
    """If another thread rebinds a variable meanwhile, nobody knows which value was read, so it is stale."""
    before = Captures(roots)
    before.ignore_own_assignments()
    result, after = trace(), Captures(roots)
    after.rebound_while_tracing = before.rebound()
    return result, after


class Search:
    """Follows variables, containers, and those attributes whose name some reachable code mentions.

    It asks `type(x)`, never `isinstance`, since a proxy or a lazy module would run code to answer that.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self.globals: dict[tuple[int, str], tuple[dict[str, Any], str]] = {}
        self.functions: list[FunctionType] = []
        self.mentioned = {"__wrapped__"}
        self.assigned: set[str] = set()
        self.unmentioned = defaultdict[str, list[Any]](list)
        self.objects: dict[int, Any] = {}
        pending, seen = list(roots), self.objects
        while pending:
            x = pending.pop()
            is_plain = issubclass(type(x), Number | str | bytes | None) and not issubclass(type(x), Enum)
            if id(x) not in seen and not is_plain:
                seen[id(x)] = x
                pending += self._referents(x)
        for scope in (namespace(x) for x in seen.values() if issubclass(type(x), ModuleType)):
            for name in () if is_library(scope) else self.mentioned & scope.keys():
                self.globals[id(scope), name] = scope, name  # `config.SCALE` is a global too

    def _referents(self, x: Any) -> Iterator[Any]:
        is_class = issubclass(type(x), type)
        yield from x.__mro__ if is_class else [type(x)]
        for base in _CONTENTS.keys() & type(x).__mro__:
            yield from list(_CONTENTS[base](x))  # in one step, since another thread may change it
        if type(x) is FunctionType and not is_library(x.__globals__):
            yield from self._variables(x)
        for name, member in members(x):
            # Python calls special methods without naming them. Those that only describe cannot matter.
            is_special = is_class and name.endswith("__") and name not in ("__repr__", "__str__")
            if is_special or name in self.mentioned:
                yield member
            else:
                self.unmentioned[name].append(member)

    def _variables(self, function: FunctionType) -> Iterator[Any]:
        scope = function.__globals__
        self.functions.append(function)
        for opname, name in _uses_of_names(function.__code__):
            if opname in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF", "STORE_ATTR"):
                self.assigned.add(name)
            self.mentioned.add(name)
            yield from self.unmentioned.pop(name, ())
            if opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"):
                self.globals[id(scope), name] = scope, name
                yield scope.get(name)
            elif opname == "IMPORT_NAME":
                path = str(scope.get("__package__")).split(".")
                for depth in range(len(path) + 1):  # it may be relative to any of these packages
                    yield sys.modules.get(".".join([*path[:depth], name]).rstrip("."))


def is_library(scope: dict[str, Any]) -> bool:
    """Nobody rebinds the variables of these modules. A user's own `wave.py` is not one of them."""
    package = str(scope.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names:
        return "__file__" not in scope or str(scope["__file__"]).startswith(_STANDARD_LIBRARY)
    return package in _LIBRARIES


def namespace(x: Any) -> dict[str, Any]:
    return object.__getattribute__(x, "__dict__") if type(x).__dictoffset__ else {}


def members(x: Any) -> list[tuple[str, Any]]:
    if issubclass(type(x), type):
        return [] if is_library(namespace(sys.modules.get(x.__module__))) else list(vars(x).items())
    if issubclass(type(x), ModuleType) and is_library(namespace(x)):
        return []
    if issubclass(type(x), Wrapper):
        return [("__wrapped__", namespace(x).get("__wrapped__"))]
    found = list(dict.items(namespace(x)))
    for base in type(x).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):  # the slot is empty
                    found.append((name, slot.__get__(x)))
    return found


@lru_cache(maxsize=1024)
def _uses_of_names(code: CodeType) -> list[tuple[str, str]]:
    uses = [(op.opname, op.argval) for op in dis.get_instructions(code) if isinstance(op.argval, str)]
    return uses + [use for x in code.co_consts if isinstance(x, CodeType) for use in _uses_of_names(x)]


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND
