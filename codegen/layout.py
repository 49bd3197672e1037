"""Which lane and register hold each element of a vector. No result depends on this choice, only speed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from warpsimd.dtypes import Data
from warpsimd.ir import WARP_SIZE, WIDEST_ACCESS, Function, Op
from warpsimd.meanings import next_power_of_two

WARPS_PER_BLOCK = 4  # when the warps are independent; on an H100, 2 to 16 are as fast


@dataclass(frozen=True)
class Layout:
    """Each lane holds `run` neighbours, the next lane the next run, and so on in strips."""

    width: int
    lanes: int
    run: int

    @cached_property
    def starts(self) -> list[int]:
        """For each register, the element that it holds in lane 0."""
        strips = range(0, self.width, self.lanes * self.run)
        return [strip + step for strip in strips for step in range(self.run)]

    def elements(self, register: int) -> Data:
        """The element in each lane. A lane is idle where this is `width` or more."""
        return self.starts[register] + self.run * np.arange(self.lanes)

    def locate(self, element: Data) -> tuple[Data, Data]:
        """The register and the lane."""
        strip, within = np.divmod(element, self.lanes * self.run)
        return strip * self.run + within % self.run, within // self.run


class Plan:
    """One layout for each width, so that lanewise ops never move data."""

    def __init__(self, function: Function) -> None:
        ops = function.body.walk()
        accesses = [op for op in ops if op.name in ("load", "store") and op.operands[-1].type.width]
        self.lanes = _lanes_per_row(function.widest, accesses) if function.maps_rows else WARP_SIZE
        runs: dict[int, int] = {}
        for access in accesses:
            width = access.operands[-1].type.width or 1
            fills_lanes = max(next_power_of_two(width) // self.lanes, 1)
            runs[width] = min(runs.get(width, fills_lanes), width & -width, _longest_run(access))
        self._layouts = {width: Layout(width, self.lanes, run) for width, run in runs.items()}

    def __getitem__(self, width: int | None) -> Layout:
        assert width
        return self._layouts.setdefault(width, Layout(width, self.lanes, 1))


def _longest_run(access: Op) -> int:
    """Runs that must be read one element at a time are slower than no runs, so every access has a veto."""
    enabled, buffer, offset, stride, *_ = access.operands
    if enabled.type.width or not stride.is_always(1):
        return 1
    return min(WIDEST_ACCESS // buffer.type.dtype.itemsize, buffer.bounds.multiple, offset.bounds.multiple)


def _lanes_per_row(width: int, accesses: list[Op]) -> int:
    """Measured on an H100: 8 elements a lane, or one full-sized access each if that leaves no lane idle."""
    padded, run = next_power_of_two(width), min(map(_longest_run, accesses), default=1)
    is_full = any(run * op.operands[1].type.dtype.itemsize == WIDEST_ACCESS for op in accesses)
    # With too few lanes on a short row, each access would waste most of the memory sectors that it touches.
    per_lane = 4 if (is_full and width == padded) or padded <= (32 if run == 1 else 8) else 8
    return min(max(padded // max(run, per_lane), 1), WARP_SIZE)
