"""Typed scalars. Their classes are also the element types: `ws.f32(1.5)`, `Simd[ws.f32, 32]`."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeGuard, overload

from warpsimd.errors import CompileError
from warpsimd.ir import dtypes
from warpsimd.ir.dtypes import Data, DType
from warpsimd.ir.nodes import Type, Value
from warpsimd.language.lanewise import Logical, Numeric, from_bits
from warpsimd.language.operands import (
    SCALAR_CLASSES,
    Operand,
    Uniform,
    adapt,
    natural_dtype,
    typed_value,
    unify,
    wrap,
)
from warpsimd.language.static_types import BoolLike, ScalarLike
from warpsimd.language.tracing import apply, current
from warpsimd.language.type_names import hash_of_type, stands_for

if TYPE_CHECKING:
    from warpsimd.language.scalar_signatures import BoolMethods, ScalarMethods
else:
    BoolMethods, ScalarMethods = Logical, Numeric


class ElementType(type):
    """The metaclass of the scalar types. It lets them serve as NumPy dtypes, and equal their aliases."""

    _element: DType

    @property
    def dtype(cls) -> DType:
        """The NumPy dtype, which is how `np.dtype(ws.f32)` works."""
        return cls._element

    def __eq__(cls, other: object) -> bool:
        return cls is other or (hasattr(cls, "_element") and stands_for(other, cls._element))

    def __hash__(cls) -> int:
        return hash_of_type(cls._element, sys._getframe(1)) if hasattr(cls, "_element") else id(cls)

    def __repr__(cls) -> str:
        return cls.__name__


def _converted(number: Any, dtype: DType) -> Value:
    if (value := typed_value(number)) is None:
        truncates = natural_dtype(number) == dtypes.F64 and dtype in dtypes.INTEGERS
        value = adapt(number, dtypes.F64 if truncates else dtype)
    return apply("cast", value, dtype=dtype)


def _is_each_element(x: object) -> TypeGuard[Operand]:
    """Tells whether `x` is a vector in an elementwise function, where it stands for one number."""
    context = current()
    return bool(context and context.elements and isinstance(x, Operand) and x._value.type.width)


class Scalar(ScalarMethods, Uniform, metaclass=ElementType):
    """One typed number, the same in every lane of a warp. It has the elementwise methods of `Simd`."""

    _element: ClassVar[DType]
    __hash__ = Uniform.__hash__

    def __init_subclass__(cls, dtype: DType) -> None:
        """Registers the subclass as the scalar type of `dtype`."""
        cls._element = dtype
        SCALAR_CLASSES[dtype] = cls

    def __new__(cls, number: ScalarLike | BoolLike = 0) -> Self:
        """In an elementwise function it also converts each element, and so gives a vector."""
        if _is_each_element(number):
            return wrap(_converted(number, cls._element))
        return super().__new__(cls)

    def __init__(self, number: ScalarLike | BoolLike = 0) -> None:
        """Converts a number or a scalar as `cast` does, except that an untyped int must fit in the type."""
        self._value = _converted(number, self._element)
        if self._value.type.width:
            vector = unify(number)[0].type
            raise CompileError(f"{type(self)}() takes a scalar: convert {vector} with .cast({type(self)})")

    @classmethod
    def from_bits(cls, bits: ScalarLike) -> Self:
        """Reinterprets an unsigned integer of the same size as this type. It is the inverse of `to_bits`."""
        shape = bits._value.type.shape if _is_each_element(bits) else ()
        return from_bits(bits, Type.of(cls._element, shape))

    @overload
    def item(self: f8e4m3 | f8e5m2 | f16 | bf16 | f32 | f64) -> float: ...  # type: ignore[misc]
    @overload
    def item(self) -> int: ...
    def item(self) -> float:
        """Returns the value as a Python int or float. While tracing, a run-time value is an error."""
        return self._item()

    def _as_public_call(self, elements: Data) -> tuple[Callable[..., Self], tuple[type[Self]]]:
        # cloudpickle would store the bound method `self.from_bits` by value.
        bits = elements.view(dtypes.unsigned(self._element)).item()
        return operator.methodcaller("from_bits", bits), (type(self),)


class Bool(BoolMethods, Uniform):
    """One truth value, which is what comparing typed scalars gives. It has `select`, as a `Mask` does."""

    __hash__ = Uniform.__hash__

    def item(self) -> bool:
        """Returns the value as a Python bool. While tracing, a run-time value is an error."""
        return self._item()

    def _as_public_call(self, elements: Data) -> tuple[Callable[..., Any], tuple[u8, int]]:
        return operator.ne, (u8(elements.item()), 0)


SCALAR_CLASSES[dtypes.BOOL] = Bool


class i8(Scalar, dtype=dtypes.I8):
    """A signed integer of 8 bits. Arithmetic wraps."""

    _bits_type: u8


class i16(Scalar, dtype=dtypes.I16):
    """A signed integer of 16 bits. Arithmetic wraps."""

    _bits_type: u16


class i32(Scalar, dtype=dtypes.I32):
    """A signed integer of 32 bits. Arithmetic wraps."""

    _bits_type: u32


class i64(Scalar, dtype=dtypes.I64):
    """A signed integer of 64 bits. Arithmetic wraps."""

    _bits_type: u64


class u8(Scalar, dtype=dtypes.U8):
    """An unsigned integer of 8 bits. Arithmetic wraps."""

    _bits_type: u8


class u16(Scalar, dtype=dtypes.U16):
    """An unsigned integer of 16 bits. Arithmetic wraps."""

    _bits_type: u16


class u32(Scalar, dtype=dtypes.U32):
    """An unsigned integer of 32 bits. Arithmetic wraps."""

    _bits_type: u32


class u64(Scalar, dtype=dtypes.U64):
    """An unsigned integer of 64 bits. Arithmetic wraps."""

    _bits_type: u64


class f8e4m3(Scalar, dtype=dtypes.F8E4M3):
    """An 8-bit float with 3 bits of fraction, up to 448, and no infinity. It has casts, but no arithmetic."""

    _bits_type: u8


class f8e5m2(Scalar, dtype=dtypes.F8E5M2):
    """An 8-bit float with 2 bits of fraction, up to 57344. It has casts, but no arithmetic."""

    _bits_type: u8


class f16(Scalar, dtype=dtypes.F16):
    """An IEEE half-precision float, with 5 bits of exponent and 10 of fraction."""

    _bits_type: u16


class bf16(Scalar, dtype=dtypes.BF16):
    """A bfloat16, with f32's 8 bits of exponent and 7 bits of fraction."""

    _bits_type: u16


class f32(Scalar, dtype=dtypes.F32):
    """An IEEE single-precision float."""

    _bits_type: u32


class f64(Scalar, dtype=dtypes.F64):
    """An IEEE double-precision float."""

    _bits_type: u64
