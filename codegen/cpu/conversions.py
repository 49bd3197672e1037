"""Casts, with the rounding and saturation of `ir/semantics/rounding.py`. Narrow floats go through f32."""

import ml_dtypes
import numpy as np

from warpsimd.codegen.cpu.arrays import emit_meaning
from warpsimd.codegen.cpu.code import Code, lanes_of, type_text, typed, vector_of
from warpsimd.ir.dtypes import (
    BF16,
    F16,
    F32,
    FLOATS,
    FP8,
    HALVES,
    I32,
    SIGNED,
    U32,
    DType,
    bit_width,
    limits,
    unsigned,
)
from warpsimd.ir.math.constants import bits_of
from warpsimd.ir.math.terms import Term
from warpsimd.ir.semantics.rounding import FP8_NAN, to_odd_f32

NARROW_FLOATS = HALVES | FP8
FRACTION_BITS, BIAS = 23, 127  # of f32


def cast(code: Code, x: Term, *, dtype: DType) -> Term:
    if x.dtype in NARROW_FLOATS:
        return _widened(code, x).cast(dtype)
    if dtype in NARROW_FLOATS:
        is_exact = x.dtype == F32 or x.dtype.itemsize <= 2
        return _narrowed(code, x.cast(F32) if is_exact else emit_meaning(to_odd_f32, x), dtype)
    if x.dtype in FLOATS and dtype not in FLOATS:
        return _saturated(code, x, dtype)
    return _converted(code, _instruction(x.dtype, dtype), x, dtype)


def _instruction(source: DType, target: DType) -> str:
    if source in FLOATS:
        return "fpext" if target.itemsize > source.itemsize else "fptrunc"
    if target in FLOATS:
        return "sitofp" if source in SIGNED else "uitofp"
    if type_text(source) == type_text(target):
        return "bitcast"
    return "trunc" if target.itemsize < source.itemsize else "sext" if source in SIGNED else "zext"


def _converted(code: Code, instruction: str, x: Term, dtype: DType) -> Term:
    return code.compute(f"{instruction} {typed(x)} to {type_text(dtype, lanes_of(x))}", dtype, lanes_of(x))


def _saturated(code: Code, x: Term, dtype: DType) -> Term:
    """LLVM's own saturating conversion would take the lanes one by one."""
    low, high = limits(dtype)
    inside = (x < float(high + 1)).select(x.at_least(low), 0)  # A NaN becomes 0 here.
    whole = _converted(code, "fptosi" if dtype in SIGNED else "fptoui", inside, dtype)
    return (x >= float(high + 1)).select(high, whole)


def _format(dtype: DType) -> tuple[int, int, int]:
    """Returns how many fewer bits of fraction it has than f32, its bias, and its greatest number's bits."""
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return FRACTION_BITS - info.nmant, 1 - info.minexp, bits_of(float(info.max), dtype)


def _widened(code: Code, x: Term) -> Term:
    lanes, like = lanes_of(x), x.constant(0, F32)
    if x.dtype == F16 and code.target.converts_f16:
        halves = vector_of("half", lanes)
        as_halves = code.assign(f"bitcast {typed(x)} to {halves}")
        return code.compute(f"fpext {halves} {as_halves} to {type_text(F32, lanes)}", F32, lanes)
    bits, (dropped, bias, greatest) = x.to_bits().cast(U32), _format(x.dtype)
    if x.dtype == BF16:
        return like.with_bits(bits << dropped)
    magnitude = bits & (x.sign_bit - 1)
    scaled = (like.with_bits(magnitude << dropped) * 2.0 ** (BIAS - bias)).to_bits()
    scaled = (magnitude > greatest).select(scaled | bits_of(np.inf, F32), scaled)
    return like.with_bits(scaled | (bits ^ magnitude) << (32 - bit_width(x.dtype)))


def _narrowed(code: Code, x: Term, dtype: DType) -> Term:
    if dtype == F16 and code.target.converts_f16:
        halves = vector_of("half", lanes := lanes_of(x))
        as_halves = code.assign(f"fptrunc {typed(x)} to {halves}")
        return code.compute(f"bitcast {halves} {as_halves} to {type_text(F16, lanes)}", F16, lanes)
    (dropped, bias, greatest), magnitude = _format(dtype), x.abs()
    bits, sign = magnitude.to_bits(), (x.to_bits() & x.sign_bit) >> (32 - bit_width(dtype))
    rebiased = bits - ((BIAS - bias) << FRACTION_BITS)
    rounded = (rebiased + (2 ** (dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped
    if dtype != BF16:
        # Adding a number whose last place is the least subnormal makes the hardware round to that.
        magic = 2.0 ** (dropped + 1 - bias)
        subnormal = (magnitude + magic).to_bits() - bits_of(magic, F32)
        rounded = (magnitude < 2.0 ** (1 - bias)).select(subnormal, rounded)
        rounded = rounded.cast(I32).minimum(greatest + (dtype == F16)).cast(U32)  # Only f16 overflows.
    result = x.equals(x).select(rounded | sign, FP8_NAN if dtype in FP8 else 0x7FFF)
    return x.constant(0, dtype).with_bits(result.cast(unsigned(dtype)))
