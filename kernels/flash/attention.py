"""`attention`, which checks its arguments and launches the kernels on arrays of four axes."""

import math
from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd.experimental import card, empty, recomputed, replayed_operation
from warpsimd.kernels import signatures
from warpsimd.kernels.arrays import HALVES, Array, Shape, require_array, view_as
from warpsimd.kernels.flash import ampere, hopper, plans, spans
from warpsimd.kernels.flash.jobs import MAX_COUNT, WARP_ROWS, Modify
from warpsimd.kernels.flash.softmax import apply_modify
from warpsimd.kernels.gemm.operands import Alignment, alignment, is_transposed
from warpsimd.kernels.movement import contiguous

MAX_SIZE, SIZE_UNIT = 256, 8
MAX_PACKED_QUERIES = 64
LEAST_SCALE, GREATEST_SCALE = 1e-30, 1e30
LOG2_E = math.log2(math.e)
CACHED_BYTES = 24 * 2**20  # This much of the keys and values stays in the L2 cache.

_elementwise_modify = ws.elementwise(apply_modify)  # It is only traced, to check a user's function.


def _require_operands(q: Array, k: Array, v: Array) -> None:
    for x, name in (q, "q"), (k, "k"), (v, "v"):
        require_array(x, name)
    if q.dtype not in HALVES or not q.dtype == k.dtype == v.dtype:
        raise TypeError(
            f"attention takes three arrays of float16 or of bfloat16, not {q.dtype}, {k.dtype} and {v.dtype}: "
            "convert them with astype"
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


def _require_options(q: Array, causal: object, scale: Any, lengths: Array | None, modify: Modify) -> None:
    if not isinstance(causal, bool | np.bool_):
        raise TypeError(f"`causal` is True or False, not {type(causal).__name__}")
    if scale is not None and not isinstance(scale, Real):
        raise TypeError(f"`scale` is a number, not {type(scale).__name__}")
    if scale is not None and not -GREATEST_SCALE <= scale <= GREATEST_SCALE:
        raise ValueError(f"`scale` is a number of at most {GREATEST_SCALE} in size, not {scale}")
    if lengths is not None:
        require_array(lengths, "lengths")
        if lengths.dtype.kind not in "iu":
            raise TypeError(f"`lengths` holds {lengths.dtype}, but must hold integers")
        if lengths.shape != q.shape[:-3]:
            raise ValueError(f"`lengths` has shape {lengths.shape}, but the batch axes are {q.shape[:-3]}")
    if modify is not None:
        if not (callable(modify) and isinstance(modify, Hashable)):
            raise TypeError(f"`modify` is a function of vectors, not {type(modify).__name__}")
        with ws.backend(
            "emulator"
        ):  # This refuses ops across lanes, whose results would depend on the tiles.
            _elementwise_modify(modify, np.empty(0, np.float32), *[np.empty(0, np.int32)] * 3)


def _for_tma(x: Array, shape: Shape) -> Array:
    """Reshapes `x`, and copies it unless its rows are contiguous and aligned."""
    view = view_as(x, shape)
    if view is not None and not is_transposed(view) and alignment(view) >= Alignment.FOR_TMA:
        return view
    return contiguous(x, out=empty(x, x.shape, x.dtype)).reshape(shape)


def _unchanged(scores: ws.Simd, *_: ws.Simd) -> ws.Simd:
    return scores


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

    The arrays are all f16 or all bf16, of shape [..., heads, length, size], with equal batch axes. The size is
    a multiple of 8 up to 256, and `scale` defaults to `size ** -0.5`. `k` and `v` have one shape. They may
    have fewer heads than `q`, and each then serves a run of its heads. The result is like `q`.

    `lengths` is an array of integers, shaped as the batch axes, that holds each batch's number of keys. What
    `k` and `v` hold beyond that is ignored. With `causal`, the queries are the last positions of the keys,
    and none sees a later key. A query with no key gives zeros.

    Each scaled score goes through `modify(scores, query_index, key_index, head)`, an elementwise function of
    vectors, which may return -inf to hide a key. The scores are f32, and the rest i32. With `causal`,
    `query_index` is the query's position among the keys. Each new function object is compiled anew.
    """
    _require_operands(q, k, v)
    _require_options(q, causal, scale, lengths, modify)
    *batch_axes, heads, queries, size = q.shape
    batches, key_heads, keys = math.prod(batch_axes), *k.shape[-3:-1]
    if not (q.size and keys):
        return empty(q, q.shape, q.dtype, zeroed=True)
    scale = recomputed(_default_scale, size) if scale is None else recomputed(float, scale)
    if (
        modify is None and scale < LEAST_SCALE
    ):  # Without `modify`, a kernel finds the maximum before it scales.
        modify = _unchanged
    # With few queries, the heads that share their keys become the rows of one tile, which loads those once.
    is_packed = heads > key_heads and queries <= MAX_PACKED_QUERIES
    shape = (
        (batches, key_heads, heads // key_heads * queries, size)
        if is_packed
        else (batches, heads, queries, size)
    )
    result, q = q.shape, _for_tma(q, shape)
    k, v = (_for_tma(x, (batches, key_heads, keys, size)) for x in (k, v))
    if not is_packed and q.strides[1] < q.strides[2]:  # Then joining the heads of the result takes no copy.
        out = empty(q, (batches, queries, heads, size), q.dtype).swapaxes(1, 2)
    else:
        out = empty(q, shape, q.dtype)
    lengths = None if lengths is None else contiguous(lengths).reshape(batches)
    _launch(
        q,
        k,
        v,
        out,
        bool(causal) and queries > 1 - (modify is not None),
        is_packed,
        lengths,
        queries,
        scale,
        modify,
    )
    return out.reshape(result)


def _default_scale(size: int) -> float:
    return 1 / math.sqrt(size)


def _launch(
    q: Array, k: Array, v: Array, out: Array, is_causal: bool, is_packed: bool, lengths: Array | None,
    queries: int, scale: float, modify: Modify,
) -> None:  # fmt: skip
    (batches, heads, rows, size), keys, gpu = q.shape, k.shape[2], card(q)
    is_triangular = is_causal and not is_packed
    tiling, uses_wgmma, count = plans.choose(
        batches * heads, rows, keys, int(size), is_triangular, modify is not None, gpu
    )
    tiling = tiling._replace(is_causal=is_causal, is_packed=is_packed)
    partials, statistics = out[None], None
    if count > 1:
        partials = empty(q, (count, *q.shape), np.float32)
        statistics = empty(q, (2, count, *q.shape[:-1]), np.float32)
    cached_heads = max(CACHED_BYTES // (2 * keys * size * k.itemsize), 1) * (heads // k.shape[1])
    section = min(cached_heads, batches * heads) if is_causal else 1
    factor = LOG2_E * (scale if modify is None else 1.0)  # `modify` gets, and gives, scaled scores.
    arguments = q, k, v, partials, statistics, lengths, queries, section, scale, factor, modify
    jobs = count * batches * heads * ws.cdiv(rows, tiling.rows)
    if uses_wgmma:
        is_uneven = jobs > gpu.multiprocessors and (lengths is not None or is_triangular)
        counter = empty(q, (1,), np.uint32, zeroed=True) if is_uneven else None
        hopper.attend[min(jobs, gpu.multiprocessors), hopper.warps_per_block(tiling)](
            tiling, counter, *arguments
        )
    else:
        warps = tiling.rows // WARP_ROWS
        ampere.attend[jobs, warps](tiling, 1 if gpu.capability >= plans.HOPPER else warps, *arguments)
    if statistics is not None:
        spans.merge(partials, statistics, out, factor)
