"""Sorts a call's arguments into arrays, run-time scalars and constants."""

import inspect
import math
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache, partial
from types import FunctionType, MethodType, NoneType
from typing import Any, NamedTuple

import numpy as np

from warpsimd.control.math_calls import reaches_math
from warpsimd.control.tracer import trace
from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import F32, F64, I64, INTEGERS, DType, limits
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.ir.nodes import Constant, Type, Value
from warpsimd.language.operands import Operand, adapt, natural_dtype, typed_value, wrap
from warpsimd.language.type_names import is_torch_dtype
from warpsimd.language.untyped import Number
from warpsimd.language.vectors import Vector
from warpsimd.language.views import View
from warpsimd.launch.annotations import Declared, Shapes, declared_by
from warpsimd.reflection.objects import members
from warpsimd.runtime import recording
from warpsimd.runtime.arrays import Array, is_array, largest_power_of_two_dividing
from warpsimd.symbolic.numbers import Symbol, on_examples, pinned, recomputed

UNIT_STRIDE, NO_STRIDE = -1, 0  # see `ArrayKey.strides`
MAX_SMALL = 2**31 - 1  # sizes and strides up to this let most index arithmetic have 32 bits

_USABLE_AS_KEYS = {int, bool, str, NoneType, FunctionType}  # equal values of one of these act the same
_COMMON_CONSTANTS = {*_USABLE_AS_KEYS, float}
_bits_of = struct.Struct("d").pack
# A subclass may have an == of its own, so its key holds a copy in the base class.
_TO_BASE_CLASS: dict[type, Any] = {
    int: int.__int__,
    float: _bits_of,
    str: str.__str__,
    bytes: bytes.__bytes__,
}


class ScalarArgument(NamedTuple):
    name: str
    number: np.generic
    is_typed: bool  # false for a Python int or float, which adapts to the other operand's type
    symbol: Any = None  # In a dry run, this is a Python number that `struct` can convert, or a NumPy scalar.

    def as_parameter(self, value: Value | None = None) -> Any:
        """What the function receives: the IR parameter `value` while tracing, or else the number itself."""
        value = value or Constant.scalar(self.number, self.number.dtype)
        return wrap(value) if self.is_typed else Number._of(value)


class ConstArgument(NamedTuple):
    value: Any
    key: Hashable

    def as_parameter(self) -> Any:
        return self.value


Argument = Array | ScalarArgument | ConstArgument


class ArrayKey(NamedTuple):
    """All that a trace may assume of an array. Its address, sizes and strides are run-time parameters."""

    dtype: DType
    alignment: int  # of its address, in elements
    # For each axis: UNIT_STRIDE, NO_STRIDE if it is the last axis and is broadcast, or else a power of two
    # that divides the stride.
    strides: tuple[int, ...]
    is_small: bool  # whether no size or stride is above MAX_SMALL
    is_row_major: bool


def array_key(array: Array) -> ArrayKey:
    widest = WIDEST_ACCESS // array.dtype.itemsize
    strides = [UNIT_STRIDE if x == 1 else largest_power_of_two_dividing(x, widest) for x in array.strides]
    if array.strides and array.strides[-1] == 0:
        strides[-1] = NO_STRIDE
    is_small = all(-MAX_SMALL <= x <= MAX_SMALL for x in array.shape + array.strides)
    is_row_major = all(x == math.prod(array.shape[axis + 1 :]) for axis, x in enumerate(array.strides))
    return ArrayKey(array.dtype, array.alignment, tuple(strides), is_small, is_row_major)


def trace_key(argument: Argument) -> Hashable:
    """All that a trace may assume of an argument. Each combination of keys is traced and compiled once."""
    if isinstance(argument, ConstArgument):
        return argument.key
    if isinstance(argument, ScalarArgument):
        return argument.number.dtype, argument.is_typed
    return array_key(argument)


