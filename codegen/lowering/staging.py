"""Moves elements between lanes through shared memory, where shuffles would take many more instructions."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from warpsimd.codegen.lowering import cross_lane
from warpsimd.codegen.lowering.lanes import Lanes, Registers
from warpsimd.codegen.lowering.layout import IDLE, Layout
from warpsimd.codegen.lowering.moves import Move
from warpsimd.ir.dtypes import I32, I64, Data, DType
from warpsimd.ir.hardware import BANK_BYTES, BANKS, WARP_SIZE
from warpsimd.ir.nodes import Constant, Grid, Shared, Value

MAX_PADDING_WORDS = 8  # Up to this many may follow each row, to spread a column over the banks.
Access = tuple[Value, Value]  # a predicate and an index


class _Staged(NamedTuple):
    """Vectors that are in shared memory."""

    registers: Registers
    layouts: Sequence[Layout]
    length: int  # that of the scratch buffer
    positions: Data  # where each element is in it


class Staging:
    """Keeps a scratch buffer for each type of vector, with a part for each group of lanes in the block."""

    def __init__(self, lanes: Lanes, grid: Grid, spare_bytes: int) -> None:
        """`spare_bytes` is what a block can give to the moves that could also be made by shuffles."""
        self.lanes, self.grid, self.spare_bytes = lanes, grid, spare_bytes
        self.groups = WARP_SIZE // lanes.count * (grid.warps_per_block or 1)
        self.buffers: dict[tuple[DType, int], Shared] = {}
        self.last: _Staged | None = None  # The slices of a stencil all read what the first of them wrote.

    def lookup(self, source: Layout, registers: Registers, target: Layout, indices: Registers) -> Registers:
        lanes = self.lanes
        writes = [(lanes.is_live(source, i), lanes.element(source, i)) for i in range(len(registers))]
        self._write(source.width, registers, writes)
        reads = [(lanes.is_live(target, i), x) for i, x in enumerate(indices)]
        return self._read(registers[0].type.dtype, source.width, reads)

    def compress(self, layout: Layout, registers: Registers, flags: Registers) -> Registers:
        lanes, (ranks, total) = self.lanes, cross_lane.rank(self.lanes, layout, flags)
        chosen = [lanes.emit("and", flag, lanes.is_live(layout, i)) for i, flag in enumerate(flags)]
        elements = [lanes.element(layout, i) for i in range(len(flags))]
        reads = [(lanes.emit("lt", element, total), element) for element in elements]
        self._write(layout.width, registers, zip(chosen, ranks, strict=True))
        return self._read(registers[0].type.dtype, layout.width, reads)

    def move(self, sources: Sequence[Layout], pool: Registers, columns: int, move: Move) -> Registers | None:
        """Returns the result of a move from rows of `columns`, or None if shared memory has no room."""
        dtype = pool[0].type.dtype
        if not (self.last and self.last.registers == pool and self.last.layouts == sources):
            firsts = np.cumsum([0, *(x.width for x in sources)])
            written = np.vstack([x.table + first for x, first in zip(sources, firsts, strict=False)])
            is_own = np.vstack([(x.table != IDLE) & (move.own & x.copy_bits == 0) for x in sources])
            tables = np.where(is_own, written, IDLE), np.where(move.is_live, move.elements, IDLE)
            positions = _padded_positions(int(firsts[-1]), columns, dtype, tables)
            length = int(positions[-1]) + 1
            if (dtype, length) not in self.buffers:
                if (size := length * dtype.itemsize * self.groups) > self.spare_bytes:
                    return None
                self.spare_bytes -= size
            self._write(length, pool, self._accesses(positions[written * is_own], is_own))
            self.last = _Staged(pool, sources, length, positions)
        return self._read(
            dtype, self.last.length, self._accesses(self.last.positions[move.elements], move.is_live)
        )

    def _accesses(self, positions: Data, is_live: Data) -> list[Access]:
        """Each index is a value that many registers share, plus a constant."""
        lanes, everywhere, accesses = self.lanes, np.ones(self.lanes.count, bool), []
        for row, live in zip(positions.astype(I32), is_live, strict=True):
            index = lanes.emit("add", lanes.constant(row - row[0], live), int(row[0]))
            accesses.append((lanes.constant(live, everywhere), index))
        return accesses

    def _access(
        self, name: str, length: int, enabled: Value, index: Value, payload: Value
    ) -> tuple[Value, ...]:
        lanes, dtype = self.lanes, payload.type.dtype
        buffer = self.buffers.setdefault(
            (dtype, length), Shared(dtype, [length * self.groups], lanes.builder.where)
        )
        first_lane = lanes.emit("mul", lanes.cast(self.grid.warp_in_block, I32), WARP_SIZE)
        group = lanes.emit(
            "shr", lanes.emit("add", first_lane, lanes.lane_in_warp), lanes.count.bit_length() - 1
        )
        offset = lanes.cast(lanes.emit("add", lanes.emit("mul", group, length), index), I64)
        return lanes.builder.emit_all(name, enabled, buffer, offset, payload)

    def _write(self, length: int, registers: Registers, writes: Iterable[Access]) -> None:
        self.last = None
        self.lanes.effect("sync_warp")
        for write, register in zip(writes, registers, strict=True):
            self._access("scatter", length, *write, register)
        self.lanes.effect("sync_warp")

    def _read(self, dtype: DType, length: int, reads: Iterable[Access]) -> Registers:
        """Lanes that do not read get 0."""
        return [self._access("gather", length, *read, Constant.scalar(0, dtype))[0] for read in reads]


def _padded_positions(width: int, columns: int, dtype: DType, tables: Sequence[Data]) -> Data:
    """Places each element, with the padding after each row that gives these accesses the fewest conflicts."""
    elements, per_word = np.arange(width), max(BANK_BYTES // dtype.itemsize, 1)
    banks = BANKS * BANK_BYTES // (per_word * dtype.itemsize)

    def passes(positions: Data, table: Data) -> int:
        words = np.unique(positions[table[table != IDLE]] // per_word)
        return int(np.bincount(words % banks).max())

    choices = [elements + elements // columns * words * per_word for words in range(MAX_PADDING_WORDS + 1)]
    return min(choices, key=lambda positions: sum(passes(positions, table[0]) for table in tables))
