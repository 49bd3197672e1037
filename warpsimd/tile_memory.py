"""What the ops on mbarriers and on tiles of shared memory do, in NumPy. A copy lands as soon as it starts."""

import numpy as np

from warpsimd import memory
from warpsimd.dtypes import U32, U64, Data, DType
from warpsimd.ir import PANEL_BYTES, WIDEST_ACCESS
from warpsimd.meanings import Fault
from warpsimd.memory import Memory

Pair = tuple[int, int]


def active_rows(enabled: Data, *operands: Data) -> tuple[Data, list[Data]]:
    """Which warps take part, and their rows of each operand."""
    warps = max(len(x) for x in (enabled, *operands))
    active = np.broadcast_to(enabled[:, 0], warps)
    return active, [np.broadcast_to(x, (warps, x.shape[1]))[active] for x in operands]


def in_tile(shape: Pair, strides: Pair) -> Data:
    return np.arange(shape[0])[:, None] * strides[0] + np.arange(shape[1]) * strides[1]


def swizzled(offsets: Data, dtype: DType) -> Data:
    """The hardware's rule: a 16-byte piece moves within its row by the row's number modulo 8."""
    row = offsets * dtype.itemsize // PANEL_BYTES
    return offsets ^ row % 8 * (WIDEST_ACCESS // dtype.itemsize)


# An mbarrier is two u32: the arrivals so far, and how many phases a wait has seen end.


def _counts(enabled: Data, barriers: Memory, index: Data) -> tuple[Data, Data, Data]:
    active, (place,) = active_rows(enabled, index + barriers.origin)
    return active, barriers.elements.view(U32).reshape(-1, 2), barriers.checked(place[:, 0])


def mbarrier_init(enabled: Data, barriers: Memory, *, count: int, arrivals: int) -> None:
    memory.scatter(enabled, barriers, np.arange(count)[None], np.zeros((1, 1), U64))


def _require_seen(arrived: Data, seen: Data, arrivals: int, action: str) -> None:
    if (arrived // arrivals > seen).any():
        raise Fault(
            f"this {action} an mbarrier whose last phase has ended and has not been waited for, which would "
            f"deadlock or race: a phase takes {arrivals} arrival(s), and its copies come first"
        )


def mbarrier_arrive(enabled: Data, barriers: Memory, index: Data, *, arrivals: int) -> None:
    _, counts, places = _counts(enabled, barriers, index)
    np.add.at(counts[:, 0], places, 1)
    _require_seen(counts[places, 0] - 1, counts[places, 1], arrivals, "arrives at")
    barriers.changes += len(places)


def phase_goes_on(enabled: Data, barriers: Memory, index: Data, parity: Data, *, arrivals: int) -> Data:
    places = np.where(enabled, index, 0) + barriers.origin
    return enabled & (barriers.elements.view(U32)[2 * places] // arrivals % 2 == parity)


def mbarrier_wait(enabled: Data, barriers: Memory, index: Data, parity: Data, *, arrivals: int) -> None:
    _, counts, places = _counts(enabled, barriers, index)
    counts[places, 1] = counts[places, 0] // arrivals


def _join_phase(enabled: Data, barriers: Memory, index: Data, arrivals: int) -> None:
    _, counts, places = _counts(enabled, barriers, index)
    _require_seen(counts[places, 0], counts[places, 1], arrivals, "copy joins")


def _transfer(tile: Memory, slots: Data, array: Memory, places: Data, inside: Data, is_inward: bool) -> None:
    places = array.checked(places[inside])
    if is_inward:
        values = np.zeros(slots.shape, tile.elements.dtype)
        values[inside] = array.read(places)
        tile.write(tile.checked(slots), values)
    else:
        array.write(places, tile.read(tile.checked(slots[inside])))


def copy(
    enabled: Data,
    shared: Memory,
    start: Data,
    array: Memory,
    *operands: Data,
    dtype: DType,
    shape: Pair,
    strides: Pair,
    arrivals: int | None,
    axes: tuple[int, ...],
) -> None:
    """`operands` are a place as for `load`, an mbarrier if it goes inward, and a corner for lowering."""
    tile, typed, (offset, *place) = shared.as_type(dtype), array.as_type(dtype), operands[:5]
    if arrivals:
        _join_phase(enabled, *operands[5:7], arrivals)  # type: ignore[arg-type, call-arg]
    _, rows = active_rows(enabled, start + tile.origin, offset + typed.origin, *place)
    start, offset, stride, columns, row_stride, row_count = (x[:, :, None] for x in rows)
    down, across = np.arange(shape[0])[:, None], np.arange(shape[1])
    places, inside = offset + down * row_stride + across * stride, (down < row_count) & (across < columns)
    _transfer(tile, start + in_tile(shape, strides), typed, places, inside, bool(arrivals))
    (shared if arrivals else array).changes += 1


def copy_box(
    enabled: Data,
    shared: Memory,
    start: Data,
    array: Memory,
    *operands: Data,
    dtype: DType,
    shape: Pair,
    is_swizzled: bool,
    arrivals: int | None,
    axes: tuple[int, ...],
) -> None:
    """TMA. After any mbarrier come a coordinate for each axis, then the sizes, then the strides."""
    tile, typed = shared.as_type(dtype), array.as_type(dtype)
    if arrivals:
        _join_phase(enabled, *operands[:2], arrivals)  # type: ignore[arg-type, call-arg]
    _, (origin, start, *numbers) = active_rows(enabled, tile.origin, start, *operands[-3 * len(axes) :])
    corner, sizes, strides = np.array(numbers).reshape(3, len(axes), len(start), 1, 1)
    alignment = PANEL_BYTES * (8 if is_swizzled else 1)
    assert not (start * dtype.itemsize % alignment).any(), "a misaligned box"
    assert not (corner[0] * dtype.itemsize % WIDEST_ACCESS).any() and (corner >= 0).all(), "a bad corner"
    steps = np.zeros((len(axes), 1, *shape), int)
    steps[:2, 0] = np.indices(shape)[::-1]
    slots = start[:, :, None] + in_tile(shape, (shape[1], 1))
    slots = origin[:, :, None] + (swizzled(slots, dtype) if is_swizzled else slots)
    places, inside = ((corner + steps) * strides).sum(0) + typed.origin, (corner + steps < sizes).all(0)
    _transfer(tile, slots, typed, places, inside, bool(arrivals))
    (shared if arrivals else array).changes += 1


def copy_run(
    enabled: Data,
    shared: Memory,
    slot: Data,
    array: Memory,
    offset: Data,
    inside: Data,
    *,
    dtype: DType,
    run: int,
) -> None:
    """cp.async: each lane moves a run, or fills it with zeros."""
    zeros = [np.zeros((1, 1), dtype)] * run
    memory.scatter(enabled, shared, slot, *memory.gather(enabled & inside, array, offset, *zeros))
