"""Accesses to memory with two axes, and loads and stores that start `at=` an offset."""

import itertools

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, numbered, placed, raises_at
from warpsimd import Const, Mask, Simd, i32, u8
from warpsimd.language.tracing import current

pytestmark = pytest.mark.sanitized

FAR = [-(2**63), -(2**32), -(2**20) - 1, 2**31, 2**32, 2**63 - 1]


def pairs(array_shape, at, shape):
    """Yields the index in the window and in the array of each element that is in both."""
    for lane in np.ndindex(shape):
        index = tuple(int(start) + i for start, i in zip(at, lane, strict=True))
        if all(0 <= i < size for i, size in zip(index, array_shape, strict=True)):
            yield lane, index


def check_windows(x, starts, shape, loaded, stored):
    """Checks what each warp loaded from `x` with a fill of -1, and where it stored its lanes' numbers."""
    wanted_loads, wanted_stores = np.full((len(starts), *shape), -1, np.int32), np.full_like(stored, -1)
    for warp, at in enumerate(starts):
        for lane, index in pairs(x.shape, at, shape):
            wanted_loads[warp][lane], wanted_stores[warp][index] = x[index], np.ravel_multi_index(lane, shape)
    assert_same_bits(loaded.reshape(wanted_loads.shape), wanted_loads)
    assert_same_bits(stored, wanted_stores)


def outputs(x, starts, shape):
    return (placed(np.full((len(starts), *each), -1, np.int32)) for each in (shape, x.shape))


@pytest.mark.parametrize(("width", "scale"), [(5, 1), (37, 1), (128, 4)])
@pytest.mark.parametrize("step", [1, -2])
def test_at_along_one_axis(backend, width, scale, step):
    @ws.kernel
    def move(x, starts, loaded, stored):
        V, warp = Simd[i32, width], ws.warp_id()
        at = starts[warp] * scale
        V.load(x, -1, at=at).store(loaded[warp])
        V.iota().store(stored[warp], at=at)

    x = numbered(100)[::step]
    starts = np.array([0, 1, -1, -4, -width, 1 - width, 11, 24, 25, 49, 50, 99, 100, *FAR]) // scale
    loaded, stored = outputs(x, starts, (width,))
    move[len(starts)](x, starts, loaded, stored)
    check_windows(x, (starts * scale)[:, None], (width,), loaded, stored)


@pytest.mark.parametrize("is_flat", [False, True])
@pytest.mark.parametrize("shape", [(3, 5), (8, 16)], ids=str)
def test_at_along_two_axes(backend, shape, is_flat):
    V, tile = (Simd[i32, shape[0] * shape[1]], shape) if is_flat else (Simd[i32, shape], None)

    @ws.kernel
    def move(x, starts, loaded, stored):
        warp = ws.warp_id()
        at = starts[warp, 0], starts[warp, 1]
        V.load(x, -1, at=at, shape=tile).store(loaded[warp], shape=tile)
        V.iota().store(stored[warp], at=at, shape=tile)

    x, starts = numbered(7, 12), np.array([*itertools.product([0, -2, 5, FAR[0], FAR[-1]], repeat=2)])
    loaded, stored = outputs(x, starts, shape)
    move[len(starts)](x, starts, loaded, stored)
    check_windows(x, starts, shape, loaded, stored)


@pytest.mark.parametrize("at", [(0, 0), (-1, 2), (1, -3), (-9, 0), (10**30, -(10**30))], ids=str)
def test_a_constant_offset_stays_inside_a_part_of_an_array(backend, at):
    @ws.kernel
    def move(x, loaded, stored):
        V = Simd[i32, (4, 6)]
        V.load(x[2:5, 3:8], -1, at=at).store(loaded[0])
        V.iota().store(stored[0], at=at)

    x = numbered(8, 12)
    loaded, stored = outputs(x[2:5, 3:8], [at], (4, 6))
    move[1](x, loaded, stored)
    check_windows(x[2:5, 3:8], [at], (4, 6), loaded, stored)


def test_an_empty_view_has_nothing_at_any_offset(backend):
    out = numbered(4)
    ws.kernel(lambda x, out, at: Simd[i32, 4].load(x[3:3], -1, at=at).store(out))[1](numbered(8), out, -2)
    assert out.tolist() == [-1] * 4


def test_at_keeps_what_is_known_of_alignment():
    @ws.kernel
    def halo(x):
        Simd[i32, 128].load(x, at=x[0] * 4)
        load = current().builder.body.ops[-1]
        assert (load.name, load.offset.bounds.multiple) == ("load", 4)

    with ws.backend("emulator"):
        halo[1](numbered(256))


def test_masks_and_fills_broadcast(backend):
    @ws.kernel
    def move(x, out, flags):
        rows, columns = Simd[i32, 3].iota()[:, None], Simd[i32, 5].iota()
        tile = Simd[i32, (3, 5)].load(x, -rows, columns != 1, at=(0, -1))
        tile.store(out, rows != 1)
        (Mask[3, 5].from_slice(flags) ^ (tile > 0)).copy_to_slice(flags)

    x, out, flags = numbered(2, 4), np.full((3, 5), 77, np.int32), np.ones((3, 5), bool)
    move[1](x, out, flags)
    assert out.tolist() == [[0, 0, 2, 3, 4], [77] * 5, [-2] * 5]
    assert flags.tolist() == [[True, True, False, False, False]] * 2 + [[True] * 5]


