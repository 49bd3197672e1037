"""A plain loop in an elementwise function: each pixel goes on until it has escaped."""

import numpy as np
from PIL import Image

import warpsimd as ws
from warpsimd import Simd, i32

LIMIT = 255


@ws.elementwise
def escape_time(real: Simd, imaginary: Simd) -> i32:
    x, y, steps = real, imaginary, i32(0)
    while x * x + y * y <= 4 and steps < LIMIT:
        x, y, steps = x * x - y * y + real, 2 * x * y + imaginary, steps + 1
    return steps


def main() -> None:
    real = np.linspace(-2.2, 0.8, 450, dtype=np.float32)
    imaginary = np.linspace(-1.2, 1.2, 361, dtype=np.float32)[:, None]
    with ws.backend("cuda" if ws.has_gpu() else "emulator"):
        steps = escape_time(real, imaginary)

    (x, y), expected, inside = np.broadcast_arrays(real, imaginary), np.zeros_like(steps), True
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(LIMIT):
            expected += (inside := inside & (x * x + y * y <= 4))
            x, y = x * x - y * y + real, 2 * x * y + imaginary
    np.testing.assert_array_equal(steps, expected)

    glow = np.sqrt((steps + 1) % (LIMIT + 1) / 64).clip(max=1)[..., None] ** [2.5, 1.5, 0.8]
    Image.fromarray((255 * glow).astype(np.uint8)).save("mandelbrot.png")
    print(f"mandelbrot.png: {steps.size:,} escape times match NumPy")


if __name__ == "__main__":
    main()
