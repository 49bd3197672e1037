"""Range analysis of integers and bools, and the simplifications that it allows.

Bounds remove range checks and find aligned accesses. Float arithmetic is never rewritten.
"""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from warpsimd.ir.dtypes import BOOL, FLOATS, DType, bit_width, limits
from warpsimd.ir.nodes import Bounds, Value


def bounds_of(name: str, operands: Sequence[Value], attrs: Mapping[str, Any], dtype: DType) -> Bounds:
    """Returns the bounds of an op's result. A result that may wrap gets the whole range of its type."""
    if dtype in FLOATS or any(operand.type.dtype in FLOATS for operand in operands):
        return Bounds.of_type(dtype)
    least, greatest = limits(dtype)
    if name == "iota":
        return Bounds(0, attrs["width"] - 1)
    if name == "assume":
        return intersection(operands[0].bounds, attrs["within"])
    if name == "rank":
        (mask,) = operands
        return Bounds(0, (mask.type.width or 1) - 1)
    low, high, multiple = _exact_bounds(name, [operand.bounds for operand in operands], dtype)
    if low < least or high > greatest:
        low, high = least, greatest
    return Bounds(low, high, min(multiple, 2**64))


def union(bounds: Sequence[Bounds]) -> Bounds:
    lows, highs, multiples = zip(*bounds, strict=True)
    return Bounds(min(lows), max(highs), min(multiples))


def intersection(a: Bounds, b: Bounds) -> Bounds:
    """Bounds that contradict each other belong to code that never runs, so `a` serves for those."""
    low, high = max(a.low, b.low), min(a.high, b.high)
    return Bounds(low, high, max(a.multiple, b.multiple)) if low <= high else a


def _exact_bounds(name: str, operands: list[Bounds], dtype: DType) -> Bounds:
    """Returns the bounds that the result would have if integers did not wrap."""
    match name, operands:
        case "cast" | "splat" | "uniform" | "reshape" | "broadcast" | "transpose", [a]:
            return a
        case "add", [a, b]:
            return Bounds(a.low + b.low, a.high + b.high, min(a.multiple, b.multiple))
        case "sub", [a, b]:
            return Bounds(a.low - b.high, a.high - b.low, min(a.multiple, b.multiple))
        case "mul", [a, b]:
            corners = [x * y for x, y in product(a[:2], b[:2])]
            return Bounds(min(corners), max(corners), a.multiple * b.multiple)
        case "mul_hi", [_, _]:
            product_bounds = _exact_bounds("mul", operands, dtype)
            return Bounds(product_bounds.low >> bit_width(dtype), product_bounds.high >> bit_width(dtype))
        case "min" | "max", [a, b]:
            pick = min if name == "min" else max
            return Bounds(pick(a.low, b.low), pick(a.high, b.high), min(a.multiple, b.multiple))
        case "select", [_, *choices]:
            return union(choices)
        case "div_trunc", [a, b] if a.low >= 0 and b.low >= 0:
            return Bounds(0, a.high // max(b.low, 1))
        case "rem_trunc", [a, b] if a.low >= 0 and b.low >= 0:
            return Bounds(0, min(a.high, max(b.high - 1, 0)))
        case "shl", [a, b] if 0 <= b.low == b.high < bit_width(dtype):
            return Bounds(a.low << b.low, a.high << b.low, a.multiple << b.low)
        case "shr", [a, b] if 0 <= b.low == b.high < bit_width(dtype):
            return Bounds(a.low >> b.low, a.high >> b.low, max(a.multiple >> b.low, 1))
        case "and", [a, b] if a.low >= 0 or b.low >= 0:
            high, multiple = min(x.high for x in (a, b) if x.low >= 0), max(a.multiple, b.multiple)
            return Bounds(0, high - high % multiple, multiple)
        case "lookup" | "shuffle", [a, _]:
            return a
        case "or", [a, b] if dtype == BOOL:
            return Bounds(a.low | b.low, a.high | b.high)
        case "not", [a] if dtype == BOOL:
            return Bounds(1 - a.high, 1 - a.low)
        case "lt", [a, b]:
            return Bounds(int(a.high < b.low), int(a.low < b.high))
        case "le", [a, b]:
            return Bounds(int(a.high <= b.low), int(a.low <= b.high))
        case "eq" | "ne", [a, b] if a.high < b.low or b.high < a.low:
            return Bounds(int(name == "ne"), int(name == "ne"))
        case "count_ones" | "leading_zeros", [_]:
            return Bounds(0, bit_width(dtype))
    return Bounds.of_type(dtype)


def unchanged_operand(name: str, operands: Sequence[Value], attrs: Mapping[str, Any]) -> Value | None:
    """Returns the operand that an op's result always equals, as in `x + 0`, if there is one."""
    match name, operands:
        case "cast" | "bitcast", [a] if a.type.dtype == attrs["dtype"]:
            return a
        case "assume", [a] if intersection(a.bounds, attrs["within"]) == a.bounds:
            return a
        case "reshape", [a] if a.type.shape == attrs["shape"]:
            return a
        case "select", [condition, a, b] if a is b or condition.bounds.low == condition.bounds.high:
            return a if condition.is_always(1) else b
        case "add" | "sub" | "or" | "xor" | "shl" | "shr", [a, b] if b.is_always(0):
            return a
        case "add" | "or" | "xor", [a, b] if a.is_always(0):
            return b
        case "mul" | "div_trunc", [a, b] if b.is_always(1):
            return a
        case "rem_trunc", [a, b] if a.type.dtype not in FLOATS:
            return a if a.bounds.low >= 0 and a.bounds.high < b.bounds.low else None
        case "mul", [a, b] if a.is_always(1):
            return b
        case "and", [a, b] if a.type.dtype == BOOL and (a.is_always(1) or b.is_always(1)):
            return b if a.is_always(1) else a
        case "min" | "max", [a, b] if a.type.dtype not in FLOATS:
            for lesser, greater in ((a, b), (b, a)):
                if lesser.bounds.high <= greater.bounds.low:
                    return lesser if name == "min" else greater
    return None
