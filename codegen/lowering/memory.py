"""Lowers accesses to memory into per-lane ones, as wide as the layout allows."""

from collections.abc import Iterable, Sequence

from warpsimd.codegen.lowering.lanes import Lanes, Registers
from warpsimd.codegen.lowering.layout import IDLE, Layout
from warpsimd.ir.dtypes import I32, I64, U32, U64
from warpsimd.ir.function import Op
from warpsimd.ir.nodes import ACQUIRING, RELEASING, Constant, Shared, Value
from warpsimd.ir.packing import Packing
from warpsimd.ir.semantics.memory import Window


def _per_lane_op(access: Op) -> str:
    return "scatter" if access.target else "gather"


class Addressing:
    """Computes where in a window the elements of a vector are. With no `columns`, they are one row."""

    def __init__(self, lanes: Lanes, layout: Layout, columns: int | None, window: Window[Value]) -> None:
        self.lanes, self.layout, self.columns = lanes, layout, columns or layout.width
        self.offset, self.stride = window.offset, window.stride
        self.length = self._at_most(window.length, self.columns)
        self.rows: tuple[Value, Value] | None = None
        if window.rows:
            row_stride, row_count = window.rows
            self.rows = row_stride, self._at_most(row_count, layout.width // self.columns)

    def _at_most(self, size: Value, limit: int) -> Value:
        return self.lanes.cast(self.lanes.narrowed("min", size, Constant.scalar(limit)), I32)

    def locate(self, register: int, enabled: Value) -> tuple[Value, Value]:
        """Returns the predicate and the offset with which each lane accesses its element of a register.

        Where it can be, the offset is that of register 0 plus a constant, so that the registers share a base.
        """
        lanes, emit = self.lanes, self.lanes.emit
        axes = self._axes(register)
        if self.layout.shape[0] > 1 and self.layout.shape[1] != self.columns:
            # The flat index of an idle lane may then be that of an element in the next row.
            enabled = emit("and", enabled, lanes.is_live(self.layout, register))
        offset = self.offset
        for index, _, stride, _ in axes:
            offset = emit("add", offset, lanes.narrowed("mul", lanes.cast(index, I64), stride))
        for index, constant, stride, size in axes:
            offset = emit("add", offset, emit("mul", stride, constant))
            enabled = emit("and", emit("lt", emit("add", index, constant), size), enabled)
        return enabled, offset

    def _axes(self, register: int) -> list[tuple[Value, int, Value, Value]]:
        """Returns, for each axis of the window, the lane's index, a constant to add, a stride and a size."""
        lanes, emit, layout, columns = self.lanes, self.lanes.emit, self.layout, self.columns
        element, start = lanes.element(layout, 0), layout.flat(layout.starts[register])
        if not self.rows:
            return [(element, start, self.stride, self.length)]
        if layout.shape[1] == columns:
            (row, column), across, down = (
                layout.starts[register],
                *(lanes.coordinate(layout, i) for i in (1, 0)),
            )
        else:
            offsets = layout.table[0][layout.table[0] != IDLE]
            if (offsets % columns).max() + start % columns >= columns:
                # Adding `start` would take some lanes into the next row, so this register needs its own base.
                element, start = lanes.element(layout, register), 0
            row, column = divmod(start, columns)
            across, down = emit("rem_trunc", element, columns), emit("div_trunc", element, columns)
        return [(across, column, self.stride, self.length), (down, row, *self.rows)]

    def is_ragged(self, count: int) -> Value:
        """Returns whether the window ends inside an access of `count` elements, in any row of this warp.

        Such a window is accessed element by element. Only the last warp along an array's row meets one.
        """
        return _in_any_lane(self.lanes, _has_remainder(self.lanes, self.length, count))


def _has_remainder(lanes: Lanes, number: Value, count: int) -> Value:
    return lanes.emit("ne", lanes.emit("and", number, count - 1), 0)


def _in_any_lane(lanes: Lanes, flag: Value) -> Value:
    return lanes.emit("any", flag) if flag.type.width else flag


def _splits_a_run(lanes: Lanes, enabled: Registers, offset: Value, count: int) -> Value:
    """Returns whether an offset is not aligned after all, or a mask takes only a part of some lane's run."""
    is_split = _has_remainder(lanes, offset, count)
    for register, flag in enumerate(enabled):
        if flag is not (first := enabled[register - register % count]):
            is_split = lanes.emit("or", is_split, lanes.emit("xor", flag, first))
    return _in_any_lane(lanes, is_split)


def access_vector(
    lanes: Lanes,
    layout: Layout,
    op: Op,
    enabled: Registers,
    buffer: Value,
    window: Window[Value],
    payload: Registers,
    count: int,
) -> Registers:
    """Lowers a load or a store of a vector, by `count` elements where it can, and returns what it loads."""
    addressing, name = Addressing(lanes, layout, op.attrs.get("columns"), window), _per_lane_op(op)
    if op.target:
        enabled = [lanes.emit("and", flag, lanes.is_first_copy(layout)) for flag in enabled]
    packing = Packing(lanes.builder.emit, payload[0].type.dtype, count if name == "gather" else 1)

    def access(register: int, values: Registers, **attrs: int) -> tuple[Value, ...]:
        inside, offset = addressing.locate(register, enabled[register])
        return lanes.builder.emit_all(name, inside, buffer, offset, *values, **attrs)

    def one_by_one() -> Registers:
        return packing.pack([x for i, value in enumerate(payload) for x in access(i, [value])])

    def vectorized() -> Registers:
        starts = range(0, len(payload), count)
        return [x for i in starts for x in access(i, packing.pack(payload[i : i + count]), **packing.attrs)]

    is_irregular = lanes.emit(
        "or", addressing.is_ragged(count), _splits_a_run(lanes, enabled, window.offset, count)
    )
    return packing.unpack(lanes.builder.branch(is_irregular, one_by_one, vectorized))


def access_private(
    lanes: Lanes, op: Op, enabled: Value, buffer: Value, slot: Value, payload: Registers
) -> Registers:
    """Lowers a load or a store of one of the vectors that each lane keeps its own registers of in memory."""
    first = lanes.emit("mul", slot, len(payload))
    return [
        loaded
        for i, x in enumerate(map(lanes.broadcast, payload))
        for loaded in lanes.builder.emit_all(
            _per_lane_op(op), enabled, buffer, lanes.emit("add", first, i), x
        )
    ]


def access_scalar(
    lanes: Lanes, op: Op, enabled: Value, buffer: Value, window: Window[Value], payload: Value
) -> Registers:
    """Lowers a load of a scalar, which every lane makes, or a store, which only the first lane makes."""
    enabled = lanes.emit("and", enabled, lanes.emit("lt", 0, window.length))
    if op.target:
        enabled = lanes.emit("and", enabled, lanes.emit("eq", lanes.lane, 0))
    return list(lanes.builder.emit_all(_per_lane_op(op), enabled, buffer, window.offset, payload))


def scatter(lanes: Lanes, by_register: Iterable[Sequence[Value]], unique: bool) -> None:
    """Emits a scatter for each register, given the operands of each.

    Of several lanes that store to one element, the hardware would let any win. So unless the offsets are
    `unique`, only the highest of those lanes stores, and the registers are stored in order.
    """
    for register, (enabled, buffer, offset, *payloads) in enumerate(by_register):
        if not unique:
            key = lanes.broadcast(lanes.cast(offset, U32 if isinstance(buffer, Shared) else U64))
            same_offset = lanes.emit("and", lanes.emit("match_any", key), lanes.emit("bitmask", enabled))
            from_this_lane_up = lanes.emit("shr", lanes.cast(same_offset, U32), lanes.cast(lanes.lane, U32))
            enabled = lanes.emit("eq", from_this_lane_up, 1)
            if register > 0:
                lanes.effect("sync_warp")
        lanes.builder.emit_all("scatter", enabled, buffer, offset, *payloads, unique=True)


def atomic(lanes: Lanes, op: Op, by_register: Iterable[Sequence[Value]]) -> Registers:
    """Emits relaxed atomics between fences. Synchronising the warp extends their order to all its lanes."""
    order, fold = op.attrs["order"], op.attrs["fold"]
    scope = "cta" if isinstance(op.buffer, Shared) else "gpu"
    if order in RELEASING:
        lanes.effect("sync_warp")
        lanes.effect("fence", order="sc" if order == "seq_cst" else "acq_rel", scope=scope)
    results = [lanes.builder.emit("atomic", *operands, fold=fold) for operands in by_register]
    if order in ACQUIRING:
        lanes.effect("fence", order="acq_rel", scope=scope)
        lanes.effect("sync_warp")
    return results


# A buffer, and whether it is written. If the arrays may alias, None stands for all of them.
_Access = tuple[Value | None, bool]


class WarpSyncs:
    """Lanes may diverge, so this synchronises the warp between a write and another access to its buffer."""

    def __init__(self, lanes: Lanes, may_alias: bool) -> None:
        self.lanes = lanes
        self.may_alias = may_alias
        self.pending = frozenset[_Access]()  # the accesses since the warp was last synchronised

    def _accesses(self, op: Op) -> set[_Access]:
        return {
            (None if self.may_alias and not isinstance(x, Shared) else x, x is op.target) for x in op.buffers
        }

    def before(self, op: Op) -> None:
        """Synchronises the warp if `op` conflicts with a pending access."""
        accesses = self._accesses(op)
        if any(
            (x, True) in self.pending or (writes and (x, False) in self.pending) for x, writes in accesses
        ):
            self.lanes.effect("sync_warp")
            self.clear()
        self.pending |= accesses

    def clear(self) -> None:
        self.pending = frozenset()

    def assume(self, ops: Iterable[Op]) -> None:
        """Records that these ops may have run since the warp was last synchronised."""
        self.pending = self.pending.union(*map(self._accesses, ops))
