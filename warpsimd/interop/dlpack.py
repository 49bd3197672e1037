"""Reads DLPack's description of an array. NumPy's own reader lacks bf16, and CuPy's the read-only flag."""

import ctypes
import math
from contextlib import nullcontext
from ctypes import c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

from warpsimd.ir.dtypes import NAMES
from warpsimd.runtime import gpu
from warpsimd.runtime.arrays import Array, unsupported_dtype

_HOSTS, _GPUS = (1, 3), (2, 13)  # kDLCPU and kDLCUDAHost; kDLCUDA and kDLCUDAManaged
_KINDS = {0: "i", 1: "u", 2: "f", 4: "bf"}  # by DLDataTypeCode
_SIZED = {6: "bool", 10: "f8e4m3", 12: "f8e5m2"}  # kDLBool, kDLFloat8_e4m3fn and kDLFloat8_e5m2
_DTYPES = {name: dtype for dtype, name in NAMES.items()}
_READ_ONLY, _IS_COPIED = 1, 2  # bits of `flags`
_LEGACY_STREAM = 1  # DLPack's number for the default stream, since it forbids 0


class _Tensor(ctypes.Structure):
    """DLTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def describe(x: Any, name: str) -> Array:
    """Describes an array that has `__dlpack__`. The result holds the capsule, which keeps the memory alive.

    The producer makes CuPy's current stream wait for its own work on the array.
    """
    device_type, device_id = x.__dlpack_device__()
    if device_type not in (*_HOSTS, *_GPUS):
        raise TypeError(f"`{name}` is neither on the host nor on an NVIDIA GPU: move it")
    device = device_id if device_type in _GPUS else None
    options = {} if device is None else {"stream": gpu.current_stream(device) or _LEGACY_STREAM}
    with nullcontext() if device is None else gpu.using(device):  # each GPU has a default stream of its own
        try:
            capsule = x.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # a producer from before version 1
            capsule = x.__dlpack__(**options)

    kind = _name_of(capsule)
    if kind == b"dltensor":
        tensor, flags = _Tensor.from_address(_address_in(capsule, kind)), 0
    elif (header := _Versioned.from_address(_address_in(capsule, kind))).major == 1:
        tensor, flags = header.tensor, header.flags
    else:
        raise TypeError(f"`{name}` is described in DLPack {header.major}, but only version 1 can be read")
    dtype = _DTYPES.get(_SIZED.get(tensor.code, f"{_KINDS.get(tensor.code)}{tensor.bits}"))
    if dtype is None or (tensor.lanes, tensor.bits) != (1, 8 * dtype.itemsize):
        raise unsupported_dtype(name, getattr(x, "dtype", f"{tensor.code} of DLPack"))
    shape = tuple(tensor.shape[: tensor.ndim])
    row_major = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    strides = tuple(tensor.strides[: tensor.ndim] if tensor.strides else row_major)
    # CuPy divides a negative stride by the item size as if it were unsigned. This undoes that.
    size = dtype.itemsize
    strides = tuple(c_int64(stride * size).value // size for stride in strides)
    read_only = bool(flags & (_READ_ONLY | _IS_COPIED))  # stores to a copy would be lost
    pointer = (tensor.data or 0) + tensor.byte_offset
    return Array(name, capsule, pointer, dtype, shape, strides, device, read_only)
