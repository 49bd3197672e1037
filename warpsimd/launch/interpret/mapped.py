"""Runs a `jit` or `elementwise` function as plain Python, once for each row or chunk of elements."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from warpsimd.errors import CompileError, KernelFault
from warpsimd.ir.dtypes import I64
from warpsimd.ir.nodes import Constant, Value, canonical
from warpsimd.language.operands import wrap
from warpsimd.language.views import View
from warpsimd.launch.backends import EmulatorBackend
from warpsimd.launch.focus import Focus, NoPrinting
from warpsimd.launch.mapped_call import MappedCall
from warpsimd.runtime.arrays import Array, on_device


def run_all(call: MappedCall) -> Any:
    if 0 in call.shape:  # with no row to run, only a trace can give the types of the results
        return EmulatorBackend().run_mapped(call)
    rows = []
    with _on_host(call) as arrays:
        for piece, _ in enumerate(range(0, math.prod(call.shape), call.chunk or 1)):
            results, returns_tuple = _call_piece(call, arrays, piece)
            rows.append(results)
    types = [result.type for result in rows[0]]
    if any([result.type for result in row] != types for row in rows):
        raise CompileError("the types of the results must be the same for every row", call.mapped._where)
    outputs = call.outputs(types, call.device)
    with on_device(outputs, None, range(len(outputs))) as on_host:
        for output, column in zip(on_host, zip(*rows, strict=True), strict=True):
            flat = np.concatenate([result.data[0] for result in column])
            output.view()[...] = flat[: math.prod(output.shape)].reshape(output.shape)
    return call.result(outputs, returns_tuple)


def run_focused(call: MappedCall, focus: Focus) -> Any:
    """Runs the chosen row in Python, only so that it can be watched. The emulator computes every result."""
    if focus.chooses(call.mapped._name, math.prod(call.shape)):
        with _on_host(call) as arrays:
            _call_piece(call, arrays, focus.warp // (call.chunk or 1), focus)
    return call.run_traced(
        lambda program, blocks, arguments: program.run_on_emulator(blocks, arguments, NoPrinting())
    )


@contextmanager
def _on_host(call: MappedCall) -> Iterator[dict[int, Any]]:
    """By position, it gives a NumPy array for each input, and a view for each array that is passed whole."""
    arrays = call.inputs | call.views
    with on_device([*arrays.values()], None, ()) as local:
        yield {
            position: replace(View._of_array(x), _is_read_only=True) if position in call.views else x.view()
            for position, x in zip(arrays, local, strict=True)
        }


def _call_piece(
    call: MappedCall, arrays: dict[int, Any], piece: int, focus: Focus | None = None
) -> tuple[list[Value], bool]:
    """Calls the function on one piece: a row, or for `elementwise` a chunk of elements."""
    width = call.chunk or 1
    # The last chunk is padded with its last element, so that the padding cannot fault.
    flat_indices = np.minimum(piece * width + np.arange(width), math.prod(call.shape) - 1)
    inputs = [arrays[position] for position in call.inputs]
    if call.chunk:
        data = [x.flat[flat_indices][None] for x in inputs]
    else:
        data = [np.array(x[np.unravel_index(piece, call.shape)], order="C").reshape(1, -1) for x in inputs]
    constants = map(Constant, call.types.values(), map(canonical, data))
    by_position = dict(zip(call.inputs, constants, strict=True))
    received = arrays | {position: wrap(x) for position, x in by_position.items()}
    place = Constant.vector(flat_indices.astype(I64)) if call.chunk else Constant.scalar(piece)
    values = [
        received[position] if isinstance(x, Array) else x.as_parameter()
        for position, x in enumerate(call.bound.arguments)
    ]

    def index_of(fault: KernelFault) -> Sequence[Any]:
        lane = (fault.lane or 0) if call.chunk else 0
        return np.unravel_index(flat_indices[lane], call.shape)

    with call.naming_the_index(index_of), call.context(None, [*by_position.values()], place).entered():
        function = call.mapped._function
        return call.invoke(focus.stopping(function) if focus else function, values)
