"""Joins the strips of a reduction or a scan, in the order that the op has on one whole vector."""

from collections.abc import Sequence
from functools import partial

from warpsimd.codegen.spreading.team import Item, Team
from warpsimd.ir.dtypes import BOOL, I32
from warpsimd.ir.function import Op
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import Constant, Value
from warpsimd.ir.semantics.values import next_power_of_two


class StripFolder:
    """Folds batches of strips. A stack carries the totals of earlier batches from one to the next.

    Level i of the stack has the total of the last 2**i batches, whenever bit i of the batch's number is set.
    """

    def __init__(self, team: Team, op: Op, identities: Item) -> None:
        self.team, self.builder, self.fold, self.identities = team, team.builder, op.attrs["fold"], identities
        self.is_exclusive, self.is_reversed = bool(op.attrs.get("exclusive")), bool(op.attrs.get("reverse"))
        self.combine = partial(team.combine, self.fold)

    def select(self, condition: Term, if_true: Item, if_false: Item) -> Item:
        return [
            self.builder.emit("select", condition.value, *pair)
            for pair in zip(if_true, if_false, strict=True)
        ]

    def levels(self, stack: Sequence[Value]) -> list[Item]:
        fields = len(self.identities)
        return [stack[first : first + fields] for first in range(0, len(stack), fields)]

    def push(self, stack: Sequence[Value], batch: Term, total: Item) -> list[Value]:
        """Returns the stack after a batch. After the last of 2**i batches, level i has the total of all."""
        pushed: list[Value] = []
        for level, kept in enumerate(self.levels(stack)):
            stops_here = (batch & (2 ** (level + 1) - 1)).equals(2**level - 1)
            pushed += self.select(stops_here, total, kept)
            total = self.combine(kept, total)
        return pushed

    def scan(self, pieces: Sequence[Item], batch: Term, stack: Sequence[Value]) -> tuple[list[Item], Item]:
        """Scans consecutive strips, and returns them and their total.

        Each piece is scanned alone. It then takes in the total of each earlier span, from the shortest up.
        In reverse, the strips come last first, and their pieces and warps are mirrored here.
        """
        emit, team, piece = self.builder.emit, self.team, self.team.plan.piece
        pieces = [self._mirrored(item, piece) for item in pieces]
        rank = team.rank ^ (team.size - 1) if self.is_reversed else team.rank

        def scanned(item: Item, **attrs: bool) -> Item:
            return self.builder.emit_all("scan", *item, *self.identities, fold=self.fold, **attrs)

        def at(item: Item, index: Term) -> Item:
            return [emit("lookup", x, index.cast(I32).value) for x in item]

        own_totals = [at(scanned(item), team.term(piece - 1)) for item in pieces]
        totals = team.gather(own_totals, self.identities, next_power_of_two(len(pieces)))
        spans = [self._mirrored(totals, team.size)]
        while (count := spans[-1][0].type.width or 0) > 1:
            lefts, rights = (
                [emit("swizzle", x, indices=tuple(range(first, count, 2))) for x in spans[-1]]
                for first in (0, 1)
            )
            spans.append(self.combine(lefts, rights))

        results = []
        for strip, item in enumerate(pieces):
            place = rank + strip * team.size
            earlier = [((place >> i) & 1, at(x, (place >> i) ^ 1)) for i, x in enumerate(spans[:-1])]
            earlier += [((batch >> i) & 1, x) for i, x in enumerate(self.levels(stack))]
            running = scanned(item, exclusive=True) if self.is_exclusive else scanned(item)
            results.append(self._mirrored(self._after(earlier, running), piece))
        return results, at(spans[-1], team.term(0))

    def _mirrored(self, item: Item, group: int) -> Item:
        """In reverse, this mirrors each group of elements. Its size is a power of two."""
        indices = tuple(i ^ (group - 1) for i in range(item[0].type.width or 0))
        return [self.builder.emit("swizzle", x, indices=indices) for x in item] if self.is_reversed else item

    def _after(self, earlier: list[tuple[Term, Item]], running: Item) -> Item:
        """Puts each total that exists before a piece. The first replaces an exclusive scan's start."""
        team = self.team
        is_start = team.term(Constant.scalar(False, BOOL))
        if self.is_exclusive:
            is_start = team.term(self.builder.emit("iota", dtype=I32, width=team.plan.piece)).equals(0)
        for exists, total in earlier:
            joined = self.select(is_start, total, self.combine(total, running))
            running, is_start = self.select(exists > 0, joined, running), is_start & exists.equals(0)
        return running
