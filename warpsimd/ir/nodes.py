"""The values of the IR and their types. `function.py` has the ops that make and use them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np

from warpsimd.errors import CompileError, Where
from warpsimd.ir.dtypes import BOOL, FLOATS, I64, NAMES, U8, Data, DType, limits
from warpsimd.ir.hardware import MAX_BLOCKS, MAX_SHARED_BYTES, MAX_WARPS, PANEL_BYTES, WIDEST_ACCESS

# These are the memory orders with which an atomic acquires, and those with which it releases.
ACQUIRING, RELEASING = ("acquire", "acq_rel", "seq_cst"), ("release", "acq_rel", "seq_cst")


class Type(NamedTuple):
    """The type of a vector, of a buffer in memory or, with no width, of a scalar that a whole warp shares.

    A vector with `columns` has two axes. Its `width` counts all its elements, which are in row-major order.
    """

    dtype: DType
    width: int | None = None
    is_buffer: bool = False
    columns: int | None = None

    @classmethod
    def of(cls, dtype: DType, shape: Sequence[int]) -> Type:
        """Returns the type of a scalar, a vector or a matrix, for a shape with 0, 1 or 2 sizes."""
        return cls(dtype, math.prod(shape) if shape else None, columns=shape[1] if len(shape) == 2 else None)

    @property
    def shape(self) -> tuple[int, ...]:
        if self.width and self.columns:
            return self.width // self.columns, self.columns
        return (self.width,) if self.width else ()

    def with_dtype(self, dtype: DType) -> Type:
        return Type(dtype, self.width, columns=self.columns)

    def __str__(self) -> str:
        name = NAMES[self.dtype]
        if self.is_buffer:
            return f"Buffer[{name}]"
        if self.width is None:
            return name
        size = self.shape if self.columns else self.width
        return f"Mask[{size}]" if self.dtype == BOOL else f"Simd[{name}, {size}]"


class Bounds(NamedTuple):
    """The range, with both ends included, of every element of an integer or a bool. A float's is a dummy."""

    low: int
    high: int
    multiple: int = (
        1  # This power of two divides every element. For a buffer it is the alignment in elements.
    )

    @classmethod
    def of_type(cls, dtype: DType) -> Bounds:
        return cls(-1, 1) if dtype in FLOATS else cls(*limits(dtype))

    def fit(self, dtype: DType) -> bool:
        """Returns whether `dtype` can hold every number in the range."""
        return limits(dtype)[0] <= self.low and self.high <= limits(dtype)[1]


def power_of_two_dividing(number: int) -> int:
    """Returns the largest power of two that divides `number`, or 2**64 for 0."""
    return number & -number or 2**64


class Value:
    """A parameter or an op's result. Values are compared by identity."""

    _affine: tuple[Value, int, int] | None = None
    is_marked = False  # It counts as a run-time value on every backend: see `language.origins`.

    def __init__(self, type: Type, name: str = "", bounds: Bounds | None = None) -> None:
        self.type = type
        self.name = name
        self.bounds = bounds or Bounds.of_type(type.dtype)

    def is_always(self, number: int) -> bool:
        """Returns whether the bounds prove that every element equals `number`. For floats they never do."""
        return self.type.dtype not in FLOATS and self.bounds.low == self.bounds.high == number

    @property
    def affine(self) -> tuple[Value, int, int]:
        """For an integer, (base, factor, term) such that it is `base * factor + term`, unless that wraps."""
        return self._affine or (self, 1, 0)

    @property
    def is_bounded(self) -> bool:
        """Whether the bounds are tighter than the type's, which proves that computing it did not wrap."""
        return self.bounds[:2] != Bounds.of_type(self.type.dtype)[:2]

    @property
    def alignment(self) -> int:
        """For a buffer, the alignment of its first element in bytes."""
        return self.bounds.multiple * self.type.dtype.itemsize


