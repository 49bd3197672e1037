"""A traced kernel (`Program`), and its lowered variants (`LoweredProgram`), which a GPU can run."""

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from warpsimd.codegen.cpu import llvm
from warpsimd.codegen.cpu.kernel import translate
from warpsimd.codegen.cuda.launcher import Interface
from warpsimd.codegen.cuda.nvrtc import Binary, capability_of, compile_cuda
from warpsimd.codegen.cuda.printer import Source, to_cuda
from warpsimd.codegen.lowering.lower import Lowered, lower
from warpsimd.codegen.lowering.options import LoweringOptions
from warpsimd.codegen.lowering.packing import has_many_narrow_rows
from warpsimd.codegen.outlining import outline
from warpsimd.codegen.spreading.plan import Plan, plans
from warpsimd.codegen.spreading.rows import WideRows, wide_rows
from warpsimd.emulator.batches import Emulator, Observer
from warpsimd.errors import KernelFault
from warpsimd.ir.dtypes import I64, U64, Data
from warpsimd.ir.function import Function, Op
from warpsimd.ir.hardware import HOPPER, PORTABLE_SHARED_BYTES, WARP_SIZE, most_registers
from warpsimd.ir.nodes import Bounds, Constant, Type, Value, require_shared_fits
from warpsimd.ir.semantics.values import fault_of
from warpsimd.ir.text import format_function
from warpsimd.ir.verify import verify
from warpsimd.language.corners import Corner
from warpsimd.language.operands import wrap
from warpsimd.language.scalars import i64
from warpsimd.language.tracing import Context
from warpsimd.language.views import View
from warpsimd.launch.arguments import (
    MAX_SMALL,
    NO_STRIDE,
    UNIT_STRIDE,
    Argument,
    ConstArgument,
    ScalarArgument,
    array_key,
)
from warpsimd.launch.export.compiled import Compiled, CompiledForCpu
from warpsimd.launch.export.interface import kernel_interface
from warpsimd.reflection.tracebacks import traceback_to
from warpsimd.runtime import gpu, recording
from warpsimd.runtime.arrays import Array, empty, on_device
from warpsimd.runtime.cards import H100, Card
from warpsimd.runtime.cpu import WORD_BYTES, CpuKernel
from warpsimd.runtime.launches import LoadedKernel
from warpsimd.runtime.recording import CpuLaunch, GpuLaunch
from warpsimd.runtime.tensor_maps import TensorMap, can_be_mapped

# A spread row fills the registers on purpose, to be read only once, so it may spill this many bytes.
TOLERATED_SPILL = 64
MAX_SIZE = 2**62  # the bound on a size or a stride of an array that is not small

_Describe = Callable[[Lowered, Source, Sequence[Argument]], Interface]


def trace_kernel(
    name: str,
    context: Context,
    body: Callable[[list[Any]], None],
    arguments: Sequence[Argument],
    steps_over_rows: bool = False,
) -> "Program":
    """Traces `body`, which is given a view, a scalar or a constant for each argument."""
    builder, grid = context.builder, context.grid
    assert builder and grid
    where, params = builder.where, list[Value]()
    received = [declare_parameters(argument, params) for argument in arguments]
    context.values.update(params, grid.values)
    with context.entered():
        body(received)
    flags = not context.follows_user_lines, context.options.checked, context.options.dependent
    function = verify(Function(name, where, tuple(params), builder.finish(), grid, *flags, steps_over_rows))
    require_shared_fits(function.shared)
    written = [i for i, x in enumerate(received) if isinstance(x, View) and x._buffer in function.written]
    stored = {op.target for op in function.body.walk() if op.name != "atomic"}
    return Program(function, written, {i for i in written if received[i]._buffer not in stored})


