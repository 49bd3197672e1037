"""Folds along an axis in every layout, and what a layout costs or saves."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, numbered, ordinary, placed
from tests.support.references import halves, scan
from warpsimd import Const, Simd, f16, f32, i32
from warpsimd.experimental import copy_async, mbarrier, mma, shared

pytestmark = pytest.mark.sanitized
F32 = np.dtype(np.float32)


def normal(*shape):
    return placed(ordinary(np.random.default_rng(0), F32, shape))


def folds_of(s, axis):
    sums = s.scan_sum(axis, exclusive=True)
    lopsided = ws.reduce(lambda a, b: 2 * a - b, s, 5, axis=axis, keepdims=True)
    return (
        s - s.reduce_sum(axis, keepdims=True),
        sums,
        s * lopsided,
        s * s.reduce_argmax(axis, keepdims=True).cast(f32),
    )


def expected_folds(x, axis):
    lines = x if axis else x.T
    sums = np.hstack([np.zeros((len(lines), 1), F32), scan(np.add, lines)[:, :-1]])
    total = halves(lambda a, b: [a[0] + b[0]], [lines], [-0.0])[0][:, None]
    lopsided = halves(lambda a, b: [2 * a[0] - b[0]], [lines], [5])[0][:, None]
    results = lines - total, sums, lines * lopsided, lines * lines.argmax(1, keepdims=True).astype(F32)
    return np.stack([result if axis else result.T for result in results])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(1, 1), (5, 1), (1, 7), (3, 5), (16, 64), (5, 36), (33, 2), (6, 96)])
@pytest.mark.parametrize("order", "CF")
def test_folds_along_an_axis(backend, shape, axis, order):
    @ws.kernel
    def fold(x, out):
        for position, result in enumerate(folds_of(Simd[f32, shape].load(x), axis)):
            result.store(out[position])

    x, out = np.asarray(normal(*shape), order=order), normal(4, *shape)
    fold[1](x, out)
    assert_same_bits(out, expected_folds(x, axis))


@ws.kernel
def after_a_product(a, b, out, columns: Const, finish):
    left, right = shared(f16, (16, 16)), shared(f16, (16, columns))
    Simd[f16, (16, 16)].load(a).store(left)
    Simd[f16, (16, columns)].load(b).store(right)
    finish(mma(left, right, Simd[f32, (16, columns)].splat(0)), out)


def factors(columns):
    return (placed((numbered(16, n) * 7 % 11 - 5).astype(np.float16)) for n in (16, columns))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("columns", [24, 64])
def test_folds_of_an_accumulator(backend, columns, axis):
    def finish(acc, out):
        for position, result in enumerate(folds_of(acc / 7, axis)):
            result.store(out[position])

    (a, b), out = factors(columns), normal(4, 16, columns)
    after_a_product[1, 1](a, b, out, columns, finish)
    assert_same_bits(out, expected_folds(a.astype(F32) @ b.astype(F32) / np.float32(7), axis))


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("shape", [(16, 16, 8), (32, 48, 24)])
def test_the_factors_of_a_product_may_be_values(backend, shape, is_transposed):
    m, k, n = shape

    @ws.jit
    def product(a: Simd[f16, (m, k)], b: Simd[f16, (k, n)]):
        return mma(a, b, Simd[f32, (m, n)].splat(1)), mma(type(a).splat(2), b, Simd[f32, m * n].iota())

    a, b = ((numbered(3, *sizes) * 7 % 11 - 5).astype(np.float16) for sizes in ((m, k), (k, n)))
    b = b.swapaxes(1, 2).copy().swapaxes(1, 2) if is_transposed else b
    first, second = product(a, b)
    assert_same_bits(first, a.astype(F32) @ b + 1)
    assert_same_bits(second, np.tile(2 * b.sum(1, F32), m) + np.arange(m * n, dtype=F32))


def test_an_accumulator_is_a_left_factor_with_no_shuffle(backend):
    def finish(acc, out):
        values = shared(f16, (64, 8))
        (Simd[i32, (64, 8)].iota() % 3).cast(f16).store(values)
        mma(acc.cast(f16), values, Simd[f32, (16, 8)].splat(0)).store(out)

    (a, b), out = factors(64), normal(16, 8)
    after_a_product[1, 1](a, b, out, 64, finish)
    assert_same_bits(out, a.astype(F32) @ b @ (np.arange(512, dtype=F32).reshape(64, 8) % 3))
    kernel, notes = costs(after_a_product[1, 1], a, b, out, 64, finish)
    assert not notes
    assert not any(line.shuffles for line in kernel.lines if "mma" in line.source)


def costs(launch, *arguments):
    (kernel,) = ws.explain(launch, *arguments).kernels
    return kernel, [(line.source, note) for line in kernel.lines for note in line.notes]


def test_the_row_maxima_of_an_accumulator_take_four_shuffles_and_broadcast_with_none():
    def finish(acc, out):
        (acc - acc.reduce_max(axis=1)[:, None] + Simd[f32, 64].load(out[0])).T.T.store(out)

    kernel, notes = costs(after_a_product[1, 1], *factors(64), normal(16, 64), 64, finish)
    assert sum(line.shuffles for line in kernel.lines if "reduce_max" in line.source) == 4
    assert not notes


def test_a_misaligned_load_slows_only_the_vectors_that_it_joins():
    V = Simd[f32, 128]

    @ws.kernel
    def copies(x, y, out):
        V.load(x).store(out[0])
        shifted = V.load(y[1:])
        shifted.store(out[1])

    kernel, notes = costs(copies[1], normal(128), normal(129), normal(2, 128))
    assert "load_run<4>(&x_0" in kernel.cuda
    assert [source for source, _ in notes] == ["shifted = V.load(y[1:])", "shifted.store(out[1])"]
    assert "only 4 bytes at once" in notes[0][1] and "multiples of 4 elements" in notes[0][1]
    assert "the load of `y`" in notes[1][1]
    assert notes[0][1] in repr(kernel)


@ws.kernel
def from_offsets(x, offsets, out, limit):
    V, row = Simd[f16, 256], ws.warp_id()
    V.load(x[offsets[row] * 256 :], mask=Simd[i32, 256].iota() < limit).store(out[row])


@pytest.mark.parametrize("limit", [256, 64, 77])
def test_an_offset_and_a_mask_that_are_likely_to_be_aligned_are_tested_at_run_time(backend, limit):
    x, offsets = placed(np.arange(1003, dtype=np.float16)), np.int32([1, -2, 3, 0, -9])
    out, expected = placed(np.ones((5, 256), np.float16)), np.zeros((5, 256), np.float16)
    for row, offset in zip(expected, offsets, strict=True):
        part = x[offset * 256 :][:limit]
        row[: len(part)] = part
    from_offsets[5](x, offsets, out, limit)
    assert_same_bits(out, expected)


def test_such_an_access_is_wide():
    arrays = placed(np.zeros(1024, np.float16)), np.int32([1]), placed(np.zeros((1, 256), np.float16))
    kernel, notes = costs(from_offsets[1], *arrays, 256)
    assert "load_run<4>" in kernel.cuda
    assert not notes


def test_the_counter_of_a_while_loop_keeps_its_alignment():
    @ws.kernel
    def double(x):
        start = 0
        while start < x.shape[0]:
            (Simd[f32, 128].load(x[start:]) * 2).store(x[start:])
            start += 128

    kernel, notes = costs(double[1], normal(300))
    assert "load_run<4>" in kernel.cuda
    assert not notes


def test_a_conversion_is_named_and_has_no_bank_conflicts():
    @ws.kernel
    def symmetric(x, out):
        s = Simd[f32, (32, 32)].load(x)
        (s + s.T).store(out)

    kernel, ((source, note),) = costs(symmetric[1], normal(32, 32), normal(32, 32))
    assert source == "(s + s.T).store(out)"
    assert "`transpose` converts the layout" in note and "shared memory" in note
    assert sum(line.bank_conflicts for line in kernel.lines) == 0


def test_slices_that_go_through_shared_memory_are_named():
    @ws.kernel
    def box_filter(x, out):
        halo = Simd[f32, (12, 36)].load(x)
        sum(halo[i : i + 8, j : j + 32] for i in range(5) for j in range(5)).store(out)

    kernel, notes = costs(box_filter[1], normal(12, 36), normal(8, 32))
    assert "__shared__" in kernel.cuda
    (source,) = [source for source, note in notes if "a slice, a concat or a swizzle takes a trip" in note]
    assert "halo[i" in source


def test_a_row_that_stays_in_one_warp_is_named():
    @ws.jit
    def differences(x):
        return x - x.rotate_elements_right(1)

    ((source, note),) = costs(differences, normal(1, 2048))[1]
    assert "rotate" in source and "one warp has all 2048 elements" in note


def test_the_notes_of_mapped_functions_speak_of_arrays():
    x = normal(32, 32)
    ((_, transposed),) = costs(ws.elementwise(lambda a, b: a + b), x, x.T)[1]
    assert transposed.startswith("a transposed array converts")
    ((_, misaligned),) = costs(ws.jit(lambda x: x.scan_sum()), normal(2, 3001))[1]
    assert misaligned.endswith("pad the rows")


def test_a_row_in_local_memory_is_named():
    ((_, note),) = costs(ws.jit(lambda x: x.scan_sum()), normal(1, 300_000))[1]
    assert "bytes of it in local memory" in note


@ws.kernel
def from_cache(cache, length, out):
    tile, full = shared(f16, (16, 64), swizzle=128), mbarrier(1)
    copy_async(tile, cache[1, :length][ws.block_id() * 16 :], full)
    full.arrive()
    full.wait(0)
    Simd[f16, (16, 64)].load(tile).store(out[ws.block_id() * 16 :])


@pytest.mark.parametrize("length", [0, 21, 32, 40, 99, -3])
def test_a_view_that_ends_early_is_clipped(backend, length):
    cache = placed((numbered(2, 40, 64) % 999).astype(np.float16))
    out, expected = placed(np.ones((64, 64), np.float16)), np.zeros((64, 64), np.float16)
    expected[: len(cache[1, :length])] = cache[1, :length]
    from_cache[4, 1](cache, length, out)
    assert_same_bits(out, expected)


def test_such_a_view_keeps_tma_and_a_copy_that_cannot_is_named():
    cache, out = placed(np.ones((2, 40, 72), np.float16)), placed(np.ones((64, 64), np.float16))
    kernel, notes = costs(from_cache[4, 1], cache, 21, out)
    assert "cp.async.bulk.tensor" in kernel.cuda
    assert not notes
    ((source, note),) = costs(from_cache[4, 1], cache[..., 1:], 21, out)[1]
    assert "copy_async" in source and "not TMA" in note and "16 bytes" in note


def test_a_variables_name_does_not_change_the_code():
    def short(x):
        a = x * 3
        return (a + 1) * (a + 2) * (a + 3)

    def long(x):
        three_times_the_input = x * 3
        return (three_times_the_input + 1) * (three_times_the_input + 2) * (three_times_the_input + 3)

    statements = [ws.jit(f).compile(normal(2, 1)).cuda.count(";") for f in (short, long)]
    assert statements[0] == statements[1]
