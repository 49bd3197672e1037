"""Runs ops on one strip of their vectors. In a divergent region, the lanes take their paths under masks."""

from collections.abc import Callable, Sequence

from warpsimd.codegen.cpu.accesses import Strip
from warpsimd.codegen.cpu.code import Variable
from warpsimd.codegen.cpu.statements import STATEMENTS
from warpsimd.ir.dtypes import BOOL
from warpsimd.ir.function import Body, Op
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import ALWAYS, Label, Value


class StripRun:
    """`fetch` gives this strip of a value that was made elsewhere."""

    def __init__(self, strip: Strip, fetch: Callable[[Value], Term]) -> None:
        self.strip, self.code, self.fetch = strip, strip.code, fetch
        self.terms: dict[Value, Term] = {}
        # For each block, its results and the lanes that have come to its end.
        self.blocks: dict[Label, tuple[Sequence[Variable], Variable]] = {}

    def read(self, values: Sequence[Value]) -> list[Term]:
        return [self.terms.get(x) or self.fetch(x) for x in values]

    def run(self, op: Op) -> None:
        everyone = self.code.term(ALWAYS)
        self._run(op, self.strip.within(everyone) if op.is_control_flow else everyone)

    def _run(self, op: Op, active: Term) -> Term:
        """Returns the lanes that go on after the op."""
        if op.is_control_flow:
            return self._control_flow(op, active)
        operands = self.read(op.operands)
        if statement := STATEMENTS.get(op.name):
            results = statement(self.strip, op, op.bind([operands[0] & active, *operands[1:]]))
        else:
            results = [operands[0].apply(op.name, *operands, **op.attrs)]
        self.terms.update(zip(op.results, results, strict=True))
        return active

    def _body(self, body: Body, active: Term) -> Term:
        for op in body.ops:
            active = self._run(op, active)
        return active

    def _variables(self, values: Sequence[Value]) -> list[Variable]:
        return [self.code.variable(x.type.dtype, self.strip.lanes) for x in values]

    def _arrive(
        self, results: Sequence[Variable], arrived: Variable, values: Sequence[Value], active: Term
    ) -> None:
        for result, x in zip(results, self.read(values), strict=True):
            result.set(active.select(x, result.get()))
        arrived.set(arrived.get() | active)

    def _control_flow(self, op: Op, active: Term) -> Term:
        code, nobody = self.code, self.code.constant(False, BOOL)
        if op.name == "loop":
            self._loop(op, active)
            return nobody
        if op.name == "exit":
            if label := op.attrs["label"]:  # Only a fault comes before any other exit.
                self._arrive(*self.blocks[label], op.operands, active)
            return nobody
        results = [x.set(code.constant(0, x.dtype)) for x in self._variables(op.results)]
        arrived = code.variable(BOOL, self.strip.lanes).set(nobody)
        if op.name == "block":
            self.blocks[op.attrs["label"]], sides = (results, arrived), [active]
        else:
            (condition,) = self.read(op.operands)
            sides = [active & condition, active & ~condition]
        for body, lanes in zip(op.bodies, sides, strict=True):
            # A side that only hands on values is quicker than a branch round it.
            is_trivial = all(x.name in ("exit", "splat") for x in body.ops)
            with code.when(code.term(ALWAYS) if is_trivial else code.any(lanes)):
                lanes = self._body(body, lanes)
                if body.falls_through:
                    self._arrive(results, arrived, body.results, lanes)
        self.terms.update(zip(op.results, [x.get() for x in results], strict=True))
        return arrived.get()

    def _loop(self, loop: Op, active: Term) -> None:
        """Lanes that have left go on computing, but nothing keeps what they compute."""
        code, (body,) = self.code, loop.bodies
        variables = [code.variable(BOOL, self.strip.lanes), *self._variables(body.params)]

        def carry(lanes: Term, values: Sequence[Value]) -> None:
            for variable, x in zip(variables, [lanes, *self.read(values)], strict=True):
                variable.set(x)

        carry(active, loop.operands)
        code.start(head := code.label())
        active, *params = (x.get() for x in variables)
        self.terms.update(zip(body.params, params, strict=True))
        active = self._body(body, active)
        if body.falls_through:
            carry(active, body.results)
            self.strip.host.spend(len([*body.walk()]))
            code.jump_if(code.any(active), head)
