"""A ring buffer of tiles in shared memory, which producer warps fill while consumer warps read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import warpsimd as ws
from warpsimd import View, u32
from warpsimd.experimental import copy_async, mbarrier, shared
from warpsimd.kernels.arrays import next_power_of_two

SWIZZLE_BYTES = 128


class Tile(NamedTuple):
    T: Any
    rows: int
    columns: int
    is_swizzled: bool = True
    is_padded: bool = False  # Lanes that copy a power of two of panels keep far fewer addresses in registers.


def _buffer(stages: int, T: Any, rows: int, columns: int, is_swizzled: bool, is_padded: bool) -> View:
    """A swizzled buffer is filled in whole panels, and its rows have room for a power of two of them."""
    if not is_swizzled:
        return shared(T, (stages, rows, columns))
    panel = SWIZZLE_BYTES // np.dtype(T).itemsize
    filled = ws.cdiv(columns, panel) * panel
    buffer = shared(T, (stages, rows, next_power_of_two(filled)), SWIZZLE_BYTES)
    return buffer if is_padded else buffer[:, :, :filled]


class Ring:
    """Step i uses stage i % stages of each buffer. Each stage has two mbarriers.

    `full` completes a phase when the producers' copies have landed, and `empty` when every consumer warp has
    released the stage.
    """

    def __init__(self, stages: int, tiles: Sequence[Tile], producers: int, consumers: int) -> None:
        self.stages, self.tiles, self.producers = stages, tiles, producers
        self.buffers = [_buffer(stages, *tile) for tile in tiles]
        self.full, self.empty = mbarrier(producers, self.stages), mbarrier(consumers, self.stages)

    def locate(self, step: int) -> tuple[u32, u32]:
        """Returns the step's phase and its stage. In 64 bits, a division by 3 would stall the products."""
        return divmod(u32(step), self.stages)

    def acquire(self, step: int) -> None:
        """Waits until the step's stage is free."""
        phase, stage = self.locate(step)
        self.empty[stage].wait(phase - 1)  # On the first lap this is phase -1, which needs no wait.

    def fill(self, step: int, *sources: View, producer: int = 0) -> None:
        """Starts to copy the tile at each source's corner. Each producer takes an equal share of rows."""
        _, stage = self.locate(step)
        for buffer, tile, source in zip(self.buffers, self.tiles, sources, strict=True):
            share = tile.rows // self.producers
            first = producer * share
            copy_async(buffer[stage, first : first + share], source[first:], self.full[stage])
        self.full[stage].arrive()

    def produce(self, step: int, *sources: View, producer: int = 0) -> None:
        self.acquire(step)
        self.fill(step, *sources, producer=producer)

    def consume(self, step: int) -> list[View]:
        """Waits for the step's tiles, and returns them."""
        phase, stage = self.locate(step)
        self.full[stage].wait(phase)
        return [x[stage, :, : tile.columns] for x, tile in zip(self.buffers, self.tiles, strict=True)]

    def release(self, step: int) -> None:
        """Tells the producers that this warp has finished reading the step's tiles."""
        self.empty[self.locate(step)[1]].arrive()
