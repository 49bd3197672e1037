"""Tensor maps, which describe arrays to TMA. The driver encodes them, and a kernel takes them by value."""

import ctypes
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

from warpsimd.codegen.cuda.printer import Box
from warpsimd.errors import Error
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.runtime.arrays import Array
from warpsimd.runtime.cards import Card

LONGEST_AXIS = 2**31 - 2**16  # so that the far edge of a tile still has a 32-bit coordinate
LONGEST_STRIDE = 2**40  # a stride in bytes must be less than this
MAP_BYTES = 128

# On Blackwell, the driver may set LARGE_BIT of a map, which is safe only if the array spans LARGE_SPAN bytes.
# The symptom is a sporadic illegal access, and NVIDIA's remedy is to clear the bit.
LARGE_SPAN, LARGE_BIT = 128 * 1024, 85
BLACKWELL = range(100, 130)


def can_be_mapped(array: Array) -> bool:
    strides_fit = all(0 <= stride * array.dtype.itemsize < LONGEST_STRIDE for stride in array.strides)
    return strides_fit and all(size <= LONGEST_AXIS for size in array.shape)


class TensorMap(NamedTuple):
    array: Array
    box: Box
    card: Card

    def encoding(self) -> tuple[Any, ...]:
        """A function that gives the bytes of the map, and all its arguments but the last, the address."""
        size, axes = self.array.dtype.itemsize, self.box.axes
        sizes = tuple(max(self.array.shape[axis], 1) for axis in axes)
        strides = tuple(self.array.strides[axis] * size for axis in axes[1:])
        span = sizes[0] * size + sum((n - 1) * stride for n, stride in zip(sizes[1:], strides, strict=True))
        encode = _encode_small if self.card.capability in BLACKWELL and span < LARGE_SPAN else _encode
        return encode, self.box, size, sizes, strides


def _encode_small(*arguments: Hashable) -> bytes:
    """Like `_encode`, with LARGE_BIT cleared."""
    bits = int.from_bytes(_encode(*arguments), "little")
    return (bits & ~(1 << LARGE_BIT)).to_bytes(MAP_BYTES, "little")


@lru_cache(maxsize=1024)
def _encode(box: Box, size: int, sizes: tuple[int, ...], strides: tuple[int, ...], pointer: int) -> bytes:
    from cuda.bindings import driver

    box_sizes = [*reversed(box.shape), *[1] * (len(sizes) - 2)]  # innermost first, and 1 along any batch axis
    status, encoded = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * size}"),
        len(sizes),
        pointer or WIDEST_ACCESS,  # an empty array has no address, and is never accessed
        [driver.cuuint64_t(x) for x in sizes],
        [driver.cuuint64_t(x) for x in strides],
        [driver.cuuint32_t(x) for x in box_sizes],
        [driver.cuuint32_t(1)] * len(sizes),
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{'128B' if box.is_swizzled else 'NONE'}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status:
        raise Error(f"the driver refused a tensor map of sizes {sizes} and strides {strides}: {status!r}")
    return ctypes.string_at(encoded.getPtr(), MAP_BYTES)
