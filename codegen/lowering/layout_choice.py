"""Chooses the layout of each vector of a kernel.

Vectors that an elementwise op or control flow joins make a family, which has one layout. The tensor cores and
the accesses to memory decide it for some families. From there it spreads across slices, transposes,
broadcasts and reductions, wherever some layout lets every element stay in its lane.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, product

import numpy as np

from warpsimd.codegen.lowering import packing
from warpsimd.codegen.lowering.alignment import Accesses
from warpsimd.codegen.lowering.layout import IDLE, Layout, Point
from warpsimd.ir.definitions import Kind
from warpsimd.ir.dtypes import Data
from warpsimd.ir.function import Function, Op
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.ir.math.random import draws_per_block
from warpsimd.ir.nodes import Constant, Type, Value, is_private, power_of_two_dividing
from warpsimd.ir.ops import compute
from warpsimd.ir.semantics.values import next_power_of_two

# A lane that draws for n neighbours computes n / 4 blocks, and one more if the first starts inside a block.
LONGEST_RUN_OF_DRAWS = 16
WIDEST_CONVERTED_DRAW = 1024  # Its width must divide this. A wider one would take too much shared memory.


@dataclass(eq=False)
class Family:
    """Vectors that share a layout."""

    width: int
    matrix: Point | None = None  # the shape that some op or member gives them, if it has two real axes
    accesses: list[Op] = field(default_factory=list)
    longest_run: int = WIDEST_ACCESS  # What other ops allow.
    free_run: int = 1  # It gets this run if it has no loads or stores.
    links: list[Op] = field(default_factory=list)  # the ops that lead to or from other families
    layout: Layout | None = None


class PositionalValues:
    """The vectors that depend only on scalars and on each element's index, such as `iota() < n`.

    They can be computed in any layout, so they belong to no family, and never tie two together.
    """

    def __init__(self, ops: list[Op]) -> None:
        self.definitions: dict[Value, Op] = {}
        # This says how far apart the elements are that seem to hold consecutive numbers, or 0 if none do.
        self.counts_every: dict[Value, int] = {}
        for op in ops:
            definition = op.definition
            is_pure = definition.kind is Kind.LANEWISE or definition.rearranges or op.name == "iota"
            is_pure &= op.name != "random"  # It costs too much to repeat, and wants a layout of its own.
            if is_pure and op.results[0].type.width and all(x in self for x in vectors_in(op.operands)):
                self.definitions[op.results[0]] = op
                self.counts_every[op.results[0]] = self._counts_every(op)

    def __contains__(self, vector: object) -> bool:
        return isinstance(vector, Constant) or vector in self.definitions

    def _counts_every(self, op: Op) -> int:
        if op.name in ("add", "sub", "cast", "bitcast", "reshape"):
            return max(self.counts_every.get(x, 0) for x in op.operands)
        if op.name == "broadcast" and (apart := self.counts_every.get(op.source)):
            return int(np.argmax(source_indices(op) == apart))
        return int(op.name == "iota")


def vectors_in(values: tuple[Value, ...]) -> list[Value]:
    return [x for x in values if x.type.width]


def lines_of(fold: Op) -> Point:
    """Returns the matrix whose lines a reduction or a scan folds."""
    width = fold.sources[0].type.width
    columns = fold.attrs.get("columns") or width
    return width // columns, columns


def source_indices(op: Op) -> Data:
    """Returns, for each element of a rearranging op's result, its index in the operands laid end to end."""
    ends = [*accumulate(x.type.width or 0 for x in op.operands)]
    numbered = np.split(np.arange(ends[-1])[None], ends[:-1], axis=1)
    indices: Data = compute(op.name, numbered, op.attrs)[0][0]
    return indices


def keeps_layout(op: Op) -> bool:
    """Returns whether the vectors that an op takes and gives are all of one family."""
    if op.name == "swizzle":  # Few permutations could stay in their lanes, and most are cheapest like this.
        return all(x.type.width == len(op.attrs["indices"]) for x in op.sources)
    if op.name == "reduce":
        return bool(op.attrs.get("repeats") or not op.attrs.get("columns"))
    return op.name not in ("broadcast", "transpose", "lookup")


def _width_of(member: Op | Value) -> int:
    if isinstance(member, Op):
        member = (
            member.accumulator if member.name == "mma" else vectors_in(member.operands + member.results)[0]
        )
    return member.type.width or 0


def _matrix(type: Type) -> Point | None:
    return (type.shape[0], type.columns) if type.columns and min(type.shape) > 1 else None


