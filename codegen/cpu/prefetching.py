"""Has a warp fetch the memory of later warps while it computes.

A row's loops run one after another, so memory would idle during its arithmetic, and the arithmetic during
its loads. Each load and store is expected to move on by as much as it did from the last warp to this one.
"""

from typing import NamedTuple

from warpsimd.codegen.cpu.accesses import Strip
from warpsimd.codegen.cpu.code import Code, Lines, Variable, text_of
from warpsimd.codegen.cpu.frame import CACHE_LINE
from warpsimd.codegen.cpu.scheduling import work_of
from warpsimd.ir.dtypes import I64
from warpsimd.ir.function import Body, Op
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import Shared

BYTES_AHEAD = 2048  # Memory takes about as long to answer as this many bytes take to stream.
MOST_BYTES = 2**17  # A longer row would push its own temporaries out of the cache.


class _Stream(NamedTuple):
    buffer: Term
    offset: Variable  # that of the last warp
    expected: Variable  # that of a later warp


class _Loop(NamedTuple):
    work: int
    ops: list[Op]
    strips: list[tuple[Strip, Lines]]  # A fold takes several in each iteration.


def _streams(op: Op) -> bool:
    """Whether it loads or stores a run of an array that is worth fetching early."""
    if not op.definition.strided or op.attrs.get("columns") or isinstance(op.buffer, Shared):
        return False
    return op.stride.is_always(1) and CACHE_LINE <= _bytes(op) <= MOST_BYTES


def _bytes(access: Op) -> int:
    return (access.payload.type.width or 1) * access.element_size


class Prefetcher:
    """It follows only the accesses that are outside all control flow."""

    def __init__(self, code: Code, body: Body) -> None:
        self.code, self.accesses = code, {op for op in body.ops if _streams(op)}
        self._streams: dict[Op, _Stream] = {}
        self._heaviest: dict[int | None, _Loop] = {}  # for each width

    def follow(self, access: Op, buffer: Term, offset: Term) -> None:
        with self.code.filling(self.code.entry):
            last, expected = (self.code.variable(I64).set(offset.constant(0)) for _ in range(2))
        expected.set(offset + (offset - last.get()) * -(-BYTES_AHEAD // _bytes(access)))
        self._streams[access] = _Stream(buffer, last.set(offset), expected)

    def offer(self, strip: Strip, ops: list[Op]) -> None:
        """Notes the start of the code that runs these ops on a strip, as a place for prefetches."""
        work = work_of(Body(ops), strip.lanes or 1, iterations=1)
        if strip.width not in self._heaviest or work > self._heaviest[strip.width].work:
            self._heaviest[strip.width] = _Loop(work, ops, [])
        if (loop := self._heaviest[strip.width]).ops is ops:
            loop.strips.append((strip, self.code.gap()))

    def finish(self) -> None:
        for access, stream in self._streams.items():
            (_, ops, strips), dtype = self._heaviest[access.payload.type.width], access.payload.type.dtype
            if access in ops and len(strips) == 1:  # The CPU's own prefetcher does better for those.
                continue
            for strip, gap in strips:
                with self.code.filling(gap):
                    for lane in range(0, strip.lanes or 1, CACHE_LINE // dtype.itemsize):
                        index = stream.expected.get() + strip.start + lane
                        address = self.code.address(text_of(stream.buffer), dtype, index)
                        self.code.add(f"call void @llvm.prefetch(ptr {address}, i32 0, i32 3, i32 1)")
