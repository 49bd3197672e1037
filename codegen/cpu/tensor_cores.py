"""Matrix products with the bits of the tensor cores. A strip is part of a row of the accumulator."""

import math
from functools import partial
from typing import Any

from warpsimd.codegen.cpu.arrays import emit_meaning
from warpsimd.codegen.cpu.code import text_of
from warpsimd.codegen.cpu.frame import Frame, Slot
from warpsimd.ir.definitions import Operands
from warpsimd.ir.dtypes import F32, F64, I16
from warpsimd.ir.function import Op
from warpsimd.ir.math.terms import Term
from warpsimd.ir.semantics import tensor_cores
from warpsimd.ir.semantics.tensor_cores import factor_dtype, step_of


class _Factor:
    """A row-major copy of the factor "a" or "b" in f64, and the exponents that its own type stores."""

    def __init__(self, frame: Frame, op: Op, x: Operands, name: str, rows: int, columns: int) -> None:
        code, dtype, strides = frame.code, factor_dtype(name, op.attrs), op.attrs[f"{name}_strides"]
        if strides:  # A warp takes its own rows of the tile of `a`.
            first_row = x.warp_in_group * (rows if name == "a" else 0)
            base = code.address(
                text_of(getattr(x, name)), dtype, getattr(x, f"{name}_offset") + first_row * strides[0]
            )
        else:
            base, strides = getattr(x, name).at(0), (columns, 1)
        self.values, self.exponents = frame.slot(F64, rows * columns), frame.slot(I16, rows * columns)
        lanes = math.gcd(columns, code.target.lanes)
        with code.loop(rows) as row, code.loop(columns, lanes) as column:
            address = code.address(base, dtype, row * strides[0] + column * strides[1])
            strip = code.load_strided(address, dtype, code.constant(strides[1]), lanes)
            strip = strip if dtype == F64 else strip.cast(F32).cast(F64)
            self.values.store(row * columns + column, strip)
            if dtype != F64:
                self.exponents.store(row * columns + column, _exponents(strip, dtype).cast(I16))


def _exponents(x: Term, dtype: Any) -> Term:
    return emit_meaning(partial(tensor_cores.exponents, dtype=dtype), x)


def mma(frame: Frame, op: Op, *operands: Any) -> list[Slot]:
    code, x, (m, n, k) = frame.code, op.bind(operands), op.attrs["shape"]
    dtype, lanes, result = (
        op.attrs["dtype"],
        math.gcd(n, code.target.lanes),
        frame.slot(x.accumulator.dtype, m * n),
    )
    step = step_of(dtype)
    with code.when(x.enabled):
        a, b = _Factor(frame, op, x, "a", m, k), _Factor(frame, op, x, "b", k, n)
        with code.loop(n, lanes) as column, code.loop(m) as row:

            def pair(left: Slot, right: Slot, index: Term) -> tuple[Term, Term]:
                return left.load(row * k + index), right.load(index * n + column, lanes)

            total = code.variable(result.dtype, lanes).set(x.accumulator.load(row * n + column, lanes))
            if dtype == F64:
                with code.loop(k) as index:
                    total.set(index.apply("fma", *pair(a.values, b.values, index), total.get()))
            else:
                with code.loop(k, step.depth) as first:
                    c, indices = total.get().cast(F64), [first + i for i in range(step.depth)]
                    top = _exponents(c, F32).cast(I16)
                    for left, right in (pair(a.exponents, b.exponents, i) for i in indices):
                        top = top.maximum(left + right)
                    scale = emit_meaning(partial(tensor_cores.scale_for, step=step), top)
                    terms = c.apply("trunc", c * scale)
                    for left, right in (pair(a.values, b.values, i) for i in indices):
                        terms += c.apply("trunc", left * right * scale)
                    total.set(emit_meaning(partial(tensor_cores.rounded_sum, step=step), terms / scale))
            result.store(row * n + column, total.get())
    return [result]
