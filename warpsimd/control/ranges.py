"""Ranges that become a loop in the IR, where any other iterable is unrolled.

In traced code, the builtin `range` gives one if a bound is a run-time value, and `ws.range` always does.
`hooks.for_` builds the loop from its methods.
"""

from collections.abc import Iterator
from typing import Any, SupportsIndex, cast, overload

from warpsimd.ir.dtypes import I32, I64, limits
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Bounds, Value
from warpsimd.language.elements import current_elements
from warpsimd.language.indices import as_index, as_indices, is_vector
from warpsimd.language.operands import Operand, fault_if, is_run_time, wrap
from warpsimd.language.tracing import current, refuse, why_not_rewritten
from warpsimd.language.untyped import OVERFLOW

EXACT_IN_F64 = 2**53


def _as_bound(x: Any) -> Any:
    elements = current_elements()
    return wrap(elements.spread(as_indices(x)._value)) if elements and is_vector(x) else as_index(x)


class RunTimeRange:
    """A range whose start, stop and step are i64 scalars or, in an elementwise function, vectors."""

    def __init__(self, *bounds: Any) -> None:
        range(*(1 if isinstance(x, Operand) else x for x in bounds))  # This raises what Python would raise.
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        self.start, self.stop, self.step = map(_as_bound, (start, stop, step))
        fault_if((self.step == 0)._value, "the step of a range cannot be zero")

    def _as_constant(self) -> range:
        """Returns the plain range, for any use other than in a `for` statement."""
        if any(map(is_run_time, (self.start, self.stop, self.step))):
            raise refuse(
                "this range is known only when the kernel runs, so it must stand directly in a `for` "
                "statement, not in a comprehension, a condition, len(), zip() or enumerate(). "
                f"{why_not_rewritten()}".strip()
            )
        return range(self.start, self.stop, self.step)

    def __iter__(self) -> Iterator[int]:
        return iter(self._as_constant())

    def __len__(self) -> int:
        return len(self._as_constant())

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, range | RunTimeRange) and other == self._as_constant())

    def __hash__(self) -> int:
        return hash(self._as_constant())

    def __reversed__(self) -> "RunTimeRange":
        is_forward = self.step > 0
        stride = self.step.abs().to_bits().simd_max(1)
        last_to_stop = ((self._distance_to_stop(self.start) - 1) % stride + 1).cast(I64)
        last = is_forward.select(self.stop - last_to_stop, self.stop + last_to_stop)
        new_stop = is_forward.select(self.start - 1, self.start + 1)
        return RunTimeRange(self.has_items().select(last, new_stop), new_stop, -self.step)

    def has_items(self) -> Any:
        return ((self.step > 0) & (self.start < self.stop)) | ((self.step < 0) & (self.start > self.stop))

    def _distance_to_stop(self, index: Any) -> Any:
        """Returns it as a u64, which is exact even if the difference does not fit in an i64."""
        return (self.step > 0).select(self.stop - index, index - self.stop).to_bits()

    def goes_on_after(self, index: Any) -> Any:
        """Returns a bool scalar, which says whether another item follows this one."""
        following = index + self.step
        if following._value.is_bounded:  # The sum cannot wrap around, so the simple test is right.
            return (self.step > 0).select(following < self.stop, following > self.stop)
        return self._distance_to_stop(index) > self.step.abs().to_bits()

    def counter(self) -> Value:
        """Returns a new IR value for the loop's counter, with the bounds that hold in every iteration.

        They remove range checks, and prove that `x[k:]` is aligned in `for k in range(0, n, 256)`.
        """
        start, stop, step = (x._value.bounds for x in (self.start, self.stop, self.step))
        may_descend, may_ascend = step.low < 0, step.high > 0
        low = min(stop.low + 1, start.high) if may_descend else start.low
        high = max(stop.high - 1, start.low) if may_ascend else start.high
        if may_descend and may_ascend:
            low, high = min(low, start.low), max(high, start.high)
        multiple = min(start.multiple, step.multiple)
        type = (self.start if is_vector(self.start) else self.step)._value.type
        return Value(type, bounds=Bounds(max(low, limits(I64)[0]), high, multiple))


def may_need_big_ints(body: Body) -> bool:
    """Returns whether ints that Python would compute exactly, from constants, may be too large for us."""
    ops = [*body.walk()]
    may_overflow = any(op.name == "fault" and op.attrs["message"] == OVERFLOW for op in ops)

    def is_inexact(x: Value) -> bool:
        return x.type.dtype == I64 and x.is_bounded and max(-x.bounds.low, x.bounds.high) > EXACT_IN_F64

    def may_grow(op: Op) -> bool:
        if op.name == "loop":
            return may_overflow and any(map(is_inexact, op.operands))
        if op.name not in ("add", "sub", "mul", "shl", "power", "cast"):
            return False
        (result,) = op.results
        if result.type.dtype != I64 or result.is_marked or result.is_bounded:
            return not result.is_marked and is_inexact(result)
        is_small_step = op.name in ("add", "sub") and any(x.bounds.fit(I32) for x in op.operands)
        return may_overflow and not is_small_step

    return any(map(may_grow, ops))


def traced_range(*bounds: Any) -> range | RunTimeRange:
    """Stands for the builtin `range` in traced code."""
    return RunTimeRange(*bounds) if any(map(is_run_time, bounds)) else range(*bounds)


@overload
def rolled_range(stop: SupportsIndex, /) -> range: ...
@overload
def rolled_range(start: SupportsIndex, stop: SupportsIndex, step: SupportsIndex = ..., /) -> range: ...
def rolled_range(*bounds: SupportsIndex) -> range:
    """Works like `range`, but a `for` over it stays a loop even if its bounds are constants.

    A `for` over the builtin `range` is unrolled when its bounds are constants. Use this one where that would
    make too much code. The bounds may be Python ints or integer scalars, constant or not.

    - The loop variable is an untyped run-time int. It can index an array, but not a list or a tuple, and it
      cannot be the width of a vector.
    - An empty range runs no iteration, and a negative step counts down. `reversed` of it is a loop too.
    - A step of 0 is a `ValueError` if it is a Python int, and a fault if it is a run-time value.
    - Anywhere but directly in a `for` statement, as in a comprehension, `len`, `zip` or `enumerate`, the
      bounds must be constants, and the range is unrolled. It cannot be indexed or sliced.
    - Outside a traced function, and on the "python" backend, it returns the builtin `range`.
    """
    if (context := current()) and context.builder:
        return cast(range, RunTimeRange(*bounds))  # In traced code, `isinstance` too calls it a range.
    return range(*bounds)
