"""The allocations and launches of a replay on the "cpu" backend, and its report of a fault."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from warpsimd.errors import KernelFault
from warpsimd.ir.dtypes import U8
from warpsimd.launch.fingerprints import Call
from warpsimd.launch.replay_runs import Allocation, Run
from warpsimd.launch.replay_source import ReplayWriter
from warpsimd.runtime import cpu
from warpsimd.runtime.arrays import Array
from warpsimd.runtime.recording import CpuLaunch, Recording
from warpsimd.symbolic.arrays import row_major_strides
from warpsimd.symbolic.paths import Unrepeatable


class CpuReplayWriter(ReplayWriter):
    def __init__(self, run: Run, call_in_full: Call) -> None:
        super().__init__(run)
        self.call_in_full, self.launches = call_in_full, 0

    def _add_work(self) -> None:
        self.code.add("try:")
        self._add_steps()
        locate = "{}(launches, fault).raise_from({}, args, kwargs)"
        self.code.add(f"except {{}} as fault: {locate}", KernelFault, _Faulting, self.call_in_full)

    def _add_allocation(self, step: Allocation) -> None:
        name, like, source = step.memory.name, step.result, self.source
        make: Callable[..., Any] = np.zeros if step.zeroed else np.empty
        if like and self.writer.are_equal(like.strides, row_major_strides(like.shape, 1)):
            made = f"{source(make)}({source(like.shape)}, {source(like.dtype)})"
        else:
            made = f"{source(make)}({source(step.nbytes)}, {source(U8)})"
            if like:
                strides = source(tuple(x * like.dtype.itemsize for x in like.strides))
                made = (
                    f"{source(np.ndarray)}({source(like.shape)}, {source(like.dtype)}, {made}, 0, {strides})"
                )
        self.code.add(f" {name} = {cpu.source_of_address(f'{name}_array := {made}', self.name_for)}")

    def _add_launch(self, launch: CpuLaunch) -> None:
        formats, sources = zip(*map(self._parameter, launch.parameters), strict=True)
        used = [x.owner.memory for x in launch.parameters if isinstance(x, Array) and x.owner]
        owners = "".join(f"{x.name}_array, " if x.slot is None else f"x{x.slot}, " for x in used)
        packed = f"{self.name_for(cpu.layout_of(formats).pack)}({', '.join(sources)})"
        blocks = self.source(math.prod(launch.blocks))
        self.code.add(f" launches = {self.launches}")
        self.code.add(f" {{}}({blocks}, {packed}, ({owners}))", launch.kernel.launch)
        self.launches += 1

    def _in_callers_type(self, array: str) -> str:
        return f"{self.name_for(wrap)}({array})" if (wrap := self.run.exchange.wrap) else array


class _Faulting(Recording):
    """Only the full call can tell a fault's row or element. So that runs up to the launch, doing no work."""

    is_dry = True

    def __init__(self, earlier_launches: int, fault: KernelFault) -> None:
        super().__init__()
        self.earlier_launches, self.fault = earlier_launches, fault

    def launched_on_cpu(self, launch: CpuLaunch) -> None:
        if not self.earlier_launches:
            raise self.fault
        self.earlier_launches -= 1

    def raise_from(self, call_in_full: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        with suppress(Unrepeatable), self.active():  # The trace may have left its cache.
            call_in_full(args, kwargs)
        raise self.fault
