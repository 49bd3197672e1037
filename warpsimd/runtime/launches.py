"""Loads compiled kernels on a GPU, and launches them through the driver."""

import ctypes
import itertools
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

from warpsimd.codegen.cuda.printer import Source
from warpsimd.errors import Error
from warpsimd.reflection.function_builder import FunctionBuilder
from warpsimd.runtime.gpu import cupy, current_device

PARAMETER_ALIGNMENT = 16

# Both are keyed by cubin and device. A module is never unloaded, since a CUDA graph may hold its kernel.
_modules: dict[tuple[bytes, int], Any] = {}
_shared_allowed: dict[tuple[bytes, int], int] = {}  # the bytes of dynamic shared memory opted in to
_loading = threading.Lock()


class LoadedKernel:
    """A kernel on one device."""

    def __init__(self, cubin: bytes, source: Source, sizes: Sequence[int], is_dependent: bool) -> None:
        """Loads the cubin on the current device, unless it is there already. `sizes` are the parameters'."""
        shared_bytes = source.shared_bytes
        with _loading:
            if (key := (cubin, current_device())) not in _modules:
                module = cupy().cuda.Module()
                module.load(cubin)
                _modules[key] = module
            self.function = _modules[key].get_function(source.entry)
            # Kernels that differ only in the size of their shared memory share a cubin, so the limit is only
            # ever raised.
            if shared_bytes > _shared_allowed.get(key, 0):
                driver = cupy().cuda.driver
                attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.funcSetAttribute(self.function.ptr, attribute, shared_bytes)
                _shared_allowed[key] = shared_bytes
        self._block, self._is_dependent = (source.threads, 1, 1, shared_bytes), is_dependent
        self._padding = [-size % PARAMETER_ALIGNMENT for size in sizes]
        self._starts = [0, *itertools.accumulate(map(sum, zip(sizes, self._padding, strict=True)))]
        # A launch lets other threads run, so each takes a launcher out of this list. A lock would be slower.
        self._idle = [self._new_launcher()]

    def _new_launcher(self) -> tuple[Any, ...]:
        """Returns a function like cuLaunchKernel, a buffer for the parameters, and what the function takes
        for those: the address of an array of pointers into the buffer. The last item keeps that array alive.
        """
        *starts, end = self._starts
        buffer = ctypes.create_string_buffer(end)
        pointers = (ctypes.c_void_p * len(starts))(*(ctypes.addressof(buffer) + x for x in starts))
        launch = _dependent_launcher(self._block) if self._is_dependent else cupy().cuda.driver.launchKernel
        return launch, memoryview(buffer).cast("B"), ctypes.addressof(pointers), pointers

    def _layout(self, formats: Sequence[str]) -> struct.Struct:
        return struct.Struct("".join(f"{x}{gap}x" for x, gap in zip(formats, self._padding, strict=True)))

    def launch(self, blocks: tuple[int, ...], parameters: Sequence[bytes], stream: int) -> None:
        """Launches on the current device."""
        try:
            launch, buffer, pointers, _ = launcher = self._idle.pop()
        except IndexError:
            launch, buffer, pointers, _ = launcher = self._new_launcher()
        self._layout([f"{len(x)}s" for x in parameters]).pack_into(buffer, 0, *parameters)
        launch(self.function.ptr, *(*blocks, 1, 1)[:3], *self._block, stream, pointers, 0)
        self._idle.append(launcher)

    def add_launch(self, code: FunctionBuilder, blocks: list[str], parameters: list[tuple[str, str]]) -> None:
        """Adds the same to a replay, indented one level. A parameter is a `struct` format and a source.

        The lines are inlined because a call would take as long as they do.
        """
        pack = self._layout([format for format, _ in parameters]).pack_into
        sizes = ", ".join(map(str, (self.function.ptr, *(*blocks, 1, 1)[:3], *self._block)))
        code.add(" try: launch, buffer, pointers, _ = launcher = {}.pop()", self._idle)
        code.add(" except IndexError: launch, buffer, pointers, _ = launcher = {}()", self._new_launcher)
        code.add(f" {{}}(buffer, 0, {', '.join(source for _, source in parameters)})", pack)
        code.add(f" launch({sizes}, stream, pointers, 0)")
        code.add(" {}.append(launcher)", self._idle)


def _dependent_launcher(block: tuple[int, ...]) -> Callable[..., None]:
    """Returns a function like cuLaunchKernel, which makes programmatic dependent launches of such blocks."""
    from cuda.bindings import driver  # CuPy cannot set launch attributes

    attribute, config = driver.CUlaunchAttribute(), driver.CUlaunchConfig()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    config.attrs, config.numAttrs = [attribute], 1
    config.blockDimX, config.blockDimY, config.blockDimZ, config.sharedMemBytes = block

    def launch(function: int, x: int, y: int, z: int, *rest: Any) -> None:
        config.gridDimX, config.gridDimY, config.gridDimZ, config.hStream = x, y, z, rest[-3]
        (status,) = driver.cuLaunchKernelEx(config, function, rest[-2], 0)
        if status:
            raise Error(f"the driver refused a dependent launch: {status!r}")

    return launch
