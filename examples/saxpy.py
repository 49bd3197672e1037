"""`ws.kernel` gives full control: each warp finds its own part of the arrays, and the tail needs no mask."""

from typing import Literal

import numpy as np

import warpsimd as ws
from warpsimd import Simd, View, f32


@ws.kernel
def saxpy(alpha: float, x: View, y: View, out: View) -> None:
    V, start = Simd[f32, Literal[256]], ws.warp_id() * 256
    (alpha * V.load(x[start:]) + V.load(y[start:])).store(out[start:])


def main() -> None:
    n = 100_003
    x, y = np.random.default_rng(0).standard_normal((2, n), np.float32)
    out = np.empty_like(x)
    with ws.backend("cuda" if ws.has_gpu() else "emulator"):
        saxpy[ws.cdiv(n, 256)](2.0, x, y, out)
    np.testing.assert_array_equal(out, 2 * x + y)
    print(f"saxpy of {n:,} elements matches NumPy")


if __name__ == "__main__":
    main()
