"""Lowers reductions, swizzles and mask queries into shuffles, votes and ballots."""

from collections.abc import Sequence
from functools import partial
from functools import reduce as fold_left

import numpy as np

from warpsimd.codegen.lowering.lanes import Lanes, Registers
from warpsimd.codegen.lowering.layout import Layout
from warpsimd.ir.dtypes import F32, FLOATS, I32, INTEGERS, SIGNED, U32, U64, Data
from warpsimd.ir.hardware import WARP_SIZE
from warpsimd.ir.nodes import Constant, Value
from warpsimd.ir.semantics.folds import identity
from warpsimd.ir.semantics.values import next_power_of_two


def _pad(lanes: Lanes, layout: Layout, registers: Registers, fold: str) -> Registers:
    """Returns the registers with the fold's identity in the idle lanes, which would otherwise hold junk."""
    neutral = identity(fold, registers[0].type.dtype)
    return [lanes.emit("select", lanes.is_live(layout, i), x, neutral) for i, x in enumerate(registers)]


def _fold_registers(lanes: Lanes, registers: Registers, fold: str, keep: int = 1) -> Registers:
    """Folds the upper half of the registers onto the lower until `keep` are left, as if padded to 2**n."""
    while len(registers) > keep:
        half = next_power_of_two(len(registers)) // 2
        paired = [lanes.emit(fold, low, high) for low, high in zip(registers, registers[half:], strict=False)]
        registers = paired + registers[len(paired) : half]
    return registers


