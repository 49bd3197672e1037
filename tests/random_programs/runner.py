"""Runs programs, several to a kernel if they can share one, and compares their bits with plain Python's."""

import gc
import linecache
import warnings
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import chain
from unittest.mock import patch

import numpy as np

import warpsimd as ws
from tests.support import assert_same_bits, mixed, ordinary, placed
from warpsimd.codegen.cuda.nvrtc import capability_of
from warpsimd.launch import program as programs
from warpsimd.runtime import cards, gpu

from . import prelude
from .generator import ALIGNED_WIDTHS, WARPS, WIDTHS
from .kinds import generate, kind_of, seeds_of_batch

LONG_ROW = 1000


def _function(program):
    file = f"<random program {program.seed}>"
    linecache.cache[file] = len(program.text), None, program.text.splitlines(keepends=True), file
    scope = {name: getattr(prelude, name) for name in prelude.__all__}
    exec(compile(program.text, file, "exec"), scope)
    return scope["program"]


def _contents(rng, name, dtype, shape):
    if name.startswith("offsets"):
        return rng.integers(-1, 4, shape, np.int32)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    dtype = np.dtype(getattr(ws, dtype))
    # Only some warps meet many special values, since one NaN hides the rest of a sum.
    shares = [0, 0, 0, 0.0003, 0.02] if shape[-1] > LONG_ROW else [0, 0, 0.02, 0.7]
    is_wild = rng.random(shape) < rng.choice(shares, (shape[0], *[1] * (len(shape) - 1)))
    contents = ordinary(rng, dtype, shape)
    contents[is_wild] = mixed(rng, dtype, (is_wild.sum(),))
    return contents


def _arrays(program):
    """Returns a program's arrays by name. In a kernel, the first is for each warp's digest."""
    rng = np.random.default_rng(program.seed)
    arrays = {"digests": np.zeros((WARPS, max(WIDTHS + ALIGNED_WIDTHS)), np.uint32)} if program.grid else {}
    arrays |= {name: _contents(rng, name, *type) for name, type in program.arrays.items()}
    return {name: placed(x) for name, x in arrays.items()}


def _each_in_turn(functions, counts, *arrays):
    start = 0
    for function, count in zip(functions, counts, strict=True):
        digests, *own = arrays[start : start + count]
        digest = function(*own)
        if isinstance(digest, ws.Simd):
            # Unlike a store, a scatter does not affect the layout that lowering chooses.
            digest.scatter(digests, (ws.warp_id(), type(digest).iota()), unique=True)
        else:
            digests[ws.warp_id(), 0] = digest
        start += count


@contextmanager
def _acting_as(card, backend):
    """A real GPU gets the CUDA for `card`, or for itself if it is older, compiled to its own machine code."""
    with ExitStack() as stack:
        if card and backend == "cuda":
            real, compile_cuda = cards.card_of(gpu.current_device()), programs.compile_cuda
            card = (
                real._replace(multiprocessors=card.multiprocessors)
                if real.capability < card.capability
                else card
            )
            stack.enter_context(
                patch.object(
                    programs, "compile_cuda", lambda text, _: compile_cuda(text, f"sm_{real.capability}")
                )
            )
        if card:
            stack.enter_context(patch.object(cards, "card_of", lambda device: card))
        yield


@contextmanager
def _noting_launches():
    launches, run = [], programs.Program.run

    def noted(program, backend, blocks, arguments):
        launches.append((program, blocks, arguments))
        return run(program, backend, blocks, arguments)

    with patch.object(programs.Program, "run", noted):
        yield launches


class Batch:
    """Programs that share a kernel, or one that makes its own call. It is traced once for all backends."""

    def __init__(self, seeds):
        self.programs = [generate(seed) for seed in seeds]
        ((self.grid, self.card),) = {(program.grid, program.card) for program in self.programs}
        self.kernel = ws.kernel(_each_in_turn)
        self.functions = tuple(map(_function, self.programs))

    def run(self, backend, compile_for=()):
        """Launches the programs, and returns the arrays of each."""
        arrays = [_arrays(program) for program in self.programs]
        flat = [x for own in arrays for x in own.values()]
        with ws.backend(backend), _acting_as(self.card, backend), _noting_launches() as launches:
            if self.grid:
                self.kernel[self.grid](self.functions, tuple(map(len, arrays)), *flat)
            else:
                ((function,), (own,)) = self.functions, arrays
                try:
                    own |= {f"result {i}": x for i, x in enumerate(function(*flat))}
                except ws.KernelFault as fault:
                    if "a fault" not in self.programs[0].text:
                        raise
                    own[f"fault on line {fault.where.line}. {fault._position}"] = np.zeros(1)
        oldest = max(program.oldest_capability for program in self.programs)
        for arch in (arch for arch in compile_for if capability_of(arch) >= oldest):
            card = (self.card or cards.H100)._replace(capability=capability_of(arch))
            for traced, blocks, arguments in launches:
                traced.lowered_for(arguments, card, blocks[0]).binary(arch)
        return arrays

    def differences(self, backend, compile_for=()):
        """Returns, for each program, where it first differs from plain Python, or None."""
        return [*map(_difference, self.programs, self.run(backend, compile_for))]

    def failures(self, backend, compile_for=()):
        """Returns a report on each program that differs or raises."""
        try:
            problems = self.differences(backend, compile_for)
        except Exception as error:
            problems = [f"{type(error).__name__}: {error}"]
            if len(seeds := [program.seed for program in self.programs]) > 1:
                alone = chain(*(Batch([seed]).failures(backend, compile_for) for seed in seeds))
                return [*alone] or [f"seeds {seeds} on {backend}, but only together: {problems[0]}"]
        on = f"{backend} as {self.card}" if self.card else backend
        pairs = zip(self.programs, problems, strict=True)
        return [f"seed {x.seed} ({kind_of(x.seed)}) on {on}: {why}\n{x.text}" for x, why in pairs if why]


def batches(seeds):
    """Returns the launches for seeds of one kind and one grid."""
    return [Batch(seeds)] if generate(seeds[0]).grid else [Batch([seed]) for seed in seeds]


@lru_cache(maxsize=40)
def _reference(seed):
    return Batch([seed]).run("python")[0]


def _difference(program, arrays):
    reference = _reference(program.seed)
    if [*arrays] != [*reference]:
        return f"it gives {[*arrays][-1]}, but Python {[*reference][-1]}"
    try:
        for name, actual in arrays.items():
            assert_same_bits(actual, reference[name], name)
    except AssertionError as error:
        return str(error)
    return None


def prepare_worker():
    warnings.filterwarnings("ignore", ".* spills .* bytes of registers")
    gc.set_threshold(50_000)  # Tracing makes many small objects.


def check_batch(number, backends, compile_for):
    return [
        report
        for batch in batches(seeds_of_batch(number))
        for i, backend in enumerate(backends)
        for report in batch.failures(backend, () if i else compile_for)
    ]
