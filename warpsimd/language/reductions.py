"""The reductions and scans that users call: `ws.reduce`, `ws.scan`, and the methods of `Simd`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import F32, FLOATS, HALVES, I32, INTEGERS
from warpsimd.ir.nodes import Type
from warpsimd.ir.semantics.folds import identity as identity_of
from warpsimd.language.access import is_vector
from warpsimd.language.blocks import across_block
from warpsimd.language.folding import Combine, Fields, butterfly_reduce, sklansky_scan, split_into_groups
from warpsimd.language.grid import warp_in_block
from warpsimd.language.lanewise import Numeric
from warpsimd.language.operands import class_of, lanewise, wrap
from warpsimd.language.scalars import Bool, i32, i64
from warpsimd.language.static_types import BoolLike, ElementT, MaskT, N, ScalarLike, T_co, VectorT
from warpsimd.language.tracing import apply, with_control_flow
from warpsimd.language.untyped import untyped

if TYPE_CHECKING:
    from warpsimd.language.simd import Mask, Simd

TupleT = TypeVar("TupleT", bound=tuple[Any, ...])


def _as_fields(
    function: Callable[[Any, Any], Any], values: Any, identity: Any
) -> tuple[Combine, Fields, Fields]:
    """Checks the arguments of `reduce` or `scan`, and treats a single vector as a tuple of one."""
    if not callable(function):
        raise CompileError("a reduction or a scan takes a function first, then the values and the identity")
    is_tuple = isinstance(values, tuple | list)
    fields, identities = (values, identity) if is_tuple else ([values], [identity])
    if not (fields and all(is_vector(x) and len(x) == len(fields[0]) for x in fields)):
        raise CompileError(
            "a reduction or a scan takes a vector, or a tuple of vectors and masks of one width"
        )
    if not isinstance(identities, tuple | list) or len(identities) != len(fields):
        raise CompileError(
            f"the identity must be a tuple of {len(fields)} scalars, one for each of the values"
        )

    def combine(a: Fields, b: Fields) -> Fields:
        call = with_control_flow(function)
        result = call(tuple(a), tuple(b)) if is_tuple else [call(*a, *b)]
        if not isinstance(result, tuple | list) or [*map(type, result)] != [*map(type, a)]:
            wanted = ", ".join(type(x).__name__ for x in a)
            raise CompileError(
                f"the function of a reduction or a scan must return what it is given: {wanted}"
            )
        return result

    typed_identities = [wrap(x._as_element(number)) for x, number in zip(fields, identities, strict=True)]
    return combine, fields, typed_identities


def _shaped_like(values: Any, fields: Fields) -> Any:
    return tuple(fields) if isinstance(values, tuple | list) else fields[0]


@overload
def reduce(
    fn: Callable[[Simd[ElementT, N], Simd[ElementT, N]], Simd],
    values: Simd[ElementT, N],
    identity: ScalarLike,
    *,
    group: None = None,
    block: bool = False,
) -> ElementT: ...
@overload
def reduce(
    fn: Callable[[MaskT, MaskT], Mask],
    values: MaskT,
    identity: BoolLike,
    *,
    group: None = None,
    block: bool = False,
) -> Bool: ...
@overload
def reduce(
    fn: Callable[[VectorT, VectorT], VectorT],
    values: VectorT,
    identity: ScalarLike | BoolLike,
    *,
    group: int,
    block: bool = False,
) -> VectorT: ...
@overload
def reduce(
    fn: Callable[[Any, Any], Sequence[Simd | Mask]],
    values: Sequence[Simd | Mask],
    identity: Sequence[ScalarLike | BoolLike],
    *,
    group: int | None = None,
    block: bool = False,
) -> tuple[Any, ...]: ...
def reduce(
    fn: Callable[[Any, Any], Any],
    values: Any,
    identity: Any,
    *,
    group: int | None = None,
    block: bool = False,
) -> object:
    """Reduces a vector to a scalar with an elementwise `fn(low, high)`, which should commute.

    The vector is padded with `identity` to a power of two, and its two halves are combined until one element
    is left. `fn` may be given pairs whose result is not used. If `values` is a tuple of vectors and masks of
    one width, then `identity`, the arguments and result of `fn`, and the result are tuples too.

    `group` and `block` are as for `Simd.reduce_sum`.
    """
    combine, fields, identities = _as_fields(fn, values, identity)
    split_into_groups(len(fields[0]), group, block)  # This call only checks the arguments.
    fields = butterfly_reduce(combine, fields, identities, group)
    if block:
        fields = butterfly_reduce(combine, across_block([x[0] for x in fields]), identities, None)
    return _shaped_like(values, fields if group else [x[0] for x in fields])


@overload
def scan(
    fn: Callable[[VectorT, VectorT], VectorT],
    values: VectorT,
    identity: ScalarLike | BoolLike,
    *,
    exclusive: bool = False,
    group: int | None = None,
    block: bool = False,
) -> VectorT: ...
@overload
def scan(
    fn: Callable[[Any, Any], Sequence[Simd | Mask]],
    values: TupleT,
    identity: Sequence[ScalarLike | BoolLike],
    *,
    exclusive: bool = False,
    group: int | None = None,
    block: bool = False,
) -> TupleT: ...
@overload
def scan(
    fn: Callable[[Any, Any], Sequence[Simd | Mask]],
    values: Sequence[VectorT],
    identity: Sequence[ScalarLike | BoolLike],
    *,
    exclusive: bool = False,
    group: int | None = None,
    block: bool = False,
) -> tuple[VectorT, ...]: ...
def scan(
    fn: Callable[[Any, Any], Any],
    values: Any,
    identity: Any,
    *,
    exclusive: bool = False,
    group: int | None = None,
    block: bool = False,
) -> object:
    """Returns the running result of an associative, elementwise `fn(earlier, later)`, which need not commute.

    `fn` may be given pairs whose result is not used. If `values` is a tuple of vectors and masks of one
    width, then `identity`, the arguments and result of `fn`, and the result are tuples too.

    The order of the steps and the keywords are as for `Simd.scan_sum`. An exclusive scan starts with
    `identity`.
    """
    return _shaped_like(values, sklansky_scan(*_as_fields(fn, values, identity), group, block, exclusive))


def _combine_with_op(op: str) -> Combine:
    return lambda a, b: [lanewise(op, *a, *b)]


def _reduce(x: Any, op: str, group: int | None, block: bool) -> Any:
    if x._dtype in HALVES:
        return _reduce(x.cast(F32), op, group, block).cast(x._dtype)
    group_size = split_into_groups(len(x), group, block)[0]
    if group_size < len(x):
        identity = identity_of(op, x._dtype)
        return butterfly_reduce(_combine_with_op(op), [x], [identity], group, commutes=True)[0]
    total = wrap(apply("reduce", x._value, x._as_element(identity_of(op, x._dtype)), fold=op))
    if block:
        return _reduce(across_block([total])[0], op, None, False)
    return type(x).splat(total) if group else total


_NOT_FOUND = 2**30  # This is a power of two that is larger than any index.


def _index_of_extreme(x: Any, op: str, group: int | None, block: bool) -> Any:
    size = split_into_groups(len(x), group, block)[0]
    rank = class_of(Type(I32, len(x))).iota() % size
    index = rank + (i32(warp_in_block() * size) if block else 0)
    candidates = (x == _reduce(x, op, group, block)).select(index, _NOT_FOUND)
    # If every element is NaN, none equals the extreme, and the mask turns _NOT_FOUND into 0.
    first = _reduce(candidates, "min", group, block) & (_NOT_FOUND - 1)
    return first if group else untyped(i64(first))


_FIRST_OF_EXCLUSIVE_FLOAT_SCAN = {"add": 0, "min": np.inf, "max": -np.inf}


def _scan(x: Any, op: str, exclusive: bool, group: int | None, block: bool) -> Any:
    wide = x.cast(F32) if x._dtype in HALVES else x
    first = _FIRST_OF_EXCLUSIVE_FLOAT_SCAN[op] if wide._dtype in FLOATS else identity_of(op, wide._dtype)
    return sklansky_scan(_combine_with_op(op), [wide], [first], group, block, exclusive)[0].cast(x._dtype)


class Reductions(Numeric[T_co, "Mask[N]"], Generic[T_co, N]):
    """The reductions and scans of `Simd`."""

    @overload
    def reduce_sum(self, *, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_sum(self, *, group: int, block: bool = False) -> Self: ...
    def reduce_sum(self, *, group: int | None = None, block: bool = False) -> T_co | Self:
        """Adds up the elements in their own type, so integers wrap. f16 and bf16 accumulate in f32.

        The order is the same on every backend: the vector is padded to a power of two, and its two halves
        are added until one element is left.

        With `group=g`, which must divide N, the result is a vector in which each lane has the sum of its own
        g consecutive lanes. With `block=True`, the totals of the block's warps are then added in the same
        way, and all of those warps must call it. The two cannot be combined.
        """
        return _reduce(self, "add", group, block)

    @overload
    def reduce_product(self, *, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_product(self, *, group: int, block: bool = False) -> Self: ...
    def reduce_product(self, *, group: int | None = None, block: bool = False) -> T_co | Self:
        """Multiplies the elements in their own type, so integers wrap. f16 and bf16 accumulate in f32.

        The order of the steps, `group` and `block` are as for `reduce_sum`.
        """
        return _reduce(self, "mul", group, block)

    @overload
    def reduce_min(self, *, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_min(self, *, group: int, block: bool = False) -> Self: ...
    def reduce_min(self, *, group: int | None = None, block: bool = False) -> T_co | Self:
        """Returns the least element. NaN is skipped unless all are NaN, and -0.0 is below +0.0.

        `group` and `block` are as for `reduce_sum`.
        """
        return _reduce(self, "min", group, block)

    @overload
    def reduce_max(self, *, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_max(self, *, group: int, block: bool = False) -> Self: ...
    def reduce_max(self, *, group: int | None = None, block: bool = False) -> T_co | Self:
        """Returns the greatest element. NaN is skipped unless all are NaN, and -0.0 is below +0.0.

        `group` and `block` are as for `reduce_sum`.
        """
        return _reduce(self, "max", group, block)

    @overload
    def reduce_and(self, *, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_and(self, *, group: int, block: bool = False) -> Self: ...
    def reduce_and(self, *, group: int | None = None, block: bool = False) -> T_co | Self:
        """Returns the bitwise AND of integer elements. `group` and `block` are as for `reduce_sum`."""
        self._require_dtype(INTEGERS, "reduce_and()", "integers")
        return _reduce(self, "and", group, block)

    @overload
    def reduce_or(self, *, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_or(self, *, group: int, block: bool = False) -> Self: ...
    def reduce_or(self, *, group: int | None = None, block: bool = False) -> T_co | Self:
        """Returns the bitwise OR of integer elements. `group` and `block` are as for `reduce_sum`."""
        self._require_dtype(INTEGERS, "reduce_or()", "integers")
        return _reduce(self, "or", group, block)

    @overload
    def reduce_xor(self, *, group: None = None, block: bool = False) -> T_co: ...
    @overload
    def reduce_xor(self, *, group: int, block: bool = False) -> Self: ...
    def reduce_xor(self, *, group: int | None = None, block: bool = False) -> T_co | Self:
        """Returns the bitwise XOR of integer elements. `group` and `block` are as for `reduce_sum`."""
        self._require_dtype(INTEGERS, "reduce_xor()", "integers")
        return _reduce(self, "xor", group, block)

    @overload
    def reduce_argmin(self, *, group: None = None, block: bool = False) -> int: ...
    @overload
    def reduce_argmin(self, *, group: int, block: bool = False) -> Simd[i32, N]: ...
    def reduce_argmin(self, *, group: int | None = None, block: bool = False) -> int | Simd[i32, N]:
        """Returns the lowest index of the least element. NaN is skipped, and if all are NaN it is 0.

        The two zeros are equal here. With `group=g`, each lane gets an index counted from the start of its
        own g consecutive lanes. With `block=True`, the index is `warp_in_block * N + lane`.
        """
        return _index_of_extreme(self, "min", group, block)

    @overload
    def reduce_argmax(self, *, group: None = None, block: bool = False) -> int: ...
    @overload
    def reduce_argmax(self, *, group: int, block: bool = False) -> Simd[i32, N]: ...
    def reduce_argmax(self, *, group: int | None = None, block: bool = False) -> int | Simd[i32, N]:
        """Returns the lowest index of the greatest element. NaN is skipped, and if all are NaN it is 0.

        The two zeros are equal here. With `group=g`, each lane gets an index counted from the start of its
        own g consecutive lanes. With `block=True`, the index is `warp_in_block * N + lane`.
        """
        return _index_of_extreme(self, "max", group, block)

    def scan_sum(self, *, exclusive: bool = False, group: int | None = None, block: bool = False) -> Self:
        """Returns the running sums, or prefix sums. Integers wrap, and f16 and bf16 accumulate in f32.

        The order is the same on every backend: each half is scanned, and then the left half's last element
        is added to all of the right half.

        `exclusive=True` leaves each element out of its own sum, so the first is 0. With `group=g`, which
        must divide N, the scan restarts every g lanes. With `block=True` it runs on through the warps of the
        block, all of which must call it. Those two cannot be combined.
        """
        return _scan(self, "add", exclusive, group, block)

    def scan_min(self, *, exclusive: bool = False, group: int | None = None, block: bool = False) -> Self:
        """Returns the running minimum. NaN is skipped unless all elements so far are NaN.

        An exclusive scan starts with infinity, or with the greatest integer. The keywords are as for
        `scan_sum`.
        """
        return _scan(self, "min", exclusive, group, block)

    def scan_max(self, *, exclusive: bool = False, group: int | None = None, block: bool = False) -> Self:
        """Returns the running maximum. NaN is skipped unless all elements so far are NaN.

        An exclusive scan starts with -infinity, or with the least integer. The keywords are as for
        `scan_sum`.
        """
        return _scan(self, "max", exclusive, group, block)
