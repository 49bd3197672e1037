"""Runs a `jit` or `elementwise` function as plain Python, once for each row or chunk of elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from warpsimd.errors import CompileError, KernelFault
from warpsimd.ir.dtypes import Data
from warpsimd.ir.nodes import Constant, Value, canonical
from warpsimd.language.operands import wrap
from warpsimd.launch.backends import EmulatorBackend
from warpsimd.launch.focus import Focus, NoPrinting
from warpsimd.launch.mapped_call import MappedCall
from warpsimd.runtime.arrays import Array, on_device


def run_all(call: MappedCall) -> Any:
    if 0 in call.shape:  # with no row to run, only a trace can give the types of the results
        return EmulatorBackend().run_mapped(call)
    rows = []
    with on_device(list(call.inputs.values()), None, ()) as inputs:
        arrays = [x.view() for x in inputs]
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
        with on_device(list(call.inputs.values()), None, ()) as inputs:
            _call_piece(call, [x.view() for x in inputs], focus.warp // (call.chunk or 1), focus)
    return call.run_traced(
        lambda program, blocks, arguments: program.run_on_emulator(blocks, arguments, NoPrinting())
    )


def _call_piece(
    call: MappedCall, inputs: list[Data], piece: int, focus: Focus | None = None
) -> tuple[list[Value], bool]:
    """Calls the function on one piece: a row, or for `elementwise` a chunk of elements."""
    width = call.chunk or 1
    # The last chunk is padded with its last element, so that the padding cannot fault.
    flat_indices = np.minimum(piece * width + np.arange(width), math.prod(call.shape) - 1)
    if call.chunk:
        data = [x.flat[flat_indices][None] for x in inputs]
    else:
        data = [np.array(x[np.unravel_index(piece, call.shape)], order="C").reshape(1, -1) for x in inputs]
    constants = map(Constant, call.types.values(), map(canonical, data))
    by_position = dict(zip(call.inputs, constants, strict=True))
    values = [
        wrap(by_position[position]) if isinstance(x, Array) else x.as_parameter()
        for position, x in enumerate(call.bound.arguments)
    ]

    def index_of(fault: KernelFault) -> Sequence[Any]:
        lane = (fault.lane or 0) if call.chunk else 0
        return np.unravel_index(flat_indices[lane], call.shape)

    with call.naming_the_index(index_of), call.context(None, [*by_position.values()]).entered():
        function = call.mapped._function
        return call.invoke(focus.stopping(function) if focus else function, values)
