"""The base of passes that rewrite IR: it copies ops through a builder, and each value may become several."""

from collections.abc import Iterable, Sequence

from warpsimd.ir.builder import Builder
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Constant, Label, Value


class Rebuilder:
    """Copies IR unchanged. A subclass overrides what an op becomes, and which parts a value is split into."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.copies: dict[Value, Sequence[Value]] = {}  # the new parts of each old value
        self._labels: dict[Label, Label] = {}  # A block that is copied twice needs two.

    def rebuild_op(self, op: Op) -> Sequence[Sequence[Value]]:
        """Emits what an op other than control flow becomes, and returns the parts of each of its results."""
        return [[result] for result in self.builder.emit_all(op.name, *self.flat(op.operands), **op.attrs)]

    def parts(self, value: Value) -> Sequence[Value]:
        """Returns the new values that stand for an old one. They have the same types as its `fresh_parts`."""
        return self.copies.get(value, [value])

    def fresh_parts(self, value: Value) -> Sequence[Value]:
        """Makes the new values that stand for a loop's parameter, or for a result of control flow."""
        return [Value(value.type, bounds=value.bounds)]

    def flat(self, values: Iterable[Value]) -> tuple[Value, ...]:
        """Returns the parts of all the values, one after another."""
        return tuple(part for value in values for part in self.parts(value))

    def passed_on(self, sender: Op | Body, values: tuple[Value, ...]) -> tuple[Value, ...]:
        """Returns the new operands of a control flow op, or the new results of a nested body."""
        return self.flat(values)

    def bind(self, values: Iterable[Value], copies: Iterable[Sequence[Value]]) -> None:
        """Records the parts of each value. A part that has no name takes the value's."""
        for value, parts in zip(values, copies, strict=True):
            self.copies[value] = parts
            for part in parts:
                if not isinstance(part, Constant):
                    part.name = part.name or value.name

    def rebuild(self, ops: Iterable[Op]) -> None:
        for op in ops:
            self.builder.where = op.where
            if op.is_control_flow:
                self.rebuild_control_flow(op)
            else:
                self.bind(op.results, self.rebuild_op(op))

    def rebuild_control_flow(self, op: Op) -> None:
        operands = self.passed_on(op, op.operands)
        if op.name == "block":
            self._labels[op.attrs["label"]] = Label()
        attrs = {name: self._labels.get(label, label) for name, label in op.attrs.items()}
        bodies = [self.rebuild_nested(body) for body in op.bodies]
        self.builder.where = op.where
        self.builder.emit_control_flow(op.name, operands, bodies, self._declare(op.results), **attrs)

    def rebuild_nested(self, body: Body) -> Body:
        with self.builder.nested(*self._declare(body.params)) as copy:
            self.rebuild(body.ops)
            copy.results = self.passed_on(body, body.results)
        return copy

    def _declare(self, values: tuple[Value, ...]) -> tuple[Value, ...]:
        self.bind(values, fresh := [*map(self.fresh_parts, values)])
        return tuple(part for parts in fresh for part in parts)
