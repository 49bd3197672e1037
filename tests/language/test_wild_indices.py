"""Whatever its indices, a kernel stays inside its arrays.

The GPU goes on after a fault. Here the CPU backends do too, so they show the same results, and their own
checks catch any stray or misaligned access.
"""

import itertools

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, each_dtype, numbered, placed, references
from warpsimd import Simd, i32, i64, u8, u64
from warpsimd.codegen.cpu.statements import STATEMENTS
from warpsimd.ir.ops import OPS

V, GUARD, MARGIN = Simd[i32, 40], -77, 256
NUMBERS = [0, 1, 4, 12, 24, 2**31, 2**32 + 1, 2**62, 2**62 + 1, 2**63 - 4, 2**63 - 1]
NUMBERS += [-x for x in NUMBERS[1:]] + [-13, -(2**63)]


def wild(dtype):
    return np.array([x % 2**64 for x in NUMBERS], np.uint64).astype(dtype)


@pytest.fixture
def run(backend, monkeypatch, request):
    """Launches a kernel on `x` between guards, with a warp for each row of `numbers`. Gives its `out`."""
    monkeypatch.setitem(OPS, "fault", OPS["fault"]._replace(meaning=lambda *_, **__: None))
    monkeypatch.setitem(STATEMENTS, "fault", lambda *_: ())
    xp = request.getfixturevalue("cupy") if backend == "cuda" else np

    def guarded(array):
        memory = xp.asarray(placed(np.pad(array.ravel(), MARGIN, constant_values=GUARD)))
        return memory, memory[MARGIN:-MARGIN].reshape(array.shape)

    def launch(kernel, x, numbers, results):
        out = np.zeros((len(numbers), results, 40), np.int32)
        memories, views = zip(guarded(x), guarded(out), strict=True)
        ws.kernel(kernel)[len(numbers), 1](views[0], xp.asarray(numbers), views[1])
        for array, memory in zip((x, out), memories, strict=True):
            host = np.array(memory.tolist(), np.int32)  # fails if the GPU has trapped
            assert (host[:MARGIN] == GUARD).all() and (host[-MARGIN:] == GUARD).all()
            array[...] = host[MARGIN:-MARGIN].reshape(array.shape)
        assert (ws.elementwise(lambda v: v + 1)(xp.zeros(3, np.int32)) == 1).all()
        return out

    return launch


def loaded(array):
    return np.concatenate([array, np.full(40, -1, np.int32)])[:40]


def or_empty(view):
    try:
        return view()
    except (IndexError, ValueError, OverflowError):
        return np.zeros(0, np.int32)


# Each gives a 1-D part of an array of shape (4, 12).
PARTS = [
    lambda x, i: x[i],
    lambda x, i: x[:, i],
    lambda x, i: x[i, None][0],
    lambda x, i: x[i:][0],
    lambda x, i: x[1, i:],
    lambda x, i: x[1, :i],
    lambda x, i: x[1, i::-1],
    lambda x, i: x[::i, 2],
    lambda x, i: x[i][i:][::i],
    lambda x, i: x.T[i:, ::i][-1],
]


@each_dtype([i64, u64])
def test_indexing_and_slicing(run, dtype):
    def kernel(x, numbers, out):
        row, i = ws.warp_id(), numbers[ws.warp_id()]
        mine, results = x[row], out[row]
        for place, part in enumerate(PARTS):
            view = part(mine, i)
            V.load(view, fill=-1).store(results[place])
            (V.iota() + 100 * place).store(view)
        results[-1, 0] = mine[i, 1]
        mine[2, i] = 5000

    numbers = wild(dtype)
    x = numbered(len(numbers), 4, 12)
    expected = x.copy()
    out = run(kernel, x, numbers, len(PARTS) + 1)
    for mine, results, i in zip(expected, out, numbers.tolist(), strict=True):
        for place, part in enumerate(PARTS):
            view = or_empty(lambda: part(mine, i))  # noqa: B023
            assert_same_bits(results[place], loaded(view), (i, place))
            view[:] = np.arange(len(view)) + 100 * place
        assert results[-1, 0] == (mine[i, 1] if -4 <= i < 4 else 0)
        if -12 <= i < 12:
            mine[2, i] = 5000
    assert_same_bits(x, expected)


