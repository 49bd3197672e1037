"""Finds each `exp` of a vector less its own maximum, as in a softmax. A shorter formula serves those."""

from collections.abc import Sequence
from dataclasses import replace

from warpsimd.ir.builder import Builder
from warpsimd.ir.dtypes import F32, HALVES
from warpsimd.ir.function import Function, Op
from warpsimd.ir.nodes import Constant, Value
from warpsimd.ir.rebuild import Rebuilder


def with_shorter_exps(function: Function) -> Function:
    """It must run before a row is spread, which takes the reduction apart."""
    marker = _Marker(function)
    if not marker.found:
        return function
    marker.rebuild(function.body.ops)
    return replace(function, body=marker.builder.finish())


class _Marker(Rebuilder):
    def __init__(self, function: Function) -> None:
        super().__init__(Builder(function.where))
        self.producers = {x: op for op in function.body.walk() for x in op.results}
        self.found = {
            op
            for op in function.body.walk()
            if op.attrs == {"function": "exp", "fast": False} and self._is_never_positive(op.operands[0])
        }

    def rebuild_op(self, op: Op) -> Sequence[Sequence[Value]]:
        is_found = op in self.found
        return super().rebuild_op(
            replace(op, attrs={**op.attrs, "function": "exp_below_1"}) if is_found else op
        )

    def _is_never_positive(self, x: Value) -> bool:
        if (op := self.producers.get(x)) is None:
            return False
        if op.name in ("mul", "div"):
            return (
                isinstance(op.b, Constant) and bool((op.b.data > 0).all()) and self._is_never_positive(op.a)
            )
        return op.name == "sub" and self._is_maximum_of(op.b, op.a)

    def _is_maximum_of(self, top: Value, x: Value) -> bool:
        is_half = x.type.dtype in HALVES  # Its maximum is taken in f32, between two exact casts.
        fold = self.producers.get(self._before_cast(top) if is_half else top)
        if not fold or fold.name != "reduce" or fold.attrs["fold"] != "max":
            return False
        (source,), is_own_line = fold.sources, "columns" not in fold.attrs or fold.attrs.get("repeats")
        is_exact = source.type.dtype == F32
        return bool(is_own_line and is_exact and x is (self._before_cast(source) if is_half else source))

    def _before_cast(self, x: Value) -> Value:
        op = self.producers.get(x)
        return op.operands[0] if op and op.name == "cast" else x
