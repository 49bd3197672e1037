"""How many consecutive elements a lane can move in one access, and what keeps it from moving more."""

import math
from collections.abc import Container

from warpsimd.ir.bounds import bounds_of
from warpsimd.ir.definitions import Kind
from warpsimd.ir.dtypes import INTEGERS, DType
from warpsimd.ir.function import Function, Op
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.ir.nodes import Value
from warpsimd.ir.semantics.memory import Window


def longest_aligned_access(buffer: Value, dtype: DType, window: Window[Value], columns: int | None) -> int:
    """Returns the longest access to a window, in elements, that is provably contiguous and aligned."""
    if not window.stride.is_always(1):
        return 1
    longest = min(min(WIDEST_ACCESS, buffer.alignment) // dtype.itemsize, window.offset.bounds.multiple)
    if not columns:
        return longest
    row_stride, _ = window.rows
    return math.gcd(longest, columns, row_stride.bounds.multiple)


class Accesses:
    """Finds the longest access that each load and store is likely to allow.

    What is likely but not proven is tested at run time. A failed test is slower than never trying, since runs
    that are read one element at a time are not coalesced. So an offset of which nothing is known gets none.
    """

    def __init__(self, function: Function, by_position: Container[Value]) -> None:
        """`by_position` has the vectors that depend only on scalars and on each element's index."""
        self.by_position = by_position
        self._likely: dict[Value, Value] = {}  # stand-ins for the integers that are likely to be rounder
        ops, flows = list(function.body.walk()), function.body.flows()
        signs = {op.results[0] for op in ops if op.name == "lt" and op.b.is_always(0)}
        phis: dict[Value, int] = {x: 2**64 for _, receivers in flows.values() for x in receivers}
        # Phi nodes start as round as can be, and are lowered until all that they receive agrees.
        while True:
            self._likely.update((x, _with_multiple(x, multiple)) for x, multiple in phis.items())
            for op in ops:
                if op.definition.kind is Kind.LANEWISE and _is_index(op.results[0]):
                    self._estimate(op, signs)
            before = dict(phis)
            for values, receivers in flows.values():
                for value, phi in zip(values, receivers, strict=True):
                    phis[phi] = min(phis[phi], self.likely(value).bounds.multiple)
            if phis == before:
                break

    def likely(self, value: Value) -> Value:
        return self._likely.get(value, value)

    def _estimate(self, op: Op, signs: set[Value]) -> None:
        (result,), operands = op.results, [*map(self.likely, op.operands)]
        if op.name == "select" and op.condition in signs:  # An index seldom counts from the end.
            multiple = operands[-1].bounds.multiple
        elif operands != [*op.operands]:
            multiple = bounds_of(op.name, operands, op.attrs, result.type.dtype).multiple
        else:
            return
        self._likely[result] = _with_multiple(result, multiple)

    def length(self, access: Op) -> int:
        """Returns how many elements of a load or a store one lane should try to move at once."""
        if self._has_irregular_mask(access):
            return 1
        window = access.window._replace(offset=self.likely(access.offset))
        dtype, columns = access.payload.type.dtype, access.attrs.get("columns")
        return longest_aligned_access(access.buffer, dtype, window, columns)

    def _has_irregular_mask(self, access: Op) -> bool:
        return bool(access.enabled.type.width) and access.enabled not in self.by_position

    def obstacle(self, access: Op, has_view: bool) -> str:
        """Says why `length` is not greater, and what to do about it. `has_view` is false for a `jit` row."""
        if self._has_irregular_mask(access):
            return "its mask depends on data: for a load, select() afterwards, and for a tail, slice the view"
        if not access.stride.is_always(1):
            return "its elements may not be adjacent: make the array contiguous along this axis"
        if access.buffer.alignment < WIDEST_ACCESS:
            return f"the array does not start on a multiple of {WIDEST_ACCESS} bytes: copy it"
        multiple = WIDEST_ACCESS // access.element_size
        if has_view and self.length(access) > 1:
            known = f"its start or its rows are multiples of only {self.length(access)} elements"
            return f"{known}: widen it to start on a multiple of {multiple}, and slice the value"
        cause = f"its start or its rows may not be multiples of {multiple} elements: pad the rows"
        proof = (
            ", and start on such a multiple, slicing the value if need be. If they already are such "
            f"multiples, show it, as in view[start // {multiple} * {multiple} :]"
        )
        return cause + proof * has_view


def _is_index(value: Value) -> bool:
    return value.type.dtype in INTEGERS and not value.type.width


def _with_multiple(value: Value, multiple: int) -> Value:
    """A multiple beyond the widest access is of no use, and leaving it out ends the search sooner."""
    likely = max(min(multiple, WIDEST_ACCESS**2), value.bounds.multiple)
    return Value(value.type, bounds=value.bounds._replace(multiple=likely))
