"""`Array` describes a host or a GPU array, and `on_device` copies arrays to where a backend runs."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from warpsimd.ir.dtypes import NAMES, U8, Data, DType
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.ir.semantics.memory import Memory, Outline
from warpsimd.reflection.array_types import imported_class
from warpsimd.runtime import gpu, recording
from warpsimd.runtime.autograd import mark_written
from warpsimd.runtime.backends import named_backend
from warpsimd.runtime.memory_owners import storage_was_freed
from warpsimd.symbolic.arrays import StandIn
from warpsimd.symbolic.numbers import recomputed


def is_array(x: object) -> bool:
    """Whether it is a NumPy or CuPy array, or of a subclass of either. It never imports CuPy.

    It is false for NumPy scalars, `ArrayWrapper`s, torch tensors and other libraries' arrays. `as_array`
    views all but the scalars as NumPy or CuPy arrays.
    """
    return isinstance(x, (np.ndarray, imported_class("cupy", "ndarray")))


def is_plain_array(x: object) -> bool:
    """Whether it is exactly a NumPy or CuPy array, or a stand-in for one, and not of a subclass."""
    return type(x) in (np.ndarray, imported_class("cupy", "ndarray"), StandIn)


def plain(x: Any, name: str) -> Any:
    """A view of an array in its library's own class, since a subclass may index and reshape otherwise."""
    if storage_was_freed(x):
        raise TypeError(
            f"`{name}` views a torch tensor whose storage has since been freed or resized: wrap it anew"
        )
    if is_plain_array(x):
        return x
    if not isinstance(x, np.ndarray):
        return gpu.ndarray(x.shape, x.dtype, x.data, x.strides)
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"`{name}` is a masked array: pass its filled() values, or its data and its mask")
    return np.asarray(x)


def device_of(x: Any, caller: str) -> int | None:
    """The number of an array's GPU, or None for the host. An error names the function `caller`."""
    if not is_array(x):
        raise TypeError(f"{caller}() takes a NumPy or CuPy array, not {type(x).__name__}")
    return None if isinstance(x, np.ndarray) else x.data.device_id


def address_of(x: Any) -> int:
    """That of the first element of a NumPy or CuPy array."""
    return x.ctypes.data if isinstance(x, np.ndarray) else x.data.ptr


def unsupported_dtype(name: str, dtype: object) -> TypeError:
    return TypeError(
        f"`{name}` has dtype {dtype}, but an array holds bool, integers, float16, bfloat16, float32, "
        "float64, float8_e4m3fn or float8_e5m2, in native byte order: convert it first"
    )


def _overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> bool:
    """Whether two elements share a byte. The strides are in bytes."""
    axes = sorted((abs(step), size) for size, step in zip(shape, strides, strict=True) if size > 1)
    # An axis whose stride is at least the extent of all the smaller axes cannot cause an overlap. So only the
    # axes up to the last that fails this test need a closer look.
    extent, suspects = itemsize, 0
    for count, (step, size) in enumerate(axes, 1):
        if step < extent:
            suspects = count
        extent += step * (size - 1)
    return bool(suspects) and recomputed(_axes_overlap, (*axes[:suspects],), itemsize)


@lru_cache(maxsize=1024)
def _axes_overlap(axes: tuple[tuple[int, int], ...], itemsize: int) -> bool:
    """`axes` has the stride and the size of each, with the smallest stride first."""
    steps, sizes = zip(*reversed(axes), strict=True)
    if math.prod(sizes) * itemsize > itemsize + sum(step * (size - 1) for step, size in axes):
        return True  # there are more elements than fit in their span
    # If two elements overlap, take the first axis along which their indices differ. Both can be shifted until
    # one has index 0 there, and on every earlier axis. So it is enough to compare index 0 with the rest.
    layout = np.lib.stride_tricks.as_strided(np.empty(0, f"u{itemsize}"), sizes, steps)
    parts = (layout[(0,) * axis] for axis in range(len(axes)))
    return any(np.shares_memory(part[:1], part[1:]) for part in parts)


@lru_cache(maxsize=1024)
def _share_an_element(distance: int, *layouts: tuple[int, tuple[int, ...], tuple[int, ...]]) -> bool:
    """Each layout has an itemsize, a shape and strides. NumPy only compares addresses, so any will do."""
    a, b = (
        Array("", None, 2**62 + offset, np.dtype(f"u{itemsize}"), shape, strides, None).view()
        for offset, (itemsize, shape, strides) in zip((0, distance), layouts, strict=True)
    )
    return np.may_share_memory(a, b, max_work=10_000)  # type: ignore[arg-type]  # any int is allowed


