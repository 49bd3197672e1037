"""Runs the warps of a block in turn on one thread, and decides whether blocks may share out among threads."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from warpsimd.codegen.cpu.code import Code, typed
from warpsimd.ir.divergence import used_by
from warpsimd.ir.dtypes import BOOL, I64
from warpsimd.ir.function import Body, Function, Op
from warpsimd.ir.hardware import WARPGROUP
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import Shared, Value
from warpsimd.ir.semantics.folds import FOLDS, is_order_free

COSTLY = 16  # An op such as `math` counts as this many.
WAITS = frozenset({"mbarrier_wait", "meet_warpgroup"})  # A warp polls at these.
_ENDED = -1


def work_of(body: Body, lanes: int, iterations: int) -> int:
    """Estimates the ops on strips that a body runs, if each loop in it makes this many iterations."""
    work = 1
    for op in body.ops:
        width = max((x.type.width or 1 for x in op.operands + op.results), default=1)
        if op.name in ("copy", "mma"):
            width = math.prod(op.attrs["shape"])
        work += -(-width // lanes) * (COSTLY if op.definition.is_costly else 1)
        work += sum(work_of(x, lanes, iterations) for x in op.bodies) * (
            iterations if op.name == "loop" else 1
        )
    return work


def _observers(body: Body) -> set[Op]:
    """Returns the atomics whose results are used."""
    used = {x for op in body.ops for x in used_by(op)}
    return {op for op in body.walk() if op.name == "atomic" and op.results[0] in used}


def order_matters(function: Function, may_alias: bool) -> bool:
    """Returns whether prints or atomics could show in which order the blocks have run."""
    observers, updates = _observers(function.body), defaultdict[Value | None, set[object]](set)
    for op in function.body.walk():
        if op.name == "atomic" and not isinstance(op.buffer, Shared):
            fold, dtype = op.attrs["fold"], op.payloads[0].type.dtype
            if op in observers or not (fold in FOLDS and is_order_free(fold, dtype)):
                return True
            updates[None if may_alias else op.buffer].add((fold, dtype))
        elif op.name == "print":
            return True
    return any(len(kinds) > 1 for kinds in updates.values())


class Scheduler:
    """A warp that waits notes where it is to go on, and the next takes over. Each then has its own frame.

    It waits at barriers and `WAITS`, and in each iteration of a loop that watches memory with atomics.
    """

    def __init__(self, code: Code, function: Function) -> None:
        assert function.grid
        self.code, self.warps = code, function.grid.warps_per_block or 1
        ops, observers = [*function.body.walk()] if self.warps > 1 else [], _observers(function.body)
        self._waits = {op for op in ops if op.name == "barrier" or op.name in WAITS}
        self._waits |= {
            op for op in ops if op.name == "loop" and not observers.isdisjoint(op.bodies[0].walk())
        }
        self.frames = self.warps if self._waits else 1
        self.ended, self._next_warp = code.label(), code.label()
        self._resumptions: list[str] = []
        self._vain_polls = code.variable(I64)  # those since a warp last did anything else

    def waits_in(self, op: Op) -> bool:
        return bool(self._waits) and not self._waits.isdisjoint(Body([op]).walk())

    @contextmanager
    def each_warp(self) -> Iterator[Term]:
        """Yields the number of a warp, for the code that it runs."""
        if self._waits:
            yield from self._in_rounds()
            return
        with self.code.loop(self.warps) as warp:
            yield warp
            self.code.start(self.ended)

    def _in_rounds(self) -> Iterator[Term]:
        """After a round in which no warp stopped to poll, all have ended or are at the barrier."""
        code, no = self.code, self.code.constant(False, BOOL)
        places = code.on_stack(f"[{self.warps} x i64]")
        code.store(places, code.spread(code.constant(0), self.warps))
        # This counts how often each warp has come to meet its warpgroup. A missing warp never comes.
        self._meetings = code.on_stack(f"[{self.warps + WARPGROUP} x i64]")
        if any(op.name == "meet_warpgroup" for op in self._waits):
            code.store(self._meetings, code.spread(code.constant(0), self.warps + WARPGROUP))
        self._is_polling, self._is_waiting = code.variable(BOOL).set(no), code.variable(BOOL)
        code.start(new_round := code.label())
        self._is_held = self._is_polling.get()
        self._is_polling.set(no)
        self._is_waiting.set(no)
        with code.loop(self.warps) as warp:
            self._warp, self._place = warp, code.address(places, I64, warp)
            yield warp
            code.start(self.ended)
            code.store(self._place, code.constant(_ENDED))
            self.note_progress()
            code.start(self._next_warp)
        code.jump_if(self._is_waiting.get(), new_round)

    @contextmanager
    def resuming(self) -> Iterator[None]:
        """Wraps the warp's own code, which it enters wherever it had stopped."""
        if not self._waits:
            yield
            return
        place, gap = self.code.load(self._place, I64), self.code.gap()
        self._resumptions.append(self.code.label())
        self.code.start(self._resumptions[0])
        yield
        cases = " ".join(f"i64 {number}, label %{x}" for number, x in enumerate(self._resumptions))
        with self.code.filling(gap):
            self.code.end(f"switch {typed(place)}, label %{self._next_warp} [{cases}]")

    def barrier(self) -> bool:
        """Returns whether the warp may stop here."""
        if self._waits:
            self.note_progress()
            self._stop()
            with self.code.when(self._is_held):
                self._is_waiting.set(self._is_held)
                self.code.jump(self._next_warp)
        return bool(self._waits)

    def note_progress(self) -> None:
        self._vain_polls.set(self.code.constant(0))

    def poll_in_vain(self) -> Term:
        """Returns whether a whole round has passed in which no warp did anything else: a deadlock."""
        return self._vain_polls.set(self._vain_polls.get() + 1).get() > self.warps

    def arrive_in_warpgroup(self) -> None:
        own = self.code.address(self._meetings, I64, self._warp)
        self.code.store(own, self.code.load(own, I64) + 1)

    def warpgroup_is_behind(self) -> Term:
        code = self.code
        own, group = (code.address(self._meetings, I64, x) for x in (self._warp, self._warp & -WARPGROUP))
        return code.any(code.load(group, I64, WARPGROUP) < code.load(own, I64))

    def take_turns(self, op: Op) -> bool:
        """Returns whether the warp may stop here, at the head of a loop or in a wait that has not ended."""
        if op in self._waits:
            if op.name == "loop":  # It may yet see another block's write.
                self.note_progress()
            self._is_polling.set(self.code.constant(True, BOOL))
            self._stop()
        return op in self._waits

    def _stop(self) -> None:
        code = self.code
        code.store(self._place, code.constant(len(self._resumptions)))
        self._is_waiting.set(code.constant(True, BOOL))
        code.jump(self._next_warp)
        self._resumptions.append(code.label())
        code.start(self._resumptions[-1])
