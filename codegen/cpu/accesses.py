"""Loads, stores, gathers and scatters, for one strip of their vectors or for scalars."""

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from warpsimd.codegen.cpu.code import Code, Spill, lanes_of, ramp_of, text_of, type_text, typed, with_ramp
from warpsimd.codegen.cpu.host import Host
from warpsimd.codegen.cpu.ramps import RAMP_DTYPES, Ramp
from warpsimd.ir.definitions import Operands
from warpsimd.ir.dtypes import I32, I64, U64
from warpsimd.ir.function import Op
from warpsimd.ir.math.terms import Term

SHORTEST_RUN = 4  # Shorter rows of a matrix are moved element by element.


class Strip(NamedTuple):
    """The `lanes` elements from `start` on, of vectors of some `width`. For scalars both are None."""

    code: Code
    host: Host
    width: int | None
    lanes: int | None
    start: Term

    def indices(self, dtype: np.dtype[np.generic]) -> Term:
        assert self.lanes
        indices = self.start.cast(dtype) + self.code.iota(self.lanes, dtype)
        return with_ramp(indices, Ramp(1) if dtype in RAMP_DTYPES else None)

    def within(self, mask: Term) -> Term:
        """Turns off the lanes past the end of the vectors."""
        if not (self.width and self.lanes and self.width % self.lanes):
            return mask
        return mask & (self.indices(I32) < self.width)


def _read(code: Code, enabled: Term, buffer: Term, offset: Term, fills: Sequence[Term]) -> list[Term]:
    """Gives each lane as many consecutive elements as there are fills."""
    dtype = fills[0].dtype
    if len(fills) == 1 and lanes_of(offset) and code.target.gathers(dtype):
        return [code.masked_gather(text_of(buffer), offset, enabled, fills[0])]
    is_used = enabled if lanes_of(offset) else code.any(enabled)
    if not is_used.value.is_always(1):
        # Lanes that are not enabled read a constant instead, since an empty array has no element to read.
        table = code.table(np.zeros(1 + len(fills), U64))
        zeros = code.address(table, U64, code.constant(1))  # The shift below may land up to 7 bytes sooner.
        here, there = (code.compute(f"ptrtoint ptr {x} to i64", I64) for x in (text_of(buffer), zeros))
        offset = is_used.select(offset, (there - here) >> (dtype.itemsize.bit_length() - 1))
    return [*map(enabled.select, code.gather_runs(text_of(buffer), dtype, offset, len(fills)), fills)]


def _write(code: Code, enabled: Term, buffer: Term, offset: Term, payloads: Sequence[Term]) -> None:
    offsets, spills = Spill(code, offset), [Spill(code, x) for x in payloads]
    with code.each_lane(enabled, lanes_of(enabled, offset, *payloads)) as lane:
        for step, spill in enumerate(spills):
            code.store(code.address(text_of(buffer), spill.dtype, offsets[lane] + step), spill[lane])


class Run(NamedTuple):
    """Lanes of a load or a store that lie in one row of its window."""

    code: Code
    lanes: int
    enabled: Term
    payload: Term
    address: str  # that of its first element
    stride: Term
    length: Term  # how many elements the window has from there on

    @property
    def _is_partial(self) -> Term:
        return (self.length < self.lanes) | self.code.any(~self.enabled)

    @property
    def _has_masked_instruction(self) -> bool:
        """AVX2 has none for smaller elements."""
        return self.stride.value.is_always(1) and self.payload.dtype.itemsize >= 4

    def _mask(self) -> Term:
        inside = self.code.iota(self.lanes) < self.length.maximum(0).minimum(self.lanes).cast(I32)
        return self.enabled & inside

    def _address_of(self, lane: Term) -> str:
        return self.code.address(self.address, self.payload.dtype, lane * self.stride)

    def load(self) -> Term:
        whole = partial(self.code.load_strided, self.address, self.payload.dtype, self.stride, self.lanes)
        return self.code.if_rarely(
            self._is_partial, lambda: [self._load_partly()], lambda: [whole()], self.lanes
        )[0]

    def _load_partly(self) -> Term:
        code, dtype, fill = self.code, self.payload.dtype, self.code.spread(self.payload, self.lanes)
        if self._has_masked_instruction:
            operands = f"ptr align 1 {self.address}, {typed(self._mask())}, {typed(fill)}"
            return code.compute(
                f"call {type_text(dtype, self.lanes)} @llvm.masked.load({operands})", dtype, self.lanes
            )
        result = Spill(code, fill)
        with code.each_lane(self._mask(), self.lanes) as lane:
            result[lane] = code.load(self._address_of(lane), dtype)
        return result.whole()

    def store(self) -> None:
        code, done = self.code, self.code.label()
        code.jump_if(self._is_partial, partly := code.label(), is_rare=True)
        payload = code.spread(self.payload, self.lanes)
        code.store_strided(self.address, self.stride, payload)
        code.jump(done)
        code.start(partly)
        self._store_partly()
        code.start(done)

    def _store_partly(self) -> None:
        code = self.code
        if self._has_masked_instruction:
            payload, mask = typed(code.spread(self.payload, self.lanes)), typed(self._mask())
            return code.add(f"call void @llvm.masked.store({payload}, ptr align 1 {self.address}, {mask})")
        elements = Spill(code, self.payload)
        with code.each_lane(self._mask(), self.lanes) as lane:
            code.store(self._address_of(lane), elements[lane])


