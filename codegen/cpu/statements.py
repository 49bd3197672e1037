"""The ops that touch memory or report to the host, for one strip of their vectors or for scalars."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from warpsimd.codegen.cpu.code import Code, lanes_of, text_of, type_text, typed
from warpsimd.codegen.cpu.host import Host
from warpsimd.ir.definitions import Operands
from warpsimd.ir.dtypes import BOOL, FLOATS, I32, I64, U64, unsigned
from warpsimd.ir.function import Op
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import Shared


class Strip(NamedTuple):
    """The `lanes` elements from `start` on, of vectors of some `width`. For scalars both are None."""

    code: Code
    host: Host
    width: int | None
    lanes: int | None
    start: Term

    def indices(self, dtype: np.dtype[np.generic]) -> Term:
        assert self.lanes
        return self.start.cast(dtype) + self.code.iota(self.lanes, dtype)

    def within(self, mask: Term) -> Term:
        """Turns off the lanes past the end of the vectors."""
        if not (self.width and self.lanes and self.width % self.lanes):
            return mask
        return mask & (self.indices(I32) < self.width)


def _read(code: Code, enabled: Term, buffer: Term, offset: Term, fill: Term) -> Term:
    """Lanes that are not enabled read a constant instead, since an empty array has no element to read."""
    is_used = enabled if lanes_of(offset) else code.any(enabled)
    if not is_used.value.is_always(1):
        zeros = code.address(code.table(np.zeros(2, U64)), U64, code.constant(1))  # The shift rounds down.
        here, there = (code.compute(f"ptrtoint ptr {x} to i64", I64) for x in (text_of(buffer), zeros))
        offset = is_used.select(offset, (there - here) >> (fill.dtype.itemsize.bit_length() - 1))
    return enabled.select(code.gather(text_of(buffer), fill.dtype, offset), fill)


def _write(strip: Strip, enabled: Term, buffer: Term, offset: Term, payloads: Sequence[Term]) -> None:
    code = strip.code
    with code.each_lane(enabled, strip.lanes) as lane:
        for step, x in enumerate(payloads):
            address = code.address(text_of(buffer), x.dtype, code.element(offset, lane) + step)
            code.store(address, code.element(x, lane))


class _Row(NamedTuple):
    """A strip of a load or a store that lies in one row of its window."""

    first: Term  # the offset of its first element
    length: Term  # how many elements the window has from there on


def _row(strip: Strip, op: Op, x: Operands) -> _Row | None:
    """Returns None for scalars, and if a strip may span rows."""
    if not (op.payload.type.width and strip.width and strip.lanes):
        return None
    length = x.length if op.length.bounds.low >= 0 else x.length.maximum(0)  # No difference may wrap.
    if not (columns := op.attrs.get("columns")):
        first = x.offset + strip.start * x.stride
        if strip.width % strip.lanes:
            return _Row(first, length.minimum(strip.width) - strip.start)
        is_full = op.length.bounds.low >= strip.width
        return _Row(first, first.constant(strip.lanes) if is_full else length - strip.start)
    if columns % strip.lanes:
        return None
    row = strip.start.apply("div_trunc", strip.start, columns)
    column = strip.start - row * columns
    count = (row < x.row_count).select(length - column, 0)
    return _Row(x.offset + row * x.row_stride + column * x.stride, count)


def _elements(strip: Strip, op: Op, x: Operands, row: _Row | None) -> tuple[Term, Term]:
    """Returns which lanes of a load or a store touch memory, and their offsets."""
    code = strip.code
    if row and strip.lanes:
        inside = code.iota(strip.lanes) < row.length.maximum(0).minimum(strip.lanes).cast(I32)
        return x.enabled & inside, row.first + code.iota(strip.lanes, I64) * x.stride
    index = strip.indices(I32) if op.payload.type.width else code.constant(0, I32)
    if not (columns := op.attrs.get("columns")):
        return x.enabled & (x.length > 0), x.offset
    down = index.apply("div_trunc", index, columns)
    down, across = down.cast(I64), (index - down * columns).cast(I64)
    inside = strip.within(x.enabled) & (across < x.length) & (down < x.row_count)
    return inside, x.offset + down * x.row_stride + across * x.stride


def _is_whole(strip: Strip, x: Operands, row: _Row) -> Term:
    assert strip.lanes
    return (row.length >= strip.lanes) & ~strip.code.any(~x.enabled)


def _load(strip: Strip, op: Op, x: Operands) -> Sequence[Term]:
    code, lanes, row, dtype = strip.code, strip.lanes, _row(strip, op, x), x.payload.dtype

    def by_element() -> Term:
        enabled, offsets = _elements(strip, op, x, row)
        return _read(code, enabled, x.buffer, offsets, x.payload)

    if not (row and x.stride.value.is_always(1)):
        return [by_element()]
    address = code.address(text_of(x.buffer), dtype, row.first)

    def under_a_mask() -> Term:
        mask, fill = (typed(code.spread(y, lanes)) for y in (_elements(strip, op, x, row)[0], x.payload))
        call = f"call {type_text(dtype, lanes)} @llvm.masked.load(ptr align 1 {address}, {mask}, {fill})"
        return code.compute(call, dtype, lanes)

    partly = under_a_mask if dtype.itemsize >= 4 else by_element  # AVX2 has no mask for smaller elements.
    return [
        code.if_rarely(~_is_whole(strip, x, row), partly, lambda: code.load(address, dtype, lanes), lanes)
    ]


def _store(strip: Strip, op: Op, x: Operands) -> Sequence[Term]:
    code, row, done = strip.code, _row(strip, op, x), strip.code.label()
    if row and x.stride.value.is_always(1):
        code.jump_if(~_is_whole(strip, x, row), partly := code.label(), is_rare=True)
        address = code.address(text_of(x.buffer), x.payload.dtype, row.first)
        code.store(address, code.spread(x.payload, strip.lanes))
        code.jump(done)
        code.start(partly)
    enabled, offsets = _elements(strip, op, x, row)
    _write(strip, enabled, x.buffer, offsets, [x.payload])
    code.start(done)
    return ()


def _gather(strip: Strip, op: Op, x: Operands) -> Sequence[Term]:
    enabled, offset = strip.within(x.enabled), x.offset >> (op.attrs.get("per_word", 1).bit_length() - 1)
    return [_read(strip.code, enabled, x.buffer, offset + i, fill) for i, fill in enumerate(x.payloads)]


def _scatter(strip: Strip, op: Op, x: Operands) -> Sequence[Term]:
    _write(strip, strip.within(x.enabled), x.buffer, x.offset, x.payloads)
    return ()


def _atomic(strip: Strip, op: Op, x: Operands) -> Sequence[Term]:
    """The lanes take their turns in order. Only one thread sees a block's shared memory."""
    code, (payload,), lanes = strip.code, x.payloads, strip.lanes
    olds = code.variable(payload.dtype, lanes).set(payload.constant(0))
    with code.each_lane(strip.within(x.enabled), lanes) as lane:
        address = code.address(text_of(x.buffer), payload.dtype, code.element(x.offset, lane))
        value, expected = (code.element(y, lane) for y in (payload, x.expected or payload))
        update = _update_alone if isinstance(op.buffer, Shared) else _update_atomically
        old = update(code, op, address, value, expected)
        olds.set(code.with_element(olds.get(), lane, old))
    return [olds.get()]


