"""Finds the places where a kernel did not get its fastest form, and says why and what would help."""

from collections.abc import Iterator

from warpsimd.codegen.lowering.lower import Lowered
from warpsimd.codegen.spreading.plan import obstacle, wide_rows
from warpsimd.errors import Where
from warpsimd.ir.function import Function, Op
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.ir.nodes import Shared

USEFUL_RUN = 4  # A lane that moves this many elements at once gains nothing from more.
WIDEST_FAST_ROW = 1024  # One warp is fast on a row of up to this many elements.

_REMEDIES = {
    "transpose": "load or store a transposed view instead, or keep the value out of memory until it is back",
    "broadcast": "compute the line from the matrix, or load it where it is used",
    "convert": "give it a vector of its own, which no other axis or tensor core shapes",
}


def notes_on(traced: Function, lowered: Lowered) -> list[tuple[Where, str]]:
    found = [*_on_rows(traced), *_on_accesses(lowered), *_on_conversions(lowered)]
    found += [
        (op.where, f"lanes make this copy, not TMA, since {why}")
        for op, why in lowered.copied_by_lanes.items()
    ]
    return [*dict.fromkeys(found)]


def _on_rows(traced: Function) -> Iterator[tuple[Where, str]]:
    if isinstance(op := wide_rows(traced), Op) and traced.widest > WIDEST_FAST_ROW:
        yield op.where, f"one warp has all {traced.widest} elements, since a row {obstacle(op)}"


def _on_accesses(lowered: Lowered) -> Iterator[tuple[Where, str]]:
    laid_out = lowered.laid_out
    for op, original in laid_out.originals.items():
        layout, length = laid_out.layouts[op.payload], laid_out.accesses.length(original)
        # Lanes that each have one run of a line can do no better.
        possible = min(WIDEST_ACCESS // op.element_size, USEFUL_RUN, layout.width // layout.lanes)
        if isinstance(op.buffer, Shared) or min(length, layout.run) >= possible or layout.copy_bits:
            continue
        if length < possible:
            cause = laid_out.accesses.obstacle(original)
        elif culprit := laid_out.choice.narrowest_access(original):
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


def _on_conversions(lowered: Lowered) -> Iterator[tuple[Where, str]]:
    for op, shuffles in lowered.moved.items():
        if remedy := _REMEDIES.get(op.name):
            user = op.attrs.get("user", op.name)
            cost = f"{shuffles} shuffle(s)" if shuffles else "a trip through shared memory"
            yield op.where, f"`{user}` converts the layout of a {op.source.type}, by {cost}: {remedy}"
