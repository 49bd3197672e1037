"""Copies between arrays and tiles of shared memory, and mbarriers. A copy has landed when its op ends.

Only one thread runs a block, so an mbarrier is a plain count of its arrivals.
"""

import math
from typing import Any

from warpsimd.codegen.cpu.accesses import Run
from warpsimd.codegen.cpu.code import Code, text_of
from warpsimd.codegen.cpu.frame import Frame
from warpsimd.ir.definitions import Operands
from warpsimd.ir.dtypes import BOOL, U64
from warpsimd.ir.function import Op
from warpsimd.ir.math.terms import Term


def copy(frame: Frame, op: Op, *operands: Any) -> tuple[()]:
    code, x, dtype = frame.code, op.bind(operands), op.attrs["dtype"]
    (rows, columns), (row_stride, stride) = op.attrs["shape"], op.attrs["strides"]
    lanes = math.gcd(columns, code.target.lanes)
    with code.when(x.enabled), code.loop(rows) as row, code.loop(columns, lanes) as column:
        place = code.address(text_of(x.tile), dtype, x.tile_offset + row * row_stride + column * stride)
        address = code.address(text_of(x.array), dtype, x.offset + row * x.row_stride + column * x.stride)
        length = (row < x.row_count).select(x.length.maximum(0) - column, 0)
        run = Run(code, lanes, code.constant(True, BOOL), code.constant(0, dtype), address, x.stride, length)
        if op.attrs["arrivals"]:  # It goes into the tile, which gets zeros where the array has ended.
            code.store_strided(place, code.constant(stride), run.load())
        else:
            run._replace(payload=code.load_strided(place, dtype, code.constant(stride), lanes)).store()
    return ()


def _arrivals_at(code: Code, x: Operands) -> str:
    return code.address(text_of(x.barrier), U64, x.barrier_index)


def mbarrier_init(frame: Frame, op: Op, enabled: Term, barriers: Term) -> tuple[()]:
    code = frame.code
    with code.when(enabled), code.loop(op.attrs["count"]) as index:
        code.store(code.address(text_of(barriers), U64, index), code.constant(0, U64))
    return ()


def mbarrier_arrive(frame: Frame, op: Op, *operands: Term) -> tuple[()]:
    code, x = frame.code, op.bind(operands)
    with code.when(x.enabled):
        address = _arrivals_at(code, x)
        code.store(address, code.load(address, U64) + 1)
    return ()


def phase_goes_on(code: Code, op: Op, x: Operands) -> Term:
    """Whether the current phase has the parity that an `mbarrier_wait` names."""
    count = code.load(_arrivals_at(code, x), U64)
    return (count.apply("div_trunc", count, op.attrs["arrivals"]) & 1).equals(x.parity.cast(U64))
