"""Writes a path as Python: the fewest checks that imply its conditions, and the steps that results need."""

from typing import Any

from warpsimd.reflection.function_builder import FunctionBuilder
from warpsimd.symbolic.numbers import polynomials
from warpsimd.symbolic.paths import Path, Unrepeatable
from warpsimd.symbolic.polynomials import ANY_INTEGER, Interval, Polynomial


class PathWriter:
    """Adds lines to a generated function, indented one level. A value is computed where it is first used."""

    def __init__(self, path: Path, code: FunctionBuilder) -> None:
        self._path, self._code = path, code
        self._checked: dict[Polynomial, Interval] = {}
        self._variables: dict[str, str] = {}  # by the expression that each holds
        self._atom_bounds: dict[int, Interval] = {}

    def add_checks(self, on_failure: str) -> None:
        """Conditions on earlier atoms come first, so the inputs' bounds can prove most of the rest."""
        for core in sorted(self._path.conditions, key=lambda x: (max(x.atoms), len(x), len(x[-1][0]))):
            (low, high), known = self._path.conditions[core], self._bounds(core)
            if failure := self._failure(core, low if low > known.low else None, high, known):
                self._code.add(f" if {failure}: {on_failure}")
                self._checked[core] = Interval(low, high)
                if core == Polynomial.of_atom(last := max(core.atoms)):
                    self._atom_bounds[last] = known & Interval(low, high)
        for number, atom in enumerate(self._path.atoms):
            if not atom.bounds:  # It may raise, which must happen before any work is done.
                self._atom(number)

    def _failure(self, core: Polynomial, low: float | None, high: float, known: Interval) -> str | None:
        """The test that `core` is out of bounds, or None if it cannot be."""
        if low is None and high >= known.high:
            return None
        if low is not None and low < high < known.high:
            return f"not {low} <= {self._polynomial(core)} <= {high}"
        sign, limit = ("!=" if low == high else "<", low) if low is not None else (">", high)
        # Negative terms move to the other side, which saves the subtraction in `a - b != 0`.
        difference = self._simplified(core).plus(Polynomial.of_number(-int(limit)))
        left = Polynomial([term for term in difference if term[0] and term[1] > 0])
        return f"{self._polynomial(left)} {sign} {self._polynomial(left.plus(difference.scaled(-1)))}"

    def _bounds(self, polynomial: Polynomial) -> Interval:
        """What the checks so far imply."""
        if polynomial.is_constant:
            return Interval(polynomial.constant, polynomial.constant)
        scale, core, constant = polynomial.split()
        low, high = core.bounds(self._bounds_of_atom) & self._checked.get(core, ANY_INTEGER)
        return Interval(*sorted((scale * low + constant, scale * high + constant)))

    def _bounds_of_atom(self, number: int) -> Interval:
        if number not in self._atom_bounds:
            _, operands, bounds, _ = self._path.atoms[number]
            assert bounds
            are_known = all(type(x) is Polynomial and self._is_integer(x) for x in operands)
            self._atom_bounds[number] = bounds(*map(self._bounds, operands) if are_known else ())
        return self._atom_bounds[number]

    def _is_integer(self, polynomial: Polynomial) -> bool:
        return all(self._path.atoms[x].bounds for x in polynomial.atoms)

    def _simplified(self, polynomial: Polynomial) -> Polynomial:
        """Replaces the atoms that can have only one value."""

        def replace(atom: int) -> Polynomial:
            low, high = self._bounds_of_atom(atom)
            return Polynomial.of_number(int(low)) if low == high else Polynomial.of_atom(atom)

        return polynomial.with_atoms(replace) if self._is_integer(polynomial) else polynomial

    def are_equal(self, a: tuple[int, ...], b: tuple[int, ...]) -> bool:
        """Whether these are the same polynomials."""
        return bool(polynomials(a, self._path) == polynomials(b, self._path))

    def source(self, x: Any) -> str:
        """An expression for a symbol, any other object, or a tuple of them."""
        x = polynomials(x, self._path)
        if type(x) is Polynomial:
            return self._polynomial(x)
        if isinstance(x, tuple) and _holds_polynomials(x):
            items = f"({''.join(f'{self.source(item)}, ' for item in x)})"
            return items if type(x) is tuple else f"tuple.__new__({self._code.name_for(type(x))}, {items})"
        return f"({x})" if type(x) is int else self._code.name_for(x)

    def _polynomial(self, polynomial: Polynomial) -> str:
        terms = []
        for monomial, factor in sorted(self._simplified(polynomial), key=lambda x: (x[1] < 0, not x[0])):
            factors = [*map(self._atom, monomial)] + [str(abs(factor))] * (abs(factor) != 1 or not monomial)
            terms.append(f"{'-' if factor < 0 else '+'} {' * '.join(factors)}")
        return self._variable(" ".join(terms).removeprefix("+ ") or "0")

    def _atom(self, number: int) -> str:
        source, operands, _, _ = self._path.atoms[number]
        if source is None:
            raise Unrepeatable
        return self._variable(source.format(*map(self.source, operands)))

    def _variable(self, expression: str) -> str:
        if expression.isidentifier() or expression.isdigit():
            return expression
        if expression not in self._variables:
            self._variables[expression] = f"v{len(self._variables)}"
            self._code.add(f" {self._variables[expression]} = {expression}")
        return self._variables[expression]


def _holds_polynomials(x: Any) -> bool:
    return type(x) is Polynomial or (isinstance(x, tuple) and any(map(_holds_polynomials, x)))
