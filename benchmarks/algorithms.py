"""Examples with loops, gathers, atomics and shared memory, against the same in hand-written CUDA."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cupy as cp
import numpy as np

import warpsimd as ws
from benchmarks.gpu_timing import time_in_turn
from examples import compaction, int4_gemv, mandelbrot, nbody, spmv


class Workload(NamedTuple):
    """Two implementations, each of which writes its result to the array that it is given."""

    ours: Callable[[Any], Any]
    by_hand: Callable[[Any], Any]
    out: Any
    is_ordered: bool = True
    target: float | None = None  # the least ratio that the workload must keep


@cache
def _launcher(name: str, grid: tuple[int, ...], block: tuple[int, ...]) -> Callable[..., None]:
    source = Path(__file__).with_suffix(".cu").read_text()
    kernel = cp.RawKernel(source, name, options=("--fmad=false",))
    return lambda *args: kernel(grid, block, tuple(np.int32(x) if type(x) is int else x for x in args))


def _by_hand(name: str, warps: int) -> Callable[..., None]:
    return _launcher(name, (warps // 4,), (128,))


def _mandelbrot(rng: Any, side: int = 4096) -> Workload:
    real, imaginary = (cp.linspace(*ends, side, dtype=cp.float32) for ends in ((-2.2, 0.8), (-1.2, 1.2)))
    column = imaginary[:, None]
    return Workload(
        lambda out: mandelbrot.escape_time(real, column, out=out),
        lambda out: _by_hand("mandelbrot", side * side // 32)(real, imaginary, out, side),
        cp.zeros((side, side), cp.int32),
        target=0.95,
    )


@ws.elementwise
def collatz(n: Any) -> int:
    steps = 0
    while n != 1:
        n, steps = (n // 2 if n % 2 == 0 else 3 * n + 1), steps + 1
    return steps


def _collatz(rng: Any, count: int = 2**24) -> Workload:
    starts = cp.arange(1, count + 1)
    return Workload(
        lambda out: collatz(starts, out=out),
        lambda out: _by_hand("collatz", count // 32)(starts, out),
        cp.zeros_like(starts),
        target=0.95,
    )


@ws.elementwise
def escape_time_up_to(real: Any, imaginary: Any, limit: int) -> int:
    x = y = 0.0
    steps = 0
    while steps < limit and x * x + y * y <= 4:
        x, y, steps = x * x - y * y + real, 2 * x * y + imaginary, steps + 1
    return steps


def _mandelbrot_up_to(rng: Any, side: int = 4096, limit: int = 300) -> Workload:
    real, imaginary = (cp.linspace(*ends, side, dtype=cp.float32) for ends in ((-2.2, 0.8), (-1.2, 1.2)))
    column = imaginary[:, None]
    return Workload(
        lambda out: escape_time_up_to(real, column, limit, out=out),
        lambda out: _by_hand("mandelbrot_up_to", side * side // 32)(real, imaginary, out, side, limit),
        cp.zeros((side, side), cp.int64),
        target=0.9,
    )


@ws.elementwise
def search(x: Any, table: ws.View) -> int:
    low, high = 0, table.shape[0]
    while low < high:
        middle = (low + high) // 2
        if table[middle] < x:
            low = middle + 1
        else:
            high = middle
    return low


def _search(rng: Any, count: int = 2**25, size: int = 100) -> Workload:
    x, table = rng.random(count, cp.float32), cp.linspace(0, 1, size, dtype=cp.float32)
    return Workload(
        lambda out: search(x, table, out=out),
        lambda out: _by_hand("search", count // 32)(x, table, out, size),
        cp.zeros(count, cp.int64),
        target=0.9,
    )


@ws.elementwise
def gcd(a: Any, b: Any) -> Any:
    while b:
        a, b = b, a % b
    return a


def _gcd(rng: Any, count: int = 2**25) -> Workload:
    a, b = rng.integers(1, 2**30, (2, count)).astype(cp.int32)
    return Workload(
        lambda out: gcd(a, b, out=out),
        lambda out: _by_hand("gcd", count // 32)(a, b, out),
        cp.zeros_like(a),
        target=0.9,
    )


def _compaction(rng: Any, n: int = 2**27) -> Workload:
    x = rng.standard_normal(n, cp.float32)
    return Workload(
        lambda out: compaction.keep_positive[n // 512](x, out, cp.zeros(1, cp.int64)),
        lambda out: _by_hand("compaction", n // 512)(x, out, cp.zeros(1, cp.int64), n),
        cp.zeros_like(x),
        is_ordered=False,
    )


def _spmv(rng: Any, rows: int = 2**19) -> Workload:
    lengths = rng.integers(0, 256, rows)
    row_starts, entries = cp.pad(lengths.cumsum(), (1, 0)).astype(cp.int32), int(lengths.sum())
    near_diagonal = cp.arange(entries) // 128 + rng.integers(0, 512, entries)
    values, x = (rng.standard_normal(n, cp.float32) for n in (entries, rows))
    inputs = row_starts, (near_diagonal % rows).astype(cp.int32), values, x
    return Workload(
        lambda out: spmv.spmv[rows](*inputs, out),
        lambda out: _by_hand("spmv", rows)(*inputs, out),
        cp.zeros_like(x),
    )


def _gemv(rng: Any, rows: int = 28672, columns: int = 8192) -> Workload:
    packed = rng.integers(0, 256, (rows, columns // 2)).astype(cp.uint8)
    inputs = packed, *(rng.random(shape).astype(cp.float16) for shape in ((rows, columns // 128), columns))
    return Workload(
        lambda out: int4_gemv.gemv[rows](*inputs, out),
        lambda out: _by_hand("gemv", rows)(*inputs, out, columns // 8),
        cp.zeros(rows, cp.float32),
        target=0.9,
    )


def _nbody(rng: Any, n: int = 2**16) -> Workload:
    bodies = rng.random((n, 4), cp.float32)
    return Workload(
        lambda out: nbody.accelerate[n // nbody.TILE, nbody.WARPS](bodies, out),
        lambda out: _by_hand("nbody", n // 32)(bodies, out, n),
        cp.zeros((n, 3), cp.float32),
    )


def _convolution(rng: Any, side: int = 4096) -> Workload:
    from examples import stencil

    image, weights = (rng.standard_normal(shape, cp.float32) for shape in ((side, side), (5, 5)))
    weights = weights + weights[::-1, ::-1]  # With this symmetry, convolution and correlation agree.
    by_hand = _launcher("convolution", (ws.cdiv(side, 32), ws.cdiv(side, 8)), (32, 8))
    return Workload(
        lambda out: stencil.convolve(image, weights, out),
        lambda out: by_hand(image, weights, out, side, side),
        cp.zeros_like(image),
        target=0.95,
    )


WORKLOADS: dict[str, Callable[[Any], Workload]] = {
    "mandelbrot, 4096x4096": _mandelbrot,
    "mandelbrot, run-time limit": _mandelbrot_up_to,
    "Collatz lengths, 2**24": _collatz,
    "binary search, 2**25 in 100": _search,
    "gcd, 2**25 of i32": _gcd,
    "compaction, 2**27, half kept": _compaction,
    "spmv, 2**19 rows of 0 to 255": _spmv,
    "int4_gemv, 28672x8192": _gemv,
    "nbody, 65536 bodies": _nbody,
    "convolution 5x5, 4096x4096": _convolution,
}


def measure(name: str) -> dict[str, str]:
    ours, by_hand, out, is_ordered, target = WORKLOADS[name](cp.random.default_rng(0))
    expected = out.copy()
    ours(out)
    by_hand(expected)
    a, b = (x if is_ordered else cp.sort(x) for x in (out, expected))
    if not (b.any() and cp.allclose(a, b, rtol=1e-5, atol=1e-5 * float(abs(b).max()))):
        raise SystemExit(f"{name}: the two sides disagree")
    seconds = time_in_turn({"warpsimd": lambda: ours(out), "CUDA": lambda: by_hand(expected)})
    times = {f"{side} µs": f"{time * 1e6:.0f}" for side, time in seconds.items()}
    ratio = seconds["CUDA"] / seconds["warpsimd"]
    verdict = f"{target} {'met' if ratio >= target else 'MISSED'}" if target else ""
    return {"Workload": name, **times, "Ratio": f"{ratio:.2f}", "Target": verdict}
