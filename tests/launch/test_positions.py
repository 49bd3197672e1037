"""`ws.element_id()` and `ws.row_id()`, and calls that have only `out=` to map over."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import warpsimd as ws
from tests.support import assert_same_bits, numbered, raises_at
from warpsimd import CompileError, Simd, i64, kernels
from warpsimd.emulator.batches import Observer
from warpsimd.launch.mapped_call import MappedCall


@ws.elementwise
def positions(*arrays):
    return ws.element_id() + sum(x.cast(i64) for x in arrays)


def counted(shape):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)


def permuted(shape, order):
    return np.zeros([shape[axis] for axis in order], np.int32).transpose(np.argsort(order))


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
@pytest.mark.parametrize("shape", [(3, 5, 7), (37, 1, 45), (2, 33, 40)])
def test_positions_ignore_the_order_in_memory(backend, shape, order):
    x = permuted(shape, order)
    assert_same_bits(positions(x), counted(shape))
    assert_same_bits(positions(x, np.zeros(shape, np.int8)), counted(shape))  # This may take tiles.
    assert_same_bits(positions(out=x.astype(np.int64)), counted(shape))


@pytest.mark.parametrize(
    "shapes", [[()], [(0, 3)], [(1001,)], [(3, 1), (301,)], [(4, 1, 1), (5, 6)], [(2, 3, 1, 1), (3, 1, 2)]]
)
def test_positions_are_those_of_the_broadcast_result(backend, shapes):
    arrays = [np.flip(np.zeros(shape, np.int32)) if shape else np.zeros((), np.int32) for shape in shapes]
    assert_same_bits(positions(*arrays), counted(np.broadcast_shapes(*shapes)))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_positions_beyond_32_bits(order):
    """Only the last warp runs. Its results all go to the same few elements, as the rows overlap."""
    shape, memory = (2**17, 2**17), np.zeros(2**18, np.int64)
    call = MappedCall(positions, True, (), {"out": np.zeros((512, 512), np.int64).transpose(order)})
    traced = call.trace()
    out = call.outs[0].of(as_strided(memory, shape, (8, 8)), "out")
    axes = call.axes._replace(sizes=[*shape], groups=[[axis] for axis in order])
    warps = 2**34 // 256
    traced.program([out], axes).emulate((warps,), [out], Observer(), range(warps - 1, warps))
    step = 1 if order == (0, 1) else 2**17
    assert memory[-257:-1].tolist() == [2**34 - 1 - step * back for back in reversed(range(256))]


@pytest.mark.real_gpu
def test_positions_beyond_32_bits_on_the_gpu(cupy):
    out = ws.elementwise(lambda: (ws.element_id() >> 25).cast(ws.u8))(out=cupy.empty(2**32 + 77, np.uint8))
    assert out[2**25 - 1 :: 2**25].tolist() == [*range(128)]
    assert out[-78:].tolist() == [127] + [128] * 77


@pytest.mark.parametrize("width", [1, 6, 100, 9000])
def test_rows_are_numbered(backend, width):
    @ws.jit
    def shifted(x):
        return x + ws.row_id() if ws.row_id() % 3 else x - x.reduce_max()

    x = numbered(5, 2, width).transpose(1, 0, 2)
    rows = counted((2, 5, 1)).astype(np.int32)
    assert_same_bits(shifted(x), np.where(rows % 3, x + rows, x - x.max(2, keepdims=True)))
    assert_same_bits(ws.jit(lambda x: ws.row_id())(x), counted((2, 5)))


def test_out_gives_the_rows_if_no_array_does(backend):
    fill = ws.jit(lambda first: (Simd[i64, 5].iota() + 5 * ws.row_id() + first, ws.row_id()))
    values, rows = fill(3, out=(np.empty((4, 9, 5), np.int64), np.empty((4, 9), np.int64)))
    assert_same_bits(values, counted((4, 9, 5)) + 3)
    assert_same_bits(rows, counted((4, 9)))
    with pytest.raises(ValueError, match=r"has shape \(4, 6\), but the result has \(4, 5\)"):
        fill(3, out=(np.empty((4, 6), np.int64), np.empty(4, np.int64)))


def test_refused_anywhere_else(cpu_backend):
    x = np.zeros((2, 4), np.int32)
    element = ws.elementwise(lambda x: ws.element_id())
    row = ws.jit(lambda x: x + ws.row_id())
    for name, function, other in ("element_id", element, ws.jit), ("row_id", row, ws.elementwise):
        with raises_at(CompileError, f"{name}.. works only in", name):
            other(lambda x: function(x))(x)  # noqa: B023
        with raises_at(CompileError, f"{name}.. works only in", name):
            ws.kernel(lambda x: function(Simd[ws.i32, 4].load(x[0])))[1](x)  # noqa: B023
        with pytest.raises(CompileError, match="works only in"):
            getattr(ws, name)()


@pytest.mark.parametrize("size", [2, 40])
def test_an_epilogue_has_no_position(size):
    a = np.ones((3, size, size), np.float32)
    with pytest.raises(CompileError, match=r"element_id\(\) works only in"):
        kernels.matmul(a, a, epilogue=lambda x: x + ws.element_id().cast(ws.f32))
