"""The kernel around a `jit` or `elementwise` function: find this warp's piece, load it, compute, store."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from warpsimd.ir.builder import Builder
from warpsimd.ir.divergence import divergent_ops, used_by, vary_in_length
from warpsimd.ir.dtypes import I32, I64
from warpsimd.ir.function import Body, Function, Op
from warpsimd.ir.nodes import Constant, Grid, Type, Value
from warpsimd.ir.rebuild import Rebuilder
from warpsimd.language.operands import class_of, lanewise, wrap
from warpsimd.language.scalars import i64
from warpsimd.language.tracing import Context, Options, apply, current
from warpsimd.language.untyped import cdiv
from warpsimd.language.views import View
from warpsimd.launch.arguments import Argument, trace_key
from warpsimd.launch.axes import Axes, broadcast_axes
from warpsimd.launch.program import Program, trace_kernel
from warpsimd.runtime.arrays import Array


class RowFunction:
    """A traced function from values to values, and the kernels that map it over arrays.

    `params` has the IR parameter of each argument that is not a constant, or a view if that is passed whole.
    The function's last parameter is the position of the row, or those of the elements.
    """

    def __init__(
        self,
        function: Function,
        params: Sequence[Value | View],
        returns_tuple: bool,
        chunk: int | None,
        options: Options,
    ) -> None:
        self.function, self.params, self.options = function, params, options
        self.returns_tuple = returns_tuple
        self.chunk = chunk  # for `elementwise`, the width of its vectors, which hold a chunk or a tile
        position, body = function.params[-1], function.body
        self.is_numbered = position in body.results or any(position in used_by(op) for op in body.ops)
        in_regions = {*Body([*divergent_ops(body)]).walk()}
        self.elements_loop = vary_in_length(in_regions)
        in_step = [op for op in body.walk() if op not in in_regions]  # Only these can share blocks.
        self.draws_by_id = bool(chunk) and _draws_by_id(in_step, position)
        self._programs: dict[Any, Program] = {}

    @property
    def result_types(self) -> list[Type]:
        return [result.type for result in self.function.body.results]

    def program(self, arguments: Sequence[Argument], axes: Axes) -> Program:
        """`arguments` has one entry for each parameter, then one for each result, merged by `axes`."""
        repeats = tuple(
            broadcast_axes(x) if isinstance(x, Array) and not isinstance(param, View) else ()
            for x, param in zip(arguments, self.params, strict=False)
        )
        key = axes.piece, axes.holds_a_row, axes.numbering, repeats, *map(trace_key, arguments)
        if key not in self._programs:
            function, grid = self.function, Grid.unknown(1, None)
            body = partial(self._visit, wrap(grid.block_id[0]), axes, repeats)
            context = Context(Builder(function.where), grid, self.options, follows_user_lines=False)
            self._programs[key] = trace_kernel(function.name, context, body, arguments)
        return self._programs[key]

    def _visit(self, warp: Any, axes: Axes, repeats: Sequence[tuple[int, ...]], handles: list[Any]) -> None:
        """The body of the kernel. `handles` has the inputs, as views or scalars, and then the outputs."""
        params, piece = self.params, axes.piece
        inputs, outputs = handles[: len(params)], handles[len(params) :]
        nest = outputs[0]._sizes[: len(axes.sizes)]
        index, remaining = _locate(warp, nest, axes, len(piece) == 2 and not self.draws_by_id)

        def part(view: View, type: Type, repeated: tuple[int, ...] = ()) -> View:
            strides = [i64(0) if axis in repeated else x for axis, x in enumerate(view._strides)]
            offset = sum((i * stride for i, stride in zip(index, strides, strict=False)), i64(0))
            sizes = remaining or [*map(i64, type.shape)]
            return view._part(offset, sizes, strides[view.ndim - len(sizes) :])

        arguments: list[Value] = []
        for handle, param, repeated in zip(inputs, params, repeats, strict=True):
            if isinstance(param, View):
                arguments += handle._buffer, *(x._value for x in handle._sizes + handle._strides)
            elif isinstance(handle, View):
                loaded = _load(part(handle, param.type, repeated), piece or param.type.shape)
                arguments.append(_reshaped(loaded, param.type.shape))
            else:
                arguments.append(handle._value)
        place = _positions(index, nest, axes, self.draws_by_id) if piece and self.is_numbered else warp
        arguments.append(place._value)
        results = _inline(self.function, arguments, _live_lanes(piece, remaining))
        for view, result in zip(outputs, results, strict=True):
            if result.type.width:
                wrap(_reshaped(result, piece or result.type.shape)).store(part(view, result.type))
            else:
                part(view, result.type)[()] = wrap(result)


def _locate(warp: Any, sizes: Sequence[Any], axes: Axes, transposes: bool) -> tuple[list[Any], list[Any]]:
    """Returns the index where a warp's piece starts, and what remains from there of each axis that is cut."""
    piece = axes.piece
    rank = len(sizes) - len(piece)
    whole, cut = [*sizes[:rank]], sizes[rank:]
    if axes.holds_a_row:
        index = [*_unravel(warp, whole), i64(0)]
    else:
        index = _unravel(warp, [*whole, *map(cdiv, cut, piece)], transposes)
        index[rank:] = [i * extent for i, extent in zip(index[rank:], piece, strict=True)]
    return index, [(size - start).simd_max(0) for size, start in zip(cut, index[rank:], strict=True)]


