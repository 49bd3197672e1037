"""`ws.show`, which prints a vector with the numbers of its lanes."""

import numpy as np

from warpsimd.ir.dtypes import BOOL, Data
from warpsimd.language.operands import is_run_time
from warpsimd.language.printing import print_at_run_time
from warpsimd.language.simd import Mask
from warpsimd.language.tracing import current
from warpsimd.language.vectors import Vector

CELLS_IN_A_ROW, FLAGS_IN_A_CELL = 8, 8


def _cells(elements: Data, width: int) -> list[str]:
    """Formats a line of elements. A cell is one number, padded to `width`, or several flags of a mask."""
    if elements.dtype != BOOL:
        return [str(x).rjust(width) for x in elements]
    flags = "".join(".1"[flag] for flag in elements.tolist())
    return [flags[i : i + FLAGS_IN_A_CELL] for i in range(0, len(flags), FLAGS_IN_A_CELL)]


def _in_rows(vector: Vector) -> str:
    """Formats a vector as a title and rows of cells, each after the number of its row or its first lane."""
    elements, is_mask = np.asarray(vector), isinstance(vector, Mask)
    title = f"{vector._type}, {elements.sum()} true" if is_mask else str(vector._type)
    if elements.ndim == 2:
        rows = dict(enumerate(elements))
    else:
        step = CELLS_IN_A_ROW * (FLAGS_IN_A_CELL if is_mask else 1)
        rows = {lane: elements[lane : lane + step] for lane in range(0, len(elements), step)}
    width, digits = max(len(str(x)) for x in elements.flat), max(len(str(max(rows))), 4)
    return "\n".join([title, *(f"{i:{digits}} | {' '.join(_cells(row, width))}" for i, row in rows.items())])


def show(value: object) -> None:
    """Prints a vector or a mask in rows, each of which starts with the number of its first lane.

    With two axes they are the value's own rows, with their numbers. A mask is shown as `1` for true and `.`
    for false. The rows need the elements to be known, as they are on the "python" backend and outside
    kernels. In a traced function, and for any other value, this is `print`.
    """
    if is_run_time(value) or ((context := current()) and context.builder):
        print_at_run_time(value)
    else:
        print(_in_rows(value) if isinstance(value, Vector) else value)
