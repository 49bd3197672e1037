"""The operators and methods that numbers of every type have, whether scalars or vectors."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Generic, Self

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import (
    F32,
    FLOATS,
    HALVES,
    I64,
    INTEGERS,
    NUMBERS,
    SIGNED,
    DType,
    bit_width,
    unsigned,
)
from warpsimd.ir.nodes import Type
from warpsimd.language.broadcasting import broadcast_to, broadcast_type
from warpsimd.language.equality import unequal
from warpsimd.language.operands import (
    Operand,
    adapt,
    class_of,
    fault_if,
    fits,
    is_operand,
    lanewise,
    natural_dtype,
    unify,
    wrap,
)
from warpsimd.language.powers import power, refuse_modulus
from warpsimd.language.slopes import with_slopes
from warpsimd.language.static_types import PlainNumber, T_co, Truth_co
from warpsimd.language.tracing import apply, current
from warpsimd.language.type_names import dtype_named


def element_dtype(T: Any) -> DType:
    """Returns the dtype that `ws.f32`, `np.float32`, `torch.float32` or "float32" names. Bool is refused."""
    if (dtype := dtype_named(T)) is None and not isinstance(T, str | None):
        with suppress(TypeError, ValueError):
            dtype = np.dtype(T)
    if dtype is not None and dtype in NUMBERS:
        return dtype
    raise CompileError(
        f"{T!r} is not an element type: use i8 to i64, u8 to u64, f16, bf16, f32, f64, f8e4m3 or f8e5m2"
    )


def _may_be_run_time_int(x: Any) -> bool:
    """In plain Python, an element's own int cannot be told from a constant."""
    if isinstance(x, Operand):
        return x._adapts and natural_dtype(x) == I64
    context = current() if type(x) is int and abs(x) < 2**63 else None
    return bool(context and not context.builder and context.elements and context.elements.shape)


def compare(name: str, a: Any, b: Any) -> Any:
    """Applies the comparison op `name`.

    As in NumPy, an untyped int compares by its value, even if the other operand's type cannot hold it.
    """
    for position, (number, other) in enumerate(((a, b), (b, a))):
        if _may_be_run_time_int(number):
            dtype = unify(other)[0].type.dtype
            if dtype in INTEGERS:
                order = 1 if position == 0 else -1
                exact = wrap(adapt(number, I64))
                if_in_range = lanewise(name, *(exact.cast(dtype), other)[::order])
                # An int outside the type's range compares with all of its values as it does with 0.
                if_out_of_range = lanewise(name, *(exact, 0)[::order])
                return wrap(fits(exact._value, dtype)).select(if_in_range, if_out_of_range)
    return lanewise(name, a, b)


def _true_divide(a: Any, b: Any) -> Any:
    if any(isinstance(x, Arithmetic) and x._dtype in INTEGERS for x in (a, b)):
        raise CompileError("`/` does not divide integers: use `//` or div_trunc(), or .cast(f32) first")
    return lanewise("div", a, b)


def _with_shape(operand: Any, shape: tuple[int, ...]) -> Any:
    """Broadcasts an operand before it is tested, so that a fault names a lane of the result."""
    return wrap(broadcast_to(apply, operand._value, shape))


def _shift(name: str, a: Any, count: Any) -> Any:
    a, count = map(wrap, unify(a, count))
    if (context := current()) and context.elements:
        low, high, _ = count._value.bounds
        if low < 0 or high >= bit_width(a._dtype):  # NumPy does not wrap such a count.
            context.elements.require_our_operator("<<" if name == "shl" else ">>", a, count)
    return lanewise(name, a, count)


def _truncating_division(name: str, a: Any, b: Any) -> Any:
    """Applies the op `div_trunc` or `rem_trunc`, with a fault for an integer divisor of zero."""
    a, b = map(wrap, unify(a, b))
    result = lanewise(name, a, b)
    if result._dtype in INTEGERS:
        fault_if((_with_shape(b, result._value.type.shape) == 0)._value, "integer division by zero")
    return result


