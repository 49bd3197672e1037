"""What each operation should give, worked out with Python's exact numbers and plain NumPy."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
from support import INTEGERS


def wrapped(numbers, dtype):
    return (np.asarray(numbers, object) % 2**64).astype(np.uint64).astype(dtype)


def on_ints(function, dtype=None):
    """Applies a function of Python ints to each element, and wraps the result."""

    def reference(*arrays):
        exact = np.frompyfunc(function, len(arrays), 1)(*(x.astype(object) for x in arrays))
        return wrapped(exact, dtype or arrays[0].dtype)

    return reference


def nearest(exact, dtype):
    """Rounds a nonzero Fraction once, to even, and returns it as a Python float."""
    info, size = ml_dtypes.finfo(dtype), abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    rounded = round(size / step) * step
    return (math.inf if rounded > Fraction(float(info.max)) else float(rounded)) * (1 if exact > 0 else -1)


def on_floats(function):
    def reference(*arrays):
        each = np.frompyfunc(function, len(arrays), 1)
        return (
            each(*(x.astype(np.float64).astype(object) for x in arrays)).astype(float).astype(arrays[0].dtype)
        )

    return reference


def fma(a, b, c):
    def one(x, y, z):
        if not (math.isfinite(x) and math.isfinite(y)) or x == 0 or y == 0:
            return x * y + z
        if not math.isfinite(z):
            return z
        exact = Fraction(x) * Fraction(y) + Fraction(z)
        return nearest(exact, a.dtype) if exact else 0.0

    return on_floats(one)(a, b, c)


def cast(array, dtype):
    if array.dtype in INTEGERS and dtype in INTEGERS:
        return wrapped(array, dtype)
    numbers = (array if array.dtype in INTEGERS else array.astype(np.float64)).ravel().tolist()
    if dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        results = np.array([0 if x != x else int(min(max(x, low), high)) for x in numbers], dtype)
    else:
        rounded = [nearest(Fraction(x), dtype) if x and math.isfinite(x) else float(x) for x in numbers]
        results = np.array(rounded).astype(dtype)
    return results.reshape(array.shape)


def extreme(pick, array, axis=-1):
    """np.min or np.max with NaN skipped and -0.0 below 0.0, through keys that sort as integers."""
    if array.dtype in INTEGERS:
        return pick(array, axis)
    wide = array.astype(np.float64)
    bits = wide.view(np.int64)
    keys = np.ma.masked_array(bits ^ (bits >> 63 & 2**63 - 1), np.isnan(wide))
    best = pick(keys, axis)
    values = (best.data ^ (best.data >> 63 & 2**63 - 1)).view(np.float64)
    return np.where(np.ma.getmaskarray(best), np.nan, values).astype(array.dtype)


def minimum(a, b):
    return extreme(np.min, np.stack([a, b]), 0)


def maximum(a, b):
    return extreme(np.max, np.stack([a, b]), 0)


def tree(combine, array):
    """The float sum or product of each row: the even elements' combined with the odd elements'.

    That is the same tree as padding and folding in halves, reached from its root.
    """

    def fold(x):
        return x[:, 0] if x.shape[1] == 1 else combine(fold(x[:, ::2]), fold(x[:, 1::2]))

    return fold(array.astype(np.float32) if array.itemsize == 2 else array).astype(array.dtype)
