"""Bad input to swizzles, folds, indexed accesses, views, blocks and atomics."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import placed, raises_at
from warpsimd import Mask, Simd, f32, i32

V, LANES = Simd[f32, 8], Simd[i32, 8].iota()


def add(a, b):
    return a + b


IN_A_FUNCTION = [
    ("has no lane -9", lambda x: x.replace(-9, 0)),
    ("integer scalar, not f64", lambda x: x[1.0]),
    (r"integer scalar, not Simd\[i32, 8\]", lambda x: x[LANES]),
    ("cannot be i32", lambda x: x.replace(0, i32(1))),
    ("immutable", lambda x: x.__setitem__(0, 1)),
    ("a bound must be a constant int", lambda x: x[(x > 0).count() :]),
    ("elements, not 0", lambda x: x[5:2]),
    ("step cannot be zero", lambda x: x[::0]),
    ("takes a vector of integers", lambda x: x.swizzle_dyn(x)),
    ("constant indices go to swizzle", lambda x: x.swizzle_dyn([0, 1])),
    ("distance of 0 or more", lambda x: x.shuffle_xor(-1)),
    ("a swizzle takes vectors", lambda x: x.interleave(1)),
    ("do not make a whole number of f64", lambda x: x[:3].bitcast(ws.f64)),
    ("not an element type", lambda x: x.bitcast(bool)),
    ("elements, not 32768", lambda x: x.resize(8192, 0).bitcast(ws.u8)),
    ("holds 64 elements", lambda x: x.resize(65, 0).match_any()),
    ("from_bitmask takes a u64", lambda x: Mask[8].from_bitmask(x.cast(ws.u64))),
    (r"take a Mask\[8\]", lambda x: x.compress(x)),
    (r"take a Mask\[8\]", lambda x: x.expand(Mask[4].splat(True))),
    ("different types", lambda x: x.compress(x > 0, fill=i32(0))),
    ("must divide the 8 elements of the vector, but it is 3", lambda x: x.reduce_sum(group=3)),
    ("but it is 0", lambda x: x.scan_sum(group=0)),
    ("but it is -2", lambda x: (x > 0).any(group=-2)),
    ("but it is 16", lambda x: ws.sort(x, group=16)),
    ("group= must be a constant int", lambda x: x.reduce_argmax(group=(x > 0).count())),
    ("cannot be combined", lambda x: x.reduce_max(group=2, block=True)),
    ("block=True needs a block", lambda x: x.reduce_sum(block=True)),
    ("block=True needs a block", lambda x: x.reduce_argmin(block=True)),
    ("block=True needs a block", lambda x: x.scan_min(block=True)),
    ("takes a vector, or a tuple", lambda x: ws.reduce(add, x[0], 0)),
    ("of one shape", lambda x: ws.scan(add, (x, x[:4]), (0, 0))),
    ("a tuple of 2 scalars", lambda x: ws.reduce(add, (x, x), 0)),
    ("cannot be Simd", lambda x: ws.reduce(add, x, x)),
    ("a float does not adapt", lambda x: ws.scan(add, LANES, 0.5)),
    ("must return what it is given", lambda x: ws.reduce(Simd.simd_lt, x, 0)),
    ("must return what it is given", lambda x: ws.scan(add, (x, x), (0, 0))),
    ("takes a function first", lambda x: ws.reduce(x, add, 0)),
    ("takes a function first", lambda x: ws.scan("add", x, 0)),
    ("sort takes a vector of numbers", lambda x: ws.sort(x > 0)),
    ("sort takes a vector of numbers", lambda x: ws.sort([3, 1])),
    ("of the same shape", lambda x: ws.sort(x, x[:4])),
]

IN_A_KERNEL = [
    ("has 2 axes here, but this gives 1 indices", lambda x: V.gather(x, LANES)),
    ("indices are integers", lambda x: V.gather(x[0], V.iota())),
    ("indices are integers", lambda x: V.iota().scatter(x[0], LANES > 0)),
    ("integer scalar, not list", lambda x: V.gather(x[0], [0] * 8)),
    ("different widths", lambda x: V.gather(x[0], LANES[:4])),
    ("different widths", lambda x: V.iota().scatter(x[0], LANES, Mask[4].splat(True))),
    ("`x` holds f32, not i32", lambda x: LANES.scatter(x[0], LANES)),
    ("the fill of a load", lambda x: V.gather(x[0], LANES, fill=LANES)),
    ("a run has from 1 to 64 elements, not 0", lambda x: V.gather(x[0], LANES, run=0)),
    ("a run must be a constant int", lambda x: V.gather(x[0], LANES, run=x.shape[0])),
    ("takes a sequence of vectors", lambda x: ws.scatter_run(V.iota(), x[0], LANES)),
    ("takes a sequence of vectors", lambda x: ws.scatter_run([], x[0], LANES)),
    ("takes a sequence of vectors", lambda x: ws.scatter_run(x[0], LANES, [V.iota()])),
    ("different widths", lambda x: ws.scatter_run([V.iota(), V.iota()[:4]], x[0, ::2], 0)),
    ("does not have the 8 elements", lambda x: V.load(x, shape=(3, 3))),
    ("does not have the 8 elements", lambda x: V.load(x, shape=(-2, -4))),
    (r"shape is \(rows, columns\)", lambda x: V.load(x, shape=8)),
    ("a tile's size must be a constant", lambda x: V.load(x, shape=x.shape)),
    ("a tile takes a 2-D view", lambda x: V.iota().store(x[0], shape=(2, 4))),
    ("at most one of them is -1", lambda x: x.reshape(-1, -1)),
    ("at least one size", lambda x: x.reshape()),
    ("integer scalar, not f64", lambda x: x.reshape(2.0, 8)),
    ("not an element type", lambda x: x.view(bool)),
    ("its array is not aligned to 8 bytes", lambda x: x.view(ws.f64)),
    ("it has no axes", lambda x: ws.shared(f32, ()).view(ws.u8)),
    ("a shared size must be a constant", lambda x: ws.shared(f32, x.shape)),
    ("at least 1", lambda x: ws.shared(f32, (4, 0))),
    ("but the limit is 232,448", lambda x: ws.shared(f32, 10**12)),
    ("not an element type", lambda x: ws.shared(4, f32)),
    ("atomic_and takes integers of 32 or 64 bits", lambda x: ws.atomic_and(x[0], 0, 1)),
    ("atomic_add takes numbers of 32 or 64 bits", lambda x: ws.atomic_add(x[0].view(ws.f16), 0, 1)),
    ("`x` holds f32, not i32", lambda x: ws.atomic_add(x[0], LANES, LANES)),
    ("`x` holds f32, not i32", lambda x: ws.atomic_cas(x[0], 0, i32(0), 1)),
    ("different widths", lambda x: ws.atomic_max(x[0], LANES[:4], V.iota())),
    ("an index for each of the 2 axes", lambda x: ws.atomic_add(x, 0, 1)),
    ("expected a view", lambda x: ws.atomic_add(x[0, 0], 0, 1)),
    ("order of atomic_load is one of .* not 'release'", lambda x: ws.atomic_load(x[0], 0, order="release")),
    ("order of atomic_store", lambda x: ws.atomic_store(x[0], 0, 1, order="acquire")),
    ("order of atomic_add", lambda x: ws.atomic_add(x[0], 0, 1, order="strict")),
]


@pytest.mark.parametrize(("match", "mistake"), IN_A_FUNCTION, ids=[match for match, _ in IN_A_FUNCTION])
def test_mistakes_in_a_function_name_their_line(cpu_backend, match, mistake):
    with raises_at(ws.CompileError, match, "lambda x:"):
        ws.jit(mistake)(np.ones((2, 8), np.float32))


@pytest.mark.parametrize(("match", "mistake"), IN_A_KERNEL, ids=[match for match, _ in IN_A_KERNEL])
def test_mistakes_in_a_kernel_name_their_line(cpu_backend, match, mistake):
    with raises_at(ws.CompileError, match, "lambda x:"):
        ws.kernel(mistake)[1, 1](placed(np.ones((2, 8), np.float32), 1))


@pytest.mark.parametrize(
    "mistake", [lambda: ws.shared(f32, 4), lambda: ws.barrier(), lambda: (LANES > 0).count(block=True)]
)
def test_independent_warps_have_no_block(cpu_backend, mistake):
    with raises_at(ws.CompileError, r"needs a block.*kernel\[blocks, warps_per_block\]", "lambda:"):
        ws.kernel(mistake)[4]()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.scan_sum(),
        lambda x: x.reduce_argmax(),
        lambda x: (x > 0).any(group=2),
        lambda x: x.compress(x > 0),
        lambda x: x.bitcast(ws.u8),
        lambda x: x.match_any(),
        lambda x: ws.sort(x),
        lambda x: ws.reduce(add, x, 0),
    ],
)
def test_elementwise_refuses_them(cpu_backend, mistake):
    with raises_at(ws.CompileError, "sees each element alone", "lambda x:"):
        ws.elementwise(mistake)(np.ones(8, np.float32))
