"""The kernels of softmax and the norms: reduce each row to a few statistics, then normalise its elements.

A `RowOp` says what to compute. `run` picks one of three kernels by the width of the rows, and each of them
loads an element from DRAM only once:

- `_row_per_lane` for short rows whose width is not a multiple of 8.
- `_row_in_registers` for other rows that fit in the registers of a warp or a block.
- `_row_in_chunks` for longer rows, which several blocks share.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import warpsimd as ws
from warpsimd import Simd, View, i32
from warpsimd.kernels import lookback
from warpsimd.kernels.arrays import Array, DType, broadcast, compute_dtype, next_power_of_two
from warpsimd.kernels.movement import contiguous

# What a row, or a chunk of one, is reduced to, such as its maximum and its sum. Each is a scalar if a warp
# holds one row, and otherwise a vector in which every element has the value of its own row.
Stats = Sequence[Any]


class RowTiling(NamedTuple):
    """How rows are spread over registers. A warp holds `parts` tiles of `rows` x `columns`, side by side.

    If `warps` is above 1, a warp holds one tile, and the warps of a block lie side by side along one row.
    """

    rows: int
    columns: int
    parts: int = 1
    warps: int = 1

    @property
    def tile_shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def width(self) -> int:
        return self.columns * self.parts * self.warps


# These were tuned on an H100.
# The widths count 32-bit registers, so an f64 counts twice.
MAX_WIDTH_IN_REGISTERS, MAX_WIDTH_WITH_WEIGHTS = 32768, 24576
CHUNK_TILING = RowTiling(1, 1024, warps=4)
EXTRA_LAG_BY_ITEMSIZE = {2: 512, 4: 32, 8: 32}  # `_row_in_chunks` lags by a row plus this many chunks.
ROW_PER_LANE_WARPS = 4


def tiling_for(width: int, itemsize: int) -> RowTiling:
    """Rounds the width up to a power of two, or to three quarters of one, and chooses a tiling for that.

    This keeps the padding small, while one compiled kernel still serves many widths.
    """
    power = next_power_of_two(width)
    quarters = 3 if power >= 4 and 4 * width <= 3 * power else 4
    padded = power * quarters // 4
    # With a row for each lane, the width is the lanes' stride, and a multiple of 8 has many bank conflicts.
    if power * max(itemsize, 4) <= 256 and width % 8 != 0:
        return RowTiling(max(256 // power, 32), 1, parts=padded)
    if power <= 128:
        parts = 3 if quarters == 3 else 2
        columns, elements_per_load = padded // parts, min(16 // itemsize, 8)
        return RowTiling(max(32 * elements_per_load // columns, 8), columns, parts)
    if power == 256:
        return RowTiling(2, padded)
    if power <= 1024:
        return RowTiling(1, padded)
    if 16384 < width <= 20480:  # 20 warps are the most that let two blocks be resident on an SM.
        return RowTiling(1, 1024, warps=20)
    return RowTiling(1, 256 * quarters, warps=power // 1024)


class Fragment:
    """The elements that one warp holds in registers, converted to the dtype that they are computed in.

    `row` and `column` are the corner of the whole tiling in `x`. Elements beyond its edges are `padding`.
    """

    def __init__(self, tiling: RowTiling, x: View, row: int, column: int, padding: float) -> None:
        self.tiling, self.T = tiling, compute_dtype(x.dtype)
        self.is_widened = x.dtype != self.T
        first = column + (ws.warp_in_block() * tiling.columns if tiling.warps > 1 else 0)
        self.starts = [first + part * tiling.columns for part in range(tiling.parts)]
        self.row, self.width = row, x.shape[1]
        # The number of real elements of a row that `max` and `sum` cover.
        self.count = ws.i64(self.width - column).simd_min(tiling.width).cast(self.T)
        self.parts = self.load(x[row:], padding)

    def load(self, x: View, padding: float = 0) -> list[Simd]:
        """Loads this warp's columns from the first rows of `x`."""
        V, shape = Simd[x.dtype, self.tiling.rows * self.tiling.columns], self.tiling.tile_shape
        return [V.load(x[:, start:], padding, shape=shape).cast(self.T) for start in self.starts]

    def store(self, parts: list[Simd], out: View) -> None:
        for part, start in zip(parts, self.starts, strict=True):
            part.cast(out.dtype).store(out[self.row :, start:], shape=self.tiling.tile_shape)

    def _reduction_scope(self) -> dict[str, Any]:
        """Returns the keywords that make a reduction cover one row: part of a vector, a warp or the block."""
        return {"group": self.tiling.columns} if self.tiling.rows > 1 else {"block": self.tiling.warps > 1}

    def max(self) -> Any:
        """Returns the maximum of each row, as one of the `Stats`."""
        return functools.reduce(Simd.simd_max, self.parts).reduce_max(**self._reduction_scope())

    def sum(self, term: Callable[[Simd], Simd], skip_padding: bool = False) -> Any:
        """Returns the sum of `term(x)` over each row. Set `skip_padding` unless the padding's term is 0."""
        terms = [term(part) for part in self.parts]
        if skip_padding:
            columns = self.tiling.columns
            column = Simd[i32, len(terms[0])].iota() % columns
            in_bounds = [column < min(max(self.width - start, 0), columns) for start in self.starts]
            terms = [mask.select(x, 0) for mask, x in zip(in_bounds, terms, strict=True)]
        return functools.reduce(operator.add, terms).reduce_sum(**self._reduction_scope())