def _fitting(table: Data, width: int, matrix: Point | None) -> Layout | None:
    """Tries each shape that could suit a table. The lanes' steps may reveal the length of a row."""
    firsts = table[table[:, 0] != IDLE][:1].ravel().tolist()
    lengths = [x - firsts[0] for x in firsts[1:] if x - firsts[0] > 2 and width % (x - firsts[0]) == 0]
    shapes = [matrix or (1, width), (1, width), *((width // x, x) for x in lengths if x.bit_count() > 1)]
    return next(filter(None, (Layout.fitting(table, shape) for shape in dict.fromkeys(shapes))), None)


def pulled_back(op: Op, position: int, result: Layout, matrix: Point | None = None) -> Layout | None:
    """Returns the layout of an operand from which a rearranging op gives `result` with no shuffle."""
    source, first = op.operands[position].type, sum(x.type.width or 0 for x in op.operands[:position])
    assert source.width
    table = source_indices(op)[result.table] - first
    table[(result.table == IDLE) | (table < 0) | (table >= source.width)] = IDLE
    return _fitting(table, source.width, matrix or _matrix(source))


def _pushed_forward(op: Op, sources: list[Layout], matrix: Point | None) -> Layout | None:
    """Returns the layout of a rearranging op's result in which every element stays in its lane."""
    indices, firsts = source_indices(op), [0, *accumulate(x.width for x in sources)]
    destinations = np.full(firsts[-1], IDLE)
    destinations[indices] = np.arange(len(indices))
    tables = [
        np.where(x.table == IDLE, IDLE, destinations[x.table + first])
        for x, first in zip(sources, firsts, strict=False)
    ]
    return _fitting(np.vstack(tables), len(indices), matrix)


class LayoutChoice:
    """Gives the layout of each vector that is not positional, and that in which each op should work."""

    def __init__(self, function: Function, has_many_rows: bool) -> None:
        ops = list(function.body.walk())
        self.positional = PositionalValues(ops)
        self.accesses = Accesses(function, self.positional)
        ops = [op for op in ops if not (op.results and op.results[0] in self.positional)]
        self.lanes = packing.lanes_per_row(function, self.accesses, has_many_rows)
        self._maps_rows = function.maps_rows
        self._families: dict[Op | Value, Family] = {}
        self._find_families(function, ops)
        # The accumulator of a wgmma comes first, since it cannot be moved while the tensor cores work on it.
        products = sorted((op for op in ops if op.name == "mma"), key=lambda op: not op.attrs["is_wgmma"])
        for name, op in product(("accumulator", "a", "b"), products):
            if family := self._families.get(op if name == "accumulator" else getattr(op, name)):
                self._settle(family, for_tensor_cores(op)[name], is_binding=True)
        for family in sorted(dict.fromkeys(self._families.values()), key=self._precedence):
            self._settle(family, self._own_layout(family), is_binding=False)

    def __getitem__(self, member: Op | Value) -> Layout:
        layout = self._families[member].layout
        assert layout
        return layout

    def narrowest_access(self, access: Op) -> Op | None:
        """Returns the load or store that keeps this one's runs short, if there is one."""
        narrowest = min(self._families[access].accesses, key=self.accesses.length)
        return narrowest if self.accesses.length(narrowest) < self.accesses.length(access) else None

    def plain(self, type: Type) -> Layout:
        """Returns a layout for a vector that nothing has a claim on."""
        return Layout.tiled(_matrix(type) or (1, type.width or 1), self.lanes)

    def for_drawing(self, draw: Op) -> Layout:
        """Returns a layout in which a lane holds consecutive counters, or else that of the draw's family.

        Converting the results takes about two instructions each, and a block that is not shared takes forty.
        """
        own, size = self[draw], draws_per_block(draw.attrs["dtype"])
        apart = self.positional.counts_every.get(draw.counter)
        if not apart or not all(x in self.positional for x in vectors_in(draw.operands)):
            return own
        # A conversion takes shared memory, which in a `ws.kernel` is for its author to spend.
        if not self._maps_rows or WIDEST_CONVERTED_DRAW % own.width:
            return own
        # A run that fills an access leaves time for its own block, even if it is short.
        widest = max((own.run * x.element_size for x in self._families[draw].accesses), default=0)
        if apart == 1 and (own.run >= size or widest >= WIDEST_ACCESS):
            return own
        run = min(own.width // max(apart, own.lanes), LONGEST_RUN_OF_DRAWS)
        return Layout.in_columns((own.width // apart, apart), own.lanes, run) if run >= size else own

    # Families

    def _joined(self, function: Function, ops: list[Op]) -> Iterator[Sequence[Op | Value]]:
        """Yields groups that belong to one family. An op stands for the layout in which it works."""
        for values, receivers in function.body.flows().values():
            yield from ([phi, x] for x, phi in zip(values, receivers, strict=True) if phi.type.width)
        for op in ops:
            operands, results = vectors_in(op.operands), vectors_in(op.results)
            if op.is_control_flow:
                yield from ([x] for x in results)
            elif op.name == "mma":
                yield [op, op.accumulator, *results]
                yield from ([x] for x in operands)
            elif keeps_layout(op) and operands + results:
                yield [op, *operands, *results, *filter(is_private, op.operands)]
            elif op.name == "reduce":
                yield [op, *operands]
                yield results
            elif op.name == "lookup":
                yield from ([op.source], [*results, *operands[1:]])
            else:
                yield from ([x] for x in operands + results)

    def _find_families(self, function: Function, ops: list[Op]) -> None:
        neighbours = defaultdict[Op | Value, list[Op | Value]](list)
        for group in self._joined(function, ops):
            members = [x for x in group if x not in self.positional]
            for member in members:
                neighbours[member].append(members[0])
                neighbours[members[0]].append(member)
        for first in neighbours:
            if first not in self._families:
                family, pending = Family(_width_of(first)), [first]
                while pending:
                    if (member := pending.pop()) not in self._families:
                        self._families[member] = family
                        pending += neighbours[member]
        for op in ops:
            self._note_claims(op)
        for member, family in self._families.items():
            if isinstance(member, Value):
                family.matrix = family.matrix or _matrix(member.type)

    def _note_claims(self, op: Op) -> None:
        if not op.is_control_flow and not keeps_layout(op) and op.name != "lookup":
            members: list[Op | Value] = [op, *op.operands, *op.results]
            for family in dict.fromkeys(map(self._families.get, members)):
                if family:
                    family.links.append(op)
        if not (family := self._families.get(op)):
            return
        if op.definition.strided and not is_private(op.buffer):
            family.accesses.append(op)
        elif op.name in ("reduce", "scan") and min(lines_of(op)) > 1:
            family.matrix = family.matrix or lines_of(op)
        elif op.name == "random":  # Neighbours in one lane may share a block.
            family.free_run = max(family.free_run, draws_per_block(op.attrs["dtype"]))
        elif op.name == "scatter" and not op.attrs["unique"]:
            family.longest_run = 1  # The last element wins, so each register must hold later ones.
        elif op.definition.indexed and len(op.payloads) > 1 and op.offset in self.positional:
            # Each element has a run of its own, and neighbours' runs should be adjacent.
            family.longest_run = 1

    # Layouts

    def _precedence(self, family: Family) -> tuple[bool, bool, int]:
        """A line that is broadcast, or that a reduction gives, comes last, so as to follow its matrix."""
        lines = [op.source for op in family.links if op.name == "broadcast"]
        lines += [op.results[0] for op in family.links if op.name == "reduce"]
        return family in map(self._families.get, lines), not family.accesses, -family.width

    def _own_layout(self, family: Family) -> Layout:
        """Gives each lane the longest runs that all the family's loads and stores can move at once."""
        run = min(map(self.accesses.length, family.accesses), default=family.free_run)
        per_lane = max(next_power_of_two(family.width) // self.lanes, 1)
        run = min(run, per_lane, power_of_two_dividing(family.width), family.longest_run)
        return Layout.tiled(family.matrix or (1, family.width), self.lanes, run)

    def _settle(self, first: Family, layout: Layout, is_binding: bool) -> None:
        """Gives a layout to a family that has none, and then to all those that can follow from it.

        Unless the layout `is_binding`, a family that moves to or from memory would rather be converted.
        """
        if first.layout:
            return
        first.layout, pending = layout, deque([first])
        while pending:
            for op in pending.popleft().links:
                for family, offer in self._offers(op):
                    own = self._own_layout(family)
                    is_line = op.name in ("broadcast", "reduce")
                    is_welcome = (is_binding or not family.accesses) and offer.registers <= own.registers
                    if (is_line or is_welcome) and not family.layout:
                        family.layout = offer
                        pending.append(family)

    def _offers(self, op: Op) -> Iterator[tuple[Family, Layout]]:
        """Yields the layouts, for families with none, with which an op would move nothing between lanes."""
        result = self._families[op.results[0]]
        if op.name == "reduce":
            if self._families[op].layout and not result.layout:
                yield result, for_folding(op, self[op]).reduced(op.attrs.get("axis", 1))
            return
        sources = [self._families.get(x) for x in op.operands]
        if result.layout:
            for position, source in enumerate(sources):
                if (
                    source
                    and not source.layout
                    and (offer := pulled_back(op, position, result.layout, source.matrix))
                ):
                    yield source, offer
            return
        layouts = [x.layout for x in sources if x and x.layout]
        if len(layouts) == len(sources) and (offer := _pushed_forward(op, layouts, result.matrix)):
            yield result, offer


def for_tensor_cores(mma: Op) -> dict[str, Layout]:
    """Returns, by name, the layouts in which an `mma` takes those of its operands that are vectors."""
    m, n, k = mma.attrs["shape"]
    return {
        "a": Layout.fragments(m, k),
        "b": Layout.right_fragments(k, n),
        "accumulator": Layout.fragments(m, n),
    }


def for_folding(fold: Op, layout: Layout) -> Layout:
    """Returns `layout`, or else another, as that of the matrix whose lines a reduction or a scan folds."""
    lines = lines_of(fold)
    found = layout.in_shape(lines) or Layout.tiled(lines, layout.lanes).in_shape(lines)
    assert found
    return found
