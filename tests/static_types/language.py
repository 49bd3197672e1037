"""The types that mypy and pyright give to the language. They check this file, and nothing runs it.

A line with `type: ignore` is a mistake that both must report, since they also report an unused ignore.
"""

# pyright: reportUnnecessaryTypeIgnoreComment=error, reportUnusedExpression=false

import operator
from typing import Any, Literal, assert_type

import numpy as np

import warpsimd as ws
from warpsimd import Mask, Simd, View, f16, f32, f64, i32, i64, u16, u32, u64
from warpsimd.experimental import Accumulator, copy_async, mbarrier, mma, wgmma, wgmma_wait
from warpsimd.language.scalars import Bool
from warpsimd.language.static_types import AnyScalar

W = Literal[32]
Floats = Simd[f32, W]
Ints = Simd[i32, W]
Bits = Simd[u32, W]
Lanes = Mask[W]


def elementwise(x: Floats, n: Ints, s: f32) -> None:
    assert_type((x + x).exp().reduce_sum(), f32)
    assert_type(2 * x - s / x + np.float32(1), Floats)
    assert_type(-(x**2) % 3 // x, Floats)
    assert_type(divmod(n, 3), tuple[Ints, Ints])
    assert_type((1 << n | n >> 2) & ~n ^ 5, Ints)
    assert_type(abs(x).sqrt().mul_add(s, 1).simd_clamp(0, x).copysign(-1.0).round(), Floats)
    assert_type(n.saturating_add(1).swap_bytes().div_trunc(n), Ints)
    assert_type(x.dtype(1), f32)


def comparisons(x: Floats, s: f32) -> None:
    assert_type(x < x, Lanes)
    assert_type(x == 0, Lanes)
    assert_type(0 <= x, Lanes)  # noqa: SIM300
    assert_type(s > x, Lanes)
    assert_type(s != x, Lanes)
    assert_type(x.is_nan() | ~x.simd_ge(s) & True, Lanes)
    assert_type((s < 1) & (x < 1), Lanes)
    assert_type((x < 1) == (x > 0), Lanes)
    assert_type(s < 1, Bool)
    assert_type(s == s, Bool)


def conversions(x: Floats, n: Ints, view: View) -> None:
    assert_type(x.cast(ws.i32), Ints)
    assert_type(x.cast(n.dtype), Ints)
    assert_type(x.cast("float16"), Simd[AnyScalar, W])
    assert_type(x.cast(view.dtype).exp().is_nan().any(), bool)
    assert_type(x.to_int_unchecked(i32), Ints)
    assert_type(x.to_bits(), Bits)
    assert_type(x.cast(f16).to_bits(), Simd[u16, W])
    assert_type(n.leading_zeros() + n.abs_diff(3), Bits)
    assert_type(Floats.from_bits(x.to_bits()), Floats)
    assert_type(x.bitcast(f16), Simd[f16, Any])
    assert_type((x < 0).cast(i32), Ints)
    np.zeros(3, f32).astype(x.dtype)
    assert_type(f32.dtype, np.dtype[Any])


def scalars(s: f32, k: i32, x: Floats, count: int) -> None:
    assert_type((2 * s + 1.5).exp(), f32)
    assert_type(count * k + count, i32)
    assert_type(s * x, Floats)
    assert_type(s.simd_max(0), f32)
    assert_type(s.simd_max(x), Floats)
    assert_type(s.mul_add(2, x), Floats)
    assert_type(s.cast(i64), i64)
    assert_type(s.to_bits(), u32)
    assert_type(f32.from_bits(k.count_ones()), f32)
    assert_type(s.dtype(count), f32)
    assert_type(max(s, s), f32)
    assert_type(k.item(), int)
    assert_type(s.item(), float)
    assert_type((s > 0).select(s, 0), f32)
    assert_type((s > 0).select(0, x), Floats)
    assert_type((s > 0).select(1, 2), i64)
    assert_type((s > 0).cast(i32), i32)
    assert_type(ws.cdiv(count, 32), int)
    assert_type(ws.cdiv(k, 32), i32)
    assert_type(ws.cdiv(x, 2), Floats)


def masks(mask: Lanes, x: Floats, s: f32) -> None:
    assert_type(mask.select(x, 0), Floats)
    assert_type(mask.select(s, x), Floats)
    assert_type(mask.select(0, s), Floats)
    assert_type(mask.select(1, 0), Simd[i64, W])
    assert_type(mask.select(1, 0.5), Simd[f64, W])
    assert_type(mask.select(mask, False), Lanes)
    assert_type(mask.any(), bool)
    assert_type(mask.all(group=4), Lanes)
    assert_type(mask.count(block=True) + mask.first_set(), int)
    assert_type(mask.count(group=4), Ints)
    assert_type(mask.to_bitmask(), u64)
    assert_type(mask[0], Bool)
    assert_type(mask[:4], Mask[Any])
    assert_type(Lanes.first_n(3).reverse(), Lanes)


def across_lanes(x: Floats, n: Ints, mask: Lanes) -> None:
    assert_type(x.reduce_max(block=True), f32)
    assert_type(x.reduce_max(group=8), Floats)
    assert_type(x.reduce_argmax(), int)
    assert_type(x.reduce_argmax(group=8), Ints)
    assert_type(x.scan_sum(exclusive=True), Floats)
    assert_type(x[n[0]], f32)
    assert_type(list(x), list[f32])
    assert_type(x[::2], Simd[f32, Any])
    assert_type(x.swizzle([1, 0]), Simd[f32, Any])
    assert_type(ws.concat_swizzle(x, x, range(64)), Simd[f32, Any])
    assert_type(x.rotate_elements_left(1).compress(mask, fill=-1).replace(0, 2), Floats)
    assert_type(x.interleave(x), tuple[Floats, Floats])
    assert_type(x.match_any(), Simd[u64, W])
    assert_type(ws.reduce(lambda a, b: a.simd_max(b), x, 0), f32)
    assert_type(ws.reduce(operator.add, x, 0, group=4), Floats)
    assert_type(ws.scan(operator.mul, x, 1), Floats)
    assert_type(ws.scan(lambda a, b: (a[0] + b[0], a[1] | b[1]), (x, mask), (0, False)), tuple[Floats, Lanes])
    assert_type(ws.sort(x), Floats)
    assert_type(ws.sort(x, n, mask, descending=True), tuple[Floats, Ints, Lanes])


def memory(view: View, n: Ints, mask: Lanes) -> None:
    row = ws.warp_id() * ws.warps_per_block() + ws.block_id(1)
    assert_type(row, int)
    assert_type(view[0:], View)
    assert_type(view[row, n[0] :].T[..., None].reshape(-1, 4).view(u32), View)
    assert_type(view.shape[0] + view.size, int)
    assert_type(Ints.load(view[row][1:]), Ints)  # `view[row]` is a view or a scalar, as the axes decide.
    view[row] = (n * view[row]).reduce_sum() + view[row, 0].abs()
    assert_type(ws.shared(f32, (4, 32)), View)
    assert_type(Simd[f32, Literal[32]].load(view, fill=1, mask=mask), Floats)
    assert_type(Lanes.load(np.zeros(32, bool)), Lanes)
    assert_type(Floats.gather(view, (row, n)), Floats)
    assert_type(Floats.gather(view, n, run=4), tuple[Floats, ...])
    assert_type(Ints.iota() + Ints.splat(1) + Ints([1] * Ints.LEN) + Ints.from_array(np.arange(32)), Ints)
    assert_type(ws.atomic_add(view, n, n, mask=mask), Ints)
    assert_type(ws.atomic_add(view, n, 1), Simd)
    assert_type(ws.atomic_max(view, (row, 0), 1, order="release"), AnyScalar)
    assert_type(ws.atomic_cas(view, n, 0, n), tuple[Ints, Lanes])
    assert_type(ws.atomic_load(view, 0), AnyScalar)
    for step in ws.range(0, n[0], 4):
        assert_type(step, int)
        view[step] = n.reduce_sum()


def tensor_cores(a: View, b: View, x: Floats) -> None:
    assert_type(mma(a, b, x), Floats)
    assert_type(wgmma_wait(wgmma(a, b, Accumulator(x))), Simd[f32, Any])
    assert_type(wgmma_wait(pending=1), None)
    copy_async(ws.experimental.shared(f16, (64, 64), swizzle=128), a, mbarrier(1, 2)[ws.warp_id()])


def without_parameters(x: Simd, mask: Mask, typed: Floats, s: f32) -> f32:
    """A bare `Simd` fits any vector, and what it reduces to fits any scalar."""
    assert_type((x + x).exp(), Simd)
    assert_type(x < 0, Mask)
    assert_type(x.cast(i32), Simd[i32, Any])
    assert_type(mask.select(x, 0), Simd)
    assert_type(x.to_bits().count_ones().cast(f32).reduce_sum(), f32)
    assert_type((x.reduce_sum() + x[0]).sqrt(), AnyScalar)
    typed -= x.reduce_max()
    total = x.reduce_sum()
    total += s
    x, typed = typed, x
    return total


def loop_carried(view: View, n: int) -> None:
    """mypy takes a variable's type from its first value, so one that starts as a number needs a union."""
    total, best, found = Floats.splat(0), f32(-np.inf), Lanes.splat(False)
    scale: f32 | float = 1.0
    count = 0
    for start in range(0, n, 32):
        x = Floats.load(view[start:])
        total += x * view[start]
        best = best.simd_max(x.reduce_max())
        scale *= best
        found |= x > best
        count += found.count()
        if best > 0 and not found.any():
            break


def mistakes(x: Floats, n: Ints, bare: Simd, mask: Lanes, s: f32, view: View, acc: Accumulator) -> None:
    (x + x).reduce_summ()  # type: ignore[attr-defined]
    x.reduce_sum().expp()  # type: ignore[attr-defined]
    bare.exp().reduce_sum().expp()  # type: ignore[union-attr]
    (x < x).exp()  # type: ignore[attr-defined]
    s.reduce_sum()  # type: ignore[attr-defined]
    view[0:].shapes  # type: ignore[attr-defined]  # noqa: B018
    view[0].shapes  # type: ignore[union-attr]  # noqa: B018
    (x * view[0]).expp()  # type: ignore[attr-defined]
    acc.store(view)  # type: ignore[attr-defined]
    ws.no_such_function()  # type: ignore[attr-defined]
    ws.experimental.no_such_function()  # type: ignore[attr-defined]
    ws.kernels.no_such_function()  # type: ignore[attr-defined]
    x.reduce_sum(groups=4)  # type: ignore[call-overload]
    x.scan_sum(exclusiv=True)  # type: ignore[call-arg]
    Floats.load(view, other=0)  # type: ignore[call-arg]
    ws.atomic_add(view, 0, 1, ordering="relaxed")  # type: ignore[call-overload]
    x + n  # type: ignore[operator]
    x + Simd[f32, Literal[64]].splat(0)  # type: ignore[operator]
    x + view  # type: ignore[operator]
    mask + mask  # type: ignore[operator]
    x[0] = 1  # type: ignore[index]
    x.store(view, mask=x)  # type: ignore[arg-type]
    view[0] = x  # type: ignore[call-overload]
    len(view)  # type: ignore[arg-type]


def submodules_resolve() -> object:
    return ws.kernels.matmul, ws.torch.custom_op, ws.experimental.mma
