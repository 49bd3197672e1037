"""Turns the log of a run into the lines of a replay, which use the variables that a reader gives them."""

from abc import ABC, abstractmethod
from typing import Any

from warpsimd.captured.guards import Guards
from warpsimd.launch.arguments import ScalarArgument
from warpsimd.launch.replay_runs import Allocation, Free, Memory, Run
from warpsimd.reflection.array_types import is_tensor
from warpsimd.reflection.function_builder import FunctionBuilder
from warpsimd.runtime import autograd
from warpsimd.runtime.arrays import Array
from warpsimd.runtime.memory_owners import is_borrowed, storage_was_freed
from warpsimd.runtime.tensor_maps import MAP_BYTES, TensorMap
from warpsimd.symbolic.numbers import examples
from warpsimd.symbolic.source import PathWriter


class ReplayWriter(ABC):
    """Writes the checks and the result. A subclass knows how its device allocates and launches."""

    def __init__(self, run: Run) -> None:
        self.run, self.code, self.guards = run, FunctionBuilder(""), Guards.joined(run.guards)
        self.writer = PathWriter(run.path, self.code)
        self.source, self.name_for = self.writer.source, self.code.name_for
        # Later calls have tensors and borrowed memory in the same slots, as the fingerprint has those types.
        self.tensors = [slot for slot in run.stand_ins if is_tensor(run.given[slot])]
        others = (slot for slot in run.stand_ins if slot not in self.tensors)
        self.borrowed = [slot for slot in others if is_borrowed(run.exchange.view(run.given[slot]))]

    def write(self) -> FunctionBuilder:
        """The lines return the call's result, or else `break` before they have done anything."""
        self._add_checks()
        self._add_autograd_notices()
        self._add_work()
        return self.code

    @abstractmethod
    def _add_work(self) -> None:
        """Adds a `try` statement whose body is that of `_add_steps`."""

    @abstractmethod
    def _add_allocation(self, step: Allocation) -> None:
        """Sets the variable of the memory's name to its address, and the one with `_array` to its owner."""

    @abstractmethod
    def _add_launch(self, launch: Any) -> None: ...

    @abstractmethod
    def _in_callers_type(self, array: str) -> str:
        """The source of a new array as the caller gets it."""

    def _add_steps(self) -> None:
        for step in self.run.steps:
            if isinstance(step, Allocation):
                self._add_allocation(step)
            elif isinstance(step, Free):
                self.code.add(f" del {step.allocation.memory.name}_array")
            else:
                self._add_launch(step)
        self.code.add(f" return {self._result(self.run.result)}")

    def _add_checks(self) -> None:
        """Adds a check for each thing that the run relied on and the fingerprint does not hold."""
        code, arrays = self.code, self.run.stand_ins
        ends = {slot: arrays[slot].span()[1] - arrays[slot].pointer for slot in self.tensors}
        if self.run.has_users_host_code:
            self._add_identity_checks()
        for slot, x in arrays.items():
            for name in "shape", "strides":
                code.add(
                    f"[{', '.join(f'{name}{slot}_{axis}' for axis in range(len(x.shape)))}] = {name}{slot}"
                )
        code.add("try:")
        code.add(" pass")
        self.writer.add_checks("break")
        # A tensor's storage can be shrunk or freed while its shape stays the same.
        for slot, end in ends.items():
            if examples(end):
                needed, tensor = self.source(end), type(self.run.given[slot])
                code.add(f" skipped = {{}}(x{slot}) * {arrays[slot].dtype.itemsize}", tensor.storage_offset)
                is_short = f"skipped + {needed} > {self.name_for(tensor.untyped_storage)}(x{slot}).nbytes()"
                code.add(f" if address{slot} == skipped or {is_short}: break")
        self.guards.add_checks(code, "break")
        code.add("except Exception: break")  # The full call then raises it, or a clearer error.
        for slot in self.borrowed:
            code.add(f"if {{}}(x{slot}): break", storage_was_freed)
        if self.tensors:
            code.add("if {}._current_level >= 0: break", autograd.forward_mode())

    def _add_identity_checks(self) -> None:
        for slot, first in self.run.twins.items():
            self.code.add(f"if x{slot} is not x{first}: break")
        if len(distinct := [f"id(x{slot})" for slot in self.run.stand_ins]) > 1:
            self.code.add(f"if len(set(({', '.join(distinct)}))) != {len(distinct)}: break")

    def _add_autograd_notices(self) -> None:
        written = {memory.slot for memory in self.run.written}
        if self.tensors:
            any_requires_grad = " or ".join(f"x{slot}.requires_grad" for slot in self.tensors)
            self.code.add(f"if {any_requires_grad}: {{}}()", autograd.warn_if_recording)
        if tensors := "".join(f"x{slot}, " for slot in self.tensors if slot in written):
            self.code.add(f"{{}}(({tensors}))", autograd.version_bumper())
        for slot in written.intersection(self.borrowed):
            self.code.add(f"{{}}(x{slot})", autograd.mark_written)

    def _parameter(self, x: Any) -> tuple[str, str]:
        """Its format for `struct`, and its source."""
        if isinstance(x, Array):
            memory, offset = x.owner or (Memory("0", 0), 0)
            return "Q", f"{memory.name} + {self.source(offset)}".removesuffix(" + (0)")
        if isinstance(x, TensorMap):
            encode, *layout = map(self.source, x.encoding())
            return f"{MAP_BYTES}s", f"{encode}({', '.join(layout)}, {self._parameter(x.array)[1]})"
        if not isinstance(x, ScalarArgument):
            return "q", self.source(x)
        if type(examples(x.symbol)) in (int, float):
            return x.number.dtype.char, self.source(x.symbol)
        encoded = (
            self.source(x.number.tobytes()) if x.symbol is None else f"{self.source(x.symbol)}.tobytes()"
        )
        return f"{x.number.itemsize}s", encoded

    def _result(self, result: Any) -> str:
        if isinstance(result, tuple):
            parts = "".join(f"{self._result(x)}, " for x in result)
            return f"{self.name_for(getattr(result, '_make', type(result)))}(({parts}))"
        if not isinstance(result, Allocation):
            return "None" if result is None else f"x{result.slot}"
        return self._in_callers_type(f"{result.memory.name}_array")
