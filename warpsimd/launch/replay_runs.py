"""The two runs of a function that a replay is made from: one on the call's arguments, and one on symbols."""

import itertools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from warpsimd.interop.exchange import ArrayExchange
from warpsimd.ir.dtypes import DType
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.launch.arguments import ScalarArgument
from warpsimd.reflection.array_types import is_tensor
from warpsimd.runtime.arrays import Array, address_of, device_of, empty, is_array
from warpsimd.runtime.recording import CpuLaunch, GpuLaunch, Recording, paused
from warpsimd.runtime.tensor_maps import TensorMap
from warpsimd.symbolic.arrays import Pointer, StandIn, row_major_strides
from warpsimd.symbolic.numbers import LARGEST, Integer, as_int, examples, pinned, symbol, within
from warpsimd.symbolic.paths import Atom, Path, Unrepeatable

# A dry run's new arrays lie this far from each other and from any real address, which proves them disjoint.
FAR_APART = 2**900
# Among more arrays than this, some sizes are likely to be equal by chance, so none are guessed to stay so.
MOST_RELATED_ARRAYS = 8


@dataclass(eq=False)
class Memory:
    """The memory of an argument, or of a new array. `name` is the variable that holds its address."""

    name: str
    address: int
    slot: int | None = None  # None for a new array


@dataclass(eq=False)
class Allocation:
    memory: Memory
    nbytes: int
    zeroed: bool
    result: Array | None = None  # the layout that the caller sees, unless this is scratch memory


class Free(NamedTuple):
    allocation: Allocation


class Place(NamedTuple):
    """What a launch's `Array` has as its `owner` once it is logged, so that the log keeps no memory alive."""

    memory: Memory
    offset: int


