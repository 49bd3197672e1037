"""torch's tensors, stream and memory. Whoever has a tensor has imported torch already."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from warpsimd import gpu, recording
from warpsimd.arrays import Array, imported_class, unsupported_dtype
from warpsimd.dtypes import NAMES, DType


def is_tensor(x: Any) -> bool:
    return isinstance(x, imported_class("torch", "Tensor"))


@cache
def _torch_dtype(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


@cache
def _dtypes() -> dict[Any, DType]:
    return {_torch_dtype(dtype): dtype for dtype in NAMES}


def dtype_of(x: Any, name: str) -> DType:
    if x.dtype not in _dtypes():
        raise unsupported_dtype(name, x.dtype)
    return _dtypes()[x.dtype]


def described(x: Any, name: str) -> Array:
    """DLPack would refuse a tensor that requires a gradient, and takes longer than a launch."""
    dtype = dtype_of(x, name)
    if not (x.is_cuda or x.is_cpu):
        raise TypeError(f"`{name}` is on {x.device}, neither on the host nor on an NVIDIA GPU: move it")
    if x.is_neg():  # its memory holds the opposites of its values
        raise TypeError(f"`{name}` is a negated view: call resolve_neg() first")
    try:
        pointer, strides, shape = x.data_ptr(), x.stride(), tuple(x.shape)
    except RuntimeError:
        pointer, shape = 0, ()
    if not (pointer or 0 in shape):
        raise TypeError(
            f"`{name}` has no strided memory of its own: make a sparse or nested tensor dense, and for "
            "torch.compile or torch.vmap wrap the call with warpsimd.torch.custom_op"
        )
    recording.log().uses_torch |= x.is_cuda
    return Array(name, x, pointer, dtype, shape, strides, x.get_device() if x.is_cuda else None)


def owner_of(x: Any) -> Any:
    """The tensor whose memory a CuPy array borrows, or None."""
    owner = None if isinstance(x, np.ndarray) else getattr(x.data.mem, "_owner", None)
    return owner if is_tensor(owner) else None


def as_tensor(x: Any) -> Any:
    """A NumPy or CuPy array, with no copy. What torch allocated goes back to being its own."""
    torch, dtype = sys.modules["torch"], _torch_dtype(x.dtype)
    if (owner := owner_of(x)) is None:
        return torch.from_dlpack(x.view(f"i{x.itemsize}")).view(dtype)  # NumPy's DLPack lacks bf16
    array, storage = Array.of(x, ""), owner.untyped_storage()
    offset = (array.pointer - storage.data_ptr()) // x.itemsize if x.size else 0
    return torch.empty(0, dtype=dtype, device=owner.device).set_(storage, offset, x.shape, array.strides)


def allocator(like: Array) -> Callable[[], Any]:
    torch = sys.modules["torch"]
    options = {"dtype": _torch_dtype(like.dtype), "device": torch.device("cuda", like.device)}
    return partial(torch.empty_strided, like.shape, like.strides, **options)


def stream_reader() -> Callable[[int], int]:
    """As torch's own compiled code reads it: `torch.cuda.current_stream()` costs as much as a launch."""
    return sys.modules["torch"]._C._cuda_getCurrentRawStream


def current_stream(device: int) -> int:
    return stream_reader()(device)


def followed_by_cupy(device: int) -> AbstractContextManager[None]:
    """Makes torch's current stream CuPy's too."""
    stream, cuda = sys.modules["torch"].cuda.current_stream(device), gpu.cupy().cuda
    return gpu.on_stream(cuda.Stream.from_external(stream) if stream.cuda_stream else cuda.Stream.null)


@contextmanager
def in_charge(device: int) -> Iterator[None]:
    """CuPy takes torch's stream, and its memory too, so that torch's graphs own all that they use."""
    torch = sys.modules["torch"]

    def allocate(count: int) -> Any:
        owner = torch.empty(count, dtype=torch.uint8, device=torch.device("cuda", device))
        return gpu.borrowed(owner.data_ptr(), count, owner, device)

    with followed_by_cupy(device), gpu.cupy().cuda.using_allocator(allocate):
        yield


_compiler: Any = None  # torch's, once it is in use: even a repeated import is slow beside a launch


def _has_compiler() -> bool:
    global _compiler
    if _compiler is None and "torch._dynamo" in sys.modules:
        _compiler = importlib.import_module("torch.compiler")
    return _compiler is not None


# As `torch.compiler.assume_constant_result` would mark it, or torch.compile would watch all of sys.modules.
_has_compiler._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_being_compiled() -> bool:
    """Whether torch.compile is stepping through the caller."""
    return _has_compiler() and _compiler.is_dynamo_compiling()


def call_uncompiled(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """torch.compile cannot follow a trace or a launch, so this ends its graph."""
    import torch

    torch._dynamo.graph_break(msg="to keep a warpsimd call in the graph, use warpsimd.torch.custom_op")
    return torch.compiler.disable(function)(*args, **kwargs)
