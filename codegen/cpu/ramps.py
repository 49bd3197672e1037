"""Finds integer vectors that rise by a constant step from lane to lane, as `start + 4 * iota` does.

A gather or a scatter at such a ramp can be a plain load or store. A ramp may wrap, but its step is positive,
so each wrap only lowers the later lanes. So a strip whose ends are the right distance apart has no wrap.
"""

from collections.abc import Sequence
from typing import NamedTuple

from warpsimd.ir.dtypes import I32, I64, U32, U64
from warpsimd.ir.nodes import Constant, Value

RAMP_DTYPES = I32, U32, I64, U64
MOST_STEP = 64  # No run is longer. Much larger steps could wrap in ways that cancel.


class Ramp(NamedTuple):
    step: int
    exceptions: tuple[Value, ...] = ()  # masks of the lanes that hold something else


def ramp_after(
    name: str, operands: Sequence[Value], ramps: Sequence[Ramp | None], result: Value
) -> Ramp | None:
    """Returns the ramp that a lanewise op gives, if any, from those of its operands."""
    if name == "select":  # A subscript replaces its negative indices in this way.
        return ramps[2] and ramps[2]._replace(exceptions=(*ramps[2].exceptions, operands[0]))
    vectors = [ramp for x, ramp in zip(operands, ramps, strict=True) if x.type.width]
    if len(vectors) != 1 or not (ramp := vectors[0]) or result.type.dtype not in RAMP_DTYPES:
        return None
    constant = next((x.bounds.low for x in operands if isinstance(x, Constant)), 0)
    factors = {"cast": 1, "add": 1, "sub": int(ramps[0] is ramp), "mul": constant}
    if name == "shl" and isinstance(operands[1], Constant) and 0 <= constant < MOST_STEP.bit_length():
        factors[name] = 1 << constant
    step = ramp.step * factors.get(name, 0)
    return ramp._replace(step=step) if 0 < step <= MOST_STEP else None
