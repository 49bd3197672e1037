"""The same workloads in Triton. On the GPU each is tuned over a few block shapes."""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl


@triton.jit
def saxpy_kernel(
    alpha: tl.tensor, x: tl.tensor, y: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, alpha * tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def bias_relu_kernel(
    x: tl.tensor, bias: tl.tensor, out: tl.tensor, n: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.maximum(tl.load(x + at, at < n) + tl.load(bias + at % WIDTH), 0), at < n)


@triton.jit
def relu_dot_kernel(a: tl.tensor, b: tl.tensor, out: tl.tensor, rows: tl.tensor, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    at, inside = row[:, None] * 32 + tl.arange(0, 32)[None, :], row[:, None] < rows
    products = tl.load(a + at, inside) * tl.load(b + at, inside)
    tl.store(out + row, tl.sum(tl.maximum(products, 0), 1), row < rows)


@triton.jit
def softmax_kernel(
    x: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, PADDED)[None, :]
    at, inside = row * WIDTH + column, (row < rows) & (column < WIDTH)
    scores = tl.load(x + at, inside, -float("inf"))
    e = tl.exp(scores - tl.max(scores, 1)[:, None])
    tl.store(out + at, e / tl.sum(e, 1)[:, None], inside)


@cache
def _tuned(name: str, row_width: int) -> Any:
    shapes = (1024, 1), (1024, 4), (2048, 4), (4096, 8)  # elements and warps in a block
    configs = [triton.Config({"BLOCK": size // row_width}, num_warps=warps) for size, warps in shapes]
    return triton.autotune(configs, key=[])(globals()[name])


def _launch(name: str, rows: int, row_width: int, *args: Any) -> None:
    if args[1].is_cuda:
        _tuned(name, row_width)[lambda meta: (triton.cdiv(rows, meta["BLOCK"]),)](*args)
    else:  # the interpreter, with a program for each row as the emulator has a warp for each
        globals()[name][(rows,)](*args, BLOCK=1)


def saxpy(x: Any, y: Any) -> Any:
    out = torch.empty_like(x)
    _launch("saxpy_kernel", len(x), 1, 2.0, x, y, out, len(x))
    return out


def bias_relu(x: Any, bias: Any) -> Any:
    out = torch.empty_like(x)
    _launch("bias_relu_kernel", x.numel(), 1, x, bias, out, x.numel(), len(bias))
    return out


def relu_dot(a: Any, b: Any) -> Any:
    out = a.new_empty(len(a))
    _launch("relu_dot_kernel", len(a), 32, a, b, out, len(a))
    return out


def softmax(x: Any) -> Any:
    out, padded = torch.empty_like(x), triton.next_power_of_2(x.shape[1])
    _launch("softmax_kernel", len(x), padded, x, out, len(x), x.shape[1], padded)
    return out
