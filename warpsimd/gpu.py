"""Everything that touches the GPU, through CuPy. It is imported on first use."""

import ctypes
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from warpsimd.errors import Error


@cache
def cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise Error(
            'the "cuda" backend needs CuPy: install warpsimd with its cuda13 or cuda12 extra, to match '
            f"the driver ({error})"
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()  # fails if there are none
    except RuntimeError as error:
        raise Error(
            f'the "cuda" backend needs an NVIDIA GPU and its driver, and found none ({error})'
        ) from error
    return cupy


@cache
def has_gpu() -> bool:
    """Whether there is an NVIDIA GPU, and CuPy to reach it."""
    try:
        cupy()
    except Error:
        return False
    return True


def synchronize() -> None:
    """Waits for all the work on the current GPU. If CuPy is not in use, there is none to wait for."""
    if "cupy" in sys.modules and has_gpu():
        cupy().cuda.Device().synchronize()


def current_device() -> int:
    return cupy().cuda.runtime.getDevice()


def capability(device: int) -> int:
    return int(cupy().cuda.Device(device).compute_capability)


def multiprocessors(device: int) -> int:
    return cupy().cuda.Device(device).attributes["MultiProcessorCount"]


def shared_limit(device: int) -> int:
    """In bytes for each block."""
    return cupy().cuda.Device(device).attributes["MaxSharedMemoryPerBlockOptin"]


def _on_device(device: int, function: Callable[..., Any], *args: Any) -> Any:
    if device == current_device():  # the usual case, on the path of every launch
        return function(*args)
    with cupy().cuda.Device(device):
        return function(*args)


def empty(shape: tuple[int, ...], dtype: Any, device: int) -> Any:
    return _on_device(device, cupy().ndarray, shape, dtype)


def zeros(length: int, dtype: Any, device: int) -> Any:
    return _on_device(device, cupy().zeros, length, dtype)


def copy_bytes(target: int, source: int, count: int, device: int, *, wait: bool) -> None:
    """Between any two places, in order with the other work on the device's current stream."""
    cuda = cupy().cuda
    with cuda.Device(device):
        stream = cuda.get_current_stream()
        cuda.runtime.memcpyAsync(target, source, count, cuda.runtime.memcpyDefault, stream.ptr)
        if wait:
            stream.synchronize()


class LoadedKernel:
    def __init__(self, cubin: bytes, entry: str, threads: int, shared_bytes: int, device: int) -> None:
        self.device, self.threads, self.shared_bytes = device, threads, shared_bytes
        with cupy().cuda.Device(device):
            self.module = cupy().cuda.Module()
            self.module.load(cubin)
            self.function = self.module.get_function(entry)
            if shared_bytes:
                driver = cupy().cuda.driver
                attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.funcSetAttribute(self.function.ptr, attribute, shared_bytes)


class PackedLaunch:
    """Keeps the bytes of its parameters, since converting them all anew takes longer than the launch."""

    def __init__(self, kernel: LoadedKernel, blocks: tuple[int, ...], parameters: Sequence[bytes]) -> None:
        self.kernel, self._cuda, self._lock = kernel, cupy().cuda, threading.Lock()
        self._values = [ctypes.create_string_buffer(x, len(x)) for x in parameters]
        self._pointers = (ctypes.c_void_p * len(parameters))(*map(ctypes.addressof, self._values))
        self._head = kernel.function.ptr, *(*blocks, 1, 1)[:3], kernel.threads, 1, 1, kernel.shared_bytes

    def run(self, changes: Sequence[tuple[int, bytes]] = ()) -> None:
        """On CuPy's current stream, after some parameters have got new values."""
        _on_device(self.kernel.device, self._run, changes)

    def _run(self, changes: Sequence[tuple[int, bytes]]) -> None:
        cuda = self._cuda
        if not cuda.driver.ctxGetCurrent():  # in a thread that has not used the GPU yet
            cuda.runtime.setDevice(self.kernel.device)
        with self._lock:
            for place, value in changes:
                self._values[place].raw = value
            stream = cuda.get_current_stream(self.kernel.device).ptr
            cuda.driver.launchKernel(*self._head, stream, ctypes.addressof(self._pointers), 0)
