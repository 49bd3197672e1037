"""The elementwise methods that only integers have."""

from __future__ import annotations

from typing import Any, Self

from warpsimd.ir.dtypes import INTEGERS, SIGNED, UNSIGNED, bit_width, limits
from warpsimd.language.arithmetic import Arithmetic
from warpsimd.language.operands import lanewise
from warpsimd.language.static_types import PlainNumber, T_co, Truth_co


class IntegerMethods(Arithmetic[T_co, Truth_co]):
    def wrapping_neg(self) -> Self:
        """Returns `0 - self` for integers, with wrapping. Unlike unary `-`, it takes unsigned types too."""
        self._require_dtype(INTEGERS, "wrapping_neg()", "integers")
        return 0 - self

    def mul_hi(self, other: Self | T_co | PlainNumber) -> Self:
        """Returns the upper half of the exact product of integers, of which `*` gives the lower half."""
        self._require_dtype(INTEGERS, "mul_hi()", "integers")
        return lanewise("mul_hi", self, other)

    def saturating_add(self, other: Self | T_co | PlainNumber) -> Self:
        """Adds integers, and stops at the least or greatest value of the type instead of wrapping."""
        self._require_dtype(INTEGERS, "saturating_add()", "integers")
        addend, (least, greatest) = self._as_same_type(other), limits(self._dtype)
        # The addend is first clamped to the room that is left, so that no step overflows.
        if self._dtype in UNSIGNED:
            return self + addend.simd_min(greatest - self)
        return self + addend.simd_max(least - self.simd_min(0)).simd_min(greatest - self.simd_max(0))

    def saturating_sub(self, other: Self | T_co | PlainNumber) -> Self:
        """Subtracts integers, and stops at the least or greatest value of the type instead of wrapping."""
        self._require_dtype(INTEGERS, "saturating_sub()", "integers")
        amount, (least, greatest) = self._as_same_type(other), limits(self._dtype)
        if self._dtype in UNSIGNED:
            return self - amount.simd_min(self)
        return self - amount.simd_max(self.simd_max(-1) - greatest).simd_min(self.simd_min(-1) - least)

    def saturating_neg(self) -> Self:
        """Negates signed integers. The least value of the type gives the greatest."""
        self._require_dtype(SIGNED, "saturating_neg()", "signed integers")
        return -self.simd_max(-limits(self._dtype)[1])

    def saturating_abs(self) -> Self:
        """Returns the absolute value of signed integers. The least value of the type gives the greatest."""
        self._require_dtype(SIGNED, "saturating_abs()", "signed integers")
        return self.simd_max(self.saturating_neg())

    def abs_diff(self, other: Self | T_co | PlainNumber) -> Arithmetic:
        """Returns the distance between integers as the unsigned type of the same width, so it never wraps."""
        self._require_dtype(INTEGERS, "abs_diff()", "integers")
        other = self._as_same_type(other)
        return (self.simd_max(other) - self.simd_min(other)).to_bits()

    def is_positive(self) -> Truth_co:
        """Tests `self > 0` for signed integers. Floats have `is_sign_positive`."""
        self._require_dtype(SIGNED, "is_positive()", "signed integers (floats have is_sign_positive)")
        return self > 0

    def is_negative(self) -> Truth_co:
        """Tests `self < 0` for signed integers. Floats have `is_sign_negative`."""
        self._require_dtype(SIGNED, "is_negative()", "signed integers (floats have is_sign_negative)")
        return self < 0

    def _integer_bits(self, method: str) -> Any:
        self._require_dtype(INTEGERS, method, "integers")
        return self.to_bits()

    def count_ones(self) -> Arithmetic:
        """Counts the set bits of each integer. The count has the unsigned type of the same width."""
        return lanewise("count_ones", self._integer_bits("count_ones()"))

    def count_zeros(self) -> Arithmetic:
        """Counts the clear bits of each integer. The count has the unsigned type of the same width."""
        return (~self._integer_bits("count_zeros()")).count_ones()

    def leading_zeros(self) -> Arithmetic:
        """Counts the zeros above the highest set bit of each integer, which for 0 is the bit width.

        The count has the unsigned type of the same width.
        """
        return lanewise("leading_zeros", self._integer_bits("leading_zeros()"))

    def leading_ones(self) -> Arithmetic:
        """Counts the ones above the highest clear bit of each integer, or all bits if none is clear.

        The count has the unsigned type of the same width.
        """
        return (~self._integer_bits("leading_ones()")).leading_zeros()

    def trailing_zeros(self) -> Arithmetic:
        """Counts the zeros below the lowest set bit of each integer, which for 0 is the bit width.

        The count has the unsigned type of the same width.
        """
        bits = self._integer_bits("trailing_zeros()")
        below_lowest_set_bit = ~bits & (bits - 1)
        return below_lowest_set_bit.count_ones()

    def trailing_ones(self) -> Arithmetic:
        """Counts the ones below the lowest clear bit of each integer, or all bits if none is clear.

        The count has the unsigned type of the same width.
        """
        return (~self._integer_bits("trailing_ones()")).trailing_zeros()

    def reverse_bits(self) -> Self:
        """Reverses the order of the bits within each integer, the sign bit included."""
        return self._with_bits(lanewise("reverse_bits", self._integer_bits("reverse_bits()")))

    def swap_bytes(self) -> Self:
        """Reverses the order of the bytes within each integer. An 8-bit one stays as it is."""
        bits, width = self._integer_bits("swap_bytes()"), bit_width(self._dtype)
        for step in (8, 16, 32):  # swaps neighbouring bytes, then pairs of bytes, then groups of four
            if step < width:
                lower_halves = (2**width - 1) // (2**step + 1)  # such as 0x00FF00FF
                bits = ((bits & lower_halves) << step) | ((bits >> step) & lower_halves)
        return self._with_bits(bits)
