"""Tiles, asynchronous copies and mbarriers."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, each_dtype, numbered, placed, raises_at
from tests.support.compiler import known
from warpsimd import Const, Simd, i32
from warpsimd.codegen.cuda.nvrtc import version_and_capabilities
from warpsimd.experimental import card, copy_async, copy_wait, mbarrier, shared

pytestmark = pytest.mark.sanitized


@ws.kernel
def round_trip(x, seen, out, shape: Const, swizzle: Const, flip: Const = False):
    """Each block copies a tile in, stores what it sees there, and copies the tile out."""
    tiles, full = shared(x.dtype, (2, *(shape[::-1] if flip else shape)), swizzle), mbarrier(1)
    batch, row, column = ws.block_id(2), ws.block_id(1) * shape[0], ws.block_id(0) * shape[1]
    tile = tiles[batch % 2].T if flip else tiles[batch % 2]
    copy_async(tile, x[batch, row : row + shape[0], column:], full)
    full.arrive()
    full.wait(0)
    Simd[x.dtype, shape[0] * shape[1]].load(tile, shape=shape).store(seen[batch, row:, column:], shape=shape)
    copy_async(out[batch, row:, column:], tile)


def filled(dtype, *shape):
    return placed((np.arange(np.prod(shape)) % 127 + 1).astype(dtype).reshape(shape))


def check_round_trip(x, shape, swizzle, flip=False, out_of=lambda whole, m, n: whole[:, :m, :n]):
    batches, m, n = x.shape
    down, across = m // shape[0] + 2, n // shape[1] + 2  # so that some tiles are wholly outside
    seen, whole = (placed(np.full((batches, down * shape[0], across * shape[1]), 77, x.dtype)) for _ in "12")
    wanted, wanted_whole = np.zeros_like(seen), whole.copy()
    wanted[:, :m, :n] = out_of(wanted_whole, m, n)[...] = x
    round_trip[(across, down, batches), 1](x, seen, out_of(whole, m, n), shape, swizzle, flip)
    assert_same_bits(seen, wanted)
    assert_same_bits(whole, wanted_whole)


@pytest.mark.parametrize("swizzle", [None, 128])
@each_dtype([np.uint8, np.float16, np.float32, np.int64])
def test_a_tile_is_filled_with_zeros_and_clipped(backend, dtype, swizzle):
    width = 256 // dtype.itemsize
    check_round_trip(filled(dtype, 2, 11, 2 * width)[..., : width + 3], (8, width), swizzle)


LAYOUTS = {
    "aligned": lambda x: x[:, :, :67],
    "misaligned": lambda x: x[:, :, 1:68],
    "rows of pairs": lambda x: placed(x[:, :, :66]),
    "odd rows": lambda x: placed(x[:, :, :67]),
    "reversed": lambda x: x[::-1, ::-1, :72],
    "stepped": lambda x: x[:, :, ::2],
    "broadcast": lambda x: np.broadcast_to(x[:1, :1, :72], (2, 9, 72)),
    "transposed": lambda x: x[:, :, :9].swapaxes(1, 2),
    "no rows": lambda x: x[:, :0],
    "no columns": lambda x: x[:, :, :0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_can_be_copied(backend, layout):
    check_round_trip(LAYOUTS[layout](filled(np.float16, 2, 19, 144)), (16, 64), 128)


@pytest.mark.parametrize("capability", [75, 86])
@pytest.mark.parametrize("layout", ["aligned", "rows of pairs", "odd rows"])
def test_older_cards_copy_the_same(backend, pretend, capability, layout):
    pretend(capability)
    check_round_trip(LAYOUTS[layout](filled(np.float16, 2, 19, 144)), (16, 64), 128)


def test_transposed_tiles_odd_shapes_and_outputs_with_gaps(backend):
    x = filled(np.float32, 1, 40, 12).swapaxes(1, 2)
    check_round_trip(x, (32, 8), 128, flip=True)
    check_round_trip(x, (5, 7), None, out_of=lambda whole, m, n: whole[:, 1 : m + 1, 3 : n + 3])
    check_round_trip(filled(np.float32, 1, 7, 24), (3, 12), None)


@pytest.mark.parametrize(
    ("layout", "arch", "instruction"),
    [
        ("aligned", "sm_90", "cp.async.bulk.tensor.3d.shared"),
        ("aligned", "sm_120", "cp.async.bulk.tensor.3d.shared"),
        ("aligned", "sm_80", "cp.async.cg"),
        ("reversed", "sm_90", "cp.async.cg"),
        ("rows of pairs", "sm_90", "cp.async.ca"),
        ("aligned", "sm_75", "ld.global.nc.v4"),
    ],
)
def test_the_fastest_instruction_is_chosen(layout, arch, instruction):
    x = LAYOUTS[layout](filled(np.float16, 2, 19, 144))
    seen, out = filled(np.float16, 2, 2, 32, 128)
    ptx = round_trip[(1, 1, 1), 1].compile(x, seen, out, (16, 64), 128, arch=known(arch)).ptx
    assert instruction in ptx
    assert ("bulk.tensor.3d.global" in ptx) == (arch in ("sm_90", "sm_120") and layout != "reversed")


@pytest.mark.parametrize("arch", ["sm_90", "sm_100", "sm_120", "sm_121"])
def test_a_load_by_tma_is_no_call_into_the_driver(arch):
    x, (seen, out) = filled(np.float16, 2, 19, 144), filled(np.float16, 2, 2, 32, 128)
    compiled = round_trip[(1, 1, 1), 1].compile(x, seen, out, (16, 64), 128, arch=known(arch))
    space = "cta" if version_and_capabilities()[0] >= (12, 8) else "cluster"
    assert f"bulk.tensor.3d.shared::{space}.global" in compiled.ptx
    assert b"__cuda_syscall" not in compiled.cubin


@pytest.mark.parametrize("columns", [slice(None, 20), slice(8, 28), slice(-24, None), slice(32, 8)])
def test_a_view_that_ends_before_its_array_does(backend, columns):
    @ws.kernel
    def first_tile(x, out):
        tile, full = shared(i32, (8, 32)), mbarrier(1)
        copy_async(tile, x[:5, columns][1:], full)
        full.arrive()
        full.wait(0)
        copy_async(out[:7], tile)

    x, out, wanted = numbered(16, 64), numbered(8, 32), numbered(8, 32)
    part, wanted[:7] = x[1:5, columns], 0
    wanted[:4, : part.shape[1]] = part
    first_tile[1, 1](x, out)
    assert_same_bits(out, wanted)


@pytest.mark.parametrize("i", [16, np.int32(16), np.uint8(16)], ids=repr)
def test_the_ways_to_write_a_tile_that_moves(backend, i):
    @ws.kernel
    def parts(x, out, i, w):
        tile = shared(i32, (64, 32))
        Simd[i32, 2048].load(x, shape=(64, 32)).store(tile, shape=(64, 32))
        for place, part in enumerate([tile[i : i + 8], tile[i:][:8], tile[w * 8 : (w + 1) * 8]]):
            copy_async(out[place], part)

    parts[1, 1](x := numbered(64, 32), out := np.zeros((3, 9, 32), np.int32), i, i // 8)
    assert (out[:, :8] == x[16:24]).all() and not out[:, 8].any()


@pytest.mark.parametrize(
    ("i", "length"), [(np.int8(120), 60), (np.uint8(250), 0), (np.int32(-4), 0), (-20, 16)]
)
def test_a_slice_whose_stop_wraps_or_changes_sign(backend, i, length):
    @ws.kernel
    def measure(x, out, i):
        out[0] = x[i : i + 16].size

    measure[1](numbered(300), out := np.zeros(1, np.int64), i)
    assert out[0] == length


def test_a_copy_follows_the_kernels_own_stores(backend):
    @ws.kernel
    def doubled(x):
        tile, full, V = shared(i32, (8, 32)), mbarrier(1), Simd[i32, 256]
        (V.load(x, shape=(8, 32)) * 2).store(x, shape=(8, 32))
        copy_async(tile, x, full)
        full.arrive()
        full.wait(0)
        copy_async(x[8:], tile)
        copy_wait()

    doubled[1, 1](x := numbered(16, 32))
    assert_same_bits(x, np.tile(2 * numbered(8, 32), (2, 1)))


def test_a_swizzled_tile_is_ordinary_memory(backend):
    @ws.kernel
    def scrambled(x, indices, out):
        tile, V = shared(i32, (11, 64), swizzle=128), Simd[i32, 11 * 64]
        V.load(x, shape=(11, 64)).store(tile, shape=(11, 64))
        tile[9, 37] = -tile[10, 63]
        ws.atomic_add(tile, (Simd[i32, 32].iota() % 11, 33), 1000)
        halves = Simd[ws.u16, 128].load(tile.view(ws.u16)[3])
        halves.store(tile.view(ws.u16)[4, ::-1])
        V.gather(tile.reshape(-1), V.load(indices)).store(out)

    x, indices = numbered(11, 64), np.random.default_rng(0).permutation(11 * 64).astype(np.int32)
    scrambled[1, 1](x, indices, out := np.zeros(11 * 64, np.int32))
    x[9, 37] = -x[10, 63]
    np.add.at(x[:, 33], np.arange(32) % 11, 1000)
    x.view(np.uint16)[4] = x.view(np.uint16)[3, ::-1]
    assert_same_bits(out, x.ravel()[indices])


@ws.kernel
def column_sums(x, out, readers: Const, fillers: Const = 1):
    """The last warp feeds a ring of three stages, and the others each add up a row of every tile."""
    warp, tiles = ws.warp_in_block(), shared(i32, (3, 4, 32))
    full, empty, total = mbarrier(fillers, 3), mbarrier(readers, 3), Simd[i32, 32].splat(0)
    for step in range(ws.cdiv(x.shape[0], 4)):
        lap, stage = divmod(step, 3)
        if warp == 4:
            empty[stage].wait(lap - 1)
            copy_async(tiles[stage], x[4 * step :, 32 * ws.block_id() :], full[stage])
            full[stage].arrive()
        else:
            full[stage].wait(lap)
            total += Simd[i32, 32].load(tiles[stage, warp])
            empty[stage].arrive()
    if warp < 4:
        total.store(out[warp, 32 * ws.block_id() :])


@pytest.mark.parametrize("capability", [75, 86, 90])
def test_a_ring(backend, pretend, capability):
    pretend(capability)
    x, out = numbered(44, 72), np.zeros((4, 72), np.int32)
    column_sums[3, 5](x[:43], out, 4)
    x[43] = 0
    assert_same_bits(out, x.reshape(-1, 4, 72).sum(0, np.int32))


@pytest.mark.parametrize(("readers", "fillers"), [(5, 1), (4, 2), (3, 1), (2, 1), (1, 1)])
def test_a_wrong_arrival_count_is_a_deadlock(cpu_backend, readers, fillers):
    with raises_at(ws.KernelFault, "deadlock", "[stage]."):
        column_sums[3, 5](numbered(44, 72), np.zeros((4, 72), np.int32), readers, fillers)


def test_waits_that_nothing_can_end(cpu_backend):
    @ws.kernel
    def stuck(mistake: Const):
        done = mbarrier(1)
        if ws.warp_in_block() == 0:
            if mistake == "barrier":
                ws.barrier()
            if mistake != "return":
                done.arrive()
        else:
            done.wait(0)
            if mistake == "phase":
                done.wait(1)

    for mistake in ("barrier", "return", "phase"):
        with raises_at(ws.KernelFault, "no warp can end this phase", "done.wait("):
            stuck[2, 2](mistake)


def test_a_copy_after_the_last_arrival_is_a_fault(interpreter):
    @ws.kernel
    def late(x):
        tile, full = shared(i32, (8, 32)), mbarrier(1)
        full.arrive()
        copy_async(tile, x, full)
        full.wait(0)

    with raises_at(ws.KernelFault, "its copies come first", "copy_async("):
        late[1, 1](numbered(8, 32))


@ws.kernel
def wild(x, out, stage, batch, barrier):
    tiles, full = shared(i32, (2, 8, 32)), mbarrier(1, 2)
    copy_async(tiles[stage], x[batch], full[barrier])
    full[barrier].arrive()
    full[barrier].wait(0)
    copy_async(out[batch], tiles[stage])


@pytest.mark.parametrize("indices", [(2, 0, 0), (0, 2, 0), (0, -3, 0), (0, 0, 2), (2**40, 2**40, -(2**40))])
def test_a_bad_index_is_a_fault_that_the_gpu_contains(backend, indices):
    x, whole = numbered(2, 8, 32), numbered(4, 8, 32)
    if backend == "cuda":
        wild[1, 1](x, whole[1:3], *indices)
        assert_same_bits(whole[[0, 2, 3]], numbered(4, 8, 32)[[0, 2, 3]])
    else:
        with raises_at(ws.KernelFault, "out of bounds", "copy_async(tiles[stage]"):
            wild[1, 1](x, whole[1:3], *indices)


MISTAKES = {
    "swizzle is None or 128": lambda x, tile, full: shared(i32, (8, 32), swizzle=64),
    "times a power of two, but these have 384": lambda x, tile, full: shared(i32, (8, 96), swizzle=128),
    "from 1 to 524,288 arrivals": lambda x, tile, full: mbarrier(0),
    "every size": lambda x, tile, full: mbarrier(1, 0),
    "a row of mbarriers": lambda x, tile, full: mbarrier(1, 2).arrive(),
    "a single mbarrier": lambda x, tile, full: full[0],
    "takes an mbarrier": lambda x, tile, full: copy_async(tile, x),
    "takes none": lambda x, tile, full: copy_async(x, tile, full),
    "view of shared memory, not a 2-D view of `x`": lambda x, tile, full: copy_async(x, x),
    "the other a 2-D view of an array": lambda x, tile, full: copy_async(tile, tile, full),
    "not a 1-D view": lambda x, tile, full: copy_async(tile[0], x[0], full),
    "never convert": lambda x, tile, full: copy_async(tile.view(ws.f32), x, full),
    "positive strides": lambda x, tile, full: copy_async(tile[::-1], x, full),
    "from 0 to 7": lambda x, tile, full: copy_wait(8),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(cpu_backend, message):
    @ws.kernel
    def mistaken(x):
        MISTAKES[message](x, shared(i32, (8, 32)), mbarrier(1))

    with raises_at(ws.CompileError, message, "lambda"):
        mistaken[1, 1](numbered(8, 32))


def test_a_copy_does_not_write_a_read_only_array(backend):
    x = numbered(2, 8, 32)
    with pytest.raises(ValueError, match="`out` is written to"):
        wild[1, 1](x, np.broadcast_to(x[0], x.shape), 0, 0, 0)


def test_the_cpu_backends_stand_in_for_an_h100(cpu_backend):
    assert card(numbered(1)) == (90, 132, 227 * 1024)


@pytest.mark.gpu
def test_a_repeated_launch_maps_its_new_arrays(cupy):
    arrays = [cupy.asarray(numbered(2, 8, 32) * factor) for factor in (1, 2, 3)]
    outs = [cupy.zeros_like(x) for x in arrays]
    for x, out in zip(arrays, outs, strict=True):
        wild[1, 1](x, out, 0, 1, 0)
    assert all((out[1] == x[1]).all() and not out[0].any() for x, out in zip(arrays, outs, strict=True))
    assert card(x).multiprocessors == cupy.cuda.Device().attributes["MultiProcessorCount"]
