"""Elementwise operations, with NumPy's broadcasting and type promotion.

Inside a kernel they take vectors, masks and scalars in place of arrays, and give the same bits. If that
kernel has `fast_math`, their math functions follow it.
"""

from typing import Any

import numpy as np

from warpsimd.experimental import replayed_operation
from warpsimd.kernels import pointwise_kernels, signatures
from warpsimd.kernels.arrays import Array, DType, Shape, as_dtype
from warpsimd.kernels.pointwise_kernels import (
    apply_binary,
    apply_comparison,
    apply_in_floats,
    apply_power,
    apply_unary,
)
from warpsimd.kernels.promotion import (
    BOOL,
    bound_as,
    common_dtype,
    never_clips,
    number_as,
    operand_dtype,
    promote,
    promotion_type,
    require_some_array,
    value_as,
)


@signatures.pointwise
@replayed_operation
def add(a: Array | float, b: Array | float, /, *, out: Array | None = None) -> Array:
    """Returns `a + b` elementwise, in the dtype that `numpy.add` gives.

    The operands broadcast, and one may be a number. Integers wrap around, and the sum of two bools is their
    logical or. A Python int that the other operand's integer dtype cannot hold is an OverflowError. `out`
    must have exactly the result's shape and dtype.
    """
    return apply_binary(np.add, a, b, out)


@signatures.pointwise
@replayed_operation
def subtract(a: Array | float, b: Array | float, /, *, out: Array | None = None) -> Array:
    """Returns `a - b` elementwise, in the dtype that `numpy.subtract` gives.

    The operands broadcast, and one may be a number. Integers wrap around, and two bools are a TypeError. A
    Python int that the other operand's integer dtype cannot hold is an OverflowError. `out` must have exactly
    the result's shape and dtype.
    """
    return apply_binary(np.subtract, a, b, out)


@signatures.pointwise
@replayed_operation
def multiply(a: Array | float, b: Array | float, /, *, out: Array | None = None) -> Array:
    """Returns `a * b` elementwise, in the dtype that `numpy.multiply` gives.

    The operands broadcast, and one may be a number. Integers wrap around, and the product of two bools is
    their logical and. A Python int that the other operand's integer dtype cannot hold is an OverflowError.
    `out` must have exactly the result's shape and dtype.
    """
    return apply_binary(np.multiply, a, b, out)


@signatures.pointwise
@replayed_operation
def divide(a: Array | float, b: Array | float, /, *, out: Array | None = None) -> Array:
    """Returns `a / b` elementwise, in the dtype that `numpy.divide` gives.

    The operands broadcast, and one may be a number. If both are integers or bools, the result is f64.
    Dividing by zero gives an infinity, or NaN for 0 / 0, with no error or warning. `out` must have exactly
    the result's shape and dtype.
    """
    return apply_binary(np.divide, a, b, out)


@signatures.pointwise
@replayed_operation
def power(a: Array | float, b: Array | float, /, *, out: Array | None = None) -> Array:
    """Returns `a ** b` elementwise, in the dtype that `numpy.power` gives.

    The operands broadcast, and one may be a number. Floats follow C's `pow`, so a negative base with a
    fractional exponent gives NaN. Integers wrap around, and `0 ** 0` is 1. For integers, a negative number as
    the exponent is a ValueError. One in an array is a `KernelFault` on the CPU, and counts as unsigned on the
    GPU. `out` must have exactly the result's shape and dtype.
    """
    return apply_power(a, b, out)


@signatures.pointwise
@replayed_operation
def maximum(a: Array | float, b: Array | float, /, *, out: Array | None = None) -> Array:
    """Returns the greater of `a` and `b` elementwise, in the dtype that `numpy.maximum` gives.

    The operands broadcast, and one may be a number. The result is NaN where either is NaN. Where they compare
    equal, as 0.0 and -0.0 do, it is `b`. `out` must have exactly the result's shape and dtype.
    """
    return apply_binary(np.maximum, a, b, out)


