"""Indices and slices with run-time bounds, as Python would resolve them."""

import math
from typing import Any

from warpsimd.errors import CompileError
from warpsimd.ir.builder import integer_constant
from warpsimd.ir.dtypes import I64, INTEGERS, U64, limits
from warpsimd.ir.nodes import Constant, Type
from warpsimd.language.operands import Operand, fault_if, is_operand, is_plain_int, lanewise, unify, wrap
from warpsimd.language.scalars import i64
from warpsimd.language.tracing import require_in_scope

_INDEX = Type(I64)


def as_index(entry: Any) -> Any:
    """Converts an integer to an i64 scalar. One that does not fit saturates, so it stays out of range."""
    if is_plain_int(entry):
        return i64._of(integer_constant(min(max(int.__int__(entry), limits(I64)[0]), limits(I64)[1]), I64))
    if isinstance(entry, Operand) and entry._value.type == _INDEX:
        require_in_scope(entry._value)
        return i64._of(entry._value)
    type = unify(entry)[0].type if is_operand(entry) else None
    if not type or type.width or type.dtype not in INTEGERS:
        shown = type or entry.__class__.__name__
        raise CompileError(f"an index or a count is an integer scalar, not {shown}")
    return i64(wrap(unify(entry)[0]).simd_min(limits(I64)[1]) if type.dtype == U64 else entry)


def is_vector(x: Any) -> bool:
    return isinstance(x, Operand) and x._value.type.width is not None


def as_indices(entry: Any) -> Any:
    """Like `as_index`, but it also converts a vector of integers, to one of i64."""
    if not is_vector(entry):
        return as_index(entry)
    if entry._value.type.dtype not in INTEGERS:
        raise CompileError(f"indices are integers, not {entry._value.type}: convert them with .cast(T)")
    # A huge u64 would turn negative, and adding a step along a run could bring it back into range.
    return (entry.simd_min(2**62) if entry._value.bounds.high >= 2**63 else entry).cast(I64)


def from_start(index: Any, size: Any) -> Any:
    """Returns the position that an index names. A negative index counts from the end."""
    return index if index._value.bounds.low >= 0 else (index < 0).select(index + size, index)


def _constant_length(entry: slice, size: Any) -> int | None:
    """Returns the constant n of a slice such as `[i : i + n]`, `[i * n : (i + 1) * n]` or `[:n]`, or None.

    It is an upper bound on the length, since the end of the axis may clip the slice.
    """
    if entry.stop is None:
        return None
    start, stop = (
        x._value if isinstance(x, Operand) else as_index(0 if x is None else x)._value
        for x in (entry.start, entry.stop)
    )
    # Each bound is `base * factor + term`. If the bases and factors match, the terms give the length.
    (*start_variable, start_term), (*stop_variable, stop_term) = (
        (x.bounds.low,) if isinstance(x, Constant) else x.affine for x in (start, stop)
    )
    if start_variable != stop_variable:
        return None
    # A stop that overflows leaves the slice empty, provided that the axis's size fits in the stop's type.
    type_max, length = limits(stop.type.dtype)[1], stop_term - start_term
    is_safe = not start_variable or stop.is_bounded or size._value.bounds.high <= type_max
    return length if is_safe and 0 <= length <= min(type_max, limits(I64)[1]) else None


def least_length(entry: slice, size: Any) -> float:
    """Returns a length that a slice is sure to have, unless the axis ends first."""
    if entry.stop is None:
        return math.inf
    start, stop = (as_index(0 if x is None else x)._value.bounds for x in (entry.start, entry.stop))
    is_forward = start.low >= 0 and stop.low >= start.low + (length := _constant_length(entry, size) or 0)
    return length if is_forward else 0


def resolve_slice(entry: slice, size: Any) -> tuple[Any, Any, Any]:
    """Returns the first index, the length and the step of a slice, by the rules of `slice.indices`."""
    step = as_index(1 if entry.step is None else entry.step)
    start, stop = as_index(0 if entry.start is None else entry.start), entry.stop
    stop = size if stop is None else as_index(stop)
    if entry.step is None and start._value.bounds.low >= 0 and stop._value.bounds.low >= 0:
        # This fast path emits the same ops as the general case below, and traces several times as fast.
        span = ((size if entry.stop is None else stop.simd_min(size)) - start).simd_max(0)
        max_length = _constant_length(entry, size)
        return start, span if max_length is None else span.simd_min(max_length), step
    fault_if((step == 0)._value, "slice step cannot be zero")
    backward = step < 0
    lowest, highest = backward.select(-1, 0), backward.select(size - 1, size)

    def resolve(bound: Any, default: Any, clipped: Any) -> Any:
        if bound is None:
            return default
        index = as_index(bound)
        from_end, forward = (index.simd_min(-1) + size).simd_max(lowest), index.simd_max(0)
        return (index < 0).select(from_end, clipped.select(forward.simd_min(highest), forward))

    # A forward start past the end leaves the view empty anyway. Unclipped, it keeps its known alignment.
    first = resolve(entry.start, backward.select(highest, lowest), backward)
    stop = resolve(entry.stop, backward.select(lowest, highest), backward | True)
    span = backward.select(first - stop, stop - first).simd_max(0)
    if entry.step is None:
        max_length = _constant_length(entry, size)
        return first, span if max_length is None else span.simd_min(max_length), step
    distance = step.abs().cast(U64)
    length = lanewise("div_trunc", span.cast(U64) + (distance - 1), distance)  # This division rounds up.
    return first, length.cast(I64).simd_max(0), step
