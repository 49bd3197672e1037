"""Moves registers from a block's producer warpgroup to its consumers, as Hopper's setmaxnreg does."""

from warpsimd.errors import CompileError
from warpsimd.ir.hardware import WARPGROUP, most_registers
from warpsimd.ir.nodes import ALWAYS
from warpsimd.language.grid import warp_in_block, warps_per_block
from warpsimd.language.indices import as_index
from warpsimd.language.operands import constant_int
from warpsimd.language.tracing import apply_all, current, refuse

FEWEST_REGISTERS, REGISTER_UNIT = 24, 8
FEWEST_WARPS = 3 * WARPGROUP  # In a smaller block, each lane has all the registers that it can address.


def donate_registers(keep: int) -> None:
    """Leaves `keep` registers to each lane of the last warpgroup, and shares the rest among the others.

    The block has three or more whole warpgroups. Every warp makes the call, once, before any has returned.
    Branch on the warpgroup right after it. It changes no result, and does nothing except on Hopper.
    """
    warps, keep, context = warps_per_block(), constant_int(keep, "`keep`"), current()
    if warps % WARPGROUP or warps < FEWEST_WARPS:
        raise CompileError(f"donate_registers takes a block of 12, 16, ... or 32 warps, not {warps}")
    if keep not in range(FEWEST_REGISTERS, (before := most_registers(warps)) + 1, REGISTER_UNIT):
        raise CompileError(f"`keep` is a multiple of 8 from {FEWEST_REGISTERS} to {before}, not {keep}")
    if context and context.flow and context.flow.is_inside("if", "loop"):
        raise refuse("every warp must call donate_registers once: call it before this loop or branch")
    gained = (before - keep) // (warps // WARPGROUP - 1) // REGISTER_UNIT * REGISTER_UNIT
    is_donor = as_index(warp_in_block()) >= warps - WARPGROUP
    apply_all("donate_registers", ALWAYS, is_donor._value, kept=keep, others=before + gained)
