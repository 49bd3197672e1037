"""A stable bitonic sort across the lanes of a vector."""

from collections.abc import Iterator
from typing import Any, TypeVarTuple, overload

import numpy as np

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import BOOL, F32, FLOATS, HALVES, Data, bit_width, limits
from warpsimd.ir.type_rules import require_fits_a_warp
from warpsimd.language.indices import is_vector
from warpsimd.language.operands import wrap
from warpsimd.language.shapes import require_one_axis
from warpsimd.language.static_types import SimdT, VectorT
from warpsimd.language.swizzles import constant_vector, take
from warpsimd.language.tracing import apply
from warpsimd.language.user_folds import split_into_groups

Payloads = TypeVarTuple("Payloads")


@overload
def sort(keys: SimdT, *, descending: bool = False, group: int | None = None) -> SimdT: ...
@overload
def sort(
    keys: SimdT, payload: VectorT, /, *payloads: *Payloads, descending: bool = False, group: int | None = None
) -> tuple[SimdT, VectorT, *Payloads]: ...
def sort(keys: Any, *payloads: Any, descending: bool = False, group: int | None = None) -> object:  # type: ignore[misc]
    """Returns the sorted keys, or a tuple of them and the payloads, which are moved along with them.

    The payloads are vectors or masks of the same shape. The sort is stable, the two zeros of a float are
    equal, and NaN comes last in either direction. With two axes, each row is sorted on its own. So are every
    g consecutive lanes of a 1-D vector with `group=g`, which must divide the width.
    """
    if (
        not all(is_vector(x) and x.shape == keys.shape for x in (keys, *payloads))
        or keys._value.type.dtype == BOOL
    ):
        raise CompileError("sort takes a vector of numbers, then any vectors or masks of the same shape")
    require_fits_a_warp(keys.LEN, "sort")
    if group is not None:
        require_one_axis(keys._type, "sort with group=")
    flat = [x._flat() for x in payloads]
    moved = _sort_groups(keys._flat(), flat, descending, keys._type.columns or group)
    results = tuple(x.reshape(keys.shape) for x in moved)
    return results if payloads else results[0]


def _sort_groups(keys: Any, payloads: list[Any], descending: bool, group: int | None) -> list[Any]:
    ordered = _as_ordered_integers(keys, descending)
    if not payloads and keys._dtype not in FLOATS:  # Equal integers are identical, so any sort is stable.
        for partner, is_lower in _bitonic_stages(len(keys), group):
            theirs = take(ordered, partner)
            ordered = is_lower.select(ordered.simd_min(theirs), ordered.simd_max(theirs))
        return [_as_ordered_integers(ordered, descending)]  # On integers, that mapping is its own inverse.
    origin = keys._lane_ids()  # It breaks ties, and in the end says where each result comes from.
    for partner, is_lower in _bitonic_stages(len(keys), group):
        theirs, their_origin = take(ordered, partner), take(origin, partner)
        theirs_is_less = (theirs < ordered) | ((theirs == ordered) & (their_origin < origin))
        swaps = theirs_is_less == is_lower
        ordered, origin = swaps.select(theirs, ordered), swaps.select(their_origin, origin)
    return [wrap(apply("lookup", x._value, origin._value)) for x in (keys, *payloads)]


def _as_ordered_integers(keys: Any, descending: bool) -> Any:
    """Maps the keys to integers whose ascending order is the order that is wanted."""
    if keys._dtype not in FLOATS:
        return ~keys if descending else keys
    keys = keys.cast(F32) if keys._dtype in HALVES else keys
    signed = np.dtype(f"i{keys._dtype.itemsize}")
    bits, highest = (keys + 0.0).bitcast(signed), limits(signed)[1]  # Adding turns -0.0 into 0.0.
    ones_if_negative = bits >> (bit_width(signed) - 1)
    ordered = bits ^ (ones_if_negative & highest)  # A negative float falls as its other bits rise.
    return (keys != keys).select(highest, _as_ordered_integers(ordered, descending))


def _bitonic_stages(width: int, group: int | None) -> Iterator[tuple[Data, Any]]:
    """Yields, for each stage, every lane's partner and a mask of the lanes that are the lower of their pair.

    The lower lane always takes the lesser key. So a group needs no padding to a power of two: a lane whose
    partner would be past the end is paired with itself.
    """
    size, start, rank = split_into_groups(width, group)
    for level in range(1, (size - 1).bit_length() + 1):
        mirror = 2**level - 1  # The first stage of a merge pairs the lanes of a span from its two ends.
        for flip in (mirror, *(2**bit for bit in reversed(range(level - 1)))):
            partner = rank ^ flip
            yield start + np.where(partner < size, partner, rank), constant_vector(rank < partner)
