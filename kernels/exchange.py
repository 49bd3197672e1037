"""Lets each operation take torch tensors and `Tensor`s, by viewing them as NumPy or CuPy arrays."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar, cast

import numpy as np

import warpsimd as ws

Array = Any  # NumPy's or CuPy's
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Wrapper:
    """The part of `Tensor` that the operations know."""

    array: Array

    def __init__(self, array: Array) -> None:
        self.array = array


def is_torch(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_array(x: Any) -> bool:
    return isinstance(x, (np.ndarray, getattr(sys.modules.get("cupy"), "ndarray", ())))


def unwrapped(x: Any) -> Any:
    """An array on the same memory. What is not a tensor is left as it is."""
    if isinstance(x, Wrapper):
        return x.array
    if isinstance(x, tuple):
        return tuple(map(unwrapped, x))
    if not is_torch(x):
        return x
    torch = sys.modules["torch"]
    if x.is_neg():  # its memory holds the opposites of its values
        raise TypeError(f"the tensor of shape {tuple(x.shape)} is a negated view: call resolve_neg() first")
    if x.dtype == torch.bfloat16:  # NumPy's DLPack lacks it
        return unwrapped(x.detach().view(torch.int16)).view(ws.bf16.dtype)
    if x.is_cuda:
        import cupy

        return cupy.from_dlpack(x.detach())
    return x.detach().numpy()


def _to_torch(x: Array) -> Any:
    torch = sys.modules["torch"]
    if x.dtype == ws.bf16.dtype:
        return torch.from_dlpack(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(x)


@contextmanager
def _on_stream_of(tensor: Any) -> Iterator[None]:
    with ExitStack() as stack:
        if is_torch(tensor) and tensor.is_cuda:
            from cupy import cuda

            stream = sys.modules["torch"].cuda.current_stream(tensor.device)
            stack.enter_context(cuda.Device(tensor.device.index))
            stack.enter_context(cuda.Stream.from_external(stream) if stream.cuda_stream else cuda.Stream.null)
        yield


def operation(function: _Function) -> _Function:
    """The results are the kind of the first tensor among the arguments, if there is one."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        out = kwargs.get("out")
        given = (*args, *kwargs.values(), *(out if isinstance(out, tuple) else ()))
        tensors = Wrapper, getattr(sys.modules.get("torch"), "Tensor", ())
        for tensor in given:
            if isinstance(tensor, tensors):
                break
        else:
            return function(*args, **kwargs)
        with _on_stream_of(tensor):
            result = function(*unwrapped(args), **{name: unwrapped(x) for name, x in kwargs.items()})
            wrap = type(tensor) if isinstance(tensor, Wrapper) else _to_torch
            if hasattr(result, "_fields"):  # a named tuple
                return result._make(map(wrap, result) if out is None else out)
            return wrap(result) if out is None else out

    return cast(_Function, call)
