"""Persistent, warp-specialised attention for Hopper, after FlashAttention-3.

One producer warp loads tiles by TMA, and each consumer warpgroup takes 64 of a job's queries. The warpgroups
take turns to start their products, so that one's softmax runs while the tensor cores work for another.
"""

from collections.abc import Sequence
from typing import Any

import warpsimd as ws
from warpsimd import Const, Simd, View, f32, i32, u32
from warpsimd.experimental import Accumulator, donate_registers, mbarrier, wgmma, wgmma_wait
from warpsimd.kernels.flash.jobs import WARP_ROWS, Job, Problem, Tiling, bounded, find_job
from warpsimd.kernels.flash.softmax import OnlineSoftmax
from warpsimd.kernels.rings import Ring, Tile
from warpsimd.kernels.staged_stores import StagedStores

WARPGROUP, WARPGROUP_ROWS = 4, 64
STAGES = 2


def warps_per_block(tiling: Tiling) -> int:
    """Counts the consumer warps, and the producer's warpgroup after them."""
    return tiling.rows // WARP_ROWS + WARPGROUP


class Pipeline:
    """The rings of tiles, and how far this warp has come in them."""

    def __init__(self, T: Any, tiling: Tiling) -> None:
        self.consumers = tiling.rows // WARP_ROWS
        query_stages = 2 if tiling.size <= 128 and tiling.keys <= 128 and "q" not in tiling.x else 1
        self.queries = Ring(query_stages, [Tile(T, tiling.rows, tiling.depth)], 1, self.consumers)
        self.keys, self.values = (
            Ring(STAGES, [Tile(T, tiling.keys, x)], 1, self.consumers) for x in (tiling.depth, tiling.size)
        )
        self.fields = ws.shared(i32, (query_stages, len(Job._fields) - 1))  # A job comes with its queries.
        self.turns = mbarrier(WARPGROUP, tiling.rows // WARPGROUP_ROWS)
        self.jobs = self.steps = 0

    def announce(self, fields: Sequence[int]) -> None:
        self.queries.acquire(self.jobs)
        for i, field in enumerate(fields):
            self.fields[self.jobs % self.queries.stages, i] = field

    def advance(self, job: Job) -> None:
        """Counts a finished job. The rings repeat after two laps, which keeps the counts small."""
        self.jobs = (self.jobs + 1) % (2 * self.queries.stages)
        self.steps = (self.steps + job.steps) % (2 * self.keys.stages)


@ws.kernel(dependent=True)
def attend(tiling: Const[Tiling], counter: View | None, *arguments: Any) -> None:
    """If jobs differ in length, blocks take them from the zeroed `counter`, and otherwise in turn."""
    problem, warp = Problem(tiling, *arguments), ws.warp_in_block()
    pipeline = Pipeline(problem.q.dtype, tiling)
    is_staged = problem.statistics is None and "d" not in tiling.x
    stores = StagedStores(problem.out.dtype, pipeline.consumers, tiling.size) if is_staged else None
    ws.wait_for_previous_kernel()
    ws.start_next_kernel()
    if tiling.rows > WARPGROUP_ROWS:
        donate_registers(32 if tiling.rows > 128 else 24 if "2" in tiling.x else 40)
    if warp >= pipeline.consumers:
        if warp == pipeline.consumers:
            _produce(problem, pipeline, counter)
        return
    warp = min(warp, pipeline.consumers - 1)  # This changes nothing, but gives the compiler an upper bound.
    while True:
        (q,) = pipeline.queries.consume(pipeline.jobs)
        fields = pipeline.fields[pipeline.jobs % pipeline.queries.stages]
        job = Job(problem, *[bounded(fields[i]) for i in range(len(Job._fields) - 1)])
        if job.steps == 0:
            return
        result, out = _consume(job, pipeline, q, warp)
        if stores:
            stores.store(warp, result, out, lambda subtile, _: subtile)
        else:
            result.store(out)
        pipeline.advance(job)


def _produce(problem: Problem, pipeline: Pipeline, counter: View | None) -> None:
    index, queries = u32(ws.block_id()), pipeline.queries
    while index < problem.count_jobs():
        job = find_job(problem, index)
        pipeline.announce(job[1:])
        queries.fill(pipeline.jobs, job.queries())
        for step in range(job.steps):
            pipeline.keys.produce(pipeline.steps + step, job.keys(step))
            pipeline.values.produce(pipeline.steps + step, job.values(step))
        pipeline.advance(job)
        index = (index if counter is None else ws.atomic_add(counter, 0, 1)) + ws.num_blocks()
    pipeline.announce([0] * (len(Job._fields) - 1))  # A job with no steps ends the consumers.
    queries.full[pipeline.jobs % queries.stages].arrive()


def _consume(job: Job, pipeline: Pipeline, q: View, warp: int) -> tuple[Simd, View]:
    """Each step starts the scores of its own keys, and the product of the last step's weights and values."""
    tiling, keys, values, first = job.problem.tiling, pipeline.keys, pipeline.values, pipeline.steps
    group, groups = warp // WARPGROUP, tiling.rows // WARPGROUP_ROWS
    T = q.dtype
    if "q" in tiling.x:
        q = Simd[T, (16, tiling.depth)].load(q[warp * 16 :][:16])
        pipeline.queries.release(pipeline.jobs)
    else:
        q = q[group * WARPGROUP_ROWS :][:WARPGROUP_ROWS]
    softmax = OnlineSoftmax(job, warp)
    takes_turns = groups > 1 and "n" not in tiling.x

    def start_scores(step: int) -> Accumulator:
        (k,) = keys.consume(first + step)
        if takes_turns:
            pipeline.turns[group].wait(first + step - int(group == 0))
        return wgmma(q, k.T, Accumulator(Simd[f32, (WARP_ROWS, tiling.keys)].splat(0)))

    def start_sums(step: int, weights: Simd, sums: Simd) -> Accumulator:
        v = values.buffers[0][(first + step) % values.stages, :, : tiling.size]
        if "v" not in tiling.x:
            values.consume(first + step)
        return wgmma(weights, v, Accumulator(sums))

    def pass_turn() -> None:
        if takes_turns:
            pipeline.turns[(group + 1) % groups].arrive()

    running_scores = start_scores(0)
    pass_turn()
    scores = wgmma_wait(running_scores)
    keys.release(first)
    weights, shrink = softmax.take(scores, 0)
    sums = Simd[f32, (WARP_ROWS, tiling.size)].splat(0)
    halves = weights.cast(T)
    if "v" in tiling.x:
        values.consume(first)
    for step in range(1, job.steps):
        running_scores = start_scores(step)
        running_sums = start_sums(step - 1, halves, sums)
        pass_turn()
        scores = wgmma_wait(running_scores, pending=0 if "w" in tiling.x else 1)
        keys.release(first + step)
        weights, shrink = softmax.take(scores, step)
        if "v" in tiling.x:
            values.consume(first + step)
        if "u" in tiling.x:
            values.consume(first + step - 1)
        sums = wgmma_wait(running_sums) * shrink
        values.release(first + step - 1)
        halves = weights.cast(T)
    if "q" not in tiling.x:
        pipeline.queries.release(pipeline.jobs)
    sums = wgmma_wait(start_sums(job.steps - 1, halves, sums))
    values.release(first + job.steps - 1)
    return softmax.finish(sums)
