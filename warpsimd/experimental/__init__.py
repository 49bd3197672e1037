"""Tensor cores, asynchronous copies, and helpers for writing kernel libraries. These names may change."""

from warpsimd.control.elementwise import per_element
from warpsimd.experimental.cards import Card, card
from warpsimd.experimental.copies import copy_async, copy_wait
from warpsimd.experimental.mbarriers import mbarrier
from warpsimd.experimental.operations import empty, operation, replayed_operation, to_gpu, to_host
from warpsimd.experimental.registers import donate_registers
from warpsimd.experimental.tensor_cores import Accumulator, mma, wgmma, wgmma_wait
from warpsimd.experimental.tiles import shared
from warpsimd.interop.exchange import ArrayWrapper, as_array
from warpsimd.runtime.arrays import is_array
from warpsimd.symbolic.numbers import recomputed

__all__ = [
    "Accumulator", "ArrayWrapper", "Card", "as_array", "card", "copy_async", "copy_wait", "donate_registers",
    "empty", "is_array", "mbarrier", "mma", "operation", "per_element", "recomputed", "replayed_operation",
    "shared", "to_gpu", "to_host", "wgmma", "wgmma_wait",
]  # fmt: skip
