"""Stream compaction, the indices of what is not zero, and histograms.

Their result's size depends on the data. So each is two replayed operations, and the host waits between them.
"""

import operator
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Const, Mask, Simd, View, f64, i32, i64, u32, u64
from warpsimd.experimental import ArrayWrapper, as_array, empty, replayed_operation, to_host
from warpsimd.kernels import reductions, signatures
from warpsimd.kernels.arrays import Array, as_axis, as_bits, next_power_of_two, require_array
from warpsimd.kernels.bools import load_numbers
from warpsimd.kernels.coordinates import counter_type
from warpsimd.kernels.indexing import take
from warpsimd.kernels.movement import contiguous, copy, reshape_unit_stride, unravel, write_result
from warpsimd.kernels.pointwise import astype
from warpsimd.kernels.scans import cumsum
from warpsimd.kernels.signatures import Int

# These were tuned on an H100. A tile is what a warp loads at once.
TILE, TILES_PER_WARP = 512, 4
HISTOGRAM_WARPS, MAX_HISTOGRAM_BLOCKS, MAX_SHARED_BINS = 8, 1024, 8192
MAX_PRIVATE_BINS = 2**24  # This limits the total size of the per-warp weighted histograms.


@ws.kernel
def _count_selected(mask: View, counts: View) -> None:
    per_warp = TILE * TILES_PER_WARP
    counts[ws.warp_id()] = Mask[per_warp].load(mask[ws.warp_id() * per_warp :]).count()


@ws.kernel
def _write_selected(mask: View, x: View | None, ends: View, out: View) -> None:
    """Writes the selected elements, or their indices if `x` is None. Warp w's output ends at `ends[w]`."""
    warp, V = ws.warp_id(), Simd[out.dtype, TILE]
    offset = int(ends[warp - 1]) if warp else 0
    for tile in ws.range(TILES_PER_WARP):
        start = (warp * TILES_PER_WARP + tile) * TILE
        keep = Mask[TILE].load(mask[start:])
        values = V.iota() + start if x is None else V.load(x[start:])
        values.compress(keep).store(out[offset:][: keep.count()])
        offset += keep.count()


@replayed_operation
def _find_ends(mask: Array, x: Array, axis: Int | None) -> tuple[Array, Array | None]:
    """Returns where each warp's output ends, and the mask as flat bools if that took a copy."""
    require_array(x, fp8=True)
    require_array(mask, "mask")
    if axis is None:
        allowed_shapes = [x.shape, (x.size,)]
    else:
        length = (x.shape or (1,))[as_axis(axis, x)]
        allowed_shapes = [(length,)]
    if mask.shape not in allowed_shapes:
        raise ValueError(
            f"a mask of shape {mask.shape} does not fit an array of shape {x.shape} with axis={axis}"
        )
    bools = contiguous(mask if mask.dtype == bool else astype(mask, bool))
    counts = empty(mask, (max(ws.cdiv(mask.size, TILE * TILES_PER_WARP), 1),), np.int64)
    _count_selected[counts.size](bools.reshape(mask.size), counts)
    return cumsum(counts) if counts.size > 1 else counts, None if bools is mask else bools


@replayed_operation
def _compact(mask: Array, x: Array, axis: Int | None, ends: Array, total: int, out: Array | None) -> Array:
    """Writes the selected elements. Slices along an axis are taken by their indices instead."""
    mask, is_flat = mask.reshape(mask.size), axis is None or x.ndim <= 1
    elements = reshape_unit_stride(x, (x.size,)) if is_flat else None

    def write(target: Array) -> None:
        _write_selected[ends.size](mask, as_bits(elements) if is_flat else None, ends, as_bits(target))

    if is_flat:
        return write_result(write, (total,), x.dtype, out, mask, elements)
    return take(x, write_result(write, (total,), np.int64, None, mask), axis, out=out)


def _total(ends: Array) -> int:
    """Waits for the GPU, and returns how many elements are selected."""
    return to_host((ends.array if isinstance(ends, ArrayWrapper) else ends)[-1, ...]).item()


