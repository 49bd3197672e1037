"""Attention by `mma`, for sm_80 and later. A block does one job, and each warp takes 16 of its queries."""

from typing import Any

import warpsimd as ws
from warpsimd import Const, Simd, f32, u32
from warpsimd.experimental import copy_async, mma
from warpsimd.kernels.flash.jobs import WARP_ROWS, Problem, Tiling, find_job
from warpsimd.kernels.flash.softmax import OnlineSoftmax
from warpsimd.kernels.rings import Ring, Tile


@ws.kernel(dependent=True)
def attend(tiling: Const[Tiling], producers: Const[int], *arguments: Any) -> None:
    """The first `producers` warps also share the loading."""
    problem, warp, warps = Problem(tiling, *arguments), ws.warp_in_block(), ws.warps_per_block()
    T = problem.q.dtype
    queries = Ring(1, [Tile(T, tiling.rows, tiling.depth)], producers, warps)
    keys = Ring(tiling.stages, [Tile(T, tiling.keys, tiling.depth)], producers, warps)
    values = Ring(tiling.stages, [Tile(T, tiling.keys, tiling.size)], producers, warps)
    ws.wait_for_previous_kernel()
    ws.start_next_kernel()
    job = find_job(problem, u32(ws.block_id()))

    def load(ring: Ring, step: int, source: Any) -> None:
        if warp < producers and step < job.steps:
            ring.produce(step, source(step), producer=min(warp, producers - 1))

    load(queries, 0, lambda _: job.queries())
    for step in range(tiling.stages):
        load(keys, step, job.keys)
        load(values, step, job.values)
    (q,) = queries.consume(0)
    q, softmax = q[warp * WARP_ROWS :][:WARP_ROWS], OnlineSoftmax(job, warp)
    sums = Simd[f32, (WARP_ROWS, tiling.size)].splat(0)
    for step in range(job.steps):
        (k,) = keys.consume(step)
        scores = mma(q, k.T, Simd[f32, (WARP_ROWS, tiling.keys)].splat(0))
        keys.release(step)
        weights, shrink = softmax.take(scores, step)
        load(keys, step + tiling.stages, job.keys)
        (v,) = values.consume(step)
        sums = mma(weights.cast(T), v, sums * shrink)
        values.release(step)
        load(values, step + tiling.stages, job.values)
    result, out = softmax.finish(sums)
    if problem.statistics is not None or "d" in tiling.x:
        return result.store(out)
    result.store(q)  # A lane has only two adjacent columns, so direct stores would coalesce badly.
    copy_async(out, queries.buffers[0][0, warp * WARP_ROWS :][:WARP_ROWS])
