"""Launch overhead: what calls cost when their arrays are so small that the host's time dominates."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import cupy as cp
import torch

import warpsimd as ws
from benchmarks import triton_peers
from examples.bias_relu import bias_relu
from examples.mnist import Network
from examples.saxpy import saxpy
from examples.softmax import softmax
from warpsimd import kernels
from warpsimd.experimental import to_host
from warpsimd.kernels import Tensor

ROUNDS, CALLS, PROCESSES = 15, 500, 3
Row = dict[str, str]
Call = Callable[[], Any]


def in_turn(contenders: Mapping[str, Call]) -> dict[str, float]:
    """Gives wall-clock seconds per call up to a synchronisation, so the slower of host and GPU counts."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + ROUNDS):
        for name, call in contenders.items():
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            ws.synchronize()
            samples[name].append((time.perf_counter() - start) / CALLS)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def row(name: str, ours: float, peer: str, theirs: float, target: float | None = None) -> Row:
    ratio = theirs / ours
    return {
        "Workload": name,
        "warpsimd µs": f"{ours * 1e6:,.1f}",
        "Peer": peer,
        "Peer µs": f"{theirs * 1e6:,.1f}",
        "Ratio": f"{ratio:.2f}",
        "Target": f"{target:.3g} {'met' if ratio >= target else 'MISSED'}" if target else "",
    }


def require_close(name: str, result: Any, expected: Any) -> None:
    result, expected = (to_host(x).astype(float) for x in (result, expected))
    if result.shape != expected.shape or not abs(result - expected).max() <= 1e-5 * abs(expected).max():
        raise SystemExit(f"{name} gives a wrong result")


def warm_launch() -> Iterator[Row]:
    x, y, out = (cp.random.default_rng(seed).standard_normal(1024, cp.float32) for seed in range(3))
    a, b, c = map(torch.from_dlpack, (x, y, out))
    launches: dict[str, Call] = {
        "CuPy": lambda: saxpy[4](2.0, x, y, out),
        "torch": lambda: saxpy[4](2.0, a, b, c),
        "Triton": lambda: triton_peers.one_block_saxpy_kernel[(1,)](2.0, a, b, c),
    }
    seconds = in_turn(launches)
    for name, launch in launches.items():
        out.fill(0)
        launch()
        require_close(f"saxpy by {name}", out, 2 * x + y)
    for library in "CuPy", "torch":
        yield row(f"warm `saxpy`, {library} arrays", seconds[library], "Triton", seconds["Triton"], 1)

    square = a.reshape(32, 32)
    pairs: list[tuple[str, Call, Call]] = [
        ("`jit` softmax", lambda: softmax(a), lambda: torch.softmax(a, 0)),
        ("`elementwise` bias_relu", lambda: bias_relu(a, b), lambda: torch.relu(a + b)),
        ("`kernels.matmul`", lambda: kernels.matmul(square, square), lambda: square @ square),
    ]
    for name, ours, theirs in pairs:
        seconds = in_turn({"ours": ours, "torch": theirs})
        require_close(name, ours(), theirs())
        yield row(f"warm {name}, torch arrays", seconds["ours"], "torch", seconds["torch"])


class _Affine:
    """One formula, written with constants and with three attributes that each call must guard."""

    def __init__(self) -> None:
        self.scale, self.shift, self.is_on = 2.0, 3.0, True
        self.kernels = ws.elementwise(lambda x: x * 2.0 + 3.0), ws.elementwise(self._in_a_kernel)
        self.graphs = ws.graph(lambda x: _affine(x, 2.0, 3.0)), ws.graph(self._on_the_host)

    def _in_a_kernel(self, x: Any) -> Any:
        return x * self.scale + self.shift if self.is_on else x

    def _on_the_host(self, x: Any) -> Any:
        return _affine(x, self.scale, self.shift) if self.is_on else x


_affine = ws.elementwise(lambda x, scale, shift: x * scale + shift)


