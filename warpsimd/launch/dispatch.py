"""Chooses the backend of a call: the one that is named, or else the one that suits its arrays."""

from collections.abc import Sequence

from warpsimd.launch.backends import Backend, CpuBackend, CudaBackend, EmulatorBackend, LoweredBackend
from warpsimd.launch.interpret.backend import PythonBackend
from warpsimd.runtime import gpu
from warpsimd.runtime.arrays import Array
from warpsimd.runtime.backends import named_backend, require_backend_name

_BY_NAME: dict[str, type[Backend]] = {
    backend.name: backend
    for backend in (PythonBackend, EmulatorBackend, LoweredBackend, CpuBackend, CudaBackend)
}


def choose_backend(arrays: Sequence[Array]) -> Backend:
    """The backend for a call on these arrays. A call with no arrays runs on the GPU, if there is one."""
    on_gpus = {array.device: array.name for array in arrays if array.device is not None}
    if len(on_gpus) > 1:
        locations = " and ".join(f"`{name}` is on GPU {device}" for device, name in on_gpus.items())
        raise ValueError(f"{locations}: move them to one GPU")
    device = next(iter(on_gpus), None)
    if name := named_backend():
        return _by_name(name, device)
    on_host = [array.name for array in arrays if array.device is None]
    if on_host and on_gpus:
        raise TypeError(
            f"`{on_host[0]}` is a host array but `{min(on_gpus.values())}` is on the GPU: move one "
            "with cupy.asarray(), cupy.asnumpy() or a tensor's to(), or name a backend with "
            "ws.backend(), which copies"
        )
    uses_gpu = bool(on_gpus) if arrays else gpu.has_gpu()
    return CudaBackend.for_device(device) if uses_gpu else EmulatorBackend()


def backend_for_device(device: int | None) -> Backend:
    """The backend for a call whose arrays are all on one GPU, or for None all on the host."""
    if name := named_backend():
        return _by_name(name, device)
    return EmulatorBackend() if device is None else CudaBackend(device)


def _by_name(name: str, device: int | None) -> Backend:
    # A name from anywhere but the environment has been checked already.
    return _BY_NAME[require_backend_name(name, "WARPSIMD_BACKEND")].for_device(device)
