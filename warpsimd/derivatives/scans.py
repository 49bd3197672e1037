"""The rule of scans.

A running result y[i] is f(y[i - 1], x[i]), so its gradient is a linear function of that of y[i + 1]. A scan
in reverse composes those functions.
"""

from dataclasses import replace
from itertools import product
from typing import Any

from warpsimd.derivatives.gradients import Gradient, Gradients, Step, widened
from warpsimd.derivatives.lines import FoldedLines
from warpsimd.errors import Where
from warpsimd.ir.builder import Builder
from warpsimd.ir.combiners import Combiner, combine
from warpsimd.ir.function import Body
from warpsimd.ir.nodes import Type, Value
from warpsimd.ir.semantics.folds import Fold
from warpsimd.language.folding import apply_fold
from warpsimd.language.user_folds import Fields

_Vector = dict[int, Any]  # It has an entry for each field that carries a gradient.
_Matrix = dict[tuple[int, int], Any]  # It leaves out the entries that are always zero.


def scan(step: Step) -> Gradients:
    lines, is_exclusive = FoldedLines(step), step.attrs["exclusive"]
    if step.attrs["fold"] != "add":
        return _through_function(step, lines, is_exclusive)
    g, attrs = step.spread_gradient, lines.attrs | {"exclusive": is_exclusive, "reverse": True}
    (sums,) = apply_fold("scan", "add", [g], [g.dtype(-0.0)], **attrs)
    return [_settled(sums, is_exclusive or step.gradient.live is not None)]


def _settled(total: Any, may_have_gaps: bool = True) -> Gradient:
    """Adding 0 drops the sign of a zero, which depends on how much padding the scan began with."""
    return Gradient.of_moved(total + 0, may_have_gaps)


def _through_function(step: Step, lines: FoldedLines, is_exclusive: bool) -> Gradients:
    fold, count, is_first = step.attrs["fold"], lines.count, lines.starts()
    body = _body_of(fold, lines.sources)
    earlier = apply_fold("scan", fold, lines.sources, lines.identities, **lines.attrs, exclusive=True)
    by_field = zip(body.results, step.op.sources, step.op.results, strict=True)
    fields = [i for i, values in enumerate(by_field) if not step.active.isdisjoint(values)]

    def pulled_back(gradients: dict[int, Gradient], first: int) -> Gradients:
        """Returns the gradients of the function's earlier item, or with `first` at `count`, its later one."""
        wanted = [i - first in fields for i in range(2 * count)]
        seeds = [*map(gradients.get, range(count))]
        return step.pull_back(body, [x._value for x in (*earlier, *lines.sources)], seeds, wanted)[first:]

    zeros = {i: type(widened(lines.sources[i])).splat(0) for i in fields}
    given = {i: x.zeroed(lines.shape) if (x := step.gradients[i]) else zeros[i] for i in fields}
    columns = {j: pulled_back({j: Gradient(zeros[j].dtype(1))}, 0) for j in fields}
    slopes = {(i, j): x.zeroed(lines.shape) for i, j in product(fields, repeat=2) if (x := columns[j][i])}
    offsets = given if is_exclusive else _applied(slopes, given, zeros)
    from_later = _solved(lines, slopes, offsets) if lines.width > 1 else zeros
    totals = {i: _settled(x if is_exclusive else x + given[i]) for i, x in from_later.items()}
    gradients = [*pulled_back({i: x.within(~is_first) for i, x in totals.items()}, count), *[None] * count]
    for i in fields:  # A line's first element is a result as it is, and so is an exclusive scan's identity.
        first = totals[i].within(is_first)
        gradients[i] = first.plus(x) if (x := gradients[i]) else first
        if is_exclusive:
            gradients[count + i] = Gradient.of_moved(is_first.select(given[i], 0).reduce_sum(), True)
    return gradients


def _body_of(fold: Fold, sources: Fields) -> Body:
    if isinstance(fold, Combiner):
        return fold.body
    builder, params = Builder(Where("", 0)), tuple(Value(Type(sources[0]._dtype)) for _ in range(2))
    return replace(builder.finish(combine(fold, builder.emit, params[:1], params[1:])), params=params)


def _applied(matrix: _Matrix, vector: _Vector, offsets: _Vector) -> _Vector:
    """Returns `matrix @ vector + offsets`. A zero hides the other factor, which may then be NaN."""
    sums = dict(offsets)
    for (i, j), entry in matrix.items():
        if j in vector:
            factor = vector[j].cast(entry.dtype)
            sums[i] += ((entry == 0) | (factor == 0)).select(0, entry * factor)
    return sums


def _solved(lines: FoldedLines, slopes: _Matrix, offsets: _Vector) -> _Vector:
    """Returns t, where t[i - 1] is `slopes[i] @ t[i] + offsets[i]`, and the last of each line is zero."""
    fields, entries = [*offsets], {*slopes, *((i, i) for i in offsets)}
    for via, i, j in product(fields, repeat=3):  # A product of the matrices may have more entries.
        entries |= {(i, j)} if {(i, via), (via, j)} <= entries else set()
    keys, zeros = sorted(entries), {i: x.dtype(-0.0) for i, x in offsets.items()}

    def unpacked(item: Fields) -> tuple[_Matrix, _Vector]:
        return dict(zip(keys, item, strict=False)), dict(zip(fields, item[len(keys) :], strict=True))

    def composed(later: Fields, own: Fields) -> Fields:
        (first, shift), (second, own_shift) = unpacked(later), unpacked(own)
        columns = {
            j: _applied(second, {i: x for (i, k), x in first.items() if k == j}, zeros) for j in fields
        }
        return [*(columns[j][i] for i, j in keys), *_applied(second, shift, own_shift).values()]

    items = [*(slopes.get((i, j), type(offsets[i]).splat(0)) for i, j in keys), *offsets.values()]
    identities = [*(offsets[i].dtype(int(i == j)) for i, j in keys), *zeros.values()]
    attrs = lines.attrs | {"exclusive": True, "reverse": True}
    return unpacked(apply_fold("scan", composed, items, identities, **attrs))[1]
