"""`Simd[T, N]` and `Mask[N]`: construction, memory, swizzles and reductions."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NoReturn, Self, get_args, get_origin

import numpy as np

from warpsimd.dtypes import BOOL, F32, HALVES, I32, INTEGERS, U64, Data
from warpsimd.errors import CompileError
from warpsimd.ir import MAX_WIDTH, Constant, Type, Value
from warpsimd.lanewise import Logical, Numeric, element_dtype, from_bits
from warpsimd.operands import Operand, adapt, class_of, wrap
from warpsimd.scalars import i64, u64
from warpsimd.tracing import apply, refuse_in_elementwise
from warpsimd.untyped import untyped
from warpsimd.views import as_index, as_view

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", default=Any)
    N = TypeVar("N", default=Any)
else:
    from typing import TypeVar

    T, N = TypeVar("T"), TypeVar("N")


def _constant_int(number: Any, role: str) -> int:
    """Run-time scalars are refused even where they happen to be known, so that all backends agree."""
    if isinstance(number, Operand | bool) or not hasattr(number, "__index__"):
        shown = "a run-time value" if isinstance(number, Operand) else repr(number)
        raise CompileError(f"{role} must be a constant int (a parameter can be ws.Const), not {shown}")
    return operator.index(number)


def _width(number: Any) -> int:
    width = _constant_int(get_args(number)[0] if get_origin(number) is Literal else number, "a width")
    if not 1 <= width <= MAX_WIDTH:
        raise CompileError(f"a vector has from 1 to {MAX_WIDTH} elements, not {width}")
    return width


@cache
def vector_class(vector: Type) -> Any:
    base = Mask if vector.dtype == BOOL else Simd
    return type(str(vector), (base,), {"_type": vector, "__module__": "warpsimd"})


class Vector(Operand):
    """What vectors of numbers and masks have in common."""

    _type: ClassVar[Type]

    def __init__(self, values: Iterable[Any]) -> None:
        self._value = self.from_array(values)._value

    @classmethod
    def _full_type(cls) -> tuple[Type, int]:
        if not hasattr(cls, "_type"):
            example = "Mask[32]" if cls is Mask else "Simd[f32, 32]"
            raise CompileError(f"{cls.__name__} needs its parameters here, as in {example}")
        assert cls._type.width
        return cls._type, cls._type.width

    @classmethod
    def _scalar(cls, x: Any) -> Value:
        vector, _ = cls._full_type()
        value = adapt(x, vector.dtype)
        if value.type != Type(vector.dtype):
            raise CompileError(f"an element of {vector} cannot be {value.type}: convert it with .cast(T)")
        return value

    @classmethod
    def splat(cls, scalar: Any) -> Self:
        return cls._of(apply("splat", cls._scalar(scalar), width=cls._full_type()[1]))

    @classmethod
    def from_array(cls, values: Iterable[Any]) -> Self:
        """From exactly N numbers or scalars. NumPy's numbers adapt here as Python's do."""
        vector, width = cls._full_type()
        refuse_in_elementwise()
        if not isinstance(values, Iterable):
            raise CompileError(f"{vector} takes {width} values: splat() repeats a single one")
        if isinstance(values, np.ndarray) and values.shape != (width,):
            raise CompileError(f"{vector} takes {width} values, not an array of shape {values.shape}")
        if isinstance(values, np.ndarray) and values.dtype == vector.dtype:
            return cls._of(Constant.vector(values.copy()))
        scalars = [
            cls._scalar(x.item() if isinstance(x, np.generic) and x.dtype != vector.dtype else x)
            for x in values
        ]
        if len(scalars) != width:
            raise CompileError(f"{vector} takes {width} values, not {len(scalars)}")
        known = [x.data[0, 0] if isinstance(x, Constant) else 0 for x in scalars]
        result = cls._of(Constant.vector(np.array(known, vector.dtype)))
        for lane, scalar in enumerate(scalars):
            if not isinstance(scalar, Constant):
                result = (result._lanes() == lane).select(wrap(scalar), result)
        return result

    def to_array(self) -> Data:
        return np.asarray(self)

    def __len__(self) -> int:
        refuse_in_elementwise()
        return self._full_type()[1]

    def __bool__(self) -> NoReturn:
        raise CompileError(
            f"{self._type} holds one value per lane, so it is neither true nor false: choose per lane with "
            "mask.select(a, b), combine masks with & | ~, or ask mask.any() or mask.all()"
        )

    def __repr__(self) -> str:
        if not isinstance(self._value, Constant):
            return f"{self._type}(<traced>)"
        prefix = f"{self._type}("
        shown = np.array2string(self.to_array(), separator=", ", prefix=prefix, formatter={"all": str})
        return f"{prefix}{shown})"

    # Memory

    @classmethod
    def load(cls, view: Any, fill: Any = False, mask: Any = None) -> Self:
        """The first N elements of a 1-D view. Lanes past its end or outside `mask` take `fill`, or zero."""
        return as_view(view)._load(cls._full_type()[0], fill, mask)

    def store(self, view: Any, mask: Any = None) -> None:
        """To the first N elements of a 1-D view. Lanes past its end or outside `mask` are dropped."""
        as_view(view)._store(self._value, mask)

    @classmethod
    def from_slice(cls, view: Any) -> Self:
        """As `load`, but a view shorter than N is a fault."""
        as_view(view)._require_length(cls._full_type()[1])
        return cls.load(view)

    def copy_to_slice(self, view: Any) -> None:
        """As `store`, but a view shorter than N is a fault."""
        as_view(view)._require_length(len(self))
        self.store(view)

    # Swizzles

    def _lanes(self) -> Any:
        return class_of(Type(I32, len(self))).iota()

    def swizzle(self, indices: Iterable[int]) -> Any:
        """Element i of the result is element `indices[i]`. The indices are constants."""
        return _swizzle(indices, self)

    def __getitem__(self, index: int) -> Any:
        lane = _constant_int(index, "a lane index")
        if not -len(self) <= lane < len(self):
            raise CompileError(f"{self._type} has no lane {lane}")
        single = self.swizzle([lane % len(self)])
        if self._type.dtype == BOOL:
            return wrap(apply("any", single._value))
        return single.dtype.from_bits(single.to_bits().reduce_or())

    def __iter__(self) -> Iterator[Any]:
        return (self[lane] for lane in range(len(self)))

    def reverse(self) -> Any:
        return self.swizzle(reversed(range(len(self))))

    def rotate_elements_left(self, offset: int) -> Any:
        """Element i of the result is element `(i + offset) % N`."""
        offset = _constant_int(offset, "an offset")
        return self.swizzle((lane + offset) % len(self) for lane in range(len(self)))

    def rotate_elements_right(self, offset: int) -> Any:
        return self.rotate_elements_left(-_constant_int(offset, "an offset"))

    def shift_elements_left(self, offset: int, padding: Any) -> Any:
        """Element i of the result is element `i + offset`, or `padding` past the end."""
        return self._window(_constant_int(offset, "an offset"), len(self), padding)

    def shift_elements_right(self, offset: int, padding: Any) -> Any:
        return self._window(-_constant_int(offset, "an offset"), len(self), padding)

    def resize(self, length: int, padding: Any) -> Any:
        """Cuts off the high end, or extends it with `padding`."""
        return self._window(0, _width(length), padding)

    def _window(self, start: int, length: int, padding: Any) -> Any:
        lanes = range(start, start + length)
        inside = Constant.vector(np.array([0 <= lane < len(self) for lane in lanes]))
        moved = self.swizzle(lane % len(self) for lane in lanes)
        return wrap(apply("select", inside, moved._value, self._scalar(padding)))

    def extract(self, start: int, length: int) -> Any:
        start = _constant_int(start, "a start")
        return self.swizzle(range(start, start + _width(length)))

    def interleave(self, other: Self) -> tuple[Any, Any]:
        """The sequence a0 b0 a1 b1 ..., cut into two vectors."""
        order = np.arange(2 * len(self)).reshape(2, -1).T.reshape(2, -1)
        return _swizzle(order[0], self, other), _swizzle(order[1], self, other)

    def deinterleave(self, other: Self) -> tuple[Any, Any]:
        """The even, then the odd positions of the two vectors laid end to end."""
        evens, odds = (range(first, 2 * len(self), 2) for first in (0, 1))
        return _swizzle(evens, self, other), _swizzle(odds, self, other)

    def shuffle_xor(self, distance: int) -> Any:
        """Element i of the result is element `i ^ distance`. One with no such partner keeps its value."""
        if (distance := _constant_int(distance, "a distance")) < 0:
            raise CompileError(f"shuffle_xor takes a distance of 0 or more, not {distance}")
        lanes = range(len(self))
        return self.swizzle(lane ^ distance if lane ^ distance in lanes else lane for lane in lanes)


def _swizzle(indices: Iterable[int], *sources: Any) -> Any:
    if not all(isinstance(source, Vector) for source in sources):
        raise CompileError("a swizzle takes vectors or masks")
    if isinstance(indices, Operand) or not isinstance(indices, Iterable):
        raise CompileError("swizzle indices are a sequence of constant ints, such as a list or a range")
    lanes = tuple(_constant_int(index, "a swizzle index") for index in islice(indices, MAX_WIDTH + 1))
    _width(len(lanes))
    return wrap(apply("swizzle", *(source._value for source in sources), indices=lanes))


def concat_swizzle(a: Vector, b: Vector, indices: Iterable[int]) -> Any:
    """A swizzle of two vectors of one type, laid end to end."""
    return _swizzle(indices, a, b)


class Simd(Numeric, Vector, Generic[T, N]):
    """N numbers of type T, spread over the lanes of a warp."""

    def __class_getitem__(cls, parameters: Any) -> Any:
        if not (isinstance(parameters, tuple) and len(parameters) == 2):
            raise CompileError("Simd takes an element type and a width, as in Simd[f32, 32]")
        if any(x is Any or isinstance(x, TypeVar) for x in parameters):
            return cls
        return vector_class(Type(element_dtype(parameters[0]), _width(parameters[1])))

    @classmethod
    def iota(cls) -> Self:
        """0, 1, 2, ..., cast to T."""
        vector, width = cls._full_type()
        return cls._of(apply("cast", apply("iota", dtype=I32, width=width), dtype=vector.dtype))

    @classmethod
    def from_bits(cls, bits: Any) -> Self:
        return from_bits(bits, cls._full_type()[0])

    def _reduce(self, fold: str) -> Any:
        if self._dtype in HALVES:
            return self.cast(F32)._reduce(fold).cast(self._dtype)
        return wrap(apply("reduce", self._value, fold=fold))

    def reduce_sum(self) -> Any:
        """Pads to a power of two, then adds the halves until one element is left. Integers wrap."""
        return self._reduce("add")

    def reduce_product(self) -> Any:
        """In the order of `reduce_sum`."""
        return self._reduce("mul")

    def reduce_min(self) -> Any:
        """NaN is skipped, unless every element is NaN."""
        return self._reduce("min")

    def reduce_max(self) -> Any:
        """NaN is skipped, unless every element is NaN."""
        return self._reduce("max")

    def _reduce_bits(self, fold: str) -> Any:
        self._only(INTEGERS, f"reduce_{fold}()", "integers")
        return self._reduce(fold)

    def reduce_and(self) -> Any:
        return self._reduce_bits("and")

    def reduce_or(self) -> Any:
        return self._reduce_bits("or")

    def reduce_xor(self) -> Any:
        return self._reduce_bits("xor")


class Mask(Logical, Vector, Generic[N]):
    """N truth values: what comparing vectors gives."""

    def __class_getitem__(cls, width: Any) -> Any:
        return cls if width is Any or isinstance(width, TypeVar) else vector_class(Type(BOOL, _width(width)))

    @classmethod
    def first_n(cls, count: Any) -> Self:
        """True in the first `count` lanes: none if it is negative, all if it is N or more."""
        width = cls._full_type()[1]
        limit = as_index(count).simd_max(0).simd_min(width).cast(I32)
        return class_of(Type(I32, width)).iota() < limit

    @classmethod
    def from_bitmask(cls, bits: Any) -> Self:
        """Lane i is bit i of a u64."""
        width = cls._full_type()[1]
        if width > 64:
            raise CompileError(f"a bitmask holds 64 elements, too few for {cls._type}")
        return bits >> class_of(Type(U64, width)).iota() & 1 != 0

    def to_bitmask(self) -> u64:
        """Bit i is lane i, for N up to 64."""
        return u64._of(apply("bitmask", self._value))

    def any(self) -> Any:
        return untyped(wrap(apply("any", self._value)))

    def all(self) -> Any:
        return untyped(~wrap(apply("any", (~self)._value)))

    def count(self) -> Any:
        """How many lanes are true."""
        total = self.to_bitmask().count_ones() if len(self) <= 64 else self.cast(I32).reduce_sum()
        return untyped(i64(total))

    def first_set(self) -> Any:
        """The lowest true lane, or -1."""
        if len(self) <= 64:
            lane = self.to_bitmask().trailing_zeros()
        else:
            lane = self.select(self._lanes(), len(self)).reduce_min()
        return untyped((lane < len(self)).select(i64(lane), -1))

    def last_set(self) -> Any:
        """The highest true lane, or -1."""
        if len(self) <= 64:
            return untyped(63 - i64(self.to_bitmask().leading_zeros()))
        return untyped(i64(self.select(self._lanes(), -1).reduce_max()))
