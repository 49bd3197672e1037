"""Finds the maxima that only keep exponentials in range, as in a softmax, and so get a gradient of zero.

Computing that zero would take two more reductions of the row. The proof follows what adding d to the maximum
does to each later value. If the results do not move, they do not depend on it.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from warpsimd.ir.builder import value_key
from warpsimd.ir.divergence import used_by
from warpsimd.ir.dtypes import FLOATS
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Constant, Value

_EXPONENTIALS, _LOGARITHMS = {"exp": 1.0, "exp2": math.log(2)}, {"ln": 1.0, "log2": 1 / math.log(2)}


class _Move(NamedTuple):
    """Each element gains k * d or, if it `scales`, a factor of exp(k * d). k is `rate` with the `scalars`."""

    rate: float
    scales: bool = False
    scalars: tuple[Hashable, ...] = ()  # Each multiplies or divides.

    def times(self, number: float) -> "_Move":
        return self._replace(rate=self.rate * number)


_STILL = _Move(0)


def cancelling_extremes(body: Body) -> set[Value]:
    """Returns the maxima and minima of whole rows on which no result depends."""
    return {
        op.results[0]
        for position, op in enumerate(body.ops)
        if op.name == "reduce"
        and op.attrs["fold"] in ("max", "min")
        and "columns" not in op.attrs
        and _cancels(op.results[0], body.ops[position + 1 :], body.results)
    }


def _cancels(extreme: Value, later: Sequence[Op], results: Sequence[Value]) -> bool:
    moves: dict[Value, _Move | None] = {extreme: _Move(1)}  # None stands for any other change.
    for op in later:
        if not moves.keys().isdisjoint(used_by(op)):
            given = [moves.get(x, _STILL) for x in op.operands]
            is_followed = all(given) and [x.type.dtype in FLOATS for x in op.results] == [True]
            move = _move_of(op, [*filter(None, given)]) if is_followed and not op.is_control_flow else None
            if not move or move.rate:
                moves.update(dict.fromkeys(op.results, move))
    return extreme.type.dtype in FLOATS and moves.keys().isdisjoint(results)


def _move_of(op: Op, given: list[_Move]) -> _Move | None:
    first, name, fold = given[0], op.name, op.attrs.get("fold")
    if name in ("cast", "splat", "lookup") or op.definition.rearranges or fold in ("max", "min"):
        return _shared(op.operands[: 1 if name == "lookup" or fold else None], given)
    if name == "select":
        return _shared(op.operands[1:], given[1:])
    if name == "neg" or fold == "add":
        return first if first.scales else first.times(-1) if name == "neg" else None
    if name in ("add", "sub"):
        is_negated = name == "sub"
        return _shared(op.operands, given) if first.scales else _joined(first, given[1], is_negated, False)
    if name in ("mul", "div"):
        return _joined(first, given[1], name == "div", True) or _multiple(op, given)
    if (function := op.attrs.get("function")) in _EXPONENTIALS and not first.scales:
        return first.times(_EXPONENTIALS[function])._replace(scales=True)
    if function in _LOGARITHMS and first.scales:
        return first.times(_LOGARITHMS[function])._replace(scales=False)
    return None


def _shared(values: Sequence[Value], moves: Sequence[_Move]) -> _Move | None:
    """Returns the move that all the values make. A zero can be scaled, and an infinity shifted, at will."""
    move = max(moves, key=lambda x: abs(x.rate))

    def absorbs(x: Value) -> bool:
        return isinstance(x, Constant) and bool((x.data == 0 if move.scales else np.isinf(x.data)).all())

    return move if all(own == move or absorbs(x) for x, own in zip(values, moves, strict=False)) else None


def _joined(a: _Move, b: _Move, is_opposed: bool, scales: bool) -> _Move | None:
    """Returns the move of a sum or difference of shifted values, or a product or ratio of scaled ones."""
    moving = [x for x in (a, b.times(-1) if is_opposed else b) if x.rate]
    if any(x.scales != scales or x.scalars != moving[0].scalars for x in moving):
        return None
    return moving[0]._replace(rate=sum(x.rate for x in moving))


def _multiple(op: Op, given: list[_Move]) -> _Move | None:
    """Returns the move of a shifted value times or over a scalar, such as a temperature."""
    (move, other), factor = (given, op.b) if given[0].rate or op.name == "div" else (given[::-1], op.a)
    if move.scales or not move.rate or other.rate or factor.type.width:
        return None
    return move._replace(scalars=(*move.scalars, (op.name, value_key(factor))))