def _updated(fold: str, old: Term, value: Term, expected: Term) -> Term:
    if fold == "cas":
        return old.to_bits().equals(expected.to_bits()).select(value, old)
    return value if fold in ("store", "exchange") else old.apply(fold, old, value)


def _update_alone(code: Code, op: Op, address: str, value: Term, expected: Term) -> Term:
    old = code.load(address, value.dtype)
    if op.attrs["fold"] != "load":
        code.store(address, _updated(op.attrs["fold"], old, value, expected))
    return old


def _update_atomically(code: Code, op: Op, address: str, value: Term, expected: Term) -> Term:
    """Each is as strong as "seq_cst", which costs no more than any other order on x86, but for a store."""
    fold, bits, order = op.attrs["fold"], unsigned(value.dtype), f"seq_cst, align {value.dtype.itemsize}"
    if fold in ("add", "and", "or", "xor") and value.dtype not in FLOATS:
        return code.compute(f"atomicrmw {fold} ptr {address}, {typed(value)} {order}", value.dtype)
    code.start(again := code.label())
    seen = code.compute(f"load atomic {type_text(bits)}, ptr {address} {order}", bits)
    if fold != "load":
        new = _updated(fold, value.with_bits(seen), value, expected).to_bits()
        outcome = code.assign(f"cmpxchg ptr {address}, {typed(seen)}, {typed(new)} seq_cst {order}")
        code.jump_if(~code.compute(f"extractvalue {{{type_text(bits)}, i1}} {outcome}, 1", BOOL), again, True)
    return value.with_bits(seen)


def _report(strip: Strip, op: Op, x: Operands) -> Sequence[Term]:
    code, details = strip.code, x.details if op.name == "fault" else x.values
    with code.each_lane(strip.within(x.enabled), strip.lanes, is_rare=True) as lane:
        place = strip.start + lane if (strip.width or 0) > 1 else code.constant(-1)
        strip.host.report(op, place, [code.element(detail, lane) for detail in details])
    return ()


STATEMENTS: dict[str, Callable[[Strip, Op, Operands], Sequence[Term]]] = {
    "load": _load,
    "store": _store,
    "gather": _gather,
    "scatter": _scatter,
    "atomic": _atomic,
    "fault": _report,
    "print": _report,
    "prefetch": lambda *_: (),  # The CPU's own prefetcher follows a loop over rows.
    # Launches never overlap on the CPU, and its registers are not shared out.
    "wait_for_previous_kernel": lambda *_: (),
    "start_next_kernel": lambda *_: (),
    "donate_registers": lambda *_: (),
}
