"""`warpsimd.kernels` against its peers. torch makes the inputs, and computes the reference in f64."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cupy as cp
import torch
from torch.nn import functional

from benchmarks import triton_peers
from benchmarks.gpu_timing import Contender, table_row, time_in_turn
from warpsimd import kernels

N, MATRIX = 2**27, (16384, 8192)
F32, BF16 = torch.float32, torch.bfloat16


class Case(NamedTuple):
    name: str
    target: float
    inputs: Callable[[], list[Any]]
    ours: Contender
    torch: Contender
    cupy: Contender | None = None
    triton: Contender | None = None
    compiles: bool = True  # false where torch.compile would only call torch's kernel
    terms: int = 1  # how many are summed into each result; the error grows with the square root


def normal(dtype: Any, *shapes: tuple[int, ...]) -> Callable[[], list[Any]]:
    return lambda: [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]


def rows(width: int) -> tuple[int, int]:
    return N // width, width


def softmax_case(dtype: Any, width: int, target: float) -> Case:
    name = f"softmax {'f32' if dtype == F32 else 'bf16'}, rows of {width}"
    return Case(
        name,
        target,
        normal(dtype, rows(width)),
        kernels.softmax,
        lambda x: x.softmax(1),
        triton=triton_peers.softmax,
    )


def sum_case(name: str, axis: int | None) -> Case:
    def method(x: Any) -> Any:
        return x.sum(axis)

    terms = N if axis is None else MATRIX[axis]
    return Case(
        f"sum f32, {name}",
        0.95,
        normal(F32, MATRIX),
        lambda x: kernels.sum(x, axis),
        method,
        method,
        terms=terms,
    )


CASES = [
    Case("add f32", 0.95, normal(F32, (N,), (N,)), kernels.add, torch.add, cp.add),
    Case("add bf16, 16384x8192 + 8192", 0.95, normal(BF16, MATRIX, MATRIX[1:]), kernels.add, torch.add),
    Case(
        "gelu (tanh) bf16",
        0.85,
        normal(BF16, (N,)),
        lambda x: kernels.gelu(x, "tanh"),
        lambda x: functional.gelu(x, approximate="tanh"),
    ),
    Case(
        "transpose f32, 16384x8192",
        0.95,
        normal(F32, MATRIX),
        lambda x: kernels.contiguous(x.T),
        lambda x: x.T.contiguous(),
        lambda x: cp.ascontiguousarray(x.T),
    ),
    sum_case("all", None),
    sum_case("axis 0 of 16384x8192", 0),
    sum_case("axis 1 of 16384x8192", 1),
    Case(
        "argmax f32, rows of 1000",
        0.95,
        normal(F32, rows(1000)),
        lambda x: kernels.argmax(x, 1),
        lambda x: x.argmax(1),
        lambda x: x.argmax(1),
    ),
    *(softmax_case(F32, width, 0.95) for width in (10, 128, 1000, 4096)),
    softmax_case(BF16, 4096, 0.85),
    softmax_case(F32, 50257, 0.99),
    softmax_case(BF16, 131072, 1.1),
    Case(
        "layer_norm bf16, rows of 768",
        0.95,
        normal(BF16, rows(768), (768,), (768,)),
        kernels.layer_norm,
        lambda x, weight, bias: functional.layer_norm(x, [768], weight, bias),
    ),
    Case(
        "rms_norm bf16, rows of 4096",
        0.95,
        normal(BF16, rows(4096), (4096,)),
        kernels.rms_norm,
        lambda x, weight: functional.rms_norm(x, [4096], weight),
    ),
    Case("cumsum f32", 1.1, normal(F32, (N,)), kernels.cumsum, lambda x: x.cumsum(0), cp.cumsum, terms=N),
    Case(
        "compress f32, half kept",
        2,
        lambda: [torch.rand(N, device="cuda") < 0.5, *normal(F32, (N,))()],
        kernels.compress,
        lambda mask, x: x[mask],
        lambda mask, x: x[mask],
        compiles=False,
    ),
    Case(
        "bincount u8, 256 bins",
        6,
        lambda: [torch.randint(256, (N,), dtype=torch.uint8, device="cuda")],
        lambda x: kernels.bincount(x, minlength=256),
        lambda x: x.bincount(minlength=256),
        lambda x: cp.bincount(x, minlength=256),
        compiles=False,
    ),
    Case(
        "top 8 of rows of 256, f32",
        12,
        normal(F32, rows(256)),
        lambda x: kernels.topk(x, 8).values,
        lambda x: x.topk(8).values,
        compiles=False,
    ),
    Case(
        "sort f32, 2**18 rows of 128", 1.5, normal(F32, (2**18, 128)), kernels.sort, lambda x: x.sort().values
    ),
]


def check(case: Case, name: str, result: Any, expected: Any) -> None:
    result, tolerance = torch.from_dlpack(result), 1e-5
    if result.dtype == BF16:
        tolerance = 2**-7
    floor = 0 if "softmax" in case.name else tolerance * case.terms**0.5
    if result.shape != expected.shape or not torch.allclose(result.double(), expected, tolerance, floor):
        raise SystemExit(f"{case.name}: {name} gives a wrong result")


def measure(case: Case) -> dict[str, str]:
    torch.manual_seed(0)
    torch.compiler.reset()
    tensors = case.inputs()
    arrays = [cp.from_dlpack(x) for x in tensors]
    sides = {
        "warpsimd": (case.ours, arrays),
        "CuPy": (case.cupy, arrays),
        "torch": (case.torch, tensors),
        "torch.compile": (torch.compile(case.torch, dynamic=False) if case.compiles else None, tensors),
        "Triton": (case.triton, tensors),
    }
    contenders = {name: partial(run, *inputs) for name, (run, inputs) in sides.items() if run}
    expected = case.torch(*(x.double() if x.is_floating_point() else x for x in tensors)).double()
    results = {name: run() for name, run in contenders.items()}
    for name, result in results.items():
        check(case, name, result, expected)
    moved = sum(x.nbytes for x in arrays) + results["warpsimd"].nbytes
    del expected, results
    return table_row(case.name, case.target, time_in_turn(contenders), moved)
