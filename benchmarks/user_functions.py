"""Functions as a user writes them, most of them from `examples/` and on arrays of 2**27 elements."""

from typing import Any

import cupy as cp

import warpsimd as ws
from benchmarks import formulas
from benchmarks.gpu_timing import Case
from examples.bias_relu import bias_relu
from examples.relu_dot import relu_dot
from examples.saxpy import saxpy
from examples.softmax import softmax
from warpsimd import Simd

ELEMENTS = 2**27


def run_saxpy(x: Any, y: Any) -> Any:
    out = cp.empty_like(x)
    saxpy[ws.cdiv(len(x), 256)](2.0, x, y, out)
    return out


@ws.elementwise
def add(x: Simd, y: Simd) -> Simd:
    return x + y


CASES = [
    Case(
        "saxpy f32",
        0.95,
        [(ELEMENTS,)] * 2,
        run_saxpy,
        formula=lambda x, y: 2 * x + y,
        cupy_fused=cp.ElementwiseKernel("T x, T y", "T out", "out = 2 * x + y", "saxpy"),
        torch=lambda x, y: y.add(x, alpha=2),
        triton="saxpy",
    ),
    Case(
        "relu_dot f32, rows of 32",
        0.95,
        [(ELEMENTS // 32, 32)] * 2,
        ws.jit(relu_dot),
        formula=formulas.relu_dot,
        torch=lambda a, b: (a * b).relu().sum(1),
        triton="relu_dot",
    ),
    *(
        Case(
            f"softmax f32, rows of {width}{note}",
            0.95,
            [(ELEMENTS // width, width)],
            softmax,
            formula=formulas.softmax,
            torch=lambda x: x.softmax(1),
            triton="softmax",
            deviation=deviation,
        )
        for width, deviation, note in [(128, 1, ""), (1000, 1, ""), (1001, 1, ""), (1000, 30, ", saturated")]
    ),
    Case(
        "bias_relu f32, 16384x8192 + 8192",
        0.95,
        [(16384, 8192), (8192,)],
        bias_relu,
        formula=lambda x, bias: cp.maximum(x + bias, 0),
        cupy_fused=cp.ElementwiseKernel("T x, T bias", "T out", "out = max(x + bias, T(0))", "bias_relu"),
        torch=lambda x, bias: (x + bias).relu(),
        triton="bias_relu",
    ),
    *(
        Case(
            f"x + x.T f32, {side}x{side}",
            0.9,
            [(side, side)],
            lambda x: add(x, x.T),
            formula=lambda x: x + x.T,
            torch=lambda x: x + x.T,
        )
        for side in (6000, 6001)
    ),
]
