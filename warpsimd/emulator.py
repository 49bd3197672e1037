"""Runs IR, before or after lowering, on batches of warps with NumPy."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from warpsimd.dtypes import Data
from warpsimd.errors import KernelFault
from warpsimd.ir import Body, Constant, Function, Op, Value
from warpsimd.meanings import Fault
from warpsimd.ops import OPS, Kind, compute

# Elements in one NumPy call: enough to hide its overhead, few enough to stay in the CPU's cache.
BATCH_ELEMENTS = 2**16
# Elements in all the live values of a batch, which bounds the memory of a kernel with many registers.
LIVE_ELEMENTS = 2**22


class Emulator:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.dead_after = _last_uses(function.body)
        self.batch = max(1, min(BATCH_ELEMENTS // function.widest, LIVE_ELEMENTS // self._most_live()))

    def _most_live(self) -> int:
        live = most = 1
        for op in self.function.body.walk():
            live += sum(value.type.width or 1 for value in op.results)
            most = max(most, live)
            live -= sum(value.type.width or 1 for value in self.dead_after[op])
        return most

    @np.errstate(all="ignore")
    def run(self, blocks: tuple[int, ...], arguments: Sequence[Any]) -> None:
        """`arguments` holds a `Memory` or a NumPy scalar for each parameter."""
        assert self.function.grid
        warps_per_block = self.function.grid.warps_per_block or 1
        common = [np.array(x, ndmin=2) if isinstance(x, np.generic) else x for x in arguments]
        num_blocks = [np.array([[count]]) for count in blocks]
        total = math.prod(blocks) * warps_per_block
        for first in range(0, total, self.batch):
            block, warp = np.divmod(np.arange(first, min(first + self.batch, total)), warps_per_block)
            block_id = [axis[:, None] for axis in np.unravel_index(block, blocks, order="F")]
            inputs = [*common, *block_id, *num_blocks, warp[:, None]]
            self._run_body(self.function.body, dict(zip(self.function.inputs, inputs, strict=True)), None)

    def _run_body(self, body: Body, values: dict[Value, Any], active: Data | None) -> list[Data]:
        """Every warp of the batch computes every value. Only `active` ones touch memory or fault."""

        def read(operands: Sequence[Value]) -> list[Any]:
            return [x.data if isinstance(x, Constant) else values[x] for x in operands]

        for op in body.ops:
            operands = read(op.operands)
            if op.name == "if":
                results: Sequence[Data] = self._branch(op, operands[0], values, active)
            else:
                if active is not None and OPS[op.name].kind in (Kind.READ, Kind.EFFECT):
                    operands[0] = operands[0] & active
                try:
                    results = compute(op.name, operands, op.attrs)
                except Fault as fault:
                    raise KernelFault(str(fault), op.where) from None
            values.update(zip(op.results, results, strict=True))
            for value in self.dead_after[op]:
                del values[value]
        return read(body.results)

    def _branch(self, op: Op, condition: Data, values: dict[Value, Any], active: Data | None) -> list[Data]:
        sides = [side if active is None else side & active for side in (condition, ~condition)]
        if not (sides[0].any() and sides[1].any()):
            return self._run_body(op.bodies[0 if sides[0].any() else 1], dict(values), active)
        then, otherwise = (self._run_body(op.bodies[i], dict(values), sides[i]) for i in (0, 1))
        return [np.where(condition, a, b) for a, b in zip(then, otherwise, strict=True)]


def _last_uses(body: Body) -> dict[Op, list[Value]]:
    """For each op, the values of its own body that nothing reads after it."""
    dead_after = defaultdict[Op, list[Value]](list)
    last_user: dict[Value, Op] = {}
    for op in body.ops:
        for inner in Body([op]).walk():
            read = inner.operands + tuple(value for nested in inner.bodies for value in nested.results)
            last_user.update((value, op) for value in read if value in last_user)
        last_user.update((value, op) for value in op.results)
        for nested in op.bodies:
            dead_after.update(_last_uses(nested))
    for value, op in last_user.items():
        if value not in body.results:
            dead_after[op].append(value)
    return dead_after
