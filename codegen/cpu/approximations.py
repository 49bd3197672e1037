"""The GPU's approximate instructions. Their meanings emit the code, with tables that suit a CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from warpsimd.codegen.cpu.arrays import Emitted, emit_meaning
from warpsimd.codegen.cpu.code import Code
from warpsimd.ir.dtypes import I32, I64, U32, Data
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import Bounds
from warpsimd.ir.semantics.approximations import INSTRUCTIONS, Parabolas, parabolas_of, truncated_square


class _Column:
    """Stands for an array of integers, whose entries `find` gives."""

    def __init__(self, numbers: Data, find: Callable[[Term], Term]) -> None:
        self.bounds, self.find = Bounds(int(numbers.min()), int(numbers.max())), find

    def __getitem__(self, index: Emitted) -> Emitted:
        return Emitted(self.find(index.term), I64, self.bounds)


def approximate(code: Code, x: Term, *, function: str) -> Term:
    instruction = INSTRUCTIONS[function]
    constants, slopes, curvatures, squares = parabolas_of(instruction.table)
    pairs = np.stack([slopes, curvatures], axis=1).astype(I32)  # A gather is slow, so one serves both.
    columns: list[Any] = [
        _Column(constants, lambda i: code.gather(code.table(constants), I64, i)),
        _Column(slopes, lambda i: code.gather(code.table(pairs), I64, i).cast(I32)),
        _Column(curvatures, lambda i: (code.gather(code.table(pairs), I64, i) >> 32).cast(I32)),
        _Column(squares, lambda i: emit_meaning(truncated_square, i)),  # A table would miss the cache.
    ]
    bits = emit_meaning(lambda bits: instruction(bits.astype(I64), Parabolas(*columns)), x.to_bits())
    return x.with_bits(bits.cast(U32))
