"""Finds bounds for the counter of a `while` loop, so that it can be computed in 32 bits."""

from collections.abc import Iterator

from warpsimd.ir.dtypes import I32, I64
from warpsimd.ir.function import Op
from warpsimd.ir.nodes import Bounds, Constant, Value


def bound_counters(loop: Op) -> None:
    """Bounds each i64 parameter that goes up by a constant, and only while it is below a limit."""
    (body,) = loop.bodies
    producers = {x: op for op in body.ops for x in op.results}

    def comparisons(condition: Value) -> Iterator[Op]:
        """Yields those that must be true if the condition is."""
        if (op := producers.get(condition)) is None:
            return
        if op.name in ("lt", "le"):
            yield op
        elif op.name == "splat":
            yield from comparisons(op.a)
        elif op.name == "and" or (op.name == "select" and op.if_false is op.condition):  # Python's `and`
            yield from (x for operand in op.operands[:2] for x in comparisons(operand))

    tests = [op.condition for op in body.ops if op.name == "if" and not op.bodies[1].falls_through]
    limits = {op.a: op.b for test in tests for op in comparisons(test)}
    for counter, first, following in zip(body.params, loop.operands, body.results, strict=False):
        addition = producers.get(following)
        if counter.type.dtype == I64 and counter in limits and addition and addition.name == "add":
            step = addition.b
            if addition.a is counter and isinstance(step, Constant) and step.bounds.low > 0:
                highest = max(first.bounds.high, limits[counter].bounds.high + step.bounds.high)
                if not counter.is_bounded and (bounds := Bounds(first.bounds.low, highest)).fit(I32):
                    counter.bounds = bounds
