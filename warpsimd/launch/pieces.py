"""The part of a `jit` or `elementwise` call that one warp takes, as its kernel sees it while tracing."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from warpsimd.ir.dtypes import I32, I64
from warpsimd.ir.nodes import Type, Value
from warpsimd.language.operands import class_of, lanewise, wrap
from warpsimd.language.scalars import i64
from warpsimd.language.tracing import apply, apply_all
from warpsimd.language.untyped import cdiv
from warpsimd.language.views import View
from warpsimd.launch.axes import Axes


class Piece(NamedTuple):
    """A row, a chunk or a tile. `remaining` has what is left, from `start` on, of each axis that is cut."""

    axes: Axes
    start: list[Any]
    remaining: list[Any]

    @classmethod
    def of_warp(cls, warp: Any, sizes: Sequence[Any], axes: Axes, transposes: bool) -> "Piece":
        piece = axes.piece
        rank = len(sizes) - len(piece)
        whole, cut = [*sizes[:rank]], sizes[rank:]
        if axes.holds_a_row:
            index = [*_unravel(warp, whole), i64(0)]
        else:
            index = _unravel(warp, [*whole, *map(cdiv, cut, piece)], transposes)
            index[rank:] = [i * extent for i, extent in zip(index[rank:], piece, strict=True)]
        return cls(
            axes, index, [(size - start).simd_max(0) for size, start in zip(cut, index[rank:], strict=True)]
        )

    def part(self, view: View, type: Type, repeated: tuple[int, ...] = ()) -> View:
        """`repeated` has the axes along which the array is broadcast."""
        strides = [i64(0) if axis in repeated else x for axis, x in enumerate(view._strides)]
        offset = sum((i * stride for i, stride in zip(self.start, strides, strict=False)), i64(0))
        sizes = self.remaining or [*map(i64, type.shape)]
        return view._part(offset, sizes, strides[view.ndim - len(sizes) :])

    def load(self, view: View, type: Type, repeated: tuple[int, ...]) -> Value:
        return _reshaped(_load(self.part(view, type, repeated), self.axes.piece or type.shape), type.shape)

    def store(self, view: View, value: Value) -> None:
        """A gradient is rounded to its array's type only here."""
        x = wrap(_reshaped(value, self.axes.piece or value.type.shape))
        x = x if value.type.dtype == view._element else x.cast(view._element)
        if value.type.width:
            x.store(self.part(view, value.type))
        else:
            self.part(view, value.type)[()] = x

    def prefetch(self, view: View, type: Type, exists: Any) -> None:
        """Sends for a row that will soon be loaded, if it is contiguous."""
        part = self.part(view, type)
        if part.ndim == 1 and part._strides[0]._value.is_always(1):
            count = part._sizes[0]
            apply_all("prefetch", exists._value, part._buffer, part._offset._value, count._value)

    def live_lanes(self) -> Value:
        """The flat mask of the lanes of a chunk or a tile that hold elements."""
        piece, remaining = self.axes.piece, self.remaining
        lanes = class_of(Type(I32, math.prod(piece))).iota()
        limits = [count.simd_min(extent).cast(I32) for count, extent in zip(remaining, piece, strict=True)]
        if len(piece) == 1:
            return (lanes < limits[0])._value
        return ((lanes < limits[0] * piece[1]) & (lanes % piece[1] < limits[1]))._value

    def positions(self, sizes: Sequence[Any], draws: bool) -> Any:
        """The row-major position in the call's result of the row, or of each element."""
        axes, index = self.axes, self.start
        strides, stride = {}, i64(1)
        for axis in reversed(axes.numbering):
            strides[axis], stride = stride, stride * sizes[axis]
        first = sum((i * strides[axis] for axis, i in enumerate(index)), i64(0))
        if not axes.piece:
            return first
        lanes, last = class_of(Type(I32, math.prod(axes.piece))).iota(), len(index) - 1
        if len(axes.piece) == 1:
            return first + lanes.cast(I64) * strides[last]
        rows, columns = axes.piece  # These are powers of two.
        if draws:
            # Lowering can tell which ids are consecutive from broadcasts, but not from shifts and masks.
            down, across = (class_of(Type(I32, x)).iota().cast(I64) for x in axes.piece)
            ids = (first + down * strides[last - 1])[:, None] + across * strides[last]
            return ids.reshape(rows * columns)
        down, across = lanes >> (columns.bit_length() - 1), lanes & (columns - 1)
        return first + down.cast(I64) * strides[last - 1] + across.cast(I64) * strides[last]


def _load(view: View, shape: tuple[int, ...]) -> Value:
    """Loads a value of this shape. Along an axis where the view is broadcast, it loads once and repeats."""
    kept = [axis for axis, stride in enumerate(view._strides) if not stride._value.is_always(0)]
    if len(kept) == len(shape):
        return class_of(Type.of(view._element, shape)).load(view)._value if shape else view[()]._value
    line = view._part(view._offset, [view._sizes[i] for i in kept], [view._strides[i] for i in kept])
    once = _load(line, tuple(shape[i] for i in kept))
    return (
        apply("broadcast", once, shape=shape, axis=1 - kept[0]) if kept else apply("splat", once, shape=shape)
    )


def _reshaped(value: Value, shape: tuple[int, ...]) -> Value:
    return value if value.type.shape == shape else apply("reshape", value, shape=shape)


def _unravel(position: Any, sizes: list[Any], transposes: bool = False) -> list[Any]:
    """Turns a flat row-major position into an index, as `np.unravel_index` does, on traced values."""
    index = []
    for size in reversed(sizes[1:]):
        outer = lanewise("div_trunc", position, size.simd_max(1))
        # A remainder has tight bounds, but with those ptxas gives a transposed tile a fifth more registers.
        index.append(
            position - outer * size if transposes else lanewise("rem_trunc", position, size.simd_max(1))
        )
        position = outer
    return [position, *index[::-1]]
