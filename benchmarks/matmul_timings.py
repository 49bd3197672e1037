"""Fits the timings of matmul's cost model, and writes them to `kernels/gemm/timings.py`.

    python -m benchmarks.matmul_timings measure times.jsonl   # on an H100 or H200, in about ten minutes
    python -m benchmarks.matmul_timings fit times.jsonl       # anywhere
    python -m benchmarks.matmul_timings refine times.jsonl    # fits only the variants that the file has
    python -m benchmarks.matmul_timings validate times.jsonl  # cross-validates the model, and writes nothing

A new variant needs a first guess in that file. The fit allows for the measuring card's DRAM speed.
New timings can change how a sum is cut, and so the last bits of a product.
"""

import argparse
import json
import math
import multiprocessing
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.sweeps.harness import PROCESSES, Family, free_memory, log_uniform
from benchmarks.sweeps.matmul import DTYPES, HALVES, SINGLES, Product
from benchmarks.sweeps.timing import MOST_CALLS_PER_BATCH, events_around, seconds_between
from warpsimd.experimental import replayed_operation
from warpsimd.kernels.arrays import as_dtype
from warpsimd.kernels.gemm import cost_model, dispatch, timings, tiny
from warpsimd.kernels.gemm.cost_model import H100, H100_DRAM_SPEED, Layout, Problem, Work
from warpsimd.kernels.gemm.operands import MIN_ELEMENTS_FOR_LINES, Alignment
from warpsimd.kernels.gemm.variants import VARIANTS, Factors, Timing, Variant, variants_for

SEEDS, MORE_F32_SEEDS, SHAPES = range(4), (4, 5, 7, 8), 48
SHALLOW_PRODUCTS, SHALLOW_SIZES = 120, [(2, 128), (1, 32), (64, 16_384)]  # a short side, K, a long side
LONGEST = 1200  # Products that are estimated to take more µs than this are left out.
SLOWEST = 1.8  # So are the options that are estimated to take this many times as long as the best.
SPLITS_PER_VARIANT, ROUNDS = 2, 3
BATCH = 200  # A graph repeats a call for about this many µs.
BY_NAME = {variant.name: variant for variant in VARIANTS}
FAMILIES = list(dict.fromkeys(variant.family for variant in VARIANTS))
WEAK_PULL, PULL, HOLD = 0.05, 0.4, 1000
FOLDS = 5
HEADER = '''"""The variants' timings on Hopper. `benchmarks/matmul_timings.py` writes this file."""

from warpsimd.kernels.gemm.variants import Factors, Timing

'''


class Option(NamedTuple):
    product: Product
    variant: Variant
    splits: int

    def work(self, dram_speed: float = H100_DRAM_SPEED) -> Work:
        problem, product = _problem(self.product), self.product
        a_row = product.m if "A" in product.transposed and product.m > 1 else product.k
        b_row = product.k if "B" in product.transposed else product.n
        size, line_elements = problem.dtype.itemsize, product.batches * product.k
        a, b = (
            Alignment.of_rows(size, row * size, is_small=lines * line_elements < MIN_ELEMENTS_FOR_LINES)
            for row, lines in ((a_row, product.m), (b_row, product.n))
        )
        layout = Layout((a, b), ("A" not in product.transposed, "B" in product.transposed))
        return cost_model.work(self.variant, problem, self.splits, layout, H100, dram_speed)

    @property
    def estimate(self) -> float:
        return cost_model.estimate(self.variant, self.work())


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