class Run(Recording, ABC):
    """Logs the steps of one run. Its result has an argument's `Memory` or an `Allocation` for each array."""

    def __init__(
        self, exchange: ArrayExchange, given: list[Any], inputs: dict[str, Any], is_for_cpu: bool
    ) -> None:
        """`given` has the object in each slot, and `inputs` the variables that a replay receives."""
        super().__init__()
        self.exchange, self.given, self.inputs, self.is_for_cpu = exchange, given, inputs, is_for_cpu
        self.path = Path()
        self.twins: dict[int, int] = {}  # For an array that is given again, it has its first slot.
        self.arguments: dict[Memory, Array] = {}
        self.stand_ins: dict[int, Array] = {}  # the same as symbols, by slot
        self.written: set[Memory] = set()
        self.steps: list[Allocation | Free | GpuLaunch | CpuLaunch] = []
        self.result: Any = None
        self._alive: list[Allocation] = []
        self._finalizers: list[weakref.finalize[Any, Any]] = []

    @abstractmethod
    def _locate(self, array: Array) -> Memory | None: ...

    @abstractmethod
    def _allocated(self, shape: tuple[int, ...], dtype: DType, device: int | None, zeroed: bool) -> Any: ...

    def allocate(self, shape: tuple[int, ...], dtype: DType, device: int, zeroed: bool) -> Any:
        self._uses_a_gpu()
        return self._allocated(shape, dtype, device, zeroed)

    def allocate_on_host(self, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> Any:
        if self.is_for_cpu:
            return self._allocated(shape, dtype, None, zeroed)
        return super().allocate_on_host(shape, dtype, zeroed)

    def _uses_a_gpu(self) -> None:
        if self.is_for_cpu:
            self.not_replayable_because = "it uses both the CPU and a GPU"

    def _run(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            with self.active():
                result = function(*args, **kwargs)
        finally:
            for finalizer in self._finalizers:
                finalizer.detach()
        self.result = self._described(result)
        return result

    def _add_allocation(self, memory: Memory, nbytes: int, zeroed: bool, holder: object) -> None:
        self._alive.append(allocation := Allocation(memory, nbytes, zeroed))
        self.steps.append(allocation)
        self._finalizers.append(weakref.finalize(holder, self._freed, allocation))

    def _freed(self, allocation: Allocation) -> None:
        self._alive.remove(allocation)
        self.steps.append(Free(allocation))

    def ran_host_code(self) -> None:
        self.not_replayable_because = "it runs code on the host"

    def launched(self, launch: GpuLaunch) -> None:
        super().launched(launch)
        self._uses_a_gpu()
        self._add_launch(launch)

    def launched_on_cpu(self, launch: CpuLaunch) -> None:
        if launch.kernel.may_fault and self.has_users_host_code:
            self.not_replayable_because = "its own code could catch a fault"
        self._add_launch(launch)

    def _add_launch(self, launch: GpuLaunch | CpuLaunch) -> None:
        self.steps.append(launch._replace(parameters=list(map(self._placed, launch.parameters))))

    def _placed(self, x: Any) -> Any:
        if isinstance(x, TensorMap):
            return x._replace(array=self._placed(x.array))
        if not isinstance(x, Array):
            return x
        if 0 in x.shape:  # An empty array's address is never used.
            return x._replace(owner=None)
        if not (memory := self._locate(x)):
            self.not_replayable_because = "it uses an array that it was not given and did not allocate"
        return x._replace(owner=memory and Place(memory, x.pointer - memory.address))

    def _described(self, result: Any) -> Any:
        if isinstance(result, tuple):
            return tuple.__new__(type(result), map(self._described, result))
        for memory, argument in reversed(self.arguments.items()):
            if argument.owner is result:
                return memory
        if is_array(result) and (allocation := self._filled_by(result)):
            return allocation
        if result is not None:
            self.not_replayable_because = "its result is neither an argument nor the whole of a new array"
        return None

    def _filled_by(self, result: Any) -> Allocation | None:
        for allocation in self._alive[:]:  # Garbage collection may remove one.
            if not allocation.result and address_of(result) == allocation.memory.address:
                array = Array.of(result, "")
                if array.span()[1] - array.pointer == result.nbytes == allocation.nbytes:
                    allocation.result = array._replace(owner=None)
                    return allocation
        return None

    def _symbolic_slots(self) -> list[Any]:
        """What each slot holds in a dry run: a stand-in, a symbol, or the constant that it was given."""
        slots, sizes = self.given[:], dict[int, Any]()
        firsts: dict[int, int] = {}
        has_many_arrays = sum(name.startswith("address") for name in self.inputs) > MOST_RELATED_ARRAYS
        for slot, x in enumerate(self.given):
            has_address = f"address{slot}" in self.inputs
            if has_address and self.has_users_host_code and firsts.setdefault(id(x), slot) != slot:
                slots[slot], self.twins[slot] = slots[firsts[id(x)]], firsts[id(x)]
            elif has_address:
                slots[slot] = self._stand_in(slot, None if has_many_arrays else sizes)
                self.stand_ins[slot] = Array.of(slots[slot], "")
            elif f"x{slot}" in self.inputs:
                slots[slot] = symbol(self.path, f"x{slot}", (), x)
        return slots

    def _stand_in(self, slot: int, sizes: dict[int, Any] | None) -> StandIn:
        """Guesses that 0 and 1 stay, and that equal sizes stay equal. Most later checks then cost nothing."""
        view, path = self.exchange.view(self.given[slot]), self.path

        def variable(name: str, axis: int, least: int, guess: int | None = None) -> Any:
            example = self.inputs[f"{name}{slot}"][axis]
            atom = Atom(f"{name}{slot}_{axis}", bounds=within(least, LARGEST))
            found = Integer(path, path.atom(atom), example)
            for known in guess, 0, 1, (sizes or {}).get(example):
                if known is not None and examples(known) == example and found == known:
                    return known
            is_long = name == "shape" and found > 1
            return sizes.setdefault(example, found) if is_long and sizes is not None else found

        shape = [variable("shape", axis, 0) for axis in range(view.ndim)]
        # torch counts strides in elements, and has no negative ones.
        unit, least = (view.itemsize, 0) if is_tensor(self.given[slot]) else (1, -LARGEST)
        strides, following = list[int](), view.itemsize // unit
        for axis in reversed(range(view.ndim)):
            stride = variable("strides", axis, least, guess=following)
            strides, following = [stride * unit, *strides], stride * shape[axis]
        rest = (address := self.inputs[f"address{slot}"]) % WIDEST_ACCESS  # It is in the fingerprint.
        aligned = f"address{slot} - {rest}" if rest else f"address{slot}"
        atom = Atom(aligned, bounds=within(0, LARGEST), multiple=WIDEST_ACCESS)
        pointer = Integer(path, path.atom(atom), address - rest) + rest
        memory = Memory(f"address{slot}", pointer, slot)
        data = Pointer(pointer, device_of(view, ""), memory, not self.is_for_cpu or view.flags.writeable)
        return StandIn(data, view.dtype, shape, strides)


class FullRun(Run):
    """The run that does the call's work. It tells arrays apart by their addresses."""

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        for slot, x in enumerate(map(self.exchange.view, self.given)):
            if f"address{slot}" in self.inputs:
                try:
                    array = Array.of(x, "") if is_array(x) else None
                except (TypeError, ValueError):  # The function raises it again, with the name.
                    array = None
                if array:
                    self.arguments[Memory(f"address{slot}", array.pointer, slot)] = array
                else:
                    self.not_replayable_because = "an argument is not an array that kernels can take"
        return self._run(function, args, kwargs)

    def _allocated(self, shape: tuple[int, ...], dtype: DType, device: int | None, zeroed: bool) -> Any:
        with paused():
            array = empty(shape, dtype, device, zeroed)
        holder = array if array.base is None else array.base  # This is what its views keep alive.
        self._add_allocation(Memory(f"new{len(self.steps)}", address_of(array)), array.nbytes, zeroed, holder)
        return array

    def _locate(self, array: Array) -> Memory | None:
        spans = [(x.memory, (x.memory.address, x.memory.address + x.nbytes)) for x in self._alive[:]]
        spans += [(memory, x.span()) for memory, x in self.arguments.items()]
        low, high = array.span()
        return next((memory for memory, (start, end) in spans if start <= low < high <= end), None)

    def will_write(self, array: Array) -> None:
        if self.is_for_cpu:  # Only a pinned replay needs to know, and the "cpu" backend has none.
            return
        for memory, x in self.arguments.items():
            if x.spans_meet(array) and x.owner.data.mem is array.owner.data.mem:
                self.written.add(memory)

    def pinned(self) -> "FullRun":
        """Adds the conditions under which its very steps are right: the same layouts, numbers and overlap."""
        for x in self._symbolic_slots():
            pinned((x.shape, x.strides) if type(x) is StandIn else x)
        for (a, x), (b, y) in itertools.combinations(self.arguments.items(), 2):
            first, second = (
                self.stand_ins[self.twins.get(slot, slot)] for slot in (a.slot, b.slot) if slot is not None
            )
            if (x.spans_meet(y) or {a, b} & self.written) and first.spans_meet(second):
                pinned(first.pointer - second.pointer)
        return self


class _Holder:
    """The `mem` of a new stand-in and its views. When they are all gone, the memory is free."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory


class DryRun(Run):
    """The run on symbols. It allocates nothing and launches nothing."""

    is_dry = True

    def __init__(self, full: FullRun) -> None:
        super().__init__(full.exchange, full.given, full.inputs, full.is_for_cpu)
        self._full, self.has_users_host_code = full, full.has_users_host_code

    def repeats(self, function: Callable[..., Any]) -> bool:
        """Runs the function, and tells whether it made the launches of the full run."""
        slots, exchange = self._symbolic_slots(), self.exchange
        self.arguments = {x.owner.data.mem: x for x in self.stand_ins.values()}
        end = len(slots)
        for slot in reversed(range(end)):  # The items of the last tuple are in the last slots.
            if type(slots[slot]) is tuple:
                start = end - len(slots[slot])
                slots[slot], end = tuple(slots[start:end]), start
        count = len(exchange.args)
        try:
            self._run(function, slots[:count], dict(zip(exchange.kwargs, slots[count:], strict=False)))
        finally:
            self.path.is_open = False
        return not self.not_replayable_because and [*_outline(self)] == [*_outline(self._full)]

    def _allocated(self, shape: tuple[int, ...], dtype: DType, device: int | None, zeroed: bool) -> Any:
        shape = tuple(map(as_int, shape))
        if any(size < 0 for size in shape):
            raise Unrepeatable
        start = (len(self.steps) + 1) * FAR_APART
        atom = Atom(None, bounds=within(start, start + LARGEST), multiple=WIDEST_ACCESS)
        address = as_int(Integer(self.path, self.path.atom(atom), start))
        memory = Memory(f"new{len(self.steps)}", address)
        strides = (0,) * len(shape) if 0 in shape else row_major_strides(shape, dtype.itemsize)
        array = StandIn(Pointer(address, device, holder := _Holder(memory)), dtype, shape, strides)
        self._add_allocation(memory, array.nbytes, zeroed, holder)
        return array

    def _locate(self, array: Array) -> Memory | None:
        mem = array.owner.data.mem if type(array.owner) is StandIn else None
        return mem.memory if type(mem) is _Holder else mem if mem in self.arguments else None

    def will_write(self, array: Array) -> None:
        if (memory := self._locate(array)) in self.arguments:
            self.written.add(memory)


def _outline(run: Run) -> Iterator[Any]:
    """The sizes that a run allocates, and its launches but for the addresses of new arrays."""
    for step in run.steps:
        if isinstance(step, Allocation):
            yield examples(step.nbytes), step.zeroed
        elif isinstance(step, GpuLaunch | CpuLaunch):
            yield step.kernel, examples(step.blocks)
            for x in step.parameters:
                if isinstance(x := x.array if isinstance(x, TensorMap) else x, Array):
                    yield examples(x.pointer) if x.owner and x.owner.memory.slot is not None else None
                else:
                    yield x.number.tobytes() if isinstance(x, ScalarArgument) else examples(x)
