"""The GPU's approximate instructions, with Hopper's bits.

Each cuts its operand to a position in a table of parabolas, evaluates one in fixed point, and truncates that
to a float. All of it works on the bits of f32 values, as i64, so CuPy can run it too, with no flushing.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from warpsimd.ir.dtypes import F32, F64, I16, I64, U32, Data
from warpsimd.ir.semantics.approximation_tables import TABLES

FRACTION_BITS, BIAS = 23, 127
FRACTIONS = 1 << FRACTION_BITS
SIGN, ONE, INFINITY, NAN = 0x80000000, 0x3F800000, 0x7F800000, 0x7FFFFFFF

OFFSET_BITS = 17  # These low bits of a position give the place within a segment, and the others the segment.
DROPPED_BITS = 19  # The hardware's squarer has no partial products below this bit.
UNUSED_BITS = DROPPED_BITS - OFFSET_BITS  # These low bits of an offset are in no product that is kept.
POINT = 38  # The parabolas of most functions have this many bits after the binary point.

TURNS_PER_RADIAN = 0xA2F983  # This is the significand of 1 / (2 * pi), whose exponent is -3.
# For each exponent of its operand, tanh has 2**n segments. It is its operand below these, and 1 above.
TANH_SEGMENT_BITS = {-8: 0, -7: 0, -6: 0, -5: 1, -4: 1, -3: 2, -2: 2, -1: 2, 0: 3, 1: 4, 2: 3}


def truncated_square(offset: Data) -> Data:
    """Returns what the hardware takes for `offset**2 >> DROPPED_BITS`."""
    short = (offset >> UNUSED_BITS).astype(I16)
    square = np.zeros_like(short)
    for bit in range(DROPPED_BITS // 2 + 1 - UNUSED_BITS, OFFSET_BITS - UNUSED_BITS):
        # The product of a bit with each lower one occurs twice, and that with itself once.
        products = (short % (1 << bit) + (1 << bit - 1)) >> (DROPPED_BITS - 2 * UNUSED_BITS - 1 - bit)
        square = square + np.where(short & (1 << bit) != 0, products, 0)
    return square


@cache
def truncated_squares() -> Data:
    alike = 1 << UNUSED_BITS  # This many neighbouring offsets have the same square.
    return truncated_square(np.arange(0, 1 << OFFSET_BITS, alike)).astype(I64).repeat(alike)


class Parabolas(NamedTuple):
    constants: Data
    slopes: Data
    curvatures: Data
    squares: Data

    def __call__(self, position: Data) -> Data:
        segment, offset = position >> OFFSET_BITS, position % (1 << OFFSET_BITS)
        rise = self.slopes[segment] * offset + self.curvatures[segment] * self.squares[offset]
        return self.constants[segment] + rise


@cache
def parabolas_of(table: str) -> Parabolas:
    constants, slopes, curvatures = np.array(TABLES[table], I64).T.copy()
    return Parabolas(constants, slopes, curvatures, truncated_squares())


class Operand(NamedTuple):
    bits: Data
    sign: Data  # This is SIGN or 0.
    exponent: Data
    fraction: Data
    is_nan: Data

    @classmethod
    def of(cls, bits: Data) -> "Operand":
        magnitude = bits % SIGN
        exponent = (magnitude >> FRACTION_BITS) - BIAS
        return cls(bits, bits - magnitude, exponent, magnitude % FRACTIONS, magnitude > INFINITY)


Place = tuple[Data, Data | int]  # These are a position in the table, and the exponent of its parabola's unit.


def _truncated(fixed: Data, exponent: Data | int) -> Data:
    """Returns the bits of `fixed * 2**exponent`, rounded down. A subnormal becomes 0."""
    # An f64 holds the number exactly. Its fraction is then cut, and its exponent gets the bias of an f32.
    bits = (fixed.astype(F64).view(I64) >> (52 - FRACTION_BITS)) + (exponent + BIAS - 1023) * FRACTIONS
    return _in_range(bits)


def _truncated_from(top: int, fixed: Data, exponent: Data | int) -> Data:
    """A quicker `_truncated`, for a result in range and a `fixed` whose highest set bit is number `top`."""
    # That bit lands in the exponent's field, to which it adds 1.
    return (fixed >> (top - FRACTION_BITS)) + (exponent + top + BIAS - 1) * FRACTIONS


def _in_range(bits: Data) -> Data:
    return np.where(bits < FRACTIONS, 0, np.minimum(bits, INFINITY))


def _exp2_place(x: Operand) -> Place:
    # The operand becomes a fixed-point number. From 2**8 on, every result is 0 or infinite.
    fixed = ((x.fraction + FRACTIONS) << 8) >> (8 - np.clip(x.exponent, -24, 8))
    # A fixed-point number is negated by inverting its bits, unless it is whole.
    fixed = np.where(x.sign != 0, -fixed - (fixed % FRACTIONS != 0), fixed)
    return fixed % FRACTIONS, (fixed >> FRACTION_BITS) - POINT


def _exp2(x: Operand, fixed: Data, exponent: Data | int) -> Data:
    return _in_range(_truncated_from(POINT, fixed, np.clip(exponent, -BIAS - POINT, BIAS + 1 - POINT)))


def _log2(x: Operand, fixed: Data, exponent: Data | int) -> Data:
    total = (x.exponent << POINT) + fixed * (x.bits != ONE)
    is_negative = total < 0
    magnitude = np.where(is_negative, ~total, total) & ~3  # The hardware drops the last two bits.
    result = _truncated(magnitude, exponent) + is_negative * SIGN
    result = np.where(x.sign != 0, NAN, np.where(x.bits == INFINITY, INFINITY, result))
    return np.where(x.exponent == -BIAS, SIGN + INFINITY, result)


def _rsqrt_place(x: Operand) -> Place:
    """The table spans operands from 1 to 4, and has two more bits after the binary point."""
    return x.exponent % 2 * FRACTIONS + x.fraction, -(x.exponent >> 1) - POINT - 2


def _rsqrt(x: Operand, fixed: Data, exponent: Data | int) -> Data:
    # For a power of four, the parabola falls just short of the exact result.
    result = _truncated_from(POINT + 1, fixed, exponent) + (x.bits % (2 * FRACTIONS) == FRACTIONS)
    result = np.where(x.bits < INFINITY, result, np.where(x.bits == INFINITY, 0, NAN))
    return np.where(x.exponent == -BIAS, x.sign + INFINITY, result)


def _tanh_place(x: Operand) -> Place:
    position, first = np.zeros_like(x.bits), 0
    for exponent, bits in TANH_SEGMENT_BITS.items():
        own = first + (x.fraction >> (FRACTION_BITS - OFFSET_BITS - bits))
        position = np.where(x.exponent == exponent, own, position)
        first += 1 << (OFFSET_BITS + bits)
    return position, np.minimum(x.exponent, -1) - POINT


def _tanh(x: Operand, fixed: Data, exponent: Data | int) -> Data:
    magnitude = np.where(x.exponent > max(TANH_SEGMENT_BITS), ONE, _truncated(fixed, exponent))
    return np.where(x.exponent < min(TANH_SEGMENT_BITS), x.bits, x.sign + magnitude)


def _quarter_turns(x: Operand, added: int) -> Data:
    """Returns the angle's magnitude in fixed point. It goes through an f32 product that is rounded down."""
    product = (x.fraction + FRACTIONS) * TURNS_PER_RADIAN
    dropped = FRACTION_BITS + (product >> (2 * FRACTION_BITS + 1))
    rounded = product >> dropped << dropped
    # From an exponent of 26 on, the angle is a whole number of turns.
    return ((rounded << 2) >> np.clip(26 - x.exponent, 0, 63)) + added * FRACTIONS


