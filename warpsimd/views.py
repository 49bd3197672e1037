"""Views of arrays inside a kernel: NumPy's indexing with run-time integers, loads and stores."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from warpsimd.arrays import Array
from warpsimd.dtypes import BOOL, I64, INTEGERS, NAMES, U64, limits
from warpsimd.errors import CompileError
from warpsimd.ir import Constant, Type, Value
from warpsimd.operands import Operand, adapt, class_of, fault_if, is_operand, lanewise, unify, wrap
from warpsimd.scalars import i64
from warpsimd.tracing import apply, apply_all, current
from warpsimd.untyped import untyped


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """An array argument, or a part of one. Offsets, sizes and strides are i64 scalars, in elements."""

    _name: str
    _buffer: Value
    _offset: Any
    _sizes: tuple[Any, ...]
    _strides: tuple[Any, ...]
    _array: Array | None = None  # when it is concrete

    @classmethod
    def _of_array(cls, array: Array) -> View:
        buffer = Constant(Type(array.dtype, is_buffer=True), array.memory())
        sizes, strides = (tuple(map(i64, numbers)) for numbers in (array.shape, array.strides))
        return cls(array.name, buffer, i64(0), sizes, strides, array)

    def _part(self, offset: Any, sizes: list[Any], strides: list[Any]) -> View:
        return View(self._name, self._buffer, offset, tuple(sizes), tuple(strides), self._array)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(untyped, self._sizes))

    @property
    def ndim(self) -> int:
        return len(self._sizes)

    @property
    def size(self) -> Any:
        return untyped(math.prod(self._sizes, start=i64(1)))

    @property
    def dtype(self) -> Any:
        dtype = self._buffer.type.dtype
        return dtype if dtype == BOOL else class_of(Type(dtype))

    @property
    def T(self) -> View:
        return self._part(self._offset, [*self._sizes[::-1]], [*self._strides[::-1]])

    def __getitem__(self, key: Any) -> Any:
        """A view, or one scalar when every axis is indexed."""
        view, valid = self._index(key)
        return view if view.ndim else view._load(Type(self._buffer.type.dtype), mask=valid)

    def __setitem__(self, key: Any, scalar: Any) -> None:
        view, valid = self._index(key)
        value = adapt(scalar, self._buffer.type.dtype)
        if view.ndim or value.type.width:
            raise CompileError(
                "assignment writes one scalar to one element: write vectors with v.store(view)"
            )
        view._store(value, mask=valid)

    def _index(self, key: Any) -> tuple[View, Any]:
        offset, sizes, strides, valid = self._offset, [], [], wrap(Constant.scalar(True, BOOL))
        axes = enumerate(zip(self._sizes, self._strides, strict=True))
        for entry in self._one_per_axis(key if isinstance(key, tuple) else (key,)):
            if entry is None:
                sizes.append(i64(1))
                strides.append(i64(0))
                continue
            axis, (size, stride) = next(axes)
            if isinstance(entry, slice):
                first, length, step = _resolve_slice(entry, size)
                sizes.append(length)
                strides.append(stride * step)
            else:
                index = as_index(entry)
                first = (index < 0).select(index + size, index)
                inside = (first >= 0) & (first < size)
                name = self._name.replace("{", "{{").replace("}", "}}")
                message = f"index {{}} is out of bounds for axis {axis} of `{name}`, which has size {{}}"
                fault_if((~inside)._value, message, index._value, size._value)
                valid &= inside
            offset += first * stride
        return self._part(offset, [valid.select(size, 0) for size in sizes], strides), valid

    def _one_per_axis(self, key: tuple[Any, ...]) -> tuple[Any, ...]:
        dots = [place for place, entry in enumerate(key) if entry is ...]
        missing = self.ndim - sum(entry is not None and entry is not ... for entry in key)
        if missing < 0 or len(dots) > 1:
            raise CompileError(f"too many indices for `{self._name}`, which has {self.ndim} axes here")
        place = dots[0] if dots else len(key)
        return (*key[:place], *[slice(None)] * missing, *key[place + 1 :])

    def _place(self, type: Type, mask: Any) -> tuple[Value, ...]:
        """The leading operands of a load or store of `type`."""
        if type.dtype != self._buffer.type.dtype:
            held = NAMES[self._buffer.type.dtype]
            raise CompileError(
                f"`{self._name}` holds {held}, not {NAMES[type.dtype]}, and loads and stores never convert: "
                f"access it as {held} and use .cast(T)"
            )
        if type.width and self.ndim != 1:
            raise CompileError(
                f"loads and stores take a 1-D view, but `{self._name}` has {self.ndim} axes here: "
                f"index the others, as in {self._name}[row]"
            )
        (enabled,) = unify(True if mask is None else mask)
        if enabled.type.dtype != BOOL:
            raise CompileError(f"mask= takes a mask or a bool, not {enabled.type}")
        stride, count = (self._strides[0], self._sizes[0]) if type.width else (i64(0), i64(1))
        return enabled, self._buffer, self._offset._value, stride._value, count._value

    def _load(self, type: Type, fill: Any = False, mask: Any = None) -> Any:
        place = self._place(type, mask)
        fills = adapt(fill, type.dtype)
        if type.width and not fills.type.width:
            fills = apply("splat", fills, width=type.width)
        if fills.type != type:
            raise CompileError(f"the fill of a load of {type} cannot be {fills.type}")
        return wrap(apply("load", *place, fills))

    def _store(self, value: Value, mask: Any = None) -> None:
        if self._array:
            self._array.require_writable()
        apply_all("store", *self._place(value.type, mask), value)
        if self._array and not current():  # a launch does this once, at its end
            self._array.write_back()

    def _require_length(self, width: int) -> None:
        if self.ndim == 1:  # the access reports any other rank
            (size,) = self._sizes
            fault_if((size < width)._value, f"a slice of {{}} elements is too short for {width}", size._value)

    def __len__(self) -> NoReturn:
        raise CompileError(f"the length of `{self._name}` is known only at run time: use .shape[0]")

    def __iter__(self) -> NoReturn:
        raise CompileError(f"`{self._name}` cannot be iterated over: index it, or load it with V.load(view)")

    def __repr__(self) -> str:
        return f"View({self._name}, {NAMES[self._buffer.type.dtype]}, shape={self.shape})"


def as_view(source: Any) -> View:
    if isinstance(source, View):
        return source
    if isinstance(source, np.ndarray) and not current():
        return View._of_array(Array.of(source, "array"))
    raise CompileError(
        f"expected a view of an array argument, not {type(source).__name__}: pass the array to the kernel, "
        "or make a constant with V.from_array(values)"
    )


def as_index(entry: Any) -> Any:
    if entry.__class__ is int and not isinstance(entry, Operand):
        entry = min(max(entry, limits(I64)[0]), limits(I64)[1])
    type = unify(entry)[0].type if is_operand(entry) else None
    if not type or type.width or type.dtype not in INTEGERS:
        shown = type or entry.__class__.__name__
        raise CompileError(f"an index or a count is an integer scalar, not {shown}")
    return i64(wrap(unify(entry)[0]).simd_min(limits(I64)[1]) if type.dtype == U64 else entry)


def _resolve_slice(entry: slice, size: Any) -> tuple[Any, Any, Any]:
    """The first index, the length and the step, as `slice.indices` finds them."""
    step = as_index(1 if entry.step is None else entry.step)
    fault_if((step == 0)._value, "slice step cannot be zero")
    backward = step < 0
    lowest, highest = backward.select(-1, 0), backward.select(size - 1, size)

    def resolve(bound: Any, default: Any, clipped: Any) -> Any:
        if bound is None:
            return default
        index = as_index(bound)
        from_end = (index + size).simd_max(lowest)
        return (index < 0).select(from_end, clipped.select(index.simd_min(highest), index))

    # A forward start past the end leaves the view empty anyway. Unclipped, it keeps its known alignment.
    first = resolve(entry.start, backward.select(highest, lowest), backward)
    stop = resolve(entry.stop, backward.select(lowest, highest), backward | True)
    span = backward.select(first - stop, stop - first).simd_max(0)
    if entry.step is None:
        return first, span, step
    distance = step.abs().cast(U64)
    return first, lanewise("div_trunc", span.cast(U64) + (distance - 1), distance).cast(I64).simd_max(0), step
