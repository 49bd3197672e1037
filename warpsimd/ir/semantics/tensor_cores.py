"""What the tensor cores of an H100 compute, in NumPy, and where their instructions keep each element."""

from typing import Any, NamedTuple

import numpy as np

from warpsimd.ir.definitions import Attrs, Operands
from warpsimd.ir.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, F64, FP8, I16, I64, U16, U32, Data, DType
from warpsimd.ir.hardware import (
    MMA_DEPTH,
    MMA_DEPTH_FP8,
    MMA_ROWS,
    PANEL_BYTES,
    WARP_SIZE,
    WARPGROUP,
    WIDEST_ACCESS,
)
from warpsimd.ir.math.constants import exponent_bias, fraction_bits
from warpsimd.ir.semantics.memory import Memory
from warpsimd.ir.semantics.rounding import fma
from warpsimd.ir.semantics.tiles import active_rows, swizzled, tile_offsets
from warpsimd.ir.semantics.values import Fault


class Step(NamedTuple):
    """How one instruction adds products to an accumulator."""

    depth: int  # It takes this many products along k.
    term_bits: int  # Each term keeps this many bits below the leading bit of the largest term,
    sum_bits: int  # and the sum this many below its own.


STEP_OF_HALVES, STEP_OF_FP8 = Step(MMA_DEPTH, 25, 23), Step(MMA_DEPTH_FP8, 13, 13)
LEAST_EXPONENT = -133  # The terms are never aligned to a lower exponent than this.
DIFFERENT_TILES = "the four warps of a warpgroup must give wgmma the same tiles"

_Gaps = tuple[int | None, int | None]  # the panel gaps of `a` and `b`
_LEAST_NORMAL_EXPONENT = {F16: -14, BF16: -126, F32: -126, F8E4M3: -6, F8E5M2: -14}
_GROUP, _IN_GROUP = np.divmod(np.arange(WARP_SIZE), 4)  # PTX's groupID and threadID_in_group of each lane


def step_of(dtype: DType) -> Step:
    return STEP_OF_FP8 if dtype in FP8 else STEP_OF_HALVES


def factor_dtype(name: str, attrs: Attrs) -> DType:
    """Returns the type of the factor "a" or "b". Only the two formats of fp8 can be mixed."""
    return attrs["b_dtype" if name == "b" else "dtype"]


def exponents(x: Data, dtype: DType) -> Data:
    """Returns the exponents of these f64 in `dtype`, but a very low one for a zero, which never leads."""
    stored = (np.abs(x).view(I64) >> fraction_bits(F64)) - exponent_bias(F64)
    return np.where(x == 0, -1000, np.clip(stored, _LEAST_NORMAL_EXPONENT[dtype], 128)).astype(I16)


def scale_for(top: Data, step: Step) -> Data:
    """Returns the power of two that makes a term's kept bits whole, if the largest exponent is `top`."""
    exponent = step.term_bits - np.maximum(top, LEAST_EXPONENT).astype(I64)
    return ((exponent + exponent_bias(F64)) << fraction_bits(F64)).view(F64)


def rounded_sum(total: Data, step: Step) -> Data:
    """Rounds an f64 toward zero, to an f32 with the bits that a sum keeps."""
    nearest = total.astype(F32)
    is_rounded_up = (np.abs(nearest) > np.abs(total)) & (np.abs(total) < 2.0**128)
    dropped = fraction_bits(F32) - step.sum_bits
    bits = (nearest.view(U32) - is_rounded_up) >> dropped << dropped
    return bits.view(F32) + 0.0  # Adding 0 turns -0.0 into 0.0.


def multiply_add(a: Data, b: Data, c: Data) -> Data:
    """Returns a @ b + c with the bits of one instruction, for a [warps, m, k] and b [warps, k, n].

    The exact products and c are truncated at one bit position, added exactly, and rounded toward zero. In f64
    it is instead a chain of fused multiply-adds, of any length.
    """
    if a.dtype == F64:
        for k in range(a.shape[2]):
            c = fma(*np.broadcast_arrays(a[:, :, k, None], b[:, None, k], c))
        return c
    step, a_dtype, b_dtype, c = step_of(a.dtype), a.dtype, b.dtype, c.astype(F64)
    a, b = a.astype(F64).swapaxes(1, 2)[..., None], b.astype(F64)[:, :, None]
    scale = scale_for(
        np.maximum((exponents(a, a_dtype) + exponents(b, b_dtype)).max(1), exponents(c, F32)), step
    )
    terms = a * b
    terms *= scale[:, None]
    return rounded_sum((np.trunc(terms, out=terms).sum(1) + np.trunc(c * scale)) / scale, step)


