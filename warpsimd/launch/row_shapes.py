"""Decides which axes of an array make up the row that a `jit` function gets, and checks them."""

import math

from warpsimd.ir.dtypes import NAMES
from warpsimd.ir.hardware import MAX_ROW, MAX_WIDTH
from warpsimd.launch.annotations import Declared
from warpsimd.launch.decorated import Decorated
from warpsimd.runtime.arrays import Array
from warpsimd.symbolic.numbers import pinned


def row_shape(
    mapped: Decorated, array: Array, annotation: Declared, is_elementwise: bool, is_vector: bool
) -> tuple[int, ...]:
    """The shape that each call of the function gets of an array: none, one or two of its last sizes.

    If the array stands for a vector that the caller passed, the function gets all of it.
    """
    declared, name, shape = annotation.type, array.name, array.shape
    if declared and declared.dtype != array.dtype:
        raise TypeError(f"`{name}` takes {declared}, but it holds {NAMES[array.dtype]}: convert it first")
    if is_elementwise or annotation.is_scalar:
        return ()
    row = pinned(shape if is_vector else shape[-annotation.rank :])
    if declared and row != declared.shape:
        name = f"{mapped._where}: `{name}`"
        if is_vector:
            raise ValueError(f"{name} takes {declared}, but it is a vector of shape {shape}")
        if declared.columns:
            raise ValueError(f"{name} takes {declared} from its last two axes, but it has shape {shape}")
        raise ValueError(f"{name} takes rows of {declared}, but it has shape {shape}")
    if annotation.is_matrix and len(row) < 2:
        raise ValueError(f"{mapped._where}: `{name}` takes a vector with two axes, but it has shape {shape}")
    kind, most = ("2-D row", MAX_WIDTH) if len(row) == 2 else ("row", MAX_ROW)
    if not 1 <= math.prod(row) <= most:
        raise ValueError(
            f"{mapped._where}: a {kind} of {mapped._name}() has from 1 to {most} elements, but `{name}` has "
            f"shape {shape}: use ws.elementwise if each element is treated alone, or else a ws.kernel that "
            "loops over the row"
        )
    return row
