"""Lowers copies between arrays and tiles: to TMA if possible, or else to cp.async, or to loads and stores."""

from collections.abc import Iterable
from functools import partial

from warpsimd.codegen.lowering.addresses import in_panels, is_tile, panel_gap
from warpsimd.codegen.lowering.alignment import longest_aligned_access
from warpsimd.codegen.lowering.lanes import Lanes
from warpsimd.codegen.lowering.layout import Layout
from warpsimd.codegen.lowering.memory import Addressing
from warpsimd.ir.definitions import Kind, Operands
from warpsimd.ir.dtypes import BOOL
from warpsimd.ir.function import Op
from warpsimd.ir.hardware import AMPERE, HOPPER, PANEL_BYTES, WARP_SIZE, WIDEST_ACCESS
from warpsimd.ir.nodes import Constant, Value
from warpsimd.ir.semantics.memory import Window

MAX_TMA_AXES, MAX_BOX_SIDE = 5, 256
MAX_UNROLLED_ACCESSES = 16  # A copy that takes more accesses than this from each lane becomes a loop.


def _is_inward(copy: Op) -> bool:
    return copy.target is copy.tile


def _geometric_obstacle(op: Op) -> str:
    """Says what in the geometry of a copy rules out TMA, and what to do about it, or returns ""."""
    tile, size = op.tile, op.element_size
    (rows, columns), (row_stride, stride) = op.attrs["shape"], op.attrs["strides"]
    if not 2 <= len(op.attrs["axes"]) <= MAX_TMA_AXES:
        return (
            f"the view has no coordinates: make it by indices and plain slices of up to {MAX_TMA_AXES} axes"
        )
    inner_stride, *outer_strides = op.array_strides
    if not inner_stride.is_always(1) or stride != 1:
        return "the tile and the array are not contiguous along the same axis: transpose one of them"
    if any(x.bounds.multiple * size < WIDEST_ACCESS for x in (op.array, *outer_strides)):
        return f"the array's rows do not start on multiples of {WIDEST_ACCESS} bytes: pad them"
    if op.corner[0].bounds.multiple * size < WIDEST_ACCESS:
        unit = WIDEST_ACCESS // size
        return (
            f"its first column may not be a multiple of {unit}: if it is, write max(k, 0) // {unit} * {unit}"
        )
    tile_alignment = op.tile_offset.bounds.multiple * size
    if tile.swizzled_row:
        starts_pattern = tile_alignment >= 8 * tile.swizzled_row
        is_box = (
            starts_pattern and row_stride * size == tile.swizzled_row and columns * size % PANEL_BYTES == 0
        )
    else:
        is_dense = row_stride == columns <= MAX_BOX_SIDE and columns * size % WIDEST_ACCESS == 0
        is_box = is_dense and tile_alignment >= PANEL_BYTES
    if not (is_tile(tile) and is_box and rows <= MAX_BOX_SIDE):
        return (
            f"the tile is not a dense box of up to {MAX_BOX_SIDE} rows, aligned to {PANEL_BYTES} bytes: "
            "copy whole rows of a buffer from experimental.shared"
        )
    return ""