class Shared(Value):
    """A buffer in shared memory, of which each thread block has its own copy. It is in scope everywhere.

    For a swizzled buffer, `swizzled_row` is the number of bytes in a row. Offsets into it are those of a
    plain array until lowering rewrites them.

    Spreading a row over warps makes two more kinds. With the `scope` "cluster", a store goes to the copy of
    every block in the cluster. With "lane", each lane has a copy, in local memory instead.
    """

    channel: int | None = None  # In a cluster, this says which of two mbarriers counts the bytes that arrive.

    def __init__(
        self,
        dtype: DType,
        shape: Sequence[int],
        where: Where,
        alignment: int = WIDEST_ACCESS,
        swizzled_row: int | None = None,
        scope: Literal["lane", "block", "cluster"] = "block",
    ) -> None:
        super().__init__(Type(dtype, is_buffer=True), "", Bounds(0, 2**64, WIDEST_ACCESS // dtype.itemsize))
        # The swizzle repeats every eight rows, so such a buffer holds whole repeats, and starts on one.
        self.boundary = 8 * PANEL_BYTES if swizzled_row else alignment  # Its address is a multiple of this.
        unit = 8 * swizzled_row if swizzled_row else alignment
        self.size = -(-math.prod(shape) * dtype.itemsize // unit) * unit  # in bytes, rounded up to units
        self.shape, self.swizzled_row = tuple(shape), swizzled_row
        self.where, self.scope = where, scope


def is_private(value: Value) -> bool:
    """Returns whether a value is a buffer of which each lane has its own copy."""
    return isinstance(value, Shared) and value.scope == "lane"


def require_shared_fits(buffers: Sequence[Shared], limit: int = MAX_SHARED_BYTES) -> None:
    """Raises a CompileError at the first buffer with which the total size passes the limit."""
    buffers = [x for x in buffers if not is_private(x)]
    for buffer, total in zip(buffers, accumulate(buffer.size for buffer in buffers), strict=True):
        if total > limit:
            message = f"with this, a block needs {total:,} bytes of shared memory, but the limit is {limit:,}"
            raise CompileError(message, buffer.where)


class Label:
    """Identifies a `block`, so that an `exit` can say which one it leaves."""


def canonical(data: Data) -> Data:
    """Returns `data` with each bool as the byte 0 or 1, as ops need. In memory, any byte but 0 is true."""
    return data.view(U8) != 0 if data.dtype == BOOL else data


def _unmasked(x: Data) -> Data:
    """Returns a plain NumPy array, since a subclass would bring its own arithmetic into the ops."""
    if type(x) is np.ndarray:
        return x
    if isinstance(x, np.ma.MaskedArray):
        raise CompileError("this is a masked array: use its filled() values, or its data and its mask")
    return np.asarray(x)


class Constant(Value):
    """A value that is known while tracing. `data` has the shape (1, width), or is a buffer's `Memory`."""

    name = ""

    def __init__(self, type: Type, data: Any) -> None:
        self.type = type
        self.data = data

    @classmethod
    def scalar(cls, number: Any, dtype: DType = I64) -> Constant:
        if isinstance(number, np.ndarray):
            number = canonical(_unmasked(number))
        return cls(Type(dtype), np.array(number, dtype, ndmin=2))

    @classmethod
    def vector(cls, elements: Data) -> Constant:
        """`elements` has one axis or two."""
        return cls(Type.of(elements.dtype, elements.shape), canonical(_unmasked(elements)).reshape(1, -1))

    @cached_property
    def bounds(self) -> Bounds:  # type: ignore[override]
        if self.type.dtype in FLOATS:
            return Bounds.of_type(self.type.dtype)
        bits = int(np.bitwise_or.reduce(self.data, axis=None))
        return Bounds(int(self.data.min()), int(self.data.max()), power_of_two_dividing(bits))

    @cached_property
    def is_splat(self) -> bool:
        """Whether all its elements have the same bits."""
        return bool(self.data.tobytes() == self.data[0, 0].tobytes() * self.data.size)

    @property
    def element(self) -> Constant:
        """The scalar that a splat repeats."""
        return Constant.scalar(self.data[0, 0], self.type.dtype)


ALWAYS = Constant.scalar(True, BOOL)


class Grid(NamedTuple):
    """The values that tell a warp where it is in its launch."""

    block_id: tuple[Value, ...]
    num_blocks: tuple[Value, ...]
    warp_in_block: Value
    warps_per_block: int | None  # With None the warps are independent, and each counts as a block of its own.

    @classmethod
    def unknown(cls, rank: int, warps_per_block: int | None) -> Grid:
        """Returns a grid with `rank` axes, of which only the hardware's limits are known."""
        most = MAX_BLOCKS[:rank] if warps_per_block else (MAX_WARPS,)
        return cls(
            tuple(Value(Type(I64), "block_id", Bounds(0, count - 1)) for count in most),
            tuple(Value(Type(I64), "num_blocks", Bounds(1, count)) for count in most),
            Value(Type(I64), "warp_in_block", Bounds(0, (warps_per_block or 1) - 1)),
            warps_per_block,
        )

    @property
    def values(self) -> tuple[Value, ...]:
        return (*self.block_id, *self.num_blocks, self.warp_in_block)
