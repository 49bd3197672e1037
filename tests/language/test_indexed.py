"""Gathers, scatters, runs and tiles."""

import re

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, each_dtype, mixed, numbered, placed, raises_at, references
from warpsimd import Mask, Simd, f32, i32, i64

V = Simd[i32, 8]


@pytest.mark.parametrize(
    ("width", "dtype", "step"),
    [(1, f32, 1), (5, ws.u8, -2), (32, ws.bf16, 1), (33, i64, -2), (128, f32, 1), (70, bool, 2)],
)
def test_gather_and_scatter(backend, width, dtype, step):
    @ws.kernel
    def move(source, indices, keep, fills, gathered, scattered):
        row, W = ws.warp_id(), Mask[width] if dtype is bool else Simd[dtype, width]
        index, mask, fill = (
            Simd[i32, width].load(indices[row]),
            Mask[width].load(keep[row]),
            W.load(fills[row]),
        )
        W.gather(source, index).store(gathered[row, 0])
        W.gather(source, index, fill, mask).store(gathered[row, 1])
        W.gather(source, row, fill=True, mask=row != 1).store(gathered[row, 2])
        fill.scatter(scattered[row, 0], index)
        fill.scatter(scattered[row, 1], index, mask)
        fill.scatter(scattered[row, 2], row)

    rng = np.random.default_rng(width)

    def values(*shape):
        return placed(rng.random(shape) < 0.5 if dtype is bool else mixed(rng, np.dtype(dtype), shape))

    source, fills, gathered, whole = (
        values(42)[::step][:21],
        values(5, width),
        values(5, 3, width),
        values(5, 3, 42),
    )
    indices, keep = placed(rng.integers(-3, 25, (5, width)).astype(np.int32)), rng.random((5, width)) < 0.6
    expected = whole.copy()
    move[5](source, indices, keep, fills, gathered, whole[..., ::step][..., :21])
    for row, (index, mask, fill) in enumerate(zip(indices.tolist(), keep, fills, strict=True)):
        ways = [(index, 0, True), (index, fill, mask), ([row] * width, 1, row != 1)]
        assert_same_bits(
            gathered[row], np.stack([references.gather(source, [i], *rest) for i, *rest in ways])
        )
        for out, (i, enabled) in zip(
            expected[row, :, ::step][:, :21],
            [(index, True), (index, mask), ([row] * width, True)],
            strict=True,
        ):
            references.scatter(out, [i], fill, enabled)
    assert_same_bits(whole, expected)


RAMPS = {
    "rising": lambda lane, run: lane * run,
    "shifted": lambda lane, run: (lane << (run.bit_length() - 1)) + 4 * run,
    "from before the start": lambda lane, run: (lane - 21) * run,
    "past the end": lambda lane, run: run * lane + 28 * run,
    "misaligned": lambda lane, run: lane * run + 1,
    "falling": lambda lane, run: (80 - lane) * run,
    "with gaps": lambda lane, run: lane * (run + 1),
}


@pytest.mark.parametrize("ramp", RAMPS)
@pytest.mark.parametrize(("dtype", "run"), [(f32, 1), (f32, 4), (ws.f16, 8), (ws.u8, 2)])
def test_indices_that_are_computed_from_the_lane(backend, ramp, dtype, run):
    @ws.kernel
    def move(source, gathered, scattered):
        lane = Simd[i32, 75].iota()
        index = RAMPS[ramp](lane, run)
        fields = Simd[dtype, 75].gather(source, index, mask=lane != 40, run=run)
        for place, field in enumerate(fields):
            field.store(gathered[place])
        ws.scatter_run(fields, scattered, index, lane != 20)

    source = np.arange(1, 96 * run + 1).astype(dtype)
    gathered, scattered = placed(np.ones((run, 75), dtype)), placed(np.ones_like(source))
    move[1](placed(source), gathered, scattered)
    places, lane = RAMPS[ramp](np.arange(75), run) + np.arange(run)[:, None], np.arange(75)
    is_inside = (places >= 0) & (places < len(source))
    fields = np.where(is_inside & (lane != 40), source.take(places, mode="clip"), 0).astype(dtype)
    expected = np.ones_like(source)
    expected[places[is_inside & (lane != 20)]] = fields[is_inside & (lane != 20)]
    assert_same_bits(gathered, fields)
    assert_same_bits(scattered, expected)