def declare_parameters(argument: Argument, params: list[Value]) -> Any:
    """Adds an argument's IR parameters to `params`, and returns what the function receives for it.

    An array has a buffer, then its sizes, then its strides. `_flatten` supplies them in the same order.
    """
    if isinstance(argument, ConstArgument):
        return argument.value
    name = argument.name
    if isinstance(argument, ScalarArgument):
        params.append(Value(Type(argument.number.dtype), name))
        return argument.as_parameter(params[-1])

    def declare(role: str, bounds: Bounds) -> Any:
        params.append(Value(Type(I64), f"{name}.{role}", bounds))
        return wrap(Constant.scalar(bounds.low) if bounds.low == bounds.high else params[-1])

    def stride_bounds(known: int) -> Bounds:
        if known == UNIT_STRIDE:
            return Bounds(1, 1)
        return Bounds(0, 0) if known == NO_STRIDE else Bounds(-largest, largest, known)

    dtype, alignment, known_strides, is_small, is_row_major = array_key(argument)
    largest = MAX_SMALL if is_small else MAX_SIZE
    buffer = Value(Type(dtype, is_buffer=True), name, Bounds(0, 2**64, alignment))
    params.append(buffer)
    sizes = tuple(declare(f"size{axis}", Bounds(0, largest)) for axis in range(len(known_strides)))
    strides = tuple(declare(f"stride{axis}", stride_bounds(x)) for axis, x in enumerate(known_strides))
    corner = Corner.of_array(sizes, strides)
    return View(name, buffer, dtype, i64(0), sizes, strides, _is_row_major=is_row_major, _corner=corner)


def _flatten(arguments: Sequence[Argument]) -> list[Any]:
    flat: list[Any] = []
    for argument in arguments:
        if isinstance(argument, Array):
            flat += argument, *argument.shape, *argument.strides
        elif isinstance(argument, ScalarArgument):
            flat.append(argument)
    return flat


def _for_emulator(x: Any) -> Any:
    if isinstance(x, Array):
        return x.memory()
    return x.number if isinstance(x, ScalarArgument) else np.int64(x)


def as_bytes(x: Any) -> bytes:
    """Encodes an array's address, a number or a tensor map as the parameter of a compiled kernel."""
    if isinstance(x, TensorMap):
        encode, *layout = x.encoding()
        return bytes(encode(*layout, x.array.pointer))
    return (np.uint64(x.pointer) if isinstance(x, Array) else _for_emulator(x)).tobytes()


class Executor(Protocol):
    """What `Program.run` needs of a backend."""

    @property
    def device(self) -> int | None: ...

    def execute(self, program: "Program", blocks: tuple[int, ...], arguments: Sequence[Argument]) -> None: ...


