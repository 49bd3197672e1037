"""Loads and stores, which move a window of a view: consecutive elements along each of its one or two axes."""

import math
from collections.abc import Sequence
from typing import Any

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import I32, I64
from warpsimd.ir.hardware import MAX_ROW
from warpsimd.ir.nodes import Type, Value
from warpsimd.language.access import as_mask, fill_vector, omits_check, spread_over
from warpsimd.language.indices import as_index
from warpsimd.language.operands import class_of, constant_int, wrap
from warpsimd.language.scalars import i64
from warpsimd.language.tracing import apply
from warpsimd.language.views import View

# No window is longer than this. As a power of two, it can limit a number and keep its known alignment.
_REACH = MAX_ROW

_POSITION_BY_NAME = "a fill or a mask cannot be a tuple: give a position by name, as in at=(row, column)"


def _extents(view: View, type: Type, shape: Any) -> tuple[int, ...]:
    """Returns the size of the window along each axis of the view."""
    if shape is None:
        extents = type.shape
    elif isinstance(shape, tuple | list) and len(shape) == 2:
        extents = tuple(constant_int(size, "a tile's size") for size in shape)
    else:
        raise CompileError(f"a tile's shape is (rows, columns), not {shape!r}")
    if math.prod(extents) != type.width or min(extents) < 1:
        raise CompileError(f"a tile of shape {shape} does not have the {type.width} elements of {type}")
    if type.columns and extents != type.shape:
        raise CompileError(f"{type} is not a tile of shape {shape}: leave shape= out, or reshape() the value")
    if view.ndim == len(extents):
        return extents
    name, axes = view._name, f"`{view._name}` has {view.ndim} axes here"
    if len(extents) == 1:
        raise CompileError(
            f"loads and stores take a 1-D view, but {axes}: index the others, as in {name}[row], or move a "
            "tile of a 2-D view as a Simd[T, (rows, columns)]"
        )
    raise CompileError(f"a tile takes a 2-D view, but {axes}: index or reshape() the view")


def _starts(at: Any, ndim: int) -> list[Any]:
    entries = at if isinstance(at, tuple | list) else [at]
    if len(entries) != ndim:
        wanted = "a pair (row, column) for a 2-D view" if ndim == 2 else "one integer for a 1-D view"
        raise CompileError(f"at= takes {wanted}")
    return [as_index(entry) for entry in entries]


def _clip(start: Any, size: Any) -> tuple[Any, Any, Any]:
    """Cuts a window that begins at `start` to an axis of `size`.

    Returns a start that cannot overflow when it is negated, the number of lanes before the end of the axis,
    and as an i32 the number before its beginning, or None if there are never any.
    """
    if start._value.bounds.low >= 0:
        return start, (size - start).simd_max(0), None
    start = start.simd_max(-_REACH)
    before = (-start).simd_max(0)
    return start, (size - start.simd_max(0)).simd_max(0).simd_min(_REACH) + before, before.cast(I32)


def _over_window(line: Any, axis: int, extents: Sequence[int], type: Type) -> Any:
    """Repeats a vector that lies along one axis of the window, to give it the shape of `type`."""
    if len(extents) == 1:
        return line
    return wrap(apply("broadcast", line._value, shape=extents, axis=1 - axis)).reshape(type.shape)


def _address(
    view: View, type: Type, mask: Any, at: Any, shape: Any, unchecked: bool
) -> tuple[list[Any], dict[str, int]]:
    """Returns the operands and attributes that say where a load or a store goes.

    The operands are the predicate, the offset, and then the stride and length of each axis, from the last.
    """
    if isinstance(mask, tuple):
        raise CompileError(_POSITION_BY_NAME)
    wanted = enabled = spread_over(as_mask(mask), type, "mask=")
    view._require_type(type.dtype)
    extents, offset, axes = _extents(view, type, shape), view._offset, list[Any]()
    starts = None if at is None else _starts(at, view.ndim)
    for axis in reversed(range(view.ndim)):
        stride, length, before = view._strides[axis], view._sizes[axis], None
        if starts:
            start, length, before = _clip(starts[axis], length)
            offset += start * stride
        if unchecked:
            lanes = class_of(Type.of(I32, type.shape)).iota()
            lane = (lanes // math.prod(extents[axis + 1 :])) % extents[axis]
            inside = lane.cast(I64) < length
            if before is not None:
                inside &= lane >= before
            index = lane.cast(I64) + starts[axis] if starts else lane
            if omits_check(view, True, wanted, axis, index, inside):
                length, before = i64(extents[axis]), None
        if before is not None:
            enabled &= _over_window(class_of(Type(I32, extents[axis])).iota() >= before, axis, extents, type)
        axes += stride, length
    return [enabled, offset, *axes], {"columns": extents[1]} if len(extents) == 2 else {}


def load(view: View, type: Type, fill: Any, mask: Any, at: Any, shape: Any, unchecked: bool) -> Any:
    if isinstance(fill, tuple):
        raise CompileError(_POSITION_BY_NAME)
    operands, attrs = _address(view, type, mask, at, shape, unchecked)
    return view._apply("load", *operands, fill_vector(fill, type), **attrs)[0]


def store(view: View, value: Value, mask: Any, at: Any, shape: Any, unchecked: bool) -> None:
    operands, attrs = _address(view, value.type, mask, at, shape, unchecked)
    view._write("store", *operands, wrap(value), **attrs)


def require_room(view: View, shape: Sequence[int]) -> None:
    """Adds a fault for a view that is shorter than `shape` along any axis."""
    if view.ndim == len(shape):  # The load or store itself reports any other rank.
        units = ("elements",) if view.ndim == 1 else ("rows", "columns")
        for size, wanted, unit in zip(view._sizes, shape, units, strict=True):
            view._fault_if(size < wanted, f"a slice of {{}} {unit} is too short for {wanted}", size)
