"""Reads and checks the grid in `kernel[grid]`."""

import math
import operator
from typing import Any, SupportsIndex, TypeAlias

from warpsimd.ir.hardware import MAX_BLOCKS, MAX_WARPS, MAX_WARPS_PER_BLOCK
from warpsimd.symbolic.numbers import as_int

_Sizes: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...]
GridSpec: TypeAlias = SupportsIndex | tuple[_Sizes, SupportsIndex]


def parse_grid(grid: Any) -> tuple[Any, ...]:
    """Returns the warps in a block, and then the blocks along three axes, with None for an unused axis.

    A grid of independent warps, `[warps]`, has None for the first, and each warp counts as a block.
    """
    # The full checks take a quarter of a launch's time, so the usual grids get quick ones first.
    if type(grid) is int:
        if 0 <= grid <= MAX_WARPS:
            return None, grid, None, None
    elif type(grid) is tuple and len(grid) == 2 and type(warps := grid[1]) is int:
        x, y = grid[0] if (is_2d := type(grid[0]) is tuple and len(grid[0]) == 2) else (grid[0], 1)
        is_usual = type(x) is type(y) is int and 0 < warps <= MAX_WARPS_PER_BLOCK and 0 < y <= MAX_BLOCKS[1]
        if is_usual and 0 < x * y * warps <= MAX_BLOCKS[0]:
            return warps, x, y if is_2d else None, None
    try:
        if type(grid) is tuple:
            blocks, warps_per_block = grid[0], operator.index(*grid[1:])
        else:
            blocks, warps_per_block = grid, None
        blocks = tuple(map(as_int, blocks if isinstance(blocks, tuple) else (blocks,)))
    except (TypeError, IndexError):
        raise TypeError(f"a grid is [warps] or [blocks, warps_per_block], in ints, not {grid!r}") from None
    check_grid(blocks, warps_per_block)
    return (warps_per_block, *blocks, None, None)[:4]


def check_grid(blocks: tuple[int, ...], warps_per_block: int | None) -> None:
    if not 1 <= len(blocks) <= 3 or any(size < 0 for size in blocks):
        raise ValueError(f"a grid has 1 to 3 sizes, none of them negative, not {blocks}")
    if warps_per_block is not None:
        if not 1 <= warps_per_block <= MAX_WARPS_PER_BLOCK:
            raise ValueError(f"a block has from 1 to {MAX_WARPS_PER_BLOCK} warps, not {warps_per_block}")
        if any(map(operator.gt, blocks, MAX_BLOCKS)):
            raise ValueError(f"a grid has at most {MAX_BLOCKS} blocks, not {blocks}")
    if (total := math.prod(blocks) * (warps_per_block or 1)) > MAX_WARPS:
        raise ValueError(f"a launch has at most 2**32 warps or rows, not {total}: split it")
