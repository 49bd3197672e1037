"""Two simulated H100s. The methods in camel case take the place of CuPy's wrappers of those CUDA calls."""

import bisect
import ctypes
import itertools
import math
import threading
from collections import deque
from functools import partial

import numpy as np

from warpsimd.ir.semantics.memory import Memory
from warpsimd.runtime.tensor_maps import MAP_BYTES

# The keys are values of the enum cudaDeviceAttr.
ATTRIBUTES = {
    16: 132,  # cudaDevAttrMultiProcessorCount
    38: 1024,  # cudaDevAttrL2CacheSize
    75: 9,  # cudaDevAttrComputeCapabilityMajor
    76: 0,  # cudaDevAttrComputeCapabilityMinor
    97: 227 * 1024,  # cudaDevAttrMaxSharedMemoryPerBlockOptin
}


class Stream:
    """A queue of work that runs only on demand. During a graph capture, the work goes to `captured`."""

    def __init__(self, is_blocking):
        self.is_blocking = is_blocking
        self.queue, self.done = deque(), 0
        self.captured = None

    def wait_point(self):
        """Returns a function that runs this stream up to the work that is queued now, like an event."""
        return partial(self.run, self.done + len(self.queue))

    def run(self, until=math.inf):
        while self.queue and self.done < until:
            self.done += 1
            self.queue.popleft()()


