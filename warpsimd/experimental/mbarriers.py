"""Barriers that some warps arrive at and others wait on."""

import math
from typing import Any, NamedTuple

from warpsimd import tile_memory
from warpsimd.blocks import allocate, barrier, shared_layout
from warpsimd.dtypes import U64
from warpsimd.errors import UNENDING_WAITS, CompileError
from warpsimd.ids import warp_in_block
from warpsimd.operands import constant_int
from warpsimd.tracing import current
from warpsimd.views import View, as_index

MOST_ARRIVALS = 2**19  # the hardware counts to 2**20, and the copies in flight count too


class MBarrier(NamedTuple):
    """One mbarrier, or a row of them to index."""

    words: View  # with a last axis of length 1, so that a wrong index leaves it empty
    arrivals: int

    def __getitem__(self, index: Any) -> "MBarrier":  # type: ignore[override]
        if self.words.ndim == 1:
            raise CompileError("this is a single mbarrier: make a row of them with mbarrier(arrivals, count)")
        return MBarrier(self.words[as_index(index)], self.arrivals)

    def _exists(self) -> Any:
        if self.words.ndim != 1:
            raise CompileError("this is a row of mbarriers: index it to choose one")
        return self.words._sizes[0] > 0

    def arrive(self) -> None:
        """Counts once for the warp. Whoever waits for this phase then sees the warp's earlier stores."""
        self.words._read("mbarrier_arrive", self._exists(), self.words._offset, arrivals=self.arrivals)

    def wait(self, phase: Any) -> None:
        """Until this phase has ended. They count from 0, only the parity matters, and -1 has ended at once."""
        exists, operands, context = self._exists(), (self.words._offset, as_index(phase) & 1), current()
        if context and context.block:
            data: list[Any] = [
                x.data for x in (exists._value, self.words._buffer, *(y._value for y in operands))
            ]  # type: ignore[attr-defined]
            context.block.wait_while(
                lambda: tile_memory.phase_goes_on(*data, arrivals=self.arrivals).any(),
                UNENDING_WAITS["mbarrier_wait"].format(arrivals=self.arrivals),
            )
        self.words._read("mbarrier_wait", exists, *operands, arrivals=self.arrivals)


def mbarrier(arrivals: int, count: int | None = None) -> MBarrier:
    """A phase ends when warps have arrived this many times and its copies have landed. Then the next begins.

    With `count` it is a row of them. Making one is a `ws.barrier()`.
    """
    if not 1 <= (arrivals := constant_int(arrivals, "the number of arrivals")) <= MOST_ARRIVALS:
        raise CompileError(f"a phase of an mbarrier has from 1 to {MOST_ARRIVALS:,} arrivals, not {arrivals}")
    dtype, sizes = shared_layout(U64, [] if count is None else [count])
    words = allocate(dtype, [*sizes, 1], name="mbarrier")
    is_first = as_index(warp_in_block()) == 0
    words._read("mbarrier_init", is_first, count=math.prod(sizes), arrivals=arrivals)
    barrier()
    return MBarrier(words, arrivals)
