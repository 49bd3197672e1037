"""The functions that rewritten code calls in place of Python's statements and operators.

Given constants, each hook does just what Python would. Given a run-time value, it asks `flow` to emit a
branch or a loop. A hook for a statement returns the `Jump` that its caller must pass on, or None.

Rewritten code reaches this module through a closure variable and names its members by strings. So the hooks
that log reads and make checks are imported here too, and listed in `__all__`.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from itertools import count
from types import CellType, GeneratorType
from typing import Any

from warpsimd.control.calls import callee
from warpsimd.control.checks import catching, text
from warpsimd.control.checks.accesses import (
    UpdatedOwner,
    before_write,
    check_added,
    check_each_unpacked,
    check_indexed,
    check_iterated,
)
from warpsimd.control.checks.introspection import identical, with_locals
from warpsimd.control.checks.text import check_padded, check_percent_values, modulo, require_known
from warpsimd.control.flow import Jump, PathEnded, RunBody, current_flow, require_flow
from warpsimd.control.mixed import Mixed, typed_form
from warpsimd.control.ranges import RunTimeRange, may_need_big_ints
from warpsimd.control.read_hooks import (
    attributes_of,
    current_monitor,
    items_of,
    log_comparison,
    log_each_unpacked,
    log_import,
    log_inspection,
    log_iteration,
    log_truth_test,
    log_use,
)
from warpsimd.control.snapshots import closure_cells, values_in_cell
from warpsimd.control.unroll_estimate import UnrollEstimate
from warpsimd.control.variables import Frame
from warpsimd.errors import CompileError, Where, fault_message
from warpsimd.ir.dtypes import BOOL
from warpsimd.ir.function import Body
from warpsimd.ir.nodes import ALWAYS, Value
from warpsimd.language.elements import current_elements
from warpsimd.language.indices import is_vector
from warpsimd.language.operands import Uniform, fault_if, is_run_time, nonzero, wrap
from warpsimd.language.printing import as_template
from warpsimd.language.tracing import refuse, require_in_scope
from warpsimd.language.type_names import key_in
from warpsimd.language.untyped import Number
from warpsimd.reflection.source import HOOKS_VARIABLE
from warpsimd.user_code import user_frame

__all__ = [
    "Jump", "UpdatedOwner", "attributes_of", "before_write", "callee", "check_added", "check_each_unpacked",
    "check_indexed", "check_iterated", "check_padded", "check_percent_values", "items_of",
    "log_each_unpacked", "log_import", "log_inspection", "log_iteration", "log_truth_test", "log_use",
    "modulo", "require_known", "with_locals",
]  # fmt: skip

MAX_CALL_DEPTH = 50
MAX_UNROLLED_ITERATIONS = 10_000  # of one loop
# A `while` with a constant condition and a run-time exit becomes a loop after this many iterations.
MAX_UNROLLED_WITH_EXITS = 32

# What `truth` returns: a Python bool if the condition is known while tracing, or else a run-time bool.
Flag = Any


def truth(x: Any) -> Flag:
    """Stands for `bool(x)` in a condition."""
    if issubclass(type(x), Mixed):
        x = typed_form(x if x._value.type.dtype == BOOL else operator.ne(x, 0))
    if is_vector(x) and (elements := current_elements()):
        flag = elements.truth(x)
        return flag if _varies(flag) else _constant_truth(flag)
    if not (isinstance(x, Uniform) and is_run_time(x)):
        return _constant_truth(x)
    require_in_scope(x._value)
    flag = Number._of(nonzero(x._value))
    return flag if is_run_time(flag) else _constant_truth(flag)  # The builder may have folded `x != 0`.


def _varies(flag: Flag) -> bool:
    return type(flag) is not bool


def _constant_truth(condition: object) -> bool:
    if flow := current_flow():
        flow.constant_decisions += 1
    return bool(condition)


def _empty_body() -> None:
    return None


def _users_cells(closure: Any) -> list[tuple[str, CellType]]:
    return [(name, cell) for name, cell in closure_cells(closure) if name != HOOKS_VARIABLE]


# Statements


def run_function(body: RunBody) -> Any:
    """Traces the whole body of a rewritten function inline, and returns the function's value."""
    flow, cells = require_flow(), _users_cells(body)
    flow.constant_decisions += 1  # What a helper costs may depend on its arguments.
    if sum(region.kind == "return" for region in flow.regions) >= MAX_CALL_DEPTH:
        raise refuse(
            f"calls go more than {MAX_CALL_DEPTH} deep here. Each is traced inline, so a recursion must be "
            "shallow and end by a constant condition: write it as a loop"
        )
    # Iterators are left out, so that `any(x > 0 for x in xs)` may return early at run time.
    arguments = [
        (name, x) for name, cell in cells for x in values_in_cell(cell) if not isinstance(x, Iterator)
    ]
    frame = user_frame()
    flow.context.calls.append((frame.f_code.co_name, Where.of(user_frame(frame.f_back))))
    try:
        with flow.variables.running(Frame(cells, arguments)):
            jump = flow.block("return", body)
    finally:
        flow.context.calls.pop()
    return jump and jump.value


