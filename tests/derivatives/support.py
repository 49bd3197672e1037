"""References for gradients that share nothing with the rules."""

import numpy as np

import warpsimd as ws
from warpsimd.codegen.spreading.plan import Plan
from warpsimd.launch import program

STEP = 1e-6


def as_tuple(x):
    return x if isinstance(x, tuple) else (x,)


def is_float(x):
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def drawn(*shapes, seed=0, low=-2.0, high=2.0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    return [np.asarray(rng.uniform(low, high, shape)).astype(dtype) for shape in shapes]


def relaid(x, rng):
    """The same elements, with the axes in another order in memory, and perhaps reversed or with gaps."""
    order = rng.permutation(x.ndim)
    steps = [int(rng.choice([1, 1, 1, 2, -1])) for _ in order]
    memory = np.empty([x.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], x.dtype)
    view = memory[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    view[...] = x
    return view


def spread_by(monkeypatch, piece, warps, blocks, in_passes):
    """Makes every wide row take this plan. Only Hopper has clusters, so other cards get one block."""

    def plans(rows, count, capability, *_, **__):
        return [Plan(rows.narrow, piece, warps, blocks if capability == 90 else 1, in_passes)]

    monkeypatch.setattr(program, "plans", plans)


def check_by_differences(function, *args, wrt=None, directions=3, tolerance=1e-6):
    """Compares `ws.vjp` with central differences of the function itself, along random directions in f64.

    The gradients must also have the emulator's bits. It returns them.
    """
    rng = np.random.default_rng(1)

    def results(arguments):
        with ws.backend("emulator"):
            return [*filter(is_float, as_tuple(function(*arguments)))]

    seeds = [np.asarray(rng.uniform(-1, 1, x.shape)) for x in results(args)]
    gradients = ws.vjp(function, wrt)(*seeds, *args)
    with ws.backend("emulator"):
        on_emulator = ws.vjp(function, wrt)(*seeds, *args)
    assert any(x is not None for x in gradients)
    for position, (x, gradient) in enumerate(zip(args, gradients, strict=False)):
        if gradient is None:
            assert wrt or not is_float(x)
            continue
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        assert gradient.tobytes() == on_emulator[position].tobytes()
        for _ in range(directions):
            direction = rng.uniform(-1, 1, x.shape)
            ahead, behind = (
                results([*args[:position], np.asarray(x + step * direction), *args[position + 1 :]])
                for step in (STEP, -STEP)
            )
            expected = sum((g * (a - b)).sum() for g, a, b in zip(seeds, ahead, behind, strict=True)) / (
                2 * STEP
            )
            scale = np.linalg.norm(gradient) + 1
            assert abs((gradient * direction).sum() - expected) <= tolerance * scale
    return gradients
