"""The Python objects that a function can change: their contents on one path, to restore or to merge."""

import gc
import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from warpsimd.captures import Search, members
from warpsimd.tracing import Handle
from warpsimd.views import View

LARGEST_WATCHED_ARRAY = 2**20  # in bytes; comparing a captured dataset at each branch would take minutes
_ATOMS = (Handle, View, int, float, str, bytes, np.generic, np.dtype, type, ModuleType, type(None))


class Contents(NamedTuple):
    slots: dict[Any, Any]  # these can be set
    fixed: tuple[Any, ...] = ()  # these cannot, nor can the mark, which stands for any other state
    mark: Any = None

    def same_fixed(self, other: "Contents") -> bool:
        return self.mark == other.mark and _identical(self.fixed, other.fixed)

    def same(self, other: "Contents") -> bool:
        mine, theirs = self.slots, other.slots
        return self.same_fixed(other) and [*mine] == [*theirs] and _identical(mine.values(), theirs.values())


def _identical(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def contents(x: Any) -> Contents:
    """Like `captures`, this asks `type(x)` and runs none of the object's own code."""
    kind = type(x)
    if kind is CellType:
        return Contents(dict(enumerate(gc.get_referents(x))))
    if issubclass(kind, list | dict):
        return Contents(dict(enumerate(list.__iter__(x)) if issubclass(kind, list) else dict.items(x)))
    if issubclass(kind, tuple | set | frozenset | deque):
        return Contents({}, tuple(x))
    if issubclass(kind, np.ndarray | bytearray):
        array = np.asarray(x)
        return Contents({}, (), array.nbytes <= LARGEST_WATCHED_ARRAY and array.tobytes())
    if kind is FunctionType:
        return Contents({}, (*(x.__closure__ or ()), *(x.__defaults__ or ())))
    if kind in (MethodType, BuiltinMethodType, partial):
        return Contents({}, tuple(gc.get_referents(x)))
    if "__next__" in vars(kind) and not kind.__dictoffset__:
        place = (
            x.gi_frame and x.gi_frame.f_lasti
            if kind is GeneratorType
            else kind is itertools.count and repr(x)
        )
        return Contents({}, tuple(gc.get_referents(x)), (place, operator.length_hint(x)))
    return Contents(dict(members(x)))


def overwrite(x: Any, slots: dict[Any, Any]) -> None:
    if Contents(slots).same(Contents(contents(x).slots)):
        return
    if type(x) is CellType:
        x.cell_contents = slots.get(0)
        if not slots:
            del x.cell_contents
    elif isinstance(x, list):
        x[:] = slots.values()
    elif isinstance(x, dict):
        x.clear()
        x.update(slots)
    else:
        for name in contents(x).slots.keys() - slots.keys():
            object.__delattr__(x, name)
        for name, value in slots.items():
            object.__setattr__(x, name, value)


def reachable(roots: Iterable[Any], skip: Callable[[Any], bool]) -> Iterator[tuple[Any, Contents]]:
    pending, seen = list(roots), set()
    while pending:
        x = pending.pop()
        if not (issubclass(type(x), _ATOMS) or id(x) in seen or skip(x)):
            seen.add(id(x))
            held = contents(x)
            pending += [*held.slots.values(), *held.fixed]
            yield x, held


class Outside:
    """What the traced function captures. It outlives the call, so no run-time condition may change it."""

    def __init__(self, roots: Iterable[Any]) -> None:
        search = Search(roots)
        cells = (cell for function in search.functions for cell in function.__closure__ or ())
        self.objects = search.objects | {id(cell): cell for cell in cells}
        self._variables = list(search.globals.values())
        self._watched = [
            x for x in self.objects.values() if issubclass(type(x), type) or not issubclass(type(x), _ATOMS)
        ]

    def __contains__(self, x: Any) -> bool:
        return id(x) in self.objects

    def contents(self) -> list[tuple[Any, Contents]]:
        variables = [(name, Contents({name: scope.get(name)})) for scope, name in self._variables]
        return variables + [(x, contents(x)) for x in self._watched]


class Snapshot:
    def __init__(self, roots: list[tuple[str, Any]], outside: Outside) -> None:
        self.roots = roots
        self.objects = {
            id(x): (x, held) for x, held in reachable((x for _, x in roots), outside.__contains__)
        }
        self.outside = outside.contents()

    def restore(self) -> None:
        for x, held in self.objects.values():
            overwrite(x, held.slots)

    def changed_for_good(self, later: "Snapshot") -> Iterator[Any]:
        """What `restore` could not put back, or must not. A global variable is given by its name."""
        for (x, before), (_, after) in zip(self.outside, later.outside, strict=True):
            if not before.same(after):
                yield x
        for key, (x, before) in self.objects.items():
            if not before.same_fixed(later.objects[key][1] if key in later.objects else before):
                yield x
