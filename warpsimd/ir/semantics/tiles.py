"""What the ops on mbarriers and on tiles of shared memory do, in NumPy. A copy lands as soon as it starts."""

from typing import Any, NamedTuple

import numpy as np

from warpsimd.ir.definitions import Operands
from warpsimd.ir.dtypes import U32, U64, Data, DType
from warpsimd.ir.hardware import PANEL_BYTES, WIDEST_ACCESS
from warpsimd.ir.semantics import memory
from warpsimd.ir.semantics.memory import Memory
from warpsimd.ir.semantics.values import Fault

Pair = tuple[int, int]


def active_rows(enabled: Data, *operands: Data) -> tuple[Data, list[Data]]:
    """Returns a mask of the warps that take part, and those warps' rows of each operand."""
    warps = max(len(x) for x in (enabled, *operands))
    active = np.broadcast_to(enabled[:, 0], warps)
    return active, [np.broadcast_to(x, (warps, x.shape[1]))[active] for x in operands]


def tile_offsets(shape: Pair, strides: Pair) -> Data:
    """Returns the offset of each element of a matrix from its first."""
    return np.arange(shape[0])[:, None] * strides[0] + np.arange(shape[1]) * strides[1]


def swizzled(offsets: Data, dtype: DType) -> Data:
    """Applies the 128-byte swizzle: the index of a 16-byte piece is XORed with its row's number modulo 8."""
    row = offsets * dtype.itemsize // PANEL_BYTES
    elements_in_piece = WIDEST_ACCESS // dtype.itemsize
    return offsets ^ (row % 8 * elements_in_piece)


# The 64 bits of an mbarrier are emulated as two u32: the number of arrivals so far, and the number of phases
# that had ended at the last wait.
_ARRIVED, _SEEN = 0, 1


def _counters(enabled: Data, barriers: Memory, index: Data) -> tuple[Data, Data, Data]:
    """Returns the warps that take part, the counters of all the mbarriers, and which one each warp names."""
    active, (position,) = active_rows(enabled, index + barriers.origin)
    return active, barriers.elements.view(U32).reshape(-1, 2), barriers.checked(position[:, 0])


def mbarrier_init(enabled: Data, barriers: Memory, *, count: int, **_: int) -> None:
    memory.scatter(enabled, barriers, np.arange(count)[None], np.zeros((1, 1), U64))


