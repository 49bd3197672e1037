"""Computes and carries integers in 32 bits where their bounds allow, and divides unsigned where they do."""

from collections.abc import Sequence
from dataclasses import replace

from warpsimd.errors import Where
from warpsimd.ir.builder import Builder
from warpsimd.ir.dtypes import I32, I64, INTEGERS, U32, U64, DType
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Type, Value
from warpsimd.ir.rebuild import Rebuilder

DIVISIONS = "div_trunc", "rem_trunc"


def narrowed(body: Body, where: Where) -> Body:
    narrower = _Narrower(body, where)
    narrower.rebuild(body.ops)
    results = [narrower.converted(x, x.type.dtype) for x in body.results]
    return replace(narrower.builder.finish(results), params=body.params)


def _first_to_hold(values: Sequence[Value], *dtypes: DType) -> DType | None:
    return next((dtype for dtype in dtypes if all(x.bounds.fit(dtype) for x in values)), None)


def _carried_type(phi: Value) -> DType:
    return (phi.type.dtype in (I64, U64) and _first_to_hold([phi], I32, U32)) or phi.type.dtype


def _working_type(op: Op) -> DType | None:
    """Returns a cheaper type that holds an op's integers, if it gives the same result in that."""
    is_short_shift = op.name in ("shl", "shr") and op.b.bounds.low >= 0 and op.b.bounds.high < 32
    if not (op.definition.narrows or is_short_shift or op.name in ("cast", "assume")):
        return None
    dtype = op.operands[-1].type.dtype
    integers = [x for x in op.operands + op.results if x.type.dtype in INTEGERS]
    if op.name in DIVISIONS and dtype in (I32, I64, U64):
        return _first_to_hold(integers, U32, I32, U64)
    return _first_to_hold(integers, I32, U32) if dtype in (I64, U64) else None


class _Narrower(Rebuilder):
    """An integer's copy may have any type that holds it, and each user converts it to the one it needs."""

    def __init__(self, body: Body, where: Where) -> None:
        super().__init__(Builder(where))
        self.flows = body.flows()

    def converted(self, value: Value, dtype: DType) -> Value:
        (copy,) = self.parts(value)
        is_right = copy.type.dtype == dtype or copy.type.dtype not in INTEGERS
        return copy if is_right else self.builder.emit("cast", copy, dtype=dtype)

    def fresh_parts(self, value: Value) -> Sequence[Value]:
        return [Value(Type(_carried_type(value)), bounds=value.bounds)]

    def passed_on(self, sender: Op | Body, values: tuple[Value, ...]) -> tuple[Value, ...]:
        if sender not in self.flows:
            return self.flat(values)
        return tuple(map(self.converted, values, map(_carried_type, self.flows[sender][1])))

    def rebuild_op(self, op: Op) -> Sequence[Sequence[Value]]:
        dtype = _working_type(op)
        operands = [self.converted(x, dtype or x.type.dtype) for x in op.operands]
        return [[result] for result in self.builder.emit_all(op.name, *operands, **op.attrs)]
