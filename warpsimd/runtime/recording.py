"""A log of what a call does on a device. Replays, graphs and tuning each use one to repeat the call."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

if TYPE_CHECKING:
    from warpsimd.captured.guards import Guards
    from warpsimd.ir.dtypes import DType
    from warpsimd.runtime.arrays import Array
    from warpsimd.runtime.cpu import CpuKernel
    from warpsimd.runtime.launches import LoadedKernel


class GpuLaunch(NamedTuple):
    device: int
    kernel: "LoadedKernel"
    source: str
    blocks: tuple[int, ...]
    parameters: list[Any]  # arrays, scalars, tensor maps and sizes


class CpuLaunch(NamedTuple):
    kernel: "CpuKernel"
    blocks: tuple[int, ...]
    parameters: list[Any]  # arrays, scalars and sizes


class Recording:
    """While a recording is active, no call of this thread is replayed, and each reports what it does."""

    makes_dependent = False  # whether every kernel gets a dependent launch, even if it did not ask for one
    is_dry = False  # whether launches are only logged, as they must be if the arrays are stand-ins
    is_for_cpu = False  # whether it follows the "cpu" backend and the host's arrays, and not a GPU's
    has_users_host_code = False  # whether the user's code gets the arrays, and may compare them with `is`

    def __init__(self) -> None:
        self.device: int | None = None
        # Why the work cannot be repeated without the Python around it. Warnings quote this.
        self.not_replayable_because: str | None = None
        self.uses_torch = False  # whether the work is on torch's stream
        # A weak reference to each torch tensor that was passed, and whether grad mode was on then.
        self.tensors: list[tuple[Callable[[], Any], bool]] = []
        self.guards: list[Guards] = []  # on the Python state that the traces read

    def active(self) -> AbstractContextManager[Self]:
        return _as_current(self)

    def allocate(self, shape: tuple[int, ...], dtype: "DType", device: int, zeroed: bool) -> Any:
        """Every new CuPy array comes from here."""
        from warpsimd.runtime import gpu  # It imports this module.

        return gpu.empty(shape, dtype, device, zeroed)

    def allocate_on_host(self, shape: tuple[int, ...], dtype: "DType", zeroed: bool) -> Any:
        return (np.zeros if zeroed else np.empty)(shape, dtype)

    def will_write(self, array: "Array") -> None:
        """This is called before a launch, for each array that the kernel may write."""

    def launched(self, launch: GpuLaunch) -> None:
        if self.device not in (None, launch.device):
            self.not_replayable_because = "it uses more than one GPU"
        self.device = launch.device

    def launched_on_cpu(self, launch: CpuLaunch) -> None:
        """This is called for each kernel that the "cpu" backend has compiled and run."""

    def ran_host_code(self) -> None:
        """This is called when the call does more than view its arguments, allocate and launch."""


_recording = ContextVar[Recording | None]("recording", default=None)
current = _recording.get


@contextmanager
def _as_current(recording: Any) -> Iterator[Any]:
    token = _recording.set(recording)
    try:
        yield recording
    finally:
        _recording.reset(token)


def paused() -> AbstractContextManager[None]:
    return _as_current(None)


def log() -> Recording:
    """The active recording, or if there is none a new one that is thrown away."""
    return current() or Recording()
