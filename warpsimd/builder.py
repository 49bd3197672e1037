"""Building IR: ops are type-checked, simplified and shared as they are added."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from warpsimd.dtypes import FLOATS
from warpsimd.errors import Where
from warpsimd.ir import Body, Constant, Op, Type, Value
from warpsimd.ops import OPS, Kind, evaluate, result_types
from warpsimd.simplify import bounds_of, unchanged_operand


class Builder:
    def __init__(self, where: Where) -> None:
        self.where = where  # the line that new ops are credited to
        self.body = Body()
        self._computed = ChainMap[Hashable, Value]()

    def emit(self, name: str, *operands: Value, **attrs: Any) -> Value:
        (result,) = self.emit_all(name, *operands, **attrs)
        return result

    def emit_all(self, name: str, *operands: Value, **attrs: Any) -> tuple[Value, ...]:
        """Add an op with any number of results."""
        types, kind = result_types(name, operands, attrs), OPS[name].kind
        if kind not in (Kind.READ, Kind.EFFECT):
            key = (name, *map(_identity, operands), *attrs.items())
            if (result := self._computed.get(key)) is None:
                result = self._computed[key] = self._pure(name, operands, attrs, types[0])
            return (result,)
        results = tuple(map(Value, types))
        if kind is Kind.READ or not operands[0].is_always(0):
            self.body.ops.append(Op(name, operands, attrs, results, self.where))
        return results

    def _pure(self, name: str, operands: tuple[Value, ...], attrs: dict[str, Any], type: Type) -> Value:
        constants = [operand for operand in operands if isinstance(operand, Constant)]
        if operands and len(constants) == len(operands):
            return evaluate(name, constants, attrs)[0]
        bounds = bounds_of(name, operands, attrs, type.dtype)
        if type.dtype not in FLOATS and bounds.low == bounds.high:
            known: Value | None = Constant.scalar(bounds.low, type.dtype)
        else:
            known = unchanged_operand(name, operands, attrs)
        if known:
            return known if known.type == type else self.emit("splat", known, width=type.width)
        result = Value(type, bounds=bounds)
        self.body.ops.append(Op(name, operands, attrs, (result,), self.where))
        return result

    def branch(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> tuple[Value, ...]:
        """Add an `if` on a uniform condition. Each callback builds one side, and returns its results."""
        if isinstance(condition, Constant):
            return tuple(then() if condition.is_always(1) else otherwise())
        bodies = (self._nested(then), self._nested(otherwise))
        results = tuple(Value(result.type) for result in bodies[0].results)
        self.body.ops.append(Op("if", (condition,), {}, results, self.where, bodies))
        return results

    def _nested(self, build: Callable[[], Sequence[Value]]) -> Body:
        outer = self.body, self._computed
        inner = self.body = Body()
        self._computed = self._computed.new_child()
        inner.results = tuple(build())
        self.body, self._computed = outer
        return inner

    def finish(self, results: Sequence[Value] = ()) -> Body:
        return prune(Body(self.body.ops, tuple(results)))


def _identity(value: Value) -> Hashable:
    return (value.type, value.data.tobytes()) if isinstance(value, Constant) else value


def prune(body: Body, drop: str = "", used: set[Value] | None = None) -> Body:
    """A copy without the ops that nothing needs, nor those named `drop`."""
    used = set() if used is None else used
    used.update(body.results)
    kept = []
    for op in reversed(body.ops):
        if op.bodies:
            op = replace(op, bodies=tuple(prune(nested, drop, used) for nested in op.bodies))
            needed = any(nested.ops for nested in op.bodies)
        else:
            needed = OPS[op.name].kind is Kind.EFFECT and op.name != drop
        if needed or not used.isdisjoint(op.results):
            used.update(op.operands)
            kept.append(op)
    return Body(kept[::-1], body.results)
