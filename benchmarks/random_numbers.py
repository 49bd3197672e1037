"""`ws.random` against torch's random numbers, and a simulation against CUDA with the same generator."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy as cp
import numpy as np
import torch

import warpsimd as ws
from benchmarks.gpu_timing import table_row, time_in_turn
from examples import option_price
from examples.dropout import dropout
from warpsimd import Simd

ELEMENTS, SEED = 2**27, 2024


@ws.elementwise
def uniform(seed: int) -> Simd:
    return ws.random.uniform(seed, ws.element_id())


@ws.elementwise
def normal(seed: int) -> Simd:
    return ws.random.normal(seed, ws.element_id())


def _against_torch(
    name: str, ours: Callable[[], Any], theirs: Callable[[], Any], mean: float, deviation: float, moved: int
) -> dict[str, str]:
    """The two sides draw different numbers, so each is checked by its mean and its standard deviation."""
    contenders = {"warpsimd": ours, "torch": theirs}
    for side, run in contenders.items():
        result = run().double()
        errors = result.mean().item() - mean, result.std().item() - deviation
        if not all(abs(error) < 10 * deviation / math.sqrt(ELEMENTS) for error in errors):
            raise SystemExit(f"{name}: {side} gives a wrong result")
    return table_row(name, 1.0, time_in_turn(contenders), moved)


def _dropout(name: str, view: Callable[[Any], Any] = lambda x: x, p: float = 0.1) -> dict[str, str]:
    x = view(torch.ones(ELEMENTS, device="cuda"))
    sides = lambda: dropout(x, SEED, p), lambda: torch.nn.functional.dropout(x, p)
    return _against_torch(name, *sides, 1, math.sqrt(p / (1 - p)), 2 * x.nbytes)


def _channels_last_dropout(name: str) -> dict[str, str]:
    return _dropout(name, lambda x: x.view(-1, 64, 128, 128).permute(0, 3, 1, 2))


def _misaligned_dropout(name: str) -> dict[str, str]:
    return _dropout(name, lambda x: x[1:])


def _uniform(name: str) -> dict[str, str]:
    ours, theirs = torch.zeros(2, ELEMENTS, device="cuda")
    return _against_torch(name, lambda: uniform(SEED, out=ours), theirs.uniform_, 0.5, 12**-0.5, ours.nbytes)


def _normal(name: str) -> dict[str, str]:
    ours, theirs = torch.zeros(2, ELEMENTS, device="cuda")
    return _against_torch(name, lambda: normal(SEED, out=ours), theirs.normal_, 0, 1, ours.nbytes)


def _option_price(name: str, paths: int = 2**22, steps: int = 252) -> dict[str, str]:
    kernel = cp.RawKernel(Path(__file__).with_suffix(".cu").read_text(), "payoff", options=("--fmad=false",))
    spots, moves = cp.full(paths, option_price.SPOT, cp.float32), option_price.drift_and_spread(steps)
    ours, theirs = cp.zeros((2, paths), cp.float32)
    floats = map(np.float32, (*moves, option_price.STRIKE))
    arguments = spots, theirs, np.int32(paths), np.uint64(SEED), np.int32(steps), *floats
    seconds = time_in_turn(
        {
            "warpsimd": lambda: option_price.payoff(spots, SEED, steps, *moves, out=ours),
            "CUDA": lambda: kernel((ws.cdiv(paths, 128),), (128,), arguments),
        }
    )
    # The draws are the same, but the two sides' ln and exp round differently.
    if not (theirs.any() and cp.allclose(ours, theirs, rtol=1e-4, atol=1e-2)):
        raise SystemExit(f"{name}: the two sides disagree")
    return table_row(name, 0.95, seconds, 2 * spots.nbytes)


WORKLOADS: dict[str, Callable[[str], dict[str, str]]] = {
    "random: dropout, 2**27 f32": _dropout,
    "random: dropout, 2**27 f32, channels-last": _channels_last_dropout,
    "random: dropout, 2**27 f32, misaligned": _misaligned_dropout,
    "random: uniform, 2**27 f32": _uniform,
    "random: normal, 2**27 f32": _normal,
    "random: option price, 2**22 paths of 252 steps": _option_price,
}
