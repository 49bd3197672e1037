"""The formulas of the op `random`: Philox4x32-10, and Box and Muller's transform.

Their bits must never change. So this file has its own logarithm, sine and cosine, which also need no special
cases, and are the same under `fast_math`.
"""

import math
from collections.abc import Sequence

from warpsimd.ir.dtypes import F32, F64, FLOATS, I32, I64, U32, U64, DType, bit_width
from warpsimd.ir.math.constants import LN_2, bits_of, fraction_bits
from warpsimd.ir.math.terms import Term

ROUNDS = 10
MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
BLOCK_BYTES = 16

# ln(1 + f) = f + f**2 * P(f) in f32, and ln((1 + s) / (1 - s)) = 2 * s + s**3 * P(s**2) in f64.
_LN: dict[DType, Sequence[float]] = {
    F32: (-0.4999999, 0.33333948, -0.25001785, 0.19962157, -0.1657003, 0.14916763, -0.14309868, 0.087405376),
    F64: [2 / power for power in range(3, 23, 2)],
}
# sin(r) = r + r**3 * P(r**2), and cos(r) = P(r**2). Those for f64 are Taylor's series.
_SIN: dict[DType, Sequence[float]] = {
    F32: (-0.16666654, 0.008332106, -0.00019507846),
    F64: [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)],
}
_COS: dict[DType, Sequence[float]] = {
    F32: (1, -0.5, 0.041666646, -0.0013887304, 2.4431201e-05),
    F64: [(-1) ** k / math.factorial(2 * k) for k in range(9)],
}


def draws_per_block(dtype: DType) -> int:
    return BLOCK_BYTES // dtype.itemsize


def draw(seed: Term, counter: Term, *, dtype: DType) -> Term:
    return draws(seed, counter, 1, dtype)[0]


def draws(seed: Term, first: Term, count: int, dtype: DType) -> list[Term]:
    """Returns the draws of `count` counters from `first` on: bits if `dtype` is unsigned, and else normals.

    `count` must divide both `first` and `draws_per_block`, so that they all come from one block.
    """
    if dtype.itemsize == 4:
        found = philox(seed, first >> 2)
    else:
        words = [x.cast(U64) for x in philox(seed, first << 1 >> 2)]
        found = [low | high << 32 for low, high in (words[:2], words[2:])]
    if dtype in FLOATS:
        found = _part(found, first, max(count, 2))
        found = [x for i in range(0, len(found), 2) for x in _box_muller(found[i], found[i + 1], dtype)]
    return _part(found, first, count)


def _part(items: list[Term], first: Term, count: int) -> list[Term]:
    """Of the items of some aligned counters, returns the `count` that start at the counter `first`."""
    while len(items) > count:
        half = len(items) // 2
        is_lower = (first.cast(U32) & half).equals(0)
        items = [*map(is_lower.select, items[:half], items[half:])]
    return items


def philox(key: Term, block: Term) -> list[Term]:
    """Returns the four words of a block. The upper two words of Philox's counter are 0."""
    zero = block.constant(0, U32)
    return philox_rounds(_halves(key), [*_halves(block), zero, zero])


def _halves(x: Term) -> list[Term]:
    return [x.cast(U32), (x >> 32).cast(U32)]


def philox_rounds(key: list[Term], words: list[Term]) -> list[Term]:
    for _ in range(ROUNDS):
        products = (x.apply("mul_wide", x, factor) for x, factor in zip(words[::2], MULTIPLIERS, strict=True))
        (low_0, high_0), (low_2, high_2) = map(_halves, products)
        words = [high_2 ^ words[1] ^ key[0], low_2, high_0 ^ words[3] ^ key[1], low_0]
        key = [x + step for x, step in zip(key, KEY_STEPS, strict=True)]
    return words


def _box_muller(a: Term, b: Term, dtype: DType) -> tuple[Term, Term]:
    """Returns the cosine and the sine of b / 2**n turns, times sqrt(-2 * ln((a + 0.5) / 2**n))."""
    bits = bit_width(dtype)
    square = _minus_twice_ln(a.cast(dtype).mul_add(2.0**-bits, 2.0 ** -(bits + 1)))
    radius = square.apply("sqrt_moderate", square) if dtype == F32 else square.sqrt()
    # The angle is an integer, so it splits exactly into the nearest quarter turn and what is left.
    quarter_turn = 2 ** (bits - 2)
    rounded = b + quarter_turn // 2
    r = _signed(b << 2, dtype) * (math.pi / 2 ** (bits + 1))
    sine, cosine = ((r * r) * (r * r).polynomial(_SIN[dtype])).mul_add(r, r), (r * r).polynomial(_COS[dtype])
    is_even = (rounded & quarter_turn).equals(0)

    def signed_radius(angle: Term) -> Term:
        return radius.with_bits(radius.to_bits() ^ (angle & angle.sign_bit))

    return (
        signed_radius(rounded + quarter_turn) * is_even.select(cosine, sine),
        signed_radius(rounded) * is_even.select(sine, cosine),
    )


def _signed(word: Term, dtype: DType) -> Term:
    """Converts a word to the float of its size, as a two's complement."""
    return word.cast(I32 if dtype == F32 else I64).cast(dtype)


def _minus_twice_ln(u: Term) -> Term:
    """For a normal float up to 1. It is split into 2**n * (1 + f), with 1 + f from sqrt(0.5) to sqrt(2)."""
    dtype, unit = u.dtype, 2 ** fraction_bits(u.dtype)
    above_root = u.to_bits() - bits_of(math.sqrt(0.5), dtype)
    exponent_field = above_root & (2 * u.sign_bit - unit)
    f = u.with_bits(u.to_bits() - exponent_field) - 1
    if dtype == F32:
        ln = (f * f.polynomial(_LN[F32])).mul_add(f, f)
    else:
        s = f / (f + 2)
        ln = (s * s * (s * s).polynomial(_LN[F64])).mul_add(s, s + s)
    return _signed(exponent_field, dtype).mul_add(float(-2 * LN_2 / unit), ln * -2)
