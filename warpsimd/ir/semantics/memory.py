"""What the ops that touch memory do, in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from warpsimd.ir.definitions import Operands
from warpsimd.ir.dtypes import U8, U64, Data, DType, unsigned
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.ir.nodes import Shared, canonical
from warpsimd.ir.semantics.folds import FOLDS
from warpsimd.ir.semantics.values import Fault, Unwritten

T = TypeVar("T")


class Window(NamedTuple, Generic[T]):
    """The elements of a buffer that a load, a store or a copy may touch, as IR values or as NumPy data.

    Element i of a row is at `offset + i * stride`, and exists if i < `length`.
    """

    offset: T
    stride: T
    length: T
    rows: Sequence[T] = ()  # If it has two axes, these are the stride between its rows and their number.

    @staticmethod
    def of(operands: Operands) -> Window[Any]:
        """Returns the window that the operands of a load, a store or a copy describe."""
        rows = () if operands.row_stride is None else (operands.row_stride, operands.row_count)
        return Window(operands.offset, operands.stride, operands.length, rows)


class Outline(NamedTuple):
    """The name and geometry of an array, with which a message can name one of its elements."""

    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(eq=False)
class Memory:
    """The data of a buffer: every element from the lowest address of an array to its highest.

    An op's offsets count from `origin`, and can be negative. A position is an index into `elements`.
    """

    elements: Data
    origin: Any  # Shared memory holds the copies of many blocks, so it has a column with each warp's origin.
    unwritten: Data | None = None  # For shared memory, this is nonzero in each byte that nothing has written.
    buffer: Shared | None = None
    outline: Outline | None = None
    changes: int = 0  # This grows with each write, so a warp that polls can stop waiting only when it does.

    @classmethod
    def of_blocks(cls, buffer: Shared, block: Data) -> Memory:
        """Allocates shared memory for a batch of warps, given whose copy each warp or lane sees, from 0."""
        size, dtype = (int(block.max()) + 1) * buffer.size, buffer.type.dtype
        raw = np.zeros(size // 8 + 1, U64).view(U8)
        elements = raw[-raw.ctypes.data % WIDEST_ACCESS :][:size].view(dtype)
        unwritten = np.ones(size, U8).view(unsigned(dtype))
        return cls(elements, block * (buffer.size // dtype.itemsize), unwritten, buffer)

    def as_type(self, dtype: DType) -> Memory:
        """Returns the same bytes as elements of another type, from the first address that is aligned."""
        if dtype == self.elements.dtype:
            return self
        raw, size = self.elements.view(U8), dtype.itemsize
        skipped = -raw.ctypes.data % size
        elements = raw[skipped:][: max(len(raw) - skipped, 0) // size * size].view(dtype)
        unwritten = None if self.unwritten is None else self.unwritten.view(unsigned(dtype))
        return Memory(elements, (self.origin * self.elements.itemsize - skipped) // size, unwritten)

    def describe(self, byte: int) -> str:
        """Names the element that holds a byte of `elements`, as in "`x`[3, 5] (shape (4, 8))"."""
        name, shape, strides = self.outline or Outline("array", (), ())
        byte = int(byte)
        if self.buffer:
            name, shape, byte = self.buffer.name or "shared", self.buffer.shape, byte % self.buffer.size
            strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        index, remainder = [0] * len(shape), byte // self.elements.itemsize
        for axis in sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])):
            steps = min(remainder // abs(strides[axis]), shape[axis] - 1) if strides[axis] else 0
            index[axis] = steps if strides[axis] >= 0 else shape[axis] - 1 - steps
            remainder -= steps * abs(strides[axis])
        return f"`{name}`{index} (shape {shape})"

    def checked(self, positions: Data, count: int = 1) -> Data:
        """Returns `positions`, after asserting that `count` elements from each are in bounds and aligned.

        This tests the compiler, not the user's kernel: the GPU would crash on such an access.
        """
        assert ((positions >= 0) & (positions <= len(self.elements) - count)).all(), "a stray access"
        if count > 1:
            first = self.elements.ctypes.data // self.elements.itemsize
            assert not ((first + positions) % count).any(), "a misaligned wide access"
        return positions

    def read(self, positions: Data) -> Data:
        if self.unwritten is not None and self.unwritten[positions].any():
            raise Unwritten
        return canonical(self.elements[positions])

    def write(self, positions: Data, values: Data) -> None:
        self.elements[positions] = values  # If a position repeats, its last value wins.
        if self.unwritten is not None:
            self.unwritten[positions] = 0


def gather(enabled: Data, memory: Memory, offset: Data, *fills: Data, per_word: int = 1) -> tuple[Data, ...]:
    typed = memory.as_type(fills[0].dtype)
    if per_word > 1:
        assert not (enabled & (offset % per_word != 0)).any(), "a misaligned word"
        offset = offset // per_word
    enabled, position, *results = np.broadcast_arrays(enabled, offset + typed.origin, *fills)
    positions = typed.checked(position[enabled], len(fills))
    results = [result.copy() for result in results]
    for step, result in enumerate(results):
        result[enabled] = typed.read(positions + step)
    return tuple(results)


def scatter(enabled: Data, memory: Memory, offset: Data, *values: Data, unique: bool = False) -> None:
    typed = memory.as_type(values[0].dtype)
    enabled, position, *spread = np.broadcast_arrays(enabled, offset + typed.origin, *values)
    positions = typed.checked(position[enabled], len(values))
    if unique:
        _require_unique(enabled, position, memory, typed)
    for step, value in enumerate(spread):
        typed.write(positions + step, value[enabled])
    memory.changes += len(positions)


def _require_unique(enabled: Data, position: Data, memory: Memory, typed: Memory) -> None:
    """Faults if two enabled lanes of one warp have the same position in `typed`, a view of `memory`."""
    distinct_negatives = ~np.arange(enabled.shape[1])  # These stand in for the lanes that are not enabled.
    ordered = np.sort(np.where(enabled, position, distinct_negatives))
    for row, column in np.argwhere(ordered[:, 1:] == ordered[:, :-1])[:1]:
        first, second, *_ = np.flatnonzero(enabled[row] & (position[row] == ordered[row, column]))
        skipped = typed.elements.ctypes.data - memory.elements.ctypes.data
        element = memory.describe(ordered[row, column] * typed.elements.itemsize + skipped)
        message = "two lanes scatter to one element, though unique=True promises that none do"
        raise Fault(f"{message}: {first} and {second}, to {element}", row, second)


def _contiguous_starts(enabled: Data, memory: Memory, window: Window[Data], payload: Data) -> Data | None:
    """Returns each warp's first position in the usual case that all move whole, contiguous vectors."""
    offset, stride, length, rows = window
    if rows or memory.unwritten is not None or memory.elements.dtype != payload.dtype:
        return None
    is_contiguous = (stride == 1).all() and (length >= payload.shape[1]).all() and enabled.all()
    return memory.checked(offset[:, 0] + memory.origin) if is_contiguous else None


