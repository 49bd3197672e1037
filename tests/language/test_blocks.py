"""Shared memory, barriers, and reductions and scans over a block."""

import threading
from functools import partial

import numpy as np
import pytest

import warpsimd as ws
from tests.support import FLOATS, as_kernel, assert_same_bits, check, mixed, ordinary, raises_at, references
from tests.support.references import accumulated, shifted
from warpsimd import Mask, Simd, f32, i32

V = Simd[i32, 32]


def block_folds(dtype, warps):
    def whole(reference):
        """Of each block's elements laid end to end."""
        return lambda x: reference(x.reshape(len(x) // warps, -1)).repeat(warps)

    def total(x):
        if dtype not in FLOATS:
            return x.reshape(len(x) // warps, -1).sum(1, dtype).repeat(warps)
        of_warps = references.tree(np.add, accumulated(x)).reshape(-1, warps)
        return references.tree(np.add, of_warps).astype(dtype).repeat(warps)

    def scan(combine, first, exclusive, x):
        own = references.scan(combine, accumulated(x))
        before = shifted(references.scan(combine, own[:, -1].reshape(-1, warps)), first).reshape(-1, 1)
        is_first_warp = np.arange(len(x))[:, None] % warps == 0
        running = np.where(is_first_warp, own, combine(np.broadcast_to(before, own.shape), own))
        return (np.hstack([before, running[:, :-1]]) if exclusive else running).astype(dtype)

    cases = {
        "sum": (lambda x: x.reduce_sum(block=True), total),
        "max": (lambda x: x.reduce_max(block=True), whole(partial(references.extreme, np.max))),
        "argmin": (lambda x: x.reduce_argmin(block=True), whole(partial(references.position, min))),
        "argmax": (lambda x: x.reduce_argmax(block=True), whole(partial(references.position, max))),
        "any": (lambda x: (x > 7).any(block=True), whole(lambda x: (x > 7).any(1))),
        "all": (lambda x: (x < 20).all(block=True), whole(lambda x: (x < 20).all(1))),
        "count": (lambda x: (x > 1).count(block=True), whole(lambda x: (x > 1).sum(1))),
    }
    for name, exclusive in [("scan_sum", False), ("scan_sum", True), ("scan_min", True), ("scan_max", False)]:
        cases[f"{name}, {exclusive=}"] = (
            partial(getattr(Simd, name), exclusive=exclusive, block=True),
            partial(scan, *references.scan_rules(dtype)[name], exclusive),
        )
    return cases


@pytest.mark.parametrize(
    ("warps", "width", "dtype"),
    [(1, 5, f32), (3, 70, f32), (4, 32, f32), (32, 3, f32), (3, 5, ws.f16), (4, 33, ws.i8), (7, 1, ws.u64)],
)
def test_folds_over_a_block(backend, warps, width, dtype):
    rng, dtype = np.random.default_rng(warps), np.dtype(dtype)
    blocks = [ordinary(rng, dtype, (warps, width)), mixed(rng, dtype, (warps, width))]
    if dtype in FLOATS and warps < 32:
        blocks += [np.full((warps, width), x, dtype) for x in (np.nan, -0.0)]
    check(block_folds(dtype, warps), np.vstack(blocks), launcher=partial(as_kernel, warps_per_block=warps))


@pytest.mark.parametrize("warps", [1, 3, 4])
def test_the_users_folds_over_a_block(backend, warps):
    def restart(a, b):
        return a[0] | b[0], b[0].select(b[1], a[1] + b[1])

    def segmented(x):
        sums = x.reshape(len(x) // warps, -1).copy()
        for i in range(1, sums.shape[1]):
            sums[:, i] += np.where(sums[:, i] < -17, 0, sums[:, i - 1])
        return sums

    def lopsided(x):
        fold = partial(references.halves, lambda a, b: [3 * a[0] - b[0]], identity=[5])
        return fold([fold([x])[0].reshape(-1, warps)])[0].repeat(warps)

    cases = {
        "scan": (
            lambda x: ws.scan(restart, (x < -17, x), (False, 0), block=True)[1],
            lambda x: segmented(x).reshape(x.shape),
        ),
        "exclusive": (
            lambda x: ws.scan(restart, (x < -17, x), (False, 0), block=True, exclusive=True)[1],
            lambda x: shifted(segmented(x), 0).reshape(x.shape),
        ),
        "reduce": (lambda x: ws.reduce(lambda a, b: 3 * a - b, x, 5, block=True), lopsided),
    }
    x = ordinary(np.random.default_rng(0), np.dtype(np.int32), (3 * warps, 35))
    check(cases, x, launcher=partial(as_kernel, warps_per_block=warps))


@pytest.mark.parametrize("warps", [1, 3, 32])
def test_folds_over_a_block_in_a_loop(backend, warps):
    @ws.kernel
    def running_sums(x, lengths, out):
        row, carry = ws.block_id(), i32(0)
        for start in range(0, lengths[row], 32 * warps):
            mine = start + 32 * ws.warp_in_block()
            v = V.load(x[row, mine : lengths[row]])
            (carry + v.scan_sum(block=True)).store(out[row, mine : lengths[row]])
            carry += v.reduce_sum(block=True)

    lengths = np.array([0, 32 * warps + 1, 96 * warps - 5])
    x = ordinary(np.random.default_rng(0), np.dtype(np.int32), (3, 96 * warps))
    out = np.zeros_like(x)
    running_sums[3, warps](x, lengths, out)
    assert_same_bits(out, np.where(np.arange(96 * warps) < lengths[:, None], x.cumsum(1, np.int32), 0))


def test_a_transpose_through_shared_memory(backend):
    @ws.kernel
    def transpose(x, out):
        tile, W = ws.shared(f32, (32, 33)), Simd[f32, 32 * 8]
        top, left, mine = 32 * ws.block_id(0), 32 * ws.block_id(1), 8 * ws.warp_in_block()
        W.load(x[top + mine :, left:], shape=(8, 32)).store(tile[mine:], shape=(8, 32))
        ws.barrier()
        W.load(tile.T[mine:], shape=(8, 32)).store(out[left + mine :, top:], shape=(8, 32))

    x, out = mixed(np.random.default_rng(0), np.dtype(np.float32), (45, 70)), np.zeros((70, 45), np.float32)
    transpose[(2, 3), 4](x, out)
    assert_same_bits(out, x.T)


def test_each_call_and_each_block_has_its_own_shared_array(backend):
    @ws.kernel
    def exchange(out):
        warp, arrays = ws.warp_in_block(), []
        for T in (ws.u8, ws.f64, ws.u8):
            arrays.append(ws.shared(T, 3))
        flags, single = ws.shared(np.bool_, 3), ws.shared(i32, ())
        for place, array in enumerate(arrays):
            array[warp] = 10 * ws.warp_id() + place
        flags[warp] = warp == ws.block_id()
        if warp == 2:
            single[()] = ws.block_id()
        ws.barrier()
        for place, array in enumerate(arrays):
            out[ws.warp_id(), place] = i32(array[warp - 1])
        out[ws.warp_id(), 3] = 10 * single[()] + Mask[3].load(flags).first_set()

    out = np.zeros((2, 3, 4), np.int32)
    exchange[2, 3](out.reshape(6, 4))
    assert_same_bits(
        out[..., :3], np.roll(10 * np.arange(6).reshape(2, 3, 1) + range(3), 1, 1).astype(np.int32)
    )
    assert out[..., 3].tolist() == [[0] * 3, [11] * 3]


def test_more_than_48_kb_of_shared_memory(backend):
    @ws.kernel
    def reverse(x):
        staged, W, warp = ws.shared(i32, (15, 1024)), Simd[i32, 1024], ws.warp_in_block()
        W.load(x[ws.block_id(), warp]).store(staged[warp])
        ws.barrier()
        W.load(staged[14 - warp, ::-1]).store(x[ws.block_id(), warp])

    x = np.arange(2 * 15 * 1024, dtype=np.int32).reshape(2, 15, 1024)
    expected = x[:, ::-1, ::-1].copy()
    reverse[2, 15](x)
    assert_same_bits(x, expected)


def test_shared_arrays_count_together_toward_the_limit(backend):
    @ws.kernel
    def greedy():
        first = ws.shared(ws.u8, 200 * 1024)
        second = ws.shared(ws.u8, 27 * 1024 + 1)
        first[0] = second[0] = 1

    with raises_at(
        ws.CompileError, "needs 232,464 bytes of shared memory, but the limit is 232,448", "second ="
    ):
        greedy[1, 1]()


@pytest.mark.parametrize(
    "read",
    [
        lambda s: s[5],
        lambda s: V.load(s)[0],
        lambda s: V.gather(s, V.iota() % 6)[0],
        lambda s: i32(s.view(ws.i64)[2]),
        lambda s: ws.atomic_add(s, 5, 1),
    ],
)
def test_reading_unwritten_shared_memory_is_a_fault(interpreter, read):
    @ws.kernel
    def partly_written(out):
        staged = ws.shared(i32, 8)
        V.iota().store(staged[: 8 - 3 * ws.block_id()])  # the first block's stores are not the second's
        out[0] = read(staged)

    partly_written[1, 1](np.zeros(1, np.int32))
    with raises_at(ws.KernelFault, "shared memory that has not been written", "lambda s:"):
        partly_written[2, 1](np.zeros(1, np.int32))


def test_warps_that_have_returned_count_as_arrived(backend):
    @ws.kernel
    def tree_sum(x, out):
        sums, warp = ws.shared(i32, (8, 32)), ws.warp_in_block()
        V.load(x[ws.block_id(), warp]).store(sums[warp])
        half = 4
        while half:
            ws.barrier()
            if warp >= half:
                return
            (V.load(sums[warp]) + V.load(sums[warp + half])).store(sums[warp])
            half //= 2
        V.load(sums[0]).store(out[ws.block_id()])

    x, out = ordinary(np.random.default_rng(0), np.dtype(np.int32), (3, 8, 32)), np.zeros((3, 32), np.int32)
    tree_sum[3, 8](x, out)
    assert_same_bits(out, x.sum(1, np.int32))


def test_warps_with_different_trip_counts_meet_at_a_barrier(backend):
    @ws.kernel
    def pass_on(out):
        totals, warp, total = ws.shared(i32, 5), ws.warp_in_block(), i32(0)
        for i in range(ws.warp_id() * 7 % 11):
            total += i
        totals[warp] = total
        ws.barrier()
        out[ws.warp_id()] = totals[warp - 1]

    out = np.zeros(15, np.int32)
    pass_on[3, 5](out)
    totals = np.array([sum(range(warp * 7 % 11)) for warp in range(15)], np.int32)
    assert_same_bits(out, np.roll(totals.reshape(3, 5), 1, 1).ravel())


def test_blocks_may_wait_at_different_barriers_but_warps_may_not(interpreter):
    @ws.kernel
    def split(out, first):
        if ws.warp_id() < first:
            ws.barrier()
        else:
            ws.barrier()
        out[ws.warp_id()] = 1

    out = np.zeros(6, np.int32)
    split[2, 3](out, 3)
    assert out.all()
    with raises_at(
        ws.KernelFault, "some warps of a block wait at this barrier, and others at", "ws.barrier()"
    ):
        split[2, 3](out, 4)


def test_a_fault_ends_the_warps_that_wait(cpu_backend):
    @ws.kernel
    def stumble(out):
        ws.barrier()
        out[ws.warp_in_block()] = 1
        ws.barrier()

    before = set(threading.enumerate())
    with raises_at(ws.KernelFault, "index 2 is out of bounds", "out[ws.warp_in_block()]"):
        stumble[1, 4](np.zeros(2, np.int32))
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


def test_a_fold_over_a_block_needs_every_warp(interpreter):
    @ws.kernel
    def total(out):
        if ws.warp_in_block() < 2:
            out[0] = V.iota().reduce_sum(block=True)

    with raises_at(ws.KernelFault, "shared memory that has not been written", "block=True"):
        total[1, 3](np.zeros(1, np.int32))


def test_shared_memory_is_not_set_aside_under_run_time_control_flow():
    @ws.kernel
    def late(n):
        for _ in range(n):
            ws.shared(i32, 4)[0] = 1

    with raises_at(ws.CompileError, "before this loop or branch", "ws.shared"):
        late[1, 1].compile(3)
