"""The rule of reductions."""

from dataclasses import replace
from typing import Any

import numpy as np

from warpsimd.derivatives.gradients import Gradient, Gradients, Step, shape_of
from warpsimd.derivatives.lines import FoldedLines
from warpsimd.ir.builder import Builder
from warpsimd.ir.combiners import Combiner, combine
from warpsimd.ir.dtypes import I32
from warpsimd.ir.nodes import Value
from warpsimd.ir.semantics.values import next_power_of_two
from warpsimd.ir.type_rules import require_fits_a_warp

_BY_HAND = "Use reduce_sum(), reduce_max() and the like, or write the backward by hand"


def reduction(step: Step) -> Gradients:
    lines, fold = FoldedLines(step), step.attrs["fold"]
    if isinstance(fold, Combiner):
        return _user_reduction(step, lines)
    (x,), gradient = lines.sources, lines.spread_gradient()
    if fold == "add":
        return [gradient]
    if fold == "mul":  # Each element gets the product of the others.
        is_zero = x == 0
        other_zeros = lines.total("add", is_zero.cast(I32)) - is_zero.cast(I32)
        others = lines.total("mul", is_zero.select(1, x)) / is_zero.select(1, x)
        return [Gradient(gradient.value * (other_zeros == 0).select(others, 0), gradient.live)]
    is_tied = x == lines.spread(step.results[0])
    share = gradient.value / lines.total("add", is_tied.cast(I32)).cast(x.dtype)
    return [Gradient(share, gradient.live).within(is_tied)]


def _user_reduction(step: Step, lines: FoldedLines) -> Gradients:
    """Spells out the very steps of the op, since at a tie another order might pick another element."""
    require_fits_a_warp(lines.width, "the gradient of ws.reduce()", _BY_HAND)
    builder, params = Builder(step.op.where), [Value(x._value.type) for x in step.operands]
    places = np.arange(lines.width).reshape(-1, lines.columns)
    places = places if lines.axis else places.T
    items = params[: lines.count]
    fills = [builder.emit("splat", x, shape=(1,)) for x in params[lines.count :]]

    def taken(indices: Any) -> list[Value]:
        pairs = zip(items, fills, strict=True)
        return [builder.emit("swizzle", *pair, indices=tuple(indices.ravel().tolist())) for pair in pairs]

    while half := next_power_of_two(places.shape[1]) // 2:
        padded = np.pad(places, [(0, 0), (0, 2 * half - places.shape[1])], constant_values=places.size)
        places = np.arange(padded.size // 2).reshape(-1, half)
        combined = combine(step.attrs["fold"], builder.emit, taken(padded[:, :half]), taken(padded[:, half:]))
        items = [x if x.type.width else builder.emit("splat", x, shape=(places.size,)) for x in combined]
    if step.attrs.get("repeats"):
        items = taken(np.arange(lines.width) // lines.columns)
    items = [
        builder.emit("reshape", x, shape=shape_of(y) or (1,))
        for x, y in zip(items, step.results, strict=True)
    ]
    body = replace(builder.finish(items), params=tuple(params))
    return step.pull_back(
        body, [x._value for x in step.operands], step.gradients, [x in step.active for x in step.op.operands]
    )
