"""Chooses attention's kernel and tiles.

The keys in a step and the number of spans decide the bits, so they are chosen for an H100, from the shapes
alone. The real card then chooses only among kernels with equal bits.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import warpsimd as ws
from warpsimd.experimental import Card, recomputed
from warpsimd.kernels.arrays import next_power_of_two
from warpsimd.kernels.flash.jobs import Tiling
from warpsimd.kernels.flash.spans import MAX_SPANS
from warpsimd.kernels.gemm.variants import AMPERE, HOPPER

H100_MULTIPROCESSORS = 132
MAX_PACKED_QUERIES = 64
STEP_TIMES = {64: 0.72, 128: 1.0, 192: 1.23}  # by the rows of a job, as measured on an H100


class Plan(NamedTuple):
    tiling: Tiling
    uses_wgmma: bool


def keys_per_step(keys: int, size: int) -> int:
    return 64 if size > 128 or keys <= 64 else 128


@lru_cache(maxsize=1024)
def count_spans(heads: int, rows: int, steps: int) -> int:
    """Minimises an estimate of the time, in steps. `heads` counts those of every batch."""
    jobs, tile_rows = heads * ws.cdiv(rows, 128), min(rows, 128)

    def time(spans: int) -> float:
        # A span's partial sums are stored and loaded again, and merging them takes a launch.
        per_job, merging = (1, 0) if spans == 1 else (1 + tile_rows / 64, 1.5)
        return ws.cdiv(jobs * spans, H100_MULTIPROCESSORS) * (ws.cdiv(steps, spans) + per_job) + merging

    most = min(steps, MAX_SPANS, ws.cdiv(4 * H100_MULTIPROCESSORS, jobs))
    return min(range(1, most + 1), key=time)


@lru_cache(maxsize=1024)
def rows_per_job(heads: int, rows: int, steps: int, size: int, is_causal: bool, multiprocessors: int) -> int:
    """Picks the tile with which the Hopper kernel should end soonest."""

    def time(tile: int) -> float:
        tiles, longest = ws.cdiv(rows, tile), steps + 1  # Starting and ending a job takes about a step.
        waves = heads * tiles / multiprocessors
        if not is_causal:
            return math.ceil(waves) * longest * STEP_TIMES[tile]
        mean = longest - (rows - (tiles + 1) * tile / 2) / keys_per_step(rows, size)
        return max(waves * mean, longest) * STEP_TIMES[tile]

    return min((tile for tile in STEP_TIMES if tile <= 128 or size <= 64), key=time)


def choose(heads: int, rows: int, keys: int, size: int, spans: int, is_causal: bool, gpu: Card) -> Plan:
    if gpu.capability < AMPERE:
        raise ws.Error(f"attention needs sm_{AMPERE} or later, not sm_{gpu.capability}")
    step = keys_per_step(keys, size)
    if gpu.capability == HOPPER and keys > 64:
        steps = ws.cdiv(keys, step * spans)
        tile = recomputed(rows_per_job, heads * spans, rows, steps, size, is_causal, gpu.multiprocessors)
        return Plan(Tiling(int(tile), step, size, stages=2, x="uf"), uses_wgmma=True)
    return Plan(
        Tiling(next_power_of_two(rows, least=16, most=64), step, size, stages=1, x="f"), uses_wgmma=False
    )
