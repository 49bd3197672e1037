"""exp and the functions that are built on it: the hyperbolic ones, sigmoid, erf and erfc."""

import math
from fractions import Fraction
from typing import NamedTuple

from warpsimd.ir.dtypes import F32, F64, DType
from warpsimd.ir.math import coefficients
from warpsimd.ir.math.constants import (
    LN_2,
    bits_of,
    exponent_bias,
    fraction_bits,
    rounding_magic,
    split,
    split_short,
)
from warpsimd.ir.math.pairs import Pair, divide, exact_mul_add, exact_product, exact_sum
from warpsimd.ir.math.terms import Term

# Beyond these, exp rounds to 0 and to infinity.
_LOWEST, _HIGHEST = {F32: -104, F64: -746}, {F32: 89, F64: 710}
_NEGLIGIBLE = -40  # exp of this is lost next to 1.
_TINY = 2.0**-60  # The square of this is lost next to 1.
_HEADROOM = 64  # Raising the exponent by this keeps a subnormal f32 normal until its last step.
_EXP_TERMS = {F32: [1, 1, *coefficients.EXP[F32]], F64: [1 / math.factorial(power) for power in range(14)]}


def subtract_multiple(x: Term, n: Term, constant: Fraction, pieces: int) -> Term:
    """Returns x - n * constant by Cody and Waite's method, which stays accurate when the two cancel."""
    for piece in split(constant, pieces, x.dtype):
        x = n.mul_add(-piece, x)
    return x


def _exponent_magic(dtype: DType) -> float:
    """Returns a number like `rounding_magic`, which also adds twice the exponent's bias to the bits."""
    return rounding_magic(dtype) + 2 * exponent_bias(dtype)


def _times_power_of_two(x: Term, rounded: Term) -> Term:
    """Returns x * 2**n, where `rounded` is n + `_exponent_magic`.

    It multiplies by two factors of about 2**(n / 2), since 2**n itself may be out of range.
    """
    first = (rounded.to_bits() >> 1) << fraction_bits(x.dtype)
    second = (rounded.to_bits() << fraction_bits(x.dtype)) - first
    return x * x.with_bits(first) * x.with_bits(second)


def exp(x: Term) -> Term:
    return _exp_in_range(x.at_least(_LOWEST[x.dtype]).at_most(_HIGHEST[x.dtype]))


def _exp_in_range(x: Term) -> Term:
    """Computes 2**n * exp(r), where x = n * ln(2) + r."""
    magic = _exponent_magic(x.dtype)
    rounded = x.mul_add(float(1 / LN_2), magic)
    r = subtract_multiple(x, rounded - magic, LN_2, pieces=2)
    return _times_power_of_two(r.polynomial(_EXP_TERMS[x.dtype]), rounded)


def exp_below_1(x: Term) -> Term:
    """Returns the bits of `exp` for an x that is not positive, and for f32 in four ops fewer.

    One factor of 2**(n + headroom) is then in range, and the coefficients take the headroom back exactly.
    """
    x = x.at_least(_LOWEST[x.dtype])
    if x.dtype == F64:
        return _exp_in_range(x)
    headroom = _HEADROOM - 1  # The magic number stays even, so it breaks ties as that of `exp` does.
    magic = rounding_magic(F32) + exponent_bias(F32) + headroom
    rounded = x.mul_add(float(1 / LN_2), magic)
    r = subtract_multiple(x, rounded - magic, LN_2, pieces=2)
    scaled = r.polynomial([term * 2.0**-headroom for term in _EXP_TERMS[F32]])
    return scaled * x.with_bits(rounded.to_bits() << fraction_bits(F32))


def exp2(x: Term) -> Term:
    """Computes 2**n * 2**r, where x = n + r and n is the nearest integer."""
    bias, magic = exponent_bias(x.dtype), _exponent_magic(x.dtype)
    x = x.at_least(-bias - fraction_bits(x.dtype) - 1).at_most(bias + 1)
    rounded = x + magic
    r = x - (rounded - magic)
    return _times_power_of_two(r.polynomial([1, *coefficients.EXP2[x.dtype]]), rounded)


class _Reduced(NamedTuple):
    """Stands for n * ln(2) + r, where r is near 0, and `rounded` is n + `_exponent_magic`."""

    rounded: Term
    r: Pair

    def power_of_two(self, offset: int = 0) -> Term:
        """Returns 2**(n + offset), which must be a normal number."""
        dtype = self.rounded.dtype
        exponent = self.rounded.to_bits() - (exponent_bias(dtype) - offset)
        return self.rounded.with_bits(exponent << fraction_bits(dtype))

    def tail(self) -> Term:
        """Returns exp(r) - 1 - r.high."""
        r = self.r.rounded()
        return (r * r).mul_add(r.polynomial(coefficients.EXP_M1[r.dtype]), self.r.low)

    def exp_r(self) -> Pair:
        return exact_sum(1, self.r.high).plus(self.tail())

    def exp_m1(self) -> Pair:
        """Returns exp(n * ln(2) + r) - 1 for an n that is not positive."""
        scale = self.power_of_two()
        head = exact_mul_add(scale, self.r.high, scale - 1)
        return head.plus_product(scale, self.tail())