def floor_divmod(a: Any, b: Any) -> tuple[Any, Any]:
    """Builds Python's `divmod`, which rounds down, from the ops that round toward zero."""
    a, b = map(wrap, unify(a, b))
    if broadcast_type(a._value.type, b._value.type).dtype in HALVES:
        quotient, modulus = floor_divmod(a.cast(F32), b.cast(F32))
        return quotient.cast(a.dtype), modulus.cast(a.dtype)
    divisor = b._value.bounds.low
    if b._value.is_always(divisor) and divisor > 0 and divisor.bit_count() == 1:  # a constant power of two
        return a >> (b - 1).count_ones().cast(b.dtype), a & (b - 1)
    remainder = _truncating_division("rem_trunc", a, b)
    rounded_up = (remainder != 0) & ((remainder < 0) ^ (b < 0))
    modulus = rounded_up.select(remainder + b, remainder)
    if a._dtype in INTEGERS:
        quotient = lanewise("div_trunc", a, b)
        return rounded_up.select(quotient - 1, quotient), modulus
    # These are CPython's steps. `near` is a whole number but for rounding error, so it is rounded to nearest.
    near = (a - remainder) / b
    near = rounded_up.select(near - 1, near)
    below = near.floor()
    quotient = (near - below > 0.5).select(below + 1, below)
    zero = a.dtype(0)
    quotient = (b == 0).select(a / b, (near == 0).select(zero.copysign(a / b), quotient))
    modulus = (remainder == 0).select(zero.copysign(b), modulus)
    return quotient, with_slopes(modulus, [a, b], lambda: [1, -quotient])


