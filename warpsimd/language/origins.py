"""Tells which values count as run-time ones on every backend.

NumPy and `math` compute a constant themselves, and leave a run-time value to our ops, whose bits may differ.
On the "python" backend every value is known, so it follows a mark instead: arguments, ids and loads have it,
and so has whatever is computed from a value that has it. A trace follows the same marks.

A trace also has run-time values with no mark, such as a loop's counter, or a variable that is a constant on
one path. The "python" backend would take those for constants, so the trace refuses to pass them on.
"""

import copy
from collections.abc import Sequence

from warpsimd.ir.definitions import Kind
from warpsimd.ir.nodes import Constant, Value
from warpsimd.ir.ops import OPS


def marked(value: Value) -> Value:
    """Returns the value with the mark. A constant is copied, since caches share it among all its users."""
    if isinstance(value, Constant) and not value.is_marked:
        value = copy.copy(value)
    value.is_marked = True
    return value


def passes_mark(name: str, operands: Sequence[Value]) -> bool:
    """Returns whether the results of an op have the mark. One with no operands is never folded."""
    for operand in operands:
        if operand.is_marked:
            return True
    return not operands or OPS[name].kind in (Kind.READ, Kind.EFFECT)


def mark_if_all(merged: Value, incoming: Sequence[Value]) -> None:
    """Gives the mark to a value that stands for one from each path, if it has the mark on all of them."""
    if not isinstance(merged, Constant):
        merged.is_marked = all(x.is_marked for x in incoming)
