"""Range reduction: splits an angle that is not negative into n * pi / 2 + r, with r near 0.

Only the low two bits of n are meaningful.
"""

from collections.abc import Callable

from warpsimd.ir.dtypes import F32, F64, I64, U32, U64
from warpsimd.ir.math.constants import PI, rounding_magic, split
from warpsimd.ir.math.exponentials import subtract_multiple
from warpsimd.ir.math.pairs import Pair, exact_product, exact_sum
from warpsimd.ir.math.terms import Term

# From 2 to this power up, an angle needs the slower reduction.
_LARGE_EXPONENT = {F32: 16, F64: 30}
_WORD = 2**64 - 1


def of_reduced(angle: Term, function: Callable[[Term, Pair], Term], is_precise: bool = True) -> Term:
    """Returns function(n, r). Unless `is_precise`, the function may use only `r.high`."""
    usual = function(*_reduce(angle, is_precise))
    reduce_large = _reduce_large_f32 if angle.dtype == F32 else _reduce_large_f64
    is_large = angle >= 2.0 ** _LARGE_EXPONENT[angle.dtype]
    return is_large.select_lazily(lambda: function(*reduce_large(angle)), usual)


def _reduce(x: Term, is_precise: bool) -> tuple[Term, Pair]:
    magic = rounding_magic(x.dtype)
    rounded = x.mul_add(float(2 / PI), magic)
    n, quadrant = rounded - magic, rounded.to_bits().cast(U32)
    if not is_precise:
        return quadrant, Pair(subtract_multiple(x, n, PI / 2, pieces=3), x.constant(0))
    first, second, third = split(-PI / 2, 3, x.dtype)
    middle = exact_product(n, second)
    return quadrant, exact_sum(n.mul_add(first, x), middle.high).plus(n.mul_add(third, middle.low))


def _window(exponent: Term, table: int, table_words: int, words: int) -> list[Term]:
    """Returns `words` words of 64 bits, the highest first, from `exponent` bits below the top of a table."""
    choices = [exponent.constant(table >> 64 * place & _WORD) for place in reversed(range(table_words))]
    step = table_words - words
    while step := step // 2:  # Each bit of the number of whole words moves the choices along, or not.
        stays = (exponent & 64 * step).equals(0)
        choices = [stays.select(a, b) for a, b in zip(choices, choices[step:], strict=False)]
    # These are funnel shifts. Counts are modulo 64, so `>> 1 >> ~n` shifts by 64 - n, even for n = 0.
    return [(choices[i] << exponent) | (choices[i + 1] >> 1 >> ~exponent) for i in range(words)]


def _quadrant(turn: Term) -> Term:
    return ((turn + 2**61) >> 62).cast(U32)


_TURNS_F32 = int(2 ** (64 * 4 + _LARGE_EXPONENT[F32] - 23) / (2 * PI))
_TURNS_F64 = int(2 ** (64 * 19 + _LARGE_EXPONENT[F64] - 52) / (2 * PI))


def _reduce_large_f32(x: Term) -> tuple[Term, Pair]:
    """Uses Payne and Hanek's method.

    x is an integer mantissa times a power of two, so its fraction of a turn depends on only a window of 96
    bits of 1 / (2 * pi). The higher bits add whole turns, and the lower bits are negligible.
    """
    bits = x.to_bits().cast(U64)
    mantissa = (bits & 0x7FFFFF) | 0x800000
    high, low = _window((bits >> 23) - (127 + _LARGE_EXPONENT[F32]), _TURNS_F32, table_words=4, words=2)
    turn = mantissa * high + ((mantissa * (low >> 32)) >> 32)  # Its unit is 2**-64 of a turn.
    r = (turn << 2).cast(I64).cast(F64) * float(PI / 2**65)
    nearest = r.cast(F32)
    # x - x makes infinity give NaN.
    return _quadrant(turn), Pair(nearest + (x - x), (r - nearest.cast(F64)).cast(F32))


def _reduce_large_f64(x: Term) -> tuple[Term, Pair]:
    """Works like `_reduce_large_f32`, with a window of 192 bits and a fraction of a turn that has 128."""
    bits = x.to_bits()
    mantissa = (bits & (2**52 - 1)) | 2**52
    a, b, c = _window((bits >> 52) - (1023 + _LARGE_EXPONENT[F64]), _TURNS_F64, table_words=19, words=3)
    low = mantissa * b + mantissa.mul_hi(c)
    high = mantissa * a + mantissa.mul_hi(b) + (low < mantissa * b).cast(U64)
    # The signed fraction of a quarter turn is cut into three pieces, each of which fits an f64.
    top = ((high << 2).cast(I64) >> 11).cast(F64) * 2.0**-53
    middle = (((high & 0x1FF) << 44) | (low >> 20)).cast(F64) * 2.0**-106
    fraction = exact_sum(top, middle).plus_product((low & 0xFFFFF).cast(F64), 2.0**-126)
    r = exact_sum(*fraction.times(Pair(*map(x.constant, split(PI / 2, 2, F64)))))
    return _quadrant(high), Pair(r.high + (x - x), r.low)
