"""Runs programs, several to a kernel, and compares what they leave in memory with plain Python's."""

import linecache
from functools import lru_cache

import numpy as np
from support import assert_same_bits, mixed, ordinary, placed

import warpsimd as ws

from . import prelude
from .expressions import COLUMNS, ROWS
from .generator import ALIGNED_WIDTHS, PROGRAMS_PER_KERNEL, WARPS, WIDTHS, generate


def seeds_of_kernel(number):
    return range(number * PROGRAMS_PER_KERNEL, (number + 1) * PROGRAMS_PER_KERNEL)


def _function(program):
    file = f"<random program {program.seed}>"
    linecache.cache[file] = len(program.text), None, program.text.splitlines(keepends=True), file
    scope = {name: getattr(prelude, name) for name in prelude.__all__}
    exec(compile(program.text, file, "exec"), scope)
    return scope["program"]


def _contents(rng, role, dtype):
    shape = (WARPS, ROWS, COLUMNS) if role in ("source", "work") else (COLUMNS,)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    dtype = np.dtype(getattr(ws, dtype))
    # Only some warps meet many special values, since one NaN hides the rest of a sum.
    is_wild = rng.random(shape) < rng.choice([0, 0.02, 0.7], (shape[0], *[1] * (len(shape) - 1)))
    return np.where(is_wild, mixed(rng, dtype, shape), ordinary(rng, dtype, shape))


def _arrays(program):
    """Its digests, its paths, and then its own arrays."""
    rng = np.random.default_rng(program.seed)
    results = np.zeros((WARPS, max(WIDTHS + ALIGNED_WIDTHS)), np.uint32), np.zeros(WARPS, np.int64)
    return [*map(placed, [*results, *(_contents(rng, *array) for array in program.arrays)])]


def _each_in_turn(functions, counts, *arrays):
    start = 0
    for function, count in zip(functions, counts, strict=True):
        digests, paths, *own = arrays[start : start + count]
        digest, paths[ws.warp_id()] = function(*own)
        # Unlike a store, this has no say in which lane holds which element.
        digest.scatter(digests[ws.warp_id()], type(digest).iota(), unique=True)
        start += count


def run(seeds, backend, compile_for=()):
    """The arrays of each program, after one launch of them all."""
    programs = [generate(seed) for seed in seeds]
    (grid,) = {program.grid for program in programs}
    arrays = [_arrays(program) for program in programs]
    arguments = tuple(map(_function, programs)), tuple(map(len, arrays)), *(x for own in arrays for x in own)
    launch = ws.kernel(_each_in_turn)[grid]  # a new kernel, so that no trace is reused
    with ws.backend(backend):
        launch(*arguments)
    for arch in compile_for:
        launch.compile(*arguments, arch=arch)
    return arrays


@lru_cache(maxsize=256)
def reference(seed):
    return run([seed], "python")[0]


def difference(seed, arrays):
    """Where they first differ from the reference, if they do."""
    names = ["digests", "paths", *map("_".join, generate(seed).arrays)]
    try:
        for name, actual, expected in zip(names, arrays, reference(seed), strict=True):
            assert_same_bits(actual, expected, name)
    except AssertionError as error:
        return str(error)
    return None


def failures(seeds, backend, compile_for=()):
    """A report for each program that gives other bits than plain Python, or raises."""
    try:
        results = zip(seeds, run(seeds, backend, compile_for), strict=True)
        problems = [(seed, difference(seed, arrays)) for seed, arrays in results]
    except Exception as error:
        if len(seeds) > 1:
            alone = [report for seed in seeds for report in failures([seed], backend, compile_for)]
            return alone or [f"seeds {list(seeds)} fail on {backend}, but only together: {error!r}"]
        problems = [(seeds[0], f"{type(error).__name__}: {error}")]
    return [f"seed {seed} on {backend}: {why}\n{generate(seed).text}" for seed, why in problems if why]


def check_kernel(number, backends, compile_for):
    return [report for name in backends for report in failures(seeds_of_kernel(number), name, compile_for)]
