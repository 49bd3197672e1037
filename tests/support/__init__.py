"""Test data, bitwise comparison, and ways to run one function under each layout."""

import re
import sys
from contextlib import contextmanager
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import warpsimd as ws

ROOT = Path(__file__).parents[2]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(x) for x in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
WIDTHS = [1, 3, 31, 32, 33, 96, 257, 1000, 4096]


def each_dtype(dtypes=(*INTEGERS, *FLOATS)):
    return pytest.mark.parametrize("dtype", [np.dtype(x) for x in dtypes], ids=str)


each_width = pytest.mark.parametrize("width", WIDTHS)


@np.errstate(all="ignore")
def specials(dtype):
    if dtype in INTEGERS:
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        near = [
            0,
            1,
            2,
            3,
            7,
            -1,
            -2,
            -7,
            bits - 1,
            bits,
            bits + 1,
            low,
            low + 1,
            high - 1,
            high,
            high // 2 + 1,
        ]
        return np.array([x for x in near if low <= x <= high], dtype)
    info = ml_dtypes.finfo(dtype)
    edges = [info.smallest_subnormal, info.smallest_normal, info.max, info.eps]
    edges = [*map(float, edges), float(info.smallest_normal) - float(info.smallest_subnormal)]
    positive = np.array([0, 0.5, 1, 1 + float(info.eps), 2.5, 3, 5.5, np.inf, np.nan, *edges]).astype(dtype)
    signalling_nan = (np.array([np.inf], dtype).view(f"u{dtype.itemsize}") + 1).view(dtype)
    return np.concatenate([positive, -positive, signalling_nan])


def random_bits(rng, dtype, shape):
    return rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype).reshape(shape)


def ordinary(rng, dtype, shape):
    if dtype in INTEGERS:
        return rng.integers(-20 if dtype.kind == "i" else 0, 20, shape).astype(dtype)
    return (3 * rng.standard_normal(shape)).astype(dtype)


def mixed(rng, dtype, shape):
    """Returns random data: a third each of special values, arbitrary bit patterns and small numbers."""
    kind = rng.integers(0, 3, shape)
    rest = np.where(kind == 1, random_bits(rng, dtype, shape), ordinary(rng, dtype, shape))
    return np.where(kind == 0, rng.choice(specials(dtype), shape), rest)


def combinations(rng, dtype, count):
    """Returns `count` arrays, in rows of 33, with every combination of special values, then random ones."""
    grids = np.meshgrid(*[specials(dtype)] * count)
    extra = 33 * 30 - grids[0].size % 33
    return [np.concatenate([x.ravel(), mixed(rng, dtype, (extra,))]).reshape(-1, 33) for x in grids]


def placed(array, offset=0):
    """Returns a copy that starts `offset` elements after a 16-byte boundary."""
    raw = np.zeros(array.nbytes + 16 + offset * array.itemsize, np.uint8)
    start = -raw.ctypes.data % 16 + offset * array.itemsize
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@np.errstate(all="ignore")
def numbered(*shape):
    return placed(np.arange(1, np.prod(shape, dtype=int) + 1, dtype=np.int32).reshape(shape))


def assert_same_bits(actual, expected, label=""):
    """Compares shapes, types and bits, except that all NaNs count as equal."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    bits = f"u{actual.itemsize}"
    differs = (actual.view(bits) != expected.view(bits)) & ((actual == actual) | (expected == expected))
    assert not differs.any(), (
        f"{label}: {differs.sum()} of {differs.size} differ, the first at {np.argwhere(differs)[0]}: "
        f"{actual[differs][0]!r}, not {expected[differs][0]!r}"
    )


def as_jit(function, inputs, expected):
    """Runs the function through `ws.jit`, where narrow rows share a warp."""
    return ws.jit(function)(*map(placed, inputs))


def as_kernel(function, inputs, expected, warps_per_block=None):
    """Runs the function in a `ws.kernel`, where each row has a whole warp and a run-time length."""

    @ws.kernel
    def each_row(*arrays):
        row, width = ws.warp_id(), inputs[0].shape[1]
        types = [ws.Mask[width] if x.dtype == bool else ws.Simd[x.dtype, width] for x in inputs]
        results = function(*(V.load(x[row]) for V, x in zip(types, arrays, strict=False)))
        for result, out in zip(results, arrays[len(inputs) :], strict=True):
            if out.ndim == 1:
                out[row] = result
            else:
                result.store(out[row])

    outputs = [placed(np.full_like(x, 77)) for x in expected]
    grid = (len(inputs[0]) // warps_per_block, warps_per_block) if warps_per_block else len(inputs[0])
    each_row[grid](*map(placed, inputs), *outputs)
    return outputs


each_launcher = pytest.mark.parametrize("launcher", [as_jit, as_kernel])


def check(cases, *inputs, launcher=as_jit):
    """Runs {name: (function of vectors, reference on arrays)} as one kernel, and compares the bits."""
    with np.errstate(all="ignore"):
        expected = [reference(*inputs) for _, reference in cases.values()]
    results = launcher(lambda *xs: tuple(ours(*xs) for ours, _ in cases.values()), inputs, expected)
    for name, result, wanted in zip(cases, results, expected, strict=True):
        assert_same_bits(result, wanted, name)


@contextmanager
def raises_at(error, match, code):
    """The error must name a line of the calling test's file, and quote `code` from it."""
    file = sys._getframe(2).f_code.co_filename
    with pytest.raises(error, match=match) as caught:
        yield
    place, quoted = str(caught.value).splitlines()[:2]
    assert place.startswith(f"{file}:")
    assert code in quoted
    # The quoted line may hold the pattern itself, as a test's own argument.
    assert re.search(match, str(caught.value).replace(quoted, "", 1))
