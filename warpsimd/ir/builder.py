"""Builds IR. Each op is type-checked, folded and simplified as it is added, and equal pure ops are merged."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from warpsimd.errors import Where
from warpsimd.ir.bounds import bounds_of, unchanged_operand
from warpsimd.ir.definitions import Kind
from warpsimd.ir.dtypes import FLOATS, I64, INTEGERS, DType
from warpsimd.ir.function import Body, Op
from warpsimd.ir.hardware import MAX_WIDTH
from warpsimd.ir.nodes import Bounds, Constant, Label, Type, Value, power_of_two_dividing
from warpsimd.ir.ops import OPS, evaluate, result_types
from warpsimd.ir.prune import prune

Values = tuple[Value, ...]
_Side = Callable[[], Sequence[Value] | None]
_NEVER_MERGED = (Kind.READ, Kind.EFFECT)


class Builder:
    """Appends ops to `body`. An op that simplifies away adds nothing, and gives an existing value."""

    def __init__(self, where: Where) -> None:
        self.where = where  # the source line that new ops are attributed to
        self.body = Body()
        self.enclosing: list[Body] = []  # the bodies that are open around `body`, from the outermost
        self.out_of_scope: set[Value] = set()  # the values of nested bodies that have been closed
        self.after_body: Callable[[], None] = lambda: None  # It is called at the end of each nested body.
        # The results of each pure op in scope, for merging equal ones. Those of inner bodies come last.
        self._computed: dict[Hashable, Values] = {}
        # The body that was closed last, with its entries of `_computed`, which `splice` puts back.
        self._last_closed: tuple[Body | None, list[tuple[Hashable, Values]]] = None, []

    def emit(self, name: str, *operands: Value, **attrs: Any) -> Value:
        """Adds an op that has one result."""
        (result,) = self.emit_all(name, *operands, **attrs)
        return result

    def emit_all(self, name: str, *operands: Value, **attrs: Any) -> tuple[Value, ...]:
        """Adds an op with any number of results."""
        if OPS[name].kind not in _NEVER_MERGED:
            key = (name, *map(value_key, operands), *attrs.items())
            if (known := self._computed.get(key)) is None:
                known = self._computed[key] = self._pure(name, operands, attrs)
            return known
        results = tuple(map(Value, result_types(name, operands, attrs)))
        enabled = operands[0]
        return self._append(name, operands, attrs, results) if results or not enabled.is_always(0) else ()

    def _pure(self, name: str, operands: Values, attrs: dict[str, Any]) -> Values:
        """Returns constants or existing values if those equal the op's results, and else adds the op."""
        constants = [operand for operand in operands if isinstance(operand, Constant)]
        # A constant that is too wide for a warp can be lowered only while its elements are all alike.
        is_wide_scan = name == "scan" and (operands[0].type.width or 0) > MAX_WIDTH
        if operands and len(constants) == len(operands) and not is_wide_scan:
            return tuple(map(_with_known_bounds, evaluate(name, constants, attrs)))
        type, *other_types = result_types(name, operands, attrs)
        if other_types:
            return self._append(name, operands, attrs, tuple(map(Value, (type, *other_types))))
        bounds = bounds_of(name, operands, attrs, type.dtype)
        if type.dtype not in FLOATS and bounds.low == bounds.high:
            known: Value | None = integer_constant(bounds.low, type.dtype)
        else:
            known = unchanged_operand(name, operands, attrs)
        if known:
            return (known if known.type == type else self.emit("splat", known, shape=type.shape),)
        result = Value(type, bounds=bounds)
        if name in ("add", "mul") and constants and type.dtype in INTEGERS and not type.width:
            a, b = operands
            base, factor, term = (b if a is constants[0] else a).affine
            number = constants[0].bounds.low
            result._affine = (
                (base, factor, term + number) if name == "add" else (base, factor * number, term * number)
            )
        return self._append(name, operands, attrs, (result,))

    def _append(self, name: str, operands: Values, attrs: dict[str, Any], results: Values) -> Values:
        self.body.ops.append(Op(name, operands, attrs, results, self.where))
        return results

    @contextmanager
    def nested(self, *params: Value) -> Iterator[Body]:
        """Sends new ops into a fresh body, which the caller gives to a control flow op or to `splice`."""
        outer, computed, count = self.body, self._computed, len(self._computed)
        self.enclosing.append(outer)
        inner = self.body = Body(params=params)
        try:
            yield inner
            self.after_body()
        finally:
            self._last_closed = inner, [computed.popitem() for _ in range(len(computed) - count)]
            self.body = self.enclosing.pop()
            self.out_of_scope.update(params, *[op.results for op in inner.ops])

    @contextmanager
    def reopened(self, body: Body) -> Iterator[None]:
        """Sends new ops to the end of a nested body that is closed, but before any `exit` that ends it."""
        with self.nested() as added:
            yield
        end = len(body.ops) - (bool(body.ops) and body.ops[-1].name == "exit")
        body.ops[end:end] = added.ops

    def splice(self, body: Body) -> None:
        """Appends the ops of a nested body to the current one, and brings their results back into scope."""
        self.body.ops += body.ops
        if body is self._last_closed[0]:
            self._computed.update(self._last_closed[1])
        self.out_of_scope.difference_update(*[op.results for op in body.ops])

    def emit_control_flow(
        self,
        name: str,
        operands: Sequence[Value] = (),
        bodies: Sequence[Body] = (),
        results: Sequence[Value] = (),
        **attrs: Any,
    ) -> Op:
        """Adds an `if`, `loop`, `block` or `exit`."""
        self.body.ops.append(Op(name, tuple(operands), attrs, tuple(results), self.where, tuple(bodies)))
        return self.body.ops[-1]

    def branch(self, condition: Value, then: _Side, otherwise: _Side) -> tuple[Value, ...]:
        """Adds an `if`. Each callback builds one side, and returns its results."""
        if isinstance(condition, Constant) and condition.is_splat:
            return tuple((then() if condition.is_always(1) else otherwise()) or ())
        bodies = []
        for build in (then, otherwise):
            with self.nested() as body:
                body.results = tuple(build() or ())
            bodies.append(body)
        return self.emit_control_flow(
            "if", [condition], bodies, [Value(x.type) for x in body.results]
        ).results

    def repeat(
        self, count: int | Value, iterate: Callable[..., Sequence[Value] | None], *initial: Value
    ) -> Sequence[Value]:
        """Adds a loop. `iterate` builds its body from an index below `count` and the values that it carries.

        Returns the values that the last iteration gives. `count` is at least 1.
        """
        if count == 1:
            return iterate(integer_constant(0, I64), *initial) or ()
        limit = count if isinstance(count, Value) else integer_constant(count, I64)
        last = self.emit("sub", limit, integer_constant(1, I64))
        label, index = Label(), Value(Type(I64), bounds=Bounds(0, max(last.bounds.high, 0)))
        carried, results = ([Value(x.type) for x in initial] for _ in range(2))
        with self.nested() as around:
            with self.nested(index, *carried) as iteration:
                passed = iterate(index, *carried) or ()
                with self.nested() as leave:
                    self.emit_control_flow("exit", passed, label=label)
                is_last = self.emit("eq", index, last)
                self.emit_control_flow("if", [is_last], [leave, Body()])
                iteration.results = (self.emit("add", index, integer_constant(1, I64)), *passed)
            self.emit_control_flow("loop", [integer_constant(0, I64), *initial], [iteration])
        return self.emit_control_flow("block", [], [around], results, label=label).results

    def finish(self, results: Sequence[Value] = ()) -> Body:
        """Returns the function's body, without the ops that neither `results` nor an effect depends on."""
        return prune(Body(self.body.ops, tuple(results)))


@lru_cache(maxsize=4096)
def integer_constant(number: int, dtype: DType) -> Constant:
    """Returns an integer or bool constant. Its bounds are set here, since NumPy is slow to find them."""
    constant, number = Constant.scalar(number, dtype), int(number)
    constant.bounds = Bounds(number, number, power_of_two_dividing(number))
    return constant


def _with_known_bounds(folded: Constant) -> Constant:
    is_integer = not (folded.type.width or folded.type.dtype in FLOATS)
    return integer_constant(folded.data.item(), folded.type.dtype) if is_integer else folded


def value_key(value: Value) -> Hashable:
    """Returns a key that is equal only for the same value, or for constants with the same type and bits."""
    if not isinstance(value, Constant):
        return value
    is_splat = value.type.width and value.is_splat  # A wide row's key would otherwise take megabytes.
    return value.type, (value.data[:, :1] if is_splat else value.data).tobytes()
