"""Views of arrays inside a kernel: NumPy's indexing and reshaping, with run-time integers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, overload

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import BF16, BOOL, F32, F64, FP8, NAMES, Data, DType, unsigned
from warpsimd.ir.nodes import ALWAYS, Bounds, Constant, Shared, Type, Value
from warpsimd.language.arithmetic import element_dtype
from warpsimd.language.corners import Corner
from warpsimd.language.equality import holds_numbers
from warpsimd.language.hints import no_attribute, spelling
from warpsimd.language.indices import as_index, as_indices, from_start, is_vector, least_length, resolve_slice
from warpsimd.language.operands import Operand, adapt, class_of, fault_if, lanewise, wrap
from warpsimd.language.scalars import i64
from warpsimd.language.static_types import BoolLike, Indices, ScalarLike, Subscript
from warpsimd.language.tracing import apply_all, current, refuse
from warpsimd.language.type_names import BOOL_TYPE
from warpsimd.language.untyped import untyped
from warpsimd.reflection.objects import Traced
from warpsimd.runtime.arrays import Array

if TYPE_CHECKING:
    from warpsimd.language.scalar_signatures import ScalarOrView
    from warpsimd.language.simd import Mask, Simd
from warpsimd.user_code import user_frame


@dataclass(frozen=True, eq=False, repr=False)
class View(Traced):
    """An array argument of a kernel, an array in shared memory, or a part of one.

    It is indexed and sliced as a NumPy array is, with run-time integers, and never copies. It has no
    arithmetic: move its elements with `Simd[T, N].load(view)` and `vector.store(view)`.

    A parameter of a `jit` or `elementwise` function that is annotated `View` gets its whole array, read-only.
    """

    # The offset, sizes and strides are i64 scalars, and count elements.
    _given_name: str
    _buffer: Value
    _element: DType  # After view(), this differs from the buffer's element type.
    _offset: Any
    _sizes: tuple[Any, ...]
    _strides: tuple[Any, ...]
    _array: Array | None = None  # This is the array itself, when the kernel is run rather than traced.
    _is_row_major: bool = False  # It is true if the view is known to be contiguous.
    _corner: Corner | None = None  # These are its TMA coordinates, if indices and unit-step slices made it.
    _is_indexed: bool = False  # An integer index made this view, so a user may mistake it for an element.
    _is_read_only: bool = False  # It is true of a parameter of a `jit` or `elementwise` function.

    __array_priority__ = Operand.__array_priority__

    @classmethod
    def _of_array(cls, array: Array) -> View:
        buffer = Constant(Type(array.dtype, is_buffer=True), array.memory())
        buffer.bounds = Bounds(0, 2**64, array.alignment)
        sizes, strides = (tuple(map(i64, numbers)) for numbers in (array.shape, array.strides))
        return cls(array.name, buffer, array.dtype, i64(0), sizes, strides, array)

    def _part(
        self,
        offset: Any,
        sizes: list[Any],
        strides: list[Any],
        valid: Any = None,
        corner: Corner | None = None,
    ) -> View:
        """Makes another view of the same buffer. Where `valid` is false, all its sizes are 0."""
        if valid is not None and not (valid._value is ALWAYS and all(map(_is_never_negative, sizes))):
            sizes = [valid.select(size.simd_max(0), 0) for size in sizes]
        return replace(
            self,
            _offset=offset,
            _sizes=tuple(sizes),
            _strides=tuple(strides),
            _is_row_major=False,
            _corner=corner,
        )

    @property
    def _allocation(self) -> Shared | None:
        """The shared memory that this is a view of, or None for an array argument."""
        memory = getattr(self._buffer, "data", None)  # Only the "python" backend has data here.
        buffer = memory.buffer if memory else self._buffer
        return buffer if isinstance(buffer, Shared) else None

    def _name_shared_buffer(self) -> None:
        """Names shared memory, for messages, after the user's variable through which it is first used."""
        if (buffer := self._allocation) and not buffer.name:
            variables = user_frame().f_locals.items()
            names = (name for name, x in variables if type(x) is View and x._allocation is buffer)
            buffer.name = next(names, self._given_name)

    @property
    def _name(self) -> str:
        self._name_shared_buffer()
        return buffer.name if (buffer := self._allocation) else self._given_name

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis. These are run-time values, so they cannot be the width of a vector."""
        return tuple(map(untyped, self._sizes))

    @property
    def ndim(self) -> int:
        """The number of axes, which is a constant."""
        return len(self._sizes)

    @property
    def size(self) -> int:
        """The number of elements, as a run-time value. A view with no axes has one."""
        return untyped(math.prod(self._sizes, start=i64(1)))

    @property
    def dtype(self) -> type[Any]:
        """The element type, such as `ws.f32`, which is a constant. For bools it is NumPy's bool dtype."""
        return BOOL_TYPE if self._element == BOOL else class_of(Type(self._element))

    @property
    def T(self) -> View:
        """The view with its axes in reverse order, as in NumPy."""
        corner = self._corner and self._corner.transposed()
        return self._part(self._offset, [*self._sizes[::-1]], [*self._strides[::-1]], corner=corner)

    # Without a slice or None, the result depends on the number of axes, which a type checker cannot know.
    @overload
    def __getitem__(
        self, key: SupportsIndex | EllipsisType | tuple[SupportsIndex | EllipsisType, ...]
    ) -> ScalarOrView | Any: ...
    @overload
    def __getitem__(self, key: slice | tuple[Subscript, ...] | None) -> View: ...
    @overload
    def __getitem__(self, key: Indices) -> Simd | Any: ...
    def __getitem__(self, key: Subscript | tuple[Subscript, ...] | Indices) -> View | Operand:
        """Returns a part of the view, or loads one scalar if every axis gets an integer.

        Indices and slices may be run-time values, and negative ones count from the end. A slice clips to the
        view, and may be empty. An integer out of range is a fault.

        If any index is a vector, each lane loads its own element by the same rules. Every axis then needs an
        integer or a vector of them.
        """
        view, valid = self._index(key)
        if view.ndim:
            return replace(view, _is_indexed=True) if view.ndim < self.ndim else view
        zero = wrap(adapt(False, self._element))
        if is_vector(view._offset):
            return view._apply("gather", valid, view._offset, zero)[0]
        return view._apply("load", valid, view._offset, i64(0), i64(1), zero)[0]

    @overload
    def __setitem__(self, key: Subscript | tuple[Subscript, ...], value: ScalarLike | BoolLike) -> None: ...
    @overload
    def __setitem__(
        self, key: Simd | tuple[Simd | SupportsIndex, ...], value: ScalarLike | BoolLike | Simd | Mask
    ) -> None: ...
    def __setitem__(self, key: Any, value: Any) -> None:
        """Stores one scalar, once for the warp. Every axis needs an integer, and one out of range is a fault.

        If any index is a vector, each lane stores its own element of `value`, and of those with the same
        indices the highest wins. A typed value must have the view's element type.
        """
        view, valid = self._index(key)
        stored, scatters = adapt(value, self._element), is_vector(view._offset)
        if view.ndim or (stored.type.width and not scatters):
            raise CompileError(
                "assignment writes one scalar to one element: write vectors with v.store(view)"
            )
        self._require_type(stored.type.dtype)
        if scatters:
            view._write("scatter", valid, view._offset, wrap(stored), unique=False)
        else:
            view._write("store", valid, view._offset, i64(0), i64(1), wrap(stored))

    def _index(self, key: Any, enabled: Any = True) -> tuple[View, Any]:
        """Returns the part that `key` selects, and whether its integer indices are in range.

        One that is out of range is a fault only where `enabled` is true. With vectors among the indices, the
        part has no axes, and a vector as its offset.
        """
        offset, sizes, strides, valid = self._offset, [], [], wrap(ALWAYS)
        axes = enumerate(zip(self._sizes, self._strides, strict=True))
        picks: list[tuple[Any, float | None]] = []  # This becomes the argument of Corner.indexed.
        entries = self._one_per_axis(key if isinstance(key, tuple) else (key,))
        vector = next(filter(is_vector, entries), None)
        if vector is not None and any(x is None or isinstance(x, slice) for x in entries):
            raise CompileError(
                f"an index that leaves some axes is an integer scalar, not {vector._value.type}: to gather, "
                f"give each of the {self.ndim} axes of `{self._name}` an integer or a vector, and slice first"
            )
        for entry in entries:
            if entry is None:
                sizes.append(i64(1))
                strides.append(i64(0))
                continue
            axis, (size, stride) = next(axes)
            if isinstance(entry, slice):
                first, length, step = resolve_slice(entry, size)
                sizes.append(length)
                strides.append(stride * step)
                if self._corner and step._value.is_always(1):
                    picks.append((first, least_length(entry, size)))
            else:
                index = as_indices(entry)
                first = from_start(index, size)
                inside = first < size if _is_never_negative(first) else (first >= 0) & (first < size)
                self._fault_if_outside(~inside if enabled is True else ~inside & enabled, axis, index)
                valid = inside if valid._value is ALWAYS else valid & inside
                picks.append((first, None))
            offset += first if stride._value.is_always(1) else first * stride
        if vector is not None:
            return self._part(offset, [], []), valid
        # TMA has no coordinates for a slice with a step, or for an axis that None has added.
        has_coordinates = len(picks) == self.ndim and sum(n is not None for _, n in picks) == len(sizes)
        corner = self._corner.indexed(picks) if self._corner and has_coordinates else None
        return self._part(offset, sizes, strides, valid, corner), valid

    def _one_per_axis(self, key: tuple[Any, ...]) -> tuple[Any, ...]:
        """Replaces `...` with full slices, or appends them, so that every axis has an entry."""
        dots = [position for position, entry in enumerate(key) if entry is ...]
        missing = self.ndim - sum(entry is not None and entry is not ... for entry in key)
        if missing < 0 or len(dots) > 1:
            raise CompileError(f"too many indices for `{self._name}`, which has {self.ndim} axes here")
        gap = dots[0] if dots else len(key)
        return (*key[:gap], *[slice(None)] * missing, *key[gap + 1 :])

    def reshape(self, *shape: SupportsIndex | Sequence[SupportsIndex]) -> View:
        """Returns a view of the same elements, taken in row-major order, with another shape.

        The sizes may be run-time values, and one may be a constant -1, which stands for the rest. It is a
        fault if they do not match the number of elements, or if the strides would need a copy.
        """
        shape = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        unknown = [axis for axis, size in enumerate(shape) if _is_minus_one(size)]
        if len(unknown) > 1 or not shape:
            raise CompileError(
                f"a new shape has at least one size, and at most one of them is -1, not {shape}"
            )
        sizes = [i64(1) if axis in unknown else as_index(size) for axis, size in enumerate(shape)]
        total = math.prod(self._sizes, start=i64(1))
        for axis in unknown:
            others = math.prod(sizes, start=i64(1))
            sizes[axis] = (others > 0).select(lanewise("div_trunc", total, others), -1)
        estimate = math.prod(size.cast(F64) for size in sizes)  # The exact product may wrap.
        valid = (math.prod(sizes) == total) & (estimate < 2.0**63) & (reduce(i64.simd_min, sizes) >= 0)
        fields = ", ".join(["{}"] * len(sizes))
        self._fault_if(~valid, f"{{}} elements of `$` do not make the shape ({fields})", total, *sizes)
        # Treating a contiguous view as 1-D keeps the last stride a constant 1, which vector accesses need.
        old = ((total,), (i64(1),)) if self._is_row_major else (self._sizes, self._strides)
        strides, possible = _reshaped_strides(*old, sizes)
        possible |= total == 0
        self._fault_if(~possible, "the strides of `$` do not allow this shape without a copy")
        return self._part(self._offset, sizes, strides, valid & possible)

    def view(self, T: object) -> View:
        """Returns a view of the same bytes as elements of type `T`.

        If `T` has another size, the length of the last axis changes. It is then a fault unless the rows are
        contiguous, aligned for `T`, and a whole number of `T` long.
        """
        dtype = element_dtype(T)
        old, new, retyped = self._element.itemsize, dtype.itemsize, replace(self, _element=dtype)
        if old == new:
            return retyped
        if not self.ndim or self._buffer.alignment % new:
            cause = f"its array is not aligned to {new} bytes" if self.ndim else "it has no axes"
            raise CompileError(f"`{self._name}` cannot be viewed as {NAMES[dtype]}, since {cause}")
        numbers = [self._offset, *self._strides[:-1], self._sizes[-1]]
        is_empty = reduce(operator.or_, (size == 0 for size in self._sizes))
        valid = (self._strides[-1] == 1) | (self._sizes[-1] == 1) | is_empty
        if new < old:
            offset, *strides, length = (number * (old // new) for number in numbers)
        else:
            ratio = new // old  # This is a power of two.
            # The offset of an empty view is never used, and neither is the stride of an axis of size 1.
            is_used = [~is_empty, *(~is_empty & (size > 1) for size in self._sizes[:-1]), True]
            for number, must_divide in zip(numbers, is_used, strict=True):
                has_remainder = (number & (ratio - 1)) != 0
                valid &= ~(has_remainder & must_divide)
            offset, *strides, length = (number >> (ratio.bit_length() - 1) for number in numbers)
        self._fault_if(
            ~valid, f"the rows of `$` are not contiguous, aligned and a whole number of {NAMES[dtype]}"
        )
        return retyped._part(offset, [*self._sizes[:-1], length], [*strides, i64(1)], valid)

    def _fault_if(self, condition: Any, message: str, *details: Any) -> None:
        """Adds a fault, in whose message `$` stands for the array's name."""
        name = self._name.replace("{", "{{").replace("}", "}}")
        fault_if(condition._value, message.replace("$", name), *(detail._value for detail in details))

    def _fault_if_outside(self, condition: Any, axis: int, index: Any) -> None:
        shape = f" in the shape ({', '.join(['{}'] * self.ndim)})" if self.ndim > 1 else ""
        message = f"index {{}} is out of bounds for axis {axis} of `$`, which has size {{}}{shape}"
        self._fault_if(condition, message, index, self._sizes[axis], *(self._sizes if shape else ()))

    def _require_type(self, dtype: DType) -> None:
        if dtype != self._element:
            held = NAMES[self._element]
            raise CompileError(
                f"`{self._name}` holds {held}, not {NAMES[dtype]}, and loads and stores never convert: "
                f"access it as {held} and use .cast(T)"
            )

    def _apply(self, name: str, enabled: Any, *operands: Any, **attrs: Any) -> list[Any]:
        """Applies an op to the buffer. An op that may change an array must go through `_write`."""
        self._name_shared_buffer()
        values = (operand._value for operand in operands)
        results = list(map(wrap, apply_all(name, enabled._value, self._buffer, *values, **attrs)))
        if (context := current()) and context.block:
            context.block.after_access()
        return results

    def _write(self, name: str, enabled: Any, *operands: Any, **attrs: Any) -> list[Any]:
        """Calls `_apply` for an op that may change the array, which must be writable."""
        if self._is_read_only:
            raise CompileError(
                f"`{self._name}` is read-only, as a jit or elementwise function writes only its results: "
                "return the values, or use a ws.kernel"
            )
        if self._array:
            self._array.require_writable(is_atomic=name == "atomic")
        results = self._apply(name, enabled, *operands, **attrs)
        if self._array and not current():  # A launch writes back only once, at its end.
            self._array.write_back()
        return results

    def _refuse_as_number(self, use: str) -> NoReturn:
        indices = ", ".join("ijklmn"[: self.ndim]) or "()"
        raise CompileError(
            f"this is a {self.ndim}-D view of `{self._name}`, not a number, so it cannot be {use}: index "
            f"each of its axes, as in view[{indices}], or load it with V.load(view)"
        )

    def __eq__(self, other: object) -> bool:
        """Raises for a number, an array or a view, even itself. An object such as None is simply unequal."""
        if not holds_numbers(other) or (isinstance(other, tuple | list) and not other):
            return NotImplemented
        hint = " (`is` tells whether two are one)" if isinstance(other, View) else ""
        self._refuse_as_number(f"compared{hint}")

    def __hash__(self) -> int:
        """Hashes by identity. It raises if an integer index made the view, as an element may be meant."""
        return self._refuse_as_number("looked up in a set or a dict") if self._is_indexed else id(self)

    def __bool__(self) -> NoReturn:
        """Always raises, even for one element. Test an optional array with `is None`."""
        self._refuse_as_number("a condition (an optional array is tested with `is None`)")

    if not TYPE_CHECKING:  # These only raise. A checker that saw them would accept the mistakes.

        def __lt__(self, other: object) -> NoReturn:
            """Always raises. Index one element or load a vector, and compare that."""
            self._refuse_as_number("compared")

        __le__ = __gt__ = __ge__ = __lt__

        def __getattr__(self, name: str) -> Any:
            """Raises AttributeError, with the equivalent if the name is NumPy's, torch's or Triton's."""
            equivalent = spelling(name, i64)
            if equivalent and "view" not in equivalent:
                equivalent = f"{equivalent}, after x = Simd[T, N].load(view)"
            raise no_attribute("a view", name, equivalent)

        def __len__(self) -> NoReturn:
            """Always raises, since the length is a run-time value. Use `view.shape[0]`."""
            raise CompileError(f"the length of `{self._name}` is known only at run time: use .shape[0]")

    def __iter__(self) -> NoReturn:
        """Always raises. Loop over `range(view.shape[0])` and index the view, or load a vector."""
        raise CompileError(f"`{self._name}` cannot be iterated over: index it, or load it with V.load(view)")

    def __repr__(self) -> str:
        """Shows the elements too, if they are known. Unwritten elements of shared memory show as `--`."""
        head = f"View({self._name}, {NAMES[self._element]}, shape={self.shape})"
        if not isinstance(self._buffer, Constant):
            return head
        elements, unwritten = self._contents()
        texts = np.ma.array(
            elements.astype(F32) if self._element in (BF16, *FP8) else elements, mask=unwritten
        )
        return f"{head}\n{texts}"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Data:
        """Copies the elements into a NumPy array. It raises while tracing, since they are not known yet."""
        if not isinstance(self._buffer, Constant):
            raise refuse(f'the elements of `{self._name}` are known here only on the "python" backend')
        return np.array(self._contents()[0], dtype)

    def _contents(self) -> tuple[Data, Any]:
        """Returns the elements as a NumPy array, and a mask of those that have not been written."""
        assert isinstance(self._buffer, Constant)
        memory, size = self._buffer.data.as_type(self._element), self._element.itemsize
        offset, *numbers = (x._value.data.item() for x in (self._offset, *self._sizes, *self._strides))
        shape, strides = numbers[: self.ndim], [stride * size for stride in numbers[self.ndim :]]
        start = 0 if 0 in shape else int(np.sum(memory.origin)) + offset

        def viewed(flat: Data) -> Data:
            return np.lib.stride_tricks.as_strided(
                flat[start:].view(unsigned(flat.dtype)), shape, strides, writeable=False
            )

        is_unwritten = memory.unwritten is not None and viewed(memory.unwritten) != 0
        return viewed(memory.elements).view(self._element), is_unwritten


def as_view(source: Any) -> View:
    if isinstance(source, View):
        return source
    if isinstance(source, np.ndarray) and not current():
        return View._of_array(Array.of(source, "array"))
    raise CompileError(
        f"expected a view of an array argument, not {type(source).__name__}: pass the array to the kernel, "
        "or make a constant with V.from_array(values)"
    )


def _is_never_negative(number: Any) -> bool:
    """The builder would fold a check on such a number anyway, but never making it is faster to trace."""
    return bool(number._value.bounds.low >= 0)


def _is_minus_one(size: Any) -> bool:
    """Only a constant -1 counts. A run-time -1 is a negative size, and so a fault."""
    return not isinstance(size, Operand) and isinstance(size, int | np.integer) and bool(size == -1)


def _reshaped_strides(
    sizes: tuple[Any, ...], strides: tuple[Any, ...], new_sizes: list[Any]
) -> tuple[list[Any], Any]:
    """Returns the strides for `new_sizes`, and whether the view can take that shape without a copy.

    It can if a new axis begins wherever an old axis does not follow on evenly from the ones inside it.
    """
    # `steps` is the number of elements in one step along each new axis, and `inner` is that for an old one.
    steps = [math.prod(new_sizes[axis + 1 :], start=i64(1)) for axis in range(len(new_sizes))]
    inner, innermost = (sizes[-1], strides[-1]) if sizes else (i64(1), i64(1))
    new_strides, expected = [step * innermost for step in steps], inner * innermost
    possible = wrap(ALWAYS)
    for size, stride in zip(sizes[-2::-1], strides[-2::-1], strict=True):
        breaks = (size != 1) & (stride != expected)
        possible &= reduce(operator.or_, (step == inner for step in steps), ~breaks)
        for axis, step in enumerate(steps):
            moved = stride * lanewise("div_trunc", step, inner)
            new_strides[axis] = (breaks & (step >= inner)).select(moved, new_strides[axis])
        inner, expected = inner * size, (size == 1).select(expected, stride * size)
    return new_strides, possible
