"""Building IR: ops are type-checked, simplified and shared as they are added."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from warpsimd.dtypes import FLOATS, INTEGERS
from warpsimd.errors import Where
from warpsimd.ir import Body, Constant, Op, Type, Value
from warpsimd.ops import OPS, Kind, evaluate, result_types
from warpsimd.prune import prune
from warpsimd.simplify import bounds_of, unchanged_operand


class Builder:
    def __init__(self, where: Where) -> None:
        self.where = where  # the line that new ops are credited to
        self.body = Body()
        self.out_of_scope: set[Value] = set()
        self._computed = ChainMap[Hashable, Value]()
        self._last_closed: tuple[Body | None, Mapping[Hashable, Value]] = None, {}

    def emit(self, name: str, *operands: Value, **attrs: Any) -> Value:
        (result,) = self.emit_all(name, *operands, **attrs)
        return result

    def emit_all(self, name: str, *operands: Value, **attrs: Any) -> tuple[Value, ...]:
        """Add an op with any number of results."""
        types, kind = result_types(name, operands, attrs), OPS[name].kind
        if kind not in (Kind.READ, Kind.EFFECT):
            key = (name, *map(value_key, operands), *attrs.items())
            if (result := self._computed.get(key)) is None:
                result = self._computed[key] = self._pure(name, operands, attrs, types[0])
            return (result,)
        results = tuple(map(Value, types))
        if results or not operands[0].is_always(0):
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
        if name in ("add", "mul") and constants and type.dtype in INTEGERS and not type.width:
            base, factor, term = operands[operands[0] is constants[0]].affine
            number = constants[0].bounds.low
            result._affine = (
                (base, factor, term + number) if name == "add" else (base, factor * number, term * number)
            )
        self.body.ops.append(Op(name, operands, attrs, (result,), self.where))
        return result

    @contextmanager
    def nested(self, *params: Value) -> Iterator[Body]:
        """Ops go into a new body, which is for the caller to place."""
        outer = self.body, self._computed
        inner = self.body = Body(params=params)
        self._computed = self._computed.new_child()
        try:
            yield inner
        finally:
            self._last_closed = inner, self._computed.maps[0]
            self.body, self._computed = outer
            self.out_of_scope.update(params, *(op.results for op in inner.ops))

    def splice(self, body: Body) -> None:
        """Places a nested body's ops here, as if it had not been nested."""
        self.body.ops += body.ops
        if body is self._last_closed[0]:
            self._computed.update(self._last_closed[1])
        self.out_of_scope.difference_update(*(op.results for op in body.ops))

    def steer(
        self,
        name: str,
        operands: Sequence[Value] = (),
        bodies: Sequence[Body] = (),
        results: Sequence[Value] = (),
        **attrs: Any,
    ) -> Op:
        """Add an `if`, `loop`, `block` or `exit`."""
        self.body.ops.append(Op(name, tuple(operands), attrs, tuple(results), self.where, tuple(bodies)))
        return self.body.ops[-1]

    def branch(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> tuple[Value, ...]:
        """Add an `if` on a uniform condition. Each callback builds one side, and returns its results."""
        if isinstance(condition, Constant):
            return tuple(then() if condition.is_always(1) else otherwise())
        bodies = []
        for build in (then, otherwise):
            with self.nested() as body:
                body.results = tuple(build())
            bodies.append(body)
        return self.steer("if", [condition], bodies, [Value(x.type) for x in body.results]).results

    def finish(self, results: Sequence[Value] = ()) -> Body:
        return prune(Body(self.body.ops, tuple(results)))


def value_key(value: Value) -> Hashable:
    """Equal for two values that are surely the same."""
    return (value.type, value.data.tobytes()) if isinstance(value, Constant) else value
