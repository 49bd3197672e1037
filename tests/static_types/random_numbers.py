"""The types of positions, table lookups and random numbers."""

from typing import Any, assert_type

import warpsimd as ws
from warpsimd import Simd, i64, u32


def draws(seed: int, table: ws.View) -> object:
    assert_type(ws.element_id(), Simd[i64, Any])
    assert_type(ws.row_id(), int)
    assert_type(ws.random.bits(seed, 3), u32)
    assert_type(ws.random.bits(seed, ws.element_id()), Simd[u32, Any])
    ws.random.uniform(0.5, 3)  # type: ignore[call-overload]
    return table[ws.element_id(), 0] * ws.random.normal(seed, ws.element_id(), ws.f64).exp()
