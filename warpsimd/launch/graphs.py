"""`ws.graph`: a function's work on the GPU, captured once and replayed as a CUDA graph."""

import functools
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, overload

from warpsimd.captured.guards import Guard, Guards
from warpsimd.captured.scan import guards_of_host_code
from warpsimd.interop import torch_tensors
from warpsimd.interop.exchange import as_array
from warpsimd.interop.torch_tensors import call_uncompiled, is_being_compiled
from warpsimd.launch.arguments import ScalarArgument
from warpsimd.launch.decorated import MANY_RETRACES, put_bounded, require_function
from warpsimd.launch.fingerprints import Fingerprinter, Form
from warpsimd.reflection.function_builder import FunctionBuilder
from warpsimd.reflection.pickling import PickledAsArguments
from warpsimd.runtime import gpu, recording
from warpsimd.runtime.arrays import Array, is_array
from warpsimd.runtime.autograd import GraphNotifier
from warpsimd.runtime.recording import GpuLaunch, Recording

_Launch = Callable[[], None]
_F = TypeVar("_F", bound=Callable[..., Any])


class _Run(Recording):
    """The log of one run of the function: a plain run, or the capture that follows an `earlier` run."""

    def __init__(self, makes_dependent: bool, earlier: "_Run | None" = None) -> None:
        super().__init__()
        self.makes_dependent = makes_dependent
        self.uses_cupy = False  # whether any kernel got an array that is not on torch's memory
        self.state = Guards()  # on the Python state that the function may read, as the plain run left it
        self.addresses: set[int] = set()
        self.written_addresses: set[int] = set()
        self.sources: list[str] = []
        self.numbers: list[tuple[object, ...]] = []  # the grid and the scalars of each launch
        self.persistent: list[Array] = []  # the arrays that both runs use, so the capture did not make them
        self._earlier_addresses = earlier.addresses if earlier else set()

    def will_write(self, array: Array) -> None:
        self.written_addresses.add(array.pointer)

    def launched(self, launch: GpuLaunch) -> None:
        super().launched(launch)
        arrays = [x for x in launch.parameters if isinstance(x, Array)]
        self.uses_cupy |= any(torch_tensors.owner_of(x.owner) is None for x in arrays)
        self.sources.append(launch.source)
        scalars = (x.number.tobytes() for x in launch.parameters if isinstance(x, ScalarArgument))
        self.numbers.append((launch.blocks, *scalars))
        self.addresses.update(x.pointer for x in arrays)
        self.persistent += [x for x in arrays if x.pointer in self._earlier_addresses]


