"""`ws.random`: its formulas, its frozen bits and its distributions."""

import hashlib
import math
from statistics import NormalDist

import numpy as np
import pytest

import warpsimd as ws
from tests.support import FLOATS, INTEGERS, assert_same_bits, each_dtype, mixed, philox, raises_at
from warpsimd import CompileError, Simd, f32, f64, i32, u32, u64
from warpsimd.ir.math import random as formulas
from warpsimd.ir.math.terms import Emitter, Term
from warpsimd.language.operands import wrap
from warpsimd.language.tracing import apply
from warpsimd.random import bits, normal, uniform

# The counter, the key and the result of each of Random123's known answers for Philox4x32-10.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]


def term(x):
    return Term(x._value, Emitter(apply))


def filled(function, seed, count, dtype):
    fill = ws.elementwise(lambda seed: function(seed, ws.element_id(), dtype))
    return fill(seed, out=np.empty(count, dtype))


@pytest.mark.parametrize("answer", KNOWN_ANSWERS)
def test_the_published_answers(answer):
    numbers = [int(word, 16) for word in answer.split()]
    assert [*philox.philox(numbers[:4], numbers[4:6])] == numbers[6:]
    terms = [term(u32(x)) for x in numbers]
    assert [int(wrap(x.value)) for x in formulas.philox_rounds(terms[4:6], terms[:4])] == numbers[6:]


def test_the_first_block_is_the_published_one(backend):
    words = ws.elementwise(lambda counter: bits(0, counter))(np.arange(4))
    assert [f"{x:08x}" for x in words] == KNOWN_ANSWERS[0].split()[6:]


@each_dtype(INTEGERS)
def test_seeds_and_counters_of_any_integer_type(backend, dtype):
    seeds, counters = mixed(np.random.default_rng(0), dtype, (2, 301))
    assert_same_bits(ws.elementwise(bits)(seeds, counters), philox.bits(seeds, counters))


@each_dtype(FLOATS)
def test_uniform_keeps_the_top_bits(backend, dtype):
    seeds, counters = mixed(np.random.default_rng(1), np.dtype(np.int64), (2, 301))
    found = ws.elementwise(lambda seed, counter: uniform(seed, counter, dtype))(seeds, counters)
    assert_same_bits(found, philox.uniform(seeds, counters, dtype))


@each_dtype(FLOATS)
def test_normal_is_box_muller(backend, dtype):
    seeds, counters = mixed(np.random.default_rng(2), np.dtype(np.int64), (2, 3001))
    wide = np.dtype(np.float64 if dtype == np.float64 else np.float32)
    found, narrow = ws.elementwise(lambda s, c: (normal(s, c, wide), normal(s, c, dtype)))(seeds, counters)
    assert_close(found, philox.normal(seeds, counters, wide))
    assert_same_bits(narrow, found.astype(dtype))


def assert_close(found, expected):
    """The absolute part covers the reference's own error beside a zero of the sine or the cosine."""
    slack = 64 * np.finfo(np.longdouble).eps
    assert (abs(found - expected) <= 4 * np.spacing(abs(found)) + slack).all()


def transformed(a, b):
    dtype = np.dtype(f"f{np.dtype(a.dtype).itemsize}")
    return tuple(wrap(x.value) for x in formulas._box_muller(term(a), term(b), dtype))


