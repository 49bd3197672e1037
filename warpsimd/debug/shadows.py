"""For each piece of memory, the earlier accesses that a later one must be ordered after."""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum

import numpy as np

from warpsimd.debug.clocks import Agent
from warpsimd.dtypes import Data

# A stamp says who made an access, at what time of theirs, and at which line. 0 is none.
LINE_BITS, TIME_BITS = 11, 24
_WHO = LINE_BITS + TIME_BITS
MOST_LINES, MOST_TIME, MOST_AGENTS = 2**LINE_BITS, 2**TIME_BITS, 2 ** (63 - _WHO)


def stamp(who: Data, time: Data, line: int) -> Data:
    return who << _WHO | time << LINE_BITS | line


def unstamp(stamps: Data) -> tuple[Data, Data, Data]:
    return stamps >> _WHO, stamps >> LINE_BITS & MOST_TIME - 1, stamps & MOST_LINES - 1


class Access(Enum):
    READ = "read"
    WRITE = "write"
    ATOMIC_READ = "atomic read"
    ATOMIC_WRITE = "atomic write"


CONFLICTS = {
    Access.READ: {Access.WRITE, Access.ATOMIC_WRITE},
    Access.WRITE: set(Access),
    Access.ATOMIC_READ: {Access.WRITE},
    Access.ATOMIC_WRITE: {Access.READ, Access.WRITE},
}


class Shadow:
    """It keeps the last write to each cell. Of the other kinds, many may stand side by side.

    With `keeps_all` it has the last of each warp. Otherwise three: the last, one by another warp of its
    block, and one by another block. Those are enough where only barriers order the warps.
    """

    def __init__(self, cells: int, kinds: set[Access], agents: int, keeps_all: bool) -> None:
        self.spare, self.kinds, self.agents, self.keeps_all = cells, kinds, agents, keeps_all
        # By kind, agent and slot, as they are needed. The spare cell stands for those that are not touched.
        self.layers = defaultdict[tuple[Access, Agent, int], Data](lambda: np.zeros(cells + 1, np.int64))

    def rivals(self, kind: Access, cells: Data) -> Iterator[tuple[Access, Data, Data]]:
        """Conflicting accesses: their kind, their places in `cells.flat`, and their stamps."""
        for (other, _, _), layer in self.layers.items():
            if other in CONFLICTS[kind]:
                found = layer.take(cells)
                is_new = found != 0
                is_new[:, 1:] &= found[:, 1:] != found[:, :-1]  # neighbours usually have one stamp
                yield other, (places := np.flatnonzero(is_new)), found.take(places)

    def write(self, cells: Data, mine: Data) -> tuple[Data, Data]:
        """Gives the places that another warp writes at the same time, and its stamps."""
        written = self.layers[Access.WRITE, Agent.WARP, 0]
        for layer in self.layers.values():  # whatever would race with these races with the write
            if layer is not written:
                layer[cells] = 0
        written[cells] = mine
        winners = written.take(cells)
        written[self.spare] = 0
        places = np.flatnonzero((winners != mine) & (cells != self.spare))
        return places, winners.take(places)

    def join(self, kind: Access, agent: Agent, cells: Data, warp: Data, mine: Data) -> None:
        def keep(slot: int, where: Data, stamps: Data) -> None:
            if where.size:
                layer = self.layers[kind, agent, slot]
                layer[where], layer[self.spare] = stamps, 0

        if self.kinds.isdisjoint(CONFLICTS[kind]):
            return
        if self.keeps_all:
            for slot in np.unique(warp).tolist():
                keep(slot, cells[warp == slot], mine[warp == slot])
            return
        displaced = (last := self.layers[kind, agent, 0]).take(cells)
        keep(0, cells, mine)
        winners = last.take(cells) >> _WHO
        for losers in (displaced, mine) if displaced.any() else (mine,):
            if (lost := (losers != 0) & (losers >> _WHO != winners) & (cells != self.spare)).any():
                is_far = (losers >> _WHO) // self.agents != winners // self.agents
                for slot, chosen in enumerate((lost & ~is_far, lost & is_far), 1):
                    keep(slot, cells[chosen], np.broadcast_to(losers, cells.shape)[chosen])
