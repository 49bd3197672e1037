"""All that a call's checks, and its choice of kernels, can see of its arguments."""

from collections.abc import Container, Hashable
from typing import Any

from warpsimd import recording
from warpsimd.arguments import constant_key
from warpsimd.arrays import imported_class
from warpsimd.backends import named_backend, watcher
from warpsimd.dtypes import NAMES
from warpsimd.exchange import ArrayWrapper
from warpsimd.ir import WIDEST_ACCESS
from warpsimd.scalars import CLASSES

NUMBER_TYPES = {int, float, *(dtype.type for dtype in NAMES), *CLASSES.values()}
_NONE: tuple[None, list[Any], list[Any]] = None, [], []


def fingerprint(
    grid: Hashable, run_time: Container[int], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Hashable, list[Any], list[Any]]:
    """A key, the arguments with the items of tuples after them, and the address or the value of each.

    Numbers at the `run_time` places count by type alone. The key is None unless the call can be repeated.
    """
    if not (cupy_array := imported_class("cupy", "ndarray")) or recording.current() or watcher():
        return _NONE
    if named_backend() not in (None, "cuda"):
        return _NONE
    tensor, given = imported_class("torch", "Tensor"), [*args, *kwargs.values()]
    values: list[Any] = []
    parts: list[Any] = [grid, len(args), *kwargs]
    for x in given:  # every warm call comes here, so the usual arguments take no helper
        kind = type(x)
        if issubclass(kind, ArrayWrapper):
            parts.append(kind)
            kind = type(x := x.array)
        if kind is cupy_array:
            memory = x.data
            value = memory.ptr
            parts += x.dtype, x.shape, x.strides, value % WIDEST_ACCESS, memory.device_id, type(memory.mem)
        elif kind in NUMBER_TYPES and len(values) in run_time:
            parts.append(kind)
            value = x
        elif x is None or kind is str:
            parts += kind, x
            value = None
        elif kind is tensor or kind is imported_class("torch.nn", "Parameter"):
            if not x.is_cuda or x.is_neg():
                return _NONE
            try:
                value = x.data_ptr()
                parts += x.dtype, x.shape, x.stride(), value % WIDEST_ACCESS, x.get_device(), not value
            except RuntimeError:  # it has no strided memory
                return _NONE
        elif kind is tuple:
            parts.append(len(x))
            given += x
            value = None
        else:
            try:
                parts.append(constant_key("", x))
            except TypeError:  # a host array, another library's, or no valid argument at all
                return _NONE
            value = None
        values.append(value)
    return tuple(parts), given, values
