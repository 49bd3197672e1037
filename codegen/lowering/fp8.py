"""Lowers casts to and from fp8, which the GPU makes two elements at a time."""

from warpsimd.codegen.lowering.lanes import Lanes, Registers
from warpsimd.ir.dtypes import F16, F32, FP8, HALVES, U8, U16, DType
from warpsimd.ir.nodes import Value
from warpsimd.ir.packing import Packing


def cast_in_pairs(lanes: Lanes, registers: Registers, target: DType) -> Registers | None:
    """Returns None if the registers are better converted one by one."""
    source = registers[0].type.dtype
    if len(registers) % 2 or source == target:
        return None
    if source in FP8:
        halves = [x for pair in _pairs(registers) for x in _widened(lanes, *pair)]
        return cast_in_pairs(lanes, halves, target) or [lanes.emit("cast", x, dtype=target) for x in halves]
    if target in FP8 and (source == F32 or source in HALVES):  # Other types could be rounded twice.
        return [x for pair in _pairs(registers) for x in _narrowed(lanes, *pair, target)]
    return None


def _pairs(registers: Registers) -> list[tuple[Value, Value]]:
    return list(zip(registers[::2], registers[1::2], strict=True))


def _widened(lanes: Lanes, *pair: Value) -> Registers:
    low, high = (lanes.cast(lanes.emit("bitcast", x, dtype=U8), U16) for x in pair)
    word = lanes.emit(
        "widen_pair", lanes.emit("or", low, lanes.emit("shl", high, 8)), dtype=pair[0].type.dtype
    )
    return Packing(lanes.builder.emit, F16, 2).unpack([word])


def _narrowed(lanes: Lanes, low: Value, high: Value, dtype: DType) -> Registers:
    pair = lanes.emit("narrow_pair", lanes.cast(low, F32), lanes.cast(high, F32), dtype=dtype)
    return [lanes.emit("bitcast", lanes.cast(x, U8), dtype=dtype) for x in (pair, lanes.emit("shr", pair, 8))]
