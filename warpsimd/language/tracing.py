"""The state of the current trace, and `apply`, which turns each operation of the language into an IR op.

While a function is traced, `apply` appends the op to its IR. On the "python" backend and outside kernels,
it evaluates the op at once.
"""

import dis
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any, NamedTuple, Self

from warpsimd.errors import (
    CompileError,
    KernelFault,
    Reached,
    Where,
    fault_message,
    raised_at,
    warn_if_flushing_subnormals,
)
from warpsimd.ir.builder import Builder
from warpsimd.ir.definitions import Kind
from warpsimd.ir.function import Op
from warpsimd.ir.hardware import MAX_WIDTH
from warpsimd.ir.nodes import Constant, Grid, Shared, Value
from warpsimd.ir.ops import OPS, evaluate
from warpsimd.ir.semantics.values import Fault
from warpsimd.language.broadcasting import broadcast_together
from warpsimd.language.origins import mark_if_all, marked, passes_mark
from warpsimd.reflection.objects import Traced
from warpsimd.user_code import user_frame

# These two limits turn a function that unrolls too far into an error, where it would seem to hang.
MAX_OPS = 50_000
# Work is tracing that records no op. An unrolled iteration or a call is one unit, which takes about 20 µs.
MAX_WORK = 240_000
WORK_PER_FOLDED_OP = 2  # An op is folded if its operands are constants, or if it repeats an earlier op.
SWIZZLE_INDICES_PER_WORK = 64  # A swizzle costs one more unit for every this many indices.

# The operands of these ops broadcast. A load or a store is not among them, as its value decides its shape.
_BROADCASTING = {name for name, op in OPS.items() if op.kind is Kind.LANEWISE or op.indexed} | {"fault"}


class Handle(Traced):
    """The base of the scalars, vectors and masks that user code holds. Each wraps one IR value."""

    _value: Value

    @classmethod
    def _of(cls, value: Value) -> Self:
        handle = object.__new__(cls)
        handle._value = value
        return handle

    def __copy__(self) -> Self:
        """Returns the same object, since it is immutable."""
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        """Returns the same object, since it is immutable."""
        return self


class Options(NamedTuple):
    """The compile options that were passed to a decorator such as `ws.kernel`."""

    fast_math: bool = False
    checked: bool = False
    dependent: bool = False


@dataclass
class Context:
    """The state of one trace, or of one run on the "python" backend, which has no `builder`."""

    builder: Builder | None = None
    grid: Grid | None = None
    options: Options = field(default_factory=Options)
    lanewise_only: bool = False  # It is true in an elementwise function, which may not look across lanes.
    position: Value | None = None  # It is the `element_id()` or the `row_id()` of a mapped function.
    elements: Any = None  # It is the state of the elementwise function that is running, if one is.
    follows_user_lines: bool = True  # It says whether each op is tagged with the user's source line.
    values: set[Value] = field(default_factory=set)  # This trace or elementwise call made these values.
    refusal: CompileError | None = None  # The first error from `refuse` is raised again if it was caught.
    recorded: int = 0  # This many ops count toward MAX_OPS.
    work: int = 0  # This many units count toward MAX_WORK.
    rewrite: Callable[[Any], Any] | None = None  # It gives what to call in place of a user's function.
    may_call_math: Callable[[], bool] = bool  # It says whether the "python" backend watches the calls.

    # Only the "python" backend uses these.
    has_branched: bool = False  # It is true once Python has used a scalar's value, as in a condition.
    leader: int | None = None  # It is the element whose path an elementwise function is following.
    block: Any = None  # It schedules the warps of this thread block, which take turns.

    # Only tracing uses these.
    is_differentiated: bool = False  # The trace is for `ws.vjp`.
    flow: Any = None  # It tracks the run-time branches and loops around the current statement.
    calls: list[tuple[str, Where]] = field(default_factory=list)  # Each active call has a name and a site.
    not_rewritten: dict[CodeType, str] = field(default_factory=dict)  # It says why each rewrite failed.
    placeholders: list[tuple[Any, str]] = field(default_factory=list)  # Each has a value and its format spec.
    _last_call: tuple[Any, ...] = ()  # It caches the frame, bytecode offset and line of the last user call.

    def __post_init__(self) -> None:
        if self.builder:
            self.builder.after_body = self.count_work

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Makes this the current context. On exit, it raises any error from `refuse` that was caught."""
        for value in (*self.values, *(self.grid.values if self.grid else ())):
            value.is_marked = True
        warn_if_flushing_subnormals()
        token = _context.set(self)
        try:
            yield
        except Exception as error:
            if self.has_branched and _is_kernel_fault(error):
                fault = KernelFault(fault_message(error), raised_at(error))._at(None, self.leader)
                raise fault.with_traceback(error.__traceback__) from error
            raise
        finally:
            _context.reset(token)
            # The cached frame would keep its callers' arrays alive until the next garbage collection.
            self._last_call = ()
        if self.refusal:
            raise self.refusal

    def _line_with_stack(self, frame: FrameType) -> Where:
        """Returns the current line of `frame`, with the user's call stack for error messages."""
        where = Reached.of(frame)
        if self.calls and isinstance(where, Reached):
            names, sites = zip(*self.calls, strict=True)
            where.stack = tuple(zip(names, (*sites[1:], Where.of(frame)), strict=True))
        return where

    def register_ops(self, ops: Sequence[Op]) -> None:
        """Tags new ops with the user's source line, and counts them toward the limit."""
        assert self.builder
        if self.follows_user_lines:
            frame = user_frame()
            if self._last_call[:2] != (frame, frame.f_lasti):  # One call often makes many ops.
                self._last_call = frame, frame.f_lasti, self._line_with_stack(frame)
                _name_after_variables(frame)
            for op in ops:
                op.where = self.builder.where = self._last_call[2]
        self.count_ops(len(ops))

    def count_work(self, work: int = 1) -> None:
        """Counts toward MAX_WORK. A loop over constants records no ops, but still takes time to trace."""
        self.work += work
        if self.work > MAX_WORK:
            raise refuse(
                "this function unrolls too far to be traced, counting its work on constants: ws.range(n) "
                "stays a loop, and a table can be computed beforehand with NumPy"
            )

    def count_ops(self, count: int) -> None:
        self.recorded += count
        if self.recorded > MAX_OPS:
            raise refuse(
                f"this function unrolls to more than {MAX_OPS:,} operations: ws.range(n) stays a loop"
            )


