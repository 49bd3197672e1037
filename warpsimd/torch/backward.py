"""Calls the backward of an op for autograd."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from warpsimd.launch.mapped import Jit, Mapped
from warpsimd.torch.arguments import (
    ArgumentKind,
    Function,
    Position,
    as_tuple,
    device_of,
    row_rank,
    takes_whole,
)


class Forward(NamedTuple):
    """What a backward needs to know of its operator. `Operator` describes the fields of the same names."""

    name: str
    is_jit: bool
    kinds: list[ArgumentKind]
    parameters: dict[str, Any]
    inputs: list[int]
    values: Callable[[Sequence[Any]], list[Any]]
    call: Callable[[Function, Sequence[Any]], Any]
    results: list[tuple[Any, int]]
    returns_tuple: bool
    batch_rank: int
    views: set[int]


class Backward:
    """Saves what the user's backward asks for by name, calls it, and gives autograd its gradients."""

    def __init__(self, forward: Forward, function: Any, make_op: Callable[..., Function]) -> None:
        """`function` is the user's backward, or None. `make_op` registers a function as a further op."""
        self.forward, self.name, self.function = forward, forward.name, function
        self.first_gradient = len(forward.kinds) + len(forward.results)
        self.call: Function = function
        self.gradients: Function = self._gradients
        # torch.compile runs a backward on fake tensors, so whatever may launch a kernel must be an op itself.
        name = f"{self.name}_backward"
        if isinstance(function, Mapped):
            self.call = make_op(function, name)
        elif not hasattr(function, "opcheck"):
            self.gradients = make_op(self._gradients, name, fake=self._empty_gradients)

    @functools.cached_property
    def _sources(self) -> dict[str, Any]:
        """For each parameter of the backward, the `Position` of its value, or else the forward's default."""
        forward = self.forward
        floats = [i for i, (dtype, _) in enumerate(forward.results) if dtype.is_floating_point]
        if self.function is None:
            return {"gradient": Position(self.first_gradient + floats[0])}
        names = [f"result_{i}" for i in range(len(forward.results))] if forward.returns_tuple else ["result"]
        known = {name: Position(i) for i, name in enumerate(names, len(forward.kinds))} | forward.parameters
        parameters = inspect.signature(self.function).parameters
        gradients = [
            name
            for name, x in parameters.items()
            if name not in known and x.default is x.empty and x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)
        ]
        if len(gradients) != len(floats):
            raise TypeError(
                f"the backward of {self.name}() takes a gradient for each floating-point result, so "
                f"{len(floats)}, but it has {gradients}: its other parameters must be among {list(known)}"
            )
        known |= {name: Position(self.first_gradient + i) for name, i in zip(gradients, floats, strict=True)}
        sources = {name: known[name] for name in parameters if name in known}
        if forward.is_jit and isinstance(self.function, Mapped):
            self._require_same_rows(sources)
        return sources

    @functools.cached_property
    def _saved(self) -> list[int]:
        """The positions of the arguments and results that are tensors, and that the backward names."""
        kinds = self.forward.kinds
        named = (x for x in self._sources.values() if isinstance(x, Position) and x < self.first_gradient)
        return [x for x in named if x >= len(kinds) or kinds[x].schema == "Tensor"]

    def _require_same_rows(self, sources: dict[str, Any]) -> None:
        """Refuses a backward that would line up the axes of its tensors wrongly, which might broadcast."""
        forward = self.forward
        ranks = [rank for _, rank in forward.results] * 2  # of the results, and then of their gradients
        given: dict[str, int] = {}  # the number of axes in a row of each tensor that has any axes
        for name, x in sources.items():
            if takes_whole(self.function, name):
                continue
            if isinstance(x, Position) and x in forward.views:
                raise TypeError(f"the backward of {self.name}() gets all of `{name}`: annotate it ws.View")
            if isinstance(x, Position) and x >= len(forward.kinds):
                if rank := ranks[x - len(forward.kinds)]:
                    given[name] = rank - forward.batch_rank
            elif isinstance(x, Position) and forward.kinds[x].rank:
                given[name] = len(forward.kinds[x].row)
        taken = {name: row_rank(self.function, name) for name in given}
        for name in (name for name, rank in given.items() if not rank):
            if taken[name] or (any(given.values()) and not isinstance(self.function, Jit)):
                raise TypeError(
                    f"the backward of {self.name}() gets one scalar for each row in `{name}`: use ws.jit, "
                    "and annotate it as float, int or a scalar type"
                )
        # It may split every matrix into rows or elements, but not only some of them.
        left_over = {name: given[name] - taken[name] for name in given}
        if 2 in (*given.values(), *taken.values()) and len({*left_over.values()}) > 1:
            name = next(name for name, count in left_over.items() if count)
            raise TypeError(
                f"the backward of {self.name}() gets a {given[name]}-D vector for each row in `{name}`: use "
                f"ws.jit, and annotate it with a {given[name]}-D type"
            )

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        """torch's `setup_context`. Of a tensor that the backward does not name, only the shape is kept."""
        values = [*self.forward.values(inputs), *as_tuple(output)]
        ctx.save_for_backward(*[values[position] for position in self._saved])
        ctx.shapes_and_constants = [(*x.shape,) if isinstance(x, torch.Tensor) else x for x in values]

    def run(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        """The backward that torch calls. It returns a gradient or None for each input of the operator."""
        inputs, values = self.forward.inputs, [*ctx.shapes_and_constants, *gradients]
        needed = [
            position for position, is_needed in zip(inputs, ctx.needs_input_grad, strict=True) if is_needed
        ]
        shapes = [
            values[position] if position in needed else None for position in range(len(self.forward.kinds))
        ]
        for position, x in zip(self._saved, ctx.saved_tensors, strict=True):
            values[position] = x
        arguments = [values[x] if isinstance(x, Position) else x for x in self._sources.values()]
        found = dict(zip(needed, self.gradients(*shapes, *arguments), strict=True))
        return tuple(map(found.get, inputs))

    def _empty_gradients(self, *values: Any) -> list[Any]:
        """The fake of `_gradients`."""
        pairs = zip(values, self.forward.kinds, strict=False)
        return [
            torch.empty(x, dtype=kind.dtype, device=device_of(values)) for x, kind in pairs if x is not None
        ]

    def _gradients(self, *values: Any) -> list[Any]:
        """Calls the user's backward, and returns the needed gradients in their arguments' shapes and dtypes.

        `values` has an entry for each argument of the forward, which is its shape if it needs a gradient and
        otherwise None. The arguments of the backward follow.
        """
        if self.function is None:  # raised only now, so that a forward pass still compiles
            raise RuntimeError(
                f"{self.name}() has no backward: pass backward= to warpsimd.torch.custom_op. For a second "
                "derivative, the backward must itself be an op that has one"
            )
        kinds, parameters = self.forward.kinds, self.forward.parameters
        returned = as_tuple(self.call(**dict(zip(self._sources, values[len(kinds) :], strict=True))))
        if len(returned) > len(parameters):
            raise TypeError(
                f"the backward of {self.name}() returns {len(returned)} gradients for {[*parameters]}"
            )
        gradients = {}
        for i, (name, position) in enumerate(parameters.items()):
            if not isinstance(position, Position) or kinds[position].schema != "Tensor":
                continue
            shape, dtype = values[position], kinds[position].dtype
            is_view = position in self.forward.views
            if is_view and shape is None:
                continue
            if is_view and isinstance(self.function, Mapped):
                raise TypeError(
                    f"`{name}` is a ws.View, so the backward of {self.name}() cannot give its gradient "
                    "element by element: detach() it, or make the backward a function of tensors"
                )
            if dtype.is_floating_point and i >= len(returned):
                raise TypeError(
                    f"the backward of {self.name}() returns no gradient for `{name}`: it needs one, or None, "
                    f"for each of {[*parameters][: i + 1]}"
                )
            if shape is not None and returned[i] is None:
                gradients[position] = torch.zeros(shape, dtype=dtype, device=device_of(values))
            elif shape is not None:
                gradient = returned[i] if is_view else self._with_row_of(kinds[position], returned[i], name)
                gradients[position] = _summed(gradient, shape, name).to(dtype)
        return [gradients[position] for position in sorted(gradients)]

    def _with_row_of(self, kind: ArgumentKind, gradient: Any, name: str) -> Any:
        """Under `jit`, sums the gradient of a scalar over the row along which that was broadcast."""
        batch_rank = self.forward.batch_rank
        if not self.forward.is_jit or getattr(gradient, "ndim", 0) <= batch_rank + len(kind.row):
            return gradient
        if kind.row:  # A vector may have been broadcast along either axis of a matrix.
            raise ValueError(
                f"`{name}` has rows of shape {kind.row}, but those of its gradient have "
                f"{tuple(gradient.shape[batch_rank:])}: sum it in the backward, as in reduce_sum(axis=0)"
            )
        return _summable(gradient).flatten(batch_rank).sum(-1)


def _summable(gradient: Any) -> Any:
    """Widens fp8, which torch cannot add."""
    return gradient.float() if gradient.is_floating_point() and gradient.itemsize == 1 else gradient


def _summed(gradient: Any, shape: tuple[int, ...], name: str) -> Any:
    """Sums a gradient over the axes along which its argument was broadcast."""
    if not torch.is_tensor(gradient):
        raise TypeError(f"the gradient of `{name}` must be a tensor or None, not {type(gradient).__name__}")
    pairs = zip(shape[::-1], gradient.shape[::-1], strict=False)
    if gradient.ndim < len(shape) or any(size != given and size != 1 for size, given in pairs):
        raise ValueError(f"`{name}` has shape {shape}, but its gradient has {tuple(gradient.shape)}")
    return _summable(gradient).sum_to_size(shape)