@signatures.on_arrays
def compress(mask: Array, x: Array, axis: Int | None = None, *, out: Array | None = None) -> Array:
    """Returns the slices of `x` along an axis where the mask is true, in order, as `numpy.compress` does.

    The mask is 1-D, of exactly the length of the axis. With no axis it has the shape of `x` or of `x`
    flattened, and the result is 1-D. It may have any dtype: whatever is not zero is true, NaN included.

    The host waits for the GPU to learn the result's size, which may be 0. So `ws.graph` cannot capture this.
    `out` must have exactly that shape, and the dtype of `x`.
    """
    ends, bools = _find_ends(mask, x, axis)
    return _compact(mask if bools is None else bools, x, axis, ends, _total(ends), out)


@ws.elementwise
def _unravel(position: Simd, T: Any, *sizes: int) -> tuple[Simd, ...]:
    return tuple(coordinate.cast(i64) for coordinate in unravel(position.cast(T), sizes))


@replayed_operation
def _coordinates_of_true(mask: Array, ends: Array, total: int) -> tuple[Array, ...]:
    if not mask.ndim:
        raise ValueError("a 0-d array has no axes for nonzero to give indices on: reshape it to 1-D")
    positions = empty(mask, (total,), np.int64)
    if total:
        _write_selected[ends.size](mask.reshape(mask.size), None, ends, as_bits(positions))
    return (positions,) if mask.ndim == 1 else _unravel(positions, counter_type(mask.size), *mask.shape)


@signatures.for_each_axis
def nonzero(x: Array) -> tuple[Array, ...]:
    """Returns the indices of the elements that are not zero, as `numpy.nonzero` does.

    The result is a tuple of one i64 array for each axis, with the elements in row-major order. NaN is not
    zero. A 0-d array is a ValueError. The host waits for the GPU to learn the number of elements, which may
    be 0. So `ws.graph` cannot capture this.
    """
    ends, bools = _find_ends(x, x, None)
    return _coordinates_of_true(x if bools is None else bools, ends, _total(ends))


@ws.kernel
def _histogram(x: View, counts: View, shared_bins: Const[int]) -> None:
    """Counts into a block's own histogram in shared memory, and then adds that to `counts`.

    If `shared_bins` is 0, the atomics go straight to `counts` in global memory.
    """
    lane = Simd[i32, 32].iota()
    bins = ws.shared(u32, shared_bins) if shared_bins else counts
    warps_bins = range(ws.warp_in_block() * 32, shared_bins, ws.warps_per_block() * 32) if shared_bins else ()
    for first in warps_bins:
        Simd[u32, 32].splat(0).store(bins[first:])
    ws.barrier()
    for start in range(ws.warp_id() * TILE, x.size, ws.num_warps() * TILE):
        ws.atomic_add(bins, load_numbers(x[start:], TILE), 1, mask=Mask[TILE].first_n(x.size - start))
    ws.barrier()
    for first in warps_bins:
        block_counts = Simd[u32, 32].load(bins[first:])
        ws.atomic_add(counts, lane + first, block_counts.cast(i64), mask=block_counts != 0)


@ws.kernel
def _weighted_histogram(x: View, weights: View, private_bins: View) -> None:
    """Adds the weights into a private histogram for each warp.

    Atomic float additions would round differently from run to run. So lanes that hit the same bin take turns
    instead, in the order of the lanes.
    """
    bins = private_bins[ws.warp_id()]
    lower_lanes = (1 << Simd[u64, 32].iota()) - 1  # This is CUDA's %lanemask_lt.
    for start in range(ws.warp_id() * 32, x.size, ws.num_warps() * 32):
        index = load_numbers(x[start:], 32)
        weight = load_numbers(weights[start:], 32).cast(f64)
        own_turn = (index.match_any() & lower_lanes).count_ones()
        for turn in range(own_turn.reduce_max() + 1):
            total = Simd[f64, 32].gather(bins, index) + weight
            total.scatter(bins, index, own_turn == turn, unique=True)


