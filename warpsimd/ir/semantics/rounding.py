"""Conversions and fused multiply-add that round once, which NumPy lacks.

Most rest on rounding to odd: a value cut to a wider type, with its last bit set if anything was lost,
rounds to a type at least two bits narrower as the exact value would.
"""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

from warpsimd.ir.dtypes import (
    F16,
    F32,
    F64,
    FLOATS,
    FP8,
    HALVES,
    I64,
    INTEGERS,
    U8,
    U16,
    U32,
    Data,
    DType,
    limits,
)

FP8_NAN = 0x7F  # The GPU gives these bits for every NaN, in both formats.


def cast(x: Data, dtype: DType) -> Data:
    """Converts as Rust's `as` does: floats saturate into integers, with NaN as 0, and all round once."""
    if x.dtype == dtype and dtype in FP8:  # This keeps an infinity.
        return x
    if x.dtype in HALVES or x.dtype in FP8:
        x = x.astype(F32)
    if x.dtype in FLOATS and dtype in INTEGERS:
        low, high = limits(dtype)
        too_high = x >= float(high + 1)
        inside = np.where(too_high | np.isnan(x), 0, np.maximum(x, float(low)))
        return np.where(too_high, dtype.type(high), inside.astype(dtype))
    if (dtype in HALVES or dtype in FP8) and x.dtype != F32:
        x = to_odd_f32(x)
    return _to_fp8(x, dtype) if dtype in FP8 else x.astype(dtype)


def _to_fp8(x: Data, dtype: DType) -> Data:
    """Rounds f32 as cvt.rn.satfinite does: what is too large, even infinity, gives the greatest number."""
    greatest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
    bits = np.clip(x, -greatest, greatest).astype(dtype).view(U8)
    return np.where(x != x, U8.type(FP8_NAN), bits).view(dtype)


def narrow_pair(low: Data, high: Data, *, dtype: DType) -> Data:
    """Converts two f32 to the fp8 type `dtype`, and packs them in a u16."""
    low, high = (_to_fp8(x, dtype).view(U8).astype(U16) for x in (low, high))
    return low | high << 8


def widen_pair(pair: Data, *, dtype: DType) -> Data:
    """Converts the two fp8 in a u16 to f16, and packs them in a u32."""
    return np.ascontiguousarray(pair).view(dtype).astype(F16).view(U32)


def fma(a: Data, b: Data, c: Data) -> Data:
    """Returns a * b + c with one rounding."""
    if a.dtype == F64:
        return _fma_f64(a, b, c)
    product, addend = a.astype(F64) * b.astype(F64), c.astype(F64)  # Both are exact.
    if a.dtype in HALVES:
        return cast(add_to_odd(product, addend), a.dtype)
    # Rounding twice goes wrong only on a tie between two f32, so the slow sum is kept for those. An f64 has
    # 29 more bits than a normal f32. Ties between subnormals are elsewhere, so all of those are doubtful.
    total = product + addend
    is_tie = (total.view(I64) & (2**29 - 1)) == 2**28
    doubtful = is_tie | ((np.abs(total) < 2.0**-126) & (total != 0))
    if doubtful.any():
        total[doubtful] = add_to_odd(*(x[doubtful] for x in np.broadcast_arrays(product, addend)))
    return total.astype(F32)


def _to_odd_f64(x: Data) -> Data:
    if x.dtype in INTEGERS and x.itemsize == 8:
        # An f64 holds 53 of the 64 bits, so the low 11 are replaced by one sticky bit above them.
        is_inexact = (x & (2**11 - 1)) != 0
        cut = ((x >> 11) | is_inexact) << 11
        x = np.where(np.abs(x.astype(F64)) >= 2.0**53, cut, x)
    return x.astype(F64)


def to_odd_f32(x: Data) -> Data:
    x = _to_odd_f64(x)
    nearest = x.astype(F32)
    toward_zero = nearest.view(U32) - (np.abs(nearest) > np.abs(x))
    odd: Data = toward_zero | (nearest != x)
    return odd.view(F32)


def _two_sum(a: Data, b: Data) -> tuple[Data, Data]:
    """Returns the rounded sum and its exact error."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def add_to_odd(a: Data, b: Data) -> Data:
    total, error = _two_sum(a, b)
    inexact = np.abs(error) > 0  # This is false for the NaN that an infinite sum leaves.
    toward_zero = total.view(I64) - (inexact & ((error < 0) != (total < 0)))
    odd: Data = toward_zero | inexact
    return odd.view(F64)


def _split(x: Data) -> tuple[Data, Data]:
    """Splits each f64 into two parts that are so short that their products are exact."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _fma_terms(a: Data, b: Data, c: Data) -> tuple[Data, Data, Data]:
    """Returns a sum and two errors that add up to a * b + c, unless a step overflows or underflows."""
    (a_high, a_low), (b_high, b_low), product = _split(a), _split(b), a * b
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return *_two_sum(c, product), product_error


def _fma_f64(a: Data, b: Data, c: Data) -> Data:
    """Adds the errors with ordinary rounding, and leaves the few doubtful elements to `_fma_f64_scaled`."""
    total, sum_error, product_error = _fma_terms(a, b, c)
    error = sum_error + product_error
    result = total + error
    # A rounded error misleads only if it lands on a tie, and it then has at most two significant bits.
    may_be_tie = ((error.view(I64) << 13) == 0) & (sum_error != 0) & (product_error != 0)
    size = np.abs(result)
    doubtful = may_be_tie | ~((size > 2.0**-800) & (size < math.inf))
    if doubtful.any():
        result[doubtful] = _fma_f64_scaled(*(x[doubtful] for x in np.broadcast_arrays(a, b, c)))
    return result


def _fma_f64_scaled(a: Data, b: Data, c: Data) -> Data:
    """Uses Boldo and Melquiond's algorithm, on operands that are scaled so that their product is near 1."""
    finite_factors = np.isfinite(a) & np.isfinite(b)
    ordinary = finite_factors & (a != 0) & (b != 0) & np.isfinite(c)
    special = np.where(finite_factors & np.isinf(c), c, a * b + c)
    if not ordinary.any():
        return special
    (a_scaled, a_exponent), (b_scaled, b_exponent), (c_scaled, c_exponent) = map(np.frexp, (a, b, c))
    exponent = a_exponent + b_exponent
    lead = c_exponent - exponent  # Far below the product, only the sign of c matters.
    total, *errors = _fma_terms(a_scaled, b_scaled, np.ldexp(c_scaled, np.clip(lead, -200, 200)))
    fused = total + add_to_odd(*errors)
    result = np.where(ordinary, np.where((lead > 200) & (c != 0), c, np.ldexp(fused, exponent)), special)
    # A subnormal result was rounded twice, which goes wrong only halfway between two of them.
    is_tie = ordinary & (np.abs(result) <= 2.0**-1022)
    is_tie[is_tie] = np.ldexp(fused[is_tie], exponent[is_tie] + 1075) % 2 == 1
    result[is_tie] = list(map(_fma_by_fractions, a[is_tie], b[is_tie], c[is_tie]))
    return result


def _fma_by_fractions(a: float, b: float, c: float) -> float:
    return float(Fraction(a) * Fraction(b) + Fraction(c))
