"""Chooses attention's kernel and tiles.

The keys in a step and the number of spans decide the bits, so they are chosen for an H100, from the shapes
alone. So are the rows of a job, which decide how far a NaN among the hidden values reaches. The real card
then chooses only among kernels with equal bits.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import warpsimd as ws
from warpsimd.experimental import Card, recomputed
from warpsimd.kernels.flash.jobs import LARGE_HEAD, SMALL_HEAD, Tiling
from warpsimd.kernels.flash.spans import MAX_SPANS
from warpsimd.kernels.gemm.cost_model import H100
from warpsimd.kernels.gemm.variants import AMPERE, HOPPER
from warpsimd.kernels.tensor_core_shapes import WARP_ROWS

# Times are in steps of a job of 128 rows on an H100, which take about 1.5 µs.
STEP_TIMES = {64: 0.72, 128: 1.0, 192: 1.23}  # by the rows of a job
MERGE_TIME, PARTIAL_SUMS_PER_STEP = 1.5, 300_000


class Plan(NamedTuple):
    tiling: Tiling
    uses_wgmma: bool
    spans: int


class _Work(NamedTuple):
    heads: int  # in all the batches
    rows: int
    steps: int
    size: int
    is_triangular: int  # If 1, a later row sees more keys, and the jobs of earlier rows skip some.

    def time(self, tile: int, spans: int, multiprocessors: int) -> float:
        """Estimates the time of the Hopper kernel. Starting and ending a job takes about one step."""
        tiles, longest = ws.cdiv(self.rows, tile), ws.cdiv(self.steps, spans) + 1
        waves = self.heads * tiles * spans / multiprocessors
        if not self.is_triangular:
            return math.ceil(waves) * longest * STEP_TIMES[tile]
        skipped = (self.rows - (tiles + 1) * tile / 2) / _keys_per_step(self.rows, self.size) / spans
        return max(waves * (longest - skipped), longest) * STEP_TIMES[tile]


def _keys_per_step(keys: int, size: int) -> int:
    return 64 if size > LARGE_HEAD or keys <= 64 else 128


@lru_cache(maxsize=1024)
def _count_spans(*numbers: int) -> int:
    work = _Work(*numbers)
    blocks, jobs = H100.multiprocessors, work.heads * ws.cdiv(work.rows, 128)
    most = ws.cdiv(4 * blocks, jobs)
    if work.rows <= WARP_ROWS:  # Such blocks only stream keys, and a few share an SM if each step is small.
        blocks *= max(LARGE_HEAD // work.size, 1)
        most = max(blocks // jobs, 1)

    def time(spans: int) -> float:
        merging = MERGE_TIME + spans * work.heads * work.rows * work.size / PARTIAL_SUMS_PER_STEP
        return min(work.time(tile, spans, blocks) for tile in (64, 128)) + (spans > 1) * merging

    return min(range(1, min(most, work.steps, MAX_SPANS) + 1), key=time)


@lru_cache(maxsize=1024)
def _rows_per_job(most: int, spans: int, *numbers: int) -> int:
    tiles = (tile for tile in STEP_TIMES if tile <= most)
    return min(tiles, key=lambda tile: _Work(*numbers).time(tile, spans, H100.multiprocessors))


def choose(
    heads: int, rows: int, keys: int, size: int, is_triangular: bool, has_modify: bool, gpu: Card
) -> Plan:
    """`heads` counts those of every batch."""
    if gpu.capability < AMPERE:
        raise ws.Error(f"attention needs sm_{AMPERE} or later, not sm_{gpu.capability}")
    step = _keys_per_step(keys, size)
    work = heads, rows, ws.cdiv(keys, step), size, is_triangular
    spans = recomputed(_count_spans, *work)
    # The Hopper kernel runs one block on an SM, which cannot hide the latency of many light jobs.
    is_light = (rows <= WARP_ROWS and heads * spans > gpu.multiprocessors) or max(keys, size) <= SMALL_HEAD
    if gpu.capability != HOPPER or is_light:
        return Plan(Tiling(WARP_ROWS if rows <= WARP_ROWS else 64, step, size), False, spans)
    # With three consumer warpgroups, a lane has few registers to spare.
    most = 192 if size <= SMALL_HEAD and not has_modify else 128
    tile = recomputed(_rows_per_job, most, spans, *work)
    return Plan(Tiling(int(tile), step, size), True, spans)