def _count(x: Array, bins: int) -> Array:
    counts = empty(x, (bins,), np.int64, zeroed=True)
    shared_bins = next_power_of_two(bins, least=256) if bins <= MAX_SHARED_BINS else 0
    # A block needs enough elements to pay for clearing and flushing its shared bins.
    elements_per_block = max(8 * shared_bins, TILE * HISTOGRAM_WARPS)
    blocks = min(ws.cdiv(x.size, elements_per_block), MAX_HISTOGRAM_BLOCKS)
    _histogram[blocks, HISTOGRAM_WARPS](x, counts, shared_bins)
    return counts


def _sum_weights(x: Array, weights: Array, bins: int) -> Array:
    warps = max(min(x.size // 1024, MAX_PRIVATE_BINS // max(bins, 1), 8192), 1)
    private_bins = empty(x, (warps, bins), np.float64, zeroed=True)
    _weighted_histogram[warps](x, weights, private_bins)
    return reductions.sum(private_bins, 0)


@replayed_operation
def _survey(x: Array, weights: Array | None, minlength: int) -> Array | None:
    """Returns what tells the number of bins: the greatest value, or the counts of all 256 values of a byte.

    If `x` holds a negative value, so does the result. It is None if `minlength` is enough to tell.
    """
    require_array(x)
    if x.ndim != 1:
        raise ValueError(f"bincount takes a 1-D array of integers, not one of shape {x.shape}")
    if x.dtype.kind not in "iub":
        raise TypeError(f"`x`, of shape {x.shape}, holds {x.dtype}, not integers")
    if minlength < 0:
        raise ValueError(f"minlength cannot be negative, but it is {minlength}")
    if weights is not None:
        require_array(weights, "weights")
        if weights.shape != x.shape:
            raise ValueError(f"`weights` has shape {weights.shape}, but `x` has {x.shape}")
    if not x.size:
        return None
    if x.dtype in (np.uint8, bool) and weights is None:  # This saves the pass that would find the maximum.
        return _count(x, 256) if minlength < 256 else None
    # As unsigned numbers the negative ones are the greatest, so one pass looks for both.
    return reductions.max(as_bits(x)).view(x.dtype) if x.dtype.kind == "i" else reductions.max(x)


@replayed_operation
def _fill_bins(x: Array, weights: Array | None, bins: int, counted: Array | None, out: Array | None) -> Array:
    if counted is not None:
        return write_result(lambda target: copy(counted[:bins], target), (bins,), np.int64, out, counted)
    return contiguous(_count(x, bins) if weights is None else _sum_weights(x, weights, bins), out=out)


@signatures.on_arrays
def bincount(
    x: Array, weights: Array | None = None, minlength: Int = 0, *, out: Array | None = None
) -> Array:
    """Counts how often each value occurs in a 1-D array of integers or bools, as `numpy.bincount` does.

    The result has `max(x) + 1` bins, or `minlength` if that is more or `x` is empty. A negative value is a
    ValueError. The counts are i64. With `weights`, of the shape of `x`, each bin is the f64 sum of its
    weights, added in a fixed order. `out` must have exactly the result's shape and dtype.

    The host waits for the GPU to learn the number of bins, unless `x` holds u8 or bools, there are no weights
    and `minlength` is at least 256.
    """
    if (survey := _survey(x, weights, bins := operator.index(minlength))) is None:
        return _fill_bins(x, weights, bins, None, out)
    if (found := to_host(survey)).ndim:
        return _fill_bins(x, None, max(bins, int(found.nonzero()[0][-1]) + 1), survey, out)
    if (greatest := found.item()) < 0:
        least, shape = to_host(reductions.min(x)).item(), as_array(x).shape
        raise ValueError(f"bincount takes no negative values, but the array of shape {shape} holds {least}")
    return _fill_bins(x, weights, max(bins, greatest + 1), None, out)
