"""The loops that a user of Numba would write. `fastmath` lets it reorder sums, which is its quickest form."""

import numpy as np
from numba import njit

from examples.mandelbrot import LIMIT
from examples.nbody import SOFTENING
from warpsimd.ir.dtypes import Data

peer = njit(fastmath=True, error_model="numpy")


@peer
def relu_dot(a: Data, b: Data, out: Data) -> None:
    for i in range(len(a)):
        total = np.float32(0)
        for j in range(32):
            total += max(a[i, j] * b[i, j], np.float32(0))
        out[i] = total


@peer
def softmax(x: Data, out: Data) -> None:
    for i in range(len(x)):
        high, total = x[i].max(), np.float32(0)
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - high)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total


@peer
def saxpy(alpha: float, x: Data, y: Data, out: Data) -> None:
    for i in range(len(x)):
        out[i] = np.float32(alpha) * x[i] + y[i]


@njit  # With `fastmath`, pixels near the edge would escape at other times.
def mandelbrot(real: Data, imaginary: Data, out: Data) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            x, y, steps = real[j], imaginary[i, 0], 0
            while x * x + y * y <= 4 and steps < LIMIT:
                x, y, steps = x * x - y * y + real[j], np.float32(2) * x * y + imaginary[i, 0], steps + 1
            out[i, j] = steps


@peer
def nbody(bodies: Data, out: Data) -> None:
    for i in range(len(bodies)):
        x = y = z = np.float32(0)
        for j in range(len(bodies)):
            dx, dy, dz = bodies[j, 0] - bodies[i, 0], bodies[j, 1] - bodies[i, 1], bodies[j, 2] - bodies[i, 2]
            closeness = np.float32(1) / np.sqrt(dx * dx + dy * dy + dz * dz + np.float32(SOFTENING))
            strength = bodies[j, 3] * closeness * closeness * closeness
            x, y, z = x + dx * strength, y + dy * strength, z + dz * strength
        out[i, 0], out[i, 1], out[i, 2] = x, y, z


@peer
def spmv(row_starts: Data, columns: Data, values: Data, x: Data, out: Data) -> None:
    for row in range(len(out)):
        total = np.float32(0)
        for k in range(row_starts[row], row_starts[row + 1]):
            total += values[k] * x[columns[k]]
        out[row] = total
