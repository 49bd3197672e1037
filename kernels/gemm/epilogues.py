"""The epilogue of a matrix product: the user's function of the accumulator, a conversion, and the store."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from warpsimd import Mask, Simd, View, i32
from warpsimd.experimental import per_element
from warpsimd.kernels.arrays import FLOATS, compute_dtype
from warpsimd.kernels.tensor_core_shapes import SUBTILE

Epilogue = Callable[..., Any] | None
Extras = Sequence[Any]  # An epilogue's further arguments are numbers, and views of the result's shape.
Corner = tuple[Any, ...]  # This is an index such as [batch, row:, column:], which moves a view's origin.


def multiply_add(a: Simd, b: Simd, acc: Simd) -> Simd:
    """Returns `a * b + acc` in the accumulator's dtype. Floats use a fused multiply-add."""
    a, b = a.cast(acc.dtype), b.cast(acc.dtype)
    return a.mul_add(b, acc) if np.dtype(acc.dtype) in FLOATS else a * b + acc


def apply_epilogue(epilogue: Epilogue, T: Any, acc: Simd, *extras: Any) -> Simd:
    """Calls the epilogue, if there is one, with f16 and bf16 extras as f32. Converts its result to T."""
    if epilogue is not None:
        widened = [x.cast(compute_dtype(x.dtype)) if isinstance(x, Simd) else x for x in extras]
        acc = per_element(epilogue, acc, *widened)
        if not isinstance(acc, Simd | Mask):
            raise TypeError(f"an epilogue returns a vector, not {acc.__class__.__name__}")
    return acc.cast(T)


def apply_in_bounds(
    epilogue: Epilogue, out: View, rows: Simd, columns: Simd, acc: Simd, *extras: Any
) -> Simd:
    """Applies the epilogue to flat vectors. `rows` and `columns` broadcast to their coordinates in `out`.

    An epilogue might fault or loop forever on padding, so elements that are out of bounds get a copy of
    element 0, which is in bounds if any element is.
    """
    if epilogue is None:
        return acc.cast(out.dtype)
    result = Simd[out.dtype, len(acc)].splat(0)
    if (inside := ((rows < out.shape[0]) & (columns < out.shape[1])).reshape(-1)).any():
        element_0 = np.zeros(len(acc), int)
        operands: list[Any] = [
            inside.select(x, x.swizzle(element_0)) if isinstance(x, Simd | Mask) else x
            for x in (acc, *extras)
        ]
        result = apply_epilogue(epilogue, out.dtype, *operands)
    return result


def vector_type(x: View, width: int) -> type[Simd] | type[Mask]:
    """Returns the type that loads `width` elements of the view."""
    return Mask[width] if x.dtype == np.dtype(bool) else Simd[x.dtype, width]


def from_corner(corner: Corner, out: View, extras: Extras) -> tuple[View, list[Any]]:
    """Slices the result, and those extras that are views, so that they begin at a tile's corner."""
    return out[corner], [x[corner] if isinstance(x, View) else x for x in extras]


def apply_to_tile(epilogue: Epilogue, acc: Simd, out: View, extras: Extras) -> Simd:
    """Applies the epilogue to a tile at the origin of `out`, after loading the extras' tiles."""
    # The epilogue takes flat vectors. As a matrix, a column-major extra could also cost a change of layout.
    tiles = [vector_type(x, acc.LEN).load(x, shape=acc.shape) if isinstance(x, View) else x for x in extras]
    rows, columns = (Simd[i32, size].iota() for size in acc.shape)
    return apply_in_bounds(epilogue, out, rows[:, None], columns, acc.reshape(-1), *tiles).reshape(acc.shape)


def subtiles(acc: Simd) -> list[tuple[int, int, Simd]]:
    """Splits an accumulator into squares, and returns each with its first row and column.

    An epilogue takes one at a time, since its temporaries for the whole tile would not fit in registers.
    """
    corners = product(*(range(0, size, SUBTILE) for size in acc.shape))
    return [(i, j, acc[i : i + SUBTILE, j : j + SUBTILE]) for i, j in corners]


def store_tile(acc: Simd, corner: Corner, out: View, epilogue: Epilogue, extras: Extras) -> None:
    """Applies the epilogue to a tile, and stores as much of it as is inside `out[corner]`."""
    apply_to_tile(epilogue, acc, *from_corner(corner, out, extras)).store(out[corner])
