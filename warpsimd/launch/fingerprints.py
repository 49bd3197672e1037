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

import numpy as np

from warpsimd.ir.dtypes import NAMES
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.language.operands import SCALAR_CLASSES
from warpsimd.launch.arguments import constant_key
from warpsimd.launch.backends import CpuBackend, CudaBackend
from warpsimd.launch.decorated import put_bounded
from warpsimd.reflection.array_types import ArrayWrapper, imported_class
from warpsimd.reflection.function_builder import FunctionBuilder
from warpsimd.runtime.backends import named_backend, source_of_is_named, watcher
from warpsimd.runtime.cpu import source_of_address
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
# The third part of the key must agree with `is_borrowed`, which decides what a replay checks.
_NUMPY_ARRAY = Reading(
    "array#.dtype, array#.flags.writeable, getattr(base#, 'base', base#) is None, " + _LAYOUT[0],
    _LAYOUT[1],
    (
        "array# = x#",
        "shape# = array#.shape; strides# = array#.strides; base# = array#.base",
        "address# = {address_of_array}",
    ),
)
_TENSOR = Reading(
    "x#.dtype, device#, " + _LAYOUT[0],
    _LAYOUT[1],
    (
        "if (device# := {get_device}(x#)) < 0 or {is_neg}(x#): raise TypeError",
        "shape# = x#.shape; strides# = {stride}(x#); address# = {data_ptr}(x#)",
    ),
)
_CPU_TENSOR = Reading(
    "x#.dtype, " + _LAYOUT[0],
    _LAYOUT[1],
    ("if not x#.is_cpu or {is_neg}(x#): raise TypeError", _TENSOR.statements[1]),
)
# Python is slow to find a tensor's methods, so they are looked up once.
_TENSOR_METHODS = "get_device", "is_neg", "stride", "data_ptr"


def _array_class(is_for_cpu: bool) -> Any:
    return np.ndarray if is_for_cpu else imported_class("cupy", "ndarray")


def _reading(kind: type, is_run_time: bool, is_for_cpu: bool) -> Reading:
    array = _NUMPY_ARRAY if is_for_cpu else _CUPY_ARRAY
    if kind is _array_class(is_for_cpu):
        return array
    if issubclass(kind, ArrayWrapper):
        unwrap = "if type(array# := x#.array) is not {array_class}: raise TypeError"
        return array._replace(statements=(unwrap, *array.statements[1:]))
    if kind in (imported_class("torch", "Tensor"), imported_class("torch.nn", "Parameter")):
        return _CPU_TENSOR if is_for_cpu else _TENSOR
    if kind in NUMBER_TYPES and is_run_time:
        return Reading(values="x#, ")
    if kind is NoneType:
        return Reading()
    # `constant_key` raises for any other array.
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
    is_for_cpu: bool  # whether the "cpu" backend is named, and so the arrays must be on the host


def _names_another_backend() -> bool:
    return bool(watcher()) or named_backend() not in (None, CudaBackend.name)


def _names_the_cpu() -> bool:
    return named_backend() == CpuBackend.name and not watcher()


class Fingerprinter(ABC):
    """Reads the calls of one function. A subclass says what is then done with each."""

    serves_cpu = False  # whether it also reads the calls on the "cpu" backend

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
        is_for_cpu = self.serves_cpu and _names_the_cpu()
        if not is_for_cpu and ("cupy" not in sys.modules or _names_another_backend()):
            return self.without_fingerprint(args, kwargs)
        kinds: tuple[type | int, ...] = (*map(type, (*args, *kwargs.values())),)
        if tuple in kinds:
            kinds = tuple([len(x) if type(x) is tuple else type(x) for x in slots_of(args, kwargs)])
        if (read := self.readers.get(form := (len(args), (*kwargs,), kinds, is_for_cpu))) is None:
            if len(kinds) > MAX_ARGUMENTS:
                return self.without_fingerprint(args, kwargs)
            code = FunctionBuilder("args, kwargs")
            self.add_ending(code, Form(*form), self.add_reading(code, Form(*form)))
            put_bounded(self.readers, form, read := code.function())
        self.call = read
        return read(args, kwargs)

    def add_reading(self, code: FunctionBuilder, form: Form) -> str:
        """Adds the lines that start a reader, and set `key`. Returns the source of the values."""
        count, keywords, kinds, is_for_cpu = form
        run_time, unread = self.run_time(count, *keywords), iter(range(len(kinds)))
        give_up, pass_on = (
            f"return {code.name_for(x)}(args, kwargs)"
            for x in (self.without_fingerprint, self._with_other_form)
        )

        def unpack(source: str, length: int) -> None:
            code.add(f"[{', '.join(f'x{next(unread)}' for _ in range(length))}] = {source}")

        code.add(f"if {{}}(): {give_up}", _recording)
        if is_for_cpu:
            code.add(f"if not {{}}(): {pass_on}", _names_the_cpu)
        else:
            code.add(f"if {source_of_is_named(code.name_for)} and {{}}(): {pass_on}", _names_another_backend)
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

        objects = {"array_class": _array_class(is_for_cpu), "constant_key": constant_key}
        objects |= {name: getattr(imported_class("torch", "Tensor"), name, None) for name in _TENSOR_METHODS}
        names = {name: code.name_for(x) for name, x in objects.items()}
        names["address_of_array"] = source_of_address("array#", code.name_for)
        key = values = ""
        code.add("try:")
        for slot, kind in enumerate(kinds):
            reading = Reading() if isinstance(kind, int) else _reading(kind, slot in run_time, is_for_cpu)
            parts = (text.format(**names).replace("#", str(slot)) for text in (*reading[:2], *reading[2]))
            key, values = key + next(parts), values + next(parts)
            for statement in parts:
                code.add(f" {statement}")
        code.add(f" key = ({key})")
        code.add("except (RuntimeError, TypeError): key = None")  # A sparse tensor raises the first.
        code.add(f"if key is None: {give_up}")
        return values
