"""`ws.show`: a vector with the numbers of its lanes."""

from typing import Any

import numpy as np

from warpsimd.operands import is_run_time
from warpsimd.printing import print_at_run_time
from warpsimd.simd import Mask, Vector
from warpsimd.tracing import current

NUMBERS_IN_A_ROW, FLAGS_IN_A_ROW = 8, 64


def _by_lane(vector: Vector) -> str:
    elements = np.asarray(vector)
    if isinstance(vector, Mask):
        flags = "".join(".1"[flag] for flag in elements.tolist())
        cells, in_a_row = [flags[i : i + 8] for i in range(0, len(flags), 8)], FLAGS_IN_A_ROW
        title, per_row = f"{vector._type}, {elements.sum()} true", FLAGS_IN_A_ROW // 8
    else:
        texts, title = list(map(str, elements)), str(vector._type)
        cells = [x.rjust(max(map(len, texts))) for x in texts]
        in_a_row = NUMBERS_IN_A_ROW
        per_row = NUMBERS_IN_A_ROW
    rows = (" ".join(cells[i : i + per_row]) for i in range(0, len(cells), per_row))
    return "\n".join([title, *(f"{i * in_a_row:4} | {row}" for i, row in enumerate(rows))])


def show(value: Any) -> None:
    """Prints a vector or a mask in rows, each with its first lane's number. Otherwise it is `print`."""
    if is_run_time(value) or ((context := current()) and context.builder):
        print_at_run_time(value)
    else:
        print(_by_lane(value) if isinstance(value, Vector) else value)
