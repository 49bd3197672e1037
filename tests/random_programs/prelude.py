"""The names that a random program can use."""

import numpy as np

import warpsimd as ws
from warpsimd import Mask, Simd, bf16, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from warpsimd.experimental import mma, shared

__all__ = [
    "Mask", "Simd", "bf16", "compose", "f16", "f32", "f64", "filled_tile", "i8", "i16", "i32", "i64",
    "in_segments", "leaning", "mix", "mma", "no_nan", "np", "u8", "u16", "u32", "u64", "ws",
]  # fmt: skip


def no_nan(x):
    """Replaces each NaN with a number, since backends may disagree on the sign and the payload of a NaN."""
    return x.is_nan().select(77, x)


def mix(digest, *values):
    """Hashes vectors, masks and typed scalars into a u32 or a vector of them, in which any wrong bit shows.

    A vector of another shape goes in as a weighted sum, which ties its layout to no other.
    """
    for x in values:
        if isinstance(x, Mask):
            x = x.cast(u32)
        bits = (no_nan(x) if x.dtype in (f16, bf16, f32, f64) else x).to_bits()
        word = (bits + (bits >> 32) * 40503 if bits.dtype == u64 else bits).cast(u32)
        if isinstance(word, Simd) and type(word) is not type(digest):
            word = ((word ^ word >> 15) * (type(word).iota() * 81006 + 1)).reduce_sum()
        digest = (digest ^ digest >> 15) * 2654435761 + word
    return digest


def compose(earlier, later):
    """Composes two maps `x * scale + shift`. This is associative on integers, and does not commute."""
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def in_segments(earlier, later):
    """Sums values from the last flag that is set. Its fields are a mask and a vector."""
    return earlier[0] | later[0], later[0].select(later[1], earlier[1] + later[1])


def leaning(weight):
    """Returns a function that captures a scalar, and shows any change in the order or the pairs of a fold."""
    return lambda low, high: high * weight - low


def filled_tile(dtype, rows, columns, source):
    """Returns a tile of shared memory that the block has filled with finite numbers."""
    tile = shared(dtype, (rows, columns))
    for row in ws.range(ws.warp_in_block(), rows, ws.warps_per_block()):
        (Simd[i8, columns].load(source[row]).cast(dtype) * 0.37).store(tile[row])
    ws.barrier()
    return tile
