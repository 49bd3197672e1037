"""The two families of elementwise operations, which scalars and vectors share: on numbers and on bools."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import unsigned
from warpsimd.ir.nodes import Type
from warpsimd.language.arithmetic import compare, element_dtype
from warpsimd.language.equality import unequal
from warpsimd.language.float_methods import FloatMethods
from warpsimd.language.integer_methods import IntegerMethods
from warpsimd.language.operands import Operand, adapt, is_operand, lanewise, typed_value, unify, wrap
from warpsimd.language.static_types import BoolLike, T_co, Truth_co
from warpsimd.language.tracing import apply, current
from warpsimd.language.type_names import BOOL_TYPE


class Numeric(IntegerMethods[T_co, Truth_co], FloatMethods[T_co, Truth_co]):
    """A typed scalar or a vector of numbers. A method that is not meant for its type is a `CompileError`."""


def from_bits(bits: Any, type: Type) -> Any:
    """Reinterprets unsigned integers as a value of `type`, which must have the same size and shape."""
    wanted = type.with_dtype(unsigned(type.dtype))
    value = adapt(bits, wanted.dtype)
    if value.type != wanted:
        raise CompileError(f"from_bits takes {wanted}, not {value.type}")
    return wrap(apply("bitcast", value, dtype=type.dtype))


def _refuse_arithmetic(*_: Any) -> NoReturn:
    """Raises, since masks and bools have no arithmetic and no order. `.cast(T)` gives 0 or 1."""
    raise CompileError("masks and bools have no arithmetic and no order: .cast(T) gives 0 or 1")


class Logical(Operand):
    """A mask or a scalar bool. It combines with masks, as `Simd` do, and with bools, never numbers."""

    @property
    def dtype(self) -> np.dtype[np.bool_]:
        """NumPy's bool dtype, which here also equals `torch.bool`."""
        return BOOL_TYPE

    def __and__(self, other: Self | BoolLike) -> Self:
        """Gives true in the lanes where both are."""
        return lanewise("and", self, other)

    def __or__(self, other: Self | BoolLike) -> Self:
        """Gives true in the lanes where either is."""
        return lanewise("or", self, other)

    def __xor__(self, other: Self | BoolLike) -> Self:
        """Gives true in the lanes where exactly one is."""
        return lanewise("xor", self, other)

    def __rand__(self, other: BoolLike) -> Self:
        """Returns `other & self`. `other` must be a bool, not a number."""
        return lanewise("and", other, self)

    def __ror__(self, other: BoolLike) -> Self:
        """Returns `other | self`. `other` must be a bool, not a number."""
        return lanewise("or", other, self)

    def __rxor__(self, other: BoolLike) -> Self:
        """Returns `other ^ self`. `other` must be a bool, not a number."""
        return lanewise("xor", other, self)

    def __invert__(self) -> Self:
        """Negates each lane."""
        return lanewise("not", self)

    def simd_eq(self, other: Self | BoolLike) -> Self:
        """Gives true in the lanes where both have the same truth value."""
        return compare("eq", self, other)

    def simd_ne(self, other: Self | BoolLike) -> Self:
        """Gives true in the lanes where the two truth values differ."""
        return compare("ne", self, other)

    def __eq__(self, other: Self | BoolLike) -> Self:  # type: ignore[override]
        """Works like `simd_eq`, except that an unrelated object, such as None or a string, is unequal."""
        return compare("eq", self, other) if is_operand(other) else unequal(self, other)

    def __ne__(self, other: Self | BoolLike) -> Self:  # type: ignore[override]
        """Works like `simd_ne`, except that an unrelated object, such as None or a string, is unequal."""
        return compare("ne", self, other) if is_operand(other) else unequal(self, other)

    if not TYPE_CHECKING:  # These only raise. A checker that saw them would accept the mistakes.
        __lt__ = __le__ = __gt__ = __ge__ = __neg__ = _refuse_arithmetic
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse_arithmetic

    def select(self, if_true: Any, if_false: Any) -> Operand:
        """Takes `if_true` in the lanes that are true, and `if_false` in the others.

        The two are vectors, masks or scalars of one element type. A Python number takes the type of the
        other, and two of them give i64 or f64. Both have already been evaluated, so a fault in the one that
        is not chosen still counts.
        """
        if (context := current()) and context.elements and not any(map(typed_value, (if_true, if_false))):
            context.elements.has_widened = True
        return wrap(apply("select", self._value, *unify(if_true, if_false)))

    def cast(self, T: object) -> Numeric:
        """Converts to the element type `T`, with 1 for true and 0 for false."""
        return wrap(apply("cast", self._value, dtype=element_dtype(T)))
