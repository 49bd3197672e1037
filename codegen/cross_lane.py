"""Lowering of reductions, swizzles and mask queries into shuffles, votes and ballots."""

from collections.abc import Sequence
from functools import partial
from functools import reduce as fold_left

import numpy as np

from warpsimd.codegen.lanes import Lanes, Registers
from warpsimd.codegen.layout import Layout
from warpsimd.dtypes import FLOATS, I32, U64, Data
from warpsimd.ir import WARP_SIZE, Constant, Value
from warpsimd.meanings import identity, next_power_of_two


def _pad(lanes: Lanes, layout: Layout, registers: Registers, fold: str) -> Registers:
    """Idle lanes hold junk, so they are given the fold's identity."""
    neutral = identity(fold, registers[0].type.dtype)
    return [lanes.emit("select", lanes.is_live(layout, i), x, neutral) for i, x in enumerate(registers)]


def _fold_registers(lanes: Lanes, registers: Registers, fold: str, keep: int = 1) -> Registers:
    """Combines halves until `keep` are left. The registers missing from a power of two are identities."""
    while len(registers) > keep:
        half = next_power_of_two(len(registers)) // 2
        paired = [lanes.emit(fold, low, high) for low, high in zip(registers, registers[half:], strict=False)]
        registers = paired + registers[len(paired) : half]
    return registers


def reduce(lanes: Lanes, layout: Layout, registers: Registers, fold: str) -> Value:
    """Folding in halves takes the bits of an element's index from the top: strip, lane, place in the run."""
    order_matters = registers[0].type.dtype in FLOATS and fold in ("add", "mul")
    registers = _pad(lanes, layout, registers, fold)
    registers = _fold_registers(lanes, registers, fold, keep=layout.run if order_matters else 1)

    busy_lanes = min(lanes.count, next_power_of_two(layout.width // layout.run))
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
    if busy_lanes < lanes.count:
        total = lanes.shuffle(total, Constant.scalar(0, I32))
    return lanes.uniform(total)


def swizzle(
    lanes: Lanes, source: Layout, vectors: Sequence[Registers], target: Layout, indices: tuple[int, ...]
) -> Registers:
    """Each result register takes one shuffle from every source register that it draws on."""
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
    own = np.arange(lanes.count)
    if len(distances := np.unique((source_lanes ^ own)[live])) == 1:
        return lanes.shuffle_xor(value, int(distances[0]))
    if len(offsets := np.unique((source_lanes - own)[live] % lanes.count)) == 1:
        return lanes.shuffle(value, lanes.emit("add", lanes.lane, int(offsets[0])))
    return lanes.shuffle(value, lanes.constant(source_lanes.astype(I32), live))


def _ballot(lanes: Lanes, predicate: Value) -> Value:
    """The bits of this group's lanes."""
    bits = lanes.emit("bitmask", lanes.spread(predicate))
    if lanes.count == WARP_SIZE:
        return bits
    first_lane = lanes.cast(lanes.emit("and", lanes.lane_in_warp, WARP_SIZE - lanes.count), U64)
    return lanes.emit("and", lanes.emit("shr", bits, first_lane), 2**lanes.count - 1)


def vote(lanes: Lanes, layout: Layout, registers: Registers) -> Value:
    (mine,) = _fold_registers(lanes, _pad(lanes, layout, registers, "or"), "or")
    if lanes.count == WARP_SIZE:
        return lanes.emit("any", lanes.spread(mine))
    return lanes.emit("ne", _ballot(lanes, mine), 0)


def bitmask(lanes: Lanes, layout: Layout, registers: Registers) -> Value:
    if layout.run > 1:  # a ballot's bits would have to be spread out, so each lane places its own
        bits = [
            lanes.emit("shl", lanes.cast(flag, U64), lanes.cast(lanes.element(layout, i), U64))
            for i, flag in enumerate(registers)
        ]
        return reduce(lanes, layout, bits, "or")
    strips = zip(_pad(lanes, layout, registers, "or"), layout.starts, strict=True)
    ballots = [lanes.emit("shl", _ballot(lanes, flag), start) for flag, start in strips]
    return fold_left(partial(lanes.emit, "or"), ballots)
