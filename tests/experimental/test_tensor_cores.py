import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, each_dtype, mixed, placed, raises_at, random_bits, specials
from tests.support.compiler import is_known
from tests.support.tensors import BF16, F16, F32, F64, normal
from warpsimd import Const, Simd, bf16, f32, i32
from warpsimd.experimental import (
    Accumulator,
    copy_async,
    donate_registers,
    mbarrier,
    mma,
    shared,
    wgmma,
    wgmma_wait,
)

pytestmark = pytest.mark.sanitized

each_instruction = pytest.mark.parametrize("instruction", ["mma", "wgmma"])


def loaded(x, shape, is_transposed, swizzle, full):
    """In the corner of a larger tile, whose rows can be swizzled."""
    rows, columns = shape[::-1] if is_transposed else shape
    whole = shared(x.dtype, (rows, max(1 << (columns - 1).bit_length(), 64)), swizzle)
    if ws.warp_in_block() == 0:
        copy_async(whole, x.T if is_transposed else x, full)
    return whole[:, :columns].T if is_transposed else whole[:, :columns]


@ws.kernel
def product(a, b, c, out, shape: Const, transposed: Const, swizzle: Const, after: Const):
    (m, n, k), block, full = shape, ws.block_id(), mbarrier(ws.warps_per_block())
    left = loaded(a[block], (m, k), transposed[0], swizzle, full)
    right = loaded(b[block], (k, n), transposed[1], swizzle, full)
    full.arrive()
    full.wait(0)
    rows = m // ws.warps_per_block()
    top = rows * ws.warp_in_block()
    sums = Simd[c.dtype, rows * n].load(c[block, top:], shape=(rows, n))
    if ws.warps_per_block() == 1:
        sums = mma(left, right, sums)
    else:
        sums = wgmma_wait(wgmma(left, right, Accumulator(sums)))
    (after(sums) if after else sums).store(out[block, top:], shape=(rows, n))


def multiplied(instruction, a, b, c, transposed=(False, False), swizzle=128, after=None):
    out, shape = placed(np.full_like(c, 77)), (*c.shape[1:], a.shape[2])
    launch = product[len(a), 4 if instruction == "wgmma" else 1]
    launch(placed(a), placed(b), placed(c), out, shape, transposed, swizzle, after)
    return out


def whole_numbers(dtype, *shapes):
    """Their products are exact, however they are rounded."""
    rng = np.random.default_rng(0)
    return [
        rng.integers(-9, 10, shape).astype(x) for shape, x in zip(shapes, (dtype, dtype, F32), strict=True)
    ]


@pytest.mark.parametrize("transposed", list(itertools.product([False, True], repeat=2)), ids=str)
@pytest.mark.parametrize(
    ("instruction", "m", "n", "k", "swizzle", "dtype"),
    [
        ("mma", 16, 8, 16, None, F16),
        ("mma", 48, 24, 80, 128, BF16),
        ("wgmma", 64, 24, 16, 128, F16),
        ("wgmma", 64, 200, 80, 128, BF16),
    ],
)
def test_every_element_meets_its_own_row_and_column(
    backend, instruction, m, n, k, swizzle, dtype, transposed
):
    a, b, c = whole_numbers(dtype, (2, m, k), (2, k, n), (2, m, n))
    assert_same_bits(multiplied(instruction, a, b, c, transposed, swizzle), a.astype(F32) @ b.astype(F32) + c)


@each_instruction
def test_ampere_runs_both_as_mma(backend, pretend, instruction):
    pretend(86)
    a, b, c = whole_numbers(BF16, (1, 64, 32), (1, 32, 16), (1, 64, 16))
    assert_same_bits(multiplied(instruction, a, b, c, (True, False)), a.astype(F32) @ b.astype(F32) + c)


