"""Elementwise operations, with NumPy's broadcasting and result types."""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Simd
from warpsimd.kernels.arrays import BF16, FLOATS, accumulator, as_dtype, require_array
from warpsimd.kernels.exchange import Array, is_array, operation

DType = np.dtype[Any]
BOOL, F16, F32, U8 = map(np.dtype, (bool, np.float16, np.float32, np.uint8))


def _convert(x: Any, dtype: DType) -> Any:
    if dtype == BOOL:
        return x if x.dtype == BOOL else x != 0
    return x.cast(dtype)


def _widen(x: Any, dtype: DType) -> Any:
    """To `dtype`, and on to the type that it is computed in."""
    return _convert(x, dtype).cast(U8 if dtype == BOOL else accumulator(dtype))


@ws.elementwise
def _unary(function: Any, dtype: DType, x: Simd) -> Any:
    return _convert(function(_widen(x, dtype)), dtype)


@ws.elementwise
def _binary(function: Any, dtypes: tuple[DType, ...], a: Simd, b: Simd) -> Any:
    return _convert(function(_widen(a, dtypes[0]), _widen(b, dtypes[1])), dtypes[2])


@ws.elementwise
def _where(dtype: DType, condition: Simd, a: Simd, b: Simd) -> Any:
    return _convert(condition, BOOL).select(_convert(a, dtype), _convert(b, dtype))


_astype = ws.elementwise(_convert)
assign = ws.elementwise(lambda old, new: _convert(new, np.dtype(old.dtype)))  # `old` gives the shape


def _kind(x: Any, name: str) -> Any:
    """A dtype, or for a Python number, which adapts, its type."""
    if type(x) in (int, float):
        return type(x)
    if isinstance(x, bool | np.generic):
        return as_dtype(type(x))
    require_array(x, name)
    return x.dtype


@cache
def _resolve(ufunc: Any, *kinds: Any) -> tuple[DType, ...]:
    """The types of the operands and the result. bf16 goes as f16 does, and the two together make f32."""
    halves = {kind for kind in kinds if isinstance(kind, np.dtype) and kind in (F16, BF16)}
    stand_in = F32 if len(halves) == 2 else F16
    given = tuple(stand_in if kind in halves else kind for kind in kinds)
    resolved = ufunc.resolve_dtypes((*given, None))
    return tuple(BF16 if BF16 in halves and dtype == F16 else dtype for dtype in resolved)


def _operands(ufunc: Any, **operands: Any) -> tuple[tuple[DType, ...], list[Any]]:
    """Numbers become scalars of the type that they are computed in."""
    kinds = [_kind(x, name) for name, x in operands.items()]
    try:
        dtypes = _resolve(ufunc, *kinds)
    except TypeError:
        shown = " and ".join(
            f"{np.dtype(kind)} of shape {np.shape(x)}"
            for kind, x in zip(kinds, operands.values(), strict=True)
        )
        raise TypeError(f"{ufunc.__name__} does not take {shown}") from None
    return dtypes, [
        x if is_array(x) else dtype.type(x) for x, dtype in zip(operands.values(), dtypes, strict=False)
    ]


def _some_array(*operands: Any) -> None:
    if not any(map(is_array, operands)):
        raise TypeError("at least one operand must be a NumPy, CuPy or torch array or a Tensor")


def _named(function: Callable[..., Array], name: str, doc: str) -> Callable[..., Array]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return operation(function)


def _of_one(
    name: str, typed_like: Any, function: Callable[[Any], Any], doc: str = ""
) -> Callable[..., Array]:
    def apply(x: Array, *, out: Array = None) -> Array:
        require_array(x)
        return _unary(function, _operands(typed_like, x=x)[0][0], x, out=out)

    return _named(apply, name, doc or f"As `numpy.{name}`.")


def _of_two(ufunc: Any, function: Callable[[Any, Any], Any]) -> Callable[..., Array]:
    def apply(a: Any, b: Any, *, out: Array = None) -> Array:
        _some_array(a, b)
        dtypes, operands = _operands(ufunc, a=a, b=b)
        return _binary(function, dtypes, *operands, out=out)

    return _named(apply, ufunc.__name__, f"As `numpy.{ufunc.__name__}`.")


