"""The derivatives of reductions, scans, swizzles and values with two axes."""

import math
from itertools import product

import numpy as np
import pytest

import warpsimd as ws
from tests.derivatives.support import check_by_differences, drawn, spread_by
from warpsimd import Simd, f64, i32
from warpsimd.launch.backward import call

NAN = math.nan


def lanes(x):
    return Simd[i32, x.LEN].iota()


def recurrence(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def rotation(a, b):
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def running_softmax(a, b):
    top = a[0].simd_max(b[0])
    return top, a[1] * (a[0] - top).exp() + b[1] * (b[0] - top).exp()


def heaviest(a, b):
    return tuple((b[0] > a[0]).select(y, x) for x, y in zip(a, b, strict=True))


FOLDS = {
    "sum": lambda x, y: x * (x * y).reduce_sum(),
    "product": lambda x, y: (1 + x / x.LEN).reduce_product() * y[0],
    "extremes": lambda x, y: x.reduce_max() * (x + y).reduce_min(),
    "one lane": lambda x, y: x[-1] * y + y[x.reduce_argmax()],
    "scan": lambda x, y: (x * y).scan_sum().sin(),
    "exclusive scan": lambda x, y: x.scan_sum(exclusive=True) * y,
    "running extremes": lambda x, y: x.scan_max() * y.scan_min(exclusive=True).simd_min(3),
    "recurrence": lambda x, y: ws.scan(recurrence, (x.sigmoid(), y), (1, 0))[1],
    "exclusive recurrence": lambda x, y: ws.scan(recurrence, (x.sigmoid(), y), (1, 0), exclusive=True),
    "rotations": lambda x, y: ws.scan(rotation, (x.cos(), x.sin() + y / x.LEN), (1, 0)),
    "captured scalar": lambda x, y: ws.scan(lambda a, b, c=y[0] / x.LEN: a + b + c * a * b, x, 0),
    "a field of integers": lambda x, y: (lambda top, at, z: z * at.cast(f64) / x.LEN)(
        *ws.scan(heaviest, (x, lanes(x), y), (-9, 0, 0))
    ),
}
USER_REDUCTIONS = {
    "user's reduction": lambda x, y: ws.reduce(running_softmax, (x, y), (-1e9, 0)),
    "run-time identity": lambda x, y: ws.reduce(lambda a, b: a.hypot(b), x, y[0]),
    "a function that branches": lambda x, y: ws.reduce(lambda a, b: a + b if y[0] > 0 else a * b.sin(), x, 1),
}
MOVES = {
    "reverse": lambda x, y: x.reverse() * y.rotate_elements_left(2),
    "shift": lambda x, y: x.shift_elements_right(1, y[0]) * y.resize(x.LEN + 3, 1).extract(2, x.LEN),
    "repeats": lambda x, y: ws.concat_swizzle(x, y, [(i * i) % (x.LEN + 1) for i in range(50)]),
    "interleave": lambda x, y: (*x.interleave(y), *x.deinterleave(y), ws.concat([x, y * x])),
    "replace": lambda x, y: x.replace(0, y.reduce_sum()),
    "run-time swizzle": lambda x, y: x.swizzle_dyn((y * x.LEN / 2).cast(i32)),
    "compress": lambda x, y: x.compress(y > 0, y[0]) + x.expand(y < 0.5),
    "sort": lambda x, y: ws.sort(x, y, descending=True),
}


@pytest.mark.parametrize("width", [37, 1, 130])
@pytest.mark.parametrize("name", [*FOLDS, *USER_REDUCTIONS, *MOVES])
def test_rows(backend, name, width):
    function = ws.jit((FOLDS | USER_REDUCTIONS | MOVES)[name])
    check_by_differences(function, *drawn((3, width), (3, width)))


PLANS = [(128, 4, 1, False), (128, 2, 2, True), (128, 8, 2, False), (128, 1, 1, True)]
SCANS = ["exclusive scan", "running extremes", "recurrence"]


@pytest.mark.parametrize(
    ("name", "plan"),
    [*product(["scan"], PLANS), *product(SCANS, PLANS[:2]), *zip(FOLDS, PLANS, strict=False)],
    ids=str,
)
def test_rows_that_are_spread(backend, monkeypatch, name, plan):
    spread_by(monkeypatch, *plan)
    check_by_differences(ws.jit(FOLDS[name]), *drawn((2, 2501), (2, 2501)), directions=1)


@pytest.mark.parametrize("name", ["scan", "sum", "extremes", "recurrence"])
def test_a_row_too_wide_for_one_warp(backend, name):
    check_by_differences(ws.jit(FOLDS[name]), *drawn((1, 9001), (1, 9001)), directions=1, tolerance=1e-5)


@pytest.mark.parametrize("width", [36, 1200])
@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: x * y.reduce_sum(group=6) + x.reduce_max(group=4),
        lambda x, y: y * x.reduce_product(group=3),
        lambda x, y: (x * y).scan_sum(group=12, exclusive=True) + x.scan_max(group=3),
        lambda x, y: ws.reduce(running_softmax, (x, y), (-1e9, 0), group=6),
        lambda x, y: ws.scan(recurrence, (x, y), (1, 0), group=6),
    ],
)
def test_groups(backend, formula, width):
    check_by_differences(ws.jit(formula), *drawn((2, width), (2, width)))


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize(
    "formula",
    [
        lambda m, v, axis: (m * v).reduce_sum(axis).sin(),
        lambda m, v, axis: m - m.reduce_max(axis, keepdims=True) * v,
        lambda m, v, axis: (m.T * v[:, None]).reduce_product(axis),
        lambda m, v, axis: (m + v).scan_sum(axis) * m.scan_min(axis),
        lambda m, v, axis: ws.reduce(running_softmax, (m, m * v), (-1e9, 0), axis=axis),
        lambda m, v, axis: ws.scan(recurrence, (m, m * v), (1, 0), axis=axis, exclusive=True),
        lambda m, v, axis: ws.concat([m[1:3], m[:2] * v], axis=axis or 0).reshape(-1) * m[4, 2],
        lambda m, v, axis: (v[:, None] * v).T[2] + m[:, 1].reduce_sum(),
    ],
)
def test_two_axes(backend, formula, axis):
    @ws.jit
    def function(m: Simd[f64, (5, 7)], v):
        return formula(m, v, axis)

    check_by_differences(function, *drawn((3, 5, 7), (3, 7), low=-1.3, high=1.3))


