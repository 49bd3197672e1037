"""What reductions and scans have in common: their keywords, their ops, and their reach across a block."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from warpsimd.errors import CompileError
from warpsimd.ir.nodes import Type
from warpsimd.ir.semantics.folds import Fold
from warpsimd.language import user_folds
from warpsimd.language.blocks import across_block
from warpsimd.language.grid import warp_in_block
from warpsimd.language.operands import wrap
from warpsimd.language.scalars import i64
from warpsimd.language.shapes import checked_axis
from warpsimd.language.tracing import apply_all, refuse_in_elementwise
from warpsimd.language.user_folds import Combine, Fields, select_fields, split_into_groups


class Lines(NamedTuple):
    """The elements that are folded together. With no `columns`, that is all of them."""

    shape: tuple[int, ...]  # that of a reduction's result
    length: int
    columns: int | None = None  # The vector is then taken as a matrix, and folded along `axis`.
    axis: int = 1
    repeats: bool = False  # Each element of a reduction's result is that of its own line.
    block: bool = False

    @classmethod
    def of(cls, type: Type, axis: Any, keepdims: bool, group: int | None, block: bool) -> "Lines":
        """Checks the keywords of a reduction or a scan."""
        refuse_in_elementwise()
        shape, width = type.shape, type.width or 1
        if isinstance(axis, tuple):
            raise CompileError(f"axis= takes one axis, not {axis}: leave it out to combine all the elements")
        if axis is not None:
            axis = checked_axis(type, axis)
            if group is not None or (block and len(shape) > 1):
                raise CompileError(f"axis= and {'block=True' if block else 'group='} cannot be combined")
        if group is not None:
            size = split_into_groups(width, group, block)[0]
            return cls(shape, size, size if size < width else None, repeats=True)
        if axis is None or len(shape) == 1:
            return cls((1,) * len(shape) if keepdims else (), width, block=block)
        axis %= 2
        kept = [1 if i == axis else size for i, size in enumerate(shape) if keepdims or i != axis]
        return cls(tuple(kept), shape[axis], shape[1], axis)

    @property
    def attrs(self) -> dict[str, int]:
        return {"columns": self.columns, "axis": self.axis} if self.columns else {}


def _applied(name: str, fold: Fold, fields: Fields, identities: Fields, **attrs: int) -> list[Any]:
    return [*map(wrap, apply_all(name, *(x._value for x in (*fields, *identities)), fold=fold, **attrs))]


def apply_fold(
    name: str, fold: Fold | Combine, fields: Fields, identities: Fields, **attrs: Any
) -> Sequence[Any]:
    """Applies the op `reduce` or `scan`, for a built-in fold or for a user's function."""
    if not callable(fold):
        return _applied(name, fold, fields, identities, **attrs)
    if traced := user_folds.as_combiner(fold, fields):
        combiner, captured = traced
        passengers = [wrap(*apply_all("splat", x._value, shape=fields[0].shape)) for x in captured]
        return _applied(name, combiner, [*fields, *passengers], [*identities, *captured], **attrs)[
            : len(fields)
        ]
    by_swizzles: Callable[..., Fields] = user_folds.reduce if name == "reduce" else user_folds.scan
    return by_swizzles(fold, fields, identities, **attrs)


def reduce_fields(fold: str | Combine, fields: Fields, identities: Fields, lines: Lines) -> Fields:
    attrs = lines.attrs | ({"repeats": True} if lines.columns and lines.repeats else {})
    totals = apply_fold("reduce", fold, fields, identities, **attrs)
    if lines.block:
        totals = apply_fold("reduce", fold, across_block(totals), identities)
    if not lines.shape:
        return totals
    return [
        wrap(*apply_all("reshape" if lines.columns else "splat", x._value, shape=lines.shape)) for x in totals
    ]


def scan_fields(
    fold: str | Combine, fields: Fields, identities: Fields, lines: Lines, exclusive: bool
) -> Fields:
    if not lines.block:
        return apply_fold("scan", fold, fields, identities, **lines.attrs, exclusive=bool(exclusive))
    running = [x.reshape(-1) for x in apply_fold("scan", fold, fields, identities)]
    totals = apply_fold("scan", fold, across_block([x[-1] for x in running]), identities)
    warp = i64(warp_in_block())
    carry = [type(x).splat(total[(warp - 1).simd_max(0)]) for x, total in zip(running, totals, strict=True)]
    joined = _applied_lanewise(fold, carry, running)
    running = select_fields(warp > 0, joined, running)
    if exclusive:
        firsts = select_fields(warp > 0, carry, identities)
        shifted = [x.rotate_elements_right(1) for x in running]
        running = select_fields(running[0]._lane_ids() > 0, shifted, firsts)
    return [x.reshape(fields[0].shape) for x in running]


def _applied_lanewise(fold: str | Combine, low: Fields, high: Fields) -> Fields:
    return (
        [wrap(*apply_all(fold, low[0]._value, high[0]._value))] if isinstance(fold, str) else fold(low, high)
    )
