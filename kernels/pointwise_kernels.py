"""The kernels behind the elementwise operations, and the formula that each operation applies.

`ws.elementwise` does the broadcasting, the indexing and the launch. These kernels add the conversions that
type promotion asks for. Formulas and dtypes are compile-time arguments, so each pair is compiled separately.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Mask, Simd
from warpsimd.experimental import is_array
from warpsimd.kernels.arrays import FLOATS, FP8, Array, DType, compute_dtype
from warpsimd.kernels.promotion import (
    BOOL,
    F32,
    U8,
    comparable,
    operand_dtype,
    promote,
    promotion_type,
    require_some_array,
    resolve_dtypes,
)

UnaryFormula = Callable[[Simd], Simd | Mask]
BinaryFormula = Callable[[Any, Any], Simd | Mask]


def convert(x: Any, dtype: DType) -> Any:
    """Casts a vector, a mask or a scalar. Converting to bool compares with 0, which makes a mask."""
    if dtype == BOOL:
        x = x.cast(F32) if np.dtype(x.dtype) in FP8 else x
        return x if x.dtype == BOOL else x != 0
    return x.cast(dtype)


def widen(x: Simd, dtype: DType) -> Simd:
    """Converts to the promoted dtype, and from there to the one that it is computed in. Bools use u8."""
    return convert(x, dtype).cast(U8 if dtype == BOOL else compute_dtype(dtype))


@ws.elementwise
def unary(formula: UnaryFormula, dtypes: tuple[DType, ...], x: Simd) -> Simd | Mask:
    x_dtype, result_dtype = dtypes
    return convert(formula(widen(x, x_dtype)), result_dtype)


@ws.elementwise
def binary(formula: BinaryFormula, dtypes: tuple[DType, ...], a: Simd, b: Simd) -> Simd | Mask:
    a_dtype, b_dtype, result_dtype = dtypes
    return convert(formula(widen(a, a_dtype), widen(b, b_dtype)), result_dtype)


@ws.elementwise
def clip(dtype: DType, x: Simd, low: Simd | None, high: Simd | None) -> Simd | Mask:
    x = widen(x, dtype)
    if low is not None:
        x = maximum(x, widen(low, dtype))
    if high is not None:
        x = minimum(x, widen(high, dtype))
    return convert(x, dtype)


@ws.elementwise
def where(dtype: DType, condition: Simd, a: Simd, b: Simd) -> Simd | Mask:
    return convert(condition, BOOL).select(convert(a, dtype), convert(b, dtype))


@ws.elementwise
def masked_fill(x: Simd, mask: Mask, value: Simd) -> Simd | Mask:
    return mask.select(convert(value, np.dtype(x.dtype)), x)


@ws.elementwise
def assign(target: Simd, value: Simd) -> Simd | Mask:
    """Converts `value`. `target` only supplies the dtype, and the shape to broadcast to."""
    return convert(value, np.dtype(target.dtype))


astype = ws.elementwise(convert)


def sigmoid(x: Simd) -> Simd:
    return 1 / (1 + (-x).exp())


def relu(x: Simd) -> Simd:
    return (x < 0).select(0, x)  # Unlike simd_max, this keeps NaN.


def rsqrt(x: Simd) -> Simd:
    return x.rsqrt()


def maximum(a: Simd, b: Simd) -> Simd:
    """Propagates a NaN as NumPy does, where `simd_max` would ignore it. `a != a` tests for NaN."""
    return ((a > b) | (a != a)).select(a, b)


def minimum(a: Simd, b: Simd) -> Simd:
    return ((a < b) | (a != a)).select(a, b)


def _cube(x: Simd) -> Simd:
    return x * x * x


def _power(a: Simd, b: Simd) -> Simd:
    """Takes a cube by products, so that it has the same bits as where the exponent is known to be 3."""
    return (b == 3).select(_cube(a), a**b) if np.dtype(a.dtype) in FLOATS else a**b


def _dividing(divide: Callable[[Simd, Simd], Simd]) -> BinaryFormula:
    """Makes an integer division by zero give 0 as in NumPy, instead of a fault."""

    def formula(a: Simd, b: Simd) -> Simd:
        if np.dtype(a.dtype) in FLOATS:
            return divide(a, b)
        return (b == 0).select(0, divide(a, (b == 0).select(1, b)))

    return formula


def _shifting(shift: Callable[[Simd, Any], Simd]) -> BinaryFormula:
    """Makes a negative or too large count shift all the bits out as in NumPy, instead of wrapping around."""

    def formula(a: Simd, count: Simd) -> Simd:
        bits = 8 * np.dtype(a.dtype).itemsize
        return (count.to_bits() < bits).select(shift(a, count), shift(shift(a, bits - 1), 1))

    return formula


def _exact(compare: BinaryFormula) -> BinaryFormula:
    """Extends a comparison to an i64 and a u64, the one pair that NumPy compares without a common dtype."""

    def exact(a: Simd, b: Simd) -> Simd | Mask:
        if a.dtype == b.dtype:
            return compare(a, b)
        # With a top bit set, the i64 is negative or the u64 is above every i64. So the u64 is greater.
        has_top_bit = (a.to_bits() | b.to_bits()) >= 2**63
        return has_top_bit.select(
            compare(a.dtype == ws.u64, b.dtype == ws.u64), compare(a.to_bits(), b.to_bits())
        )

    return exact


# Each formula is made once, since a new function object would be traced and compiled again.
_UNARY_FORMULAS: dict[np.ufunc, UnaryFormula] = {
    # Unsigned types have no unary minus, but subtraction wraps around.
    np.negative: lambda x: -x if np.dtype(x.dtype) in FLOATS else 0 - x,
    np.positive: lambda x: x,
    np.absolute: lambda x: x if np.dtype(x.dtype).kind == "u" else x.abs(),
    np.floor: lambda x: x.floor() if np.dtype(x.dtype) in FLOATS else x,
    np.isnan: lambda x: x != x,
    np.sin: lambda x: x.sin(),
    np.cos: lambda x: x.cos(),
    np.exp: lambda x: x.exp(),
    np.log: lambda x: x.ln(),
    np.sqrt: lambda x: x.sqrt(),
    np.tanh: lambda x: x.tanh(),
}
_BINARY_FORMULAS: dict[np.ufunc, BinaryFormula] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: _dividing(operator.floordiv),
    np.remainder: _dividing(operator.mod),
    np.power: _power,
    np.maximum: maximum,
    np.minimum: minimum,
    np.left_shift: _shifting(operator.lshift),
    np.right_shift: _shifting(operator.rshift),
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.equal: _exact(operator.eq),
    np.not_equal: _exact(operator.ne),
    np.less: _exact(operator.lt),
    np.less_equal: _exact(operator.le),
    np.greater: _exact(operator.gt),
    np.greater_equal: _exact(operator.ge),
}
# As constants these exponents cost only products, a root or a division, and give the bits of `_power`.
_CHEAP_POWERS: dict[float, UnaryFormula] = {
    2.0: lambda x: x**2.0,
    3.0: _cube,
    0.5: lambda x: x**0.5,
    -1.0: lambda x: x**-1.0,
}


def apply_unary(ufunc: np.ufunc, x: Array, out: Array | None) -> Array:
    """Computes `ufunc(x)`. The ufunc only names the formula and supplies the promotion rules."""
    operand_dtype(x)  # This refuses a plain number, which `promote` would accept.
    dtypes, _ = promote(ufunc, x=x)
    return unary(_UNARY_FORMULAS[ufunc], dtypes, x, out=out)


def apply_in_floats(formula: UnaryFormula, x: Array, out: Array | None) -> Array:
    """Computes a formula by torch's rule, which is that integers and bools give f32."""
    dtype = own if (own := operand_dtype(x)) in FLOATS else F32
    return unary(formula, (dtype, dtype), x, out=out)


def apply_binary(ufunc: np.ufunc, a: Array | float, b: Array | float, out: Array | None) -> Array:
    require_some_array(a, b)
    dtypes, operands = promote(ufunc, a=a, b=b)
    return binary(_BINARY_FORMULAS[ufunc], dtypes, *operands, out=out)


def apply_power(a: Array, b: Array | float, out: Array | None) -> Array:
    if is_array(a) and isinstance(b, int | float | np.integer | np.floating):
        dtype = resolve_dtypes(np.power, operand_dtype(a, "a"), promotion_type(b, "b"))[-1]
        if dtype not in FLOATS and b < 0:
            raise ValueError(f"{a.dtype} cannot be raised to the negative power {b}: make either one a float")
        for exponent, formula in _CHEAP_POWERS.items():
            if dtype in FLOATS and b == exponent:
                return unary(formula, (dtype, dtype), a, out=out)
    return apply_binary(np.power, a, b, out)


def apply_comparison(ufunc: np.ufunc, a: Array | float, b: Array | float, out: Array | None) -> Array:
    return apply_binary(ufunc, comparable(a, b), comparable(b, a), out)
