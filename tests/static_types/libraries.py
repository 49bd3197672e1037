"""NumPy's and `math`'s functions on our values. mypy and pyright check this file, and nothing runs it."""

import math
from typing import Literal, assert_type

import numpy as np

from warpsimd import Simd, f32

Floats = Simd[f32, Literal[32]]


def ufuncs(x: Floats) -> None:
    np.maximum(np.exp(x), x)


def scalars(s: f32, x: Floats) -> None:
    assert_type(math.floor(s), int)
    assert_type(x * math.exp(s), Floats)
    assert_type(x * math.exp(x), Floats)  # An elementwise function may do this.
