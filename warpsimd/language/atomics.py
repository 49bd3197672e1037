"""Atomic operations on the elements of a view."""

# The first overload that matches wins, so a later one may be more general.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, overload

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import FLOATS, NAMES
from warpsimd.language.access import IndexedElements, as_mask
from warpsimd.language.indices import is_vector
from warpsimd.language.operands import Operand, adapt, wrap
from warpsimd.language.static_types import (
    AnyScalar,
    BoolLike,
    ElementT,
    Indices,
    N,
    Predicate,
    ScalarIndices,
    ScalarLike,
    SimdT,
    ViewLike,
)
from warpsimd.language.tracing import current
from warpsimd.language.views import as_view

if TYPE_CHECKING:
    from warpsimd.language.scalars import Bool
    from warpsimd.language.simd import Mask, Simd

ORDERS = ("relaxed", "acquire", "release", "acq_rel", "seq_cst")
_ORDERS_OF = {"load": ("relaxed", "acquire", "seq_cst"), "store": ("relaxed", "release", "seq_cst")}


def _atomic(
    operation: str, source: Any, index: Any, operands: list[Any], mask: Any, order: str
) -> tuple[Any, Any]:
    """Returns the old values, and which lanes took part."""
    view, enabled = as_view(source), as_mask(mask)
    dtype, orders = view._element, _ORDERS_OF.get(operation, ORDERS)
    if dtype.itemsize < 4 or (dtype in FLOATS and operation in ("and", "or", "xor")):
        wanted = "integers" if dtype in FLOATS and dtype.itemsize >= 4 else "numbers"
        raise CompileError(
            f"atomic_{operation} takes {wanted} of 32 or 64 bits, but `{view._name}` holds {NAMES[dtype]}"
        )
    if order not in orders:
        raise CompileError(
            f"the order of atomic_{operation} is one of {', '.join(map(repr, orders))}, not {order!r}"
        )
    values = [wrap(adapt(operand, dtype)) for operand in operands]
    for value in values:
        view._require_type(value._value.type.dtype)
    if any(map(is_vector, index if isinstance(index, tuple) else [index])):
        enabled, offset = IndexedElements(view, index, enabled).at(0)
    else:
        element, valid = view._index(index, enabled)
        if element.ndim:
            raise CompileError(f"an atomic takes an index for each of the {view.ndim} axes of `{view._name}`")
        enabled, offset = enabled & valid, element._offset
    access = view._apply if operation == "load" else view._write
    (old,) = access("atomic", enabled, offset, *values, fold=operation, order=order)
    if (context := current()) and context.block:
        context.block.after_atomic((id(view._buffer), *(x._value.data.tobytes() for x in (offset, *values))))
    return old, enabled


class AtomicUpdate(Protocol):
    """The signature of `atomic_add` and the other updates. The result is a vector if any argument is one."""

    @overload
    def __call__(
        self, view: ViewLike, index: Indices, value: SimdT, mask: Predicate = None, order: str = "relaxed"
    ) -> SimdT: ...
    @overload
    def __call__(
        self,
        view: ViewLike,
        index: ScalarIndices,
        value: ScalarLike,
        mask: BoolLike | None = None,
        order: str = "relaxed",
    ) -> AnyScalar: ...
    @overload
    def __call__(
        self,
        view: ViewLike,
        index: Indices,
        value: ScalarLike,
        mask: Predicate = None,
        order: str = "relaxed",
    ) -> Simd: ...


def _typed_as_update(function: Callable[..., Any]) -> AtomicUpdate:
    return function


@_typed_as_update
def atomic_add(
    view: ViewLike, index: Indices, value: Simd | ScalarLike, mask: Predicate = None, order: str = "relaxed"
) -> Operand:
    """Atomically adds `value` to `view[index]`, and returns the old value. Elements have 32 or 64 bits.

    With scalars alone it happens once for the warp, and an index out of range is a fault. With any vector it
    happens once for each lane, duplicates included, in no set order. Lanes where `mask` is false, or whose
    vector index is negative or too large, do nothing and get 0.

    `order` is "relaxed", "acquire", "release", "acq_rel" or "seq_cst", as in C++, with the warp as the
    thread. Integers wrap. On the GPU, adding f32 to an array flushes subnormals to zero.
    """
    return _atomic("add", view, index, [value], mask, order)[0]


@_typed_as_update
def atomic_min(
    view: ViewLike, index: Indices, value: Simd | ScalarLike, mask: Predicate = None, order: str = "relaxed"
) -> Operand:
    """Atomically sets `view[index]` to `old.simd_min(value)`, and returns `old`.

    So NaN is ignored unless both are NaN. The rest is as for `atomic_add`.
    """
    return _atomic("min", view, index, [value], mask, order)[0]


