"""Narrow `jit` rows share a warp even if each takes its own path."""

import numpy as np
import pytest

import warpsimd as ws
from tests.control.elements import WHOLE
from tests.support import assert_same_bits


@pytest.mark.parametrize("width", [1, 2, 3, 8, 20, 64])
def test_narrow_rows_that_share_a_warp_take_their_own_paths(backend, width):
    @ws.jit
    def shrink(row):
        steps = 0
        while (total := abs(row).reduce_sum()) > 9:
            if (row % 5 == 0).any() and total % 2:
                row = row.reverse() // 2
                continue
            row, steps = row.compress(row > 3) - 1 + row.reduce_max() % 2, steps + 1
            if steps > 6:
                return row, -1
        return row, steps

    rows = np.resize(WHOLE, (37, width))
    with ws.backend("python"):
        expected = shrink(rows)
    for found, wanted in zip(shrink(rows), expected, strict=True):
        assert_same_bits(found, wanted)


@pytest.mark.parametrize("function", [lambda row: row.sin(), lambda row: row if row[0] > 0 else row / row[1]])
def test_such_rows_do_share_a_warp(function):
    assert "row_0" in ws.jit(function).compile(np.ones((99, 4), np.float32)).cuda
