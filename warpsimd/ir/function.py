"""The structure of the IR: a function has a body of ops, and an op may have bodies of its own.

The same IR serves before lowering, with vectors of any width, and after it, when every vector has one
element per lane. `ops.py` says what each op means.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from warpsimd.errors import Where
from warpsimd.ir.definitions import Attrs, Definition, Kind, Operands, Position, Use
from warpsimd.ir.nodes import Grid, Label, Shared, Value, is_private
from warpsimd.ir.ops import OPS
from warpsimd.ir.semantics.memory import Window


@dataclass(eq=False)
class Op:
    """One operation. Its operands are also attributes, with the names in its definition, as in `op.tile`.

    A variadic operand is a tuple, and an optional one that is left out is None.
    """

    name: str
    operands: tuple[Value, ...]
    attrs: Attrs
    results: tuple[Value, ...]
    where: Where
    bodies: tuple[Body, ...] = ()

    @property
    def definition(self) -> Definition:
        return OPS[self.name]

    @property
    def is_control_flow(self) -> bool:
        return OPS[self.name].kind is Kind.CONTROL

    def position(self, operand: str) -> Position:
        """Returns where the operand of this name is in `operands`."""
        signature = OPS[self.name].signature
        positions = signature.positions(len(self.operands), self.attrs)
        if operand not in positions:
            raise AttributeError(f"{self.name} has no operand {operand!r}, only ({signature.text})")
        return positions[operand]

    def __getattr__(self, operand: str) -> Any:
        if operand.startswith("_"):  # Pickle and copy look for their hooks before the fields are set.
            raise AttributeError(operand)
        position = self.position(operand)
        return None if position is None else self.operands[position]

    def bind(self, items: Sequence[Any]) -> Operands:
        """Gives the names of the operands to `items`, which has an entry for each, such as its NumPy data."""
        return OPS[self.name].signature.bind(items, self.attrs)

    @property
    def uses(self) -> Mapping[str, Use]:
        """The names of the operands whose elements the op accesses, and what it does to each."""
        return OPS[self.name].uses(self.attrs)

    @property
    def buffers(self) -> list[Value]:
        """The buffers whose elements the op accesses. An mbarrier is not among them."""
        return [getattr(self, name) for name in self.uses]

    @property
    def target(self) -> Value | None:
        """The buffer whose elements the op writes, if there is one."""
        if not OPS[self.name].buffers:
            return None
        return next((getattr(self, name) for name, use in self.uses.items() if use is not Use.READ), None)

    @property
    def window(self) -> Window[Value]:
        """For a load, a store or a copy, the elements of the buffer or array that it may touch."""
        return Window.of(self.bind(self.operands))

    @property
    def element_size(self) -> int:
        """For an access to memory, the size in bytes of the elements that its offsets count."""
        definition = OPS[self.name]
        if definition.strided:
            return self.payload.type.dtype.itemsize
        if definition.indexed:
            return self.payloads[0].type.dtype.itemsize // self.attrs.get("per_word", 1)
        return definition.element_size or self.attrs["dtype"].itemsize

    @property
    def exits(self) -> list[Op]:
        """For a `block`, the `exit` ops that leave it."""
        inside = self.bodies[0].walk() if self.name == "block" else ()
        return [op for op in inside if op.name == "exit" and op.attrs["label"] is self.attrs["label"]]


@dataclass(eq=False)
class Body:
    """Ops in program order, and the values that they yield to the op or function around them."""

    ops: list[Op] = field(default_factory=list)
    results: tuple[Value, ...] = ()
    params: tuple[Value, ...] = ()  # Only the body of a loop has any.

    @property
    def falls_through(self) -> bool:
        """Whether a warp can reach the end of the body. If it cannot, the body has no results."""
        if not self.ops or not (last := self.ops[-1]).is_control_flow:
            return True
        return last.name != "loop" and (any(body.falls_through for body in last.bodies) or bool(last.exits))

    def walk(self) -> Iterator[Op]:
        """Yields every op at any depth, each before the ops in its own bodies."""
        for op in self.ops:
            yield op
            for body in op.bodies:
                yield from body.walk()

    def flows(self) -> dict[Op | Body, tuple[tuple[Value, ...], tuple[Value, ...]]]:
        """For each loop, exit and nested body, the values that it passes on and their phi nodes."""
        flows: dict[Op | Body, tuple[tuple[Value, ...], tuple[Value, ...]]] = {}
        blocks: dict[Label | None, tuple[Value, ...]] = {None: ()}
        for op in self.walk():
            receivers = op.results
            if op.name == "block":
                blocks[op.attrs["label"]] = op.results
            elif op.name in ("loop", "exit"):
                receivers = op.bodies[0].params if op.bodies else blocks[op.attrs["label"]]
                flows[op] = op.operands, receivers
            flows.update((body, (body.results, receivers)) for body in op.bodies if body.results)
        return flows


@dataclass(eq=False)
class Function:
    """A kernel or, if it has no grid, a function from values to values."""

    name: str
    where: Where
    params: tuple[Value, ...]
    body: Body
    grid: Grid | None = None
    # Each warp maps one row of the inputs to one row of the outputs, so a row may get fewer than 32 lanes.
    maps_rows: bool = False
    checked: bool = False  # The GPU reports faults.
    dependent: bool = False  # It may start before the kernel ahead of it in the stream has ended.
    steps_over_rows: bool = False  # Its outermost loop takes a row at a time, to add up a gradient.
    cluster: int = 1  # This many consecutive blocks run at once, and can wait for one another.

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The parameters, followed by the values that say where a warp is in the grid."""
        return self.params + (self.grid.values if self.grid else ())

    @cached_property
    def widest(self) -> int:
        """The width of the widest vector."""
        ops = self.body.walk()
        return max((v.type.width or 1 for op in ops for v in op.operands + op.results), default=1)

    @cached_property
    def written(self) -> frozenset[Value]:
        """The buffers that some op writes."""
        return frozenset(target for op in self.body.walk() if (target := op.target))

    @cached_property
    def shared(self) -> tuple[Shared, ...]:
        """The buffers in shared memory, in the order of their first use."""
        return tuple({x: None for op in self.body.walk() for x in op.operands if isinstance(x, Shared)})

    @cached_property
    def shared_bytes(self) -> int:
        """The shared memory that each block needs."""
        return sum(x.size for x in self.shared if not is_private(x))

    @cached_property
    def depends_on_card(self) -> bool:
        """Whether lowering gives different code for different compute capabilities."""
        return any(OPS[op.name].depends_on_card for op in self.body.walk())
