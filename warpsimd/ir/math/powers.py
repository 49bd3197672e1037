"""Powers and roots."""

import math
from collections.abc import Callable

from warpsimd.ir.dtypes import F32, U32, bit_width, unsigned
from warpsimd.ir.math import coefficients
from warpsimd.ir.math.constants import bits_of, exponent_bias
from warpsimd.ir.math.exponentials import exp_of_pair
from warpsimd.ir.math.logarithms import ln_as_pair
from warpsimd.ir.math.pairs import exact_product
from warpsimd.ir.math.terms import Term


def _power_of_magnitude(magnitude: Term, y: Term) -> Term:
    logarithm = ln_as_pair(magnitude)
    return exp_of_pair(exact_product(y, logarithm.high).plus_product(y, logarithm.low))


def powf(x: Term, y: Term, of_magnitude: Callable[[Term, Term], Term] = _power_of_magnitude) -> Term:
    """Computes |x|**y with `of_magnitude`, and adds the sign and the special cases of C's `pow`.

    `of_magnitude` may give anything if x is zero, infinite or NaN.
    """
    magnitude = x.abs()
    usual = of_magnitude(magnitude, y)

    def special() -> Term:
        growth = (magnitude - 1) * y  # This has the sign of the result's logarithm.
        limit = (growth > 0).select(math.inf, (growth < 0).select(0, growth))
        result = ((magnitude > 0) & (magnitude < math.inf)).select(usual, limit)
        is_whole, half = y.trunc().equals(y), y * 0.5
        result = (is_whole & ~half.trunc().equals(half)).select(result.copysign(x), result)
        result = (~is_whole & (x < 0) & (x > -math.inf)).select(math.nan, result)
        is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & y.abs().equals(math.inf))
        return is_one.select(1, result)

    # An infinite or NaN y needs no test of its own, since `usual` is then either right or NaN.
    is_usual = (x > 0) & (x < math.inf) & usual.equals(usual)
    result = (~is_usual).if_any(special, usual)

    # These exponents take one correctly rounded op, and nothing else is left if one of them is a constant.
    def simple() -> Term:
        root = x.equals(-math.inf).select(math.inf, x.sqrt().abs())
        return y.equals(2).select(x * x, y.equals(0.5).select(root, y.equals(1).select(x, 1 / x)))

    return (y.equals(2) | y.equals(0.5) | y.abs().equals(1)).select_lazily(simple, result)


def rsqrt(x: Term) -> Term:
    return 1 / x.sqrt()


def hypot(x: Term, y: Term) -> Term:
    """Scales both sides by a power of two first, so that their squares neither overflow nor underflow."""
    dtype, is_taller = x.dtype, y.abs() > x.abs()
    long, short = is_taller.select(y.abs(), x.abs()), is_taller.select(x.abs(), y.abs())
    limit = 2.0 ** (exponent_bias(dtype) - 1)
    unit = long.to_bits() & bits_of(math.inf, dtype)
    unit = unit.minimum(bits_of(limit, dtype)).maximum(bits_of(1 / limit, dtype))
    inverse = x.with_bits(2 * bits_of(1, dtype) - unit)
    a, b = long * inverse, short * inverse
    length = a.mul_add(a, b * b).sqrt() * x.with_bits(unit)
    return (long.equals(math.inf) | short.equals(math.inf)).select(math.inf, length)


def cbrt(x: Term) -> Term:
    """Refines a guess at |x|**(-1 / 3), which needs no division, and ends with a step of Newton's method."""
    dtype, is_small = x.dtype, x.abs() < 1
    magnitude = x.abs() * is_small.select(x.constant(2.0**96), 1)  # No remainder is then subnormal.
    # The bits of a float are nearly its logarithm, so a third of them gives a guess within 4%.
    lower_bits = bit_width(dtype) - 32
    third = (magnitude.to_bits() >> lower_bits).cast(U32).mul_hi(2**32 // 3)
    guess = (bits_of(coefficients.CBRT_GUESS_AT_ONE, dtype) + bits_of(1, dtype) // 3 >> lower_bits) - third
    inverse = x.with_bits(guess.cast(unsigned(dtype)) << lower_bits)
    for terms in (3,) if dtype == F32 else (3, 2):
        error = (magnitude * inverse).mul_add(-(inverse * inverse), 1)
        series = error.polynomial([1 / 3, 2 / 9, 14 / 81][:terms])  # of ((1 - error)**(-1 / 3) - 1) / error
        inverse = (inverse * error).mul_add(series, inverse)
    square = inverse * inverse
    root = magnitude * square
    root = (root * root).mul_add(-root, magnitude).mul_add(square * (1 / 3), root)
    root = root * is_small.select(x.constant(2.0**-32), 1)
    return (x + x).equals(x).select(x, root.copysign(x))  # Zeros and infinities are their own roots.
