"""Finds the control flow in which elements take different paths.

The condition of an `if` may be a mask. Each element then runs one side alone, and an `exit` there takes only
that element. The outermost op that is divergent is a *region*: all the elements enter it together, and they
are together again after it. A loop keeps them in step, so its parameters may still be scalars.
"""

from collections.abc import Iterable

from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Constant, Label, Value

EXITS_OF_A_LOOP = 8


def divergent_ops(body: Body) -> set[Op]:
    """Returns each `if` on a mask, and each `block` whose end the elements may reach at different times."""
    found = set[Op]()
    _exits_from(body, found)
    return found


def splits_at(label: Label, body: Body) -> bool:
    """Returns whether only some elements may take an exit to this label."""
    return _exits_from(body, set()).get(label, False)


def _exits_from(body: Body, divergent: set[Op]) -> dict[Label | None, bool]:
    """Returns the labels that a body exits to, each with whether only some elements may go there."""
    exits: dict[Label | None, bool] = {}
    for op in (op for op in body.ops if op.is_control_flow):
        own = {op.attrs["label"]: False} if op.name == "exit" else {}
        for nested in op.bodies:
            own |= {label: x or own.get(label, False) for label, x in _exits_from(nested, divergent).items()}
        is_on_a_mask = op.name == "if" and op.condition.type.width is not None
        if splits := own.pop(op.attrs["label"], False) if op.name == "block" else is_on_a_mask:
            divergent.add(op)
        exits |= {label: x or splits or exits.get(label, False) for label, x in own.items()}
    return exits


def vary_in_length(ops: Iterable[Op]) -> bool:
    """Returns whether divergent code has a loop, or so many exits that it is probably an unrolled one."""
    names = [op.name for op in ops]
    return "loop" in names or names.count("exit") >= EXITS_OF_A_LOOP


def used_by(op: Op) -> list[Value]:
    """Returns the operands of an op and of all those inside it, and what its bodies yield."""
    inside = Body([op]).walk()
    return [x for inner in inside for y in (inner.operands, *(b.results for b in inner.bodies)) for x in y]


def inputs_of(region: Op) -> tuple[Value, ...]:
    """Returns the values from outside that an op uses at any depth, other than constants."""
    inside = [*Body([region]).walk()]
    defined = {x for op in inside for y in (op.results, *(body.params for body in op.bodies)) for x in y}
    return tuple({x: None for x in used_by(region) if not (x in defined or isinstance(x, Constant))})
