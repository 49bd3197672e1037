"""Rewrites ops before layouts are chosen: formulas such as `math`, bit fields, and accesses down columns."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from warpsimd.codegen.lowering.bit_fields import BitFields
from warpsimd.ir.builder import Builder
from warpsimd.ir.combiners import Combiner
from warpsimd.ir.function import Function, Op
from warpsimd.ir.math.terms import Emitter, Term
from warpsimd.ir.nodes import Value
from warpsimd.ir.rebuild import Rebuilder


def decompose(function: Function) -> Function:
    decomposer = _Decomposer(Builder(function.where), may_branch=True)
    decomposer.rebuild(function.body.ops)
    return replace(function, body=decomposer.builder.finish())


class _Decomposer(Rebuilder):
    def __init__(self, builder: Builder, may_branch: bool) -> None:
        super().__init__(builder)
        self.bit_fields = BitFields()
        self.emitter = Emitter(builder.emit, self._if_any) if may_branch else Emitter(builder.emit)

    def _if_any(self, mask: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        is_needed = self.builder.emit("any", mask) if mask.type.width else mask
        return self.builder.branch(is_needed, lambda: [then()], lambda: [otherwise()])[0]

    def rebuild_op(self, op: Op) -> Sequence[Sequence[Value]]:
        if expansion := op.definition.expansion:
            terms = [Term(operand, self.emitter) for operand in self.flat(op.operands)]
            return [[expansion(*terms, **op.attrs).value]]
        if op.name in ("shr", "and", "cast", "sub") and op.a.type.width:
            a, b, *_ = *self.flat(op.operands), None
            if rewritten := self.bit_fields.rewrite(op, Term(a, self.emitter), b):
                return [[rewritten.value]]
        if op.definition.strided and _runs_down_columns(op):
            return self._transposed_access(op)
        if isinstance(combiner := op.attrs.get("fold"), Combiner):
            inner = _Decomposer(Builder(op.where), may_branch=False)
            inner.rebuild(combiner.body.ops)
            body = replace(
                inner.builder.finish(inner.flat(combiner.body.results)), params=combiner.body.params
            )
            op = replace(op, attrs={**op.attrs, "fold": Combiner(body)})
        return super().rebuild_op(op)

    def _transposed(self, x: Value) -> Value:
        return self.builder.emit("transpose", x, shape=x.type.shape[::-1]) if x.type.width else x

    def _transposed_access(self, op: Op) -> list[list[Value]]:
        """Moves the transpose, whose rows lie along memory, so that the access is coalesced."""
        x = op.bind(self.flat(op.operands))
        window = x.offset, x.row_stride, x.row_count, x.stride, x.length
        enabled, payload = self._transposed(x.enabled), self._transposed(x.payload)
        loaded = self.builder.emit_all(
            op.name, enabled, x.buffer, *window, payload, columns=payload.type.columns
        )
        return [[self._transposed(result)] for result in loaded]


def _runs_down_columns(access: Op) -> bool:
    type = access.payload.type
    is_matrix = type.columns and type.columns == access.attrs.get("columns") and type.shape[0] > 1
    return bool(is_matrix and access.row_stride.is_always(1) and not access.stride.is_always(1))
