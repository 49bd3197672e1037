"""Finds the places where a kernel did not get its fastest form, and says why and what would help."""

from collections.abc import Iterator
from itertools import islice

from warpsimd.codegen.lowering.lower import Lowered
from warpsimd.codegen.spreading.rows import Obstacle, wide_rows
from warpsimd.errors import Where
from warpsimd.ir.function import Function
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.ir.nodes import Shared, is_private

USEFUL_RUN = 4  # A lane that moves this many elements at once gains nothing from more.
WIDEST_FAST_ROW = 1024  # One warp is fast on a row of up to this many elements.

_REMEDIES = {
    "transpose": "only keeping the data in the other order avoids that",
    "broadcast": "compute the line from the matrix, or load it where it is used",
    "convert": "its other uses need another layout, so load or compute it again for this one",
}
_STAGED_SWIZZLE = (
    "a slice, a concat or a swizzle takes a trip through shared memory: that suits parts that overlap, "
    "and others can be loaded or stored one by one"
)


def notes_on(traced: Function, lowered: Lowered) -> list[tuple[Where, str]]:
    # All the accesses of a `jit` or `elementwise` function are on one line, and most have one cause.
    accesses = islice(_on_accesses(lowered, not traced.maps_rows), 1 if traced.maps_rows else None)
    found = [*_on_rows(traced, lowered), *accesses, *_on_conversions(traced, lowered)]
    found += [
        (op.where, f"lanes make this copy, not TMA, since {why}")
        for op, why in lowered.copied_by_lanes.items()
    ]
    return [*dict.fromkeys(found)]


def _on_rows(traced: Function, lowered: Lowered) -> Iterator[tuple[Where, str]]:
    if isinstance(found := wide_rows(traced), Obstacle) and traced.widest > WIDEST_FAST_ROW:
        yield found.where, f"one warp has all {traced.widest} elements: a row cannot be spread {found.reason}"
    for stash in filter(is_private, lowered.function.shared):
        yield (
            stash.where,
            f"the row is too wide for registers, so each thread keeps {stash.size:,} bytes of it in local "
            "memory: carry only scalars through branches and loops, and for a long scan use kernels.cumsum",
        )


def _on_accesses(lowered: Lowered, has_views: bool) -> Iterator[tuple[Where, str]]:
    laid_out = lowered.laid_out
    for op, original in laid_out.originals.items():
        layout, length = laid_out.layouts[op.payload], laid_out.accesses.length(original)
        # Lanes that each have one run of a line can do no better.
        possible = min(WIDEST_ACCESS // op.element_size, USEFUL_RUN, layout.width // layout.lanes)
        if isinstance(op.buffer, Shared) or min(length, layout.run) >= possible or layout.copy_bits:
            continue
        if length < possible:
            cause = laid_out.accesses.obstacle(original, has_views)
        elif has_views and (culprit := laid_out.choice.narrowest_access(original)):
            cause = (
                f"elementwise ops join it to the {culprit.name} of `{culprit.buffer.name}` on line "
                f"{culprit.where.line}, which allows no more: mend that one"
            )
        else:
            continue
        size = min(length, layout.run) * op.element_size
        yield (
            op.where,
            f"each lane's {op.name} of `{op.buffer.name}` moves only {size} bytes at once, since {cause}",
        )


def _on_conversions(traced: Function, lowered: Lowered) -> Iterator[tuple[Where, str]]:
    """The conversions of a spread row are those of the exchanges between its warps, and not the user's."""
    transposes = {op.where for op in traced.body.walk() if op.name == "transpose"}
    for op, shuffles in ({} if lowered.blocks_per_row else lowered.moved).items():
        if op.name == "swizzle" and not shuffles:
            yield op.where, _STAGED_SWIZZLE
        elif (remedy := _REMEDIES.get(op.name)) and op.attrs.get("user") != "random":  # That one saves work.
            user, value = f"`{op.attrs.get('user', op.name)}`", f"a {op.source.type}"
            if op.name == "transpose" and op.where not in transposes:
                user, remedy = "a transposed array", "only the same memory order in all arrays avoids that"
                value = f"{op.source.type.width} elements"
            cost = f"{shuffles} shuffle(s)" if shuffles else "a trip through shared memory"
            yield op.where, f"{user} converts the layout of {value}, by {cost}: {remedy}"
