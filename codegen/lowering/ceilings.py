"""Bounds integers by run-time sizes, which removes range checks such as that of a binary search.

The *excess* of an integer over a size is a number that their difference cannot pass.
"""

from collections import defaultdict
from collections.abc import Sequence

from warpsimd.codegen.lowering.ranges import Ranges
from warpsimd.errors import Where
from warpsimd.ir.dtypes import I64, limits
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import ALWAYS, Value

UNKNOWN = 2**65
Pair = tuple[Value, Value]  # an i64 and a size


class Ceilings(Ranges):
    def __init__(self, body: Body, where: Where) -> None:
        super().__init__(body, where)
        compared = {op.b for op in body.walk() if op.name == "lt"}
        self.sizes = [x for x in body.params if x in compared and x.type.dtype == I64]
        self.excesses: dict[Pair, int] = {(x, x): 0 for x in self.sizes}
        self.guessed_excesses: dict[Pair, int] = {}
        self.passed = defaultdict[Pair, list[int]](list)

    def pairs(self, value: Value) -> list[Pair]:
        return [(value, size) for size in self.sizes if value.type.dtype == I64]

    def excess(self, value: Value, size: Value) -> int:
        return min(self.excesses.get((value, size), UNKNOWN), self.bounds(value).high - self.bounds(size).low)

    def revise(self) -> bool:
        seen = {pair: max(self.passed[pair]) for pair in self.guessed_excesses}
        wrong = {pair: x for pair, x in seen.items() if x > self.guessed_excesses[pair]}
        self.guessed_excesses |= {pair: UNKNOWN if x > 0 else max(x, -1) for pair, x in wrong.items()}
        self.excesses = {(x, x): 0 for x in self.sizes}
        self.passed.clear()
        return super().revise() or bool(wrong)

    def receive(self, phi: Value, value: Value) -> None:
        super().receive(phi, value)
        for _, size in self.pairs(phi):
            self.passed[phi, size].append(self.excess(value, size))

    def fresh_parts(self, value: Value) -> Sequence[Value]:
        for pair in self.pairs(value):
            seen = max(self.passed[pair], default=UNKNOWN)
            self.excesses[pair] = (
                seen if value in self.producers else self.guessed_excesses.setdefault(pair, seen)
            )
        return super().fresh_parts(value)

    def rebuild_nested(self, body: Body) -> Body:
        outside, self.excesses = self.excesses, dict(self.excesses)
        copy = super().rebuild_nested(body)
        self.excesses = outside
        return copy

    def order(self, lesser: Value, greater: Value, gap: int) -> None:
        super().order(lesser, greater, gap)
        for pair in self.pairs(lesser):
            self.excesses[pair] = min(self.excess(*pair), self.excess(greater, pair[1]) - gap)

    def rebuild_op(self, op: Op) -> Sequence[Sequence[Value]]:
        if op.name == "lt" and op.b in self.sizes and self.excess(op.a, op.b) < 0:
            return [[ALWAYS]]
        for result in op.results:
            self.excesses.update((pair, self._of_result(op, pair[1])) for pair in self.pairs(result))
        return super().rebuild_op(op)

    def _of_result(self, op: Op, size: Value) -> int:
        match op.name, op.operands:
            case "select", [test, a, b]:
                sides = (b, a)[self.bounds(test).low : self.bounds(test).high + 1]
                return max(self.excess(x, size) for x in sides)
            case "add", [a, b] if self._cannot_underflow(op):
                return min(self.excess(x, size) + self.bounds(y).high for x, y in ((a, b), (b, a)))
            case "sub", [a, b] if self._cannot_underflow(op):
                return self.excess(a, size) - self.bounds(b).low
            case "shr", [a, b] if b.is_always(1) and (total := self.producers.get(a)) and total.name == "add":
                if self._cannot_underflow(total):
                    return (self.excess(total.a, size) + self.excess(total.b, size)) // 2
        return UNKNOWN

    def _cannot_underflow(self, op: Op) -> bool:
        """An overflow does no harm, since it makes the result smaller."""
        a, b = map(self.bounds, op.operands)
        return a.low + (b.low if op.name == "add" else -b.high) >= limits(I64)[0]
