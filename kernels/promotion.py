"""NumPy's type promotion for the operands of elementwise operations, extended to bf16.

An operand is an array, a number, or a kernel value: a vector, a mask or a typed scalar inside a kernel.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Mask, Simd
from warpsimd.experimental import is_array, recomputed
from warpsimd.kernels.arrays import BF16, FLOATS, FP8, DType, as_dtype, require_array, require_no_fp8

BOOL, F16, F32, F64, U8 = map(np.dtype, (bool, np.float16, np.float32, np.float64, np.uint8))

_SCALAR_TYPES = (
    ws.i8, ws.i16, ws.i32, ws.i64, ws.u8, ws.u16, ws.u32, ws.u64, ws.f16, ws.bf16, ws.f32, ws.f64,
    ws.f8e4m3, ws.f8e5m2,
)  # fmt: skip
# The class of bool scalars has no public name, so these two get such a scalar from a comparison.
_TO_SCALAR: dict[DType, Any] = {np.dtype(T): T for T in _SCALAR_TYPES} | {BOOL: lambda x: ws.u8(x) != 0}
_KERNEL_VALUE_TYPES = Simd, Mask, *_SCALAR_TYPES, type(ws.u8(0) == 0)


def _is_kernel_value(x: object) -> bool:
    return isinstance(x, _KERNEL_VALUE_TYPES)


def _has_own_dtype(x: object) -> bool:
    return is_array(x) or _is_kernel_value(x)


def require_some_array(*operands: object) -> None:
    """Refuses a call on numbers alone. A kernel value counts as an array."""
    if not any(map(_has_own_dtype, operands)):
        raise TypeError("at least one operand must be an array or a Tensor")


def operand_dtype(x: Any, name: str = "x", floats: bool = False, fp8: bool = False) -> DType:
    """Returns the dtype of an array or a kernel value, and refuses anything else."""
    if not _is_kernel_value(x):
        require_array(x, name, floats, fp8)
        return np.dtype(x.dtype)
    dtype = np.dtype(x.dtype)
    if not fp8:
        require_no_fp8(dtype, name)
    if floats and dtype not in FLOATS:
        raise TypeError(f"`{name}` holds {dtype}, but this takes floats")
    return dtype


def promotion_type(x: object, name: str, fp8: bool = False) -> DType | type:
    """Returns the type that an operand brings to promotion, and refuses what is not an operand.

    That is its dtype, or for a Python number `int` or `float`, which NumPy adapts to the other operands.
    """
    # A Python number that is known only at run time reports int or float as its __class__, but not by type().
    if x.__class__ is int or x.__class__ is float:
        return x.__class__
    if isinstance(x, bool | np.generic):
        return as_dtype(x.__class__, fp8)
    if not _has_own_dtype(x):
        raise TypeError(f"`{name}` must be an array, a tensor or a real number, not {type(x).__name__}")
    return operand_dtype(x, name, fp8=fp8)


def _with_bf16(rule: Callable[..., Sequence[DType]], types: Sequence[DType | type]) -> tuple[DType, ...]:
    """Applies one of NumPy's rules, which know no bf16.

    f16 stands in for bf16. If both of them are present, f32 stands in for both.
    """
    halves = {T for T in types if isinstance(T, np.dtype) and T in (F16, BF16)}
    stand_in = F32 if len(halves) == 2 else F16
    resolved = rule(*(stand_in if T in halves else T for T in types))
    return tuple(BF16 if BF16 in halves and dtype == F16 else dtype for dtype in resolved)


@cache
def resolve_dtypes(ufunc: np.ufunc, *types: DType | type) -> tuple[DType, ...]:
    """Returns the dtypes that the ufunc converts its operands to, followed by the dtype of its result."""
    return _with_bf16(lambda *given: ufunc.resolve_dtypes((*given, None)), types)


def common_dtype(*types: DType | type) -> DType:
    """Returns the dtype that any number of operands promote to, as `numpy.result_type` does."""
    for dtype in FP8.intersection(types):
        if others := [np.dtype(T) for T in types if dtype != T]:
            raise TypeError(f"{dtype} and {others[0]} have no common dtype: convert one with astype")
        return dtype

    def rule(*given: Any) -> list[DType]:
        return [np.result_type(*(T if isinstance(T, np.dtype) else T(0) for T in given))]

    return _with_bf16(rule, types)[0]


def number_as(x: Any, dtype: DType, *others: object) -> Any:
    """Converts a number to a scalar of this dtype. Arrays and kernel values are returned unchanged.

    If one of the call's `others` is a kernel value, the scalar is warpsimd's. Otherwise it is NumPy's, which
    a launch passes as an argument of that type.
    """
    if _has_own_dtype(x):
        return x
    if not any(map(_is_kernel_value, others)):
        return recomputed(dtype.type, x)
    is_constant = issubclass(type(x), int | float | np.generic)  # If not, it is known only at run time.
    if is_constant or dtype != BOOL:
        return _TO_SCALAR[dtype](dtype.type(x) if is_constant else x)
    return ws.f64(x) != 0


def value_as(value: Any, dtype: DType, *others: object) -> Any:
    """Checks a value that is to be stored in an array of this dtype, and converts it as `number_as` does.

    NumPy's conversion of its floats to integers is undefined out of range, so that is left to the kernel. So
    is any conversion to fp8, which NumPy would not saturate.
    """
    own = promotion_type(value, "value", fp8=True)
    if own in FP8 or (own in FLOATS and dtype.kind in "iu"):
        dtype = np.dtype(own)
    elif dtype in FP8:
        dtype = F64
    return number_as(value, dtype, *others)


def promote(ufunc: np.ufunc, *others: object, **operands: Any) -> tuple[tuple[DType, ...], list[Any]]:
    """Returns the dtypes of `resolve_dtypes`, and the operands with each number converted to its dtype.

    The operands are passed by the names that errors should use. `others` are arguments of the same call that
    take no part in the promotion, such as the condition of `where`.
    """
    types = [promotion_type(x, name) for name, x in operands.items()]
    try:
        dtypes = resolve_dtypes(ufunc, *types)
    except TypeError:
        shown = " and ".join(
            f"{np.dtype(T)} of shape {getattr(x, 'shape', ())}"
            for T, x in zip(types, operands.values(), strict=True)
        )
        raise TypeError(f"{ufunc.__name__} does not take {shown}") from None
    pairs = zip(operands.values(), dtypes, strict=False)
    return dtypes, [number_as(x, dtype, *operands.values(), *others) for x, dtype in pairs]


def _is_run_time_int(x: object, other: object) -> bool:
    """Tells whether `x` is a Python int, beside a kernel value, that is known only when the kernel runs."""
    return _is_kernel_value(other) and x.__class__ is int and type(x) is not int


def never_clips(bound: Any, x: Any, is_upper: bool) -> bool:
    """Tells whether a bound is None, or a Python int known to lie beyond the dtype of `x` on its own side."""
    dtype = np.dtype(x.dtype)
    if bound.__class__ is not int or dtype.kind not in "iu" or _is_run_time_int(bound, x):
        return bound is None
    return bound > np.iinfo(dtype).max if is_upper else bound < np.iinfo(dtype).min


def bound_as(bound: Any, dtype: DType, x: object, is_upper: bool) -> Any:
    """Converts a bound on `x`. An int known only at run time stops at the dtype's limit on its own side."""
    if _is_run_time_int(bound, x) and dtype.kind in "iu":
        least, greatest = np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)  # Such an int is an i64.
        bound = np.minimum(bound, greatest) if is_upper else np.maximum(bound, least)
    return None if bound is None else number_as(bound, dtype, x)


def comparable(x: Any, other: Any) -> Any:
    """Widens a Python int that the integer type of `other` may not hold, so that comparing them is exact."""
    if x.__class__ is not int or not _has_own_dtype(other) or np.dtype(other.dtype).kind not in "iu":
        return x
    if _is_run_time_int(x, other):
        return ws.i64(x)
    limits = np.iinfo(np.dtype(other.dtype))
    return x if limits.min <= x <= limits.max else np.float64(np.inf if x > 0 else -np.inf)
