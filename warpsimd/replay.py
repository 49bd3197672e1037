"""Repeats a GPU launch for arguments that differ from an earlier call's only in addresses and numbers.

Checking a call and choosing its kernel cost far more than the launch, and depend only on layouts.
"""

import struct
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

from warpsimd.annotations import Declared
from warpsimd.arguments import Call, ScalarArgument, Signature, classify, constant_key
from warpsimd.arrays import Array
from warpsimd.backends import named_backend
from warpsimd.captures import Captures
from warpsimd.dtypes import NAMES
from warpsimd.ir import WIDEST_ACCESS
from warpsimd.program import GpuLaunch, as_bytes
from warpsimd.scalars import CLASSES
from warpsimd.tensor_maps import TensorMap

_NUMBERS = {int, float, *(dtype.type for dtype in NAMES), *CLASSES.values()}


def fingerprint(signature: Signature, args: Sequence[Any], outs: Iterable[Any] = ()) -> Hashable:
    """All that the checks and the choice of kernel can see of a call. None if it cannot be replayed."""
    if not ((cupy := sys.modules.get("cupy")) and signature.takes_in_order(len(args))):
        return None
    parts: list[Any] = [named_backend(), len(args)]
    for place, x in enumerate((*args, *outs)):
        if type(x) is cupy.ndarray:
            memory = x.data
            parts.append((x.dtype, x.shape, x.strides, memory.ptr % WIDEST_ACCESS, memory.device_id))
        elif type(x) in _NUMBERS and place not in signature.const_places:
            parts.append(type(x))
        else:
            try:
                parts.append(constant_key("", x))
            except TypeError:  # a host array, or no valid argument at all
                return None
    return tuple(parts)


class Replay:
    def __init__(
        self,
        launch: GpuLaunch,
        call: Call,
        captures: Captures,
        outputs: Sequence[Array] = (),
        allocators: Sequence[Callable[[], Any]] = (),
    ) -> None:
        """`outputs` come after the call's arguments. If the call made them, `allocators` make them again."""
        self.launch = launch.packed
        self.captures = captures
        self.allocators = allocators
        places = {name: place for place, name in enumerate([*call.names, *(x.name for x in outputs)])}

        self.slots: list[tuple[int, int, Callable[[Any], bytes]]] = []  # parameter, argument, conversion
        for slot, x in enumerate(launch.parameters):
            if isinstance(x, Array):
                self.slots.append((slot, places[x.name], _address))
            elif isinstance(x, TensorMap):
                self.slots.append((slot, places[x.array.name], partial(_tensor_map, x.encoder())))
            elif isinstance(x, ScalarArgument):
                self.slots.append(
                    (slot, places[x.name], partial(_number, x.name, call.declared[places[x.name]]))
                )

        # Two arrays must stay as far apart as they were, or else go on being clear of each other.
        given = [*call.arrays, *(() if allocators else outputs)]
        self.distances = [
            (places[a.name], places[b.name], b.pointer - a.pointer, a.overlapping_distances(b))
            for a in given
            for b in given
            if a is not b and a.name in launch.written
        ]

    def run(self, values: list[Any]) -> bool:
        """Launches if it still can. New outputs are appended to `values`."""
        for a, b, recorded, overlapping in self.distances:
            distance = values[b].data.ptr - values[a].data.ptr
            if distance != recorded and (distance in overlapping or recorded in overlapping):
                return False
        if self.captures.rebound():
            return False
        for allocate in self.allocators:
            values.append(allocate())
        self.launch.run([(slot, convert(values[place])) for slot, place, convert in self.slots])
        return True


def _address(array: Any) -> bytes:
    return struct.pack("Q", array.data.ptr)


def _tensor_map(encode: Callable[[int], bytes], array: Any) -> bytes:
    return encode(array.data.ptr)


def _number(name: str, declared: Declared, value: Any) -> bytes:
    if type(value) is float and not declared.type:
        return struct.pack("d", value)
    return as_bytes(classify(name, value, declared))
