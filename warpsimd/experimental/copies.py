"""Asynchronous copies between an array and a tile of shared memory, by TMA where that is possible."""

from typing import Any

from warpsimd.errors import CompileError
from warpsimd.experimental.mbarriers import MBarrier
from warpsimd.experimental.tiles import Tile, allocation
from warpsimd.ir.dtypes import BOOL, U8
from warpsimd.ir.nodes import ALWAYS, Value
from warpsimd.language.indices import as_index
from warpsimd.language.operands import constant_int, wrap
from warpsimd.language.tracing import apply_all
from warpsimd.language.views import View

MAX_PENDING = 7


def copy_async(destination: View, source: View, full: MBarrier | None = None) -> None:
    """Starts a copy between a tile of shared memory and the top left corner of a 2-D view of an array.

    Past the end of that view, a copy into the tile fills it with zeros, and a copy out of it drops elements.
    A copy into the tile keeps the current phase of the mbarrier `full` from ending until it has landed. A
    copy out of it takes no mbarrier: call `copy_wait` before writing the tile again.
    """
    is_into_tile = allocation(destination) is not None
    shared_view, array = (destination, source) if is_into_tile else (source, destination)
    tile = Tile.of(shared_view, "one side of a copy")
    if not isinstance(array, View) or allocation(array) or array.ndim != 2:
        raise CompileError(
            "one side of a copy is a tile of shared memory, and the other a 2-D view of an array"
        )
    array._require_type(tile.dtype)
    if is_into_tile != isinstance(full, MBarrier) or not (is_into_tile or full is None):
        raise CompileError("a copy into a tile takes an mbarrier, and a copy out of one takes none")
    if tile.strides[0] < tile.strides[1]:  # Transposing both sides makes the tile row-major.
        tile, array = Tile.of(shared_view.T, "one side of a copy"), array.T
    if not is_into_tile and array._array:
        array._array.require_writable()

    address = [array._offset, array._strides[1], array._sizes[1], array._strides[0], array._sizes[0]]
    axes, corner = _tma_coordinates(array, tile.shape)
    enabled, *barrier = full._operands() if full else [ALWAYS]
    apply_all(
        "copy",
        *(enabled, tile.view._buffer, tile.start(), array._buffer),
        *(x._value for x in address),
        *([_is_unclipped(array, tile.shape)] if axes else []),
        *barrier,
        *corner,
        dtype=U8 if tile.dtype == BOOL else tile.dtype,  # TMA has no bool type, so bools move as bytes.
        shape=tile.shape,
        strides=tile.strides,
        arrivals=full._arrivals if full else None,
        axes=axes,
    )


def _is_unclipped(view: View, shape: tuple[int, int]) -> Value:
    """Returns whether, along each axis, the view is as long as the tile or ends where its array does."""
    corner, result = view._corner, wrap(ALWAYS)
    assert corner
    for axis, size, extent in zip(corner.axes, view._sizes, shape, strict=True):
        if axis.least_length < extent:
            result &= (
                (size >= extent)
                | (size == 0)
                | (size + corner.start(axis.source) == corner.sizes[axis.source])
            )
    return result._value


def _tma_coordinates(view: View, shape: tuple[int, int]) -> tuple[tuple[int, ...], list[Value]]:
    """Returns the order of the array's axes for TMA, and the coordinates, sizes and strides in that order.

    Both results are empty if the view has no coordinates.
    """
    corner = view._corner
    if not corner:
        return (), []
    row_axis, column_axis = (axis.source for axis in corner.axes)
    other_axes = (axis for axis in range(len(corner.sizes)) if axis not in (column_axis, row_axis))
    axes = (column_axis, row_axis, *other_axes)
    is_empty = (view._sizes[0] == 0) | (view._sizes[1] == 0)
    # An empty view is sent past the array's last row, so that TMA clips all of it.
    outside = {row_axis: corner.sizes[row_axis].simd_max(1)}
    numbers = [is_empty.select(outside.get(axis, 0), as_index(corner.start(axis))) for axis in axes]
    numbers += [each[axis] for each in (corner.sizes, corner.strides) for axis in axes]
    return axes, [x._value for x in numbers]


def as_pending(pending: Any) -> int:
    """Checks the `pending` argument of a wait, which PTX takes as an immediate."""
    if not 0 <= (pending := constant_int(pending, "`pending`")) <= MAX_PENDING:
        raise CompileError(f"`pending` is from 0 to {MAX_PENDING}, not {pending}")
    return pending


def copy_wait(pending: int = 0) -> None:
    """Waits until this warp's copies out of tiles have read their tiles, which may then be written again.

    The latest `pending` copies, a constant from 0 to 7, may still be in flight.
    """
    apply_all("copy_wait", ALWAYS, pending=as_pending(pending))
