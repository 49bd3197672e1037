"""`elementwise` calls on transposed arrays, whose warps take tiles."""

import itertools

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, numbered, placed
from warpsimd.launch import axes
from warpsimd.launch.mapped_call import MappedCall

subtract = ws.elementwise(lambda x, y: 2 * x - y)
copy = ws.elementwise(lambda x: x)


def piece_of(function, *args, **kwargs):
    return MappedCall(function, True, args, kwargs).axes.piece


def transposed(*shape):
    return numbered(*shape[::-1]).T


@pytest.mark.parametrize(
    ("shape", "piece"),
    [
        ((90, 61), (32, 32)),
        ((6000, 6000), (32, 32)),
        ((40, 40), (16, 16)),  # Larger tiles would be mostly padding.
        ((1000, 3), (256, 4)),
        ((3, 1000), (4, 256)),
        ((16, 1000), (16, 64)),
        ((100, 7), (128, 8)),
        ((8, 8), (8,)),
        ((17, 17), (32,)),
        ((0, 100), (128,)),
    ],
    ids=str,
)
def test_the_shape_of_a_tile(shape, piece):
    x = np.lib.stride_tricks.as_strided(np.empty(1, np.int32), shape, (4 * shape[1], 4))
    y = np.lib.stride_tricks.as_strided(x, shape, (4, 4 * shape[0]))
    assert piece_of(subtract, x, y) == piece


def test_only_a_transposed_array_asks_for_tiles():
    x = numbered(64, 64)
    assert piece_of(subtract, x.T, x.T) == piece_of(copy, x.T) == (256,)
    for other in x[:, :1], x[0], x[:, 0], x[::-1, ::-1], numbered(64, 128)[:, ::2]:
        assert len(piece_of(subtract, x, other)) == 1
    assert piece_of(copy, x, out=x.T.copy().T) == (32, 32)
    assert piece_of(subtract, x.astype(float), x.T.astype(float)) == (16, 16)


@pytest.mark.parametrize("shape", [(90, 61), (64, 96), (41, 45), (701, 3), (5, 333), (13, 120)], ids=str)
def test_a_transposed_input_or_output(backend, shape):
    x, y = numbered(*shape), transposed(*shape)
    assert len(piece_of(subtract, x, y)) == 2
    for first, second in (x, y), (y, x):
        result = subtract(first, second)
        assert_same_bits(result, 2 * first - second)
        assert result.strides == first.strides
    memory = np.zeros((shape[1] + 3, shape[0] + 3), np.int32)
    expected = memory.copy()
    expected[1:-2, 1:-2] = x.T
    copy(x, out=memory[1:-2, 1:-2].T)
    assert_same_bits(memory, expected)


