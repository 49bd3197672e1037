"""Dropout that stores no mask: the same seed drops the same elements, so it is its own backward pass."""

import math

import numpy as np

import warpsimd as ws
from warpsimd import Simd


@ws.elementwise
def dropout(x: Simd, seed: int, p: float) -> Simd:
    return (ws.random.uniform(seed, ws.element_id()) < p).select(0, x / (1 - p))


def main() -> None:
    x, gradient = np.random.default_rng(0).uniform(1, 2, (2, 300, 401)).astype(np.float32)
    seed, p = 7, 0.1
    with ws.backend("cuda" if ws.has_gpu() else "emulator"):
        y, x_gradient = dropout(x, seed, p), dropout(np.asfortranarray(gradient), seed, p)
        with_next_seed = dropout(x, seed + 1, p)

    dropped = y == 0
    np.testing.assert_array_equal(y, np.where(dropped, 0, x / np.float32(1 - p)))
    np.testing.assert_array_equal(x_gradient == 0, dropped)  # The order in memory makes no difference.
    for share, expected in (dropped.mean(), p), ((dropped & (with_next_seed == 0)).mean(), p * p):
        np.testing.assert_allclose(share, expected, atol=4 * math.sqrt(expected / x.size))
    print(f"{dropped.mean():.2%} of {x.size:,} elements are dropped, and the backward pass drops the same")


if __name__ == "__main__":
    main()