def if_(flag: Flag, then: RunBody | None, otherwise: RunBody | None) -> Jump | None:
    if not _varies(flag):
        return ((then if flag else otherwise) or _empty_body)()
    require_flow().branch(flag._value, then or _empty_body, otherwise or _empty_body)
    return None


def _loop_statement(run: Callable[[RunBody], Jump | None], otherwise: RunBody | None) -> Jump | None:
    """Traces a loop and its `else` clause, inside the block that `break` leaves.

    `run` traces the iterations. It is given `finish`, the body to run when the loop's condition fails.
    """
    flow = require_flow()

    def with_else(otherwise: RunBody) -> Jump | None:
        if jump := flow.block("else", lambda: run(lambda: Jump("else"))):
            return jump
        flow.regions[-1].kind = "finished"  # A `break` in the `else` belongs to the loop around this one.
        return otherwise()

    return flow.block("break", lambda: with_else(otherwise) if otherwise else run(lambda: Jump("break")))


def _require_unrollable(iterations: int) -> None:
    if iterations > MAX_UNROLLED_ITERATIONS:
        raise refuse(
            f"this loop would unroll to more than {MAX_UNROLLED_ITERATIONS:,} iterations: ws.range(n) stays "
            "a loop, as does a `while` on a run-time value such as ws.i32(0)"
        )


def _fits_i32(items: range) -> bool:
    return max(map(abs, (items.start, items.stop, items.step))) < 2**31


def _count_run_time_jumps() -> int:
    """Counts the run-time jumps so far that leave the current statement."""
    return sum(len(region.paths) for region in require_flow().regions)


def _warn_of_skipped_cleanup(generator: Any) -> None:
    if catching.has_cleanup(generator.gi_code) and (monitor := current_monitor()):
        monitor.side_effects.warn(
            "a run-time jump out of this loop skips the `finally` or `with` of its generator: clean up "
            "after the loop"
        )


