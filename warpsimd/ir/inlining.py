"""Copies ops into another function, in which only some of the elements run them."""

from collections.abc import Sequence

from warpsimd.ir.builder import Builder
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Constant, Value
from warpsimd.ir.rebuild import Rebuilder


def zeros_like(builder: Builder, values: Sequence[Value]) -> tuple[Value, ...]:
    """Returns what control flow gives to those who skip it."""
    zeros = ((Constant.scalar(0, x.type.dtype), x.type.shape) for x in values)
    return tuple(builder.emit("splat", zero, shape=shape) if shape else zero for zero, shape in zeros)


class Inliner(Rebuilder):
    """Elements that are not `live` skip each divergent region, and neither fault, gather, vote nor print."""

    def __init__(self, builder: Builder, live: Value | None, divergent: set[Op]) -> None:
        super().__init__(builder)
        self.live, self.divergent = live, divergent

    def rebuild_control_flow(self, op: Op) -> None:
        if not (live := self.live) or op not in self.divergent:
            return super().rebuild_control_flow(op)
        self.live = None

        def enter() -> Sequence[Value]:
            self.rebuild([op])
            return self.flat(op.results)

        results = self.builder.branch(live, enter, lambda: zeros_like(self.builder, op.results))
        self.bind(op.results, [[x] for x in results])
        self.live = live
        if not Body([op]).falls_through:
            self.builder.emit_control_flow("exit", label=None)

    def rebuild_op(self, op: Op) -> list[list[Value]]:
        operands = list(self.flat(op.operands))
        prints_elements = op.name == "print" and op.enabled.type.width
        if self.live and (op.name in ("fault", "gather", "any") or prints_elements):
            condition, *details = operands
            operands = [self.builder.emit("and", condition, self.live), *details]
        return [[result] for result in self.builder.emit_all(op.name, *operands, **op.attrs)]
