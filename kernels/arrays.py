"""Host-side checks and views of arrays. Nothing here reads their elements."""

import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

import warpsimd as ws
from warpsimd.experimental import is_array

# A NumPy or CuPy array, which is all that an operation's body sees. It is Any since CuPy has no annotations.
# The types that callers see are in signatures.py.
Array: TypeAlias = Any
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

BF16 = ws.bf16.dtype
FLOATS = frozenset(map(np.dtype, (ws.f16, ws.bf16, ws.f32, ws.f64)))
HALVES = frozenset(map(np.dtype, (ws.f16, ws.bf16)))
FP8 = frozenset(map(np.dtype, (ws.f8e4m3, ws.f8e5m2)))  # Only the operations that ask for these get them.
DTYPES = FLOATS | {np.dtype(bool)} | {np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)}


def as_dtype(T: Any, fp8: bool = False) -> DType:
    """Converts NumPy's, warpsimd's or torch's name for an element type, and refuses unsupported types."""
    dtype = np.dtype(str(T).removeprefix("torch.") if type(T).__module__ == "torch" else T)
    if dtype in FP8 and not fp8:
        raise TypeError(f"there is no arithmetic in {dtype}: compute in float32, and convert with astype")
    if dtype not in DTYPES and dtype not in FP8:
        raise TypeError(
            f"the dtype {dtype} is not bool, an integer, float16, bfloat16, float32, float64 or fp8"
        )
    return dtype


def require_no_fp8(dtype: DType, name: str) -> None:
    if dtype in FP8:
        raise TypeError(f"`{name}` holds {dtype}, which has no arithmetic: convert it with astype first")


def require_array(x: Array, name: str = "x", floats: bool = False, fp8: bool = False) -> None:
    if not is_array(x):
        raise TypeError(f"`{name}` must be an array or a Tensor, not {type(x).__name__}")
    if x.dtype not in (FLOATS if floats else DTYPES) and not (fp8 and x.dtype in FP8):
        require_no_fp8(x.dtype, name)
        wanted = "floats" if floats else "bools, integers or floats, in native byte order"
        raise TypeError(f"`{name}`, of shape {x.shape}, holds {x.dtype}, but this takes {wanted}")


def require_out(out: Array, shape: Shape, dtype: Any) -> None:
    require_array(out, "out", fp8=True)
    if out.shape != shape:
        raise ValueError(f"`out` has shape {out.shape}, but the result has {shape}")
    if out.dtype != dtype:
        raise TypeError(f"`out`, of shape {shape}, holds {out.dtype}, but the result is {np.dtype(dtype)}")


def as_axis(axis: object, x: Array, is_new: bool = False) -> int:
    """Checks an axis of `x`, or the place of a new one, and makes it non-negative.

    As in torch, a 0-d array has one axis of length 1.
    """
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypeError(f"an axis of an array of shape {x.shape} must be one integer, not {axis!r}")
    rank = x.ndim + 1 if is_new else max(x.ndim, 1)
    if not -rank <= (index := operator.index(axis)) < rank:
        raise np.exceptions.AxisError(f"axis {axis} is out of range for an array of shape {x.shape}")
    return index % rank


def view_as(x: Array, shape: Sequence[int]) -> Array | None:
    """Returns `x.reshape(shape)` if that is a view, and None if it would copy."""
    if 0 not in x.shape:
        # Where the strides of two neighbouring axes do not follow on, a new axis must end too.
        ends, count = [*accumulate(shape, operator.mul)], 1
        axes = [(size, stride) for size, stride in zip(x.shape, x.strides, strict=True) if size != 1]
        for (size, stride), (next_size, next_stride) in pairwise(axes):
            count *= size
            if stride != next_size * next_stride and count not in ends:
                return None
    return x.reshape(shape)


def broadcast(x: Array, shape: Shape) -> Array:
    return x if x.ndim == len(shape) and x.shape == shape else np.broadcast_to(x, shape)


def move_axis(x: Array, source: int, target: int) -> Array:
    """Like `numpy.moveaxis`, by a method that a replay can follow."""
    order = list(range(x.ndim))
    moved = order.pop(source)
    order.insert(target % x.ndim, moved)
    return x.transpose(order)


def address(x: Array) -> int:
    return x.ctypes.data if isinstance(x, np.ndarray) else x.data.ptr


def _address_range(x: Array) -> tuple[int, int]:
    """Returns the array's lowest address, and the one after its highest. Strides may be negative."""
    start = address(x)
    last_offsets = [(size - 1) * stride for size, stride in zip(x.shape, x.strides, strict=True)]
    lowest = start + sum(min(offset, 0) for offset in last_offsets)
    highest = start + sum(max(offset, 0) for offset in last_offsets)
    return lowest, highest + x.itemsize


def may_overlap(a: Array, b: Array) -> bool:
    """Tells whether the address ranges of two arrays intersect.

    CuPy's `may_share_memory` will not do: it takes two views of one torch tensor for separate memory.
    """
    (low, high), (other_low, other_high) = _address_range(a), _address_range(b)
    # Comparing the centres takes no branch on which comes first, so one replay serves both orders.
    return abs(low + high - other_low - other_high) < high - low + other_high - other_low


def as_bits(x: Array) -> Array:
    """Views the elements as unsigned integers, so that one copy kernel serves every dtype of a size."""
    return x.view(f"u{x.itemsize}")


def bools_as_u8(x: Array) -> Array:
    """Views an array of bools as u8, for a kernel to write 0 and 1 into. Other arrays stay as they are.

    Inputs go through `load_numbers` instead, since a caller's true may be any non-zero byte.
    """
    return as_bits(x) if x.dtype == bool else x


def compute_dtype(dtype: Any) -> DType:
    """Returns the dtype that arithmetic and accumulators use: f32 for narrower floats, or else `dtype`."""
    return np.dtype(np.float32 if np.dtype(dtype) in HALVES | FP8 else dtype)


def sum_dtype(dtype: DType) -> DType:
    """Returns the default dtype of a sum. As in NumPy, integers and bools are widened to 64 bits."""
    return dtype if dtype in FLOATS else np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


def next_power_of_two(count: int, least: int = 1, most: int = 2**62) -> int:
    """Rounds up to a power of two, and clamps the result to [least, most].

    Tile sizes are rounded in this way so that one compiled kernel serves many lengths.
    """
    if count >= most:  # The limits are tested first, so that one replay serves all the counts beyond each.
        return most
    return min(least if count <= least else 1 << (count - 1).bit_length(), most)
