"""`ws.focus`: runs one warp under the debugger, and the other blocks at the emulator's speed."""

import io
import operator
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from warpsimd.emulator.batches import Observer
from warpsimd.ir.dtypes import Data
from warpsimd.ir.function import Op
from warpsimd.language.tracing import with_control_flow
from warpsimd.runtime.backends import Watcher, watcher, watching


class NoPrinting(Observer):
    """Drops the `print` ops of the warps that are not in focus."""

    def run(self, op: Op, operands: list[Any], active: Data) -> tuple[Any, ...]:
        return () if op.name == "print" else super().run(op, operands, active)


class Focus(Watcher):
    def __init__(self, warp: int, name: str | None, stop: bool) -> None:
        super().__init__("python")
        self.warp, self.name, self.stop = warp, name, stop
        self.has_matched = False

    def chooses(self, name: str, count: int) -> bool:
        """Whether the warp in focus is among the `count` warps of a launch of the function `name`."""
        self.has_matched |= (matches := self.name in (None, name) and self.warp < count)
        return matches

    def stopping(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps the function so that pdb stops at its first line, unless `stop` is false."""
        import pdb

        def stopped(*args: Any, **kwargs: Any) -> Any:
            return _run_in(pdb.Pdb(), with_control_flow(function), args, kwargs)

        return stopped if self.stop else function

    @contextmanager
    def taking_turns(self) -> Iterator[Callable[[bool], None]]:
        """Gives a switch that turns `print` and `breakpoint` on for the chosen warp, and off for the rest."""
        original = sys.stdout, sys.breakpointhook

        def switch(is_chosen: bool) -> None:
            sys.stdout, sys.breakpointhook = original if is_chosen else (io.StringIO(), lambda *_, **__: None)

        try:
            yield switch
        finally:
            switch(True)


def _run_in(debugger: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Like `Pdb.runcall`, except that the user's `quit` ends the launch, where `runcall` would swallow it."""
    earlier = sys.gettrace()
    debugger.reset()
    sys.settrace(debugger.trace_dispatch)
    try:
        return function(*args, **kwargs)
    finally:
        sys.settrace(earlier)


@contextmanager
def debugger_set_aside() -> Iterator[None]:
    """Detaches the debugger from a warp while it waits, and attaches it again after.

    From Python 3.14, `breakpoint()` reuses one debugger, which follows one thread at a time. Without this, a
    step over a barrier would never end if another warp stopped meanwhile.
    """
    kind: Any = getattr(sys.modules.get("pdb"), "Pdb", None)
    debugger: Any = getattr(kind, "_last_pdb_instance", None)
    followed = getattr(getattr(debugger, "monitoring_tracer", None), "_tracing_thread", None)
    if followed is not threading.current_thread():
        yield
        return
    debugger.stop_trace()
    kind._last_pdb_instance = None
    try:
        yield
    finally:
        kind._last_pdb_instance = debugger
        debugger.start_trace()


def focus(warp: int, name: str | None = None, *, stop: bool = True) -> AbstractContextManager[None]:
    """Runs the block of the warp with this `ws.warp_id()` on "python", and all the others on the emulator.

    pdb stops at that warp's first line, unless `stop` is false. Only it prints, and obeys `breakpoint()`.
    For `jit` the number is a row's, and for `elementwise` an element's. A `name` picks one function.

    It holds for this thread's calls, and warns at the end if no launch had such a warp. A negative number is
    a ValueError.
    """
    if operator.index(warp) < 0 or not isinstance(name, str | None):
        raise ValueError(
            f"focus takes a warp's number from 0 up, and a function's name, not {warp} and {name!r}"
        )
    return _focused(Focus(operator.index(warp), name, stop))


@contextmanager
def _focused(tool: Focus) -> Iterator[None]:
    with watching(tool):
        yield
    if not tool.has_matched:
        launch = f"launch of {tool.name}" if tool.name else "launch"
        warnings.warn(f"the focus never came: no {launch} had a warp {tool.warp}", stacklevel=3)


def current_focus() -> Focus | None:
    """The focus of a call on the "python" backend: that of `ws.focus`, or else of WARPSIMD_FOCUS."""
    if (tool := watcher()) or not (setting := os.environ.get("WARPSIMD_FOCUS")):
        return tool if isinstance(tool, Focus) else None
    name, _, warp = setting.rpartition(":")
    if not warp.isdecimal():
        raise ValueError(
            f"WARPSIMD_FOCUS is a warp's number, or a function's name, a colon and that, not {setting!r}"
        )
    return Focus(int(warp), name or None, stop=True)
