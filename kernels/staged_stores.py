"""Stores a warp's accumulator through shared memory, by TMA.

A lane's fragment has only two adjacent columns, so direct stores would coalesce badly.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from warpsimd import Simd, View
from warpsimd.experimental import copy_async, copy_wait, shared
from warpsimd.kernels.rings import SWIZZLE_BYTES
from warpsimd.kernels.tensor_core_shapes import SUBTILE, WARP_ROWS


class StagedStores:
    """One or two boxes for each warp. They are contiguous along the same axis as the result."""

    def __init__(
        self,
        T: Any,
        warps: int,
        columns: int,
        is_transposed: bool = False,
        buffers: int = 2,
        has_whole_rows: bool = False,
    ) -> None:
        """With `has_whole_rows`, the result ends after `columns`, so TMA can also store a part-filled box."""
        self.buffers, self.has_whole_rows = buffers, has_whole_rows
        self.columns, self.is_transposed, itemsize = columns, is_transposed, np.dtype(T).itemsize
        self.width = min(columns, SWIZZLE_BYTES // itemsize)
        shape = (self.width, WARP_ROWS) if is_transposed else (WARP_ROWS, self.width)
        is_swizzled = shape[1] * itemsize == SWIZZLE_BYTES
        self.boxes = shared(T, (warps, buffers, *shape), SWIZZLE_BYTES if is_swizzled else None)

    def store(
        self, warp: int, acc: Simd, out: View, finish: Callable[[Simd, int], Simd] = lambda x, _: x
    ) -> None:
        """Each square of `acc` goes through `finish`, with its first column, to its place in `out`."""
        starts = range(0, self.columns, self.width)
        for index, start in enumerate(starts):
            box, width = self.boxes[warp, index % self.buffers], min(self.width, self.columns - start)
            box = box.T if self.is_transposed else box
            for column in range(0, width, SUBTILE):
                result = finish(acc[:, start + column : start + min(column + SUBTILE, width)], start + column)
                if column == 0:  # The last copy out of this box must have finished, and it may be the latest.
                    copy_wait(pending=0 if index == 0 and len(starts) % self.buffers else self.buffers - 1)
                result.store(box[:, column:])
            copy_async(out[:, start:], box if self.has_whole_rows else box[:, :width])
