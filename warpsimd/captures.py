"""Notices when a global or closure variable that a trace read has been rebound."""

import dis
import inspect
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from numbers import Number
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

_UNBOUND = object()
_LIBRARIES = sys.stdlib_module_names | {
    "cupy",
    "jax",
    "numpy",
    "torch",
    "warpsimd",
}  # nobody rebinds their globals


class Captures:
    """The variables that some functions, and every helper that they can reach, refer to."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.globals: dict[tuple[int, str], tuple[dict[str, Any], str, Any]] = {}
        self.cells: list[tuple[CellType, Any]] = []
        self._holders: dict[int, Any] = {}
        self._attributes: set[str] = {"__call__", "__init__", "__wrapped__"}
        pending = list(roots)
        while pending:
            while pending:
                pending += self._visit(pending.pop())
            # A helper may be an attribute of a module or an object, under any name that the code mentions.
            members = (
                inspect.getattr_static(holder, name, None)
                for holder in self._holders.values()
                if not isinstance(holder, FunctionType)
                for name in self._attributes
            )
            pending = [member for member in members if self._is_new(member)]
        del self._holders

    def _is_new(self, x: Any) -> bool:
        return id(x) not in self._holders and not isinstance(x, Number | str | bytes | None)

    def _visit(self, x: Any) -> list[Any]:
        if not self._is_new(x):
            return []
        self._holders[id(x)] = x
        if isinstance(x, FunctionType):
            package = x.__globals__.get("__name__", "").partition(".")[0]
            return [
                getattr(x, "__wrapped__", None),
                *(() if package in _LIBRARIES else self._visit_function(x)),
            ]
        if isinstance(x, MethodType):
            return [x.__func__, x.__self__]
        if isinstance(x, partial):
            return [x.func, x.args, x.keywords]
        if isinstance(x, property):
            return [x.fget]
        if isinstance(x, tuple | list | dict):
            return [item for item in (x.values() if isinstance(x, dict) else x) if self._is_new(item)]
        return []

    def _visit_function(self, function: FunctionType) -> list[Any]:
        found = [function.__defaults__, function.__kwdefaults__]
        for code in _with_nested(function.__code__):
            self._attributes.update(code.co_names)
            for name in (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"):
                found.append(function.__globals__.get(name, _UNBOUND))
                self.globals[id(function.__globals__), name] = function.__globals__, name, found[-1]
        for cell in function.__closure__ or ():
            found.append(_contents(cell))
            self.cells.append((cell, found[-1]))
        return found

    def unchanged(self) -> bool:
        for namespace, name, value in self.globals.values():
            if namespace.get(name, _UNBOUND) is not value:
                return False
        return all(_contents(cell) is value for cell, value in self.cells)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND
