"""`ws.jit` functions of rows of any width, in the plainest code, against torch and torch.compile."""

import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cupy as cp
import torch
from torch.nn import functional

import warpsimd as ws
from benchmarks.sweeps.harness import Family, Row, Targets, Trial, log_uniform
from warpsimd import Simd, f32, i64

FIRST_CALL = "jit rows: first call"
EPSILON = 1e-5
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
# A result's dtype gives its relative and its absolute tolerance.
TOLERANCES = {torch.float32: (2e-5, 5e-4), torch.bfloat16: (2**-6, 2**-7)}
CHECKED_ELEMENTS = 2**22


def softmax(x: Simd) -> Simd:
    values = x.cast(f32)
    powers = (values - values.reduce_max()).exp()
    return (powers / powers.reduce_sum()).cast(x.dtype)


def rms_norm(x: Simd, weight: Simd) -> Simd:
    values = x.cast(f32)
    mean_square = (values * values).reduce_sum() / len(x)
    return (values * (mean_square + EPSILON).rsqrt() * weight.cast(f32)).cast(x.dtype)


def layer_norm(x: Simd, weight: Simd, bias: Simd) -> Simd:
    values = x.cast(f32)
    centred = values - values.reduce_sum() / len(x)
    variance = (centred * centred).reduce_sum() / len(x)
    return (centred * (variance + EPSILON).rsqrt() * weight.cast(f32) + bias.cast(f32)).cast(x.dtype)


def cross_entropy(x: Simd, label: i64) -> f32:
    x = x.cast(f32)
    top = x.reduce_max()
    return (x - top).exp().reduce_sum().ln() + top - x[label]


class Function(NamedTuple):
    ours: Callable[..., Any]
    torch: Callable[..., Any]
    parameters: int = 0  # how many vectors all the rows share
    has_labels: bool = False

    def inputs(self, dtype: Any, rows: int, width: int) -> list[Any]:
        normal = partial(torch.randn, dtype=dtype, device="cuda")
        labels = [torch.randint(width, (rows,), device="cuda")] if self.has_labels else []
        return [normal(rows, width), *(normal(width) for _ in range(self.parameters)), *labels]


FUNCTIONS = {
    "softmax": Function(softmax, lambda x: torch.softmax(x, -1)),
    "rms_norm": Function(
        rms_norm, lambda x, weight: functional.rms_norm(x, weight.shape, weight, EPSILON), parameters=1
    ),
    "layer_norm": Function(
        layer_norm,
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias, EPSILON),
        parameters=2,
    ),
    "cross_entropy": Function(
        cross_entropy,
        lambda x, labels: functional.cross_entropy(x, labels, reduction="none"),
        has_labels=True,
    ),
}


class Shape(NamedTuple):
    function: str  # a key of FUNCTIONS
    dtype: str  # a key of DTYPES
    rows: int
    width: int

    @property
    def name(self) -> str:
        return f"{self.function} {self.dtype}, {self.rows}x{self.width}"

    @property
    def scale(self) -> float:
        return self.width

    def make_inputs(self) -> list[Any]:
        return FUNCTIONS[self.function].inputs(DTYPES[self.dtype], self.rows, self.width)

    def is_right(self, inputs: list[Any], result: Any) -> bool:
        """Compares with torch's result in f64, on a sample of rows that includes the first and the last."""
        function, (x, *others) = FUNCTIONS[self.function], inputs
        sample = torch.randperm(self.rows, device=x.device)[: CHECKED_ELEMENTS // self.width]
        sample = torch.cat([sample, sample.new_tensor([0, self.rows - 1])])
        others = [other[sample] if function.has_labels else other.double() for other in others]
        expected = function.torch(x[sample].double(), *others)
        relative, absolute = TOLERANCES[result.dtype]
        if self.function == "softmax":
            absolute = 0  # The results of a wide row are all smaller than the usual tolerance.
        has_right_shape = result.shape == (self.rows, *expected.shape[1:])
        return has_right_shape and torch.allclose(result[sample].double(), expected, relative, absolute)

    def prepare(self) -> Trial:
        torch.compiler.reset()  # Otherwise it stops compiling after a few shapes of one function.
        function, inputs = FUNCTIONS[self.function], self.make_inputs()
        compiled = torch.compile(function.torch, dynamic=False, fullgraph=True)
        peers = {"torch": partial(function.torch, *inputs), "torch.compile": partial(compiled, *inputs)}
        return Trial(partial(ws.jit(function.ours), *inputs), partial(self.is_right, inputs), peers)


NAMED_TARGETS: dict[Shape, float | None] = {
    Shape("softmax", "bf16", 2**27 // 8000, 8000): 1.4,
    Shape("rms_norm", "bf16", 8192, 7168): 0.95,
    Shape("rms_norm", "bf16", 16, 7168): 0.85,
    Shape("softmax", "f32", 1, 2**18): None,
    Shape("softmax", "f32", 1, 2**20): None,
    Shape("layer_norm", "bf16", 4, 2**20): None,
    Shape("softmax", "f32", 128, 2**20): None,
}
FIRST_CALL_SHAPES = [
    *(Shape("softmax", "bf16", 2**27 // width, width) for width in (8000, 2**18, 2**20)),
    Shape("layer_norm", "bf16", 2**27 // 50257, 50257),
]
FIRST_CALL_SECONDS = 2


def _draw(generator: random.Random, multiple: int) -> Shape:
    width = log_uniform(generator, 1, 2**18, multiple)
    rows = max(1, log_uniform(generator, 2**16, 2**27) // width)
    return Shape(generator.choice(list(FUNCTIONS)), generator.choice(list(DTYPES)), rows, width)


JIT_ROWS = Family("jit rows", _draw, Targets(worst=0.75, share=0.85, mean=1.05), NAMED_TARGETS, "width")


def time_first_call(shape: Shape) -> float:
    """Gives the wall-clock seconds of a first call. It needs a new process with empty caches."""
    inputs = shape.make_inputs()
    cp.cuda.Device().synchronize()  # This keeps the start of CUDA, in both libraries, out of the time.
    start = time.perf_counter()
    result = ws.jit(FUNCTIONS[shape.function].ours)(*inputs)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    if not shape.is_right(inputs, result):
        raise SystemExit(f"{shape.name}: warpsimd gives a wrong result")
    return seconds


def _first_call_row(shape: Shape) -> Row:
    script = f"from {__name__} import Shape, time_first_call; print(time_first_call({shape!r}))"
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("WARPSIMD_CACHE_DIR", "CUDA_CACHE_PATH"), folder)
        command, root = [sys.executable, "-c", script], Path(__file__).parents[2]
        process = subprocess.run(command, cwd=root, env=os.environ | caches, stdout=subprocess.PIPE)
    seconds = math.inf if process.returncode else float(process.stdout.split()[-1])
    return {
        "First call": shape.name,
        "Seconds": "FAILED" if process.returncode else f"{seconds:.2f}",
        "Target": f"under {FIRST_CALL_SECONDS} {'met' if seconds < FIRST_CALL_SECONDS else 'MISSED'}",
    }


def first_calls() -> list[Row]:
    """The processes run side by side, since each spends most of its time on imports."""
    with ThreadPoolExecutor(len(FIRST_CALL_SHAPES)) as pool:
        return list(pool.map(_first_call_row, FIRST_CALL_SHAPES))
