"""Estimates how long a variant takes for a product, and so chooses one.

How a sum is cut and ordered is chosen first, for an H100 and the alignment of dense operands, so it
depends on the shape and the dtype alone. The real card and layout then choose among the variants that
keep it.
"""

import math
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from warpsimd.experimental import Card
from warpsimd.kernels.arrays import FP8, DType
from warpsimd.kernels.gemm.gemv import unrolling
from warpsimd.kernels.gemm.operands import LINE_BYTES, Alignment
from warpsimd.kernels.gemm.split_k import MAX_SPLITS, UNIT, units_per_slice
from warpsimd.kernels.gemm.timings import FACTORS, TIMINGS
from warpsimd.kernels.gemm.variants import (
    NARROW_SIMT,
    SHALLOW_SIMT,
    SIMT,
    Factors,
    Timing,
    Variant,
    variants_for,
)

H100 = Card(90, 132, 227 << 10)
# These are in µs, and in bytes for each µs.
REPACKING, ADDING_PARTIALS, PER_PARTIAL = 1.8, 1.45, 0.009
L2_SPEED, PARTIALS_SPEED, H100_DRAM_SPEED = 7e6, 2.9e6, 3.35e6
DRAM_EFFICIENCY = 0.88  # A kernel reaches this share of the nominal speed,
COPY_EFFICIENCY = 0.87  # and the copy of a misaligned operand this share of that.
ALL_IN_L2, NONE_IN_L2 = 24 << 20, 64 << 20  # Between these sizes, ever less of the data stays in the cache.
FEW_BLOCKS = 3  # See `_tail`.
MAX_GEMV_WORK, MAX_PARTIAL_SUMS, MAX_NARROW_TILES = 2**24, 2**26, 16
SHORT_GEMV_SLICE, MAX_SHALLOW_DEPTH, MAX_SHALLOW_SIDE = 512, 32, 64
_row_alignment = cache(Alignment.of_rows)