class Program:
    """The trace of a kernel. It runs as it is on the emulator, and is lowered for the other backends."""

    def __init__(self, function: Function, written: list[int], only_by_atomics: set[int]) -> None:
        self.function = function
        self.written = written  # the positions of the arguments that it may write
        self._only_by_atomics = only_by_atomics  # those of them that only atomics write
        self._variants: dict[LoweringOptions, LoweredProgram] = {}
        self._cpu_kernels: dict[bool, CpuKernel] = {}  # by whether arrays may overlap
        self._depends_on_card = function.depends_on_card
        self._outlined = outline(function)
        self._wide_rows = wide_rows(self._outlined)

    @cached_property
    def _emulator(self) -> Emulator:
        return Emulator(self.function)

    def _may_alias(self, arguments: Sequence[Any]) -> bool:
        return any(
            isinstance(other, Array) and i != position and arguments[position].may_overlap(other)
            for position in self.written
            for i, other in enumerate(arguments)
        )

    def lowered_for(
        self, arguments: Sequence[Any], card: Card, warps: int, in_one_launch: bool = False
    ) -> "LoweredProgram":
        """The variant for these arrays, which may or may not overlap, and for this many independent warps."""
        may_alias = self._may_alias(arguments)
        options = LoweringOptions(may_alias, makes_dependent=recording.log().makes_dependent)
        if self._depends_on_card:
            allows_tma = all(can_be_mapped(x) for x in arguments if isinstance(x, Array))
            options = options._replace(capability=card.capability, allows_tma=allows_tma)
        choices: Iterable[Plan | None] = [None]
        if isinstance(self._wide_rows, WideRows):
            # Blocks that cannot wait for one another could overwrite what another has yet to read.
            choices = plans(self._wide_rows, warps, *card[:2], may_relaunch=not (in_one_launch or may_alias))
        has_many = has_many_narrow_rows(self._outlined, warps, card.multiprocessors)
        for plan in choices:
            options = options._replace(plan=plan, has_many_narrow_rows=has_many and not plan)
            if options not in self._variants:
                self._variants[options] = LoweredProgram(self._outlined, options)
            if (variant := self._variants[options]).lowered.function.shared_bytes <= card.shared_bytes:
                return variant
        # No plan fits this card. This refuses what fits no card, and a launch checks its own card's limit.
        require_shared_fits(variant.lowered.function.shared)
        return variant

    def run(self, backend: Executor, blocks: tuple[int, ...], arguments: Sequence[Argument]) -> None:
        """Every traced launch passes through here, except the emulated blocks around a focus."""
        with self._running(backend.device, blocks, arguments) as local:
            backend.execute(self, blocks, local)

    def run_on_emulator(
        self,
        blocks: tuple[int, ...],
        arguments: Sequence[Argument],
        observer: Observer,
        only: range | None = None,
    ) -> None:
        """Runs all the blocks, or `only` some, on the emulator with an observer of the caller's own."""
        with self._running(None, blocks, arguments) as local:
            self.emulate(blocks, local, observer, only)

    def emulate(
        self,
        blocks: tuple[int, ...],
        arguments: Sequence[Argument],
        observer: Observer,
        only: range | None = None,
    ) -> None:
        """Runs the IR on arrays that are on the host already. It checks nothing and copies nothing back."""
        self._emulator.run(blocks, list(map(_for_emulator, _flatten(arguments))), observer, only)

    def run_on_cpu(self, blocks: tuple[int, ...], arguments: Sequence[Argument]) -> None:
        """Like `emulate`, but in the host's own instructions."""
        if (may_alias := self._may_alias(arguments)) not in self._cpu_kernels:
            self._cpu_kernels[may_alias] = CpuKernel(self.function, may_alias)
        kernel, flat = self._cpu_kernels[may_alias], [*_flatten(arguments), *blocks]
        if not (log := recording.log()).is_dry:
            words = b"".join(as_bytes(x).ljust(WORD_BYTES, b"\0") for x in flat)
            kernel.launch(math.prod(blocks), words, arguments)
        log.launched_on_cpu(CpuLaunch(kernel, blocks, flat))

    @contextmanager
    def _running(
        self, device: int | None, blocks: tuple[int, ...], arguments: Sequence[Any]
    ) -> Iterator[list[Any]]:
        """Wraps a launch: checks the outputs, moves the arrays, and points a fault at the user's line."""
        for position in self.written:
            arguments[position].require_writable(is_atomic=position in self._only_by_atomics)
            if log := recording.current():
                log.will_write(arguments[position])
        try:
            with on_device(arguments, device, self.written) as local:
                yield local
        except KernelFault as fault:
            assert self.function.grid
            fault._place_in_grid(blocks, self.function.grid.warps_per_block)
            raise copy.copy(fault).with_traceback(traceback_to(fault.where, self.function.name)) from None

    def compile(
        self, arguments: Sequence[Argument], arch: str, describe: _Describe = kernel_interface, warps: int = 1
    ) -> Compiled | CompiledForCpu:
        """`describe` gives the interface of the C function that `Compiled.save` writes."""
        if arch == "cpu":
            text = translate(self.function, target := llvm.host(), self._may_alias(arguments)).text
            return CompiledForCpu(format_function(self.function), text, llvm.assembly(text, target))
        capability = capability_of(arch)
        card = H100 if capability == HOPPER else Card(capability, H100.multiprocessors, PORTABLE_SHARED_BYTES)
        program = self.lowered_for(arguments, card, warps, in_one_launch=True)
        cubin, ptx, registers, spilled_bytes = program.binary(arch)
        ir, lowered_ir = format_function(self.function), format_function(program.lowered.function)
        texts = ir, lowered_ir, program.source.text, ptx
        interface = describe(program.lowered, program.source, arguments)
        return Compiled(*texts, cubin, registers, spilled_bytes, program.lowered, interface, arch)


