"""The kernel around a `jit` or `elementwise` function: find this warp's piece, load it, compute, store."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from warpsimd.ir.builder import Builder
from warpsimd.ir.divergence import divergent_ops, used_by, vary_in_length
from warpsimd.ir.dtypes import I32, I64
from warpsimd.ir.function import Body, Function, Op
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.ir.inlining import Inliner
from warpsimd.ir.nodes import Constant, Grid, Type, Value
from warpsimd.language.operands import class_of, lanewise, wrap
from warpsimd.language.scalars import i64
from warpsimd.language.tracing import Context, Options, apply, current, repeat
from warpsimd.language.untyped import cdiv
from warpsimd.language.views import View
from warpsimd.launch.arguments import Argument, trace_key
from warpsimd.launch.axes import Axes, broadcast_axes
from warpsimd.launch.program import Program, trace_kernel
from warpsimd.runtime.arrays import Array


class _Spot(NamedTuple):
    """The index where a warp's piece starts, and what remains from there of each axis that is cut."""

    index: list[Any]
    remaining: list[Any]

    def part(self, view: View, type: Type, repeated: tuple[int, ...] = ()) -> View:
        strides = [i64(0) if axis in repeated else x for axis, x in enumerate(view._strides)]
        offset = sum((i * stride for i, stride in zip(self.index, strides, strict=False)), i64(0))
        sizes = self.remaining or [*map(i64, type.shape)]
        return view._part(offset, sizes, strides[view.ndim - len(sizes) :])


