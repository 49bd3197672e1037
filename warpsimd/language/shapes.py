"""The axes of a vector or a mask: its shape, and NumPy's indexing, reshaping and concatenation."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, SupportsIndex, overload

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import I32, Data
from warpsimd.ir.hardware import MAX_WIDTH
from warpsimd.ir.nodes import Constant, Type, Value
from warpsimd.ir.type_rules import require_fits_a_warp
from warpsimd.language.hints import spelling
from warpsimd.language.indices import as_index, from_start
from warpsimd.language.library_calls import marked_like
from warpsimd.language.operands import Operand, adapt, class_of, constant_int, constant_shape, fault_if, wrap
from warpsimd.language.static_types import ElementT, PlainNumber, Resized_co, Subscript, T_co
from warpsimd.language.tracing import apply, current, refuse_in_elementwise

if TYPE_CHECKING:
    from warpsimd.language.simd import Mask, Simd


class _Position(NamedTuple):
    """What an integer index names along one axis."""

    place: Any  # This i64 counts from the start of the axis.
    inside: Any  # This bool says whether it is in range.


def require_one_axis(type: Type, action: str) -> None:
    if type.columns:
        raise CompileError(f"{action} takes a 1-D vector, not {type}: reshape(-1) first")


def _missing_axis_hint(type: Type) -> str:
    """A `jit` function gets 1-D rows unless it asks for more, which surprises those who pass a matrix."""
    if type.columns or not current():
        return ""
    return ": a `jit` parameter has two axes only if it is annotated with them, as in Simd[f32, (8, 8)]"


def checked_axis(type: Type, axis: Any) -> int:
    """Returns the value of `axis=`, which may count from the end, if the type has that axis."""
    number, rank = constant_int(axis, "axis="), len(type.shape)
    if not -rank <= number < rank:
        hint = _missing_axis_hint(type) if number in (1, -2) else ""
        raise CompileError(f"{type} has no axis {number}{hint}")
    return number


def _rearranged(sources: Sequence[Value], elements: Data) -> Any:
    """Returns a value of the shape of `elements`, which index the sources laid end to end."""
    if len(sources) == 1 and np.array_equal(elements.ravel(), np.arange(sources[0].type.width or 0)):
        (flat,) = sources
    else:
        flat = apply("swizzle", *sources, indices=tuple(elements.ravel().tolist()))
    return wrap(apply("reshape", flat, shape=elements.shape))


class Shaped(Operand, Generic[T_co, Resized_co]):
    """The methods of vectors and masks that work along their one or two axes."""

    _type: ClassVar[Type]

    @property
    def shape(self) -> tuple[int, ...]:
        """The constant sizes, `(N,)` or `(rows, columns)`. An elementwise function may not ask."""
        refuse_in_elementwise()
        return self._type.shape

    @property
    def ndim(self) -> int:
        """The number of axes, which is 1 or 2."""
        return len(self._type.shape)

    def __len__(self) -> int:
        """Returns N, or with two axes the number of rows. An elementwise function may not ask."""
        return self.shape[0]

    @classmethod
    def _as_element(cls, x: Any) -> Value:
        value = adapt(x, cls._type.dtype)
        if value.type != Type(cls._type.dtype):
            remedy = (
                "give a scalar, or let an operator broadcast"
                if value.type.width
                else "convert it with .cast(T)"
            )
            raise CompileError(f"an element of {cls._type} cannot be {value.type}: {remedy}")
        return value

    def _lane_ids(self) -> Any:
        """Returns the row-major position of each element."""
        return class_of(self._type.with_dtype(I32)).iota()

    def _flat(self) -> Any:
        return self.reshape(-1) if self._type.columns else self

    def reshape(self, *shape: int | Sequence[int]) -> Resized_co:
        """Returns the same elements, taken in row-major order, with another shape of one or two axes.

        The sizes are constants, given one by one or as a tuple. One may be -1, which stands for the rest.
        """
        given = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        sizes, count = [constant_int(size, "a size") for size in given], math.prod(self.shape)
        known = math.prod(size for size in sizes if size != -1)
        wanted = [count // max(known, 1) if size == -1 else size for size in sizes]
        if sizes.count(-1) > 1 or min(wanted, default=0) < 1 or math.prod(wanted) != count:
            raise CompileError(f"the {count} elements of {self._type} do not make the shape {tuple(sizes)}")
        return wrap(apply("reshape", self._value, shape=constant_shape(wanted)))

    @property
    def T(self) -> Resized_co:
        """The value with its two axes swapped. As in NumPy, a 1-D vector is unchanged."""
        if not self._type.columns:
            return wrap(self._value)
        return wrap(apply("transpose", self._value, shape=self._type.shape[::-1]))

    @overload
    def __getitem__(self, index: SupportsIndex | tuple[SupportsIndex, SupportsIndex]) -> T_co: ...
    @overload
    def __getitem__(self, index: Subscript | tuple[Subscript, ...]) -> Resized_co: ...
    def __getitem__(self, index: Subscript | tuple[Subscript, ...]) -> T_co | Resized_co:
        """Returns a part of the value as NumPy does, or a scalar if every axis gets an integer.

        An integer may be a run-time value. A negative one counts from the end, and one out of range is a
        fault. A slice has constant bounds, which clip as in a list, and must not be empty. `None` adds an
        axis, so `v[:, None]` is a column.
        """
        picks: list[range | _Position] = []
        shape = []
        for entry in self._one_per_axis(index):
            if entry is None:
                shape.append(1)
            elif isinstance(entry, slice):
                picks.append(places := self._resolve_slice(entry, len(picks)))
                shape.append(len(places))
            else:
                picks.append(self._resolve_index(entry, len(picks)))
        if not any(isinstance(pick, range) for pick in picks):
            element = self._picked(picks)
            return (
                class_of(Type.of(self._type.dtype, constant_shape(shape))).splat(element)
                if shape
                else element
            )
        require_fits_a_warp(
            self._type.width, "slicing", "Slice the array before the call, and pass each part"
        )
        constant_shape(shape)
        positions = [pick.place for pick in picks if isinstance(pick, _Position)]
        if any(not isinstance(place._value, Constant) for place in positions):
            return marked_like(self._picked(picks).reshape(shape), [self, *positions])
        # A constant that is out of range has been recorded as a fault, so any place will do for it.
        along = [
            x if isinstance(x, range) else [x.place._value.bounds.low * x.inside._value.bounds.low]
            for x in picks
        ]
        part = _rearranged([self._value], np.ravel_multi_index(np.ix_(*along), self.shape).reshape(shape))
        return marked_like(part, [self, *positions])

    def _one_per_axis(self, index: Any) -> tuple[Any, ...]:
        """Replaces `...` with full slices, or appends them, so that every axis has an entry."""
        key = index if isinstance(index, tuple) else (index,)
        dots = [position for position, entry in enumerate(key) if entry is ...]
        missing = len(self.shape) - sum(entry is not None and entry is not ... for entry in key)
        if missing < 0 or len(dots) > 1:
            axes = "two axes" if self._type.columns else "one axis"
            hint = _missing_axis_hint(self._type) if missing == -1 else ""
            raise CompileError(f"too many indices for {self._type}, which has {axes}{hint}")
        gap = dots[0] if dots else len(key)
        return (*key[:gap], *[slice(None)] * missing, *key[gap + 1 :])

    def _resolve_slice(self, entry: slice, axis: int) -> range:
        start, stop, step = (
            x if x is None else constant_int(x, "a bound") for x in (entry.start, entry.stop, entry.step)
        )
        if step == 0:
            raise CompileError("slice step cannot be zero")
        places = range(self.shape[axis])[start:stop:step]
        return range(places[0], places[0] + 1) if len(places) == 1 else places  # Its step may be huge.

    def _resolve_index(self, index: Any, axis: int) -> _Position:
        if isinstance(index, list | np.ndarray | Shaped) and getattr(index, "shape", None) != ():
            shown = index._type if isinstance(index, Shaped) else type(index).__name__
            raise CompileError(
                f"an index is a slice or an integer scalar, not {shown}: pick elements with swizzle(), "
                "swizzle_dyn() or ws.concat(), and apply a mask with select()"
            )
        given, size = as_index(index), self.shape[axis]
        place = from_start(given, size)
        inside = (place >= 0) & (place < size)
        noun = ("row", "column")[axis] if self._type.columns else "lane"
        if not (isinstance(index, Operand) or inside._value.is_always(1)):
            raise CompileError(f"{self._type} has no {noun} {index}")
        fault_if((~inside)._value, f"{self._type} has no {noun} {{}}", given._value)
        return _Position(place, inside)

    def _locate(self, picks: Sequence[range | _Position]) -> tuple[Any, Any]:
        """Returns the row-major position of what `picks` name, and whether it is in range."""
        places = [
            class_of(Type(I32, len(x))).iota() * x.step + x.start
            if isinstance(x, range)
            else x.place.cast(I32)
            for x in picks
        ]
        first, *rest = (x.inside for x in picks if isinstance(x, _Position))
        position = places[0] * self._type.columns + places[1] if self._type.columns else places[0]
        return position, first & rest[0] if rest else first

    def _picked(self, picks: Sequence[range | _Position]) -> Any:
        return self._flat()._lookup(*self._locate(picks))

    def _lookup(self, index: Any, inside: Any) -> Any:
        """Reads the lanes that `index` names, and gives zero where `inside` is false."""
        found = wrap(apply("lookup", self._value, inside.select(index.cast(I32), 0)._value))
        return inside.select(found, False)

    if not TYPE_CHECKING:  # These only raise. A checker that saw them would accept the mistakes.

        def __setitem__(self, index: Any, scalar: Any) -> None:
            """Always raises, since vectors are immutable. `replace` returns a copy with one lane changed."""
            raise CompileError("vectors and masks are immutable: write v = v.replace(i, x)")

        def __matmul__(self, other: Any) -> Any:
            """Raises for two vectors, with what to write instead."""
            if not isinstance(other, Shaped):
                return NotImplemented
            raise TypeError(f"`@` does not take vectors: write {spelling('dot')}")

    def replace(
        self, index: SupportsIndex | tuple[SupportsIndex, SupportsIndex], scalar: T_co | PlainNumber
    ) -> Self:
        """Returns a copy with `scalar` in lane `index`, which with two axes is a pair `(row, column)`.

        An index may be a run-time integer. A negative one counts from the end, and one out of range is a
        fault.
        """
        entries = index if isinstance(index, tuple) else (index,)
        if len(entries) != self.ndim:
            wanted = "a pair (row, column)" if self._type.columns else "one index"
            raise CompileError(f"replace() takes {wanted} for {self._type}")
        position, inside = self._locate([self._resolve_index(x, axis) for axis, x in enumerate(entries)])
        is_chosen = self._lane_ids() == inside.select(position, -1)
        return is_chosen.select(wrap(self._as_element(scalar)), self)

    def __iter__(self) -> Iterator[T_co]:
        """Yields each lane as a scalar, or with two axes each row. In a kernel, the loop is unrolled."""
        return (self[place] for place in self._places_to_visit())

    def __reversed__(self) -> Iterator[T_co]:
        """Yields what iteration does, starting from the last."""
        return (self[place] for place in self._places_to_visit()[::-1])

    def _places_to_visit(self) -> range:
        if current():
            require_fits_a_warp(
                self._type.width, "iteration", "For sum(x) or max(x), write x.reduce_sum() or x.reduce_max()"
            )
        return range(len(self))


@overload
def concat(values: Iterable[Simd[ElementT, Any]], axis: int = 0) -> Simd[ElementT, Any]: ...
@overload
def concat(values: Iterable[Mask], axis: int = 0) -> Mask: ...
def concat(values: Iterable[Shaped], axis: int = 0) -> Simd | Mask:
    """Joins vectors or masks along a constant `axis`, as `np.concatenate` does.

    They have one element type and the same number of axes, and their sizes along the other axis are equal.
    The result has at most 8192 elements.
    """
    is_sequence = isinstance(values, Iterable) and not isinstance(values, Operand)
    parts = list(islice(values, MAX_WIDTH + 1)) if is_sequence else []  # It may be endless.
    if not (parts and all(isinstance(part, Shaped) for part in parts)):
        raise CompileError("concat takes a sequence of vectors or masks, as in ws.concat([a, b])")
    first, axis = parts[0], checked_axis(parts[0]._type, axis)
    across = [other for other in range(first.ndim) if other != axis % first.ndim]
    for part in parts:
        if part._type.dtype != first._type.dtype:
            raise CompileError(
                f"{first._type} and {part._type} have different types: convert one with .cast(T)"
            )
        if part.ndim != first.ndim or any(part.shape[other] != first.shape[other] for other in across):
            raise CompileError(
                f"{first._type} and {part._type} cannot be joined along axis {axis}: they need the same "
                "number of axes, and the same size along the other one"
            )
    widths = [math.prod(part.shape) for part in parts]
    require_fits_a_warp(sum(widths), "concat")
    elements = [
        np.arange(end - width, end).reshape(part.shape)
        for part, width, end in zip(parts, widths, accumulate(widths), strict=True)
    ]
    return _rearranged([part._value for part in parts], np.concatenate(elements, axis))