def largest_power_of_two_dividing(number: int, most: int) -> int:
    """It does not use `math.gcd`, which would pin a symbol."""
    while number % most:
        most //= 2
    return most


class Array(NamedTuple):
    """The address and layout of an array, which is all that a launch needs of it."""

    name: str  # of the argument, for messages
    owner: Any  # keeps the memory alive
    pointer: int  # to the element whose indices are all 0
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    device: int | None  # None for the host
    read_only: bool = False
    original: Data | None = None  # the user's array, if that is misaligned and this describes a copy

    @classmethod
    def of(cls, x: Any, name: str) -> Array:
        if x.dtype not in NAMES:
            raise unsupported_dtype(name, x.dtype)
        x, on_host, size = plain(x, name), isinstance(x, np.ndarray), x.dtype.itemsize
        pointer = address_of(x)
        read_only = not x.flags.writeable if on_host else gpu.is_read_only(x)
        if pointer % size or any(stride % size for stride in x.strides):  # such as a field of packed records
            if not on_host:
                raise ValueError(f"the elements of `{name}` are not aligned to their size: pass a copy")
            return cls.of(x.copy(), name)._replace(read_only=read_only, original=x)
        strides = tuple(stride // size for stride in x.strides)
        return cls(
            name, x, pointer, x.dtype, x.shape, strides, None if on_host else x.data.device_id, read_only
        )

    @property
    def alignment(self) -> int:
        """The alignment of its address in elements, counted only up to the widest access."""
        return largest_power_of_two_dividing(self.pointer, WIDEST_ACCESS) // self.dtype.itemsize

    def span(self) -> tuple[int, int]:
        """The lowest address, and the one after the highest."""
        low = high = 0
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size == 0:
                return self.pointer, self.pointer
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return self.pointer + low * self.dtype.itemsize, self.pointer + (high + 1) * self.dtype.itemsize

    def spans_meet(self, other: Array) -> bool:
        (low, high), (other_low, other_high) = self.span(), other.span()
        if low == high or other_low == other_high or self.device != other.device:
            return False
        # Comparing the centres takes no branch on which comes first, so one replay serves both orders.
        return abs(low + high - other_low - other_high) < high - low + other_high - other_low

    def may_overlap(self, other: Array) -> bool:
        """Whether they may share an element. Two columns of one table do not, though their spans meet."""
        if not self.spans_meet(other):
            return False
        layouts = ((x.dtype.itemsize, x.shape, x.strides) for x in (self, other))
        distance = other.pointer - self.pointer
        return distance == 0 or recomputed(_share_an_element, distance, *layouts)

    def require_writable(self, is_atomic: bool = False) -> None:
        """Raises ValueError if the array is read-only, or if two of its indices name one element.

        Elements may overlap if only atomics write them, as when sliding windows are added up. Even then the
        array may not be broadcast.
        """
        x = self if self.original is None else self.original
        if 0 not in x.shape and any(n > 1 and not step for n, step in zip(x.shape, x.strides, strict=True)):
            raise ValueError(f"`{self.name}` is written to, but it is a broadcast array: pass a copy")
        if self.read_only:
            raise ValueError(f"`{self.name}` is written to, but it is read-only: pass a copy")
        size = self.dtype.itemsize
        strides = tuple(step * size for step in self.strides) if self.original is None else x.strides
        if 0 not in x.shape and not is_atomic and _overlaps_itself(x.shape, strides, size):
            raise ValueError(
                f"`{self.name}` is written to, but its elements overlap one another, as those of sliding "
                "windows do: pass a copy"
            )

    def require_apart_if_copied(self, others: Sequence[Array]) -> None:
        """Refuses a misaligned array that overlaps another, as the kernel gets a copy that would not."""
        if self.original is None:
            return
        for other in others:
            theirs = other.owner if other.original is None else other.original
            if other is not self and other.device is None and np.shares_memory(self.original, theirs):
                raise ValueError(
                    f"`{self.name}` overlaps `{other.name}`, and its elements are not aligned to their size: "
                    "pass a copy"
                )

    def write_back(self) -> None:
        """Finishes a store that was made through a `View` outside any launch."""
        self.update_original()
        self.tell_autograd()

    def update_original(self) -> None:
        if self.original is not None:
            self.original[...] = self.owner

    def tell_autograd(self) -> None:
        mark_written(self.owner if self.original is None else self.original)

    def broadcast_to(self, shape: tuple[int, ...]) -> Array:
        if len(shape) == len(self.shape) and shape == self.shape:
            return self._replace(shape=shape)
        kept = (stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + tuple(kept))

    def memory(self) -> Memory:
        """The emulator's view of a host array: everything from its lowest address to its highest."""
        assert self.device is None
        low, high = self.span()
        raw = memoryview((ctypes.c_char * (high - low)).from_address(low))
        origin = (self.pointer - low) // self.dtype.itemsize
        outline = Outline(self.name, self.shape, self.strides)
        return Memory(np.frombuffer(raw, self.dtype), origin, outline=outline)

    def view(self) -> Any:
        """A NumPy or CuPy array on the same memory, which keeps the owner alive."""
        (low, high), strides = self.span(), tuple(stride * self.dtype.itemsize for stride in self.strides)
        if self.device is not None:
            memory = gpu.borrowed(low, high - low, self.owner, self.device, self.read_only)
            return gpu.ndarray(self.shape, self.dtype, memory + (self.pointer - low), strides)
        if low == high:  # an empty array may have no address
            return np.empty(self.shape, self.dtype)
        interface = {"version": 3, "data": (low, self.read_only), "shape": (high - low,), "typestr": "|u1"}
        raw = np.asarray(SimpleNamespace(__array_interface__=interface, base=self.owner))
        return np.ndarray(self.shape, self.dtype, raw, self.pointer - low, strides)


def empty(shape: tuple[int, ...], dtype: DType, device: int | None, zeroed: bool = False) -> Any:
    if device is None:
        return recording.log().allocate_on_host(shape, dtype, zeroed)
    return recording.log().allocate(shape, dtype, device, zeroed)


def _copy_bytes(target: int, target_device: int | None, source: int, device: int | None, count: int) -> None:
    devices = [x for x in (device, target_device) if x is not None]
    if devices:
        gpu.copy_bytes(target, source, count, devices[0], wait=device != target_device)
    else:
        ctypes.memmove(target, source, count)


def _copied(arrays: Sequence[Array], device: int | None) -> list[Array]:
    """Copies the span of a group of arrays as one block, which keeps strides, alignment and overlap."""
    low, high = min(array.span()[0] for array in arrays), max(array.span()[1] for array in arrays)
    block = Array.of(empty((high - low + WIDEST_ACCESS,), U8, device), "")
    start = block.pointer + (low - block.pointer) % WIDEST_ACCESS
    if high > low:
        _copy_bytes(start, device, low, arrays[0].device, high - low)
    return [
        array._replace(owner=block.owner, pointer=array.pointer - low + start, device=device, original=None)
        for array in arrays
    ]


@contextmanager
def on_device(
    arguments: Sequence[Any], device: int | None, written: Container[int], always: bool = False
) -> Iterator[list[Any]]:
    """Yields the arguments with their arrays on `device`, copying those that are elsewhere, or `always` all.

    The arrays at the `written` positions are copied back at the end, unless the block raises. `written` is
    read only then, so the block may still add to it.
    """
    arrays = {position: x for position, x in enumerate(arguments) if isinstance(x, Array)}
    local = list(arguments)
    groups: list[list[int]] = []  # arrays whose spans meet are copied together
    elsewhere = [position for position, array in arrays.items() if always or array.device != device]
    if log := recording.current():
        can_follow = device is not None or (log.is_for_cpu and named_backend() == "cpu")
        if elsewhere or not can_follow:
            log.not_replayable_because = "it has arrays on the host, or runs there"
    for position in sorted(
        elsewhere, key=lambda position: (0 in arrays[position].shape, arrays[position].span())
    ):
        if not (groups and any(arrays[position].spans_meet(arrays[i]) for i in groups[-1])):
            groups.append([])
        groups[-1].append(position)
    for group in groups:
        for position, copy in zip(group, _copied([arrays[i] for i in group], device), strict=True):
            local[position] = copy
    try:
        yield local
    finally:  # a kernel that faults may have written already
        for position, array in arrays.items():
            if position in written:
                array.tell_autograd()
    for position, array in arrays.items():
        if position in written:
            if position in elsewhere:
                _copy_back(local[position], array)
            else:
                array.update_original()


def _copy_back(copy: Array, array: Array) -> None:
    if array.device is None:  # element by element, since other threads may be using the gaps between them
        (on_host,) = _copied([copy], None)
        array.view()[...] = on_host.view()
        array.update_original()
    elif count := array.span()[1] - array.span()[0]:
        _copy_bytes(array.span()[0], array.device, copy.span()[0], copy.device, count)


def duplicate(array: Array) -> Array:
    """A copy on the same device, with the same strides."""
    recording.log().ran_host_code()
    return _copied([array], array.device)[0]


def snapshot(array: Array) -> Callable[[], None]:
    """Returns a function that restores the array to its present contents."""
    return partial(_copy_back, duplicate(array), array)