def _require_last_phase_seen(active: Data, arrived: Data, seen: Data, arrivals: int, action: str) -> None:
    for row in np.flatnonzero(active)[arrived // arrivals > seen][-1:]:
        raise Fault(
            f"this {action} an mbarrier whose last phase has ended and has not been waited for, which would "
            f"deadlock or race: a phase takes {arrivals} arrival(s), and its copies come first",
            row,
        )


def mbarrier_arrive(enabled: Data, barriers: Memory, index: Data, *, arrivals: int) -> None:
    active, counters, which = _counters(enabled, barriers, index)
    np.add.at(counters[:, _ARRIVED], which, 1)
    before_last = counters[which, _ARRIVED] - 1
    _require_last_phase_seen(active, before_last, counters[which, _SEEN], arrivals, "arrives at")
    barriers.changes += len(which)


def phase_goes_on(enabled: Data, barriers: Memory, index: Data, parity: Data, *, arrivals: int) -> Data:
    """Returns the warps that must go on waiting, because the current phase has the parity that they name."""
    which = np.where(enabled, index, 0) + barriers.origin
    phase = barriers.elements.view(U32)[2 * which + _ARRIVED] // arrivals
    return enabled & (phase % 2 == parity)


def mbarrier_wait(enabled: Data, barriers: Memory, index: Data, parity: Data, *, arrivals: int) -> None:
    """Records that the wait has ended. The scheduler does the waiting, by asking `phase_goes_on`."""
    _, counters, which = _counters(enabled, barriers, index)
    counters[which, _SEEN] = counters[which, _ARRIVED] // arrivals


class Route(NamedTuple):
    """Which elements a copy moves. The last three have the shape (warps that take part, rows, columns)."""

    active: Data  # a mask of the warps that take part
    in_tile: Data  # the position of each element in the tile's memory
    in_array: Data  # its position in the array's memory
    inside: Data  # whether the array has that element


def route_of_copy(data: Operands, *, dtype: DType, shape: Pair, strides: Pair, **_: object) -> Route:
    active, rows = active_rows(
        data.enabled,
        data.tile_offset + data.tile.as_type(dtype).origin,
        data.offset + data.array.as_type(dtype).origin,
        *(data.stride, data.length, data.row_stride, data.row_count),
    )
    tile_start, array_start, stride, length, row_stride, row_count = (x[:, :, None] for x in rows)
    row, column = np.arange(shape[0])[:, None], np.arange(shape[1])
    in_array = array_start + row * row_stride + column * stride
    inside = (row < row_count) & (column < length)
    return Route(active, tile_start + tile_offsets(shape, strides), in_array, inside)


def route_of_box(
    data: Operands, *, dtype: DType, shape: Pair, is_swizzled: bool, axes: tuple[int, ...], **_: object
) -> Route:
    """Follows the rules of TMA, and asserts that lowering has kept to them."""
    geometry = *data.corner, *data.array_sizes, *data.array_strides
    active, rows = active_rows(data.enabled, data.tile.as_type(dtype).origin, data.tile_offset, *geometry)
    origin, start, *numbers = rows
    corner, sizes, strides = np.array(numbers).reshape(3, len(axes), len(start), 1, 1)
    alignment = PANEL_BYTES * (8 if is_swizzled else 1)
    assert not (start * dtype.itemsize % alignment).any(), "a misaligned box"
    assert not (corner[0] * dtype.itemsize % WIDEST_ACCESS).any() and (corner >= 0).all(), "a bad corner"
    # The box's columns lie along the first of the axes, and its rows along the second.
    from_corner = np.zeros((len(axes), 1, *shape), int)
    from_corner[:2, 0] = np.indices(shape)[::-1]
    coordinates = corner + from_corner
    in_tile = start[:, :, None] + tile_offsets(shape, (shape[1], 1))
    in_tile = origin[:, :, None] + (swizzled(in_tile, dtype) if is_swizzled else in_tile)
    in_array = (coordinates * strides).sum(0) + data.array.as_type(dtype).origin
    return Route(active, in_tile, in_array, (coordinates < sizes).all(0))


def _copy_along(route: Route, data: Operands, *, dtype: DType, arrivals: int | None, **_: object) -> None:
    tile, array = data.tile.as_type(dtype), data.array.as_type(dtype)
    in_array = array.checked(route.in_array[route.inside])
    if arrivals:  # It goes into the tile, which gets zeros where the array has ended.
        active, counters, which = _counters(data.enabled, data.barrier, data.barrier_index)
        arrived, seen = counters[which, _ARRIVED], counters[which, _SEEN]
        _require_last_phase_seen(active, arrived, seen, arrivals, "copy joins")
        values = np.zeros(route.in_tile.shape, dtype)
        values[route.inside] = array.read(in_array)
        tile.write(tile.checked(route.in_tile), values)
        data.tile.changes += 1
    else:
        array.write(in_array, tile.read(tile.checked(route.in_tile[route.inside])))
        data.array.changes += 1


def copy(data: Operands, **attrs: Any) -> None:
    _copy_along(route_of_copy(data, **attrs), data, **attrs)


def copy_box(data: Operands, **attrs: Any) -> None:
    _copy_along(route_of_box(data, **attrs), data, **attrs)


def copy_run(
    enabled: Data,
    tile: Memory,
    tile_offset: Data,
    array: Memory,
    offset: Data,
    inside: Data,
    *,
    dtype: DType,
    run: int,
) -> None:
    """As cp.async does, each lane copies `run` consecutive elements, or writes zeros if not `inside`."""
    zeros = [np.zeros((1, 1), dtype)] * run
    memory.scatter(enabled, tile, tile_offset, *memory.gather(enabled & inside, array, offset, *zeros))
