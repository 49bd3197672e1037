"""The entry point of this package, which calls a decorated function so that its control flow is traced."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from warpsimd.control import hooks, watched_calls
from warpsimd.control.calls import callee
from warpsimd.control.flow import Flow
from warpsimd.errors import raised_at
from warpsimd.language.tracing import current, refuse, with_control_flow

_Result = TypeVar("_Result")


def trace(
    function: Callable[..., Any],
    constants: Sequence[Any],
    invoke: Callable[[Callable[..., Any]], _Result],
    may_call_math: Callable[[], bool],
) -> _Result:
    """Calls `invoke` with the rewritten function, or on the "python" backend with the function itself.

    `constants` are the function's constant arguments. Like its globals they outlive the call, so run-time
    control flow may not change them. If it may call `math`, the "python" backend too runs a copy of it.
    """
    context = current()
    assert context
    context.may_call_math = may_call_math
    if not context.builder:
        context.rewrite = watched_calls.callee if may_call_math() else None
        return invoke(with_control_flow(function))
    context.flow = Flow(context, [function, *constants], hooks, trace.__code__)
    context.rewrite = callee
    try:
        return invoke(callee(function))
    except RecursionError as error:
        raise refuse(
            "calls and branches go too deep here: write a recursion as a loop", raised_at(error)
        ) from None