@each_dtype([np.uint32, np.uint64])
def test_normal_is_finite_and_accurate_for_extreme_words(backend, dtype):
    top, floats = np.iinfo(dtype).max, np.dtype(f"f{dtype.itemsize}")
    edges = [*(2**bit for bit in range(8 * dtype.itemsize)), *((top + 1) // 8 * k for k in range(8))]
    words = np.array([(sign * x + step) & top for x in edges for sign in (1, -1) for step in (-1, 0)], dtype)
    a, b = words[:, None], words[::3]
    for found, expected in zip(
        ws.elementwise(transformed)(a, b), philox.box_muller(a, b, floats), strict=True
    ):
        assert_close(found, expected)
        assert abs(found).max() == pytest.approx(math.sqrt(2 * math.log(2 * (top + 1))), rel=1e-6)


@pytest.mark.real_gpu
def test_the_root_of_every_radius_on_the_gpu(cupy):
    @ws.elementwise
    def differs():
        x = ws.element_id().cast(u32).bitcast(f32)
        x = (x < 2.0**-100).select(-0.0, x)
        return wrap(apply("sqrt_moderate", x._value)).to_bits() != x.sqrt().to_bits()

    assert not differs(out=cupy.empty(0x7F800000, bool)).any()


@pytest.mark.parametrize("fast_math", [False, True])
@pytest.mark.parametrize(
    ("dtype", "digest"), [(np.float32, "ce1b5c931cb7a5a2"), (np.float64, "5b865d2c2b4d69c7")]
)
def test_the_bits_of_normal_are_frozen(backend, dtype, digest, fast_math):
    fill = ws.elementwise(lambda: normal(2024, ws.element_id(), dtype), fast_math=fast_math)
    assert hashlib.sha256(fill(out=np.empty(5001, dtype))).hexdigest()[:16] == digest


@pytest.mark.parametrize("seed", [0, -1, 2**63, 2**64 - 1, -(2**63), np.int8(-5), u64(2**40 + 3)])
def test_outside_any_function(seed):
    for counter in 0, 7, -1, 2**64 - 2, np.uint16(9), i32(-6):
        expected = philox.bits(int(seed), int(counter))[0]
        assert (type(bits(seed, counter)), bits(seed, counter)) == (u32, expected)
        assert uniform(seed, counter) == philox.uniform(int(seed), int(counter))[0]
        assert type(normal(seed, counter, f64)) is f64
    matrix = Simd[i32, 12].iota().reshape(3, 4) - 5
    assert_same_bits(bits(seed, matrix), philox.bits(int(seed), np.asarray(matrix)))


def test_scalars_and_matrices_in_a_kernel(backend):
    @ws.kernel
    def draw(seed, scalars, matrices):
        warp = ws.warp_id()
        scalars[warp] = uniform(seed, warp - 2)
        bits(Simd[i32, 5].iota()[:, None] + seed, Simd[i32, 6].iota() + warp).store(matrices[warp])

    draw[7](-3, scalars := np.empty(7, np.float32), matrices := np.empty((7, 5, 6), np.uint32))
    assert_same_bits(scalars, philox.uniform(-3, np.arange(7) - 2))
    warp, row, column = np.indices(matrices.shape)
    assert_same_bits(matrices, philox.bits(row - 3, column + warp))


@pytest.mark.parametrize("width", [1, 7, 48, 1001, 20_000])
def test_rows_of_any_width(backend, width):
    @ws.jit
    def draw(seed):
        words = bits(seed, Simd[ws.i64, width].iota() + ws.row_id() * width)
        return words, words.reduce_xor() ^ words[-1] ^ bits(seed + 1, ws.row_id())

    words, totals = draw(9, out=(np.empty((3, width), np.uint32), np.empty(3, np.uint32)))
    assert_same_bits(words, philox.bits(9, np.arange(3 * width)).reshape(3, width))
    assert_same_bits(totals, np.bitwise_xor.reduce(words, 1) ^ words[:, -1] ^ philox.bits(10, np.arange(3)))


def chi_squared_score(cells, count):
    """The statistic's distance from its mean in standard deviations, for `count` equally likely cells."""
    expected = len(cells) / count
    statistic = ((np.bincount(cells, minlength=count) - expected) ** 2 / expected).sum()
    return abs(statistic - (count - 1)) / math.sqrt(2 * (count - 1))


@each_dtype([np.float32, np.float64])
@pytest.mark.parametrize("function", [uniform, normal])
def test_draws_are_distributed_as_promised_and_independent(function, dtype):
    count, quantile = 2**18, NormalDist().inv_cdf if function is normal else float
    x, other = (filled(function, seed, count, dtype) for seed in (0, 1))
    cells, of_other = (np.searchsorted([quantile(k / 256) for k in range(1, 256)], y) for y in (x, other))
    assert chi_squared_score(cells, 256) < 4
    assert chi_squared_score(cells // 16 * 16 + of_other // 16, 256) < 4
    for lag in 1, 2, 3, 4, 256:
        assert chi_squared_score(cells[lag:] // 16 * 16 + cells[:-lag] // 16, 256) < 4


def test_the_moments_and_the_tails_of_normal():
    x = filled(normal, 3, 2**20, np.float32).astype(np.float64)
    for power, mean, variance in (1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96):
        assert abs((x**power).mean() - mean) < 4 * math.sqrt(variance / len(x))
    expected = 2 * NormalDist().cdf(-3.5) * len(x)
    assert abs((abs(x) > 3.5).sum() - expected) < 4 * math.sqrt(expected)


@each_dtype(FLOATS[:2])
def test_a_narrow_uniform_takes_every_step_below_1(dtype):
    x = filled(uniform, 4, 2**16, dtype).astype(np.float64)
    steps = round(1 / (1 - x.max()))
    assert steps == {"float16": 2**11, "bfloat16": 2**8}[dtype.name]
    assert chi_squared_score((x * steps).astype(int), steps) < 4


@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("a seed is an integer, not f64", lambda i: bits(0.5, i)),
        (r"a counter is an integer, not Simd\[f32", lambda i: uniform(0, i.cast(f32))),
        ("a counter is an integer, not Mask", lambda i: uniform(0, i > 0)),
        ("a seed has 64 bits, so it cannot be 18446744073709551616", lambda i: normal(2**64, i)),
        ("a counter has 64 bits", lambda i: normal(i, -(2**63) - 1)),
        ("gives floats, not i32: for integers use ws.random.bits", lambda i: uniform(0, i, i32)),
        ("expected a number, a scalar or a vector, not NoneType", lambda i: normal(None, i)),
    ],
)
def test_refusals(cpu_backend, message, function):
    with raises_at(CompileError, message, "lambda i"):
        ws.elementwise(function)(np.arange(3))


@pytest.mark.gpu
def test_new_seeds_and_lengths_are_replayed(cupy, full_calls):
    fill = ws.elementwise(lambda seed: uniform(seed, ws.element_id()))
    for seed, count in (1, 68), (-7, 76), (2**40, 92):
        found = fill(seed, out=cupy.empty(count, np.float32))
        assert_same_bits(found.get(), philox.uniform(seed, np.arange(count)))
    assert len(full_calls) == 1


@pytest.mark.gpu
def test_tiles_of_draws_are_replayed_for_new_sizes(cupy, full_calls):
    fill = ws.elementwise(lambda: uniform(3, ws.element_id()))
    for rows, columns in (132, 68), (140, 76), (148, 92):
        memory = cupy.empty((columns, rows), np.float32)
        fill(out=memory.T)
        assert_same_bits(memory.get().T, philox.uniform(3, np.arange(rows * columns).reshape(rows, columns)))
    assert len(full_calls) == 1