class Card:
    def __init__(self):
        self.handles = itertools.count(16)
        self.streams = dict.fromkeys((0, 1), Stream(is_blocking=False))
        self.events, self.graphs, self.modules = {}, {}, {}
        self.compiled = {}  # It maps each cubin to its programs, keyed by their bytes of shared memory.
        self.unloaded = set()  # A kernel must not run from one of these modules.
        self.shared_limits = {}
        self.contexts = set()  # These devices have a CUDA context.
        self.starts, self.allocations = [], {}  # Memory is never freed, so a stale address cannot crash.
        self.thread = threading.local()
        self.lock = threading.RLock()
        self.clock = 0  # Simulated time advances by a launch's threads times its kernel's ops.
        self.errors = []

    def new_handle(self, table, entry):
        table[handle := next(self.handles)] = entry
        return handle

    def enqueue(self, handle, work):
        stream, legacy = self.streams[handle], self.streams[0]
        if stream.captured is not None:
            return stream.captured.append(work)
        # The legacy default stream waits for all blocking streams, and each of those waits for it.
        others = [x for x in self.streams.values() if x.is_blocking] if stream is legacy else []
        stream.queue += [x.wait_point() for x in others + [legacy] * stream.is_blocking if x.queue]
        stream.queue.append(work)

    # Devices

    def getDeviceCount(self):
        return 2

    def getDevice(self):
        return getattr(self.thread, "device", 0)

    def setDevice(self, device):
        self.thread.device = device
        self.contexts.add(device)

    def ctxGetCurrent(self):
        return getattr(self.thread, "device", -1) + 1

    def _ensure_context(self):
        self.setDevice(self.getDevice())

    def deviceGetAttribute(self, attribute, device):
        return ATTRIBUTES.get(attribute, 0)

    def getDeviceProperties(self, device):
        return {"name": b"simulated"}

    def deviceCanAccessPeer(self, device, peer):
        return 0

    def deviceSynchronize(self):
        for handle in list(self.streams):
            self.streamSynchronize(handle)

    # Memory

    def register_allocation(self, start, count, owner, device):
        bisect.insort(self.starts, start)
        self.allocations[start] = count, owner, device

    def allocation_at(self, address):
        """Returns the start, size and device of the allocation at `address`, or None for pageable memory."""
        start = self.starts[bisect.bisect(self.starts, address) - 1] if self.starts else math.inf
        if start <= address <= start + self.allocations[start][0]:
            return start, self.allocations[start][0], self.allocations[start][2]

    def hostAlloc(self, count, flags=0, device=None):
        memory = np.full(count + 512, 0xAB, np.uint8)
        start = memory.ctypes.data + -memory.ctypes.data % 512  # This rounds the address up to 512 bytes.
        self.register_allocation(start, count, memory, device)
        return start

    def malloc(self, count):
        self._ensure_context()
        return self.hostAlloc(count, device=self.getDevice())

    def pointerGetMemoryType(self, address):
        return self.pointerGetAttributes(address).type

    def pointerGetAttributes(self, address):
        from cupy.cuda.runtime import PointerAttributes

        self._ensure_context()
        allocation = self.allocation_at(address)
        # In cudaMemoryType, 0 is pageable memory, 1 is pinned host memory, and 2 is device memory.
        kind = 0 if not allocation else 1 if allocation[-1] is None else 2
        return PointerAttributes(allocation[-1] if kind == 2 else self.getDevice(), address, 0, kind)

    def memsetAsync(self, target, value, count, stream):
        self.enqueue(stream, partial(ctypes.memset, target, value, count))

    def memcpyAsync(self, target, source, count, kind, stream):
        # As in CUDA, pageable memory is read at once, and is written before the call returns.
        if not self.allocation_at(source):
            source = ctypes.string_at(source, count)
        self.enqueue(stream, partial(ctypes.memmove, target, source, count))
        if not self.allocation_at(target):
            self.streamSynchronize(stream)

    def memcpy(self, target, source, count, kind):
        self.memcpyAsync(target, source, count, kind, 0)

    # Streams, events and graphs

    def streamCreateWithPriority(self, flags, priority):
        return self.new_handle(self.streams, Stream(is_blocking=not flags))

    def streamSynchronize(self, stream):
        assert self.streams[stream].captured is None, "the host waits during a capture"
        self.enqueue(stream, lambda: None)
        self.streams[stream].run()

    def eventCreateWithFlags(self, flags):
        return self.new_handle(self.events, {})

    def eventRecord(self, event, stream):
        self.events[event] = state = {"capture": self.streams[stream].captured}
        self.enqueue(stream, lambda: state.update(time=self.clock))
        state["wait"] = self.streams[stream].wait_point()

    def streamWaitEvent(self, stream, event):
        assert self.events[event]["capture"] is self.streams[stream].captured, "a wait crosses a capture"
        self.enqueue(stream, self.events[event]["wait"])

    def eventQuery(self, event):
        return int("time" not in self.events[event])

    def eventSynchronize(self, event):
        self.events[event]["wait"]()

    def eventElapsedTime(self, start, end):
        return self.events[end]["time"] - self.events[start]["time"]

    def streamBeginCapture(self, stream):
        self.streams[stream].captured = []

    def streamIsCapturing(self, stream):
        return self.streams[stream].captured is not None

    def streamEndCapture(self, stream):
        captured, self.streams[stream].captured = self.streams[stream].captured, None
        return self.new_handle(self.graphs, captured)

    def graphInstantiate(self, graph):
        return graph

    def graphLaunch(self, graph, stream):
        for work in self.graphs[graph]:
            self.enqueue(stream, work)

    def release(self, handle):
        pass

    free = freeHost = streamDestroy = eventDestroy = graphDestroy = graphExecDestroy = release

    # Kernels

    def moduleLoadData(self, cubin):
        return self.new_handle(self.modules, (self.compiled[cubin], self.getDevice()))

    def moduleUnload(self, module):
        self.unloaded.add(module)

    def moduleGetFunction(self, module, name):
        return module

    def funcSetAttribute(self, function, attribute, value):
        self.shared_limits[function] = value

    def launchKernel(self, function, x, y, z, threads, _y, _z, shared, stream, pointers, extra):
        """Checks a launch, decodes its parameters from their bytes, and queues a run in the emulator."""
        programs, device = self.modules[function]
        assert shared <= self.shared_limits.get(function, 48 * 1024), "more shared memory than is allowed"
        program = programs[shared]
        source, lowered = program.source, program.lowered.function
        assert (threads, shared, device + 1) == (source.threads, source.shared_bytes, self.ctxGetCurrent())
        addresses = iter((ctypes.c_void_p * (len(source.params) + len(source.boxes))).from_address(pointers))
        # A number that only a fault reads is not passed. With 0 in its place, a division by it would fault.
        values = [param.type.dtype.type(not param.type.is_buffer) for param in lowered.params]
        for position in source.params:
            dtype = np.dtype(np.uint64) if lowered.params[position].type.is_buffer else values[position].dtype
            values[position] = np.frombuffer(ctypes.string_at(next(addresses), dtype.itemsize), dtype)[0]
        for box in source.boxes:  # A simulated tensor map holds only its array's address, as text.
            assert int(ctypes.string_at(next(addresses), MAP_BYTES)) == (values[box.param] or 16)
        for position, param in enumerate(lowered.params):
            if param.type.is_buffer:
                values[position] = self.memory_at(int(values[position]), param.type.dtype, device)

        def run():
            assert function not in self.unloaded
            self.clock += x * y * z * threads * sum(1 for _ in lowered.body.walk())
            program._emulator.run((x, y, z)[: len(lowered.grid.block_id)], values)

        self.enqueue(stream, run)

    def memory_at(self, address, dtype, device):
        if not address:
            return Memory(np.empty(0, dtype), 0)
        start, count, owner = self.allocation_at(address)
        assert owner == device
        raw = (ctypes.c_char * (count - count % dtype.itemsize)).from_address(start)
        return Memory(np.frombuffer(raw, dtype), (address - start) // dtype.itemsize)
