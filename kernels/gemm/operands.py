"""How an operand lies in memory, and the copy that aligns it."""

from enum import IntEnum

import warpsimd as ws
from warpsimd.experimental import empty
from warpsimd.kernels.arrays import Array, address
from warpsimd.kernels.movement import copy, copy_elementwise

TMA_BYTES, LINE_BYTES = 16, 128
# A smaller operand counts as aligned to lines, so that one replay serves more calls.
MIN_ELEMENTS_FOR_LINES = 2**18


class Alignment(IntEnum):
    """What holds of an operand's rows, or of its columns if it is transposed."""

    STRIDED = 0
    CONTIGUOUS = 1
    TO_PAIRS = 2  # Each also starts on an even element, so two at a time can be loaded.
    FOR_TMA = 3  # Each starts on a multiple of TMA_BYTES.
    TO_LINES = 4  # Each starts on a cache line, so that a tile's row takes one request and not two.

    @classmethod
    def of_rows(cls, itemsize: int, *offsets: int, is_small: bool = False) -> "Alignment":
        """Classifies contiguous rows by their address and their strides, in bytes."""
        if not all(x >= 0 and x % TMA_BYTES == 0 for x in offsets):
            return cls.TO_PAIRS if all(x % (2 * itemsize) == 0 for x in offsets) else cls.CONTIGUOUS
        return cls.TO_LINES if is_small or all(x % LINE_BYTES == 0 for x in offsets) else cls.FOR_TMA


def is_transposed(x: Array) -> bool:
    """Tells whether the matrices are column-major. The stride of an axis of length 1 does not count."""
    if x.strides[-2] != x.itemsize or x.shape[-2] == 1:
        return False
    return x.strides[-1] != x.itemsize or x.shape[-1] == 1


def alignment(x: Array) -> Alignment:
    x = x.swapaxes(-1, -2) if is_transposed(x) else x
    if x.strides[-1] != x.itemsize or x.shape[-1] == 1:
        return Alignment.STRIDED
    batches = (stride for size, stride in zip(x.shape[:-2], x.strides, strict=False) if size != 1)
    offsets = address(x), x.strides[-2], *batches  # TMA needs an aligned stride even for a single row.
    return Alignment.of_rows(x.itemsize, *offsets, is_small=x.size < MIN_ELEMENTS_FOR_LINES)


def with_dense_stride(x: Array) -> Array:
    """Views a single row or column with its length as its unused stride, which can otherwise rule out TMA."""
    if x.shape[-2] == 1:
        return x[..., 0, :].reshape(x.shape)
    return with_dense_stride(x.swapaxes(-1, -2)).swapaxes(-1, -2) if x.shape[-1] == 1 else x


def repacked(x: Array) -> Array:
    """Copies an operand so that TMA can address it. A transposed one stays so, and a column becomes so."""
    if is_transposed(x) or x.shape[-1] == 1:
        return padded(x.swapaxes(-1, -2)).swapaxes(-1, -2)
    return padded(x)


def padded(x: Array) -> Array:
    """Copies matrices of any strides into contiguous, aligned rows."""
    # Of a batch axis that is broadcast, only one matrix is copied.
    x = x[tuple(slice(None if stride else 1) for stride in x.strides[:-2])]
    # Padding a short row to a whole line would multiply its size.
    unit = (LINE_BYTES if x.shape[-1] * x.itemsize >= 4 * LINE_BYTES else TMA_BYTES) // x.itemsize
    packed = empty(x, (*x.shape[:-1], ws.cdiv(x.shape[-1], unit) * unit), x.dtype)[..., : x.shape[-1]]
    (copy_elementwise if x.strides[-1] == x.itemsize else copy)(x, out=packed)
    return packed
