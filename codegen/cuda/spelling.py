"""How each per-lane op is written in CUDA C: a format string in which {0}, {1}, ... are the operands."""

import re
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from warpsimd.ir.dtypes import (
    BOOL,
    F32,
    F64,
    FLOATS,
    FP8,
    HALVES,
    I32,
    I64,
    INTEGERS,
    NAMES,
    U32,
    U64,
    DType,
    bit_width,
    limits,
    unsigned,
)
from warpsimd.ir.function import Op

Spelling = str | Callable[[Op], str]

_FROM_BITS: dict[DType, str] = {F32: "__uint_as_float({0})", F64: "__longlong_as_double({0})"}
_TO_BITS: dict[DType, str] = {F32: "__float_as_uint({0})", F64: "u64(__double_as_longlong({0}))"}
_SUFFIXES: dict[DType, str] = {I32: "", U32: "u", I64: "ll", U64: "ull", F32: "f", F64: ""}


def from_bits(dtype: DType) -> str:
    """Returns the spelling that reinterprets an unsigned integer as `dtype`."""
    return _FROM_BITS.get(dtype, NAMES[dtype] + "({0})")


def literal(number: Any) -> str:
    """Returns C text with exactly the type and the bits of a NumPy scalar."""
    dtype = number.dtype
    if dtype == BOOL:
        return str(bool(number)).lower()
    if dtype in INTEGERS:
        if dtype.itemsize < 4:
            return f"{NAMES[dtype]}({number})"
        # C has no literal for the least signed integer, only the negation of a literal of a wider type.
        is_least = number < 0 and number == limits(dtype)[0]
        return f"({number + 1}{_SUFFIXES[dtype]} - 1)" if is_least else f"{number}{_SUFFIXES[dtype]}"
    ordinary = dtype in (F32, F64) and (number == 0 or np.finfo(dtype).tiny <= abs(number) < np.inf)
    if ordinary and dtype.type(float(str(number))) == number:
        return f"{number!s}{_SUFFIXES[dtype]}"
    return from_bits(dtype).format(hex(number.view(unsigned(dtype))) + _SUFFIXES.get(unsigned(dtype), ""))


def _dtype(op: Op) -> DType:
    """Returns the element type of an op's operands, which is the same for all that this is used on."""
    return op.operands[-1].type.dtype


def _wrapping(symbol: str) -> Spelling:
    """Uses a helper where the op may overflow: in C that is undefined for signed and for narrow types."""

    def spell(op: Op) -> str:
        is_safe = _dtype(op) in (F32, F64, U32, U64) or op.results[0].is_bounded
        return f"{{0}} {symbol} {{1}}" if is_safe else f"wrapping_{op.name}({{0}}, {{1}})"

    return spell


def _shift(symbol: str) -> Spelling:
    """Uses a helper where the count may be out of range, or a left shift may overflow a signed type."""

    def spell(op: Op) -> str:
        count = op.b.bounds
        is_safe = count.low >= 0 and count.high < bit_width(_dtype(op))
        is_safe &= op.name == "shr" or _dtype(op) in (U32, U64)
        return f"{{0}} {symbol} {{1}}" if is_safe else f"wrapping_{op.name}({{0}}, {{1}})"

    return spell


def _division(symbol: str) -> Spelling:
    """Uses a helper unless the divisor is known to be positive, since 0 and -1 need care."""

    def spell(op: Op) -> str:
        if _dtype(op) in FLOATS:
            return "float_rem({0}, {1})"
        return f"{{0}} {symbol} {{1}}" if op.b.bounds.low > 0 else f"{op.name}({{0}}, {{1}})"

    return spell


def _mul_hi(op: Op) -> str:
    dtype = _dtype(op)
    if intrinsic := {I32: "__mulhi", U32: "__umulhi", I64: "__mul64hi", U64: "__umul64hi"}.get(dtype):
        return intrinsic + "({0}, {1})"
    return f"{NAMES[dtype]}(u32({{0}}) * u32({{1}}) >> {bit_width(dtype)})"


def _extremum(op: Op) -> str:
    prefix = "f" if _dtype(op) in FLOATS else ""
    return f"{prefix}{op.name}({{0}}, {{1}})"


def _power(op: Op) -> str:
    dtype = op.a.type.dtype
    return f"power_of_{NAMES[dtype]}({{0}}, {{1}})" if dtype in HALVES else "power_of({0}, {1})"


def _fma(op: Op) -> str:
    if _dtype(op) not in HALVES:
        return "fma({0}, {1}, {2})"
    half = NAMES[_dtype(op)]
    return f"to_{half}(odd_fma(from_{half}({{0}}), from_{half}({{1}}), from_{half}({{2}})))"


def _cast(op: Op) -> str:
    source, target = _dtype(op), op.attrs["dtype"]
    if source in HALVES | FP8:
        return f"from_{NAMES[source]}({{0}})"
    if target in HALVES | FP8:
        is_exact_in_f32 = source == F32 or source.itemsize < 4
        return f"to_{NAMES[target]}({'{0}' if is_exact_in_f32 else 'odd_f32({0})'})"
    if source in FLOATS and target in INTEGERS:
        return f"saturate_cast<{NAMES[target]}>({{0}})"
    return NAMES[target] + "({0})"


