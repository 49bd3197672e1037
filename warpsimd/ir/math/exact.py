"""The f32 math functions, built from exactly rounded ops so that every backend gives the same bits.

They avoid division where they can, and use few selects and integer ops, which run at half the rate of
`mul_add` on a GPU.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from warpsimd.ir.dtypes import F32, F64, I32, I64, U32, U64, DType
from warpsimd.ir.math import coefficients
from warpsimd.ir.math.terms import Term

LN_2 = Fraction("0.6931471805599453094172321214581765680755")
PI = Fraction(2**coefficients.PI_BITS, coefficients.INVERSE_PI)

# Adding this magic number to a small f32 rounds it to an integer, which the low bits of the sum then hold.
_ROUNDING_MAGIC = 1.5 * 2.0**23
_LARGE_ANGLE = 2.0**16  # From here up, sin and cos need the slower range reduction.


def _polynomial(x: Term, terms: Sequence[float]) -> Term:
    """Evaluates a polynomial by Horner's rule. `terms` starts with the constant coefficient."""
    total = x.constant(terms[-1])
    for term in reversed(terms[:-1]):
        total = total.mul_add(x, term)
    return total


def _split_constant(constant: Fraction, count: int, dtype: DType = F32) -> list[float]:
    """Splits a constant into `count` floats, largest first, whose sum is far more precise than one float."""
    pieces: list[float] = []
    for _ in range(count):
        pieces.append(float(dtype.type(constant - sum(map(Fraction, pieces)))))
    return pieces


def _subtract_multiple(x: Term, n: Term, constant: Fraction, pieces: int) -> Term:
    """Returns x - n * constant by Cody and Waite's method, which stays accurate when the two cancel."""
    for piece in _split_constant(constant, pieces, x.dtype):
        x = n.mul_add(-piece, x)
    return x


def _at_most(x: Term, limit: float) -> Term:
    return (x > limit).select(limit, x)  # Unlike simd_min, this keeps NaN.


def _at_least(x: Term, limit: float) -> Term:
    return (x < limit).select(limit, x)


def _exponent_magic(dtype: DType) -> float:
    """Returns a magic number like `_ROUNDING_MAGIC`, which also adds twice the exponent bias to the bits."""
    return 1.5 * 2.0 ** np.finfo(dtype).nmant + 2 * (np.finfo(dtype).maxexp - 1)


def _times_power_of_two(x: Term, rounded: Term) -> Term:
    """Returns x * 2**n, where `rounded` is n + `_exponent_magic`.

    It multiplies by two factors of about 2**(n / 2), since 2**n itself may be out of range.
    """
    fraction_bits = np.finfo(x.dtype).nmant
    first = (rounded.to_bits() >> 1) << fraction_bits
    second = (rounded.to_bits() << fraction_bits) - first
    return x * x.with_bits(first) * x.with_bits(second)


# Each type has the inputs at which exp rounds to 0 and to infinity, and a polynomial. exp also serves f64.
_EXP_PARAMETERS: dict[DType, tuple[float, float, Sequence[float]]] = {
    F32: (-104, 89, [1, 1, *coefficients.EXP]),
    F64: (-746, 710, [1 / math.factorial(power) for power in range(14)]),
}


def exp(x: Term) -> Term:
    """Computes 2**n * exp(r), where x = n * ln(2) + r."""
    (lowest, highest, terms), magic = _EXP_PARAMETERS[x.dtype], _exponent_magic(x.dtype)
    x = _at_most(_at_least(x, lowest), highest)
    rounded = x.mul_add(float(1 / LN_2), magic)
    r = _subtract_multiple(x, rounded - magic, LN_2, pieces=2)
    return _times_power_of_two(_polynomial(r, terms), rounded)


def exp2(x: Term) -> Term:
    """Computes 2**n * 2**r, where x = n + r and n is the nearest integer."""
    x, magic = _at_most(_at_least(x, -151), 128), _exponent_magic(F32)
    rounded = x + magic
    r = x - (rounded - magic)
    return _times_power_of_two(_polynomial(r, [1, *coefficients.EXP2]), rounded)


def _logarithm_parts(x: Term) -> tuple[Term, Term]:
    """Returns n and ln(m), where x = 2**n * m with m near 1. If ln(x) is infinite or NaN, n is that value."""
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.select(x * 2.0**23, x).to_bits()
    # Subtracting the bits of sqrt(0.5) picks the exponent that puts m between sqrt(0.5) and sqrt(2).
    exponent_field = (bits - int(F32.type(math.sqrt(0.5)).view(U32))) & 0xFF800000
    n = exponent_field.cast(I32).cast(F32).mul_add(2.0**-23, is_subnormal.select(x.constant(-23), 0))
    f = x.with_bits(bits - exponent_field) - 1
    n = (x > 0).select((x < math.inf).select(n, x), x.equals(0).select(x.constant(-math.inf), math.nan))
    return n, (f * _polynomial(f, coefficients.LN)).mul_add(f, f)


def ln(x: Term) -> Term:
    n, ln_m = _logarithm_parts(x)
    return n.mul_add(float(LN_2), ln_m)


def log2(x: Term) -> Term:
    n, ln_m = _logarithm_parts(x)
    return ln_m.mul_add(float(1 / LN_2), n)


