"""Cuts attention into jobs. A job is a tile of one head's queries, and a span of the keys that they see."""

from collections.abc import Callable
from typing import Any, NamedTuple, SupportsInt

import warpsimd as ws
from warpsimd import Simd, View, i32, u32
from warpsimd.kernels.rings import Tile
from warpsimd.kernels.tensor_core_shapes import MMA_DEPTH, WARP_ROWS

SMALL_HEAD, LARGE_HEAD = 64, 128  # These are the greatest sizes whose rows take one panel, and two.
MAX_COUNT = 2**30  # No length, and no count of heads or of jobs, is larger.

Modify = Callable[..., Any] | None


class Tiling(NamedTuple):
    """What a kernel is compiled for."""

    rows: int  # A job has this many queries.
    keys: int  # A step takes this many keys.
    size: int
    is_causal: bool = False
    is_packed: bool = False  # The rows hold the queries of all the heads that share their keys.


class Problem(NamedTuple):
    """The arguments of a kernel. `q`, `k` and `v` are [batch, head, row, size]."""

    tiling: Tiling
    q: View
    k: View
    v: View
    out: View  # It has an axis for the spans before those of `q`.
    statistics: View | None  # If the keys are cut, each row of `out` has its maximum and its sum here.
    lengths: View | None
    queries: int  # in one head
    section: int  # The keys and values of this many heads fit the L2 cache together.
    scale: float
    factor: float  # It turns a difference of two scores into a power of two.
    modify: Modify

    def tiles(self, is_copied_by_lanes: bool) -> list[Tile]:
        """Returns the tiles of the queries, keys and values. Zeros fill up a last `MMA_DEPTH` of terms."""
        T, tiling = self.q.dtype, self.tiling
        depth = ws.cdiv(tiling.size, MMA_DEPTH) * MMA_DEPTH
        shapes = (tiling.rows, depth), (tiling.keys, depth), (tiling.keys, tiling.size)
        return [Tile(T, *shape, is_padded=is_copied_by_lanes) for shape in shapes]

    def count_jobs(self) -> u32:
        spans, batches, heads, rows = [u32(size) for size in self.out.shape[:-1]]
        return spans * batches * heads * ws.cdiv(rows, self.tiling.rows)


def bounded(count: SupportsInt) -> int:
    """Changes nothing, but gives the compiler the bounds with which it can work in 32 bits."""
    return min(max(int(count), 0), MAX_COUNT)


class Job(NamedTuple):
    problem: Problem
    span: int
    batch: int
    head: int
    key_head: int
    row: int  # the first of its rows
    length: int  # the batch's number of keys
    first_step: int
    steps: int

    def first_key(self, step: int) -> int:
        return bounded((self.first_step + step) * self.problem.tiling.keys)

    def queries(self) -> View:
        return self.problem.q[self.batch, self.head, self.row :]

    def keys(self, step: int) -> View:
        """The keys past the length may hold anything, since their scores are replaced."""
        return self._from_step(self.problem.k, step, is_clipped=self.problem.modify is not None)

    def values(self, step: int) -> View:
        """The values past the length must load as zeros, since a weight of 0 would not hide a NaN."""
        return self._from_step(self.problem.v, step, is_clipped=True)

    def _from_step(self, x: View, step: int, is_clipped: bool) -> View:
        end = self.length if is_clipped and self.problem.lengths is not None else None
        return x[self.batch, self.key_head, self.first_key(step) : end]

    def _first_position(self) -> int:
        """Returns the position of a head's first query among the keys."""
        return self.length - bounded(self.problem.queries) if self.problem.tiling.is_causal else 0

    def heads_and_positions(self, first_row: int) -> tuple[Simd, Simd]:
        """Returns the head and the position of each of a warp's rows. Rows of padding repeat the last."""
        rows, queries = u32(self.problem.q.shape[2]), u32(self.problem.queries)
        head, query = (
            Simd[u32, WARP_ROWS].splat(self.head),
            (Simd[u32, WARP_ROWS].iota() + first_row).simd_min(rows - 1),
        )
        if self.problem.tiling.is_packed:
            head, query = head * (rows // queries) + query // queries, query % queries
        return head.cast(i32), query.cast(i32) + self._first_position()

    def keys_seen_by_all(self, first_row: int) -> int:
        """Counts the keys that need no mask for any row from this one on."""
        if not self.problem.tiling.is_causal:
            return self.length
        return min(
            self._first_position() + (0 if self.problem.tiling.is_packed else first_row) + 1, self.length
        )


def find_job(problem: Problem, index: u32) -> Job:
    """Returns the job that has a number below `problem.count_jobs()`."""
    tiling, section, is_cut = problem.tiling, u32(problem.section), problem.statistics is not None
    spans, batches, heads, rows = [u32(size) for size in problem.out.shape[:-1]]
    tiles = ws.cdiv(rows, tiling.rows)
    span, index = divmod(index, batches * heads * tiles) if is_cut else (u32(0), index)
    # Within a section of heads, the last queries come first, since with a causal mask they take longest.
    sections_before, index = divmod(index, section * tiles)
    first_head = sections_before * section
    tiles_after, head = divmod(index, section.simd_min(batches * heads - first_head))
    batch, head = divmod(first_head + head, heads)
    row, key_head = (tiles - 1 - tiles_after) * tiling.rows, head // (heads // u32(problem.k.shape[1]))

    length = problem.k.shape[2]
    if problem.lengths is not None:
        given = problem.lengths[batch]
        # In 64 signed bits, the upper half of u64 would be negative, and be clamped to 0.
        given = int(given.simd_min(2**63 - 1) if problem.lengths.dtype is ws.u64 else given)
        assert 0 <= given <= length, f"a length is {given}, but there are {length} keys"
        length = min(given, length)
    seen = length = bounded(length)
    if tiling.is_causal and not tiling.is_packed:
        seen -= min(bounded(problem.queries - bounded(row) - tiling.rows), length)
    first_step, steps = 0, ws.cdiv(max(seen, 0), tiling.keys)
    if is_cut:
        steps_per_span = bounded(ws.cdiv(u32(ws.cdiv(length, tiling.keys)), spans))
        first_step = bounded(span * steps_per_span)
        steps = min(steps - first_step, steps_per_span)
    # A job with no keys takes one step, in which all are masked.
    place = bounded(span), bounded(batch), bounded(head), bounded(key_head), bounded(row)
    return Job(problem, *place, length, first_step, max(steps, 1))
