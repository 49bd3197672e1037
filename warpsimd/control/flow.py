"""Emits the IR's branches, blocks and loops, by running the closures that rewritten code hands to its hooks.

The IR's control flow is structured. An `if` has two bodies, a `loop` repeats its body for ever, and an `exit`
jumps to the end of an enclosing `block`. So each target of a Python jump becomes a block:

    while test:             block "break":
        ...         -->         loop:
                                    if not test: exit "break"
                                    block "continue": ...

A block that no run-time jump targets is left out. `variables` carries Python's state along each path. A
value that differs where paths meet becomes a result of the `if` or `block`, or a parameter of the `loop`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import count
from types import CodeType, ModuleType
from typing import Any, NamedTuple, NoReturn

from warpsimd.control.snapshots import Snapshot
from warpsimd.control.variables import Variables
from warpsimd.errors import CompileError, Where, raised_at
from warpsimd.ir.bounds import union
from warpsimd.ir.counters import bound_counters
from warpsimd.ir.definitions import Kind
from warpsimd.ir.divergence import splits_at
from warpsimd.ir.dtypes import I64, INTEGERS
from warpsimd.ir.function import Body, Op
from warpsimd.ir.hardware import WARP_SIZE
from warpsimd.ir.nodes import ALWAYS, Label, Type, Value
from warpsimd.ir.type_rules import Shape
from warpsimd.language.broadcasting import broadcast_to
from warpsimd.language.elements import current_elements
from warpsimd.language.operands import require_fit
from warpsimd.language.tracing import Context, current, refuse
from warpsimd.user_code import user_frame

# A loop's body is traced at most this many times, plus once for each loop-carried value.
MAX_LOOP_PASSES = 100
# A branch counts as this many ops towards the limit, since it is slow to trace even if it records nothing.
OPS_PER_BRANCH = 5
# If each side of a branch takes at most this many instructions in a lane, both are computed and the results
# are selected (if-conversion).
MAX_SELECTED_INSTRUCTIONS = 24
MAX_SELECTED_PER_ELEMENT = 12  # This is the same for a branch on a mask, which each element would take alone.


@dataclass(frozen=True)
class Jump:
    """What the closure of a Python body returns if it does not run to its end.

    The kind is "break", "continue" or "return", or one of the tracer's own: "else" leaves a loop for its
    `else` clause, "value" ends a side of a conditional expression, and "retry" abandons a `Flow.attempt`.
    """

    kind: str
    value: Any = None


RunBody = Callable[[], Jump | None]


class PathEnded(BaseException):
    """Every warp on this path has jumped elsewhere, so the code that follows is unreachable.

    It is not an `Exception`, so that the user's `except Exception` does not catch it.
    """


class _Path(NamedTuple):
    """One of the paths that meet at the end of a branch, a block or an iteration."""

    state: Snapshot
    end: Body | Op  # the body that it falls out of, or its `exit`, either of which passes on its values
    body: Body  # the one that it is in


@dataclass(eq=False)
class Region:
    """A construct that encloses the statement being traced.

    The kind is "if" or "loop" for run-time control flow, or "try" or "with". For a block, it is the kind of
    the jumps that go to the block's end.
    """

    kind: str
    label: Label = field(default_factory=Label)
    paths: list[_Path] = field(default_factory=list)  # the run-time jumps to its end so far
    iterable: object = None  # what an unrolled `for` goes over, which no variable need hold

    @property
    def is_conditional(self) -> bool:
        """Whether some warps may skip or repeat the current statement because of this region."""
        return self.kind in ("if", "loop") or bool(self.paths)


@dataclass
class _CarriedValues:
    """The loop-carried values that one merge at the head of a loop has found."""

    params: list[Value] = field(default_factory=list)
    # For each parameter: its value on entry and, once an iteration has been traced, at the end of that.
    incoming: list[list[Value]] = field(default_factory=list)

    def add(self, values: list[Value], type: Type) -> Value:
        self.incoming.append(values)
        self.params.append(Value(type))
        return self.params[-1]


class Flow:
    """The state of one trace's control flow."""

    def __init__(self, context: Context, roots: Sequence[Any], hooks: ModuleType, entry: CodeType) -> None:
        assert context.builder
        self.context, self.builder = context, context.builder
        self.hooks = hooks  # the module that rewritten code calls, which lies above this one
        self.entry = entry  # the code of the frame that began the trace
        self.regions: list[Region] = []  # outermost first
        self.variables = Variables(roots, self.builder.out_of_scope)
        # This counts constant conditions, calls and lookups, which make iterations of a loop differ in cost.
        self.constant_decisions = 0

    @property
    def is_conditional(self) -> bool:
        """Whether the current statement is under run-time control flow, as it also is after a jump."""
        return any(region.is_conditional for region in self.regions)

    def is_inside(self, *kinds: str) -> bool:
        return any(region.kind in kinds for region in self.regions)

    def has_split_since(self, start: int) -> bool:
        """Returns whether the ops from `start` on let only some elements leave the current statement."""
        added = Body(self.builder.body.ops[start:])
        return any(region.paths and splits_at(region.label, added) for region in self.regions)

    @contextmanager
    def region(self, kind: str) -> Iterator[Region]:
        """Enters a region. An exception that leaves a conditional one becomes a refusal.

        Python might never have run that code, so the user's own handlers must not see the exception.
        """
        self.regions.append(region := Region(kind))
        try:
            yield region
        except CompileError as error:
            if region.is_conditional:
                self.context.refusal = self.context.refusal or error
            raise
        except Exception as error:
            if isinstance(error, NameError) and (reason := self.variables.why_unbound(error.name)):
                raise refuse(reason, raised_at(error)) from None
            if region.is_conditional and not isinstance(error, RecursionError):
                message = f"{type(error).__name__}: {error} (both sides of a run-time condition are traced)"
                raise refuse(message, raised_at(error)) from error
            raise
        finally:
            self.regions.pop()

    # Paths

    def _snapshot_at(self, jump: Jump) -> Snapshot:
        return self.variables.snapshot(jump.value, is_returning=jump.kind == "return")

    def _emit_exit(self, jump: Jump) -> None:
        """Emits a run-time jump, and keeps its state for the merge at the end of its target block."""
        for region in reversed(self.regions):
            if region.kind in ("try", "with"):
                raise refuse(
                    f"a run-time `{jump.kind}` cannot leave a `{region.kind}`: set a flag, and jump after it"
                )
            if region.kind == jump.kind:
                state = self._snapshot_at(jump)
                way_out = self.builder.emit_control_flow("exit", label=region.label)
                region.paths.append(_Path(state, way_out, self.builder.body))
                return

    def _trace_body(self, run: RunBody, body: Body, own_kind: str) -> list[_Path]:
        """Traces `run`, and returns the path that reaches the end of `body` in a list, which may be empty.

        A jump of `own_kind` goes to that very end, so it needs no `exit`.
        """
        try:
            jump = run()
        except PathEnded:
            return []
        if jump is None or jump.kind == own_kind:
            return [_Path(self._snapshot_at(jump or Jump(own_kind)), body, body)]
        self._emit_exit(jump)
        return []

    def _converted(
        self, value: Value, type: Type, at_end_of: Body | None = None, is_taken: Value = ALWAYS
    ) -> Value:
        """Gives a path's value the type of its phi. Only in an elementwise function can the two differ."""
        if value.type == type:
            return value
        emit = self.builder.emit
        with self.builder.reopened(at_end_of) if at_end_of else nullcontext():
            if value.type.dtype == I64 and type.dtype in INTEGERS:
                require_fit(self.builder.emit_all, value, type.dtype, is_taken)
            value = value if value.type.dtype == type.dtype else emit("cast", value, dtype=type.dtype)
            if type.width and not value.type.width:
                return emit("splat", value, shape=type.shape)
            return broadcast_to(emit, value, type.shape)

    def _join(self, paths: Sequence[_Path], where: Where, shape: Shape) -> list[Value]:
        """Merges the paths' states, and returns the results of the op at whose end the paths meet.

        If each element has taken its own path, `shape` is theirs.
        """
        results: list[Value] = []

        def add_result(values: list[Value], type: Type) -> Value:
            values = [self._converted(x, type, path.body) for x, path in zip(values, paths, strict=True)]
            for (_, end, _), value in zip(paths, values, strict=True):
                if isinstance(end, Body):
                    end.results += (value,)
                else:
                    end.operands += (value,)
            results.append(Value(type, bounds=union([value.bounds for value in values])))
            return results[-1]

        if paths:
            self.variables.merge([path.state for path in paths], add_result, where, shape)
        self.context.values.update(results)
        return results

    # Branches, blocks and loops

    def branch(self, condition: Value, then: RunBody, otherwise: RunBody) -> Any:
        """Traces both sides from the same state and merges them. Returns a conditional expression's value."""
        where, before = Where.of(user_frame()), self.variables.snapshot()
        bodies: list[Body] = []
        paths: list[_Path] = []
        self.context.count_ops(OPS_PER_BRANCH)
        for side in (then, otherwise):
            self.variables.restore(before)
            with self.region("if"), self.builder.nested() as body:
                paths += self._trace_body(side, body, "value")
            bodies.append(body)
            self.variables.require_reversible(before, self.variables.snapshot(), where)
        self.builder.where = where
        if len(paths) == 2 and all(_is_cheap(body, condition) for body in bodies):
            self._convert_to_selects(condition, bodies, paths, where)
        else:
            results = self._join(paths, where, condition.type.shape)
            self.builder.emit_control_flow("if", [condition], bodies, results)
        if not paths:
            raise PathEnded
        return self.variables.result

    def choose(self, condition: Value, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        """Traces a conditional expression."""
        return self.branch(condition, lambda: Jump("value", if_true()), lambda: Jump("value", if_false()))

    def _convert_to_selects(
        self, condition: Value, bodies: list[Body], paths: list[_Path], where: Where
    ) -> None:
        """Computes both sides unconditionally. Each fault is predicated on its side's being taken."""
        emit = self.builder.emit
        sides = condition, emit("not", condition)
        for body, is_taken in zip(bodies, sides, strict=True):
            self.builder.splice(replace(body, ops=[op for op in body.ops if op.name != "fault"]))
            for fault in (op for op in body.ops if op.name == "fault"):
                self.builder.where = fault.where
                enabled = emit("and", fault.enabled, is_taken)
                self.builder.emit_all("fault", enabled, *fault.details, **fault.attrs)
        self.builder.where = where

        def select(values: list[Value], type: Type) -> Value:
            values = [self._converted(x, type, None, side) for x, side in zip(values, sides, strict=True)]
            self.context.values.add(selected := emit("select", condition, *values))
            return selected

        self.variables.merge([path.state for path in paths], select, where, condition.type.shape)

    def block(self, kind: str, run: RunBody) -> Jump | None:
        """Traces a body whose end is the target of the jumps of this kind.

        Returns a jump that every warp takes and that the caller must pass on. A "return" is passed on even
        though it ends here, since it carries the function's value.
        """
        where = Where.of(user_frame())
        try:
            with self.region(kind) as region, self.builder.nested() as body:
                try:
                    jump = run()
                except PathEnded:
                    if not region.paths:
                        raise
                else:
                    if not region.paths:  # No run-time jump came here, so the IR needs no block.
                        is_finished = jump and jump.kind == region.kind and jump.kind != "return"
                        return None if is_finished else jump
                    region.paths += self._trace_body(lambda: jump, body, region.kind)
        finally:
            if not region.paths:
                self.builder.splice(body)
        self.builder.where, elements = where, current_elements()
        shape = elements.shape if elements and elements.shape and splits_at(region.label, body) else ()
        if shape:  # Until the first exit the elements are together, so that part may work across lanes.
            first = next(
                i
                for i, op in enumerate(body.ops)
                if any(x.attrs.get("label") is region.label for x in Body([op]).walk())
            )
            self.builder.splice(Body(body.ops[:first]))
            del body.ops[:first]
        results = self._join(region.paths, where, shape)
        self.builder.emit_control_flow("block", [], [body], results, label=region.label)
        return Jump(kind, self.variables.result) if kind == "return" else None

    def loop(
        self,
        iterate: RunBody,
        counter: Sequence[Value] = (),
        first_count: Sequence[Value] = (),
        next_count: Sequence[Value] = (),
    ) -> NoReturn:
        """Emits a loop, finding its loop-carried variables by tracing an iteration until a fixed point.

        Each pass merges the state on entry with the state after the previous pass, and so makes a parameter
        of each value that has changed. When a merge finds nothing new, the previous pass is the loop's body.
        That usually takes two passes.

        A `for` has one more parameter, which no Python variable holds. The last three arguments then have one
        value each: that parameter, its first value, and its next one, which `iterate` fills in.
        """
        where, entry, roll_back = Where.of(user_frame()), self.variables.snapshot(), self._checkpoint()
        states, previous_merge, body = [entry], None, Body()
        for passes in count():
            carried = _CarriedValues()
            merge = self.variables.plan_merge(states, carried.add, where, ())
            if previous_merge and merge.signature == previous_merge.signature:
                at_end = zip([*next_count, *(x for _, x in carried.incoming)], body.params, strict=True)
                body.results = tuple(self._converted(x, param.type, body) for x, param in at_end)
                break
            if passes > MAX_LOOP_PASSES + len(carried.params):
                raise refuse(f"the variables of this loop do not settle after {passes} passes over it", where)
            roll_back()
            self.variables.apply_merge(merge, where)
            previous_merge = merge
            self.context.values.update(counter, carried.params)
            self.builder.out_of_scope.difference_update(counter)  # The previous pass has closed its scope.
            with self.region("loop"), self.builder.nested(*counter, *carried.params) as body:
                back_edges = self._trace_body(iterate, body, "continue")
            if not back_edges:  # Every path leaves the loop in its first iteration.
                break
            states = [entry, back_edges[0].state]
        self.builder.where = where
        on_entry = zip([*first_count, *(values[0] for values in carried.incoming)], body.params, strict=True)
        operands = [self._converted(x, param.type) for x, param in on_entry]
        bound_counters(self.builder.emit_control_flow("loop", operands, [body]))
        raise PathEnded  # A loop is left only by an `exit`.

    def attempt(self, run: RunBody) -> Jump | None:
        """Traces `run`. If that returns a "retry", then its ops and its changes to variables are undone."""
        where, before, roll_back = Where.of(user_frame()), self.variables.snapshot(), self._checkpoint()
        jump = None
        try:
            with self.builder.nested() as body:
                jump = run()
        finally:
            if not (jump and jump.kind == "retry"):
                self.builder.splice(body)
        if jump and jump.kind == "retry":
            self.variables.require_reversible(before, self.variables.snapshot(), where)
            self.variables.restore(before)
            roll_back()
        return jump

    def _checkpoint(self) -> Callable[[], None]:
        """Returns a function that forgets the jumps traced after this point, and resets the count of ops."""
        path_counts = [(region, len(region.paths)) for region in self.regions]
        recorded = self.context.recorded

        def roll_back() -> None:
            self.context.recorded = recorded
            for region, path_count in path_counts:
                del region.paths[path_count:]

        return roll_back


def current_flow() -> Flow | None:
    """Returns the control flow of the running trace, if there is one.

    A hook can be called with none, since a generator expression in rewritten code may outlive its trace.
    """
    context = current()
    flow: Any = context and context.flow  # `Context` lies in a lower layer, and so cannot name this class.
    return flow


def require_flow() -> Flow:
    context = current()
    flow: Any = context and context.flow
    assert flow
    return flow


def _is_cheap(body: Body, condition: Value) -> bool:
    """Whether a side of a branch has only a few quick elementwise ops, besides faults."""
    if any(op.is_control_flow or op.definition.is_costly for op in body.ops):
        return False
    ops = [op for op in body.ops if op.name != "fault"]
    if not all(op.definition.kind is Kind.LANEWISE for op in ops):
        return False
    if condition.type.width:
        shapes = {x.type.shape for op in body.ops for x in op.operands}
        return len(ops) <= MAX_SELECTED_PER_ELEMENT and shapes <= {(), condition.type.shape}
    instructions = sum(math.ceil((op.results[0].type.width or 1) / WARP_SIZE) for op in ops)
    return instructions <= MAX_SELECTED_INSTRUCTIONS
