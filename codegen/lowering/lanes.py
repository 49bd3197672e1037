"""Small pieces of per-lane code that the lowering rules are written with."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from warpsimd.codegen.lowering.layout import Layout
from warpsimd.ir.bounds import bounds_of
from warpsimd.ir.builder import Builder
from warpsimd.ir.dtypes import BOOL, F32, FP8, HALVES, I32, I64, INTEGERS, U32, U64, Data, DType
from warpsimd.ir.hardware import WARP_SIZE
from warpsimd.ir.nodes import ALWAYS, Constant, Value
from warpsimd.ir.ops import OPS

Registers = list[Value]


class Lanes:
    """Emits code for a group of `count` adjacent lanes, which does the work of one warp of the function."""

    def __init__(self, builder: Builder, count: int) -> None:
        self.builder = builder
        self.count = count
        self._narrow: dict[Value, Value] = {}  # the i32 that each i64 was widened from
        self.lane_in_warp = builder.emit("iota", dtype=I32, width=WARP_SIZE)
        self.lane = self.emit("and", self.lane_in_warp, count - 1) if count < WARP_SIZE else self.lane_in_warp
        self.lane_in_warp.name = self.lane.name = "lane"

    def emit(self, name: str, *operands: Value | float, **attrs: Any) -> Value:
        """Adds an op, computing f16 and bf16 in f32. Python numbers get the last typed operand's type."""
        dtype = next(x.type.dtype for x in reversed(operands) if isinstance(x, Value))
        values = [x if isinstance(x, Value) else Constant.scalar(x, dtype) for x in operands]
        is_narrow = dtype in HALVES or (dtype in FP8 and name == "cast")
        if not is_narrow or OPS[name].takes_halves or attrs.get("dtype") in (dtype, F32):
            return self.builder.emit(name, *values, **attrs)
        result = self.builder.emit(name, *(self.cast(value, F32) for value in values), **attrs)
        return self.cast(result, dtype) if result.type.dtype == F32 else result

    def narrowed(self, name: str, *operands: Value, **attrs: Any) -> Value:
        """Adds an op, in 32 bits if the bounds allow, since most i64 ops take two instructions."""
        definition = OPS[name]
        wide = [x for x in operands if x.type.dtype == I64]
        if name == "cast" and operands[0].type.dtype in INTEGERS and attrs["dtype"] in INTEGERS:
            return self.cast(operands[0], attrs["dtype"])
        if name in ("div_trunc", "rem_trunc") and wide and all(x.bounds.fit(U32) for x in wide):
            return self.cast(self.emit(name, *(self.cast(x, U32) for x in wide)), I64)
        if not definition.narrows or not wide or not all(x.bounds.fit(I32) for x in wide):
            return self.emit(name, *operands, **attrs)
        narrow = [self.cast(x, I32) if x in wide else x for x in operands]
        if not definition.is_comparison and not bounds_of(name, operands, attrs, I64).fit(I32):
            # The result needs 64 bits, but a product of two widened i32 is still a single instruction.
            return self.emit(name, *(self.cast(x, I64) for x in narrow))
        result = self.builder.emit(name, *narrow)
        return result if definition.is_comparison else self.cast(result, I64)

    def cast(self, value: Value, dtype: DType) -> Value:
        if dtype == I32 and value in self._narrow:
            return self._narrow[value]
        result = self.builder.emit("cast", value, dtype=dtype)
        if (value.type.dtype, dtype) == (I32, I64):
            self._narrow[result] = value
        return result

    def broadcast(self, value: Value) -> Value:
        """Returns the value as a vector with an element for each lane, even if it is a scalar."""
        return value if value.type.width else self.builder.emit("splat", value, shape=(WARP_SIZE,))

    def offset(self, steps: Sequence[int]) -> Value:
        """Returns the sum of the steps of those bits that are set in each lane's number."""
        total: Value = Constant.scalar(0, I32)
        # Neighbouring bits whose steps double make one field of the number.
        for unit, field in groupby(range(len(steps)), key=lambda bit: steps[bit] / 2**bit):
            first, *others = field
            if unit:
                number = self.emit("shr", self.lane, first)
                if first + len(others) + 1 < len(steps):
                    number = self.emit("and", number, 2 ** (len(others) + 1) - 1)
                total = self.emit("add", total, self.emit("mul", number, steps[first]))
        return total

    def coordinate(self, layout: Layout, axis: int) -> Value:
        """Returns each lane's row or column, counted from that of lane 0."""
        return self.offset([step[axis] for step in layout.steps])

    def element(self, layout: Layout, register: int) -> Value:
        """Returns the index of the element that each lane holds in a register. It is junk in idle lanes."""
        return self.emit(
            "add", self.offset([*map(layout.flat, layout.steps)]), layout.flat(layout.starts[register])
        )

    def is_live(self, layout: Layout, register: int) -> Value:
        """Returns whether each lane holds an element in a register, and not padding."""
        row, column = (
            self.emit("lt", self.emit("add", self.coordinate(layout, axis), start), layout.shape[axis])
            for axis, start in enumerate(layout.starts[register])
        )
        return self.emit("and", row, column)

    def is_first_copy(self, layout: Layout) -> Value:
        return self.emit("eq", self.emit("and", self.lane, layout.copy_bits), 0)

    def constant(self, table: Data, matters: Data) -> Value:
        """Returns a value that is `table[lane]` in the lanes where `matters` is true.

        It is computed from the lane's number if possible, since a real table costs a load.
        """
        lanes, wanted = np.flatnonzero(matters), table[matters]
        if Constant.vector(wanted).is_splat:
            return Constant.scalar(wanted[0], table.dtype)
        if table.dtype == BOOL:
            bits = Constant.scalar(sum(1 << int(lane) for lane in lanes[wanted]), U32)
            return self.emit("ne", self.emit("and", self.emit("shr", bits, self.cast(self.lane, U32)), 1), 0)
        if table.dtype in INTEGERS:
            # The table may be a linear function of the lane's number.
            step = (int(wanted[1]) - int(wanted[0])) // int(lanes[1] - lanes[0])
            first = int(wanted[0]) - step * int(lanes[0])
            if wanted.tolist() == [first + step * lane for lane in lanes.tolist()]:
                slope, base = np.array([step % 2**64, first % 2**64], U64).astype(table.dtype)
                return self.emit("add", self.emit("mul", self.cast(self.lane, table.dtype), slope), base)
            # Or each of its bits may be the same bit of the lane's number, that bit's opposite, or fixed.
            lane_bits = [
                bit for bit in (1, 2, 4, 8, 16) if len(np.unique((wanted.astype(I32) ^ lanes) & bit)) == 1
            ]
            if len(flips := np.unique(wanted ^ (lanes & sum(lane_bits)).astype(table.dtype))) == 1:
                kept = self.cast(self.emit("and", self.lane, sum(lane_bits)), table.dtype)
                return self.emit("xor", kept, flips[0])
        if table.dtype == I32 and matters[0]:
            # Or each bit of the lane's number may add a step of its own.
            places = np.arange(self.count.bit_length() - 1)
            steps = np.where(matters[1 << places], table[1 << places].astype(I64) - int(table[0]), 0)
            sums = int(table[0]) + (lanes[:, None] >> places & 1) @ steps
            if np.array_equal(sums, wanted) and abs(steps).sum() < 2**31:
                return self.emit("add", self.offset(steps.tolist()), table[0])
        return Constant.vector(np.tile(table, WARP_SIZE // self.count))

    def shuffle_xor(self, value: Value, distance: int) -> Value:
        return self.builder.emit("shuffle_xor", value, distance=distance) if value.type.width else value

    def shuffle(self, value: Value, source: Value) -> Value:
        """Returns `value` as the lane `source` has it. That number is taken modulo the size of the group."""
        return self.builder.emit("shuffle", value, source, group=self.count) if value.type.width else value

    def from_first_lane(self, value: Value) -> Value:
        return self.uniform(self.shuffle(value, Constant.scalar(0, I32)))

    def effect(self, name: str, **attrs: Any) -> None:
        self.builder.emit_all(name, ALWAYS, **attrs)

    def order(self, instruction: str) -> None:
        """Emits a PTX instruction that orders asynchronous work."""
        self.effect("order", instruction=instruction)

    def uniform(self, value: Value) -> Value:
        """Makes a scalar of a value that a group's lanes agree on, if the group is the whole warp."""
        return self.builder.emit("uniform", value) if value.type.width and self.count == WARP_SIZE else value