@signatures.pointwise
@replayed_operation
def minimum(a: Array | float, b: Array | float, /, *, out: Array | None = None) -> Array:
    """Returns the lesser of `a` and `b` elementwise, in the dtype that `numpy.minimum` gives.

    The operands broadcast, and one may be a number. The result is NaN where either is NaN. Where they compare
    equal, as 0.0 and -0.0 do, it is `b`. `out` must have exactly the result's shape and dtype.
    """
    return apply_binary(np.minimum, a, b, out)


@signatures.comparison
@replayed_operation
def equal(a: Array | float, b: Array | float, /, *, out: Array | None = None) -> Array:
    """Returns `a == b` elementwise, as bools.

    The operands broadcast, and one may be a number. NaN equals nothing, not even itself, and -0.0 equals 0.0.
    Integers of any types compare exactly, and a Python float is first rounded to the dtype of a float array.
    `out` must be bool, of the result's shape.
    """
    return apply_comparison(np.equal, a, b, out)


@signatures.comparison
@replayed_operation
def not_equal(a: Array | float, b: Array | float, /, *, out: Array | None = None) -> Array:
    """Returns `a != b` elementwise, as bools.

    The operands broadcast, and one may be a number. NaN differs from everything, even itself, and -0.0 equals
    0.0. Integers of any types compare exactly, and a Python float is first rounded to the dtype of a float
    array. `out` must be bool, of the result's shape.
    """
    return apply_comparison(np.not_equal, a, b, out)


@signatures.comparison
@replayed_operation
def less(a: Array | float, b: Array | float, /, *, out: Array | None = None) -> Array:
    """Returns `a < b` elementwise, as bools.

    The operands broadcast, and one may be a number. The result is false where either is NaN. Integers of any
    types compare exactly, and a Python float is first rounded to the dtype of a float array. `out` must be
    bool, of the result's shape.
    """
    return apply_comparison(np.less, a, b, out)


@signatures.comparison
@replayed_operation
def less_equal(a: Array | float, b: Array | float, /, *, out: Array | None = None) -> Array:
    """Returns `a <= b` elementwise, as bools.

    The operands broadcast, and one may be a number. The result is false where either is NaN. Integers of any
    types compare exactly, and a Python float is first rounded to the dtype of a float array. `out` must be
    bool, of the result's shape.
    """
    return apply_comparison(np.less_equal, a, b, out)


@signatures.comparison
@replayed_operation
def greater(a: Array | float, b: Array | float, /, *, out: Array | None = None) -> Array:
    """Returns `a > b` elementwise, as bools.

    The operands broadcast, and one may be a number. The result is false where either is NaN. Integers of any
    types compare exactly, and a Python float is first rounded to the dtype of a float array. `out` must be
    bool, of the result's shape.
    """
    return apply_comparison(np.greater, a, b, out)


@signatures.comparison
@replayed_operation
def greater_equal(a: Array | float, b: Array | float, /, *, out: Array | None = None) -> Array:
    """Returns `a >= b` elementwise, as bools.

    The operands broadcast, and one may be a number. The result is false where either is NaN. Integers of any
    types compare exactly, and a Python float is first rounded to the dtype of a float array. `out` must be
    bool, of the result's shape.
    """
    return apply_comparison(np.greater_equal, a, b, out)


@signatures.pointwise
@replayed_operation
def abs(x: Array, /, *, out: Array | None = None) -> Array:
    """Returns the magnitude of each element, in the dtype of `x`.

    As in NumPy, the most negative integer stays as it is. `out` must have exactly the result's shape and
    dtype.
    """
    return apply_unary(np.absolute, x, out)


@signatures.pointwise
@replayed_operation
def floor(x: Array, /, *, out: Array | None = None) -> Array:
    """Rounds each element down to a whole number, and keeps the dtype of `x`, also for integers and bools.

    NaN, the infinities and -0.0 stay as they are. `out` must have exactly the result's shape and dtype.
    """
    return apply_unary(np.floor, x, out)


@signatures.comparison
@replayed_operation
def isnan(x: Array, /, *, out: Array | None = None) -> Array:
    """Tells which elements are NaN, as bools. For integers and bools, none are.

    `out` must be bool, of the shape of `x`.
    """
    return apply_unary(np.isnan, x, out)


