"""A warp's frame: the scratch memory that holds its vectors between loops, and its scalars while it waits."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from warpsimd.codegen.cpu.code import Code
from warpsimd.ir.dtypes import Data, DType
from warpsimd.ir.math.terms import Term
from warpsimd.ir.semantics.values import next_power_of_two

CACHE_LINE = 64


def in_lines(size: int) -> int:
    """Rounds a number of bytes up to whole cache lines."""
    return -(-size // CACHE_LINE) * CACHE_LINE


@dataclass(eq=False)
class Slot:
    """The elements of a vector, in the frame or in a table. Two more strips can be touched past its end."""

    frame: "Frame"
    address: str
    dtype: DType
    width: int
    first_use: int | None = None
    last_use: int = 0

    def at(self, index: Term | int) -> str:
        code = self.frame.code
        return code.address(
            self._used(), self.dtype, code.constant(index) if isinstance(index, int) else index
        )

    def load(self, index: Term | int, lanes: int | None = None) -> Term:
        return self.frame.code.load(self.at(index), self.dtype, lanes)

    def store(self, index: Term | int, x: Term, lanes: int | None = None) -> None:
        self.frame.code.store(self.at(index), self.frame.code.spread(x, lanes))

    def gather(self, index: Term) -> Term:
        return self.frame.code.gather(self._used(), self.dtype, index)

    def _used(self) -> str:
        self.last_use = self.frame.clock
        self.first_use = self.last_use if self.first_use is None else self.first_use
        return self.address


class Frame:
    """Gives out slots. Those that are never in use at once share their memory."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.clock = 0  # It ticks between the steps of the kernel, and never inside a step's own loops.
        self._slots: list[Slot] = []
        self._slack = 2 * code.target.lanes

    def lanes_for(self, width: int) -> int:
        return min(self.code.target.lanes, next_power_of_two(width))

    def slot(self, dtype: DType, width: int) -> Slot:
        self._slots.append(Slot(self, f"%slot{len(self._slots)}", dtype, width))
        return self._slots[-1]

    def table(self, numbers: Data) -> Slot:
        padded = np.concatenate([numbers, np.zeros(self._slack, numbers.dtype)])
        return Slot(self, self.code.table(padded), numbers.dtype, len(numbers))

    @contextmanager
    def repeating(self) -> Iterator[None]:
        """Wraps a loop of the kernel. A slot from before it that it uses must outlast every iteration."""
        start = self.clock = self.clock + 1
        yield
        for slot in self._slots:
            if slot.first_use is not None and slot.first_use < start <= slot.last_use:
                slot.last_use = self.clock

    def place_slots(self, base: str) -> int:
        """Emits the address of each slot, and returns the size of the frame in bytes."""
        places: dict[int, list[tuple[int, int]]] = {}  # by size, each place's offset and last use
        end = 0
        for first_use, slot in sorted(
            ((x.first_use, x) for x in self._slots if x.first_use is not None), key=lambda pair: pair[0]
        ):
            size = in_lines((slot.width + self._slack) * slot.dtype.itemsize)
            alike = places.setdefault(size, [])
            if free := next((x for x in alike if x[1] < first_use), None):
                alike.remove(free)
            offset, end = (free[0], end) if free else (end, end + size)
            alike.append((offset, slot.last_use))
            self.code.add(f"{slot.address} = getelementptr i8, ptr {base}, i64 {offset}")
        return end
