"""Makes torch's CPU tensors pass for CUDA ones. An op first drains the current stream, and then runs."""

import threading
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

# These functions read no elements, so they need not wait for the stream.
LAYOUT_ONLY = {
    "__get__",
    "data_ptr",
    "stride",
    "storage_offset",
    "is_contiguous",
    "is_neg",
    "untyped_storage",
    "set_",
    "size",
    "dim",
}


def _gpu_index(device, card):
    """Returns the index of the GPU that `device` names, or None if it names no GPU."""
    if isinstance(device, str | torch.device) and (device := torch.device(device)).type == "cuda":
        return card.getDevice() if device.index is None else device.index


class CudaTensors(TorchFunctionMode):
    """Intercepts torch's functions. A tensor is "on the GPU" if its storage has a `simulated_device`."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def device_of(self, x):
        is_strided = isinstance(x, torch.Tensor) and x.layout == torch.strided
        return getattr(x.untyped_storage(), "simulated_device", None) if is_strided else None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        devices = [x for x in map(self.device_of, tree_leaves((args, kwargs))) if x is not None]
        device = devices[0] if devices else None
        if devices:
            answers = {"is_cuda": True, "is_cpu": False, "device": torch.device("cuda", device)}
            if name == "get_device" or (name == "__get__" and function.__self__.__name__ in answers):
                return device if name == "get_device" else answers[function.__self__.__name__]
            if name not in LAYOUT_ONLY:
                self.card.streamSynchronize(torch.cuda.current_stream().cuda_stream)
        if name in ("cuda", "cpu") or (name == "to" and args[1:] and isinstance(args[1], str | torch.device)):
            device = _gpu_index(args[1] if name == "to" else name, self.card)
            function, args = torch.clone, args[:1]  # A move between devices is a copy in host memory.
        elif "device" in kwargs:
            device = _gpu_index(kwargs.pop("device"), self.card)
            if name == "to":
                kwargs["copy"] = True
        result = function(*args, **kwargs)
        for x in tree_leaves(result):
            if device is not None and isinstance(x, torch.Tensor) and self.device_of(x) is None:
                (storage := x.untyped_storage()).simulated_device = device
                self.card.contexts.add(device)
                self.card.register_allocation(storage.data_ptr(), storage.nbytes(), storage, device)
        return result


def install(card):
    thread = threading.local()

    class Stream:
        def __init__(self, device=None, handle=None):
            self.cuda_stream = card.streamCreateWithPriority(1, 0) if handle is None else handle

        def synchronize(self):
            card.streamSynchronize(self.cuda_stream)

    class CUDAGraph:
        def replay(self):
            card.graphLaunch(self.handle, current_stream().cuda_stream)

    def current_stream(device=None):
        return getattr(thread, "stream", None) or Stream(handle=0)

    @contextmanager
    def entered(stream):
        before, thread.stream = current_stream(), stream
        try:
            yield
        finally:
            thread.stream = before

    @contextmanager
    def graph(captured, stream=None, capture_error_mode="global"):
        card.deviceSynchronize()
        with entered(stream := stream or Stream()):
            card.streamBeginCapture(stream.cuda_stream)
            try:
                yield
            finally:
                captured.handle = card.streamEndCapture(stream.cuda_stream)

    vars(torch.cuda).update(Stream=Stream, CUDAGraph=CUDAGraph, current_stream=current_stream, graph=graph)
    vars(torch.cuda).update(stream=entered, synchronize=card.deviceSynchronize, _sleep=lambda cycles: None)
    torch._C._cuda_getCurrentRawStream = lambda device: current_stream().cuda_stream
    torch._C._dynamo.guards._empty_strided_cuda = lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device="cuda:0"
    )
    torch._C._cuda_getDevice = lambda: 0  # torch can stay there while CUDA's context is another GPU's.
    return CudaTensors(card)
