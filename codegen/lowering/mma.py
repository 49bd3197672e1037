"""Lowers matrix products to the instructions of the tensor cores.

The rules take the lowered operands of an `mma` by name, with the accumulator as registers in the layout
`Layout.fragments`, and return the accumulator's new registers.
"""

from collections.abc import Sequence
from itertools import chain

from warpsimd.codegen.lowering.addresses import in_panels, is_tile, panel_gap
from warpsimd.codegen.lowering.lanes import Lanes, Registers
from warpsimd.ir.definitions import Operands
from warpsimd.ir.dtypes import F64, I64
from warpsimd.ir.function import Op
from warpsimd.ir.hardware import MMA_DEPTH, MMA_DEPTH_F64, MMA_ROWS, PANEL_BYTES, WARP_SIZE
from warpsimd.ir.nodes import ALWAYS, Constant, Value
from warpsimd.ir.packing import Packing

_HALF_BYTES = 2
_PANEL_WIDTH = PANEL_BYTES // _HALF_BYTES  # in elements


def _load_matrices(
    lanes: Lanes,
    buffer: Value,
    start: Value,
    strides: tuple[int, int],
    corner: tuple[int, int],
    is_a: bool,
    count: int = 4,
) -> tuple[Value, ...]:
    """Loads `count` 8x8 matrices of an operand with one ldmatrix, and returns their registers.

    `strides` and `corner` are along m or n, then along k. In the order that mma.sync wants, the second matrix
    of `a` is further along m, and that of `b` is further along k. The last two are along the other axis.
    """
    emit, is_transposed = lanes.emit, strides[1] != 1
    first_stride, second_stride = strides if is_a else strides[::-1]
    # Each lane gives a row's address. Bits 0 to 2 of its number pick the row, and bits 3 and 4 the matrix.
    row = emit("mul", emit("and", lanes.lane, 7), max(strides))
    along_first = emit("mul", emit("and", lanes.lane, 8), first_stride)
    along_second = emit("mul", emit("and", emit("shr", lanes.lane, 1), 8), second_stride)
    of_lane = emit("add", emit("add", row, along_first), along_second if count == 4 else 0)
    of_corner = corner[0] * strides[0] + corner[1] * strides[1]
    offset = emit("add", emit("add", start, lanes.cast(of_lane, I64)), of_corner)
    return lanes.builder.emit_all(
        "load_matrices", ALWAYS, buffer, offset, count=count, transposed=is_transposed
    )


def packed(lanes: Lanes, halves: Registers) -> Registers:
    return Packing(lanes.builder.emit, halves[0].type.dtype, 2).pack(halves)


