"""Turns the log of a run into a replay: a generated function of the variables that a reader gives it."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from warpsimd.captured.guards import Guards
from warpsimd.interop import torch_tensors
from warpsimd.ir.dtypes import FP8, U8
from warpsimd.launch.arguments import ScalarArgument
from warpsimd.launch.replay_runs import Allocation, Free, Memory, Run
from warpsimd.reflection.array_types import is_tensor
from warpsimd.reflection.function_builder import FunctionBuilder
from warpsimd.runtime import autograd, gpu
from warpsimd.runtime.arrays import Array
from warpsimd.runtime.memory_owners import storage_was_freed
from warpsimd.runtime.recording import GpuLaunch
from warpsimd.runtime.tensor_maps import MAP_BYTES, TensorMap
from warpsimd.symbolic.arrays import row_major_strides
from warpsimd.symbolic.numbers import examples
from warpsimd.symbolic.paths import Unrepeatable
from warpsimd.symbolic.source import PathWriter

DOES_NOT_APPLY = object()


class Replay:
    """`run(*values)` returns the call's result, or DOES_NOT_APPLY before it has done anything."""

    reader: Callable[..., Any] | None = None  # one with this replay inlined, once that is wanted

    def __init__(self, run: Run) -> None:
        self.guards, self.code = Guards.joined(run.guards), FunctionBuilder("")
        _ReplayWriter(run, self.code).write(self.guards)
        code = FunctionBuilder(", ".join(run.inputs), sharing=self.code)
        self.add_to(code, "True")
        code.add("return {}", DOES_NOT_APPLY)
        self.run = code.function()

    def add_to(self, code: FunctionBuilder, condition: str) -> None:
        """Adds lines that return the call's result, or else `break` out of a loop that never repeats."""
        code.lines += f"while {condition}:", *(f" {line}" for line in self.code.lines)


class _ReplayWriter:
    def __init__(self, run: Run, code: FunctionBuilder) -> None:
        self.run, self.code = run, code
        self.writer = PathWriter(run.path, self.code)
        self.source, self.name_for = self.writer.source, self.code.name_for
        self.uses_torch = run.exchange.torch_device is not None
        devices = {x for x in (run.device, *(y.device for y in run.arguments.values())) if x is not None}
        if len(devices) != 1:
            raise Unrepeatable
        (self.device,) = devices
        # Later calls have tensors and borrowed memory in the same slots, as the fingerprint has those types.
        self.tensors = [slot for slot in run.stand_ins if is_tensor(run.given[slot])]
        others = (slot for slot in run.stand_ins if slot not in self.tensors)
        self.borrowed = [slot for slot in others if gpu.is_borrowed(run.exchange.view(run.given[slot]))]

    def write(self, guards: Guards) -> None:
        run, code = self.run, self.code
        self._add_checks(guards)
        self._add_autograd_notices()
        if self.uses_torch:
            code.add(f"stream = {{}}({self.device})", torch_tensors.stream_reader())
        else:
            code.add(f"stream = {{}}({self.device}).ptr", gpu.cupy().cuda.get_current_stream)
        # A call that mixes torch's and CuPy's arrays always has streams to join, and no context equals None.
        get_context, is_mixed = gpu.cupy().cuda.driver.ctxGetCurrent, run.exchange.is_mixed
        with gpu.using(self.device):
            context = None if is_mixed else get_context()
        switch = partial(_switch_to, self.device, is_mixed)
        code.add("switched = None if {}() == {} else {}(stream)", get_context, context, switch)
        code.add("try:")
        for step in run.steps:
            if isinstance(step, Allocation):
                self._add_allocation(step)
            elif isinstance(step, Free):
                code.add(f" del {step.allocation.memory.name}_array")
            else:
                self._add_launch(step)
        code.add(f" return {self._result(run.result)}")
        code.add("finally:")
        code.add(" if switched is not None: switched.close()")

    def _add_checks(self, guards: Guards) -> None:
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
        guards.add_checks(code, "break")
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

    def _add_allocation(self, step: Allocation) -> None:
        cupy, name, source, like = gpu.cupy(), step.memory.name, self.source, step.result
        shape, strides, dtype = (like.shape, like.strides, like.dtype) if like else ((step.nbytes,), (1,), U8)
        ndarray = gpu.ndarray if dtype in FP8 else cupy.ndarray
        if self.uses_torch:
            layout = source(shape), source(strides), self.name_for(torch_tensors.torch_dtype(dtype))
            made, address = (
                f"{self.name_for(torch_tensors.allocator(self.device))}({', '.join(layout)})",
                "data_ptr()",
            )
        elif like and self.writer.are_equal(strides, row_major_strides(shape, 1)):
            made, address = f"{source(ndarray)}({source(shape)}, {source(dtype)})", "data.ptr"
        else:
            made, address = f"{source(cupy.cuda.alloc)}({source(step.nbytes)})", "ptr"
            if like:
                byte_strides = source(tuple(x * dtype.itemsize for x in strides))
                made = f"{source(ndarray)}({source(shape)}, {source(dtype)}, {made}, {byte_strides})"
                address = "data.ptr"
        self.code.add(f" {name} = ({name}_array := {made}).{address}")
        if step.zeroed:
            self.code.add(f" {{}}({name}, 0, {source(step.nbytes)}, stream)", cupy.cuda.runtime.memsetAsync)

    def _add_launch(self, launch: GpuLaunch) -> None:
        parameters = list(map(self._parameter, launch.parameters))
        launch.kernel.add_launch(self.code, list(map(self.source, launch.blocks)), parameters)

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
        wrap, array = self.run.exchange.wrap, f"{result.memory.name}_array"
        if wrap in (None, torch_tensors.as_tensor):
            return array
        if self.uses_torch:  # The wrapper would need a CuPy view of torch's memory.
            raise Unrepeatable
        return f"{self.name_for(wrap)}({array})"


def _switch_to(device: int, is_mixed: bool, stream: int) -> ExitStack:
    """Makes the device current and, for a mixed call, joins CuPy's stream to torch's, until it is closed."""
    with ExitStack() as stack:
        stack.enter_context(gpu.using(device))
        if is_mixed:
            stack.enter_context(gpu.joined(stream, device))
        return stack.pop_all()
