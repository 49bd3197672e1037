"""Allocates the gradients of one call, and launches the kernels that fill them."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from warpsimd.launch.arguments import Argument
from warpsimd.launch.axes import Loop
from warpsimd.launch.backends import Backend, EmulatorBackend, TracingBackend
from warpsimd.launch.backward.call import BackwardCall
from warpsimd.launch.backward.sums import PartialSums, loop_for
from warpsimd.launch.dispatch import choose_backend
from warpsimd.launch.mapped_call import MappedCall, empty_in_order
from warpsimd.runtime.arrays import Array, empty


class _Launch(NamedTuple):
    loop: Loop | None
    arrays: dict[int, Array]  # the partial sums, by the argument's position
    sums: list[PartialSums]


def argument_gradients(
    forward: MappedCall, seeds: Sequence[Argument], wanted: dict[int, Array], arrays: list[Array]
) -> dict[int, Any]:
    """Returns the gradient of each `wanted` argument, by position. `arrays` has all that the user passed.

    Arguments that are summed along different axes take a launch each. The first also fills all the others.
    """
    backend, rank = _backend_for(arrays), len(forward.shape)
    device = next((x.device for x in arrays if x.device is not None), None)
    views = [position for position in wanted if position in forward.views]
    results = {
        position: empty(wanted[position].shape, wanted[position].dtype, device, True) for position in views
    }
    whole: dict[int, Array] = {}
    alike = defaultdict[Hashable, list[int]](list)  # the arguments with the same rows and summed axes
    for position, x in ((i, x) for i, x in wanted.items() if i not in views):
        shape = forward.inputs[position].shape
        if summed := _summed_axes(x, shape):
            results[position] = empty(x.shape, x.dtype, device)
            alike[(*summed,), shape[rank:]].append(position)
        else:
            missing = len(shape) - len(x.shape)
            order = [axis - missing for axis in _memory_order(forward, shape) if axis >= missing]
            results[position] = empty_in_order(x.shape, order, x.dtype, device)
            whole[position] = Array.of(results[position], f"gradient of {x.name}").broadcast_to(shape)

    launches: dict[int, _Launch] = {}  # by the loop's axis
    elements = max((math.prod(x.shape) for x in forward.inputs.values()), default=0)
    for positions in alike.values():
        shape = forward.inputs[positions[0]].shape
        loop = loop_for(shape, summed := _summed_axes(wanted[positions[0]], shape), elements)
        innermost = max(reversed(_memory_order(forward, shape)), key=lambda axis: shape[axis] > 1)
        sums = PartialSums([results[i] for i in positions], shape, summed, loop, innermost)
        launch = launches.setdefault(loop.axis, _Launch(loop, {}, []))
        launch.arrays.update(zip(positions, sums.arrays, strict=True))
        launch.sums.append(sums)

    for launch in [*launches.values()] or [_Launch(None, {}, [])]:
        call = BackwardCall(forward, seeds, whole, launch.arrays, views, launch.loop)
        if call.outs:
            backend.run_mapped(call)
        else:  # Only the trace can tell whether a view's gradient is zero.
            call.trace()
        for sums in launch.sums:
            sums.add_up()
        whole, views = {}, []
    return results


def _summed_axes(argument: Array, shape: tuple[int, ...]) -> list[int]:
    sizes = (1,) * (len(shape) - len(argument.shape)) + argument.shape
    return [axis for axis, size in enumerate(sizes) if size != shape[axis]]


def _memory_order(forward: MappedCall, shape: tuple[int, ...]) -> list[int]:
    """The axes of the function's results, outermost first. A row's come last."""
    return [*forward.axes.order, *range(len(forward.shape), len(shape))]


def _backend_for(arrays: list[Array]) -> Backend:
    """A derived function exists only as IR, so the emulator stands in for plain Python."""
    backend = choose_backend(arrays)
    return backend if isinstance(backend, TracingBackend) else EmulatorBackend()
