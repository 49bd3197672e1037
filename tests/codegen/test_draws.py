"""Draws share blocks wherever their counters allow, and no bit depends on that."""

import random

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, philox, placed
from warpsimd import Simd, f32, f64, i32, i64
from warpsimd.emulator.batches import Observer
from warpsimd.launch.mapped_call import MappedCall
from warpsimd.random import bits, normal, uniform
from warpsimd.runtime.backends import Watcher, watching


class Counting(Watcher, Observer):
    """Counts what all the lanes compute when a lowered kernel runs."""

    def __init__(self):
        super().__init__("lowered")
        self.blocks = self.transforms = 0

    def observer(self, *_):
        return self

    def run(self, op, operands, active):
        lanes = int(active.sum()) * (op.results[0].type.width or 1) if op.results else 0
        self.blocks += lanes / 20 * (op.name == "mul_wide")
        self.transforms += lanes * op.name.startswith("sqrt")
        return super().run(op, operands, active)


def work_done(function, *args, out, draws_per_block=4):
    """Checks the bits, and returns the draws that the blocks and the transforms could give each element."""
    with ws.backend("emulator"):
        expected = function(*args, out=out.copy())
    with watching(tool := Counting()):
        assert_same_bits(function(*args, out=out), expected)
    return tool.blocks * draws_per_block / out.size, tool.transforms * 2 / out.size


@pytest.mark.parametrize(("offset", "blocks"), [(0, 1), (2**40, 1), (-8, 1), (1, 2), (2, 2), (-1, 2)])
def test_neighbours_share_a_block(offset, blocks):
    function = ws.elementwise(lambda seed, offset: normal(seed, ws.element_id() + offset))
    found = work_done(function, 5, offset, out=placed(np.empty(1024, np.float32)))
    assert found == pytest.approx((blocks, blocks), rel=0.1)


@ws.elementwise
def plain(seed, T):
    return uniform(seed, ws.element_id(), T)


@ws.elementwise
def with_bias(bias, seed: ws.View):
    return uniform(seed[0], ws.element_id()) + bias


@ws.jit
def by_rows(seed):
    return uniform(seed, Simd[i32, 512].iota() + ws.row_id() * 512)


def test_other_plain_ways_share_too():
    one = pytest.approx(1, rel=0.1)
    out = placed(np.empty((4, 512), np.float32))
    assert work_done(by_rows, 1, out=out)[0] == one
    assert work_done(with_bias, np.broadcast_to(out[0].copy(), out.shape), np.ones(1, int), out=out)[0] == one
    assert work_done(plain, 1, ws.bf16, out=placed(out.astype(ws.bf16)))[0] == one
    assert work_done(plain, 1, f64, out=placed(out.astype(f64)), draws_per_block=2)[0] == one
    greatest = ws.jit(lambda seed: by_rows(seed).reduce_max())
    assert work_done(greatest, 1, out=out[0, :4])[0] / 512 == one


@ws.elementwise
def dropout(x, seed, offset=0):
    return (uniform(seed, ws.element_id() + offset) < 0.5).select(0, x)


def array(T, *shape, offset=0):
    return placed((np.arange(np.prod(shape)) % 251 + 1).reshape(shape).astype(T), offset)


def channels_last(T, *shape):
    return array(T, *shape).transpose(0, 3, 1, 2)


# Each layout has the blocks that four draws take, with those of its padding.
LAYOUTS = {
    "misaligned": (lambda T: array(T, 1023, offset=1), 1),
    "half aligned": (lambda T: array(T, 1021, offset=2), 1),
    "strided": (lambda T: array(T, 2046)[::2], 1),
    "cut rows": (lambda T: array(T, 4, 1024)[:, :1001], (1 + 3 * 1.5) / 4 * 1024 / 1001),
    "short cut rows": (lambda T: array(T, 64, 32)[:, :15], 2 * 16 / 15),
    "transposed": (lambda T: array(T, 48, 64).T, 1),
    "transposed and odd": (lambda T: array(T, 47, 63).T, 1.25 * 48 * 64 / (47 * 63)),
    "transposed and low": (lambda T: array(T, 4, 250).T, 256 / 250),
    "channels-last": (lambda T: channels_last(T, 2, 4, 8, 64), 1),
    "3 channels": (lambda T: channels_last(T, 2, 12, 21, 3), 4 * 256 / (3 * 252)),
    "7x7": (lambda T: channels_last(T, 2, 7, 7, 32), 1.25 * 64 / 49),
    "7x7 with 3 channels": (lambda T: channels_last(T, 5, 7, 7, 3), 1.5 * 256 / 147),
    "too low for a tile": (lambda T: array(T, 3, 256).T, 4),
}


