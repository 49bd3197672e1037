"""Takes snapshots of the Python objects that the running functions can change.

A snapshot is a shallow copy of the contents of every object that can be reached from their variables. It can
be restored, to trace the other side of a branch, and `merge` combines several of them. Because this goes by
objects rather than by names, a helper that changes a list needs no special case.

Objects that the function captures are compared too, but never restored: changing one under run-time control
flow is refused. As in `reflection.objects`, no code of the objects themselves runs here.
"""

import array
import gc
import itertools
import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from warpsimd.control.array_writes import MAX_COPIED_BYTES, ArrayWrites, memory_owner
from warpsimd.language.tracing import Handle
from warpsimd.language.views import View
from warpsimd.reflection.objects import is_library_class, members
from warpsimd.reflection.reachable import Reachable

# A snapshot does not look inside these. The variables of modules are left to `CapturedState`.
_LEAF_TYPES = (Handle, View, int, float, str, bytes, np.generic, np.dtype, ModuleType, type(None))
_DICT_VIEW_TYPES = {
    type(view) for x in ({0: 0}, OrderedDict({0: 0})) for view in (x.keys(), x.values(), x.items())
}
# An object of these types cannot change, but other objects can be read or changed through it.
_PROXY_TYPES = {MethodType, BuiltinMethodType, partial, MappingProxyType, *_DICT_VIEW_TYPES}


@dataclass(frozen=True)
class Attribute:
    """The key of an attribute in `Contents.settable`. It equals no index or dict key of the same object."""

    name: str


_attribute = lru_cache(maxsize=4096)(Attribute)


class Contents(NamedTuple):
    """What one object holds at one time."""

    # The parts that `overwrite` can set: items, attributes, or under the key 0 the value of a bound cell.
    settable: dict[Any, Any]
    fixed: tuple[Any, ...] = ()  # the parts that it cannot set, such as the members of a set
    other_state: object = (
        None  # what is compared by value, such as an array's bytes or an iterator's position
    )

    def same_unsettable(self, other: "Contents") -> bool:
        return self.other_state == other.other_state and _all_identical(self.fixed, other.fixed)

    def same(self, other: "Contents") -> bool:
        mine, theirs = self.settable, other.settable
        return (
            self.same_unsettable(other)
            and [*mine] == [*theirs]
            and _all_identical(mine.values(), theirs.values())
        )


def _all_identical(a: Collection[object], b: Collection[object]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def closure_cells(function: Any) -> Iterator[tuple[str, CellType]]:
    """Yields the name and the cell of each of a function's free variables."""
    return zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)


def values_in_cell(cell: CellType) -> list[Any]:
    """Returns a list of the variable's one value, or an empty list if it is unbound."""
    return gc.get_referents(cell)


def contents(x: Any) -> Contents:
    kind = type(x)
    if kind is CellType:
        return Contents(dict(enumerate(gc.get_referents(x))))
    if kind is list or kind is dict:
        return Contents(_items(x))
    if issubclass(kind, type):  # Special names are left out, since Python keeps caches under some.
        return Contents({}, tuple(member for name, member in members(x) if not name.endswith("__")))
    if issubclass(kind, np.ndarray | bytearray | memoryview | array.array):
        data = np.asarray(x)
        return Contents({}, (), data.tobytes() if data.nbytes <= MAX_COPIED_BYTES else None)
    if kind in _PROXY_TYPES:
        return Contents({}, tuple(gc.get_referents(x)))
    if "__next__" in vars(kind) and not kind.__dictoffset__:  # It is an iterator with no attributes to copy.
        position = _position_of_iterator(x)  # This comes first, as it may give a generator another referent.
        parts = gc.get_referents(x)
        if kind is GeneratorType and x.gi_running:  # It cannot advance, though its frame's caches may fill.
            parts = [part for part in parts if type(part) is CellType]
        return Contents({}, tuple(parts), position)
    settable = _items(x) | {_attribute(name): member for name, member in members(x)}
    if kind is FunctionType:
        return Contents(settable, (*(x.__closure__ or ()), *(x.__defaults__ or ()), x.__kwdefaults__))
    return Contents(settable, tuple(x) if issubclass(kind, tuple | set | frozenset | deque) else ())


def _position_of_iterator(x: Any) -> object:
    """Returns something that changes when the iterator advances, besides the objects that it refers to."""
    if type(x) is GeneratorType:
        return x.gi_frame and x.gi_frame.f_lasti
    return repr(x) if type(x) is itertools.count else operator.length_hint(x)


def _builtin_dict_class(x: object) -> Any:
    return OrderedDict if issubclass(type(x), OrderedDict) else dict


