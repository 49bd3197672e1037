"""The elementwise methods that only floats have."""

from __future__ import annotations

import math
from typing import Any, Self

import ml_dtypes

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import F32, FLOATS, HALVES, NAMES
from warpsimd.language.arithmetic import Arithmetic, element_dtype
from warpsimd.language.operands import lanewise, unify, wrap
from warpsimd.language.slopes import with_slopes
from warpsimd.language.static_types import PlainNumber, T_co, Truth_co
from warpsimd.language.tracing import apply, options


class FloatMethods(Arithmetic[T_co, Truth_co]):
    def _as_float(self, method: str) -> Any:
        """Returns this value, after checking on behalf of `method` that it has a float type."""
        self._require_dtype(FLOATS, f"{method}()", "floats")
        return self

    @property
    def _finfo(self) -> Any:
        return ml_dtypes.finfo(self._dtype)  # type: ignore[no-untyped-call]

    def mul_add(self, factor: Self | T_co | PlainNumber, addend: Self | T_co | PlainNumber) -> Self:
        """Returns `self * factor + addend` for floats, rounded once. No other operation is ever fused."""
        return lanewise("fma", self, factor, addend)

    def sqrt(self) -> Self:
        """Returns the correctly rounded square root of floats. Below zero it is NaN, and -0.0 gives -0.0."""
        return lanewise("sqrt", self)

    def recip(self) -> Self:
        """Returns `1 / self` for floats, correctly rounded. A zero gives the infinity of the same sign."""
        return 1 / self._as_float("recip")

    def to_degrees(self) -> Self:
        """Converts floats from radians to degrees, by one multiplication with a constant of their type."""
        return self._as_float("to_degrees") * (180 / math.pi)

    def to_radians(self) -> Self:
        """Converts floats from degrees to radians, by one multiplication with a constant of their type."""
        return self._as_float("to_radians") * (math.pi / 180)

    def copysign(self, sign: Self | T_co | PlainNumber) -> Self:
        """Returns these floats with the sign bit of `sign`. Zeros and NaN give and take a sign too."""
        x = self._as_float("copysign")
        signed = x._with_bits(x.abs().to_bits() | (x._as_same_type(sign).to_bits() & x._sign_bit))
        return with_slopes(signed, [x], lambda: [(x == 0).select(0, (signed == x).select(x.dtype(1), -1))])

    # Rounding

    def floor(self) -> Self:
        """Rounds floats down to whole numbers of the same type. Zeros, infinities and NaN are unchanged."""
        return lanewise("floor", self._as_float("floor"))

    def ceil(self) -> Self:
        """Rounds floats up to whole numbers of the same type. A zero result has the input's sign."""
        return lanewise("ceil", self._as_float("ceil"))

    def trunc(self) -> Self:
        """Rounds floats toward zero to whole numbers of the same type. A zero result has the input's sign."""
        return lanewise("trunc", self._as_float("trunc"))

    def round_ties_even(self) -> Self:
        """Rounds floats to the nearest whole number, with ties going to the even one, as `np.rint` does.

        The result has the same type, and if it is zero, the input's sign.
        """
        return lanewise("round_ties_even", self._as_float("round_ties_even"))

    def round(self) -> Self:
        """Rounds floats to the nearest whole number, with ties going away from zero, as C's `round` does.

        The result has the same type, and if it is zero, the input's sign.
        """
        x = self._as_float("round")
        # Adding a full half would also carry the float just below one half up to 1.
        almost_half = 0.5 - float(self._finfo.eps) / 4
        return (x + x.dtype(almost_half).copysign(x)).trunc()

    def fract(self) -> Self:
        """Returns `self - self.trunc()` for floats, so whole numbers give +0.0 and infinities NaN."""
        return self - self._as_float("fract").trunc()

    def to_int_unchecked(self, T: object) -> Arithmetic:
        """Converts floats to the integer type `T` as `cast` does: it truncates, saturates and maps NaN to 0.

        The name is Rust's, but no input is undefined here.
        """
        if (dtype := element_dtype(T)) in FLOATS:
            raise CompileError(f"to_int_unchecked() gives integers, not {NAMES[dtype]}: use .cast(T)")
        return self._as_float("to_int_unchecked").cast(dtype)

    # Classification

    def is_nan(self) -> Truth_co:
        """Tests whether each float is NaN, of either sign and with any payload."""
        return self._as_float("is_nan") != self

    def is_infinite(self) -> Truth_co:
        """Tests whether each float is positive or negative infinity. NaN is not."""
        return self._as_float("is_infinite").abs() == math.inf

    def is_finite(self) -> Truth_co:
        """Tests whether each float is neither infinite nor NaN."""
        return self._as_float("is_finite").abs() < math.inf

    def is_normal(self) -> Truth_co:
        """Tests whether each float is normal: not zero, subnormal, infinite or NaN."""
        return (self._as_float("is_normal").abs() >= self._finfo.smallest_normal) & self.is_finite()

    def is_subnormal(self) -> Truth_co:
        """Tests whether each float lies strictly between zero and the smallest normal one, in magnitude."""
        return (self._as_float("is_subnormal").abs() < self._finfo.smallest_normal) & (self != 0)

    def is_sign_positive(self) -> Truth_co:
        """Tests whether the sign bit of each float is clear. It is for +0.0, and may be for NaN."""
        return self._as_float("is_sign_positive").to_bits() < self._sign_bit

    def is_sign_negative(self) -> Truth_co:
        """Tests whether the sign bit of each float is set. It is for -0.0, and may be for NaN."""
        return self._as_float("is_sign_negative").to_bits() >= self._sign_bit

    # Math functions. They are within 3 ulp in f32 and 2 ulp in f64, with the same bits on every backend.

    def _math(self, function: str, *others: Any, fast: bool | None = None) -> Any:
        operands = unify(self._as_float(function), *others)
        if fast is not None and type(fast) is not bool:
            raise CompileError(f"`fast` of {function}() must be True, False or None, and known while tracing")
        is_fast = options().fast_math if fast is None else fast
        return wrap(apply("math", *operands, function=function, fast=is_fast))

    def exp(self, *, fast: bool | None = None) -> Self:
        """Returns e to the power of each float. It overflows to infinity and underflows to 0."""
        return self._math("exp", fast=fast)

    def exp2(self, *, fast: bool | None = None) -> Self:
        """Returns 2 to the power of each float. It overflows to infinity and underflows to 0."""
        return self._math("exp2", fast=fast)

    def exp_m1(self) -> Self:
        """Returns `exp(self) - 1` for floats, and stays accurate near 0. A zero keeps its sign."""
        return self._math("exp_m1")

    def ln(self, *, fast: bool | None = None) -> Self:
        """Returns the natural logarithm of floats. Zero gives -inf, and a negative number NaN."""
        return self._math("ln", fast=fast)

    def log2(self, *, fast: bool | None = None) -> Self:
        """Returns the base-2 logarithm of floats. Zero gives -inf, and a negative number NaN."""
        return self._math("log2", fast=fast)

    def log10(self, *, fast: bool | None = None) -> Self:
        """Returns the base-10 logarithm of floats. Zero gives -inf, and a negative number NaN."""
        return self._math("log10", fast=fast)

    def ln_1p(self) -> Self:
        """Returns `ln(1 + self)` for floats, and stays accurate near 0. -1 gives -inf, and less NaN."""
        return self._math("ln_1p")

    def sin(self, *, fast: bool | None = None) -> Self:
        """Returns the sine of floats in radians. An infinity gives NaN.

        It is accurate for any angle. If `fast`, it loses accuracy outside [-pi, pi].
        """
        return self._math("sin", fast=fast)

    def cos(self, *, fast: bool | None = None) -> Self:
        """Returns the cosine of floats in radians. An infinity gives NaN.

        It is accurate for any angle. If `fast`, it loses accuracy outside [-pi, pi].
        """
        return self._math("cos", fast=fast)

    def tan(self, *, fast: bool | None = None) -> Self:
        """Returns the tangent of floats in radians. An infinity gives NaN.

        It is accurate for any angle. If `fast`, it is `sin() / cos()`.
        """
        return self._math("tan", fast=fast)

    def asin(self) -> Self:
        """Returns the arcsine of floats, from -pi / 2 to pi / 2. Outside [-1, 1] it is NaN."""
        return self._math("asin")

    def acos(self) -> Self:
        """Returns the arccosine of floats, from 0 to pi. Outside [-1, 1] it is NaN."""
        return self._math("acos")

    def atan(self) -> Self:
        """Returns the arctangent of floats, from -pi / 2 to pi / 2."""
        return self._math("atan")

    def atan2(self, x: Self | T_co | PlainNumber) -> Self:
        """Returns the angle of the point (x, self), from -pi to pi, with the sign of `self`.

        As in C, the sign of a zero counts, and only NaN gives NaN.
        """
        return self._math("atan2", x)

    def sinh(self) -> Self:
        """Returns the hyperbolic sine of floats. It overflows to the infinity of the same sign."""
        return self._math("sinh")

    def cosh(self) -> Self:
        """Returns the hyperbolic cosine of floats. It overflows to infinity."""
        return self._math("cosh")

    def tanh(self, *, fast: bool | None = None) -> Self:
        """Returns the hyperbolic tangent of floats. The infinities give -1 and 1.

        If `fast`, it is the GPU's approximation, which has about 11 good bits.
        """
        return self._math("tanh", fast=fast)

    def sigmoid(self, *, fast: bool | None = None) -> Self:
        """Returns `1 / (1 + exp(-self))` for floats, with no overflow. The infinities give 0 and 1."""
        return self._math("sigmoid", fast=fast)

    def erf(self) -> Self:
        """Returns the error function of floats. The infinities give -1 and 1."""
        return self._math("erf")

    def erfc(self) -> Self:
        """Returns `1 - erf(self)` for floats, and stays accurate where that is tiny. -inf gives 2."""
        return self._math("erfc")

    def rsqrt(self, *, fast: bool | None = None) -> Self:
        """Returns `1 / self.sqrt()` for floats. Zero gives an infinity, and a negative number NaN."""
        return self._math("rsqrt", fast=fast)

    def cbrt(self) -> Self:
        """Returns the cube root of floats, with their sign. That of an exact cube is exact."""
        return self._math("cbrt")

    def hypot(self, other: Self | T_co | PlainNumber) -> Self:
        """Returns `sqrt(self**2 + other**2)` for floats, with no overflow or underflow on the way.

        An infinity gives infinity, even beside NaN.
        """
        return self._math("hypot", other)

    def powf(self, exponent: Self | T_co | PlainNumber) -> Self:
        """Returns `self ** exponent` for floats, with the special cases of C's `pow`.

        An int exponent multiplies, so the error grows with it. A float one, even if whole, stays accurate.
        """
        return self._as_float("powf") ** exponent

    def log(self, base: Self | T_co | PlainNumber | None = None) -> Self:
        """Returns `self.ln() / base.ln()` for floats. f16 and bf16 are computed in f32 and rounded once.

        As in Rust, `base` must be given: the natural logarithm is `ln`.
        """
        if base is None:
            raise CompileError("log() takes a base, as in Rust: the natural logarithm is x.ln()")
        x = self._as_float("log")
        typed_base = self._as_same_type(base)
        wide = F32 if self._dtype in HALVES else self._dtype
        return (x.cast(wide).ln() / typed_base.cast(wide).ln()).cast(self._dtype)
