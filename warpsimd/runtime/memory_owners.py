"""Keeps another library's memory alive while NumPy or CuPy arrays view it, and finds its owner."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from warpsimd.reflection.array_types import ArrayWrapper, imported_class, is_tensor
from warpsimd.symbolic.arrays import StandIn


class KeepAlive:
    """Keeps `base` alive while arrays view its memory, and calls `on_release` before it lets go."""

    def __init__(self, base: Any, on_release: Callable[[], None] | None = None) -> None:
        self.base, self.on_release = base, on_release

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.on_release and not is_finalizing():
            self.on_release()


class TensorKeepAlive(KeepAlive):
    """Keeps a torch tensor alive, and its storage too, which it drops when its `data` is assigned to."""

    def __init__(self, tensor: Any) -> None:
        super().__init__(tensor)
        self.storage = tensor.untyped_storage()
        self.start = self.storage.data_ptr()


def _torch_owner(x: Any) -> Any:
    """The `TensorKeepAlive` or the tensor at the end of a chain of views, or else None."""
    cupy_array = imported_class("cupy", "ndarray")
    while x is not None and type(x) is not TensorKeepAlive:
        if type(x) is StandIn:
            return None
        if isinstance(x, cupy_array):
            x = getattr(x.data.mem, "_owner", None)
        elif isinstance(x, (KeepAlive, np.ndarray)):
            x = x.base
        elif isinstance(x, ArrayWrapper):
            x = x.array
        elif is_tensor(x):
            break
        else:  # NumPy's `base` may be an object with an `__array_interface__` and a base of its own
            attributes = getattr(x, "__dict__", {})
            x = attributes.get("base") if "__array_interface__" in attributes else None
    return x


def is_borrowed(x: Any) -> bool:
    """Whether a NumPy or CuPy array views memory that its own library did not allocate."""
    if isinstance(x, np.ndarray):  # NumPy makes the array that owns the memory the base of all its views.
        return getattr(x.base, "base", x.base) is not None
    return isinstance(x.data.mem, sys.modules["cupy"].cuda.UnownedMemory)


def tensor_under(x: Any) -> Any:
    """The torch tensor that `x` is, or whose memory it views, or else None."""
    return owner.base if isinstance(owner := _torch_owner(x), TensorKeepAlive) else owner


def storage_was_freed(x: Any) -> bool:
    """Whether torch has freed the memory that `x` views, as it does when a storage is resized."""
    return isinstance(owner := _torch_owner(x), TensorKeepAlive) and owner.storage.data_ptr() != owner.start
