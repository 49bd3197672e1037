"""A warp's place in its launch, and that of a row or an element in its call.

Under `kernel[warps]`, each warp counts as a block of its own.
"""

import math
from typing import TYPE_CHECKING, Any

from warpsimd.errors import CompileError
from warpsimd.ir.hardware import MAX_WARPS
from warpsimd.ir.nodes import Grid, Value
from warpsimd.language.operands import is_plain_int, wrap
from warpsimd.language.scalars import i64
from warpsimd.language.tracing import current
from warpsimd.language.untyped import untyped

if TYPE_CHECKING:
    from warpsimd.language.simd import Simd


def current_grid() -> Grid:
    context = current()
    if not (context and context.grid):
        raise CompileError("warps and blocks have ids only inside a launched ws.kernel")
    return context.grid


def _along(axis: int, values: tuple[Value, ...], default: int) -> Any:
    if not is_plain_int(axis) or not 0 <= axis < 3:
        raise CompileError(f"a grid's axis is 0, 1 or 2, not {axis!r}")
    return untyped(wrap(values[axis]) if axis < len(values) else i64(default))


def block_id(axis: int = 0) -> int:
    """Returns the index of this warp's thread block along axis 0, 1 or 2 of the grid, as `blockIdx` does.

    It is 0 along an axis that the launch does not have. Under `kernel[warps]`, each warp counts as a block.
    """
    return _along(axis, current_grid().block_id, 0)


def num_blocks(axis: int = 0) -> int:
    """Returns the number of thread blocks along axis 0, 1 or 2 of the grid, as `gridDim` does.

    It is 1 along an axis that the launch does not have. Under `kernel[warps]`, each warp counts as a block.
    """
    return _along(axis, current_grid().num_blocks, 1)


def warp_in_block() -> int:
    """Returns this warp's index within its thread block. Under `kernel[warps]` it is 0."""
    return untyped(wrap(current_grid().warp_in_block))


def warps_per_block() -> int:
    """Returns the number of warps in a thread block, or 1 under `kernel[warps]`. It is always a constant."""
    return current_grid().warps_per_block or 1


def _clamped(total: Any, most: int = MAX_WARPS) -> Any:
    # No launch is larger, so this changes no value. It proves that an offset made from an id is not negative.
    return untyped(total.simd_max(0).simd_min(most))


def warp_id() -> int:
    """Returns this warp's index in the whole launch, from 0 to `num_warps() - 1`.

    It counts the warps of a block first, and then the blocks along axes 0, 1 and 2.
    """
    grid, block = current_grid(), i64(0)
    for index, count in reversed([*zip(grid.block_id, grid.num_blocks, strict=True)]):
        block = block * wrap(count) + wrap(index)
    return _clamped(block * warps_per_block() + wrap(grid.warp_in_block), MAX_WARPS - 1)


def num_warps() -> int:
    """Returns the number of warps in the whole launch. It is a run-time value, as the ids are."""
    return _clamped(math.prod(map(wrap, current_grid().num_blocks), start=i64(warps_per_block())))


def element_id() -> "Simd[i64]":
    """Returns each element's row-major position in the result of the call of a `ws.elementwise` function.

    It is an i64, and does not depend on any array's strides. It is an error anywhere else, even in an
    elementwise function that a kernel or a `jit` function calls.
    """
    if not ((context := current()) and context.position and context.position.type.width):
        raise CompileError(
            "element_id() works only in a ws.elementwise function that is called from Python: in ws.jit use "
            "row_id() and iota(), in a ws.kernel use warp_id(), and pass the result to what you call"
        )
    positions: Simd[i64] = wrap(context.position)
    return positions


def row_id() -> int:
    """Returns the row-major position of this row among all those of the call of a `ws.jit` function.

    It is an error anywhere else, even in a `jit` function that a kernel or an elementwise function calls.
    """
    if not ((context := current()) and context.position and not context.position.type.width):
        raise CompileError(
            "row_id() works only in a ws.jit function that is called from Python: in ws.elementwise use "
            "element_id(), in a ws.kernel use warp_id(), and pass the result to what you call"
        )
    return untyped(wrap(context.position))
