"""Overlaps the start of a product with the end of the kernel before it, by dependent launch."""

import warpsimd as ws

MAX_SHORT_DEPTH = 2048


def await_previous_kernel(depth: int) -> None:
    """Call it before the first load. If K is short, it also lets the next kernel start at once.

    That hides the next launch, but its blocks then go wherever there is room, and not evenly over the SMs.
    After a long product, that costs more than it saves.
    """
    ws.wait_for_previous_kernel()
    if depth <= MAX_SHORT_DEPTH:
        ws.start_next_kernel()
