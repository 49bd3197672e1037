"""Estimates how long a variant takes for a product, and so chooses one.

How a sum is cut and ordered is chosen first, for an H100 and the alignment of row-major operands, so it
depends on the shape and the dtype alone. The real card and layout then choose among the variants that
keep it.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from warpsimd.experimental import Card
from warpsimd.kernels.arrays import FP8, DType
from warpsimd.kernels.gemm.operands import LINE_BYTES, Alignment
from warpsimd.kernels.gemm.split_k import MAX_SPLITS, UNIT
from warpsimd.kernels.gemm.timings import TIMINGS
from warpsimd.kernels.gemm.variants import NARROW_SIMT, SIMT, Timing, Variant, variants_for

H100 = Card(90, 132, 227 << 10)
# These are in µs, and in bytes for each µs.
LAUNCH, ADDING_PARTIALS, PER_PARTIAL = 1.3, 1.7, 0.015
L2_SPEED, DRAM_SPEED = 4e6, 2.8e6
L2_TILE_SPEED = 11e6  # Tiles come faster than other data, since neighbouring SMs ask for the same ones.
ALL_IN_L2, NONE_IN_L2 = 24 << 20, 56 << 20  # Between these sizes, ever less of the data stays in the cache.
MAX_GEMV_WORK = 2**24
MIN_UNITS_PER_SPLIT, MAX_PARTIAL_SUMS = 2, 2**26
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
    tiles_per_sm: int  # This is on the busiest SM.
    unevenness: float  # This is the logarithm to base 2 of that over the mean.
    memory_time: float
    other_launches_time: float
    misaligned_stores: bool
    single_loads: float  # This share of a step's elements is loaded one at a time,
    paired_loads: float  # and this share two at a time.
    is_k_major: bool  # This describes the larger operand.

    def time(self, timing: Timing) -> float:
        """Joins three lower bounds: one tile's latency, the busiest SM's load, and the memory traffic."""
        tiles = timing.misaligned_stores**self.misaligned_stores
        steps = self.steps * timing.k_major_steps**self.is_k_major
        steps *= timing.misaligned_steps**self.single_loads * timing.paired_steps**self.paired_loads
        latency = tiles * timing.tile_latency + steps * timing.step_latency
        load = self.tiles_per_sm * (tiles * timing.tile_load + steps * timing.step_load)
        memory = self.memory_time * timing.memory * timing.misaligned_memory**self.single_loads
        memory *= timing.uneven_memory**self.unevenness
        return LAUNCH + (latency**4 + load**4 + memory**4) ** 0.25 + self.other_launches_time


def _transfer_time(size: float) -> float:
    missed = min(max(size - ALL_IN_L2, 0) / (NONE_IN_L2 - ALL_IN_L2), 1)
    return size * (missed / DRAM_SPEED + (1 - missed) / L2_SPEED)


def work(variant: Variant, problem: Problem, splits: int, layout: Layout, gpu: Card) -> Work:
    (dtype, batches, m, k, n, _), tile = problem, variant.tile
    down, across = problem.tile_counts(variant)
    line_bytes, others = batches * k * dtype.itemsize, 0.0
    extents = problem.tile_extents(variant)
    single = paired = requested = 0.0
    for alignment, lines, uses, loads, extent in zip(
        layout.alignments, (m, n), (n, m), (across, down), extents, strict=True
    ):
        if variant.repacks(alignment, uses, batches * m * k * n):
            others, alignment = others + LAUNCH + _transfer_time(2 * lines * line_bytes), Alignment.TO_LINES
        single += extent / sum(extents) * (alignment < Alignment.TO_PAIRS)
        paired += extent / sum(extents) * (alignment == Alignment.TO_PAIRS)
        requested += lines * loads * line_bytes * (1 if alignment == Alignment.TO_LINES else 2)
    result_size = 2 if dtype in FP8 else dtype.itemsize
    result_bytes = batches * m * n * (result_size if splits == 1 else splits * max(dtype.itemsize, 4))
    if splits > 1:
        others += ADDING_PARTIALS + splits * PER_PARTIAL + _transfer_time(result_bytes)
    turn, slices = (variant.turn, tile.stages) if variant.turn else (tile.depth, 1)
    steps = -(-k // (splits * slices * turn)) * turn // tile.depth
    tiles_per_sm = batches * down * across * splits / gpu.multiprocessors
    # The blocks on an SM end together, so it takes a full set of the last ones while other SMs idle.
    together = variant.blocks_per_sm if tiles_per_sm > variant.blocks_per_sm else 1
    busiest = math.ceil(tiles_per_sm / together) * together
    is_double = dtype.itemsize == 8 and variant.family != "mma"  # These were timed on narrower types.
    return Work(
        steps * (2 if is_double else 1),
        busiest,
        math.log2(math.ceil(tiles_per_sm) / tiles_per_sm),
        max(_transfer_time((m + n) * line_bytes + result_bytes), requested / L2_TILE_SPEED),
        others,
        splits == 1 and problem.row_major_alignments[1] < Alignment.FOR_TMA,
        single,
        paired,
        layout.are_k_major[m < n],
    )


def splits_to_try(variant: Variant, problem: Problem) -> set[int]:
    """Returns the numbers of splits that just fill some waves, or that even out the last of a few."""
    tiles = problem.batches * math.prod(problem.tile_counts(variant))
    most = min(
        problem.k // (MIN_UNITS_PER_SPLIT * UNIT),
        MAX_PARTIAL_SUMS // (problem.batches * problem.m * problem.n),
        MAX_SPLITS,
    )
    waves = (1, 2, 3, 5) if variant.family == "wgmma" else (1, 2, 4, 8, 16)
    return {1} | {max(min(count * H100.multiprocessors // tiles, most), 1) for count in waves}


def _reads_twice_for_nothing(variant: Variant, problem: Problem) -> bool:
    """Tells whether a tile twice as wide would cover the short side at once, and still fill the SMs."""
    (short_side, long_side), (rows, columns) = sorted((problem.m, problem.n)), variant.tile[:2]
    is_busy = problem.batches * long_side >= H100.multiprocessors * rows
    return variant in NARROW_SIMT[1:] and is_busy and columns < short_side <= 2 * columns


def plausible(variants: Sequence[Variant], problem: Problem) -> Iterator[Variant]:
    """Leaves out the variants that would be much slower than the model says."""
    short_side, long_side = sorted((problem.m, problem.n))
    for variant in variants:
        extent = min(variant.tile[:2])
        if variant.family != "gemv":  # Its tiles must not be mostly padding.
            fits = variant.family == "mma" or extent <= 2 * max(short_side, 16)
            is_plausible = fits and (long_side > 1 or problem.dtype in FP8)  # fp8 has no other kernel.
        elif extent == 1:
            is_plausible = short_side == 1
        else:  # Several vectors are read well in only some layouts.
            work = problem.batches * problem.k * long_side * max(short_side, extent)
            work *= 2 if short_side > 32 else 1  # So many vectors fill a tile of the other kernels.
            is_plausible = short_side > 1 and work <= MAX_GEMV_WORK
        if is_plausible and not _reads_twice_for_nothing(variant, problem):
            yield variant


def _without_outclassed(variants: Iterable[Variant], layout: Layout) -> list[Variant]:
    """Where `wgmma` can read the operands in place, it beats `mma`, often by less than the model can tell."""
    variants = list(variants)
    has_wgmma = min(layout.alignments) >= Alignment.FOR_TMA and any(x.family == "wgmma" for x in variants)
    return [x for x in variants if x.family != "mma" or not has_wgmma]


@lru_cache(maxsize=4096)
def _best_order(problem: Problem) -> tuple[Hashable, int]:
    """Returns the order and the splits that do best on the whole, whichever way the larger operand lies."""
    layout = Layout(problem.row_major_alignments, (False, False))
    times: dict[tuple[Hashable, int], list[float]] = {}
    for variant in _without_outclassed(plausible(variants_for(problem.dtype), problem), layout):
        for splits in sorted(splits_to_try(variant, problem)):
            needed = work(variant, problem, splits, layout, H100)
            best = times.setdefault((variant.order, splits), [math.inf, math.inf])
            for index, case in enumerate([needed, needed._replace(is_k_major=True)]):
                best[index] = min(best[index], case.time(TIMINGS[variant.name]))
    return min(times, key=lambda option: math.prod(times[option]))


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
    times = {x: work(x, problem, splits, layout, gpu).time(TIMINGS[x.name]) for x in variants}
    return min(times, key=times.__getitem__), splits
