"""Copies ops into another function, in which only some of the elements run them."""

from collections.abc import Sequence

from warpsimd.ir.builder import Builder
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Constant, Value
from warpsimd.ir.rebuild import Rebuilder


class Inliner(Rebuilder):
    """Elements that are not `live` skip each divergent region, and neither fault, gather nor print."""

    def __init__(self, builder: Builder, live: Value | None, divergent: set[Op]) -> None:
        super().__init__(builder)
        self.live, self.divergent = live, divergent

    def rebuild_control_flow(self, op: Op) -> None:
        if not (live := self.live) or op not in self.divergent:
            return super().rebuild_control_flow(op)
        emit, self.live = self.builder.emit, None

        def enter() -> Sequence[Value]:
            self.rebuild([op])
            return self.flat(op.results)

        def skip() -> Sequence[Value]:
            return [emit("splat", Constant.scalar(0, x.type.dtype), shape=x.type.shape) for x in op.results]

        self.bind(op.results, [[x] for x in self.builder.branch(live, enter, skip)])
        self.live = live
        if not Body([op]).falls_through:
            self.builder.emit_control_flow("exit", label=None)

    def rebuild_op(self, op: Op) -> list[list[Value]]:
        operands = list(self.flat(op.operands))
        if self.live and (op.name in ("fault", "gather") or (op.name == "print" and op.enabled.type.width)):
            condition, *details = operands
            operands = [self.builder.emit("and", condition, self.live), *details]
        return [[result] for result in self.builder.emit_all(op.name, *operands, **op.attrs)]
