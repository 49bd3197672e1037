"""The methods of `Simd` that reduce and scan."""

# The first overload that matches wins, so a later one may be more general.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, Self, overload

import numpy as np

from warpsimd.ir.dtypes import F32, FLOATS, HALVES, I32, INTEGERS
from warpsimd.ir.nodes import Type
from warpsimd.ir.semantics.folds import identity
from warpsimd.language.folding import Lines, reduce_fields, scan_fields
from warpsimd.language.grid import warp_in_block
from warpsimd.language.lanewise import Numeric
from warpsimd.language.operands import class_of
from warpsimd.language.scalars import i32, i64
from warpsimd.language.static_types import N, T_co
from warpsimd.language.untyped import untyped

if TYPE_CHECKING:
    from warpsimd.language.simd import Mask, Simd  # noqa: F401  (a string in a base class names Mask)


def _reduce(x: Any, op: str, lines: Lines) -> Any:
    wide = x.cast(F32) if x._dtype in HALVES else x
    return reduce_fields(op, [wide], [wide.dtype(identity(op, wide._dtype))], lines)[0].cast(x._dtype)


_NOT_FOUND = 2**30  # This is a power of two that is larger than any index.


def _index_of_extreme(
    x: Any, op: str, axis: int | None, keepdims: bool, group: int | None, block: bool
) -> Any:
    lines = Lines.of(x._type, axis, keepdims, group, block)
    if lines.columns and not lines.repeats:
        extreme = _reduce(x, op, Lines.of(x._type, axis, True, None, False))
        index = class_of(Type(I32, lines.length)).iota().reshape((1, -1) if lines.axis else (-1, 1))
    else:
        extreme = _reduce(x, op, lines if lines.repeats else lines._replace(shape=()))
        index = x._lane_ids() % lines.length if lines.columns else x._lane_ids()
        index += i32(warp_in_block() * lines.length) if block else 0
    # If every element is NaN, none equals the extreme, and the mask turns _NOT_FOUND into 0.
    first = _reduce((x == extreme).select(index, _NOT_FOUND), "min", lines) & (_NOT_FOUND - 1)
    return first if lines.shape else untyped(i64(first))


_FIRST_OF_EXCLUSIVE_FLOAT_SCAN = {"add": 0, "min": np.inf, "max": -np.inf}


def _scan(x: Any, op: str, exclusive: bool, lines: Lines) -> Any:
    wide = x.cast(F32) if x._dtype in HALVES else x
    first = _FIRST_OF_EXCLUSIVE_FLOAT_SCAN[op] if wide._dtype in FLOATS else identity(op, wide._dtype)
    return scan_fields(op, [wide], [wide.dtype(first)], lines, exclusive)[0].cast(x._dtype)


