"""Lowers the ops that put each element in a fixed new place: by renaming, shuffles or shared memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from warpsimd.codegen.lowering.lanes import Lanes, Registers
from warpsimd.codegen.lowering.layout import IDLE, Layout
from warpsimd.ir.dtypes import I32, Data
from warpsimd.ir.nodes import Value


class Move:
    """Finds, for each register and lane of a result, the register and the lane that hold its element."""

    def __init__(self, sources: Sequence[Layout], target: Layout, indices: Data) -> None:
        """`indices` count through the sources laid end to end."""
        self.is_live, self.elements = target.table != IDLE, indices[target.table]
        firsts = np.cumsum([0, *(x.registers for x in sources)])
        holders = np.vstack(
            [x.holders + np.array([first, 0, 0]) for x, first in zip(sources, firsts, strict=False)]
        )
        self.registers, first_lanes, copy_bits = np.moveaxis(holders[self.elements], 2, 0)
        self.own = np.arange(target.lanes)
        self.lanes = first_lanes | (self.own & copy_bits)  # Of several copies, the nearest is taken.

    def _draws(self, register: int) -> Iterator[tuple[int, Data, bool]]:
        """Yields each register that a new one draws on, the lanes that do, and whether any shuffles."""
        live, drawn = self.is_live[register], self.registers[register]
        for source in np.unique(drawn[live]).tolist():
            takers = live & (drawn == source)
            yield source, takers, bool((self.lanes[register] != self.own)[takers].any())

    def count_shuffles(self) -> int:
        return len(
            {
                (source, self.lanes[register].tobytes())
                for register in range(len(self.lanes))
                for source, _, is_shuffled in self._draws(register)
                if is_shuffled
            }
        )

    def by_shuffles(self, lanes: Lanes, pool: Registers) -> Registers:
        """Each register of the result takes at most one shuffle of each one in `pool` that it draws on."""
        results = []
        for register, live in enumerate(self.is_live):
            result = None
            for source, takers, is_shuffled in self._draws(register):
                moved = (
                    _permute(lanes, pool[source], self.lanes[register], live) if is_shuffled else pool[source]
                )
                result = (
                    lanes.emit("select", lanes.constant(takers, live), moved, result) if result else moved
                )
            results.append(result or pool[0])
        return results


def _permute(lanes: Lanes, value: Value, source_lanes: Data, live: Data) -> Value:
    """Shuffles by a table of source lanes, using an XOR or a rotation if the live lanes fit one."""
    own = np.arange(lanes.count)
    if len(distances := np.unique((source_lanes ^ own)[live])) == 1:
        return lanes.shuffle_xor(value, int(distances[0]))
    if len(offsets := np.unique((source_lanes - own)[live] % lanes.count)) == 1:
        return lanes.shuffle(value, lanes.emit("add", lanes.lane, int(offsets[0])))
    return lanes.shuffle(value, lanes.constant(source_lanes.astype(I32), live))
