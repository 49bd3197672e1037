"""`ws.autotune`: picks a function's constants by timing it on the GPU."""

import functools
import itertools
import re
import statistics
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Generic, Literal, Never, Protocol, TypeVar, cast, overload

from warpsimd.codegen import disk_cache
from warpsimd.errors import CompileError
from warpsimd.interop import torch_tensors
from warpsimd.interop.exchange import as_array
from warpsimd.interop.torch_tensors import call_uncompiled, is_being_compiled
from warpsimd.ir.dtypes import DType
from warpsimd.language.vectors import Vector
from warpsimd.launch.arguments import constant_key
from warpsimd.launch.decorated import put_bounded, require_function
from warpsimd.launch.dispatch import choose_backend
from warpsimd.launch.export.compiled import Compiled, CompiledForCpu
from warpsimd.launch.grids import GridSpec
from warpsimd.launch.kernel import Kernel
from warpsimd.launch.mapped_typing import MappedSignature
from warpsimd.launch.on_copies import map_leaves
from warpsimd.reflection.pickling import PickledAsArguments
from warpsimd.runtime import gpu, recording
from warpsimd.runtime.arrays import Array, is_array, snapshot
from warpsimd.runtime.recording import GpuLaunch, Recording
from warpsimd.symbolic.paths import Unrepeatable

Config = dict[str, Any]
ROUNDS = 9  # the timings of each config, of which the median counts

_F = TypeVar("_F", bound=Callable[..., Any])
_R = TypeVar("_R")


class _Trial(Recording):
    """Runs a function, and can undo what that does to its arrays, and to any other that its kernels write."""

    def __init__(self, run: Callable[[], Any], arrays: list[Array]) -> None:
        super().__init__()
        self.run, self.launches = run, list[tuple[str, tuple[int, ...]]]()
        self._covered: list[range] = []  # the addresses that have a snapshot already, or need none
        self._allocated: list[Any] = []  # kept alive, so that no other array gets their addresses
        self._restorers: list[Callable[[], None]] = []
        self._devices = {x.device for x in arrays}
        self._synchronize()
        for array in arrays:
            self.will_write(array)
        self._synchronize()

    def _synchronize(self) -> None:
        """Waits for whole devices, since the function may use any stream."""
        for device in {*self._devices, self.device}:
            if device is not None:
                with gpu.using(device):
                    gpu.synchronize()

    def allocate(self, shape: tuple[int, ...], dtype: DType, device: int, zeroed: bool) -> Any:
        """An uninitialised array is never restored: it had no contents, and the function may cache it."""
        array = super().allocate(shape, dtype, device, zeroed)
        if not zeroed:
            self._allocated.append(array)
            self._covered.append(range(*Array.of(array, "").span()))
        return array

    def will_write(self, array: Array) -> None:
        low, high = array.span()
        if not (array.read_only or any(x.start <= low and high <= x.stop for x in self._covered)):
            with recording.paused():
                self._restorers.append(snapshot(array))
            if array.device is not None:  # on the host, the gaps between the elements are not restored
                self._covered.append(range(low, high))

    def launched(self, launch: GpuLaunch) -> None:
        super().launched(launch)
        self.launches.append((launch.source, launch.blocks))

    def undo(self) -> None:
        self._synchronize()
        for restore in reversed(self._restorers):
            restore()
        self._synchronize()

    def seconds(self) -> float:
        assert self.device is not None
        times = []
        with gpu.using(self.device), ExitStack() as stack:
            if self.uses_torch:
                stack.enter_context(torch_tensors.using_torch_stream_and_memory(self.device))
            for _ in range(ROUNDS):
                self.undo()  # each round starts from the same data, such as counters at zero
                times.append(gpu.seconds_for(self.run))
        return statistics.median(times)


@contextmanager
def _tried(run: Callable[[], Any], arrays: list[Array]) -> Iterator[_Trial]:
    """Runs the function once, and restores its arrays when the block ends."""
    trial = _Trial(run, arrays)
    try:
        with trial.active():
            run()
        yield trial
    finally:
        trial.undo()


