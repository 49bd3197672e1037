"""Rewrites each op on vectors as ops on their registers.

A vector becomes a list of registers, as its `Layout` says. `RULES` says how each op is lowered, except for
the lanewise ops and the plain effects, which are repeated for each register.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product, zip_longest

from warpsimd.codegen.lowering import cross_lane, fp8, limits, memory, mma
from warpsimd.codegen.lowering.conversions import LaidOut
from warpsimd.codegen.lowering.copies import Copies, deferred_by_next_mbarrier
from warpsimd.codegen.lowering.folds import Folding
from warpsimd.codegen.lowering.lanes import Lanes, Registers
from warpsimd.codegen.lowering.layout import IDLE, Layout
from warpsimd.codegen.lowering.layout_choice import source_indices
from warpsimd.codegen.lowering.moves import Move
from warpsimd.codegen.lowering.options import LoweringOptions
from warpsimd.codegen.lowering.staging import Staging
from warpsimd.errors import CompileError
from warpsimd.ir.builder import Builder
from warpsimd.ir.definitions import Kind
from warpsimd.ir.dtypes import F64, FP8, I32, I64, U32
from warpsimd.ir.function import Body, Op
from warpsimd.ir.hardware import AMPERE, HOPPER, WARP_SIZE
from warpsimd.ir.nodes import ALWAYS, Constant, Grid, Shared, Type, Value, is_private
from warpsimd.ir.ops import OPS
from warpsimd.ir.packing import Packing
from warpsimd.ir.rebuild import Rebuilder
from warpsimd.ir.semantics.memory import Window

MIN_SHARED_DIVISIONS = 4  # From this many dividends in a lane, one reciprocal of their divisor is faster.
STAGING_OVERHEAD = 8  # A trip through shared memory costs its accesses, and as much as this many more.


def _shares_divisors(division: Op, copies: list[tuple[Value, ...]]) -> bool:
    divisors = {divisor for _, divisor in copies}
    is_variable = not any(isinstance(x, Constant) for x in divisors)
    return (
        division.b.type.dtype != F64 and is_variable and len(copies) >= MIN_SHARED_DIVISIONS * len(divisors)
    )


class Lowering(Rebuilder):
    """The parts of a vector are its registers. Each rule returns the registers of each result of its op."""

    def __init__(self, laid_out: LaidOut, options: LoweringOptions) -> None:
        self.function = function = laid_out.function
        super().__init__(Builder(function.where))
        assert function.grid
        self.laid_out, self.layouts, self.capability = laid_out, laid_out.layouts, options.capability
        self.warps_per_block, spare_bytes = limits.block_and_spare_bytes(laid_out)
        self.grid = function.grid if function.grid.warps_per_block else Grid.unknown(1, self.warps_per_block)
        self.lanes = Lanes(self.builder, laid_out.lanes)
        self.syncs = memory.WarpSyncs(self.lanes, options.may_alias)
        ops, allows_tma = list(function.body.walk()), options.allows_tma and not options.may_alias
        self.tile_copies = Copies(self.lanes, ops, options.capability, allows_tma)
        self.staging = Staging(self.lanes, self.grid, spare_bytes)
        self.rearrangements = Counter(op.operands for op in ops if op.definition.rearranges)
        self.flows = function.body.flows()
        # A left factor crosses control flow in pairs, as it would otherwise hold twice the registers.
        phis = {phi for _, receivers in self.flows.values() for phi in receivers}
        self.paired = phis & {op.a for op in ops if op.name == "mma" and op.a.type.width}
        self.deferred = deferred_by_next_mbarrier(ops)
        self.moved: dict[Op, int | None] = {}
        self.place: Sequence[Value] = ()  # Inside an `each`, it has the warp's id and the element's index.
        self.warp_in_block = self.grid.warp_in_block
        if function.depends_on_card or any(op.name == "loop" for op in ops):
            # NVRTC knows that a shuffle's result is uniform, and so that the warp stays converged.
            in_each_lane = self.lanes.broadcast(self.lanes.cast(self.warp_in_block, I32))
            self.warp_in_block = self.lanes.cast(self.lanes.from_first_lane(in_each_lane), I64)
        self.copies[self.grid.warp_in_block] = [self.warp_in_block]

    def lower_independent_warps(self, logical: Grid, rows_per_lane: int) -> None:
        """Packs the warps of the `logical` grid into blocks. Narrow rows may share a hardware warp."""
        emit, (total,), groups = self.lanes.emit, logical.num_blocks, WARP_SIZE // self.lanes.count
        first_of_block = emit("mul", self.grid.block_id[0], self.warps_per_block)
        warp = emit("add", first_of_block, self.warp_in_block)
        first = emit("mul", warp, groups * rows_per_lane)
        warp.name = "warp"

        def copies_for(turn: int) -> dict[Value, Sequence[Value]]:
            # Inside the grid the index fits 32 bits, and these casts tell range analysis so.
            index = emit("add", self.lanes.cast(first, U32), turn * groups)
            if groups > 1:
                group = emit("shr", self.lanes.lane_in_warp, self.lanes.count.bit_length() - 1)
                index = emit("add", index, self.lanes.cast(group, U32))
            if groups > 1 or turn:
                # Spare groups repeat the last row, so that they need no mask and cannot fault on their own.
                index = emit("min", index, self.lanes.cast(emit("sub", total, 1), U32))
            index = self.lanes.cast(index, I64)
            index.name = "row" if groups > 1 else ""
            return {**self.copies, logical.block_id[0]: [index], logical.warp_in_block: [Constant.scalar(0)]}

        def inside_grid() -> tuple[()]:
            # A lane's rows take turns at each op, so that all their loads come first.
            for op, copies in product(self.function.body.ops, map(copies_for, range(rows_per_lane))):
                self.copies = copies
                self.rebuild([op])
            self.builder.where = self.function.where
            return ()

        self.builder.branch(emit("lt", first, total), inside_grid, lambda: ())

    # Values and their registers

    def parts(self, value: Value) -> Registers:
        registers = self._registers(value)
        return list(map(self.lanes.broadcast, registers)) if value.type.width else registers

    def fresh_parts(self, value: Value) -> Sequence[Value]:
        if value.type.width is None:
            width = WARP_SIZE if self._scalars_vary else None
            return [Value(Type(value.type.dtype, width), bounds=value.bounds)]
        if value in self.paired:
            return [Value(Type(U32, WARP_SIZE)) for _ in self.layouts[value].starts[::2]]
        return [Value(Type(value.type.dtype, WARP_SIZE)) for _ in self.layouts[value].starts]

    def passed_on(self, sender: Op | Body, values: tuple[Value, ...]) -> tuple[Value, ...]:
        is_condition = isinstance(sender, Op) and sender.name == "if"
        receivers = self.flows[sender][1] if sender in self.flows else ()
        parts: Registers = []
        for value, phi in zip_longest(values, receivers[: len(values)]):
            parts += mma.packed(self.lanes, self.parts(value)) if phi in self.paired else self.parts(value)
        return tuple(map(self.lanes.broadcast, parts) if self._scalars_vary and not is_condition else parts)

    @property
    def _scalars_vary(self) -> bool:
        """Whether a scalar belongs to one of the rows that share a warp, or to one element."""
        return self.lanes.count < WARP_SIZE or bool(self.place)

    def _layout_of(self, op: Op) -> Layout | None:
        """Returns the layout that an op's vectors share, or None if it has only scalars."""
        return next((self.layouts[x] for x in op.operands + op.results if x.type.width), None)

    def _scalar(self, value: Value) -> Value:
        """Returns what a scalar or a buffer has become, which may differ by lane."""
        return self.copies.get(value, [value])[0]

    def _registers(self, value: Value, layout: Layout | None = None) -> Registers:
        """Returns the registers of a value. A scalar is repeated for each register of `layout`."""
        if value.type.width is None:
            return [self._scalar(value)] * (layout.registers if layout else 1)
        if value in self.paired:
            return Packing(self.builder.emit, value.type.dtype, 2).unpack(self.copies[value])
        if not isinstance(value, Constant):
            return list(self.copies[value])
        return [self.lanes.constant(value.data[0, row], row != IDLE) for row in self.layouts[value].table]

    def _by_register(self, op: Op) -> list[tuple[Value, ...]]:
        """Returns the operands of each copy of an op that is repeated for every register."""
        layout = self._layout_of(op)
        return list(zip(*(self._registers(operand, layout) for operand in op.operands), strict=True))

    def _predicated(self, op: Op) -> list[tuple[Value, ...]]:
        """Returns the operands that `_by_register` does, with `enabled` turned off in idle lanes."""
        lanes, copies = self.lanes, self._by_register(op)
        if layout := self._layout_of(op):
            live = [lanes.broadcast(lanes.is_live(layout, i)) for i in range(len(copies))]
        else:  # One lane makes a scalar atomic for the whole warp.
            live = [lanes.emit("eq", lanes.lane, 0) if op.name == "atomic" else ALWAYS]
        return [
            (lanes.emit("and", enabled, is_live), *others)
            for (enabled, *others), is_live in zip(copies, live, strict=True)
        ]

    # The walk over the function

    def rebuild_control_flow(self, op: Op) -> None:
        if op.name == "loop":  # An iteration follows the accesses of the one before it.
            self.syncs.assume(op.bodies[0].walk())
        elif op.name == "exit" and op.attrs["label"] is None:
            self.tile_copies.wait()
        super().rebuild_control_flow(op)
        self.syncs.assume(Body([op]).walk())
        self.tile_copies.before(op)

    def rebuild_nested(self, body: Body) -> Body:
        pending_before, self.tile_copies.is_fenced = self.syncs.pending, False
        self.staging.last = None
        copy = super().rebuild_nested(body)
        self.syncs.pending, self.staging.last = pending_before, None
        return copy

    def rebuild_op(self, op: Op) -> Sequence[Sequence[Value]]:
        definition = op.definition
        if definition.kind in (Kind.READ, Kind.EFFECT) and op.name != "fault":
            self.tile_copies.before(op)
        if definition.buffers and not any(map(is_private, op.buffers)):
            self.syncs.before(op)
        if op.name in RULES:
            return RULES[op.name](self, op)
        return self._lanewise(op) if definition.kind is Kind.LANEWISE else self._effect(op)

    # Lanewise ops and effects

    def _lanewise(self, op: Op) -> list[Registers]:
        copies = self._by_register(op)
        name = "div_shared" if op.name == "div" and _shares_divisors(op, copies) else op.name
        return [[self.lanes.narrowed(name, *operands, **op.attrs) for operands in copies]]

    def _cast(self, op: Op) -> list[Registers]:
        has_fp8 = op.a.type.dtype in FP8 or op.attrs["dtype"] in FP8
        paired = has_fp8 and fp8.cast_in_pairs(self.lanes, self._registers(op.a), op.attrs["dtype"])
        return [paired] if paired else self._lanewise(op)

    def _splat(self, op: Op) -> list[Registers]:
        return [self._registers(op.a, self._layout_of(op))]

    def _effect(self, op: Op) -> Sequence[Sequence[Value]]:
        results = [self.builder.emit_all(op.name, *operands, **op.attrs) for operands in self._predicated(op)]
        return list(zip(*results, strict=True))

    def _barrier(self, op: Op) -> Sequence[Sequence[Value]]:
        if op in self.deferred:
            return []
        self.tile_copies.fence(*self.function.shared)
        self.syncs.clear()
        return self._effect(op)

    def _fault(self, op: Op) -> Sequence[Sequence[Value]]:
        """Adds the warp and the element as the user knows them, since lowering moves both."""
        if op.attrs.get("is_located"):
            return self._effect(op)
        copies, warp_id, layout = self._predicated(op), self._warp_id(), self._layout_of(op)
        for register, operands in enumerate(copies):
            element = self.lanes.element(layout, register) if layout else Constant.scalar(-1, I32)
            place = self.place or (warp_id, element)
            self.builder.emit_all("fault", *operands, *place, **op.attrs, is_located=True)
        return []

    def _print(self, op: Op) -> Sequence[Sequence[Value]]:
        lanes, layout = self.lanes, self._layout_of(op)
        for enabled, *values in self._predicated(op):
            if layout or self.place:  # A mask makes each lane print.
                enabled = lanes.broadcast(
                    lanes.emit("and", enabled, lanes.is_first_copy(layout)) if layout else enabled
                )
            self.builder.emit_all("print", enabled, *values, **op.attrs)
        return []

    def _each(self, op: Op) -> Sequence[Sequence[Value]]:
        body, layout, results = op.attrs["body"], self.layouts[op.enabled], []
        for inner in body.walk():  # The lanes cannot synchronise once they have parted.
            self.syncs.before(inner)

        def inline() -> Sequence[Value]:
            self.rebuild(body.ops)
            return self.passed_on(body, body.results)

        def skip() -> Sequence[Value]:
            return self.passed_on(body, tuple(Constant.scalar(0, x.type.dtype) for x in body.results))

        for register, (enabled, *inputs) in enumerate(self._predicated(op)):
            inputs += (
                () if op.attrs.get("is_located") else (self._warp_id(), self.lanes.element(layout, register))
            )
            self.bind(body.params, [[x] for x in inputs[:-2]])
            self.place, self.builder.where = inputs[-2:], op.where
            results.append(self.builder.branch(enabled, inline, skip))
        self.place = ()
        return list(zip(*results, strict=True))

    def _warp_id(self) -> Value:
        emit, grid = self.lanes.emit, self.function.grid
        assert grid
        block: Value = Constant.scalar(0)
        for index, count in reversed([*zip(self.flat(grid.block_id), grid.num_blocks, strict=True)]):
            block = emit("add", emit("mul", block, count), index)
        return emit("add", emit("mul", block, grid.warps_per_block or 1), self._scalar(grid.warp_in_block))

    # Memory

    def _load_or_store(self, op: Op) -> list[Registers]:
        layout, buffer, (offset, stride, length, rows) = (
            self._layout_of(op),
            self._scalar(op.buffer),
            op.window,
        )
        enabled, payload = self._registers(op.enabled, layout), self._registers(op.payload, layout)
        window = Window(self._scalar(offset), self._scalar(stride), self._scalar(length), self.flat(rows))
        if layout is None:
            loaded = memory.access_scalar(self.lanes, op, enabled[0], buffer, window, payload[0])
        elif is_private(buffer):
            # Only now is it known how many registers each of its slots takes.
            if op.buffer not in self.copies:
                size = [op.buffer.shape[0] * layout.registers]
                self.bind([op.buffer], [[Shared(buffer.type.dtype, size, op.where, scope="lane")]])
            loaded = memory.access_private(
                self.lanes, op, enabled[0], self._scalar(op.buffer), window.offset, payload
            )
        else:
            count = min(layout.run, self.laid_out.accesses.length(self.laid_out.originals[op]))
            loaded = memory.access_vector(self.lanes, layout, op, enabled, buffer, window, payload, count)
        return [loaded] if op.results else []

    def _prefetch(self, op: Op) -> Sequence[Sequence[Value]]:
        return self._effect(replace(op, attrs={"lanes": self.lanes.count}))

    def _scatter(self, op: Op) -> list[Registers]:
        memory.scatter(self.lanes, self._predicated(op), op.attrs["unique"])
        return []

    def _atomic(self, op: Op) -> list[Registers]:
        old = memory.atomic(self.lanes, op, self._predicated(op))
        return [old if op.results[0].type.width else [self.lanes.from_first_lane(old[0])]]

    # Tiles and tensor cores

    def _mbarrier_init(self, op: Op) -> list[Registers]:
        self.builder.emit_all(op.name, *self.flat(op.operands), **op.attrs, is_fenced=op not in self.deferred)
        return []

    def _copy(self, op: Op) -> list[Registers]:
        self.tile_copies.copy(op, op.bind(self.flat(op.operands)))
        return []

    def _copy_wait(self, op: Op) -> list[Registers]:
        self.tile_copies.wait(op.attrs["pending"])
        return []

    def _mma(self, op: Op) -> list[Registers]:
        if op.attrs["dtype"] in FP8 and self.capability != HOPPER:  # No other instruction has its rounding.
            raise CompileError(
                f"a product of fp8 needs sm_{HOPPER}, not sm_{self.capability}: convert it to f16 first",
                op.where,
            )
        if self.capability < AMPERE:
            raise CompileError(f"the tensor cores need sm_80 or later, not sm_{self.capability}", op.where)
        # Without wgmma, each warp of the group multiplies its own rows.
        multiply = mma.in_f64 if op.attrs["dtype"] == F64 else mma.by_one_warp
        if op.attrs["is_wgmma"] and self.capability == HOPPER:
            multiply = mma.by_warpgroup
            self.tile_copies.fence(op.a, op.b)
        operands = op.bind([self.parts(x) if x.type.width else self._scalar(x) for x in op.operands])
        return [multiply(self.lanes, op, operands)]

    def _wgmma_wait(self, op: Op) -> Sequence[Sequence[Value]]:
        accumulator = self.flat(op.accumulator)
        if self.capability == HOPPER:  # Other cards have no wgmma, so there is nothing to wait for.
            accumulator = self.builder.emit_all(op.name, self._scalar(op.enabled), *accumulator, **op.attrs)
        return [accumulator] if op.results else []

    def _donate_registers(self, op: Op) -> Sequence[Sequence[Value]]:
        limits.require_reached_once(op, self.function.body)
        return self._effect(op) if self.capability == HOPPER else []

    # Ops across lanes

    def _iota(self, op: Op) -> list[Registers]:
        lanes, layout = self.lanes, self.layouts[op.results[0]]
        return [[lanes.cast(lanes.element(layout, i), op.attrs["dtype"]) for i in range(layout.registers)]]

    def _rearrange(self, op: Op) -> list[Registers]:
        sources, target = [self.layouts[x] for x in op.operands], self.layouts[op.results[0]]
        pool = [register for x in op.operands for register in self._registers(x)]
        if op.name == "reshape":
            return [pool]
        move, uses = Move(sources, target, source_indices(op)), self.rearrangements[op.operands]
        shuffles = move.count_shuffles()
        if shuffles > len(pool) / uses + target.registers + STAGING_OVERHEAD:
            columns = op.operands[0].type.columns or WARP_SIZE
            if moved := self.staging.move(sources, pool, columns, move):
                self.moved[op] = None
                return [moved]
        if shuffles:
            self.moved[op] = shuffles
        return [move.by_shuffles(self.lanes, pool)]

    def _folding(self, op: Op) -> tuple[Folding, list[Registers]]:
        axis, identities = op.attrs.get("axis", 1), self.flat(op.identities)
        folding = Folding(self.lanes, self.layouts[op.sources[0]], axis, op.attrs["fold"], identities)
        return folding, [*map(self._registers, op.sources)]

    def _reduce(self, op: Op) -> list[Registers]:
        folding, fields = self._folding(op)
        if op.results[0].type.width:
            return folding.reduce(fields, bool(op.attrs.get("repeats")))
        return [[total] for total in folding.reduce_to_scalars(fields)]

    def _scan(self, op: Op) -> list[Registers]:
        folding, fields = self._folding(op)
        return folding.scan(fields, bool(op.attrs.get("exclusive")))

    def _placed(self, vector: Value) -> tuple[Layout, Registers]:
        return self.layouts[vector], self._registers(vector)

    def _any(self, op: Op) -> list[Registers]:
        return [[cross_lane.vote(self.lanes, *self._placed(op.mask))]]

    def _bitmask(self, op: Op) -> list[Registers]:
        return [[cross_lane.bitmask(self.lanes, *self._placed(op.mask))]]

    def _match_any(self, op: Op) -> list[Registers]:
        return [[cross_lane.match_any(self.lanes, *self._placed(op.source))]]

    def _rank(self, op: Op) -> list[Registers]:
        return [cross_lane.rank(self.lanes, *self._placed(op.mask))[0]]

    def _compress(self, op: Op) -> list[Registers]:
        return [self.staging.compress(*self._placed(op.source), self._registers(op.mask))]

    def _lookup(self, op: Op) -> list[Registers]:
        source, indices, is_uniform = (
            self._placed(op.source),
            self._registers(op.index),
            not op.index.type.width,
        )
        if limits.stages_lookup(self.laid_out, op):
            return [self.staging.lookup(*source, self.layouts[op.index], indices)]
        return [[cross_lane.lookup(self.lanes, *source, index, is_uniform) for index in indices]]