class Arithmetic(Operand, Generic[T_co, Truth_co]):
    """The elementwise operations of both integers and floats.

    Two operands must have the same element type, and two 1-D vectors the same width. Once either has two
    axes, they broadcast as in NumPy. A scalar serves every lane, and a Python number takes the other's type.
    """

    @property
    def _dtype(self) -> DType:
        return self._value.type.dtype

    @property
    def dtype(self) -> type[T_co]:
        """The element type, such as `ws.f32`. It equals NumPy's, torch's and JAX's names for that type."""
        return class_of(Type(self._dtype))

    def _require_dtype(self, allowed: frozenset[DType], method: str, description: str) -> None:
        if self._dtype not in allowed:
            raise CompileError(
                f"{method} takes {description}, not {self._value.type}: convert it with .cast(T)"
            )

    def _as_same_type(self, other: Any) -> Any:
        """Adapts another operand to this one's element type, and raises if the two cannot be combined."""
        value = adapt(other, self._dtype)
        broadcast_type(self._value.type, value.type)
        # As a row, a 1-D operand broadcasts with the method's other operands too.
        return wrap(value)[None] if self._value.type.columns and len(value.type.shape) == 1 else wrap(value)

    def __add__(self, other: Self | T_co | PlainNumber) -> Self:
        """Adds. Integers wrap, and floats round to nearest even."""
        return lanewise("add", self, other)

    def __sub__(self, other: Self | T_co | PlainNumber) -> Self:
        """Subtracts. Integers wrap, and floats round to nearest even."""
        return lanewise("sub", self, other)

    def __mul__(self, other: Self | T_co | PlainNumber) -> Self:
        """Multiplies. Integers wrap. A float product is never fused with an addition: see `mul_add`."""
        return lanewise("mul", self, other)

    def __truediv__(self, other: Self | T_co | PlainNumber) -> Self:
        """Divides floats, correctly rounded. Dividing by zero gives infinity or NaN. Integers need `//`."""
        return _true_divide(self, other)

    def __floordiv__(self, other: Self | T_co | PlainNumber) -> Self:
        """Divides and rounds down, as Python does. An integer divisor of zero is a fault."""
        return floor_divmod(self, other)[0]

    def __mod__(self, other: Self | T_co | PlainNumber) -> Self:
        """Returns the remainder with the divisor's sign. An integer divisor of zero is a fault."""
        return floor_divmod(self, other)[1]

    def __divmod__(self, other: Self | T_co | PlainNumber) -> tuple[Self, Self]:
        """Returns `self // other` and `self % other`."""
        return floor_divmod(self, other)

    def __and__(self, other: Self | T_co | PlainNumber) -> Self:
        """Returns the bitwise AND of integers."""
        return lanewise("and", self, other)

    def __or__(self, other: Self | T_co | PlainNumber) -> Self:
        """Returns the bitwise OR of integers."""
        return lanewise("or", self, other)

    def __xor__(self, other: Self | T_co | PlainNumber) -> Self:
        """Returns the bitwise XOR of integers."""
        return lanewise("xor", self, other)

    def __lshift__(self, other: Self | T_co | PlainNumber) -> Self:
        """Shifts integers left. The count is taken modulo the bit width."""
        return _shift("shl", self, other)

    def __rshift__(self, other: Self | T_co | PlainNumber) -> Self:
        """Shifts integers right, keeping the sign of signed types. The count is modulo the bit width."""
        return _shift("shr", self, other)

    def __radd__(self, other: T_co | PlainNumber) -> Self:
        """Returns `other + self`. A Python number takes this type, and integers wrap."""
        return lanewise("add", other, self)

    def __rsub__(self, other: T_co | PlainNumber) -> Self:
        """Returns `other - self`. A Python number takes this type, and integers wrap."""
        return lanewise("sub", other, self)

    def __rmul__(self, other: T_co | PlainNumber) -> Self:
        """Returns `other * self`. A Python number takes this type, and integers wrap."""
        return lanewise("mul", other, self)

    def __rtruediv__(self, other: T_co | PlainNumber) -> Self:
        """Returns `other / self` for floats. Dividing by zero gives infinity or NaN."""
        return _true_divide(other, self)

    def __rfloordiv__(self, other: T_co | PlainNumber) -> Self:
        """Returns `other // self`, rounded down. An integer divisor of zero is a fault."""
        return floor_divmod(other, self)[0]

    def __rmod__(self, other: T_co | PlainNumber) -> Self:
        """Returns `other % self`, with the sign of `self`. An integer divisor of zero is a fault."""
        return floor_divmod(other, self)[1]

    def __rdivmod__(self, other: T_co | PlainNumber) -> tuple[Self, Self]:
        """Returns `other // self` and `other % self`. An integer divisor of zero is a fault."""
        return floor_divmod(other, self)

    def __rand__(self, other: T_co | PlainNumber) -> Self:
        """Returns `other & self` for integers. A Python int must fit in this type."""
        return lanewise("and", other, self)

    def __ror__(self, other: T_co | PlainNumber) -> Self:
        """Returns `other | self` for integers. A Python int must fit in this type."""
        return lanewise("or", other, self)

    def __rxor__(self, other: T_co | PlainNumber) -> Self:
        """Returns `other ^ self` for integers. A Python int must fit in this type."""
        return lanewise("xor", other, self)

    def __rlshift__(self, other: T_co | PlainNumber) -> Self:
        """Returns `other << self` for integers. The count is taken modulo the bit width."""
        return lanewise("shl", other, self)

    def __rrshift__(self, other: T_co | PlainNumber) -> Self:
        """Returns `other >> self`, keeping the sign of signed types. The count is modulo the bit width."""
        return lanewise("shr", other, self)

    def simd_eq(self, other: Self | T_co | PlainNumber) -> Truth_co:
        """Tests `self == other` in each lane. NaN equals nothing, and -0.0 equals +0.0."""
        return compare("eq", self, other)

    def simd_ne(self, other: Self | T_co | PlainNumber) -> Truth_co:
        """Tests `self != other` in each lane. NaN differs from everything, itself included."""
        return compare("ne", self, other)

    def simd_lt(self, other: Self | T_co | PlainNumber) -> Truth_co:
        """Tests `self < other` in each lane. It is false if either is NaN."""
        return compare("lt", self, other)

    def simd_le(self, other: Self | T_co | PlainNumber) -> Truth_co:
        """Tests `self <= other` in each lane. It is false if either is NaN."""
        return compare("le", self, other)

    def simd_gt(self, other: Self | T_co | PlainNumber) -> Truth_co:
        """Tests `self > other` in each lane. It is false if either is NaN."""
        return compare("lt", other, self)

    def simd_ge(self, other: Self | T_co | PlainNumber) -> Truth_co:
        """Tests `self >= other` in each lane. It is false if either is NaN."""
        return compare("le", other, self)

    __lt__ = simd_lt
    __le__ = simd_le
    __gt__ = simd_gt
    __ge__ = simd_ge

    def __eq__(self, other: Self | T_co | PlainNumber) -> Truth_co:  # type: ignore[override]
        """Works like `simd_eq`, except that an unrelated object, such as None or a string, is unequal."""
        return compare("eq", self, other) if is_operand(other) else unequal(self, other)

    def __ne__(self, other: Self | T_co | PlainNumber) -> Truth_co:  # type: ignore[override]
        """Works like `simd_ne`, except that an unrelated object, such as None or a string, is unequal."""
        return compare("ne", self, other) if is_operand(other) else unequal(self, other)

    def __pos__(self) -> Self:
        """Returns the value unchanged, for any element type."""
        return self

    def __neg__(self) -> Self:
        """Negates signed integers and floats. The least integer stays as it is. Floats flip the sign bit."""
        self._require_dtype(SIGNED | FLOATS, "unary `-`", "signed numbers (unsigned ones have wrapping_neg)")
        if self._dtype in FLOATS:
            return lanewise("neg", self)
        return 0 - self

    def __invert__(self) -> Self:
        """Flips every bit of an integer."""
        return lanewise("not", self)

    def __pow__(self, exponent: Self | T_co | PlainNumber, modulus: None = None) -> Self:
        """Raises to a power. An int exponent multiplies, by repeated squaring, and a float one is C's `pow`.

        Integers wrap, and for them a negative exponent is a fault.
        """
        refuse_modulus(modulus)
        return NotImplemented if getattr(type(exponent), "_leads", False) else power(self, exponent)

    def __rpow__(self, base: T_co | PlainNumber) -> Self:
        """Returns `base ** self`. A Python number takes this type, and integers wrap."""
        return power(base, self)

    def abs(self) -> Self:
        """Returns the absolute value of signed integers and floats.

        The least integer stays as it is (see `saturating_abs`). A float loses its sign bit, NaN included.
        """
        self._require_dtype(SIGNED | FLOATS, "abs()", "signed numbers")
        if self._dtype in FLOATS:
            return lanewise("abs", self)
        return self.simd_max(-self)

    __abs__ = abs

    def signum(self) -> Self:
        """Returns -1, 0 or 1 for a signed integer.

        A float gives 1 with its own sign, even if it is a zero, and NaN gives NaN.
        """
        self._require_dtype(SIGNED | FLOATS, "signum()", "signed numbers")
        if self._dtype in FLOATS:
            x: Any = self
            return (x == x).select(x.dtype(1).copysign(x), x)
        return self.simd_max(-1).simd_min(1)

    def div_trunc(self, other: Self | T_co | PlainNumber) -> Self:
        """Divides integers and rounds toward zero, as `/` does in C and Rust.

        A divisor of zero is a fault. The least integer divided by -1 wraps to itself.
        """
        return _truncating_division("div_trunc", self, other)

    def rem_trunc(self, other: Self | T_co | PlainNumber) -> Self:
        """Returns the remainder with the dividend's sign, as C's `%` and `fmod` do.

        A divisor of zero is a fault for integers, and gives NaN for floats.
        """
        return _truncating_division("rem_trunc", self, other)

    def simd_min(self, other: Self | T_co | PlainNumber) -> Self:
        """Returns the lesser value in each lane. NaN is ignored unless both are, and -0.0 is below +0.0."""
        return lanewise("min", self, other)

    def simd_max(self, other: Self | T_co | PlainNumber) -> Self:
        """Returns the greater value in each lane. NaN is ignored unless both are, and -0.0 is below +0.0."""
        return lanewise("max", self, other)

    def simd_clamp(self, min: Self | T_co | PlainNumber, max: Self | T_co | PlainNumber) -> Self:
        """Limits each element to the range from `min` to `max`, both included.

        Bounds that are out of order or NaN are a fault. An element that is NaN stays NaN, and a zero within
        the bounds keeps its sign.
        """
        low, high = self._as_same_type(min), self._as_same_type(max)
        shape = broadcast_type(self._value.type, low._value.type, high._value.type).shape
        low, high = _with_shape(low, shape), _with_shape(high, shape)
        message = "simd_clamp() needs min <= max, but they are {} and {}"
        fault_if((~(low <= high))._value, message, low._value, high._value)
        if self._dtype in INTEGERS:
            return self.simd_max(low).simd_min(high)
        raised = (self < low).select(low, self)
        return (raised > high).select(high, raised)

    def cast(self, T: object) -> Arithmetic:
        """Converts each element to the element type `T`, as Rust's `as` does.

        Between integer types the value wraps. A float is truncated and saturated into an integer type, with
        NaN as 0. A conversion to a float type rounds once, to nearest even, and may overflow to infinity.
        One to fp8 saturates instead, even from an infinity.
        """
        return wrap(apply("cast", self._value, dtype=element_dtype(T)))

    def to_bits(self) -> Arithmetic:
        """Reinterprets each element as the unsigned integer of the same width. `from_bits` is the inverse."""
        return wrap(apply("bitcast", self._value, dtype=unsigned(self._dtype)))

    def _with_bits(self, bits: Any) -> Self:
        """Reinterprets unsigned integers as this value's element type."""
        return wrap(apply("bitcast", bits._value, dtype=self._dtype))

    @property
    def _sign_bit(self) -> int:
        return 1 << (bit_width(self._dtype) - 1)