def _items(x: Any) -> dict[Any, Any]:
    """Returns the items of a list by index or of a dict by key. Any other object has none."""
    if issubclass(type(x), list):
        return dict(enumerate(list.__iter__(x)))
    return dict(_builtin_dict_class(x).items(x)) if issubclass(type(x), dict) else {}


def overwrite(x: Any, settable: dict[Any, Any]) -> None:
    """Gives the object exactly these items and attributes. For a cell, an empty dict unbinds the variable."""
    now = contents(x).settable
    if Contents(settable).same(Contents(now)):
        return
    if type(x) is CellType:
        x.cell_contents = settable.get(0)
        if not settable:
            del x.cell_contents
        return
    items = {key: value for key, value in settable.items() if type(key) is not Attribute}
    if isinstance(x, list):
        list.__setitem__(x, slice(None), items.values())
    elif isinstance(x, dict):
        if [*_items(x)] != [*items]:  # Clearing it needlessly would disturb a loop that is going over it.
            _builtin_dict_class(x).clear(x)
        for key, value in items.items():
            _builtin_dict_class(x).__setitem__(x, key, value)
    for key in now | settable:
        if type(key) is Attribute and key in settable:
            object.__setattr__(x, key.name, settable[key])
        elif type(key) is Attribute:
            object.__delattr__(x, key.name)


def walk(roots: Iterable[Any], skip: Callable[[Any], bool]) -> Iterator[tuple[Any, Contents]]:
    """Yields each object that can be reached from the roots without passing `skip`, with its contents."""
    pending, seen = list(roots), set()
    while pending:
        x = pending.pop()
        if not (issubclass(type(x), _LEAF_TYPES) or id(x) in seen or skip(x)):
            seen.add(id(x))
            held = contents(x)
            pending += [*held.settable.values(), *held.fixed]
            yield x, held


def _can_change(x: Any) -> bool:
    if issubclass(type(x), type):
        return not is_library_class(x)
    return not (type(x) is tuple or issubclass(type(x), _LEAF_TYPES))


class CapturedState:
    """The globals and objects that a traced function can reach from outside. They outlive the call."""

    def __init__(self, roots: Iterable[Any]) -> None:
        reachable = Reachable(roots)
        cells = (cell for function in reachable.functions for cell in function.__closure__ or ())
        self._objects = reachable.objects | {id(cell): cell for cell in cells}
        self._globals = list(reachable.globals.values())
        # A captured table may have many rows, so all the lists are copied and compared as one object.
        self._lists = [x for x in self._objects.values() if type(x) is list]
        self._others = [x for x in self._objects.values() if type(x) is not list and _can_change(x)]
        self._objects[id(self._lists)] = self._lists

    def __contains__(self, x: object) -> bool:
        return id(x) in self._objects

    def contents(self) -> list[tuple[Any, Contents]]:
        """Returns each object, or the name of each global, with its contents, always in the same order."""
        variables = [(name, Contents({name: scope.get(name)})) for scope, name in self._globals]
        lists = Contents({}, tuple(itertools.chain.from_iterable(self._lists)), [*map(len, self._lists)])
        return [*variables, (self._lists, lists), *((x, contents(x)) for x in self._others)]


class Snapshot:
    """The Python state at one point of one path."""

    def __init__(self, roots: list[tuple[str, Any]], captured: CapturedState, writes: ArrayWrites) -> None:
        self.roots = roots  # cells and other objects, each with a name for messages
        self._writes, self._write_count = writes, writes.count()
        # These are the objects that the call itself has made, by id.
        self.objects = {id(x): (x, held) for x, held in walk((x for _, x in roots), captured.__contains__)}
        self._captured = captured.contents()

    def restore(self) -> None:
        for x, held in self.objects.values():
            overwrite(x, held.settable)

    def irreversible_changes(self, other: "Snapshot") -> Iterator[Any]:
        """Yields each object that differs in the other snapshot, and that `restore` cannot or may not reset.

        A global variable is given by its name.
        """
        for (x, mine), (_, theirs) in zip(self._captured, other._captured, strict=True):
            if not mine.same(theirs):
                yield x
        for key, (x, mine) in self.objects.items():
            if key in other.objects and not mine.same_unsettable(other.objects[key][1]):
                yield x
        start, stop = sorted((self._write_count, other._write_count))
        if written := self._writes.written[start:stop]:  # An array that was made in between does not count.
            existing = (x for x, _ in (*self._captured, *self.objects.values()))
            yield from (x for x in existing if any(memory_owner(x) is owner for owner in written))