RULES: dict[str, Callable[[Lowering, Op], Sequence[Sequence[Value]]]] = {
    "cast": Lowering._cast,
    "splat": Lowering._splat,
    "random": Lowering._lanewise,  # `expand_draws` then replaces it.
    "barrier": Lowering._barrier,
    "fault": Lowering._fault,
    "print": Lowering._print,
    "each": Lowering._each,
    "load": Lowering._load_or_store,
    "store": Lowering._load_or_store,
    "prefetch": Lowering._prefetch,
    "scatter": Lowering._scatter,
    "atomic": Lowering._atomic,
    "mbarrier_init": Lowering._mbarrier_init,
    "copy": Lowering._copy,
    "copy_wait": Lowering._copy_wait,
    "mma": Lowering._mma,
    "wgmma_wait": Lowering._wgmma_wait,
    "donate_registers": Lowering._donate_registers,
    "iota": Lowering._iota,
    **{name: Lowering._rearrange for name, definition in OPS.items() if definition.rearranges},
    "scan": Lowering._scan,
    "any": Lowering._any,
    "reduce": Lowering._reduce,
    "bitmask": Lowering._bitmask,
    "match_any": Lowering._match_any,
    "rank": Lowering._rank,
    "compress": Lowering._compress,
    "lookup": Lowering._lookup,
}