def log10(x: Term) -> Term:
    n, ln_m = _logarithm_parts(x)
    # log10(2) is split in two, or log10(1000) would not be exactly 3. Both parts are positive, so that an
    # infinite n does not give inf - inf.
    high, low = 0.296875, math.log10(2) - 0.296875
    return n.mul_add(high, ln_m.mul_add(math.log10(math.e), n * low))


def _reduce_angle(x: Term) -> tuple[Term, Term]:
    """Returns n and r, where x = n * pi / 2 + r with r near 0. Only the low two bits of n are meaningful."""
    rounded = x.mul_add(float(2 / PI), _ROUNDING_MAGIC)
    return rounded.to_bits(), _subtract_multiple(x, rounded - _ROUNDING_MAGIC, PI / 2, pieces=3)


def _reduce_large_angle(x: Term) -> tuple[Term, Term]:
    """Does the work of `_reduce_angle` for angles from `_LARGE_ANGLE` up, by Payne and Hanek's method.

    x is an integer mantissa times a power of two, so its fraction of a turn depends on only a window of 96
    bits of 1 / (2 * pi). The higher bits add whole turns, and the lower bits are negligible.
    """
    bits = x.to_bits().cast(U64)
    mantissa, exponent = (bits & 0x7FFFFF) | 0x800000, (bits >> 23) - 127
    # The table has 192 bits, and starts at the window for the exponent 16. A larger exponent moves it along.
    table, window_start = int(2 ** (192 + 16 - 23) / (2 * PI)), exponent - 16
    words = [bits.constant((table << shift >> 128) & (2**64 - 1)) for shift in (0, 64, 128, 192)]
    a, b, c = ((window_start < 64).select(words[i], words[i + 1]) for i in range(3))
    # These are funnel shifts. Counts are modulo 64, so `>> 1 >> ~n` shifts by 64 - n, even for n = 0.
    high, low = ((left << window_start) | (right >> 1 >> ~window_start) for left, right in ((a, b), (b, c)))
    turn = mantissa * high + ((mantissa * (low >> 32)) >> 32)  # Its unit is 2**-64 of a turn.
    r = (turn << 2).cast(I64).cast(F64) * float(PI / 2**65)
    return ((turn + 2**61) >> 62).cast(U32), r.cast(F32) + (x - x)  # x - x makes infinity give NaN.


def _sine(magnitude: Term, quarter_turns: int) -> Term:
    """Returns sin(magnitude + quarter_turns * pi / 2), where magnitude is not negative."""

    def reduced(n: Term, r: Term) -> Term:
        n, square = n + quarter_turns, r * r
        sine = (square * _polynomial(square, coefficients.SIN)).mul_add(r, r)
        result = (n & 1).equals(0).select(sine, _polynomial(square, [1, *coefficients.COS]))
        # Bit 1 of n is set in the two quadrants where the sine is negative, so it flips the sign bit.
        return result.with_bits(result.to_bits() ^ ((n << 30) & result.sign_bit))

    usual = reduced(*_reduce_angle(magnitude))
    return (magnitude >= _LARGE_ANGLE).select_lazily(lambda: reduced(*_reduce_large_angle(magnitude)), usual)


def sin(x: Term) -> Term:
    """Computes sin(|x|), and flips its sign if x is negative."""
    return x.with_bits(_sine(x.abs(), 0).to_bits() ^ (x.to_bits() & x.sign_bit))


def cos(x: Term) -> Term:
    return _sine(x.abs(), 1)


def tanh(x: Term) -> Term:
    """Computes w / (1 - w), where w = (1 - exp(-2 * |x|)) / 2.

    No subtraction loses precision, so small inputs need no formula of their own.
    """
    magnitude, magic = _at_most(x.abs(), 10), _ROUNDING_MAGIC + 127
    rounded = magnitude.mul_add(float(-2 / LN_2), magic)
    r = _subtract_multiple(magnitude, rounded - magic, -LN_2 / 2, pieces=1)
    scale = x.with_bits(rounded.to_bits() << 23)  # exp(-2 * magnitude) = scale * exp(-2 * r)
    rise = (r * _polynomial(r, coefficients.TANH_RISE)).mul_add(r, r)  # rise = (1 - exp(-2 * r)) / 2
    w = scale.mul_add(rise, scale.mul_add(-0.5, 0.5))
    # The quotient is a polynomial guess, refined by one step that cubes its error. That costs as much as a
    # division, but has no slow path near 0.
    guess = w * _polynomial(w, coefficients.TANH_GUESS)
    error = w.mul_add(guess, w - guess)
    step = error.mul_add(error, error)
    return (guess + guess.mul_add(step, step)).copysign(x)


def erf(x: Term) -> Term:
    """Computes 1 - (1 - v / 4)**4 for a polynomial v, since the fourth root of 1 - erf is easier to fit."""
    magnitude = _at_most(x.abs(), 4)  # The fit ends at 4, where erf rounds to 1.
    v = _polynomial(magnitude, coefficients.ERF).mul_add(magnitude, magnitude)
    # Each step squares 1 - v / power. It is multiplied out, so that a small v is not rounded away next to 1.
    for power in (4, 2):
        v = (v * (-0.5 / power)).mul_add(v, v)
    return v.copysign(x)


def rsqrt(x: Term) -> Term:
    return 1 / x.apply("sqrt", x)
