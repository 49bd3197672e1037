"""`ws.jit` functions of rows of any width, in the plainest code, against torch and torch.compile.

Every side is timed inside CUDA graphs, so the host's overhead does not count.
"""

import math
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import cupy as cp
import torch
from torch.nn import functional

import warpsimd as ws
from warpsimd import Simd, f32, i64

NAMED, FIRST_CALL, SWEEP = "jit rows: named", "jit rows: first call", "jit rows: sweep"
EPSILON = 1e-5
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
# A result's dtype gives its relative and its absolute tolerance.
TOLERANCES = {torch.float32: (2e-5, 5e-4), torch.bfloat16: (2**-6, 2**-7)}
CHECKED_ELEMENTS = 2**22
SECONDS_PER_SHAPE, SECONDS_PER_GRAPH = 0.2, 0.004
MOST_CALLS_PER_GRAPH, FEWEST_ROUNDS, MOST_ROUNDS = 32, 3, 100
PROCESSES = 12

Row = dict[str, str]
Call = Callable[[], Any]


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


class WrongResult(Exception):
    """A contender disagrees with the reference."""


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


def draw_shapes(seed: int, count: int = 40) -> list[Shape]:
    """Widths and sizes are log-uniform, and every second width is rounded to a multiple of 64."""
    generator, shapes = random.Random(seed), []
    for index in range(count):
        multiple = 64 if index % 2 else 1
        width = multiple * max(1, round(2 ** generator.uniform(0, 18) / multiple))
        rows = max(1, int(2 ** generator.uniform(16, 27) / width))
        shapes.append(Shape(generator.choice(list(FUNCTIONS)), generator.choice(list(DTYPES)), rows, width))
    return shapes


def make_inputs(shape: Shape, device: str = "cuda") -> list[Any]:
    torch.manual_seed(0)
    function = FUNCTIONS[shape.function]
    normal = partial(torch.randn, dtype=DTYPES[shape.dtype], device=device)
    inputs = [normal(shape.rows, shape.width), *(normal(shape.width) for _ in range(function.parameters))]
    if function.has_labels:
        inputs.append(torch.randint(shape.width, (shape.rows,), device=device))
    return inputs


def our_side(shape: Shape, inputs: Sequence[Any]) -> dict[str, Call]:
    """Wraps the function anew each time, so that it keeps no trace from an earlier measurement."""
    return {"warpsimd": partial(ws.jit(FUNCTIONS[shape.function].ours), *inputs)}


def peers(shape: Shape, inputs: Sequence[Any]) -> dict[str, Call]:
    """Resets torch.compile, which would otherwise stop compiling after a few shapes of one function."""
    torch.compiler.reset()
    eager = FUNCTIONS[shape.function].torch
    compiled = torch.compile(eager, dynamic=False, fullgraph=True)
    return {"torch": partial(eager, *inputs), "torch.compile": partial(compiled, *inputs)}