def _reduce(x: Term, correction: Term | None = None) -> _Reduced:
    magic, (high, low) = _exponent_magic(x.dtype), split(LN_2, 2, x.dtype)
    rounded = x.mul_add(float(1 / LN_2), magic)
    n = rounded - magic
    rest = n * -low if correction is None else n.mul_add(-low, correction)
    return _Reduced(rounded, Pair(n.mul_add(-high, x), rest))


def exp_of_pair(x: Pair) -> Term:
    """The correction may be anything if the result overflows or underflows."""
    clamped = x.high.at_least(_LOWEST[x.high.dtype] - 1).at_most(_HIGHEST[x.high.dtype])
    reduced = _reduce(clamped, clamped.equals(x.high).select(x.low, 0))
    return _times_power_of_two(reduced.exp_r().rounded(), reduced.rounded)


def exp_m1(x: Term) -> Term:
    """Computes 2**n * (exp(r) - 1) + (2**n - 1), at half its size so that 2**n does not overflow."""
    reduced = _reduce(x.at_least(_NEGLIGIBLE).at_most(_HIGHEST[x.dtype]))
    scale = reduced.power_of_two(-1)
    half = scale.mul_add(reduced.tail(), scale.mul_add(reduced.r.high, scale - 0.5))
    return (x.abs() < _TINY).select(x, half + half)


def _hyperbolic(x: Term, is_sine: bool) -> Term:
    """Computes sinh or cosh of |x| = n * ln(2) + r by the formula for a sum, which needs no division."""
    dtype, reduced = x.dtype, _reduce(x.abs().at_most(_HIGHEST[x.dtype] + 1))
    # These give a quarter of sinh and cosh of n * ln(2), which may overflow where the result does not.
    rising = reduced.power_of_two(-3)
    falling = x.with_bits(2 * bits_of(1 / 8, dtype) - rising.to_bits().minimum(bits_of(1 / _TINY, dtype)))
    same, other = (rising - falling, rising + falling)[:: 1 if is_sine else -1]
    r = reduced.r.rounded()
    square = r * r
    cosh_tail = square * square.polynomial(coefficients.COSH[dtype])
    sinh_tail = (square * r).mul_add(square.polynomial(coefficients.SINH[dtype]), reduced.r.low)
    return (other.mul_add(reduced.r.high, same) + same.mul_add(cosh_tail, other * sinh_tail)) * 4


def sinh(x: Term) -> Term:
    return (x.abs() < _TINY).select(x, _hyperbolic(x, is_sine=True).copysign(x))


def cosh(x: Term) -> Term:
    return _hyperbolic(x, is_sine=False)


def tanh_f32(x: Term) -> Term:
    """Computes w / (1 - w), where w = (1 - exp(-2 * |x|)) / 2.

    No subtraction loses precision, so small inputs need no formula of their own.
    """
    magnitude, magic = x.abs().at_most(10), rounding_magic(F32) + 127
    rounded = magnitude.mul_add(float(-2 / LN_2), magic)
    r = subtract_multiple(magnitude, rounded - magic, -LN_2 / 2, pieces=1)
    scale = x.with_bits(rounded.to_bits() << 23)  # exp(-2 * magnitude) = scale * exp(-2 * r)
    rise = (r * r.polynomial(coefficients.TANH_RISE[F32])).mul_add(r, r)  # rise = (1 - exp(-2 * r)) / 2
    w = scale.mul_add(rise, scale.mul_add(-0.5, 0.5))
    # The quotient is a polynomial guess, refined by one step that cubes its error. That costs as much as a
    # division, but has no slow path near 0.
    guess = w * w.polynomial(coefficients.TANH_GUESS[F32])
    error = w.mul_add(guess, w - guess)
    step = error.mul_add(error, error)
    return (guess + guess.mul_add(step, step)).copysign(x)


def tanh_f64(x: Term) -> Term:
    """Computes e / (2 + e), where e = exp(-2 * |x|) - 1, and gives it the sign of x."""
    e = exact_sum(*_reduce((x.abs() * -2).at_least(_NEGLIGIBLE)).exp_m1())
    return divide(e, exact_sum(2, e.high).plus(e.low)).rounded().copysign(x)


