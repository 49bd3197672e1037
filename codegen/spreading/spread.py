"""Rewrites a kernel in which one warp has a whole row into one in which each has pieces of it."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from warpsimd.codegen.outlining import ops_of_elements
from warpsimd.codegen.spreading.folds import StripFolder
from warpsimd.codegen.spreading.pieces import Known, Recipes
from warpsimd.codegen.spreading.plan import Plan
from warpsimd.codegen.spreading.relay import Relay
from warpsimd.codegen.spreading.rows import PIECE, has_recipe
from warpsimd.codegen.spreading.team import Item, Team
from warpsimd.ir.builder import Builder
from warpsimd.ir.dtypes import BOOL, I32, I64, U32, unsigned
from warpsimd.ir.function import Body, Function, Op
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import Constant, Shared, Type, Value
from warpsimd.ir.rebuild import Rebuilder
from warpsimd.ir.semantics.values import next_power_of_two
from warpsimd.ir.verify import verify

STRIPS_PER_BATCH = 8  # A pass has the loads of this many strips in flight at once.
STRIPS_PER_STORE = 4  # What only the results need, such as weights, is loaded for this many at once.
PIECES_PER_SCAN = 256  # Every warp of a scan holds the totals of up to this many pieces.
MAX_STRIPS_LOADED_EARLY = 2  # With so few, registers are plenty and the wait for a late load would show.

# Given a batch's number, its strips, what is known of them and the carried values, it returns the last anew.
Visit = Callable[[Term, list[Term], Known, Sequence[Value]], Sequence[Value] | None]


class Spread(NamedTuple):
    """A kernel whose rows are spread.

    With several launches it has two more parameters: scratch memory of so many u64 for each row, and the
    number of the launch.
    """

    function: Function
    launches: int = 1
    scratch_words: int = 0


def spread(function: Function, plan: Plan, may_alias: bool) -> Spread:
    spreader = (_InPasses if plan.in_passes else _InRegisters)(function, plan, may_alias)
    spreader.rebuild(function.body.ops)
    spreader.store_results()
    body, grid, relay = spreader.builder.finish(), spreader.team.grid, spreader.relay
    params = function.params + ((relay.scratch, relay.launch) if relay.launches > 1 else ())
    function = replace(function, params=params, body=body, grid=grid, maps_rows=False, cluster=plan.cluster)
    return Spread(verify(function), relay.launches, relay.words_per_row)


class _Spreader(Rebuilder, ABC):
    """Every warp of a row computes all its scalars and narrow vectors, and so takes the same branches."""

    def __init__(self, function: Function, plan: Plan, may_alias: bool) -> None:
        super().__init__(Builder(function.where))
        self.may_alias = may_alias
        loops = (op for op in function.body.walk() if op.name == "loop" and function.steps_over_rows)
        self.row_loop = next((op.bodies[0] for op in loops), None)
        assert function.grid
        self.team = Team(self.builder, plan)
        self.recipes = Recipes(self, self.team)
        self.relay = Relay(self.team)
        self.stores: list[Op] = []
        self.copies[function.grid.block_id[0]] = [self.team.row.value]
        self.copies[function.grid.warp_in_block] = [Constant.scalar(0)]

    @abstractmethod
    def each_batch(self, vector: Value, visit: Visit, *carried: Value) -> Sequence[Value]:
        """Visits a power of two of batches, in an order in which pairs of neighbours fold in halves."""

    @abstractmethod
    def count_batches(self, vector: Value) -> int: ...

    @abstractmethod
    def scan(self, op: Op, folder: StripFolder, strips_per_batch: int) -> None: ...

    def rebuild(self, ops: Iterable[Op]) -> None:
        for op in ops:
            self.builder.where = op.where
            is_wide = any(map(self.recipes.is_wide, op.operands + op.results))
            if op.name == "store":
                self.stores.append(op)
            elif op.is_control_flow or not (is_wide or op.name in ("fault", "print", "prefetch", "each")):
                super().rebuild([op])
            elif op.name == "fault":
                self._fault(op)
            elif op.name == "each":
                self._each(op, is_wide)
            elif op.name == "prefetch":
                self._prefetch(op)
            elif op.name == "print":
                self._by_first_warp(op)
            elif has_recipe(op, self.team.plan.narrow):
                self.put_off(op)
            elif op.name == "scan":
                folder = StripFolder(self.team, op, self.flat(op.identities))
                self.scan(op, folder, min(max(PIECES_PER_SCAN // self.team.size, 1), STRIPS_PER_BATCH))
            else:
                self.bind(op.results, [[x] for x in self._to_scalars(op)])

    def rebuild_nested(self, body: Body) -> Body:
        if body is not self.row_loop:
            return super().rebuild_nested(body)
        # A row is stored before the test that ends the loop over rows, which is the last branch.
        test = max(i for i, op in enumerate(body.ops) if op.is_control_flow)
        with self.builder.nested(*self._declare(body.params)) as copy:
            with self.team.for_each_row():
                self.rebuild(body.ops[:test])
                self.store_results()
            self.rebuild(body.ops[test:])
            copy.results = self.passed_on(body, body.results)
        return copy

    def put_off(self, op: Op) -> None:
        self.recipes.add(op)

    def scanned_batches(self, op: Op, strips_per_batch: int) -> range:
        """Returns the numbers of a scan's batches. In reverse it skips the first, if they are all padding."""
        strips = self.recipes.strips_in(op.sources[0])
        if not op.attrs.get("reverse"):
            return range(-(-strips // strips_per_batch))
        padded = next_power_of_two(strips)
        return range((padded - strips) // strips_per_batch, -(-padded // strips_per_batch))

    def padded(
        self, op: Op, strips: Sequence[Term], items: Iterable[Item], folder: StripFolder
    ) -> list[Item]:
        """Returns pieces of a fold's sources, with the identities past the end of the row."""
        inside = (self.recipes.is_inside(op.sources[0], strip) for strip in strips)
        return [folder.select(*pair, folder.identities) for pair in zip(inside, items, strict=True)]

    def _by_first_warp(self, op: Op) -> None:
        enabled, *others = self.flat(op.operands)
        self.builder.emit_all(
            op.name, (self.team.rank.equals(0) & self.team.term(enabled)).value, *others, **op.attrs
        )

    def _prefetch(self, op: Op) -> None:
        """Each warp asks for an equal part."""
        enabled, source, offset, count = map(self.team.term, self.flat(op.operands))
        part = -(-op.count.bounds.high // (self.team.size * PIECE)) * PIECE
        start = self.team.rank * part
        own = (count - start).minimum(part)
        self.builder.emit_all("prefetch", enabled.value, source.value, (offset + start).value, own.value)

    def _to_scalars(self, op: Op) -> Sequence[Value]:
        """Rebuilds `reduce`, or `any` or `lookup`, which become reductions if they must."""
        if op.name == "reduce":
            return self._reduce(op)
        if op.name == "lookup":
            index = self.team.term(*self.parts(op.index)).cast(I64)
            if element := self.recipes.element(op.source, index):
                return [element]
        result = _as_reduction(op, scratch := Builder(op.where))
        self.rebuild(scratch.body.ops)
        return self.parts(result)

    def _reduce(self, op: Op) -> Sequence[Value]:
        identities, first = self.flat(op.identities), op.sources[0]
        folder = StripFolder(self.team, op, identities)

        def visit(batch: Term, strips: list[Term], known: Known, stack: Sequence[Value]) -> Sequence[Value]:
            padded = self.padded(
                op, strips, zip(*self.recipes.compute(op.sources, strips, known), strict=True), folder
            )
            return folder.push(stack, batch, self.team.in_halves(folder.fold, padded, identities))

        def fold_strips() -> Item:
            empty = [self.team.splat(x, self.team.plan.piece) for x in identities]
            return folder.levels(
                self.each_batch(first, visit, *empty * self.count_batches(first).bit_length())
            )[-1]

        if self.team.plan.in_launches:
            return self.relay.reduce(folder.fold, fold_strips, identities)
        return self.team.reduce(folder.fold, fold_strips(), identities)

    def _fault(self, op: Op) -> None:
        """Adds the row and the element, as lowering would have added the warp and the element."""

        def report(enabled: Value, details: Sequence[Value], element: Value) -> None:
            self.builder.emit_all(
                "fault", enabled, *details, self.team.row.value, element, **op.attrs, is_located=True
            )

        def visit(batch: Term, strips: list[Term], known: Known, _: Sequence[Value]) -> None:
            for strip, enabled, *details in zip(
                strips, *self.recipes.compute(op.operands, strips, known), strict=True
            ):
                inside = self.recipes.is_inside(widest, strip) & self.team.term(enabled)
                report(inside.value, details, self.recipes.indices(self.recipes.start(strip)).value)

        widest = max(op.operands, key=lambda x: x.type.width or 0)
        if self.recipes.is_wide(widest):
            self.each_batch(widest, visit)
            return
        report(self.parts(op.enabled)[0], self.flat(op.details), self._elements_of(widest.type))

    def _elements_of(self, type: Type) -> Value:
        if not type.width:
            return Constant.scalar(-1, I32)
        return self.builder.emit(
            "reshape", self.builder.emit("iota", dtype=I32, width=type.width), shape=type.shape
        )

    def _each(self, op: Op, is_wide: bool) -> None:
        """A wide one is put off, unless it may fault."""

        def compute(batch: Term, strips: list[Term], known: Known, _: Sequence[Value]) -> None:
            self.recipes.compute(op.results, strips, known)

        if not is_wide:
            place = self.team.row.value, self._elements_of(op.enabled.type)
            results = self.builder.emit_all(
                "each", *self.flat(op.operands), *place, **op.attrs, is_located=True
            )
            return self.bind(op.results, [[x] for x in results])
        self.put_off(op)
        if any(inner.name == "fault" for inner in ops_of_elements([op])):
            self.each_batch(op.enabled, compute)

    def store_results(self) -> None:
        """Stores all the results together, since one may take the place of an argument that another needs.

        Each piece of them all is computed before any is stored. What every warp reads needs a barrier.
        """
        if self.may_alias:
            self.team.barrier()
        by_width = defaultdict[int | None, list[Op]](list)
        for op in self.stores:
            by_width[op.payload.type.width].append(op)
        self.stores = []
        for stores in by_width.values():
            if self.recipes.is_wide(stores[0].payload):
                self._store_pieces(stores)
            else:
                for op in stores:
                    self._by_first_warp(op)

    def _store_pieces(self, stores: list[Op]) -> None:
        def store(strips: list[Term], known: Known) -> None:
            computed = [self.recipes.compute([op.enabled, op.payload], strips, known) for op in stores]
            for op, pieces in zip(stores, computed, strict=True):
                for strip, enabled, payload in zip(strips, *pieces, strict=True):
                    window = self.recipes.window(op, self.recipes.start(strip))
                    self.builder.emit_all("store", enabled, *self.parts(op.buffer), *window, payload)

        def visit(batch: Term, strips: list[Term], known: Known, _: Sequence[Value]) -> None:
            step = STRIPS_PER_BATCH if self.team.plan.in_passes else STRIPS_PER_STORE
            for some in (slice(first, first + step) for first in range(0, len(strips), step)):
                store(strips[some], {x: pieces[some] for x, pieces in known.items()})

        self.each_batch(stores[0].payload, visit)


def _as_reduction(op: Op, builder: Builder) -> Value:
    """Writes `any`, or the `lookup` of one element, as an OR over the row."""
    emit = builder.emit

    def union(x: Value) -> Value:
        return emit("reduce", x, Constant.scalar(0, x.type.dtype), fold="or")

    source, dtype = op.operands[0], op.results[0].type.dtype
    bits = (
        emit("cast", source, dtype=U32) if dtype == BOOL else emit("bitcast", source, dtype=unsigned(dtype))
    )
    zero = Constant.scalar(0, bits.type.dtype)
    if op.name == "lookup":
        bits = emit(
            "select", emit("eq", emit("iota", dtype=I32, width=source.type.width), op.index), bits, zero
        )
    return emit("ne", union(bits), zero) if dtype == BOOL else emit("bitcast", union(bits), dtype=dtype)


class _InRegisters(_Spreader):
    """All strips make one batch, and each piece is computed once. A wide vector's parts are its pieces."""

    def _strips(self, vector: Value) -> list[Term]:
        return [*map(self.team.term, range(self.recipes.strips_in(vector)))]

    def count_batches(self, vector: Value) -> int:
        return 1

    def each_batch(self, vector: Value, visit: Visit, *carried: Value) -> Sequence[Value]:
        return visit(self.team.term(0), self._strips(vector), self.copies, carried) or ()

    def parts(self, value: Value) -> Sequence[Value]:
        if not self.recipes.is_wide(value):
            return super().parts(value)
        return self.recipes.compute([value], self._strips(value), self.copies)[0]

    def fresh_parts(self, value: Value) -> Sequence[Value]:
        if not self.recipes.is_wide(value):
            return super().fresh_parts(value)
        return [Value(Type(value.type.dtype, self.team.plan.piece)) for _ in self._strips(value)]

    def put_off(self, op: Op) -> None:
        super().put_off(op)
        if op.name == "load" and (
            self.row_loop or self.recipes.strips_in(op.payload) <= MAX_STRIPS_LOADED_EARLY
        ):
            self.parts(op.results[0])

    def rebuild_control_flow(self, op: Op) -> None:
        # What a nested body computed first would be out of scope for the code after it.
        for inner in Body([op]).walk():
            used = (*inner.operands, *(x for body in inner.bodies for x in body.results))
            self.flat(x for x in used if x in self.recipes.ops)
        super().rebuild_control_flow(op)

    def scan(self, op: Op, folder: StripFolder, strips_per_batch: int) -> None:
        items: list[Item] = [*zip(*map(self.parts, op.sources), strict=True)]
        count, batches = len(items), self.scanned_batches(op, strips_per_batch)
        if folder.is_reversed:
            empty = [self.team.splat(x, self.team.plan.piece) for x in folder.identities]
            items = self.padded(op, self._strips(op.sources[0]), items, folder)
            items = [empty] * (next_power_of_two(count) - count) + items[::-1]
        stack, results = [*folder.identities] * batches[-1].bit_length(), []
        for batch in batches:
            own = items[batch * strips_per_batch :][:strips_per_batch]
            scanned, total = folder.scan(own, self.team.term(batch), stack)
            stack = folder.push(stack, self.team.term(batch), total)
            results += scanned
        self.bind(op.results, zip(*(results[::-1][:count] if folder.is_reversed else results), strict=True))


class _InPasses(_Spreader):
    """Each fold, and the stores, loop over the row and compute what they need from the arguments again.

    A wide vector has no parts. One that a scan or control flow gives is stashed in the lanes' local memory.
    """

    def __init__(self, function: Function, plan: Plan, may_alias: bool) -> None:
        super().__init__(function, plan, may_alias)
        self.flows = function.body.flows()

    def count_batches(self, vector: Value) -> int:
        return max(next_power_of_two(self.recipes.strips_in(vector)) // STRIPS_PER_BATCH, 1)

    def each_batch(self, vector: Value, visit: Visit, *carried: Value) -> Sequence[Value]:
        batches = self.count_batches(vector)

        def iterate(index: Value, *carried: Value) -> Sequence[Value] | None:
            # Strips that lie half a row apart meet first, so the batches go in bit-reversed order.
            batch = self.team.term(index)
            reversed_bits = batch.apply("reverse_bits", batch.cast(U32)) >> (33 - batches.bit_length())
            first = reversed_bits.cast(I64) & (batches - 1)  # The mask tells range analysis the bounds.
            strips = [first + offset for offset in range(0, self.recipes.strips_in(vector), batches)]
            return visit(batch, strips, {}, carried)

        return self.builder.repeat(batches, iterate, *carried)

    def fresh_parts(self, value: Value) -> Sequence[Value]:
        return [] if self.recipes.is_wide(value) else super().fresh_parts(value)

    def _make_stashes(self, vectors: Iterable[Value]) -> None:
        for x in vectors:
            stash = Shared(x.type.dtype, [self.recipes.strips_in(x)], self.builder.where, scope="lane")
            stash.name = x.name
            self.recipes.stashes.setdefault(x, stash)

    def passed_on(self, sender: Op | Body, values: tuple[Value, ...]) -> tuple[Value, ...]:
        by_width = defaultdict[int | None, dict[Value, Value]](dict)
        for value, phi in zip(*self.flows.get(sender, ((), ())), strict=True):
            if self.recipes.is_wide(phi) and value is not phi:
                by_width[phi.type.width][phi] = value
        for assignments in by_width.values():
            self._assign(assignments)
        return self.flat(x for x in values if not self.recipes.is_wide(x))

    def _assign(self, assignments: dict[Value, Value]) -> None:
        def visit(batch: Term, strips: list[Term], known: Known, _: Sequence[Value]) -> None:
            for phi, pieces in zip(
                assignments, self.recipes.compute(assignments.values(), strips, known), strict=True
            ):
                for strip, piece in zip(strips, pieces, strict=True):
                    self.recipes.stash(phi, strip, piece)

        self._make_stashes(assignments)
        self.each_batch(next(iter(assignments)), visit)

    def scan(self, op: Op, folder: StripFolder, strips_per_batch: int) -> None:
        batches = self.scanned_batches(op, strips_per_batch)

        def iterate(index: Value, *stack: Value) -> Sequence[Value]:
            batch = self.team.term(index) + batches.start
            strips = [batch * strips_per_batch + i for i in range(strips_per_batch)]
            if folder.is_reversed:
                strips = [batches.stop * strips_per_batch - 1 - strip for strip in strips]
            items: list[Item] = [*zip(*self.recipes.compute(op.sources, strips, {}), strict=True)]
            items = self.padded(op, strips, items, folder) if folder.is_reversed else items
            scanned, total = folder.scan(items, batch, stack)
            for strip, item in zip(strips, scanned, strict=True):
                for result, piece in zip(op.results, item, strict=True):
                    self.recipes.stash(result, strip, piece)
            return folder.push(stack, batch, total)

        self._make_stashes(op.results)
        self.builder.repeat(len(batches), iterate, *[*folder.identities] * batches[-1].bit_length())
