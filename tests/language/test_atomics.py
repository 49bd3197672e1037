"""Atomics, and warps that wait for one another. No test depends on the order in which atomics land."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import FLOATS, assert_same_bits, each_dtype, mixed, ordinary, raises_at, references
from warpsimd import Mask, Simd, f32, f64, i32, i64, u32, u64

V = Simd[i32, 32]
each_atomic_dtype = each_dtype([i32, u32, i64, u64, f32, f64])
each_space = pytest.mark.parametrize("in_shared", [False, True], ids=["global", "shared"])


def updates(dtype):
    folds = {ws.atomic_add: np.add, ws.atomic_min: references.minimum, ws.atomic_max: references.maximum}
    if dtype not in FLOATS:
        folds |= {ws.atomic_and: np.bitwise_and, ws.atomic_or: np.bitwise_or, ws.atomic_xor: np.bitwise_xor}
    return folds


@each_atomic_dtype
@each_space
def test_each_atomic_updates_and_gives_the_old_value(backend, dtype, in_shared):
    folds = updates(dtype) | {
        ws.atomic_exchange: lambda old, new: new,
        lambda view, index, value, mask: ws.atomic_load(view, index, mask): lambda old, new: old,
    }
    atomics = tuple(folds)

    @ws.kernel
    def update(cells, values, keep, old):
        W = Simd[dtype, 41]
        target = ws.shared(dtype, (len(atomics) + 1, 41)) if in_shared else cells
        for row in range(len(atomics) + 1):
            W.load(cells[row]).store(target[row])
        value, mask, lanes = W.load(values), Mask[41].load(keep), Simd[i32, 41].iota()
        for row, atomic in enumerate(atomics):
            atomic(target, (row, lanes), value, mask & (lanes < 40)).store(old[row])
            old[row, 40] = atomic(target[row], -1, values[40], None)
        ws.atomic_store(target[-1], lanes, value, mask & (lanes < 40))
        ws.atomic_store(target, (-1, 40), values[40])
        for row in range(len(atomics) + 1):
            W.load(target[row]).store(cells[row])

    rng = np.random.default_rng(0)
    cells, values = mixed(rng, dtype, (len(folds) + 1, 41)), mixed(rng, dtype, (41,))
    if dtype in FLOATS:
        cells[0], values = (
            ordinary(rng, dtype, 41),
            np.where(abs(values) < 1e-30, 0, values),
        )  # no subnormal sums
        cells[:, :4], values[:4] = [0.0, -0.0, np.nan, 1], [-0.0, 0.0, 1, np.nan]
    before, keep, old = cells.copy(), np.arange(41) % 7 != 6, np.ones_like(cells[1:])
    update[1, 1](cells, values, keep, old)
    with np.errstate(all="ignore"):
        after = [fold(row, values) for fold, row in zip(folds.values(), before, strict=False)]
    assert_same_bits(cells, np.where(keep, np.stack([*after, values]), before))
    assert_same_bits(old, np.where(keep, before[:-1], 0))


@each_dtype([i32, u64, f32])
@each_space
def test_duplicates_all_apply(backend, dtype, in_shared):
    atomics = tuple(updates(dtype))

    @ws.kernel
    def histogram(indices, values, bins):
        W, row, mine = Simd[dtype, 70], ws.warp_id(), bins[ws.block_id()]
        target = ws.shared(dtype, (len(atomics), 5)) if in_shared else mine
        if ws.warp_in_block() == 0:
            for place in range(len(atomics)):
                W.load(mine[place]).store(target[place])
        ws.barrier()
        for place, atomic in enumerate(atomics):
            atomic(target[place], Simd[ws.i8, 70].load(indices[row]), W.load(values[row]))
            atomic(target[place], 0, values[row, 0])
        ws.barrier()
        if ws.warp_in_block() == 0:
            for place in range(len(atomics)):
                W.load(target[place]).store(mine[place])

    rng = np.random.default_rng(0)
    indices = rng.integers(-2, 7, (6, 70)).astype(np.int8)
    values, bins = (
        rng.integers(-99, 99, shape).astype(dtype) for shape in [(6, 70), (2, len(atomics), 5)]
    )  # whole numbers, whose sums are exact in any order
    expected = bins.copy()
    for row in range(6):
        inside = (indices[row] >= 0) & (indices[row] < 5)
        ufuncs = [np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor]
        for ufunc, counts in zip(ufuncs, expected[row // 3], strict=False):
            ufunc.at(counts, [0, *indices[row, inside]], np.append(values[row, 0], values[row, inside]))
    histogram[2, 3](indices, values, bins)
    assert_same_bits(bins, expected)


def test_every_taker_gets_its_own_ticket(backend):
    @ws.kernel
    def draw(counters, of_warps, of_lanes, of_one_index):
        warp, W = ws.warp_id(), Simd[i32, 35]
        of_warps[warp] = ws.atomic_add(counters, 0, 1)
        ws.atomic_add(counters, W.splat(1), 1).store(of_lanes[warp])
        ws.atomic_add(counters, 2, W.splat(1)).store(of_one_index[warp])

    counters, tickets = np.zeros(3, np.int32), [np.zeros(shape, np.int32) for shape in (9, (9, 35), (9, 35))]
    draw[9](counters, *tickets)
    assert counters.tolist() == [9, 9 * 35, 9 * 35]
    for drawn in tickets:
        assert sorted(drawn.ravel()) == list(range(drawn.size))


@each_atomic_dtype
def test_compare_and_swap_compares_bits(backend, dtype):
    @ws.kernel
    def swap(cells, guesses, old, succeeded):
        W = Simd[dtype, 35]
        seen, done = ws.atomic_cas(cells[:34], Simd[i32, 35].iota(), W.load(guesses), 9)
        seen.store(old)
        done.store(succeeded)
        old[35], succeeded[35] = ws.atomic_cas(cells, 35, cells[35], 9)
        old[36], succeeded[36] = ws.atomic_cas(cells, 36, 0, 9, mask=False)

    cells = mixed(np.random.default_rng(0), dtype, (37,))
    guesses = np.where(np.arange(37) % 2, cells, cells[::-1])
    cells[34] = guesses[34] = 0  # a lane that is dropped reads 0, and still does not succeed
    if dtype in FLOATS:
        cells[:2], guesses[:2] = [0.0, np.nan], [-0.0, np.nan]
    before, old, succeeded = cells.copy(), np.ones_like(cells), np.ones(37, bool)
    matches = cells.view(f"u{dtype.itemsize}") == guesses.view(f"u{dtype.itemsize}")
    matches[34:] = False, True, False
    swap[1](cells, guesses, old, succeeded)
    assert_same_bits(succeeded, matches)
    assert_same_bits(cells, np.where(matches, 9, before))
    assert_same_bits(old[:36], before[:36])
    assert old[36] == 0


def test_one_of_many_swaps_succeeds(backend):
    @ws.kernel
    def claim(owner, won):
        names = Simd[i32, 40].iota() + 40 * ws.warp_id()
        ws.atomic_cas(owner, names * 0, -1, names)[1].store(won[ws.warp_id()])

    owner, won = np.array([-1], np.int32), np.zeros((5, 40), bool)
    claim[5](owner, won)
    assert np.flatnonzero(won).tolist() == owner.tolist()


def test_a_scalar_index_out_of_range_is_a_fault_unless_it_is_masked(cpu_backend):
    kernel, x = (
        ws.kernel(lambda x, i, n: (ws.atomic_add(x, i, 1, mask=i < n), None)[1]),
        np.zeros(4, np.int32),
    )
    kernel[1](x, 4, 4)
    assert not x.any()
    with raises_at(ws.KernelFault, "index 4 is out of bounds for axis 0 of `x`", "atomic_add"):
        kernel[1](x, 4, 5)


@pytest.mark.parametrize(
    ("order", "before", "after"),
    [
        ("relaxed", None, None),
        ("acquire", None, "fence.acq_rel.gpu"),
        ("release", "fence.acq_rel.gpu", None),
        ("acq_rel", "fence.acq_rel.gpu", "fence.acq_rel.gpu"),
        ("seq_cst", "fence.sc.gpu", "fence.acq_rel.gpu"),
    ],
)
def test_orders(backend, order, before, after):
    @ws.kernel
    def count(x):
        ws.atomic_add(x, 0, 1, order=order)

    x = np.zeros(1, np.int32)
    count[5](x)
    assert x == 5
    for code, fence in zip(count[5].compile(x).cuda.split("= atomic_add("), (before, after), strict=True):
        assert fence in code if fence else "fence" not in code


@pytest.mark.parametrize("grid", [7, (3, 4)], ids=str)
def test_a_spin_lock(backend, grid):
    @ws.kernel
    def add_under_lock(lock, totals):
        for _ in ws.range(3):
            while not ws.atomic_cas(lock, 0, 0, 1, order="acquire")[1]:
                pass
            (V.load(totals[::-1]) + 1).store(totals)
            ws.atomic_store(lock, 0, 0, order="release")

    lock, totals, turns = np.zeros(1, np.int32), np.arange(32, dtype=np.int32), 3 * int(np.prod(grid))
    add_under_lock[grid](lock, totals)
    assert lock == 0
    assert totals.tolist() == list(range(turns, turns + 32))[:: (-1) ** turns]


@pytest.mark.parametrize("producer", [0, 1])
def test_a_producer_and_a_consumer(backend, producer):
    @ws.kernel
    def pipe(x, out):
        ring, counts, block = ws.shared(i32, (2, 32)), ws.shared(i32, 2), ws.block_id()
        counts[ws.warp_in_block()] = 0
        ws.barrier()
        for item in range(x.shape[1]):
            if ws.warp_in_block() == producer:
                while ws.atomic_load(counts, 1, order="acquire") < item - 1:
                    pass
                V.load(x[block, item]).store(ring[item % 2])
                ws.atomic_store(counts, 0, item + 1, order="release")
            else:
                while ws.atomic_load(counts, 0, order="acquire") <= item:
                    pass
                V.load(ring[item % 2, ::-1]).store(out[block, item])
                ws.atomic_add(counts, 1, 1, order="release")

    x = np.arange(2 * 7 * 32, dtype=np.int32).reshape(2, 7, 32)
    out = np.zeros_like(x)
    pipe[2, 2](x, out)
    assert_same_bits(out, x[..., ::-1])


def test_a_warp_that_works_while_it_waits_lets_the_others_run(backend):
    @ws.kernel
    def wait(flag, polls):
        if ws.warp_in_block() == 1:
            ws.atomic_store(flag, 0, 1)
        while ws.atomic_load(flag, 0) == 0 and ws.atomic_add(polls, 0, 1) < limit:
            pass

    flag, polls, limit = np.zeros(1, np.int32), np.zeros(1, np.int32), 10**7 if backend == "cuda" else 1000
    wait[1, 2](flag, polls)
    assert polls < limit


def test_a_decoupled_look_back(backend):
    nothing, own_total, running_total = range(3)

    @ws.kernel
    def running_sums(x, tickets, states, totals, out):
        # Blocks may start in any order, so a tile goes to whichever asks next.
        ticket, carried = ws.shared(i32, ()), ws.shared(i32, ())
        if ws.warp_in_block() == 0:
            ticket[()] = ws.atomic_add(tickets, 0, 1)
        ws.barrier()
        tile = ticket[()]
        start = (tile * 3 + ws.warp_in_block()) * 32
        v = V.load(x[start:])
        total = v.reduce_sum(block=True)
        if ws.warp_in_block() == 0:
            totals[tile, own_total] = total
            ws.atomic_store(states, tile, own_total, order="release")
            before, earlier = i32(0), tile - 1
            while earlier >= 0:
                state = ws.atomic_load(states, earlier, order="acquire")
                if state == nothing:
                    continue
                before += totals[earlier, state]
                if state == running_total:
                    break
                earlier -= 1
            totals[tile, running_total] = before + total
            ws.atomic_store(states, tile, running_total, order="release")
            carried[()] = before
        ws.barrier()
        (carried[()] + v.scan_sum(block=True)).store(out[start:])

    x = ordinary(np.random.default_rng(0), np.dtype(np.int32), 100_003 if backend == "cuda" else 500)
    tiles, out = ws.cdiv(len(x), 96), np.zeros_like(x)
    running_sums[tiles, 3](x, *(np.zeros(shape, np.int32) for shape in (1, tiles, (tiles, 3))), out)
    assert_same_bits(out, x.cumsum(dtype=np.int32))


def waits_for_a_later_block(flags):
    if ws.block_id() == 1:
        ws.atomic_store(flags, 0, 1)
    while ws.atomic_load(flags, 0) == 0:
        pass


def waits_for_a_warp_at_a_barrier(flags):
    while ws.warp_in_block() == 0 and ws.atomic_load(flags, 0) == 0:
        pass
    ws.barrier()
    ws.atomic_store(flags, 0, 1)


def never_unlocks(flags):
    while ws.atomic_exchange(flags, 0, 1) == 1:
        pass


@pytest.mark.parametrize("body", [waits_for_a_later_block, waits_for_a_warp_at_a_barrier, never_unlocks])
def test_a_deadlock_is_a_fault(interpreter, body, monkeypatch):
    monkeypatch.setattr("warpsimd.launch.interpret.turns.MAX_POLLS", 200)
    with raises_at(ws.KernelFault, "deadlock", "while "):
        ws.kernel(body)[2, 2](np.zeros(1, np.int32))


def test_atomics_add_up_windows_that_overlap(backend):
    @ws.kernel
    def overlap_add(windows):
        ws.atomic_add(windows[ws.warp_id()], Simd[i32, 2].iota(), 1)

    total = np.zeros(5, np.int32)
    overlap_add[4](np.lib.stride_tricks.sliding_window_view(total, 2, writeable=True))
    assert total.tolist() == [1, 2, 2, 2, 1]
