"""Stand-ins for CuPy's and NumPy's arrays. They hold no elements, and their layouts may be symbols.

Each view gets the very strides that CuPy would give it, since strides choose among kernels. NumPy's differ
only where they reach no element.
"""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from warpsimd.reflection.array_types import imported_class
from warpsimd.symbolic.numbers import as_int
from warpsimd.symbolic.paths import Unrepeatable


class Pointer(NamedTuple):
    """It has the fields of CuPy's `MemoryPointer`. All the views of an array share one `mem`."""

    ptr: int
    device_id: int | None  # None for the host
    mem: object
    is_writeable: bool = True  # as NumPy's flag says


class _Flags(NamedTuple):
    array: "StandIn"

    @property
    def writeable(self) -> bool:
        return self.array.data.is_writeable

    @property
    def c_contiguous(self) -> bool:
        x = self.array
        axes = zip(x.shape, x.strides, row_major_strides(x.shape, x.itemsize), strict=True)
        return 0 in x.shape or all(step == wanted or size == 1 for size, step, wanted in axes)


def row_major_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _unpacked(given: tuple[Any, ...]) -> list[Any]:
    """Lets a method take `(2, 3)` as one argument or as two."""
    return [*map(as_int, given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given)]


class StandIn:
    """`isinstance` takes it for a CuPy or NumPy array. Their C code does not, and raises."""

    def __init__(self, data: Pointer, dtype: np.dtype[Any], shape: Sequence[int], strides: Sequence[int]):
        self.data, self.dtype, self.itemsize = data, dtype, dtype.itemsize
        self.shape, self.strides, self.ndim = tuple(shape), tuple(strides), len(shape)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return np.ndarray if self.data.device_id is None else imported_class("cupy", "ndarray")

    def __getattr__(self, name: str) -> Any:
        raise Unrepeatable

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is not np.broadcast_to:
            raise Unrepeatable
        return StandIn._broadcast_to(*args, **kwargs)

    def _refuse(self, *others: object) -> Any:
        raise Unrepeatable

    # `object` has these, and Python would answer with them.
    __eq__ = __ne__ = __bool__ = __repr__ = __format__ = __hash__ = _refuse

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def flags(self) -> _Flags:
        return _Flags(self)

    @property
    def ctypes(self) -> SimpleNamespace:
        if self.data.device_id is not None:  # CuPy's arrays have none, and `hasattr` must not say otherwise.
            raise Unrepeatable
        return SimpleNamespace(data=self.data.ptr)

    def _view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "StandIn":
        return StandIn(self.data._replace(ptr=self.data.ptr + offset), self.dtype, shape, strides)

    def view(self, dtype: Any) -> "StandIn":
        if np.dtype(dtype).itemsize != self.itemsize:
            raise Unrepeatable
        return StandIn(self.data, np.dtype(dtype), self.shape, self.strides)

    @property
    def T(self) -> "StandIn":
        return self.transpose()

    def transpose(self, *axes: Any) -> "StandIn":
        order = normalize_axis_tuple(_unpacked(axes) if axes else range(self.ndim)[::-1], self.ndim)
        return self._view([self.shape[i] for i in order], [self.strides[i] for i in order])

    def swapaxes(self, first: int, second: int) -> "StandIn":
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    def _broadcast_to(self, shape: Sequence[int]) -> "StandIn":
        added = len(shape := _unpacked((shape,))) - self.ndim
        if added < 0 or any(size < 0 for size in shape):
            raise Unrepeatable
        strides = [0] * added
        for size, wanted, stride in zip(self.shape, shape[added:], self.strides, strict=True):
            if size != wanted and size != 1:
                raise Unrepeatable
            strides.append(stride if size == wanted else 0)
        return StandIn(self.data._replace(is_writeable=False), self.dtype, shape, strides)

    def reshape(self, *sizes: Any) -> "StandIn":
        """It gives only views. Where CuPy would copy, the run is not repeatable."""
        shape = _unpacked(sizes)
        for axis in [axis for axis, size in enumerate(shape) if size < 0][:1]:
            shape[axis] = self.size // math.prod(shape[:axis] + shape[axis + 1 :])
        if math.prod(shape) != self.size or any(size < 0 for size in shape):
            raise Unrepeatable
        if tuple(shape) == self.shape:
            return self._view(self.shape, self.strides)
        if 0 in shape:
            return self._view(shape, row_major_strides([max(x, 1) for x in shape], self.itemsize))
        runs = self._runs() or [(1, self.itemsize)]
        strides, step = [], runs[0][0] * runs[0][1]
        for size in shape:
            if size != 1:
                left, remainder = divmod(runs[0][0], size)
                if remainder:
                    raise Unrepeatable
                step = left * runs[0][1]
                runs[:1] = [(left, runs[0][1])] if left != 1 else []
            strides.append(step)
        return self._view(shape, strides)

    def _runs(self) -> list[tuple[int, int]]:
        """The size and stride of each group of neighbouring axes that could be one axis."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size != 1:
                outer = runs.pop()[0] if runs and runs[-1][1] == size * stride else 1
                runs.append((outer * size, stride))
        return runs

    def __getitem__(self, key: Any) -> "StandIn":
        items = list(key) if isinstance(key, tuple) else [key]
        rest = [slice(None)] * (self.ndim - sum(x is not None and x is not ... for x in items))
        at = next((i for i, x in enumerate(items) if x is ...), len(items))
        items[at : at + 1] = rest
        shape, strides, offset, axes = [], [], 0, zip(self.shape, self.strides, strict=True)
        for item in items:
            size, stride = (1, 0) if item is None else next(axes)
            if isinstance(item, slice):
                start, size, step = _sliced(item, size)
                offset, stride = offset + start * stride, stride * step
            elif item is not None:
                if isinstance(item, bool) or not -size <= (index := as_int(item)) < size:
                    raise Unrepeatable
                offset += stride * (index + size if index < 0 else index)
                continue
            shape.append(size)
            strides.append(stride)
        return self._view(shape, strides, offset)


def _sliced(part: slice, size: int) -> tuple[int, int, int]:
    """The start, the length and the step of a slice that goes forwards."""

    start, stop, step = (
        default if x is None else as_int(x)
        for x, default in ((part.start, 0), (part.stop, size), (part.step, 1))
    )
    start, stop = (max(x + size, 0) if x < 0 else min(x, size) for x in (start, stop))
    if step <= 0:
        raise Unrepeatable
    return (start, -((start - stop) // step), step) if start < stop else (start, 0, 1)
