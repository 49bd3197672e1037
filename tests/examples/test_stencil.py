"""The convolution of `examples/stencil.py`, on images whose edges cut its tiles."""

import numpy as np
import pytest

from examples.stencil import convolve
from tests.support import assert_same_bits


@pytest.mark.parametrize("shape", [(19, 70), (1, 1), (2, 33), (16, 64), (9, 3), (0, 5)], ids=str)
def test_an_image_of_any_size(backend, shape):
    rng = np.random.default_rng(0)
    image, weights = (rng.integers(-9, 10, x).astype(np.float32) for x in (shape, (5, 5)))  # Sums are exact.
    padded, expected = np.pad(image, 2), np.zeros_like(image)
    for (i, j), weight in np.ndenumerate(weights):
        expected += padded[i : i + shape[0], j : j + shape[1]] * weight
    memory = np.full(padded.shape, 77, np.float32)
    convolve(image, weights, memory[2:-2, 2:-2])
    assert_same_bits(memory, np.pad(expected, 2, constant_values=77))
