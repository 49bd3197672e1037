"""The "cpu" backend beside Numba, torch and NumPy on one core, its first calls, and its use of two cores."""

import inspect
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any, Literal, NamedTuple, cast
from unittest.mock import patch

import numpy as np
import torch

import warpsimd as ws
from benchmarks import formulas, numba_peers
from examples import mandelbrot, nbody, relu_dot, saxpy, softmax, spmv
from warpsimd import kernels
from warpsimd.ir.dtypes import Data

ROUNDS, CALLS_PER_TURN, FIRST_CALL_ROUNDS = 7, 9, 2
IN_CACHE, IN_MEMORY = 2**20, 2**24  # the elements of arrays that fit an L3 cache, and of those that do not
MEAN_TARGET, TWO_CORES_TARGET = 1.5, 1.7
FIRST_CALLS, TWO_CORES = "cpu: first call", "cpu: two cores"


class Work(NamedTuple):
    """Each side fills `out`, which follows the inputs, or else returns its result."""

    items: int  # elements, pixels, pairs, entries or multiply-adds
    inputs: tuple[Any, ...]
    out: Data
    sides: dict[str, Callable[..., Any]]  # Ours is first.


def _normal(*shape: int) -> Data:
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


def _mapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arrays: function(*arrays[:-1], out=arrays[-1])


