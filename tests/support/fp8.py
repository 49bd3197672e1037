"""The two fp8 formats, worked out from their definitions with exact fractions."""

import math
from bisect import bisect_left
from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np

from tests.support import each_dtype

E4M3, E5M2 = FP8 = [np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)]
FRACTION_BITS, BIAS = {E4M3: 3, E5M2: 2}, {E4M3: 7, E5M2: 15}
each_fp8 = each_dtype(FP8)


@cache
def magnitudes(dtype):
    """Returns the finite numbers that the bytes from 0 on stand for."""
    steps = 2 ** FRACTION_BITS[dtype]
    fields = [divmod(bits, steps) for bits in range(0x7F if dtype == E4M3 else 0x7C)]
    return [
        (bool(exponent) + Fraction(fraction, steps)) * Fraction(2) ** (max(exponent, 1) - BIAS[dtype])
        for exponent, fraction in fields
    ]


def decoded(x):
    """Returns the numbers in an fp8 array, as f64."""
    finite = [*map(float, magnitudes(x.dtype))]
    positive = np.array(finite + ([math.nan] if x.dtype == E4M3 else [math.inf, *[math.nan] * 3]))
    return np.concatenate([positive, -positive])[x.view(np.uint8)]


def _nearest(number, dtype):
    if number != number:
        return 0x7F
    table, sign = magnitudes(dtype), 0x80 * (math.copysign(1, number) < 0)
    if abs(number) >= table[-1]:
        return sign + len(table) - 1
    size = abs(Fraction(number))
    above = bisect_left(table, size)
    return sign + min({max(above - 1, 0), above}, key=lambda bits: (abs(table[bits] - size), bits % 2))


def encoded(x, dtype):
    """Rounds to the nearest fp8, with ties to even, and saturates."""
    bits = [_nearest(number, dtype) for number in np.ravel(x).tolist()]
    return np.array(bits, np.uint8).view(dtype).reshape(np.shape(x))


def every(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype)


def assert_same_bytes(actual, expected):
    """Unlike `assert_same_bits`, this tells NaNs apart."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual.view(np.uint8), expected.view(np.uint8))


def exact_dot(xs, ys, total=0.0):
    """Adds the products of two 1-D arrays to `total` as wgmma does, 32 at a time."""

    def exponent(x, least):
        return max(math.frexp(x)[1] - 1, least)

    least_x, least_y = 1 - BIAS[xs.dtype], 1 - BIAS[ys.dtype]
    for first in range(0, len(xs), 32):
        pairs = [*zip(*(decoded(z[first : first + 32]).tolist() for z in (xs, ys)), strict=True)]
        terms = [(x * y, exponent(x, least_x) + exponent(y, least_y)) for x, y in pairs]
        terms = [(value, place) for value, place in [*terms, (total, exponent(total, -126))] if value]
        if not all(math.isfinite(value) for value, _ in terms):
            total = sum(value for value, _ in terms)
            continue
        unit = Fraction(2) ** (max((place for _, place in terms), default=0) - 13)
        exact = sum(int(Fraction(value) / unit) for value, _ in terms) * unit
        last_place = Fraction(2) ** (exponent(exact, -126) - 13)
        total = float(int(exact / last_place) * last_place)
    return total


def normal_fp8(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)
