"""Notices writes to the objects that a snapshot does not copy: large arrays, tensors and other C objects.

Copying a captured dataset at every branch would take minutes. So under run-time control flow, the hooks
report each such object that a statement is about to use. It gets a checksum then, and another at the next
snapshot. An array that is merely held costs nothing.
"""

import zlib
from collections import deque
from contextlib import suppress
from types import WrapperDescriptorType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpsimd.captured.classify import has_array_type, has_tensor_type, is_constant, is_on_gpu

MAX_COPIED_BYTES = 2**20  # A snapshot copies the bytes of a NumPy array up to this size.


def memory_owner(x: Any) -> Any:
    """Returns the object that owns an array's elements, which is the same for all its views."""
    if has_tensor_type(x):
        return x.untyped_storage() if str(x.layout) == "torch.strided" else x
    if type(x) is memoryview:
        with suppress(ValueError):  # It has been released.
            return memory_owner(x.obj)
    base = getattr(x, "base", None) if has_array_type(x) or type(x) is np.flatiter else None
    return x if base is None else memory_owner(base)


def needs_checksum(x: object) -> bool:
    """Whether this is an array whose memory belongs to anything but a small NumPy array."""
    if is_constant(x) or not (has_array_type(x) or type(x) is np.flatiter):
        return False
    owner = memory_owner(x)
    return not isinstance(owner, np.ndarray) or owner.nbytes > MAX_COPIED_BYTES


def _as_numpy(x: Any) -> NDArray[Any] | None:
    """Returns a NumPy view of the object's memory, or None if the host cannot read it."""
    if isinstance(x, np.ndarray | np.flatiter):
        return x if isinstance(x, np.ndarray) else x.base
    try:
        if is_on_gpu(x):
            return None
        return x.detach().numpy() if has_tensor_type(x) else np.asarray(memoryview(x))
    except (TypeError, ValueError, RuntimeError):
        return None


def _checksum(data: NDArray[Any]) -> int:
    needs_no_copy = data.flags.c_contiguous and data.dtype.kind in "biuf" and data.dtype.isbuiltin == 1
    return zlib.crc32(data.data if needs_no_copy else data.tobytes())


class ArrayWrites:
    """The writes to such objects that one trace has made under run-time control flow."""

    def __init__(self) -> None:
        self.written: list[Any] = []  # the `memory_owner` of each object that was written, in order
        self._pending: dict[int, tuple[Any, NDArray[Any], int]] = {}  # by id: an object, its data, a checksum

    def before_use(self, x: object) -> None:
        """Notes that code which is not rewritten is about to get this object, and might write to it."""
        if needs_checksum(x) and id(x) not in self._pending and (data := _as_numpy(x)) is not None:
            self._pending[id(x)] = x, data, _checksum(data)

    def before_write(self, x: object) -> None:
        """Notes that an item of this object is about to be set, or that it is the left side of a `+=`."""
        kind = type(x)
        if is_constant(x) or issubclass(kind, list | dict | deque | set | tuple):
            return
        stores_items_in_c = type(getattr(kind, "__setitem__", None)) is WrapperDescriptorType
        if needs_checksum(x) or (stores_items_in_c and not has_array_type(x)):
            if (data := _as_numpy(x)) is None:  # It cannot be compared, so it is taken to have changed.
                self.written.append(memory_owner(x))
            elif id(x) not in self._pending:
                self._pending[id(x)] = x, data, _checksum(data)

    def count(self) -> int:
        """Compares the pending checksums, and returns how many writes there have been in all."""
        for x, data, before in self._pending.values():
            if _checksum(data) != before:
                self.written.append(memory_owner(x))
        self._pending.clear()
        return len(self.written)
