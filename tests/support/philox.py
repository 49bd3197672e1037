"""References for `ws.random`, written from the manual's formulas, with Python's ints and NumPy's floats."""

import ml_dtypes
import numpy as np

MASK = 2**32 - 1


def philox(counter, key):
    """Takes four words and two, each of which is a Python int or an array of u64."""
    (a, b, c, d), (k0, k1) = counter, key
    for round in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b = (second >> 32 ^ b ^ k0 + round * 0x9E3779B9) & MASK, second & MASK
        c, d = (first >> 32 ^ d ^ k1 + round * 0xBB67AE85) & MASK, first & MASK
    return a, b, c, d


def _u64(x):
    return np.array([x % 2**64], np.uint64) if isinstance(x, int) else np.atleast_1d(x).astype(np.uint64)


def bits(seed, counter):
    seed, counter = np.broadcast_arrays(_u64(seed), _u64(counter))
    words = philox((counter // 4 & MASK, counter // 4 >> 32, 0, 0), (seed & MASK, seed >> 32))
    return np.choose((counter % 4).astype(int), words).astype(np.uint32)


def _word(seed, counter, dtype):
    """Returns the bits that a draw of this type is made of, and how many they are."""
    if dtype != np.float64:
        return bits(seed, counter).astype(np.uint64), 32
    low, high = (bits(seed, 2 * _u64(counter) + step).astype(np.uint64) for step in (0, 1))
    return low + (high << 32), 64


def uniform(seed, counter, dtype=np.float32):
    (word, count), precision = _word(seed, counter, dtype), ml_dtypes.finfo(dtype).nmant + 1
    return ((word >> count - precision) / 2.0**precision).astype(dtype)


def box_muller(a, b, dtype):
    """Returns both results as long doubles. Only the argument of the logarithm is rounded to `dtype`."""
    scale, turn = np.longdouble(2) ** (8 * np.dtype(dtype).itemsize), 8 * np.arctan(np.longdouble(1))
    radius = np.sqrt(-2 * np.log((a.astype(dtype) + np.dtype(dtype).type(0.5)) / scale))
    return radius * np.cos(turn * (b / scale)), radius * np.sin(turn * (b / scale))


def normal(seed, counter, dtype=np.float32):
    counter = _u64(counter)
    (a, _), (b, _) = (_word(seed, counter // 2 * 2 + step, dtype) for step in (0, 1))
    return np.where(counter % 2 == 0, *box_muller(a, b, dtype))
