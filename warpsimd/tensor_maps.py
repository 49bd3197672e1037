"""Descriptions of arrays for TMA. The driver encodes them, and a kernel takes them by value."""

import ctypes
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from warpsimd.arrays import Array
from warpsimd.codegen.cuda import Box
from warpsimd.errors import Error
from warpsimd.ir import WIDEST_ACCESS

LONGEST_AXIS = 2**31 - 2**16  # so that the far edge of a tile still has a 32-bit coordinate
LONGEST_STRIDE = 2**40  # in bytes, and not reached
MAP_BYTES = 128


def can_be_mapped(array: Array) -> bool:
    strides_fit = all(0 <= stride * array.dtype.itemsize < LONGEST_STRIDE for stride in array.strides)
    return strides_fit and max(array.shape, default=0) <= LONGEST_AXIS


class TensorMap(NamedTuple):
    array: Array
    box: Box

    def encoder(self) -> Callable[[int], bytes]:
        """For any address of an array of this layout."""
        size, axes = self.array.dtype.itemsize, self.box.axes
        sizes = tuple(max(self.array.shape[axis], 1) for axis in axes)
        strides = tuple(self.array.strides[axis] * size for axis in axes[1:])
        return partial(_encode, self.box, size, sizes, strides)


@lru_cache(maxsize=1024)
def _encode(box: Box, size: int, sizes: tuple[int, ...], strides: tuple[int, ...], pointer: int) -> bytes:
    from cuda.bindings import driver

    status, encoded = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * size}"),
        len(sizes),
        pointer or WIDEST_ACCESS,  # an empty array has no address, and is never reached
        [driver.cuuint64_t(x) for x in sizes],
        [driver.cuuint64_t(x) for x in strides],
        [driver.cuuint32_t(x) for x in (*box.shape[::-1], *[1] * (len(sizes) - 2))],
        [driver.cuuint32_t(1)] * len(sizes),
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{'128B' if box.is_swizzled else 'NONE'}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status:
        raise Error(f"the driver refused a tensor map of sizes {sizes} and strides {strides}: {status!r}")
    return ctypes.string_at(encoded.getPtr(), MAP_BYTES)
