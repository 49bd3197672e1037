"""Finds the floats that no C compiler can know, even after it has unrolled loops and followed branches.

ptxas computes an approximate instruction itself if it knows the operand, and it then gives the accurate
result instead of the hardware's. So the printer hides every other operand, at the cost of an addition.
"""

from collections import defaultdict
from collections.abc import Iterable

from warpsimd.ir.definitions import Kind
from warpsimd.ir.dtypes import FLOATS
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Value, is_private

# Their results depend on every operand, which that of `min` does not if one operand is -inf.
_ARITHMETIC = ("add", "sub", "mul", "fma", "div", "div_shared", "cast", "splat", "approximate")


def opaque_floats(body: Body, params: Iterable[Value]) -> set[Value]:
    compared = _compared(body)

    def candidates(values: Iterable[Value]) -> set[Value]:
        return {x for x in values if x.type.dtype in FLOATS} - compared

    opaque = candidates(params)
    for op in body.walk():
        if op.name == "gather" and op.buffer in compared:  # Two loads of one element may become one.
            continue
        if _is_source(op) or (op.name in _ARITHMETIC and not opaque.isdisjoint(op.operands)):
            opaque |= candidates(op.results)
    return opaque


def _compared(body: Body) -> set[Value]:
    """Returns the values that are compared, and the values and buffers from which those are computed.

    A compiler knows x under `if x == 1.5`, but also under `if 1.5 <= x <= 1.5` or `if f64(x) == 1.5`. And
    under `if x * y == 1.5`, it knows `y * x`.
    """
    inputs = defaultdict[Value, list[Value]](list)
    for values, receivers in body.flows().values():
        for value, receiver in zip(values, receivers, strict=False):
            inputs[receiver].append(value)
    pending: list[Value] = []
    for op in body.walk():
        if op.definition.is_comparison and op.a is not op.b:  # `x != x` only tests for NaN.
            pending += op.operands
        elif op.name == "gather":
            inputs.update((x, [op.buffer]) for x in op.results)
        elif op.definition.kind is Kind.LANEWISE and op.name not in ("min", "max"):
            inputs.update((x, [*op.operands]) for x in op.results)
    found = set()
    while pending:
        if (x := pending.pop()) not in found:
            found.add(x)
            pending += inputs[x]
    return found


def _is_source(op: Op) -> bool:
    """A lane that loads nothing gets a constant, and its private memory may be only registers."""
    if op.name == "gather":
        return op.enabled.is_always(1) and not is_private(op.buffer)
    return op.definition.is_shuffle or op.name in (
        "mma_step",
        "wgmma_step",
        "wgmma_step_of_value",
        "wgmma_wait",
    )
