"""Runs the passes that lower a function on vectors of any width to one element per lane in every value."""

from dataclasses import dataclass, replace

from warpsimd.codegen.lowering import limits, packing
from warpsimd.codegen.lowering.addresses import address_tiles, is_tile
from warpsimd.codegen.lowering.conversions import LaidOut
from warpsimd.codegen.lowering.decompose import decompose
from warpsimd.codegen.lowering.draws import expand_draws
from warpsimd.codegen.lowering.options import LoweringOptions
from warpsimd.codegen.lowering.rules import Lowering
from warpsimd.codegen.lowering.signs import with_shorter_exps
from warpsimd.codegen.spreading.spread import Spread, spread
from warpsimd.ir.function import Function, Op
from warpsimd.ir.hardware import WARP_SIZE
from warpsimd.ir.verify import verify


@dataclass(frozen=True)
class Lowered:
    """A lowered function, with what the printer and the launch must know about it."""

    function: Function
    may_alias: bool
    # Independent warps are packed this many to a block, and their number is a last, extra parameter.
    packed_warps: int | None
    blocks_per_row: int | None  # If rows are spread, each takes this many blocks in place of a warp.
    launches: int  # This and the next are as in `Spread`.
    scratch_words: int
    laid_out: LaidOut
    moved: dict[Op, int | None]  # the shuffles of each rearrangement that has any, or None if it is staged
    copied_by_lanes: dict[Op, str]  # why TMA does not make each of these copies

    def blocks(self, count: int) -> int:
        """Returns the blocks along the first axis, for a launch of this many blocks or independent warps."""
        return -(-count // (self.packed_warps or 1)) * (self.blocks_per_row or 1)


def lower(function: Function, options: LoweringOptions) -> Lowered:
    function = with_shorter_exps(function)
    function, launches, scratch_words = (
        spread(function, options.plan, options.may_alias) if options.plan else Spread(function)
    )
    laid_out = LaidOut(decompose(function), options.has_many_narrow_rows)
    limits.require_compilable(laid_out)
    lowering, function = Lowering(laid_out, options), laid_out.function
    assert function.grid
    params, packed_warps = function.params, None
    is_dependent = function.dependent or options.makes_dependent
    names = {op.name for op in function.body.walk()}
    places_own_wait = function.dependent and "wait_for_previous_kernel" in names
    if is_dependent and not places_own_wait:
        lowering.lanes.effect("wait_for_previous_kernel")
        if "start_next_kernel" not in names:
            lowering.lanes.effect("start_next_kernel")
    if function.grid.warps_per_block:
        lowering.rebuild(function.body.ops)
        if function.body.falls_through:
            lowering.tile_copies.wait()  # A block's shared memory goes to another block when it ends.
    else:
        params += function.grid.num_blocks
        rows_per_lane = packing.rows_per_lane(function, laid_out.lanes) if options.has_many_narrow_rows else 1
        packed_warps = lowering.warps_per_block * WARP_SIZE // laid_out.lanes * rows_per_lane
        lowering.lower_independent_warps(function.grid, rows_per_lane)
    body = expand_draws(lowering.builder.finish(), function.where)
    if any(map(is_tile, function.shared)):
        body = address_tiles(body, function.where)
    lowered = replace(function, params=params, body=body, grid=lowering.grid, dependent=is_dependent)
    return Lowered(
        verify(lowered, lowered=True),
        options.may_alias,
        packed_warps,
        options.plan.blocks if options.plan else None,
        launches,
        scratch_words,
        laid_out,
        lowering.moved,
        lowering.tile_copies.obstacles,
    )
