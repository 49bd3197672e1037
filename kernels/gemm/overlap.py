"""Overlaps the start of a product with the end of the kernel before it, by dependent launch.

That hides the launch, but the blocks then go wherever there is room first, and not evenly over the SMs. If an
SM holds several of them, a kernel can take twice as long. Such a kernel is dependent only for small inputs.
"""

import warpsimd as ws
from warpsimd.kernels.arrays import Array

MAX_SHORT_DEPTH, MAX_SMALL_ELEMENTS = 2048, 2**22


def are_small(*inputs: Array) -> bool:
    return bool(sum(x.size for x in inputs) <= MAX_SMALL_ELEMENTS)


def await_previous_kernel(depth: int) -> None:
    """Call it before the first load. If K is short, it also lets the next kernel start at once."""
    ws.wait_for_previous_kernel()
    if depth <= MAX_SHORT_DEPTH:
        ws.start_next_kernel()