def _runs(strip: Strip, op: Op, x: Operands) -> list[Run]:
    """Cuts a strip into runs of one length. There are none for scalars, or if the rows do not allow that."""
    code, _, width, lanes, start = strip
    if not (op.payload.type.width and width and lanes):
        return []

    def run(count: int, number: int, offset: Term, length: Term) -> Run:
        part = partial(code.shuffle, indices=number * count + np.arange(count))
        enabled, payload = (y if count == lanes else part(y) for y in (x.enabled, x.payload))
        address = code.address(text_of(x.buffer), payload.dtype, offset)
        return Run(code, count, enabled, payload, address, x.stride, length)

    length = x.length if op.length.bounds.low >= 0 else x.length.maximum(0)  # No difference may wrap.
    if not (columns := op.attrs.get("columns")):
        if width % lanes:
            left = length.minimum(width) - start
        else:
            left = code.constant(lanes) if op.length.bounds.low >= width else length - start
        return [run(lanes, 0, x.offset + start * x.stride, left)]
    count = min(columns, lanes)
    if max(columns, lanes) % count or count < min(SHORTEST_RUN, lanes):
        return []
    top, rows = start.apply("div_trunc", start, columns), x.row_count.minimum(width // columns)
    column = start - top * columns if columns > lanes else code.constant(0)
    return [
        run(
            count,
            i,
            x.offset + (top + i) * x.row_stride + column * x.stride,
            (top + i < rows).select(length - column, 0),
        )
        for i in range(lanes // count)
    ]


def _elements(strip: Strip, op: Op, x: Operands) -> tuple[Term, Term]:
    """Returns which lanes of a scalar's or a matrix's access touch memory, and their offsets."""
    if not (columns := op.attrs.get("columns")):
        return x.enabled & (x.length > 0), x.offset
    index = strip.indices(I32) if op.payload.type.width else strip.code.constant(0, I32)
    down = index.apply("div_trunc", index, columns)
    down, across = down.cast(I64), (index - down * columns).cast(I64)
    inside = strip.within(x.enabled) & (across < x.length) & (down < x.row_count)
    return inside, x.offset + down * x.row_stride + across * x.stride


def load(strip: Strip, op: Op, x: Operands) -> Sequence[Term]:
    if runs := _runs(strip, op, x):
        return [strip.code.concatenate([run.load() for run in runs])]
    enabled, offsets = _elements(strip, op, x)
    return _read(strip.code, enabled, x.buffer, offsets, [x.payload])


def store(strip: Strip, op: Op, x: Operands) -> Sequence[Term]:
    for run in (runs := _runs(strip, op, x)):
        run.store()
    if not runs:
        enabled, offsets = _elements(strip, op, x)
        _write(strip.code, enabled, x.buffer, offsets, [x.payload])
    return ()


def _gaps(code: Code, enabled: Term, offset: Term, run: int) -> Term | None:
    """If the offsets are a ramp of adjacent runs, returns whether a lane is left out, or the ramp wraps."""
    if not (ramp := ramp_of(offset)) or ramp.step != run or not (lanes := lanes_of(offset)):
        return None
    first, last = (code.element(offset, code.constant(lane)) for lane in (0, lanes - 1))
    left_out = reduce(operator.or_, map(code.term, ramp.exceptions), ~enabled)
    return code.any(left_out) | ~(last - first).equals((lanes - 1) * run)


def gather(strip: Strip, op: Op, x: Operands) -> Sequence[Term]:
    code, enabled, count = strip.code, strip.within(x.enabled), len(x.payloads)
    per_word, dtype, lanes = op.attrs.get("per_word", 1), x.payloads[0].dtype, strip.lanes or 1

    def in_words(offset: Term) -> Term:
        return offset >> (per_word.bit_length() - 1)

    def by_lane() -> list[Term]:
        return _read(code, enabled, x.buffer, in_words(x.offset), x.payloads)

    if (gaps := _gaps(code, enabled, x.offset, count * per_word)) is None:
        return by_lane()

    def at_once() -> list[Term]:
        first = in_words(code.element(x.offset, code.constant(0)))
        runs = code.load(code.address(text_of(x.buffer), dtype, first), dtype, lanes * count)
        return code.deinterleaved(runs, count)

    return code.if_rarely(gaps, by_lane, at_once, lanes)


def scatter(strip: Strip, op: Op, x: Operands) -> Sequence[Term]:
    code, enabled, count, lanes = strip.code, strip.within(x.enabled), len(x.payloads), strip.lanes or 1

    def by_lane() -> list[Term]:
        _write(code, enabled, x.buffer, x.offset, x.payloads)
        return []

    if (gaps := _gaps(code, enabled, x.offset, count)) is None:
        return by_lane()

    def at_once() -> list[Term]:
        fields = code.concatenate([code.spread(y, lanes) for y in x.payloads])
        runs = code.shuffle(fields, np.arange(count * lanes).reshape(count, lanes).T.ravel())
        code.store(
            code.address(text_of(x.buffer), runs.dtype, code.element(x.offset, code.constant(0))), runs
        )
        return []

    return code.if_rarely(gaps, by_lane, at_once, lanes)
