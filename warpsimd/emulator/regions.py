"""Runs a divergent region on a batch of warps. Every op is computed for all lanes, under a mask."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from warpsimd.emulator.dependences import LoopDependences
from warpsimd.errors import KernelFault
from warpsimd.ir.definitions import Kind
from warpsimd.ir.divergence import used_by
from warpsimd.ir.dtypes import Data, unsigned
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Constant, Label, Value

ITERATIONS_PER_CYCLE_CHECK = 128
ENDLESS = "this loop never ends: all that its exits depend on has repeated"

# Given an op, its operands' data and which warps are at it, it returns the results' data.
RunOp = Callable[[Op, list[Any], Data], tuple[Any, ...]]
Deaths = Callable[[Body], dict[Op, list[Value]]]


def deaths() -> Deaths:
    """Returns a cached function that gives, for each op of a body, the values that it is last to use."""

    @cache
    def of(body: Body) -> dict[Op, list[Value]]:
        last_users = {x: op for op in body.ops for x in used_by(op)}
        dead = defaultdict[Op, list[Value]](list)
        for x in (x for op in body.ops for x in op.results if x not in body.results):
            if x in last_users:
                dead[last_users[x]].append(x)
        return dead

    return of


def _warps_of(lanes: Data) -> Data:
    return np.asarray(lanes.any(axis=1, keepdims=True))


class MaskedRun:
    """One run of one region. `active` has a row for each warp, and a column for each lane once they part."""

    def __init__(self, values: dict[Any, Any], run_op: RunOp, dead: Deaths, warp_ids: Data) -> None:
        self.values, self.run_op, self.dead, self.warp_ids = values, run_op, dead, warp_ids
        self.blocks: dict[Label | None, tuple[Value, ...]] = {None: ()}  # the results of each block
        self.left: dict[Label | None, Data] = {}  # the lanes that have left each of them

    def read(self, operands: Sequence[Value]) -> list[Any]:
        return [x.data if isinstance(x, Constant) else self.values[x] for x in operands]

    def run(self, op: Op, active: Data) -> Data:
        """Runs a control flow op, and returns the lanes that go on after it."""
        nobody = np.zeros((1, 1), bool)
        if op.name == "exit":
            self._assign(self.blocks[op.attrs["label"]], op.operands, active)
            self.left[op.attrs["label"]] = self.left.get(op.attrs["label"], nobody) | active
            return nobody
        if op.name == "loop":
            self._loop(op, active)
            return nobody
        if op.name == "block":
            self.blocks[op.attrs["label"]] = op.results
            return self._side(op, op.bodies[0], active) | self.left.pop(op.attrs["label"], nobody)
        (condition,), (then, otherwise) = self.read(op.operands), op.bodies
        return self._side(op, then, active & condition) | self._side(op, otherwise, active & ~condition)

    def _side(self, op: Op, body: Body, active: Data) -> Data:
        if (active := self._body(body, active)).any():
            self._assign(op.results, body.results, active)
        return active

    def _assign(self, receivers: Sequence[Value], operands: Sequence[Value], active: Data) -> None:
        for receiver, data in zip(receivers, self.read(operands), strict=True):
            chosen = active if receiver.type.width else _warps_of(active)
            self.values[receiver] = np.where(chosen, data, self.values.get(receiver, data))

    def _body(self, body: Body, active: Data) -> Data:
        dead, warps = self.dead(body), _warps_of(active)
        for op in body.ops:
            if not warps.any():
                break
            if op.is_control_flow:
                warps = _warps_of(active := self.run(op, active))
            else:
                operands = self.read(op.operands)
                if op.definition.kind in (Kind.READ, Kind.EFFECT):
                    is_per_lane = op.name == "fault" or any(x.type.width for x in op.operands)
                    operands[0] = operands[0] & (active if is_per_lane else warps)
                self.values.update(zip(op.results, self.run_op(op, operands, warps), strict=True))
            for x in dead.get(op, ()):
                self.values.pop(x, None)
        return active

    def _loop(self, loop: Op, active: Data) -> None:
        """As in Brent's algorithm, the state is saved at ever longer intervals, to find an endless loop."""
        (body,), carried, saved = loop.bodies, loop.operands, list[Data]()
        deciding: dict[Value, int] | None = None
        for iteration in count(1):
            self.values.update(zip(body.params, self.read(carried), strict=True))
            checks, rest = divmod(iteration, ITERATIONS_PER_CYCLE_CHECK)
            if not rest:
                deciding = LoopDependences([loop], lambda a, b: False).bits if deciding is None else deciding
                state = [active, *(self._bits(x, deciding[x], active) for x in body.params if x in deciding)]
                if saved and all(map(np.array_equal, saved, state)):
                    row, lane = np.argwhere(active)[0]
                    raise KernelFault(ENDLESS, loop.where)._at(self.warp_ids[row], lane)
                saved = state if checks.bit_count() == 1 else saved
            if not (active := self._body(body, active)).any():
                return
            carried = body.results

    def _bits(self, value: Value, low_bits: int, active: Data) -> Data:
        data = self.values[value]
        kept = 2 ** min(low_bits, 8 * data.itemsize) - 1
        return np.where(active, data.view(unsigned(data.dtype)) & kept, 0)
