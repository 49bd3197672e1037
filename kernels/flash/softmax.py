"""The online softmax of one warp's queries, which takes their scores a tile of keys at a time."""

import math
from functools import reduce
from operator import add
from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Simd, f32, i32
from warpsimd.experimental import per_element
from warpsimd.kernels.arrays import FLOATS
from warpsimd.kernels.flash.jobs import Job
from warpsimd.kernels.tensor_core_shapes import WARP_ROWS

SUMS_PER_ROW = 8  # Columns that are this far apart are in the same lane, so adding them takes no shuffle.
GREATEST_SHIFT = 256  # Rounding an exponent of this size changes a weight by about 1e-5.
MODIFIED_COLUMNS = 32  # The temporaries of a user's function for a whole tile would not fit in registers.


def relative_weights(scores: Simd, top: Any, factor: float | f32) -> Simd:
    """Returns the exponentials relative to the maximum `top`. Where all the scores are -inf, they are 0."""
    return ((scores - (top == -math.inf).select(0, top)) * factor).exp2(fast=True)


def normalised(sums: Simd, total: Simd | f32) -> Simd:
    """A total includes the maximum's weight of about 1, unless the query has no key and its sums are 0."""
    return sums * (1 / total.simd_max(0.5))


def apply_modify(modify: Any, scores: Simd, query_index: Simd, key_index: Simd, head: Simd) -> Simd:
    result = per_element(modify, scores, query_index, key_index, head)
    if isinstance(result, float | f32):
        return scores.__class__.splat(result)
    if not (isinstance(result, Simd) and np.dtype(result.dtype) in FLOATS):
        raise TypeError(f"`modify` returns the scores as floats, not {result.__class__.__name__}")
    return result.cast(f32)  # It is f64 if every path returns a Python float.


class OnlineSoftmax:
    def __init__(self, job: Job, warp: int) -> None:
        self.job, self.row, problem = job, job.row + warp * WARP_ROWS, job.problem
        self.factor = f32(problem.factor)
        self.top = Simd[f32, WARP_ROWS].splat(-math.inf)
        self.totals = Simd[f32, (WARP_ROWS, SUMS_PER_ROW)].splat(0)

    def take(self, scores: Simd, step: int) -> tuple[Simd, Simd]:
        """Returns the weights of a step's keys, and the factor by which each row's earlier sums shrink."""
        first_key, columns = self.job.first_key(step), scores.shape[1]
        if self.job.problem.modify is not None:
            parts = range(0, columns, MODIFIED_COLUMNS)
            modified = [self._modified(scores[:, i : i + MODIFIED_COLUMNS], first_key + i) for i in parts]
            scores = ws.concat(modified, axis=1)
        if first_key + columns > self.job.keys_seen_by_all(self.row):
            is_seen = Simd[i32, columns].iota() <= (self._last_keys() - first_key)[:, None]
            scores = is_seen.select(scores, -math.inf)
        top = self.top.simd_max(scores.reduce_max(axis=1))
        shrink, self.top = relative_weights(self.top, top, self.factor)[:, None], top
        weights = self._weights(scores)
        sums = reduce(add, [weights[:, i : i + SUMS_PER_ROW] for i in range(0, columns, SUMS_PER_ROW)])
        self.totals = self.totals.mul_add(shrink, sums)
        return weights, shrink

    def _weights(self, scores: Simd) -> Simd:
        """Like `relative_weights`, with one fma for each score in place of a difference and a product.

        A huge maximum would not cancel against its rounded `shift`, so such a row is subtracted first.
        """
        shift = self.top * -self.factor
        # With `abs` here, the compiler would guard each exp2 against being folded, at an addition apiece.
        if (is_large := shift.simd_max(-shift) > GREATEST_SHIFT).any():
            scores -= (is_large & (self.top != -math.inf)).select(self.top, 0)[:, None]
            shift = is_large.select(0, shift)
        return scores.mul_add(self.factor, shift[:, None]).exp2(fast=True)

    def _last_keys(self) -> Simd:
        if self.job.problem.tiling.is_causal:
            return self.job.heads_and_positions(self.row)[1]
        return Simd[i32, WARP_ROWS].splat(self.job.length - 1)

    def _modified(self, scores: Simd, first_key: int) -> Simd:
        """A user's function could fault on the indices of a masked score, so that gets those of another."""
        heads, positions = self.job.heads_and_positions(self.row)
        keys = (Simd[i32, scores.shape[1]].iota() + first_key).simd_min(self._last_keys()[:, None])
        zeros = Simd[i32, scores.shape].splat(0)
        indices = zeros + positions.simd_max(0)[:, None], keys.simd_max(0), zeros + heads[:, None]
        flat = [x.reshape(-1) for x in (scores * self.job.problem.scale, *indices)]
        return apply_modify(self.job.problem.modify, *flat).reshape(scores.shape)

    def finish(self, sums: Simd) -> tuple[Simd, ws.View]:
        """Returns the warp's results, and where they go. A span's are left for `spans.py` to divide."""
        job, total = self.job, self.totals.reduce_sum(axis=1)
        corner, statistics = (job.span, job.batch, job.head, slice(self.row, None)), job.problem.statistics
        if statistics is None:
            sums = normalised(sums, total[:, None])
        else:
            self.top.store(statistics[0][corner])
            total.store(statistics[1][corner])
        return sums.cast(job.problem.out.dtype), job.problem.out[corner]
