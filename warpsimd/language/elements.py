"""The state of one call of an elementwise function, in which a mask is a condition for each element.

A trace records a branch on the mask. Plain Python can take only one side, so on the "python" backend a run
follows one element, its leader, and drops the elements that disagree with it. The function then runs again
for those. Every run computes on whole vectors.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from warpsimd.errors import CompileError, Where
from warpsimd.ir.definitions import Kind
from warpsimd.ir.dtypes import BOOL, Data, unsigned
from warpsimd.ir.nodes import Constant, Type, Value
from warpsimd.ir.ops import OPS
from warpsimd.ir.type_rules import Shape
from warpsimd.language.broadcasting import broadcast_to, broadcast_type, broadcasts_to
from warpsimd.language.indices import is_vector
from warpsimd.language.library_calls import has_mark
from warpsimd.language.operands import Operand, nonzero, wrap
from warpsimd.language.origins import marked
from warpsimd.language.printing import placeholder
from warpsimd.language.tracing import apply, current, refuse, require_in_scope
from warpsimd.language.untyped import Number
from warpsimd.user_code import user_frame

ACROSS_LANES = (
    "this looks at other elements, which may be on the other side of a mask's condition: compute it before "
    "the branch or the loop, or after it"
)


class Elements:
    """`shape` is empty until a mask has been a condition. It is then the shape of every such mask."""

    keeps_numbers = False  # In plain Python, NumPy's result for Python numbers is to be one too.
    has_widened = False  # `select` has given 64 bits for two untyped numbers.
    merges_numpy = False  # In a trace, some elements' value is one of NumPy's scalars.

    def __init__(self, arguments: Sequence[Type], is_alone: bool) -> None:
        """With `is_alone`, even `any()` and `all()` see only one element."""
        self.is_alone = is_alone
        self.shape: Shape = ()
        self._arguments = arguments
        self._first_effect: Where | None = None

    def spread(self, vector: Value) -> Value:
        """Returns a vector that decides each element's path, in the shape of the elements."""
        require_in_scope(vector)
        if not self.shape:
            self.shape = vector.type.shape
            with suppress(CompileError):  # An argument of another width is no part of the elements.
                self.shape = broadcast_type(
                    *(x.with_dtype(BOOL) for x in (vector.type, *self._arguments))
                ).shape
            self._refuse_effects()
        if not broadcasts_to(vector.type, self.shape):
            raise refuse(
                f"this function has branched on elements of shape {self.shape}, so it cannot on "
                f"{vector.type}: use select(), or another elementwise function that the kernel calls"
            )
        return broadcast_to(apply, vector, self.shape)

    def truth(self, vector: Operand) -> Any:
        """Returns whether each element is true or nonzero, as a bool or as an untyped scalar for each."""
        mask = self.spread(nonzero(vector._value))
        return mask.is_always(1) if mask.is_always(0) or mask.is_always(1) else Number._of(mask)

    def scalar(self, vector: Operand) -> Any:
        """Returns each element as a scalar of its own. In a trace, a vector stands for those."""
        value = self.spread(vector._value)
        if isinstance(value, Constant) and value.is_splat:
            return _marked_like(value.element, value)
        return wrap(value)

    def text(self, vector: Operand, spec: str) -> str:
        return placeholder(vector, spec)

    def before(self, name: str, operands: tuple[Value, ...]) -> tuple[Value, ...]:
        """Returns the operands with which to apply an op."""
        if OPS[name].kind is Kind.EFFECT and name not in ("fault", "print"):
            self._first_effect = self._first_effect or Where.of(user_frame())
            self._refuse_effects()
        return operands

    def require_our_operator(self, symbol: str, *operands: Any) -> None:
        """Refuses an operator that NumPy computes in its own way, if Python may see only NumPy's scalars."""
        if self.merges_numpy and any(map(is_vector, operands)) and not has_mark(operands):
            raise refuse(
                f"on some path this `{symbol}` may have only NumPy's scalars, and NumPy would give other "
                "bits: write that constant as a Python number, or as in ws.f32(0)"
            )

    def _refuse_effects(self) -> None:
        if self.shape and self._first_effect:
            raise refuse(
                "an elementwise function that has a mask as a condition can only compute: return the values, "
                "and let the kernel store them, or pass `mask=` instead of branching",
                self._first_effect,
            )


def _marked_like(element: Value, vector: Value) -> Any:
    return wrap(marked(element) if vector.is_marked else element)


def current_elements() -> Elements | None:
    context = current()
    elements: Any = context and context.elements  # `Context` cannot name this class, which builds on it.
    return elements


@dataclass
class _Meeting:
    """An op across lanes, whose operands are put together from the runs that get to it."""

    name: str
    operands: list[Data]
    arrived: Data