class _Keys(Fingerprinter):
    """Gives a call's key, or None, and the object in each slot. The key holds all the values too."""

    def add_ending(self, code: FunctionBuilder, form: Form, values: str) -> None:
        given = [f"x{slot}" for slot in range(len(form.kinds))]
        others = ", ".join(name for name in values.split(", ") if name not in given)
        # A frozenset caches its hash, where a tuple would be hashed again for every call.
        code.add(f"return ({{}}, key, {others}), [{', '.join(given)}]", frozenset([form]))

    def without_fingerprint(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return None, []


@dataclass(slots=True)
class _Captured:
    launch: _Launch
    result: Any
    state: Guards
    holds: Callable[[], bool]  # `state.hold`, looked up once
    kept_alive: Any  # the memory that the graph uses
    notifier: GraphNotifier | None


class Graph(PickledAsArguments, Generic[_F]):
    """A function that `ws.graph` has decorated. It is called just as the function is."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], dependent: bool) -> None:
        require_function(function, "capture", "ws.graph")
        functools.update_wrapper(self, function, updated=())
        self._function, self._dependent = function, dependent
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._known: dict[Hashable, _Run | _Captured] = {}
        self._keys = _Keys(lambda *form: ())
        self._misses = 0  # the plain runs since the last replay
        self._changes = Counter[str]()  # how often each piece of Python state has ruled out a replay

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_being_compiled():
            return call_uncompiled(self._call, args, kwargs)
        key, given = self._keys.call(args, kwargs)
        known = self._known.get(key)
        if type(known) is _Captured and known.holds():
            self._misses = 0
            if known.notifier:
                known.notifier.before_replay(given)
            known.launch()
            return known.result
        cannot_be_captured = isinstance(known, _Run) and known.not_replayable_because
        if isinstance(known, _Run) and not (cannot_be_captured or known.state.changed()):
            return self._capture(key, known, args, kwargs)
        if cannot_be_captured or recording.current():  # in the second case, it is part of an outer graph
            return self._function(*args, **kwargs)
        if known and (name := known.state.changed()):
            self._changes[name] += 1
            if self._changes[name] == MANY_RETRACES:
                self._warn(
                    f"the values that it may read keep changing, such as `{name}`: pass that as an argument",
                    depth=3,
                )
        # Logging a run is slow, so a function that is never replayed is logged only now and then.
        if self._misses > MANY_RETRACES and self._misses % MANY_RETRACES:
            self._misses += 1
            return self._function(*args, **kwargs)
        return self._run_plainly(args, kwargs)

    if TYPE_CHECKING:
        __call__: _F
    else:
        __call__ = _call

    def _arguments(self) -> tuple[Any, ...]:
        return self._function, self._dependent

    def _run_plainly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs and logs the function. This compiles and loads its kernels, which a capture must not do."""
        with _Run(self._dependent).active() as run:
            result = self._function(*args, **kwargs)
        if run.device is not None:
            key, given = self._keys.call(args, kwargs)  # CuPy may be newly imported
            run.uses_torch |= any(map(torch_tensors.is_tensor, given))  # torch's own ops are not logged
            if key is None:
                run.not_replayable_because = (
                    run.not_replayable_because or "an argument is not a GPU array, a number or a constant"
                )
            else:
                run.state = Guards.joined([guards_of_host_code(*self._roots(given)), *run.guards])
                put_bounded(self._known, key, run)
            self._misses += 1
            if self._misses == MANY_RETRACES and not run.not_replayable_because:
                self._warn("its arrays' addresses, its numbers or the values that it may read keep changing")
            elif run.not_replayable_because:
                self._warn(run.not_replayable_because)
        return result

    def _roots(self, given: list[Any]) -> list[Any]:
        """The objects from which the search for Python state starts."""
        return [self._function, *(x for x in given if callable(x) or isinstance(x, Enum))]

    def _warn(self, reason: str, depth: int = 4) -> None:
        warnings.warn(f"{self._name} does not run as a graph: {reason}", stacklevel=depth)

    def _capture(self, key: Hashable, earlier: _Run, args: Any, kwargs: Any) -> Any:
        """Captures the function, launches the graph once, and returns the function's result."""
        assert earlier.device is not None
        _, given = self._keys.call(args, kwargs)
        state = guards_of_host_code(*self._roots(given), name=self._name)
        run, allocate = _Run(self._dependent, earlier), gpu.private_allocator()
        notifier = GraphNotifier(given)
        capture = _capture_with_torch if earlier.uses_torch else _capture_with_cupy
        with gpu.using(earlier.device), gpu.cupy().cuda.using_allocator(allocate), run.active():
            launch, result = capture(functools.partial(self._function, *args, **kwargs), earlier.device)
        if earlier.uses_torch and run.uses_cupy:
            launch = functools.partial(_on_both_streams, launch, earlier.device)
        launch()
        if name := state.changed():
            run.not_replayable_because = f"it rebinds `{name}` or changes it, which a replay would not"
        elif run.sources == earlier.sources and run.numbers != earlier.numbers:
            run.not_replayable_because = (
                "it gives its kernels other numbers each time, as from a clock or a random draw"
            )
        if run.not_replayable_because:
            earlier.not_replayable_because = run.not_replayable_because
            self._warn(run.not_replayable_because)
        else:
            # The graph keeps its arrays alive, except the arguments: it is replayed only for a call that has
            # live arrays at their addresses.
            arguments = [Array.of(x, "") for x in map(as_array, given) if is_array(x)]
            held = [x for x in run.persistent if not any(map(x.spans_meet, arguments))]
            state = guards_of_host_code(*self._roots(given), with_stores=True)
            guards = Guards.joined([state, *run.guards, _torch_modes() if earlier.uses_torch else Guards()])
            written = [x for x in held if x.pointer in run.written_addresses]
            needed = notifier if notifier.after_capture(run, given, held, written, result) else None
            put_bounded(
                self._known, key, _Captured(launch, result, guards, guards.hold, (allocate, held), needed)
            )
        return result


def _torch_modes() -> Guards:
    """Guards on grad mode and autocast. torch's operations read those in C++, which cannot be scanned."""
    torch = sys.modules["torch"]
    reads = [torch.is_grad_enabled, torch.is_autocast_enabled]
    if torch.is_autocast_enabled():
        reads.append(functools.partial(torch.get_autocast_dtype, "cuda"))
    return Guards(Guard(read, read(), "torch's mode") for read in reads)


def _capture_with_cupy(work: Callable[[], Any], device: int) -> tuple[_Launch, Any]:
    with gpu.on_stream(stream := gpu.cupy().cuda.Stream(non_blocking=True)):
        stream.begin_capture()
        try:
            result = work()
        finally:
            captured = stream.end_capture()

    def launch() -> None:
        if gpu.current_device() == device:
            return captured.launch()
        with gpu.using(device):
            captured.launch()

    return launch, result


def _capture_with_torch(work: Callable[[], Any], device: int) -> tuple[_Launch, Any]:
    """torch must do the capturing, to give the graph a private memory pool and its own random state."""
    cuda = sys.modules["torch"].cuda
    captured = cuda.CUDAGraph()
    # The stricter modes forbid cudaMalloc during a capture, so CuPy's pool could not grow.
    capture = cuda.graph(captured, stream=cuda.Stream(device), capture_error_mode="relaxed")
    # The first context restores the current stream, which a capture that fails does not do.
    with cuda.stream(cuda.current_stream(device)), capture, torch_tensors.using_torch_stream(device):
        result = work()
    return captured.replay, result


def _on_both_streams(launch: _Launch, device: int) -> None:
    """Launches on torch's stream, in order with the work on CuPy's."""
    with gpu.using(device), gpu.joined(torch_tensors.current_stream(device), device):
        launch()


class _GraphDecorator(Protocol):
    def __call__(self, function: _F) -> Graph[_F]: ...


@overload
def graph(function: _F, *, dependent: bool = ...) -> Graph[_F]: ...
@overload
def graph(*, dependent: bool = ...) -> _GraphDecorator: ...
def graph(function: Any = ..., *, dependent: bool = False) -> Any:
    """Replays a host function's work on the GPU as a CUDA graph, to save the cost of launching.

    The first call with some arrays, numbers and constants runs the function, the second captures it, and
    later ones replay the capture. Each replay overwrites the results of the last. Arrays at other addresses,
    other numbers, or a change in Python state that the function may read start that sequence again.

    A function that cannot be captured, such as one that waits for the GPU, runs plainly with a warning. On
    the CPU backends it always runs plainly. With `dependent=True`, every kernel in it gets a dependent
    launch.
    """
    decorate = functools.partial(Graph, dependent=bool(dependent))
    return decorate if function is ... else decorate(function)
