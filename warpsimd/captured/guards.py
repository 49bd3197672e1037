"""Guards: reads of Python state that are repeated on each call, to see whether a trace is still valid.

A guard pairs a function that makes the read, such as `partial(getattr, net, "training")`, with the value that
it gave while tracing. `reads` makes the guards. This module checks them, and has the functions that read a
whole container or array into a value that can be compared.
"""

import marshal
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cached_property, partial
from types import BuiltinMethodType, MethodType
from typing import Any, NamedTuple

import numpy as np

from warpsimd.captured.classify import MUTABLE_CONTAINERS, has_tensor_type
from warpsimd.reflection.array_types import imported_class
from warpsimd.reflection.function_builder import FunctionBuilder

Read = Callable[[], object]
MISSING = object()  # what a read gives if there is no such variable, attribute or item

# Comparing one entry of a container takes about as long as comparing this many bytes of an array.
BYTES_PER_ENTRY = 64
# A generated function that checked more guards than this would take too long to compile.
MAX_GENERATED_GUARDS = 200
_EQUAL_BY_VALUE = {int, str, bytes, range, slice, MethodType, BuiltinMethodType}


class Guard(NamedTuple):
    read: Read
    value: object  # what the read gave while tracing
    name: str  # the state as the user would write it, such as `self.scale`


class Guards(tuple[Guard, ...]):
    """The conditions under which a trace, a replay or a graph is valid."""

    @classmethod
    def joined(cls, groups: Iterable["Guards"]) -> "Guards":
        """Returns the union of some groups of guards.

        All the containers that must stay empty get a single guard, since each torch module has about ten.
        """
        kept, empty = [], []
        distinct = {id(guard): guard for group in groups for guard in group}
        for guard in distinct.values():
            if type(guard.read) is partial and guard.read.func is bool:  # See `contents_reader`.
                empty.append(guard.read.args[0])
            else:
                kept.append(guard)
        if empty:
            kept.append(Guard(partial(any, empty), False, "an empty container"))
        return cls(kept)

    @cached_property
    def hold(self) -> Callable[[], bool]:
        """A function that gives `not self.changed()`, and is fast enough for a warm call.

        It is generated code with no loop, and is quickest when each read gives the very same object.
        """
        code = FunctionBuilder("")
        code.add("try:")
        self.add_checks(code, "return False")
        code.add(" return True")
        code.add("except Exception: return False")
        return code.function()

    def add_checks(self, code: FunctionBuilder, on_failure: str) -> None:
        """Adds the lines of `hold`, indented one level. A read that raises must count as a failure too."""
        if len(self) > MAX_GENERATED_GUARDS:
            return code.add(f" if {{}}(): {on_failure}", self.changed)
        for read, value, _ in self:
            if type(read) is partial and not read.keywords:  # Its function is quicker to call directly.
                arguments = ", ".join("{}" for _ in read.args)
                code.add(f" now = {{}}({arguments})", read.func, *read.args)
            else:
                code.add(" now = {}()", read)
            code.add(f" if now is not {{}} and not {{}}(now, {{}}): {on_failure}", value, same_value, value)

    def may_hold_again(self) -> bool:
        """Whether the trace is worth keeping, because all that has changed is likely to change back.

        A flag, a number or a string often gets its old value again. An old object had better be freed.
        """
        old_values = (value for read, value, _ in self if not same_value(try_read(read), value))
        return all(x is MISSING or issubclass(type(x), int | float | str | Enum | None) for x in old_values)

    def changed(self) -> str | None:
        """Returns the name of the first state that has changed, or None if all the guards hold."""
        try:
            for read, value, name in self:
                if (now := read()) is not value and not same_value(now, value):
                    return name
        except Exception:  # An item may have been deleted. The next trace reports that to the user.
            return name
        return None


def try_read(read: Read) -> object:
    """Returns `read()`, or `MISSING` if that raises."""
    try:
        return read()
    except Exception:
        return MISSING


def same_value(a: Any, b: Any) -> bool:
    """Whether these are one object, or constants of one type with the same bits, or tuples of such.

    That is stricter than `==`, since a trace can tell 1 from 1.0, and 0.0 from -0.0.
    """
    if a is b or (kind := type(a)) is not type(b):
        return a is b
    if issubclass(kind, tuple):  # Testing identity first avoids a Python call for each item.
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same_value, a, b)))
    if kind is float:
        return bool(a.hex() == b.hex())
    if issubclass(kind, np.generic):
        # A record (`np.void`) is a view of its array, and so is not a constant.
        return kind is not np.void and bool(a.tobytes() == b.tobytes())
    return (kind in _EQUAL_BY_VALUE or kind is imported_class("torch", "device")) and bool(a == b)


def container_entries(x: Any) -> tuple[object, ...]:
    """Returns a container's items, or a dict's keys followed by its values. No code of a subclass runs."""
    if issubclass(type(x), dict):
        builtin: Any = OrderedDict if issubclass(type(x), OrderedDict) else dict
        return (*builtin.keys(x), *builtin.values(x))
    builtin = next(base for base in (*MUTABLE_CONTAINERS, tuple, frozenset) if issubclass(type(x), base))
    return (*builtin.__iter__(x),)


def array_metadata(x: Any) -> object:
    """Returns the class, dtype and shape of an array or a tensor. Any other object is returned as it is."""
    is_array = type(x) is np.ndarray or type(x) is imported_class("cupy", "ndarray") or has_tensor_type(x)
    return (type(x), x.dtype, x.shape) if is_array else x


class ContentsReader(NamedTuple):
    read: Read
    cost: int  # of reading and comparing, in entries of a container


def contents_reader(x: Any) -> ContentsReader:
    """Returns the read that copies out all of a mutable container, or of an array in host memory."""
    if issubclass(type(x), MUTABLE_CONTAINERS):
        if type(x) in (*MUTABLE_CONTAINERS, OrderedDict) and not x:
            return ContentsReader(partial(bool, x), 0)
        builtin = next(base for base in MUTABLE_CONTAINERS if issubclass(type(x), base))
        return ContentsReader(partial(tuple if type(x) is list else container_entries, x), builtin.__len__(x))
    if has_tensor_type(x):
        # `x.numpy()` fails for some of torch's dtypes, and would forbid resizing the tensor afterwards.
        # Version 2 of `marshal` gives the same bytes for the same numbers, whichever objects are shared.
        return ContentsReader(lambda: marshal.dumps(x.to_dense().tolist(), 2), x.numel())
    if not isinstance(x, np.ndarray):
        size = try_read(lambda: memoryview(x).nbytes)  # This fails for a memoryview that has been released.
        return ContentsReader(partial(bytes, x), size // BYTES_PER_ENTRY if isinstance(size, int) else 0)
    if x.dtype.hasobject:
        return ContentsReader(lambda: (*x.flat,), x.size)
    return ContentsReader(x.tobytes, x.nbytes // BYTES_PER_ENTRY)
