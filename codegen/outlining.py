"""Turns each divergent region into one `each` op, whose `body` is the code of a single element.

To spreading and layouts that is one more elementwise op. Lowering inlines the body for each register, where
its branches become the GPU's own.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from warpsimd.ir.builder import Builder
from warpsimd.ir.divergence import divergent_ops, inputs_of, used_by
from warpsimd.ir.dtypes import BOOL, I64
from warpsimd.ir.function import Body, Function, Op
from warpsimd.ir.nodes import ALWAYS, Constant, Label, Type, Value
from warpsimd.ir.rebuild import Rebuilder


def outline(function: Function) -> Function:
    if not (divergent := divergent_ops(function.body)):
        return function
    outliner = _Outliner(function, divergent)
    outliner.rebuild(function.body.ops)
    return replace(function, body=outliner.builder.finish())


def ops_of_elements(ops: Iterable[Op]) -> Iterator[Op]:
    """Yields the ops in the body of each `each` among these."""
    return (inner for op in ops if op.name == "each" for inner in op.attrs["body"].walk())


def _is_relative(op: Op) -> bool:
    is_step = op.name in ("add", "sub") and op.a.type == Type(I64) and isinstance(op.b, Constant)
    return is_step or op.name == "splat"


class _Outliner(Rebuilder):
    def __init__(self, function: Function, divergent: set[Op]) -> None:
        super().__init__(Builder(function.where))
        self.divergent = divergent
        self.relatives = {op.results[0]: op for op in function.body.walk() if _is_relative(op)}

    def _with_relatives(self, region: Op) -> Op:
        """Returns a block that repeats the ops behind inputs such as `splat(n - 1)`, and then the region.

        Range analysis can then relate those inputs to `n`.
        """
        block = Op("block", (), {}, (), region.where, (body := Body([region]),))
        for _ in range(2):
            wanted = {*inputs_of(block), *(x for op in body.ops for x in op.results)}
            body.ops = [*(op for x, op in self.relatives.items() if x in wanted), region]
        return block

    def rebuild_control_flow(self, op: Op) -> None:
        if op not in self.divergent:
            return super().rebuild_control_flow(op)
        tables = {x: None for x in used_by(op) if isinstance(x, Constant) and not x.is_splat}
        block, builder = self._with_relatives(op), self.builder
        inputs = [*inputs_of(block), *tables]
        body = _Scalarizer(op).body_for(inputs, block.bodies[0].ops)
        shape = next(x.type.shape for x in used_by(op) if x.type.width)
        everyone = builder.emit("splat", ALWAYS, shape=shape)
        *results, has_raised = builder.emit_all("each", everyone, *self.flat(inputs), body=body)
        self.bind(op.results, [[x] for x in results])
        # A `raise` ends the whole warp, whose later shuffles and barriers need every lane.
        if not Body([op]).falls_through:
            builder.emit_control_flow("exit", label=None)
        elif any(x.name == "exit" and x.attrs["label"] is None for x in Body([op]).walk()):
            with builder.nested() as end:
                builder.emit_control_flow("exit", label=None)
            builder.emit_control_flow("if", [builder.emit("any", has_raised)], [end, Body()])


class _Scalarizer(Rebuilder):
    """Copies a region with a scalar in place of each vector."""

    def __init__(self, region: Op) -> None:
        super().__init__(Builder(region.where))
        self.region, self.end = region, Label()

    def body_for(self, inputs: Sequence[Value], ops: Sequence[Op]) -> Body:
        """Its results are those of the region, and then whether the element has raised an exception."""
        builder, params = self.builder, self._declare(tuple(inputs))
        with builder.nested() as inner:
            self.rebuild(ops)
            if inner.falls_through:
                inner.results = (*self.flat(self.region.results), Constant.scalar(False, BOOL))
        results = [*(Value(Type(x.type.dtype)) for x in self.region.results), Value(Type(BOOL))]
        builder.emit_control_flow("block", [], [inner], results, label=self.end)
        return replace(builder.finish(results), params=params)

    def parts(self, value: Value) -> Sequence[Value]:
        if isinstance(value, Constant) and value.is_splat:
            return [value.element]
        return super().parts(value)

    def fresh_parts(self, value: Value) -> Sequence[Value]:
        return [value if value.type.is_buffer else Value(Type(value.type.dtype), bounds=value.bounds)]

    def rebuild_op(self, op: Op) -> Sequence[Sequence[Value]]:
        return [self.parts(op.a)] if op.name == "splat" else super().rebuild_op(op)

    def rebuild_control_flow(self, op: Op) -> None:
        if op.name == "exit" and op.attrs["label"] is None:
            zeros = [Constant.scalar(0, x.type.dtype) for x in self.region.results]
            self.builder.emit_control_flow("exit", [*zeros, ALWAYS], label=self.end)
        else:
            super().rebuild_control_flow(op)