def _for_all_warps(active: Data, rows: Data) -> Data:
    """Undoes `active_rows`: the warps that took no part get rows of zeros."""
    whole = np.zeros((len(active), *rows.shape[1:]), rows.dtype)
    whole[active] = rows
    return whole


def tile_positions(data: Operands, **attrs: Any) -> tuple[Data, dict[str, Data]]:
    """Returns the warps that take part in an `mma`, and where each finds the elements of its tiles, by name.

    A warp takes m rows of `a`, starting at row `m * warp_in_group`. An operand with no strides is a value.
    """
    (m, n, k), positions = attrs["shape"], {}
    for name, shape in ("a", (m, k)), ("b", (k, n)):
        if strides := attrs[f"{name}_strides"]:
            start = getattr(data, f"{name}_offset") + getattr(data, name).as_type(attrs["dtype"]).origin
            first_row = data.warp_in_group * (m if name == "a" else 0)
            _, (start,) = active_rows(data.enabled, start + first_row * strides[0])
            positions[name] = start[:, :, None] + tile_offsets(shape, strides)
    return data.enabled[:, 0], positions


def mma(data: Operands, **attrs: Any) -> Data:
    (m, n, k), (active, positions) = attrs["shape"], tile_positions(data, **attrs)

    def matrices(name: str, rows: int, columns: int) -> Any:
        if name not in positions:
            return np.broadcast_to(getattr(data, name), (len(active), rows * columns))[active].reshape(
                -1, rows, columns
            )
        tile = getattr(data, name).as_type(factor_dtype(name, attrs))
        return tile.read(tile.checked(positions[name]))

    a, b = matrices("a", m, k), matrices("b", k, n)
    total = np.broadcast_to(data.accumulator, (len(active), m * n))[active].reshape(-1, m, n)
    depth = step_of(a.dtype).depth
    for first in range(0, k, depth):
        total = multiply_add(a[:, :, first : first + depth], b[:, first : first + depth], total)
    return _for_all_warps(active, total.reshape(-1, m * n))


def same_accumulator(enabled: Data, *accumulator: Data, **_: int) -> tuple[Data, ...]:
    """On the CPU a product ends as soon as it starts, so fences and waits only hand the accumulator on."""
    return accumulator


def _leaders(enabled: Data, warp_in_group: Data) -> Data:
    """Returns, for each warp of the batch, the row of the first warp in its warpgroup."""
    return np.arange(len(enabled)) - warp_in_group[:, 0]


def warpgroup_is_incomplete(enabled: Data, warp_in_group: Data, *tile_offsets: Data) -> Data:
    """Returns the warps that must wait, because some warp of their warpgroup has not arrived."""
    leaders = _leaders(enabled, warp_in_group)
    return enabled & (np.bincount(leaders, enabled[:, 0])[leaders, None] < WARPGROUP)


def meet_warpgroup(enabled: Data, warp_in_group: Data, *tile_offsets: Data) -> None:
    for offset in (np.broadcast_to(x, enabled.shape) for x in tile_offsets):
        for row in np.flatnonzero(enabled & (offset != offset[_leaders(enabled, warp_in_group)]))[:1]:
            raise Fault(DIFFERENT_TILES, row)


# The instructions work on fragments. Across a warp, a register of two halves holds an 8x8 matrix, of which
# lane 4g + t has columns 2t and 2t + 1 of row g.


def _matrices(registers: list[Data], dtype: DType) -> list[Data]:
    """Returns the 8x8 matrix that each register holds."""
    by_lane = (np.ascontiguousarray(np.broadcast_to(x, (len(x), WARP_SIZE))) for x in registers)
    return [x.view(dtype).reshape(-1, 8, 8) for x in by_lane]


