"""Carries Python's variables, and the objects that they hold, along the paths of run-time control flow.

`flow` takes a snapshot before a branch, restores it for the other side, and merges the two sides' snapshots
where they meet. This module knows which variables those steps start from, and turns their failures into
errors. A variable that cannot be merged is unbound instead, so that only reading it is an error.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import CellType
from typing import Any, NamedTuple

from warpsimd.control.aliases import Aliases, holds_any, variables_holding
from warpsimd.control.array_writes import ArrayWrites
from warpsimd.control.merge import UNBOUND_ON_SOME_PATHS, MakePhi, Merge, Mismatch
from warpsimd.control.snapshots import CapturedState, Snapshot, contents, overwrite
from warpsimd.errors import Where
from warpsimd.ir.nodes import Value
from warpsimd.ir.type_rules import Shape
from warpsimd.language.tracing import refuse
from warpsimd.user_code import user_frame


class Frame(NamedTuple):
    """The variables of a rewritten function that is running."""

    cells: list[tuple[str, CellType]]
    arguments: list[tuple[str, Any]]  # what it began with, which its caller may still see after it returns


class _Unbound(NamedTuple):
    cell: CellType  # It is kept alive, so that its id stays unique.
    reason: str


class Variables:
    """The Python state of all the functions that are running in one trace."""

    def __init__(self, roots: Sequence[Any], out_of_scope: set[Value]) -> None:
        self._roots = roots  # the traced function and its constant arguments
        self._out_of_scope = out_of_scope  # the builder's own set, of the values of bodies that have ended
        self._frames: list[Frame] = []
        # A returned value, or that of a conditional expression, is merged as the item of this list.
        self._result: list[Any] = [None]
        self.aliases, self.array_writes = Aliases(), ArrayWrites()
        self.unbound: dict[int, _Unbound] = {}  # the variables that the tracer has unbound, by the cell's id
        # By an object's id, the line to blame if the object turns out to have changed.
        self.last_method_call: dict[int, Where] = {}

    @cached_property
    def _captured(self) -> CapturedState:
        """It is found on first use, since a function with constant control flow seldom needs it."""
        return CapturedState(self._roots)

    @property
    def result(self) -> Any:
        """The merged value of the `return` or the conditional expression whose paths have just met."""
        return self._result[0]

    @contextmanager
    def running(self, frame: Frame) -> Iterator[None]:
        self._frames.append(frame)
        try:
            yield
        finally:
            self._frames.pop()

    def why_unbound(self, name: str | None) -> str | None:
        """Returns the reason, if the tracer has unbound a running function's variable of this name."""
        for frame in reversed(self._frames):
            for variable, cell in frame.cells:
                if variable == name and id(cell) in self.unbound:
                    return self.unbound[id(cell)].reason
        return None

    def snapshot(self, result: object = None, is_returning: bool = False) -> Snapshot:
        """Copies the current state. The variables of a function that is returning are dead, and left out."""
        roots = [argument for frame in self._frames for argument in frame.arguments]
        for frame in self._frames[:-1] if is_returning else self._frames:
            roots = frame.cells + roots
        self._result[0] = result
        return Snapshot([*roots, ("the result", self._result)], self._captured, self.array_writes)

    def restore(self, state: Snapshot) -> None:
        state.restore()
        self.aliases.take_stale()  # These writes are the tracer's own, so they make no alias stale.

    def have_changed_since(self, state: Snapshot) -> bool:
        """Whether any object that the call had made by then holds something else now."""
        return not all(x is self._result or held.same(contents(x)) for x, held in state.objects.values())

    def require_reversible(self, before: Snapshot, after: Snapshot, where: Where) -> None:
        """Refuses any change between two snapshots that cannot be undone for another path, or merged."""
        for x in before.irreversible_changes(after):
            if isinstance(x, str) or x in self._captured:
                what = f"the global `{x}`" if isinstance(x, str) else f"a captured {_noun(x)}"
                remedy = "keep the state in a local variable, or in an array"
            else:
                what = "an iterator" if isinstance(x, Iterator) else f"a {_noun(x)}"
                remedy = "use a list or a dict of fixed shape, or make it afresh inside"
            message = f"{what} is changed under run-time control flow, which is traced only once: {remedy}"
            raise refuse(message, self.last_method_call.get(id(x), where))

    def merge(self, states: Sequence[Snapshot], make_phi: MakePhi, where: Where, shape: Shape) -> None:
        """Makes the current state the merge of the states of the paths that meet at `where`."""
        self.apply_merge(self.plan_merge(states, make_phi, where, shape), where)

    def plan_merge(self, states: Sequence[Snapshot], make_phi: MakePhi, where: Where, shape: Shape) -> Merge:
        for state in states[1:]:
            self.require_reversible(states[0], state, where)
        try:
            return Merge(states, make_phi, self._out_of_scope, self.aliases, shape)
        except Mismatch as mismatch:
            # The message must not show the list that holds the result.
            message = str(mismatch).replace("`the result[0]", "`the result")
            message = message.replace("`the result`", "the result")
            raise refuse(message, self.last_method_call.get(id(mismatch.owner), where)) from None

    def apply_merge(self, merge: Merge, where: Where) -> None:
        merge.apply()
        for cell, reason in merge.unbound:
            # If an earlier merge unbound it on one of these paths, then that merge's reason is the cause.
            if not (reason.endswith(UNBOUND_ON_SOME_PATHS) and id(cell) in self.unbound):
                reason = f"where the paths of line {where.line} meet, {reason}"
                self.unbound[id(cell)] = _Unbound(cell, reason)

    def unbind_stale(self, stale: dict[int, Any], loop_iterables: Iterable[object]) -> None:
        """Unbinds the variables that hold a stale alias (see `Aliases`), or refuses if that is not enough."""
        reason = (
            f"may or may not be what line {Where.of(user_frame()).line} changes, depending on a run-time "
            "condition: copy the container where it is chosen, as in list(xs)"
        )
        if any(x in self._captured for x in stale.values()):
            raise refuse(f"a captured container {reason}")
        if holds_any(loop_iterables, stale, self._captured):
            raise refuse(f"what this loop goes over {reason}")
        for name, cell in variables_holding(stale, self.snapshot(), self._captured):
            overwrite(cell, {})
            self.unbound[id(cell)] = _Unbound(cell, f"`{name}` {reason}")


def _noun(x: object) -> str:
    return "variable" if type(x) is CellType else "class" if isinstance(x, type) else type(x).__name__
