"""Decides whether a function's rows can be spread, and over how many warps and blocks."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from warpsimd.errors import CompileError
from warpsimd.ir.definitions import Kind
from warpsimd.ir.function import Function, Op
from warpsimd.ir.hardware import HOPPER, MAX_BLOCKS, MAX_CLUSTER, MAX_WIDTH, WARP_SIZE, WIDEST_ACCESS
from warpsimd.ir.nodes import Constant, Value
from warpsimd.ir.semantics.folds import is_order_free
from warpsimd.ir.semantics.values import next_power_of_two

# These were measured on an H100.
PIECE = 128  # A fold in order is slower with longer pieces. Without one, a lane takes 16 bytes of each.
NARROWEST_SPREAD = 256  # A vector that is no wider is never spread.
# Fewer warps spend less on their exchanges, so a lane keeps many words of a row. It takes the most only if it
# must, or if they are loaded as 16-bit halves, which wait in fewer registers.
USUAL_WORDS, MOST_WORDS = 56, 64
# Several blocks should fit a multiprocessor, so that one computes while another loads or waits.
USUAL_BLOCK, LARGEST_BLOCK = 8, 16
WARPS_TO_FILL = 6  # With fewer for each multiprocessor, a row is better off with more.
SMALLEST_SHARE = 2048  # It pays to move this many elements to an idle multiprocessor.
LONGEST_SHARE = (
    24576  # While multiprocessors idle, more launches cost less than a longer share for each block.
)
BLOCKS_TO_FILL, MOST_SHARES = (
    2,
    128,
)  # In launches, a multiprocessor takes that many blocks, and a row this many.
MOST_LOOKUPS = 16  # One warp reads a lane with a shuffle, but a spread row computes that element again.
STAGED_BYTES = 40 * 1024  # The pieces in shared memory leave room for the rest on every card.


class Plan(NamedTuple):
    """How each row of a launch is spread."""

    narrow: int  # Every warp has its own copy of a vector that is no wider than this.
    piece: int  # the elements that a warp takes from each strip
    warps: int  # in a block
    blocks: int  # for a row
    in_passes: bool  # The row does not fit in registers, so it is loaded again for each fold.
    in_launches: bool = False  # Each pass is a launch, so the blocks never wait for one another.

    @property
    def cluster(self) -> int:
        return 1 if self.in_launches else self.blocks


@dataclass(frozen=True)
class WideRows:
    """What the plans for a function depend on."""

    width: int
    narrow: int
    piece: int
    words: int  # the 32-bit registers that a row takes while it waits for a fold
    words_per_lane: int
    most_warps_in_block: int
    most_warps: int
    can_be_cut: bool  # It has no scan, no fold under control flow, and no print.

    def plan(self, rows: int, capability: int, multiprocessors: int, may_relaunch: bool) -> Plan | None:
        """Returns None if a warp for each row is best."""
        plan = self._in_one_launch(rows := max(rows, 1), capability, multiprocessors)
        if not (plan and may_relaunch and self.can_be_cut and self.width > LONGEST_SHARE * plan.blocks):
            return plan
        warps = min(USUAL_BLOCK, self.most_warps_in_block)
        most = min(multiprocessors * BLOCKS_TO_FILL // rows, MOST_SHARES, self.most_warps // warps)
        blocks = _power_of_two_below(min(most, self.width // SMALLEST_SHARE))
        if blocks < max(warps, BLOCKS_TO_FILL * 2 * plan.blocks):
            return plan
        return Plan(self.narrow, self.piece, warps, blocks, in_passes=True, in_launches=True)

    def _in_one_launch(self, rows: int, capability: int, multiprocessors: int) -> Plan | None:
        most_blocks = MAX_CLUSTER if capability == HOPPER and rows * MAX_CLUSTER <= MAX_BLOCKS[0] else 1
        most = min(self.most_warps_in_block * most_blocks, self.most_warps)
        pieces = -(-self.width // self.piece)
        warps = next_power_of_two(min(-(-self.words // (self.words_per_lane * WARP_SIZE)), pieces))
        while rows * warps < multiprocessors * WARPS_TO_FILL and 2 * warps < pieces:
            warps *= 2
        if (warps := min(warps, most)) == 1 and self.width <= MAX_WIDTH:
            return None
        if rows > MAX_BLOCKS[0]:
            raise ValueError(f"a launch has at most {MAX_BLOCKS[0]} rows this wide, not {rows}: split it")
        blocks = min(-(-warps // min(USUAL_BLOCK, self.most_warps_in_block)), most_blocks)
        while 2 * blocks <= min(most_blocks, warps, multiprocessors // rows, self.width // SMALLEST_SHARE):
            blocks *= 2
        in_passes = warps < pieces and self.words > warps * WARP_SIZE * MOST_WORDS
        return Plan(self.narrow, self.piece, warps // blocks, blocks, in_passes)


def wide_rows(function: Function) -> WideRows | Op | None:
    """Returns what planning needs, or the op that keeps each row in one warp, or None if no row is wide."""
    if not function.maps_rows or function.widest <= NARROWEST_SPREAD:
        return None
    found = _examined(function, NARROWEST_SPREAD)
    if isinstance(found, Op) and function.widest > MAX_WIDTH:
        found = _examined(function, MAX_WIDTH)
        if isinstance(found, Op):
            raise CompileError(f"a row of more than {MAX_WIDTH} elements {obstacle(found)}", found.where)
    return found


def obstacle(op: Op) -> str:
    """Says why an op keeps a row from being spread, as the rest of a sentence about that row."""
    if any(isinstance(x, Constant) and x.type.width and not x.is_splat for x in op.operands):
        return "cannot be spread over warps with a constant vector: pass that as an argument"
    if op.name == "lookup" and not op.index.type.width and not op.source.type.columns:
        return f"is not spread over warps if more than {MOST_LOOKUPS} of its lanes are read: use a reduction"
    if op.name in ("reduce", "scan") and not op.sources[0].type.columns:
        return (
            f"cannot be spread over warps with these groups, which must all fit in {MAX_WIDTH} elements, "
            "and be powers of two if the whole row is summed or scanned too: make each group a row"
        )
    if any(x.type.columns for x in op.operands + op.results):
        return (
            "cannot be spread over warps if it has two axes: use group=, or make each line a row"
        )
    return (
        "cannot be spread over warps if its elements move between lanes: slice or reshape the array before the "
        "call, and pass each part as an argument"
    )


def _examined(function: Function, narrow: int) -> WideRows | Op:
    def wide(values: tuple[Value, ...]) -> list[Value]:
        return [x for x in values if (x.type.width or 0) > narrow]

    ops = [op for op in function.body.walk() if wide(op.operands + op.results)]
    senders = [(op, x.results) for op in function.body.walk() for x in op.bodies if wide(x.results)]
    for op, values in [*((op, op.operands + op.results) for op in ops), *senders]:
        has_table = any(isinstance(x, Constant) and not x.is_splat for x in wide(values))
        if has_table or any(x.type.columns for x in wide(values)) or not _works_on_pieces(op, function):
            return op
    lookups = [op for op in ops if op.name == "lookup"]
    if len(lookups) > MOST_LOOKUPS and narrow < MAX_WIDTH:
        return lookups[0]
    folds = [op for op in ops if op.definition.combines_lanes]
    grouped = [op for op in folds if op.attrs.get("columns")]
    ordered = [op for op in folds if op not in grouped and (op.name == "scan" or not _is_order_free(op))]
    size = max((op.element_size for op in ops if op.definition.strided), default=4)
    unit = math.lcm(*(op.attrs["columns"] for op in grouped))
    piece = -(-max(PIECE, 0 if ordered else WARP_SIZE * WIDEST_ACCESS // size) // unit) * unit
    # More warps than a row needs would pad it further, and a user's identity may change the bits.
    by_user = [op for op in ordered if op.name == "reduce" and not isinstance(op.attrs["fold"], str)]
    room = min((next_power_of_two(op.sources[0].type.width) for op in by_user), default=2**30)
    if piece > min(MAX_WIDTH, room) or (ordered and piece.bit_count() > 1):
        return grouped[0]
    staged = {(field, x.type.dtype) for op in ordered for field, x in enumerate(op.sources)}
    staged_bytes = piece * sum(max(dtype.itemsize, 4) for _, dtype in staged)
    in_block = _power_of_two_below(min(STAGED_BYTES // max(staged_bytes, 1), LARGEST_BLOCK))
    words, per_lane = _register_needs(ops, [*(op.operands for op in ops), *(x for _, x in senders)], narrow)
    waits = [op for op in ops if op.name in ("any", "lookup") or (op in folds and op not in grouped)]
    can_be_cut = all(op in function.body.ops and op.name != "scan" for op in waits) and not any(
        op.name == "print" for op in function.body.walk()
    )
    limits = in_block, _power_of_two_below(room // piece), can_be_cut
    return WideRows(function.widest, narrow, piece, words * function.widest, per_lane, *limits)


def _power_of_two_below(limit: int) -> int:
    return 1 << (max(limit, 1).bit_length() - 1)


def _is_order_free(fold: Op) -> bool:
    return is_order_free(fold.attrs["fold"], fold.sources[0].type.dtype)


def _works_on_pieces(op: Op, function: Function) -> bool:
    if op.name == "lookup":
        return not op.index.type.width
    if op.name == "reduce":
        return bool(op.attrs.get("repeats") or not op.attrs.get("columns"))
    if op.definition.strided:
        return not op.attrs.get("columns") and op in function.body.ops
    return op.definition.kind in (Kind.LANEWISE, Kind.CONTROL) or op.name in ("iota", "any", "scan", "fault")


def _register_needs(ops: list[Op], users: list[tuple[Value, ...]], narrow: int) -> tuple[int, int]:
    """Returns the words that each element keeps in registers, and how many words a lane should have.

    Nothing is computed until a fold or a branch needs it. It then stays until the last op that uses it.
    """
    definitions = {x: op for op in ops for x in op.results}
    uses_left = Counter(x for values in users for x in values)
    done, live, words = set[Op](), set[Value](), 1
    for wait in (op for op in ops if op.definition.combines_lanes or op.is_control_flow or op.name == "any"):
        pending, loaded = [wait], list[Value]()
        while pending:
            if (op := pending.pop()) not in done:
                done.add(op)
                uses_left.subtract(op.operands)
                live.update(x for x in op.results if (x.type.width or 0) > narrow)
                loaded += op.results if op.name == "load" else ()
                pending += [definitions[x] for x in op.operands if x in definitions]
        live = {x for x in live if uses_left[x] > 0}
        words = max(words, *(sum(-(-x.type.dtype.itemsize // 4) for x in held) for held in (live, loaded)))
    has_only_halves = all(op.element_size <= 2 for op in done if op.name == "load")
    return words, MOST_WORDS if has_only_halves else USUAL_WORDS