@pytest.mark.parametrize("start", [0, -7, -40, 13])
def test_subscripts_that_count_up_through_zero(backend, start):
    @ws.kernel
    def double(x, out, start):
        index = start + Simd[i32, 40].iota()
        out[index] = 2 * x[index]

    x, out = placed(np.arange(1, 54, dtype=np.int32)), placed(np.zeros(53, np.int32))
    expected, index = out.copy(), start + np.arange(40)
    expected[index] = 2 * x[index]
    double[1](x, out, start)
    assert_same_bits(out, expected)


def test_neighbouring_indices_with_a_stranger_among_them(backend):
    @ws.kernel
    def move(x, gathered, scattered):
        lane = Simd[i32, 64].iota()
        index = ((lane == 5) | (lane == 37)).select(lane + 64, lane) + 1
        found = x[index]
        found.store(gathered)
        (found - found.reduce_min()).scatter(scattered, index)

    x, gathered, scattered = (placed(np.arange(size, dtype=np.int32)) for size in (110, 64, 110))
    index, expected = np.arange(1, 65) + 64 * np.isin(np.arange(64), [5, 37]), scattered.copy()
    expected[index] -= 1
    move[1](x, gathered, scattered)
    assert gathered.tolist() == index.tolist()
    assert_same_bits(scattered, expected)


def test_an_index_for_each_axis(backend):
    @ws.kernel
    def move(x, first, last, middle, gathered, scattered):
        index = Simd[ws.i8, 70].load(first), middle, Simd[ws.u64, 70].load(last)
        Simd[i32, 70].gather(x, index, fill=-1).store(gathered)
        Simd[i32, 70].iota().scatter(scattered, index)

    rng, x = np.random.default_rng(0), numbered(6, 5, 4).T[:, ::-1]
    first, last = rng.integers(-1, 6, 70).astype(np.int8), rng.integers(0, 8, 70).astype(np.uint64)
    for middle in (0, 4, 5, -1):
        gathered, scattered, expected = np.zeros(70, np.int32), numbered(6, 5, 4).T[:, ::-1], x.copy()
        move[1](x, first, last, middle, gathered, scattered)
        indices = [first.tolist(), [middle] * 70, last.tolist()]
        references.scatter(expected, indices, range(70))
        assert_same_bits(gathered, references.gather(x, indices, -1))
        assert_same_bits(scattered, expected)


@pytest.mark.parametrize(
    ("dtype", "run", "width", "offset"),
    [
        *[(f32, run, 5, 0) for run in (3, 6, 8)],
        *[(f32, 4, 40, offset) for offset in (0, 1, 2)],
        (ws.u8, 16, 3, 0),
        (ws.u8, 2, 33, 0),
        (ws.f16, 4, 5, 0),
        (i64, 2, 5, 0),
    ],
)
def test_runs(backend, dtype, run, width, offset):
    @ws.kernel
    def move(bounds, indices, keep, source, values, gathered, scattered):
        row, W = ws.warp_id(), Simd[dtype, width]
        part, index = slice(bounds[row, 0], bounds[row, 1]), Simd[i32, width].load(indices[row])
        mask = Mask[width].load(keep)
        for j, vector in enumerate(W.gather(source[part], index, fill=7, mask=mask, run=run)):
            vector.store(gathered[row, j])
        ws.scatter_run([W.load(values[j]) for j in range(run)], scattered[row, part], index, mask)

    rng = np.random.default_rng(run)
    # The last two lie wholly inside one aligned run.
    bounds = np.array([(0, 48), (0, 48), (0, 45), (16, 19), (3, 48), (3, 40), (5, 5), (1, 3), (17, 18)])
    indices = 16 * rng.integers(-1, 5, (len(bounds), width)) - bounds[:, :1] % 16
    indices[:, 0] = -(bounds[:, 0] % 16)
    indices[1] = rng.integers(-run, 50, width)
    indices, keep = indices.astype(np.int32), np.arange(width) % 4 != 1
    source, values, gathered, scattered = (
        placed(mixed(rng, np.dtype(dtype), shape), offset)
        for shape in [(48,), (run, width), (len(bounds), run, width), (len(bounds), 48)]
    )
    expected = scattered.copy()
    move[len(bounds)](bounds, indices, keep, source, values, gathered, scattered)
    for row, (start, stop) in enumerate(bounds):
        for j in range(run):
            index = [(indices[row] + j).tolist()]
            assert_same_bits(
                gathered[row, j], references.gather(source[start:stop], index, 7, keep), (row, j)
            )
            references.scatter(expected[row, start:stop], index, values[j], keep)
    assert_same_bits(scattered, expected)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("columns", [8, 10])
