"""Lowers lookups and mask queries into shuffles, votes and ballots. All but `vote` take a blocked layout."""

from functools import partial
from functools import reduce as fold_left

from warpsimd.codegen.lowering.folds import Folding
from warpsimd.codegen.lowering.lanes import Lanes, Registers
from warpsimd.codegen.lowering.layout import Layout
from warpsimd.ir.dtypes import I32, U32, U64
from warpsimd.ir.hardware import WARP_SIZE
from warpsimd.ir.nodes import Constant, Value


def _only_live(lanes: Lanes, layout: Layout, flags: Registers) -> Registers:
    """Returns a mask's registers with false in the idle lanes, which would otherwise hold junk."""
    return [lanes.emit("select", lanes.is_live(layout, i), x, False) for i, x in enumerate(flags)]


def _run_of(blocked: Layout) -> int:
    """Returns how many consecutive elements a lane holds before the next lane's."""
    return blocked.steps[0][1] if blocked.steps else 1


def lookup(lanes: Lanes, source: Layout, registers: Registers, index: Value, is_uniform: bool) -> Value:
    """Returns the element at an index that is known only at run time, and may differ by lane."""
    emit, bits_below_lane = lanes.emit, _run_of(source).bit_length() - 1
    lane = emit("shr", index, bits_below_lane)
    if not is_uniform:  # The lane that is read does not know which register is wanted, so it sends them all.
        registers = [lanes.shuffle(register, lane) for register in registers]
    lane_bits = (source.lanes - 1) << bits_below_lane
    start = emit("and", index, ~lane_bits)  # This is the element that the wanted register holds in lane 0.
    chosen = registers[0]
    for register, (_, its_start) in zip(registers[1:], source.starts[1:], strict=True):
        chosen = emit("select", emit("eq", start, its_start), register, chosen)
    return lanes.uniform(lanes.shuffle(chosen, lane)) if is_uniform else chosen


def match_any(lanes: Lanes, layout: Layout, registers: Registers) -> Value:
    peers = lanes.emit("match_any", lanes.broadcast(registers[0]))
    return peers if layout.width == WARP_SIZE else lanes.emit("and", peers, 2**layout.width - 1)


def _ballot(lanes: Lanes, predicate: Value) -> Value:
    """Returns a bit for each lane of this group, with the group's first lane in bit 0."""
    bits = lanes.emit("bitmask", lanes.broadcast(predicate))
    if lanes.count == WARP_SIZE:
        return bits
    first_lane = lanes.cast(lanes.emit("and", lanes.lane_in_warp, WARP_SIZE - lanes.count), U64)
    return lanes.emit("and", lanes.emit("shr", bits, first_lane), 2**lanes.count - 1)


def rank(lanes: Lanes, layout: Layout, flags: Registers) -> tuple[Registers, Value]:
    """Returns how many true elements come before each element, and how many there are in all."""
    emit, flags = lanes.emit, _only_live(lanes, layout, flags)
    lower_lanes = emit("sub", emit("shl", 1, lanes.cast(lanes.lane, U32)), 1)
    ranks: Registers = []
    total: Value = Constant.scalar(0, I32)

    def plus_count(number: Value, bits: Value) -> Value:
        return emit("add", number, lanes.cast(emit("count_ones", bits), I32))

    for first in range(0, len(flags), _run_of(layout)):
        strip, before = flags[first : first + _run_of(layout)], total
        for ballot in (lanes.cast(_ballot(lanes, flag), U32) for flag in strip):
            before, total = plus_count(before, emit("and", ballot, lower_lanes)), plus_count(total, ballot)
        for flag in strip:
            ranks.append(before)
            before = emit("add", before, lanes.cast(flag, I32))
    return ranks, total


def vote(lanes: Lanes, layout: Layout, registers: Registers) -> Value:
    mine = fold_left(partial(lanes.emit, "or"), _only_live(lanes, layout, registers))
    if lanes.count == WARP_SIZE:
        return lanes.emit("any", lanes.broadcast(mine))
    return lanes.emit("ne", _ballot(lanes, mine), 0)


def bitmask(lanes: Lanes, layout: Layout, registers: Registers) -> Value:
    if _run_of(layout) > 1:
        # The bits of a ballot would have to be spread apart, so each lane puts its own bits in place instead.
        bits = [
            lanes.emit("shl", lanes.cast(flag, U64), lanes.cast(lanes.element(layout, i), U64))
            for i, flag in enumerate(registers)
        ]
        return Folding(lanes, layout, 1, "or", [Constant.scalar(0, U64)]).reduce_to_scalars([bits])[0]
    strips = zip(_only_live(lanes, layout, registers), layout.starts, strict=True)
    ballots = [lanes.emit("shl", _ballot(lanes, flag), start) for flag, (_, start) in strips]
    return fold_left(partial(lanes.emit, "or"), ballots)
