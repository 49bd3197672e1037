"""The trigonometric functions and their inverses."""

from collections.abc import Sequence

from warpsimd.ir.dtypes import F32, bit_width, unsigned
from warpsimd.ir.math import coefficients
from warpsimd.ir.math.angles import of_reduced
from warpsimd.ir.math.constants import PI, split
from warpsimd.ir.math.pairs import Pair, divide, exact_sum
from warpsimd.ir.math.terms import Term


def _sine(magnitude: Term, quarter_turns: int) -> Term:
    """Returns sin(magnitude + quarter_turns * pi / 2), where magnitude is not negative."""
    dtype = magnitude.dtype
    is_precise = dtype != F32

    def reduced(n: Term, r: Pair) -> Term:
        n, square = n + quarter_turns, r.high * r.high
        tail = square * square.polynomial(coefficients.SIN[dtype])
        sine = tail.mul_add(r.high, r.low) + r.high if is_precise else tail.mul_add(r.high, r.high)
        result = (n & 1).equals(0).select(sine, square.polynomial([1, *coefficients.COS[dtype]]))
        # Bit 1 of n is set in the two quadrants where the sine is negative, so it flips the sign bit.
        return result.times_sign(result.with_bits(n.cast(unsigned(dtype)) << (bit_width(dtype) - 2)))

    return of_reduced(magnitude, reduced, is_precise)


def sin(x: Term) -> Term:
    return _sine(x.abs(), 0).times_sign(x)


def cos(x: Term) -> Term:
    return _sine(x.abs(), 1)


def tan(x: Term) -> Term:
    """Computes tan(r), or -1 / tan(r) after an odd number of quarter turns."""

    def reduced(n: Term, r: Pair) -> Term:
        square = r.high * r.high
        correction = square.mul_add(r.low, r.low)
        tail = (square * r.high).mul_add(square.polynomial(coefficients.TAN[x.dtype]), correction)
        tangent = exact_sum(r.high, tail)
        return (n & 1).equals(0).select(tangent.high, divide(x.constant(-1), tangent).rounded())

    return of_reduced(x.abs(), reduced).times_sign(x)


def _angle(
    quarter_turns: Term, w: Term, square: Term, terms: Sequence[float], is_precise: bool = False
) -> Term:
    """Returns quarter_turns * pi / 2 + w + w * square * P(square), where P has the coefficients `terms`."""
    high, low = split(PI / 2, 2, w.dtype)
    tail = (w * square).mul_add(square.polynomial(terms), quarter_turns * low)
    if is_precise:
        return exact_sum(quarter_turns * high, w).plus(tail).rounded()
    return quarter_turns.mul_add(high, w) + tail


def _halve_arc(x: Term) -> tuple[Term, Term, Term]:
    """Returns |x| > 0.5, the 2 * z for which acos(|x|) = 2 * asin(z), and the lesser of z**2 and x**2."""
    is_far = x.abs() > 0.5
    square = x.abs().mul_add(-0.5, 0.5)
    return is_far, square.sqrt() * 2, is_far.select(square, x * x)


def asin(x: Term) -> Term:
    is_far, chord, square = _halve_arc(x)
    quarter_turns, w = is_far.select(x.constant(1), 0), is_far.select(-chord, x.abs())
    return _angle(quarter_turns, w, square, coefficients.ASIN[x.dtype], is_precise=x.dtype != F32).copysign(x)


def acos(x: Term) -> Term:
    is_far, chord, square = _halve_arc(x)
    quarter_turns = is_far.select((x < 0).select(x.constant(2), 0), 1)
    return _angle(quarter_turns, is_far.select(chord.times_sign(x), -x), square, coefficients.ASIN[x.dtype])


def atan(x: Term) -> Term:
    is_steep = x.abs() > 1
    w = is_steep.select(-(1 / x.abs()), x.abs())
    return _angle(is_steep.select(x.constant(1), 0), w, w * w, coefficients.ATAN[x.dtype]).copysign(x)


def atan2(y: Term, x: Term) -> Term:
    """Measures the angle from the nearest axis, where its tangent is at most 1."""
    rise, run = y.abs(), x.abs()
    is_steep, is_left = rise > run, x.to_bits() >= x.sign_bit
    slope = is_steep.select(run, rise) / is_steep.select(rise, run)
    # Two zeros lie on the x axis, and two infinities on a diagonal.
    slope = rise.equals(run).select(rise.equals(0).select(rise, 1), slope)
    quarter_turns = is_steep.select(1, is_left.select(x.constant(2), 0))
    w = (is_steep ^ is_left).select(-slope, slope)
    return _angle(quarter_turns, w, w * w, coefficients.ATAN[x.dtype]).copysign(y)