def _size_class(x: Any) -> Hashable:
    """The default key of an argument. Sizes and ints count by the power of two that they round up to."""
    if isinstance(x, tuple | list):
        return tuple(map(_size_class, x))
    if hasattr(x, "shape") and not isinstance(x, type | Vector):
        return x.dtype, *[max(size - 1, 0).bit_length() for size in x.shape]
    if x.__class__ is int:
        return max(x - 1, 0).bit_length()
    return x if isinstance(x, bool | str | type | None) else x.__class__


class Tuned(PickledAsArguments, Generic[_F]):
    """A function that `ws.autotune` has decorated. A call may fix any tuned parameter, by keyword."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Any, configs: list[Config], key: Callable[..., Hashable] | None) -> None:
        require_function(function, "tune", "ws.autotune(configs)")
        functools.update_wrapper(self, function, updated=())
        self._function, self._configs, self._key = function, configs, key
        self._choices: dict[Hashable, Config] = {}

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_being_compiled():
            return call_uncompiled(self._call, args, kwargs)
        return self._function(*args, **{**self.choice(*args, **kwargs), **kwargs})

    if TYPE_CHECKING:
        __call__: _F
    else:
        __call__ = _call

    def __getitem__(self, grid: GridSpec | Callable[[Config], GridSpec]) -> "Tuned[Callable[..., None]]":
        """Gives a tuned kernel its grid. For any other function it is a TypeError.

        The grid may be a function of the config. Then the config may hold names that only the grid uses.
        """
        if not isinstance(kernel := self._function, Kernel):
            raise TypeError("only a tuned ws.kernel takes a grid")
        own, tuned = kernel._signature.declared.keys(), self._configs[0].keys()
        if not callable(grid) and (unknown := tuned - own):
            raise TypeError(f"`{min(unknown)}` is tuned, but neither {kernel._name}() nor its grid takes it")

        def with_config(method: str) -> Callable[..., Any]:
            def call(*args: Any, **kwargs: Any) -> Any:
                config = {name: kwargs[name] if name in own else kwargs.pop(name) for name in tuned}
                return getattr(kernel[grid(config) if callable(grid) else grid], method)(*args, **kwargs)

            return call

        launch = with_config("__call__")
        launch.__name__, vars(launch)["compile"] = kernel._name, with_config("compile")
        with_grid = object.__new__(Tuned)  # a shallow copy, which shares the choices made so far
        vars(with_grid).update(vars(self), _function=launch)
        vars(with_grid).pop("_carrier", None)  # it holds the kernel with no grid
        return with_grid

    def _arguments(self) -> tuple[Any, ...]:
        """The choices are left out, since the process that unpickles it may have another card."""
        return self._function, self._configs, self._key

    @overload
    def compile(self, /, *args: object, arch: Literal["cpu"], **kwargs: object) -> CompiledForCpu: ...  # type: ignore[overload-overlap]
    @overload
    def compile(self, /, *args: object, arch: str = ..., **kwargs: object) -> Compiled: ...
    def compile(self, /, *args: object, arch: str = "sm_90", **kwargs: object) -> Compiled | CompiledForCpu:
        """Compiles with the config that `choice` gives for these arguments, which may mean tuning first.

        It is a TypeError for a plain function, and for a kernel that has not been given a grid.
        """
        if not hasattr(self._function, "compile"):
            raise TypeError("only a tuned ws.kernel, ws.jit or ws.elementwise function can be compiled")
        return self._function.compile(*args, arch=arch, **self.choice(*args, **kwargs) | kwargs)

    def choice(self, /, *args: Any, **kwargs: Any) -> Config:
        """The config that a call with these arguments gets, as a new dict. It tunes now if it has not yet.

        Tuned parameters that are passed by keyword keep their values, and only the others are tuned.
        """
        given = {name: kwargs.pop(name) for name in self._configs[0] if name in kwargs}
        if len(given) == len(self._configs[0]):
            return given
        sizes = self._key(*args, **kwargs) if self._key else _size_class((*args, *kwargs.items()))
        key = sizes, *[(name, constant_key(name, x)) for name, x in given.items()]
        if (config := self._choices.get(key)) is None:
            arrays = _arrays_in(args, kwargs)
            configs = [config | given for config in self._configs]
            if choose_backend(arrays).device is None:  # the emulator's times say nothing of a GPU's
                return configs[0]
            if recording.log().is_dry:  # Stand-ins cannot be timed.
                raise Unrepeatable
            with recording.paused():
                config = self._fastest(
                    configs, functools.partial(self._function, *args, **kwargs), arrays, key
                )
            put_bounded(self._choices, key, config)
        return dict(config)

    def _fastest(
        self, configs: list[Config], call: Callable[..., Any], arrays: list[Array], key: Hashable
    ) -> Config:
        runs, errors = [functools.partial(call, **config) for config in configs], []
        launches: dict[int, Any] = {}
        for index, run in enumerate(runs):
            try:
                with _tried(run, arrays) as trial:
                    if trial.device is None:  # it launched nothing, so there is nothing to time
                        return configs[index]
                    launches[index] = gpu.name(trial.device), trial.launches
            except CompileError as error:  # such as too much shared memory for this card
                errors.append(error)
        if not launches:
            raise errors[0]

        def seconds(index: int) -> float:
            with _tried(runs[index], arrays) as trial:
                return trial.seconds()

        # The key on disk holds the CUDA that was timed, so a change to the code causes a new tuning. It also
        # holds the configs, since a run-time number does not show in the CUDA. Object addresses in their
        # reprs differ in each process, so those are removed.
        timed = repr((launches, key)) + re.sub(r" at 0x\w+", "", repr(configs))
        (best,) = disk_cache.fetch(timed, ["choice"], lambda: [b"%d" % min(launches, key=seconds)])
        return configs[int(best)]


def _arrays_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Array]:
    arrays: list[Array] = []

    def collect(name: str, x: Any) -> None:
        if is_array(view := as_array(x, name)):
            arrays.append(Array.of(view, name))

    for name, x in ("args", args), *kwargs.items():
        map_leaves(collect, name, x)
    return arrays


class _NeedsGrid(Protocol):
    """Makes a type checker refuse to call a tuned kernel that has no grid."""

    def __call__(self, *, a_kernel_needs_a_grid: Never) -> None: ...


class _TuningDecorator(Protocol):
    """Tuned parameters may be left out of a call, so the function keeps its result but not its signature."""

    @overload
    def __call__(self, function: Kernel) -> Tuned[_NeedsGrid]: ...
    @overload
    def __call__(self, function: MappedSignature[..., _R]) -> Tuned[MappedSignature[..., _R]]: ...
    @overload
    def __call__(self, function: Callable[..., _R]) -> Tuned[Callable[..., _R]]: ...


def autotune(
    configs: Mapping[str, Iterable[object]] | Iterable[Mapping[str, object]],
    *,
    key: Callable[..., Hashable] | None = None,
) -> _TuningDecorator:
    """Gives a function the fastest of some keyword arguments, chosen once for each `key(*args, **kwargs)`.

    `configs` is a list of dicts with the same names, or a dict of lists, which stands for all their
    combinations. The default key is the dtypes, with sizes and ints rounded up to powers of two.

    Tuning runs the function many times, and restores what that writes to its arrays. A config that raises a
    `CompileError` is skipped, unless they all do. The CPU backends time nothing, and take the first config.
    """
    try:
        if isinstance(configs, Mapping):
            if any(isinstance(choices, str) for choices in configs.values()):
                raise TypeError
            configs = [dict(zip(configs, row, strict=True)) for row in itertools.product(*configs.values())]
        listed = [dict(config) for config in configs]
    except (TypeError, ValueError):
        raise TypeError(f"autotune() takes a list of dicts or a dict of lists, not {configs!r}") from None
    if not (listed and listed[0]) or any(config.keys() != listed[0].keys() for config in listed):
        raise ValueError(f"autotune() needs at least one config, and the same names in each, not {listed}")
    if not (key is None or callable(key)):
        raise TypeError(f"`key` is a function of a call's arguments, not {key!r}")
    return cast(_TuningDecorator, functools.partial(Tuned, configs=listed, key=key))
