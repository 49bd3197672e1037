"""Fits the timings of matmul's cost model, and writes them to `kernels/gemm/timings.py`.

    python -m benchmarks.matmul_timings measure times.jsonl   # on an H100, in about five minutes
    python -m benchmarks.matmul_timings fit times.jsonl       # anywhere

A new variant needs a first guess in that file. New timings can change how a sum is cut, and so the last
bits of a product.
"""

import argparse
import json
import math
import multiprocessing
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.sweeps.harness import PROCESSES, Family, free_memory
from benchmarks.sweeps.matmul import DTYPES, HALVES, SINGLES, Product
from benchmarks.sweeps.timing import MOST_CALLS_PER_BATCH, events_around, seconds_between
from warpsimd.experimental import replayed_operation
from warpsimd.kernels.arrays import as_dtype
from warpsimd.kernels.gemm import cost_model, dispatch, timings
from warpsimd.kernels.gemm.cost_model import H100, Layout, Problem, Work
from warpsimd.kernels.gemm.operands import MIN_ELEMENTS_FOR_LINES, Alignment
from warpsimd.kernels.gemm.variants import VARIANTS, Timing, Variant, variants_for

SEEDS, SHAPES = range(4), 48
LONGEST = 1200  # Products that are estimated to take more µs than this are left out.
SLOWEST = 1.8  # So are the options that are estimated to take this many times as long as the best.
SPLITS_PER_VARIANT, ROUNDS = 2, 3
BATCH = 200  # A graph repeats a call for about this many µs.
BY_NAME = {variant.name: variant for variant in VARIANTS}
PULL = 0.1
HEADER = '''"""The variants' timings on Hopper. `benchmarks/matmul_timings.py` writes this file."""

from warpsimd.kernels.gemm.variants import Timing

TIMINGS = {
'''


class Option(NamedTuple):
    product: Product
    variant: Variant
    splits: int

    @property
    def work(self) -> Work:
        problem, product = _problem(self.product), self.product
        a_row = product.m if "A" in product.transposed and product.m > 1 else product.k
        b_row = product.k if "B" in product.transposed else product.n
        size = problem.dtype.itemsize
        a, b = (
            Alignment.of_rows(size, row * size, is_small=lines * product.k < MIN_ELEMENTS_FOR_LINES)
            for row, lines in ((a_row, product.m), (b_row, product.n))
        )
        layout = Layout((a, b), ("A" not in product.transposed, "B" in product.transposed))
        return cost_model.work(self.variant, problem, self.splits, layout, H100)

    @property
    def estimate(self) -> float:
        return self.work.time(timings.TIMINGS[self.variant.name])


def _problem(product: Product) -> Problem:
    return Problem.near(
        as_dtype(DTYPES[product.dtype], fp8=True), product.batches, product.m, product.k, product.n
    )