def test_runs_stay_in_their_row(backend, transposed, columns):
    @ws.kernel
    def move(x, out):
        index = V.iota() // 2, V.iota() % 2 * 8
        ws.scatter_run(V.gather(x, index, fill=-1, run=4), out, index, unique=True)

    x, whole = (
        numbered(columns, 3).T if transposed else numbered(3, columns),
        placed(np.zeros((5, 16), np.int32)),
    )
    move[1](x, whole[:4, :11])
    expected = np.zeros_like(whole)
    expected[:4, :11] = np.pad(x, [(0, 1), (0, 11 - columns)], constant_values=-1)
    expected[:, 4:8] = 0
    assert_same_bits(whole, expected)


def test_a_broken_promise_of_unique_indices_is_a_fault(interpreter):
    @ws.kernel
    def write(out, indices, count):
        V.iota().scatter(out, V.load(indices), Mask[8].first_n(count), unique=True)

    out, indices = np.zeros(6, np.int32), np.array([5, 9, 9, -1, -1, 0, 2, 5], np.int32)
    write[1](out, indices, 7)  # duplicates that are dropped or masked do not count
    assert out.tolist() == [5, 0, 6, 0, 0, 0]
    with raises_at(ws.KernelFault, "unique=True promises", ".scatter("):
        write[1](out, indices, 8)


UNCHECKED = {
    "load": lambda x, n: V.load(x[0], mask=Mask[8].first_n(n), unchecked=True).store(x[1]),
    "store": lambda x, n: V.load(x[0]).store(x[1], Mask[8].first_n(n), unchecked=True),
    "gather": lambda x, n: V.gather(x[0], V.iota(), 0, V.iota() < n, unchecked=True).store(x[1]),
    "scatter": lambda x, n: V.load(x[0]).scatter(x, (1, V.iota()), V.iota() < n, unchecked=True),
    "run": lambda x, n: ws.scatter_run(
        V.gather(x[0], 2 * V.iota(), 0, 2 * V.iota() < n, run=2, unchecked=True),
        x[1],
        2 * V.iota(),
        2 * V.iota() < n,
        unchecked=True,
    ),
    "tile": lambda x, n: V.load(x, mask=V.iota() < n, shape=(1, 8), unchecked=True).store(x[1]),
}


@pytest.mark.parametrize("form", UNCHECKED)
def test_unchecked_accesses(backend, form):
    whole = numbered(2, 8)
    ws.kernel(UNCHECKED[form])[1](whole[:, :6], 6)
    assert whole.tolist() == [[*range(1, 9)], [*range(1, 7), 15, 16]]
    # With checked=True the GPU keeps its check, and reports as the other backends always do.
    with pytest.raises(
        ws.KernelFault, match=r"index [67] is out of bounds for axis . of `x`, which has size 6"
    ):
        ws.kernel(UNCHECKED[form], checked=backend == "cuda")[1](whole[:, :6], 8)


def test_unchecked_accesses_have_no_range_check():
    def copy(x, indices, out, unchecked):
        W = Simd[i32, 32]
        W.gather(x, W.load(indices, unchecked=unchecked), unchecked=unchecked).store(out, unchecked=unchecked)

    arrays = [numbered(32) for _ in range(3)]
    assert "size0" in ws.kernel(copy)[1, 1].compile(*arrays, False).cuda
    assert "size0" not in ws.kernel(copy)[1, 1].compile(*arrays, True).cuda


LAYOUTS = {
    "aligned": lambda x: x[:19, :43],
    "odd rows": lambda x: placed(x[:19, :43]),
    "transposed": lambda x: x[:43, :19].T,
    "backward": lambda x: x[37::-2, 42::-1],
}