@signatures.pointwise
@replayed_operation
def negative(x: Array, /, *, out: Array | None = None) -> Array:
    """Returns `-x` elementwise, in the dtype of `x`.

    Integers wrap around, unsigned ones too. 0.0 becomes -0.0, and bools are a TypeError. `out` must have
    exactly the result's shape and dtype.
    """
    return apply_unary(np.negative, x, out)


@signatures.pointwise
@replayed_operation
def exp(x: Array, /, *, out: Array | None = None) -> Array:
    """Returns e to the power of each element. -inf gives 0, and overflow gives inf.

    Floats keep their dtype. As in NumPy, bools and 8-bit integers give f16, 16-bit integers f32, and wider
    ones f64. `out` must have exactly the result's shape and dtype.
    """
    return apply_unary(np.exp, x, out)


@signatures.pointwise
@replayed_operation
def log(x: Array, /, *, out: Array | None = None) -> Array:
    """Returns the natural logarithm of each element. 0 gives -inf, and a negative number gives NaN.

    Floats keep their dtype. As in NumPy, bools and 8-bit integers give f16, 16-bit integers f32, and wider
    ones f64. `out` must have exactly the result's shape and dtype.
    """
    return apply_unary(np.log, x, out)


@signatures.pointwise
@replayed_operation
def sqrt(x: Array, /, *, out: Array | None = None) -> Array:
    """Returns the square root of each element. A negative number gives NaN, but -0.0 stays -0.0.

    Floats keep their dtype. As in NumPy, bools and 8-bit integers give f16, 16-bit integers f32, and wider
    ones f64. `out` must have exactly the result's shape and dtype.
    """
    return apply_unary(np.sqrt, x, out)


@signatures.pointwise
@replayed_operation
def rsqrt(x: Array, /, *, out: Array | None = None) -> Array:
    """Returns `1 / sqrt(x)` elementwise. 0.0 gives inf, -0.0 gives -inf, and a negative number gives NaN.

    Floats keep their dtype. As in torch, integers and bools give f32. `out` must have exactly the result's
    shape and dtype.
    """
    return apply_in_floats(pointwise_kernels.rsqrt, x, out)


@signatures.pointwise
@replayed_operation
def sin(x: Array, /, *, out: Array | None = None) -> Array:
    """Returns the sine of each element, in radians of any size. The infinities give NaN.

    Floats keep their dtype. As in NumPy, bools and 8-bit integers give f16, 16-bit integers f32, and wider
    ones f64. `out` must have exactly the result's shape and dtype.
    """
    return apply_unary(np.sin, x, out)


@signatures.pointwise
@replayed_operation
def cos(x: Array, /, *, out: Array | None = None) -> Array:
    """Returns the cosine of each element, in radians of any size. The infinities give NaN.

    Floats keep their dtype. As in NumPy, bools and 8-bit integers give f16, 16-bit integers f32, and wider
    ones f64. `out` must have exactly the result's shape and dtype.
    """
    return apply_unary(np.cos, x, out)


@signatures.pointwise
@replayed_operation
def tanh(x: Array, /, *, out: Array | None = None) -> Array:
    """Returns the hyperbolic tangent of each element. The infinities give 1 and -1.

    Floats keep their dtype. As in NumPy, bools and 8-bit integers give f16, 16-bit integers f32, and wider
    ones f64. `out` must have exactly the result's shape and dtype.
    """
    return apply_unary(np.tanh, x, out)


@signatures.pointwise
@replayed_operation
def sigmoid(x: Array, /, *, out: Array | None = None) -> Array:
    """Returns `1 / (1 + exp(-x))` elementwise. -inf gives 0, and inf gives 1.

    Floats keep their dtype. As in torch, integers and bools give f32. `out` must have exactly the result's
    shape and dtype.
    """
    return apply_in_floats(pointwise_kernels.sigmoid, x, out)


@signatures.pointwise
@replayed_operation
def relu(x: Array, /, *, out: Array | None = None) -> Array:
    """Replaces each negative element by 0, and keeps the dtype of `x`.

    NaN and -0.0 stay as they are, and bools are a TypeError. `out` must have exactly the result's shape and
    dtype.
    """
    if (dtype := operand_dtype(x)) == BOOL:
        raise TypeError(f"relu does not take bool of shape {getattr(x, 'shape', ())}")
    return pointwise_kernels.unary(pointwise_kernels.relu, (dtype, dtype), x, out=out)


