"""The backward of an op that was given none, which `ws.vjp` derives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from warpsimd.captured.guards import Guards
from warpsimd.launch.backward.vjp import Derivative, vjp
from warpsimd.launch.mapped import Mapped
from warpsimd.torch.arguments import Function, Position
from warpsimd.torch.backward import Forward
from warpsimd.torch.fakes import empty_gradients


class DerivedBackward:
    """Saves the arguments, from which the backward computes the function again.

    So the Python state that the function reads must not change in between. `state` guards that of the last
    forward call, since a compiled graph tells nothing of which call a backward belongs to.
    """

    def __init__(
        self, forward: Forward, function: Mapped[..., Any], state: Guards, make_op: Callable[..., Function]
    ) -> None:
        self.forward, self.function, self.state = forward, function, state
        self._floats = [i for i, (dtype, _) in enumerate(forward.results) if dtype.is_floating_point]
        self._derivative = functools.cache(self._derive)
        # torch.compile runs a backward on fake tensors, so what launches kernels must be an op itself.
        self._op = make_op(self._gradients, f"{forward.name}_backward", fake=self._fake, has_exact_fake=True)

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.set_materialize_grads(False)  # A result that is not used then costs nothing, and may hold NaN.
        ctx.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in inputs))
        ctx.numbers, ctx.state = [None if isinstance(x, torch.Tensor) else x for x in inputs], self.state

    def run(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        inputs = [
            x if tensor is None else tensor for tensor, x in zip(ctx.saved_tensors, ctx.numbers, strict=True)
        ]
        pairs = zip(self.forward.inputs, ctx.needs_input_grad, strict=True)
        needed = [position for position, is_needed in pairs if is_needed]
        self.state = ctx.state
        # As text, the positions are a constant of the op.
        found = self._op(" ".join(map(str, needed)), *map(gradients.__getitem__, self._floats), *inputs)
        return tuple(map(dict(zip(needed, found, strict=True)).get, self.forward.inputs))

    def _derive(self, needed: str) -> tuple[Derivative, list[int]]:
        """Also returns where each needed gradient is among the entries."""
        parameters = self.forward.parameters
        entries = {x: (i, name) for i, (name, x) in enumerate(parameters.items()) if isinstance(x, Position)}
        wanted = [entries[Position(int(position))] for position in needed.split()]
        return vjp(self.function, [name for _, name in wanted]), [i for i, _ in wanted]

    def _gradients(self, needed: str, *given: Any) -> list[Any]:
        if not self.state.hold():
            raise RuntimeError(
                f"`{self.state.changed()}` has changed since {self.forward.name}() read it, so the backward "
                "would be that of another function: make it an argument, or change it after the backward pass"
            )
        (derivative, entries), count = self._derivative(needed), len(self._floats)
        values = self.forward.values(given[count:])
        gradients = self.forward.call(functools.partial(derivative, *given[:count]), values)
        return [gradients[i] for i in entries]

    def _fake(self, needed: str, *given: Any) -> list[Any]:
        values = self.forward.values(given[len(self._floats) :])
        gradients = self.forward.call(functools.partial(empty_gradients, self.function), values)
        return [gradients[int(position)] for position in needed.split()]
