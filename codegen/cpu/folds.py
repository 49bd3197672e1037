"""Reductions and scans into slots, in the order of `ir/semantics/folds.py`."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from warpsimd.codegen.cpu.frame import Frame, Slot
from warpsimd.ir.combiners import combine
from warpsimd.ir.dtypes import BOOL, I32
from warpsimd.ir.math.terms import Term
from warpsimd.ir.semantics.folds import Fold
from warpsimd.ir.semantics.values import next_power_of_two

RADIX = 4  # One pass over memory folds this many parts of a line into one.

Item = Sequence[Term]  # a strip of each field
Reader = Callable[[Term, int], Item]  # It gives the strip at an index, with so many lanes.


class Folder:
    def __init__(self, frame: Frame, fold: Fold, identities: Item) -> None:
        self.frame, self.code, self.fold, self.identities = frame, frame.code, fold, identities

    def _combine(self, low: Item, high: Item) -> Item:
        lows, highs = ([x.value for x in item] for item in (low, high))
        return [*map(self.code.term, combine(self.fold, self.code.emitter.emit, lows, highs))]

    def _slots(self, width: int) -> list[Slot]:
        return [self.frame.slot(x.dtype, width) for x in self.identities]

    def _shuffled(self, item: Item, indices: np.typing.NDArray[np.int_]) -> Item:
        return [self.code.shuffle(x, indices) for x in item]

    def reduce(self, read: Reader, lines: int, length: int, across: int = 1) -> Sequence[Slot]:
        """The fields have the axes (`lines`, `length`, `across`), and the middle one is folded.

        With one line and no third axis, it reads the strips that a loop over the vector would, each once, but
        in another order.
        """
        results = self._slots(lines * across)
        with self.code.loop(lines) as line:
            start, count, size = line * (length * across), length * across, next_power_of_two(length)
            while size > RADIX and (
                (is_long := size * across > RADIX * self.code.target.lanes) or across > 1
            ):
                size //= (parts := RADIX if is_long else 2)
                read = reader_of(self._pass(read, start, count, parts, self._slots(size * across)))
                start, count = self.code.constant(0), size * across
            if across > 1:
                return self._pass(read, start, count, size, results)
            lanes = self.frame.lanes_for(size)
            item = self._folded_parts(read, start, count, range(0, size, lanes), 0, lanes)
            _store(results, line, self._across_lanes(item, lanes), None)
        return results

    def _pass(
        self, read: Reader, start: Term, count: int, parts: int, into: Sequence[Slot]
    ) -> Sequence[Slot]:
        step = into[0].width
        with self.code.loop(step, lanes := self.frame.lanes_for(step)) as index:
            item = self._folded_parts(read, start, count, range(0, parts * step, step), index, lanes)
            _store(into, index, item, lanes)
        return into

    def _folded_parts(
        self, read: Reader, start: Term, count: int, parts: range, index: Term | int, lanes: int
    ) -> Item:
        """Folds a strip of each part in halves. From `count` elements after `start` on, all is padding."""
        code = self.code

        def load(part: int) -> Item:
            if part >= count:
                return self.identities
            place = code.constant(part) + index
            if part + parts.step <= count:
                return read(start + place, lanes)
            fields = [code.variable(x.dtype, lanes).set(x) for x in self.identities]
            with code.when(place < count):
                is_inside = code.iota(lanes) < (count - place).cast(I32)
                for field, x in zip(fields, read(start + place, lanes), strict=True):
                    field.set(is_inside.select(x, field.get()))
            return [field.get() for field in fields]

        items = [*map(load, parts)]
        while half := len(items) // 2:
            items = [*map(self._combine, items[:half], items[half:])]
        return items[0]

    def _across_lanes(self, item: Item, lanes: int) -> Item:
        if self.fold == "or" and item[0].dtype == BOOL:
            return [self.code.any(item[0])]
        while lanes := lanes // 2:
            item = self._combine(*(self._shuffled(item, np.arange(lanes) + x) for x in (0, lanes)))
        return [self.code.element(x, self.code.constant(0)) for x in item]

    def scan(self, sources: Sequence[Slot], length: int, exclusive: bool) -> Sequence[Slot]:
        """Scans each line of `length` neighbours. Padding would come last, so it changes nothing."""
        code, lanes, results = self.code, self.frame.lanes_for(length), self._slots(sources[0].width)
        with code.loop(sources[0].width, length) as source:
            start = source + int(exclusive)
            with code.loop(length, lanes) as index:
                item = self._scanned_strip(_load(sources, source + index, lanes), lanes)
                _store(results, start + index, item, lanes)
            if length > lanes:
                with code.loop((length - 1).bit_length(), first=code.constant(lanes.bit_length() - 1)) as bit:
                    span = code.constant(1) << bit
                    with code.loop(length, lanes, first=span) as index, code.when(~(index & span).equals(0)):
                        left = _load(results, start + (index & -span) - 1, None)
                        _store(
                            results,
                            start + index,
                            self._combine(left, _load(results, start + index, lanes)),
                            lanes,
                        )
            if exclusive:
                _store(results, source, self.identities, None)
        return results

    def _scanned_strip(self, item: Item, lanes: int) -> Item:
        places = np.arange(lanes)
        for span in (2**bit for bit in range(lanes.bit_length() - 1)):
            joined = self._combine(self._shuffled(item, places & -2 * span | span - 1), item)
            item = [*map(self.code.vector(places & span != 0).select, joined, item)]
        return item


def reader_of(slots: Sequence[Slot]) -> Reader:
    return partial(_load, slots)


def _load(slots: Sequence[Slot], index: Term, lanes: int | None) -> Item:
    return [slot.load(index, lanes) for slot in slots]


def _store(slots: Sequence[Slot], index: Term, item: Item, lanes: int | None) -> None:
    for slot, x in zip(slots, item, strict=True):
        slot.store(index, x, lanes)
