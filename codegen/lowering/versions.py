"""Gives a region a second version for small integers, if its loops are then clearly cheaper.

NumPy's and Python's ints have 64 bits and a sign, but most are small, and not negative.
"""

from collections.abc import Sequence
from typing import NamedTuple

from warpsimd.codegen.lowering.ceilings import Ceilings
from warpsimd.codegen.lowering.narrowing import DIVISIONS, narrowed
from warpsimd.codegen.lowering.ranges import SMALL
from warpsimd.errors import Where
from warpsimd.ir.builder import Builder, integer_constant
from warpsimd.ir.dtypes import BOOL, I32, I64, INTEGERS, SIGNED, U64, unsigned
from warpsimd.ir.function import Body, Op
from warpsimd.ir.nodes import Value
from warpsimd.ir.prune import prune

MOST_INSTRUCTIONS = 400  # A longer region would take too long to compile twice.
WORTHWHILE = 0.9  # The second version's loops may have this share of the first's instructions.
COSTLY = 20  # the instructions in a division or a math function


class Versions(NamedTuple):
    general: Body
    special: Body  # It is right only if the inputs at the positions `small` are `SMALL`.
    small: Sequence[int] = ()


def versions_of(body: Body, where: Where) -> Versions:
    names = {op.name for op in body.walk()}
    # Draws share their blocks only while their counters are plain sums.
    if "loop" not in names or "random" in names or not body.falls_through:
        return Versions(body, body)

    def version(small: Sequence[int]) -> Body:
        return narrowed(Ceilings(body, where).tightened([body.params[i] for i in small]), where)

    general, small = version([]), [i for i, x in enumerate(body.params) if _may_be_large(x)]
    if not small or sum(map(_instructions, prune(general, drop="fault").walk())) > MOST_INSTRUCTIONS:
        return Versions(general, general)
    if _cost(special := version(small)) >= WORTHWHILE * _cost(general):
        return Versions(general, general)
    for position in small:  # An input that makes no difference, such as a hash, is not tested.
        if _cost(other := version(fewer := [i for i in small if i != position])) <= _cost(special):
            special, small = other, fewer
    return Versions(general, special, small)


def is_any_large(builder: Builder, inputs: Sequence[Value]) -> Value:
    """Emits the test that rules the special version out. It gives a mask if any input is a vector."""
    found: Value = integer_constant(0, BOOL)
    for value in inputs:
        bits = builder.emit("cast", value, dtype=unsigned(value.type.dtype))
        is_large = builder.emit("lt", integer_constant(SMALL.high, bits.type.dtype), bits)
        found = builder.emit("or", found, is_large)
    return found


def _may_be_large(x: Value) -> bool:
    is_wide_integer = x.type.dtype in (I32, I64, U64) and not x.type.is_buffer
    return is_wide_integer and (x.bounds.low < SMALL.low or x.bounds.high > SMALL.high)


def _cost(body: Body) -> int:
    loops = [op for op in prune(body, drop="fault").walk() if op.name == "loop"]
    return sum(_instructions(op) for loop in loops for op in loop.bodies[0].walk())


def _instructions(op: Op) -> int:
    """Estimates what an op becomes on the GPU."""
    if op.is_control_flow or op.name == "assume" or (op.name == "cast" and op.attrs["dtype"] in INTEGERS):
        return 0
    dtype = op.operands[-1].type.dtype
    count = COSTLY if op.definition.is_costly else 1
    if op.name in DIVISIONS and dtype in SIGNED:
        count += COSTLY // 4
    return count * (2 if dtype in (I64, U64) else 1)