def for_(
    items: Any, body: Callable[[Any], Jump | None], otherwise: RunBody | None, is_rectangular: bool
) -> Jump | None:
    """Emits a loop if `items` is a run-time range, or a long one that each element leaves in its own time.

    `is_rectangular` says that no inner loop's iterable depends on a variable that this loop assigns.
    """
    flow = require_flow()

    def unrolled(finish: RunBody) -> Jump | None:
        may_roll = type(items) is range and bool(current_elements()) and _fits_i32(items)
        # A huge range has no `len`.
        length = len(items[: MAX_UNROLLED_ITERATIONS + 1]) if isinstance(items, range) else 0
        flow.regions[-1].iterable = items
        jumps_before = _count_run_time_jumps()
        estimate = UnrollEstimate(flow, length) if is_rectangular and type(items) is range else None
        for iterations, item in enumerate(items, 1):
            may_roll = may_roll and iterations <= MAX_UNROLLED_WITH_EXITS < length - iterations
            _require_unrollable(iterations if may_roll else max(iterations, length))
            start = len(flow.builder.body.ops)
            if jump := flow.block("continue", lambda: body(item)):  # noqa: B023
                return jump
            if may_roll and flow.has_split_since(start):
                may_roll = False
                flow.attempt(functools.partial(rolled_if_exact, items[iterations:], finish))
            if type(items) is GeneratorType and _count_run_time_jumps() > jumps_before:
                _warn_of_skipped_cleanup(items)
            if estimate:
                estimate.after_iteration()
        return None

    def rolled_if_exact(rest: range, finish: RunBody) -> Jump | None:
        """Gives up if the body needs a constant counter, or Python's ints of any size."""
        refusal = flow.context.refusal
        try:
            rolled(finish, RunTimeRange(rest.start, rest.stop, rest.step))
        except CompileError:
            flow.context.refusal = refusal
        except PathEnded:
            if not may_need_big_ints(flow.builder.body):
                raise
        return Jump("retry")

    def rolled(finish: RunBody, items: RunTimeRange = items) -> Jump | None:
        """The range is tested once before the loop, and then at the end of each iteration."""
        if jump := if_(truth(items.has_items()), None, finish):
            return jump
        counter, next_count = items.counter(), list[Value]()

        def iterate() -> Jump | None:
            jump = flow.block("continue", lambda: body(Number._of(counter)))
            next_count[:] = [(wrap(counter) + items.step)._value]
            return jump or if_(truth(items.goes_on_after(wrap(counter))), None, finish)

        flow.loop(iterate, [counter], [items.start._value], next_count)

    return _loop_statement(rolled if isinstance(items, RunTimeRange) else unrolled, otherwise)


def while_(
    test: Callable[[], Flag], body: RunBody, otherwise: RunBody | None, is_endless: bool
) -> Jump | None:
    """Tries to unroll the loop, and starts again with a real loop if its end depends on run-time values.

    `is_endless` says that the condition is a literal, as in `while True`.
    """
    flow = require_flow()

    def unrolled() -> Jump | None:
        jumps_before = _count_run_time_jumps()
        for iterations in count():
            has_run_time_exit = _count_run_time_jumps() > jumps_before
            if has_run_time_exit and (is_endless or iterations > MAX_UNROLLED_WITH_EXITS):
                return Jump("retry")
            if _varies(flag := test()):
                return Jump("retry")
            if not flag:
                break
            _require_unrollable(iterations + 1)
            if jump := flow.block("continue", body):
                return jump
        return None

    def run(finish: RunBody) -> Jump | None:
        jump = flow.attempt(unrolled)
        if jump and jump.kind == "retry":
            flow.loop(lambda: if_(test(), None, finish) or flow.block("continue", body))
        return jump

    return _loop_statement(run, otherwise)


def try_or_with(kind: str, body: RunBody, get_catcher: Callable[[], Any] | None) -> Jump | None:
    """Traces a clause of a `try`, or the body of a `with`, and refuses it if Python would catch its faults.

    `get_catcher` gives the exception classes that the `try` handles, or the context manager. It is None for
    the clauses of a `try` that its handlers do not cover.
    """
    flow = require_flow()
    if kind == "try" and flow.is_inside("if", "loop"):
        raise refuse(
            "`try` cannot be under run-time control flow, since a GPU has no exceptions: test with `if`"
        )
    ops = flow.builder.body.ops
    start = len(ops)
    try:
        with flow.region(kind):
            return body()
    finally:  # The check is also due if the body goes on to raise something else.
        if get_catcher:
            fault = next((op for op in Body(ops[start:]).walk() if op.name == "fault"), None)
            catches = catching.includes_a_fault if kind == "try" else catching.may_suppress_a_fault
            if fault and catches(get_catcher()):
                raise refuse(catching.CANNOT_BE_CAUGHT, fault.where)


def _emit_fault_if_conditional(error: BaseException) -> bool:
    """Turns an exception under run-time control flow into a fault, and returns whether it did.

    Otherwise every warp gets here, and the caller raises the exception while tracing.
    """
    regions = [x for x in require_flow().regions if x.is_conditional or x.kind in ("try", "with")]
    if not (regions and regions[-1].is_conditional):
        return False
    if not all(region.is_conditional for region in regions):  # A `try` or a `with` is around the condition.
        raise refuse(catching.CANNOT_BE_CAUGHT)
    message, values = as_template(fault_message(error))
    fault_if(ALWAYS, message, *values)
    return True


