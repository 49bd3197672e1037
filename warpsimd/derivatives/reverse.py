"""Derives the function that gives gradients. It repeats the ops, and then applies their rules backwards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from warpsimd.derivatives.activity import active_values
from warpsimd.derivatives.gradients import Gradient, Gradients, Step, gradient_dtype
from warpsimd.derivatives.rules import REFUSALS, RULES
from warpsimd.derivatives.shifts import cancelling_extremes
from warpsimd.derivatives.straightening import straightened
from warpsimd.errors import CompileError
from warpsimd.ir.builder import Builder
from warpsimd.ir.combiners import Combiner
from warpsimd.ir.function import Body, Function, Op
from warpsimd.ir.nodes import Constant, Value
from warpsimd.ir.prune import prune
from warpsimd.ir.rebuild import Rebuilder
from warpsimd.ir.verify import verify
from warpsimd.language.operands import wrap
from warpsimd.language.tracing import Context, Options, current


def differentiate(function: Function, seeds: Sequence[Value | None], wanted: Sequence[Value]) -> Function:
    """Returns a function of the same parameters, which gives the gradient of each that is `wanted`.

    `seeds` has, for each result, the parameter that holds its gradient, or None. Gradients are in f32 or f64.
    A buffer may be wanted too. It gets no result, as any gradient but zero is refused.
    """
    seeded = {seed: x for seed, x in zip(seeds, function.body.results, strict=True) if seed}
    # The forward call has printed already.
    function = replace(function, body=prune(Body(function.body.ops, (*seeded.values(),)), drop="print"))
    active = active_values(function.body, wanted, function.body.results)
    for op in _with_combiners(function.body):
        if op.name in REFUSALS and not active.isdisjoint(op.results):
            raise CompileError(f"a gradient cannot pass through {REFUSALS[op.name]}", op.where)
    body, builder = straightened(function, active), Builder(function.where)
    with Context(builder, follows_user_lines=False, values={*function.params}).entered():
        given = [Gradient(wrap(seed).cast(gradient_dtype(x.type.dtype))) for seed, x in seeded.items()]
        is_wanted = [x in wanted for x in body.params]
        found = dict(zip(body.params, _pull_back(body, body.params, given, is_wanted), strict=True))
        results = [_as_result(found[x], x) for x in wanted if not x.type.is_buffer]
    return verify(replace(function, body=builder.finish(results)))


def _with_combiners(body: Body) -> Iterator[Op]:
    for op in body.walk():
        yield op
        if isinstance(combiner := op.attrs.get("fold"), Combiner):
            yield from (replace(inner, where=op.where) for inner in combiner.body.ops)


def _as_result(gradient: Gradient | None, param: Value) -> Value:
    gradient = gradient or Gradient(wrap(Constant.scalar(0, gradient_dtype(param.type.dtype))))
    return gradient.zeroed(param.type.shape)._value


def _pull_back(body: Body, arguments: Sequence[Value], seeds: Gradients, wanted: Sequence[bool]) -> Gradients:
    """Emits a body that has no active control flow, and then the gradients of its parameters."""
    context = current()
    assert context and context.builder
    copier = Rebuilder(context.builder)
    copier.bind(body.params, [[x] for x in arguments])
    copier.rebuild(body.ops)
    context.values.update(copier.flat(copier.copies))
    seeded = [(x, seed) for x, seed in zip(body.results, seeds, strict=True) if seed]
    sources = [x for x, is_wanted in zip(body.params, wanted, strict=True) if is_wanted]
    active = active_values(body, sources, [x for x, _ in seeded]) - cancelling_extremes(body)
    gradients: dict[Value, Gradient] = {}

    def add(x: Value, gradient: Gradient | None) -> None:
        if gradient and x in active:
            gradients[x] = gradients[x].plus(gradient) if x in gradients else gradient

    for x, seed in seeded:
        add(x, seed)
    for op in reversed(body.ops):
        if any(incoming := [gradients.pop(x, None) for x in op.results]):
            context.builder.where, context.options = op.where, Options(op.attrs.get("fast", False))
            operands, results = ([*map(wrap, copier.flat(x))] for x in (op.operands, op.results))
            passed = RULES[op.name](Step(op, operands, results, incoming, active, _pull_back))
            for x, gradient in zip(op.operands, passed, strict=False):
                add(x, gradient)
    return [*map(gradients.get, body.params)]