def _comparison(ufunc: Any, compare: Callable[[Any, Any], Any]) -> Callable[..., Array]:
    def exact(a: Any, b: Any) -> Any:
        if a.dtype == b.dtype:
            return compare(a, b)
        # One is an i64 and the other a u64. If either has its top bit set, the u64 is the greater.
        are_apart = (a.to_bits() | b.to_bits()) >= 2**63
        return are_apart.select(
            compare(a.dtype == ws.u64, b.dtype == ws.u64), compare(a.to_bits(), b.to_bits())
        )

    def widened(x: Any, other: Any) -> Any:
        """A Python int compares by its value, even if the other's type cannot hold it."""
        if type(x) is int and is_array(other) and other.dtype.kind in "iu":
            limits = np.iinfo(other.dtype)
            if not limits.min <= x <= limits.max:
                return np.float64(math.copysign(math.inf, x > 0 or -1))
        return x

    compare_arrays = _of_two(ufunc, exact)

    def apply(a: Any, b: Any, *, out: Array = None) -> Array:
        return compare_arrays(widened(a, b), widened(b, a), out=out)

    return _named(apply, ufunc.__name__, f"As `numpy.{ufunc.__name__}`.")


add = _of_two(np.add, operator.add)
subtract = _of_two(np.subtract, operator.sub)
multiply = _of_two(np.multiply, operator.mul)
divide = _of_two(np.divide, operator.truediv)
maximum = _of_two(np.maximum, lambda a, b: ((a > b) | (a != a)).select(a, b))
minimum = _of_two(np.minimum, lambda a, b: ((a < b) | (a != a)).select(a, b))

equal = _comparison(np.equal, operator.eq)
not_equal = _comparison(np.not_equal, operator.ne)
less = _comparison(np.less, operator.lt)
less_equal = _comparison(np.less_equal, operator.le)
greater = _comparison(np.greater, operator.gt)
greater_equal = _comparison(np.greater_equal, operator.ge)


def logistic(x: Simd) -> Simd:
    return 1 / (1 + (-x).exp())


negative = _of_one("negative", np.negative, lambda x: -x if np.dtype(x.dtype) in FLOATS else 0 - x)
exp = _of_one("exp", np.exp, lambda x: x.exp())
log = _of_one("log", np.log, lambda x: x.ln())
sqrt = _of_one("sqrt", np.sqrt, lambda x: x.sqrt())
tanh = _of_one("tanh", np.tanh, lambda x: x.tanh())
sigmoid = _of_one("sigmoid", np.exp, logistic, "`1 / (1 + exp(-x))`.")
relu = _of_one("relu", np.positive, lambda x: (x < 0).select(0, x), "`maximum(x, 0)`.")


@operation
def where(condition: Any, a: Any, b: Any, *, out: Array = None) -> Array:
    """As `numpy.where`."""
    _some_array(condition, a, b)
    _kind(condition, "condition")
    dtypes, operands = _operands(np.maximum, a=a, b=b)
    return _where(dtypes[-1], condition if is_array(condition) else np.bool_(condition), *operands, out=out)


@operation
def masked_fill(x: Array, mask: Array, value: Any, *, out: Array = None) -> Array:
    """`x`, with `value` where the mask is true. The result has the type of `x`."""
    require_array(x)
    require_array(mask, "mask")
    if mask.dtype != BOOL:
        raise TypeError(f"`mask`, of shape {mask.shape}, holds {mask.dtype}, not bool")
    _kind(value, "value")
    return _where(x.dtype, mask, value if is_array(value) else x.dtype.type(value), x, out=out)


@operation
def astype(x: Array, dtype: Any, *, out: Array = None) -> Array:
    """A converted copy. Floats saturate into integers, with NaN as 0."""
    require_array(x)
    return _astype(x, as_dtype(dtype), out=out)
