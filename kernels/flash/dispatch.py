"""Views attention's operands as the kernels want them, and launches those that the plan names."""

import math

import numpy as np

import warpsimd as ws
from warpsimd.experimental import card, empty
from warpsimd.kernels.arrays import Array, Shape, view_as
from warpsimd.kernels.flash import ampere, hopper, plans, spans
from warpsimd.kernels.flash.jobs import Modify
from warpsimd.kernels.gemm.operands import Alignment, alignment, is_transposed
from warpsimd.kernels.gemm.variants import HOPPER
from warpsimd.kernels.movement import contiguous
from warpsimd.kernels.tensor_core_shapes import WARP_ROWS

MAX_PACKED_QUERIES = 64
LEAST_SCALE = 1e-30
LOG2_E = math.log2(math.e)
CACHED_BYTES = 24 * 2**20  # This much of the keys and values stays in the L2 cache.


def _for_tma(x: Array, shape: Shape) -> Array:
    """Reshapes `x`, and copies it unless its rows are contiguous and aligned."""
    view = view_as(x, shape)
    if view is not None and not is_transposed(view) and alignment(view) >= Alignment.FOR_TMA:
        return view
    return contiguous(x, out=empty(x, x.shape, x.dtype)).reshape(shape)


def _result_for(q: Array, is_packed: bool) -> Array:
    """If the heads were split off each position of `q`, then joining those of the result takes no copy."""
    batches, heads, rows, size = q.shape
    if not is_packed and q.strides[1] < q.strides[2]:
        return empty(q, (batches, rows, heads, size), q.dtype).swapaxes(1, 2)
    return empty(q, q.shape, q.dtype)


def _unchanged(scores: ws.Simd, *_: ws.Simd) -> ws.Simd:
    return scores


def attend(
    q: Array, k: Array, v: Array, is_causal: bool, scale: float, lengths: Array, modify: Modify
) -> Array:
    """Takes checked arrays that are not empty. The result has the elements of `q`, in four axes."""
    *batch_axes, heads, queries, size = q.shape
    batches, (key_heads, keys), rows, gpu = math.prod(batch_axes), k.shape[-3:-1], queries, card(q)
    # With few queries, the heads that share their keys become the rows of one tile, which loads those once.
    if is_packed := heads > key_heads and queries <= MAX_PACKED_QUERIES:
        heads, rows = key_heads, heads // key_heads * queries
    q = _for_tma(q, (batches, heads, rows, size))
    k, v = (_for_tma(x, (batches, key_heads, keys, size)) for x in (k, v))
    lengths = None if lengths is None else contiguous(lengths).reshape(batches)
    # Without `modify`, a kernel finds the maximum before it scales, so the scale must be positive.
    modify = _unchanged if modify is None and scale < LEAST_SCALE else modify
    factor = LOG2_E * (scale if modify is None else 1.0)

    is_triangular = is_causal and not is_packed
    plan = plans.choose(batches * heads, rows, keys, int(size), is_triangular, modify is not None, gpu)
    tiling, out = plan.tiling._replace(is_causal=is_causal, is_packed=is_packed), _result_for(q, is_packed)
    partials, statistics = out[None], None
    if plan.spans > 1:
        partials = empty(q, (plan.spans, *q.shape), np.float32)
        statistics = empty(q, (2, plan.spans, *q.shape[:-1]), np.float32)
    section = 1
    if is_triangular:
        cached_key_heads = max(CACHED_BYTES // (2 * keys * size * k.itemsize), 1)
        section = min(cached_key_heads * (heads // key_heads), batches * heads)
    arguments = q, k, v, partials, statistics, lengths, queries, section, scale, factor, modify

    jobs = plan.spans * batches * heads * ws.cdiv(rows, tiling.rows)
    if plan.uses_wgmma:
        is_uneven = jobs > gpu.multiprocessors and (lengths is not None or is_triangular)
        counter = empty(q, (1,), np.uint32, zeroed=True) if is_uneven else None
        blocks = min(jobs, gpu.multiprocessors)
        hopper.attend[blocks, hopper.warps_per_block(tiling)](tiling, counter, *arguments)
    else:
        warps = tiling.rows // WARP_ROWS
        # One warp starts the copies by TMA. If the lanes themselves do the copying, every warp helps.
        ampere.attend[jobs, warps](tiling, 1 if gpu.capability >= HOPPER else warps, *arguments)
    if statistics is not None:
        spans.merge(partials, statistics, out, factor)
    return out
