"""The logarithms. Each splits its argument into 2**n * (1 + f), with 1 + f between sqrt(0.5) and sqrt(2)."""

import math
from fractions import Fraction

from warpsimd.ir.dtypes import F32, F64, I32, U32, bit_width
from warpsimd.ir.math import coefficients
from warpsimd.ir.math.constants import LN_2, LN_10, bits_of, exponent_bias, fraction_bits, split, split_short
from warpsimd.ir.math.pairs import Pair, divide, exact_mul_add, exact_product, exact_sum
from warpsimd.ir.math.terms import Term


def _exponent_field(x: Term) -> Term:
    """Returns n, shifted to the place of the exponent, for a positive normal x."""
    # Subtracting the bits of sqrt(0.5) picks the exponent that puts 1 + f in its range.
    mask = 2 * x.sign_bit - 2 ** fraction_bits(x.dtype)
    return (x.to_bits() - bits_of(math.sqrt(0.5), x.dtype)) & mask


def _exponent(field: Term, offset: Term) -> Term:
    """Returns the n in an `_exponent_field`, plus `offset`, as a float."""
    lower_bits = bit_width(field.dtype) - 32
    upper_word = (field >> lower_bits).cast(U32).cast(I32)
    return upper_word.cast(offset.dtype).mul_add(2.0 ** (lower_bits - fraction_bits(offset.dtype)), offset)


def _unless_special(x: Term, usual: Term) -> Term:
    """Returns the logarithm of x where that is infinite or NaN, and `usual` elsewhere."""
    not_positive = x.equals(0).select(x.constant(-math.inf), math.nan)
    return (x > 0).select((x < math.inf).select(usual, x), not_positive)


def _finite_parts(x: Term) -> tuple[Term, Term]:
    """Returns n and f for a positive, finite x."""
    is_subnormal, shift = x < 2.0 ** (1 - exponent_bias(x.dtype)), fraction_bits(x.dtype)
    normal = is_subnormal.select(x * 2.0**shift, x)
    field = _exponent_field(normal)
    n = _exponent(field, is_subnormal.select(x.constant(-shift), 0))
    return n, x.with_bits(normal.to_bits() - field) - 1


def _parts(x: Term) -> tuple[Term, Term]:
    """Returns n and f. If ln(x) is infinite or NaN, n is that value."""
    n, f = _finite_parts(x)
    return _unless_special(x, n), f


def _tail_factors(f: Term) -> tuple[Term, Term]:
    """Returns two factors whose product is ln(1 + f) - f."""
    if f.dtype == F32:
        return f * f.polynomial(coefficients.LN[F32]), f
    # For f64 a division is cheaper than a long polynomial. ln(1 + f) is odd in s, and s = f - s * f / 2.
    s = f / f.mul_add(0.5, 1)
    square = s * s
    return s, square.mul_add(square.polynomial(coefficients.LN_ODD[f.dtype]), f * -0.5)


def _ln_of_parts(n: Term, f: Term) -> Term:
    a, b = _tail_factors(f)
    if f.dtype == F32:
        return n.mul_add(float(LN_2), a.mul_add(b, f))
    high, low = split_short(LN_2, 40)
    return n.mul_add(high, f) + a.mul_add(b, n * low)


def _scaled_ln(f: Term, factor: Fraction, addend: Term) -> Term:
    """Returns factor * ln(1 + f) + addend."""
    a, b = _tail_factors(f)
    if f.dtype == F32:
        return a.mul_add(b, f).mul_add(float(factor), addend)
    high, low = split(factor, 2, f.dtype)
    return f.mul_add(high, (a * b).mul_add(high, f * low)) + addend


def ln(x: Term) -> Term:
    return _ln_of_parts(*_parts(x))


def log2(x: Term) -> Term:
    n, f = _parts(x)
    return _scaled_ln(f, 1 / LN_2, n)


def log10(x: Term) -> Term:
    n, f = _parts(x)
    # log10(2) is split in two, or log10(1000) would not be exactly 3.
    high, low = split_short(LN_2 / LN_10, 6 if x.dtype == F32 else 40)
    return n.mul_add(high, _scaled_ln(f, 1 / LN_10, n * low))


def ln_1p(x: Term) -> Term:
    """Takes n from the rounded 1 + x, but f = x / 2**n - (1 - 1 / 2**n) from x itself."""
    field = _exponent_field(x + 1)
    four_over_power = x.with_bits(bits_of(4, x.dtype) - field)  # Unlike 1 / 2**n, this is always normal.
    f = x.with_bits(x.to_bits() - field) - four_over_power.mul_add(-0.25, 1)
    return _unless_special(x + 1, _ln_of_parts(_exponent(field, x.constant(0)), f).copysign(x))


def _ratio(f: Term) -> Pair:
    """Returns s = 2 * f / (2 + f), in which ln(1 + f) is odd."""
    if f.dtype == F64:
        return divide(f + f, exact_sum(2, f))
    inverse = f.polynomial(coefficients.LN_GUESS[F32])
    s = f * inverse
    return Pair(s, s.mul_add(f * -0.5, f - s) * inverse)


def ln_as_pair(x: Term) -> Pair:
    """Returns ln(x) for a positive, finite x, with the extra bits that a power needs.

    ln(1 + f) = s + s**3 * P(s**2), where P starts with 1 / 12.
    """
    n, f = _finite_parts(x)
    s, s_low = _ratio(f)
    square = exact_product(s, s)
    cube = exact_product(square.high, s).plus_product(square.low, s)
    slope = square.high.polynomial([1, 1 / 4, 1 / 16])
    if x.dtype == F32:
        factor = square.high.polynomial(coefficients.LN_ODD[F32])
        series = exact_mul_add(cube.high, factor, s).plus_product(cube.low, factor)
        near_one = series.plus_product(s_low, slope)
    else:
        # The logarithm of an f64 power can be eight times as large, so P needs to be a pair too.
        twelfth, twelfth_low = split(Fraction(1, 12), 2, F64)
        rest = square.high.mul_add(square.high.polynomial(coefficients.LN_PRECISE[F64]), twelfth_low)
        tail = cube.times(exact_sum(twelfth, rest))
        near_one = exact_sum(s, tail.high).plus(s_low.mul_add(slope, tail.low))
    high, low = split_short(LN_2, 16 if x.dtype == F32 else 40)
    return exact_sum(n * high, near_one.high).plus(n.mul_add(low, near_one.low))
