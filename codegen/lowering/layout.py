"""Which lane and register hold each element of a vector. No result depends on this, only speed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from warpsimd.ir.dtypes import Data
from warpsimd.ir.hardware import MMA_DEPTH, MMA_ROWS
from warpsimd.ir.semantics.values import next_power_of_two

Point = tuple[int, int]  # a row and a column
COPIES = (0, 0)  # the step of a lane bit that selects no element, so that both lanes hold the same
IDLE = -1  # in a table of elements, a lane that holds none
FEWEST_LANES_ACROSS = 8  # With fewer on a long row, an access would waste much of each sector.


@dataclass(frozen=True)
class Layout:
    """Treats a vector as a row-major matrix, and gives each bit of a row or a column to registers or lanes.

    A lane's element in a register is that register's start, plus the step of each bit that is set in the
    lane's number. The lane is idle if that is outside the matrix. `shape` need not be the shape of the value,
    only as large, so a reshape never moves data.
    """

    shape: Point
    starts: tuple[Point, ...]
    steps: tuple[Point, ...]  # Each is `COPIES`, or a power of two along one axis.

    @staticmethod
    @lru_cache(maxsize=1024)
    def blocked(width: int, lanes: int, run: int = 1) -> Layout:
        """Each lane in turn takes `run` consecutive elements. Further such strips go in further registers."""
        return Layout._in_tiles((1, width), lanes, lanes, run)

    @staticmethod
    def tiled(shape: Point, lanes: int, run: int = 1) -> Layout:
        """Like `blocked`, but each row is padded, so that the elements of a column share their lanes."""
        rows, columns = shape
        if rows == 1 or columns.bit_count() == 1:
            return Layout.blocked(rows * columns, lanes, run)
        run = min(run, columns & -columns)
        runs = columns // run
        across = min(next_power_of_two(runs), lanes)
        if (exact := min(runs & -runs, lanes)) >= FEWEST_LANES_ACROSS and rows % (lanes // exact) == 0:
            across = exact
        return Layout._in_tiles(shape, lanes, across, run)

    @staticmethod
    def _in_tiles(shape: Point, lanes: int, across: int, run: int) -> Layout:
        corners = product(range(0, shape[0], lanes // across), range(0, shape[1], across * run))
        starts = tuple((row, column + step) for row, column in corners for step in range(run))
        bits = [2**bit for bit in range(lanes.bit_length() - 1)]
        return Layout(shape, starts, tuple((0, x * run) if x < across else (x // across, 0) for x in bits))

    @staticmethod
    def in_columns(shape: Point, lanes: int, run: int) -> Layout:
        """Each lane takes `run` consecutive elements of a column. All the numbers are powers of two."""
        across = min(shape[1], lanes)
        corners = product(range(0, shape[0], lanes // across * run), range(run), range(0, shape[1], across))
        starts = tuple((row + step, column) for row, step, column in corners)
        bits = [2**bit for bit in range(lanes.bit_length() - 1)]
        return Layout(shape, starts, tuple((0, x) if x < across else (x // across * run, 0) for x in bits))

    @staticmethod
    def fragments(rows: int, columns: int) -> Layout:
        """The layout of a tensor core's accumulator or left operand. A 16x8 part takes four registers.

        In each 8x8 half of that, lane 4g + t holds columns 2t and 2t + 1 of row g.
        """
        parts = product(range(0, rows, MMA_ROWS), range(0, columns, 8), (0, 8), (0, 1))
        starts = tuple((row + down, column + step) for row, column, down, step in parts)
        return Layout((rows, columns), starts, ((0, 2), (0, 4), (1, 0), (2, 0), (4, 0)))

    @staticmethod
    def right_fragments(rows: int, columns: int) -> Layout:
        """The layout of a tensor core's right operand. Lane 4g + t holds rows 2t and 2t + 1 of column g."""
        parts = product(range(0, rows, MMA_DEPTH), range(0, columns, 8), (0, 8), (0, 1))
        starts = tuple((row + down + step, column) for row, column, down, step in parts)
        return Layout((rows, columns), starts, ((2, 0), (4, 0), (0, 1), (0, 2), (0, 4)))

    @staticmethod
    def fitting(table: Data, shape: Point) -> Layout | None:
        """Returns a layout in which each lane has the elements that it has in a table, if there is one."""
        table = table[(table != IDLE).any(axis=1)]
        if not len(table) or (table[:, 0] == IDLE).any():
            return None
        points = np.stack(np.divmod(table, shape[1]), axis=-1)
        steps: list[Point] = []
        for lane in (2**bit for bit in range(table.shape[1].bit_length() - 1)):
            moved = (points[:, lane] - points[:, 0])[table[:, lane] != IDLE].tolist()
            down, across = moved[0] if moved else (0, next_power_of_two(shape[1]))
            if min(down, across) != 0 or (down + across).bit_count() > 1:
                return None
            steps.append((down, across))
        firsts, registers = np.unique(table[:, 0], return_inverse=True)
        layout = Layout(shape, tuple(divmod(x, shape[1]) for x in firsts.tolist()), tuple(steps))
        held = layout.table[:, np.arange(layout.lanes) & layout.copy_bits == 0]
        holds_each_once = np.array_equal(np.sort(held[held != IDLE]), np.arange(layout.width))
        agrees = ((layout.table[registers] == table) | (table == IDLE)).all()
        return layout if holds_each_once and agrees else None

    @property
    def width(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def lanes(self) -> int:
        return 1 << len(self.steps)

    @property
    def registers(self) -> int:
        return len(self.starts)

    @property
    def copy_bits(self) -> int:
        """The bits of a lane's number in which lanes that hold copies differ."""
        return sum(1 << bit for bit, step in enumerate(self.steps) if step == COPIES)

    def flat(self, point: Point) -> int:
        return point[0] * self.shape[1] + point[1]

    @cached_property
    def table(self) -> Data:
        """For each register and lane, the index of its element, or `IDLE`."""
        bits = np.arange(self.lanes)[:, None] >> np.arange(len(self.steps)) & 1
        points = np.array(self.starts)[:, None] + bits @ np.array(self.steps, int).reshape(-1, 2)
        return np.where((points < self.shape).all(axis=2), points @ (self.shape[1], 1), IDLE)

    @cached_property
    def holders(self) -> Data:
        """For each element, its register, the first lane that has it, and `copy_bits`."""
        register, lane = np.nonzero((self.table != IDLE) & (np.arange(self.lanes) & self.copy_bits == 0))
        found = np.stack([register, lane, np.full_like(lane, self.copy_bits)], axis=1)
        return found[np.argsort(self.table[register, lane])]

    @cached_property
    def run(self) -> int:
        """How many consecutive elements a lane holds in consecutive registers, as a power of two."""
        run = 1
        while self.shape[1] % (2 * run) == 0 and self.registers % (2 * run) == 0:
            pairs = zip(self.starts[:: 2 * run], self.starts[run :: 2 * run], strict=True)
            if any(column % (2 * run) or second != (row, column + run) for (row, column), second in pairs):
                break
            run *= 2
        return run

    @property
    def is_blocked(self) -> bool:
        return self == Layout.blocked(self.width, self.lanes, self.steps[0][1] or 1 if self.steps else 1)

    def in_shape(self, shape: Point) -> Layout | None:
        """Returns the same placement as the layout of a matrix of another shape, if it can be one."""
        return self if shape == self.shape else Layout.fitting(self.table, shape)

    def reduced(self, axis: int) -> Layout:
        """Returns where a reduction along an axis leaves its results: in all lanes that held their line."""
        kept, length = 1 - axis, next_power_of_two(self.shape[axis])
        idle = next_power_of_two(self.shape[kept])
        steps = tuple((0, step[kept] if step[axis] < length else idle) for step in self.steps)
        return Layout((1, self.shape[kept]), tuple(sorted({(0, x[kept]) for x in self.starts})), steps)
