"""An exponential that is only as good as a 16-bit result needs, in half the instructions."""

import math
from typing import Any

from warpsimd import Simd, f32

_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves a whole number, plus the exponent's bias, in the low bits


def coarse_exp(x: Simd) -> Any:
    """Of f32 values up to 89, within 6e-5. Results below 1e-38 are 0."""
    x = (x < -88).select(-88, x)  # unlike simd_max, this keeps NaN
    rounded = x.mul_add(math.log2(math.e), _ROUNDER)
    fraction = x.mul_add(math.log2(math.e), _ROUNDER - rounded)
    series: Any = f32(math.log(2) ** 4 / 24)
    for power in (3, 2, 1, 0):
        series = series.mul_add(fraction, math.log(2) ** power / math.factorial(power))
    return series * type(x).from_bits(rounded.to_bits() << 23)
