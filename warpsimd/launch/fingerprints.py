"""Reads a call's arguments into its fingerprint, and the values that may differ between calls that share one.

Every warm call comes here. A loop that told the kinds of argument apart would take as long as reading them,
so each combination of argument types gets a generated function with no loop, its reader.

Each argument has a numbered slot, and so has each item of a tuple. In generated code the object in slot 3 is
`x3`. If that is an array, `shape3`, `strides3` and `address3` are as its own library gives them.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from types import NoneType
from typing import Any, NamedTuple

from warpsimd.ir.dtypes import NAMES
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.language.operands import SCALAR_CLASSES
from warpsimd.launch.arguments import constant_key
from warpsimd.launch.backends import CudaBackend
from warpsimd.launch.decorated import MAX_REMEMBERED
from warpsimd.reflection.array_types import ArrayWrapper, imported_class
from warpsimd.reflection.function_builder import FunctionBuilder
from warpsimd.runtime.backends import named_backend, watcher
from warpsimd.runtime.recording import current as _recording

NUMBER_TYPES = {int, float, *(dtype.type for dtype in NAMES), *SCALAR_CLASSES.values()}
MAX_READERS, MAX_ARGUMENTS = MAX_REMEMBERED, 10_000
_OTHER_TYPES = object()


class Reading(NamedTuple):
    """Python source that reads some arguments. Each expression in `key` and `values` ends in a comma."""

    key: str = ""  # of the fingerprint
    values: str = ""  # the variables that are not in it
    statements: tuple[str, ...] = ()  # These run first, and raise TypeError if there is no fingerprint.


# In these, # stands for the slot.
_LAYOUT = f"len(shape#), address# & {WIDEST_ACCESS - 1}, ", "x#, shape#, strides#, address#, "
_CUPY_ARRAY = Reading(
    "array#.dtype, data#.device_id, type(data#.mem), " + _LAYOUT[0],
    _LAYOUT[1],
    (
        "array# = x#",
        "shape# = array#.shape; strides# = array#.strides; address# = (data# := array#.data).ptr",
    ),
)
_WRAPPER = _CUPY_ARRAY._replace(
    statements=("if type(array# := x#.array) is not {cupy_array}: raise TypeError", _CUPY_ARRAY.statements[1])
)
_TENSOR = Reading(
    "x#.dtype, device#, " + _LAYOUT[0],
    _LAYOUT[1],
    (
        "if (device# := x#.get_device()) < 0 or x#.is_neg(): raise TypeError",
        "shape# = x#.shape; strides# = x#.stride(); address# = x#.data_ptr()",
    ),
)


def _reading(kind: type, is_run_time: bool) -> Reading:
    if kind is imported_class("cupy", "ndarray"):
        return _CUPY_ARRAY
    if issubclass(kind, ArrayWrapper):
        return _WRAPPER
    if kind in (imported_class("torch", "Tensor"), imported_class("torch.nn", "Parameter")):
        return _TENSOR
    if kind in NUMBER_TYPES and is_run_time:
        return Reading(values="x#, ")
    if kind in (tuple, NoneType):
        return Reading()
    # `constant_key` raises for a host array or another library's array.
    return Reading("x#, " if kind in (bool, int, str) else '{constant_key}("", x#), ')


def slots_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments, followed by the items of those that are tuples. It stops soon after MAX_ARGUMENTS."""
    given = [*args, *kwargs.values()]
    for x in given:
        given += x if type(x) is tuple and len(given) <= MAX_ARGUMENTS else ()
    return given


class Fingerprinter(ABC):
    """Reads the calls of one function. A subclass says what is then done with each."""

    def __init__(self, run_time: Callable[..., Container[int]]) -> None:
        """`run_time(count, *keywords)` gives the slots in which a number is not a constant."""
        self.run_time = run_time
        self._readers: list[Callable[..., Any]] = []

    @abstractmethod
    def add_ending(self, code: FunctionBuilder, reading: Reading, slots: int) -> None:
        """Adds the last lines of a reader. They have `self` and the parameters of `call`, and must return."""

    @abstractmethod
    def without_fingerprint(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _recording() or ((name := named_backend()) and (name != CudaBackend.name or watcher())):
            return self.without_fingerprint(function, args, kwargs)
        for read in self._readers:
            if (result := read(self, function, args, kwargs)) is not _OTHER_TYPES:
                return result
        if "cupy" not in sys.modules or len(given := slots_of(args, kwargs)) > MAX_ARGUMENTS:
            return self.without_fingerprint(function, args, kwargs)
        read = self._reader(len(args), (*kwargs,), given)
        self._readers = [read, *self._readers][:MAX_READERS]
        return read(self, function, args, kwargs)

    def _reader(self, count: int, keywords: tuple[str, ...], given: list[Any]) -> Callable[..., Any]:
        """Generates the reader for calls with these keywords and types."""
        code = FunctionBuilder("self, function, args, kwargs")
        other, run_time = code.name_for(_OTHER_TYPES), self.run_time(count, *keywords)
        unread = iter(range(len(given)))

        def unpack(source: str, length: int) -> None:
            code.add(f"[{', '.join(f'x{next(unread)}' for _ in range(length))}] = {source}")

        are_others = f"(*kwargs,) != {code.name_for(keywords)}" if keywords else "kwargs"
        code.add(f"if len(args) != {count} or {are_others}: return {other}")
        unpack("args", count)
        if keywords:
            unpack("kwargs.values()", len(keywords))
        for slot, x in enumerate(given):
            code.add(f"if type(x{slot}) is not {{}}: return {other}", type(x))
            if type(x) is tuple:
                code.add(f"if len(x{slot}) != {len(x)}: return {other}")
                unpack(f"x{slot}", len(x))

        names = {"cupy_array": imported_class("cupy", "ndarray"), "constant_key": constant_key}
        names = {name: code.name_for(x) for name, x in names.items()}
        # A frozenset caches its hash, where a tuple would be hashed again for every call.
        forms = (len(x) if type(x) is tuple else type(x) for x in given)
        key, values = f"{code.name_for(frozenset([(count, *keywords, *forms)]))}, ", ""
        code.add("try:")
        for slot, x in enumerate(given):
            reading = _reading(type(x), slot in run_time)
            parts = (text.format(**names).replace("#", str(slot)) for text in (*reading[:2], *reading[2]))
            key, values = key + next(parts), values + next(parts)
            for statement in parts:
                code.add(f" {statement}")
        code.add(f" key = ({key})")
        code.add("except (RuntimeError, TypeError): key = None")  # A sparse tensor raises the first.
        code.add("if key is None: return self.without_fingerprint(function, args, kwargs)")
        self.add_ending(code, Reading("key", values), len(given))
        return code.function()