class RowFunction:
    """A traced function from values to values, and the kernels that map it over arrays.

    `params` has the IR parameter of each argument that is not a constant, or a view if that is passed whole.
    The function's last parameter is the position of the row, or those of the elements. Its last `sums` results
    are added up along a loop over rows, or pieces.
    """

    def __init__(
        self,
        function: Function,
        params: Sequence[Value | View],
        returns_tuple: bool,
        chunk: int | None,
        options: Options,
        sums: int = 0,
    ) -> None:
        self.function, self.params, self.options = function, params, options
        self.returns_tuple, self.sums = returns_tuple, sums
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
        loop = axes.loop and (axes.looped, _slot_unit(axes))
        key = axes.piece, axes.holds_a_row, axes.numbering, loop, repeats, *map(trace_key, arguments)
        if key not in self._programs:
            function, grid = self.function, Grid.unknown(1, None)
            body = partial(self._visit, wrap(grid.block_id[0]), axes, repeats)
            context = Context(Builder(function.where), grid, self.options, follows_user_lines=False)
            self._programs[key] = trace_kernel(function.name, context, body, arguments)
        return self._programs[key]

    def _visit(self, warp: Any, axes: Axes, repeats: Sequence[tuple[int, ...]], handles: list[Any]) -> None:
        """The body of the kernel. `handles` has the inputs, as views or scalars, and then the outputs."""
        inputs, outputs = handles[: len(self.params)], handles[len(self.params) :]
        nest = outputs[-1 if self.sums else 0]._sizes[: len(axes.sizes)]
        spot = _locate(warp, nest, axes, len(axes.piece) == 2 and not self.draws_by_id)
        if not self.sums:
            return _store(outputs, self._compute(inputs, repeats, spot, axes, nest, warp), spot, axes)

        # Each step moves the piece on by all the slots. Only the last may reach past the end of the axis.
        whole = next(x for x, param in zip(inputs, self.params, strict=True) if _is_mapped(x, param))
        sizes, axis, unit = whole._sizes[: len(nest)], axes.looped, _slot_unit(axes)
        slots, cut = (nest[axis] // unit * unit).simd_max(unit), axis - (len(nest) - len(axes.piece))

        def step(number: Value, *totals: Value) -> list[Value]:
            index, remaining = [*spot.index], [*spot.remaining]
            index[axis] += wrap(number) * slots
            if cut >= 0:
                remaining[cut] = remaining[cut].simd_min(sizes[axis] - index[axis]).simd_max(0)
            own = _Spot(index, remaining)
            results = self._compute(inputs, repeats, own, axes, sizes)
            _store(outputs[: -self.sums], results[: -self.sums], own, axes)
            terms = [*map(wrap, results[-self.sums :])]
            if cut >= 0:
                terms = [wrap(_live_lanes(axes.piece, remaining)).select(x, 0) for x in terms]
            return [(wrap(total) + x)._value for total, x in zip(totals, terms, strict=True)]

        zeros = [Constant(x, np.zeros((1, x.width or 1), x.dtype)) for x in self.result_types[-self.sums :]]
        steps = lanewise("div_trunc", (sizes[axis] - spot.index[axis]).simd_max(1) - 1, slots) + 1
        _store(outputs[-self.sums :], repeat(steps._value, step, *zeros), spot, axes)

    def _compute(
        self,
        inputs: list[Any],
        repeats: Sequence[tuple[int, ...]],
        spot: _Spot,
        axes: Axes,
        sizes: Sequence[Any],
        row: Any = None,
    ) -> Sequence[Value]:
        """Loads one row or piece, and returns the function's results for it."""
        arguments: list[Value] = []
        for handle, param, repeated in zip(inputs, self.params, repeats, strict=True):
            if isinstance(param, View):
                arguments += handle._buffer, *(x._value for x in handle._sizes + handle._strides)
            elif isinstance(handle, View):
                loaded = _load(spot.part(handle, param.type, repeated), axes.piece or param.type.shape)
                arguments.append(_reshaped(loaded, param.type.shape))
            else:
                arguments.append(handle._value)
        is_row = row is not None and not axes.piece
        place = (
            _positions(spot.index, sizes, axes, self.draws_by_id) if self.is_numbered and not is_row else row
        )
        arguments.append(Constant.scalar(0) if place is None else place._value)
        return _inline(
            self.function, arguments, _live_lanes(axes.piece, spot.remaining) if axes.piece else None
        )


def _is_mapped(handle: Any, param: Value | View) -> bool:
    return isinstance(handle, View) and not isinstance(param, View)


def _slot_unit(axes: Axes) -> int:
    """A factor of the number of slots, by which the kernel knows that each step keeps its alignment."""
    is_along_memory = axes.piece and axes.looped >= len(axes.sizes) - len(axes.piece)
    return WIDEST_ACCESS if is_along_memory and axes.sizes[axes.looped] % WIDEST_ACCESS == 0 else 1


def _store(outputs: Sequence[View], results: Sequence[Value], spot: _Spot, axes: Axes) -> None:
    """A gradient is rounded to its array's type only here."""
    for view, result in zip(outputs, results, strict=True):
        x = wrap(_reshaped(result, axes.piece or result.type.shape))
        x = x if result.type.dtype == view._element else x.cast(view._element)
        if result.type.width:
            x.store(spot.part(view, result.type))
        else:
            spot.part(view, result.type)[()] = x


def _locate(warp: Any, sizes: Sequence[Any], axes: Axes, transposes: bool) -> _Spot:
    piece = axes.piece
    rank = len(sizes) - len(piece)
    whole, cut = [*sizes[:rank]], sizes[rank:]
    if axes.holds_a_row:
        index = [*_unravel(warp, whole), i64(0)]
    else:
        index = _unravel(warp, [*whole, *map(cdiv, cut, piece)], transposes)
        index[rank:] = [i * extent for i, extent in zip(index[rank:], piece, strict=True)]
    return _Spot(index, [(size - start).simd_max(0) for size, start in zip(cut, index[rank:], strict=True)])


def _positions(index: list[Any], sizes: Sequence[Any], axes: Axes, draws: bool) -> Any:
    """The row-major position in the call's result of the row at `index`, or of each element of its piece."""
    strides, stride = {}, i64(1)
    for axis in reversed(axes.numbering):
        strides[axis], stride = stride, stride * sizes[axis]
    first = sum((i * strides[axis] for axis, i in enumerate(index)), i64(0))
    if not axes.piece:
        return first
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


def _live_lanes(piece: tuple[int, ...], remaining: list[Any]) -> Value:
    """The flat mask of the lanes of a piece that hold elements."""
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


def _inline(function: Function, arguments: list[Value], live: Value | None) -> tuple[Value, ...]:
    context = current()
    assert context and context.builder
    inliner = Inliner(context.builder, live, divergent_ops(function.body))
    inliner.bind(function.params, [[argument] for argument in arguments])
    inliner.rebuild(function.body.ops)
    context.builder.where = function.where
    results = inliner.flat(function.body.results)
    context.values.update(results)
    return results