@pytest.mark.parametrize(
    ("layout", "dtype", "shape"),
    [
        *[(layout, f32, (8, 16)) for layout in LAYOUTS],
        ("aligned", f32, (3, 9)),
        ("aligned", ws.f16, (7, 24)),
        ("aligned", ws.u8, (16, 32)),
        ("aligned", i64, (2, 64)),
        ("transposed", ws.u8, (7, 24)),
    ],
    ids=str,
)
def test_tiles(backend, layout, dtype, shape):
    @ws.kernel
    def copy(x, tiles, out):
        i, j = ws.block_id(0), ws.block_id(1)
        tile = Simd[dtype, m * n].load(x[i * m :, j * n :], fill=9, shape=shape)
        tile.store(tiles[i, j])
        tile.store(out[i * m :, j * n :], shape=shape)

    (m, n), rng = shape, np.random.default_rng(0)
    x, out = (LAYOUTS[layout](placed(mixed(rng, np.dtype(dtype), (48, 48)))) for _ in range(2))
    grid = ws.cdiv(19, m), ws.cdiv(43, n)
    tiles, expected = placed(np.zeros((*grid, m * n), dtype)), out.copy()
    expected[:-1, :-1] = x[:-1, :-1]
    copy[grid, 1](x, tiles, out[:-1, :-1])
    padded = np.pad(x, [(0, grid[0] * m - 19), (0, grid[1] * n - 43)], constant_values=9)
    assert_same_bits(tiles, padded.reshape(grid[0], m, grid[1], n).swapaxes(1, 2).reshape(tiles.shape))
    assert_same_bits(out, expected)


def test_masked_tiles_of_transposed_views(backend):
    @ws.kernel
    def upper_triangle(x, out):
        W = Simd[i32, 48]
        upper = W.iota() // 8 <= W.iota() % 8
        W.load(x.T, -W.iota(), upper, shape=(6, 8)).store(out[0], shape=(6, 8))
        W.load(x, shape=(6, 8)).store(out[1].T, upper, shape=(6, 8))

    x, out = numbered(8, 8), np.zeros((2, 8, 8), np.int32)
    upper_triangle[1](x, out)
    assert_same_bits(out[0, :6], np.triu(x.T)[:6] - np.tril(numbered(6, 8) - 1, -1))
    assert_same_bits(out[1].T, np.pad(np.triu(x)[:6], [(0, 2), (0, 0)]))


def wide_accesses(kernel, *arrays):
    ptx = ws.kernel(kernel)[1, 1].compile(*arrays).ptx
    return set(re.findall(r"\b(ld|st)\.(global|shared)\S*\.(?:v4\..32|v2\..64)", ptx))


@each_dtype([ws.u8, ws.bf16, f32, ws.f64])
def test_aligned_tiles_and_runs_take_16_bytes_at_once(dtype):
    run = 16 // dtype.itemsize

    def tiles(x, out):
        W, shape, staged = Simd[dtype, 32 * run], (8, 4 * run), ws.shared(dtype, (8, 4 * run))
        W.load(x[ws.block_id() :, run:], shape=shape).store(staged, shape=shape)
        W.load(staged[::-1], shape=shape).store(out, shape=shape)

    def runs(x, out):
        index = ws.block_id(), Simd[i32, 32].iota() * run
        ws.scatter_run(Simd[dtype, 32].gather(x, index, run=run), out, index)

    x, in_global = np.zeros((8, 64), dtype), {("ld", "global"), ("st", "global")}
    assert wide_accesses(tiles, placed(x), placed(x)) == in_global | {("ld", "shared"), ("st", "shared")}
    assert wide_accesses(runs, placed(x), placed(x)) == in_global
    assert not wide_accesses(runs, placed(x, 1), placed(x, 1))


def test_indexed_accesses_keep_their_order_across_iterations(backend):
    @ws.kernel
    def churn(x, order, count):
        row, W = x[ws.warp_id()], Simd[i32, 70]
        index = W.load(order)
        for step in range(count):
            (W.gather(row, index) + W.iota()).store(row)
            if step % 2:
                W.load(row).scatter(row, 69 - index, unique=True)
            row[step] += ws.atomic_add(row, 69, 1)

    x, order = numbered(6, 70), np.random.default_rng(0).permutation(70).astype(np.int32)
    expected = x.copy()
    for step in range(5):
        expected = expected[:, order] + np.arange(70, dtype=np.int32)
        if step % 2:
            expected[:, 69 - order] = expected.copy()
        expected[:, step] += expected[:, 69]
        expected[:, 69] += 1
    churn[6](x, order, 5)
    assert_same_bits(x, expected)


@pytest.mark.parametrize(
    "body",
    [
        lambda x: V.gather(x, 7 - V.iota()).store(x),
        lambda x: V.iota().store(x) or V.splat(x.view(f32)[3].cast(i32)).store(x.view(ws.u32).view(i32)[8:]),
        lambda x: Simd[i32, 64].iota().scatter(x, Simd[i32, 64].iota() % 5),
    ],
    ids=["read, then write", "another type", "duplicates in two strips"],
)
def test_lanes_are_synchronised_between_accesses_that_could_meet(body):
    assert "__syncwarp" in ws.kernel(body)[1].compile(numbered(64)).cuda
