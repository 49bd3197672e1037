"""Describes the C function of a saved `jit` or `elementwise` kernel.

The function broadcasts its arrays and merges their axes just as the example call did, and checks that it can.
"""

from collections.abc import Container, Iterator, Sequence
from itertools import combinations, pairwise

from warpsimd.codegen.cuda.launcher import Interface, Parameter
from warpsimd.codegen.cuda.printer import Source
from warpsimd.codegen.lowering.lower import Lowered
from warpsimd.launch.arguments import Argument, ConstArgument
from warpsimd.launch.axes import Axes, broadcast_axes, holds_a_row
from warpsimd.launch.export.interface import (
    CArgument,
    aliasing_conditions,
    flatten,
    grid_conditions,
    layout_conditions,
    parameters_of,
    product,
    validity_conditions,
)
from warpsimd.runtime.arrays import Array


def mapped_interface(
    given: Sequence[Argument],
    views: Container[int],
    axes: Axes,
    lowered: Lowered,
    source: Source,
    merged: Sequence[Argument],
) -> Interface:
    """`given` has the call's arguments and then its results, and `merged` what the kernel got for them.

    `views` has the positions in `given` of the arrays that are passed whole.
    """
    examples = {i: x for i, x in enumerate(given) if not isinstance(x, ConstArgument)}
    parameters, result = parameters_of(lowered, given), given[-1]
    assert isinstance(result, Array)
    shape = ["1" if result.shape[i] == 1 else parameters[-1].sizes[i] for i in range(len(axes.order))]
    sizes = [product([shape[axis] for axis in group]) for group in axes.groups]
    shapes = validity_conditions(parameters)  # the conditions that every call must meet
    layouts: list[str] = []  # those that only a launch with some warps must meet
    passed: list[CArgument] = []
    for x, (position, example), looped in zip(parameters, examples.items(), merged, strict=True):
        if position in views or not (isinstance(example, Array) and isinstance(looped, Array)):
            passed.append(CArgument(x.value, x.sizes, x.strides))
            continue
        row = [*map(str, looped.shape[len(sizes) :])]
        wanted, strides = shape + row, ["0"] * len(shape) + [*map(str, looped.strides[len(sizes) :])]
        for axis in range(-len(example.shape), 0):  # from the end, as broadcasting aligns axes
            size = "1" if example.shape[axis] == 1 else wanted[axis]
            if size != x.sizes[axis]:
                shapes.append(f"{x.sizes[axis]} == {size}")
            if size != "1":
                strides[axis] = x.strides[axis]
        for outer, inner in (pair for group in axes.groups for pair in pairwise(group)):
            if strides[outer] != strides[inner]:  # they are the same text, "0", if both are broadcast
                layouts.append(f"{strides[outer]} == {product([strides[inner], shape[inner]])}")
        steps = [strides[group[-1]] if group else "0" for group in axes.groups] + strides[len(shape) :]
        layouts += [f"{steps[axis]} == 0" for axis in broadcast_axes(looped) if steps[axis] != "0"]
        passed.append(CArgument(x.value, sizes + row, steps))

    if holds_a_row(axes.piece):
        layouts.append(f"{sizes[-1]} <= {axes.piece[0]}")
    layouts += [
        *layout_conditions(lowered, merged, passed),
        *aliasing_conditions(parameters, lowered.may_alias),
    ]
    if lowered.may_alias:
        layouts += _in_place_conditions(parameters, passed, [i in views for i in examples])
    pairs = zip(sizes, axes.extents, strict=True)
    warps = [product([size if extent == 1 else f"cdiv({size}, {extent})" for size, extent in pairs])]
    shapes += grid_conditions(lowered, warps)
    return Interface([], parameters, shapes, warps, [*dict.fromkeys(layouts)], flatten(passed))


def _in_place_conditions(
    parameters: list[Parameter], passed: list[CArgument], are_whole: list[bool]
) -> Iterator[str]:
    """An output may be exactly an input, as a warp loads its row before it stores. Other overlaps race."""
    entries = zip(parameters, passed, are_whole, strict=True)
    arrays = [(x, None if is_whole else y.sizes) for x, y, is_whole in entries if x.rank is not None]
    for (x, sizes), (out, out_sizes) in combinations(arrays, 2):
        if out.is_written:
            pair, may_be_same = f"({x.array}, {out.array})", not x.is_written and sizes == out_sizes
            yield f"are_apart{pair}" + f" || are_same{pair}" * may_be_same
