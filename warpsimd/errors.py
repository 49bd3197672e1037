"""The exceptions and warnings of warpsimd, and the locations in the user's source that they carry."""

import linecache
import sys
import warnings
from traceback import walk_tb
from types import FrameType
from typing import Any, NamedTuple, Self

import numpy as np

from warpsimd.user_code import is_users, user_frame


class Where(NamedTuple):
    """A line of the user's source, as a `file` name and a `line` number from 1. It prints as "file:line"."""

    file: str
    line: int

    @classmethod
    def of(cls, frame: FrameType) -> "Where":
        """Returns the line that a frame is running."""
        return cls(frame.f_code.co_filename, frame.f_lineno)

    @property
    def text(self) -> str:
        """The source of the line, without its indentation. It is empty if the file cannot be read."""
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Reached(Where):
    """A line, with the call stack that led to it. It compares equal to the plain `Where`."""

    stack: tuple[tuple[str, Where], ...]  # each function's name and current line, outermost first


def raised_at(error: BaseException) -> Where | None:
    """Returns the innermost line of the user's code in an exception's traceback, or None if it has none."""
    lines = [
        Where(frame.f_code.co_filename, line)
        for frame, line in walk_tb(error.__traceback__)
        if is_users(frame)
    ]
    return lines[-1] if lines else None


class Error(Exception):
    """The base of warpsimd's own exceptions.

    It is raised itself for problems that belong to no line of a kernel, such as a missing GPU or NVRTC. A bad
    argument to a call on the host usually raises Python's `TypeError` or `ValueError` instead.
    """


class _ErrorAtLine(Error):
    """An error that quotes a line of the user's source. By default that is the line that is running."""

    def __init__(self, message: str, where: Where | None = None) -> None:
        super().__init__(message, where := where or Where.of(user_frame()))
        self._quoted = (
            where.text
        )  # It is read at once, since a process that lacks the file may show the error.

    @property
    def where(self) -> Where:
        """The line of the user's source that is at fault, with its `file` and `line`."""
        return self.args[1]

    def __str__(self) -> str:
        message, where = self.args
        return f"{where}: {message}\n    {self._quoted}".rstrip()


class CompileError(_ErrorAtLine):
    """A function has a mistake in its types, or does something that cannot be compiled faithfully.

    It is raised while the function is traced or lowered, or on the "python" backend when the line runs.
    `where` is that line.
    """


class KernelFault(_ErrorAtLine):
    """A running kernel went wrong: a bad index, a division by zero, a failed assert, a deadlock or a race.

    The CPU backends always check for faults, but find races only under `ws.sanitize()`. The GPU checks only a
    function that has `checked=True`, and reports whichever fault came first. Neither it nor "cpu" detects a
    deadlock. Arrays may have been partly written by then.

    Attributes:
        where: The line that faulted, with its `file` and `line`.
        block: The index of the thread block, as a tuple with an entry for each axis of the grid.
        warp: The index of the warp within its block.
        warp_id: The index of the warp in the whole launch, as `ws.warp_id()` gives it.
        lane: The index of the vector's element that faulted. A fault on scalars has none.
        other: A second line: the other access of a race, the other barrier, or the store of a NaN.

    All but `where` are None if they are not known, or do not apply.
    """

    block: tuple[int, ...] | None = None
    warp: int | None = None
    warp_id: int | None = None
    lane: int | None = None
    other: Where | None = None
    _position = ""  # the sentence of the message that names the warp and the lane
    _lead = "In"  # the first words of that sentence
    _details = ""  # the lines that follow it

    def _at(self, warp_id: Any, lane: Any = None) -> Self:
        """Sets the warp and the lane, which may be NumPy integers, and returns the fault."""
        self.warp_id, self.lane = (None if x is None else int(x) for x in (warp_id, lane))
        return self

    def _place_in_grid(self, blocks: tuple[int, ...], warps_per_block: int | None) -> None:
        """Derives `block`, `warp` and the message's position from `warp_id`, given the launch's grid."""
        if self.warp_id is not None:
            block, self.warp = divmod(self.warp_id, warps_per_block or 1)
            self.block = tuple(map(int, np.unravel_index(block, blocks, order="F")))
            lane = "" if self.lane is None else f", lane {self.lane}"
            self._position = f"{self._lead} {describe_warp(self.warp_id, blocks, warps_per_block)}{lane}."

    def __str__(self) -> str:
        return "\n".join(filter(None, [super().__str__(), self._position, self._details]))


def describe_warp(warp_id: int, blocks: tuple[int, ...], warps_per_block: int | None) -> str:
    """Names a warp for a message. An independent warp has no block to mention."""
    if warps_per_block is None:
        return f"warp {warp_id}"
    block, warp = divmod(warp_id, warps_per_block)
    index = tuple(map(int, np.unravel_index(block, blocks, order="F")))
    return f"block {index if len(index) > 1 else block}, warp {warp} (warp_id {warp_id})"


def fault_message(error: BaseException) -> str:
    """Returns the message of the fault that a failed `assert` or a `raise` in a kernel becomes."""
    kind = "assertion failed" if type(error) is AssertionError else type(error).__name__
    first_line = str(error).partition("\n")[0]
    return f"{kind}: {first_line}" if first_line else kind


DEADLOCK = "deadlock: this repeats with nothing changing, and no other warp that has started can end it"


def different_barriers(one: Where, other: Where) -> KernelFault:
    """Builds the fault for a block whose warps wait at the barriers on two different lines."""
    fault = KernelFault(f"some warps of a block wait at this barrier, and others at the one at {other}", one)
    fault.other = other
    return fault


def warn_if_flushing_subnormals() -> None:
    """NumPy and Python follow the thread's floating-point mode, and so does whatever they compute for us."""
    if not sys.float_info.min / 2:
        warnings.warn(
            "this thread flushes subnormal floats to zero, so the emulator's results and a trace's constants "
            "may differ from the GPU's: turn that off, as with torch.set_flush_denormal(False)",
            RuntimeWarning,
            stacklevel=1,
        )
