"""One launch of a derived function, which is mapped like the original with the gradients as more inputs."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from warpsimd.derivatives.reverse import differentiate
from warpsimd.ir.builder import Builder
from warpsimd.ir.nodes import Type, Value
from warpsimd.language.tracing import Context
from warpsimd.language.views import View
from warpsimd.launch.arguments import Argument, ConstArgument
from warpsimd.launch.axes import Loop
from warpsimd.launch.backward.summing import SummingFunction
from warpsimd.launch.mapped_call import MappedCall
from warpsimd.launch.rows import RowFunction
from warpsimd.runtime.arrays import Array


class BackwardCall(MappedCall):
    """`gradients` has an entry for each result of `forward`, which is the constant None if it has none.

    `whole` and `summed` have the array for each argument's gradient, by its position. Those in `summed` take
    partial sums along `loop`. `views` has the positions of the views whose gradient must be zero.
    """

    def __init__(
        self,
        forward: MappedCall,
        gradients: Sequence[Argument],
        whole: dict[int, Array],
        summed: dict[int, Array],
        views: Sequence[int],
        loop: Loop | None,
    ) -> None:
        self.forward, self.loop, self.sums = forward, loop, len(summed)
        self.mapped, self.is_elementwise = forward.mapped, forward.is_elementwise
        self.shape, self.views, self.needs_copy = forward.shape, forward.views, set()
        self.bound = replace(forward.bound, arguments=[*forward.bound.arguments, *gradients])
        self._first_gradient, self._wanted = len(forward.bound.arguments), (*views, *whole, *summed)
        given = {i: x for i, x in enumerate(gradients, self._first_gradient) if isinstance(x, Array)}
        self.inputs, self.outs = forward.inputs | given, [*whole.values(), *summed.values()]
        self.user_arrays = self.outs
        self._merge_axes(is_numbered=False)

    @property
    def _streamed(self) -> list[Array]:
        return self.outs[: len(self.outs) - self.sums]

    def context(self, builder: Builder | None, params: Sequence[Value], position: Value) -> Context:
        return replace(super().context(builder, params, position), is_differentiated=True)

    def _call(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        return self.forward.bound.invoke(function, values[: self._first_gradient])

    def _trace_key(self) -> Hashable:
        return super()._trace_key(), self._wanted, self.sums

    def _trace_anew(self) -> RowFunction:
        traced, arguments = super()._trace_anew(), self.bound.arguments
        positions = (i for i, x in enumerate(arguments) if not isinstance(x, ConstArgument))
        params = dict(
            zip(positions, (x._buffer if isinstance(x, View) else x for x in traced.params), strict=True)
        )
        seeds = [*map(params.get, range(self._first_gradient, len(arguments)))]
        derived = differentiate(traced.function, seeds, [params[i] for i in self._wanted])
        derived = replace(derived, name=f"{derived.name}_backward")
        if self.sums:
            return SummingFunction(derived, traced, self.sums)
        return RowFunction(derived, traced.params, True, self.chunk, traced.options)

    def outputs(self, types: list[Type], device: int | None) -> list[Array]:
        return self.outs

    def result(self, outputs: list[Array], returns_tuple: bool) -> None:
        """The caller has the arrays already."""
