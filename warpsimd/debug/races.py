"""Watches a launch on the emulator for accesses that nothing puts in order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from warpsimd.debug import shadows
from warpsimd.debug.clocks import Agent, Agents, Clocks, Release, joined
from warpsimd.debug.shadows import Access, Shadow
from warpsimd.dtypes import Data, unsigned
from warpsimd.emulator import Observer
from warpsimd.errors import Error, KernelFault, Where, describe_warp
from warpsimd.footprints import Footprint, footprints
from warpsimd.ir import Function, Op, Shared, Value
from warpsimd.memory import Memory
from warpsimd.tile_memory import BARRIER_OF_COPY

_ONE_BUFFER = ("load", "store", "gather", "scatter", "atomic")
_REMEDIES = {
    Agent.COPY_IN: "the copy may not have landed: wait for the phase of its mbarrier first",
    Agent.COPY_OUT: "the copy may still be reading the tile: call copy_wait() first",
    Agent.WGMMA: "the tensor cores may still be reading the tile: call wgmma_wait() before letting go of it",
    Agent.LATE_STORE: "an outward copy lands at no set time before the kernel ends",
}


def _accesses(op: Op) -> Iterator[tuple[int, Access, int]]:
    """The place of each buffer among the operands, what is done to it, and the size of its elements."""
    for place in (1,) if op.name in _ONE_BUFFER else (1, 3) if op.name in ("copy", "mma") else ():
        kind = "atomic " * (op.name == "atomic") + ("write" if op.operands[place] is op.target else "read")
        yield (
            place,
            Access(kind),
            op.attrs.get("dtype", op.operands[-1].type.dtype).itemsize // op.attrs.get("per_word", 1),
        )


@dataclass(eq=False)
class _Region:
    """A shared buffer, or arrays that overlap."""

    low: int  # addresses
    high: int
    kinds: set[Access] = field(default_factory=set)
    cell: int = 8  # bytes
    shadow: Shadow | None = None


class RaceFinder(Observer):
    def __init__(self, function: Function, blocks: tuple[int, ...]) -> None:
        assert function.grid
        self.function, self.grid, self.agents = (
            function,
            (blocks, function.grid.warps_per_block),
            Agents(function),
        )
        ops = list(function.body.walk())
        self.accesses = {op: {place: (kind, size) for place, kind, size in _accesses(op)} for op in ops}
        self.lines = list(dict.fromkeys(op.where for op in ops if self.accesses[op]))
        self.line_numbers = {where: number for number, where in enumerate(self.lines)}
        if len(self.lines) > shadows.MOST_LINES or np.prod(blocks) * self.agents.count > shadows.MOST_AGENTS:
            raise Error(f"{function.name} has too many warps, or lines that touch memory, for the sanitizer")
        self.has_orders = any(op.attrs.get("order", "relaxed") != "relaxed" for op in ops)
        self.has_signals = self.has_orders or self.agents.count > self.agents.warps
        self.regions: dict[Value, _Region] = {}
        self.released: dict[Any, Release] = {}  # by the address of an atomic
        self.batch_share = max(self.agents.warps // 4, 1) if function.shared and self.has_signals else 1

    def start_batch(self, warp_ids: Data, values: dict[Any, Any]) -> None:
        self.clocks, self.first_warp = Clocks(self.agents, warp_ids), int(warp_ids[0])
        self.unlanded: dict[tuple[int, int], tuple[int, int, Where]] = {}  # the last copy on each mbarrier
        is_first = not self.first_warp
        fresh = [x for x in values if x.type.is_buffer and (is_first or isinstance(x, Shared))]
        region = None
        for buffer in sorted(fresh, key=lambda x: values[x].elements.ctypes.data):
            low, size = values[buffer].elements.ctypes.data, values[buffer].elements.nbytes
            if not region or low >= region.high:
                region = _Region(low, low + size)
            region.high, self.regions[buffer] = max(region.high, low + size), region
        for op, accesses in self.accesses.items():
            for place, (kind, size) in accesses.items():
                self.regions[op.operands[place]].kinds.add(kind)
                self.regions[op.operands[place]].cell = min(self.regions[op.operands[place]].cell, size)
        for buffer in fresh:
            region = self.regions[buffer]
            if not region.shadow and any(region.kinds & shadows.CONFLICTS[kind] for kind in region.kinds):
                cells, keeps_all = (
                    (region.high - region.low) // region.cell + 1,
                    self.has_signals and isinstance(buffer, Shared),
                )
                region.shadow = Shadow(cells, region.kinds, self.agents.count, keeps_all)

    def barrier(self, active: Data) -> None:
        self.clocks.barrier(np.flatnonzero(active))

    def run(self, op: Op, operands: list[Any], active: Data) -> tuple[Any, ...]:
        if not (
            self.accesses.get(op)
            or op.name in ("mbarrier_arrive", "mbarrier_wait", "copy_wait", "wgmma_wait")
        ):
            return super().run(op, operands, active)
        operands = [operands[0] & active, *operands[1:]]
        if op.name == "atomic":
            return self._atomic(op, operands, active)
        if any(self.regions[op.operands[place]].shadow for place in self.accesses[op]):
            for footprint in footprints(op.name, operands, op.attrs):
                self._access(op, operands, footprint)
        results = super().run(op, operands, active)
        if op.name not in _ONE_BUFFER:
            self._synchronise(op, operands, np.flatnonzero(operands[0]))
        return results

    def end_batch(self) -> None:
        for (block, barrier), (row, phase, where) in self.unlanded.items():
            if self.clocks.known[self.clocks.local_block == block, barrier].max() <= phase:
                message = "the block ends with no warp having waited for this copy, which may land in another's memory"
                raise KernelFault(message, where).at(self.first_warp + row)

    # What puts accesses in order

    def _mbarrier(self, op: Op, operands: list[Any], rows: Data) -> Data:
        place = BARRIER_OF_COPY.start if op.name == "copy" else 1
        index = np.broadcast_to(operands[place + 1], operands[0].shape)[rows, 0]
        return self.agents.barriers[op.operands[place]] + index

    def _synchronise(self, op: Op, operands: list[Any], rows: Data) -> None:
        clocks = self.clocks
        if op.name == "mbarrier_arrive":
            clocks.arrive(rows, self._mbarrier(op, operands, rows), op.attrs["arrivals"])
        elif op.name == "mbarrier_wait":
            barrier = self._mbarrier(op, operands, rows)
            for row in rows[clocks.known[rows, barrier] <= clocks.phase(rows, barrier) - 2][:1]:
                message = (
                    "this wait could return two phases early: it sees only a parity, and nothing tells this "
                    "warp that the phase before the one that it waits for has ended"
                )
                raise KernelFault(message, op.where).at(self.first_warp + row)
            clocks.wait(rows, barrier)
        elif op.name in ("copy_wait", "wgmma_wait"):
            clocks.drain(Agent.COPY_OUT if op.name == "copy_wait" else Agent.WGMMA, rows, op.attrs["pending"])
        elif op.name == "copy" and op.attrs["arrivals"]:
            barriers = self._mbarrier(op, operands, rows)
            for row, barrier, phase in zip(rows, barriers, clocks.phase(rows, barriers), strict=True):
                self.unlanded[clocks.local_block[row], barrier] = row, phase, op.where
        elif op.name == "copy" or op.attrs["together"]:
            clocks.issued[Agent.COPY_OUT if op.name == "copy" else Agent.WGMMA][rows] += 1

    def _atomic(self, op: Op, operands: list[Any], active: Data) -> tuple[Any, ...]:
        """As in C++: an acquire hears of the releases to its element, back to the last plain atomic store."""
        (footprint,), fold, order = (
            footprints(op.name, operands, op.attrs),
            op.attrs["fold"],
            op.attrs["order"],
        )
        (old,), clocks, rows = super().run(op, operands, active), self.clocks, footprint.warps
        acquires = order in ("acquire", "acq_rel", "seq_cst") and fold != "store"
        releases = np.full(old.shape, order in ("release", "acq_rel", "seq_cst") and fold != "load")
        if fold == "cas":
            releases &= old.view(unsigned(old.dtype)) == operands[4].view(unsigned(old.dtype))
        base, have_released = operands[1].elements.ctypes.data, set()
        owner = (
            self.first_warp if isinstance(op.operands[1], Shared) else None
        )  # a later batch reuses addresses
        for place, lane in np.argwhere(footprint.inside).tolist() if self.has_orders else ():
            row, key = rows[place], (owner, base + footprint.starts[place, lane])
            earlier = self.released.pop(key, None) if fold == "store" else self.released.get(key)
            if acquires:
                clocks.hear(row, earlier)
            if np.broadcast_to(releases, (len(active), releases.shape[1]))[row, lane % releases.shape[1]]:
                parents = tuple(filter(None, [joined(clocks.heard.get(row), earlier)]))
                self.released[key] = Release(parents, clocks.block[row], clocks.known[row].copy())
                have_released.add(row)
        self._access(op, operands, footprint)
        clocks.tick(np.array([*have_released], int))
        return (old,)

    # Checking

    def _maker(self, op: Op, operands: list[Any], footprint: Footprint) -> tuple[Agent, Data, Data]:
        """Which agent makes an access for each of its warps, and when."""
        clocks, rows = self.clocks, footprint.warps
        if op.name == "copy" and op.attrs["arrivals"]:
            barrier = self._mbarrier(op, operands, rows)
            return Agent.COPY_IN, barrier, clocks.phase(rows, barrier) + 1
        kind, time = Agent.WARP, clocks.now(rows)
        if op.name == "copy" or op.attrs.get("together"):
            kind = Agent.COPY_OUT if op.name == "copy" else Agent.WGMMA
            kind, time = Agent.LATE_STORE if footprint.writes else kind, clocks.issued[kind][rows] + 1
        return kind, self.agents.number(kind, clocks.warp[rows]), time

    def _access(self, op: Op, operands: list[Any], footprint: Footprint) -> None:
        region, (kind, _) = self.regions[op.operands[footprint.operand]], self.accesses[op][footprint.operand]
        if not ((shadow := region.shadow) and len(rows := footprint.warps)):
            return
        agent, number, time = self._maker(op, operands, footprint)
        if time.max() >= shadows.MOST_TIME:
            raise Error(f"a warp of {self.function.name} synchronises too often for the sanitizer")
        who = self.clocks.block[rows] * self.agents.count + number
        mine = shadows.stamp(who, time, self.line_numbers[op.where])[:, None]
        memory: Memory = operands[footprint.operand]
        first = (
            footprint.starts + (memory.elements.ctypes.data - region.low)
        ) >> region.cell.bit_length() - 1
        for part in range(footprint.size // region.cell):
            cells = (
                first + part
                if footprint.inside.all()
                else np.where(footprint.inside, first + part, shadow.spare)
            )
            for other, places, stamps in shadow.rivals(kind, cells):
                who, time, _ = shadows.unstamp(stamps)
                found = self.clocks.first_unordered(
                    rows[places // cells.shape[1]], *np.divmod(who, self.agents.count), time
                )
                if found is not None:
                    raise self._race(
                        op, memory, footprint, places[found], part * region.cell, other, stamps[found]
                    )
            if kind is not Access.WRITE:
                shadow.join(kind, agent, cells, self.clocks.warp[rows], mine)
                continue
            for place, theirs in zip(*shadow.write(cells, mine), strict=True):
                raise self._race(op, memory, footprint, place, part * region.cell, kind, theirs)

    def _race(
        self, op: Op, memory: Memory, footprint: Footprint, place: int, byte: int, other: Access, theirs: Data
    ) -> KernelFault:
        (row, column), (who, _, line) = divmod(place, footprint.starts.shape[1]), shadows.unstamp(theirs)
        (block, number), mine = divmod(int(who), self.agents.count), footprint.warps[row]
        agent, where = self.agents.kind(number), self.lines[line]
        remedy = _REMEDIES.get(agent) or (
            "put a ws.barrier() between them, or make both atomic"
            if block == self.clocks.block[mine]
            else "blocks run in no set order: give each its own elements, use atomics (with a release and an "
            "acquire to hand over other data), or launch twice"
        )
        maker = describe_warp(block * self.agents.warps + number % self.agents.warps, *self.grid)
        kind, _ = self.accesses[op][footprint.operand]
        element = memory.describe(footprint.starts[row, column] + byte)
        fault = KernelFault(
            f"race on {element}: this {kind.value} is not ordered with a{'n' * other.value.startswith('a')} {other.value}",
            op.where,
        )
        fault.other = where
        fault.details = f"The {other.value} is at {where}{f', in {maker}' * (agent is not Agent.COPY_IN)}\n    {where.text}\n{remedy[0].upper()}{remedy[1:]}."
        return fault.at(self.first_warp + mine, column if footprint.has_lanes else None)
