"""The one door between user code and the ops: `apply` records an op, or computes it at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple, Self

from warpsimd.builder import Builder
from warpsimd.errors import CompileError, KernelFault, Where, user_frame
from warpsimd.ir import Constant, Grid, Value
from warpsimd.meanings import Fault
from warpsimd.ops import OPS, Kind, evaluate


class Handle:
    """A user's handle on an IR value."""

    _value: Value

    @classmethod
    def _of(cls, value: Value) -> Self:
        handle = object.__new__(cls)
        handle._value = value
        return handle

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # immutable


class Options(NamedTuple):
    """What a decorator was given."""

    fast_math: bool = False
    checked: bool = False


@dataclass
class Context:
    """The function that is being traced, or with no builder run by the "python" backend."""

    builder: Builder | None = None
    grid: Grid | None = None
    options: Options = field(default_factory=Options)
    lanewise_only: bool = False
    follows_user_lines: bool = True
    values: set[Value] = field(default_factory=set)  # those of this trace or elementwise call
    refusal: CompileError | None = None  # stands even if the function catches it, as Python would not have

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _context.set(self)
        try:
            yield
        finally:
            _context.reset(token)
        if self.refusal:
            raise self.refusal


_context = ContextVar[Context | None]("context", default=None)
current = _context.get


def options() -> Options:
    return context.options if (context := current()) else Options()


def apply(name: str, *operands: Value, **attrs: Any) -> Value:
    (result,) = apply_all(name, *operands, **attrs)
    return result


def apply_all(name: str, *operands: Value, **attrs: Any) -> tuple[Value, ...]:
    if OPS[name].kind is Kind.CROSS_LANE:
        refuse_in_elementwise()
    require_in_scope(*operands)
    context = current()
    if not (context and context.builder):
        try:
            known = evaluate(name, operands, attrs)  # type: ignore[arg-type]  # only constants are in scope
        except Fault as fault:
            raise KernelFault(str(fault)) from None
        if context and context.lanewise_only:
            context.values.update(known)
        return known
    if context.follows_user_lines:
        frame = user_frame()
        context.builder.where = Where.of(frame)
        _name_after_variables(frame)
    results = context.builder.emit_all(name, *operands, **attrs)
    context.values.update(results)
    return results


def require_in_scope(*values: Value) -> None:
    context = current()
    for value in values:
        if context and value in context.values:
            continue
        if not isinstance(value, Constant):
            raise CompileError(
                "this value belongs to another trace, which has ended: return it or store it in an array, "
                "instead of keeping it in a global, a cache or an attribute"
            )
        if value.type.width:
            refuse_in_elementwise()


def refuse_in_elementwise() -> None:
    if (context := current()) and context.lanewise_only:
        raise CompileError(
            "an elementwise function sees each element alone, but this depends on the other lanes, their "
            "number or their order: use ws.jit, which works on whole rows"
        )


def _name_after_variables(frame: FrameType) -> None:
    for name, handle in frame.f_locals.items():
        if isinstance(handle, Handle) and not isinstance(handle._value, Constant):
            handle._value.name = handle._value.name or name
