"""The base classes of scalars and vectors, and the rules by which Python numbers get a type.

Python numbers and untyped scalars "adapt": they take the element type of the other operand.
"""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, get_args, get_origin, overload

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.ir.builder import integer_constant
from warpsimd.ir.dtypes import BOOL, F32, F64, FLOATS, FP8, I64, INTEGERS, NAMES, U64, Data, DType, limits
from warpsimd.ir.hardware import MAX_ROW, MAX_WIDTH
from warpsimd.ir.nodes import ALWAYS, Constant, Type, Value
from warpsimd.ir.ops import evaluate
from warpsimd.language.hints import no_attribute, spelling
from warpsimd.language.printing import placeholder
from warpsimd.language.tracing import Handle, apply, apply_all, current, refuse, why_not_rewritten

_PYTHON_NUMBERS, _NUMPY_VALUES = (int, float), (np.generic, np.ndarray)
_RUN_TIME_VALUE_HINT = (
    "choose with `if` or select(), or annotate the parameter that it comes from with ws.Const. "
    "Constructors, properties, operators and a comprehension's clauses take only constant conditions"
)


class Operand(Handle):
    """An immutable scalar, vector or mask. It is concrete if its data is known, and otherwise symbolic."""

    _adapts: ClassVar[bool] = False  # It is true of untyped scalars, which take the other operand's type.
    _leads: ClassVar[bool] = False  # If it is true, `**` and an untyped scalar's operators defer to it.
    __array_priority__ = 1000  # This makes a NumPy scalar on the left defer to our reflected operator.
    # `numpy_functions` adds `__array_ufunc__` and `__array_function__`.

    def _concrete(self, use: str) -> Data:
        """Returns the data, or raises for a run-time value. `use` goes into the error message."""
        if not isinstance(self._value, Constant):
            remedy = why_not_rewritten() or _RUN_TIME_VALUE_HINT
            raise refuse(f"this value is known only when the kernel runs, so it cannot be {use}: {remedy}")
        if (context := current()) and not context.builder:
            context.has_branched = True
        data: Data = self._value.data
        return data.reshape(self._value.type.shape)

    def _changed(self, change: Callable[[Value], Value]) -> Self:
        """Returns the same kind of value, with `change` applied to each IR value that holds its elements."""
        return self._of(change(self._value))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Data:
        """Copies the elements into a NumPy array. While tracing, a run-time value is an error."""
        use = "turned into a NumPy array or scalar (x.cast(T) changes its type)"
        if (context := current()) and context.elements and is_run_time(self):
            use = (
                "an index into a captured array (pass that as an argument, annotated with ws.View), or " + use
            )
        return np.array(self._concrete(use), dtype)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickles a concrete value as a call of the public API, so that pickles outlive private names."""
        return (
            self._as_public_call(self._value.data[0])
            if isinstance(self._value, Constant)
            else super().__reduce__()
        )

    def _as_public_call(self, elements: Data) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """Returns a function and the arguments with which it makes this value again, bit for bit."""
        raise NotImplementedError

    if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            """Raises AttributeError, with the equivalent if the name is NumPy's, torch's or Triton's."""
            raise no_attribute(repr(type(self).__name__), name, spelling(name))