class LoweredProgram:
    """One lowering of a program, with its CUDA C and the kernel that is loaded on each device."""

    def __init__(self, function: Function, options: LoweringOptions) -> None:
        self.lowered = lower(function, options)
        self._loaded: dict[int, LoadedKernel] = {}

    @cached_property
    def _emulator(self) -> Emulator:
        return Emulator(self.lowered.function)

    @cached_property
    def source(self) -> Source:
        return to_cuda(self.lowered)

    def binary(self, arch: str) -> Binary:
        arch = "sm_90a" if self.source.uses_wgmma else arch
        binary, function = compile_cuda(self.source.text, arch), self.lowered.function
        if binary.spilled_bytes and binary.registers < most_registers(self.source.threads // WARP_SIZE):
            # ptxas spilled with registers to spare, to fit one more block on a multiprocessor.
            binary = compile_cuda(self.source.with_most_registers(), arch)
        if binary.spilled_bytes > (TOLERATED_SPILL if self.lowered.blocks_per_row else 0):
            remedy = (
                "keep fewer values" if function.maps_rows else "use narrower vectors, or keep fewer of them"
            )
            message = (
                f"{function.name} spills {binary.spilled_bytes} bytes of registers per lane on {arch}, which "
                f"slows it down: {remedy} alive at once"
            )
            warnings.warn_explicit(message, UserWarning, *function.where)
        return binary

    def _launches(
        self, device: int | None, blocks: tuple[int, ...], arguments: Sequence[Argument]
    ) -> Iterator[tuple[tuple[int, ...], list[Any]]]:
        """Yields the grid and the parameters of each launch, with those that lowering has added."""
        lowered, flat, count = self.lowered, _flatten(arguments), blocks[0]
        grid = lowered.blocks(count), *blocks[1:]
        if lowered.launches == 1:
            yield grid, [*flat, count] if lowered.packed_warps else flat
            return
        scratch = Array.of(empty((count * lowered.scratch_words,), U64, device), "scratch")
        yield from ((grid, [*flat, scratch, launch]) for launch in range(lowered.launches))

    def emulate(self, blocks: tuple[int, ...], arguments: Sequence[Argument], observer: Observer) -> None:
        for grid, flat in self._launches(None, blocks, arguments):
            self._emulator.run(grid, list(map(_for_emulator, flat)), observer)

    def launch(self, device: int, card: Card, blocks: tuple[int, ...], arguments: Sequence[Argument]) -> None:
        """Enqueues the kernel on the current stream of `device`, which must be the current device."""
        for grid, flat in self._launches(device, blocks, arguments):
            self._enqueue(device, card, grid, flat)

    def _enqueue(self, device: int, card: Card, blocks: tuple[int, ...], flat: list[Any]) -> None:
        source, function = self.source, self.lowered.function
        parameters = [flat[position] for position in source.params]
        parameters += [TensorMap(flat[box.param], box, card) for box in source.boxes]
        if source.faults:  # a checked kernel writes its first fault to one more array
            report = empty((max(len(op.operands) for op in source.faults),), U64, device, zeroed=True)
            parameters.append(Array.of(report, ""))
        if not (log := recording.log()).is_dry:
            encoded = list(map(as_bytes, parameters))
            if device not in self._loaded:
                require_shared_fits(function.shared, card.shared_bytes)
                cubin = self.binary(f"sm_{card.capability}").cubin
                is_dependent = function.dependent and card.capability >= HOPPER
                self._loaded[device] = LoadedKernel(cubin, source, [*map(len, encoded)], is_dependent)
            self._loaded[device].launch(blocks, encoded, gpu.current_stream(device))
        log.launched(GpuLaunch(device, self._loaded[device], source.text, blocks, parameters))
        if source.faults:
            log.not_replayable_because = f"it waits for {function.name}, which is checked"
            _raise_reported(source.faults, report.get())


def _raise_reported(faults: Sequence[Op], report: Data) -> None:
    """`report` holds 0, or else the number of a fault from 1 up, followed by the values for its message."""
    if report[0]:
        fault = faults[report[0] - 1]
        details = [report[i : i + 1].view(x.type.dtype)[0] for i, x in enumerate(fault.details, 1)]
        found = fault_of(fault.attrs["message"], details, is_located=True)
        raise KernelFault(str(found), fault.where)._at(found.warp_id, found.lane)
