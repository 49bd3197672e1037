"""Writes each integer of a lowered function as a sum, to show which ones differ by a constant."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from warpsimd.ir.builder import value_key
from warpsimd.ir.definitions import Kind
from warpsimd.ir.dtypes import INTEGERS, bit_width
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Constant, Value, power_of_two_dividing

MODULUS = 2**64


class Unknown:
    """A number that is no sum of others. It is computed from `sources` alone, or else they are None."""

    def __init__(self, multiple: int, sources: Iterable[Sum] | None = None, wraps: Sum | None = None) -> None:
        self.multiple, self.wraps = multiple, wraps  # It may be what a narrow type keeps of the sum `wraps`.
        self.roots: frozenset[Unknown] = frozenset([self] if sources is None else ()).union(
            *(x.roots for source in sources or () for x, _ in source.terms)
        )


class Sum(NamedTuple):
    """In each lane, a number is congruent modulo 2**64 to the constant plus each unknown times its factor."""

    terms: frozenset[tuple[Unknown, int]] = frozenset()
    constant: int = 0

    @classmethod
    def of(cls, unknown: Unknown) -> Sum:
        return cls(frozenset([(unknown, 1)]))

    def plus(self, other: Sum, factor: int = 1) -> Sum:
        """Returns `self + other * factor`."""
        factors = Counter(dict(self.terms))
        factors.update({x: its_factor * factor for x, its_factor in other.terms})
        terms = frozenset((x, n % MODULUS) for x, n in factors.items() if n % MODULUS)
        return Sum(terms, (self.constant + other.constant * factor) % MODULUS)

    @property
    def multiple(self) -> int:
        """A power of two that divides the sum of the terms, without the constant."""
        return min((x.multiple * power_of_two_dividing(n) for x, n in self.terms), default=MODULUS)


def signed(number: int) -> int:
    """Returns the number nearest to 0 that is congruent to this one."""
    return (number + MODULUS // 2) % MODULUS - MODULUS // 2


class Sums:
    """The sum of each value of a body. Equal computations get equal sums, even if they are different ops."""

    def __init__(self, body: Body, group: int) -> None:
        """Where arithmetic may wrap, only the distances within an aligned `group` of numbers are kept."""
        self.group = group
        # Each loop has the number of iterations that it has finished, and the values that it defines.
        self._loops: dict[Op, tuple[Unknown, set[Value]]] = {}
        self._sums: dict[Value, Sum] = {}
        self._unknowns: dict[Hashable, Unknown] = {}
        self._owners: dict[Unknown, Value] = {}  # of the unknowns that have no sources
        self._visit(body)

    def __getitem__(self, value: Value) -> Sum:
        if isinstance(value, Constant) and value.type.dtype in INTEGERS and value.is_splat:
            return Sum(constant=value.bounds.low % MODULUS)
        return self._sums.get(value) or self._opaque(value)

    def step(self, value: Value, loop: Op, may_wrap: bool = False) -> int | None:
        """Returns the constant by which a value of a loop's own body grows in each iteration, or else None.

        With `may_wrap`, that need not hold where a type of fewer than 64 bits wraps.
        """
        count, inside = self._loops[loop]

        def step_of(number: Sum) -> int | None:
            total = 0
            for x, factor in number.terms:
                varies = any(root is count or self._owners.get(root) in inside for root in x.roots)
                step = 1 if x is count else None if varies else 0
                if may_wrap and x.wraps:
                    step = step_of(x.wraps)
                if step is None:
                    return None
                total += step * factor
            return signed(total)

        return step_of(self[value])

    def _opaque(self, value: Value) -> Sum:
        unknown = self._unknowns.setdefault(value_key(value), Unknown(value.bounds.multiple))
        self._owners[unknown] = value
        return Sum.of(unknown)

    def _visit(self, body: Body) -> None:
        for op in body.ops:
            if op.name == "loop":
                self._find_counters(op)
            elif op.definition.kind is Kind.LANEWISE:
                self._sums[op.results[0]] = self._result_of(op)
            for nested in op.bodies:
                self._visit(nested)

    def _find_counters(self, loop: Op) -> None:
        """A parameter that grows by a constant is its first value plus a multiple of the iterations."""
        (body,), count = loop.bodies, Unknown(1)
        self._loops[loop] = count, {*body.params, *(x for op in body.walk() for x in op.results)}
        self._sums.update((x, self._opaque(x)) for x in body.params)
        self._visit(body)
        steps = [self[x].plus(self[param], -1) for param, x in zip(body.params, body.results, strict=False)]
        for param, first, step in zip(body.params, loop.operands, steps, strict=False):
            if not step.terms:
                self._sums[param] = self[first].plus(Sum.of(count), step.constant)

    def _result_of(self, op: Op) -> Sum:
        (result,), operands = op.results, [self[x] for x in op.operands]
        if op.name == "splat":
            return operands[0]
        dtype, are_integers = result.type.dtype, all(x.type.dtype in INTEGERS for x in (result, *op.operands))
        if not (are_integers and (exact := _without_wrapping(op, operands))):
            key = op.name, *operands, *(x.type.dtype for x in op.operands), *op.attrs.items()
            return Sum.of(self._unknowns.setdefault(key, Unknown(result.bounds.multiple, operands)))
        if dtype.itemsize == 8 or result.is_bounded:
            return exact
        # A type's range starts at a multiple of the group, so the numbers of an aligned one wrap together.
        multiple = min(exact.multiple, self.group)
        first = exact._replace(constant=exact.constant - exact.constant % multiple)
        wrapped = self._unknowns.setdefault((first, dtype), Unknown(multiple, [first], first))
        return Sum.of(wrapped)._replace(constant=exact.constant % multiple)


def _without_wrapping(op: Op, operands: list[Sum]) -> Sum | None:
    match op.name, operands:
        case "cast" | "bitcast", [a]:
            return a
        case "add" | "sub", [a, b]:
            return a.plus(b, 1 if op.name == "add" else -1)
        case "mul", [a, b] if not (a.terms and b.terms):
            return Sum().plus(a, b.constant) if a.terms else Sum().plus(b, a.constant)
        case "shl", [a, b] if not b.terms:
            return Sum().plus(a, 2 ** (b.constant % bit_width(op.a.type.dtype)))
        case "or", [a, b] if not b.terms and b.constant < min(a.multiple, power_of_two_dividing(a.constant)):
            return a.plus(b)
    return None
