"""Checks that IR is well formed. The rules are stated here, apart from the code that builds IR."""

from warpsimd.errors import CompileError
from warpsimd.ir.definitions import Kind
from warpsimd.ir.dtypes import BOOL
from warpsimd.ir.function import Body, Function, Op
from warpsimd.ir.hardware import WARP_SIZE
from warpsimd.ir.nodes import Constant, Label, Type, Value
from warpsimd.ir.ops import OPS, result_types


class InvalidIR(AssertionError):
    """A bug in the compiler, never in the user's function."""


def verify(function: Function, *, lowered: bool = False) -> Function:
    """Returns `function`, or raises `InvalidIR`. With `lowered`, it must also be ready to print as CUDA."""
    _verify_body(function.body, {*function.inputs, *function.shared}, {None: ()})
    if lowered:
        for op in function.body.walk():
            if any(value.type.width not in (None, WARP_SIZE) for value in op.operands + op.results):
                raise InvalidIR(f"{op.where}: {op.name} has more or less than one element per lane")
            if op.definition.lowered_away:
                raise InvalidIR(f"{op.where}: {op.name} is left after lowering")
    return function


def _verify_body(body: Body, outer: set[Value], blocks: dict[Label | None, tuple[Value, ...]]) -> None:
    """`outer` holds the values in scope, and `blocks` the results of each enclosing block by its label."""
    visible = {*outer, *body.params}

    def all_visible(values: tuple[Value, ...]) -> bool:
        return all(isinstance(value, Constant) or value in visible for value in values)

    for op in body.ops:
        definition = OPS.get(op.name)
        if definition is None or len(op.bodies) != definition.bodies:
            raise InvalidIR(f"{op.where}: there is no op {op.name} of this form")
        if not all_visible(op.operands):
            raise InvalidIR(f"{op.where}: {op.name} uses a value that is not defined there")
        for nested in op.bodies:
            _verify_body(nested, visible, {**blocks, op.attrs["label"]: op.results} if op.attrs else blocks)
        if definition.kind is Kind.CONTROL:
            _verify_control_flow(op, blocks)
            if op is not body.ops[-1] and not Body([op]).falls_through:
                raise InvalidIR(f"{op.where}: the ops after this {op.name} cannot be reached")
        elif _types(op.results) != _expected_types(op):
            raise InvalidIR(f"{op.where}: {op.name} has results of the wrong type")
        if not visible.isdisjoint(op.results):
            raise InvalidIR(f"{op.where}: {op.name} defines a value again")
        visible.update(op.results)
    if not all_visible(body.results):
        raise InvalidIR("a body yields a value that is not defined there")


def _verify_control_flow(op: Op, blocks: dict[Label | None, tuple[Value, ...]]) -> None:
    try:
        op.bind(op.operands)
    except TypeError as error:
        raise InvalidIR(f"{op.where}: there is no op {op.name} of this form: {error}") from error
    if op.name == "if" and op.condition.type.dtype != BOOL:
        raise InvalidIR(f"{op.where}: an if needs a bool or a mask")
    receivers, senders = op.results, [body.results for body in op.bodies if body.falls_through]
    if op.name == "loop":
        receivers, senders = op.bodies[0].params, [op.operands, *senders]
    elif op.name == "exit":
        if op.attrs["label"] not in blocks:
            raise InvalidIR(f"{op.where}: an exit is outside its block")
        receivers, senders = blocks[op.attrs["label"]], [op.operands]
    if any(_types(sent) != _types(receivers) for sent in senders):
        raise InvalidIR(f"{op.where}: the paths that meet at this {op.name} do not agree on their types")


def _expected_types(op: Op) -> tuple[Type, ...]:
    try:
        return result_types(op.name, op.operands, op.attrs)
    except (CompileError, TypeError) as error:
        raise InvalidIR(f"{op.where}: {op.name} breaks its type rule: {error.args[0]}") from error


def _types(values: tuple[Value, ...]) -> tuple[Type, ...]:
    return tuple(value.type for value in values)
