"""Thousands of calls, whose lengths, strides, offsets, overlap and numbers vary, agree with the emulator's.

Every array is a view of one block of memory, which has a twin for the emulator. A call that is wrong on one
side must raise the same error on the other.
"""

import math
import random
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits
from warpsimd import Simd, f32, i16, kernels
from warpsimd.experimental import to_host

ELEMENTS, CALLS = 2**14, 200


class Part(NamedTuple):
    """A view of the block, in elements."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Draws(random.Random):
    """Each kind of layout is compiled separately, so most draws are of the plain kind."""

    def length(self, most=300):
        return self.choice([0, 1]) if self.random() < 0.04 else self.randint(2, most)

    def number(self):
        return self.choice([self.uniform(-2, 2)] * 20 + [0.0, -0.0, 3, math.inf, np.float32(self.random())])

    def part(self, *shape, is_plain=False):
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        offset, kind = 4 * self.randrange(ELEMENTS // 8), 1 if is_plain else self.random()
        if kind < 0.04:
            offset += self.choice([1, 3])
        elif kind < 0.08:
            strides = [x * self.choice([3, 5]) for x in strides]
        elif kind < 0.12:
            strides = [math.prod(shape[:axis]) for axis in range(len(shape))]
        elif kind < 0.2 and len(shape) > 1:
            strides[0] += 4 * self.randint(1, 9)
        elif kind < 0.22:
            strides[0] = 0
        return Part(offset, shape, tuple(strides))

    def like(self, x):
        """An array that is elsewhere, is `x` itself, overlaps it, just touches it, or has the wrong shape."""
        kind, size = self.random(), math.prod(x.shape)
        if kind < 0.15:
            return x
        if kind < 0.3:
            return x._replace(offset=x.offset + 4 * self.choice([1, 2, size // 4, -(-size // 4)]))
        return self.part(*x.shape[:-1], x.shape[-1] + (kind > 0.97))

    def out(self, x):
        return {"out": self.like(x)} if self.random() < 0.4 else {}


@ws.elementwise
def blend(x, y, weight):
    return x * weight + y


@ws.jit
def centred(row, shift: f32):
    return row - row.reduce_max() * 0.5 + shift


@ws.kernel
def scaled(x, out, count: i16, scale):
    """One warp does it all, so its result is defined however the arrays overlap."""
    for start in range(0, x.size, 64):
        (Simd[f32, 64].load(x[start:]) * scale + count.cast(f32)).store(out[start:])


@ws.kernel
def numbered(out):
    out[ws.block_id(1), ws.block_id(0)] = ws.block_id(1) * 100 + ws.num_blocks(0)


def one_warp(x, out, count, scale):
    scaled[1](x, out, count, scale)


def on_a_grid(rows, columns, out):
    numbered[(columns, rows), 1](out)


def draw_blend(draw):
    x = draw.part(draw.length(1000))
    return blend, (x, draw.like(x), draw.number()), draw.out(x)


def draw_broadcast(draw):
    x = draw.part(draw.length(20), 4 * draw.randint(5, 8))
    return blend, (x, draw.part(x.shape[1], is_plain=True), draw.uniform(-1, 1)), draw.out(x)


def draw_rows(draw):
    x = draw.part(draw.length(100), 12)
    return centred, (x, draw.choice([draw.number()] * 20 + [1e39])), draw.out(x)


def draw_one_warp(draw):
    x = draw.part(draw.length())
    return one_warp, (x, draw.like(x), draw.randint(-1000, 36_000), draw.uniform(-1, 1)), {}


def draw_grid(draw):
    rows, columns = draw.length(9), draw.length(9)
    return on_a_grid, (rows, columns, draw.part(rows + draw.randint(0, 3), columns + 4)), {}


def draw_multiply(draw):
    x = draw.part(draw.length(1000))
    return kernels.multiply, (x, draw.number()), draw.out(x)


def draw_softmax(draw):
    x = draw.part(draw.length(12), draw.randint(65, 96))
    return kernels.softmax, (x,), draw.out(x)


def draw_cumsum(draw):
    x = draw.part(draw.randint(520, 1500))
    return kernels.cumsum, (x,), draw.out(x)


def draw_mean(draw):
    x = draw.part(draw.length(8), draw.randint(65, 128))
    return kernels.mean, (x, draw.choice([1, -1, 2])), draw.out(draw.part(x.shape[0]))


def draw_matmul(draw):
    m, depth, n = (draw.randint(9, 16) for _ in range(3))
    a, b = draw.part(m, depth), draw.part(depth + (draw.random() < 0.03), n, is_plain=True)
    return kernels.matmul, (a, b), draw.out(a._replace(shape=(m, n), strides=(n, 1)))


DRAWS = [draw_blend, draw_broadcast, draw_rows, draw_one_warp, draw_grid]
DRAWS += [draw_multiply, draw_softmax, draw_cumsum, draw_mean, draw_matmul]


def view_of(block, part):
    if not isinstance(part, Part):
        return part
    if hasattr(block, "as_strided"):
        return block.as_strided(part.shape, part.strides, part.offset)
    strides = [4 * x for x in part.strides]
    if isinstance(block, np.ndarray):
        return np.ndarray(part.shape, block.dtype, block, 4 * part.offset, strides)
    return type(block)(part.shape, block.dtype, block.data + 4 * part.offset, strides)


def outcome(block, function, args, kwargs):
    """The result on the host, or the error."""
    args, kwargs = [view_of(block, x) for x in args], {k: view_of(block, x) for k, x in kwargs.items()}
    try:
        result = function(*args, **kwargs)
    except (TypeError, ValueError) as error:
        return repr(error)
    assert result is kwargs.get("out", result)
    return None if result is None or kwargs else result


def copied(host, device, library, request):
    if library == "torch":
        return request.getfixturevalue("torch").from_numpy(host.copy()).to(device)
    return host.copy() if device == "cpu" else request.getfixturevalue("cupy").asarray(host)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "library"),
    [
        ("cpu", "numpy"),
        ("cpu", "torch"),
        *(pytest.param("cuda", x, marks=pytest.mark.gpu) for x in ("cupy", "torch")),
    ],
)
@pytest.mark.parametrize("draw_call", DRAWS)
def test_against_the_emulator(draw_call, device, library, request, full_calls):
    draw = Draws(f"{draw_call.__name__} {library}")
    checked_in_full = 0
    for turn in range(CALLS):
        if turn % 10 == 0:  # Without new data, the block would fill with NaN.
            host = np.random.default_rng(turn).standard_normal(ELEMENTS, np.float32)
            block = copied(host, device, library, request)
        call = draw_call(draw)
        expected = outcome(host, *call)
        full_calls.clear()
        with ws.backend("cpu") if device == "cpu" else nullcontext():
            actual = outcome(block, *call)
        checked_in_full += bool(full_calls)
        if isinstance(expected, np.ndarray):
            is_cupy = library == "cupy"  # It would take a kernel of CuPy's to copy other orders.
            assert_same_bits(actual.get(order="A") if is_cupy else to_host(actual), expected)
        else:
            assert actual == expected, call
        assert_same_bits(to_host(block), host)
    assert checked_in_full < CALLS / 2
