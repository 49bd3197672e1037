"""The short path of a call on the "cpu" backend. It repeats the one launch of an earlier call.

The checks of a full call take longer than a kernel on a megabyte. Unlike a GPU's replay, this one is pinned:
it serves only calls with the same layouts, numbers and overlap.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from warpsimd.captured.guards import Guards
from warpsimd.errors import KernelFault
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.launch.arguments import constant_key
from warpsimd.launch.backends import CpuBackend
from warpsimd.launch.decorated import put_bounded
from warpsimd.runtime import recording
from warpsimd.runtime.arrays import Array
from warpsimd.runtime.autograd import mark_written
from warpsimd.runtime.backends import named_backend
from warpsimd.runtime.memory_owners import storage_was_freed
from warpsimd.runtime.recording import CpuLaunch, Recording


class _Run(Recording):
    def __init__(self) -> None:
        super().__init__()
        self.launches: list[CpuLaunch] = []
        self.written: list[Array] = []
        self.is_repeatable = True

    def launched_on_cpu(self, launch: CpuLaunch) -> None:
        self.launches.append(launch)

    def will_write(self, array: Array) -> None:
        self.written.append(array)

    def ran_host_code(self) -> None:
        self.is_repeatable = False


class _Replay:
    """It numbers the arrays that are given, and then the new results. It keeps none of them alive."""

    def __init__(self, run: _Run, given: Sequence[Any], result: Any) -> None:
        """It is a KeyError if the run used or returned anything else, such as a copy."""
        (launch,), self.returns_tuple = run.launches, type(result) is tuple
        results = result if self.returns_tuple else () if result is None else (result,)
        new = [x for x in results if type(x) is np.ndarray and not any(x is y for y in given)]
        numbers = {id(x): number for number, x in enumerate([*given, *new])}
        self.kernel, self.blocks, self.words = launch.kernel, launch.blocks, launch.words
        self.arrays = {place: numbers[id(x.owner)] for place, x in launch.arrays.items()}
        self.written = [numbers[id(x.owner)] for x in run.written]
        self.results = [numbers[id(x)] for x in results]
        self.new = [(x.shape, x.dtype, None, 0, x.strides) for x in new]
        self.holds = Guards.joined(run.guards).hold
        described = [Array.of(x, "") for x in given]
        self.spans = [(x.span()[0] - x.pointer, x.span()[1] - x.pointer) for x in described]
        self.overlaps = self._overlaps([x.pointer for x in described])

    def _overlaps(self, addresses: Sequence[int]) -> list[int | None]:
        """For each pair of arrays, how far apart they are if their spans meet or touch."""
        pairs = combinations(zip(addresses, self.spans, strict=True), 2)
        return [b - a if a + x[0] <= b + y[1] and b + y[0] <= a + x[1] else None for (a, x), (b, y) in pairs]

    def applies(self, given: Sequence[Any], addresses: Sequence[int]) -> bool:
        is_freed = any(map(storage_was_freed, given))
        return not is_freed and self._overlaps(addresses) == self.overlaps and self.holds()

    def run(self, given: Sequence[Any], addresses: Sequence[int]) -> Any:
        new = [np.ndarray(*layout) for layout in self.new]
        arrays, addresses = [*given, *new], [*addresses, *[x.ctypes.data for x in new]]
        words = self.words.copy()
        for place, number in self.arrays.items():
            words[place] = addresses[number]
        for number in self.written:
            mark_written(arrays[number])
        self.kernel.launch(self.blocks, words, arrays)
        results = [arrays[number] for number in self.results]
        return (*results,) if self.returns_tuple else results[0] if results else None


class CpuReplayer:
    """Wraps the full call of a kernel, or of a `jit` or `elementwise` function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.replays: dict[Hashable, _Replay] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return CpuReplayer, (self.function,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if recording.current() or named_backend() != CpuBackend.name:
            return self.function(*args, **kwargs)
        given, addresses = list[Any](), list[int]()
        key = None
        with suppress(TypeError):
            key = *kwargs, _key_of((*args, *kwargs.values()), given, addresses)
        if key is None:
            return self.function(*args, **kwargs)
        if (replay := self.replays.get(key)) and replay.applies(given, addresses):
            with suppress(KernelFault):  # The full call meets it again, and says where it is.
                return replay.run(given, addresses)
        with _Run().active() as run:
            result = self.function(*args, **kwargs)
        if run.is_repeatable and len(run.launches) == 1 and run.launches[0].kernel.faults_again:
            with suppress(KeyError):
                put_bounded(self.replays, key, _Replay(run, given, result))
        return result


def _key_of(x: Any, given: list[Any], addresses: list[int]) -> Hashable:
    """Appends each array and its address. It is a TypeError for what is neither plain nor a constant."""
    if type(x) is tuple:
        return (*[_key_of(item, given, addresses) for item in x],)
    if type(x) is not np.ndarray:
        return constant_key("", x)
    twin = next((number for number, y in enumerate(given) if x is y), None)
    given.append(x)
    addresses.append(address := x.ctypes.data)
    return x.dtype, x.shape, x.strides, address % WIDEST_ACCESS, x.flags.writeable, twin