def _relu_dot(elements: int) -> Work:
    def with_torch(a: Data, b: Data, out: Data) -> Any:
        return (torch.from_numpy(a) * torch.from_numpy(b)).relu_().sum(1)

    a, b = _normal(2, elements // 32, 32)
    sides = {
        "warpsimd": _mapped(ws.jit(relu_dot.relu_dot)),
        "Numba": numba_peers.relu_dot,
        "torch": with_torch,
    }
    sides["NumPy"] = lambda a, b, out: formulas.relu_dot(a, b)
    return Work(a.size, (a, b), np.empty(len(a), np.float32), sides)


def _softmax(width: int) -> Work:
    x = _normal(IN_CACHE // width, width)
    sides = {"warpsimd": _mapped(softmax.softmax), "Numba": numba_peers.softmax}
    sides["torch"] = lambda x, out: torch.softmax(torch.from_numpy(x), 1, out=torch.from_numpy(out))
    sides["NumPy"] = lambda x, out: formulas.softmax(x)
    return Work(x.size, (x,), np.empty_like(x), sides)


def _saxpy(elements: int) -> Work:
    def with_torch(alpha: float, x: Data, y: Data, out: Data) -> Any:
        return torch.add(torch.from_numpy(y), torch.from_numpy(x), alpha=alpha, out=torch.from_numpy(out))

    x, y = _normal(2, elements)
    sides = {"warpsimd": saxpy.saxpy[ws.cdiv(len(x), 256)], "Numba": numba_peers.saxpy, "torch": with_torch}
    sides["NumPy"] = lambda alpha, x, y, out: np.add(np.multiply(x, alpha, out=out), y, out=out)
    return Work(x.size, (2.0, x, y), np.empty_like(x), sides)


def _mandelbrot() -> Work:
    real = np.linspace(-2.2, 0.8, 900, dtype=np.float32)
    imaginary = np.linspace(-1.2, 1.2, 721, dtype=np.float32)[:, None]
    sides = {"warpsimd": _mapped(mandelbrot.escape_time), "Numba": numba_peers.mandelbrot}
    return Work(real.size * imaginary.size, (real, imaginary), np.empty((721, 900), np.int32), sides)


def _nbody(fast_math: bool) -> Work:
    bodies = np.random.default_rng(0).random((2000, 4), np.float32)
    kernel = ws.kernel(inspect.unwrap(cast(Any, nbody.accelerate)), fast_math=fast_math)
    sides = {"warpsimd": kernel[ws.cdiv(len(bodies), nbody.TILE), nbody.WARPS], "Numba": numba_peers.nbody}
    return Work(len(bodies) ** 2, (bodies,), np.empty((len(bodies), 3), np.float32), sides)


def _spmv() -> Work:
    rng, size = np.random.default_rng(0), 20_000
    row_starts = np.cumsum([0, *rng.integers(0, 400, size)]).astype(np.int32)
    columns = rng.integers(0, size, row_starts[-1], np.int32)
    inputs = row_starts, columns, _normal(len(columns)), _normal(size)
    sides = {"warpsimd": spmv.spmv[size], "Numba": numba_peers.spmv}
    return Work(len(columns), inputs, np.empty(size, np.float32), sides)


def _operation(ours: Callable[..., Any], theirs: Callable[..., Any], *inputs: Data) -> Work:
    """Both sides allocate their result. The items are the elements of the first input."""
    tensors = [*map(torch.from_numpy, inputs)]
    sides = {"warpsimd": lambda *arrays: ours(*inputs), "torch": lambda *arrays: theirs(*tensors)}
    return Work(inputs[0].size, inputs, np.empty(0), sides)


def _add(rows: int, columns: int, order: Literal["C", "F"]) -> Work:
    x = _normal(rows, columns)
    return _operation(ws.elementwise(lambda a, b: a + b), torch.add, x, x.copy(order))


def _on_a_square(name: str, *arguments: Any) -> Work:
    def ours(x: Data) -> Any:
        return getattr(kernels, name)(x, *arguments)

    return _operation(ours, lambda x: getattr(torch, name)(x, *arguments), _normal(1000, 1000))


def _matmul(m: int, k: int, n: int) -> Work:
    return _operation(kernels.matmul, torch.matmul, _normal(m, k), _normal(k, n))._replace(items=m * k * n)


class Case(NamedTuple):
    target: float | None
    make: Callable[[], Work]
    is_in_mean: bool = False


CASES = {
    "cpu: relu_dot, rows of 32": Case(1.5, partial(_relu_dot, IN_CACHE)),
    "cpu: relu_dot, rows of 32, from memory": Case(1.5, partial(_relu_dot, IN_MEMORY)),
    **{f"cpu: softmax, rows of {n}": Case(1.1, partial(_softmax, n)) for n in (128, 1000, 8192, 32768)},
    "cpu: saxpy": Case(1, partial(_saxpy, IN_CACHE), True),
    "cpu: saxpy, from memory": Case(1, partial(_saxpy, IN_MEMORY)),
    "cpu: mandelbrot": Case(1, _mandelbrot, True),
    "cpu: nbody": Case(1, partial(_nbody, True), True),
    "cpu: nbody without fast_math": Case(1, partial(_nbody, False)),
    "cpu: spmv": Case(1, _spmv, True),
    "cpu: add, 64x64": Case(None, partial(_add, 64, 64, "C")),
    "cpu: add, 1000x1000, one transposed": Case(None, partial(_add, 1000, 1000, "F")),
    "cpu: kernels.softmax": Case(None, partial(_on_a_square, "softmax", 1)),
    "cpu: kernels.cumsum": Case(None, partial(_on_a_square, "cumsum", 1)),
    "cpu: kernels.sum, axis 0": Case(None, partial(_on_a_square, "sum", 0)),
    "cpu: kernels.matmul, 512x512x512": Case(None, partial(_matmul, 512, 512, 512)),
    "cpu: kernels.matmul, 1x768x768": Case(None, partial(_matmul, 1, 768, 768)),
}


def _seconds(run: Callable[..., Any], work: Work, threads: int = 1) -> float:
    with ws.backend("cpu"), patch.dict(os.environ, WARPSIMD_THREADS=str(threads)):
        start = time.perf_counter()
        run(*work.inputs, work.out)
        return time.perf_counter() - start


def _warm_seconds(run: Callable[..., Any], work: Work, threads: int = 1) -> float:
    """Each side refills the caches for itself, so that none profits from the one before it."""
    return min(_seconds(run, work, threads) for _ in range(CALLS_PER_TURN))


def _best(timers: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, float]:
    """The sides take turns, so that other work on the machine slows them alike."""
    times = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: min(x[name] for x in times) for name in timers}


def _verdict(ratio: float, target: float | None) -> dict[str, str]:
    outcome = f"{target} {'met' if ratio >= target else 'MISSED'}" if target else ""
    return {"Ratio": f"{ratio:.2f}", "Target": outcome}


def _check(work: Work) -> None:
    results = []
    for run in work.sides.values():
        work.out.fill(0)
        with ws.backend("cpu"):
            result = run(*work.inputs, work.out)
        results.append(np.array(work.out if result is None else np.asarray(result)))
        np.testing.assert_allclose(results[-1], results[0], rtol=1e-4, atol=1e-5 * abs(results[0]).max())


def speeds(names: list[str]) -> list[dict[str, str]]:
    """In millions of items a second."""
    torch.set_num_threads(1)
    rows, ratios = [], []
    for name in names:
        _check(work := CASES[name].make())
        times = _best({side: partial(_warm_seconds, run, work) for side, run in work.sides.items()})
        ours, *peers = times.values()
        figures = {f"{side} M/s": f"{work.items / x / 1e6:,.1f}" for side, x in times.items()}
        rows.append({"Workload": name, **figures, **_verdict(min(peers) / ours, CASES[name].target)})
        ratios += [min(peers) / ours] if CASES[name].is_in_mean else []
    if len(ratios) == sum(case.is_in_mean for case in CASES.values()):
        mean = statistics.geometric_mean(ratios)
        rows.append(
            {"Workload": "cpu: mean of saxpy, mandelbrot, nbody, spmv", **_verdict(mean, MEAN_TARGET)}
        )
    return rows


def _first_call(name: str, side: str) -> float:
    """Both sides compile a trivial function first, so that neither pays here for loading its compiler."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, WARPSIMD_CACHE_DIR=folder):
        with ws.backend("cpu"):
            ws.elementwise(lambda x: x + 1)(np.zeros(1))
        numba_peers.peer(lambda x: x[0] + 1)(np.zeros(1))
        work = CASES[name].make()
        return _seconds(work.sides[side], work) - _seconds(work.sides[side], work)


def first_calls() -> list[dict[str, str]]:
    """What tracing and compiling add to a call, in a new process with an empty cache."""
    rows = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:

        def in_new_process(name: str, side: str) -> float:
            return pool.submit(_first_call, name, side).result()

        for name in (name for name, case in CASES.items() if case.target and "memory" not in name):
            timers = {side: partial(in_new_process, name, side) for side in ("warpsimd", "Numba")}
            ours, theirs = _best(timers, FIRST_CALL_ROUNDS).values()
            times = {"warpsimd ms": f"{1e3 * ours:.0f}", "Numba ms": f"{1e3 * theirs:.0f}"}
            rows.append({"Workload": name.replace("cpu", FIRST_CALLS), **times, **_verdict(theirs / ours, 1)})
    return rows


def two_cores() -> dict[str, str]:
    work = _mandelbrot()
    one, two = _best(
        {str(n): partial(_warm_seconds, work.sides["warpsimd"], work, n) for n in (1, 2)}
    ).values()
    times = {"One thread ms": f"{1e3 * one:.1f}", "Two threads ms": f"{1e3 * two:.1f}"}
    return {"Workload": f"{TWO_CORES}: mandelbrot", **times, **_verdict(one / two, TWO_CORES_TARGET)}
