"""The types that mypy and pyright give to values with two axes. They check this file, and nothing runs it."""

# pyright: reportUnnecessaryTypeIgnoreComment=error, reportUnusedExpression=false

from typing import Any, Literal, assert_type

import warpsimd as ws
from warpsimd import Mask, Simd, View, f32, i32
from warpsimd.experimental import mma

Shape = tuple[Literal[16], Literal[64]]
Tile = Simd[f32, Shape]
Row = Simd[f32, Literal[64]]
Floats = Simd[f32, Any]


def parts(tile: Tile, row: Row, i: int) -> None:
    assert_type(tile.shape, tuple[int, ...])
    assert_type(tile[i, 0], f32)
    assert_type(tile[i, :], Floats)
    assert_type(tile[::2, 1:], Floats)
    assert_type(row[:, None], Floats)
    assert_type(row[None], Floats)
    assert_type(tile.T, Floats)
    assert_type(tile.reshape(-1), Floats)
    assert_type(row.reshape((8, 8)), Floats)
    assert_type(tile.replace((0, i), 1), Tile)
    assert_type(ws.concat([tile, tile], axis=1), Floats)
    assert_type(ws.concat([row > 0, row < 0]), Mask[Any])
    tile["a"]  # type: ignore[call-overload]


def arithmetic(tile: Tile, row: Row, view: View) -> None:
    assert_type((tile - row[None]).exp(), Tile)
    assert_type(tile > 0, Mask[Shape])
    assert_type(tile.cast(i32), Simd[i32, Shape])
    assert_type((tile > 0).count(), int)
    assert_type((tile > 0).count(axis=1), Simd[i32, Any])
    assert_type((tile > 0).any(axis=0, keepdims=True), Mask[Any])
    assert_type(mma(view, view, tile), Tile)


def memory(view: View, i: int) -> None:
    assert_type(Tile.load(view, at=(i, -1)), Tile)
    assert_type(Tile([[0.0] * 64] * 16), Tile)
    Row.load(view, at=i).store(view, at=i - 1)
    Row.load(view, at=0.5)  # type: ignore[arg-type]
