"""The loop nest of a `jit` or `elementwise` call, and the piece of it that each warp takes."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from warpsimd.ir.semantics.values import next_power_of_two
from warpsimd.language.untyped import cdiv
from warpsimd.runtime.arrays import Array

# A chunk is the elements that one warp takes from a long row of an elementwise call. These sizes were
# measured on an H100. All the inputs are in registers at once, so the chunk is smaller if one element of each
# adds up to CROWDED_BYTES or more.
CHUNK, CROWDED_CHUNK, CROWDED_BYTES = 256, 128, 24
SMALLEST_CHUNK = 4

# A chunk of a transposed array would touch a cache line for each element, so a warp takes a tile instead.
# These are its rows and columns. A tile holds more than a chunk, so fewer bytes of inputs crowd it,
# and so do the temporaries of costly math.
TILE, CROWDED_TILE, CROWDED_TILE_BYTES = (32, 32), (16, 16), 16
# Smaller matrices stay in the cache while chunks cross them.
SMALLEST_TILE = 256
# Tiles do not pay if they have more than this many lanes for each element.
MOST_PADDING = 2
# Four draws share a block if one lane makes them. If their ids run across memory, they need a tile too.
# No array is transposed in it, so it is wider than it is high.
DRAWING_TILE, CROWDED_DRAWING_TILE, FEWEST_DRAWING_ROWS = (16, 32), (8, 32), 4


class Loop(NamedTuple):
    """An axis of the call that warps step along, adding up results. Index i goes to the sum i % `slots`."""

    axis: int
    slots: int


class Axes(NamedTuple):
    """The axes that a call loops over, outermost first, with as many as possible merged."""

    order: list[int]  # the call's own axes, in the order that they have in a new output
    sizes: list[int]  # of the merged axes
    groups: list[list[int]]  # for each merged axis, the call's axes that make it up
    # The shape that a warp takes from the last merged axes. It is empty for a `jit` row, and otherwise that
    # of a chunk or a tile.
    piece: tuple[int, ...] = ()
    is_numbered: bool = False  # The function asks for positions, so each group is in row-major order.
    holds_a_row: bool = False  # The piece is a chunk that covers a short last axis, which is then not cut.
    loop: Loop | None = None  # Its axis is merged with no other, and its size here is the number of slots.

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        arrays: Sequence[Array],
        order: list[int],
        is_numbered: bool,
        loop: Loop | None,
    ) -> "Axes":
        """Drops axes of size 1, and merges neighbours that every array steps through as if they were one."""
        sizes: list[int] = []
        groups: list[list[int]] = []
        looped = loop and loop.axis
        for axis in order:
            size = shape[axis]
            if loop and axis == looped:
                # A single slot would leave the lanes of a chunk idle, so it goes first.
                position = 0 if loop.slots == 1 else len(sizes)
                sizes.insert(position, loop.slots)
                groups.insert(position, [axis])
            elif size == 1:
                continue
            elif (
                sizes
                and groups[-1] != [looped]
                and all(x.strides[groups[-1][-1]] == x.strides[axis] * size for x in arrays)
                and (not is_numbered or _are_neighbours(groups[-1][-1], axis, shape))
            ):
                sizes[-1] *= size
                groups[-1].append(axis)
            else:
                sizes.append(size)
                groups.append([axis])
        return cls(order, sizes or [1], groups or [[]], (), is_numbered, loop=loop)

    def merge(self, array: Array) -> Array:
        """Views an array through the merged axes. The axes of its row, if it has any, stay last."""
        rank = len(self.order)
        strides = [array.strides[group[-1]] if group else 0 for group in self.groups]
        sizes = [*self.sizes]
        if self.loop:
            sizes[self.looped] = array.shape[self.loop.axis]
        return array._replace(shape=(*sizes, *array.shape[rank:]), strides=(*strides, *array.strides[rank:]))

    @property
    def looped(self) -> int:
        """The position of the loop's axis among the merged ones."""
        assert self.loop
        return self.groups.index([self.loop.axis])

    def cut(self, inputs: Sequence[Array], outs: Sequence[Array], is_costly: bool, draws: bool) -> "Axes":
        """Chooses the piece of an elementwise call. The axis of a tile's rows moves next to the last.

        `draws` says that the function draws random numbers whose counters follow the elements' ids.
        """
        crowding = sum(x.dtype.itemsize for x in inputs)
        is_crowded = is_costly or crowding >= CROWDED_TILE_BYTES
        tiles = [CROWDED_TILE] if is_crowded else [TILE, CROWDED_TILE]
        choices = [(axis, tiles) for axis in self._transposed_axes([*outs, *inputs])]
        if draws and self._ids_cross_memory:
            tiles = [CROWDED_DRAWING_TILE] if is_crowded else [DRAWING_TILE, CROWDED_DRAWING_TILE]
            choices.append((self.numbering[-1], tiles))
        for axis, tiles in choices:
            if tile := _tile_for(self.sizes[axis], self.sizes[-1], tiles):
                *outer, last = (i for i in range(len(self.sizes)) if i != axis)
                nest = [*outer, axis, last]
                sizes, groups = [self.sizes[i] for i in nest], [self.groups[i] for i in nest]
                return self._replace(sizes=sizes, groups=groups, piece=tile)
        chunk = CROWDED_CHUNK if is_costly or crowding >= CROWDED_BYTES else CHUNK
        return self.in_chunks(chunk)

    def in_chunks(self, most: int) -> "Axes":
        """Short rows get narrow chunks, which are packed several to a warp."""
        if len(self.sizes) == 1:
            return self._replace(piece=(most,))
        chunk = next_power_of_two(min(max(self.sizes[-1], SMALLEST_CHUNK), most))
        return self._replace(piece=(chunk,), holds_a_row=chunk < min(most, CROWDED_CHUNK))

    def _transposed_axes(self, arrays: Sequence[Array]) -> list[int]:
        """The axes along which arrays are contiguous instead of the last, with the most bytes first."""
        weights = Counter[int]()
        if len(self.sizes) > 1 and 0 not in self.sizes:
            for x in arrays:
                *outer, last = (abs(x.strides[group[-1]]) for group in self.groups)
                if last > 1 and 1 in outer:
                    weights[outer.index(1)] += x.dtype.itemsize
        return [axis for axis, _ in weights.most_common()]

    @property
    def _ids_cross_memory(self) -> bool:
        """Whether enough consecutive ids to share a block lie along an axis other than the last."""
        axis = self.numbering[-1]
        return axis != len(self.sizes) - 1 and 0 not in self.sizes and self.sizes[axis] >= FEWEST_DRAWING_ROWS

    @property
    def numbering(self) -> tuple[int, ...]:
        """The merged axes in the order in which positions count them, outermost first, if any are needed."""
        return (*sorted(range(len(self.groups)), key=self.groups.__getitem__),) if self.is_numbered else ()

    @property
    def extents(self) -> list[int]:
        """How far a piece reaches along each merged axis."""
        return [1] * (len(self.sizes) - len(self.piece)) + [*self.piece]

    @property
    def counts(self) -> list[int]:
        """The number of pieces along each merged axis. The warps take them in row-major order."""
        return [-(-size // extent) for size, extent in zip(self.sizes, self.extents, strict=True)]

    def index_of(self, warp: int, lane: int, shape: tuple[int, ...]) -> list[int]:
        """The index, along the call's own axes, of the element in one lane of a warp's piece."""
        corner = np.multiply(np.unravel_index(warp, self.counts), self.extents)
        index = [0] * len(shape)
        for group, position in zip(self.groups, corner + np.unravel_index(lane, self.extents), strict=True):
            for axis in reversed(group):
                position, index[axis] = divmod(int(position), shape[axis])
        return index


def _are_neighbours(outer: int, inner: int, shape: tuple[int, ...]) -> bool:
    return outer < inner and all(size == 1 for size in shape[outer + 1 : inner])


def _tile_for(height: int, width: int, tiles: list[tuple[int, int]]) -> tuple[int, int] | None:
    """The first of these shapes that pays for a matrix of this size, once it is fitted to that, or None."""
    most_rows, most_columns = (next_power_of_two(min(x, math.prod(TILE))) for x in (height, width))
    for rows, columns in tiles:
        area = rows * columns  # What a short side gives up goes to the other.
        if most_rows < rows:
            rows, columns = most_rows, min(area // most_rows, most_columns)
        elif most_columns < columns:
            rows, columns = min(area // most_columns, most_rows), most_columns
        padded = cdiv(height, rows) * rows * cdiv(width, columns) * columns
        if rows * columns >= SMALLEST_TILE and padded <= MOST_PADDING * height * width:
            return rows, columns
    return None


def broadcast_axes(array: Array) -> tuple[int, ...]:
    """The axes, other than the last, along which a merged array repeats itself, as weights do for each row.

    A kernel then loads those elements once. An array's key tells only of the last stride.
    """
    return tuple(
        axis for axis, stride in enumerate(array.strides[:-1]) if stride == 0 and array.shape[axis] > 1
    )
