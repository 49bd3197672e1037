"""Examines a function: whether its rows can be spread over warps, and what limits the ways to do so."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from warpsimd.codegen.outlining import ops_of_elements
from warpsimd.errors import CompileError, Where
from warpsimd.ir.definitions import Kind
from warpsimd.ir.function import Function, Op
from warpsimd.ir.hardware import MAX_WIDTH, WARP_SIZE, WIDEST_ACCESS
from warpsimd.ir.nodes import Constant, Shared, Value
from warpsimd.ir.semantics.folds import is_order_free
from warpsimd.ir.semantics.values import next_power_of_two

NARROWEST_SPREAD = 256  # A vector that is no wider is never spread.
PIECE = 128  # A fold in order is slower with longer pieces. Without one, a lane takes 16 bytes of each.
MOST_LOOKUPS = 16  # One warp reads a lane with a shuffle, but a spread row computes that element again.


class Obstacle(NamedTuple):
    """What keeps a row in one warp. `reason` completes "it cannot be spread over warps", with a remedy."""

    where: Where
    reason: str


def has_recipe(op: Op, narrow: int) -> bool:
    """Returns whether an op on wide vectors can be applied to each piece alone, as a fold of groups can."""
    if op.name == "lookup":
        return bool(op.source.type.width <= narrow)
    is_lanewise = op.definition.kind is Kind.LANEWISE or op.name in ("load", "gather", "iota", "each")
    return is_lanewise or "columns" in op.attrs


class WideRows:
    """The ops of a function on vectors that are wider than `narrow`."""

    def __init__(self, function: Function, narrow: int) -> None:
        self.function, self.narrow, self.width = function, narrow, function.widest
        self._yielded = {op: [x for body in op.bodies for x in body.results] for op in function.body.walk()}
        self.ops = [op for op in function.body.walk() if self._wide_values(op)]
        # These need every piece of a row, and so an exchange between its warps.
        self._joins = [
            op for op in self.ops if op.definition.kind is Kind.CROSS_LANE and not has_recipe(op, narrow)
        ]
        self._groups = [op for op in self.ops if op.name in ("reduce", "scan") and "columns" in op.attrs]
        self._ordered = [
            op for op in self._joins if op.name == "scan" or (op.name == "reduce" and _has_order(op))
        ]

    def _wide(self, values: Iterable[Value]) -> list[Value]:
        return [x for x in values if (x.type.width or 0) > self.narrow]

    def _wide_values(self, op: Op) -> list[Value]:
        return self._wide([*op.operands, *op.results, *self._yielded[op]])

    def obstacles(self) -> Iterator[Obstacle]:
        for op in self.ops:
            values = self._wide_values(op)
            if any(isinstance(x, Constant) and not x.is_splat for x in values):
                yield Obstacle(op.where, "with a constant vector: pass that as an argument")
            elif any(x.type.columns for x in values) or (op.definition.strided and op.window.rows):
                yield Obstacle(op.where, "if it has two axes: use group=, or make each line a row")
            elif not self._works_on_pieces(op):
                remedy = (
                    "before the call, slice the array into arguments, or reshape it so each group is a row"
                )
                yield Obstacle(op.where, f"if its elements move between lanes: {remedy}")
        lookups = [op for op in self._joins if op.name == "lookup"]
        if len(lookups) > MOST_LOOKUPS and self.narrow < MAX_WIDTH:
            yield Obstacle(
                lookups[0].where, f"if more than {MOST_LOOKUPS} of its lanes are read: use a reduction"
            )
        is_foldable = self.piece.bit_count() == 1 or not self._ordered
        if self._groups and not (is_foldable and self.piece <= min(MAX_WIDTH, self.longest_strip)):
            yield Obstacle(
                self._groups[0].where,
                f"with these groups, which must all fit in {MAX_WIDTH} elements, and be powers of two if the "
                "whole row is summed or scanned too: make each group a row",
            )

    def _works_on_pieces(self, op: Op) -> bool:
        if op.name == "store":  # The kernel around a `jit` function has these only at the end of a row.
            return not isinstance(op.buffer, Shared)
        if any(inner.name == "print" for inner in ops_of_elements([op])):  # A piece may be computed twice.
            return False
        if op.name == "lookup":
            return has_recipe(op, self.narrow) or not op.index.type.width
        return (
            op.is_control_flow or op.name in ("reduce", "scan", "any", "fault") or has_recipe(op, self.narrow)
        )

    @cached_property
    def piece(self) -> int:
        """The elements that a warp takes from each strip. Every group lies within one piece."""
        size = max((op.element_size for op in self.ops if op.definition.strided), default=4)
        least = PIECE if self._ordered else max(PIECE, WARP_SIZE * WIDEST_ACCESS // size)
        unit = math.lcm(*(op.attrs["columns"] for op in self._groups))
        return -(-least // unit) * unit

    @cached_property
    def longest_strip(self) -> int:
        """A longer one would add padding, and a user's identity may change the bits."""
        by_user = [
            op for op in self._ordered if op.name == "reduce" and not isinstance(op.attrs["fold"], str)
        ]
        return min((next_power_of_two(op.sources[0].type.width) for op in by_user), default=2**30)

    @cached_property
    def can_be_relaunched(self) -> bool:
        """Whether a launch could end at each exchange, and the next one do again all that came before it."""
        prints = any(op.name == "print" for op in self.function.body.walk())
        return not prints and all(op in self.function.body.ops and op.name != "scan" for op in self._joins)

    @cached_property
    def loads_only_halves(self) -> bool:
        return all(op.element_size <= 2 for op in self.ops if op.name == "load")

    @cached_property
    def words_per_element(self) -> int:
        """Estimates the 32-bit registers that each element of a row takes while it waits for an exchange.

        Nothing is computed until an exchange or a branch needs it. It then stays until its last use.
        """
        definitions = {x: op for op in self.ops for x in op.results}
        uses_left = Counter(x for op in self.ops for x in (*op.operands, *self._yielded[op]))
        done, live, most = set[Op](), set[Value](), 1
        for wait in (op for op in self.ops if op.is_control_flow or op in self._joins):
            pending, loaded = [wait], list[Value]()
            while pending:
                if (op := pending.pop()) not in done:
                    done.add(op)
                    uses_left.subtract(op.operands)
                    live.update(self._wide(op.results))
                    loaded += op.results if op.name == "load" else ()
                    pending += [definitions[x] for x in self._wide(op.operands) if x in definitions]
            live = {x for x in live if uses_left[x] > 0}
            most = max(most, _words(live), _words(loaded))
        return most


def wide_rows(function: Function) -> WideRows | Obstacle | None:
    """Returns None if no row is wide. An obstacle is an error if a row does not fit one warp."""
    if not function.maps_rows or function.widest <= NARROWEST_SPREAD:
        return None
    rows = WideRows(function, NARROWEST_SPREAD)
    obstacle = next(rows.obstacles(), None)
    if obstacle and function.widest > MAX_WIDTH:  # Each warp may yet have its own copy of all that fits one.
        rows = WideRows(function, MAX_WIDTH)
        if obstacle := next(rows.obstacles(), None):
            message = f"a row of more than {MAX_WIDTH} elements cannot be spread over warps {obstacle.reason}"
            raise CompileError(message, obstacle.where)
    return obstacle or rows


def _has_order(reduction: Op) -> bool:
    return not is_order_free(reduction.attrs["fold"], reduction.sources[0].type.dtype)


def _words(vectors: Iterable[Value]) -> int:
    return sum(-(-x.type.dtype.itemsize // 4) for x in vectors)
