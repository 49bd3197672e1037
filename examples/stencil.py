"""A 5x5 convolution with zero padding. A warp loads its tile once, with a halo, and adds up slices of it."""

# A type checker cannot follow shapes that are computed.
# mypy: disable-error-code=misc

from typing import Any

import numpy as np

import warpsimd as ws
from warpsimd import Simd, View, f32

ROWS, COLUMNS = 8, 32


@ws.kernel
def convolve_tiles(image: View, weights: View, out: View) -> None:
    row, column = divmod(ws.warp_id(), ws.cdiv(image.shape[1], COLUMNS))
    top, left = row * ROWS, column * COLUMNS
    halo = Simd[f32, (ROWS + 4, COLUMNS + 4)].load(image, at=(top - 2, left - 2))  # It is 0 past the edges.
    total = Simd[f32, (ROWS, COLUMNS)].splat(0)
    for i in range(5):
        for j in range(5):
            total = halo[i : i + ROWS, j : j + COLUMNS].mul_add(weights[i, j], total)
    total.store(out, at=(top, left))


def convolve(image: Any, weights: Any, out: Any) -> None:
    """As in deep learning, the weights are not flipped. `out` has the image's shape, and its own memory."""
    height, width = image.shape
    convolve_tiles[ws.cdiv(height, ROWS) * ws.cdiv(width, COLUMNS)](image, weights, out)


def main() -> None:
    rng = np.random.default_rng(0)
    image, weights = rng.random((101, 150), np.float32), rng.standard_normal((5, 5), np.float32)
    out = np.empty_like(image)
    with ws.backend("cuda" if ws.has_gpu() else "emulator"):
        convolve(image, weights, out)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image.astype(float), 2), (5, 5))
    np.testing.assert_allclose(out, (windows * weights).sum((2, 3)), atol=1e-5)
    print(f"the convolution of a {image.shape} image matches NumPy")


if __name__ == "__main__":
    main()
