"""Chooses attention's kernel and tiles.

The keys in a step and the number of spans decide the bits, so they are chosen for an H100, from the shapes
alone. The real card then chooses only among kernels with equal bits.
"""

from functools import lru_cache
from typing import NamedTuple

import warpsimd as ws
from warpsimd.experimental import Card
from warpsimd.kernels.arrays import next_power_of_two
from warpsimd.kernels.flash.jobs import Tiling
from warpsimd.kernels.flash.spans import MAX_SPANS

HOPPER, H100_MULTIPROCESSORS = 90, 132
MAX_PACKED_QUERIES = 64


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


def choose(rows: int, keys: int, size: int, gpu: Card) -> Plan:
    step = keys_per_step(keys, size)
    if gpu.capability == HOPPER and keys > 64:
        return Plan(Tiling(64 if rows <= 64 else 128, step, size, stages=2), uses_wgmma=True)
    return Plan(Tiling(next_power_of_two(rows, least=16, most=64), step, size, stages=1), uses_wgmma=False)
