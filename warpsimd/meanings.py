"""What each op computes, in NumPy.

Data has the shape (warps, width). A scalar has width 1, and a value common to all warps has one row.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from warpsimd.dtypes import F32, F64, FLOATS, HALVES, U8, U64, Data, DType, bit_width, limits, unsigned
from warpsimd.ir import WARP_SIZE


def through_f32(meaning: Callable[..., Data]) -> Callable[..., Data]:
    """f16 and bf16 are computed in f32 and rounded back."""

    def widened(*operands: Data) -> Data:
        dtype = operands[0].dtype
        if dtype not in HALVES:
            return meaning(*operands)
        result = meaning(*(operand.astype(F32) for operand in operands))
        return result.astype(dtype) if result.dtype == F32 else result

    return widened


def div_trunc(a: Data, b: Data) -> Data:
    return (a - np.fmod(a, b)) // b  # NumPy gives 0 for x // 0, and MIN for MIN // -1


def _extremum(beats: np.ufunc, merge_bits: np.ufunc) -> Callable[[Data, Data], Data]:
    def pick(a: Data, b: Data) -> Data:
        best = np.where(beats(a, b) | (b != b), a, b)
        if a.dtype in FLOATS and (ties := a == b).any():  # only the two zeros can tie and yet differ
            bits = unsigned(a.dtype)
            return np.where(ties, merge_bits(a.view(bits), b.view(bits)).view(a.dtype), best)
        return best

    return through_f32(pick)


minimum = _extremum(np.less, np.bitwise_or)
maximum = _extremum(np.greater, np.bitwise_and)


def shift_left(a: Data, count: Data) -> Data:
    return a << (count & bit_width(a.dtype) - 1)


def shift_right(a: Data, count: Data) -> Data:
    return a >> (count & bit_width(a.dtype) - 1)


def count_ones(x: Data) -> Data:
    counts: Data = np.bitwise_count(x)
    return counts.astype(x.dtype)


def leading_zeros(x: Data) -> Data:
    for step in range(bit_width(x.dtype).bit_length() - 1):
        x = x | x >> 2**step
    return count_ones(~x)


def reverse_bits(x: Data) -> Data:
    bits = np.unpackbits(x.byteswap().ravel().view(U8))
    return np.packbits(bits, bitorder="little").view(x.dtype).reshape(x.shape)


MATH_FUNCTIONS: dict[str, Callable[[Data], Data]] = {
    **{name: getattr(np, name) for name in ("exp2", "log", "log2", "log10", "sin", "cos", "tanh")},
    "erf": np.vectorize(math.erf, otypes=[F64]),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcp": np.reciprocal,
}


def math_function(x: Data, *, function: str) -> Data:
    return MATH_FUNCTIONS[function](x.astype(F64)).astype(x.dtype)


def splat(x: Data, *, width: int) -> Data:
    return np.broadcast_to(x, (len(x), width))


def iota(*, dtype: DType, width: int) -> Data:
    return np.arange(width, dtype=dtype)[None]


FOLDS: dict[str, Callable[[Data, Data], Data]] = {
    "add": np.add,
    "mul": np.multiply,
    "min": minimum,
    "max": maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def identity(fold: str, dtype: DType) -> float:
    """The value that leaves the bits of any other unchanged."""
    if dtype in FLOATS:
        return {"add": -0.0, "mul": 1.0}.get(fold, np.nan)
    low, high = limits(dtype)
    return {"mul": 1, "min": high, "max": low, "and": low | high}.get(fold, 0)


def reduce(x: Data, *, fold: str) -> Data:
    if padding := next_power_of_two(x.shape[1]) - x.shape[1]:
        x = np.hstack([x, np.full((len(x), padding), identity(fold, x.dtype), x.dtype)])
    while half := x.shape[1] // 2:
        x = FOLDS[fold](x[:, :half], x[:, half:])
    return x


def next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def swizzle(*sources: Data, indices: tuple[int, ...]) -> Data:
    warps = max(map(len, sources))
    return np.hstack([np.broadcast_to(x, (warps, x.shape[1])) for x in sources]).take(indices, axis=1)


def bitmask(mask: Data) -> Data:
    return (mask.astype(U64) << np.arange(mask.shape[1], dtype=U64)).sum(axis=1, keepdims=True)


def shuffle(x: Data, source: Data, *, group: int) -> Data:
    return np.take_along_axis(x, np.arange(WARP_SIZE) & -group | source & group - 1, axis=1)


def shuffle_xor(x: Data, *, distance: int) -> Data:
    return x.take(np.arange(WARP_SIZE) ^ distance, axis=1)


def uniform(x: Data) -> Data:
    assert ((x == x[:, :1]) | (x != x)).all(), "the lanes of a uniform value differ"
    return x[:, :1]


class Fault(Exception):
    """A `fault` op fired. Whoever ran it knows the line, and turns this into a `KernelFault`."""


def fault(enabled: Data, *details: Data, message: str) -> None:
    if enabled.any():
        failed, *spread = np.broadcast_arrays(enabled, *details)
        raise Fault(message.format(*(detail[failed][0] for detail in spread)))


@dataclass
class Memory:
    """All the elements that an array spans. Offsets count from `origin`, and can be negative."""

    elements: Data
    origin: int

    def positions(self, offsets: Data, run: int) -> Data:
        """Also checks the compiler: the GPU would crash on a stray or misaligned access."""
        positions = offsets + self.origin
        assert ((positions >= 0) & (positions <= len(self.elements) - run)).all(), "a stray access"
        if run > 1:
            first = self.elements.ctypes.data // self.elements.itemsize
            assert not ((first + positions) % run).any(), "a misaligned wide access"
        return positions


def gather(enabled: Data, memory: Memory, offset: Data, *fills: Data) -> tuple[Data, ...]:
    enabled, offset, *results = np.broadcast_arrays(enabled, offset, *fills)
    positions = memory.positions(offset[enabled], len(fills))
    results = [result.copy() for result in results]
    for step, result in enumerate(results):
        result[enabled] = memory.elements[positions + step]
    return tuple(results)


def scatter(enabled: Data, memory: Memory, offset: Data, *values: Data) -> None:
    enabled, offset, *spread = np.broadcast_arrays(enabled, offset, *values)
    positions = memory.positions(offset[enabled], len(values))
    for step, value in enumerate(spread):
        memory.elements[positions + step] = value[enabled]


def _is_dense(enabled: Data, stride: Data, count: Data, width: int) -> Any:
    return (stride == 1).all() and (count >= width).all() and enabled.all()


def load(enabled: Data, memory: Memory, offset: Data, stride: Data, count: Data, fill: Data) -> Data:
    width = fill.shape[1]
    if _is_dense(enabled, stride, count, width):
        return sliding_window_view(memory.elements, width)[memory.positions(offset[:, 0], 1)]
    element = np.arange(width)
    return gather(enabled & (element < count), memory, offset + element * stride, fill)[0]


def store(enabled: Data, memory: Memory, offset: Data, stride: Data, count: Data, value: Data) -> None:
    width = value.shape[1]
    if len(offset) >= len(value) and _is_dense(enabled, stride, count, width):
        sliding_window_view(memory.elements, width, writeable=True)[memory.positions(offset[:, 0], 1)] = value
    else:
        element = np.arange(width)
        scatter(enabled & (element < count), memory, offset + element * stride, value)
