"""How narrow rows share a warp: how many lanes take each row, and how many rows each lane takes."""

import math

from warpsimd.codegen.lowering.alignment import Accesses
from warpsimd.codegen.outlining import ops_of_elements
from warpsimd.ir.divergence import vary_in_length
from warpsimd.ir.dtypes import FLOATS
from warpsimd.ir.function import Function, Op
from warpsimd.ir.hardware import SECTOR, WARP_SIZE, WIDEST_ACCESS
from warpsimd.ir.semantics.values import next_power_of_two

# These were measured on an H100 and an H200.
NARROW = 512  # A longer row has work enough for a whole warp.
BYTES_IN_FLIGHT = 32  # Memory is busy when each lane is loading this much.
MOST_ELEMENTS_PER_LANE = 16
MOST_REPEATED_OPS = 1024  # A longer function is bound by its arithmetic, and would only compile slower.
MOST_OPS_OF_LIGHT_ROW = 16  # With no more, and none that is costly, a function only waits for memory.
ELEMENTS_TO_FILL = 8192  # Until a multiprocessor gets this many, a launch is better off with more warps.
# A row of up to TINY_ROW elements takes less time than starting its lane, so it counts as a longer one.
TINY_ROW, TINY_ROW_WEIGHT = 2, 4


def _all_ops(function: Function) -> list[Op]:
    return [*function.body.walk(), *ops_of_elements(function.body.walk())]


def _can_share(function: Function) -> bool:
    return function.maps_rows and not any(op.definition.needs_whole_warp for op in _all_ops(function))


def _elements_loop(function: Function) -> bool:
    """The elements of one lane would take turns, and each turn would last as long as its slowest lane."""
    return vary_in_length(ops_of_elements(function.body.walk()))


def _vector_accesses(function: Function) -> list[Op]:
    return [op for op in function.body.walk() if op.definition.strided and op.payload.type.width]


def has_many_narrow_rows(function: Function, rows: int, multiprocessors: int) -> bool:
    """Returns whether a launch is large enough to give each lane more of its rows, and gains by that."""
    # The count is tested last, so that one replay serves all counts if it makes no difference.
    is_narrow = function.maps_rows and function.widest <= NARROW
    gains = is_narrow and any(op.definition.combines_lanes for op in function.body.walk())
    weight = TINY_ROW_WEIGHT if function.widest <= TINY_ROW else function.widest
    return gains and multiprocessors * ELEMENTS_TO_FILL <= rows * weight


def lanes_per_row(function: Function, accesses: Accesses, has_many_rows: bool) -> int:
    """Returns how many lanes do the work of one warp of the function."""
    if not _can_share(function):
        return WARP_SIZE
    moves, padded = _vector_accesses(function), next_power_of_two(function.widest)
    if _elements_loop(function):
        return min(padded, WARP_SIZE)
    length = min(map(accesses.length, moves), default=1)
    # 8 elements a lane are best, or 4 if they fill an access and leave no lane idle.
    fills_an_access = any(length * op.element_size == WIDEST_ACCESS for op in moves)
    is_short = padded <= (32 if length == 1 else 8)
    lanes = padded // max(length, 4 if (fills_an_access and function.widest == padded) or is_short else 8)
    if has_many_rows and _is_bound_by_arithmetic(function):
        # Every lane of a row repeats its shuffles, divisions and roots, so fewer are better.
        lanes = max(padded // (16 if padded <= 128 else 32), *(_fewest_lanes(op, length) for op in moves), 1)
    return min(max(lanes, 1), WARP_SIZE)


def _is_bound_by_arithmetic(function: Function) -> bool:
    on_floats = [op for op in _all_ops(function) if op.results and op.results[0].type.dtype in FLOATS]
    return len(on_floats) > MOST_OPS_OF_LIGHT_ROW or any(op.definition.is_costly for op in on_floats)


def _fewest_lanes(access: Op, length: int) -> int:
    """With fewer lanes on each row, one instruction would touch a little of too many cache lines."""
    width = access.payload.type.width
    runs, sectors = width // length, width * access.element_size / SECTOR
    lanes = (
        max(runs / 4 if runs <= 16 else min(runs / 7, 16), min(sectors, 8))
        if access.target
        else min(sectors, 4)
    )
    return next_power_of_two(math.ceil(lanes))


def rows_per_lane(function: Function, lanes: int) -> int:
    """Returns how many rows a lane should take at once, if there are many, to have more loads in flight."""
    ops = _all_ops(function)
    may_raise = any(op.name == "exit" and op.attrs["label"] is None for op in ops)  # That ends all its rows.
    if may_raise or function.steps_over_rows or _elements_loop(function) or not _can_share(function):
        return 1
    loads = [op for op in _vector_accesses(function) if op.results and not op.offset.is_always(0)]
    row_bytes, rows = sum(op.payload.type.width * op.element_size for op in loads), 1
    while (
        rows * row_bytes < BYTES_IN_FLIGHT * lanes
        and 2 * rows * function.widest <= MOST_ELEMENTS_PER_LANE * lanes
        and 2 * rows * len(ops) <= MOST_REPEATED_OPS
    ):
        rows *= 2
    return rows