def _left_fragments(lanes: Lanes, op: Op, operands: Operands, k: int) -> list[Sequence[Value]]:
    """Returns four registers for every 16 rows of `a`, from column k on."""
    (m, _, depth), strides = op.attrs["shape"], op.attrs["a_strides"]
    if not strides:
        firsts = ((row * depth + k * MMA_ROWS) // WARP_SIZE for row in range(0, m, MMA_ROWS))
        return [packed(lanes, operands.a[first : first + 8]) for first in firsts]
    start = lanes.emit("add", operands.a_offset, lanes.emit("mul", operands.warp_in_group, m * strides[0]))
    return [
        _load_matrices(lanes, operands.a, start, strides, (row, k), is_a=True)
        for row in range(0, m, MMA_ROWS)
    ]


def _right_fragments(lanes: Lanes, op: Op, operands: Operands, k: int) -> Registers:
    """Returns two registers for every 8 columns of `b`, from row k on."""
    (_, n, _), strides = op.attrs["shape"], op.attrs["b_strides"]
    if not strides:
        return packed(lanes, operands.b[k * n // WARP_SIZE : (k + MMA_DEPTH) * n // WARP_SIZE])
    registers: Registers = []
    for column in range(0, n, 16):
        count = 4 if n - column >= 16 else 2
        registers += _load_matrices(
            lanes, operands.b, operands.b_offset, strides[::-1], (column, k), is_a=False, count=count
        )
    return registers


def by_one_warp(lanes: Lanes, op: Op, operands: Operands) -> Registers:
    """Issues mma.sync for each 16x8 part of the result. The fragments of a tile are loaded with ldmatrix."""
    (_, n, depth), accumulator = op.attrs["shape"], list(operands.accumulator)
    for k in range(0, depth, MMA_DEPTH):
        a_fragments, b_registers = (
            _left_fragments(lanes, op, operands, k),
            _right_fragments(lanes, op, operands, k),
        )
        for first in range(0, len(accumulator), 4):
            down, across = divmod(first // 4, n // 8)
            a, b, part = a_fragments[down], b_registers[2 * across : 2 * across + 2], slice(first, first + 4)
            accumulator[part] = lanes.builder.emit_all(
                "mma_step", ALWAYS, *a, *b, *accumulator[part], dtype=op.attrs["dtype"]
            )
    return accumulator


def in_f64(lanes: Lanes, op: Op, operands: Operands) -> Registers:
    """Like `by_one_warp`, with plain loads, since ldmatrix moves only 16-bit elements."""
    (m, n, depth), accumulator, emit = op.attrs["shape"], list(operands.accumulator), lanes.emit
    outer_of_lane, k_of_lane = emit("shr", lanes.lane, 2), emit("and", lanes.lane, 3)

    def load(buffer: Value, start: Value, strides: tuple[int, int], outer: int, k: int) -> Value:
        """Loads the register whose corner is `outer` along m or n, and `k` along k."""
        of_lane = emit("add", emit("mul", outer_of_lane, strides[0]), emit("mul", k_of_lane, strides[1]))
        offset = emit(
            "add", emit("add", start, lanes.cast(of_lane, I64)), outer * strides[0] + k * strides[1]
        )
        return lanes.builder.emit("gather", ALWAYS, buffer, offset, Constant.scalar(0, F64))

    left = operands.a, operands.a_offset, op.attrs["a_strides"]
    right = operands.b, operands.b_offset, op.attrs["b_strides"][::-1]
    for k in range(0, depth, MMA_DEPTH_F64):
        b_fragments = [[load(*right, column, k + j) for j in (0, 4)] for column in range(0, n, 8)]
        for row in range(0, m, MMA_ROWS):
            a = [load(*left, row + i, k + j) for j in (0, 4) for i in (0, 8)]
            for across, b in enumerate(b_fragments):
                first = row * n // WARP_SIZE + 4 * across
                part = slice(first, first + 4)
                accumulator[part] = lanes.builder.emit_all("mma_step_f64", ALWAYS, *a, *b, *accumulator[part])
    return accumulator


def _descriptors(
    lanes: Lanes, buffer: Value, offset: Value, is_k_major: bool, depth: int
) -> tuple[list[Sequence[Value]], int | None]:
    """Returns a tile's buffer and offset for every 16 steps along k, and its panel gap if not K-major."""
    assert is_tile(buffer)
    start, gap = in_panels(lanes, buffer, _HALF_BYTES, offset), panel_gap(buffer, _HALF_BYTES)
    distances = [
        k // _PANEL_WIDTH * gap + k % _PANEL_WIDTH if is_k_major else k * _PANEL_WIDTH
        for k in range(0, depth, MMA_DEPTH)
    ]
    return [(buffer, lanes.emit("add", start, x)) for x in distances], None if is_k_major else gap


def by_warpgroup(lanes: Lanes, op: Op, operands: Operands) -> Registers:
    """Issues one wgmma for every 16 steps along k. It reads tiles straight from shared memory."""
    emit_all, (_, _, depth), a_strides = lanes.builder.emit_all, op.attrs["shape"], op.attrs["a_strides"]
    rights, b_gap = _descriptors(lanes, operands.b, operands.b_offset, op.attrs["b_strides"][0] == 1, depth)
    if a_strides:
        lefts, a_gap = _descriptors(lanes, operands.a, operands.a_offset, a_strides[1] == 1, depth)
        name, last = "wgmma_step", [operands.warp_in_group]
    else:
        lefts, a_gap = [_left_fragments(lanes, op, operands, k)[0] for k in range(0, depth, MMA_DEPTH)], None
        name, last = "wgmma_step_of_value", []
        emit_all("materialise", ALWAYS, *chain(*lefts))  # The fence must come after they are written.
    # The first instruction can ignore an accumulator of zeros, which then need not be written.
    overwrites = isinstance(op.accumulator, Constant) and not op.accumulator.data.any()
    accumulator = emit_all("wgmma_start", ALWAYS, *(() if overwrites else operands.accumulator))
    attrs = {"dtype": op.attrs["dtype"], "panel_gaps": (a_gap, b_gap)}
    for a, b in zip(lefts, rights, strict=True):
        before = operands.accumulator if overwrites else accumulator
        accumulator = emit_all(name, ALWAYS, *a, *b, *last, *before, **attrs, overwrites=overwrites)
        overwrites = False
    lanes.order("wgmma.commit_group.sync.aligned")
    return list(accumulator)