def test_reshape(run):
    def kernel(x, numbers, out):
        row = ws.warp_id()
        a, b = numbers[row, 0], numbers[row, 1]
        parts = [x[row].reshape(a, b), x[row, :0].reshape(a, b), x[row].reshape(a, b, -1).T[0].T]
        for place, part in enumerate(parts):
            V.load(part[-1], fill=-1).store(out[row, place])
            V.splat(0).store(part[-1:], shape=(2, 20))

    # Many of these products wrap round to 12 or to 0.
    sizes = [0, 3, 4, -3, -4, 2**32, 2**62 + 3]
    numbers = np.array(list(itertools.product(sizes, sizes)))
    x = numbered(len(numbers), 12)
    expected = x.copy()
    out = run(kernel, x, numbers, 3)
    for mine, results, (a, b) in zip(expected, out, numbers.tolist(), strict=True):
        last_row = mine[-b:] if a > 0 and a * b == 12 else mine[:0]
        assert_same_bits(
            results, np.stack([loaded(last_row), loaded(mine[:0]), loaded(last_row * 0)]), (a, b)
        )
        last_row[:] = 0
    assert_same_bits(x, expected)


def test_views_of_other_types(run):
    def kernel(x, numbers, out):
        row, i = ws.warp_id(), numbers[ws.warp_id()]
        as_bytes = x[row].view(u8)
        V.load(as_bytes[i:].view(i32), fill=-1).store(out[row, 0])
        V.load(x[row, i:].view(u64).view(i32), fill=-1).store(out[row, 1])
        V.load(x[row, ::i].view(u8).view(i32), fill=-1).store(out[row, 2])
        Simd[u64, 64].splat(0).store(as_bytes[i:].view(u64))

    numbers = wild(i64)
    x = numbered(len(numbers), 12)
    expected = x.copy()
    out = run(kernel, x, numbers, 3)
    parts = [
        lambda x, i: x.view(np.uint8)[i:].view(np.int32),
        lambda x, i: x[i:].view(np.uint64).view(np.int32),
        lambda x, i: x[::i].view(np.uint8).view(np.int32),
    ]
    for mine, results, i in zip(expected, out, numbers.tolist(), strict=True):
        assert_same_bits(results, np.stack([loaded(or_empty(lambda: part(mine, i))) for part in parts]), i)  # noqa: B023
        or_empty(lambda: mine.view(np.uint8)[i:].view(np.uint64))[:] = 0  # noqa: B023
    assert_same_bits(x, expected)


def test_tiles(run):
    def kernel(x, numbers, out):
        row, i = ws.warp_id(), numbers[ws.warp_id()]
        for place, part in enumerate(parts):
            V.load(part(x[row], i), fill=-1, shape=(5, 8)).store(out[row, place])
        Simd[i32, 128].splat(0).store(x[row, i:, i & -4 :], shape=(8, 16))

    parts = [
        lambda x, i: x[i:],
        lambda x, i: x[:, i:],
        lambda x, i: x.T[:i, i:],
        lambda x, i: x[:: i | 1, :: i | 1],
    ]
    numbers = wild(i64)
    x = numbered(len(numbers), 4, 12)
    expected = x.copy()
    out = run(kernel, x, numbers, len(parts))
    for mine, results, i in zip(expected, out, numbers.tolist(), strict=True):
        for part, result in zip(parts, results, strict=True):
            tile = np.pad(part(mine, i), [(0, 5), (0, 8)], constant_values=-1)[:5, :8]
            assert_same_bits(result, tile.ravel(), i)
        mine[i:, i & -4 :] = 0
    assert_same_bits(x, expected)


