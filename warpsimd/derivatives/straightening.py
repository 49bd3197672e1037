"""Removes the control flow that a gradient crosses. Both sides of a branch run, and a loop is unrolled.

That is safe, since every op has a result for every input, and those that read or fault take a predicate.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from warpsimd.errors import CompileError
from warpsimd.ir.builder import Builder
from warpsimd.ir.definitions import Kind
from warpsimd.ir.divergence import divergent_ops
from warpsimd.ir.dtypes import BOOL
from warpsimd.ir.function import Body, Function, Op
from warpsimd.ir.inlining import Inliner
from warpsimd.ir.nodes import ALWAYS, Constant, Label, Value
from warpsimd.ir.rebuild import Rebuilder

MAX_ITERATIONS, MAX_OPS = 1024, 10_000
_NEVER: Value = Constant.scalar(False, BOOL)


class _Arrival(NamedTuple):
    """One of the paths that meet after a branch or a block."""

    condition: Value
    values: Sequence[Value]


def straightened(function: Function, active: set[Value]) -> Body:
    """Returns an equivalent body, with the function's parameters, in which no control flow is active."""
    straightener = _Straightener(Builder(function.where), active)
    straightener.rebuild(function.body.ops)
    always_raises = straightener.reach.is_always(0)
    results = function.body.results
    results = straightener.zeros(results) if always_raises else straightener.flat(results)
    return replace(straightener.builder.finish(results), params=function.params)


def _leaves(op: Op) -> bool:
    """Returns whether an op can exit a block that is around it."""
    inside = [*Body([op]).walk()]
    own = {None, *(x.attrs["label"] for x in inside if x.name == "block")}
    return any(x.name == "exit" and x.attrs["label"] not in own for x in inside)


class _Straightener(Rebuilder):
    def __init__(self, builder: Builder, active: set[Value]) -> None:
        super().__init__(builder)
        self.active, self.emit = active, builder.emit
        self.reach: Value = ALWAYS  # This bool or mask says who would be running the current op.
        self.exits = defaultdict[Label, list[_Arrival]](list)

    def zeros(self, like: Iterable[Value]) -> tuple[Value, ...]:
        zeros = ((Constant.scalar(0, x.type.dtype), x.type.shape) for x in like)
        return tuple(self.emit("splat", zero, shape=shape) if shape else zero for zero, shape in zeros)

    def _any(self, condition: Value) -> Value:
        return self.emit("any", condition) if condition.type.width else condition

    def rebuild(self, ops: Iterable[Op]) -> None:
        for op in ops:
            if not self.reach.is_always(0):
                super().rebuild([op])

    def rebuild_op(self, op: Op) -> Sequence[Sequence[Value]]:
        operands = [*self.flat(op.operands)]
        if op.definition.kind in (Kind.READ, Kind.EFFECT):
            reach = self.reach if op.name in ("fault", "gather") else self._any(self.reach)
            operands[0] = self.emit("and", operands[0], reach)
        return [[x] for x in self.builder.emit_all(op.name, *operands, **op.attrs)]

    def rebuild_control_flow(self, op: Op) -> None:
        if op.name == "exit":
            self._exit(op)
        elif self.active.isdisjoint(op.results) and not _leaves(op):
            self._keep(op)
        elif op.name == "loop":
            self._unroll(op)
        else:
            entry = self.reach
            arrivals = self._sides(op) if op.name == "if" else self._block(op)
            self.builder.where = op.where
            if arrivals:
                self._merge(op, arrivals)
            conditions = [x.condition for x in arrivals]
            everyone_arrives = arrivals and not _leaves(op)
            self.reach = entry if everyone_arrives else reduce(partial(self.emit, "or"), conditions, _NEVER)

    def _exit(self, op: Op) -> None:
        if label := op.attrs["label"]:
            self.exits[label].append(_Arrival(self.reach, self.flat(op.operands)))
        else:  # A `raise` still ends the warp.
            with self.builder.nested() as end:
                self.builder.emit_control_flow("exit", label=None)
            self.builder.emit_control_flow("if", [self.reach], [end, Body()])
        self.reach = _NEVER

    def _keep(self, op: Op) -> None:
        """Copies control flow that no gradient crosses. Only those who reach it run it, so a loop ends."""
        inliner = Inliner(
            self.builder, self.reach if self.reach.type.width else None, divergent_ops(Body([op]))
        )
        inliner.copies = self.copies

        def run() -> Sequence[Value]:
            inliner.rebuild([op])
            return inliner.flat(op.results)

        results = self.builder.branch(self._any(self.reach), run, lambda: self.zeros(op.results))
        self.bind(op.results, [[x] for x in results])
        if not Body([op]).falls_through:
            self.reach = _NEVER

    def _run(self, body: Body) -> list[_Arrival]:
        self.rebuild(body.ops)
        return [] if self.reach.is_always(0) else [_Arrival(self.reach, self.flat(body.results))]

    def _sides(self, op: Op) -> list[_Arrival]:
        entry, (condition,), arrivals = self.reach, self.parts(op.condition), []
        for body, is_taken in zip(op.bodies, (condition, self.emit("not", condition)), strict=True):
            self.reach = self.emit("and", entry, is_taken)
            arrivals += self._run(body)
        return arrivals

    def _block(self, op: Op) -> list[_Arrival]:
        at_end = self._run(op.bodies[0])
        return self.exits.pop(op.attrs["label"], []) + at_end

    def _merge(self, op: Op, arrivals: list[_Arrival]) -> None:
        merged = arrivals[-1].values
        for condition, values in reversed(arrivals[:-1]):
            # If a result is a scalar, all the elements that arrive have come the same way.
            merged = [
                self.emit("select", condition if x.type.width else self._any(condition), x, other)
                for x, other in zip(values, merged, strict=True)
            ]
        self.bind(op.results, [[x] for x in merged])

    def _unroll(self, op: Op) -> None:
        (body,), carried = op.bodies, self.flat(op.operands)
        for _ in range(MAX_ITERATIONS + 1):
            self.bind(body.params, [[x] for x in carried])
            if not self._run(body):
                return
            if len(self.builder.body.ops) > MAX_OPS:
                break
            carried = self.flat(body.results)
        raise CompileError(
            "a gradient cannot pass through a run-time loop: give it a constant count of at most "
            f"{MAX_ITERATIONS} that unrolls to at most {MAX_OPS:,} operations, or pass its results through "
            "ws.stop_gradient()",
            op.where,
        )