class Reductions(Numeric[T_co, "Mask[N]"], Generic[T_co, N]):
    """The reductions and scans of `Simd`."""

    @overload
    def reduce_sum(self, *, axis: None = None, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_sum(self, *, group: int, block: bool = False) -> Self: ...
    @overload
    def reduce_sum(
        self, axis: int | None = None, *, keepdims: bool = False, block: bool = False
    ) -> Simd[T_co, Any]: ...
    def reduce_sum(
        self,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        group: int | None = None,
        block: bool = False,
    ) -> T_co | Simd[Any, Any] | Self:
        """Adds up the elements in their own type, so integers wrap. f16 and bf16 accumulate in f32.

        The order is the same on every backend: the vector is padded to a power of two, and its two halves
        are added until one element is left.

        With `axis`, each line of a value with two axes is added in that order, and the result is a vector.
        `keepdims=True` leaves the axes that were added up in its shape, with a size of 1.

        With `group=g`, which must divide N, the result is a vector in which each lane has the sum of its own
        g consecutive lanes. With `block=True`, the totals of the block's warps are then added in the same
        way, and all of those warps must call it. Only one of `axis`, `group` and `block` can be given.
        """
        return _reduce(self, "add", Lines.of(self._value.type, axis, keepdims, group, block))

    @overload
    def reduce_product(self, *, axis: None = None, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_product(self, *, group: int, block: bool = False) -> Self: ...
    @overload
    def reduce_product(
        self, axis: int | None = None, *, keepdims: bool = False, block: bool = False
    ) -> Simd[T_co, Any]: ...
    def reduce_product(
        self,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        group: int | None = None,
        block: bool = False,
    ) -> T_co | Simd[Any, Any] | Self:
        """Multiplies the elements in their own type, so integers wrap. f16 and bf16 accumulate in f32.

        The order of the steps and the keywords are as for `reduce_sum`.
        """
        return _reduce(self, "mul", Lines.of(self._value.type, axis, keepdims, group, block))

    @overload
    def reduce_min(self, *, axis: None = None, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_min(self, *, group: int, block: bool = False) -> Self: ...
    @overload
    def reduce_min(
        self, axis: int | None = None, *, keepdims: bool = False, block: bool = False
    ) -> Simd[T_co, Any]: ...
    def reduce_min(
        self,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        group: int | None = None,
        block: bool = False,
    ) -> T_co | Simd[Any, Any] | Self:
        """Returns the least element. NaN is skipped unless all are NaN, and -0.0 is below +0.0.

        The keywords are as for `reduce_sum`.
        """
        return _reduce(self, "min", Lines.of(self._value.type, axis, keepdims, group, block))

    @overload
    def reduce_max(self, *, axis: None = None, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_max(self, *, group: int, block: bool = False) -> Self: ...
    @overload
    def reduce_max(
        self, axis: int | None = None, *, keepdims: bool = False, block: bool = False
    ) -> Simd[T_co, Any]: ...
    def reduce_max(
        self,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        group: int | None = None,
        block: bool = False,
    ) -> T_co | Simd[Any, Any] | Self:
        """Returns the greatest element. NaN is skipped unless all are NaN, and -0.0 is below +0.0.

        The keywords are as for `reduce_sum`.
        """
        return _reduce(self, "max", Lines.of(self._value.type, axis, keepdims, group, block))

    @overload
    def reduce_and(self, *, axis: None = None, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_and(self, *, group: int, block: bool = False) -> Self: ...
    @overload
    def reduce_and(
        self, axis: int | None = None, *, keepdims: bool = False, block: bool = False
    ) -> Simd[T_co, Any]: ...
    def reduce_and(
        self,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        group: int | None = None,
        block: bool = False,
    ) -> T_co | Simd[Any, Any] | Self:
        """Returns the bitwise AND of integer elements. The keywords are as for `reduce_sum`."""
        self._require_dtype(INTEGERS, "reduce_and()", "integers")
        return _reduce(self, "and", Lines.of(self._value.type, axis, keepdims, group, block))

    @overload
    def reduce_or(self, *, axis: None = None, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_or(self, *, group: int, block: bool = False) -> Self: ...
    @overload
    def reduce_or(
        self, axis: int | None = None, *, keepdims: bool = False, block: bool = False
    ) -> Simd[T_co, Any]: ...
    def reduce_or(
        self,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        group: int | None = None,
        block: bool = False,
    ) -> T_co | Simd[Any, Any] | Self:
        """Returns the bitwise OR of integer elements. The keywords are as for `reduce_sum`."""
        self._require_dtype(INTEGERS, "reduce_or()", "integers")
        return _reduce(self, "or", Lines.of(self._value.type, axis, keepdims, group, block))

    @overload
    def reduce_xor(self, *, axis: None = None, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_xor(self, *, group: int, block: bool = False) -> Self: ...
    @overload
    def reduce_xor(
        self, axis: int | None = None, *, keepdims: bool = False, block: bool = False
    ) -> Simd[T_co, Any]: ...
    def reduce_xor(
        self,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        group: int | None = None,
        block: bool = False,
    ) -> T_co | Simd[Any, Any] | Self:
        """Returns the bitwise XOR of integer elements. The keywords are as for `reduce_sum`."""
        self._require_dtype(INTEGERS, "reduce_xor()", "integers")
        return _reduce(self, "xor", Lines.of(self._value.type, axis, keepdims, group, block))

    @overload
    def reduce_argmin(self, *, axis: None = None, group: None = None, block: bool = False) -> int: ...
    @overload
    def reduce_argmin(self, *, group: int, block: bool = False) -> Simd[i32, N]: ...
    @overload
    def reduce_argmin(
        self, axis: int | None = None, *, keepdims: bool = False, block: bool = False
    ) -> Simd[i32, Any]: ...
    def reduce_argmin(
        self,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        group: int | None = None,
        block: bool = False,
    ) -> int | Simd[Any, Any] | Self:
        """Returns the lowest index of the least element. NaN is skipped, and if all are NaN it is 0.

        The two zeros are equal here. With `group=g`, each lane gets an index counted from the start of its
        own g consecutive lanes. With `block=True`, the index is `warp_in_block * N + lane`.
        With two axes, it counts along `axis`, or with none in row-major order.
        """
        return _index_of_extreme(self, "min", axis, keepdims, group, block)

    @overload
    def reduce_argmax(self, *, axis: None = None, group: None = None, block: bool = False) -> int: ...
    @overload
    def reduce_argmax(self, *, group: int, block: bool = False) -> Simd[i32, N]: ...
    @overload
    def reduce_argmax(
        self, axis: int | None = None, *, keepdims: bool = False, block: bool = False
    ) -> Simd[i32, Any]: ...
    def reduce_argmax(
        self,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        group: int | None = None,
        block: bool = False,
    ) -> int | Simd[Any, Any] | Self:
        """Returns the lowest index of the greatest element. NaN is skipped, and if all are NaN it is 0.

        The two zeros are equal here. With `group=g`, each lane gets an index counted from the start of its
        own g consecutive lanes. With `block=True`, the index is `warp_in_block * N + lane`.
        With two axes, it counts along `axis`, or with none in row-major order.
        """
        return _index_of_extreme(self, "max", axis, keepdims, group, block)

    def scan_sum(
        self,
        axis: int | None = None,
        *,
        exclusive: bool = False,
        group: int | None = None,
        block: bool = False,
    ) -> Self:
        """Returns the running sums, or prefix sums. Integers wrap, and f16 and bf16 accumulate in f32.

        The order is the same on every backend: each half is scanned, and then the left half's last element
        is added to all of the right half.

        `exclusive=True` leaves each element out of its own sum, so the first is 0. With `group=g`, which
        must divide N, the scan restarts every g lanes. With `block=True` it runs on through the warps of the
        block, all of which must call it. A value with two axes is scanned along `axis`, or with none in
        row-major order, and keeps its shape. Only one of `axis`, `group` and `block` can be given.
        """
        return _scan(self, "add", exclusive, Lines.of(self._value.type, axis, False, group, block))

    def scan_min(
        self,
        axis: int | None = None,
        *,
        exclusive: bool = False,
        group: int | None = None,
        block: bool = False,
    ) -> Self:
        """Returns the running minimum. NaN is skipped unless all elements so far are NaN.

        An exclusive scan starts with infinity, or with the greatest integer. The keywords are as for
        `scan_sum`.
        """
        return _scan(self, "min", exclusive, Lines.of(self._value.type, axis, False, group, block))

    def scan_max(
        self,
        axis: int | None = None,
        *,
        exclusive: bool = False,
        group: int | None = None,
        block: bool = False,
    ) -> Self:
        """Returns the running maximum. NaN is skipped unless all elements so far are NaN.

        An exclusive scan starts with -infinity, or with the least integer. The keywords are as for
        `scan_sum`.
        """
        return _scan(self, "max", exclusive, Lines.of(self._value.type, axis, False, group, block))
