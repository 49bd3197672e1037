"""Python's operators on IR values, so that a formula reads as one, whether it is emitted or computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from warpsimd.ir.dtypes import DType, bit_width, unsigned
from warpsimd.ir.nodes import Constant, Value


@dataclass(frozen=True)
class Emitter:
    """Takes the ops of a formula. `emit` has the signature of `Builder.emit`."""

    emit: Callable[..., Value]
    # Given a mask and two callbacks, it runs the first, or may run the second if no element is true.
    if_any: Callable[[Value, Callable[[], Value], Callable[[], Value]], Value] = lambda _, then, __: then()


def _binary(name: str, is_reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    def operator(self: Term, other: Term | float) -> Term:
        return self.apply(name, other, self) if is_reflected else self.apply(name, self, other)

    return operator


@dataclass(frozen=True, eq=False)
class Term:
    """A value in a formula. A Python number takes the type of the term that it meets."""

    value: Value
    emitter: Emitter

    @property
    def dtype(self) -> DType:
        return self.value.type.dtype

    @property
    def sign_bit(self) -> int:
        return 1 << (bit_width(self.dtype) - 1)

    def constant(self, number: Any, dtype: DType | None = None) -> Term:
        return Term(Constant.scalar(number, dtype or self.dtype), self.emitter)

    def apply(self, name: str, *operands: Term | float, **attrs: Any) -> Term:
        values = [(x if isinstance(x, Term) else self.constant(x)).value for x in operands]
        return Term(self.emitter.emit(name, *values, **attrs), self.emitter)

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("add", "sub", "mul", "div"))
    __radd__, __rsub__, __rtruediv__ = _binary("add", True), _binary("sub", True), _binary("div", True)
    minimum, maximum, mul_hi = map(_binary, ("min", "max", "mul_hi"))
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_binary, ("and", "or", "xor", "shl", "shr"))
    __lt__, __gt__, __ge__, equals = _binary("lt"), _binary("lt", True), _binary("le", True), _binary("eq")

    def __invert__(self) -> Term:
        return self.apply("not", self)

    def mul_add(self, factor: Term | float, addend: Term | float) -> Term:
        return self.apply("fma", self, factor, addend)

    def polynomial(self, terms: Sequence[float]) -> Term:
        """Evaluates a polynomial by Horner's rule. `terms` starts with the constant coefficient."""
        total = self.constant(terms[-1])
        for term in reversed(terms[:-1]):
            total = total.mul_add(self, term)
        return total

    def sqrt(self) -> Term:
        return self.apply("sqrt", self)

    def trunc(self) -> Term:
        return self.apply("trunc", self)

    def at_most(self, limit: float) -> Term:
        return (self > limit).select(limit, self)  # Unlike `minimum`, this keeps NaN.

    def at_least(self, limit: float) -> Term:
        return (self < limit).select(limit, self)

    def cast(self, dtype: DType) -> Term:
        return self.apply("cast", self, dtype=dtype)

    def to_bits(self) -> Term:
        return self.apply("bitcast", self, dtype=unsigned(self.dtype))

    def with_bits(self, bits: Term) -> Term:
        """Reinterprets unsigned integers as this term's type."""
        return self.apply("bitcast", bits, dtype=self.dtype)

    def __neg__(self) -> Term:
        """Negates a float, but perhaps not a NaN. The GPU folds this into the op that uses it."""
        return self * -1

    def flip_sign(self) -> Term:
        return self.with_bits(self.to_bits() ^ self.sign_bit)

    def abs(self) -> Term:
        return self.with_bits(self.to_bits() & (self.sign_bit - 1))

    def copysign(self, sign: Term) -> Term:
        return self.with_bits(self.abs().to_bits() | (sign.to_bits() & self.sign_bit))

    def times_sign(self, sign: Term) -> Term:
        """Flips the sign where the sign bit of `sign` is set."""
        return self.with_bits(self.to_bits() ^ (sign.to_bits() & self.sign_bit))

    def select(self, if_true: Term | float, if_false: Term | float) -> Term:
        typed = if_true if isinstance(if_true, Term) else if_false
        assert isinstance(typed, Term)
        return typed.apply("select", self, if_true, if_false)

    def if_any(self, compute: Callable[[], Term], usual: Term) -> Term:
        """Returns `compute()`, which must equal `usual` where this mask is false, and so may be skipped."""
        chosen = self.emitter.if_any(self.value, lambda: compute().value, lambda: usual.value)
        return Term(chosen, self.emitter)

    def select_lazily(self, compute: Callable[[], Term], usual: Term) -> Term:
        """Returns `self.select(compute(), usual)`, but may skip `compute` if no element needs it."""
        return self.if_any(lambda: self.select(compute(), usual), usual)
