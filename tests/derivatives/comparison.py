"""Checks random programs' gradients by finite differences: python -m tests.derivatives.comparison --help"""

import argparse
import linecache
import sys
import traceback

import numpy as np

import warpsimd as ws
from tests.derivatives.programs import PRELUDE, generate
from tests.derivatives.support import as_tuple, relaid

STEP, DRAWS = 1e-7, 5
# These are fractions of the size of a slope. Rounding to f32 moves the point at which that is taken.
TOLERANCE, F32_TOLERANCE, GREATEST_BEND = 2e-7, 2e-4, 1e-4


class WrongGradient(AssertionError):
    pass


def _function(program, seed, narrow):
    text, file = PRELUDE + program.text, f"<differentiable program {seed}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    scope = {"np": np, "ws": ws, "f64": ws.f64, "i32": ws.i32, "narrow": narrow}
    if program.row:
        rows, columns = program.row
        scope |= {"R": rows, "C": columns, "N": rows * columns, "V": ws.Simd[ws.f64, rows * columns]}
    exec(compile(text, file, "exec"), scope)
    return (ws.jit if program.row else ws.elementwise)(scope["program"])


def _shapes(rng, row):
    """Returns a shape for each parameter. They broadcast in random ways."""
    whole = rng.permutation(
        [rng.integers(5, 12 if row else 70), *rng.integers(1, 5, rng.integers(3))]
    ).tolist()

    def broadcast():
        return [size if rng.random() < 0.6 else 1 for size in whole][rng.integers(2) * rng.integers(4) :]

    shapes = [whole if rng.random() < 0.5 else broadcast() for _ in range(4)]
    return [(*shape, row[0] * row[1]) if row and i < 3 else (*shape,) for i, shape in enumerate(shapes)]


def _results_around(function, args, directions, has_rows):
    """Returns each result, with two more axes: which argument moves, and by -STEP, 0 or STEP."""
    steps = np.eye(len(args))[:, :, None] * [-STEP, 0, STEP]
    ranks = [x.ndim - (has_rows and i < 3) for i, x in enumerate(args)]
    moved = (
        np.expand_dims(x + np.multiply.outer(step, direction), (*range(2, 2 + max(ranks) - rank),))
        for x, step, direction, rank in zip(args, steps, directions, ranks, strict=True)
    )
    return as_tuple(function(*moved))


def check(seed, backend):
    """Raises unless the gradients agree with central differences in f64, and have the emulator's bits.

    Arguments that are near a kink or a jump show in the differences themselves, and are drawn again.
    """
    program, rng = generate(seed), np.random.default_rng(seed)
    function, is_narrow = _function(program, seed, ws.f32), "narrow" in program.text
    reference = _function(program, seed, ws.f64) if is_narrow else function
    shapes, backward, wrong = _shapes(rng, program.row), ws.vjp(function), []

    def drawn(shape, size):
        return relaid(np.asarray(rng.uniform(-size, size, shape)), rng)

    for _ in range(DRAWS):
        args, directions = ([drawn(shape, size) for shape in shapes] for size in (2, 1))
        with ws.backend("emulator"):
            results = _results_around(reference, args, directions, bool(program.row))
        seeds = [drawn(x.shape[2:], 1) for x in results]
        terms = np.dstack([(g * x).reshape(*x.shape[:2], -1) for g, x in zip(seeds, results, strict=True)])
        behind, ahead = np.diff(terms, axis=1).transpose(1, 0, 2) / STEP
        assert ahead.any(), f"seed {seed} has constant results"
        sizes = np.abs(ahead).sum(1) + np.linalg.norm(terms[:, 1], axis=1)
        bends = np.abs(ahead - behind).sum(1) / sizes
        if not (bends <= GREATEST_BEND).all():
            continue
        with ws.backend("emulator"):
            gradients = backward(*seeds, *args)
        with ws.backend(backend):
            on_backend = gradients if backend == "emulator" else backward(*seeds, *args)
        for found, expected, x in zip(on_backend, gradients, args, strict=True):
            if (found.shape, found.tobytes()) != (x.shape, expected.tobytes()):
                raise WrongGradient(f"seed {seed} has other bits on {backend}:\n{program.text}")
        slopes = [(x * direction).sum() for x, direction in zip(gradients, directions, strict=True)]
        errors = abs(slopes - (ahead + behind).sum(1) / 2) / sizes
        if (errors <= bends + (F32_TOLERANCE if is_narrow else TOLERANCE)).all():
            return
        wrong.append(errors)
        if len(wrong) > is_narrow:  # Rounding may cross a kink that the reference does not, but not twice.
            raise WrongGradient(f"seed {seed} has relative errors of {wrong} for {shapes}:\n{program.text}")
    raise AssertionError(f"seed {seed} is smooth at none of {DRAWS} points:\n{program.text}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--backend", default="emulator", choices=["emulator", "lowered", "cpu", "cuda"])
    options, failed = parser.parse_args(), 0
    for done, seed in enumerate(range(options.first_seed, options.first_seed + options.programs), 1):
        try:
            check(seed, options.backend)
        except Exception:
            failed += 1
            print(f"seed {seed} fails: {traceback.format_exc(-4)}", flush=True)
        if done % 50 == 0 or done == options.programs:
            print(f"{done} programs compared on {options.backend}, {failed} failures", flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
