"""Computes the pieces of wide vectors when they are needed, from the ops that define those vectors."""

from collections.abc import Iterable, Sequence
from itertools import count

from warpsimd.codegen.spreading.team import Team
from warpsimd.ir.dtypes import I32
from warpsimd.ir.function import Op
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import Constant, Shared, Value
from warpsimd.ir.rebuild import Rebuilder

Known = dict[Value, Sequence[Value]]  # the pieces of wide vectors, one for each strip of a batch


class Recipes:
    """Keeps the ops whose every piece follows from the same piece of their operands.

    Putting them off means that a row is loaded no sooner than it is used, and can be loaded again.
    """

    def __init__(self, rebuilder: Rebuilder, team: Team) -> None:
        self.rebuilder, self.builder = rebuilder, rebuilder.builder
        self.team, self.piece = team, team.plan.piece
        self.ops: dict[Value, tuple[int, Op]] = {}  # The number gives the order of the program.
        self.stashes: dict[Value, Shared] = {}  # the vectors that have no recipe, and are kept in memory
        self._numbers = count()

    def is_wide(self, value: Value) -> bool:
        return (value.type.width or 0) > self.team.plan.narrow

    def add(self, op: Op) -> None:
        self.ops.update(dict.fromkeys(op.results, (next(self._numbers), op)))

    def strips_in(self, vector: Value) -> int:
        return -(-(vector.type.width or 0) // (self.piece * self.team.size))

    def start(self, strip: Term) -> Term:
        """Returns the index of the first element of this warp's piece of a strip."""
        return (strip * self.team.size + self.team.rank) * self.piece

    def indices(self, start: Term) -> Term:
        return self.team.term(self.builder.emit("iota", dtype=I32, width=self.piece)) + start.cast(I32)

    def is_inside(self, vector: Value, strip: Term) -> Term:
        """Returns which elements of a piece are in the vector, and not past its end."""
        return self.indices(self.start(strip)) < (vector.type.width or 0)

    def window(self, access: Op, start: Term) -> list[Value]:
        """Returns the offset, the stride and the length with which a load or a store moves one piece."""
        offset, stride, length = (self.team.term(*self.rebuilder.parts(x)) for x in access.window[:3])
        left = start.apply("max", start.apply("min", length, access.payload.type.width) - start, 0)
        return [(offset + start * stride).value, stride.value, left.value]

    def compute(self, values: Iterable[Value], strips: Sequence[Term], known: Known) -> list[Sequence[Value]]:
        """Returns each value's piece of each strip, and adds what it computes to `known`."""
        values, where = [*values], self.builder.where
        ops, leaves = self._needed(values, known)
        for leaf in leaves:
            known[leaf] = [self._leaf(leaf, strip) for strip in strips]
        for op in ops:
            self.builder.where = op.where
            operands = zip(strips, *(self._pieces(x, strips, known) for x in op.operands), strict=True)
            results = [
                self._apply(op, self.start(strip), pieces, (self.piece,)) for strip, *pieces in operands
            ]
            for result, pieces in zip(op.results, zip(*results, strict=True), strict=True):
                known[result] = pieces
                for piece in (x for x in pieces if not isinstance(x, Constant)):
                    piece.name = piece.name or result.name
        self.builder.where = where
        return [self._pieces(x, strips, known) for x in values]

    def element(self, vector: Value, index: Term) -> Value | None:
        """Computes one element afresh as a scalar, if it depends on no other. That needs no barrier."""
        ops, leaves = self._needed([vector], {})
        if any(op.definition.combines_lanes for op in ops) or not all(
            isinstance(x, Constant) for x in leaves
        ):
            return None
        known: Known = {x: [_first(x)] for x in leaves}
        for op in ops:
            results = self._apply(op, index, [self._pieces(x, [index], known)[0] for x in op.operands], ())
            known.update((x, [result]) for x, result in zip(op.results, results, strict=True))
        return known[vector][0]

    def stash(self, vector: Value, strip: Term, piece: Value) -> None:
        self.builder.emit_all("store", *self._slot(vector, strip), piece)

    def _needed(self, values: list[Value], known: Known) -> tuple[list[Op], list[Value]]:
        """Returns the ops that are needed, in order, and the constants and stashes that they start from."""
        seen: dict[Value, None] = {}
        pending = [*values]
        while pending:
            if self.is_wide(x := pending.pop()) and x not in known and x not in seen:
                seen[x] = None
                pending += self.ops[x][1].operands if x in self.ops else ()
        numbered = dict(self.ops[x] for x in seen if x in self.ops)
        return [numbered[i] for i in sorted(numbered)], [x for x in seen if x not in self.ops]

    def _pieces(self, value: Value, strips: Sequence[Term], known: Known) -> Sequence[Value]:
        return known[value] if self.is_wide(value) else [*self.rebuilder.parts(value)] * len(strips)

    def _slot(self, vector: Value, strip: Term) -> tuple[Value, ...]:
        stash = self.stashes[vector]
        return (
            (strip < stash.shape[0]).value,
            stash,
            strip.value,
            Constant.scalar(1),
            Constant.scalar(self.piece),
        )

    def _leaf(self, vector: Value, strip: Term) -> Value:
        if isinstance(vector, Constant):
            return self.team.splat(_first(vector), self.piece)
        zeros = self.team.splat(Constant.scalar(0, vector.type.dtype), self.piece)
        return self.builder.emit("load", *self._slot(vector, strip), zeros)

    def _apply(
        self, op: Op, start: Term, operands: Sequence[Value], shape: tuple[int, ...]
    ) -> Sequence[Value]:
        """Applies an op to a piece or, with no `shape`, to the one element at `start`."""
        if op.name == "iota":
            return [(self.indices(start) if shape else start).cast(op.attrs["dtype"]).value]
        if op.name == "splat":
            return [self.team.splat(operands[0], *shape)] if shape else operands
        if op.name == "load":
            x = op.bind(operands)
            operands = [x.enabled, x.buffer, *self.window(op, start), x.payload]
        if op.name == "gather" and shape:  # Past the row's end the offsets are junk, and may be unchecked.
            inside = self.indices(start) < (op.results[0].type.width or 0)
            operands = [(inside & self.team.term(operands[0])).value, *operands[1:]]
        return self.builder.emit_all(op.name, *operands, **op.attrs)


def _first(splat: Value) -> Constant:
    assert isinstance(splat, Constant)
    return Constant.scalar(splat.data[0, 0], splat.type.dtype)
