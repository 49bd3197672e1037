"""Type variables and aliases for the signatures of the language.

Untyped scalars are annotated as the `bool`, `int` and `float` that they stand for.

Every name here also exists at run time, because `ws.jit(Simd.simd_max)` evaluates the annotations of that
method's parameters.
"""

from types import EllipsisType
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from warpsimd.language.scalar_signatures import EveryScalar
    from warpsimd.language.scalars import Bool, Scalar
    from warpsimd.language.simd import Mask, Simd
    from warpsimd.language.views import View

    # A scalar whose type is known only while tracing. Like Any, it fits every scalar type and every scalar
    # type fits it. Unlike Any, it has methods that an editor can offer and a checker can check.
    AnyScalar: TypeAlias = EveryScalar | Any

    # The defaults make a bare `Simd` or `Mask` fit every element type and width.
    T_co = TypeVar("T_co", covariant=True, default=AnyScalar)  # the element type of a vector
    N = TypeVar("N", default=Any)  # its width as a Literal, or its shape as a tuple of two
    Truth_co = TypeVar("Truth_co", covariant=True, default=Any)  # what comparing gives: Bool or Mask[N]
    Resized_co = TypeVar("Resized_co", covariant=True, default=Any)  # the same vector type in any shape

    ScalarLike: TypeAlias = Scalar | float | np.number[Any] | np.bool_
    BoolLike: TypeAlias = Bool | bool | np.bool_
    Predicate: TypeAlias = Mask | BoolLike | None  # the `mask=` of a memory access
    ViewLike: TypeAlias = View | np.ndarray[Any, Any]  # outside a kernel, NumPy arrays serve as views
    Indices: TypeAlias = Simd | SupportsIndex | tuple[Simd | SupportsIndex, ...]  # one for each axis
else:
    from typing import TypeVar  # This TypeVar takes a default only from Python 3.13 on.

    T_co, N = TypeVar("T_co", covariant=True), TypeVar("N")
    Truth_co, Resized_co = TypeVar("Truth_co", covariant=True), TypeVar("Resized_co", covariant=True)
    AnyScalar = ScalarLike = BoolLike = Predicate = ViewLike = Indices = Any

PlainNumber: TypeAlias = float | np.number[Any] | np.bool_
ScalarIndices: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...]
Subscript: TypeAlias = SupportsIndex | slice | EllipsisType | None  # It indexes one axis.
Offset: TypeAlias = SupportsIndex | tuple[SupportsIndex, SupportsIndex]  # the `at=` of a load or a store
Shape: TypeAlias = int | tuple[int, ...] | list[int]

ElementT = TypeVar("ElementT")
ScalarT = TypeVar("ScalarT", bound="Scalar")
SimdT = TypeVar("SimdT", bound="Simd")
MaskT = TypeVar("MaskT", bound="Mask")
VectorT = TypeVar("VectorT", bound="Simd | Mask")