def _is_kernel_fault(error: Exception) -> bool:
    """Returns whether a traced kernel would report this Python exception as a fault.

    That is so for a `raise`, an `assert` or an arithmetic error in the user's own code.
    """
    innermost = error.__traceback__
    while innermost and innermost.tb_next:
        innermost = innermost.tb_next
    assert innermost
    code = innermost.tb_frame.f_code
    is_raise = code.co_code[innermost.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    is_arithmetic = isinstance(error, ZeroDivisionError) or str(error).startswith(
        ("range() arg 3", "negative shift")
    )
    return (is_raise or is_arithmetic) and raised_at(error) == Where(code.co_filename, innermost.tb_lineno)


_context = ContextVar[Context | None]("context", default=None)
current = _context.get


def options() -> Options:
    return context.options if (context := current()) else Options()


def with_control_flow(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a user's callback, rewritten while tracing so that it can branch on run-time values."""
    context = current()
    return context.rewrite(function) if context and context.rewrite else function


def apply(name: str, *operands: Value, **attrs: Any) -> Value:
    """Calls `apply_all` for an op that has exactly one result, and returns that result."""
    (result,) = apply_all(name, *operands, **attrs)
    return result


def apply_all(name: str, *operands: Value, **attrs: Any) -> tuple[Value, ...]:
    """Records the op `name` in the trace, or evaluates it if nothing is traced. Returns its results."""
    loads_vector = name == "load" and operands[-1].type.width
    if loads_vector or OPS[name].kind is Kind.CROSS_LANE:
        refuse_in_elementwise()
    require_in_scope(*operands)
    for operand in operands:
        if operand.type.columns and name in _BROADCASTING:
            operands = broadcast_together(apply, operands)
            break
    context = current()
    if context and context.elements:
        operands = context.elements.before(name, operands)
    if not (context and context.builder):
        try:
            known = evaluate(name, operands, attrs)  # type: ignore[arg-type]  # only constants are in scope
        except Fault as fault:
            raise KernelFault(str(fault))._at(None, fault.lane) from None
        if context and passes_mark(name, operands):
            for result in known:
                result.is_marked = True
        if context and context.lanewise_only:
            context.values.update(known)
        return known
    ops = context.builder.body.ops
    before = len(ops)
    results = context.builder.emit_all(name, *operands, **attrs)
    if passes_mark(name, operands):  # A value that the op simplifies to may have other uses with no mark.
        results = tuple(marked(x) if len(ops) > before or type(x) is Constant else x for x in results)
    context.values.update(results)
    if len(ops) > before:
        context.register_ops(ops[before:])
    else:
        context.count_work(WORK_PER_FOLDED_OP)
    if name == "swizzle":
        context.count_work(len(attrs["indices"]) // SWIZZLE_INDICES_PER_WORK)
    return results


def branch(
    condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    """Emits an `if` for library code, and returns the values of the side that is taken.

    Both sides are traced if the condition is not a constant, so neither may change a Python object.
    """
    if isinstance(condition, Constant):
        return then() if condition.is_always(1) else otherwise()
    context = current()
    assert context and context.builder
    results = context.builder.branch(condition, then, otherwise)
    sides = [body.results for body in context.builder.body.ops[-1].bodies]
    for result, *incoming in zip(results, *sides, strict=True):
        mark_if_all(result, incoming)
    context.values.update(results)
    return results


def repeat(count: Value, iterate: Callable[..., Sequence[Value]], *initial: Value) -> Sequence[Value]:
    """Emits a loop for library code, as `Builder.repeat` does. `iterate` may change no Python object."""
    context = current()
    assert context
    if not context.builder:
        for index in range(count.bounds.low):
            initial = (*iterate(Constant.scalar(index), *initial),)
        return initial

    def iteration(*params: Value) -> Sequence[Value]:
        context.values.update(params)
        return iterate(*params)

    results = context.builder.repeat(count, iteration, *initial)
    context.values.update(results)
    return results


def refuse(message: str, where: Where | None = None) -> CompileError:
    """Returns a `CompileError` that fails the trace even if the user's code catches it.

    Plain Python would not have raised here, so an `except` clause must not change what the kernel does.
    """
    refusal = CompileError(message, where)
    if context := current():
        context.refusal = context.refusal or refusal
    return refusal


def why_not_rewritten() -> str:
    """Explains why a function on the call stack has no run-time control flow, or returns "" if all have it.

    The callers count too, because the helpers of a function that was not rewritten are not rewritten either.
    """
    reasons = context.not_rewritten if (context := current()) else {}
    codes = [frame.f_code for frame, _ in walk_stack(user_frame()) if frame.f_code in reasons]
    return f"{codes[0].co_name}() runs as plain Python because {reasons[codes[0]]}" if codes else ""


def require_in_scope(*values: Value) -> None:
    """Raises if a value has escaped from another trace, or from a branch or a loop that has ended."""
    context = current()
    for value in values:
        if type(value) is Constant and not value.type.width:
            continue
        if context and context.builder and value in context.builder.out_of_scope:
            raise refuse(
                "this value was computed under run-time control flow that has ended: keep it in a variable, "
                "a list, a dict or an attribute, not in a cache or a generator"
            )
        if (context and value in context.values) or isinstance(value, Shared):
            continue
        if not isinstance(value, Constant):
            raise CompileError(
                "this value belongs to another trace, which has ended: return it or store it in an array, "
                "instead of keeping it in a global, a cache or an attribute"
            )
        if value.type.width:
            refuse_in_elementwise()
            if context and value.type.width > MAX_WIDTH:
                refuse_wide_in_kernel(value.type.width)
                if context.builder and not value.is_splat:
                    raise refuse(
                        f"a captured vector has at most {MAX_WIDTH} elements, not {value.type.width}: pass "
                        "a wider row as an argument"
                    )


def refuse_wide_in_kernel(width: int) -> None:
    """Refuses a vector that is too wide for one warp, where the user's code is that of one warp."""
    if width > MAX_WIDTH and (context := current()) and context.grid and context.follows_user_lines:
        raise CompileError(
            f"in a ws.kernel a vector has from 1 to {MAX_WIDTH} elements, not {width}: loop over pieces, or "
            "use ws.jit, which spreads a wider row over warps"
        )


def refuse_in_elementwise() -> None:
    if (context := current()) and context.lanewise_only:
        raise CompileError(
            "an elementwise function sees each element alone, but this depends on the other lanes, their "
            "number or their order: use ws.jit, which works on whole rows"
        )


def _name_after_variables(frame: FrameType) -> None:
    """Names IR values after the user's local variables, so that the generated code is easier to read."""
    for name, handle in frame.f_locals.items():
        if issubclass(type(handle), Handle) and not isinstance(handle._value, Constant):
            handle._value.name = handle._value.name or name
