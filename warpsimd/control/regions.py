"""Leaves in each divergent region of a trace only what one element can compute alone."""

from warpsimd.ir.definitions import Kind
from warpsimd.ir.divergence import divergent_ops
from warpsimd.ir.function import Body, Op
from warpsimd.ir.type_rules import Shape
from warpsimd.language.elements import ACROSS_LANES
from warpsimd.language.tracing import refuse


def settle_regions(body: Body, start: int, shape: Shape) -> None:
    """Works on the ops from `start` on, in place. `shape` is that of the elements."""
    divergent = divergent_ops(Body(body.ops[start:]))

    def settled(ops: list[Op]) -> list[Op]:
        for nested in (nested for op in ops if op not in divergent for nested in op.bodies):
            nested.ops = settled(nested.ops)
        return [x for op in ops for x in (*(_hoisted(op, shape) if op in divergent else ()), op)]

    body.ops[start:] = settled(body.ops[start:])


def _hoisted(region: Op, shape: Shape) -> list[Op]:
    """Takes out the ops on vectors of other shapes, such as a row that is broadcast, and what they need."""
    inside = [*Body([region]).walk()]
    producers = {x: op for op in inside for x in (*op.results, *(y for b in op.bodies for y in b.params))}
    hoisted = set[Op]()
    for op in (op for op in inside if not op.is_control_flow):
        is_across = op.definition.kind is Kind.CROSS_LANE
        if is_across and any(x.type.shape == shape for x in op.operands):
            raise refuse(ACROSS_LANES, op.where)
        is_foreign = any(x.type.shape not in ((), shape) for x in op.operands + op.results)
        pending = [op] if is_across or is_foreign or (op.name == "load" and op.payload.type.width) else []
        while pending:
            if (needed := pending.pop()).definition.kind not in (Kind.LANEWISE, Kind.CROSS_LANE):
                raise refuse(
                    f"under a mask's condition each element of shape {shape} runs alone, but this needs a "
                    "whole vector: compute or load it before the branch or the loop",
                    op.where,
                )
            if needed not in hoisted:
                hoisted.add(needed)
                pending += [producers[x] for x in needed.operands if x in producers]
    for nested in (nested for op in inside for nested in op.bodies):
        nested.ops = [op for op in nested.ops if op not in hoisted]
    return [op for op in inside if op in hoisted]
