"""The pipeline that loads the operands of the tiled GEMM kernels."""

from collections.abc import Sequence
from typing import Any

from warpsimd import View
from warpsimd.kernels.gemm.tiles import BlockTile
from warpsimd.kernels.rings import Ring, Tile


class Pipeline:
    """A ring of A and B tiles, each stored with its contiguous axis last."""

    def __init__(
        self, types: Sequence[Any], tile: BlockTile, producers: int, consumers: int, swizzled: Sequence[bool]
    ) -> None:
        """`types` has the element types of A and B, and `swizzled` says for each whether its buffer is."""
        stored = zip(types, tile.stored_shapes, swizzled, strict=True)
        self.tile = tile
        self.ring = Ring(tile.stages, [Tile(T, *shape, x) for T, shape, x in stored], producers, consumers)

    def produce(self, step: int, a: View, b: View, producer: int = 0) -> None:
        self.ring.produce(step, *self.tile.transposed_as_stored(a, b), producer=producer)

    def consume(self, step: int) -> tuple[View, View]:
        """Waits for the step's tiles, and returns A as [rows, depth] and B as [depth, columns]."""
        return self.tile.transposed_as_stored(*self.ring.consume(step))

    def release(self, step: int) -> None:
        self.ring.release(step)
