"""The pipeline that loads the operands of the tiled GEMM kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import View
from warpsimd.experimental import copy_async, mbarrier, shared
from warpsimd.kernels.arrays import next_power_of_two
from warpsimd.kernels.gemm.tiles import BlockTile

SWIZZLE_BYTES = 128


class Pipeline:
    """A multistage producer-consumer pipeline: a ring buffer of A and B tiles in shared memory.

    Step i along K uses stage i % stages. Each stage has two mbarriers. `full` completes a phase when the
    producers' copies have landed, and `empty` when every consumer warp has released the stage.
    """

    def __init__(
        self, types: Sequence[Any], tile: BlockTile, producers: int, consumers: int, swizzled: Sequence[bool]
    ) -> None:
        """`types` has the element types of A and B, and `swizzled` says for each whether its buffer is."""
        self.tile, self.producers = tile, producers
        self.buffers = [
            _buffer(T, tile.stages, *shape, is_swizzled)
            for T, shape, is_swizzled in zip(types, tile.stored_shapes, swizzled, strict=True)
        ]
        self.full, self.empty = mbarrier(producers, tile.stages), mbarrier(consumers, tile.stages)

    def produce(self, step: int, a: View, b: View, producer: int = 0) -> None:
        """Waits until the step's stage is free, and starts to copy the tiles at the corners of `a` and `b`.

        Each producer warp calls this with its own number, and copies an equal share of the buffers' rows.
        """
        phase, stage = divmod(step, self.tile.stages)
        self.empty[stage].wait(phase - 1)  # On the first lap this is phase -1, which needs no wait.
        sources = self.tile.transposed_as_stored(a, b)
        for buffer, source, (rows, _) in zip(self.buffers, sources, self.tile.stored_shapes, strict=True):
            share = rows // self.producers
            first = producer * share
            copy_async(buffer[stage, first : first + share], source[first:], self.full[stage])
        self.full[stage].arrive()

    def consume(self, step: int) -> tuple[View, View]:
        """Waits for the step's tiles, and returns A as [rows, depth] and B as [depth, columns]."""
        phase, stage = divmod(step, self.tile.stages)
        self.full[stage].wait(phase)
        a, b = (
            x[stage, :, :columns]
            for x, (_, columns) in zip(self.buffers, self.tile.stored_shapes, strict=True)
        )
        return self.tile.transposed_as_stored(a, b)

    def release(self, step: int) -> None:
        """Tells the producers that this warp has finished reading the step's tiles."""
        self.empty[step % self.tile.stages].arrive()


def _buffer(T: Any, stages: int, rows: int, columns: int, is_swizzled: bool) -> View:
    """A swizzled buffer is filled in whole panels, and its rows have room for a power of two of them."""
    if not is_swizzled:
        return shared(T, (stages, rows, columns))
    panel = SWIZZLE_BYTES // np.dtype(T).itemsize
    filled = ws.cdiv(columns, panel) * panel
    return shared(T, (stages, rows, next_power_of_two(filled)), SWIZZLE_BYTES)[:, :, :filled]
