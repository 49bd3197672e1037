"""Finds the active values: those that depend on a parameter that wants a gradient, and that a result needs.

It follows floats, and also integers that hold a float's bits, so that such a path is refused and not dropped.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from warpsimd.ir.combiners import Combiner
from warpsimd.ir.dtypes import BOOL, FLOATS
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Value

# The result of each of these is a step function of its operands, so its derivative is zero.
STEPS = {"floor", "ceil", "trunc", "round_ties_even", "eq", "ne", "lt", "le", "match_any"}


def _carriers(op: Op) -> Sequence[Value]:
    """Returns the operands on which the results depend other than in steps, as they do on an index."""
    if op.name in STEPS or op.is_control_flow:
        return ()
    if op.name == "cast" and op.a.type.dtype in FLOATS and op.attrs["dtype"] not in FLOATS:
        return ()
    if op.name == "with_slopes":
        return [*op.inputs]
    if op.name == "lookup":
        return [op.source]
    if op.definition.strided or op.definition.indexed:
        return [op.buffer, *([op.payload] if op.definition.strided else op.payloads)]
    return op.operands


def _dependences(body: Body) -> Iterator[tuple[Value, Value]]:
    """Yields each value with each that directly depends on it."""
    for senders, receivers in body.flows().values():
        yield from zip(senders, receivers, strict=True)
    for op in body.walk():
        if isinstance(combiner := op.attrs.get("fold"), Combiner):  # Its fields need not depend on all.
            inner = combiner.body
            for items in (op.sources, op.identities, inner.results):
                yield from zip([*items] * 2, inner.params, strict=True)
                yield from zip(items, op.results, strict=True)
            yield from _dependences(inner)
        else:
            yield from ((x, y) for x in _carriers(op) for y in (*op.results, op.target) if y)


def _reached(start: Iterable[Value], edges: Mapping[Value, list[Value]]) -> set[Value]:
    found, pending = set[Value](), [*start]
    while pending:
        if (x := pending.pop()) not in found and x.type.dtype != BOOL:
            found.add(x)
            pending += edges[x]
    return found


def active_values(body: Body, wanted: Iterable[Value], results: Iterable[Value]) -> set[Value]:
    users, sources = defaultdict[Value, list[Value]](list), defaultdict[Value, list[Value]](list)
    for source, user in _dependences(body):
        users[source].append(user)
        sources[user].append(source)
    return _reached(wanted, users) & _reached(results, sources)
