"""The facts about a launch that change how its function is lowered."""

from typing import NamedTuple

from warpsimd.codegen.spreading.plan import Plan
from warpsimd.ir.hardware import HOPPER


class LoweringOptions(NamedTuple):
    """What lowering must know about a launch."""

    may_alias: bool  # An array that is written overlaps another argument.
    capability: int = HOPPER
    allows_tma: bool = False  # Every array can be given a tensor map.
    makes_dependent: bool = False  # The launch is a dependent one, even if the kernel did not ask for that.
    plan: Plan | None = None  # how wide rows are spread over warps
    has_many_narrow_rows: bool = False
