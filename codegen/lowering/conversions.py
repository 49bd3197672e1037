"""Rewrites a function so that each vector has exactly one layout, and every change of layout is an op."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from warpsimd.codegen.lowering.layout import Layout
from warpsimd.codegen.lowering.layout_choice import (
    LayoutChoice,
    for_folding,
    for_tensor_cores,
    keeps_layout,
    pulled_back,
    vectors_in,
)
from warpsimd.ir.function import Body, Function, Op
from warpsimd.ir.nodes import Constant, Value, is_private


class LaidOut:
    """A function with a layout for each vector. A positional one is computed once for each that is wanted."""

    def __init__(self, function: Function, has_many_rows: bool) -> None:
        self.choice = LayoutChoice(function, has_many_rows)
        self.lanes = self.choice.lanes  # This many do the work of one warp of the function.
        self.layouts: dict[Value, Layout] = {}
        self.originals: dict[Op, Op] = {}  # for each load and store, the op that `accesses` knows
        self.accesses = self.choice.accesses
        self._flows = function.body.flows()
        self._variants: dict[tuple[Value, Layout], Value] = {}  # of the positional vectors
        self._unfinished: list[tuple[Value, Layout]] = []  # the variants that have no op yet
        self._replacements = defaultdict[Op, list[Op]](list)
        body = self._rewritten(function.body)
        while self._unfinished:
            self._define(*self._unfinished.pop())
        self.function = replace(function, body=self._with_variants(body))

    def _rewritten(self, body: Body) -> Body:
        self._declare(body.params)
        ops = [new for op in body.ops for new in self._rewritten_op(op)]
        return Body(ops, self._passed_on(body, body.results), body.params)

    def _declare(self, values: tuple[Value, ...]) -> None:
        self.layouts.update((x, self.choice[x]) for x in vectors_in(values))

    def _passed_on(self, sender: Op | Body, values: tuple[Value, ...]) -> tuple[Value, ...]:
        if sender not in self._flows:
            return values
        pairs = zip(*self._flows[sender], strict=True)
        return tuple(self._variant(x, self.choice[phi]) if x.type.width else x for x, phi in pairs)

    def _rewritten_op(self, op: Op) -> Iterator[Op]:
        if not vectors_in(op.operands + op.results) and not op.is_control_flow:
            yield op
        elif op.results and op.results[0] in self.choice.positional:
            yield op  # This marks the place of its variants.
        elif op.is_control_flow:
            self._declare(op.results)
            bodies = tuple(map(self._rewritten, op.bodies))
            yield replace(op, operands=self._passed_on(op, op.operands), bodies=bodies)
        else:
            yield from self._between_conversions(op)

    def _between_conversions(self, op: Op) -> Iterator[Op]:
        self._declare(op.results)
        wanted, made = self._layouts_around(op)
        operands = [
            self._variant(x, layout) if layout else x for x, layout in zip(op.operands, wanted, strict=True)
        ]
        for position, (x, layout) in enumerate(zip(operands, wanted, strict=True)):
            if layout and layout != self.layouts[x]:
                operands[position] = self._fresh(x, layout)
                yield Op("convert", (x,), {"user": op.name}, (operands[position],), op.where)
        results = [
            self._fresh(x, made) if made and x.type.width and made != self.layouts[x] else x
            for x in op.results
        ]
        yield (new := replace(op, operands=tuple(operands), results=tuple(results)))
        if op.definition.strided and not is_private(op.buffer):
            self.originals[new] = op
        for result, old in zip(results, op.results, strict=True):
            if result is not old:
                yield Op("convert", (result,), {"user": op.name}, (old,), op.where)

    def _layouts_around(self, op: Op) -> tuple[list[Layout | None], Layout | None]:
        """Returns the layout in which an op takes each operand, and that of its results if it sets one."""
        choice = self.choice
        if op.name == "lookup":
            source = choice.plain(op.source.type) if op.source in choice.positional else choice[op.source]
            return [_blocked(source), self.layouts.get(op.results[0])], None
        if op.name == "mma":
            by_name, names = for_tensor_cores(op), op.definition.signature.names
            wanted = [by_name[name] if getattr(op, name).type.width else None for name in names]
            return wanted, by_name["accumulator"]
        if op.definition.rearranges:
            return self._sources_for(op, choice[op.results[0]]), None
        layout = choice.for_drawing(op) if op.name == "random" else _working_layout(op, choice[op])
        made = layout if keeps_layout(op) else layout.reduced(op.attrs.get("axis", 1))
        return [layout if x.type.width else None for x in op.operands], made

    def _sources_for(self, op: Op, result: Layout) -> list[Layout | None]:
        """Returns the layouts of the operands of a lanewise or rearranging op."""
        choice = self.choice
        if keeps_layout(op):
            return [result if x.type.width else None for x in op.operands]
        return [
            (pulled_back(op, position, result) or choice.plain(x.type))
            if x in choice.positional
            else choice[x]
            for position, x in enumerate(op.operands)
        ]

    def _fresh(self, vector: Value, layout: Layout) -> Value:
        fresh = Value(vector.type, vector.name, vector.bounds)
        if isinstance(vector, Constant):
            fresh = Constant(vector.type, vector.data)
        self.layouts[fresh] = layout
        return fresh

    # Positional vectors

    def _variant(self, vector: Value, layout: Layout) -> Value:
        """Returns a positional vector in this layout. Any other stays as it is."""
        if vector not in self.choice.positional:
            return vector
        if (vector, layout) not in self._variants:
            self._variants[vector, layout] = self._fresh(vector, layout)
            if not isinstance(vector, Constant):
                self._unfinished.append((vector, layout))
        return self._variants[vector, layout]

    def _define(self, vector: Value, layout: Layout) -> None:
        op = self.choice.positional.definitions[vector]
        pairs = zip(op.operands, self._sources_for(op, layout), strict=True)
        operands = tuple(self._variant(x, wanted) if wanted else x for x, wanted in pairs)
        self._replacements[op].append(
            replace(op, operands=operands, results=(self._variants[vector, layout],))
        )

    def _with_variants(self, body: Body) -> Body:
        ops = []
        for op in body.ops:
            op.bodies = tuple(map(self._with_variants, op.bodies))
            ops += self._replacements[op] if op.results and op.results[0] in self.choice.positional else [op]
        return replace(body, ops=ops)


def _blocked(layout: Layout) -> Layout:
    return layout if layout.is_blocked else Layout.blocked(layout.width, layout.lanes)


def _working_layout(op: Op, family: Layout) -> Layout:
    """Returns the layout of an op's family if the op can work in that, and else one in which it can."""
    if op.name in ("reduce", "scan"):
        return for_folding(op, family)
    if op.name == "scatter" and not op.attrs["unique"]:
        return Layout.blocked(family.width, family.lanes)
    if op.name == "match_any":
        return Layout.blocked(family.width, family.lanes)
    writes_twice = family.copy_bits and op.name in ("scatter", "atomic")
    return _blocked(family) if writes_twice or op.name in ("rank", "compress", "bitmask") else family