@pytest.mark.parametrize(("capability", "swizzle"), [(90, 128), (86, None)])
@pytest.mark.parametrize("transposed", [(False, True), (True, False)], ids=str)
def test_f64_is_a_chain_of_fused_multiply_adds(backend, pretend, capability, swizzle, transposed):
    pretend(capability)
    a, b, c = (normal(shape, F64, seed=i) for i, shape in enumerate([(1, 32, 16), (1, 16, 24), (1, 32, 24)]))
    a[0, 0], c[0, 0] = a[0, 0] * 1e-310, 0  # These sums are subnormal.
    wanted = c.copy()
    for i, j, k in np.ndindex(32, 24, 16):
        wanted[0, i, j] = Fraction(a[0, i, k]) * Fraction(b[0, k, j]) + Fraction(wanted[0, i, j])
    assert_same_bits(multiplied("mma", a, b, c, transposed, swizzle), wanted)


def exact_step(xs, ys, c, dtype):
    """One output of one step, in fractions."""

    def exponent(x, dtype):
        return max(math.frexp(x)[1] - 1, ml_dtypes.finfo(dtype).minexp)

    if not all(map(math.isfinite, [*xs, *ys, c])):
        return sum(x * y for x, y in zip(xs, ys, strict=True)) + c
    terms = [(x * y, exponent(x, dtype) + exponent(y, dtype)) for x, y in zip(xs, ys, strict=True)]
    terms = [(value, place) for value, place in [*terms, (c, exponent(c, F32))] if value]
    unit = Fraction(2) ** (max([-133, *(place for _, place in terms)]) - 25)
    total = sum(int(Fraction(value) / unit) for value, _ in terms) * unit
    last_place = Fraction(2) ** (exponent(total, F32) - 23)
    return (
        math.copysign(math.inf, total)
        if abs(total) >= 2**128
        else float(int(total / last_place) * last_place)
    )


