"""What makes IR well formed, stated apart from the code that builds it."""

from warpsimd.dtypes import BOOL
from warpsimd.errors import CompileError
from warpsimd.ir import WARP_SIZE, Body, Constant, Function, Op, Type, Value
from warpsimd.ops import OPS, result_types


class InvalidIR(AssertionError):
    """A bug in the compiler, never in the user's function."""


def verify(function: Function, *, lowered: bool = False) -> Function:
    _verify_body(function.body, set(function.inputs))
    if lowered:
        for op in function.body.walk():
            if any(value.type.width not in (None, WARP_SIZE) for value in op.operands + op.results):
                raise InvalidIR(f"{op.where}: {op.name} has more or less than one element per lane")
    return function


def _verify_body(body: Body, outer: set[Value]) -> None:
    visible = set(outer)

    def all_visible(values: tuple[Value, ...]) -> bool:
        return all(isinstance(value, Constant) or value in visible for value in values)

    for op in body.ops:
        if not all_visible(op.operands):
            raise InvalidIR(f"{op.where}: {op.name} uses a value that is not defined there")
        for nested in op.bodies:
            _verify_body(nested, visible)
        if _types(op.results) != _expected_types(op):
            raise InvalidIR(f"{op.where}: {op.name} has results of the wrong type")
        if not visible.isdisjoint(op.results):
            raise InvalidIR(f"{op.where}: {op.name} defines a value again")
        visible.update(op.results)
    if not all_visible(body.results):
        raise InvalidIR("a body yields a value that is not defined there")


def _expected_types(op: Op) -> tuple[Type, ...]:
    if op.name == "if":
        yields = [_types(body.results) for body in op.bodies]
        if _types(op.operands) != (Type(BOOL),) or len(yields) != 2 or yields[0] != yields[1]:
            raise InvalidIR(f"{op.where}: an if needs a uniform condition and two sides that agree")
        return yields[0]
    if op.name not in OPS or op.bodies:
        raise InvalidIR(f"{op.where}: there is no op {op.name} of this form")
    try:
        return result_types(op.name, op.operands, op.attrs)
    except (CompileError, TypeError) as error:
        raise InvalidIR(f"{op.where}: {op.name} breaks its type rule: {error.args[0]}") from error


def _types(values: tuple[Value, ...]) -> tuple[Type, ...]:
    return tuple(value.type for value in values)
