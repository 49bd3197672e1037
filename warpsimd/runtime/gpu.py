"""Devices, streams and memory of the GPU, through CuPy. CuPy is imported only when it is first needed."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from warpsimd.errors import Error
from warpsimd.ir.dtypes import FP8, U8
from warpsimd.runtime import recording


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
        cupy.cuda.runtime.getDeviceCount()  # this raises if there is no GPU
    except RuntimeError as error:
        raise Error(
            f'the "cuda" backend needs an NVIDIA GPU and its driver, and found none ({error})'
        ) from error
    return cupy


@cache
def has_gpu() -> bool:
    """Whether there is an NVIDIA GPU, and CuPy to reach it.

    The first call imports CuPy, and the answer is kept. It does not say whether the card is new enough or
    NVRTC is installed: `python -m warpsimd` does.
    """
    try:
        cupy()
    except Error:
        return False
    return True


def synchronize() -> None:
    """Waits for all the work on the current GPU, on every stream.

    It does nothing if there is no GPU, CuPy has not been imported, or that GPU has no context yet. A function
    that calls it cannot be captured by `ws.graph`.
    """
    if "cupy" in sys.modules and has_gpu():
        recording.log().not_replayable_because = "it waits for the GPU, by ws.synchronize()"
        if _is_in_use(current_device()):
            cupy().cuda.Device().synchronize()


# Devices


def current_device() -> int:
    return cupy().cuda.runtime.getDevice()


def name(device: int) -> str:
    return cupy().cuda.runtime.getDeviceProperties(device)["name"].decode()


def _is_in_use(device: int) -> bool:
    """Whether the device has a context. Most runtime calls would create one, which takes hundreds of MB."""
    if cupy().cuda.driver.ctxGetCurrent() and device == current_device():
        return True
    from cuda.bindings import driver  # CuPy does not wrap this call

    status, _, is_active = driver.cuDevicePrimaryCtxGetState(device)
    return not status and bool(is_active)


@contextmanager
def using(device: int) -> Iterator[None]:
    """Makes a device current. The earlier one is restored only if it has a context, or it would get one."""
    cuda, before = cupy().cuda, current_device()
    goes_back = before != device and _is_in_use(before)
    if before != device or not cuda.driver.ctxGetCurrent():  # a thread that is new to the GPU has no context
        cuda.runtime.setDevice(device)
    try:
        yield
    finally:
        if goes_back:
            cuda.runtime.setDevice(before)


def _attributes_at(address: int) -> Any:
    """The attributes of a pointer. Any GPU can answer, so this asks one that has a context already."""
    runtime, current = cupy().cuda.runtime, current_device()
    candidates = current, *range(runtime.getDeviceCount())
    with using(next(filter(_is_in_use, candidates), current)):
        return runtime.pointerGetAttributes(address)


def device_at(address: int) -> int:
    """The GPU whose memory this is. An empty array may have no address, and is on the current one."""
    return device if address and (device := _attributes_at(address).device) >= 0 else current_device()


# Streams. An int is a stream's handle.


def current_stream(device: int) -> int:
    return cupy().cuda.get_current_stream(device).ptr


@contextmanager
def on_stream(stream: Any) -> Iterator[None]:
    """Makes a CuPy stream current. Its own `with` would not restore one that was chosen by `use()`."""
    before = cupy().cuda.get_current_stream()
    try:
        with stream:
            yield
    finally:
        before.use()


def _make_wait(waiter: int, leader: int) -> None:
    cuda = cupy().cuda
    event = cuda.Event(disable_timing=True)
    cuda.runtime.eventRecord(event.ptr, leader)
    cuda.runtime.streamWaitEvent(waiter, event.ptr)


def _is_capturing(stream: int) -> bool:
    return bool(stream and cupy().cuda.runtime.streamIsCapturing(stream))


def _needs_ordering(stream: int, own: int) -> bool:
    """Whether another stream must be ordered with CuPy's. One that is being captured cannot be."""
    return stream != own and not _is_capturing(stream)


def follow(stream: int, device: int) -> None:
    """Makes CuPy's current stream wait for the work that is queued on `stream` so far."""
    if stream != (own := current_stream(device)):
        with using(device):
            if _needs_ordering(stream, own):
                _make_wait(own, stream)


def release_fence(device: int, owners_stream: int | None = None) -> Callable[[], None]:
    """Returns a function to call before memory goes back to an owner that knows nothing of CuPy's streams.

    That function makes `owners_stream`, or for None the host, wait for two of CuPy's streams: the one that is
    current now, and the one that is current when it is called.
    """
    cuda = cupy().cuda
    first = cuda.get_current_stream(device)  # the object, not the handle, so that the stream stays alive

    def fence() -> None:
        for stream in {first.ptr, current_stream(device)} - {owners_stream}:
            with using(device):
                if _is_capturing(stream) or _is_capturing(owners_stream or 0):
                    continue
                if owners_stream is None:
                    cuda.runtime.streamSynchronize(stream)
                else:
                    _make_wait(owners_stream, stream)

    return fence


