"""The footprint of each op on memory: the bytes that it touches, warp by warp and lane by lane.

The sanitizer finds races with these, and `explain` counts sectors and bank conflicts. Each function takes the
NumPy data of an op's operands, by name, and its attributes.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from warpsimd.ir.definitions import Operands
from warpsimd.ir.dtypes import U16, Data, DType
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.ir.semantics import tensor_cores, tiles
from warpsimd.ir.semantics.memory import Memory, Window, element_offsets
from warpsimd.ir.semantics.values import Fault


class Footprint(NamedTuple):
    """What an op touches in one buffer. `inside` and `starts` have a row for each of `warps`."""

    buffer: str  # the name of the operand
    memory: Memory
    warps: Data  # the rows of the batch that take part
    inside: Data  # whether each entry is touched
    starts: Data  # the first byte of each entry, counted from the start of `memory.elements`
    size: int  # the number of bytes in each entry
    lanes_apart: int  # the lanes from one column to the next, or 0 if the columns are not lanes of a vector

    def lane(self, column: int) -> int | None:
        """Returns the lane that makes the access in this column, if a single lane does."""
        return column * self.lanes_apart if self.lanes_apart else None


def _by_lanes(
    data: Operands, buffer: str, inside: Data, offset: Data, size: int, count: int = 1, lanes_apart: int = 1
) -> Footprint:
    """Returns the footprint of lanes that each touch `count` elements of `size` bytes, from an `offset`."""
    memory: Memory = getattr(data, buffer)
    inside, starts = np.broadcast_arrays(inside, offset * size + memory.origin * memory.elements.itemsize)
    warps = np.flatnonzero(inside.any(axis=1))
    rows = slice(None) if len(warps) == len(inside) else warps  # A slice saves a copy.
    return Footprint(buffer, memory, warps, inside[rows], starts[rows], size * count, lanes_apart)


def _by_tile(
    data: Operands, buffer: str, dtype: DType, active: Data, positions: Data, inside: Data | bool = True
) -> Footprint:
    """Returns the footprint of warps that each touch a matrix of `positions` in `memory.as_type(dtype)`."""
    memory: Memory = getattr(data, buffer)
    skipped_bytes = -memory.elements.ctypes.data % dtype.itemsize  # `as_type` starts at an aligned address.
    matrices = np.broadcast_arrays(inside, positions * dtype.itemsize + skipped_bytes)
    touched, starts = (x.reshape(len(x), x.shape[1] * x.shape[2]) for x in matrices)
    return Footprint(buffer, memory, np.flatnonzero(active), touched, starts, dtype.itemsize, lanes_apart=0)


def of_strided(data: Operands, *, columns: int | None = None, every: int = 1) -> list[Footprint]:
    """With `every`, the footprint has an entry only for each element whose index is a multiple of it."""
    width = data.payload.shape[1]
    inside, offset = element_offsets(Window.of(data), width, columns, every)
    lanes_apart = every if width > 1 else 0
    return [_by_lanes(data, "buffer", data.enabled & inside, offset, data.payload.itemsize, 1, lanes_apart)]


def of_indexed(data: Operands, *, per_word: int = 1, fold: str = "", **_: object) -> list[Footprint]:
    payload = data.payloads[0]
    enabled = np.broadcast_arrays(data.enabled, payload)[0]
    size, count = payload.itemsize // per_word, len(data.payloads) * per_word
    is_vector = any(
        x.shape[1] > 1 for x in (enabled, data.offset, data.expected if fold == "cas" else payload)
    )
    return [_by_lanes(data, "buffer", enabled, data.offset, size, count, lanes_apart=int(is_vector))]


def of_copy_run(data: Operands, *, dtype: DType, run: int) -> list[Footprint]:
    return [
        _by_lanes(data, "tile", data.enabled, data.tile_offset, dtype.itemsize, run),
        _by_lanes(data, "array", data.enabled & data.inside, data.offset, dtype.itemsize, run),
    ]


def of_load_matrices(data: Operands, *, count: int, **_: object) -> list[Footprint]:
    gives_a_row = np.arange(data.offset.shape[1]) < 8 * count
    row_length = WIDEST_ACCESS // U16.itemsize
    return [_by_lanes(data, "buffer", data.enabled & gives_a_row, data.offset, U16.itemsize, row_length)]


def _of_route(data: Operands, route: tiles.Route, dtype: DType) -> list[Footprint]:
    # A copy into a tile writes all of it, with zeros where the array has ended.
    inside_tile = True if data.barrier else route.inside
    return [
        _by_tile(data, "tile", dtype, route.active, route.in_tile, inside_tile),
        _by_tile(data, "array", dtype, route.active, route.in_array, route.inside),
    ]


def of_copy(data: Operands, **attrs: Any) -> list[Footprint]:
    return _of_route(data, tiles.route_of_copy(data, **attrs), attrs["dtype"])


def of_copy_box(data: Operands, **attrs: Any) -> list[Footprint]:
    return _of_route(data, tiles.route_of_box(data, **attrs), attrs["dtype"])


def of_mma(data: Operands, **attrs: Any) -> list[Footprint]:
    active, positions = tensor_cores.tile_positions(data, **attrs)
    return [_by_tile(data, name, attrs["dtype"], active, x) for name, x in positions.items()]


def of_wgmma_step(data: Operands, **_: object) -> list[Footprint]:
    """No lane reads the tiles of a wgmma, so there is nothing to count. The sanitizer sees the `mma`."""
    return []


def unwritten_read(reads: Iterable[Footprint]) -> Fault:
    """Builds the fault for a read of unwritten shared memory, with its element, warp and lane."""
    message = "this reads shared memory that has not been written{}: is a store or a barrier missing?"
    for footprint in reads:
        if footprint.memory.unwritten is None:
            continue
        each_byte = np.where(footprint.inside, footprint.starts, 0)[..., None] + np.arange(footprint.size)
        is_unwritten = footprint.memory.unwritten.view(bool)[each_byte] & footprint.inside[..., None]
        for row, column, byte in np.argwhere(is_unwritten):
            element = footprint.memory.describe(each_byte[row, column, byte])
            return Fault(message.format(f", at {element}"), footprint.warps[row], footprint.lane(column))
    return Fault(message.format(""))