def guarded_state() -> Iterator[Row]:
    affine, x = _Affine(), cp.random.default_rng(0).standard_normal(1024, cp.float32)
    pairs: dict[str, Any] = {"warm launch": affine.kernels, "graph's replay": affine.graphs}
    for kind, (plain, watching) in pairs.items():
        for library, array in {"CuPy": x, "torch": torch.from_dlpack(x)}.items():
            affine.scale = 2.0
            seconds = in_turn({"plain": partial(plain, array), "watching": partial(watching, array)})
            affine.scale = 5.0
            require_close(f"a {kind} after a change", watching(array), x * 5 + 3)
            name = f"{kind} with three guarded attributes, {library} arrays"
            yield row(name, seconds["watching"], "no attributes", seconds["plain"], 1 / 1.1)


# For each contender: what a new process imports, and the function that it then calls.
FIRST_CALLS = {
    "CuPy": ("import cupy as library; from examples.saxpy import saxpy", "saxpy[4]"),
    "torch": ("import torch as library; from examples.saxpy import saxpy", "saxpy[4]"),
    "Triton": (
        "import torch as library; from benchmarks.triton_peers import *",
        "one_block_saxpy_kernel[1,]",
    ),
}
FIRST_CALL = """
import time, numpy
{}
on_gpu = {{"device": "cuda"}} if library.__name__ == "torch" else {{}}
x, y, out = (library.asarray(numpy.full(1024, k, "f4"), **on_gpu) for k in (1, 3, 0))
start = time.perf_counter()
{}(2.0, x, y, out)
result = out.tolist()
print(time.perf_counter() - start)
assert result == [5] * 1024
"""


def _first_call(contender: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("WARPSIMD_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"), folder)
        command = [sys.executable, "-c", FIRST_CALL.format(*FIRST_CALLS[contender])]
        return float(subprocess.check_output(command, cwd=Path(__file__).parents[1], env=os.environ | caches))


def first_call() -> Iterator[Row]:
    seconds = {name: statistics.median(_first_call(name) for _ in range(PROCESSES)) for name in FIRST_CALLS}
    yield row("first `saxpy`, empty cache", seconds["CuPy"], "Triton", seconds["Triton"], 1 / 0.3)
    yield row("the same on torch arrays, which imports CuPy", seconds["torch"], "Triton", seconds["Triton"])


def _captured_by_torch(function: Call) -> Call:
    function()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function()

    def replay() -> Any:
        graph.replay()
        return result

    return replay


def mnist_forward() -> Iterator[Row]:
    network, x = Network("cuda"), Tensor(cp.random.default_rng(0).random((64, 784), cp.float32))
    layers = network.first, network.second
    images, w1, b1, w2, b2 = (
        torch.from_dlpack(y.array) for y in (x, *(y for layer in layers for y in (layer.weight, layer.bias)))
    )

    def by_torch() -> Any:
        return torch.softmax(torch.addmm(b2, torch.relu(torch.addmm(b1, images, w1)), w2), -1)

    contenders: dict[str, Call] = {
        "plain": partial(network.forward, x),
        "graph": partial(ws.graph(network.forward), x),
        "dependent": partial(ws.graph(network.forward, dependent=True), x),
        "torch": by_torch,
        "torch's graph": _captured_by_torch(by_torch),
    }
    seconds = in_turn(contenders)
    x.array[...] = 1 - x.array  # A result that is merely left over from an earlier call is then wrong.
    for name, call in contenders.items():
        require_close(f"the forward pass by {name}", call(), by_torch())
    as_graph = "torch's graph", seconds["torch's graph"]
    yield row("MNIST forward, batch 64", seconds["plain"], "torch", seconds["torch"], 1)
    yield row("as a graph", seconds["graph"], *as_graph)
    yield row("as a graph with `dependent=True`", seconds["dependent"], *as_graph, 1.5)


WORKLOADS = {
    "host side: warm launch": warm_launch,
    "host side: guarded state": guarded_state,
    "host side: first call": first_call,
    "host side: MNIST forward": mnist_forward,
}