def element_offsets(
    window: Window[Data], width: int, columns: int | None, every: int = 1
) -> tuple[Data, Data]:
    """Returns whether each element of a vector is inside the window, and its offset.

    With `columns`, the vector is a row-major matrix. With `every`, only each such element is listed.
    """
    row, column = np.divmod(np.arange(0, width, every), columns or width)
    inside, offset = column < window.length, window.offset + column * window.stride
    if not window.rows:
        return inside, offset
    row_stride, row_count = window.rows
    return inside & (row < row_count), offset + row * row_stride


def _runs(memory: Memory, width: int) -> Data:
    """Views every run of `width` elements as a row. NumPy can do that only for its own dtypes."""
    bits = memory.elements.view(unsigned(memory.elements.dtype))
    return sliding_window_view(bits, width, writeable=bits.flags.writeable).view(memory.elements.dtype)


def load(enabled: Data, memory: Memory, *window_and_fill: Data, columns: int | None = None) -> Data:
    offset, stride, length, *rows, fill = window_and_fill
    window = Window(offset, stride, length, rows)
    if (starts := _contiguous_starts(enabled, memory, window, fill)) is not None:
        return canonical(_runs(memory, fill.shape[1])[starts])
    inside, offsets = element_offsets(window, fill.shape[1], columns)
    return gather(enabled & inside, memory, offsets, fill)[0]


def store(enabled: Data, memory: Memory, *window_and_value: Data, columns: int | None = None) -> None:
    offset, stride, length, *rows, value = window_and_value
    window = Window(offset, stride, length, rows)
    starts = _contiguous_starts(enabled, memory, window, value)
    if starts is not None and len(starts) >= len(value):
        _runs(memory, value.shape[1])[starts] = value
        memory.changes += 1
    else:
        inside, offsets = element_offsets(window, value.shape[1], columns)
        scatter(enabled & inside, memory, offsets, value)


def _compare_and_swap(old: Data, value: Data, expected: Data) -> Data:
    bits = unsigned(old.dtype)
    return np.where(old.view(bits) == expected.view(bits), value, old)


ATOMIC_FOLDS: dict[str, Callable[..., Data]] = {
    **{name: fold for name, fold in FOLDS.items() if name != "mul"},
    "exchange": lambda old, value: value,
    "cas": _compare_and_swap,
}


def atomic(enabled: Data, memory: Memory, offset: Data, *values: Data, fold: str, order: str = "") -> Data:
    """Returns the old values, or 0 where not enabled. Updates of one element go by warp, then by lane."""
    if fold == "load":
        return gather(enabled, memory, offset, np.zeros_like(values[0]))[0]
    if fold == "store":
        scatter(enabled, memory, offset, *values)
        return values[0]
    typed = memory.as_type(values[0].dtype)
    enabled, position, *spread = np.broadcast_arrays(enabled, offset + typed.origin, *values)
    positions, operands = typed.checked(position[enabled]), [value[enabled] for value in spread]
    old = np.empty_like(operands[0])
    for entries in _conflict_free_rounds(positions):
        old[entries] = before = typed.read(positions[entries])
        after = ATOMIC_FOLDS[fold](before, *(operand[entries] for operand in operands))
        typed.write(positions[entries], after)
        memory.changes += before.tobytes() != after.tobytes()
    result = np.zeros(enabled.shape, old.dtype)
    result[enabled] = old
    return result


def _conflict_free_rounds(positions: Data) -> list[Data]:
    """Splits the indices of `positions` into rounds: each position's first use, its second, and so on."""
    by_position = np.argsort(positions, kind="stable")
    ordered = positions[by_position]
    earlier_uses = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
    by_round = by_position[np.argsort(earlier_uses, kind="stable")]
    return np.split(by_round, np.bincount(earlier_uses).cumsum()[:-1])
