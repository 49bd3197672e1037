"""Functions as torch operators, for autograd and torch.compile."""

import functools
from collections.abc import Iterable
from typing import Any, Protocol, TypeVar, overload

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("warpsimd.torch needs PyTorch: pip install torch", name="torch") from None

from warpsimd.reflection.deep_copy import copyable
from warpsimd.torch.arguments import Function
from warpsimd.torch.operators import OperatorFamily

__all__ = ["custom_op"]


_F = TypeVar("_F", bound=Function)


class _Op(Protocol[_F]):
    """What `custom_op` returns. It is called just as the function is."""

    __name__: str
    __call__: _F

    def opcheck(self, *args: object, **kwargs: object) -> dict[str, str]:
        """Runs `torch.library.opcheck` on a call with these arguments. A failed check raises."""
        ...


class _OpDecorator(Protocol):
    def __call__(self, function: _F, /) -> _Op[_F]: ...


@overload
def custom_op(
    function: _F,
    /,
    *,
    backward: Function | None = ...,
    fake: Function | None = ...,
    mutates: str | Iterable[str] = ...,
) -> _Op[_F]: ...
@overload
def custom_op(
    *, backward: Function | None = ..., fake: Function | None = ..., mutates: str | Iterable[str] = ...
) -> _OpDecorator: ...
def custom_op(function: Any = ..., /, *, backward: Any = None, fake: Any = None, mutates: Any = ()) -> Any:
    """Makes a function of tensors work under autograd and `torch.compile(fullgraph=True)`.

    `backward` has a parameter for the gradient of each floating-point result. Its other parameters name what
    is saved for it: any of the function's own, and `result`, or `result_0` and so on for a tuple. It returns
    the gradients of the function's parameters, in order, up to the last floating-point tensor.

    `fake` takes the function's arguments, and returns tensors with the shapes and dtypes of its results.
    A `jit` or `elementwise` function needs none. `mutates` names the parameters that are written in place.

    Without `backward`, a `jit` or `elementwise` function gets that of `ws.vjp`, which saves only the
    arguments. For any other function a backward pass then raises. An op that mutates can have no backward,
    and a `ws.kernel` must be wrapped in a function that gives it a grid.

    `op.opcheck(*args, **kwargs)` runs `torch.library.opcheck` on such a call.
    """
    if function is ...:
        return functools.partial(custom_op, backward=backward, fake=fake, mutates=mutates)
    name = getattr(function, "__name__", type(function).__name__)
    family = OperatorFamily(
        function, name, backward, fake, [mutates] if isinstance(mutates, str) else mutates
    )
    return copyable(_as_function, family, [function, backward, fake])


def _as_function(family: OperatorFamily) -> Any:
    @torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
    def call(*args: Any, **kwargs: Any) -> Any:
        return family(*args, **kwargs)

    def op(*args: Any, **kwargs: Any) -> Any:  # `torch.compile(call)` would trace into `call`
        return call(*args, **kwargs)

    # torch.compile caches by code object, so each op needs one of its own.
    op.__code__ = op.__code__.replace(co_name=family.name)
    functools.update_wrapper(op, family.function, updated=())
    vars(op)["opcheck"] = family.opcheck
    return op
