"""Rewrites ops before layouts are chosen: formulas such as `math`, bit fields, and accesses down columns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from warpsimd.codegen.lowering.bit_fields import BitFields
from warpsimd.codegen.lowering.versions import is_any_large, versions_of
from warpsimd.ir.builder import Builder
from warpsimd.ir.combiners import Combiner
from warpsimd.ir.dtypes import F32, F64
from warpsimd.ir.function import Body, Function, Op
from warpsimd.ir.math.terms import Emitter, Term
from warpsimd.ir.nodes import Value
from warpsimd.ir.rebuild import Rebuilder
from warpsimd.ir.semantics.values import next_power_of_two


def decompose(function: Function) -> Function:
    decomposer = _Decomposer(Builder(function.where), may_branch=True)
    decomposer.rebuild(function.body.ops)
    return replace(function, body=decomposer.builder.finish())


class _Decomposer(Rebuilder):
    def __init__(self, builder: Builder, may_branch: bool) -> None:
        super().__init__(builder)
        self.bit_fields = BitFields()
        self.magnitudes: dict[Value, Value] = {}  # the operand of each `abs` in the code of one element
        self.emitter = Emitter(builder.emit, self._if_any) if may_branch else Emitter(builder.emit)

    def _any(self, mask: Value) -> Value:
        return self.builder.emit("any", mask) if mask.type.width else mask

    def _if_any(self, mask: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        return self.builder.branch(self._any(mask), lambda: [then()], lambda: [otherwise()])[0]

    def rebuild_op(self, op: Op) -> Sequence[Sequence[Value]]:
        if expansion := op.definition.expansion:
            terms = [Term(operand, self.emitter) for operand in self.flat(op.operands)]
            return [[expansion(*terms, **op.attrs).value]]
        if op.definition.is_comparison and any(x in self.magnitudes for x in op.operands):
            return [[self.builder.emit(op.name, *map(self._compared, op.operands))]]
        if op.name in ("shr", "and", "cast", "sub") and op.a.type.width:
            a, b, *_ = *self.flat(op.operands), None
            if rewritten := self.bit_fields.rewrite(op, Term(a, self.emitter), b):
                return [[rewritten.value]]
        if op.definition.strided and _runs_down_columns(op):
            return self._transposed_access(op)
        if isinstance(combiner := op.attrs.get("fold"), Combiner):
            op = replace(op, attrs={**op.attrs, "fold": Combiner(_decomposed(combiner.body, op, False))})
        if op.name == "each":
            return [[result] for result in self._each(op)]
        if op.attrs.get("reverse"):
            return [[result] for result in self._reversed_scan(op)]
        return super().rebuild_op(op)

    def _compared(self, x: Value) -> Value:
        """A comparison ignores a NaN's bits, so it can take the hardware's `abs`, which is free."""
        source = self.magnitudes.get(x)
        return self.builder.emit("magnitude", *self.parts(source)) if source else self.parts(x)[0]

    def _each(self, op: Op) -> Sequence[Value]:
        general, special, small = versions_of(op.attrs["body"], op.where)
        enabled, *inputs = self.flat(op.operands)

        def run(body: Body) -> Sequence[Value]:
            attrs = {**op.attrs, "body": _decomposed(body, op, True)}
            return self.builder.emit_all("each", enabled, *inputs, **attrs)

        if not small:
            return run(general)
        # A warp whose elements chose for themselves could have to run both versions.
        is_general = self._any(is_any_large(self.builder, [inputs[i] for i in small]))
        return self.builder.branch(is_general, lambda: run(general), lambda: run(special))

    def _reversed_scan(self, op: Op) -> list[Value]:
        """Mirroring a whole matrix mirrors each of its lines."""
        emit, identities, shape = self.builder.emit, self.flat(op.identities), op.sources[0].type.shape
        width = math.prod(shape)
        padded = width if "columns" in op.attrs else next_power_of_two(width)
        indices = tuple(min(i, width) for i in reversed(range(padded)))
        mirrored = [
            emit("swizzle", x, emit("splat", fill, shape=(1,)), indices=indices)
            for x, fill in zip(self.flat(op.sources), identities, strict=True)
        ]
        attrs = {name: x for name, x in op.attrs.items() if name != "reverse"}
        scanned = self.builder.emit_all("scan", *mirrored, *identities, **attrs)
        restoring = tuple(reversed(range(padded - width, padded)))
        return [emit("reshape", emit("swizzle", x, indices=restoring), shape=shape) for x in scanned]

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


def _decomposed(body: Body, owner: Op, may_branch: bool) -> Body:
    """Rewrites the function of scalars that an op holds."""
    inner = _Decomposer(Builder(owner.where), may_branch)
    if owner.name == "each":
        inner.magnitudes = {
            x.results[0]: x.a for x in body.walk() if x.name == "abs" and x.a.type.dtype in (F32, F64)
        }
    inner.rebuild(body.ops)
    return replace(inner.builder.finish(inner.flat(body.results)), params=body.params)


def _runs_down_columns(access: Op) -> bool:
    type = access.payload.type
    is_matrix = type.columns and type.columns == access.attrs.get("columns") and type.shape[0] > 1
    return bool(is_matrix and access.row_stride.is_always(1) and not access.stride.is_always(1))
