"""The path that one run of host code takes: what it computes from its inputs, and what it assumes of them."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from warpsimd.symbolic.polynomials import ANY_INTEGER, Interval, Polynomial


class Unrepeatable(BaseException):
    """Ends a run that a path cannot describe. It is no `Exception`, so the code being run cannot catch it."""


class Atom(NamedTuple):
    """An input, or a step that is no sum or product."""

    source: str | None  # a Python expression with a {} for each operand, or None if no check can know it
    operands: tuple[Any, ...] = ()  # polynomials, plain objects, and tuples of either
    # For an integer, this gives its bounds from those of its operands.
    bounds: Callable[..., Interval] | None = None
    multiple: int = 1  # It is known to be a multiple of this.


class Path:
    """Any inputs for which all the `conditions` hold would take the run down the same path."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.conditions: dict[Polynomial, Interval] = {}
        self.is_open = True  # Once its run has ended, a symbol that was kept stands for its example alone.
        self.uses = 0  # This grows whenever a value is looked at, or a step is taken.
        self._numbers: dict[Hashable, int] = {}

    def atom(self, atom: Atom) -> Polynomial:
        """An integer step that is taken twice is one atom. Other steps may hold objects that do not hash."""
        self.uses += 1
        key = atom if atom.bounds and all(type(x) is Polynomial for x in atom.operands) else object()
        if (number := self._numbers.setdefault(key, len(self.atoms))) == len(self.atoms):
            self.atoms.append(atom)
        return Polynomial.of_atom(number)

    def assume(self, polynomial: Polynomial, low: float = -math.inf, high: float = math.inf) -> None:
        if polynomial.is_constant:
            return
        self.uses += 1
        scale, core, constant = polynomial.split()
        if scale < 0:
            scale, constant, low, high = -scale, -constant, -high, -low
        low = low if low == -math.inf else -((constant - low) // scale)
        high = high if high == math.inf else (high - constant) // scale
        self.conditions[core] = self.conditions.get(core, ANY_INTEGER) & Interval(low, high)

    def is_never_negative(self, polynomial: Polynomial) -> bool:
        """Whether it only adds and multiplies inputs that cannot be negative, such as sizes."""
        atoms = (self.atoms[number] for number in polynomial.atoms)
        are_natural = all(x.bounds and not x.operands and x.bounds().low >= 0 for x in atoms)
        return are_natural and all(coefficient > 0 for _, coefficient in polynomial)

    def without_multiples(self, polynomial: Polynomial, divisor: Polynomial) -> Polynomial:
        """Drops the terms that a constant divisor is known to divide, such as an aligned address."""
        if not divisor.is_constant:
            return polynomial
        return Polynomial(
            (monomial, x)
            for monomial, x in polynomial
            if x * math.prod(self.atoms[i].multiple for i in monomial) % divisor.constant
        )
