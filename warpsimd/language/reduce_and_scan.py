"""`ws.reduce` and `ws.scan`, which fold with a user's function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from warpsimd.errors import CompileError
from warpsimd.language.folding import Lines, reduce_fields, scan_fields
from warpsimd.language.indices import is_vector
from warpsimd.language.library_calls import with_mark
from warpsimd.language.operands import wrap
from warpsimd.language.scalars import Bool
from warpsimd.language.static_types import BoolLike, ElementT, MaskT, N, ScalarLike, VectorT
from warpsimd.language.tracing import current, with_control_flow
from warpsimd.language.user_folds import Combine, Fields

if TYPE_CHECKING:
    from warpsimd.language.simd import Mask, Simd

TupleT = TypeVar("TupleT", bound=tuple[Any, ...])


def _with_marks(fields: Fields) -> Fields:
    """A trace gives the function placeholders even for constants, so those count as run-time values here."""
    return [*map(with_mark, fields)] if current() else fields


def _as_fields(
    function: Callable[[Any, Any], Any], values: Any, identity: Any
) -> tuple[Combine, Fields, Fields]:
    """Checks the arguments of `reduce` or `scan`, and treats a single vector as a tuple of one."""
    if not callable(function):
        raise CompileError("a reduction or a scan takes a function first, then the values and the identity")
    is_tuple = isinstance(values, tuple | list)
    fields, identities = (values, identity) if is_tuple else ([values], [identity])
    if not (fields and all(is_vector(x) and x.shape == fields[0].shape for x in fields)):
        raise CompileError(
            "a reduction or a scan takes a vector, or a tuple of vectors and masks of one shape"
        )
    if not isinstance(identities, tuple | list) or len(identities) != len(fields):
        raise CompileError(
            f"the identity must be a tuple of {len(fields)} scalars, one for each of the values"
        )

    def combine(a: Fields, b: Fields) -> Fields:
        call = with_control_flow(function)
        a, b = _with_marks(a), _with_marks(b)
        result = call(tuple(a), tuple(b)) if is_tuple else [call(*a, *b)]
        if not isinstance(result, tuple | list) or [*map(type, result)] != [*map(type, a)]:
            wanted = ", ".join(type(x).__name__ for x in a)
            raise CompileError(
                f"the function of a reduction or a scan must return what it is given: {wanted}"
            )
        return result

    typed_identities = [wrap(x._as_element(number)) for x, number in zip(fields, identities, strict=True)]
    return combine, _with_marks(fields), typed_identities


def _shaped_like(values: Any, fields: Fields) -> Any:
    return tuple(fields) if isinstance(values, tuple | list) else fields[0]


@overload
def reduce(
    fn: Callable[[Simd[ElementT, N], Simd[ElementT, N]], Simd],
    values: Simd[ElementT, N],
    identity: ScalarLike,
    *,
    axis: None = None,
    keepdims: Literal[False] = False,
    group: None = None,
    block: bool = False,
) -> ElementT: ...
@overload
def reduce(
    fn: Callable[[MaskT, MaskT], Mask],
    values: MaskT,
    identity: BoolLike,
    *,
    axis: None = None,
    keepdims: Literal[False] = False,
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
    fn: Callable[[VectorT, VectorT], VectorT],
    values: VectorT,
    identity: ScalarLike | BoolLike,
    *,
    axis: int,
    keepdims: bool = False,
) -> Simd | Mask | Any: ...
@overload
def reduce(
    fn: Callable[[Any, Any], Sequence[Simd | Mask]],
    values: Sequence[Simd | Mask],
    identity: Sequence[ScalarLike | BoolLike],
    *,
    axis: int | None = None,
    keepdims: bool = False,
    group: int | None = None,
    block: bool = False,
) -> tuple[Any, ...]: ...
def reduce(
    fn: Callable[[Any, Any], Any],
    values: Any,
    identity: Any,
    *,
    axis: int | None = None,
    keepdims: bool = False,
    group: int | None = None,
    block: bool = False,
) -> object:
    """Reduces a vector to a scalar with an elementwise `fn(low, high)`, which should commute.

    The vector is padded with `identity` to a power of two, and its two halves are combined until one element
    is left. `fn` may be given pairs whose result is not used. If `values` is a tuple of vectors and masks of
    one shape, then `identity`, the arguments and result of `fn`, and the result are tuples too.

    The keywords are as for `Simd.reduce_sum`. `fn` gets flat vectors, even if the values have two axes.
    """
    combine, fields, identities = _as_fields(fn, values, identity)
    lines = Lines.of(fields[0]._type, axis, keepdims, group, block)
    return _shaped_like(values, reduce_fields(combine, fields, identities, lines))


@overload
def scan(
    fn: Callable[[VectorT, VectorT], VectorT],
    values: VectorT,
    identity: ScalarLike | BoolLike,
    *,
    exclusive: bool = False,
    axis: int | None = None,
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
    axis: int | None = None,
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
    axis: int | None = None,
    group: int | None = None,
    block: bool = False,
) -> tuple[VectorT, ...]: ...
def scan(
    fn: Callable[[Any, Any], Any],
    values: Any,
    identity: Any,
    *,
    exclusive: bool = False,
    axis: int | None = None,
    group: int | None = None,
    block: bool = False,
) -> object:
    """Returns the running result of an associative, elementwise `fn(earlier, later)`, which need not commute.

    `fn` may be given pairs whose result is not used. If `values` is a tuple of vectors and masks of one
    shape, then `identity`, the arguments and result of `fn`, and the result are tuples too.

    The order of the steps and the keywords are as for `Simd.scan_sum`. An exclusive scan starts with
    `identity`.
    """
    combine, fields, identities = _as_fields(fn, values, identity)
    lines = Lines.of(fields[0]._type, axis, False, group, block)
    return _shaped_like(values, scan_fields(combine, fields, identities, lines, exclusive))
