"""The backends that run a traced program: "emulator", "lowered", "cpu" and "cuda".

The fifth, "python", is in `interpret`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from warpsimd.emulator.batches import Observer
from warpsimd.launch.arguments import Argument
from warpsimd.launch.kernel_call import KernelCall
from warpsimd.launch.mapped_call import MappedCall
from warpsimd.launch.program import LoweredProgram, Program
from warpsimd.runtime import cards, gpu
from warpsimd.runtime.backends import watcher
from warpsimd.runtime.cards import Card


class Backend(ABC):
    """Runs a call whose arguments have been checked."""

    name: ClassVar[str]
    device: int | None = None  # the GPU that it runs on, or None for the host

    @classmethod
    def for_device(cls, device: int | None) -> "Backend":
        """This backend for a call whose arrays are on `device`."""
        return cls()

    @property
    def card(self) -> Card:
        """The card that it runs on, or stands in for."""
        return cards.card_of(self.device)

    @abstractmethod
    def run_kernel(self, call: KernelCall) -> None: ...

    @abstractmethod
    def run_mapped(self, call: MappedCall) -> Any:
        """Returns what the `jit` or `elementwise` function gives its caller."""


class TracingBackend(Backend):
    """Traces the function, or finds an earlier trace, and executes the program."""

    def run_kernel(self, call: KernelCall) -> None:
        call.program().run(self, call.blocks, call.bound.arguments)

    def run_mapped(self, call: MappedCall) -> Any:
        return call.run_traced(lambda program, blocks, arguments: program.run(self, blocks, arguments))

    @abstractmethod
    def execute(self, program: Program, blocks: tuple[int, ...], arguments: Sequence[Argument]) -> None:
        """`Program.run` calls this once the arrays are on this backend's device."""


class EmulatorBackend(TracingBackend):
    """Runs the IR as it was traced, with NumPy."""

    name = "emulator"

    def execute(self, program: Program, blocks: tuple[int, ...], arguments: Sequence[Argument]) -> None:
        program.emulate(blocks, arguments, _observer(program, blocks, None))


class LoweredBackend(TracingBackend):
    """Runs the lowered IR, from which the CUDA C is printed, with NumPy."""

    name = "lowered"

    def execute(self, program: Program, blocks: tuple[int, ...], arguments: Sequence[Argument]) -> None:
        lowered = program.lowered_for(arguments, self.card, blocks[0])
        lowered.emulate(blocks, arguments, _observer(program, blocks, lowered))


class CpuBackend(TracingBackend):
    """Compiles the IR as it was traced to the host's vector instructions, and runs it on all cores."""

    name = "cpu"

    def execute(self, program: Program, blocks: tuple[int, ...], arguments: Sequence[Argument]) -> None:
        program.run_on_cpu(blocks, arguments)


class CudaBackend(TracingBackend):
    """Compiles the lowered IR and launches it on one GPU."""

    name = "cuda"
    device: int

    def __init__(self, device: int) -> None:
        self.device = device

    @classmethod
    def for_device(cls, device: int | None) -> "CudaBackend":
        return cls(gpu.current_device() if device is None else device)

    def execute(self, program: Program, blocks: tuple[int, ...], arguments: Sequence[Argument]) -> None:
        with gpu.using(self.device):
            card = self.card
            program.lowered_for(arguments, card, blocks[0]).launch(self.device, card, blocks, arguments)


def _observer(program: Program, blocks: tuple[int, ...], lowered: LoweredProgram | None) -> Observer:
    tool = watcher()
    return tool.observer(program.function, blocks, lowered) if tool else Observer()