def ids_of(x):
    return np.arange(x.size).reshape(x.shape)


@pytest.mark.parametrize("T", [f32, ws.bf16])
@pytest.mark.parametrize("name", LAYOUTS)
def test_no_layout_changes_a_bit(backend, name, T):
    x = LAYOUTS[name][0](T)
    for offset in 0, 2**32 * 4 - 7:
        dropped = philox.uniform(9, ids_of(x) + offset) < 0.5
        assert_same_bits(dropout(x, 9, offset), np.where(dropped, np.zeros_like(x), x))


@pytest.mark.parametrize("T", [f32, ws.bf16])
@pytest.mark.parametrize("name", LAYOUTS)
def test_other_layouts_share_blocks(name, T):
    make, blocks = LAYOUTS[name]
    with watching(tool := Counting()):
        dropout(x := make(T), 9)
    assert tool.blocks * 4 / x.size == pytest.approx(blocks, rel=0.1)


@pytest.mark.parametrize("T", [f32, f64])
@pytest.mark.parametrize("order", ["C", "F"])
def test_draws_share_the_tile_of_a_transposed_operand(backend, order, T):
    add = ws.elementwise(lambda x, y: x + y + uniform(3, ws.element_id(), T))
    x, out = array(T, 63, 47), np.empty((63, 47), T, order)
    expected = x + x + philox.uniform(3, ids_of(x), np.dtype(T))
    assert_same_bits(add(x, np.asfortranarray(x), out=out), expected)
    x, out = array(T, 32, 32), np.empty((32, 32), T, order)
    found, _ = work_done(add, x, x.T, out=out, draws_per_block=16 // x.itemsize)
    assert found == pytest.approx(1, rel=0.1)


def test_misaligned_rows_share_blocks_on_paths_of_their_own(backend):
    @ws.jit
    def noisy(x):
        if ws.row_id() % 3:
            x += uniform(3, ws.row_id() * 64 + Simd[i64, 64].iota())
        return x

    x = array(f32, 12, 64, offset=1)
    assert_same_bits(noisy(x), np.where(np.arange(12)[:, None] % 3, x + philox.uniform(3, ids_of(x)), x))
    assert work_done(noisy, x, out=x.copy())[0] <= 1  # The rows that skip the draw are counted too.


def test_only_draws_that_can_share_blocks_get_a_tile():
    def piece(function):
        call = MappedCall(ws.elementwise(function), True, (array(f32, 256, 256).T,), {})
        call.trace()
        return call.axes.piece

    def on_some_paths(x):
        if x > 0:
            x += normal(1, ws.element_id())
        return x

    assert piece(lambda x: x + uniform(1, ws.element_id().cast(i32) - 4)) == (16, 32)
    assert piece(lambda x: x + ws.element_id().cast(f32)) == (256,)
    assert piece(lambda x: x + uniform(1, ws.element_id() * 4)) == (256,)
    assert piece(lambda x: uniform(x.cast(i32), ws.element_id())) == (256,)
    assert piece(on_some_paths) == (256,)


def path(seed, steps, make_range, stride=1, T=i64):
    first = ws.element_id().cast(T) * steps * stride
    total = first.cast(f32)
    for step in make_range(steps):
        for k in range(stride):
            total = total * 0.5 + normal(seed, first + step * stride + k)
    return total


def counted(seed, steps):
    counter = ws.element_id() * steps
    total = counter.cast(f32)
    while steps > 0:
        total, counter, steps = total * 0.5 + normal(seed, counter), counter + 1, steps - 1
    return total


def across(seed, steps):
    total = ws.element_id().cast(f32)
    for step in range(steps):
        total = total * 0.5 + normal(seed, ws.element_id() + step * (steps * 16))
    return total


LOOPS = {
    "forwards": lambda seed, n: path(seed, n, ws.range),
    "backwards": lambda seed, n: path(seed, n, lambda n: reversed(ws.range(n))),
    "from 1": lambda seed, n: path(seed, n, lambda n: ws.range(1, n)),
    "in pairs": lambda seed, n: path(seed, n // 2, ws.range, stride=2),
    "in threes": lambda seed, n: path(seed, n // 3, ws.range, stride=3),
    "in fours": lambda seed, n: path(seed, n // 4, ws.range, stride=4),
    "in 32 bits": lambda seed, n: path(seed, 48, ws.range, T=i32),
    "unrolled": lambda seed, n: path(seed, 48, lambda n: [*range(n)]),
    "with a counter of its own": counted,
    "with neighbours in one block": across,
}


@pytest.mark.parametrize("name", LOOPS)
def test_the_steps_of_a_loop_share_blocks(name):
    found = work_done(ws.elementwise(LOOPS[name]), 5, 48, out=placed(np.empty(256, np.float32)))
    assert found == pytest.approx((48, 48), rel=0.1)


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("offset", [0, 1])
def test_paths_that_start_inside_a_block_share_too(is_constant, offset):
    function = ws.elementwise(lambda seed, n: path(seed, 49 if is_constant else n, ws.range))
    found = work_done(function, 5, 49, out=placed(np.empty(256, np.float32), offset))
    assert 49 < min(found) <= max(found) < 57  # Each path has a part of a block at either end.


@pytest.mark.parametrize("name", [x for x in LOOPS if x != "unrolled"])
def test_a_loop_may_end_at_any_step(backend, name):
    function = ws.elementwise(LOOPS[name])
    for steps in 0, 1, 2, 3, 6, 8, 13:
        with ws.backend("python"):
            expected = function(5, steps, out=np.empty(67, np.float32))
        assert_same_bits(function(5, steps, out=placed(np.empty(67, np.float32))), expected)


def test_jumps_and_faults_in_an_unrolled_loop(backend):
    @ws.kernel(checked=True)
    def draw(out, skipped, last):
        for step in range(1, 100):
            words = bits(3, Simd[i64, 40].iota() * 100 + step)
            if step == skipped:
                continue
            words.store(out[step])
            if step == last:
                break

    expected = philox.bits(3, np.arange(40) * 100 + np.arange(11)[:, None])
    draw[1](out := np.zeros((11, 40), np.uint32), 6, 9)
    expected[[0, 6, 10]] = 0
    assert_same_bits(out, expected)
    with pytest.raises(ws.KernelFault, match="index 11 is out of bounds"):
        draw[1](out, 6, 20)


OFFSETS = [0, 1, 2, 3, 4, -1, -2, -4, 126, 2**15 - 3, 2**31 - 2, 2**31 - 4, 2**32 - 5, 2**63 - 2, -(2**63)]
TYPES = [ws.i8, ws.u8, ws.i16, ws.i32, ws.u32, ws.i64, ws.i64, ws.u64]


def random_counter(rng):
    """Returns a function of the position, a run-time offset and a loop's step, with sums that may wrap."""
    steps = [(rng.choice(TYPES), rng.randrange(7), rng.choice(OFFSETS), rng.randint(-4, 4)) for _ in "abcd"]

    def counter(x, offset, step):
        for T, kind, large, small in steps:
            x, typed = x.cast(T), lambda n, T=T: i64(n).cast(T)
            x = [
                x + typed(large),
                x * typed(small),
                x - typed(offset),
                x + typed(step * small),
                x + typed(step),
                x << typed(small % 3) | typed(small % 4),
                x + typed(offset) * typed(small),
            ][kind]
        return x

    return counter


@pytest.mark.parametrize("seed", range(12))
def test_random_counters(backend, seed):
    rng = random.Random(seed)
    counter, extra, T = random_counter(rng), rng.randint(-2, 3), rng.choice([f32, f32, f64])

    @ws.elementwise
    def draw(offset, steps):
        total = ws.element_id().cast(T)
        for step in range(extra, steps):
            first = counter(ws.element_id(), offset, step)
            total = total / 2 + uniform(7, first, T) - uniform(7, first + extra % 4, T) / 2
        return total

    for offset in rng.sample(OFFSETS, 3):
        expected = np.arange(150).astype(T)
        for step in range(extra, 7):
            first = counter(Simd[i64, 150].iota(), offset, step)
            a, b = (philox.uniform(7, np.asarray(x), np.dtype(T)) for x in (first, first + extra % 4))
            expected = expected / 2 + a - b / 2
        assert_same_bits(draw(offset, 7, out=placed(np.empty(150, T))), expected)