def reduce(lanes: Lanes, layout: Layout, registers: Registers, fold: str) -> Value:
    """Folds a vector into a scalar. A float sum or product keeps the order of the op's NumPy meaning.

    That order folds the upper half onto the lower, so it takes the bits of an element's index from the top:
    first the strips, then the lanes, and last the consecutive elements within a lane.
    """
    order_matters = registers[0].type.dtype in FLOATS and fold in ("add", "mul")
    registers = _pad(lanes, layout, registers, fold)
    registers = _fold_registers(lanes, registers, fold, keep=layout.contiguity if order_matters else 1)
    if lanes.count == WARP_SIZE and layout.width > 2 and (total := _in_hardware(lanes, registers[0], fold)):
        return total

    busy_lanes = min(lanes.count, next_power_of_two(layout.width // layout.contiguity))
    distances = [busy_lanes >> step for step in range(1, busy_lanes.bit_length())]
    # While a lane has several registers, partners trade halves of them, so that one shuffle serves two.
    # That bit of the lane number then tells the halves apart, and is folded again after the other lane bits.
    trades = distances[: len(registers).bit_length() - 1]
    for distance in trades:
        is_upper, half = lanes.emit("ne", lanes.emit("and", lanes.lane, distance), 0), len(registers) // 2
        pairs = list(zip(registers[:half], registers[half:], strict=True))
        kept = [lanes.emit("select", is_upper, high, low) for low, high in pairs]
        sent = [lanes.emit("select", is_upper, low, high) for low, high in pairs]
        registers = [
            lanes.emit(fold, a, lanes.shuffle_xor(b, distance)) for a, b in zip(kept, sent, strict=True)
        ]
    for distance in distances[len(trades) :] + trades:
        registers = [lanes.emit(fold, x, lanes.shuffle_xor(x, distance)) for x in registers]
    (total,) = _fold_registers(lanes, registers, fold)
    return lanes.from_first_lane(total) if busy_lanes < lanes.count else lanes.uniform(total)


def _in_hardware(lanes: Lanes, register: Value, fold: str) -> Value | None:
    """Folds a register across the warp with one `reduce_warp` (redux.sync), or returns None if it cannot."""
    dtype, emit = register.type.dtype, lanes.emit
    if dtype in INTEGERS and dtype.itemsize <= 4 and fold != "mul":
        wide = lanes.broadcast(lanes.cast(register, I32 if dtype in SIGNED else U32))
        return lanes.cast(emit("reduce_warp", wide, fold=fold), dtype)
    if dtype != F32 or fold not in ("min", "max"):
        return None

    def flip_negative(bits: Value) -> Value:
        """Maps the bits of floats to integers that have the same order. It is its own inverse."""
        return emit("xor", bits, emit("and", emit("shr", bits, 31), 2**31 - 1))

    key = flip_negative(emit("bitcast", register, dtype=I32))
    # A NaN gets the key that never wins. If all are NaN, that key also turns back into a NaN.
    key = emit("select", emit("ne", register, register), identity(fold, I32), key)
    return emit("bitcast", flip_negative(emit("reduce_warp", lanes.broadcast(key), fold=fold)), dtype=F32)


def lookup(lanes: Lanes, source: Layout, registers: Registers, index: Value, is_uniform: bool) -> Value:
    """Returns the element at an index that is known only at run time, and may differ by lane."""
    emit, bits_below_lane = lanes.emit, source.contiguity.bit_length() - 1
    lane = emit("shr", index, bits_below_lane)
    if not is_uniform:  # The lane that is read does not know which register is wanted, so it sends them all.
        registers = [lanes.shuffle(register, lane) for register in registers]
    lane_bits = (source.lanes - 1) << bits_below_lane
    start = emit("and", index, ~lane_bits)  # This is the element that the wanted register holds in lane 0.
    chosen = registers[0]
    for register, its_start in zip(registers[1:], source.starts[1:], strict=True):
        chosen = emit("select", emit("eq", start, its_start), register, chosen)
    return lanes.uniform(lanes.shuffle(chosen, lane)) if is_uniform else chosen


def match_any(lanes: Lanes, layout: Layout, registers: Registers) -> Value:
    peers = lanes.emit("match_any", lanes.broadcast(registers[0]))
    return peers if layout.width == WARP_SIZE else lanes.emit("and", peers, 2**layout.width - 1)


def swizzle(
    lanes: Lanes, source: Layout, vectors: Sequence[Registers], target: Layout, indices: tuple[int, ...]
) -> Registers:
    """Permutes by constant indices. Each result takes at most one shuffle of each register that it uses."""
    pool = [register for vector in vectors for register in vector]
    which_vector, element = np.divmod(indices, source.width)
    from_register, from_lane = source.locate(element)
    from_register += which_vector * len(source.starts)

    results = []
    for register in range(len(target.starts)):
        elements = target.elements(register)
        live = elements < target.width
        registers, source_lanes = (x.take(elements, mode="clip") for x in (from_register, from_lane))
        result = None
        for drawn in np.unique(registers[live]):
            takers, moved = live & (registers == drawn), pool[drawn]
            if (source_lanes != np.arange(lanes.count))[takers].any():
                moved = _permute(lanes, moved, source_lanes, live)
            result = lanes.emit("select", lanes.constant(takers, live), moved, result) if result else moved
        assert result
        results.append(result)
    return results


def _permute(lanes: Lanes, value: Value, source_lanes: Data, live: Data) -> Value:
    """Shuffles by a table of source lanes, using an XOR or a rotation if the live lanes fit one."""
    own = np.arange(lanes.count)
    if len(distances := np.unique((source_lanes ^ own)[live])) == 1:
        return lanes.shuffle_xor(value, int(distances[0]))
    if len(offsets := np.unique((source_lanes - own)[live] % lanes.count)) == 1:
        return lanes.shuffle(value, lanes.emit("add", lanes.lane, int(offsets[0])))
    return lanes.shuffle(value, lanes.constant(source_lanes.astype(I32), live))


def _ballot(lanes: Lanes, predicate: Value) -> Value:
    """Returns a bit for each lane of this group, with the group's first lane in bit 0."""
    bits = lanes.emit("bitmask", lanes.broadcast(predicate))
    if lanes.count == WARP_SIZE:
        return bits
    first_lane = lanes.cast(lanes.emit("and", lanes.lane_in_warp, WARP_SIZE - lanes.count), U64)
    return lanes.emit("and", lanes.emit("shr", bits, first_lane), 2**lanes.count - 1)


def rank(lanes: Lanes, layout: Layout, flags: Registers) -> tuple[Registers, Value]:
    """Returns how many true elements come before each element, and how many there are in all."""
    emit, flags = lanes.emit, _pad(lanes, layout, flags, "or")
    lower_lanes = emit("sub", emit("shl", 1, lanes.cast(lanes.lane, U32)), 1)
    ranks: Registers = []
    total: Value = Constant.scalar(0, I32)

    def plus_count(number: Value, bits: Value) -> Value:
        return emit("add", number, lanes.cast(emit("count_ones", bits), I32))

    for first in range(0, len(flags), layout.contiguity):
        strip, before = flags[first : first + layout.contiguity], total
        for ballot in (lanes.cast(_ballot(lanes, flag), U32) for flag in strip):
            before, total = plus_count(before, emit("and", ballot, lower_lanes)), plus_count(total, ballot)
        for flag in strip:
            ranks.append(before)
            before = emit("add", before, lanes.cast(flag, I32))
    return ranks, total


def vote(lanes: Lanes, layout: Layout, registers: Registers) -> Value:
    (mine,) = _fold_registers(lanes, _pad(lanes, layout, registers, "or"), "or")
    if lanes.count == WARP_SIZE:
        return lanes.emit("any", lanes.broadcast(mine))
    return lanes.emit("ne", _ballot(lanes, mine), 0)


def bitmask(lanes: Lanes, layout: Layout, registers: Registers) -> Value:
    if layout.contiguity > 1:
        # The bits of a ballot would have to be spread apart, so each lane puts its own bits in place instead.
        bits = [
            lanes.emit("shl", lanes.cast(flag, U64), lanes.cast(lanes.element(layout, i), U64))
            for i, flag in enumerate(registers)
        ]
        return reduce(lanes, layout, bits, "or")
    strips = zip(_pad(lanes, layout, registers, "or"), layout.starts, strict=True)
    ballots = [lanes.emit("shl", _ballot(lanes, flag), start) for flag, start in strips]
    return fold_left(partial(lanes.emit, "or"), ballots)