class Uniform(Operand):
    """A scalar, which is the same in every lane. A concrete one works wherever Python expects a number."""

    def _item(self) -> Any:
        return self._concrete("turned into a Python number").item()

    def __bool__(self) -> bool:
        """Tests for nonzero, so NaN is true. In a kernel, `if` and `bool(x)` also take run-time values."""
        return bool(self._concrete("the condition of a Python statement"))

    def __int__(self) -> int:
        """Converts to an int, truncating a float. In a kernel, `int(x)` gives an untyped run-time scalar."""
        return int(self._item())

    def __float__(self) -> float:
        """Converts to a float. In a kernel, `float(x)` gives an untyped run-time scalar."""
        return float(self._item())

    @overload
    def __round__(self, digits: None = None) -> int: ...
    @overload
    def __round__(self, digits: int) -> float: ...
    def __round__(self, digits: int | None = None) -> float:
        """Rounds to a Python number, with ties to even. Unlike `round_ties_even`, it needs a known value."""
        return round(self._item(), digits)

    def __index__(self) -> int:
        """Lets an integer index a Python sequence. A float is a TypeError, and the value must be known."""
        if self._value.type.dtype in FLOATS:
            raise TypeError("a float cannot be interpreted as an integer")
        return int(self._concrete("a Python index or range").item())

    def __hash__(self) -> int:
        """Hashes as the equal Python number does. While tracing, a run-time value is an error."""
        return hash(self._item())

    def __str__(self) -> str:
        """Returns the number as text. A run-time value gives a placeholder, which `print` fills in."""
        return str(self._value.data[0, 0]) if isinstance(self._value, Constant) else placeholder(self)

    def __format__(self, spec: str) -> str:
        """Formats as a Python number does. A run-time value takes only the formats that C's printf has."""
        if not isinstance(self._value, Constant):
            return placeholder(self, spec)
        return format(self._item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        """Shows a typed scalar with its type, as in `f32(1.5)`, and an untyped one as a bare number."""
        return str(self) if self._adapts else f"{type(self).__name__}({self})"


# The modules `scalars` and `simd` build on this one, so they register their classes here.
SCALAR_CLASSES: dict[DType, Any] = {}
_vector_class: Callable[[Type], Any]


def register_vector_classes(class_for: Callable[[Type], Any]) -> None:
    global _vector_class
    _vector_class = class_for


@cache
def class_of(type: Type) -> Any:
    """Returns the class whose instances have this IR type, such as `f32` or `Simd[f32, 32]`."""
    return _vector_class(type) if type.width else SCALAR_CLASSES[type.dtype]


def wrap(value: Value) -> Any:
    """Returns the scalar, vector or mask through which user code sees an IR value."""
    return class_of(value.type)._of(value)


def is_operand(x: object) -> bool:
    return isinstance(x, (Operand, _PYTHON_NUMBERS, _NUMPY_VALUES))


def is_plain_int(x: object) -> bool:
    """Returns whether `x` is a Python int. An `IntEnum` counts, but a bool or a run-time number does not."""
    return issubclass(type(x), int) and type(x) is not bool


def typed_value(x: object) -> Value | None:
    """Returns the IR value of a typed operand, or None for a Python number or an untyped scalar."""
    if isinstance(x, Operand):
        return None if x._adapts else x._value
    if isinstance(x, _NUMPY_VALUES) and x.ndim == 0 and x.dtype in NAMES:
        return Constant.scalar(x, x.dtype)
    if isinstance(x, _PYTHON_NUMBERS):
        return None
    if reason := getattr(type(x), "_why_not_a_value", None):
        raise CompileError(reason)
    remedy = ": make one with V.load(array) or V.from_array(values)" if hasattr(x, "__len__") else ""
    raise CompileError(f"expected a number, a scalar or a vector, not {type(x).__name__}{remedy}")


def is_typed_float(x: object) -> bool:
    return bool((value := typed_value(x)) and value.type.dtype in FLOATS)


def natural_dtype(x: Any) -> DType:
    """Returns the type that an untyped value has when there is no typed operand: bool, i64 or f64."""
    if isinstance(x, Operand):
        return x._value.type.dtype
    return BOOL if isinstance(x, bool) else I64 if isinstance(x, int) else F64


def adapt(x: Any, dtype: DType) -> Value:
    """Gives an untyped value the type `dtype`. A typed one is unchanged, and the op then checks its type."""
    if value := typed_value(x):
        return value
    source = natural_dtype(x)
    if dtype == BOOL and source != BOOL:
        raise CompileError("a mask combines with masks and bools, not numbers: mask.cast(T) gives 0 or 1")
    if source == F64 and dtype in INTEGERS:
        raise CompileError(f"a float does not adapt to {NAMES[dtype]}: convert the integers with .cast(f32)")
    if not isinstance(x, Operand):
        is_cacheable = (type(x) is int and dtype in FLOATS) or (type(x) is float and x == x)
        if is_cacheable:
            return _cached_constant(x, dtype, x == 0 and math.copysign(1, x))
        return _constant(x, dtype)
    if source == I64 and dtype in INTEGERS:
        require_fit(apply_all, x._value, dtype)
    return x._value if source == dtype else apply("cast", x._value, dtype=dtype)


@lru_cache(maxsize=4096, typed=True)
def _cached_constant(number: float, dtype: DType, sign: float) -> Constant:
    """Caches `_constant`. `sign` is only part of the key, which must tell -0.0 from the equal 0.0."""
    return _constant(number, dtype)


def _constant(number: Any, dtype: DType) -> Constant:
    """Converts a Python number to a constant of `dtype`, and raises if it is out of range."""
    if dtype not in FLOATS:
        if limits(dtype)[0] <= number <= limits(dtype)[1]:
            return integer_constant(int.__int__(number), dtype)
    elif isinstance(number, float) or abs(number) < 2**1023:
        # An int of up to 64 bits is cast directly, since going through f64 would round it twice.
        fits_64_bits = isinstance(number, int) and -(2**63) <= number < 2**64
        source = Constant.scalar(number, F64 if not fits_64_bits else I64 if number < 0 else U64)
        (rounded,) = evaluate("cast", [source], {"dtype": dtype})
        if dtype in FP8 or math.isinf(rounded.data.item()) == math.isinf(number):  # fp8 saturates.
            return rounded
    raise CompileError(f"the constant {number} is out of range for {NAMES[dtype]}")


def fits(number: Value, dtype: DType, emit: Callable[..., Value] = apply) -> Value:
    """Returns a bool value that says whether an i64 is in the range of the integer type `dtype`."""
    low, high = (integer_constant(min(limit, limits(I64)[1]), I64) for limit in limits(dtype))
    return emit("and", emit("le", low, number), emit("le", number, high))


def require_fit(
    emit_all: Callable[..., tuple[Value, ...]], number: Value, dtype: DType, enabled: Value = ALWAYS
) -> None:
    """Adds the fault for an untyped int that is out of the range of the type that it takes."""
    (outside,) = emit_all("not", fits(number, dtype, lambda *op: emit_all(*op)[0]))
    if enabled is not ALWAYS:
        (outside,) = emit_all("and", outside, enabled)
    emit_all("fault", outside, number, message=f"overflow: the int {{}} does not fit in {NAMES[dtype]}")


def unify(*operands: Any) -> list[Value]:
    """Returns the operands' IR values, giving the untyped ones the element type of the first typed one.

    If none is typed, they are promoted as in Python: from bool to i64 to f64.
    """
    values: list[Any] = [*map(typed_value, operands)]
    if all(values):
        return values
    first = next(filter(None, values), None)
    dtype = first.type.dtype if first else max(map(natural_dtype, operands), key=[BOOL, I64, F64].index)
    return [value or adapt(operand, dtype) for value, operand in zip(values, operands, strict=True)]


def is_run_time(x: Any) -> bool:
    return isinstance(x, Operand) and not isinstance(x._value, Constant)


def constant_int(number: Any, role: str) -> int:
    """Returns an argument that must be a compile-time int. `role` names it in the error message.

    A scalar is refused even if its value happens to be known, so that all backends accept the same programs.
    """
    if not isinstance(number, Operand | bool):
        with suppress(TypeError):
            return operator.index(number)
    shown = "a run-time value" if isinstance(number, Operand) else repr(number)
    raise CompileError(f"{role} must be a constant int (a parameter can be ws.Const), not {shown}")


def constant_width(number: Any) -> int:
    width = constant_int(get_args(number)[0] if get_origin(number) is Literal else number, "a width")
    if not 1 <= width <= MAX_ROW:
        rows = f": only a row of ws.jit may have more, up to {MAX_ROW}" if width > 0 else ""
        raise CompileError(f"a vector has from 1 to {MAX_WIDTH} elements, not {width}{rows}")
    return width


def constant_shape(shape: Any) -> tuple[int, ...]:
    """Returns the sizes that a width, a tuple of sizes, or a `tuple[Literal[m], Literal[n]]` gives."""
    given = get_args(shape) if get_origin(shape) is tuple else shape
    if not isinstance(given, tuple | list):
        return (constant_width(given),)
    if not 1 <= len(given) <= 2:
        raise CompileError(
            f"a value has one or two axes, not {len(given)}: merge two of them, or keep a list of matrices"
        )
    sizes = tuple(map(constant_width, given))
    if len(sizes) == 2 and math.prod(sizes) > MAX_WIDTH:
        raise CompileError(
            f"a value with two axes has at most {MAX_WIDTH} elements, but {sizes} has {math.prod(sizes)}: "
            "work on it in tiles"
        )
    return sizes


def lanewise(name: str, *operands: Any) -> Any:
    """Applies the elementwise op `name`, after giving the untyped operands a type."""
    return wrap(apply(name, *unify(*operands)))


def fp8_as_f32(x: Any) -> Any:
    """Widens fp8, which has no arithmetic, for a conversion to one of Python's types that needs some."""
    return x.cast(F32) if x._value.type.dtype in FP8 else x


def nonzero(value: Value) -> Value:
    """Returns the bool or the mask that a value stands for as a condition."""
    return value if value.type.dtype == BOOL else (fp8_as_f32(wrap(value)) != 0)._value


def fault_if(condition: Value, message: str, *details: Value) -> None:
    """Adds a run-time check. The values of `details` fill the `{}` fields of `message`."""
    apply_all("fault", condition, *details, message=message)