class _Suspended(BaseException):
    """Ends a run that needs the elements of later ones. It starts again once they have got as far."""


# Meetings go by the number of ops across lanes that came before them in a run.
_Meetings = dict[int, _Meeting]


class Run(Elements):
    """One run in plain Python. The `active` elements have taken the leader's path so far."""

    def __init__(self, arguments: Sequence[Type], is_alone: bool, leader: int, meetings: _Meetings) -> None:
        super().__init__(arguments, is_alone)
        self.leader, self.active = leader, np.ones((1, 1), bool)
        self._meetings, self._turn = meetings, 0

    def _follow(self, vector: Value, alone: bool = False) -> Any:
        """Returns the leader's element as a scalar, and drops the elements that differ from it."""
        context, spread = current(), self.spread(vector)
        assert context and isinstance(spread, Constant)
        context.has_branched, context.leader = True, self.leader
        bits = spread.data.view(unsigned(vector.type.dtype))
        if alone:  # The padding of a chunk has the id of its last element.
            ids = context.position if context.lanewise_only else None
            bits = ids.data if isinstance(ids, Constant) else np.arange(bits.size)[None]
        self.active = self.active & (bits == bits[0, self.leader])
        return _marked_like(Constant.scalar(spread.data[0, self.leader], vector.type.dtype), vector)

    def truth(self, vector: Operand) -> bool:
        return bool(self._follow(nonzero(vector._value)))

    def scalar(self, vector: Operand) -> Any:
        return self._follow(vector._value)

    def text(self, vector: Operand, spec: str) -> str:
        return format(self._follow(vector._value, alone=True), spec)

    def before(self, name: str, operands: tuple[Value, ...]) -> tuple[Value, ...]:
        operands = super().before(name, operands)
        shapes = {x.type.shape for x in operands}
        may_fault = name == "fault" or (name == "gather" and self.shape in shapes)
        if self.shape and may_fault and shapes <= {(), self.shape}:
            enabled: Any = operands[0]
            return Constant(Type.of(BOOL, self.shape), enabled.data & self.active), *operands[1:]
        if OPS[name].kind is Kind.CROSS_LANE and self.shape and self.shape in shapes:
            self._turn += 1
            return operands if self.active.all() else self._meet(name, operands)
        return operands

    def _meet(self, name: str, operands: Any) -> tuple[Value, ...]:
        first = _Meeting(name, [x.data for x in operands], self.active)
        meeting = self._meetings.setdefault(self._turn, first)
        if meeting.name != name or [x.dtype for x in meeting.operands] != [x.type.dtype for x in operands]:
            raise refuse(ACROSS_LANES)
        meeting.operands = [
            np.where(self.active, x.data, theirs) if x.type.shape == self.shape else x.data
            for x, theirs in zip(operands, meeting.operands, strict=True)
        ]
        meeting.arrived = meeting.arrived | self.active
        if not meeting.arrived.all():
            raise _Suspended(Where.of(user_frame()))
        joined = (Constant(x.type, data) for x, data in zip(operands, meeting.operands, strict=True))
        return tuple(marked(new) if x.is_marked else new for x, new in zip(operands, joined, strict=True))


def run_each_path(
    call: Callable[[], Any],
    arguments: Sequence[Type],
    is_alone: bool,
    only: int | None,
    can_be_traced: Callable[[], bool],
) -> list[tuple[Run, Any]]:
    """Calls a function until every element, or `only` one, has had a run. Returns each with its result."""
    context, meetings, leader, waits_at = current(), _Meetings(), only or 0, None
    assert context
    finished, outer, keeps_numbers = list[tuple[Run, Any]](), context.elements, False
    while True:
        context.elements = run = Run(arguments, is_alone, leader, meetings)
        run.keeps_numbers = keeps_numbers
        try:
            finished.append((run, call()))
        except _Suspended as suspended:
            (waits_at,) = suspended.args
        except CompileError as error:
            # `np.exp(0.0)` is an f64, and only a trace can tell that the 0.0 is typed on other paths.
            has_no_effects = run.shape or context.lanewise_only
            if keeps_numbers or not (has_no_effects and context.may_call_math() and can_be_traced()):
                raise
            keeps_numbers, context.refusal = True, None if context.refusal is error else context.refusal
            continue
        finally:
            context.elements = outer
        done = sum((x.active for x, _ in finished), np.zeros_like(run.active))
        if only is not None or done.all():
            context.leader = None
            return finished
        waiting = (x.arrived for x in meetings.values() if not x.arrived.all())
        if (is_held := sum(waiting, done)).all():
            raise refuse(ACROSS_LANES, waits_at)
        leader = int(is_held.argmin())
