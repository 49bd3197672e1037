"""Runs IR, before or after lowering, on batches of warps with NumPy.

The warps of a batch that are at the same step, with the same program counter (`pc`), form a group and take
that step together. A branch splits a group. The group at the earliest step goes first, so the parts merge
again where their paths do.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from warpsimd.emulator.dependences import LoopDependences
from warpsimd.emulator.regions import ITERATIONS_PER_CYCLE_CHECK, MaskedRun, deaths
from warpsimd.emulator.steps import Jump, Steps
from warpsimd.errors import DEADLOCK, KernelFault, different_barriers, warn_if_flushing_subnormals
from warpsimd.ir.definitions import Kind
from warpsimd.ir.dtypes import U8, U32, Data, unsigned
from warpsimd.ir.function import Body, Function, Op
from warpsimd.ir.hardware import WARP_SIZE
from warpsimd.ir.nodes import Constant, Value, is_private
from warpsimd.ir.ops import OPS, compute
from warpsimd.ir.semantics.memory import Memory
from warpsimd.ir.semantics.values import Fault

# A NumPy call gets this many elements: enough to hide its overhead, and few enough for the CPU's cache.
BATCH_ELEMENTS = 2**16
# A batch keeps at most this many elements live, which bounds the memory of a kernel with many registers.
LIVE_ELEMENTS = 2**22
# A loop with atomics may be waiting for other warps, so they get a turn after this many iterations.
# Any other keeps its turn, unless a check finds that it is in a cycle.
ITERATIONS_PER_TURN = 32
FIRST_SNAPSHOT = 4  # A cycle detector first saves the state at this check. It is a power of two.


class Observer:
    """Runs each op of a launch for the emulator. The debugging tools are subclasses that also watch them."""

    batch_share = 1  # Batches are made this many times smaller, to leave room for the observer's own memory.

    def start_batch(self, warp_ids: Data, values: dict[Any, Any]) -> None:
        """`values` holds the data of the function's inputs and shared buffers."""

    def run(self, op: Op, operands: list[Any], active: Data) -> tuple[Any, ...]:
        """Returns the data of an op's results. `active` is a column that says which warps are at this op."""
        return compute(op.name, operands, op.attrs)

    def barrier(self, active: Data) -> None:
        """This is called when the `active` warps leave a barrier."""

    def end_batch(self) -> None:
        pass


def only_active(operands: Sequence[Any], active: Data) -> list[Any]:
    """Returns the data of an op's operands, with the first, `enabled`, turned off in the other warps."""
    enabled, *others = operands
    return [enabled & active, *others]


