"""Tensor cores and asynchronous copies. These names may still change."""

from warpsimd.experimental.cards import Card, card
from warpsimd.experimental.copies import copy_async, copy_wait
from warpsimd.experimental.mbarriers import mbarrier
from warpsimd.experimental.products import Accumulator, mma, wgmma, wgmma_wait
from warpsimd.experimental.tiles import shared

__all__ = [
    "Accumulator", "Card", "card", "copy_async", "copy_wait", "mbarrier", "mma", "shared", "wgmma",
    "wgmma_wait",
]  # fmt: skip
