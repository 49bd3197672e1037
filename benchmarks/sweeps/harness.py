"""Draws a family's workloads, checks and times them, and reports the ratios as tables and a plot."""

import multiprocessing
import os
import random
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol

import cupy as cp
import torch
from matplotlib.figure import Figure

from benchmarks.sweeps.timing import Call, time_in_turn

PROCESSES, SECONDS_PER_WORKLOAD = 14, 0.06
OURS = "warpsimd"

Row = dict[str, str]


class Trial(NamedTuple):
    """The calls of one workload, on inputs that are already on the GPU."""

    ours: Call
    is_right: Callable[[Any], bool]  # It gets the result of `ours`.
    peers: Mapping[str, Call]
    uncaptured_peers: Mapping[str, Call] = {}  # These are CuPy's calls, which torch's graphs cannot hold.


class Workload(Protocol):
    """It is sent to another process, so it must be picklable."""

    @property
    def name(self) -> str: ...
    @property
    def scale(self) -> float:
        """What the tables are sorted by, and the plot's horizontal axis."""

    def prepare(self) -> Trial: ...


class Targets(NamedTuple):
    worst: float | None = None
    share: float | None = None  # the share of the ratios that must be 0.9 or more
    mean: float | None = None


class Family(NamedTuple):
    name: str
    draw: Callable[[random.Random, int], Workload]  # The int is the multiple to which sizes are rounded.
    targets: Targets
    named: Mapping[Any, float | None]  # workloads that are timed whatever the seed, with their targets
    scale_label: str

    def drawn(self, seed: int, count: int) -> list[Workload]:
        generator = random.Random(seed)
        workloads = [self.draw(generator, 64 if index % 2 else 1) for index in range(count)]
        return sorted(workloads, key=lambda workload: workload.scale)


class Measurement(NamedTuple):
    workload: Workload
    seconds: dict[str, float]  # This is empty if the workload failed.

    @property
    def ratio(self) -> float:
        """The fastest peer's time over ours. A failure has a ratio of 0, so that the others still run."""
        peers = [seconds for name, seconds in self.seconds.items() if name != OURS]
        return min(peers) / self.seconds[OURS] if peers else 0

    @property
    def row(self) -> Row:
        times = {f"{name} µs": f"{seconds * 1e6:.1f}" for name, seconds in self.seconds.items()}
        return {"Workload": self.workload.name, "Ratio": f"{self.ratio:.3f}" if times else "FAILED", **times}


def log_uniform(generator: random.Random, least: float, most: float, multiple: int = 1) -> int:
    return multiple * max(1, round(least * (most / least) ** generator.random() / multiple))


def _check(workload: Workload) -> None:
    """Also compiles every side, in the process that will time them."""
    trial = workload.prepare()
    if not trial.is_right(trial.ours()):
        raise AssertionError("warpsimd gives a wrong result")
    for peer in (*trial.peers.values(), *trial.uncaptured_peers.values()):
        peer()


def _time(workload: Workload) -> dict[str, float]:
    trial = workload.prepare()
    return time_in_turn({OURS: trial.ours, **trial.peers}, trial.uncaptured_peers, SECONDS_PER_WORKLOAD)


def free_memory() -> None:
    """All the processes share the GPU's memory."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    cp.get_default_memory_pool().free_all_blocks()


def _attempt(step: Callable[[Workload], Any], workload: Workload) -> Any:
    """Returns False if the step fails."""
    torch.manual_seed(0)
    try:
        return step(workload)
    except Exception as error:
        print(f"{workload.name}: {type(error).__name__}: {error}", file=sys.stderr, flush=True)
        return False
    finally:
        free_memory()


def measure(workloads: Sequence[Workload], processes: int = PROCESSES) -> Iterator[Measurement]:
    """Compiles and checks the workloads side by side, and then times them one at a time, in order.

    It starts other processes, so a script that calls this needs an `if __name__ == "__main__"` guard.
    """
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Otherwise each process starts a pool of its own.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "warpsimd.kernels"])
    idle: SimpleQueue[Executor] = SimpleQueue()

    def check(workload: Workload) -> Executor | None:
        worker = idle.get()
        try:
            return None if worker.submit(_attempt, _check, workload).result() is False else worker
        finally:
            idle.put(worker)

    with ExitStack() as stack, ThreadPoolExecutor(processes) as threads:
        for _ in range(min(processes, len(workloads))):
            idle.put(stack.enter_context(ProcessPoolExecutor(1, context)))
        for workload, worker in zip(workloads, list(threads.map(check, workloads)), strict=True):
            seconds = worker and worker.submit(_attempt, _time, workload).result()
            yield Measurement(workload, seconds or {})


def verdict(target: float | None, value: float) -> str:
    return "" if target is None else f"{target} {'met' if value >= target else 'MISSED'}"


def summary(family: Family, ratios: Sequence[float]) -> list[Row]:
    figures = {
        "worst ratio": min(ratios),
        "share at 0.9 or more": statistics.fmean(ratio >= 0.9 for ratio in ratios),
        "geometric mean": statistics.geometric_mean(ratios) if all(ratios) else 0,
    }
    return [
        {family.name: name, "Value": f"{value:.3f}", "Target": verdict(target, value)}
        for (name, value), target in zip(figures.items(), family.targets, strict=True)
    ]


def plot(sweeps: Sequence[tuple[Family, Sequence[Measurement]]], path: Path) -> None:
    """Draws every ratio, in a panel for each family."""
    columns = min(len(sweeps), 3)
    rows = -(-len(sweeps) // columns)
    figure = Figure(figsize=(3.7 * columns, 3 * rows), layout="constrained")
    for index, (family, measurements) in enumerate(sweeps):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.axhline(1, color="gray", linewidth=1)
        axes.loglog([x.workload.scale for x in measurements], [x.ratio for x in measurements], ".", base=2)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set(title=family.name, xlabel=family.scale_label, ylabel="ratio")
    figure.savefig(path, dpi=100)


def sweep(families: Sequence[Family], seed: int, count: int, plot_path: Path) -> Iterator[list[Row]]:
    """Yields three tables for each family: its named workloads, its drawn ones, and their summary."""
    drawn = [family.drawn(seed, count) for family in families]
    results = measure(
        [x for family, more in zip(families, drawn, strict=True) for x in (*family.named, *more)]
    )
    sweeps = []
    for family in families:
        named = zip(family.named.values(), results, strict=False)
        yield [x.row | {"Target": verdict(target, x.ratio)} for target, x in named]
        measurements = [next(results) for _ in range(count)]
        yield [x.row for x in measurements]
        yield summary(family, [x.ratio for x in measurements])
        sweeps.append((family, measurements))
    if sweeps:
        plot(sweeps, plot_path)
