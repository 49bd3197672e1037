"""A stand-in's views have the addresses, shapes and strides of CuPy's."""

import random

import numpy as np
import pytest

from warpsimd.symbolic.arrays import Pointer, StandIn
from warpsimd.symbolic.paths import Unrepeatable

pytestmark = pytest.mark.gpu


def random_view(rng, shape):
    def index(size):
        ends = [rng.choice([None, rng.randint(-size - 1, size + 1)]) for _ in range(2)]
        part = slice(*ends, rng.choice([None, 1, 2, 3]))
        return rng.choice([rng.randrange(-size, size), part]) if size else part

    key = [index(size) for size in shape[: rng.randint(0, len(shape))]]
    if rng.random() < 0.3:
        key = [..., *map(index, shape[rng.randint(0, len(shape)) :])]
    key.insert(rng.randint(0, len(key)), None) if rng.random() < 0.3 else None
    sizes, left = [], int(np.prod(shape))
    for _ in range(rng.randint(0, 3)):
        sizes.append(rng.choice([n for n in range(1, left + 1) if left % n == 0] or [1, 2]))
        left //= sizes[-1]
    order = rng.sample(range(-len(shape), 0), len(shape))
    wider = [rng.randint(1, 3), *(rng.randint(1, 3) if size == 1 else size for size in shape)]
    views = [
        lambda x: x[tuple(key)],
        lambda x: x.reshape(*sizes, left),
        lambda x: x.reshape([-1, *sizes]),
        lambda x: x.transpose(order),
        lambda x: x.T.view("i4"),
        lambda x: x.swapaxes(order[0], 0) if order else x,
        lambda x: np.broadcast_to(x, tuple(wider[len(shape) > 3 :])),
    ]
    return rng.choice(views)


def described(x):
    return x.size and x.data.ptr, x.dtype, x.shape, x.strides, x.nbytes, x.flags.c_contiguous


def test_chains_of_views(cupy, monkeypatch):
    rng, followed = random.Random(0), 0
    for _ in range(1500):
        real = cupy.ndarray([rng.choice([1, 2, 3, 4, 6]) for _ in range(rng.randint(0, 4))], np.float32)
        stand_in = StandIn(Pointer(real.data.ptr, 0, None), real.dtype, real.shape, real.strides)
        for _ in range(4):
            view = random_view(rng, real.shape)
            try:
                stand_in = view(stand_in)
            except Unrepeatable:  # NumPy tells if that was needed, since a copy would run a kernel of CuPy's.
                twin = np.lib.stride_tricks.as_strided(np.zeros(2000, real.dtype), real.shape, real.strides)
                assert not np.shares_memory(view(twin), twin) or view(twin).ndim == 0
                break
            real, followed = view(real), followed + 1
            assert described(stand_in) == described(real)
    assert followed > 4000