def _positions(index: list[Any], sizes: Sequence[Any], axes: Axes, draws: bool) -> Any:
    """The row-major position in the call's result of each element of the piece that starts at `index`."""
    strides, stride = {}, i64(1)
    for axis in reversed(axes.numbering):
        strides[axis], stride = stride, stride * sizes[axis]
    first = sum((i * strides[axis] for axis, i in enumerate(index)), i64(0))
    lanes, last = class_of(Type(I32, math.prod(axes.piece))).iota(), len(index) - 1
    if len(axes.piece) == 1:
        return first + lanes.cast(I64) * strides[last]
    rows, columns = axes.piece  # These are powers of two.
    if draws:  # Lowering can tell which ids are consecutive from broadcasts, but not from shifts and masks.
        down, across = (class_of(Type(I32, x)).iota().cast(I64) for x in axes.piece)
        ids = (first + down * strides[last - 1])[:, None] + across * strides[last]
        return ids.reshape(rows * columns)
    down, across = lanes >> (columns.bit_length() - 1), lanes & (columns - 1)
    return first + down.cast(I64) * strides[last - 1] + across.cast(I64) * strides[last]


def _draws_by_id(ops: Sequence[Op], element_ids: Value) -> bool:
    """Whether the counter of some draw is the element's id plus a number that all the elements share."""
    ids = {element_ids}
    for op in ops:
        if op.name in ("add", "sub", "cast", "bitcast"):
            vectors = [x for x in op.operands if x.type.width]
            if len(vectors) == 1 and vectors[0] in ids:
                ids.update(op.results)
    return any(op.name == "random" and op.counter in ids and not op.seed.type.width for op in ops)


def _live_lanes(piece: tuple[int, ...], remaining: list[Any]) -> Value | None:
    """The flat mask of the lanes of a piece that hold elements. A `jit` row has no padding."""
    if not piece:
        return None
    lanes = class_of(Type(I32, math.prod(piece))).iota()
    limits = [count.simd_min(extent).cast(I32) for count, extent in zip(remaining, piece, strict=True)]
    if len(piece) == 1:
        return (lanes < limits[0])._value
    return ((lanes < limits[0] * piece[1]) & (lanes % piece[1] < limits[1]))._value


def _load(view: View, shape: tuple[int, ...]) -> Value:
    """Loads a value of this shape. Along an axis where the view is broadcast, it loads once and repeats."""
    kept = [axis for axis, stride in enumerate(view._strides) if not stride._value.is_always(0)]
    if len(kept) == len(shape):
        return class_of(Type.of(view._element, shape)).load(view)._value if shape else view[()]._value
    line = view._part(view._offset, [view._sizes[i] for i in kept], [view._strides[i] for i in kept])
    once = _load(line, tuple(shape[i] for i in kept))
    return (
        apply("broadcast", once, shape=shape, axis=1 - kept[0]) if kept else apply("splat", once, shape=shape)
    )


def _reshaped(value: Value, shape: tuple[int, ...]) -> Value:
    return value if value.type.shape == shape else apply("reshape", value, shape=shape)


def _unravel(position: Any, sizes: list[Any], transposes: bool = False) -> list[Any]:
    """Turns a flat row-major position into an index, as `np.unravel_index` does, on traced values."""
    index = []
    for size in reversed(sizes[1:]):
        outer = lanewise("div_trunc", position, size.simd_max(1))
        # A remainder has tight bounds, but with those ptxas gives a transposed tile a fifth more registers.
        index.append(
            position - outer * size if transposes else lanewise("rem_trunc", position, size.simd_max(1))
        )
        position = outer
    return [position, *index[::-1]]


class _Inliner(Rebuilder):
    """Copies a function's ops into the current trace.

    Padding lanes, which are not `live`, skip each divergent region, and neither fault, gather nor print.
    """

    def __init__(self, builder: Builder, live: Value | None, divergent: set[Op]) -> None:
        super().__init__(builder)
        self.live, self.divergent = live, divergent

    def rebuild_control_flow(self, op: Op) -> None:
        if not (live := self.live) or op not in self.divergent:
            return super().rebuild_control_flow(op)
        emit, self.live = self.builder.emit, None

        def enter() -> Sequence[Value]:
            self.rebuild([op])
            return self.flat(op.results)

        def skip() -> Sequence[Value]:
            return [emit("splat", Constant.scalar(0, x.type.dtype), shape=x.type.shape) for x in op.results]

        self.bind(op.results, [[x] for x in self.builder.branch(live, enter, skip)])
        self.live = live
        if not Body([op]).falls_through:
            self.builder.emit_control_flow("exit", label=None)

    def rebuild_op(self, op: Op) -> list[list[Value]]:
        operands = list(self.flat(op.operands))
        if self.live and (op.name in ("fault", "gather") or (op.name == "print" and op.enabled.type.width)):
            condition, *details = operands
            operands = [self.builder.emit("and", condition, self.live), *details]
        return [[result] for result in self.builder.emit_all(op.name, *operands, **op.attrs)]


def _inline(function: Function, arguments: list[Value], live: Value | None) -> tuple[Value, ...]:
    context = current()
    assert context and context.builder
    inliner = _Inliner(context.builder, live, divergent_ops(function.body))
    inliner.bind(function.params, [[argument] for argument in arguments])
    inliner.rebuild(function.body.ops)
    context.builder.where = function.where
    results = inliner.flat(function.body.results)
    context.values.update(results)
    return results