def awkward(dtype, count, m, n):
    """Operands of every kind: ordinary, cancelling, sparse, special, subnormal and close to overflow."""
    rng, info = np.random.default_rng(0), ml_dtypes.finfo(dtype)
    shapes = [(count, m, 16), (count, 16, n), (count, m, n)]

    def scaled(spread, *powers):
        return [
            rng.standard_normal(x) * 2.0 ** (p + spread * rng.standard_normal(x))
            for x, p in zip(shapes, powers, strict=True)
        ]

    def sparse(draw):
        return [
            np.where(rng.random(x) < 0.8, 0.0 * rng.standard_normal(x), draw(T, x).astype(float))
            for x, T in zip(shapes, (dtype, dtype, F32), strict=True)
        ]

    low, high = info.minexp, info.maxexp
    with np.errstate(all="ignore"):
        kinds = [
            scaled(0, 0, 0, 0),
            scaled(4, 0, 0, 0),
            scaled(2, low - 2, 0, low),
            scaled(2, low - 2, high - 8, 0),
            scaled(3, low // 2 - 7, low // 2 - 7, -140),
            scaled(3, low // 2 - 7, low // 2 - 7, -200),
            scaled(0.5, high // 2 - 1, high // 2 - 1, 126),
            sparse(lambda T, x: rng.choice(specials(T), x)),
            sparse(lambda T, x: random_bits(rng, T, x)),
            sparse(lambda T, x: mixed(rng, T, x)),
        ]
        return [
            np.concatenate(xs).astype(T)
            for xs, T in zip(zip(*kinds, strict=True), (dtype, dtype, F32), strict=True)
        ]


@each_dtype([F16, BF16])
@np.errstate(all="ignore")
def test_the_rounding_is_that_of_an_h100(backend, dtype):
    if backend == "cuda" and ws.experimental.card(np.empty(0)).capability != 90:
        pytest.skip("other cards round otherwise")
    a, b, c = awkward(dtype, 1, 16, 8)
    rows, columns = a.astype(float).tolist(), b.astype(float).swapaxes(1, 2).tolist()
    wanted = [
        exact_step(rows[i][j], columns[i][k], float(c[i, j, k]), dtype) for i, j, k in np.ndindex(c.shape)
    ]
    assert_same_bits(multiplied("mma", a, b, c), np.array(wanted, F32).reshape(c.shape))


@pytest.mark.slow
@each_instruction
@each_dtype([F16, BF16])
def test_a_million_sums_have_the_bits_of_the_emulator(device, instruction, dtype):
    operands = awkward(dtype, 25, 64, 64)
    with ws.backend(device):
        if ws.experimental.card(operands[0]).capability != 90:
            pytest.skip("other cards round otherwise")
        compiled = multiplied(instruction, *operands)
    assert_same_bits(compiled, multiplied(instruction, *operands))


AFTERWARDS = {
    "iota": lambda v: v + type(v).iota(),
    "sum": lambda v: v - v.reduce_sum(),
    "rows": lambda v: v - v.reduce_max(group=16),
    "scan": lambda v: v.scan_sum(),
    "reverse": lambda v: v.reverse(),
    "compress": lambda v: v.compress(v > 0),
    "expand": lambda v: v.expand(v > 0),
    "lookup": lambda v: v.swizzle_dyn((v.abs() * 9).cast(i32)) + v[(v > 0).count()],
    "table": lambda v: v * type(v).from_array(np.arange(256) ** 2 % 7),
}


@pytest.mark.parametrize("name", AFTERWARDS)
def test_the_sums_are_an_ordinary_vector(backend, name):
    a, b, c = normal((1, 16, 16), BF16), normal((1, 16, 16), BF16, seed=1), normal((1, 16, 16))
    plain = Simd[f32, 256](multiplied("mma", a, b, c).ravel())
    assert_same_bits(multiplied("mma", a, b, c, after=AFTERWARDS[name]).ravel(), AFTERWARDS[name](plain))


@pytest.mark.slow
def test_two_shapes_of_one_width_and_a_scatter_of_them(backend):
    @ws.kernel
    def both(x, out):
        tile = ws.shared(bf16, (32, 32))
        Simd[bf16, 1024].load(x, shape=(32, 32)).store(tile, shape=(32, 32))
        wide = mma(tile[:16, :16], tile[16:], Simd[f32, 512].splat(0))
        mma(tile[:, 16:], tile[:16, 8:24], wide).scatter(out, Simd[i32, 512].iota() * 7 % 100)

    x, out, wanted = whole_numbers(BF16, (32, 32), 0, 0)[0], np.zeros(100, F32), np.zeros(100, F32)
    both[1, 1](x, out)
    x = x.astype(F32)
    wanted[np.arange(512) * 7 % 100] = (x[:16, :16] @ x[16:]).ravel() + (x[:, 16:] @ x[:16, 8:24]).ravel()
    assert_same_bits(out, wanted)


def test_wgmma_reads_what_the_lanes_have_stored(backend):
    @ws.kernel
    def squared(x, out):
        tile, top = shared(bf16, (64, 64), swizzle=128), 16 * ws.warp_in_block()
        Simd[bf16, 1024].load(x[top:], shape=(16, 64)).store(tile[top:], shape=(16, 64))
        ws.barrier()
        acc = Accumulator(Simd[f32, 1024].splat(0))
        for _ in ws.range(3):
            acc = wgmma(tile, tile, acc)
        wgmma_wait(acc).store(out[top:], shape=(16, 64))

    x, out = whole_numbers(BF16, (64, 64), 0, 0)[0], np.zeros((64, 64), F32)
    squared[1, 4](x, out)
    assert_same_bits(out, 3 * x.astype(F32) @ x.astype(F32))
    assert "fence.proxy.async" in squared[1, 4].compile(x, out).ptx


@pytest.mark.parametrize("capability", [90, 86])
def test_a_product_is_the_left_factor_of_the_next_while_another_runs(backend, pretend, capability):
    @ws.kernel
    def chained(x, y, out):
        full, top = mbarrier(ws.warps_per_block()), 16 * ws.warp_in_block()
        a, b = loaded(x, (128, 48), False, 128, full), loaded(y, (48, 48), False, 128, full)
        full.arrive()
        full.wait(0)
        donate_registers(24)
        if ws.warp_in_block() >= 8:
            return
        a, nothing = a[top // 64 * 64 :][:64], Accumulator(Simd[f32, (16, 48)].splat(0))
        first, second = wgmma(a, b, nothing), wgmma(a, b.T, nothing)
        left = wgmma_wait(first, pending=1).cast(ws.f16)
        wgmma_wait(wgmma(left, b, wgmma(left, b.T, second))).store(out[top:])

    pretend(capability)
    x, y = (placed(z.clip(-5, 5)) for z in whole_numbers(F16, (128, 48), (48, 48), 0)[:2])
    chained[1, 12](x, y, out := np.zeros((128, 48), F32))
    x, y = x.astype(F32), y.astype(F32)
    assert_same_bits(out, x @ y.T + x @ y @ (y + y.T))


@pytest.mark.parametrize("count", [0, 2, 7])
def test_a_left_factor_crosses_branches_and_loops(backend, count):
    @ws.kernel
    def kernel(x, out, count):
        b = other = Simd[ws.f16, (16, 16)].load(x)
        a, acc = Simd[ws.f16, (16, 16)].splat(1), Simd[f32, (16, 16)].splat(0)
        for i in range(count):
            acc = mma(a, b, acc)
            if i == 1:
                a, other = other, a
                continue
            if i == 4:
                break
            a = a.T + 1
        (mma(a, b, acc) + a.cast(f32)).store(out)

    x = np.random.default_rng(0).integers(-3, 4, (16, 16)).astype(F32)
    lefts = [np.ones_like(x), np.full_like(x, 2), x, x.T + 1, x + 2]
    last = lefts[min(count, 4)]
    kernel[1, 1](x.astype(F16), out := np.zeros_like(x), count)
    assert_same_bits(out, sum(lefts[:count], last) @ x + last)


def zeros(width=1024):
    return Simd[f32, width].splat(0)


def with_a_tile(use, warps=4):
    @ws.kernel
    def mistaken():
        tile = shared(bf16, (128, 64), swizzle=128)
        Simd[bf16, 8192].splat(1).store(tile, shape=(128, 64))
        use(tile)

    return mistaken[1, warps]


MISTAKES = {
    "read it as wgmma_wait": lambda t: wgmma(t[:64], t[:64], Accumulator(zeros())).cast(bf16),
    "may still be adding": lambda t: 2 * wgmma(t[:64], t[:64], Accumulator(zeros())),
    "still be adding to this": lambda t: zeros() + wgmma(t[:64], t[:64], Accumulator(zeros())),
    "this accumulator: read": lambda t: wgmma(t[:64], t[:64], Accumulator(zeros())) == 0,
    "not Simd.i32, 128.": lambda t: Accumulator(Simd[i32, 128].splat(0)),
    "adds to an Accumulator": lambda t: wgmma(t[:64], t[:64], zeros()),
    "takes 64 rows": lambda t: wgmma(t, t[:64], Accumulator(zeros())),
    "swizzle=128": lambda t: wgmma(ws.shared(bf16, (64, 64)), t[:64], Accumulator(zeros())),
    "takes an Accumulator, not": lambda t: wgmma_wait(zeros()),
    "or 16 of a value": lambda t: wgmma(Simd[bf16, (64, 64)].splat(1), t[:64], Accumulator(zeros())),
    "12, 16, ... or 32 warps, not 4": lambda t: donate_registers(24),
    r"Simd\[f32, 1024\], not Simd\[f32, 512\]": lambda t: mma(t[:16], t[:64], zeros(512)),
    "not 16x64 and 32x64": lambda t: mma(t[:16], t[:32], zeros()),
    "not 8x64": lambda t: mma(t[:8], t[:64], zeros(512)),
    "not bf16 and f16": lambda t: mma(t[:16], t[:64].view(ws.f16), zeros()),
    r"the strides \(17, 1\)": lambda t: mma(ws.shared(bf16, (16, 17))[:, :16], t[:16], zeros()),
    "f64 only as tiles": lambda t: mma(*[Simd[ws.f64, (16, 16)].splat(1)] * 2, zeros()),
    "bf16 or of fp8, not f64": lambda t: wgmma(*[shared(ws.f64, (64, 64), 128)] * 2, Accumulator(zeros())),
    "a value with two axes, not Simd": lambda t: mma(zeros(), t, zeros()),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(cpu_backend, message):
    with raises_at(ws.CompileError, message, "lambda"):
        with_a_tile(MISTAKES[message])()


def waits_for_the_latest(t):
    wgmma(t[:64], t[:64], Accumulator(zeros()))
    wgmma_wait(wgmma(t[:64], t[:64], Accumulator(zeros())), pending=1)


def may_skip_the_later_call(t):
    acc = wgmma(t[:64], t[:64], Accumulator(zeros()))
    if ws.block_id() == 0:
        wgmma(t[:64], t[:64], Accumulator(zeros()))
    wgmma_wait(acc, pending=1)


@pytest.mark.parametrize("use", [waits_for_the_latest, may_skip_the_later_call])
def test_a_wait_that_may_not_cover_its_accumulator_is_refused(use):
    with raises_at(ws.CompileError, "may be unfinished", "pending=1"):
        with_a_tile(use)()


def donates_in_a_branch(t):
    if ws.warp_in_block() > 3:
        donate_registers(24)


@ws.kernel
def donates_after_a_return():
    if ws.warp_in_block() > 7:
        return
    donate_registers(24)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (with_a_tile(donates_in_a_branch, 12), "before this loop or branch"),
        (donates_after_a_return[1, 12], "before any `return`"),
        (with_a_tile(lambda t: [donate_registers(24), donate_registers(24)], 12), "only once"),
        (with_a_tile(lambda t: donate_registers(176), 12), "from 24 to 168, not 176"),
    ],
)
def test_a_donation_that_could_hang_the_gpu_is_refused(launch, message):
    with raises_at(ws.CompileError, message, "donate_registers("):
        launch.compile()


def one_warp_stays_out(t):
    if ws.warp_in_block() != 2:
        wgmma(t[:64], t[:64], Accumulator(zeros()))


FAULTS = {
    "aligned to 16 bytes": lambda t: mma(t[:16, 4:20], t[:16], zeros()),
    "multiple of 8 rows": lambda t: wgmma(t[4:68], t[:64], Accumulator(zeros())),
    "deadlock: wgmma takes four warps": one_warp_stays_out,
}
MISUSES = {
    "the same tiles": lambda t: wgmma(t[8 * ws.warp_in_block() :][:64], t[:64], Accumulator(zeros())),
    "has not been written": lambda t: print(mma(ws.shared(bf16, (16, 16)), t[:16], zeros())[0]),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults(cpu_backend, message):
    with raises_at(ws.KernelFault, message, "mma("):
        with_a_tile(FAULTS[message])()


@pytest.mark.parametrize("message", MISUSES)
def test_faults_that_compiled_code_does_not_look_for(interpreter, message):
    with raises_at(ws.KernelFault, message, "mma("):
        with_a_tile(MISUSES[message])()


def test_each_card_gets_its_own_instructions():
    launch = with_a_tile(
        lambda t: wgmma_wait(wgmma(t[:64], t[64:], Accumulator(zeros()))).cast(bf16).store(t, shape=(16, 64))
    )
    assert "wgmma.mma_async" in launch.compile(arch="sm_90").ptx
    assert all("mma.sync" in launch.compile(arch=arch).ptx for arch in ("sm_80", "sm_120") if is_known(arch))
    with raises_at(ws.CompileError, "need sm_80 or later, not sm_75", "wgmma("):
        launch.compile(arch="sm_75")
