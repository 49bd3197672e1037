"""Describes the C function of a saved kernel: its parameters, and the conditions that it checks.

A kernel is compiled for the layouts of one example call, so the function must refuse any call that breaks
what the trace assumed. The conditions are C expressions, over the helpers in `launcher.cuh`.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from warpsimd.codegen.cuda.launcher import Interface, Parameter
from warpsimd.codegen.cuda.printer import Source
from warpsimd.codegen.cuda.text import identifier
from warpsimd.codegen.lowering.lower import Lowered
from warpsimd.ir.hardware import MAX_BLOCKS, MAX_WARPS
from warpsimd.ir.nodes import Bounds
from warpsimd.launch.arguments import Argument, ConstArgument, array_key
from warpsimd.runtime.arrays import Array
from warpsimd.runtime.tensor_maps import LONGEST_AXIS, LONGEST_STRIDE


class CArgument(NamedTuple):
    """The C expressions for one argument of the kernel: a pointer or a number, with sizes and strides."""

    value: str
    sizes: list[str]
    strides: list[str]


def kernel_interface(lowered: Lowered, source: Source, arguments: Sequence[Argument]) -> Interface:
    assert lowered.function.grid
    rank = len(lowered.function.grid.block_id)
    grid = ["warps"] if lowered.packed_warps else [f"blocks{axis}" for axis in range(rank)]
    parameters = parameters_of(lowered, arguments)
    passed = [CArgument(x.value, x.sizes, x.strides) for x in parameters]
    layouts = [
        *layout_conditions(lowered, arguments, passed),
        *aliasing_conditions(parameters, lowered.may_alias),
    ]
    for x in parameters:
        if any(flatten(passed)[box.param] == x.value for box in source.boxes):
            layouts += [f"{size} <= {LONGEST_AXIS}" for size in x.sizes]
            layouts += [f"within({y}, 0, {LONGEST_STRIDE // x.dtype.itemsize - 1})" for y in x.strides]
    shapes = [*validity_conditions(parameters), *grid_conditions(lowered, grid)]
    return Interface(grid, parameters, shapes, grid, layouts, flatten(passed))


def parameters_of(lowered: Lowered, arguments: Sequence[Argument]) -> list[Parameter]:
    """A parameter with a distinct C name for each argument that is not a constant."""
    buffers = (x for x in lowered.function.params if x.type.is_buffer)
    parameters: dict[str, Parameter] = {}
    for x in arguments:
        if isinstance(x, ConstArgument):
            continue
        stem = identifier(x.name)
        while stem in parameters:
            stem += "_2"
        if isinstance(x, Array):
            is_written = next(buffers) in lowered.function.written
            parameters[stem] = Parameter(stem, x.dtype, len(x.shape), is_written)
        else:
            parameters[stem] = Parameter(stem, x.number.dtype, None, False)
    return [*parameters.values()]


def flatten(passed: Sequence[CArgument]) -> list[str]:
    return [text for x in passed for text in (x.value, *x.sizes, *x.strides)]


def product(factors: Sequence[str]) -> str:
    """The C expression for a product. `times` saturates, so a huge product fails a check of its range."""
    return reduce("times({}, {})".format, [x for x in factors if x != "1"] or ["1"])


def validity_conditions(parameters: Sequence[Parameter]) -> list[str]:
    return [f"is_valid({x.array})" for x in parameters if x.rank is not None]


def grid_conditions(lowered: Lowered, blocks: Sequence[str]) -> list[str]:
    assert lowered.function.grid
    if lowered.packed_warps:
        return [f"within({blocks[0]}, 0, {min(MAX_WARPS, lowered.packed_warps * MAX_BLOCKS[0])})"]
    if lowered.blocks_per_row:
        return [f"within({blocks[0]}, 0, {MAX_BLOCKS[0] // lowered.blocks_per_row})"]
    warps = product([*blocks, str(lowered.function.grid.warps_per_block)])
    each = [f"within({size}, 0, {most})" for size, most in zip(blocks, MAX_BLOCKS, strict=False)]
    return [*each, f"{warps} <= {MAX_WARPS}"]


def layout_conditions(
    lowered: Lowered, arguments: Sequence[Argument], passed: Sequence[CArgument]
) -> Iterator[str]:
    """What the trace assumed of each array. Most of that is in the bounds of the kernel's parameters."""
    params = iter(lowered.function.params)
    for example, x in zip([x for x in arguments if not isinstance(x, ConstArgument)], passed, strict=True):
        first = next(params)
        if isinstance(example, Array):
            yield f"is_aligned({x.value}, {first.alignment})"
            for number in x.sizes + x.strides:
                bounds = next(params).bounds
                if not number.isdigit():
                    yield _bounds_condition(number, bounds)
            if array_key(example).is_row_major:
                for axis, stride in enumerate(x.strides[:-1]):
                    yield f"{stride} == {product(x.sizes[axis + 1 :])}"


def _bounds_condition(number: str, bounds: Bounds) -> str:
    if bounds.low == bounds.high:
        return f"{number} == {bounds.low}"
    multiple = f" && {number} % {bounds.multiple} == 0" if bounds.multiple > 1 else ""
    return f"within({number}, {bounds.low}, {bounds.high}){multiple}"


def aliasing_conditions(parameters: Sequence[Parameter], may_alias: bool) -> Iterator[str]:
    """An output may not be broadcast, nor overlap another array unless the kernel was compiled for that."""
    arrays = [x for x in parameters if x.rank is not None]
    for index, x in enumerate(arrays):
        if x.is_written:
            yield f"!is_broadcast({x.array})"
        for other in () if may_alias else arrays[:index]:
            if x.is_written or other.is_written:
                yield f"are_apart({other.array}, {x.array})"
