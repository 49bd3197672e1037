"""The exceptions, and finding the user's line to blame."""

import linecache
import re
import sys
from types import FrameType
from typing import NamedTuple

_NOT_USER_CODE = re.compile(r"warpsimd(\.codegen)?|numpy(\..*)?")


class Where(NamedTuple):
    """A line of the user's source."""

    file: str
    line: int

    @classmethod
    def of(cls, frame: FrameType) -> "Where":
        return cls(frame.f_code.co_filename, frame.f_lineno)

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def user_frame() -> FrameType:
    """The innermost frame outside the compiler and NumPy. Library kernels count as user code."""
    frame = sys._getframe(1)
    while frame.f_back and _NOT_USER_CODE.fullmatch(frame.f_globals.get("__package__") or ""):
        frame = frame.f_back
    return frame


class Error(Exception):
    """The base of warpsimd's own exceptions."""


class _ErrorAtLine(Error):
    def __init__(self, message: str, where: Where | None = None) -> None:
        super().__init__(message, where or Where.of(user_frame()))

    def __str__(self) -> str:
        message, where = self.args
        return f"{where}: {message}\n    {where.text}".rstrip()


class CompileError(_ErrorAtLine):
    """A function has a mistake in its types, or does something that cannot be compiled faithfully."""


class KernelFault(_ErrorAtLine):
    """A running kernel used a bad index, divided by zero or overflowed an untyped int."""