@contextmanager
def joined(stream: int, device: int) -> Iterator[None]:
    """Orders the block's work on `stream` after the earlier work on CuPy's stream, and before the later."""
    if _needs_ordering(stream, own := current_stream(device)):
        _make_wait(stream, own)
    try:
        yield
    finally:
        follow(stream, device)


def wait(device: int) -> None:
    with using(device):
        cupy().cuda.get_current_stream().synchronize()


def seconds_for(work: Callable[[], Any]) -> float:
    """Times work on the current stream.

    It first flushes the L2 cache, which also keeps the card busy while the host makes its launches.
    """
    cuda = cupy().cuda
    start, end = cuda.Event(), cuda.Event()
    cupy().zeros(4 * cuda.Device().attributes["L2CacheSize"], "u1")
    start.record()
    work()
    end.record()
    end.synchronize()
    return cuda.get_elapsed_time(start, end) / 1e3


# Memory


def ndarray(shape: tuple[int, ...], dtype: Any, *memory_and_strides: Any) -> Any:
    """Like `cupy.ndarray`. CuPy refuses to make an array of fp8, but it can view bytes as one."""
    if dtype in FP8:
        return cupy().ndarray(shape, U8, *memory_and_strides).view(dtype)
    return cupy().ndarray(shape, dtype, *memory_and_strides)


def empty(shape: tuple[int, ...], dtype: Any, device: int, zeroed: bool) -> Any:
    if dtype in FP8:
        return empty(shape, U8, device, zeroed).view(dtype)
    allocate = cupy().zeros if zeroed else cupy().ndarray
    if device == current_device():
        return allocate(shape, dtype)
    with using(device):
        return allocate(shape, dtype)


@cache
def _read_only_memory() -> type:
    """A class that marks memory as read-only. CuPy has no such flag, but views share their memory object."""
    return type("ReadOnlyMemory", (cupy().cuda.UnownedMemory,), {})


def is_read_only(array: Any) -> bool:
    return isinstance(array.data.mem, _read_only_memory())


def borrowed(start: int, count: int, owner: Any, device: int, read_only: bool = False) -> Any:
    """A CuPy pointer to `count` bytes that CuPy does not own. It keeps `owner` alive."""
    cuda = cupy().cuda
    memory = _read_only_memory() if read_only else cuda.UnownedMemory
    return cuda.MemoryPointer(memory(start, count, owner, device), 0)


def private_allocator() -> Callable[[int], Any]:
    """Returns an allocator with a pool of its own, which is freed once it and all its arrays are gone.

    A CuPy pool that is dropped never frees its memory, so here a list owns the blocks and the pool borrows
    them.
    """
    cuda, blocks = cupy().cuda, []

    def new_block(count: int) -> Any:
        blocks.append(block := cuda.Memory(count))
        return borrowed(block.ptr, count, None, current_device())

    pool = cuda.MemoryPool(new_block)

    def allocate(count: int) -> Any:
        part = pool.malloc(count)
        return borrowed(part.ptr, count, (part, pool), current_device())

    return allocate


def uploaded(x: Any) -> Any:
    """A copy of a NumPy array on the current GPU. The caller may then change or free the array."""
    if x.dtype in FP8:
        return uploaded(x.view(U8)).view(x.dtype)
    with using(current_device()):
        # CuPy copies pageable memory to a staging buffer at once, but reads pinned memory only when the
        # stream reaches the copy.
        is_pinned = bool(x.size and cupy().cuda.runtime.pointerGetAttributes(x.ctypes.data).type)
        return cupy().asarray(x, blocking=is_pinned)


def downloaded(x: Any) -> Any:
    """A copy of a CuPy array on the host. It avoids `using`, which is slow beside a small copy."""
    if x.dtype in FP8:
        return downloaded(x.view(U8)).view(x.dtype)
    if x.data.device_id == current_device() and cupy().cuda.driver.ctxGetCurrent():
        return x.get()
    with using(x.data.device_id):
        return x.get()


def copy_bytes(target: int, source: int, count: int, device: int, *, wait: bool) -> None:
    """Copies between any two addresses, of the host or a GPU, on the device's current stream."""
    cuda = cupy().cuda
    with using(device):
        stream = cuda.get_current_stream()
        cuda.runtime.memcpyAsync(target, source, count, cuda.runtime.memcpyDefault, stream.ptr)
        if wait:
            stream.synchronize()
