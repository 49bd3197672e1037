"""Matrix products with the bits of the tensor cores. A strip is part of a row of the accumulator."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from warpsimd.codegen.cpu.arrays import emit_meaning
from warpsimd.codegen.cpu.code import text_of
from warpsimd.codegen.cpu.frame import Frame, Slot
from warpsimd.ir.definitions import Operands
from warpsimd.ir.dtypes import F32, F64, I16, DType
from warpsimd.ir.function import Op
from warpsimd.ir.math.terms import Term
from warpsimd.ir.semantics import tensor_cores
from warpsimd.ir.semantics.tensor_cores import Step, factor_dtype, step_of

Pair = tuple[Term, Term]  # an element of `a`, and the strip of `b` that it multiplies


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
                self.exponents.store(row * columns + column, _exponents(strip, dtype))


def _exponents(x: Term, dtype: DType) -> Term:
    return emit_meaning(partial(tensor_cores.exponents, dtype=dtype), x)


def _multiply_add(step: Step, values: Iterable[Pair], exponents: Iterable[Pair], total: Term) -> Term:
    """Adds the products of one instruction to an f32, as `tensor_cores.multiply_add` does."""
    top = _exponents(c := total.cast(F64), F32)
    for a, b in exponents:
        top = top.maximum(a + b)
    scale = emit_meaning(partial(tensor_cores.scale_for, step=step), top)
    terms = c.apply("trunc", c * scale)
    for a, b in values:
        terms += c.apply("trunc", a * b * scale)
    return emit_meaning(partial(tensor_cores.rounded_sum, step=step), terms / scale)


def mma(frame: Frame, op: Op, *operands: Any) -> list[Slot]:
    code, x, (m, n, k), dtype = frame.code, op.bind(operands), op.attrs["shape"], op.attrs["dtype"]
    lanes, result = math.gcd(n, code.target.lanes), frame.slot(x.accumulator.dtype, m * n)
    with code.when(x.enabled):
        a, b = _Factor(frame, op, x, "a", m, k), _Factor(frame, op, x, "b", k, n)
        with code.loop(n, lanes) as column, code.loop(m) as row:

            def pairs(left: Slot, right: Slot, first: Term, count: int) -> Iterator[Pair]:
                for index in (first + i for i in range(count)):
                    yield left.load(row * k + index), right.load(index * n + column, lanes)

            total = code.variable(result.dtype, lanes).set(x.accumulator.load(row * n + column, lanes))
            depth = 1 if dtype == F64 else step_of(dtype).depth
            with code.loop(k, depth) as first:
                values = pairs(a.values, b.values, first, depth)
                if dtype == F64:
                    total.set(first.apply("fma", *next(values), total.get()))
                else:
                    exponents = pairs(a.exponents, b.exponents, first, depth)
                    total.set(_multiply_add(step_of(dtype), values, exponents, total.get()))
            result.store(row * n + column, total.get())
    return [result]