class RowOp(NamedTuple):
    """What the kernels of this file need to know of an operation."""

    padding: float  # This fills the part of a tile that is beyond the end of a row.
    reduce: Callable[[Fragment], Stats]
    merge: Callable[[Stats, Stats], Stats]  # This combines the statistics of two chunks of a row.
    identity: tuple[float, ...]  # These are the statistics of an empty chunk.
    normalize: Callable[[Simd, Stats, float], Simd]  # The last argument is the epsilon.


def _normalize_and_store(
    op: RowOp,
    fragment: Fragment,
    stats: Stats,
    epsilon: float,
    weight: View | None,
    bias: View | None,
    out: View,
) -> None:
    parts = [op.normalize(part, stats, epsilon) for part in fragment.parts]
    if weight is not None:
        parts = list(map(operator.mul, parts, fragment.load(weight)))
    if bias is not None:
        parts = list(map(operator.add, parts, fragment.load(bias)))
    fragment.store(parts, out)


@ws.kernel
def _row_in_registers(
    op: RowOp, tiling: RowTiling, x: View, epsilon: float, weight: View | None, bias: View | None, out: View
) -> None:
    fragment = Fragment(tiling, x, ws.block_id() * tiling.rows, 0, op.padding)
    _normalize_and_store(op, fragment, op.reduce(fragment), epsilon, weight, bias, out)


@ws.kernel
def _row_per_lane(
    op: RowOp, tiling: RowTiling, x: View, epsilon: float, weight: View | None, bias: View | None, out: View
) -> None:
    """Gives each lane whole rows, so that the reductions need no shuffles.

    Lanes that read their own rows from global memory would not coalesce, so the warp stages its rows in
    shared memory, on the way in and on the way out. `x` and `out` must be contiguous.
    """
    V, width = Simd[x.dtype, tiling.rows * tiling.parts], min(x.shape[1], tiling.parts)
    staging = ws.shared(x.dtype, (ws.warps_per_block(), V.LEN))[ws.warp_in_block()]
    count = tiling.rows * width
    start = ws.warp_id() * count
    staged_rows = staging[:count].reshape(tiling.rows, width)
    V.load(x.reshape(-1)[start:][:count]).store(staging)
    fragment = Fragment(tiling, staged_rows, 0, 0, op.padding)
    _normalize_and_store(op, fragment, op.reduce(fragment), epsilon, weight, bias, staged_rows)
    V.load(staging).store(out.reshape(-1)[start:][:count])


