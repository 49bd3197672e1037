"""Expands the op `random` in lowered code, so that a lane computes a block once for all its draws from it.

Such draws have one seed, and counters that differ by small constants: the elements of a run, or the steps of
a loop, which is unrolled for that. No bit depends on what is shared.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from warpsimd.codegen.lowering.sums import MODULUS, Sums, signed
from warpsimd.codegen.lowering.unrolling import unrolled
from warpsimd.errors import Where
from warpsimd.ir.builder import Builder
from warpsimd.ir.dtypes import BOOL, U32, DType
from warpsimd.ir.function import Body, Op
from warpsimd.ir.math.random import draws, draws_per_block
from warpsimd.ir.math.terms import Emitter, Term
from warpsimd.ir.nodes import ALWAYS, Constant, Type, Value
from warpsimd.ir.rebuild import Rebuilder

LARGEST_GROUP = draws_per_block(U32)
MOST_OPS_UNROLLED = 2000  # A longer loop spends little of its time on its draws, and would compile slowly.


def expand_draws(body: Body, where: Where) -> Body:
    if not any(op.name == "random" for op in body.walk()):
        return body
    body = _with_whole_blocks(body, Sums(body, LARGEST_GROUP))
    expander = _Expander(Builder(where), _Grouping(body).places)
    expander.rebuild(body.ops)
    return expander.builder.finish()


def _with_whole_blocks(body: Body, sums: Sums) -> Body:
    """Unrolls the innermost loops until their counters advance by whole blocks."""
    ops = []
    for op in body.ops:
        if op.name == "loop" and (count := _iterations_per_block(op, sums)) > 1:
            ops.append(unrolled(op, count))
        else:
            ops.append(replace(op, bodies=tuple(_with_whole_blocks(x, sums) for x in op.bodies)))
    return replace(body, ops=ops)


def _iterations_per_block(loop: Op, sums: Sums) -> int:
    (body,), count = loop.bodies, 1
    ops = [*body.walk()]
    has_obstacle = any(x.name == "loop" or x.definition.synchronises for x in ops)
    if has_obstacle or len(ops) > MOST_OPS_UNROLLED or not body.falls_through:
        return 1
    for op in (x for x in body.ops if x.name == "random" and sums.step(x.seed, loop) == 0):
        step, size = sums.step(op.counter, loop, may_wrap=True), draws_per_block(op.attrs["dtype"])
        if step and abs(step) < size:
            count = max(count, size // math.gcd(step, size))
    return count


@dataclass(eq=False)
class _Group:
    """The draws among `count` consecutive counters.

    If those are not known to be aligned, they end in one block, and may start in the one before it.
    """

    count: int
    is_aligned: bool
    previous: _Group | None = None  # the group of the `count` counters before these
    # A loop has parameters for what its last group computed, and one that is true until there is any.
    carried: Sequence[Value] = ()
    is_first_iteration: Value = ALWAYS
    passed_on: Sequence[Value] = ()  # In the last group, these are the results of the body that become those.

    # These two are new values, which are computed for the first of the draws.
    last_block: Sequence[Value] = ()
    results: Sequence[Value] = ()


class _Grouping:
    """Gives each draw a group and a place in it, and each loop the parameters that carry its blocks."""

    def __init__(self, body: Body) -> None:
        self.sums = Sums(body, LARGEST_GROUP)
        self.places: dict[Op, tuple[_Group, int]] = {}
        self._visit(body, None)

    def _visit(self, body: Body, loop: Op | None) -> None:
        streams = defaultdict[Hashable, dict[Op, int]](dict)  # the constant in each draw's counter
        for op in body.ops:
            if op.name == "random":
                terms, constant = self.sums[op.counter]
                streams[self.sums[op.seed], terms, op.results[0].type][op] = signed(constant)
            for nested in op.bodies:
                self._visit(nested, op if op.name == "loop" and nested.falls_through else None)
        for stream in streams.values():
            for cluster in _clusters(stream):
                self._group(cluster, loop)

    def _group(self, constants: dict[Op, int], loop: Op | None) -> None:
        """Groups draws of one type and seed, whose counters differ only in their sorted constants."""
        sums, first = self.sums, next(iter(constants))
        size = draws_per_block(first.attrs["dtype"])
        aligned = min(sums[first.counter].multiple, size)
        least, numbers = constants[first], [*dict.fromkeys(constants.values())]
        step = loop and sums.step(first.seed, loop) == 0 and sums.step(first.counter, loop)
        is_continuous = step == len(numbers) == numbers[-1] - least + 1 and len(numbers) % size == 0
        if is_continuous and least % aligned:  # Each iteration starts inside the block that the last began.
            aligned = 1

        by_span = defaultdict[int, dict[Op, int]](dict)  # Each span has as many counters as a block.
        for op, constant in constants.items():
            span, place = divmod(constant - (least - least % aligned), size)
            by_span[span][op] = place
        unaligned: dict[int, _Group] = {}
        for span, places in by_span.items():
            if aligned < size < 2 * len({*places.values()}):  # Fewer draws are not worth a test.
                group = unaligned[span] = _Group(size, is_aligned=False, previous=unaligned.get(span - 1))
                self.places.update((op, (group, place)) for op, place in places.items())
            else:
                parts = [_Group(aligned, is_aligned=True) for _ in range(size // aligned)]
                self.places.update((op, (parts[x // aligned], x % aligned)) for op, x in places.items())
        if loop and is_continuous and unaligned:
            _carry(loop, unaligned[0], unaligned[max(unaligned)], first.results[0].type)


def _clusters(constants: dict[Op, int]) -> list[dict[Op, int]]:
    """Sorts draws by their constants, and parts them at each gap that no block can span."""
    clusters, previous = list[dict[Op, int]](), -MODULUS
    for op, constant in sorted(constants.items(), key=lambda item: item[1]):
        if constant - previous >= draws_per_block(op.attrs["dtype"]):
            clusters.append({})
        clusters[-1][op] = previous = constant
    return clusters


def _carry(loop: Op, first: _Group, last: _Group, type: Type) -> None:
    """Has each iteration hand its last block to the next."""
    (body,), zero = loop.bodies, Constant(type, np.zeros((1, type.width or 1), type.dtype))
    first.is_first_iteration = Value(Type(BOOL))
    first.carried, last.passed_on = ([Value(type) for _ in range(first.count)] for _ in range(2))
    loop.operands += ALWAYS, *[zero] * first.count
    body.params += first.is_first_iteration, *first.carried
    body.results += Constant.scalar(False, BOOL), *last.passed_on


class _Expander(Rebuilder):
    def __init__(self, builder: Builder, places: dict[Op, tuple[_Group, int]]) -> None:
        super().__init__(builder)
        self.places, self.emitter = places, Emitter(builder.emit)

    def rebuild_op(self, op: Op) -> Sequence[Sequence[Value]]:
        if op.name != "random":
            return super().rebuild_op(op)
        (group, place), dtype = self.places[op], op.attrs["dtype"]
        if not group.results:
            seed, counter = (Term(x, self.emitter) for x in self.flat(op.operands))
            if group.is_aligned:
                group.results = [x.value for x in draws(seed, counter - place, group.count, dtype)]
            else:
                group.results = self._unaligned(group, seed, counter + (group.count - 1 - place), dtype)
        return [[group.results[place]]]

    def _unaligned(self, group: _Group, seed: Term, last: Term, dtype: DType) -> Sequence[Value]:
        """Returns the draws up to the counter `last`. They take one block if that counter ends one."""
        size, branch = group.count, self.builder.branch
        start, place = last & (MODULUS - size), last.cast(U32) & (size - 1)
        group.last_block = [x.value for x in draws(seed, start, size, dtype)]
        self.copies.update((x, [y]) for x, y in zip(group.passed_on, group.last_block, strict=False))

        def block_before() -> Sequence[Value]:
            if group.previous and group.previous.last_block:
                return group.previous.last_block
            return branch(
                self.parts(group.is_first_iteration)[0],
                lambda: [x.value for x in draws(seed, start - size, size, dtype)],
                lambda: self.flat(group.carried),
            )

        def from_two_blocks() -> list[Value]:
            found = [Term(x, self.emitter) for x in (*block_before()[1:], *group.last_block)]
            for distance in (2**bit for bit in reversed(range(size.bit_length() - 1))):
                found = [*map((place & distance).equals(0).select, found, found[distance:])]
            return [x.value for x in found]

        straddles = (place < size - 1).value
        if straddles.type.width:
            straddles = self.builder.emit("any", straddles)
        return branch(straddles, from_two_blocks, lambda: group.last_block)