class Emulator:
    """Prepares a kernel once, and then runs launches of it."""

    def __init__(self, function: Function) -> None:
        assert function.grid
        self.function = function
        self.warps_per_block = function.grid.warps_per_block or 1
        flat = Steps.of(function.body)
        self.steps, self.last_use = flat.steps, flat.last_use
        self.dead_in_regions = deaths()
        self.dead_after = defaultdict[int, list[Value]](list)
        for value, step in flat.last_use.items():
            self.dead_after[step].append(value)
        atomics = {op: _atomic_folds(op.bodies[0]) for op in function.body.walk() if op.name == "loop"}
        self.waiting_loops = {op for op, folds in atomics.items() if folds}
        warps = min(BATCH_ELEMENTS // function.widest, LIVE_ELEMENTS // self._peak_live_elements())
        # A GPU need not start a block until others end, so waiting for a later one must show as a deadlock.
        polls = any("load" in folds for folds in atomics.values())
        self.blocks_in_batch = 1 if polls else warps // self.warps_per_block

    def _peak_live_elements(self) -> int:
        """Estimates the most elements that one warp keeps at once, with its part of shared memory."""
        live: dict[Value, int] = {}
        total = most = 1
        for pc, step in enumerate(self.steps):
            for value in step.results if isinstance(step, Op) else step.receivers:
                if value not in live:
                    live[value] = value.type.width or 1
                    total += live[value]
            most = max(most, total)
            total -= sum(live.pop(value, 0) for value in self.dead_after[pc])
        sizes = (
            x.size * WARP_SIZE if is_private(x) else x.size // self.warps_per_block
            for x in self.function.shared
        )
        return most + sum(sizes) // 2

    @np.errstate(all="ignore")
    def run(
        self,
        blocks: tuple[int, ...],
        arguments: Sequence[Any],
        observer: Observer | None = None,
        only: range | None = None,
    ) -> None:
        """Runs all blocks, or `only` some. Each of the `arguments` is a `Memory` or a NumPy scalar."""
        warn_if_flushing_subnormals()
        observer, only = observer or Observer(), range(math.prod(blocks)) if only is None else only
        common = [np.array(x, ndmin=2) if isinstance(x, np.generic) else x for x in arguments]
        num_blocks = [np.array([[count]]) for count in blocks]
        cluster = self.function.cluster
        batch = max(self.blocks_in_batch // observer.batch_share // cluster, 1) * cluster
        for first in only[::batch]:
            warps = np.arange(
                first * self.warps_per_block, min(first + batch, only.stop) * self.warps_per_block
            )
            block, warp = np.divmod(warps, self.warps_per_block)
            block_id = [axis[:, None] for axis in np.unravel_index(block, blocks, order="F")]
            inputs = [*common, *block_id, *num_blocks, warp[:, None]]
            values: dict[Any, Any] = dict(zip(self.function.inputs, inputs, strict=True))
            lanes = np.arange(len(warps) * WARP_SIZE).reshape(-1, WARP_SIZE)
            owners = {
                "lane": lanes,
                "block": block[:, None] - first,
                "cluster": (block[:, None] - first) // cluster,
            }
            values.update((x, Memory.of_blocks(x, owners[x.scope])) for x in self.function.shared)
            observer.start_batch(warps, values)
            _Batch(self, values, warps, observer).run()
            observer.end_batch()


def _atomic_folds(body: Body) -> set[str]:
    return {op.attrs["fold"] for op in body.walk() if op.name == "atomic"}


@dataclass
class _Group:
    """Warps at one step. A value has a row for each warp of the batch, but only `active` rows are valid."""

    active: Data
    values: dict[Any, Any]  # It also has, for each enclosing loop, the clock when this iteration began.

    def read(self, operands: Sequence[Value]) -> list[Any]:
        return [x.data if isinstance(x, Constant) else self.values[x] for x in operands]

    def part(self, chosen: Data) -> "_Group":
        return _Group(self.active & chosen, dict(self.values))

    def join(self, groups: dict[int, "_Group"], pc: int) -> None:
        """Puts this group into `groups` at a step, and merges it with the group that is already there."""
        if not self.active.any():
            return
        if other := groups.get(pc):
            theirs = other.values
            self.values = {
                key: mine if mine is theirs[key] else np.where(self.active, mine, theirs[key])
                for key, mine in self.values.items()
                if key in theirs
            }
            self.active = self.active | other.active
        groups[pc] = self


class _Batch:
    """Schedules the groups of one batch. Each group is in `ready`, `at_barrier` or `resting`, by its step."""

    def __init__(
        self, emulator: Emulator, values: dict[Any, Any], warp_ids: Data, observer: Observer
    ) -> None:
        self.emulator, self.warp_ids, self.observer = emulator, warp_ids, observer
        self.memories = [x for x in values.values() if isinstance(x, Memory)]
        self.cycles = _CycleDetector(values)  # This one watches the whole batch.
        self.own_cycles = _CycleDetector(values)  # This one watches a group that runs a long loop alone.
        self.is_spinning = False  # whether such a group has been found to repeat itself
        self.ready = {0: _Group(np.ones((len(warp_ids), 1), bool), values)}
        self.at_barrier: dict[int, _Group] = {}
        # These stay at a wait, or at the head of a loop, until all the others have had a turn.
        self.resting: dict[int, _Group] = {}
        self.barriers_passed = self.iterations = 0
        self.has_moved = False  # whether a loop has made progress since the resting warps were woken

    def run(self) -> None:
        woken_at = None
        while self.ready:
            pc = min(self.ready)
            self._advance(pc, self.ready.pop(pc))
            if not self.ready:
                self._release_barriers()
            if self.resting and not self.ready:
                state = self._clock(), {pc: x.active.tobytes() for pc, x in self.resting.items()}
                if not self.has_moved and state == woken_at:
                    raise self._deadlock()
                if self.cycles.has_repeated(self.resting, self.at_barrier):
                    raise self._endless_loop()
                self.iterations = 0
                self.ready, self.resting, self.has_moved, woken_at = self.resting, {}, False, state

    def _deadlock(self) -> KernelFault:
        steps, pc = self.emulator.steps, min(self.resting)
        warp_id = self.warp_ids[self.resting[pc].active.argmax()]
        if isinstance(step := steps[pc], Op) and step.definition.blocked:
            return KernelFault(step.definition.deadlock.format(**step.attrs), step.where)._at(warp_id)
        return KernelFault(DEADLOCK, steps[pc - 1].where)._at(warp_id)

    def _endless_loop(self) -> KernelFault:
        """Builds the fault for a batch whose state repeats. It blames the loop, as its waits may well end."""
        for _, group in sorted(self.resting.items()):
            if inside := [loop for loop in self.cycles.repeated if loop in group.values]:
                first = next(x for x in self.emulator.steps if isinstance(x, Jump) and x.loop in inside)
                return KernelFault(DEADLOCK, first.where)._at(self.warp_ids[group.active.argmax()])
        return self._deadlock()

    def _clock(self) -> int:
        """Returns a number that grows whenever something happens that could end another warp's wait."""
        return self.barriers_passed + sum(memory.changes for memory in self.memories)

    def _advance(self, pc: int, group: _Group) -> None:
        """Runs a group from a step until it jumps, has to wait, or ends."""
        steps, dead_after, values = self.emulator.steps, self.emulator.dead_after, group.values
        is_whole = bool(group.active.all())
        while pc < len(steps):
            if isinstance(step := steps[pc], Jump):
                return self._jump(pc, step, group)
            if step.name == "barrier":
                return group.join(self.at_barrier, pc)
            operands, definition = group.read(step.operands), OPS[step.name]
            kind = definition.kind
            if definition.blocked:
                held = definition.blocked(*only_active(operands, group.active), **step.attrs)
                group.part(held).join(self.resting, pc)
                group.active, is_whole = group.active & ~held, is_whole and not held.any()
                if not group.active.any():
                    return None
            if kind is Kind.EFFECT or (kind is Kind.READ and not is_whole):
                operands = only_active(operands, group.active)
            if kind is not Kind.CONTROL:
                values.update(zip(step.results, self._run(step, operands, group.active), strict=True))
            elif not self._run_region(step, group):
                return None
            for value in dead_after[pc]:
                values.pop(value, None)
            pc += 1

    def _run(self, op: Op, operands: list[Any], active: Data) -> tuple[Any, ...]:
        try:
            return self.observer.run(op, operands, active)
        except Fault as fault:
            warp_id = fault.warp_id if fault.row is None else self.warp_ids[fault.row]
            raise KernelFault(str(fault), op.where)._at(warp_id, fault.lane) from None

    def _run_region(self, region: Op, group: _Group) -> bool:
        """Returns whether any lane goes on after it."""
        masked = MaskedRun(dict(group.values), self._run, self.emulator.dead_in_regions, self.warp_ids)
        if goes_on := bool(masked.run(region, group.active).any()):
            group.values.update(zip(region.results, masked.read(region.results), strict=True))
        return goes_on

    def _jump(self, pc: int, jump: Jump, group: _Group) -> None:
        if jump.condition:
            (condition,) = group.read([jump.condition])
            group.part(condition).join(self.ready, pc + 1)
            return group.part(~condition).join(self.ready, jump.target)
        passed: dict[Any, Any] = dict(zip(jump.receivers, group.read(jump.operands), strict=True))
        destination = self.ready
        if jump.loop:
            passed[jump.loop] = np.array([[self._clock()]])
            # An iteration that changed neither the loop's parameters nor the clock would only repeat.
            is_stuck = jump.target <= pc and all(_is_same(group, key, x) for key, x in passed.items())
            self.has_moved |= not is_stuck
            self.iterations += 1
            if jump.target <= pc:
                self.cycles.repeated.add(jump.loop)
                self.own_cycles.repeated.add(jump.loop)
            if is_stuck or (
                jump.loop in self.emulator.waiting_loops and self.iterations >= ITERATIONS_PER_TURN
            ):
                destination, self.iterations = self.resting, 0
        last_use = self.emulator.last_use
        live = {key: x for key, x in group.values.items() if last_use.get(key, jump.target) >= jump.target}
        group = _Group(group.active, live | passed)
        if jump.loop and self.iterations >= ITERATIONS_PER_CYCLE_CHECK:
            # The group rests only if it must: otherwise the warps that have left the loop would run the rest
            # of the kernel a few at a time.
            self.is_spinning = self.is_spinning or self.own_cycles.has_repeated({jump.target: group})
            destination, self.iterations = self.resting if self.is_spinning else self.ready, 0
        group.join(destination, jump.target)

    def _release_barriers(self) -> None:
        """Lets each block go on whose warps have all arrived at the barrier or ended."""
        if not self.at_barrier:
            return
        # The blocks of a cluster take the same branches, so they can pass every barrier together.
        count, steps = self.emulator.warps_per_block * self.emulator.function.cluster, self.emulator.steps

        def whole_blocks(group: _Group) -> Data:
            return group.active.reshape(-1, count).any(axis=1).repeat(count)[:, None]

        waiting, self.at_barrier = self.at_barrier, {}
        for pc, group in waiting.items():
            for other, rivals in waiting.items():
                here, there = steps[pc].where, steps[other].where
                if here != there and (split := whole_blocks(rivals) & group.active).any():
                    raise different_barriers(here, there)._at(self.warp_ids[split.argmax()])
            held = np.logical_or.reduce(
                [np.zeros_like(group.active), *map(whole_blocks, self.resting.values())]
            )
            group.part(held).join(self.at_barrier, pc)
            group.part(~held).join(self.ready, pc + 1)
        if self.ready:
            self.barriers_passed += 1
            self.observer.barrier(np.logical_or.reduce([group.active for group in self.ready.values()]))


class _CycleDetector:
    """Detects that warps are back in an earlier state, as far as their loops depend on it, and so never end.

    As in Brent's algorithm, it saves the state at checks 4, 8, 16 and so on, and compares the later checks
    with that.
    """

    def __init__(self, values: dict[Any, Any]) -> None:
        self.memories = {buffer: x for buffer, x in values.items() if isinstance(x, Memory)}
        self.repeated: set[Op] = set()  # the loops that have iterated since the saved state
        self.rounds, self.loops = 0, frozenset[Op]()
        self.dependences = LoopDependences((), self._may_alias)
        self.kept: list[Any] = []

    def _may_alias(self, a: Value, b: Value) -> bool:
        return np.may_share_memory(self.memories[a].elements, self.memories[b].elements)

    def has_repeated(self, *waiting: dict[int, _Group]) -> bool:
        self.rounds += 1
        if self.kept and self.repeated <= self.loops:
            pairs = zip_longest(self.kept, self._state(waiting))
            if all(np.array_equal(old, new) for old, new in pairs):
                return True
        if self.rounds.bit_count() == 1:
            if self.rounds >= FIRST_SNAPSHOT:
                if self.repeated != self.loops:
                    self.loops = frozenset(self.repeated)
                    self.dependences = LoopDependences(self.loops, self._may_alias)
                self.kept = [np.array(part) for part in self._state(waiting)]
            self.repeated = set()
        return False

    def _state(self, waiting: Sequence[dict[int, _Group]]) -> Iterator[Any]:
        """Yields the state in parts. Memory comes last, so it is seldom compared while a loop advances."""
        yield from (sorted(groups) for groups in waiting)
        for group in (groups[pc] for groups in waiting for pc in sorted(groups)):
            yield group.active
            for value, bits in self.dependences.bits.items():
                if (data := group.values.get(value)) is not None:
                    data = np.where(group.active, data.view(unsigned(data.dtype)), 0)
                    yield data if bits >= 8 * data.itemsize else data & (2**bits - 1)
        for buffer, span, arrivals in self.dependences.reads:
            memory = self.memories[buffer]
            if arrivals:  # Of an mbarrier's count, only the phase's parity and the arrivals within it matter.
                yield memory.elements.view(U32)[::2] % (2 * arrivals)
                continue
            raw = memory.elements.view(U8)
            for origin in (np.unique(memory.origin) * memory.elements.itemsize).tolist():
                first, last = (origin, origin + memory.buffer.size) if memory.buffer else (0, len(raw))
                yield raw[slice(*(min(max(origin + end, first), last) for end in span))]


def _is_same(group: _Group, key: Any, new: Data) -> bool:
    """Returns whether a value of the group has the same bits as `new`, in all its active warps."""
    bits = unsigned(new.dtype)
    return not ((group.values[key].view(bits) != new.view(bits)) & group.active).any()