@ws.kernel
def _row_in_chunks(
    op: RowOp,
    tiling: RowTiling,
    x: View,
    epsilon: float,
    weight: View | None,
    bias: View | None,
    out: View,
    counter: View,
    slots: View,
) -> None:
    """Makes both passes over long rows in one launch. Block i reduces chunk i and normalises chunk i - lag.

    The lag is at least a row, so that every chunk of the earlier row has a block that has started, and it is
    short enough for the earlier chunk to be still in the L2 cache. The grid has `lag` more blocks than there
    are chunks. Each chunk publishes its statistics in a slot, except that the last chunk of a row publishes
    those of the whole row.
    """
    rows, chunks, _ = slots.shape
    block = lookback.dynamic_block_id(counter)
    lag = ws.num_blocks() - rows * chunks
    T, lane = compute_dtype(x.dtype), Simd[i32, 32].iota()
    if block < rows * chunks:
        row, chunk = divmod(block, chunks)
        stats = op.reduce(Fragment(tiling, x, row, chunk * tiling.width, op.padding))
        if ws.warp_in_block() == 0:
            if chunk == chunks - 1:
                stats = op.merge(_merge_chunks(op, slots[row], chunk, T), stats)
            lookback.publish(slots[row], chunk, stats)
    if block >= lag:
        row, chunk = divmod(max(block - lag, 0), chunks)  # The max gives the compiler a lower bound.
        fragment = Fragment(tiling, x, row, chunk * tiling.width, op.padding)
        in_lane_0 = lookback.wait_for(slots[row], lane + (chunks - 1), lane == 0, T, len(op.identity))
        _normalize_and_store(op, fragment, [value[0] for value in in_lane_0], epsilon, weight, bias, out)


def _merge_chunks(op: RowOp, slots: View, count: int, T: DType) -> Stats:
    """Waits for the first `count` chunks of a row, 32 at a time, and merges their statistics."""
    merged: Stats = tuple(Simd[T, 32].splat(value) for value in op.identity)
    for first in range(0, count, 32):
        chunk = Simd[i32, 32].iota() + first
        published = lookback.wait_for(slots, chunk, chunk < count, T, len(op.identity))
        merged = op.merge(
            merged, [(chunk < count).select(*pair) for pair in zip(published, op.identity, strict=True)]
        )
    return ws.reduce(op.merge, merged, op.identity)


def run(
    op: RowOp,
    x: Array,
    out: Array,
    epsilon: float = 0.0,
    weight: Array | None = None,
    bias: Array | None = None,
) -> None:
    """Applies `op` to each row of the matrix `x`. `out` is contiguous, and `weight` and `bias` are 1-D."""
    rows, width = x.shape
    most_registers = MAX_WIDTH_IN_REGISTERS if weight is None and bias is None else MAX_WIDTH_WITH_WEIGHTS
    is_chunked = width * max(x.itemsize // 4, 1) > most_registers
    tiling = CHUNK_TILING if is_chunked else tiling_for(width, x.itemsize)
    is_row_per_lane = tiling.columns == 1
    weight, bias = (y if y is None else broadcast(y, (tiling.rows, width)) for y in (weight, bias))
    operands = op, tiling, contiguous(x) if is_row_per_lane else x, epsilon, weight, bias, out

    if is_row_per_lane:
        _row_per_lane[ws.cdiv(rows, tiling.rows * ROW_PER_LANE_WARPS), ROW_PER_LANE_WARPS](*operands)
    elif not is_chunked:
        _row_in_registers[(rows, tiling.warps) if tiling.warps > 1 else ws.cdiv(rows, tiling.rows)](*operands)
    else:
        chunks = ws.cdiv(width, tiling.width)
        lag = min(chunks + EXTRA_LAG_BY_ITEMSIZE[x.itemsize], rows * chunks)
        counter, slots = lookback.allocate(x, (rows, chunks), compute_dtype(x.dtype), len(op.identity))
        _row_in_chunks[rows * chunks + lag, tiling.warps](*operands, counter, slots)
