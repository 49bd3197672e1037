"""Lowers reductions and scans, one bit of the index at a time: between registers, or by a shuffle.

Reductions take the bits from the top and scans from the bottom, as their NumPy meanings do. So the layout
decides only where each step happens.
"""

from collections import defaultdict
from collections.abc import Sequence

from warpsimd.codegen.lowering.lanes import Lanes, Registers
from warpsimd.codegen.lowering.layout import Layout
from warpsimd.ir.combiners import combine
from warpsimd.ir.dtypes import BOOL, F32, I32, INTEGERS, SIGNED, U32
from warpsimd.ir.hardware import WARP_SIZE
from warpsimd.ir.nodes import Constant, Value
from warpsimd.ir.semantics.folds import Fold, identity, is_order_free
from warpsimd.ir.semantics.values import next_power_of_two

Item = Sequence[Value]  # one register of each field
Line = dict[int, Item]  # what a lane holds of one line, by the part of the index that the register decides


class Folding:
    """Folds the lines along one axis of a layout's matrix."""

    def __init__(self, lanes: Lanes, layout: Layout, axis: int, fold: Fold, identities: Item) -> None:
        self.lanes, self.layout, self.axis, self.fold, self.identities = lanes, layout, axis, fold, identities
        self.padded_length = next_power_of_two(layout.shape[axis])
        self.bits = [2**bit for bit in range(self.padded_length.bit_length() - 1)]
        # For each bit of the index that lanes differ in, the bit of the lane's number.
        self.lane_bits = {x[axis]: 2**bit for bit, x in enumerate(layout.steps) if x[axis] in self.bits}

    def _combine(self, low: Item, high: Item) -> Item:
        return combine(self.fold, self.lanes.emit, low, high)

    def _select(self, condition: Value, if_true: Item, if_false: Item) -> Item:
        return [self.lanes.emit("select", condition, *pair) for pair in zip(if_true, if_false, strict=True)]

    def _has_bit(self, lane_bit: int) -> Value:
        return self.lanes.emit("ne", self.lanes.emit("and", self.lanes.lane, lane_bit), 0)

    def _lines(self, items: Sequence[Item]) -> dict[int, Line]:
        lines = defaultdict[int, Line](dict)
        for start, item in zip(self.layout.starts, items, strict=True):
            lines[start[1 - self.axis]][start[self.axis]] = item
        return dict(sorted(lines.items()))

    def _in_layout(self, lines: dict[int, Line]) -> list[Registers]:
        return _by_field([lines[start[1 - self.axis]][start[self.axis]] for start in self.layout.starts])

    # Reductions

    def reduce(self, fields: Sequence[Registers], repeats: bool = False) -> list[Registers]:
        """Returns each field in `layout.reduced(axis)` or, if the results are repeated, in `layout`."""
        lines = self._lines(self._padded(fields))
        totals = {key: self._reduce_line(line) for key, line in lines.items()}
        if repeats:
            return self._in_layout({key: dict.fromkeys(line, totals[key]) for key, line in lines.items()})
        return _by_field([*totals.values()])

    def reduce_to_scalars(self, fields: Sequence[Registers]) -> Item:
        lanes, (line,) = self.lanes, self._lines(self._padded(fields)).values()
        has_idle_lanes = sum(self.lane_bits.values()) | self.layout.copy_bits != lanes.count - 1
        total = self._reduce_line(line, is_only_line=True)
        return [lanes.from_first_lane(x) if has_idle_lanes else lanes.uniform(x) for x in total]

    def _padded(self, fields: Sequence[Registers]) -> list[Item]:
        """Returns each register's item, with the identity in the idle lanes, which hold junk."""
        return [
            self._select(self.lanes.is_live(self.layout, register), item, self.identities)
            for register, item in enumerate(zip(*fields, strict=True))
        ]

    def _reduce_line(self, line: Line, is_only_line: bool = False) -> Item:
        lane_bits, bits = dict(self.lane_bits), self.bits[::-1]
        if is_order_free(self.fold, self.identities[0].type.dtype):
            for bit in (bit for bit in bits if bit not in lane_bits):
                line = self._fold_registers(line, bit)
            # The idle lanes of a single line hold the identity, so they may take part.
            is_whole_warp = len(lane_bits) == 5 or (is_only_line and not self.layout.copy_bits)
            if is_whole_warp and len(lane_bits) > 1 and (total := self._in_hardware(line[0][0])):
                return [total]
        for bit in bits:
            if bit not in lane_bits:
                line = self._fold_registers(line, bit)
            elif len(line) == 1:
                line = {0: self._fold_lanes(line[0], line[0], lane_bits[bit])}
            else:
                # Partners trade halves of their registers, so that one shuffle serves two. This bit of the
                # lane's number then stands for the bit of the index that told those halves apart.
                half, is_upper = 1 << (max(line).bit_length() - 1), self._has_bit(lane_bits[bit])
                pairs = {i: (low, line[i + half]) for i, low in line.items() if i < half}
                line = {
                    i: self._fold_lanes(
                        self._select(is_upper, high, low), self._select(is_upper, low, high), lane_bits[bit]
                    )
                    for i, (low, high) in pairs.items()
                }
                lane_bits[half] = lane_bits[bit]
        return line[0]

    def _fold_registers(self, line: Line, bit: int) -> Line:
        def folded(low: Item, high: Item | None) -> Item:
            # A user's identity need not leave the bits alone.
            return (
                low
                if not high and isinstance(self.fold, str)
                else self._combine(low, high or self.identities)
            )

        return {i: folded(item, line.get(i + bit)) for i, item in line.items() if not i & bit}

    def _fold_lanes(self, kept: Item, sent: Item, lane_bit: int) -> Item:
        received = [self.lanes.shuffle_xor(x, lane_bit) for x in sent]
        if isinstance(self.fold, str):  # These all commute.
            return self._combine(kept, received)
        is_upper = self._has_bit(lane_bit)
        return self._combine(self._select(is_upper, received, kept), self._select(is_upper, kept, received))

    def _in_hardware(self, register: Value) -> Value | None:
        """Folds a register across the warp with one `reduce_warp` (redux.sync), or returns None."""
        lanes, dtype, emit, fold = self.lanes, register.type.dtype, self.lanes.emit, self.fold
        if lanes.count < WARP_SIZE or not isinstance(fold, str):
            return None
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

    # Scans

    def scan(self, fields: Sequence[Registers], exclusive: bool) -> list[Registers]:
        """Idle lanes need no padding, as their junk reaches only later elements, which are idle too."""
        lines = self._lines([*zip(*fields, strict=True)])
        return self._in_layout({key: self._scan_line(line, exclusive) for key, line in lines.items()})

    def _scan_line(self, line: Line, exclusive: bool) -> Line:
        """An exclusive scan takes the same steps on each element's predecessor, so it needs no shift."""
        lanes, emit = self.lanes, self.lanes.emit
        before = dict.fromkeys(line, self.identities)
        has_predecessor = dict.fromkeys(line, Constant.scalar(False, BOOL))
        lower_lane_bits = lower_register_bits = 0
        for bit in self.bits:
            lane_bit, earlier = self.lane_bits.get(bit, 0), dict(line)
            is_right = self._has_bit(lane_bit) if lane_bit else Constant.scalar(True, BOOL)
            last_lane = emit("and", emit("or", lanes.lane, lower_lane_bits), ~lane_bit)
            for i in (i for i in line if lane_bit or i & bit):
                left = earlier[i & ~bit | lower_register_bits]
                if lower_lane_bits or lane_bit:
                    left = [lanes.shuffle(x, last_lane) for x in left]
                line[i] = self._select(is_right, self._combine(left, line[i]), line[i])
                if exclusive:
                    joined = self._select(has_predecessor[i], self._combine(left, before[i]), left)
                    before[i] = self._select(is_right, joined, before[i])
                    has_predecessor[i] = emit("or", has_predecessor[i], is_right)  # type: ignore[assignment]
            lower_lane_bits |= lane_bit
            lower_register_bits |= 0 if lane_bit else bit
        return before if exclusive else line


def _by_field(items: Sequence[Item]) -> list[Registers]:
    return [list(field) for field in zip(*items, strict=True)]