def _sine_place(added: int, x: Operand) -> Place:
    """The table spans a quarter of a turn, and every second quarter runs through it backwards."""
    angle = _quarter_turns(x, added)
    return np.where(angle & FRACTIONS != 0, ~angle, angle) % FRACTIONS, -POINT


def _sine(added: int, x: Operand, fixed: Data, exponent: Data | int) -> Data:
    half_turns = _quarter_turns(x, added) >> (FRACTION_BITS + 1)
    sign = (half_turns % 2 * SIGN) ^ (0 if added else x.sign)  # The cosine ignores its operand's sign.
    return np.where(x.exponent > BIAS, NAN, sign + _truncated(fixed, exponent))


class Instruction(NamedTuple):
    table: str
    place: Callable[[Operand], Place]
    finish: Callable[[Operand, Data, Data | int], Data]

    def __call__(self, bits: Data, parabolas: Parabolas) -> Data:
        position, exponent = self.place(x := Operand.of(bits))
        return np.where(x.is_nan, NAN, self.finish(x, parabolas(position), exponent))


INSTRUCTIONS = {
    "exp2": Instruction("exp2", _exp2_place, _exp2),
    "log2": Instruction("log2", lambda x: (x.fraction, -POINT), _log2),
    "rsqrt": Instruction("rsqrt", _rsqrt_place, _rsqrt),
    "tanh": Instruction("tanh", _tanh_place, _tanh),
    "sin": Instruction("sin", partial(_sine_place, 0), partial(_sine, 0)),
    "cos": Instruction("sin", partial(_sine_place, 1), partial(_sine, 1)),  # It is a quarter turn ahead.
}


def approximate(x: Data, *, function: str) -> Data:
    instruction = INSTRUCTIONS[function]
    return instruction(x.view(U32).astype(I64), parabolas_of(instruction.table)).astype(U32).view(F32)
