"""Overlaps the start of a product with the end of the kernel before it, by dependent launch.

That hides the launch, but the blocks then go wherever there is room first, and not evenly over the SMs. If an
SM holds several of them, a kernel can take twice as long. Such a kernel is dependent only for small inputs.
"""

import warpsimd as ws
from warpsimd.kernels.arrays import Array

MAX_SHORT_DEPTH, MAX_SMALL_ELEMENTS, MAX_BRIEF_WORK = 2048, 2**22, 2**26


def are_small(*inputs: Array) -> bool:
    return bool(sum(x.size for x in inputs) <= MAX_SMALL_ELEMENTS)


def is_brief(a: Array, b: Array) -> bool:
    """Tells whether a product ends so soon, even on the CUDA cores, that an uneven spread costs little."""
    return are_small(a, b) and bool(a.size * b.shape[-1] <= MAX_BRIEF_WORK)


def await_previous_kernel(depth: int) -> None:
    """Call it before the first load. If K is short, it also lets the next kernel start at once."""
    ws.wait_for_previous_kernel()
    if depth <= MAX_SHORT_DEPTH:
        ws.start_next_kernel()
