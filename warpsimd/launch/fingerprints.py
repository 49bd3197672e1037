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
from warpsimd.launch.decorated import put_bounded
from warpsimd.reflection.array_types import ArrayWrapper, imported_class
from warpsimd.reflection.function_builder import FunctionBuilder
from warpsimd.runtime.backends import named_backend, source_of_is_named, watcher
from warpsimd.runtime.recording import current as _recording

NUMBER_TYPES = {int, float, *(dtype.type for dtype in NAMES), *SCALAR_CLASSES.values()}
MAX_ARGUMENTS = 10_000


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
        "if (device# := {get_device}(x#)) < 0 or {is_neg}(x#): raise TypeError",
        "shape# = x#.shape; strides# = {stride}(x#); address# = {data_ptr}(x#)",
    ),
)
# Python is slow to find a tensor's methods, so they are looked up once.
_TENSOR_METHODS = "get_device", "is_neg", "stride", "data_ptr"


def _reading(kind: type, is_run_time: bool) -> Reading:
    if kind is imported_class("cupy", "ndarray"):
        return _CUPY_ARRAY
    if issubclass(kind, ArrayWrapper):
        return _WRAPPER
    if kind in (imported_class("torch", "Tensor"), imported_class("torch.nn", "Parameter")):
        return _TENSOR
    if kind in NUMBER_TYPES and is_run_time:
        return Reading(values="x#, ")
    if kind is NoneType:
        return Reading()
    # `constant_key` raises for a host array or another library's array.
    is_own_key = kind is bool or kind is int or kind is str
    return Reading("x#, " if is_own_key else '{constant_key}("", x#), ')


def slots_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments, followed by the items of those that are tuples. It stops soon after MAX_ARGUMENTS."""
    given = [*args, *kwargs.values()]
    for x in given:
        given += x if type(x) is tuple and len(given) <= MAX_ARGUMENTS else ()
    return given


Call = Callable[[tuple[Any, ...], dict[str, Any]], Any]  # It takes `args` and `kwargs`.


class Form(NamedTuple):
    """What the calls that share a reader have in common."""

    positional: int
    keywords: tuple[str, ...]
    kinds: tuple[type | int, ...]  # for each slot, its type or the length of its tuple


def _names_another_backend() -> bool:
    return bool(watcher()) or named_backend() not in (None, CudaBackend.name)


class Fingerprinter(ABC):
    """Reads the calls of one function. A subclass says what is then done with each."""

    def __init__(self, run_time: Callable[..., Container[int]]) -> None:
        """`run_time(count, *keywords)` gives the slots in which a number is not a constant."""
        self.run_time = run_time
        self.call: Call = self._with_other_form  # Any reader can take any call, and this is the likeliest.
        self.readers: dict[tuple[Any, ...], Call] = {}  # by `Form`

    @abstractmethod
    def add_ending(self, code: FunctionBuilder, form: Form, values: str) -> None:
        """Adds the last lines of a reader. They have `args`, `kwargs`, `key` and `values`."""

    @abstractmethod
    def without_fingerprint(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def _with_other_form(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if "cupy" not in sys.modules:
            return self.without_fingerprint(args, kwargs)
        kinds: tuple[type | int, ...] = (*map(type, (*args, *kwargs.values())),)
        if tuple in kinds:
            kinds = tuple([len(x) if type(x) is tuple else type(x) for x in slots_of(args, kwargs)])
        if (read := self.readers.get(form := (len(args), (*kwargs,), kinds))) is None:
            if len(kinds) > MAX_ARGUMENTS:
                return self.without_fingerprint(args, kwargs)
            code = FunctionBuilder("args, kwargs")
            self.add_ending(code, Form(*form), self.add_reading(code, Form(*form)))
            put_bounded(self.readers, form, read := code.function())
        self.call = read
        return read(args, kwargs)

    def add_reading(self, code: FunctionBuilder, form: Form) -> str:
        """Adds the lines that start a reader, and set `key`. Returns the source of the values."""
        count, keywords, kinds = form
        run_time, unread = self.run_time(count, *keywords), iter(range(len(kinds)))
        give_up, pass_on = (
            f"return {code.name_for(x)}(args, kwargs)"
            for x in (self.without_fingerprint, self._with_other_form)
        )

        def unpack(source: str, length: int) -> None:
            code.add(f"[{', '.join(f'x{next(unread)}' for _ in range(length))}] = {source}")

        is_named = source_of_is_named(code.name_for)
        code.add(f"if {{}}() or ({is_named} and {{}}()): {give_up}", _recording, _names_another_backend)
        are_others = f"(*kwargs,) != {code.name_for(keywords)}" if keywords else "kwargs"
        code.add(f"if len(args) != {count} or {are_others}: {pass_on}")
        unpack("args", count)
        if keywords:
            unpack("kwargs.values()", len(keywords))
        for slot, kind in enumerate(kinds):
            if isinstance(kind, int):
                code.add(f"if type(x{slot}) is not tuple or len(x{slot}) != {kind}: {pass_on}")
                unpack(f"x{slot}", kind)
            else:
                code.add(f"if type(x{slot}) is not {{}}: {pass_on}", kind)

        objects = {"cupy_array": imported_class("cupy", "ndarray"), "constant_key": constant_key}
        objects |= {name: getattr(imported_class("torch", "Tensor"), name, None) for name in _TENSOR_METHODS}
        names = {name: code.name_for(x) for name, x in objects.items()}
        key = values = ""
        code.add("try:")
        for slot, kind in enumerate(kinds):
            reading = Reading() if isinstance(kind, int) else _reading(kind, slot in run_time)
            parts = (text.format(**names).replace("#", str(slot)) for text in (*reading[:2], *reading[2]))
            key, values = key + next(parts), values + next(parts)
            for statement in parts:
                code.add(f" {statement}")
        code.add(f" key = ({key})")
        code.add("except (RuntimeError, TypeError): key = None")  # A sparse tensor raises the first.
        code.add(f"if key is None: {give_up}")
        return values
