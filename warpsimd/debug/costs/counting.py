"""Counts what each line of a kernel asks of the hardware, as its per-lane IR runs."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from warpsimd.codegen.lowering.lower import Lowered
from warpsimd.debug.costs.notes import notes_on
from warpsimd.emulator.batches import Observer, only_active
from warpsimd.errors import Where
from warpsimd.ir.definitions import Kind, Use
from warpsimd.ir.dtypes import Data
from warpsimd.ir.function import Function, Op
from warpsimd.ir.hardware import BANK_BYTES, BANKS, SECTOR, WARP_SIZE
from warpsimd.ir.nodes import Shared, is_private
from warpsimd.ir.ops import footprints_of
from warpsimd.ir.prune import prune
from warpsimd.ir.semantics.footprints import Footprint


class Sample(NamedTuple):
    """One access by one warp, which the HTML report draws."""

    title: str
    is_shared: bool
    size: int  # the bytes that each lane moves
    addresses: dict[int, int]  # the first byte of each lane that takes part
    taken: int  # the sectors that it touches, or its passes through shared memory
    fewest: int  # the fewest of those that could have served


@dataclass
class Line:
    """The costs of one source line, summed over all the warps and launches of a kernel.

    Attributes:
        file, line: Where the source line is.
        sectors: The 32-byte sectors of arrays that its accesses touch.
        sectors_needed: The fewest sectors that could hold the same bytes. Coalesced accesses touch no more.
        shared_passes: The passes (wavefronts) that its accesses make through the banks of shared memory.
        bank_conflicts: How many of those passes are beyond the fewest possible.
        shuffles: Its warp shuffles. One of a 64-bit value counts as two.
        idle_lanes: The fraction of lanes, from 0 to 1, that take no part in its accesses to memory. On a line
            with no access, it is the fraction that hold only padding past the end of its vectors, or copies.
        notes: For each way in which it misses the fastest form, the reason and a remedy.
    """

    file: str
    line: int
    sectors: int = 0
    sectors_needed: int = 0
    shared_passes: int = 0
    bank_conflicts: int = 0
    shuffles: int = 0
    idle_lanes: float = 0.0
    _busy: int = field(default=0, repr=False)  # how many of `_lanes` took part
    _lanes: int = field(default=0, repr=False)  # 32 for each access by a warp
    # By title, the most wasteful read and write of each buffer, with its score.
    _samples: dict[str, tuple[float, Sample]] = field(default_factory=dict, repr=False)
    notes: list[str] = field(default_factory=list)

    @property
    def source(self) -> str:
        """The text of the line, without its indentation. It is empty if the file cannot be read."""
        return Where(self.file, self.line).text


def _distinct(keys: Data, inside: Data) -> tuple[Data, Data]:
    """Returns each row of keys sorted, and a mask of the first occurrence of each key that is `inside`."""
    ordered = np.sort(np.where(inside, keys, -1))
    return ordered, np.diff(ordered, prepend=-1) != 0


def sectors(addresses: Data, inside: Data, size: int) -> tuple[Data, Data]:
    """Returns, for each warp's access, the sectors that it touches, and the fewest that could serve."""
    touched, pieces = (_distinct(x, inside)[1].sum(axis=1) for x in (addresses // SECTOR, addresses))
    return touched, -(-pieces * size // SECTOR)


def passes(addresses: Data, inside: Data, size: int, may_merge: bool) -> tuple[Data, Data]:
    """Returns, for each warp's access, its passes through shared memory, and the fewest that it could take.

    A pass serves one word of each bank. Wide accesses go by halves or quarters of the warp. With `may_merge`,
    as for a load, those go two at a time if each lane has the same address as `lane ^ 1`, or if each has the
    same as `lane ^ 2`.
    """
    width = max(size, BANK_BYTES)
    units, parts, lanes = addresses // width, width // BANK_BYTES, np.arange(WARP_SIZE)

    def in_groups(count: int) -> Data:
        """Returns both counts, if the warp is served as this many groups of lanes."""
        ordered, is_first = _distinct(*(x.reshape(-1, WARP_SIZE // count) for x in (units, inside)))
        banks = ordered % (BANKS // parts) + BANKS * np.arange(len(ordered))[:, None]
        depth = (
            np.bincount(banks[is_first], minlength=BANKS * len(ordered)).reshape(-1, count, BANKS).max(axis=2)
        )
        return np.stack([depth.sum(axis=1), (depth > 0).sum(axis=1)])

    counts = in_groups(parts)
    if parts > 1 and may_merge:
        pairs = [(units == units[:, lanes ^ d]) | ~(inside & inside[:, lanes ^ d]) for d in (1, 2)]
        counts = np.where(pairs[0].all(axis=1) | pairs[1].all(axis=1), in_groups(parts // 2), counts)
    return counts[0], counts[1]


class CostCounter(Observer):
    """Runs a lowered kernel, and adds the costs of each op to the `Line` of its source."""

    def __init__(self, function: Function, lowered: Lowered) -> None:
        # The emulator also runs the checks for faults, which the GPU leaves out, and so they cost nothing.
        self.emitted = set(prune(lowered.function.body, drop="fault").walk())
        self.lines: dict[Where, Line] = {}
        elements, slots = Counter[Where](), Counter[Where]()
        for op in prune(function.body, drop="fault").walk():
            self.line(op.where)
        for op in prune(lowered.laid_out.function.body, drop="fault").walk():
            if op.definition.kind is Kind.LANEWISE and (width := op.results[0].type.width):
                elements[op.where] += width
                slots[op.where] += lowered.laid_out.layouts[op.results[0]].table.size
        for where in slots:  # An access on the line replaces this figure.
            self.line(where).idle_lanes = 1 - elements[where] / slots[where]
        for where, note in notes_on(function, lowered):
            self.line(where).notes.append(note)

    def line(self, where: Where) -> Line:
        return self.lines.setdefault(where, Line(*where))

    def run(self, op: Op, operands: list[Any], active: Data) -> tuple[Any, ...]:
        if op.name == "print":
            return ()
        if op in self.emitted and op.definition.is_shuffle:
            words = -(-op.source.type.dtype.itemsize // 4)  # A shuffle instruction moves 32 bits.
            self.line(op.where).shuffles += int(active.sum()) * words
        elif op in self.emitted and op.definition.footprint and not any(map(is_private, op.buffers)):
            for footprint in footprints_of(op.name, only_active(operands, active), op.attrs):
                if op.name != "copy_box":
                    self._count_idle(self.line(op.where), footprint.inside, int(active.sum()))
                if len(footprint.warps):
                    self._count(op, footprint)
        return super().run(op, operands, active)

    def _count_idle(self, line: Line, inside: Data, warps: int) -> None:
        line._busy += int(inside.sum()) * WARP_SIZE // inside.shape[1]  # For a scalar, every lane counts.
        line._lanes += WARP_SIZE * warps
        line.idle_lanes = 1 - line._busy / line._lanes

    def _count(self, op: Op, footprint: Footprint) -> None:
        line, buffer, size = self.line(op.where), getattr(op, footprint.buffer), footprint.size
        is_shared, inside = isinstance(buffer, Shared), footprint.inside
        # A GPU's allocations start on a sector, but of a host array only the alignment to 16 bytes is known.
        base = footprint.memory.elements.ctypes.data
        addresses = (
            footprint.starts % buffer.size if isinstance(buffer, Shared) else footprint.starts + base % 16
        )
        if op.name == "copy_box":  # No lanes take part, and TMA has no bank conflicts.
            if not is_shared:
                touched, needed = sectors(addresses, inside, size)
                line.sectors += int(touched.sum())
                line.sectors_needed += int(needed.sum())
            return
        addresses, inside = (np.broadcast_to(x, (len(x), WARP_SIZE)) for x in (addresses, inside))
        if is_shared:
            taken, fewest = passes(addresses, inside, size, may_merge=op.name == "gather")
            line.shared_passes += int(taken.sum())
            line.bank_conflicts += int((taken - fewest).sum())
        else:
            taken, fewest = sectors(addresses, inside, size)
            line.sectors += int(taken.sum())
            line.sectors_needed += int(fewest.sum())

        title = (
            f"{'Reading' if op.uses[footprint.buffer] is Use.READ else 'Writing'} `{buffer.name or 'shared'}`"
        )
        waste = (
            taken - fewest + inside.mean(axis=1) / 2
        )  # Among equals, the one with the most lanes is shown.
        worst = np.argmax(waste)
        if title not in line._samples or waste[worst] > line._samples[title][0]:
            by_lane = {int(lane): int(addresses[worst, lane]) for lane in np.flatnonzero(inside[worst])}
            line._samples[title] = (
                waste[worst],
                Sample(title, is_shared, size, by_lane, taken[worst], fewest[worst]),
            )
