"""Attention for few queries, which would leave most of the GPU idle, after Flash-Decoding.

Blocks take spans of the keys side by side. A second launch weighs each span's sums by its maximum, and adds
them in a fixed order.
"""

import math

import warpsimd as ws
from warpsimd import Const, Simd, View, f32
from warpsimd.kernels.arrays import Array, next_power_of_two
from warpsimd.kernels.flash.softmax import normalised, relative_weights
from warpsimd.kernels.movement import unravel

MAX_SPANS = 128
TILE_ELEMENTS, MAX_COLUMNS = 1024, 64


@ws.kernel(dependent=True)
def _merge(shape: Const[tuple[int, int]], partials: View, statistics: View, out: View, factor: float) -> None:
    """Each warp loads some columns of one row from all the spans at once, so that it waits only once."""
    spans, columns = shape
    *row, part = unravel(ws.warp_id(), [*out.shape[:-1], ws.cdiv(out.shape[-1], columns)])
    tops = Simd[f32, spans].load(statistics[0, :, *row], fill=-math.inf)
    totals = Simd[f32, spans].load(statistics[1, :, *row])
    sums = Simd[f32, shape].load(partials[:, *row, part * columns :])
    shares = relative_weights(tops, tops.reduce_max(), factor)
    result = normalised((sums * shares[:, None]).reduce_sum(axis=0), (totals * shares).reduce_sum())
    result.cast(out.dtype).store(out[*row, part * columns :])


def merge(partials: Array, statistics: Array, out: Array, factor: float) -> None:
    spans = next_power_of_two(partials.shape[0], least=4, most=MAX_SPANS)
    columns = min(TILE_ELEMENTS // spans, MAX_COLUMNS)
    warps = math.prod(out.shape[:-1]) * ws.cdiv(out.shape[-1], columns)
    _merge[warps]((spans, columns), partials, statistics, out, factor)
