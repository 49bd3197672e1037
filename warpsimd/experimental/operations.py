"""Host functions that take every library's arrays, as the ones in `warpsimd.kernels` do."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from warpsimd.captured.scan import guards_of_host_code
from warpsimd.interop.exchange import ArrayExchange, as_array
from warpsimd.interop.torch_tensors import call_uncompiled, is_being_compiled, is_tensor, to_numpy
from warpsimd.language import tracing
from warpsimd.language.type_names import is_torch_dtype
from warpsimd.launch.replay import Replayer, every_slot
from warpsimd.reflection.deep_copy import copyable
from warpsimd.runtime import arrays, gpu, recording
from warpsimd.runtime.array_typing import AnyArray, CuPyArray, PlainArray
from warpsimd.symbolic.paths import Unrepeatable
from warpsimd.user_code import is_library

_Function = TypeVar("_Function", bound=Callable[..., Any])


@overload
def empty(like: CuPyArray, shape: Sequence[int], dtype: object, zeroed: bool = ...) -> CuPyArray: ...
@overload
def empty(like: NDArray[Any], shape: Sequence[int], dtype: object, zeroed: bool = ...) -> NDArray[Any]: ...
@overload
def empty(like: str, shape: Sequence[int], dtype: object, zeroed: bool = ...) -> PlainArray: ...
def empty(like: Any, shape: Sequence[int], dtype: Any, zeroed: bool = False) -> Any:
    """Allocates a row-major array on the device of `like`: a NumPy array on the host, or else a CuPy array.

    `dtype` is NumPy's, torch's or one of warpsimd's scalar types. The elements are arbitrary unless `zeroed`
    is true. `like` is a NumPy or CuPy array, "cpu", or "cuda" for the current GPU, or else it is a TypeError.
    """
    dtype = str(dtype).removeprefix("torch.") if is_torch_dtype(dtype) else dtype
    if isinstance(like, str) and like in ("cpu", "cuda"):
        device = gpu.current_device() if like == "cuda" else None
    else:
        device = arrays.device_of(like, "empty")
    return arrays.empty(tuple(shape), np.dtype(dtype), device, zeroed)


def to_host(x: AnyArray) -> NDArray[Any]:
    """Returns any library's array as NumPy's: a view if it is on the host, or else a copy.

    A NumPy array is returned unchanged, and anything but an array is a TypeError. The copy waits for the GPU,
    so a function that makes one is neither replayed nor captured by `ws.graph`.
    """
    if is_being_compiled():
        return cast(NDArray[Any], call_uncompiled(to_host, (x,), {}))
    is_on_torchs_gpu = is_tensor(x) and cast(Any, x).is_cuda
    array: Any = x if is_on_torchs_gpu or arrays.is_array(x) else as_array(x)
    if not is_on_torchs_gpu and arrays.device_of(array, "to_host") is None:
        return cast(NDArray[Any], array)
    if log := recording.current():
        log.not_replayable_because = "it waits for the GPU, to read a result"
    return cast(NDArray[Any], to_numpy(array) if is_on_torchs_gpu else gpu.downloaded(array))


def to_gpu(x: PlainArray) -> CuPyArray:
    """Returns a CuPy array unchanged, or copies a NumPy array to the current GPU in row-major order.

    Anything else is a TypeError. The caller may change or free the NumPy array as soon as this returns.
    A function that makes such a copy is neither replayed nor captured by `ws.graph`.
    """
    if arrays.device_of(x, "to_gpu") is not None:
        return cast(CuPyArray, x)
    recording.log().not_replayable_because = "it copies an array from the host"
    return gpu.uploaded(np.asarray(arrays.plain(x, "x"), order="C"))


def _positional_names(function: Callable[..., Any]) -> list[str]:
    return inspect.getfullargspec(function).args


def operation(function: _Function) -> _Function:
    """Lets a host function take any library's arrays. Type checkers see its own signature and result.

    The function receives each array, also one directly inside a tuple or list, as a NumPy or CuPy view, and
    runs on the stream of those arrays. New arrays that it returns become torch tensors or `ArrayWrapper`s if
    an argument was one. An argument that it returns comes back as the object that the caller passed.
    """
    return cast(_Function, copyable(_operation, function, [function]))


def _operation(function: Callable[..., Any]) -> Callable[..., Any]:
    names = _positional_names(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_being_compiled():
            return call_uncompiled(call, args, kwargs)
        recording.log().ran_host_code()
        return ArrayExchange(names, args, kwargs).call(function)

    return call


def replayed_operation(function: _Function) -> _Function:
    """Like `operation`, for a function that only checks and views its arguments, calls `empty`, and launches.

    On "cuda" and "cpu" a first call runs the function twice, the second time on symbols for its sizes and
    numbers. Later calls that would take the same path through it repeat its allocations and launches without
    running it. Inside a kernel it is called as a plain function.
    """
    return cast(_Function, copyable(_replayed_operation, function, [function]))


def _replayed_operation(function: Callable[..., Any]) -> Callable[..., Any]:
    is_users = not is_library(getattr(function, "__globals__", {}))

    def call_with_guards(*args: Any, **kwargs: Any) -> Any:
        """Records the globals and closures that the function reads, so that a change prevents a replay."""
        if is_users and (log := recording.current()):
            log.has_users_host_code = True
            constants = filter(callable, (*args, *kwargs.values()))
            log.guards.append(guards := guards_of_host_code(function, *constants, name=function.__name__))
            if log.is_dry and any(x.name == "type" for x in guards):  # That builtin can tell a symbol apart.
                raise Unrepeatable
        return function(*args, **kwargs)

    replayer = Replayer(call_with_guards, _positional_names(function), every_slot)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_being_compiled():
            return call_uncompiled(call, args, kwargs)
        if tracing.current():  # Inside a kernel it is a helper like any other.
            return function(*args, **kwargs)
        return replayer.call(args, kwargs)

    return call
