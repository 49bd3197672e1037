"""Converts small bit fields to f32 with no conversion instruction, as quantised weights need many of them.

A field that is put into the fraction of a power of two makes that power plus the field. Subtracting the power
is exact, and can take a whole zero point along with it.
"""

from warpsimd.ir.dtypes import F32, INTEGERS, U32, bit_width
from warpsimd.ir.function import Op
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import Constant, Value

FRACTION_BITS, EXPONENT_BIAS = 23, 127
MOST_BITS = 8  # A field this wide fits the fraction from either half of a word.


class BitFields:
    """Is shown the ops of a function in order, and recognises `(x >> k & mask).cast(f32) - zero_point`."""

    def __init__(self) -> None:
        self._shifts: dict[Value, tuple[Value, int]] = {}
        self._fields: dict[Value, tuple[Value, int, int]] = {}  # the word, the first bit and the mask of each
        self._floats: dict[Value, tuple[Term, float]] = {}  # each converted field, as a sum and its power

    def rewrite(self, op: Op, a: Term, b: Value | None) -> Term | None:
        """Returns the new result of a lanewise op on vectors, given its new operands, or None to keep it."""
        number, (result,) = (
            b.data.item() if isinstance(b, Constant) and not b.type.width else None,
            op.results,
        )
        is_word = a.dtype in INTEGERS and a.dtype.itemsize <= 4
        if op.name == "shr" and is_word and number is not None and 0 <= number < bit_width(a.dtype):
            self._shifts[result] = a.value, number
        elif op.name == "and" and is_word and number is not None and 0 < number < 2**MOST_BITS:
            word, first = self._shifts.get(op.a, (a.value, 0))
            if first + number.bit_length() <= bit_width(a.dtype):
                self._fields[result] = word, first, number
        elif op.name == "cast" and result.type.dtype == F32 and op.a in self._fields:
            word, first, mask = self._fields[op.a]
            half, first = Term(word, a.emitter).cast(U32) >> (first & 16), first % 16
            exponent = FRACTION_BITS - first
            bits = half.apply("and_or", half, mask << first, (exponent + EXPONENT_BIAS) << FRACTION_BITS)
            total, power = self._floats[result] = bits.apply("bitcast", bits, dtype=F32), 2.0**exponent
            return total - power
        elif (
            op.name == "sub" and op.a in self._floats and number is not None and number in range(2**MOST_BITS)
        ):
            total, power = self._floats[op.a]
            return total - (power + number)
        return None