@dataclass
class BoundCall:
    """A call's arguments in the order of the parameters, with defaults filled in and `*args` spread out."""

    names: Sequence[str]
    arguments: list[Argument]
    declared: Sequence[Declared]
    positional: int  # how many are passed by position; the rest go by keyword
    arrays: list[Array]  # those that the user passed as arrays, not as vectors
    _may_call_math: Callable[[], bool] | None = None

    def invoke(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        keywords = zip(self.names[self.positional :], values[self.positional :], strict=True)
        for x, argument in zip(values, self.arguments, strict=True):
            if not isinstance(argument, ConstArgument):
                for number in x._sizes if isinstance(x, View) else [x]:
                    number._value.is_marked = True

        def call(f: Callable[..., Any]) -> Any:
            return f(*values[: self.positional], **dict(keywords))

        # The answer is kept, since the "python" backend asks for each warp. A trace's context outlives the
        # call until the garbage collector runs, so this must not refer to the arrays.
        self._may_call_math = self._may_call_math or cache(partial(reaches_math, [function, *self.constants]))
        return trace(function, self.constants, call, self._may_call_math)

    @property
    def constants(self) -> list[Any]:
        return [argument.value for argument in self.arguments if isinstance(argument, ConstArgument)]


# The name and annotation of each argument that is not annotated `Const`, by its position in the call.
RunTimeParameters = Mapping[int, tuple[str, Declared]]


class _Position(int):
    """Stands in for an argument while a call is bound, and so can be told from a default."""


class Signature:
    """A decorated function's parameters and annotations."""

    def __init__(self, function: Callable[..., Any], name: str, shapes: Shapes | None = None) -> None:
        """`shapes` has local variables that its annotations may name."""
        self.name = name
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters.values()
        self.is_plain = all(parameter.kind == parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
        self.names = [parameter.name for parameter in parameters]
        self.declared = {x.name: declared_by(x, function, shapes or {}) for x in parameters}

    def run_time(self, count: int, *keywords: str) -> RunTimeParameters:
        """The run-time parameters of a call with `count` positional arguments, and then these keywords."""
        positions = [_Position(position) for position in range(count + len(keywords))]
        bound = self._bind_in_full((*positions[:count],), dict(zip(keywords, positions[count:], strict=True)))
        return {
            int(value): (name, declared)
            for name, value, declared in zip(*bound[:3], strict=True)
            if isinstance(value, _Position) and not declared.is_const
        }

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> BoundCall:
        if self.is_plain and not kwargs and len(args) == len(self.names):
            names, values, declared, positional = self.names, args, [*self.declared.values()], len(args)
        else:
            names, values, declared, positional = self._bind_in_full(args, kwargs)
        arguments = list(map(classify, names, values, declared))
        if sum(map(is_array, values)) > sum(map(is_array, (*args, *kwargs.values()))):
            # A default is an array. A replay could mistake it for an argument at the same address.
            recording.log().ran_host_code()
        pairs = zip(arguments, values, strict=True)
        arrays = [x for x, value in pairs if isinstance(x, Array) and not isinstance(value, Vector)]
        return BoundCall(names, arguments, declared, positional, arrays)

    def _bind_in_full(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Returns the names, the values, their annotations, and how many of them are positional."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}({', '.join(self.names)}): {error}") from None
        bound.apply_defaults()
        names: list[str] = []
        values: list[Any] = []
        declared: list[Declared] = []
        for name, value in bound.arguments.items():
            parameter = self.signature.parameters[name]
            if parameter.kind == parameter.VAR_POSITIONAL:
                entries = {f"{name}[{position}]": item for position, item in enumerate(value)}
            else:
                entries = value if parameter.kind == parameter.VAR_KEYWORD else {name: value}
            names += entries.keys()
            values += entries.values()
            declared += [self.declared[name]] * len(entries)
        return names, values, declared, len(bound.args)


def is_special_number(value: Any) -> bool:
    """Whether it is a bool, an `IntEnum` or the like, which keeps its class only if it is a constant."""
    kind = type(value)
    is_plain = kind is int or kind is float
    return not is_plain and issubclass(kind, int | float) and not issubclass(kind, np.generic)


def classify(name: str, value: Any, declared: Declared) -> Argument:
    if declared.is_const or value is None or (is_special_number(value) and not declared.type):
        return _constant(name, value)
    if is_array(value):
        return Array.of(value, name)
    if isinstance(value, Vector):
        return Array.of(value.to_array(), name)._replace(read_only=True)
    is_number = isinstance(value, int | float | np.generic | Operand) and not isinstance(value, str)
    if declared.type and not (declared.is_scalar and is_number):
        raise TypeError(f"`{name}` takes {declared.type} or an array, not {type(value).__name__}")
    if not is_number:
        return _constant(name, value)
    return (_symbolic_scalar if isinstance(value, Symbol) else _scalar)(name, value, declared.type)


def _constant(name: str, value: Any) -> ConstArgument:
    return ConstArgument(value := pinned(value), constant_key(name, value))


def _symbolic_scalar(name: str, symbol: Any, declared: Type | None) -> ScalarArgument:
    scalar = on_examples(_scalar, name, symbol, declared)
    kind, dtype = type(symbol.example), scalar.number.dtype
    if kind is int and dtype in (*INTEGERS, F32, F64):
        low, high = limits(dtype) if dtype in INTEGERS else (-(2**53), 2**53)  # A double holds these exactly.
        needs_no_check = low <= symbol <= high
    elif kind is float:
        needs_no_check = dtype == F64 or (dtype == F32 and abs(symbol) <= float(np.finfo(F32).max))
    else:
        needs_no_check = kind is dtype.type and kind is not np.bool_
    if not needs_no_check:
        symbol = recomputed(lambda value: _scalar(name, value, declared).number, symbol)
    return scalar._replace(symbol=symbol)


def _scalar(name: str, value: Any, declared: Type | None) -> ScalarArgument:
    try:
        typed = adapt(value, declared.dtype) if declared else typed_value(value)
    except CompileError as error:
        raise TypeError(f"`{name}`: {error.args[0]}") from None
    if typed is None:
        if isinstance(value, int) and not limits(I64)[0] <= value <= limits(I64)[1]:
            raise ValueError(
                f"`{name}` is {value}, but an int has 64 bits and a sign: pass a ws.u64 or a float"
            )
        return ScalarArgument(name, natural_dtype(value).type(value), False)
    if declared and typed.type != declared:
        raise TypeError(f"`{name}` takes {declared}, not {typed.type}")
    return ScalarArgument(name, np.ravel(wrap(typed))[0], True)


class _ByIdentity:
    """A key that is equal only for the same object. It keeps the object alive, so its id is not reused."""

    def __init__(self, held: Any) -> None:
        self.held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.held is self.held

    def __hash__(self) -> int:
        return id(self.held)


def constant_key(name: str, value: Any) -> tuple[Any, ...]:
    """The cache key of a constant: its type and bits, so that 1, 1.0 and True differ, as do 0.0 and -0.0."""
    if type(value) in _COMMON_CONSTANTS:  # first, for speed: warm launches come here
        return type(value), _bits_of(value) if type(value) is float else value
    if isinstance(value, np.generic | Operand):
        data = np.asarray(value)
        return type(value), data.dtype, data.tobytes()
    if isinstance(value, Enum | np.dtype | MethodType) or is_torch_dtype(value):
        return type(value), value
    if isinstance(value, (tuple, *_TO_BASE_CLASS)) and type(value) is not tuple and members(value):
        return (_ByIdentity(value),)  # it has attributes, which may differ in an equal one
    if isinstance(value, tuple):
        if _USABLE_AS_KEYS.issuperset(kinds := tuple(map(type, value))):
            return type(value), kinds, *value
        return type(value), *[constant_key(name, item) for item in value]
    if isinstance(value, range):
        return range, value.start, value.stop, value.step
    for base, plain in _TO_BASE_CLASS.items():
        if isinstance(value, base):
            return type(value), plain(value)
    if callable(value) and isinstance(value, Hashable):
        return id(value), value  # its own == might not tell 0.0 from -0.0
    kind = f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
    raise TypeError(
        f"`{name}` cannot be {kind} here: an argument is an array, a number, or a constant "
        "(a function, a type, a string, None, or a tuple of constants and numbers)"
    )
