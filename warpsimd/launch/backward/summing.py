"""The kernel around a derived function whose last results are added up, as each warp steps along an axis."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from warpsimd.ir.function import Function
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.ir.nodes import Constant, Value
from warpsimd.language.operands import lanewise, wrap
from warpsimd.language.tracing import repeat
from warpsimd.launch.axes import Axes
from warpsimd.launch.pieces import Piece
from warpsimd.launch.rows import Repeats, RowFunction


class SummingFunction(RowFunction):
    """The outputs of its last `sums` results have an element for each slot of the call's `Loop`."""

    def __init__(self, function: Function, like: RowFunction, sums: int) -> None:
        super().__init__(function, like.params, True, like.chunk, like.options)
        self.sums = sums

    def _layout_key(self, axes: Axes) -> Hashable:
        return super()._layout_key(axes), axes.looped, _slot_unit(axes)

    def _visit(self, warp: Any, axes: Axes, repeats: Repeats, handles: list[Any]) -> None:
        inputs, outputs = handles[: len(self.params)], handles[len(self.params) :]
        mapped = self._mapped(inputs, repeats)
        sizes, nest = (x._sizes[: len(axes.sizes)] for x in (mapped[0][0], outputs[-1]))
        first, axis, unit = self._piece_of(warp, nest, axes), axes.looped, _slot_unit(axes)
        slots, cut = (nest[axis] // unit * unit).simd_max(unit), _among_cut_axes(axes)

        def piece_at(number: Any) -> Piece:
            piece = Piece(axes, [*first.start], [*first.remaining])
            piece.start[axis] += number * slots
            if cut >= 0:  # The last step may reach past the end of the axis.
                piece.remaining[cut] = (
                    piece.remaining[cut].simd_min(sizes[axis] - piece.start[axis]).simd_max(0)
                )
            return piece

        def step(number: Value, *totals: Value) -> list[Value]:
            piece, following = piece_at(wrap(number)), piece_at(wrap(number) + 1)
            for view, type, repeated in mapped:
                if not axes.piece and axis not in repeated:  # Memory would idle while a row is reduced.
                    following.prefetch(view, type, following.start[axis] < sizes[axis])
            place = piece.positions(sizes, self.draws_by_id) if self.is_numbered else warp
            results = self._inline(piece, [*self._arguments(piece, inputs, repeats), place._value])
            for view, result in zip(outputs[: -self.sums], results, strict=False):
                piece.store(view, result)
            terms = [*map(wrap, results[-self.sums :])]
            terms = [wrap(piece.live_lanes()).select(x, 0) for x in terms] if cut >= 0 else terms
            return [(wrap(total) + x)._value for total, x in zip(totals, terms, strict=True)]

        zeros = [Constant(x, np.zeros((1, x.width or 1), x.dtype)) for x in self.result_types[-self.sums :]]
        steps = lanewise("div_trunc", (sizes[axis] - first.start[axis]).simd_max(1) - 1, slots) + 1
        for view, total in zip(outputs[-self.sums :], repeat(steps._value, step, *zeros), strict=True):
            first.store(view, total)


def _among_cut_axes(axes: Axes) -> int:
    """Which axis of a chunk or a tile the loop goes along. It is negative for none."""
    return axes.looped - (len(axes.sizes) - len(axes.piece))


def _slot_unit(axes: Axes) -> int:
    """A factor of the number of slots, by which the kernel knows that each step keeps its alignment."""
    is_aligned = _among_cut_axes(axes) >= 0 and axes.sizes[axes.looped] % WIDEST_ACCESS == 0
    return WIDEST_ACCESS if is_aligned else 1
