"""The kernel around a `jit` or `elementwise` function: find this warp's piece, load it, compute, store."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from warpsimd.ir.builder import Builder
from warpsimd.ir.divergence import divergent_ops, used_by, vary_in_length
from warpsimd.ir.function import Body, Function, Op
from warpsimd.ir.inlining import Inliner
from warpsimd.ir.nodes import Grid, Type, Value
from warpsimd.language.operands import wrap
from warpsimd.language.tracing import Context, Options, current
from warpsimd.language.views import View
from warpsimd.launch.arguments import Argument, trace_key
from warpsimd.launch.axes import Axes, broadcast_axes
from warpsimd.launch.pieces import Piece
from warpsimd.launch.program import Program, trace_kernel
from warpsimd.runtime.arrays import Array

# A row of 16-bit elements in this range of widths takes whole blocks, which load nothing while they compute.
# So each prefetches a later row. Wider types are bound by memory, and longer rows need the L2 cache for their
# passes.
PREFETCHED_WIDTHS, BYTES_AHEAD = range(2**14 + 1, 2**18 + 1), 2**21

Repeats = Sequence[tuple[int, ...]]  # For each input, these are the axes along which it is broadcast.
MappedInput = tuple[View, Type, tuple[int, ...]]  # It has an array, what is loaded of it, and those axes.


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
        key = self._layout_key(axes), repeats, *map(trace_key, arguments)
        if key not in self._programs:
            function, grid = self.function, Grid.unknown(1, None)
            body = partial(self._visit, wrap(grid.block_id[0]), axes, repeats)
            context = Context(Builder(function.where), grid, self.options, follows_user_lines=False)
            self._programs[key] = trace_kernel(function.name, context, body, arguments, bool(axes.loop))
        return self._programs[key]

    def _layout_key(self, axes: Axes) -> Hashable:
        """All that the kernel assumes of the axes."""
        return axes.piece, axes.holds_a_row, axes.numbering

    def _visit(self, warp: Any, axes: Axes, repeats: Repeats, handles: list[Any]) -> None:
        """The body of the kernel. `handles` has the inputs, as views or scalars, and then the outputs."""
        inputs, outputs = handles[: len(self.params)], handles[len(self.params) :]
        nest = outputs[0]._sizes[: len(axes.sizes)]
        piece = self._piece_of(warp, nest, axes)
        self._prefetch_ahead(warp, nest, axes, self._mapped(inputs, repeats))
        arguments = self._arguments(piece, inputs, repeats)
        place = piece.positions(nest, self.draws_by_id) if axes.piece and self.is_numbered else warp
        for view, result in zip(outputs, self._inline(piece, [*arguments, place._value]), strict=True):
            piece.store(view, result)

    def _prefetch_ahead(self, row: Any, sizes: Sequence[Any], axes: Axes, inputs: list[MappedInput]) -> None:
        wide = [
            (view, x) for view, x, repeated in inputs if (x.width or 0) in PREFETCHED_WIDTHS and not repeated
        ]
        stores_rows = any((x.width or 0) in PREFETCHED_WIDTHS for x in self.result_types)
        if wide and stores_rows and all(x.dtype.itemsize <= 2 for _, x in wide):
            later = row + BYTES_AHEAD // sum((x.width or 0) * x.dtype.itemsize for _, x in wide) + 1
            for view, x in wide:
                self._piece_of(later, sizes, axes).prefetch(view, x, later < math.prod(sizes))

    def _piece_of(self, warp: Any, sizes: Sequence[Any], axes: Axes) -> Piece:
        return Piece.of_warp(warp, sizes, axes, len(axes.piece) == 2 and not self.draws_by_id)

    def _mapped(self, inputs: list[Any], repeats: Repeats) -> list[MappedInput]:
        return [
            (view, param.type, repeated)
            for view, param, repeated in zip(inputs, self.params, repeats, strict=True)
            if isinstance(view, View) and isinstance(param, Value)
        ]

    def _arguments(self, piece: Piece, inputs: list[Any], repeats: Repeats) -> list[Value]:
        arguments: list[Value] = []
        for handle, param, repeated in zip(inputs, self.params, repeats, strict=True):
            if isinstance(param, View):
                arguments += handle._buffer, *(x._value for x in handle._sizes + handle._strides)
            else:
                is_array = isinstance(handle, View)
                arguments.append(piece.load(handle, param.type, repeated) if is_array else handle._value)
        return arguments

    def _inline(self, piece: Piece, arguments: list[Value]) -> tuple[Value, ...]:
        function, live = self.function, piece.live_lanes() if self.chunk else None
        context = current()
        assert context and context.builder
        inliner = Inliner(context.builder, live, divergent_ops(function.body))
        inliner.bind(function.params, [[argument] for argument in arguments])
        inliner.rebuild(function.body.ops)
        context.builder.where = function.where
        results = inliner.flat(function.body.results)
        context.values.update(results)
        return results


def _draws_by_id(ops: Sequence[Op], element_ids: Value) -> bool:
    """Whether the counter of some draw is the element's id plus a number that all the elements share."""
    ids = {element_ids}
    for op in ops:
        if op.name in ("add", "sub", "cast", "bitcast"):
            vectors = [x for x in op.operands if x.type.width]
            if len(vectors) == 1 and vectors[0] in ids:
                ids.update(op.results)
    return any(op.name == "random" and op.counter in ids and not op.seed.type.width for op in ops)
