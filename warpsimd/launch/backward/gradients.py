"""Allocates the gradients of one call, and launches the kernels that fill them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from warpsimd.launch.arguments import Argument
from warpsimd.launch.axes import Loop
from warpsimd.launch.backends import Backend, EmulatorBackend, TracingBackend
from warpsimd.launch.backward.call import BackwardCall
from warpsimd.launch.backward.sums import PartialSums, loop_for
from warpsimd.launch.dispatch import choose_backend
from warpsimd.launch.mapped_call import MappedCall, empty_in_order
from warpsimd.runtime.arrays import Array, empty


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
    loops: dict[int, Loop | None] = {}  # These two go by the loop's axis.
    sums = defaultdict[int, dict[int, PartialSums]](dict)
    elements = max((math.prod(x.shape) for x in forward.inputs.values()), default=0)
    for position, x in ((i, x) for i, x in wanted.items() if i not in views):
        shape = forward.inputs[position].shape
        order, missing = [*forward.axes.order, *range(rank, len(shape))], len(shape) - len(x.shape)
        sizes = (1,) * missing + x.shape
        if summed := [axis for axis in range(rank) if sizes[axis] != shape[axis]]:
            results[position] = empty(x.shape, x.dtype, device)
            own = loop_for(shape, summed, elements)
            innermost = max(reversed(order), key=lambda axis: shape[axis] > 1)
            loops[own.axis] = own
            sums[own.axis][position] = PartialSums(results[position], shape, summed, own, innermost, device)
        else:
            own_order = [axis - missing for axis in order if axis >= missing]
            results[position] = empty_in_order(x.shape, own_order, x.dtype, device)
            whole[position] = Array.of(results[position], x.name).broadcast_to(shape)
    for loop in [*loops.values()] or [None]:
        parts = sums[loop.axis] if loop else {}
        call = BackwardCall(forward, seeds, whole, {i: x.array for i, x in parts.items()}, views, loop)
        if call.outs:
            backend.run_mapped(call)
        else:  # Only the trace can tell whether a view's gradient is zero.
            call.trace()
        for partial_sums in parts.values():
            partial_sums.add_up()
        whole, views = {}, []
    return results


def _backend_for(arrays: list[Array]) -> Backend:
    """A derived function exists only as IR, so the emulator stands in for plain Python."""
    backend = choose_backend(arrays)
    return backend if isinstance(backend, TracingBackend) else EmulatorBackend()