def check(shape: Shape, inputs: Sequence[Any], contenders: Mapping[str, Call]) -> None:
    """Compares each result with torch's in f64, on a sample of rows that includes the first and the last."""
    function, (x, *others) = FUNCTIONS[shape.function], inputs
    sample = torch.randperm(shape.rows, device=x.device)[: CHECKED_ELEMENTS // shape.width]
    sample = torch.cat([sample, sample.new_tensor([0, shape.rows - 1])])
    others = [other[sample] if function.has_labels else other.double() for other in others]
    expected = function.torch(x[sample].double(), *others)
    # Every result is kept until all are checked, so that none can land on memory that holds the answer.
    results = {name: call() for name, call in contenders.items()}
    for name, result in results.items():
        relative, absolute = TOLERANCES[result.dtype]
        if shape.function == "softmax":
            absolute = 0  # The results of a wide row are all smaller than the usual tolerance.
        has_right_shape = result.shape == (shape.rows, *expected.shape[1:])
        if not (has_right_shape and torch.allclose(result[sample].double(), expected, relative, absolute)):
            raise WrongResult(f"{name} gives a wrong result")


def _time_each(calls: Sequence[Call]) -> list[float]:
    """Gives each call's seconds on the GPU. The host waits only at the end, so that the GPU stays busy."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(calls) + 1)]
    events[0].record()
    for call, event in zip(calls, events[1:], strict=True):
        call()
        event.record()
    events[-1].synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in pairwise(events)]


def _capture(call: Call) -> tuple[Call, int]:
    """Gives the replay of a graph that repeats the call, and how many times it does so."""
    # These calls also load the kernels, which a capture cannot do.
    repeats = min(math.ceil(SECONDS_PER_GRAPH / min(_time_each([call] * 3))), MOST_CALLS_PER_GRAPH)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(repeats):
            call()
    return graph.replay, repeats


def time_in_graphs(contenders: Mapping[str, Call], budget: float = SECONDS_PER_SHAPE) -> dict[str, float]:
    """Gives the median seconds per call. Contenders alternate for about `budget` seconds in all."""
    replays, repeats = zip(*map(_capture, contenders.values()), strict=True)
    # A graph's first replay also uploads it, so this round serves only to count the others.
    rounds = min(max(int(budget / sum(_time_each(replays))), FEWEST_ROUNDS), MOST_ROUNDS)
    seconds = _time_each(replays * rounds)
    return {
        name: statistics.median(seconds[index :: len(replays)]) / repeats[index]
        for index, name in enumerate(contenders)
    }


def _compile_sides(shape: Shape) -> None:
    # Inductor's cache keys are pickles, which name the first module that has a global called `torch`.
    # Moving the main script to the end makes that the same module in every process.
    sys.modules["__mp_main__"] = sys.modules.pop("__mp_main__")
    inputs = make_inputs(shape)
    with suppress(Exception):  # The shape's measurement meets the error again, and reports it.
        peers(shape, inputs)["torch.compile"]()
        our_side(shape, inputs)["warpsimd"]()
    del inputs
    torch.cuda.empty_cache()


def warm_caches(shapes: Sequence[Shape], processes: int = PROCESSES) -> None:
    """Fills the disk caches of torch.compile and warpsimd in parallel, since a shape compiles for seconds.

    The processes are spawned, so a script that calls this needs an `if __name__ == "__main__"` guard.
    """
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Otherwise each process starts a pool of its own.
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        pending = {shape: pool.submit(_compile_sides, shape) for shape in shapes[1:]}
        # This process takes a shape too, so that it imports the compilers while it would be waiting.
        for shape in shapes[:1]:
            _compile_sides(shape)
    for shape, future in pending.items():
        if error := future.exception():
            print(f"{shape.name} was not compiled ahead: {error!r}", file=sys.stderr)


def _verdict(target: str, is_met: bool) -> str:
    return f"{target} {'met' if is_met else 'MISSED'}"


def measure(shape: Shape) -> tuple[float, Row]:
    """Gives the ratio and a table's row. A failure has a ratio of 0, so that the other shapes still run."""
    inputs = make_inputs(shape)
    contenders = our_side(shape, inputs) | peers(shape, inputs)
    try:
        check(shape, inputs, contenders)
    except Exception as error:
        print(f"{shape.name}: {type(error).__name__}: {error}", file=sys.stderr)
        return 0, {"Workload": shape.name, "Ratio": "FAILED"}
    moved = sum(x.nbytes for x in inputs) + contenders["warpsimd"]().nbytes
    seconds = time_in_graphs(contenders)
    ours = seconds.pop("warpsimd")
    ratio = min(seconds.values()) / ours
    # A sweep is long, so a run that is cut short should still show something.
    print(f"{shape.name}: {ratio:.3f}", file=sys.stderr)
    return ratio, {
        "Workload": shape.name,
        "warpsimd µs": f"{ours * 1e6:.1f}",
        "GB/s": f"{moved / ours / 1e9:,.0f}",
        **{f"{peer} µs": f"{theirs * 1e6:.1f}" for peer, theirs in seconds.items()},
        "Ratio": f"{ratio:.3f}",
    }


def named() -> list[Row]:
    rows = []
    warm_caches([*NAMED_TARGETS])
    for shape, target in NAMED_TARGETS.items():
        ratio, row = measure(shape)
        rows.append(row | {"Target": _verdict(str(target), ratio >= target) if target else ""})
    return rows


def summary(ratios: Sequence[float]) -> list[Row]:
    figures = [
        ("worst ratio", min(ratios), 0.75),
        ("share at 0.9 or more", statistics.fmean(ratio >= 0.9 for ratio in ratios), 0.85),
        ("geometric mean", statistics.geometric_mean(ratios) if all(ratios) else 0, 1.05),
    ]
    return [
        {"Sweep": name, "Value": f"{value:.3f}", "Target": _verdict(str(target), value >= target)}
        for name, value, target in figures
    ]


def sweep(seed: int, count: int = 40) -> tuple[list[Row], list[Row]]:
    """Gives a table of the shapes in order of width, and its summary."""
    shapes = sorted(draw_shapes(seed, count), key=lambda shape: shape.width)
    warm_caches(shapes)
    ratios, rows = zip(*map(measure, shapes), strict=True)
    return list(rows), summary(ratios)


def time_first_call(shape: Shape) -> float:
    """Gives the wall-clock seconds of a first call. It needs a new process with empty caches."""
    inputs = make_inputs(shape)
    cp.cuda.Device().synchronize()  # This keeps the start of CUDA, in both libraries, out of the time.
    start = time.perf_counter()
    ours = our_side(shape, inputs)
    ours["warpsimd"]()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    check(shape, inputs, ours)
    return seconds


def _first_call_row(shape: Shape) -> Row:
    script = f"from benchmarks.jit_rows import Shape, time_first_call; print(time_first_call({shape!r}))"
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("WARPSIMD_CACHE_DIR", "CUDA_CACHE_PATH"), folder)
        command, root = [sys.executable, "-c", script], Path(__file__).parents[1]
        process = subprocess.run(command, cwd=root, env=os.environ | caches, stdout=subprocess.PIPE)
    seconds = math.inf if process.returncode else float(process.stdout.split()[-1])
    return {
        "First call": shape.name,
        "Seconds": "FAILED" if process.returncode else f"{seconds:.2f}",
        "Target": _verdict(f"under {FIRST_CALL_SECONDS}", seconds < FIRST_CALL_SECONDS),
    }


def first_calls() -> list[Row]:
    """The processes run side by side, since each spends most of its time on imports."""
    with ThreadPoolExecutor(len(FIRST_CALL_SHAPES)) as pool:
        return list(pool.map(_first_call_row, FIRST_CALL_SHAPES))