@signatures.pointwise
@replayed_operation
def clip(
    x: Array, min: Array | float | None = None, max: Array | float | None = None, *, out: Array | None = None
) -> Array:
    """Returns `minimum(maximum(x, min), max)`, in the promoted dtype of the three, as `numpy.clip` does.

    The bounds are numbers or arrays, and all three broadcast. None is no bound, and neither is a Python int
    that lies beyond an integer dtype on its own side. The result is NaN where `x` or a bound is, and `max`
    where the bounds cross. `out` must have exactly the result's shape and dtype.
    """
    own = operand_dtype(x)
    low, high = None if never_clips(min, x, False) else min, None if never_clips(max, x, True) else max
    types = [
        promotion_type(bound, name) for name, bound in (("min", low), ("max", high)) if bound is not None
    ]
    dtype = common_dtype(own, *types)
    bounds = bound_as(low, dtype, x, is_upper=False), bound_as(high, dtype, x, is_upper=True)
    return pointwise_kernels.clip(dtype, x, *bounds, out=out)


@signatures.pointwise
@replayed_operation
def where(
    condition: Array | float, a: Array | float, b: Array | float, /, *, out: Array | None = None
) -> Array:
    """Returns `a` where the condition is true and `b` elsewhere, in their promoted dtype, like `numpy.where`.

    All three broadcast, and any two may be numbers. The condition may have any dtype: whatever is not zero is
    true, NaN included. `out` must have exactly the result's shape and dtype.
    """
    require_some_array(condition, a, b)
    promotion_type(condition, "condition")  # This refuses what is neither an array nor a number.
    dtypes, operands = promote(np.maximum, condition, a=a, b=b)  # `numpy.where` promotes as this ufunc does.
    return pointwise_kernels.where(dtypes[-1], number_as(condition, BOOL, a, b), *operands, out=out)


@signatures.pointwise
@replayed_operation
def masked_fill(x: Array, mask: Array, value: Array | float, *, out: Array | None = None) -> Array:
    """Returns a copy of `x` that has `value` wherever the mask is true. The dtype is always that of `x`.

    The mask holds bools, `value` is a number or an array, and all three broadcast. An array or a NumPy
    scalar is converted as by `astype`, but a Python number that an integer dtype cannot hold is an
    OverflowError. Pass `out=x` to fill in place.
    """
    dtype = operand_dtype(x, fp8=True)
    if operand_dtype(mask, "mask") != BOOL:
        raise TypeError(f"`mask`, of shape {getattr(mask, 'shape', ())}, holds {mask.dtype}, not bool")
    return pointwise_kernels.masked_fill(x, mask, value_as(value, dtype, x), out=out)


@signatures.conversion
@replayed_operation
def astype(x: Array, /, dtype: Any, *, out: Array | None = None) -> Array:
    """Returns a copy of `x` converted to NumPy's, torch's or warpsimd's `dtype`, even if `x` has it already.

    Floats become integers by truncating towards zero and saturating, and NaN becomes 0. Integers wrap around
    into narrower ones. A number too large for a float dtype becomes an infinity, but in fp8 it
    saturates. Whatever is not zero becomes true, NaN included. `out` must have exactly the result's shape and
    dtype.
    """
    operand_dtype(x, fp8=True)
    return pointwise_kernels.astype(x, as_dtype(dtype, fp8=True), out=out)


def fitted(value: Array | float, shape: Shape, dtype: DType) -> Array:
    """Checks a value that is to be assigned, and makes a number a typed scalar.

    As in NumPy, the value may have extra leading axes of length 1, which are dropped.
    """
    source = value_as(value, dtype)
    extra_axes = max(source.ndim - len(shape), 0)
    pairs = zip(reversed(source.shape), reversed((1,) * extra_axes + shape), strict=False)
    if any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(f"a value of shape {source.shape} does not broadcast to the shape {shape}")
    return source.reshape(source.shape[extra_axes:]) if extra_axes else source


def assign(target: Array, value: Array | float) -> None:
    """Does `target[...] = value`, and converts as `astype` does."""
    pointwise_kernels.assign(target, fitted(value, target.shape, target.dtype), out=target)
