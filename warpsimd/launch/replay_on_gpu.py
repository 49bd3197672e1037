"""The allocations and launches of a replay on a GPU, on the stream and with the allocator of its arrays."""

from contextlib import ExitStack
from functools import partial

from warpsimd.interop import torch_tensors
from warpsimd.ir.dtypes import FP8, U8
from warpsimd.launch.replay_runs import Allocation, Run
from warpsimd.launch.replay_source import ReplayWriter
from warpsimd.runtime import gpu
from warpsimd.runtime.recording import GpuLaunch
from warpsimd.symbolic.arrays import row_major_strides
from warpsimd.symbolic.paths import Unrepeatable


class GpuReplayWriter(ReplayWriter):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.uses_torch = run.exchange.torch_device is not None
        devices = {x for x in (run.device, *(y.device for y in run.arguments.values())) if x is not None}
        if len(devices) != 1:
            raise Unrepeatable
        (self.device,) = devices

    def _add_work(self) -> None:
        run, code = self.run, self.code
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
        self._add_steps()
        code.add("finally:")
        code.add(" if switched is not None: switched.close()")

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

    def _in_callers_type(self, array: str) -> str:
        if (wrap := self.run.exchange.wrap) in (None, torch_tensors.as_tensor):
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