def _other_f32_products() -> Iterator[Product]:
    """Yields more drawn products, with their batches and layouts, and batches with a short K and side."""
    drawn: list[Any] = [x for seed in MORE_F32_SEEDS for x in SINGLES.drawn(seed, SHAPES)]
    yield from (x for x in drawn if max(x.m, x.k, x.n) > tiny.MAX_SIZE)
    generator = random.Random(0)
    for index in range(SHALLOW_PRODUCTS):
        short, k, long = (log_uniform(generator, *x, 1 if index % 4 else 4) for x in SHALLOW_SIZES)
        m, n = generator.sample([short, long], 2)
        batches = max(log_uniform(generator, 2**17, 2**24) // (m * n), 2)
        yield Product("f32", m, k, n, generator.choice(["", "A", "B", "AB"]), batches)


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
        yield partial(launch, splits, a, b, a.new_empty(*a.shape[:-1], product.n, dtype=result))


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


def _card() -> str:
    gpu: Any = torch.cuda.get_device_properties()
    dram_speed = 2 * gpu.memory_clock_rate / 1e3 * gpu.memory_bus_width / 8  # This is in bytes for each µs.
    return json.dumps({"card": gpu.name, "dram_speed": dram_speed})


def measure(path: Path) -> None:
    groups = defaultdict(list)  # The options of a group share most of their kernels.
    # Smaller products reuse the memory of larger ones.
    products = [*_products(), *_other_f32_products(), *_fp8_products()]
    for product in sorted(products, key=lambda x: -x.batches * (x.m * x.k + x.k * x.n + x.m * x.n)):
        for option in _options(product):
            groups[option.variant, product.dtype, product.transposed].append(option)
    ordered = sorted(groups.values(), key=lambda x: (x[0].variant.family, len(x)))
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(PROCESSES) as pool:
        # This process must not start CUDA itself, since the others are forked from it.
        path.write_text(f"{pool.submit(_card).result()}\n")
        work = partial(_measure_share, manager.Barrier(PROCESSES), manager.Lock(), path)
        list(pool.map(work, [ordered[first::PROCESSES] for first in range(PROCESSES)]))


class Sample(NamedTuple):
    option: Option
    work: Work  # This is on the card that measured it.
    time: float
    loss: float  # This is the time over that of the product's best option.


def _samples(path: Path) -> list[list[Sample]]:
    """Returns the samples of each product."""
    card, *rows = map(json.loads, path.read_text().splitlines())
    by_product: dict[Product, dict[Option, float]] = defaultdict(dict)
    for fields, name, splits, time in rows:
        if name in BY_NAME:  # So dropping a variant needs no new run.
            product = Product(*fields)
            by_product[product][Option(product, BY_NAME[name], splits)] = time
    return [
        [Sample(x, x.work(card["dram_speed"]), time, time / min(times.values())) for x, time in times.items()]
        for times in by_product.values()
    ]


def _fit_family(family: str, samples: list[Sample], is_partial: bool) -> None:
    """Minimises the relative error, above all of the options that are close to the best."""
    from scipy.optimize import least_squares

    names, shared = [x.name for x in VARIANTS if x.family == family], len(Factors._fields)
    positions = [names.index(x.option.variant.name) for x in samples]
    work = Work(*np.array([x.work for x in samples]).T)
    measured, losses = np.array([(x.time, x.loss) for x in samples]).T
    # Long runs are few, but they show the speed that the largest products get.
    weights = losses**-0.75 * (measured / 10) ** 0.15
    # What few options depend on is settled by pulls: of a variant towards its family, and of all towards 1.
    pulls = Timing(PULL, PULL, WEAK_PULL, WEAK_PULL, PULL, PULL, PULL)

    present = np.log([*timings.FACTORS[family], *(x for name in names for x in timings.TIMINGS[name])])

    def errors(x: Any) -> Any:
        own = x[shared:].reshape(len(names), -1)
        times = work.time(Timing(*np.exp(own)[positions].T), Factors(*np.exp(x[:shared])))
        priors = [x[:shared] * PULL, (own - own.mean(0)) * pulls, own.mean(0) * WEAK_PULL]
        if is_partial:  # Other factors would also move the estimates of the variants that have no samples.
            priors = [(x - present)[:shared] * HOLD, (x - present)[shared:] * PULL]
        return np.concatenate([np.log(times / measured) * weights, *priors], axis=None)

    start = present if is_partial else np.zeros_like(present)
    best = least_squares(errors, start, loss="soft_l1", f_scale=0.2, ftol=1e-5)
    values = np.array([float(f"{x:.3g}") for x in np.exp(best.x)])
    timings.FACTORS[family] = Factors(*values[:shared].tolist())
    timings.TIMINGS.update(
        zip(names, map(Timing._make, values[shared:].reshape(len(names), -1).tolist()), strict=True)
    )


def _fit_all(products: list[list[Sample]], is_partial: bool = False) -> None:
    for family in FAMILIES:
        if own := [x for samples in products for x in samples if x.option.variant.family == family]:
            _fit_family(family, own, is_partial)


def _losses(products: list[list[Sample]]) -> list[float]:
    return [min(x, key=lambda y: cost_model.estimate(y.option.variant, y.work)).loss for x in products]


def _report(title: str, losses: list[float]) -> None:
    mean, tail = statistics.geometric_mean(losses), np.quantile(losses, 0.99)
    print(f"Chosen over best, {title}: mean {mean:.3f}, 99th percentile {tail:.2f}, worst {max(losses):.2f}")


def validate(path: Path) -> None:
    """Judges each product by timings that were fitted without it."""
    folds, losses = defaultdict(list), []
    for samples in _samples(path):
        _, m, k, n, *_ = samples[0].option.product
        # A product's twins of another alignment have similar sizes, so most of them land in its fold.
        folds[sum(round(math.log(size + 64)) for size in (m, k, n)) % FOLDS].append(samples)
    for left_out in folds.values():
        _fit_all([x for fold in folds.values() if fold is not left_out for x in fold])
        losses += _losses(left_out)
    _report("on products left out", losses)


def fit(path: Path, is_partial: bool = False) -> None:
    _fit_all(products := _samples(path), is_partial)
    factors = "".join(f'    "{x}": Factors{tuple(timings.FACTORS[x])},\n' for x in FAMILIES)
    table = "".join(f'    "{x}": Timing{tuple(timings.TIMINGS[x])},\n' for x in BY_NAME)
    Path(timings.__file__).write_text(f"{HEADER}FACTORS = {{\n{factors}}}\nTIMINGS = {{\n{table}}}\n")
    _report("on the fitted products", _losses(products))


def refine(path: Path) -> None:
    fit(path, is_partial=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    steps = {step.__name__: step for step in (measure, fit, refine, validate)}
    parser.add_argument("step", choices=steps)
    parser.add_argument("times", type=Path, help="the file of measurements")
    options = parser.parse_args()
    steps[options.step](options.times)