@pytest.mark.parametrize("checked", [False, True])
def test_unchecked_at(cpu_backend, checked):
    @ws.kernel(checked=checked)
    def move(x, out, i, j, first: Const):
        mask = Simd[i32, 3].iota() >= first
        Simd[i32, (2, 3)].load(x, -1, mask, at=(i, j), unchecked=True).store(out)

    x, out = numbered(4, 5), numbered(2, 3)
    move[1](x, out, 2, -1, 1)
    assert out.tolist() == [[-1, 11, 12], [-1, 16, 17]]
    for i, j, match in (0, -1, "-1 .* axis 1"), (3, 0, "4 .* axis 0"), (-(2**40), 0, f"{-(2**40)} .* axis 0"):
        with raises_at(ws.KernelFault, f"index {match}", "unchecked=True"):
            move[1](x, out, i, j, 0)


@pytest.mark.parametrize(("shape", "match"), [((2, 5), "2 rows is too short"), ((3, 4), "4 columns is too")])
def test_from_slice_needs_both_axes(cpu_backend, shape, match):
    with raises_at(ws.KernelFault, match, "from_slice"):
        ws.kernel(lambda x: Simd[i32, (3, 5)].from_slice(x).store(x))[1](numbered(*shape))


@pytest.mark.parametrize("T", [i32, u8])
def test_indices_broadcast(backend, T):
    @ws.kernel
    def move(x, gathered, scattered):
        V, rows, columns = Simd[T, (3, 5)], Simd[i32, 3]([2, 0, 9])[:, None], Simd[i32, 5].iota() * 4
        run = V.gather(x, (rows, columns), columns.cast(T), columns != 4, run=4)
        for i, tile in enumerate(run):
            tile.store(gathered[i])
        ws.scatter_run(run, scattered, (rows, columns), columns != 8)
        columns.cast(T).scatter(scattered, (rows * 0 + 1, columns), rows == 9)

    x = placed(numbered(4, 20).astype(T))
    gathered, scattered = np.zeros((4, 3, 5), T), placed(np.zeros_like(x))
    move[1](x, gathered, scattered)
    columns = np.arange(5) * 4
    wanted = np.broadcast_to(columns, gathered.shape).astype(T)
    wanted[:, :2] = np.where(columns != 4, x[[2, 0]].reshape(2, 5, 4).transpose(2, 0, 1), columns)
    assert_same_bits(gathered, wanted)
    expected = np.zeros_like(x)
    expected[[2, 0]] = np.where(np.arange(20) // 4 == 2, 0, wanted[:, :2].transpose(1, 2, 0).reshape(2, 20))
    expected[1, ::4] = columns
    assert_same_bits(scattered, expected)


def test_atomics_broadcast(backend):
    @ws.kernel
    def update(sums, x, old, swapped):
        rows, columns = Simd[i32, 3].iota()[:, None], Simd[i32, 5].iota()
        ws.atomic_add(sums, columns, rows + 1, columns != 3)
        before, succeeded = ws.atomic_cas(x, (rows, columns), columns + 6, -rows)
        before.store(old)
        succeeded.store(swapped)

    sums, x, old, swapped = np.zeros(5, np.int32), numbered(3, 5), -numbered(3, 5), np.zeros((3, 5), bool)
    update[1](sums, x, old, swapped)
    assert sums.tolist() == [6, 6, 6, 0, 6]
    assert_same_bits(old, numbered(3, 5))
    assert swapped.tolist() == [[False] * 5, [True] * 5, [False] * 5]
    assert_same_bits(x, np.where(swapped, -1, old))


TILE, ROW = Simd[i32, (3, 5)], Simd[i32, 5]
MISTAKES = {
    "a tile takes a 2-D view": lambda x: TILE.load(x[0]),
    "as a Simd[T, (rows, columns)]": lambda x: ROW.load(x),
    "is not a tile of shape (5, 3)": lambda x: TILE.load(x, shape=(5, 3)),
    "a pair (row, column)": lambda x: TILE.load(x, at=1),
    "one integer for a 1-D view": lambda x: ROW.iota().store(x[0], at=(1, 1)),
    "an integer scalar, not f64": lambda x: ROW.load(x[0], at=0.5),
    "an integer scalar, not Simd": lambda x: ROW.load(x[0], at=ROW.iota()),
    "cannot be Simd[i32, 3]": lambda x: TILE.load(x, Simd[i32, 3].iota()),
    "cannot be Simd[i32, (1, 5)]": lambda x: ROW.load(x[0], ROW.iota()[None]),
    "mask= is Mask[(3, 5)], which does not": lambda x: ROW.iota()[None].store(x, TILE.iota() > 0),
    "an index is Simd[i32, (3, 5)], which does not": lambda x: ROW.gather(x[0], TILE.iota()),
    "do not broadcast together": lambda x: TILE.iota().scatter(x[0], TILE.iota().T),
}


@pytest.mark.parametrize("match", MISTAKES)
def test_mistakes_name_their_line(backend, match):
    with pytest.raises(ws.CompileError) as caught:
        ws.kernel(MISTAKES[match])[1](numbered(3, 5))
    message = str(caught.value).splitlines()[0]
    assert message.startswith(f"{__file__}:{MISTAKES[match].__code__.co_firstlineno}:")
    assert match in message
