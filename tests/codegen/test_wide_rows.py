"""Wide `jit` rows have the bits of one fold over the whole row, however they are spread over warps."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, each_dtype, ordinary, placed, raises_at
from tests.support.references import halves, scan
from warpsimd import Simd, f32, i32, i64
from warpsimd.codegen.spreading.plan import plans
from warpsimd.codegen.spreading.rows import wide_rows
from warpsimd.experimental import Card
from warpsimd.launch.program import Program
from warpsimd.runtime.cards import H100

pytestmark = pytest.mark.sanitized

F32 = np.dtype(np.float32)
# With one multiprocessor, a few rows count as many.
BUSY_H100, BUSY_T4 = Card(90, 1, H100.shared_bytes), Card(75, 1, 64 * 1024)
# For each way to spread a row: a card, and a width that does not divide evenly.
WAYS = {
    "block": (BUSY_H100, 5003),
    "aligned block": (75, 3000),
    "launches": (86, 40_003),
    "aligned launches": (75, 70_000),
    "cluster": (90, 20_001),
    "aligned cluster": (90, 9000),
    "passes": (BUSY_T4, 40_003),
    "aligned passes": (BUSY_T4, 70_000),
}


@pytest.fixture(params=WAYS)
def width(request, backend, pretend):
    card, width = WAYS[request.param]
    pretend(card)
    return width


def rows_of(width, dtype=F32, count=2):
    return placed(ordinary(np.random.default_rng(width), np.dtype(dtype), (count, width)))


def total(x):
    return halves(lambda a, b: [a[0] + b[0]], [x], [-0.0])[0]


def before(running, first):
    return np.hstack([np.full((len(running), 1), first, running.dtype), running[:, :-1]])


def assert_all_same(results, expected):
    for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert_same_bits(result, wanted, f"result {position}")


@pytest.mark.parametrize("way", WAYS)
def test_each_way_is_what_its_name_says(way, pretend, monkeypatch):
    found, (card, width) = [], WAYS[way]

    def record(program, backend, blocks, arguments):
        found.append(
            next(plans(wide_rows(program.function), blocks[0], *backend.card[:2], may_relaunch=True))
        )

    pretend(card)
    monkeypatch.setattr(Program, "run", record)
    ws.jit(Simd.reduce_sum)(rows_of(width))
    (plan,) = found
    assert plan.warps > 1
    assert (plan.cluster > 1, plan.in_launches) == ("cluster" in way, "launches" in way)
    assert plan.in_passes == ("passes" in way or "launches" in way)


def test_reductions_and_lanes(width):
    @ws.jit
    def statistics(x, weight, label: i64):
        centred = x - x.reduce_sum() / len(x)
        scaled = centred * weight / (centred * centred).reduce_sum()
        return scaled, x.reduce_max(), x.reduce_argmin(), (x > 9).count(), (x > 99).any(), scaled[label]

    x, weight, labels = rows_of(width), rows_of(width, count=3)[2], np.array([width - 2, -width])
    centred = x - (total(x) / np.float32(width))[:, None]
    scaled = centred * weight / total(centred * centred)[:, None]
    expected = scaled, x.max(1), x.argmin(1), (x > 9).sum(1), np.zeros(2, bool), scaled[[0, 1], labels]
    assert_all_same(statistics(x, weight, labels), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("width", [9000, 300_000])
def test_replays_and_graphs(cupy, width):
    def centre(x):
        return x - x.reduce_max() - (x * x).reduce_sum()

    for function in ws.jit(centre), ws.graph(ws.jit(centre), dependent=True):
        for x in rows_of(width, count=8).reshape(4, 2, -1):
            expected = x - x.max(1, keepdims=True) - total(x * x)[:, None]
            assert_same_bits(function(cupy.asarray(x)).get(), expected)


def test_scans(width):
    @ws.jit
    def running(x, place: i64):
        sums = x.scan_sum()
        return sums, x.scan_sum(exclusive=True), x.scan_max(), sums[place], type(x).splat(1).scan_sum()

    x, places = rows_of(width), np.array([130, width - 1])
    sums, counts = scan(np.add, x), np.broadcast_to(np.arange(1, width + 1, dtype=F32), x.shape)
    expected = sums, before(sums, 0), np.maximum.accumulate(x, 1), sums[[0, 1], places], counts
    assert_all_same(running(x, places), expected)


def test_a_users_folds(width):
    @ws.jit
    def folded(x, factor: i32):
        def compose(earlier, later):
            return earlier[0] * later[0], earlier[1] * later[0] + later[1]

        lopsided = ws.reduce(lambda a, b: factor * a - b, x, 5)
        return lopsided, ws.scan(compose, (x | 1, x), (1, 0), exclusive=True)[1]

    @ws.jit
    def highest_odd(x):
        def higher(a, b):
            wins = b[1] & (~a[1] | (b[0] > a[0]))
            return wins.select(b[0], a[0]), a[1] | b[1]

        return ws.reduce(higher, (x.cast(ws.i8), x % 2 == 1), (0, False))

    x, state = rows_of(width, np.int32), np.zeros((2, width), np.int32)
    for i in range(width - 1):
        state[:, i + 1] = state[:, i] * (x[:, i] | 1) + x[:, i]
    assert_all_same(folded(x, 3), (halves(lambda a, b: [3 * a[0] - b[0]], [x], [5])[0], state))
    assert_all_same(highest_odd(x), (np.where(x % 2, x, -99).max(1).astype(np.int8), np.ones(2, bool)))


def test_branches_and_loops_carry_rows(width):
    @ws.jit
    def settled(x, steps: i32):
        previous = x + Simd[i32, len(x)].iota().cast(f32)
        for step in range(steps):
            x, previous = previous / x.reduce_max(), x
            if step == 1:
                x = x - x.reduce_sum()
        return x, previous.reduce_min()

    def reference(x, steps):
        previous = x + np.arange(width, dtype=F32)
        for step in range(steps):
            x, previous = previous / x.max(), x
            x = x - total(x[None]) if step == 1 else x
        return x, previous.min()

    x, steps = rows_of(width), np.int32([3, 0])
    assert_all_same(settled(x, steps), map(np.array, zip(*map(reference, x, steps), strict=True)))


def test_results_may_replace_the_arguments(width):
    a, b, first = rows_of(width), rows_of(width, count=4)[2:], np.float32([1, 2])
    expected = b + a[:, -1:], a * first[:, None], a[:, 0].copy()
    ws.jit(_exchange)(a, b, first, out=(a, b, first))
    assert_all_same((a, b, first), expected)


def _exchange(a, b, first: f32):
    return b + a[-1], a * first, a[0]


def test_strided_rows_and_a_narrow_vector(width):
    x, few = rows_of(2 * width)[:, ::-2], np.float32([[1, 2, 3], [4, 5, 6]])
    results = ws.jit(lambda x, few: (x * few[1], few.reverse() * x.reduce_sum()))(x, few)
    assert_all_same(results, (x * few[:, 1:2], few[:, ::-1] * total(x)[:, None]))


@each_dtype([np.int8, np.uint16, np.float16, np.int64, np.float64])
@pytest.mark.parametrize("card", [90, 75])
def test_every_size_of_element(backend, pretend, card, dtype):
    pretend(card)
    x = rows_of(12_001, dtype)
    wide = x.astype(F32) if dtype == np.float16 else x
    results = ws.jit(lambda x: (x.reduce_sum(), x.reduce_min(), x.scan_sum()[-7]))(x)
    assert_all_same(results, (total(wide).astype(dtype), x.min(1), scan(np.add, wide)[:, -7].astype(dtype)))


@pytest.mark.parametrize(("width", "group"), [(16_512, 128), (12_288, 96), (40_960, 1024), (9003, 3)])
def test_groups(backend, width, group):
    x = rows_of(width)
    lines = x.reshape(-1, group)
    results = ws.jit(lambda x: (x.reduce_sum(group=group) * x.reduce_max(), x.scan_sum(group=group)))(x)
    sums = total(lines).repeat(group).reshape(x.shape)
    assert_all_same(results, (sums * x.max(1, keepdims=True), scan(np.add, lines).reshape(x.shape)))


def test_the_widest_row(backend):
    x = rows_of(2**20, count=1)
    assert_same_bits(ws.jit(lambda x: x / x.reduce_sum())(x), x / total(x))


def test_a_fault_names_its_row_and_lane(width):
    x = np.ones((2, width), np.int32)
    x[1, width - 5] = 0
    with raises_at(ws.KernelFault, rf"(?s)by zero.*row \[1\].*lane {width - 5}\b", "7 // x"):
        ws.jit(lambda x: 7 // x, checked=True)(x)


def test_a_row_prints_once(cpu_backend, capsys):
    @ws.jit
    def noisy(x):
        print(x.reduce_sum())
        return x

    noisy(np.ones((2, 9000), np.int32))
    assert capsys.readouterr().out == "9000\n" * 2


def test_what_cannot_be_spread_is_refused_at_its_line():
    @ws.jit
    def mixed(x):
        scales = x.reduce_max(group=96)
        return (x / scales).reduce_sum()

    with raises_at(ws.CompileError, "make each group a row", "group=96"):
        mixed(rows_of(96 * 100))


def test_the_code_does_not_grow_with_the_width():
    softmax = ws.jit(lambda x: (e := (x - x.reduce_max()).exp()) / e.reduce_sum())
    sizes = [len(softmax.compile(np.zeros((200, n), F32), arch="sm_75").cuda) for n in (2**16, 2**20)]
    assert sizes[1] < 1.2 * sizes[0]


@pytest.mark.parametrize("width", [1, 3, 10, 45, 64, 192, 300])
def test_many_narrow_rows(backend, pretend, width):
    pretend(BUSY_H100)
    x = rows_of(width, count=8192 // width + 37)[:: -1 if width == 10 else 1]
    x = x[:50] if backend == "python" else x
    weight = x[0].copy()
    expected = x * weight / total(x)[:, None]
    assert_same_bits(ws.jit(lambda x, weight: x * weight / x.reduce_sum())(x, weight, out=x), expected)


def test_a_call_with_no_rows_compiles():
    assert ws.jit(lambda x: x / x.reduce_sum()).compile(np.zeros((0, 1000), F32)).cubin


def test_a_row_whose_lanes_are_all_read_stays_in_one_warp():
    compiled = ws.jit(lambda x: sum(x * x.reduce_max())).compile(rows_of(300))
    assert "barrier" not in compiled.lowered


@pytest.mark.parametrize(("card", "width"), [(75, 8192), (90, 65_536)])
def test_a_plan_fits_the_shared_memory_of_the_card(backend, pretend, card, width):
    @ws.jit
    def scaled(x):
        y = x / x.abs().reduce_max(group=4096)
        y = y - y.reduce_sum()
        return y / (y * y).reduce_sum()

    pretend(card)
    x = rows_of(width)
    y = x / abs(x).reshape(-1, 4096).max(1).repeat(4096).reshape(x.shape)
    y = y - total(y)[:, None]
    assert_same_bits(scaled(x), y / total(y * y)[:, None])
    assert scaled.compile(x, arch="sm_75")._kernel.function.shared_bytes <= 48 * 1024


def test_a_wide_row_looks_up_a_table(width):
    codes, table = (rows_of(width, np.int32) % 16).astype(np.uint8), rows_of(16)[0]
    decode = ws.jit(lambda codes, table: ((y := table.swizzle_dyn(codes)), y[5]))
    assert_all_same(decode(codes, table), (table[codes], table[codes[:, 5]]))
