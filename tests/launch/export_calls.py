"""Functions to save as CUDA files, and calls of them that can be made from Python or from C."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

import warpsimd as ws
from tests.language.test_first_functions import bias_relu, saxpy
from tests.support import ordinary, placed
from warpsimd import Const, Simd, f32
from warpsimd.experimental import Accumulator, copy_async, mbarrier, shared, wgmma, wgmma_wait

SUCCESS, INVALID_VALUE, STREAM = 0, 1, 0x5000
RNG = np.random.default_rng(0)


def array(*shape, dtype=np.float32, offset=0):
    return placed(ordinary(RNG, np.dtype(dtype), shape), offset)


def imagined(x, shape, strides=None):
    """An array too large to have. Nothing may read it."""
    return as_strided(x, shape, [stride * x.itemsize for stride in strides] if strides else x.strides)


@ws.jit
def scaled_softmax(x, scale: f32):
    e = (x * scale - x.reduce_max()).exp()
    return e / e.reduce_sum(), e.reduce_max()


@ws.elementwise(dependent=True)
def affine(x, factor, term):
    return x * factor + term


@ws.elementwise
def numbered_lookup(i, table: ws.View):
    return table[i % table.shape[0], -1] + ws.element_id().cast(i.dtype)


@ws.jit
def flip(m: Simd[f32, (4, 12)], bias: Simd[f32, (4, 12)]):
    return (m + bias).T


@ws.kernel
def größe(double, stream, größe, x, x_, unused, step: Const, *warps):
    M_PI = Simd[f32, 256].load(x) * größe + Simd[f32, 256].from_array(np.arange(256) ** 2 % 7)  # */ ??/
    M_PI.store(x_[ws.block_id(1) * ws.num_blocks() + ws.block_id(), ws.warp_in_block()])
    if stream:
        print('%s "größe" {name}\n#line', double * step, warps[0][()])


@ws.kernel
def through_tiles(x, y, x_copy, y_copy):
    swizzled, plain, full = shared(x.dtype, (128, 256), swizzle=128), shared(y.dtype, (8, 32)), mbarrier(1)
    corner = np.s_[ws.block_id(2), ws.block_id(1) * 128 :, ws.block_id(0) * 256 :]
    copy_async(swizzled, x[corner], full)
    copy_async(plain, y.T, full)
    full.arrive()
    full.wait(0)
    copy_async(x_copy[corner], swizzled)
    if ws.warp_id() == 0:
        copy_async(y_copy, plain)


@ws.kernel
def product(a, b, out):
    a_tile, b_tile = shared(a.dtype, (64, 64), swizzle=128), shared(a.dtype, (64, 64), swizzle=128)
    top, shape = ws.warp_in_block() * 16, (16, 64)
    for source, tile in (a, a_tile), (b, b_tile):
        Simd[a.dtype, 1024].load(source[top:], shape=shape).store(tile[top:], shape=shape)
    ws.barrier()
    sums = wgmma_wait(wgmma(a_tile, b_tile, Accumulator(Simd[f32, 1024].splat(0))))
    sums.store(out[top:], shape=shape)


class Call(NamedTuple):
    function: Any
    grid: Any  # None for jit and elementwise
    arguments: list
    outs: tuple = ()

    def apply(self, method):
        if self.grid is None:
            return getattr(self.function, method)(*self.arguments, out=self.outs)
        return getattr(self.function[self.grid], method)(*self.arguments)

    def in_c(self, stream=STREAM, address=lambda x: x.ctypes.data):
        """By the manual's rule, with no look at the saved file."""
        blocks = self.grid[0] if isinstance(self.grid, tuple) else () if self.grid is None else self.grid
        values = [ctypes.c_void_p(stream), *map(ctypes.c_int64, np.ravel(blocks).tolist())]
        for x in *self.arguments, *self.outs:
            if isinstance(x, float | np.generic):
                values.append(np.ctypeslib.as_ctypes_type(np.asarray(x).dtype)(x))
            elif isinstance(x, np.ndarray):
                values.append(ctypes.c_void_p(address(x)))
                values += map(ctypes.c_int64, [*x.shape, *(stride // x.itemsize for stride in x.strides)])
        return values


def axpy(n=1000, warps=None, **given):
    arrays = {name: given.get(name, array(n)) for name in ("x", "y", "out")}
    return Call(saxpy, ws.cdiv(n, 256) if warps is None else warps, [1.7, *arrays.values()])


def axpy_in_place(n=1000):
    return axpy(n, y=(y := array(n, offset=1)), out=y)


def columns(n=1000, pick=lambda table: (table[:, 0], table[:, 1], table[:, 2])):
    return Call(saxpy, ws.cdiv(n, 256), [1.7, *pick(array(n, 5))])


def rows(*shape, width=20, **given):
    x, scale, out, peak = array(*shape, width), array(*shape), array(*shape, width), array(*shape)
    x, scale, out, peak = (dict(x=x, scale=scale, out=out, peak=peak) | given).values()
    return Call(scaled_softmax, None, [x, scale], (out, peak))


def biased(*shape, **given):
    x, bias, out = (dict(x=array(*shape), bias=array(shape[-1]), out=array(*shape)) | given).values()
    return Call(bias_relu, None, [x, bias], (out,))


def transposed(m, n, shift=0):
    """In place, with an axis of size 1, a broadcast axis and a scalar."""
    memory = array(m * n + shift)
    x, out = (memory[start:][: m * n].reshape(n, 1, m).T for start in (0, shift))
    return Call(affine, None, [x, array(m, 1, 1), np.float32(0.3)], (out,))


def permuted(*shape, **given):
    """The first array is contiguous along its first axis, and the second is the same for each index there."""
    x, factor = array(*shape[::-1]).T, imagined(array(shape[-1]), shape, [0, 0, 1])
    x, factor, term, out = (
        dict(x=x, factor=factor, term=array(shape[0], 1, 1), out=array(*shape)) | given
    ).values()
    return Call(affine, None, [x, factor, term], (out,))


def looked_up(m, n, length, table=None):
    """In place, with the indices in column-major order."""
    i = array(n, m, dtype=np.int32).T
    table = array(length, 4, dtype=np.int32) if table is None else table(i)
    return Call(numbered_lookup, None, [i, table], (i,))


def matrices(*batch, **given):
    m, bias, out = array(*batch, 4, 12), imagined(array(12), [4, 12], [0, 1]), array(*batch, 12, 4)
    m, bias, out = (dict(m=m, bias=bias, out=out) | given).values()
    return Call(flip, None, [m, bias], (out,))


def tiles(m, n, x=None):
    ordinary_x, x_copy = (array(2, m, n + 8, dtype=np.float16)[..., :n] for _ in "12")
    arrays = [ordinary_x if x is None else x, array(7, 28).T, x_copy, array(8, 32)]
    return Call(through_tiles, ((ws.cdiv(n, 256), ws.cdiv(m, 128), 2), 1), arrays)


def odd_names(blocks=(3, 2)):
    scalars, arrays = [np.int8(-3), np.False_, np.float32(1.1)], [array(256), array(6, 2, 256)]
    return Call(größe, (blocks, 2), [*scalars, *arrays, array(3, dtype=ws.bf16), 2, array()])


def tensor_cores():
    a, b = (placed(RNG.integers(-4, 5, (64, 64)).astype(np.float16)) for _ in "ab")
    return Call(product, (1, 4), [a, b, array(64, 64)])