@_typed_as_update
def atomic_max(
    view: ViewLike, index: Indices, value: Simd | ScalarLike, mask: Predicate = None, order: str = "relaxed"
) -> Operand:
    """Atomically sets `view[index]` to `old.simd_max(value)`, and returns `old`.

    So NaN is ignored unless both are NaN. The rest is as for `atomic_add`.
    """
    return _atomic("max", view, index, [value], mask, order)[0]


@_typed_as_update
def atomic_and(
    view: ViewLike, index: Indices, value: Simd | ScalarLike, mask: Predicate = None, order: str = "relaxed"
) -> Operand:
    """Atomically sets the integer `view[index]` to `old & value`, and returns `old`.

    The rest is as for `atomic_add`.
    """
    return _atomic("and", view, index, [value], mask, order)[0]


@_typed_as_update
def atomic_or(
    view: ViewLike, index: Indices, value: Simd | ScalarLike, mask: Predicate = None, order: str = "relaxed"
) -> Operand:
    """Atomically sets the integer `view[index]` to `old | value`, and returns `old`.

    The rest is as for `atomic_add`.
    """
    return _atomic("or", view, index, [value], mask, order)[0]


@_typed_as_update
def atomic_xor(
    view: ViewLike, index: Indices, value: Simd | ScalarLike, mask: Predicate = None, order: str = "relaxed"
) -> Operand:
    """Atomically sets the integer `view[index]` to `old ^ value`, and returns `old`.

    The rest is as for `atomic_add`.
    """
    return _atomic("xor", view, index, [value], mask, order)[0]


@_typed_as_update
def atomic_exchange(
    view: ViewLike, index: Indices, value: Simd | ScalarLike, mask: Predicate = None, order: str = "relaxed"
) -> Operand:
    """Atomically sets `view[index]` to `value`, and returns the old value.

    The rest is as for `atomic_add`.
    """
    return _atomic("exchange", view, index, [value], mask, order)[0]


@overload
def atomic_load(
    view: ViewLike, index: ScalarIndices, mask: BoolLike | None = None, order: str = "relaxed"
) -> AnyScalar: ...
@overload
def atomic_load(view: ViewLike, index: Indices, mask: Predicate = None, order: str = "relaxed") -> Simd: ...
def atomic_load(view: ViewLike, index: Indices, mask: Predicate = None, order: str = "relaxed") -> Operand:
    """Reads `view[index]` afresh from memory at each call, so a loop can wait for another warp's store.

    `order` is "relaxed", "acquire" or "seq_cst". The rest is as for `atomic_add`.
    """
    return _atomic("load", view, index, [0], mask, order)[0]


def atomic_store(
    view: ViewLike, index: Indices, value: Simd | ScalarLike, mask: Predicate = None, order: str = "relaxed"
) -> None:
    """Writes `value` to `view[index]`, where another warp may be waiting for it with `atomic_load`.

    `order` is "relaxed", "release" or "seq_cst". The rest is as for `atomic_add`.
    """
    _atomic("store", view, index, [value], mask, order)


@overload
def atomic_cas(
    view: ViewLike,
    index: Indices,
    expected: Simd | ScalarLike,
    value: Simd[ElementT, N],
    mask: Predicate = None,
    order: str = "relaxed",
) -> tuple[Simd[ElementT, N], Mask[N]]: ...
@overload
def atomic_cas(
    view: ViewLike,
    index: ScalarIndices,
    expected: ScalarLike,
    value: ScalarLike,
    mask: BoolLike | None = None,
    order: str = "relaxed",
) -> tuple[AnyScalar, Bool]: ...
@overload
def atomic_cas(
    view: ViewLike,
    index: Indices,
    expected: Simd | ScalarLike,
    value: ScalarLike,
    mask: Predicate = None,
    order: str = "relaxed",
) -> tuple[Simd, Mask]: ...
def atomic_cas(
    view: ViewLike,
    index: Indices,
    expected: Simd | ScalarLike,
    value: Simd | ScalarLike,
    mask: Predicate = None,
    order: str = "relaxed",
) -> tuple[Operand, Operand]:
    """Atomically stores `value` if `view[index]` has the bits of `expected`. Returns `(old, succeeded)`.

    Since bits are compared, the two zeros of a float differ, and a NaN matches an identical NaN. A lane that
    takes no part has not succeeded. The rest is as for `atomic_add`.
    """
    wanted = wrap(adapt(expected, as_view(view)._element))
    old, enabled = _atomic("cas", view, index, [value, wanted], mask, order)
    return old, enabled & (old.to_bits() == wanted.to_bits())