def sigmoid(x: Term) -> Term:
    """Computes 1 / (1 + e) or e / (1 + e), where e = exp(-|x|) cannot overflow."""
    e = exp_below_1(-x.abs())
    dividend = (x < 0).select(e, 1)
    if x.dtype == F64:
        return divide(dividend, exact_sum(1, e)).rounded()
    # A guess with half of the bits is enough, since adding the remainder squares its error.
    inverse = e.polynomial(coefficients.SIGMOID_GUESS[F32])
    quotient = dividend * inverse
    return e.mul_add(-quotient, dividend - quotient).mul_add(inverse, quotient)


def erf_f32(x: Term) -> Term:
    """Computes 1 - (1 - v / 4)**4 for a polynomial v, since the fourth root of 1 - erf is easier to fit."""
    magnitude = x.abs().at_most(4)  # The fit ends at 4, where erf rounds to 1.
    v = magnitude.polynomial(coefficients.ERF[F32]).mul_add(magnitude, magnitude)
    # Each step squares 1 - v / power. It is multiplied out, so that a small v is not rounded away next to 1.
    for power in (4, 2):
        v = (v * (-0.5 / power)).mul_add(v, v)
    return v.copysign(x)


def erf_f64(x: Term) -> Term:
    """Computes 1 - exp(-v) for a polynomial v."""
    magnitude = x.abs().at_most(6)  # The fit ends at 6, where erf rounds to 1.
    minus_v = exact_mul_add(-magnitude, magnitude.polynomial(coefficients.ERF_EXPONENT[F64]), -magnitude)
    return _reduce(*minus_v).exp_m1().rounded().copysign(x)


def _rough_inverse(x: Term, offset: float) -> Term:
    """Returns 1 / (x + offset) to 13 bits, as a multiple of 2**-23, so that small sums with it are exact."""
    # Subtracting the bits of d gives a guess whose product with d is between `low` and `high`. A step of
    # Newton's method takes that product to within 13 bits of `gain`, so d is multiplied by `gain` first.
    low, high = math.sqrt(2), (1 + math.sqrt(2)) ** 2 / 4
    gain = (low * high + (low + high) ** 2 / 4) / 2
    d = x.mul_add(gain, gain * offset)
    guess = x.with_bits(bits_of(1, F32) + bits_of(low, F32) - d.to_bits())
    return guess.mul_add(d.mul_add(-guess, low + high), 1) - 1


def erfc_f32(x: Term) -> Term:
    """Computes t * exp(g - x**2), where t = 1 / (|x| + pole) and g is a small polynomial in t."""
    magnitude, pole = x.abs().at_most(coefficients.ERFC_END[F32]), coefficients.ERFC_POLE
    t = _rough_inverse(magnitude, pole)
    # The true inverse is about t * exp(error), so adding the error to g saves refining t.
    error = t.mul_add(-magnitude, t.mul_add(-pole, 1))
    q = t.mul_add(error, t - coefficients.ERFC_CENTRE)
    constant, *others = coefficients.ERFC_EXPONENT[F32]
    g = q.polynomial(others).mul_add(q, error + constant)
    # The square is rounded only after n * ln(2) has cancelled most of it.
    magic, (high, low) = rounding_magic(F32) + _HEADROOM, split_short(LN_2, 16)
    rounded = magnitude.mul_add(-magnitude, g).mul_add(float(1 / LN_2), magic)
    n = rounded - magic
    r = n.mul_add(-low, magnitude.mul_add(-magnitude, n * -high) + g)
    scale = x.with_bits(t.to_bits() + (rounded.to_bits() << 23))  # scale = t * 2**(n + _HEADROOM)
    tail = (scale * r).mul_add(r.polynomial(_EXP_TERMS[F32][1:]), scale) * 2.0**-_HEADROOM
    return (x < 0).select(2 - tail, tail)


def erfc_f64(x: Term) -> Term:
    """Computes 1 - erf(x) near 0, and elsewhere exp(g - x**2) / (1 + 1.75 * |x|) for a small, flat g."""
    magnitude = x.abs().at_most(coefficients.ERFC_END[F64])
    square = exact_product(magnitude, magnitude)
    near_zero = exact_sum(1, -x).plus_product(-x, square.high.polynomial(coefficients.ERF_NEAR_ZERO[F64]))
    g = ((magnitude - 2) / (magnitude + 2)).polynomial(coefficients.ERFC[F64])
    reduced = _reduce(*exact_sum(-square.high, g).plus(-square.low))
    quotient = divide(reduced.exp_r(), exact_mul_add(magnitude, 1.75, 1))
    tail = _times_power_of_two(quotient.rounded(), reduced.rounded)
    return (magnitude < coefficients.ERFC_START).select(near_zero.rounded(), (x < 0).select(2 - tail, tail))
