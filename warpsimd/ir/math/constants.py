"""Exact constants, and their pieces as floats."""

import math
from fractions import Fraction
from functools import cache

import numpy as np

from warpsimd.ir.dtypes import DType, unsigned
from warpsimd.ir.math import coefficients

LN_2 = Fraction(coefficients.LN_2)
LN_10 = Fraction(coefficients.LN_10)
PI = Fraction(2**coefficients.PI_BITS, int(coefficients.INVERSE_PI, 16))


def fraction_bits(dtype: DType) -> int:
    return int(np.finfo(dtype).nmant)


def exponent_bias(dtype: DType) -> int:
    return int(np.finfo(dtype).maxexp) - 1


def bits_of(number: float, dtype: DType) -> int:
    return int(dtype.type(number).view(unsigned(dtype)))


def rounding_magic(dtype: DType) -> float:
    """Adding this number to a small float rounds it to an integer, which the low bits of the sum hold."""
    return 1.5 * 2.0 ** fraction_bits(dtype)


@cache
def split(constant: Fraction, count: int, dtype: DType) -> tuple[float, ...]:
    """Splits a constant into `count` floats, largest first, whose sum is far more precise than one float."""
    pieces: list[float] = []
    for _ in range(count):
        pieces.append(float(dtype.type(constant - sum(map(Fraction, pieces)))))
    return tuple(pieces)


@cache
def split_short(constant: Fraction, bits: int) -> tuple[float, float]:
    """Splits a constant after `bits` binary places, so that small multiples of the first piece are exact.

    Both pieces are positive, so that an infinite multiple does not give inf - inf.
    """
    high = Fraction(math.floor(constant * 2**bits), 2**bits)
    return float(high), float(constant - high)
