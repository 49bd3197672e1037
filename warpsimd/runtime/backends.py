"""Which backend this thread has asked for by name: with `ws.backend`, WARPSIMD_BACKEND or a debugging tool.

`warpsimd.launch.dispatch` turns the name into the object that runs a call.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from warpsimd.emulator.batches import Observer
from warpsimd.ir.function import Function

BACKENDS = ("python", "emulator", "lowered", "cpu", "cuda")

_named = ContextVar[str | None]("backend", default=None)


def require_backend_name(name: str, origin: str) -> str:
    if name not in BACKENDS:
        raise ValueError(f"{origin} is {name!r}, which is not one of {', '.join(map(repr, BACKENDS))}")
    return name


class Watcher:
    """A debugging tool that runs this thread's calls on its own backend, whichever one they name."""

    def __init__(self, backend: str) -> None:
        self.backend = require_backend_name(backend, "the backend")

    def observer(self, function: Function, blocks: tuple[int, ...], lowered: Any) -> Observer:
        """The observer for one emulated launch. `lowered` is its `LoweredProgram`, or None if it has none."""
        return Observer()


_watcher = ContextVar[Watcher | None]("watcher", default=None)
watcher = _watcher.get


@contextmanager
def watching(tool: Watcher) -> Iterator[None]:
    token = _watcher.set(tool)
    try:
        with backend(tool.backend):
            yield
    finally:
        _watcher.reset(token)


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Runs this thread's calls on "python", "emulator", "lowered", "cpu" or "cuda", and copies as needed.

    It overrides WARPSIMD_BACKEND, and is itself overridden by `ws.sanitize` and `ws.focus`. When blocks are
    nested, the innermost counts. Any other name is a ValueError when the `with` block is entered.
    """
    token = _named.set(require_backend_name(name, "the backend"))
    try:
        yield
    finally:
        _named.reset(token)


# Every launch reads the variable, and if it is not set `os.environ.get` takes a tenth of a launch's time.
_environment: Any = os.environ
_variables, _VARIABLE = _environment._data, _environment.encodekey("WARPSIMD_BACKEND")


def reader_of_variable(name: str) -> Callable[[], str | None]:
    """Returns a quicker `os.environ.get(name)`, which gives None for an empty variable too."""
    key, decode = _environment.encodekey(name), _environment.decodevalue
    return lambda: decode(text) if (text := _variables.get(key)) else None


_backend_variable = reader_of_variable("WARPSIMD_BACKEND")


def source_of_is_named(name_for: Callable[[object], str]) -> str:
    """An expression for generated code, which is false only if `named_backend()` is None, and is quicker."""
    return f"({name_for(_named.get)}() or {name_for(_VARIABLE)} in {name_for(_variables)})"


def named_backend() -> str | None:
    """The name that is in force, if any. One that comes from WARPSIMD_BACKEND has not been checked."""
    if tool := _watcher.get():
        return tool.backend
    return _named.get() or _backend_variable()


def is_python_backend_named() -> bool:
    """Whether calls run as plain Python, where a debugger can stop in them."""
    return named_backend() == "python"
