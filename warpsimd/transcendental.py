"""Math functions built from exactly rounded ops, so that every backend gives the same bits."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from warpsimd.dtypes import F32, F64, HALVES

LN_2 = Fraction("0.6931471805599453094172321214581765680755")


class _ExpPlan(NamedTuple):
    lowest: float  # exp rounds to 0 here
    highest: float  # and to infinity here
    degree: int  # of the Taylor polynomial on [-ln(2) / 2, ln(2) / 2]


_EXP_PLANS: dict[Any, _ExpPlan] = {F32: _ExpPlan(-104.0, 89.0, 7), F64: _ExpPlan(-746.0, 710.0, 13)}


def exp(x: Any) -> Any:
    """2**n * exp(r), where x = n * ln(2) + r."""
    dtype = np.dtype(x.dtype)
    if dtype in HALVES:
        return exp(x.cast(F32)).cast(dtype)
    plan, fraction_bits, bias = _EXP_PLANS[dtype], np.finfo(dtype).nmant, np.finfo(dtype).maxexp - 1

    x = (x < plan.lowest).select(plan.lowest, x)  # unlike simd_max, this keeps NaN
    x = (x > plan.highest).select(plan.highest, x)
    # Adding this rounds to a whole number, and leaves n + 2 * bias in the low bits.
    rounder = 1.5 * 2.0**fraction_bits + 2 * bias
    rounded = x.mul_add(float(1 / LN_2), rounder)
    n = rounded - rounder
    ln_2_high = float(dtype.type(LN_2))
    r = n.mul_add(-float(LN_2 - Fraction(ln_2_high)), n.mul_add(-ln_2_high, x))

    series = x.dtype(1 / math.factorial(plan.degree))
    for power in reversed(range(plan.degree)):
        series = series.mul_add(r, 1 / math.factorial(power))

    # 2**n may be out of range where the result is not, so it is applied as two factors.
    first_scale = rounded.to_bits() >> 1 << fraction_bits
    second_scale = (rounded.to_bits() << fraction_bits) - first_scale
    return series * type(x).from_bits(first_scale) * type(x).from_bits(second_scale)
