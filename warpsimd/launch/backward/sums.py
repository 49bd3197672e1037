"""Adds up the gradient of a broadcast argument, in an order that depends only on the shapes.

The derived kernel steps along one of the broadcast axes, and leaves partial sums. A short pass adds those.
"""

import math
from functools import partial
from typing import Any

from warpsimd.derivatives.gradients import gradient_dtype
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.ir.nodes import Type, Value
from warpsimd.language.grid import warp_id
from warpsimd.language.operands import class_of, lanewise, wrap
from warpsimd.language.scalars import i64
from warpsimd.language.tracing import branch, repeat
from warpsimd.language.untyped import cdiv
from warpsimd.language.views import View
from warpsimd.launch.annotations import Const
from warpsimd.launch.axes import Loop
from warpsimd.launch.kernel import kernel
from warpsimd.runtime.arrays import Array, device_of, empty

# A call keeps about this many elements side by side, and takes the rest in steps. That makes whole waves on
# an H100, whether a multiprocessor holds two or three rows of 4096.
PARALLEL_ELEMENTS = 132 * 6 * 4096
# With few steps the partial sums are large. A call too small to fill the GPU takes fewer, as it waits
# for each.
FEW_STEPS, FEWEST_STEPS = 8, 4
# In the short pass a warp adds up to MOST_TILES tiles, of one of these numbers of terms and of sums.
TILES, MOST_TILES, FEW_TILES = [(4, 256), (32, 32), (128, 8), (1024, 1)], 8, 2


def loop_for(shape: tuple[int, ...], summed: list[int], elements: int) -> Loop:
    """Chooses the outermost of the summed axes that is long enough, or else the longest."""
    steps = max(
        cdiv(elements, PARALLEL_ELEMENTS), FEW_STEPS if elements > PARALLEL_ELEMENTS else FEWEST_STEPS
    )
    axis = max(summed, key=lambda axis: min(shape[axis], steps))
    slots = cdiv(shape[axis], steps)
    # Many slots are rounded down, so that each step keeps the alignment of the first.
    return Loop(axis, slots - slots % WIDEST_ACCESS if slots > 4 * WIDEST_ACCESS else slots)


class PartialSums:
    """The arrays to which the derived kernel gives the partial sums of some row-major `gradients`.

    `shape` is that of the call, with the row's axes, and all are summed along the same axes. `innermost` is
    the axis along which lanes will lie.
    """

    def __init__(
        self, gradients: list[Any], shape: tuple[int, ...], summed: list[int], loop: Loop, innermost: int
    ) -> None:
        sizes = [loop.slots if axis == loop.axis else size for axis, size in enumerate(shape)]
        kept = [axis for axis in range(len(shape)) if axis not in summed]
        terms, sums = (math.prod(sizes[axis] for axis in axes) for axes in (summed, kept))
        self.totals = [x.reshape(1, sums) for x in gradients]
        if terms == 1:
            self.matrices = self.totals
        else:
            self.matrices = (
                [x.T for x in self._new(sums, terms)] if innermost in summed else self._new(terms, sums)
            )
        order = kept + summed if innermost in summed else summed + kept
        strides = tuple(math.prod(sizes[x] for x in order[order.index(i) + 1 :]) for i in range(len(shape)))
        self.arrays = [
            Array.of(x, "partial sums")._replace(shape=(*sizes,), strides=strides) for x in self.matrices
        ]

    def _new(self, *shape: int) -> list[Any]:
        return [empty(shape, gradient_dtype(x.dtype), device_of(x, "vjp")) for x in self.totals]

    def add_up(self) -> None:
        """Fills the gradients. If one pass is not enough, each takes few tiles, so as to have more warps."""
        matrices = self.matrices
        while matrices is not self.totals and self.totals[0].size:
            terms, sums = matrices[0].shape
            tiles = TILES if sums < TILES[-2][1] // 2 else TILES[:-1]
            tile = next((x for x in tiles if terms <= x[0] * MOST_TILES), tiles[-1])
            count = MOST_TILES if terms <= tile[0] * MOST_TILES else FEW_TILES
            left = max(cdiv(terms, tile[0] * count), 1)
            targets = self.totals if left == 1 else self._new(left, sums)
            _add_terms[left * cdiv(sums, tile[1]) * len(targets)](tile, count, *matrices, *targets)
            matrices = targets


@kernel(dependent=True)
def _add_terms(tile: Const[tuple[int, int]], most: int, *views: View) -> None:
    """`views` has some matrices, and then a target for each. The warps take them in turn."""
    count = len(views) // 2
    warp, turn = _divided(i64(warp_id()), count)
    for i, pair in enumerate(zip(views[:count], views[count:], strict=True)):
        branch((turn == i)._value, partial(_add_tiles, tile, most, warp, *pair), lambda: ())


def _divided(number: Any, divisor: Any) -> list[Any]:
    return [lanewise(name, number, divisor) for name in ("div_trunc", "rem_trunc")]


def _add_tiles(tile: tuple[int, int], most: int, warp: Any, matrix: View, target: View) -> tuple[()]:
    """Adds up `most` tiles of some columns, and stores the sums in a row of `target`."""
    (rows, columns), V = tile, class_of(Type.of(matrix._element, tile))
    row, column = _divided(warp, i64(cdiv(matrix.shape[1], columns)).simd_max(1))
    part = matrix[row * most * rows :, column * columns :]

    def add_tile(number: Value, total: Value) -> list[Value]:
        return [(wrap(total) + V.load(part[wrap(number) * rows :]))._value]

    count = i64(cdiv(part.shape[0], rows)).simd_max(1).simd_min(most)
    (total,) = repeat(count._value, add_tile, V.splat(0)._value)
    wrap(total).reduce_sum(axis=0).cast(target.dtype).store(target[row, column * columns :])
    return ()
