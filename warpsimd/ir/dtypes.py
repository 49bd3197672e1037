"""The element types, as NumPy dtypes."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]
Data: TypeAlias = np.ndarray[Any, Any]

BOOL = np.dtype(np.bool_)
I8, I16, I32, I64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
U8, U16, U32, U64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
F16, F32, F64 = (np.dtype(f"f{size}") for size in (2, 4, 8))
BF16 = np.dtype(ml_dtypes.bfloat16)
F8E4M3, F8E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)

SIGNED = frozenset[DType]({I8, I16, I32, I64})
UNSIGNED = frozenset[DType]({U8, U16, U32, U64})
INTEGERS = SIGNED | UNSIGNED
HALVES = frozenset[DType]({F16, BF16})
FP8 = frozenset[DType]({F8E4M3, F8E5M2})  # These are moved and converted, but have no arithmetic.
FLOATS = FP8 | HALVES | {F32, F64}
NUMBERS = INTEGERS | FLOATS

NAMES: dict[DType, str] = {
    **{dtype: f"{dtype.kind}{8 * dtype.itemsize}" for dtype in NUMBERS},
    BF16: "bf16",
    F8E4M3: "f8e4m3",
    F8E5M2: "f8e5m2",
    BOOL: "bool",
}


def bit_width(dtype: DType) -> int:
    return 8 * dtype.itemsize


@cache
def unsigned(dtype: DType) -> DType:
    """Returns the unsigned integer type of the same size."""
    return np.dtype(f"u{dtype.itemsize}")


@cache
def limits(dtype: DType) -> tuple[int, int]:
    """Returns the least and the greatest value of an integer type or bool."""
    return (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
