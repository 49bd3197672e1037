"""Unrolls a loop by copying its body, exits and all, so that it needs no count of the iterations."""

from collections.abc import Sequence
from dataclasses import replace

from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Label, Value


def unrolled(loop: Op, count: int) -> Op:
    """Returns a loop that does `count` of this one's iterations in each of its own.

    The body must fall through, and have no loop in it. Each copy of a value keeps the bounds of the original.
    """
    (body,), ops = loop.bodies, list[Op]()
    passed = body.params
    for _ in range(count):
        copy = _copied(body, dict(zip(body.params, passed, strict=True)), {})
        ops, passed = ops + copy.ops, copy.results
    return replace(loop, bodies=(Body(ops, passed, body.params),))


def _copied(body: Body, values: dict[Value, Value], labels: dict[Label, Label]) -> Body:
    def renamed(old: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(values.get(x, x) for x in old)

    ops = []
    for op in body.ops:
        attrs = op.attrs
        if op.name == "block":
            labels[attrs["label"]] = Label()
        if attrs.get("label") in labels:
            attrs = {**attrs, "label": labels[attrs["label"]]}
        bodies = tuple(_copied(nested, values, labels) for nested in op.bodies)
        values.update((x, Value(x.type, x.name, x.bounds)) for x in op.results)
        ops.append(Op(op.name, renamed(op.operands), attrs, renamed(op.results), op.where, bodies))
    return Body(ops, renamed(body.results))
