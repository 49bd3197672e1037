"""Attention by `mma`, for sm_80 and later. A block does one job, and each warp takes 16 of its queries."""

from collections.abc import Callable
from typing import Any

import warpsimd as ws
from warpsimd import Const, Simd, View, f32, u32
from warpsimd.experimental import copy_async, mma
from warpsimd.kernels.flash.jobs import Problem, Tiling, find_job
from warpsimd.kernels.flash.softmax import OnlineSoftmax
from warpsimd.kernels.rings import Ring
from warpsimd.kernels.tensor_core_shapes import WARP_ROWS


@ws.kernel(dependent=True)
def attend(tiling: Const[Tiling], producers: Const[int], *arguments: Any) -> None:
    """The first `producers` warps also share the loading."""
    problem, warp, warps = Problem(tiling, *arguments), ws.warp_in_block(), ws.warps_per_block()
    T = problem.q.dtype
    # One stage is enough, since the keys load while the values are used, and the other way round.
    queries, keys, values = (Ring(1, [x], producers, warps) for x in problem.tiles(is_copied_by_lanes=True))
    ws.wait_for_previous_kernel()
    ws.start_next_kernel()
    job = find_job(problem, u32(ws.block_id()))

    def load(ring: Ring, step: int, source: Callable[[int], View]) -> None:
        if warp < producers and step < job.steps:
            ring.produce(step, source(step), producer=min(warp, producers - 1))

    load(queries, 0, lambda _: job.queries())
    load(keys, 0, job.keys)
    load(values, 0, job.values)
    (q,) = queries.consume(0)
    q, softmax = q[warp * WARP_ROWS :][:WARP_ROWS], OnlineSoftmax(job, warp)
    sums = Simd[f32, (WARP_ROWS, tiling.size)].splat(0)
    for step in range(job.steps):
        (k,) = keys.consume(step)
        scores = mma(q, k.T, Simd[f32, (WARP_ROWS, tiling.keys)].splat(0))
        keys.release(step)
        weights, shrink = softmax.take(scores, step)
        load(keys, step + 1, job.keys)
        (v,) = values.consume(step)
        sums = mma(weights.cast(T), v, sums * shrink)
        values.release(step)
        load(values, step + 1, job.values)
    result, out = softmax.finish(sums)
    if problem.statistics is not None:
        return result.store(out)
    result.store(q)  # A lane has only two adjacent columns, so direct stores would coalesce badly.
    copy_async(out, queries.buffers[0][0, warp * WARP_ROWS :][:WARP_ROWS])
