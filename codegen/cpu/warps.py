"""The code of one warp. Neighbouring ops on vectors of one width are fused into a loop over their strips.

A vector is kept in the frame only if something outside its loop uses it, and cannot just load it again.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from warpsimd.codegen.cpu.accesses import Strip
from warpsimd.codegen.cpu.code import Code, Lines, Variable, ramp_of, with_ramp
from warpsimd.codegen.cpu.crossings import CROSSINGS
from warpsimd.codegen.cpu.folds import Folder, Reader
from warpsimd.codegen.cpu.frame import Frame, Slot
from warpsimd.codegen.cpu.host import Host
from warpsimd.codegen.cpu.prefetching import Prefetcher
from warpsimd.codegen.cpu.ramps import Ramp
from warpsimd.codegen.cpu.scheduling import COSTLY, WAITS, Scheduler, work_of
from warpsimd.codegen.cpu.statements import STATEMENTS
from warpsimd.codegen.cpu.strips import StripRun
from warpsimd.codegen.cpu.tiles import phase_goes_on
from warpsimd.ir.definitions import Kind
from warpsimd.ir.divergence import divergent_ops, used_by
from warpsimd.ir.function import Body, Op
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import ALWAYS, Constant, Label, Shared, Value

# A reduction repeats the code of the ops that it takes in, so those may have one costly op at most.
MOST_FUSED_WORK = COSTLY + 8

Receiver = Variable | Slot  # where control flow leaves a scalar or a vector
Moves = Sequence[tuple[Slot, Value]]


def _statements_of(op: Op) -> list[Op]:
    return [x for x in Body([op]).walk() if x.name in STATEMENTS]


def _reduces_to_scalars(op: Op) -> bool:
    return op.name == "reduce" and not op.results[0].type.width


def _reloadable(body: Body) -> set[Op]:
    """Returns the loads from arrays that nothing writes, whose results need not be in slots."""
    written, needed_in_slots = {op.target for op in body.walk()}, set[Value]()
    for op in body.ops:
        if op.is_control_flow or (op.name in CROSSINGS and not _reduces_to_scalars(op)):
            needed_in_slots.update(used_by(op))
    loads = (op for op in body.ops if op.name == "load" and op.buffer not in written)
    return {op for op in loads if op.results[0] not in needed_in_slots}


class Scalar:
    """A scalar is in a register, and also in the frame if it is used after the warp has waited."""

    def __init__(self, frame: Frame, term: Term, epoch: int) -> None:
        self.frame, self.term, self.epoch, self.made_at = frame, term, epoch, frame.clock
        self.gap: Lines = frame.code.gap()
        self.slot: Slot | None = None

    def get(self, epoch: int) -> Term:
        if epoch == self.epoch:
            return self.term
        if not self.slot:
            self.slot = self.frame.slot(self.term.dtype, 1)
            self.slot.first_use = self.made_at
            with self.frame.code.filling(self.gap):
                self.slot.store(0, self.term)
        return self.slot.load(0)


class Warp:
    def __init__(
        self, frame: Frame, host: Host, scheduler: Scheduler, inputs: dict[Value, Term], may_alias: bool
    ) -> None:
        self.frame, self.host, self.scheduler, self.may_alias = frame, host, scheduler, may_alias
        self.code: Code = frame.code
        # Where each value is. An op stands for an `iota` or a load, which each loop runs for itself.
        self.places: dict[Value, Term | Scalar | Slot | Op] = {**inputs}
        self.ramps: dict[Value, Ramp] = {}  # the vectors in slots that are known to be ramps
        self.pending: list[Op] = []  # the ops of the next loop
        self.statements: list[Op] = []  # the reads and effects among them, at any depth
        self.width = 0  # that of their vectors
        self.epoch = 0  # It grows wherever a warp may have waited, and so lost its registers.
        self.blocks: dict[Label | None, tuple[Sequence[Receiver], str]] = {None: ((), scheduler.ended)}

    def emit(self, body: Body) -> None:
        self.divergent = divergent_ops(body)
        self.uses = Counter(x for op in body.ops for x in used_by(op))
        self.prefetcher = Prefetcher(self.code, body)
        # What the prefetcher follows is contiguous, and short enough to stay in the cache.
        self.reloadable = set() if self.may_alias else _reloadable(body) & self.prefetcher.accesses
        self._body(body)
        self._flush()
        self.prefetcher.finish()

    def _body(self, body: Body) -> None:
        for op in body.ops:
            if op.name == "iota":
                self.places[op.results[0]] = op
            elif op.name == "splat":
                self._define(op.results[0], self._scalar(op.a))
            elif op.name == "barrier":
                self._flush()
                self.epoch += self.scheduler.barrier()
            elif op.name in WAITS:
                self._wait(op)
            elif _reduces_to_scalars(op):
                self._reduce(op)
            elif op.name in CROSSINGS:
                self._cross(op)
            elif op.is_control_flow and op not in self.divergent:
                self._control_flow(op)
            else:
                self._lanewise(op)

    # Values

    def _define(self, value: Value, x: Term | Slot) -> None:
        self.places[value] = Scalar(self.frame, x, self.epoch) if isinstance(x, Term) else x

    def _is_uniform(self, value: Value) -> bool:
        """Whether it is a scalar, or a vector that is known to repeat one."""
        if isinstance(value, Constant):
            return value.is_splat
        return isinstance(self.places.get(value), Term | Scalar)

    def _scalar(self, value: Value) -> Term:
        if isinstance(value, Constant):
            return self.code.term(value.element if value.type.width else value)
        place = self.places[value]
        assert isinstance(place, Term | Scalar)
        return place.get(self.epoch) if isinstance(place, Scalar) else place

    def _slot(self, value: Value) -> Slot:
        if isinstance(value, Constant) and not value.is_splat:
            return self.frame.table(value.data[0])
        if not isinstance(place := self.places.get(value), Slot):
            place = self.frame.slot(value.type.dtype, value.type.width or 1)
            self._flush([(place, value)])
        return place

    def _fetcher(self, strip: Strip) -> Callable[[Value], Term]:
        def fetch(value: Value) -> Term:
            if self._is_uniform(value):
                return self._scalar(value)
            if isinstance(self.places.get(value), Op):
                return strip.indices(value.type.dtype)
            return with_ramp(self._slot(value).load(strip.start, strip.lanes), self.ramps.get(value))

        return fetch

    # Loops over strips

    def _lanewise(self, op: Op) -> None:
        values = [*used_by(op), *op.results]
        width = next((x.type.width for x in values if x.type.width), None)
        is_uniform = op.definition.kind is Kind.LANEWISE and all(map(self._is_uniform, op.operands))
        if width and not is_uniform:
            if width != self.width or self._must_follow(op, is_fused=True):
                self._flush()
            if op in self.prefetcher.accesses:
                self.prefetcher.follow(op, self._scalar(op.buffer), self._scalar(op.offset))
            self.pending.append(op)
            self.statements += _statements_of(op)
            self.width = width
            return
        if self._must_follow(op, is_fused=False):
            self._flush()
        run = StripRun(Strip(self.code, self.host, None, None, self.code.constant(0)), self._scalar)
        run.run(op)
        for result in op.results:
            self._define(result, run.terms[result])

    def _must_follow(self, op: Op, is_fused: bool) -> bool:
        """Whether the pending ops must end before this one. It would join their loop, or else go first."""
        for later in _statements_of(op):
            for earlier in self.statements:
                if earlier.definition.kind is Kind.EFFECT and (not is_fused or later.name == "print"):
                    return True
                if earlier.name == "print" or self._may_clash(earlier, later):
                    return True
        return False

    def _may_clash(self, a: Op, b: Op) -> bool:
        if not (a.definition.buffers and b.definition.buffers and (a.target or b.target)):
            return False
        is_shared = isinstance(a.buffer, Shared) or isinstance(b.buffer, Shared)
        return a.buffer is b.buffer or (self.may_alias and not is_shared)

    def _flush(self, moves: Moves = ()) -> None:
        """Emits the pending ops, and then copies vectors into slots, all at once."""
        for width in dict.fromkeys([self.width] * bool(self.pending) + [slot.width for slot, _ in moves]):
            own = [move for move in moves if move[0].width == width]
            read = self._take_pending(width, [x for _, x in own])
            with self.code.loop(width, lanes := self.frame.lanes_for(width)) as start:
                for (slot, _), term in zip(own, read(start, lanes), strict=True):
                    slot.store(start, term, lanes)

    def _take_pending(self, width: int, wanted: Sequence[Value]) -> Reader:
        """Returns what runs the pending ops on one strip, and gives that strip of the wanted vectors."""
        ops, self.pending, self.statements = self.pending, [], []
        self.frame.clock += 1
        inside = Counter([*(x for op in ops for x in used_by(op)), *wanted])
        reloads = [x for x in map(self.places.get, inside) if isinstance(x, Op) and x.name == "load"]
        kept = {x: op for op in ops for x in op.results if self.uses[x] > inside[x]}
        slots = {x: self.frame.slot(x.type.dtype, width) for x, op in kept.items() if not self._reloads(op)}
        self.places.update(kept | slots)

        def read(start: Term, lanes: int) -> list[Term]:
            strip = Strip(self.code, self.host, width, lanes, start)
            self.prefetcher.offer(strip, ops)
            run = StripRun(strip, self._fetcher(strip))
            for op in reloads + ops:
                run.run(op)
                for x in (x for x in op.results if x in slots):
                    slots[x].store(start, run.terms[x], lanes)
                    # The masks of a ramp's exceptions are registers, which a later loop cannot read.
                    if (ramp := ramp_of(run.terms[x])) and not ramp.exceptions:
                        self.ramps[x] = ramp
            return run.read(wanted)

        return read

    def _reloads(self, op: Op) -> bool:
        return op in self.reloadable and all(map(self._is_uniform, op.operands))

    def _reduce(self, op: Op) -> None:
        """Folds to scalars. The first pass also runs the pending ops, if they are few and have no effects."""
        width = op.sources[0].type.width
        is_pure = all(x.definition.kind in (Kind.LANEWISE, Kind.READ) for x in self.pending)
        if width != self.width or not is_pure or work_of(Body(self.pending), width, 1) > MOST_FUSED_WORK:
            self._flush()
        read = self._take_pending(width, op.sources)
        folder = Folder(self.frame, op.attrs["fold"], [*map(self._scalar, op.identities)])
        for result, total in zip(op.results, folder.reduce(read, 1, width), strict=True):
            self._define(result, total.load(0))

    def _cross(self, op: Op) -> None:
        is_known = all(x in self.places or isinstance(x, Constant) for x in op.operands)
        if not is_known or op.definition.kind is Kind.EFFECT:
            self._flush()
        if op.name == "any" and self._is_uniform(op.mask):
            return self._define(op.results[0], self._scalar(op.mask))
        slots = {x: self._slot(x) for x in op.operands if x.type.width}
        self.frame.clock += 1
        operands = [slots.get(x) or self._scalar(x) for x in op.operands]
        for result, x in zip(op.results, CROSSINGS[op.name](self.frame, op, *operands), strict=True):
            self._define(result, x)

    def _wait(self, op: Op) -> None:
        """Lets the other warps run until an mbarrier's phase has ended, or the whole warpgroup has come."""
        self._flush()
        code, scheduler, is_meeting = self.code, self.scheduler, op.name == "meet_warpgroup"
        code.jump_if(~self._scalar(op.enabled), end := code.label())
        if is_meeting:
            scheduler.arrive_in_warpgroup()
        scheduler.note_progress()
        code.start(head := code.label())
        self.epoch += scheduler.waits_in(op)
        if is_meeting:
            code.jump_if(~scheduler.warpgroup_is_behind(), end)
        else:
            code.jump_if(~phase_goes_on(code, op, op.bind([*map(self._scalar, op.operands)])), end)
        with code.when(scheduler.poll_in_vain(), is_rare=True):
            message = (op.definition.deadlock or "").format(**op.attrs)
            self.host.report(
                Op("fault", (ALWAYS,), {"message": message}, (), op.where), code.constant(-1), ()
            )
        scheduler.take_turns(op)
        code.jump(head)
        code.start(end)

    # Control flow that the whole warp takes together

    def _receivers(self, values: Sequence[Value]) -> list[Receiver]:
        types = [x.type for x in values]
        return [self.frame.slot(x.dtype, x.width) if x.width else self.code.variable(x.dtype) for x in types]

    def _jump(self, receivers: Sequence[Receiver], label: str, values: Sequence[Value]) -> None:
        pairs = [*zip(receivers, values, strict=True)]
        self._flush([(to, x) for to, x in pairs if isinstance(to, Slot) and self.places.get(x) is not to])
        for to, x in pairs:
            if isinstance(to, Variable):
                to.set(self._scalar(x))
        self.code.jump(label)

    def _land(self, receivers: Sequence[Receiver], label: str, values: Sequence[Value], op: Op) -> None:
        self.code.start(label)
        self.epoch += self.scheduler.waits_in(op)
        for receiver, x in zip(receivers, values, strict=True):
            self._define(x, receiver.get() if isinstance(receiver, Variable) else receiver)

    def _control_flow(self, op: Op) -> None:
        if op.name == "exit":
            return self._jump(*self.blocks[op.attrs["label"]], op.operands)
        if op.name == "loop":
            return self._loop(op)
        self._flush()
        results, end = self._receivers(op.results), self.code.label()
        labels = [self.code.label() for _ in op.bodies]
        if op.name == "block":
            self.blocks[op.attrs["label"]] = results, end
        else:
            self.code.jump_if(~self._scalar(op.condition), labels[1])
        for body, label in zip(op.bodies, labels, strict=True):
            self.code.start(label)
            self._body(body)
            self._leave(body, results, end)
        self._land(results, end, op.results, op)

    def _leave(self, body: Body, receivers: Sequence[Receiver], label: str) -> None:
        if body.falls_through:
            self._jump(receivers, label, body.results)
        else:
            self._flush()
            self.code.jump(self.scheduler.ended)

    def _loop(self, loop: Op) -> None:
        (body,), head = loop.bodies, self.code.label()
        params = self._receivers(body.params)
        self._jump(params, head, loop.operands)
        with self.frame.repeating():
            self._land(params, head, body.params, loop)
            self.host.spend(work_of(body, self.code.target.lanes, iterations=1))
            self.epoch += self.scheduler.take_turns(loop)
            self._body(body)
            self._leave(body, params, head)
