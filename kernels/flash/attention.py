"""`attention`, which checks its arguments and hands them to the dispatch."""

import math
from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd.experimental import empty, recomputed, replayed_operation
from warpsimd.kernels import signatures
from warpsimd.kernels.arrays import HALVES, Array, require_array
from warpsimd.kernels.flash.dispatch import attend
from warpsimd.kernels.flash.jobs import MAX_COUNT, Modify
from warpsimd.kernels.flash.softmax import apply_modify

MAX_SIZE, SIZE_UNIT = 256, 8
GREATEST_SCALE = 1e30

elementwise_modify = ws.elementwise(apply_modify)  # It is only traced, to check a user's function.


def _require_operands(q: Array, k: Array, v: Array) -> None:
    for x, name in (q, "q"), (k, "k"), (v, "v"):
        require_array(x, name)
    if q.dtype not in HALVES or not q.dtype == k.dtype == v.dtype:
        raise TypeError(
            f"attention takes three arrays of float16 or of bfloat16, not {q.dtype}, {k.dtype} and "
            f"{v.dtype}: convert them with astype"
        )

    def refused(reason: str) -> ValueError:
        return ValueError(f"attention cannot take q {q.shape}, k {k.shape} and v {v.shape}: {reason}")

    if min(q.ndim, k.ndim, v.ndim) < 3:
        raise refused("each needs the axes [..., heads, length, size]")
    if k.shape != v.shape:
        raise refused("k and v must have the same shape")
    if q.shape[:-3] != k.shape[:-3]:
        raise refused("their batch axes differ")
    if q.shape[-1] != k.shape[-1]:
        raise refused("their head sizes differ")
    if q.shape[-1] % SIZE_UNIT or not SIZE_UNIT <= q.shape[-1] <= MAX_SIZE:
        raise refused(f"the head size must be a multiple of {SIZE_UNIT}, up to {MAX_SIZE}")
    if q.shape[-3] and (not k.shape[-3] or q.shape[-3] % k.shape[-3]):
        raise refused("the heads of q must be a multiple of those of k and v")
    if max(k.shape[-2], q.size // q.shape[-1]) > MAX_COUNT:
        raise refused(f"it takes at most {MAX_COUNT:,} keys in a head, and as many queries in all")


def _require_options(q: Array, causal: object, lengths: Array | None, modify: Modify) -> None:
    if not isinstance(causal, bool | np.bool_):
        raise TypeError(f"`causal` is True or False, not {type(causal).__name__}")
    if lengths is not None:
        require_array(lengths, "lengths")
        if lengths.dtype.kind not in "iu":
            raise TypeError(f"`lengths` holds {lengths.dtype}, but must hold integers")
        if lengths.shape != q.shape[:-3]:
            raise ValueError(f"`lengths` has shape {lengths.shape}, but the batch axes are {q.shape[:-3]}")
    if modify is not None:
        if not (callable(modify) and isinstance(modify, Hashable)):
            raise TypeError(f"`modify` is a function of vectors, not {type(modify).__name__}")
        # This refuses ops across lanes, whose results would depend on the tiles.
        with ws.backend("emulator"):
            elementwise_modify(modify, np.empty(0, np.float32), *[np.empty(0, np.int32)] * 3)


def _default_scale(size: int) -> float:
    return 1 / math.sqrt(size)


def _as_scale(scale: Any, size: int) -> float:
    if scale is None:
        return recomputed(_default_scale, size)
    if not isinstance(scale, Real):
        raise TypeError(f"`scale` is a number, not {type(scale).__name__}")
    number = recomputed(float, scale)  # In the type of an np.float16, the limit would be infinite.
    if not abs(number) <= GREATEST_SCALE:
        raise ValueError(f"`scale` is a number of at most {GREATEST_SCALE} in size, not {scale}")
    return number


@signatures.on_arrays
@replayed_operation
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
    lengths: Array | None = None,
    modify: Modify = None,
) -> Array:
    """Returns `softmax(scale * q @ k.T) @ v` for each head, without storing the scores.

    The arrays are all f16 or all bf16, of shape [..., heads, length, size], with equal batch axes. The size
    is a multiple of 8 up to 256, and `scale` defaults to `size ** -0.5`. `k` and `v` have one shape. They may
    have fewer heads than `q`, and each then serves a run of its heads. The result is like `q`.

    `lengths` is an array of integers, shaped as the batch axes, that holds each batch's number of keys. What
    `k` and `v` hold beyond that is ignored. With `causal`, the queries are the last positions of the keys,
    and none sees a later key. A query with no key gives zeros.

    Each scaled score goes through `modify(scores, query_index, key_index, head)`, an elementwise function of
    vectors, which may return -inf to hide a key. The scores are f32, and the rest i32. With `causal`,
    `query_index` is the query's position among the keys. Each new function object is compiled anew.
    """
    _require_operands(q, k, v)
    _require_options(q, causal, lengths, modify)
    scale = _as_scale(scale, q.shape[-1])
    if not (q.size and k.size):
        return empty(q, q.shape, q.dtype, zeroed=True)
    return attend(q, k, v, bool(causal), scale, lengths, modify).reshape(q.shape)
