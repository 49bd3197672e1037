"""Moving vectors to and from views by their lanes' indices: gathers and scatters."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import BOOL, I32, U32, U64
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.ir.nodes import Type, Value
from warpsimd.ir.packing import Packing
from warpsimd.ir.type_rules import common_type
from warpsimd.language.broadcasting import broadcast_to, broadcasts_to
from warpsimd.language.elements import current_elements
from warpsimd.language.indices import as_indices, is_vector
from warpsimd.language.operands import Operand, adapt, constant_int, unify, wrap
from warpsimd.language.static_types import Indices, Predicate, ViewLike
from warpsimd.language.tracing import apply, branch, options
from warpsimd.language.views import View, as_view

MAX_RUN = 64  # A run is the consecutive elements that each lane of a gather or a scatter moves.


def as_mask(mask: Any) -> Any:
    """Turns a `mask=` argument into the predicate of an access: a mask or a bool scalar."""
    (enabled,) = unify(True if mask is None else mask)
    if enabled.type.dtype != BOOL:
        raise CompileError(f"mask= takes a mask or a bool, not {enabled.type}")
    return wrap(enabled)


def fill_vector(fill: Any, type: Type) -> Any:
    fills = adapt(fill, type.dtype)
    if not fills.type.width:
        fills = apply("splat", fills, shape=type.shape)
    if fills.type.dtype != type.dtype or not broadcasts_to(fills.type, type.shape):
        raise CompileError(f"the fill of a load of {type} cannot be {fills.type}")
    return wrap(broadcast_to(apply, fills, type.shape))


def spread_over(operand: Any, type: Type, role: str) -> Any:
    """Broadcasts the mask or an index of an access to the shape of `type`, which it may not enlarge."""
    given = operand._value.type
    if not (given.columns or type.columns):
        return operand  # The op itself checks that the widths are equal.
    if not broadcasts_to(given, type.shape):
        hint = ": v[:, None] makes it a column" if given.shape == type.shape[:1] else ""
        raise CompileError(f"{role} is {given}, which does not broadcast to the shape of {type}{hint}")
    return wrap(broadcast_to(apply, operand._value, type.shape))


def omits_check(view: View, unchecked: bool, enabled: Any, axis: int, index: Any, inside: Any) -> bool:
    """Returns whether to leave out a range check. An `unchecked` access that is out of range is a fault."""
    if unchecked:
        view._fault_if_outside(enabled & ~inside, axis, index)
    return unchecked and not options().checked


class IndexedElements:
    """The element of a view that each lane's indices name, and those after it along the last axis."""

    def __init__(self, view: View, indices: Any, enabled: Any, unchecked: bool = False) -> None:
        entries = indices if isinstance(indices, tuple) else (indices,)
        if len(entries) != view.ndim or not entries:
            raise CompileError(
                f"`{view._name}` has {view.ndim} axes here, but this gives {len(entries)} indices: "
                "pass one for each axis, as a tuple"
            )
        self.view, self.unchecked = view, unchecked
        *outer, self.last = map(as_indices, entries)
        self.first = view._offset
        for axis, index in enumerate(outer):
            enabled &= self._inside(axis, index, enabled)
            self.first += index * view._strides[axis]
        self.first += self.last * view._strides[-1]
        self._enabled = enabled

    def _inside(self, axis: int, index: Any, enabled: Any) -> Any:
        size = self.view._sizes[axis]
        if index._value.bounds.low >= 0:
            inside = index < size
        else:  # Compared as unsigned, a negative index is too large.
            bits = U32 if index._value.bounds.fit(I32) and size._value.bounds.fit(I32) else U64
            inside = index.cast(bits) < size.cast(bits)
        return omits_check(self.view, self.unchecked, enabled, axis, index, inside) or inside

    def at(self, step: int) -> tuple[Any, Any]:
        """Returns the predicate and the offsets of the elements `step` further along the last axis."""
        enabled = self._enabled & self._inside(self.view.ndim - 1, self.last + step, self._enabled)
        return enabled, self.first + step * self.view._strides[-1]

    def widest_access(self, count: int) -> int:
        """Returns the most elements of a run of `count` that one aligned vector access could move."""
        view = self.view
        widest = min(WIDEST_ACCESS, view._buffer.alignment) // view._element.itemsize
        return math.gcd(count, widest) if view._strides[-1]._value.is_always(1) else 1

    def vectorized(self, count: int, access: Callable[[int], Sequence[Value]]) -> Sequence[Value]:
        """Moves runs of `count` elements by calling `access(n)`, which moves them n at a time.

        A run-time branch takes the widest access if, in every lane, each piece is aligned and lies wholly
        inside or wholly outside the view. Otherwise it takes one element at a time.
        """
        row_length, widest = self.view._sizes[-1], self.widest_access(count)
        if widest == 1:
            return access(1)
        low_bits = widest - 1
        needs_fallback = (self.first & low_bits) != 0
        # A piece can straddle an end of the row only if the index or the row's length is unaligned.
        may_straddle = ((self.last & low_bits) != 0) | ((row_length & low_bits) != 0)
        needs_fallback |= may_straddle & (row_length < widest)  # A piece could have only its middle inside.
        for start in range(0, count, widest):
            if self.last._value.bounds.multiple >= widest:  # Only the piece at the row's end can straddle.
                needs_fallback |= may_straddle & (self.last == (row_length & ~low_bits) - start)
                continue
            first_is_inside, last_is_inside = self.at(start)[0], self.at(start + widest - 1)[0]
            needs_fallback |= may_straddle & (first_is_inside != last_is_inside)
        flags = needs_fallback._value
        elements = current_elements()
        if is_vector(needs_fallback) and elements and (elements.is_alone or elements.shape):
            return access(widest if flags.is_always(0) else 1)  # The elements cannot vote.
        any_needs_fallback = apply("any", flags) if is_vector(needs_fallback) else flags
        return branch(any_needs_fallback, partial(access, 1), partial(access, widest))


