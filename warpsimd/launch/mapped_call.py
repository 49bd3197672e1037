"""One call of a `jit` or `elementwise` function: broadcasting, its outputs, and its trace."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from warpsimd.control.elementwise import call_elementwise
from warpsimd.control.flow import PathEnded
from warpsimd.errors import CompileError, KernelFault
from warpsimd.ir.builder import Builder
from warpsimd.ir.dtypes import F64, I64, NAMES, DType
from warpsimd.ir.function import Function
from warpsimd.ir.hardware import MAX_WARPS, WARP_SIZE
from warpsimd.ir.nodes import Bounds, Constant, Type, Value
from warpsimd.ir.verify import verify
from warpsimd.language.operands import Operand, unify, wrap
from warpsimd.language.tracing import Context, apply, require_in_scope
from warpsimd.language.views import View
from warpsimd.launch.arguments import Argument, ConstArgument, ScalarArgument, trace_key
from warpsimd.launch.axes import Axes, Loop
from warpsimd.launch.decorated import Decorated
from warpsimd.launch.export.compiled import Compiled, CompiledForCpu
from warpsimd.launch.export.mapped_interface import mapped_interface
from warpsimd.launch.grids import check_grid
from warpsimd.launch.program import Program, declare_parameters
from warpsimd.launch.row_shapes import row_shape
from warpsimd.launch.rows import RowFunction
from warpsimd.runtime.arrays import Array, duplicate, empty, is_array
from warpsimd.user_code import is_ours


def _named_outs(out: Any) -> dict[str, Any]:
    if isinstance(out, tuple) and out:
        return {f"out[{i}]": x for i, x in enumerate(out)}
    return {} if out is None else {"out": out}


class MappedCall:
    """Checks a call's arguments and `out=`, and works out how they broadcast. A backend then runs it.

    `inputs`, `views`, `types` and `needs_copy` go by the position of an array among the bound arguments.
    `inputs` are mapped over, and `views` are passed whole.
    """

    loop: Loop | None = None

    def __init__(
        self, mapped: Decorated, is_elementwise: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.mapped, self.is_elementwise = mapped, is_elementwise
        outs = _named_outs(kwargs.pop("out", None))
        self.bound = mapped._signature.bind(args, kwargs)
        rows: dict[int, tuple[Array, tuple[int, ...]]] = {}
        self.views: dict[int, Array] = {}
        self.types: dict[int, Type] = {}
        self.chunk: int | None = None
        for position, (x, annotation) in enumerate(
            zip(self.bound.arguments, self.bound.declared, strict=True)
        ):
            if annotation.is_view and isinstance(x, Array):
                self.views[position] = x
            elif annotation.is_view and not (isinstance(x, ConstArgument) and x.value is None):
                raise TypeError(f"`{self.bound.names[position]}` is a ws.View, so it takes an array or None")
            elif isinstance(x, Array):
                is_vector = all(x is not array for array in self.bound.arrays)
                rows[position] = x, row_shape(mapped, x, annotation, is_elementwise, is_vector)
        # These are the axes that the function is mapped over.
        self.shape = self._broadcast(list(rows.values())) if rows else self._shape_to_fill([*outs.values()])
        self.inputs = {position: x.broadcast_to(self.shape + row) for position, (x, row) in rows.items()}

        self.outs = self._describe_outs(outs)
        self._merge_axes(is_numbered=False)
        self.user_arrays = self.bound.arrays + self.outs
        # An output may be exactly an input, since a warp loads its row before it stores. Any other overlap
        # would be a race, so that input is copied first.
        self.needs_copy = {
            position
            for position, x in self.inputs.items()
            if any(
                x.may_overlap(out) and _address_and_layout(x) != _address_and_layout(out) for out in self.outs
            )
        } | {position for position, x in self.views.items() if any(map(x.may_overlap, self.outs))}

    def _shape_to_fill(self, outs: list[Any]) -> tuple[int, ...]:
        """With no array to map over, a call fills `out=`. Only a trace tells how many axes a row takes."""
        shape: tuple[int, ...] = outs[0].shape if outs and is_array(outs[0]) else ()
        if self.is_elementwise or not shape:
            return shape
        return shape[: max(len(shape) - len(self._trace_piece().result_types[0].shape), 0)]

    @property
    def _streamed(self) -> list[Array]:
        """The outputs that are large enough for their layouts to matter."""
        return self.outs

    def _merge_axes(self, is_numbered: bool) -> None:
        order = self._axis_order([*self._streamed, *self.inputs.values()])
        self._whole_axes = Axes.of(
            self.shape, [*self.outs, *self.inputs.values()], order, is_numbered, self.loop
        )
        self._cut()

    def _cut(self, is_costly: bool = False, elements_loop: bool = False, draws: bool = False) -> None:
        """Chooses the piece that each warp takes, which gives the parameters their types."""
        self.axes = self._whole_axes
        if self.is_elementwise and elements_loop:  # The elements of a lane would only take turns.
            self.axes = self.axes.in_chunks(WARP_SIZE)
        elif self.is_elementwise:
            self.axes = self.axes.cut([*self.inputs.values()], self._streamed, is_costly, draws)
        self.chunk = math.prod(self.axes.piece) if self.is_elementwise else None  # A tile is traced flat too.
        flat = (self.chunk,) if self.chunk else ()
        self.types = {i: Type.of(x.dtype, x.shape[len(self.shape) :] or flat) for i, x in self.inputs.items()}

    def _broadcast(self, rows: list[tuple[Array, tuple[int, ...]]]) -> tuple[int, ...]:
        """It does not use `np.broadcast_shapes`, which would pin symbols."""
        sizes: list[int] = []
        leading = [x.shape[: len(x.shape) - len(row)][::-1] for x, row in rows]
        for axis in itertools.zip_longest(*leading, fillvalue=1):
            sizes.insert(0, next((size for size in axis if size != 1), 1))
            if any(size not in (1, sizes[0]) for size in axis):
                shapes = ", ".join(f"`{x.name}` {x.shape}" for x, _ in rows)
                part = "shapes" if self.is_elementwise else "leading axes"
                raise ValueError(f"the {part} of {shapes} do not broadcast together")
        return tuple(sizes)

    def _describe_outs(self, named: dict[str, Any]) -> list[Array]:
        outs: list[Array] = []
        for name, x in named.items():
            if not is_array(x):
                raise TypeError(f"`{name}` must be an array, not {type(x).__name__}")
            outs.append(Array.of(x, name))
            if x.shape[: len(self.shape)] != self.shape:
                raise ValueError(f"`{name}` has shape {x.shape}, but the arguments broadcast to {self.shape}")
            outs[-1].require_writable()
            if any(map(outs[-1].may_overlap, outs[:-1])):
                raise ValueError(f"`{name}` overlaps another of the arrays in out=")
        return outs

    def _axis_order(self, arrays: list[Array]) -> list[int]:
        """The order of the loops, outermost first.

        An elementwise call follows the memory order of the first array that is not broadcast, so that a
        transposed array runs as fast as a row-major one.
        """
        order = list(range(len(self.shape)))
        if self.is_elementwise and len(order) > 1:
            for x in arrays:
                if all(x.strides[axis] or self.shape[axis] == 1 for axis in order):
                    return sorted(order, key=lambda axis: -abs(x.strides[axis]))
        return order

    @property
    def device(self) -> int | None:
        """Where new outputs go: the GPU of the user's arrays, or else the host."""
        return next((x.device for x in self.user_arrays if x.device is not None), None)

    def run_traced(self, launch: Callable[[Program, tuple[int, ...], list[Argument]], None]) -> Any:
        """Traces the function, allocates the outputs, and has `launch` run the kernel over them."""
        traced = self.trace()
        warps = math.prod(self.axes.counts)
        check_grid((warps,), None)
        outputs = self.outputs(traced.result_types, self.device)
        if warps:
            arguments = self._kernel_arguments(outputs)
            program = traced.program(arguments, self.axes)
            with self.naming_the_index(self._index_in_kernel):
                launch(program, (warps,), arguments)
        return self.result(outputs, traced.returns_tuple)

    def result(self, outputs: list[Array], returns_tuple: bool) -> Any:
        """What the caller gets: arrays, or vectors and scalars if it passed no array."""
        results = [x.owner if x.original is None else x.original for x in outputs]
        if not self.user_arrays:
            if shape := next((x.shape for x in results if x.ndim > 2), None):
                raise ValueError(
                    f"a result of {self.mapped._name}() has shape {shape}, but a vector has one or two axes: "
                    "pass an array, as in v.to_array(), to get arrays"
                )
            results = [wrap(Constant.vector(x) if x.ndim else Constant.scalar(x, x.dtype)) for x in results]
        return tuple(results) if returns_tuple else results[0]

    def compile(self, arch: str) -> Compiled | CompiledForCpu:
        traced = self.trace()
        outputs = self.outputs(traced.result_types, None)
        arguments = self._kernel_arguments(outputs)
        describe = partial(mapped_interface, [*self.bound.arguments, *outputs], self.views, self.axes)
        return traced.program(arguments, self.axes).compile(
            arguments, arch, describe, math.prod(self.axes.counts)
        )

    def context(self, builder: Builder | None, params: Sequence[Value], position: Value) -> Context:
        options, values = self.mapped._options, {*params, position}
        # A callback of the library, such as an epilogue, would see a position that depends on the kernel.
        offered = None if is_ours(self.mapped._function) else position
        return Context(builder, None, options, bool(self.chunk), offered, values=values)

    def invoke(
        self, function: Callable[..., Any], values: Sequence[Any], only: int | None = None
    ) -> tuple[list[Value], bool]:
        """Calls the function for one row, and returns its checked results and whether they were a tuple.

        In plain Python, `only` names the one element of a chunk whose path is wanted.
        """

        def traced_dtypes() -> list[DType]:
            return [x.dtype for x in self._trace_piece().result_types]

        call = partial(self._call, function, values)
        try:
            returned = (
                call_elementwise(call, [Type(I64, self.chunk)], True, traced_dtypes, only)
                if self.chunk
                else call()
            )
        except PathEnded:
            raise CompileError("no path through this function returns", self.mapped._where) from None
        results = returned if isinstance(returned, tuple) else (returned,)
        if not results or not all(isinstance(x, Operand | int | float | np.generic) for x in results):
            message = (
                f"expected a scalar, a vector, a mask or a flat tuple of them, but it returns {returned!r}"
            )
            if isinstance(returned, tuple) and any(x is None for x in returned):
                message += ": write 0 for a result that is not needed"
            raise CompileError(message, self.mapped._where)
        outputs = [unify(result)[0] for result in results]
        require_in_scope(*outputs)
        if self.chunk:
            if any(x.type.shape not in ((), (self.chunk,)) for x in outputs):
                message = "an elementwise function cannot choose a width: use scalars, or type(x).splat()"
                raise CompileError(message, self.mapped._where)
            outputs = [x if x.type.width else apply("splat", x, shape=(self.chunk,)) for x in outputs]
        return outputs, isinstance(returned, tuple)

    def _call(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        return self.bound.invoke(function, values)

    def trace(self) -> RowFunction:
        """The trace of the function for one row, chunk or tile."""
        traced = self._trace_piece()
        if traced.is_numbered and (self.is_elementwise or self.loop):
            # Fewer axes may merge, which may change the piece.
            self._merge_axes(is_numbered=True)
            traced = self._trace_piece()
        if traced.elements_loop and self.is_elementwise:
            self._cut(elements_loop=True)
            return self._trace_piece()
        costly = [op for op in traced.function.body.walk() if op.definition.is_costly]
        needs_many_registers = any(op.name == "math" and op.results[0].type.dtype == F64 for op in costly)
        if (costly and len(self.axes.piece) == 2) or (needs_many_registers and self.is_elementwise):
            self._cut(is_costly=True, draws=traced.draws_by_id)
        elif traced.draws_by_id:
            self._cut(draws=True)
        else:
            return traced
        return self._trace_piece()

    def _trace_piece(self) -> RowFunction:
        return self.mapped._traced(self.bound, self._trace_key(), self._trace_anew)

    def _trace_key(self) -> Hashable:
        """The trace depends on the size of a piece, but not on the layouts of the inputs."""
        key = [self.types.get(position) or trace_key(x) for position, x in enumerate(self.bound.arguments)]
        return self.chunk, *key

    def _trace_anew(self) -> RowFunction:
        params, received, grouped = list[Value](), list[Any](), list[Value | View]()
        for position, x in enumerate(self.bound.arguments):
            if isinstance(x, ConstArgument):
                received.append(x.value)
                continue
            if position in self.views:
                received.append(replace(declare_parameters(x, params), _is_read_only=True))
            elif isinstance(x, Array):
                params.append(Value(self.types[position], x.name))
                received.append(wrap(params[-1]))
            else:
                received.append(declare_parameters(x, params))
            grouped.append(received[-1] if position in self.views else params[-1])
        place = Value(Type(I64, self.chunk), bounds=Bounds(0, MAX_WARPS * (self.chunk or 1) - 1))
        name, where = self.mapped._name, self.mapped._where
        builder = Builder(where)
        with self.context(builder, params, place).entered():
            results, returns_tuple = self.invoke(self.mapped._function, received)
        function = verify(Function(name, where, (*params, place), builder.finish(results)))
        return RowFunction(function, grouped, returns_tuple, self.chunk, self.mapped._options)

    def outputs(self, types: list[Type], device: int | None) -> list[Array]:
        """The arrays for results of these types: those of `out=`, checked, or else new ones on `device`."""
        shapes = [self.shape + (() if self.chunk else x.shape) for x in types]
        if not self.outs:
            pairs = zip(shapes, types, strict=True)
            made = [empty_in_order(shape, self.axes.order, x.dtype, device) for shape, x in pairs]
            return [Array.of(x, f"out[{i}]" if i else "out") for i, x in enumerate(made)]
        if len(self.outs) != len(types):
            raise ValueError(f"there are {len(types)} results, but out= has {len(self.outs)} arrays")
        for out, shape, type in zip(self.outs, shapes, types, strict=True):
            if out.dtype != type.dtype:
                raise TypeError(
                    f"`{out.name}` holds {NAMES[out.dtype]}, but the result is {NAMES[type.dtype]}"
                )
            if out.shape != shape:
                raise ValueError(f"`{out.name}` has shape {out.shape}, but the result has {shape}")
        return self.outs

    def _kernel_arguments(self, outputs: list[Array]) -> list[Argument]:
        arguments: list[Argument] = []
        for position, x in enumerate(self.bound.arguments):
            if isinstance(x, ScalarArgument):
                arguments.append(x)
            elif isinstance(x, Array):
                array = self.inputs.get(position, x)
                if position in self.needs_copy:
                    array = duplicate(array)
                arguments.append(array if position in self.views else self.axes.merge(array))
        return arguments + [self.axes.merge(x) for x in outputs]

    @contextmanager
    def naming_the_index(self, index_of: Callable[[KernelFault], Sequence[Any] | None]) -> Iterator[None]:
        """Makes a fault name its row or element in place of its warp, which the user never sees."""
        try:
            yield
        except KernelFault as fault:
            if (index := index_of(fault)) is not None:
                fault.block = fault.warp = fault.warp_id = None
                fault.lane = None if self.chunk else fault.lane
                parts = []
                if self.shape:
                    parts.append(f"{'element' if self.chunk else 'row'} {[*map(int, index)]} of {self.shape}")
                if fault.lane is not None:
                    parts.append(f"lane {fault.lane}")
                fault._position = f"{fault._lead} {', '.join(parts)}." if parts else ""
            raise

    def _index_in_kernel(self, fault: KernelFault) -> Sequence[Any] | None:
        """Maps the warp and lane of a fault back to an index along the call's own axes."""
        if fault.warp_id is None or self.loop:
            return None
        return self.axes.index_of(fault.warp_id, (fault.lane or 0) if self.chunk else 0, self.shape)


def empty_in_order(shape: tuple[int, ...], order: list[int], dtype: DType, device: int | None) -> Any:
    """An array whose axes lie in memory in the given order."""
    if order == sorted(order):
        return empty(shape, dtype, device)
    return empty(tuple(shape[axis] for axis in order), dtype, device).transpose(np.argsort(order).tolist())


def _address_and_layout(array: Array) -> tuple[Any, ...]:
    return array.pointer, array.dtype.itemsize, array.shape, array.strides