@pytest.mark.parametrize(
    ("formula", "x", "expected"),
    [
        (lambda x: x.reduce_max(), [1, 3, NAN, 3], [0, 0.5, 0, 0.5]),
        (lambda x: x.reduce_min(), [1, 1, 1, 1], [0.25] * 4),
        (lambda x: x.reduce_product(), [2, 0, 3, 4], [0, 24, 0, 0]),
        (lambda x: x.reduce_product(), [2, 0, 0, 4], [0, 0, 0, 0]),
        (lambda x: x.scan_max(), [1, 1, NAN, 0, 2], [1, 3, 0, 0, 1]),
        (lambda x: ws.scan(lambda a, b: a * b, x, 1), [2, 0, 3], [1, 8, 0]),
        (lambda x: x.sqrt()[:2], [4, 1, -1, 0], [0.25, 0.5, 0, 0]),
        (lambda x: x.sqrt()[0], [4, -1], [0.25, 0]),
        (lambda x: x.sqrt().scan_sum()[1], [4, 1, -1], [0.25, 0.5, 0]),
        (lambda x: x.sqrt().scan_sum(exclusive=True), [4, -1], [0.25, 0]),
        (lambda x: (x > 0).select(x / x.reduce_sum().sqrt(), x), [-1, -2], [1, 1]),
        (lambda x: x.exp().scan_sum().ln(), [-200, 0, 200], [1, 1, 1]),
    ],
)
def test_ties_zeros_and_elements_that_are_not_used(backend, formula, x, expected):
    (gradient,) = ws.vjp(ws.jit(formula))(1, np.array(x, float))
    np.testing.assert_allclose(gradient, expected, rtol=1e-14)


def shifted_by_max(formula):
    return ws.jit(lambda x, t: formula(x - x.reduce_max(), x.reduce_max(), t))


def softmax(e):
    return e / e.reduce_sum()


@pytest.mark.parametrize(
    ("formula", "cancels"),
    [
        (lambda z, top, t: softmax(z.exp()), True),
        (lambda z, top, t: softmax((z / t).exp2()), True),
        (lambda z, top, t: z - z.exp().reduce_sum().ln(), True),
        (lambda z, top, t: z.exp().reduce_sum().ln() + top, True),
        (lambda z, top, t: z.exp().reduce_sum().ln() - z[3], True),
        (lambda z, top, t: softmax((lanes(z) < 5).select(z, -math.inf).exp()), True),
        (lambda z, top, t: softmax((lanes(z) < 5).select(z.exp(), 0)), True),
        (lambda z, top, t: softmax((lanes(z) < 5).select(z.exp(), 1)), False),
        (lambda z, top, t: softmax((lanes(z) < 5).select(z, 0).exp()), False),
        (lambda z, top, t: z.exp() / (z.exp().reduce_sum() + 1e-3), False),
        (lambda z, top, t: z.exp2().reduce_sum().ln() + top, False),
        (lambda z, top, t: (z * t).exp().reduce_sum().ln() + top, False),
        (lambda z, top, t: (z * t).exp() / (z / t).exp().reduce_sum(), False),
        (lambda z, top, t: softmax((z * lanes(z).cast(f64)).exp()), False),
        (lambda z, top, t: z.reduce_sum() + top, False),
        (lambda z, top, t: (softmax(z.exp()), top), False),
        (lambda z, top, t: z.exp(), False),
    ],
)
def test_a_maximum_that_cancels_is_not_differentiated(backend, monkeypatch, formula, cancels):
    derived, differentiate = [], call.differentiate
    monkeypatch.setattr(call, "differentiate", lambda *x: derived.append(differentiate(*x)) or derived[-1])
    check_by_differences(shifted_by_max(formula), *drawn((3, 11)), 1.7)
    counts_ties = any(
        op.name == "reduce" and op.results[0].type.dtype == np.int32 for op in derived[0].body.ops
    )
    assert counts_ties != cancels
