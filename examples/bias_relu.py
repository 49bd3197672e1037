"""`ws.elementwise` fuses a function into one kernel over any shapes and strides that broadcast."""

import numpy as np

import warpsimd as ws
from warpsimd import Simd


@ws.elementwise
def bias_relu(x: Simd, bias: Simd) -> Simd:
    return (x + bias).simd_max(0)


def main() -> None:
    x = np.random.default_rng(0).standard_normal((300, 7), np.float32)
    with ws.backend("cuda" if ws.has_gpu() else "emulator"):
        for values, bias in (x, x[0]), (x.T, x[:, 0]), (x[::-2], 0.5):
            np.testing.assert_array_equal(bias_relu(values, bias), np.maximum(values + bias, 0))
            print(values.shape, "plus", np.shape(bias), "matches NumPy")


if __name__ == "__main__":
    main()