@pytest.mark.parametrize("shape", [(90, 61), (701, 3), (5, 333)], ids=str)
def test_costly_math_takes_smaller_tiles(backend, shape):
    divide, x, y = ws.elementwise(lambda x, y: 999 * x // y), numbered(*shape), transposed(*shape)
    call = MappedCall(divide, True, (x, y), {})
    assert call.trace().chunk == call.chunk == 256
    for _ in range(2):
        assert_same_bits(divide(x, y), 999 * x // y)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64, bool])
def test_each_size_of_element(backend, dtype):
    x = placed((numbered(60, 88) % 7).astype(dtype))
    assert_same_bits(copy(x.T, out=np.zeros((88, 60), dtype)), x.T)


@pytest.mark.parametrize("order", [*itertools.permutations(range(3)), (0, 2, 3, 1), (3, 1, 0, 2)], ids=str)
def test_permuted_axes(backend, order):
    x = numbered(*{3: (29, 15, 31), 4: (2, 14, 5, 30)}[len(order)]).transpose(order)
    assert_same_bits(copy(x, out=np.zeros(x.shape, np.int32)), x)


def test_channels_move_both_ways(backend):
    planar = numbered(2, 3, 23, 21)
    packed = np.zeros((2, 23, 21, 3), np.int32)
    assert piece_of(copy, planar.transpose(0, 2, 3, 1), out=packed) == (256, 4)
    assert_same_bits(copy(planar.transpose(0, 2, 3, 1), out=packed), planar.transpose(0, 2, 3, 1))
    assert_same_bits(copy(packed.transpose(0, 3, 1, 2), out=np.zeros_like(planar)), planar)


def test_other_strides_beside_a_transposed_one(backend):
    function = ws.elementwise(lambda x, y, z, scale: (x + y * scale - z, y > z, 7))
    x, y = numbered(2, 59, 62), transposed(59, 62)
    by_row, by_column = numbered(59, 1), numbered(62)
    for z in by_row, by_column, x[1], by_column[::-1], x[:, :1, :1], np.rot90(numbered(62, 59)), x[:, ::-1]:
        total, greater, constant = function(x, y, z, 3)
        assert_same_bits(total, x + y * 3 - z)
        assert_same_bits(greater, np.broadcast_to(y > z, x.shape))
        assert (constant == 7).all()


def test_a_broadcast_operand_is_loaded_as_one_line():
    x, function = numbered(64, 64), ws.elementwise(lambda x, y, z: x + y + z)
    for line in x[0], x[:, :1]:
        assert function.compile(x, x.T, line).ir.count("broadcast") == 1


def test_in_place(backend):
    x, y = numbered(61, 61), transposed(61, 61)
    expected = 2 * x - x.T
    assert_same_bits(subtract(x, x.T, out=x), expected)
    assert_same_bits(subtract(x, y, out=x), 2 * expected - y)
    expected = x.T.copy()
    copy(x, out=x.T)
    assert_same_bits(x, expected)


def test_padding_neither_faults_nor_keeps_a_loop_alive(backend):
    @ws.elementwise(checked=True)
    def halvings(x, y):
        rest, steps = x // y + 1, x * 0
        rest = rest * y  # It is 0 in the padding, which would never reach 1.
        while (rest != 1).any():
            rest, steps = (rest != 1).select(rest >> 1, rest), (rest != 1).select(steps + 1, steps)
        return steps

    x, y = numbered(59, 61), transposed(59, 61)
    assert_same_bits(halvings(x, y), np.log2((x // y + 1) * y).astype(np.int32))


@pytest.mark.parametrize(
    ("shape", "order", "index"),
    [
        ((90, 61), (1, 0), (89, 60)),
        ((90, 61), (1, 0), (37, 2)),
        ((60, 3, 59), (2, 1, 0), (40, 1, 35)),
        ((2, 3, 20, 25), (0, 2, 3, 1), (1, 2, 17, 4)),
    ],
    ids=str,
)
def test_a_fault_names_its_element(backend, shape, order, index):
    x = numbered(*shape)
    y = x.transpose(order).copy().transpose(np.argsort(order))
    y[index] = 0
    divide = ws.elementwise(lambda x, y: x // y, checked=True)
    for arguments in (x, y), (y, y * 1), (y, np.ascontiguousarray(y)):
        with pytest.raises(ws.KernelFault) as caught:
            divide(*arguments)
        assert f"element {[*index]} of {shape}" in str(caught.value)


def test_focus_shows_the_chosen_element():
    seen = []

    @ws.elementwise
    def watched(x, y):
        print(x)
        return x - y

    x, y = numbered(90, 61), transposed(90, 61)
    with pytest.MonkeyPatch.context() as patch, ws.focus(2050, stop=False):
        patch.setattr("sys.stdout.write", seen.append)
        assert_same_bits(watched(x, y), x - y)
    assert "".join(seen).count("Simd") == 1
    assert str(x.flat[2050]) in "".join(seen)


def test_the_shapes_can_be_tuned(backend, monkeypatch):
    x, y, function = numbered(120, 125), transposed(120, 125), ws.elementwise(lambda x, y: x - y)
    for tile in (16, 64), (64, 16):
        monkeypatch.setattr(axes, "TILE", tile)
        assert piece_of(function, x, y) == tile
        assert_same_bits(function(x, y), x - y)
