"""Works with torch's tensors, streams, allocator and compiler.

It finds torch in `sys.modules`, since a caller that has a tensor has imported it already.
"""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import numpy as np

from warpsimd.ir.dtypes import BF16, FP8, NAMES, DType
from warpsimd.reflection.array_types import is_tensor as is_tensor
from warpsimd.runtime import gpu, recording
from warpsimd.runtime.arrays import Array, unsupported_dtype
from warpsimd.runtime.memory_owners import TensorKeepAlive, tensor_under


@cache
def torch_dtype(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


@cache
def _dtypes() -> dict[Any, DType]:
    return {torch_dtype(dtype): dtype for dtype in NAMES}


def dtype_of(x: Any, name: str) -> DType:
    if x.dtype not in _dtypes():
        raise unsupported_dtype(name, x.dtype)
    return _dtypes()[x.dtype]


def describe(x: Any, name: str) -> Array:
    """Reads a tensor's layout. DLPack refuses one that requires a gradient, and is slower than a launch."""
    dtype = dtype_of(x, name)
    if not (x.is_cuda or x.is_cpu):
        raise TypeError(f"`{name}` is on {x.device}, neither on the host nor on an NVIDIA GPU: move it")
    if x.is_neg():  # its memory holds the opposites of its values
        raise TypeError(f"`{name}` is a negated view: call resolve_neg() first")
    try:
        pointer, strides, shape = x.data_ptr(), x.stride(), tuple(x.shape)
        keep_alive = TensorKeepAlive(x)
    except RuntimeError:
        raise _without_memory(name) from None
    array = Array(name, keep_alive, pointer, dtype, shape, strides, x.get_device() if x.is_cuda else None)
    if 0 not in shape:
        if not keep_alive.start:  # with no storage, a slice's `data_ptr()` is just its offset
            raise _without_memory(name)
        if (needed := array.span()[1] - keep_alive.start) > keep_alive.storage.nbytes():
            raise TypeError(
                f"`{name}` needs {needed} bytes of its storage, which has shrunk to "
                f"{keep_alive.storage.nbytes()}: resize that first"
            )
    recording.log().uses_torch |= x.is_cuda
    return array


def _without_memory(name: str) -> TypeError:
    return TypeError(
        f"`{name}` has no strided memory of its own: make a sparse or nested tensor dense, unwrap a subclass "
        "such as DTensor, resize a storage that was freed, and for fake tensors, torch.compile or torch.func "
        "wrap the call with warpsimd.torch.custom_op"
    )


def owner_of(x: Any) -> Any:
    """The tensor whose memory a CuPy array borrows, or None."""
    return None if isinstance(x, np.ndarray) else tensor_under(x)


def as_tensor(x: Any) -> Any:
    """Wraps a NumPy or CuPy array as a tensor, with no copy. Memory from torch keeps its own storage."""
    torch, dtype = sys.modules["torch"], torch_dtype(x.dtype)
    if (owner := owner_of(x)) is None:
        # `from_numpy` is much quicker than DLPack, but warns of a read-only array. Neither takes bf16.
        wrap = torch.from_numpy if isinstance(x, np.ndarray) and x.flags.writeable else torch.from_dlpack
        return wrap(x.view(f"i{x.itemsize}")).view(dtype)
    array, storage = Array.of(x, ""), owner.untyped_storage()
    offset = (array.pointer - storage.data_ptr()) // x.itemsize if x.size else 0
    return torch.empty(0, dtype=dtype, device=owner.device).set_(storage, offset, x.shape, array.strides)


def to_numpy(x: Any) -> Any:
    """The elements on the host. It waits for torch's current stream, if the tensor is on a GPU."""
    if (dtype := dtype_of(x, "x")) in (BF16, *FP8):  # torch cannot convert these to NumPy's
        return x.detach().view(torch_dtype(np.dtype(f"i{dtype.itemsize}"))).numpy(force=True).view(dtype)
    return x.numpy(force=True)


def allocator(device: int) -> Callable[..., Any]:
    """Returns a quick `empty_strided` that takes a dtype third. CUDA's current device must be `device`.

    That of torch's compiled code uses torch's own current device, which with several GPUs may be another.
    """
    torch = sys.modules["torch"]
    quick, current = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice

    def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
        if current() == device:
            return quick(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=torch.device("cuda", device))

    return quick if gpu.cupy().cuda.runtime.getDeviceCount() == 1 else allocate


def stream_reader() -> Callable[[int], int]:
    """The getter that torch's compiled code uses, as `torch.cuda.current_stream()` is as slow as a launch."""
    return sys.modules["torch"]._C._cuda_getCurrentRawStream


def current_stream(device: int) -> int:
    return stream_reader()(device)


class _Stream:
    """Gives a torch stream the `__cuda_stream__` that CuPy needs, and that it lacks before torch 2.10."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.stream.cuda_stream


def using_torch_stream(device: int) -> AbstractContextManager[None]:
    """Makes torch's current stream CuPy's too."""
    stream, cuda = sys.modules["torch"].cuda.current_stream(device), gpu.cupy().cuda
    return gpu.on_stream(
        cuda.Stream.from_external(_Stream(stream)) if stream.cuda_stream else cuda.Stream.null
    )


@contextmanager
def using_torch_stream_and_memory(device: int) -> Iterator[None]:
    """Makes CuPy use torch's stream and allocator, so that a torch CUDA graph owns all its memory."""
    torch = sys.modules["torch"]

    def allocate(count: int) -> Any:
        owner = torch.empty(count, dtype=torch.uint8, device=torch.device("cuda", device))
        return gpu.borrowed(owner.data_ptr(), count, owner, device)

    with using_torch_stream(device), gpu.cupy().cuda.using_allocator(allocate):
        yield


_compiler: Any = None  # `torch.compiler`, once it is in use: even a repeated import is slow beside a launch


def _has_compiler() -> bool:
    global _compiler
    if _compiler is None and "torch._dynamo" in sys.modules:
        _compiler = importlib.import_module("torch.compiler")
    return _compiler is not None


# This is the mark that `torch.compiler.assume_constant_result` sets. Without it, torch.compile would put
# guards on all of `sys.modules`.
_has_compiler._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_being_compiled() -> bool:
    """Whether torch.compile is tracing the caller."""
    return _has_compiler() and _compiler.is_dynamo_compiling()


_call_plainly: Any = None  # made once, or torch 2.6 would compile its caller again at every call


def _prepare_to_break() -> bool:
    """Makes `_call_plainly`, and returns whether `graph_break` takes a message. In torch 2.6 it does not."""
    global _call_plainly
    _call_plainly = _call_plainly or _compiler.disable(lambda f, args, kwargs: f(*args, **kwargs))
    return "msg" in inspect.signature(sys.modules["torch._dynamo"].graph_break).parameters


_prepare_to_break._dynamo_marked_constant = True  # type: ignore[attr-defined]


def call_uncompiled(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Makes a graph break and calls the function eagerly, since torch.compile cannot trace a launch."""
    import torch

    if _prepare_to_break():
        torch._dynamo.graph_break(msg="to keep a warpsimd call in the graph, use warpsimd.torch.custom_op")
    else:  # the error of torch 2.6 quotes the next line, comment included
        torch._dynamo.graph_break()  # to keep a warpsimd call in the graph, use warpsimd.torch.custom_op
    return _call_plainly(function, args, kwargs)
