"""Finds integer vectors that rise by a constant step from lane to lane, as `start + 4 * iota` does.

A gather or a scatter at such a ramp can be a plain load or store. A ramp may wrap, but its step is positive,
so each wrap only lowers the later lanes. So a strip whose ends are the right distance apart has no wrap.
"""

from collections.abc import Sequence

from warpsimd.ir.dtypes import I32, I64, U32, U64
from warpsimd.ir.nodes import Constant, Value

RAMP_DTYPES = I32, U32, I64, U64
MOST_STEP = 64  # No run is longer. Much larger steps could wrap in ways that cancel.


def step_after(name: str, operands: Sequence[Value], steps: Sequence[int], result: Value) -> int:
    """Returns the step of a lanewise op's result, given those of its operands. A step of 0 means no ramp."""
    vectors = [step for x, step in zip(operands, steps, strict=True) if x.type.width]
    if len(vectors) != 1 or result.type.dtype not in RAMP_DTYPES:
        return 0
    constant = next((x.bounds.low for x in operands if isinstance(x, Constant)), 0)
    factors = {"cast": 1, "add": 1, "sub": int(steps[0] > 0), "mul": constant}
    if name == "shl" and isinstance(operands[1], Constant) and 0 <= constant < MOST_STEP.bit_length():
        factors[name] = 1 << constant
    step = vectors[0] * factors.get(name, 0)
    return step if 0 < step <= MOST_STEP else 0
