"""The ops that touch memory or report to the host, for one strip of their vectors or for scalars."""

from collections.abc import Callable, Sequence

from warpsimd.codegen.cpu import accesses
from warpsimd.codegen.cpu.accesses import Strip
from warpsimd.codegen.cpu.code import Code, text_of, type_text, typed
from warpsimd.ir.definitions import Operands
from warpsimd.ir.dtypes import BOOL, FLOATS, unsigned
from warpsimd.ir.function import Op
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import Shared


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
    "load": accesses.load,
    "store": accesses.store,
    "gather": accesses.gather,
    "scatter": accesses.scatter,
    "atomic": _atomic,
    "fault": _report,
    "print": _report,
    "prefetch": lambda *_: (),  # The CPU's own prefetcher follows a loop over rows.
    # Launches never overlap on the CPU, and its registers are not shared out.
    "wait_for_previous_kernel": lambda *_: (),
    "start_next_kernel": lambda *_: (),
    "donate_registers": lambda *_: (),
}