def _run_length(count: Any) -> int:
    if not 1 <= (count := constant_int(count, "a run")) <= MAX_RUN:
        raise CompileError(f"a run has from 1 to {MAX_RUN} elements, not {count}")
    return count


def gather(
    view: View, type: Type, indices: Any, fill: Any, mask: Any, run: int, unchecked: bool
) -> tuple[Any, ...]:
    view._require_type(type.dtype)
    entries = indices if isinstance(indices, tuple) else (indices,)
    entries = tuple(spread_over(x, type, "an index") if is_vector(x) else x for x in entries)
    elements = IndexedElements(view, entries, spread_over(as_mask(mask), type, "mask="), unchecked)
    fills = fill_vector(fill, type)
    count = _run_length(run)
    packing = Packing(apply, type.dtype, elements.widest_access(count))

    def read(length: int) -> list[Value]:
        """Returns the run packed into words, so that both sides of the branch give the same types."""
        wanted = [fills] if length == 1 else list(map(wrap, packing.pack([fills._value] * length)))
        attrs = {} if length == 1 else packing.attrs
        pieces = (view._apply("gather", *elements.at(i), *wanted, **attrs) for i in range(0, count, length))
        found = [x._value for piece in pieces for x in piece]
        return packing.pack(found) if length == 1 else found

    return tuple(map(wrap, packing.unpack(elements.vectorized(count, read))))


def scatter_run(
    vectors: Iterable[Operand],
    view: ViewLike,
    indices: Indices,
    mask: Predicate = None,
    unique: bool = False,
    *,
    unchecked: bool = False,
) -> None:
    """Scatters the j-th of 1 to 64 vectors to `indices + j` along the last axis of `view`.

    It is the inverse of `gather(..., run=r)`, and acts as that many calls of `scatter` in order, with the
    same arguments and edge cases. Where alignment allows, a lane writes up to 16 bytes at once.
    """
    is_sequence = isinstance(vectors, Iterable) and not isinstance(vectors, Operand | View)
    run: list[Any] = list(islice(vectors, MAX_RUN + 1)) if is_sequence else []  # It may be endless.
    if not (run and all(map(is_vector, run))):
        raise CompileError("scatter_run takes a sequence of vectors, then the view and the indices")
    if len(run) > MAX_RUN:
        raise CompileError(f"a run has from 1 to {MAX_RUN} elements, but these vectors are more")
    target = as_view(view)
    target._require_type(common_type(*(vector._value.type for vector in run)).dtype)
    elements = IndexedElements(target, indices, as_mask(mask), unchecked)

    def write(length: int) -> list[Value]:
        for i in range(0, len(run), length):
            target._write("scatter", *elements.at(i), *run[i : i + length], unique=bool(unique))
        return []

    elements.vectorized(len(run), write)
