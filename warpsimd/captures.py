"""Notices when a global or closure variable that a trace may have read is rebound."""

import dis
import os
import sys
from collections import ChainMap, UserDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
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
from typing import Any

_UNBOUND = object()
_LIBRARIES = ("_pytest", "cupy", "jax", "numpy", "torch", "warpsimd")
_STANDARD_LIBRARY = os.path.dirname(dis.__file__)

# How to get at what these hold, without running any code of a subclass.
_CONTENTS: dict[type, Any] = {
    **{container: container.__iter__ for container in (tuple, list, set, frozenset, deque)},
    dict: dict.values,
    MappingProxyType: MappingProxyType.values,
    UserDict: lambda x: [_namespace(x)],
    ChainMap: lambda x: [_namespace(x)],
    MethodType: lambda x: [x.__func__, x.__self__],
    staticmethod: lambda x: [x.__func__],
    classmethod: lambda x: [x.__func__],
    property: lambda x: [x.fget, x.fset],
    cached_property: lambda x: [x.func],
    partial: lambda x: [x.func, x.args, x.keywords],
    FunctionType: lambda x: [x.__defaults__, x.__kwdefaults__, *map(_contents, x.__closure__ or ())],
}


class Captures:
    """The variables that some functions, and every helper that they can reach, refer to."""

    def __init__(self, roots: Iterable[Any]) -> None:
        search = Search(roots)
        self.globals = [(scope, name, scope.get(name, _UNBOUND)) for scope, name in search.globals.values()]
        self.cells = [
            (cell, name, _contents(cell))
            for function in search.functions
            for cell, name in zip(function.__closure__ or (), function.__code__.co_freevars, strict=True)
        ]
        self.codes = [(f, f.__code__) for f in search.functions]  # IPython's autoreload swaps these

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
        return None


class Search:
    """Follows variables, containers, and those attributes whose name some reachable code mentions.

    It asks `type(x)`, never `isinstance`, since a proxy or a lazy module would run code to answer that.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self.globals: dict[tuple[int, str], tuple[dict[str, Any], str]] = {}
        self.functions: list[FunctionType] = []
        self.mentioned = {"__wrapped__"}
        self.unmentioned = defaultdict[str, list[Any]](list)
        self.objects: dict[int, Any] = {}
        pending, seen = list(roots), self.objects
        while pending:
            x = pending.pop()
            if id(x) not in seen and not issubclass(type(x), Number | str | bytes | None):
                seen[id(x)] = x
                pending += self._referents(x)
        for scope in (_namespace(x) for x in seen.values() if issubclass(type(x), ModuleType)):
            for name in () if is_library(scope) else self.mentioned & scope.keys():
                self.globals[id(scope), name] = scope, name  # `config.SCALE` is a global too

    def _referents(self, x: Any) -> Iterator[Any]:
        is_class = issubclass(type(x), type)
        yield from x.__mro__ if is_class else [type(x)]
        for base in _CONTENTS.keys() & type(x).__mro__:
            yield from _CONTENTS[base](x)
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
        for op in _instructions(function.__code__):
            if not isinstance(name := op.argval, str):
                continue
            self.mentioned.add(name)
            yield from self.unmentioned.pop(name, ())
            if op.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"):
                self.globals[id(scope), name] = scope, name
                yield scope.get(name)
            elif op.opname == "IMPORT_NAME":
                yield from map(sys.modules.get, (name, f"{scope.get('__package__')}.{name}".rstrip(".")))


def is_library(scope: dict[str, Any]) -> bool:
    """Nobody rebinds the variables of these modules. A user's own `wave.py` is not one of them."""
    package = str(scope.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names:
        return "__file__" not in scope or str(scope["__file__"]).startswith(_STANDARD_LIBRARY)
    return package in _LIBRARIES


def _namespace(x: Any) -> dict[str, Any]:
    return object.__getattribute__(x, "__dict__") if type(x).__dictoffset__ else {}


def members(x: Any) -> list[tuple[str, Any]]:
    if issubclass(type(x), type):
        return [] if is_library(_namespace(sys.modules.get(x.__module__))) else list(vars(x).items())
    if issubclass(type(x), ModuleType) and is_library(_namespace(x)):
        return []
    found = list(dict.items(_namespace(x)))
    for base in type(x).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):  # the slot is empty
                    found.append((name, slot.__get__(x)))
    return found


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
