"""Polynomials with integer coefficients, in which sizes, strides and addresses are computed.

Equal polynomials have one form. So the span of a row-major matrix, (m - 1) * n + (n - 1) + 1, is its size
m * n, and a check that compares the two costs nothing.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

# The numbers of the atoms that are multiplied, in increasing order. The constant term has none.
Monomial: TypeAlias = tuple[int, ...]


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included. A condition may have an infinite end."""

    low: float
    high: float

    def __and__(self, other: "Interval") -> "Interval":
        return Interval(max(self.low, other.low), min(self.high, other.high))

    def times(self, other: "Interval") -> "Interval":
        corners = [a * b for a in self for b in other]
        return Interval(min(corners), max(corners))


ANY_INTEGER = Interval(-math.inf, math.inf)


class Polynomial(tuple[tuple[Monomial, int], ...]):
    """Pairs of a monomial and its coefficient, sorted, with no coefficient of 0."""

    __slots__ = ()

    @classmethod
    def of(cls, terms: Iterable[tuple[Monomial, int]]) -> "Polynomial":
        sums: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            sums[monomial] = sums.get(monomial, 0) + coefficient
        return cls(sorted(term for term in sums.items() if term[1]))

    @classmethod
    def of_number(cls, number: int) -> "Polynomial":
        return cls([((), number)] if number else [])

    @classmethod
    def of_atom(cls, atom: int) -> "Polynomial":
        return cls([((atom,), 1)])

    @property
    def atoms(self) -> set[int]:
        return {atom for monomial, _ in self for atom in monomial}

    @property
    def constant(self) -> int:
        return self[0][1] if self and not self[0][0] else 0

    @property
    def is_constant(self) -> bool:
        return not (self and self[-1][0])

    def plus(self, other: "Polynomial") -> "Polynomial":
        return Polynomial.of((*self, *other))

    def scaled(self, factor: int) -> "Polynomial":
        return Polynomial([(monomial, factor * x) for monomial, x in self] if factor else [])

    def times(self, other: "Polynomial") -> "Polynomial":
        return Polynomial.of((tuple(sorted(a + b)), x * y) for a, x in self for b, y in other)

    def divided_exactly(self, divisor: "Polynomial") -> "Polynomial | None":
        """The quotient, if the divisor is a single term that divides each term."""
        if len(divisor) != 1:
            return None
        ((factors, number),), terms = divisor, []
        for monomial, coefficient in self:
            if coefficient % number or any(monomial.count(x) < factors.count(x) for x in factors):
                return None
            rest = list(monomial)
            for x in factors:
                rest.remove(x)
            terms.append((tuple(rest), coefficient // number))
        return Polynomial.of(terms)

    def split(self) -> tuple[int, "Polynomial", int]:
        """Returns `(scale, core, constant)`, where this is `scale * core + constant`.

        Conditions on 4 * n and on 1 - n are then both about n, and merge into one.
        """
        terms = [term for term in self if term[0]]
        scale = math.gcd(*(x for _, x in terms)) * (1 if terms[-1][1] > 0 else -1)
        return scale, Polynomial([(monomial, x // scale) for monomial, x in terms]), self.constant

    def with_atoms(self, replace: Callable[[int], "Polynomial"]) -> "Polynomial":
        terms: list[tuple[Monomial, int]] = []
        for monomial, coefficient in self:
            product = Polynomial.of_number(coefficient)
            for atom in monomial:
                product = product.times(replace(atom))
            terms += product
        return Polynomial.of(terms)

    def bounds(self, bounds_of_atom: Callable[[int], Interval]) -> Interval:
        """Each atom is first counted from its lowest value. That proves m * n - n > 0 if both exceed 1."""
        known = {atom: bounds_of_atom(atom) for atom in self.atoms}
        starts = {atom: int(max(x.low, 0)) for atom, x in known.items()}
        shifted = self
        if any(len(monomial) > 1 for monomial, _ in self):
            shifted = self.with_atoms(lambda atom: Polynomial.of([((), starts[atom]), ((atom,), 1)]))
            known = {atom: Interval(x.low - starts[atom], x.high - starts[atom]) for atom, x in known.items()}
        low: float = 0
        high: float = 0
        for monomial, coefficient in shifted:
            term = Interval(coefficient, coefficient)
            for atom in monomial:
                term = term.times(known[atom])
            low, high = low + term.low, high + term.high
        return Interval(low, high)