def _rounded(size: int, tile: int = 16) -> int:
    """Rounds up to a power of two, from `tile` on to a multiple of that, and at last to six leading bits."""
    if size <= tile:
        return size and 1 << (size - 1).bit_length()
    step = max(tile, (1 << size.bit_length()) >> 6)
    return -(-size // step) * step


class Problem(NamedTuple):
    dtype: DType
    batches: int
    m: int
    k: int
    n: int
    row_major_alignments: tuple[Alignment, Alignment]  # The second is also that of the result.

    @classmethod
    def near(cls, dtype: DType, batches: int, m: int, k: int, n: int) -> "Problem":
        """Rounds the sizes up, so that a new length seldom needs a new plan."""
        a, b = (_row_alignment(dtype.itemsize, size * dtype.itemsize % LINE_BYTES) for size in (k, n))
        return cls(dtype, _rounded(batches, 1), _rounded(m), _rounded(k), _rounded(n), (a, b))

    def tile_extents(self, variant: Variant) -> tuple[int, int]:
        """Returns the size of a tile along M and along N."""
        rows, columns = variant.tile[:2]
        return (columns, rows) if variant.swaps(self.m, self.n) else (rows, columns)

    def tile_counts(self, variant: Variant) -> tuple[int, int]:
        rows, columns = self.tile_extents(variant)
        return -(-self.m // rows), -(-self.n // columns)


class Layout(NamedTuple):
    """How A and B lie in memory."""

    alignments: tuple[Alignment, Alignment]
    are_k_major: tuple[bool, bool]


class Work(NamedTuple):
    """What a variant has to do for a product. The times are in µs."""

    steps: int  # A tile takes so many, one after another.
    mean_steps: float  # This is less if some warps of a block have a shorter slice of K.
    tiles_per_sm: int  # This is on the busiest SM.
    unevenness: float  # This is the logarithm to base 2 of that over the mean.
    tail: float  # This is the logarithm of how much that grows if the SM's last set of blocks counts as full.
    padding: float  # This share of a step's elements lies outside the operands. TMA is slow to fill it in.
    single_loads: float  # This share is loaded one element at a time,
    paired_loads: float  # this share two at a time,
    loads_across_lines: float  # and this share in wide pieces, from rows that do not start on cache lines.
    larger_is_k_major: bool  # These describe the operands.
    smaller_is_k_major: bool
    misaligned_stores: bool
    transposed_stores: bool  # The kernel computes the transpose of the result.
    store_time: float
    l2_time: float
    dram_time: float
    other_launches_time: float

    def time(self, timing: Timing, factors: Factors) -> float:
        """Joins three lower bounds: one tile's latency, the busiest SM's load, and the memory traffic."""
        step = timing.single_loads**self.single_loads * factors.paired_loads**self.paired_loads
        step *= factors.loads_across_lines**self.loads_across_lines
        step *= timing.smaller_is_k_major**self.smaller_is_k_major
        latency = self.steps * step * timing.step_latency
        step *= timing.larger_is_k_major**self.larger_is_k_major
        step *= factors.padding**self.padding * factors.tail**self.tail
        tile = timing.tile_load + self.mean_steps * step * timing.step_load
        load = self.tiles_per_sm * tile * factors.unevenness**self.unevenness
        stores = factors.stores * factors.misaligned_stores**self.misaligned_stores
        load += self.store_time * stores * factors.transposed_stores**self.transposed_stores
        memory = self.l2_time + self.dram_time * factors.misaligned_dram**self.single_loads
        norm = 1 + factors.overlap
        joined: float = (latency**norm + load**norm + memory**norm) ** (1 / norm)
        return timing.start + joined + self.other_launches_time


def _transfer_times(size: float, dram_speed: float) -> tuple[float, float]:
    """Returns the times for the part that stays in the L2 cache from call to call, and for the rest."""
    missed = min(max(size - ALL_IN_L2, 0) / (NONE_IN_L2 - ALL_IN_L2), 1)
    return size * (1 - missed) / L2_SPEED, size * missed / (dram_speed * DRAM_EFFICIENCY)


def _gemv_turn(variant: Variant, depth: int, itemsize: int) -> int:
    """Counts the terms that one turn of a GEMV's unrolled loop takes."""
    return variant.tile.depth * unrolling(variant.tile.columns, depth, itemsize)


def _steps(variant: Variant, depth: int, itemsize: int) -> tuple[int, float]:
    """Returns the most steps that a warp takes for so many terms, and the mean over a block's warps."""
    tile = variant.tile
    if variant.family == "gemv":
        turn, slices = _gemv_turn(variant, depth, itemsize), 1
    else:
        turn, slices = (variant.turn, tile.stages) if variant.turn else (tile.depth, 1)
    turns, steps_per_turn = -(-depth // turn), turn // tile.depth
    return -(-turns // slices) * steps_per_turn, turns / slices * steps_per_turn


def _tail(variant: Variant, tiles_per_sm: int, gpu: Card, itemsize: int) -> float:
    """A few large blocks on an SM end together, so it takes a full set of the last ones while others idle."""
    together = variant.blocks_per_sm(gpu, itemsize) if variant.warp_tile else 1
    if together > min(FEW_BLOCKS, tiles_per_sm):
        return 0
    return math.log2(math.ceil(tiles_per_sm / together) * together / tiles_per_sm)


def work(
    variant: Variant,
    problem: Problem,
    splits: int,
    layout: Layout,
    gpu: Card,
    dram_speed: float = H100_DRAM_SPEED,
) -> Work:
    dtype, batches, m, k, n, _ = problem
    size, extents, (down, across) = (
        dtype.itemsize,
        problem.tile_extents(variant),
        problem.tile_counts(variant),
    )
    line_bytes, others, shares = batches * k * size, 0.0, [0.0] * len(Alignment)
    for alignment, lines, uses, extent in zip(layout.alignments, (m, n), (n, m), extents, strict=True):
        if variant.repacks(alignment, uses, batches * m * k * n):
            others += REPACKING + sum(_transfer_times(2 * lines * line_bytes, dram_speed)) / COPY_EFFICIENCY
            alignment = Alignment.TO_LINES
        shares[alignment] += extent / sum(extents)
    strided, contiguous, paired, across_lines, _ = shares
    if size > 2:  # Pairs help only where they let `cp.async` take the place of plain loads.
        contiguous, paired = contiguous + paired, 0
    depth = units_per_slice(dtype, k, splits) * UNIT
    result_bytes = batches * m * n * (2 if dtype in FP8 else size)
    parts = -(-k // depth) if k else 1  # Rounding the slices up may leave the last ones empty.
    if splits > 1:
        result_bytes = batches * m * n * parts * max(size, 4)
        others += ADDING_PARTIALS + parts * PER_PARTIAL + result_bytes / PARTIALS_SPEED
    steps, mean_steps = _steps(variant, min(depth, k), size)
    width = 2 if size == 8 and variant.family != "mma" else 1  # These were timed on narrower types.
    tiles_per_sm = batches * down * across * parts / gpu.multiprocessors
    busiest = math.ceil(tiles_per_sm)
    return Work(
        steps * width,
        mean_steps * width,
        busiest,
        math.log2(busiest / tiles_per_sm),
        _tail(variant, busiest, gpu, size),
        1 - (m / down + n / across) / sum(extents),
        strided + contiguous,
        paired,
        across_lines,
        layout.are_k_major[m < n],
        layout.are_k_major[m >= n],
        splits == 1 and problem.row_major_alignments[1] < Alignment.FOR_TMA,
        variant.swaps(m, n) and m > 1 and variant.family != "sliced",
        result_bytes / L2_SPEED,
        *_transfer_times((m + n) * line_bytes + result_bytes, dram_speed),
        others,
    )


def estimate(variant: Variant, needed: Work) -> float:
    return needed.time(TIMINGS[variant.name], FACTORS[variant.family])


def splits_to_try(variant: Variant, problem: Problem) -> set[int]:
    """Returns the numbers of splits that just fill some waves, or that even out the last of a few."""
    tiles = problem.batches * math.prod(problem.tile_counts(variant))
    most = min(
        -(-problem.k // UNIT),
        MAX_PARTIAL_SUMS // (problem.batches * problem.m * problem.n),
        MAX_SPLITS,
    )
    waves = (1, 2, 3, 5) if variant.family == "wgmma" else (0.5, 1, 2, 4, 8, 16)
    counts = {max(int(count * H100.multiprocessors) // tiles, 1) for count in waves}
    if variant.family == "gemv":
        # Once the SMs are full, short slices only add to its warps' index arithmetic.
        most = min(most, max(2 * H100.multiprocessors // tiles, -(-problem.k // SHORT_GEMV_SLICE)))
        # A partly filled turn of the loop takes as long as a full one. So the turns per slice are rounded to
        # a whole number, and each count becomes the fewest slices that cover K with that many.
        turns = -(-problem.k // _gemv_turn(variant, problem.k, problem.dtype.itemsize))
        counts = {-(-turns // round(turns / count)) if count < turns else count for count in counts}
    return {1} | {max(min(count, most), 1) for count in counts}


def _is_too_narrow(variant: Variant, problem: Problem) -> bool:
    """Tells whether a tile for thin products would read the larger operand more often than it is worth."""
    if variant not in NARROW_SIMT:
        return False
    (short_side, long_side), (rows, columns) = sorted((problem.m, problem.n)), variant.tile[:2]
    # A tile twice as wide would cover the short side at once, and still fill the SMs.
    has_wider = variant != NARROW_SIMT[0] and columns < short_side <= 2 * columns
    is_busy = problem.batches * long_side >= H100.multiprocessors * rows
    return (has_wider and is_busy) or short_side > MAX_NARROW_TILES * columns


def _suits_shallow_tile(variant: Variant, problem: Problem) -> bool:
    """Tells whether K is short and the tile fits the result's short side. Nothing else was timed."""
    short_side = min(problem.m, problem.n)
    extent = variant.tile.rows if problem.m < problem.n else variant.tile.columns
    is_close = short_side <= 2 * extent and extent < 2 * max(short_side, 8)
    return is_close and short_side <= MAX_SHALLOW_SIDE and problem.k <= MAX_SHALLOW_DEPTH


def plausible(variants: Sequence[Variant], problem: Problem) -> Iterator[Variant]:
    """Leaves out the variants that would be much slower than the model says."""
    short_side, long_side = sorted((problem.m, problem.n))
    for variant in variants:
        extent = min(variant.tile[:2])
        if variant.family != "gemv":  # Its tiles must not be mostly padding.
            fits = variant.family == "mma" or extent <= 2 * max(short_side, 16)
            fits = _suits_shallow_tile(variant, problem) if variant in SHALLOW_SIMT else fits
            is_plausible = fits and (long_side > 1 or problem.dtype in FP8)  # fp8 has no other kernel.
        elif extent == 1:
            is_plausible = short_side == 1
        else:  # Several vectors are read well in only some layouts.
            work = problem.batches * problem.k * long_side * max(short_side, extent)
            work *= 8 if short_side > extent else 1  # It then reads the matrix several times.
            is_plausible = short_side > 1 and work <= MAX_GEMV_WORK
        if is_plausible and not _is_too_narrow(variant, problem):
            yield variant


def _without_outclassed(variants: Iterable[Variant], layout: Layout) -> list[Variant]:
    """Where `wgmma` reads in place, it beats `mma` and `gemv`, often by less than the model can tell."""
    variants = list(variants)
    has_wgmma = min(layout.alignments) >= Alignment.FOR_TMA and any(x.family == "wgmma" for x in variants)
    return [x for x in variants if x.family not in ("mma", "gemv") or not has_wgmma]


@lru_cache(maxsize=4096)
def _best_order(problem: Problem) -> tuple[Hashable, int]:
    """Returns the order and the splits that lose least, whether or not the operands are K-major."""
    along_k, along_n = problem.row_major_alignments
    plain, k_major = Layout((along_k, along_n), (False, False)), Layout((along_k, along_k), (True, True))
    times: dict[tuple[Hashable, int], list[float]] = {}
    for variant in _without_outclassed(plausible(variants_for(problem.dtype), problem), plain):
        for splits in sorted(splits_to_try(variant, problem)):
            needed = work(variant, problem, splits, plain, H100)
            if along_k == along_n:  # This saves time.
                other = needed._replace(larger_is_k_major=True, smaller_is_k_major=True)
            else:
                other = work(variant, problem, splits, k_major, H100)
            best = times.setdefault((variant.order, splits), [math.inf, math.inf])
            best[:] = min(best[0], estimate(variant, needed)), min(best[1], estimate(variant, other))
    least = [min(case) for case in zip(*times.values(), strict=True)]
    return min(times, key=lambda option: max(map(operator.truediv, times[option], least)))


@lru_cache(maxsize=4096)
def best_plan(problem: Problem, layout: Layout, gpu: Card, allows_wgmma: bool) -> tuple[Variant, int]:
    """Returns the variant and the number of splits."""
    order, splits = _best_order(problem)
    variants = [
        x
        for x in plausible(variants_for(problem.dtype), problem)
        if x.order == order
        and x.runs_on(gpu, problem.dtype.itemsize)
        and (allows_wgmma or x.family != "wgmma")
    ]
    variants = _without_outclassed(variants, layout) or SIMT + NARROW_SIMT
    times = {x: estimate(x, work(x, problem, splits, layout, gpu)) for x in variants}
    return min(times, key=times.__getitem__), splits