def _accumulator_coordinates(registers: int) -> tuple[Data, Data]:
    """Returns the row and the column of the element that each lane holds in each register."""
    register = np.arange(registers)[:, None]
    return _GROUP + 8 * (register // 2 % 2), 8 * (register // 4) + 2 * _IN_GROUP + register % 2


def _accumulate(active: Data, a: Data, b: Data, accumulator: list[Data]) -> tuple[Data, ...]:
    """Adds a @ b to an accumulator that is given as registers, and returns its new registers."""
    rows, columns = _accumulator_coordinates(len(accumulator))
    total = np.empty((len(a), MMA_ROWS, b.shape[2]), accumulator[0].dtype)
    total[:, rows, columns] = np.stack([np.broadcast_to(x, (len(x), WARP_SIZE)) for x in accumulator], 1)
    return tuple(_for_all_warps(active, multiply_add(a, b, total)[:, rows, columns]).swapaxes(0, 1))


def load_matrices(
    enabled: Data, memory: Memory, offset: Data, *, count: int, transposed: bool
) -> tuple[Data, ...]:
    """This is ldmatrix, in which lanes 8j to 8j + 7 give the offsets of the rows of matrix j."""
    halves, row_length = memory.as_type(U16), WIDEST_ACCESS // U16.itemsize
    active, (starts,) = active_rows(enabled, offset + halves.origin)
    rows = halves.read(halves.checked(starts[:, : 8 * count], row_length)[..., None] + np.arange(row_length))
    matrices = rows.reshape(-1, count, 8, 8)
    if transposed:
        matrices = matrices.swapaxes(2, 3)
    words = np.ascontiguousarray(matrices).view(U32).reshape(-1, count, WARP_SIZE)
    return tuple(_for_all_warps(active, words).swapaxes(0, 1))


def mma_step(enabled: Data, *registers: Data, dtype: DType) -> tuple[Data, ...]:
    """This is mma.sync.m16n8k16, which takes four registers of a, two of b, and four of the accumulator."""
    active, rows = active_rows(enabled, *registers)
    (a0, a1, a2, a3, b0, b1), accumulator = _matrices(rows[:6], dtype), rows[6:]
    return _accumulate(active, np.block([[a0, a2], [a1, a3]]), np.block([b0, b1]).swapaxes(1, 2), accumulator)


def mma_step_f64(enabled: Data, *registers: Data) -> tuple[Data, ...]:
    """This is mma.sync.m16n8k8 on f64. Of a factor's register, lane 4g + t has column t of row g."""
    active, rows = active_rows(enabled, *registers)
    a0, a1, a2, a3, b0, b1 = (np.broadcast_to(x, (len(x), WARP_SIZE)).reshape(-1, 8, 4) for x in rows[:6])
    return _accumulate(active, np.block([[a0, a2], [a1, a3]]), np.block([b0, b1]).swapaxes(1, 2), rows[6:])


def _read_by_descriptor(
    enabled: Data, memory: Memory, offset: Data, m_or_n: Data, dtype: DType, panel_gap: int | None
) -> Data:
    """Returns one step along k of some rows of `a`, or columns of `b`, from a swizzled tile.

    An operand with no panel gap is K-major. Otherwise it is M- or N-major, with its panels that far apart.
    """
    tile, panel_width = memory.as_type(dtype), PANEL_BYTES // dtype.itemsize
    _, (origin, offset, m_or_n) = active_rows(enabled, tile.origin, offset, m_or_n)
    m_or_n, k = m_or_n[..., None], np.arange(step_of(dtype).depth)
    if panel_gap is None:
        within = m_or_n * panel_width + k
    else:
        within = m_or_n // panel_width * panel_gap + k * panel_width + m_or_n % panel_width
    return tile.read(tile.checked(origin[..., None] + swizzled(offset[..., None] + within, dtype)))


def _add_wgmma_step(a: Data, data: Operands, dtype: DType, b_gap: int | None) -> tuple[Data, ...]:
    active, accumulator = active_rows(data.enabled, *data.accumulator)
    columns = np.arange(2 * len(accumulator))[None]
    b = _read_by_descriptor(data.enabled, data.b, data.b_offset, columns, dtype, b_gap)
    return _accumulate(active, a, b.swapaxes(1, 2), accumulator)


def wgmma_step(
    data: Operands, *, dtype: DType, b_dtype: DType, panel_gaps: _Gaps, overwrites: bool
) -> tuple[Data, ...]:
    """This is wgmma.m64nNk16, or k32 for fp8, with both factors in swizzled tiles."""
    rows = data.warp_in_group * MMA_ROWS + np.arange(MMA_ROWS)
    a = _read_by_descriptor(data.enabled, data.a, data.a_offset, rows, dtype, panel_gaps[0])
    return _add_wgmma_step(a, data, b_dtype, panel_gaps[1])


def wgmma_step_of_value(
    data: Operands, *, dtype: DType, b_dtype: DType, panel_gaps: _Gaps, overwrites: bool
) -> tuple[Data, ...]:
    """This is wgmma.m64nNk16, with `a` in four registers, as mma.sync takes it."""
    a0, a1, a2, a3 = _matrices(active_rows(data.enabled, data.a0, data.a1, data.a2, data.a3)[1], dtype)
    return _add_wgmma_step(np.block([[a0, a2], [a1, a3]]), data, b_dtype, panel_gaps[1])