def by_tma(lanes: Lanes, op: Op, operands: Operands) -> None:
    """Emits one `copy_box` for each panel of a swizzled tile, or a single one for a plain tile."""
    tile, start, size, (rows, columns) = (
        operands.tile,
        operands.tile_offset,
        op.element_size,
        op.attrs["shape"],
    )
    barrier = (operands.barrier, operands.barrier_index) if _is_inward(op) else ()
    first_column, *other_coordinates = operands.corner
    box_width, gap = columns, 0
    if tile.swizzled_row:
        start, box_width = in_panels(lanes, tile, size, start), PANEL_BYTES // size
        gap = panel_gap(tile, size)
    attrs = {name: op.attrs[name] for name in ("dtype", "arrivals", "axes")}
    attrs |= {"shape": (rows, box_width), "is_swizzled": bool(gap)}
    for box in range(columns // box_width):
        tile_offset = lanes.emit("add", start, box * gap)
        corner = lanes.emit("add", first_column, box * box_width), *other_coordinates
        geometry = *corner, *operands.array_sizes, *operands.array_strides
        lanes.builder.emit_all(
            "copy_box", operands.enabled, tile, tile_offset, operands.array, *barrier, *geometry, **attrs
        )


def by_lanes(lanes: Lanes, op: Op, operands: Operands, capability: int) -> None:
    """Has the lanes copy the tile in bands of rows, with the widest accesses that both sides allow."""
    enabled, tile, array, dtype = operands.enabled, operands.tile, operands.array, op.attrs["dtype"]
    (rows, columns), (row_stride, stride), is_inward = op.attrs["shape"], op.attrs["strides"], _is_inward(op)
    scalar, emit_all, zero = Constant.scalar, lanes.builder.emit_all, Constant.scalar(0, dtype)
    tile_rows = scalar(row_stride), scalar(rows)
    tile_window = Window[Value](operands.tile_offset, scalar(stride), scalar(columns), tile_rows)
    array_window = Window.of(operands)
    longest = min(
        longest_aligned_access(tile, dtype, tile_window, columns),
        longest_aligned_access(array, dtype, array_window, columns),
    )

    def has_cp_async(count: int) -> bool:
        return is_inward and capability >= AMPERE and count * dtype.itemsize >= 4

    def copy_band(count: int, height: int, band: Value) -> None:
        layout = Layout.blocked(height * columns, WARP_SIZE, count)
        row = lanes.narrowed("mul", band, scalar(height))
        in_tile = Addressing(lanes, layout, columns, _from_row(lanes, tile_window, row))
        in_array = Addressing(lanes, layout, columns, _from_row(lanes, array_window, row))
        accesses = [
            (in_tile.locate(i, enabled), in_array.locate(i, enabled))
            for i in range(0, layout.registers, count)
        ]
        if has_cp_async(count):
            for (is_live, tile_offset), (inside, offset) in accesses:
                emit_all(
                    "copy_run", is_live, tile, tile_offset, array, offset, inside, dtype=dtype, run=count
                )
            return
        moves = [
            ((inside, array, offset), (is_live, tile, tile_offset))
            if is_inward
            else ((inside, tile, tile_offset), (inside, array, offset))
            for (is_live, tile_offset), (inside, offset) in accesses
        ]
        # All the loads come before the stores, so that they are in flight together.
        loaded = [emit_all("gather", *source, *[zero] * count) for source, _ in moves]
        for (_, target), values in zip(moves, loaded, strict=True):
            emit_all("scatter", *target, *values)

    def copy_all(count: int) -> tuple[()]:
        tallest = max(MAX_UNROLLED_ACCESSES * WARP_SIZE * count // columns, 1)
        height = max(x for x in range(1, tallest + 1) if rows % x == 0)
        lanes.builder.repeat(rows // height, partial(copy_band, count, height))
        return ()

    whole = Addressing(lanes, Layout.blocked(rows * columns, WARP_SIZE, longest), columns, array_window)
    lanes.builder.branch(whole.is_ragged(longest), partial(copy_all, 1), partial(copy_all, longest))
    if has_cp_async(longest):
        emit_all("mbarrier_await_runs", enabled, operands.barrier, operands.barrier_index)


def _from_row(lanes: Lanes, window: Window[Value], row: Value) -> Window[Value]:
    """Returns the part of a window that starts at this row."""
    row_stride, row_count = window.rows
    rows_left = lanes.narrowed("max", lanes.narrowed("sub", row_count, row), Constant.scalar(0))
    offset = lanes.emit("add", window.offset, lanes.narrowed("mul", row, row_stride))
    return window._replace(offset=offset, rows=(row_stride, rows_left))


def _tiles(ops: Iterable[Op]) -> set[Value]:
    return {x for op in ops for x in op.operands if is_tile(x)}


def deferred_by_next_mbarrier(ops: list[Op]) -> set[Op]:
    """Finds each mbarrier's init and barrier that another's follow at once, so that one fence serves all."""
    ordered = [op for op in ops if op.definition.kind not in (Kind.LANEWISE, Kind.CROSS_LANE)]
    runs = (ordered[i : i + 4] for i in range(len(ordered)))
    return {op for run in runs if [x.name for x in run] == ["mbarrier_init", "barrier"] * 2 for op in run[:2]}


class Copies:
    """Chooses how each copy of a kernel is made, and emits the fences and waits that this needs.

    TMA and wgmma reach shared memory through the async proxy, so a fence must separate them from what the
    lanes do to the same tile.
    """

    def __init__(self, lanes: Lanes, ops: list[Op], capability: int, allows_tma: bool) -> None:
        self.lanes, self.capability = lanes, capability
        self.is_fenced = False  # whether the last fence still covers the next copy or wgmma
        copies = [op for op in ops if op.name == "copy"]
        outward = [op for op in copies if not _is_inward(op)]
        written = {op.target for op in ops}
        used_otherwise = {x for op in ops if op not in outward for x in op.operands if x.type.is_buffer}
        self.obstacles: dict[Op, str] = {}  # why each copy is made by lanes, on a card that has TMA
        for op in copies if capability >= HOPPER else ():
            if not allows_tma:
                self.obstacles[op] = (
                    "an array overlaps an output, or has a negative or a huge stride: copy it"
                )
            elif op.array in (used_otherwise if op in outward else written):  # Nothing would order the two.
                self.obstacles[op] = "the kernel also accesses this array in another way: use two arrays"
            elif obstacle := _geometric_obstacle(op):
                self.obstacles[op] = obstacle
        self.by_tma = {op for op in copies if capability >= HOPPER and op not in self.obstacles}
        self.stores_by_tma = not self.by_tma.isdisjoint(outward)
        wgmmas = {op for op in ops if op.name == "mma" and op.attrs["is_wgmma"] and capability == HOPPER}
        in_async_proxy = self.by_tma | wgmmas
        self.only_by_tma = {op for op in self.by_tma if op.is_unclipped.is_always(1)}
        by_lanes = (op for op in ops if op not in self.only_by_tma and op not in wgmmas)
        self.in_both_proxies = _tiles(in_async_proxy) & _tiles(by_lanes)

    def before(self, op: Op) -> None:
        """Notes an op that touches memory or synchronises. Only inward TMA copies leave a fence in force."""
        self.is_fenced &= op in self.only_by_tma and _is_inward(op)

    def fence(self, *buffers: Value) -> None:
        """Orders what lanes have done to these buffers before what TMA or wgmma does to them next."""
        if not (self.is_fenced or self.in_both_proxies.isdisjoint(buffers)):
            self.is_fenced = True
            self.lanes.order("fence.proxy.async.shared::cta")
            self.lanes.effect("sync_warp")

    def copy(self, op: Op, operands: Operands) -> None:
        if op in self.by_tma:
            self.fence(operands.tile)
        is_by_tma = operands.is_unclipped if op in self.by_tma else Constant.scalar(False, BOOL)
        self.lanes.builder.branch(
            is_by_tma,
            partial(by_tma, self.lanes, op, operands),
            partial(by_lanes, self.lanes, op, operands, self.capability),
        )
        self.is_fenced &= op in self.only_by_tma
        if self.stores_by_tma and not _is_inward(op):
            # `copy_wait` counts groups, so every outward copy commits one, even if TMA did not make it.
            self.lanes.order("cp.async.bulk.commit_group")

    def wait(self, pending: int = 0) -> None:
        """Waits until TMA has read the tiles of all this warp's outward copies, except the last `pending`."""
        if self.stores_by_tma:
            self.lanes.order(f"cp.async.bulk.wait_group.read {pending}")
            self.lanes.effect("sync_warp")
