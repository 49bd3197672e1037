"""`jit` rows that are wider than a warp, or have two axes."""

import pickle
from typing import Any, TypeVar

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, numbered
from warpsimd import Mask, Simd, i32

Matrix = Simd[i32, (5, 12)]


@ws.jit
def affine(m: Matrix, row, scale: i32):
    return m * scale + row


@ws.jit
def views(m: Matrix):
    return m.T, m.reshape(-1), m.reduce_sum(), m > 30


def test_a_row_wider_than_a_warp(backend):
    x = numbered(2, 9001) % 100
    assert_same_bits(ws.jit(lambda v: v - v.reduce_max())(x), x - x.max(1, keepdims=True))


def test_the_widest_row():
    first = ws.jit(lambda row: row[0])
    assert first(numbered(2**20)) == 1
    line = first._where.line
    with pytest.raises(ValueError, match=rf"py:{line}: .* 1048576 elements, but `row` .* ws.elementwise"):
        first(numbered(2**20 + 1))


@pytest.mark.parametrize("batch", [(), (1,), (7,), (3, 2), (0,)], ids=str)
def test_a_matrix_takes_two_axes_and_a_result_adds_its_own(backend, batch):
    x = numbered(*batch, 5, 12)
    expected = x.swapaxes(-1, -2), x.reshape(*batch, 60), x.sum((-2, -1), np.int32), x > 30
    out = tuple(np.zeros_like(y) for y in expected)
    for results in views(x), views(x, out=out):
        for result, wanted in zip(results, expected, strict=True):
            assert_same_bits(result, wanted)


def test_leading_axes_broadcast(backend):
    m, row, scale = numbered(3, 1, 5, 12), numbered(5, 12), numbered(3, 5)
    assert_same_bits(affine(m, row, scale), m * scale[..., None, None] + row[:, None])


def test_a_matrix_from_vectors(backend):
    x, y = numbered(7, 3), numbered(33)
    outer = ws.jit(lambda x, y: x.reshape(-1, 1) * y)
    assert_same_bits(outer(x, y), x[..., None] * y)


LAYOUTS = {
    "transposed": lambda: numbered(3, 12, 5).swapaxes(1, 2),
    "batch last": lambda: numbered(5, 12, 3).transpose(2, 0, 1),
    "reversed": lambda: numbered(3, 5, 12)[::-1, ::-1, ::-1],
    "with gaps": lambda: numbered(3, 11, 37)[:, 1::2, 1::3],
    "one row": lambda: np.broadcast_to(numbered(3, 1, 12), (3, 5, 12)),
    "one column": lambda: np.broadcast_to(numbered(3, 5, 1), (3, 5, 12)),
    "one element": lambda: np.broadcast_to(numbered(3, 1, 1), (3, 5, 12)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(backend, layout):
    x, row = LAYOUTS[layout](), numbered(12)
    assert_same_bits(affine(x, row, 2), x * 2 + row)
    if x.flags.writeable:
        assert_same_bits(affine(numbered(3, 5, 12), row, 2, out=x), numbered(3, 5, 12) * 2 + row)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (16, 64), (33, 31)], ids=str)
def test_sizes_and_masks(backend, shape):
    @ws.jit
    def pick(keep: Mask[shape], m: Simd[i32, shape]):
        return keep.select(m, -m)

    x = numbered(3, *shape)
    assert_same_bits(pick(x % 3 == 0, x), np.where(x % 3 == 0, x, -x))


@pytest.mark.parametrize("target", [np.s_[:], np.s_[::-1], np.s_[:, ::-1]], ids=str)
def test_in_place(backend, target):
    @ws.jit
    def flip(m: Simd[i32, (20, 20)]):
        return m.T

    x = numbered(9, 20, 20)
    expected = x.swapaxes(1, 2).copy()
    assert_same_bits(flip(x, out=x[target]), expected)


def test_a_vector_is_passed_whole(backend):
    x = numbered(5, 12)
    m = Matrix.load(x)
    flipped, flat, total, large = views(m)
    assert (type(flipped), type(flat), type(large)) == (Simd[i32, (12, 5)], Simd[i32, 60], Mask[(5, 12)])
    assert_same_bits(flipped, x.T)
    assert total == int(x.sum())
    assert_same_bits(ws.jit(lambda v: v.T)(m), x.T)
    assert_same_bits(ws.jit(lambda v, w: v + w)(m, x), x + x[:, None])
    doubled = ws.elementwise(lambda v, w: v + w)(m, m)
    assert type(doubled) is Matrix
    assert_same_bits(doubled, 2 * x)


def test_a_fault_names_its_row_and_lane(backend):
    @ws.jit(checked=True)
    def reciprocal(m: Matrix):
        return 1 // m

    x = numbered(3, 4, 5, 12)
    x[2, 1, 3, 7] = 0
    with pytest.raises(ws.KernelFault, match=r"row \[2, 1\] of \(3, 4\), lane 43"):
        reciprocal(x)


def test_focus_runs_one_matrix_in_python(capsys):
    @ws.jit
    def watched(m: Matrix):
        print(m.reduce_max())
        return m.T

    x = numbered(4, 5, 12)
    with ws.focus(2, stop=False):
        assert_same_bits(watched(x), x.swapaxes(1, 2))
    assert capsys.readouterr().out == "180\n"


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (
            r"`m` takes Simd\[i32, \(5, 12\)\] from its last two axes.*\(12, 5\)",
            lambda: views(numbered(12, 5)),
        ),
        (r"from its last two axes, but it has shape \(60,\)", lambda: views(numbered(60))),
        (r"it is a vector of shape \(60,\)", lambda: views(Simd[i32, 60].iota())),
        ("do not broadcast", lambda: affine(numbered(3, 5, 12), numbered(5, 12), 1)),
        (r"the result has \(5, 12\)", lambda: affine(numbered(5, 12), numbered(12), 1, out=numbered(60))),
        ("a vector has one or two axes", lambda: affine(Matrix.splat(1), 1, Simd[i32, 3].iota())),
    ],
)
def test_shapes_that_do_not_match(backend, message, call):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "annotation",
    [
        "Matrix",
        "Simd[i32, (M, N)]",
        "ws.Simd[T, (5, 12)]",
        "Simd[i32, shape]",
        "Simd[i32, tuple[M, N]]",
        "Simd[i32, (M, N)] | None",
        Simd[Any, (5, 12)],
        Simd[TypeVar("T"), (5, 12)],
        Simd[i32, (Any, Any)],
    ],
    ids=str,
)
def test_other_ways_to_annotate_a_matrix(annotation):
    shape = 5, 12

    def total(m):
        return m.reduce_sum()

    total.__annotations__["m"] = annotation
    x = numbered(3, *shape)
    assert_same_bits(ws.jit(total)(x), x.sum((1, 2), np.int32))
    with pytest.raises(ValueError, match="two axes"):
        ws.jit(total)(x.ravel())


def test_a_matrix_fits_one_warp():
    def total(m: "Simd[i32, (M, N)]"):  # noqa: F821
        return m.reduce_sum()

    with pytest.raises(ValueError, match=r"a 2-D row of total.* from 1 to 8192 elements"):
        ws.jit(total)(numbered(100, 100))


def test_a_local_shape_survives_pickling():
    cloudpickle, shape = pytest.importorskip("cloudpickle"), (5, 12)

    @ws.jit
    def total(m: "Simd[i32, shape]"):
        return m.reduce_sum()

    assert pickle.loads(cloudpickle.dumps(total))(numbered(*shape)) == 1830