def _unbatched(family: Family, seeds: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Yields M, K and N of each drawn product, with its batches joined to N if M is short, or else to M."""
    drawn: list[Any] = [x for seed in seeds for x in family.drawn(seed, SHAPES)]
    for _, m, k, n, _, batches in drawn:
        yield (m, k, n * batches) if m < 32 else (m * batches, k, n)


def _products() -> Iterator[Product]:
    """Yields aligned and misaligned products. They have few layouts, since each layout must be compiled."""
    yield from (x for family in (HALVES, SINGLES) for x in family.named if x.batches == 1)
    for family, dtype, seeds in (HALVES, "bf16", SEEDS), (SINGLES, "f32", SEEDS), (SINGLES, "f64", SEEDS[:1]):
        for index, (m, k, n) in enumerate(_unbatched(family, seeds)):
            transposed = ["B", "", "A" if m > n else "B"][index % 3]
            padded_m = m + -m % 8 * (transposed == "A")
            yield Product(
                dtype, padded_m, k + -k % (64 if k > 32 else 8), n + -n % (64 if n > 64 else 8), transposed
            )
            yield Product(dtype, m, k | 1, n | 1, transposed)
            if dtype == "bf16":
                yield Product(
                    dtype, m + m % 2 * (transposed == "A"), k // 4 * 4 + 2, n // 4 * 4 + 2, transposed
                )


def _fp8_products() -> Iterator[Product]:
    """Yields K-major, aligned products, since any other is copied into that form."""
    for m, k, n in _unbatched(HALVES, SEEDS):
        yield Product("fp8", m, k + -k % 128, n + -n % 64, "B")


def _options(product: Product) -> list[Option]:
    problem = _problem(product)
    variants = cost_model.plausible(variants_for(problem.dtype), problem)
    options = []
    for variant in (x for x in variants if product.dtype != "f64" or x.family == "mma"):
        own = [Option(product, variant, splits) for splits in cost_model.splits_to_try(variant, problem)]
        options += sorted(own, key=lambda x: x.estimate)[:SPLITS_PER_VARIANT]
    best = min((x.estimate for x in options), default=0)
    return [x for x in options if x.estimate <= SLOWEST * best] if best <= LONGEST else []


def _calls(options: list[Option]) -> Iterator[Callable[[], Any]]:
    """Yields a call for each option. They must all have one variant."""
    launch = _launcher(options[0].variant)
    for product, _, splits in options:
        a, b = product.operands()
        result = DTYPES["bf16" if product.dtype == "fp8" else product.dtype]
        yield partial(launch, splits, a, b, a.new_empty(product.m, product.n, dtype=result))


@cache
def _launcher(variant: Variant) -> Callable[..., Any]:
    return replayed_operation(lambda splits, a, b, out: dispatch.launch(variant, splits, a, b, out, None))


def _compile(options: list[Option]) -> None:
    for call in _calls(options):
        call()


def _time(options: list[Option]) -> Iterator[str]:
    # `torch.cuda.graph` would wait for the GPU and free its memory each time, which takes most of the time.
    pool, graphs = torch.cuda.graph_pool_handle(), []  # The pool lasts only as long as a graph that uses it.
    for call, option in zip(_calls(options), options, strict=True):
        repeats = min(math.ceil(BATCH / option.estimate), MOST_CALLS_PER_BATCH)
        graphs.append(graph := torch.cuda.CUDAGraph())
        graph.capture_begin(pool)
        for _ in range(repeats):
            call()
        graph.capture_end()
        _, *seconds = seconds_between([events_around(graph.replay) for _ in range(1 + ROUNDS)])
        time = statistics.median(seconds) / repeats * 1e6
        yield json.dumps([option.product, option.variant.name, option.splits, time])


def _measure_share(compiled: Any, lock: Any, path: Path, groups: list[list[Option]]) -> None:
    """All the processes compile side by side, and then each has the GPU to itself."""
    with torch.cuda.stream(torch.cuda.Stream()):
        try:
            for group in groups:
                _compile(group)
                free_memory()
        finally:
            compiled.wait()
        with lock, path.open("a") as file:
            for group in groups:
                file.writelines(f"{line}\n" for line in _time(group))
                free_memory()


def measure(path: Path) -> None:
    groups = defaultdict(list)  # The options of a group share most of their kernels.
    # Smaller products reuse the memory of larger ones.
    for product in sorted(
        [*_products(), *_fp8_products()], key=lambda x: -(x.m * x.k + x.k * x.n + x.m * x.n)
    ):
        for option in _options(product):
            groups[option.variant, product.dtype, product.transposed].append(option)
    ordered = sorted(groups.values(), key=lambda x: (x[0].variant.family, len(x)))
    path.write_text("")
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(PROCESSES) as pool:
        work = partial(_measure_share, manager.Barrier(PROCESSES), manager.Lock(), path)
        list(pool.map(work, [ordered[first::PROCESSES] for first in range(PROCESSES)]))


def _fitted(times: dict[Option, float]) -> Timing:
    """Minimises the relative error. A pull towards typical values settles what few options depend on."""
    from scipy.optimize import least_squares

    work, logs = Work(*np.array([x.work for x in times]).T), np.log([*times.values()])

    def errors(x: Any) -> Any:
        # A step's two times trade off against each other, so they are pulled together and not to a value.
        priors = [x[1] - x[3], x[0], x[2] - x[0] + 1, *x[4:] * 3]
        return [*np.log(work.time(Timing(*np.exp(x)))) - logs, *np.array(priors) * PULL]

    least = [-np.inf] * (len(Timing._fields) - 1) + [0]  # An uneven load never helps.
    best = least_squares(
        errors, np.full(len(least), 0.01), bounds=(least, np.inf), loss="soft_l1", f_scale=0.1
    )
    return Timing(*(float(f"{x:.3g}") for x in np.exp(best.x)))


def fit(path: Path) -> None:
    rows = map(json.loads, path.read_text().splitlines())
    times = {Option(Product(*product), BY_NAME[name], splits): time for product, name, splits, time in rows}
    by_variant: dict[str, dict[Option, float]] = defaultdict(dict)
    by_product: dict[Product, list[Option]] = defaultdict(list)
    for option, time in times.items():
        by_variant[option.variant.name][option] = time
        by_product[option.product].append(option)
    timings.TIMINGS.update({name: _fitted(own) for name, own in by_variant.items()})
    table = "".join(f'    "{name}": Timing{tuple(timings.TIMINGS[name])},\n' for name in BY_NAME)
    Path(timings.__file__).write_text(HEADER + table + "}\n")
    losses = [
        times[min(x, key=lambda y: y.estimate)] / min(map(times.__getitem__, x)) for x in by_product.values()
    ]
    print(f"Chosen over best: mean {statistics.geometric_mean(losses):.3f}, worst {max(losses):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["measure", "fit"])
    parser.add_argument("times", type=Path, help="the file of measurements")
    options = parser.parse_args()
    (measure if options.step == "measure" else fit)(options.times)
