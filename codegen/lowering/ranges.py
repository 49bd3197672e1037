"""Range analysis that follows control flow: it learns from conditions, and bounds what paths carry.

Only a branch is evidence. A fault proves nothing, since an unchecked GPU goes on past it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from warpsimd.errors import Where
from warpsimd.ir.bounds import intersection, union
from warpsimd.ir.builder import Builder
from warpsimd.ir.dtypes import INTEGERS
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Bounds, Value
from warpsimd.ir.rebuild import Rebuilder

SMALL = Bounds(0, 2**31 - 1)
# A bound that moves goes straight to the next of these, so that it settles in a few passes.
LOWS, HIGHS = (0, -(2**31), -(2**63)), (2**31 - 1, 2**32 - 1, 2**64 - 1)
MOST_PASSES = 16


class Ranges(Rebuilder):
    """A pass guesses the bounds of all loops' parameters at once, so nesting does not multiply passes."""

    def __init__(self, body: Body, where: Where) -> None:
        super().__init__(Builder(where))
        self.body, self.flows = body, body.flows()
        self.producers = {x: op for op in body.walk() for x in op.results}
        branches = [op for op in body.walk() if op.name == "if"]
        self.sides = {side: (op.condition, not i) for op in branches for i, side in enumerate(op.bodies)}
        self.guesses: dict[Value, Bounds] = {}
        self.incoming = defaultdict[Value, list[Bounds]](list)  # what each phi node was passed in this pass

    def tightened(self, small: Sequence[Value]) -> Body:
        """Returns the first copy in which every guess held. The caller vouches that `small` are `SMALL`."""
        for _ in range(MOST_PASSES):
            self.builder, self.copies = Builder(self.builder.where), {}
            for param in small:
                self.assume(param, SMALL)
            self.rebuild(self.body.ops)
            if not self.revise():
                return replace(self.builder.finish(self.flat(self.body.results)), params=self.body.params)
        return self.body

    def revise(self) -> bool:
        """Ends a pass, and returns whether any of its guesses was wrong."""
        used, self.guesses = self.guesses, {x: self.widened(x) for x in self.guesses}
        self.incoming.clear()
        return self.guesses != used

    def bounds(self, value: Value) -> Bounds:
        return self.parts(value)[0].bounds

    def merged(self, phi: Value) -> Bounds:
        low, high, _ = union(self.incoming[phi] or [phi.bounds])
        return intersection(phi.bounds, Bounds(low, high))

    def widened(self, param: Value) -> Bounds:
        """Returns a guess for a loop's parameter that covers the last one, and all that it was passed."""
        seen = self.merged(param)
        low, high, _ = self.guesses.get(param, seen)
        low = low if low <= seen.low else max(x for x in LOWS if x <= seen.low)
        high = high if high >= seen.high else min(x for x in HIGHS if x >= seen.high)
        return intersection(param.bounds, Bounds(low, high))

    def receive(self, phi: Value, value: Value) -> None:
        self.incoming[phi].append(self.bounds(value))

    def passed_on(self, sender: Op | Body, values: tuple[Value, ...]) -> tuple[Value, ...]:
        for value, phi in zip(*self.flows.get(sender, ((), ())), strict=True):
            self.receive(phi, value)
        return self.flat(values)

    def fresh_parts(self, value: Value) -> Sequence[Value]:
        if value in self.producers:
            return [Value(value.type, bounds=self.merged(value))]
        self.guesses[value] = self.widened(value)
        return [Value(value.type, bounds=self.guesses[value])]

    def rebuild_nested(self, body: Body) -> Body:
        outside = self.copies
        self.copies = dict(outside)  # What a body learns does not hold after it.
        with self.builder.nested(*self._declare(body.params)) as copy:
            if body in self.sides:
                self.learn(*self.sides[body])
            self.rebuild(body.ops)
            copy.results = self.passed_on(body, body.results)
        self.copies = outside
        return copy

    def rebuild_control_flow(self, op: Op) -> None:
        super().rebuild_control_flow(op)
        if op.name == "if" and len(open_sides := [x for x in op.bodies if x.falls_through]) == 1:
            self.learn(*self.sides[open_sides[0]])

    def assume(self, value: Value, bounds: Bounds) -> None:
        self.copies[value] = [self.builder.emit("assume", *self.parts(value), within=bounds)]
        op = self.producers.get(value)
        source = op.a if op and op.name == "cast" else None
        if source and source.type.dtype in INTEGERS and self.bounds(source).fit(value.type.dtype):
            self.assume(source, bounds)

    def learn(self, condition: Value, truth: bool) -> None:
        """Records what follows from the value of a bool."""
        if (known := self.bounds(condition)).low == known.high:
            return
        self.assume(condition, Bounds(int(truth), int(truth)))
        if not (op := self.producers.get(condition)):
            return
        match op.name, op.operands:
            case "not", [a]:
                self.learn(a, not truth)
            case "and" | "or" as name, [a, b] if truth == (name == "and"):
                self.learn(a, truth)
                self.learn(b, truth)
            case "select", [test, a, b]:  # Python's `and` and `or` make these.
                for side, chosen, other in (True, a, b), (False, b, a):
                    if side == truth if other is test else other.is_always(not truth):
                        self.learn(test, side)
                        self.learn(chosen, truth)
            case "lt" | "le" as name, [a, b] if a.type.dtype in INTEGERS:
                self.order(*((a, b) if truth else (b, a)), gap=int(truth == (name == "lt")))
            case "eq" | "ne" as name, [a, b] if a.type.dtype in INTEGERS:
                for x, y in (a, b), (b, a):
                    if truth == (name == "eq"):
                        self.order(x, y, gap=0)
                    elif self.bounds(x).high <= self.bounds(y).low:
                        self.order(x, y, gap=1)

    def order(self, lesser: Value, greater: Value, gap: int) -> None:
        low, high = self.bounds(lesser).low, self.bounds(greater).high
        self.assume(lesser, Bounds(low, high - gap))
        self.assume(greater, Bounds(low + gap, high))
