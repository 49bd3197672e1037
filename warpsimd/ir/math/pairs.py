"""Arithmetic on pairs of floats, for the steps of a formula that need twice the precision."""

from typing import NamedTuple

from warpsimd.ir.math.terms import Term


class Pair(NamedTuple):
    """Stands for the exact sum of a float and a smaller correction."""

    high: Term
    low: Term

    def plus(self, correction: Term) -> "Pair":
        return Pair(self.high, self.low + correction)

    def plus_product(self, a: Term, b: Term | float) -> "Pair":
        return Pair(self.high, a.mul_add(b, self.low))

    def times(self, other: "Pair") -> "Pair":
        product = exact_product(self.high, other.high)
        return product.plus_product(self.high, other.low).plus_product(self.low, other.high)

    def rounded(self) -> Term:
        return self.high + self.low


def exact_sum(large: Term | float, small: Term) -> Pair:
    """Adds with no error, provided that `large` is a multiple of the last place of `small`."""
    total = large + small
    return Pair(total, (large - total) + small)


def exact_product(a: Term, b: Term | float) -> Pair:
    product = a * b
    return Pair(product, a.mul_add(b, -product))


def exact_mul_add(a: Term, b: Term | float, addend: Term | float) -> Pair:
    """Returns a * b + addend with its rounding error, provided that `addend` minus the result is exact."""
    total = a.mul_add(b, addend)
    return Pair(total, a.mul_add(b, addend - total))


def divide(dividend: Term | Pair, divisor: Pair) -> Pair:
    """Corrects a quotient by its remainder. The divisor's correction must be within a few ulp."""
    inverse = 1 / divisor.high
    if isinstance(dividend, Pair):
        quotient = dividend.rounded() * inverse
        remainder = divisor.high.mul_add(-quotient, dividend.high) + dividend.low
    else:
        quotient = dividend * inverse
        remainder = divisor.high.mul_add(-quotient, dividend)
    return Pair(quotient, divisor.low.mul_add(-quotient, remainder) * inverse)
