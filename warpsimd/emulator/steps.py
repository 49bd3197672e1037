"""Flattens a function's nested control flow into numbered steps with jumps, which the emulator runs."""

from dataclasses import dataclass, field

from warpsimd.errors import Where
from warpsimd.ir.divergence import divergent_ops, inputs_of
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Label, Value


@dataclass
class Jump:
    """Goes to the step `target`, and gives its `operands` to `receivers`, which are phi nodes.

    If it has a condition, only the warps for which that is false take the jump.
    """

    where: Where
    operands: tuple[Value, ...] = ()
    receivers: tuple[Value, ...] = ()
    condition: Value | None = None
    loop: Op | None = None  # the loop whose next iteration it starts, if any
    target: int = -1


@dataclass
class Steps:
    """A function's body as a flat list, so that a warp can be suspended at any step and resumed there.

    A divergent region is one step, since nothing in it waits.
    """

    steps: list[Op | Jump] = field(default_factory=list)
    last_use: dict[Value, int] = field(default_factory=dict)  # the last step that needs each value
    _definition: dict[Value, int] = field(default_factory=dict)  # the first step that sets it
    # For each block, its results and the jumps that leave it.
    _exits: dict[Label | None, tuple[tuple[Value, ...], list[Jump]]] = field(default_factory=dict)
    _divergent: set[Op] = field(default_factory=set)

    @classmethod
    def of(cls, body: Body) -> "Steps":
        flat = cls(_exits={None: ((), [])}, _divergent=divergent_ops(body))
        flat._add_body(body)
        flat._land(flat._exits[None][1])
        return flat

    def _add(self, step: Op | Jump, read: tuple[Value, ...], defined: tuple[Value, ...]) -> None:
        for value in defined:
            self._definition.setdefault(value, len(self.steps))
        self.last_use.update(dict.fromkeys(read + defined, len(self.steps)))
        self.steps.append(step)

    def _jump(self, jump: Jump) -> Jump:
        self._add(jump, (jump.condition,) if jump.condition else jump.operands, jump.receivers)
        return jump

    def _land(self, jumps: list[Jump]) -> None:
        """Points these jumps at the step that will be added next."""
        for jump in jumps:
            jump.target = len(self.steps)

    def _add_body(self, body: Body) -> None:
        for op in body.ops:
            if op in self._divergent:
                self._add(op, inputs_of(op), op.results)
            elif op.name == "exit":
                receivers, jumps = self._exits[op.attrs["label"]]
                jumps.append(self._jump(Jump(op.where, op.operands, receivers)))
            elif op.name == "loop":
                self._add_loop(op)
            elif op.bodies:
                self._add_if_or_block(op)
            else:
                self._add(op, op.operands, op.results)

    def _add_if_or_block(self, op: Op) -> None:
        to_end: list[Jump] = []
        if op.name == "block":
            self._exits[op.attrs["label"]] = op.results, to_end
        to_else = [self._jump(Jump(op.where, condition=condition)) for condition in op.operands]
        for body in op.bodies:
            self._add_body(body)
            if body.falls_through:
                to_end.append(self._jump(Jump(op.where, body.results, op.results)))
            self._land(to_else)
            to_else = []
        self._land(to_end)

    def _add_loop(self, op: Op) -> None:
        (body,), head = op.bodies, len(self.steps) + 1
        self._jump(Jump(op.where, op.operands, body.params, loop=op, target=head))
        self._add_body(body)
        if body.falls_through:
            self._jump(Jump(op.where, body.results, body.params, loop=op, target=head))
        # A value that is defined before the loop and used inside it must live through every iteration.
        for value, step in self.last_use.items():
            if step >= head > self._definition.get(value, 0):
                self.last_use[value] = len(self.steps)