@each_dtype([i32, i64, u64])
@pytest.mark.parametrize("in_shared", [False, True], ids=["global", "shared"])
def test_gathers_scatters_runs_and_atomics(run, dtype, in_shared):
    def kernel(x, numbers, out):
        row, W = ws.warp_id(), Simd[i32, 48]
        index = Simd[dtype, 40].load(numbers[row])
        before, staged, after = [ws.shared(i32, 48) for _ in range(3)]
        for neighbour in (before, staged, after):
            W.load(x[row]).store(neighbour)
        mine = staged if in_shared else x[row]
        table = mine.reshape(4, 12)
        V.gather(mine, index, -1).store(out[row, 0])
        V.gather(table, (index, index.reverse()), -1).store(out[row, 1])
        for j, vector in enumerate(V.gather(mine, index, -1, run=4)):
            vector.store(out[row, 2 + j])
        ws.atomic_load(mine, index).store(out[row, 6])
        V.iota().scatter(table, (index, index.reverse()))
        ws.scatter_run([V.iota() + 100 * j for j in range(4)], mine, index)
        ws.atomic_add(mine, index, 1000)
        out[row, 7, 0] = ws.atomic_exchange(mine, index[0], 5)
        out[row, 7, 1] = (W.load(before) != W.load(after)).cast(i32).reduce_sum()
        W.load(mine).store(x[row])

    rng = np.random.default_rng(0)
    numbers = rng.choice(wild(dtype), (8, 40))
    numbers[4:] &= ~dtype.type(3)  # so that the runs are aligned
    x = numbered(8, 48)
    expected = x.copy()
    out = run(kernel, x, numbers, 8)
    for mine, results, index in zip(expected, out, numbers.tolist(), strict=True):
        table, runs = mine.reshape(4, 12), [[[i + j for i in index]] for j in range(4)]
        gathered = [references.gather(mine, [index], -1), references.gather(table, [index, index[::-1]], -1)]
        gathered += [
            *(references.gather(mine, each, -1) for each in runs),
            references.gather(mine, [index], 0),
        ]
        assert_same_bits(results[:7], np.stack(gathered))
        references.scatter(table, [index, index[::-1]], range(40))
        for j, each in enumerate(runs):
            references.scatter(mine, each, np.arange(40) + 100 * j)
        np.add.at(mine, [i for i in index if 0 <= i < 48], 1000)
        assert results[7, :2].tolist() == [mine[index[0]] if -48 <= index[0] < 48 else 0, 0]
        if -48 <= index[0] < 48:
            mine[index[0]] = 5
    assert_same_bits(x, expected)


@each_dtype([i64, u64])
def test_lane_indices_and_shared_views(run, dtype):
    def kernel(x, numbers, out):
        row, i = ws.warp_id(), numbers[ws.warp_id()]
        v, wide, staged = V.load(x[row]), Simd[i32, 300].load(x[row]), ws.shared(i32, (2, 20))
        V.splat(v[i]).store(out[row, 0])
        v.replace(i, -1).store(out[row, 1])
        v.swizzle_dyn(Simd[dtype, 40].splat(i)).store(out[row, 2])
        wide.swizzle_dyn(Simd[dtype, 300].splat(i)).store(out[row, 3])  # this one goes through shared memory
        v.store(staged, shape=(2, 20))
        V.splat(-2).store(staged[i])
        V.splat(-3).store(staged[0, i:])
        staged[1, i] = -4
        V.load(staged.reshape(-1)).store(out[row, 4])

    numbers = wild(dtype)
    x = numbered(len(numbers), 40)
    out = run(kernel, x, numbers, 5)
    for mine, results, i in zip(x, out, numbers.tolist(), strict=True):
        expected = np.zeros((5, 40), np.int32)
        expected[1] = expected[4] = mine
        if -40 <= i < 40:
            expected[0], expected[1, i], expected[2:4] = mine[i], -1, mine[i] * (i >= 0)
        staged = expected[4].reshape(2, 20)
        if -2 <= i < 2:
            staged[i] = -2
        staged[0, i:] = -3
        if -20 <= i < 20:
            staged[1, i] = -4
        assert_same_bits(results, expected, i)