def _bitcast(op: Op) -> str:
    bits = _TO_BITS.get(_dtype(op), "{0}")
    is_right_type = _dtype(op) in _TO_BITS and op.attrs["dtype"] in (U32, U64)
    return bits if is_right_type else from_bits(op.attrs["dtype"]).format(bits)


def _count_ones(op: Op) -> str:
    return NAMES[_dtype(op)] + ("(__popcll({0}))" if _dtype(op) == U64 else "(__popc({0}))")


def _leading_zeros(op: Op) -> str:
    count = {U64: "__clzll({0})", U32: "__clz({0})"}.get(_dtype(op))
    return f"{NAMES[_dtype(op)]}({count or f'__clz({{0}}) - {32 - bit_width(_dtype(op))}'})"


def _reverse_bits(op: Op) -> str:
    bits = {U64: "__brevll({0})", U32: "__brev({0})"}.get(_dtype(op))
    return bits or f"{NAMES[_dtype(op)]}(__brev({{0}}) >> {32 - bit_width(_dtype(op))})"


def _reduce_warp(op: Op) -> str:
    fold = op.attrs["fold"]
    return (
        f"warp_{fold}({{0}})" if fold in ("min", "max") else f"{NAMES[_dtype(op)]}(warp_{fold}(u32({{0}})))"
    )


def _match_any(op: Op) -> str:
    return "match_bytes({0})" if op.source.type.dtype.itemsize == 1 else "__match_any_sync(ALL_LANES, {0})"


def _barrier(op: Op) -> str:
    arguments = ", ".join(map(str, op.attrs.get("arguments", ())))
    return f"cluster.{op.attrs['cluster']}({arguments})" if "cluster" in op.attrs else "__syncthreads()"


SPELLINGS: dict[str, Spelling] = {
    "add": _wrapping("+"),
    "sub": _wrapping("-"),
    "mul": _wrapping("*"),
    "mul_hi": _mul_hi,
    "div": "{0} / {1}",
    "div_shared": "div_shared({0}, {1})",
    "div_trunc": _division("/"),
    "rem_trunc": _division("%"),
    "min": _extremum,
    "max": _extremum,
    "power": _power,
    "fma": _fma,
    "sqrt": "sqrt({0})",
    "floor": "floor({0})",
    "ceil": "ceil({0})",
    "trunc": "trunc({0})",
    "round_ties_even": "rint({0})",
    "approximate": lambda op: f"approximate_{op.attrs['function']}({{0}})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "and_or": "and_or({0}, {1}, {2})",
    "magnitude": "fabs({0})",
    "mul_wide": "mul_wide({0}, {1})",
    "narrow_pair": lambda op: f"to_{NAMES[op.attrs['dtype']]}x2({{0}}, {{1}})",
    "widen_pair": lambda op: f"from_{NAMES[op.attrs['dtype']]}x2({{0}})",
    "sqrt_moderate": "sqrt_moderate({0})",
    "xor": "{0} ^ {1}",
    "not": lambda op: "!{0}" if _dtype(op) == BOOL else "~{0}",
    "shl": _shift("<<"),
    "shr": _shift(">>"),
    "count_ones": _count_ones,
    "leading_zeros": _leading_zeros,
    "reverse_bits": _reverse_bits,
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "select": "{0} ? {1} : {2}",
    "cast": _cast,
    "bitcast": _bitcast,
    "splat": "{0}",
    "assume": "{0}",
    "uniform": "{0}",
    "iota": "i32(threadIdx.x % 32)",
    "any": "__any_sync(ALL_LANES, {0})",
    "bitmask": "__ballot_sync(ALL_LANES, {0})",
    "shuffle": lambda op: f"__shfl_sync(ALL_LANES, {{0}}, {{1}}, {op.attrs['group']})",
    "shuffle_xor": lambda op: f"__shfl_xor_sync(ALL_LANES, {{0}}, {op.attrs['distance']})",
    "match_any": _match_any,
    "reduce_warp": _reduce_warp,
    "sync_warp": "__syncwarp(ALL_LANES)",
    "barrier": _barrier,
    "wait_for_previous_kernel": "wait_for_previous_kernel()",
    "prefetch": lambda op: f"prefetch<{op.attrs['lanes']}>({{0}}, &{{1}}[{{2}}], {{3}})",
    "start_next_kernel": "start_next_kernel()",
    "fence": lambda op: f'asm volatile("fence.{op.attrs["order"]}.{op.attrs["scope"]};" ::: "memory")',
}


def spell(op: Op) -> str:
    spelling = SPELLINGS[op.name]
    return spelling if isinstance(spelling, str) else spelling(op)


@cache
def is_one_call(spelling: str) -> bool:
    """Returns whether a spelling is one call whose operands are whole arguments, needing no parentheses."""
    call = re.fullmatch(r"\w+(?:<\w+>)?\((.*)\)", spelling)
    if not call:
        return False
    depths = accumulate((x == "(") - (x == ")") for x in call[1])
    if min(depths, default=0) < 0:  # The first parenthesis closes early, as in f(x) + g(y).
        return False
    return "{" not in re.sub(r"(\(|, )\{\d\}(?=[,)])", "", spelling)