def before_raise(error: Any) -> Any:
    """Returns the exception for Python to raise, unless it becomes a fault, which ends the warp."""
    if _emit_fault_if_conditional(error() if isinstance(error, type) else error):
        require_flow().builder.emit_control_flow("exit", label=None)
        raise PathEnded
    return error


def assertion_failed(*message: object) -> None:
    if not _emit_fault_if_conditional(error := AssertionError(*message)):
        raise error


def check_aliases(result: object = None) -> object:
    """Follows each assignment and call, which may have changed a container that has aliases."""
    if (flow := current_flow()) and (stale := flow.variables.aliases.take_stale()):
        flow.variables.unbind_stale(stale, [region.iterable for region in flow.regions])
    return result


def match_subject(x: object, tests_identity: bool) -> object:
    """Refuses to `match` on a run-time scalar.

    `tests_identity` says that a pattern is `True` or `False`. Python tests those with `is`, which a run-time
    value would fail silently, so the subject is then searched to any depth.
    """
    parts = text.nested_data(x) if tests_identity else x if isinstance(x, tuple | list) else [x]
    if any((isinstance(part, Uniform) or current_elements()) and is_run_time(part) for part in parts):
        raise refuse("`match` takes only constants: compare a run-time value with `if` and `elif`")
    return require_known(x)


# Expressions


def if_expression(flag: Flag, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    if not _varies(flag):
        return if_true() if flag else if_false()
    flow = require_flow()
    # The sides may use the variables of a comprehension, which belong to no function's frame.
    with flow.variables.running(Frame(_users_cells(if_true) + _users_cells(if_false), [])):
        return flow.choose(flag._value, if_true, if_false)


def and_(first: Any, *rest: Callable[[], Any]) -> Any:
    return if_expression(truth(first), lambda: and_(rest[0](), *rest[1:]), lambda: first) if rest else first


def or_(first: Any, *rest: Callable[[], Any]) -> Any:
    return if_expression(truth(first), lambda: first, lambda: or_(rest[0](), *rest[1:])) if rest else first


def not_(flag: Flag) -> Flag:
    if not _varies(flag):
        return not flag
    negated = (~wrap(flag._value))._value
    negated.is_marked = False  # On the "python" backend, `not` gives a plain bool.
    return Number._of(negated)


builtin_dict = dict  # Dict comprehensions use this, since the user's module may have rebound the name `dict`.


def assign(get_variable: Any, value: object) -> object:
    """Stands for `name := value`. `get_variable` is `lambda: name`, whose closure has the variable's cell."""
    get_variable.__closure__[0].cell_contents = value
    return value


def _in(x: Any, items: Any) -> Any:
    if type(items) in (tuple, list) and any(map(is_run_time, [x, *items])):
        return callee(any)(item is x or item == x for item in items)
    return key_in(items, x) in items


# These are keyed by the names of the operators' classes in `ast`.
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": identical,
    "IsNot": lambda a, b: not identical(a, b),
    "In": _in,
    "NotIn": lambda x, items: not_(truth(_in(x, items))),
}


def compare(left: Any, comparison: str, evaluate_right: Callable[[], Any], *rest: Any) -> Any:
    """Stands for a chain of comparisons: `a < b <= c` is `compare(a, "Lt", lambda: b, "LtE", lambda: c)`."""
    right = evaluate_right()
    log_comparison(comparison, left, right)
    is_membership = comparison in ("In", "NotIn")
    # Every placeholder contains this word, so a function may ask `"traced" in repr(x)`.
    asks_if_traced = is_membership and type(left) is str and left == "traced"
    if comparison not in ("Is", "IsNot") and not asks_if_traced:
        compares_only_keys = is_membership and isinstance(right, dict) and text.trace_has_placeholders()
        text.require_comparable(left, [*right] if compares_only_keys else right)
    if is_membership and isinstance(right, Iterator):
        right = map(require_known, check_iterated(right))
    result = _COMPARISONS[comparison](left, right)
    return and_(result, lambda: compare(right, *rest)) if rest else result
