"""The GPU's approximate instructions. Their meanings emit the code, with tables that suit a CPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from warpsimd.codegen.cpu.arrays import Emitted, emit_meaning
from warpsimd.codegen.cpu.code import Code
from warpsimd.ir.dtypes import I32, I64, U32, Data
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import Bounds, Value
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
    # A gather is slow, so one load gives a segment's constant, and its slope and curvature as one more word.
    table = code.table(np.stack([constants, slopes.astype(U32) | curvatures << 32], axis=1))

    @cache
    def words(segment: Value) -> list[Term]:
        return code.gather_runs(table, I64, code.term(segment) * 2, 2)

    columns: list[Any] = [
        _Column(constants, lambda i: words(i.value)[0]),
        _Column(slopes, lambda i: words(i.value)[1].cast(I32)),
        _Column(curvatures, lambda i: (words(i.value)[1] >> 32).cast(I32)),
        _Column(squares, lambda i: emit_meaning(truncated_square, i)),  # A table would miss the cache.
    ]
    bits = emit_meaning(lambda bits: instruction(bits.astype(I64), Parabolas(*columns)), x.to_bits())
    return x.with_bits(bits.cast(U32))
