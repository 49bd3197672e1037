"""Reads and checks the grid in `kernel[grid]`."""

import math
import operator
from typing import Any, SupportsIndex, TypeAlias

from warpsimd.ir.hardware import MAX_BLOCKS, MAX_WARPS, MAX_WARPS_PER_BLOCK

_Sizes: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...]
GridSpec: TypeAlias = SupportsIndex | tuple[_Sizes, SupportsIndex]


def parse_grid(grid: Any) -> tuple[tuple[int, ...], int | None]:
    """Returns the number of blocks along each axis, and the warps in a block.

    A grid of independent warps, `[warps]`, has None for the second, and each warp counts as a block.
    """
    try:
        if type(grid) is tuple:
            blocks, warps_per_block = grid[0], operator.index(*grid[1:])
        else:
            blocks, warps_per_block = grid, None
        blocks = tuple(map(operator.index, blocks if isinstance(blocks, tuple) else (blocks,)))
    except (TypeError, IndexError):
        raise TypeError(f"a grid is [warps] or [blocks, warps_per_block], in ints, not {grid!r}") from None
    check_grid(blocks, warps_per_block)
    return blocks, warps_per_block


def check_grid(blocks: tuple[int, ...], warps_per_block: int | None) -> None:
    if not 1 <= len(blocks) <= 3 or min(blocks) < 0:
        raise ValueError(f"a grid has 1 to 3 sizes, none of them negative, not {blocks}")
    if warps_per_block is not None:
        if not 1 <= warps_per_block <= MAX_WARPS_PER_BLOCK:
            raise ValueError(f"a block has from 1 to {MAX_WARPS_PER_BLOCK} warps, not {warps_per_block}")
        if any(map(operator.gt, blocks, MAX_BLOCKS)):
            raise ValueError(f"a grid has at most {MAX_BLOCKS} blocks, not {blocks}")
    if (total := math.prod(blocks) * (warps_per_block or 1)) > MAX_WARPS:
        raise ValueError(f"a launch has at most 2**32 warps or rows, not {total}: split it")
