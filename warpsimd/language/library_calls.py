"""What calls of NumPy's and of `math`'s functions have in common: who computes them, and their errors."""

from collections.abc import Iterable, Iterator
from typing import Any

from warpsimd.errors import CompileError
from warpsimd.ir.dtypes import FLOATS
from warpsimd.language.broadcasting import broadcast_type
from warpsimd.language.hints import spelling
from warpsimd.language.operands import Operand, is_run_time, unify, wrap
from warpsimd.language.origins import marked
from warpsimd.language.tracing import current, refuse


def operands_in(arguments: Iterable[Any]) -> Iterator[Operand]:
    """Yields our values among a call's arguments, and in those that are lists or tuples."""
    for x in arguments:
        if issubclass(type(x), Operand):
            yield x
        elif type(x) in (list, tuple):
            yield from operands_in(x)


def has_mark(arguments: Iterable[Any]) -> bool:
    """Returns whether an argument is a run-time value on every backend. See `origins`."""
    return any(x._value.is_marked for x in operands_in(arguments))


def with_mark(x: Any) -> Any:
    """Returns a scalar or a vector as one that counts as a run-time value. It must be called in a call."""
    context, value = current(), marked(x._value)
    assert context
    if x._value in context.values:  # The copy of a constant belongs to this call too.
        context.values.add(value)
    return type(x)._of(value)


def marked_like(result: Any, sources: Iterable[Any]) -> Any:
    """Marks a result just if one of its sources is marked, whichever ops or shortcuts have computed it."""
    if current() and has_mark(sources):
        return with_mark(result)
    if is_run_time(result):
        result._value.is_marked = False
    return result


def is_left_to_us(arguments: Iterable[Any]) -> bool:
    """Returns whether the library cannot compute a call with these arguments, or could only on "python"."""
    return any(x._value.is_marked or is_run_time(x) for x in operands_in(arguments))


def rejection(message: str) -> CompileError:
    """The library would not have raised, so a trace fails even if the error is caught. A debugger goes on."""
    return refuse(message) if (context := current()) and context.builder else CompileError(message)


def unsupported(call: str, name: str, method_of: type) -> CompileError:
    equivalent = spelling(name, method_of)
    remedy = f"write {equivalent}" if equivalent else "compute it beforehand, or from simpler functions"
    return rejection(f"{call} does not take a value that is known only when the kernel runs: {remedy}")


def cannot_be_told(call: str, name: str, method_of: type) -> CompileError:
    equivalent = spelling(name, method_of) or "it with methods and operators"
    return rejection(
        f"{call} cannot take a loop's counter, or a value that is a constant on some path, since plain "
        f"Python would compute that with other bits or another type: write {equivalent}, with a type as in "
        "x = ws.f32(i)"
    )


def of_one_type(call: str, arguments: Iterable[Any], floats_only: bool) -> list[Any]:
    """Returns the arguments as typed values, and raises unless they have the same element type."""
    values = unify(*arguments)
    common = broadcast_type(*(x.type for x in values))
    if floats_only and common.dtype not in FLOATS:
        raise CompileError(
            f"{call} takes floats, and does not promote {common}: convert it with .cast(f32) or .cast(f64)"
        )
    # A 1-D vector becomes a row, so that each step of a formula broadcasts as the whole does.
    return [wrap(x)[None] if common.columns and len(x.type.shape) == 1 else wrap(x) for x in values]
