"""Persistent, warp-specialised attention for Hopper, after FlashAttention-3.

One producer warp loads tiles by TMA, and each consumer warpgroup takes 64 of a job's queries. The warpgroups
take turns to start their products, so that one's softmax runs while the tensor cores work for another.
"""

from collections.abc import Sequence
from typing import Any

import warpsimd as ws
from warpsimd import Const, Simd, View, f32, i32, u32
from warpsimd.experimental import Accumulator, donate_registers, mbarrier, wgmma, wgmma_wait
from warpsimd.kernels.flash.jobs import LARGE_HEAD, SMALL_HEAD, Job, Problem, Tiling, bounded, find_job
from warpsimd.kernels.flash.softmax import OnlineSoftmax
from warpsimd.kernels.rings import Ring
from warpsimd.kernels.staged_stores import StagedStores
from warpsimd.kernels.tensor_core_shapes import WARP_ROWS, WARPGROUP, WARPGROUP_ROWS

STAGES = 2
JOB_FIELDS = len(Job._fields) - 1  # The consumers have the problem already.


def warps_per_block(tiling: Tiling) -> int:
    """Counts the consumer warps, and the producer's warpgroup after them."""
    return tiling.rows // WARP_ROWS + WARPGROUP


def _producer_registers(problem: Problem) -> int:
    """With `lengths`, the producer's lanes copy the tile in which the keys end, since TMA cannot clip it."""
    if problem.tiling.rows > 2 * WARPGROUP_ROWS:
        return 32
    if problem.lengths is not None:
        return 72 if problem.tiling.size <= SMALL_HEAD else 56
    return 24 if problem.modify is not None and problem.tiling.size > LARGE_HEAD else 40


class Pipeline:
    """The rings of tiles, and how far this warp has come in them."""

    def __init__(self, problem: Problem) -> None:
        tiling, consumers = problem.tiling, problem.tiling.rows // WARP_ROWS
        queries, keys, values = problem.tiles(is_copied_by_lanes=problem.lengths is not None)
        self.queries = Ring(2 if tiling.size <= LARGE_HEAD else 1, [queries], 1, consumers)
        self.keys, self.values = (Ring(STAGES, [tile], 1, consumers) for tile in (keys, values))
        self.fields = ws.shared(i32, (self.queries.stages, JOB_FIELDS))  # A job comes with its queries.
        self.turns = mbarrier(WARPGROUP, tiling.rows // WARPGROUP_ROWS)
        self.jobs = self.steps = 0

    def announce(self, fields: Sequence[int]) -> None:
        self.queries.acquire(self.jobs)
        for i, field in enumerate(fields):
            self.fields[self.jobs % self.queries.stages, i] = field

    def receive(self, problem: Problem) -> tuple[Job, View]:
        (q,), fields = self.queries.consume(self.jobs), self.fields[self.jobs % self.queries.stages]
        return Job(problem, *[bounded(fields[i]) for i in range(JOB_FIELDS)]), q

    def advance(self, job: Job) -> None:
        """Counts a finished job. The rings repeat after two laps, which keeps the counts small."""
        self.jobs, self.steps = (self.jobs + 1) % (2 * STAGES), (self.steps + job.steps) % (2 * STAGES)


@ws.kernel(dependent=True)
def attend(tiling: Const[Tiling], counter: View | None, *arguments: Any) -> None:
    """If jobs differ in length, blocks take them from the zeroed `counter`, and otherwise in turn."""
    problem, warp, consumers = Problem(tiling, *arguments), ws.warp_in_block(), tiling.rows // WARP_ROWS
    pipeline = Pipeline(problem)
    stores = StagedStores(problem.out.dtype, consumers, tiling.size, has_whole_rows=True)
    ws.wait_for_previous_kernel()
    ws.start_next_kernel()
    if consumers > WARPGROUP:
        donate_registers(_producer_registers(problem))
    if warp >= consumers:
        if warp == consumers:
            _produce(problem, pipeline, counter)
        return
    warp = min(warp, consumers - 1)  # This changes nothing, but gives the compiler an upper bound.
    while True:
        job, q = pipeline.receive(problem)
        if job.steps == 0:
            return
        softmax = OnlineSoftmax(job, warp)
        stores.store(warp, *softmax.finish(_consume(job, pipeline, softmax, q, warp // WARPGROUP)))
        pipeline.advance(job)


def _produce(problem: Problem, pipeline: Pipeline, counter: View | None) -> None:
    index = u32(ws.block_id())
    while index < problem.count_jobs():
        job = find_job(problem, index)
        pipeline.announce(job[1:])
        pipeline.queries.fill(pipeline.jobs, job.queries())
        for step in range(job.steps):
            pipeline.keys.produce(pipeline.steps + step, job.keys(step))
            pipeline.values.produce(pipeline.steps + step, job.values(step))
        pipeline.advance(job)
        index = (index if counter is None else ws.atomic_add(counter, 0, 1)) + ws.num_blocks()
    pipeline.announce([0] * JOB_FIELDS)  # A job with no steps ends the consumers.
    pipeline.queries.full[pipeline.jobs % pipeline.queries.stages].arrive()


def _consume(job: Job, pipeline: Pipeline, softmax: OnlineSoftmax, q: View, group: int) -> Simd:
    """Each turn starts the scores of one step, and the product of the last step's weights and values."""
    tiling, keys, values, first = job.problem.tiling, pipeline.keys, pipeline.values, pipeline.steps
    q, groups = q[group * WARPGROUP_ROWS :][:WARPGROUP_ROWS], tiling.rows // WARPGROUP_ROWS

    def start_scores(step: int) -> Accumulator:
        (k,) = keys.consume(first + step)
        pipeline.turns[group].wait(first + step - int(group == 0))
        return wgmma(q, k.T, Accumulator(Simd[f32, (WARP_ROWS, tiling.keys)].splat(0)))

    def start_sums(step: int, weights: Simd, sums: Simd) -> Accumulator:
        (v,) = values.consume(first + step)
        return wgmma(weights, v, Accumulator(sums))

    def weigh(step: int, running_scores: Accumulator, pending: int) -> tuple[Simd, Simd]:
        pipeline.turns[(group + 1) % groups].arrive()
        scores = wgmma_wait(running_scores, pending=pending)
        keys.release(first + step)
        return softmax.take(scores, step)

    weights = weigh(0, start_scores(0), pending=0)[0].cast(q.dtype)
    sums = Simd[f32, (WARP_ROWS, tiling.size)].splat(0)
    for step in range(1, job.steps):
        running_scores, running_sums = start_scores(step), start_sums(step - 1, weights, sums)
        next_weights, shrink = weigh(step, running_scores, pending=1)
        sums = wgmma_wait(running_sums) * shrink
        values.release(first + step - 1)
        weights = next_weights.cast(q.dtype)
    pipeline.queries.release(pipeline.jobs)
    sums = wgmma_wait(start_sums(job.steps - 1, weights, sums))
    values.release(first + job.steps - 1)
    return sums
