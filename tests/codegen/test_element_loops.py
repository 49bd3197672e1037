"""The loops of single elements are narrowed by range analysis, which must change no result for any input."""

import re
from itertools import product

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits
from warpsimd import KernelFault
from warpsimd.codegen.lowering import ranges

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")
NUMBERS = [0, 1, 2, 7, 360, -1, -7, *(2**n + step for n in (31, 32) for step in (-2, -1, 0)), -(2**31)]
TABLE = np.arange(1, 21, dtype=np.float32)


def edges(dtype):
    info = np.iinfo(dtype)
    return np.array(sorted({info.min, info.max, *(x for x in NUMBERS if info.min <= x <= info.max)}), dtype)


def check(function, *arrays, others=()):
    """The reference calls the function on NumPy's scalars, which wrap as the elements do."""
    actual = ws.elementwise(function)(*arrays, *others)
    expected = [function(*elements, *others) for elements in zip(*arrays, strict=True)]
    assert_same_bits(actual, np.array(expected, actual.dtype))


def loops_of(function, *arguments):
    """Returns the CUDA of each loop, with the declarations of its parameters."""
    text = re.sub(r"#line.*\n| *//.*\n", "", ws.elementwise(function).compile(*arguments).cuda)
    return [match[0] for match in re.finditer(r"(?m)^( +)(?:\w+ \w+ = .*\n\1)*while(?s:.*?)\n\1}", text)]


def gcd(a, b):
    while b:
        a, b = b, a % b
    return a


def digits(a, b):
    total = b
    while a > 0:
        total, a = total + a % 10, a // 10
    return total


def bisect(a, b):
    steps = 0
    while a < b and steps < 70:
        middle, steps = (a + b) // 2, steps + 1
        a, b = (middle + 1, b) if middle % 3 else (a, middle)
    return a


def count_past(a, b):
    steps = 0
    while not (a > b or steps >= 3):
        a, steps = a + 1, steps + 1
    return a // 3


def count_below(a, b):
    steps = 0
    while a >= b and steps != 3:
        a, steps = a - 1, steps + 1
    return a % 5


def double(a, b):
    steps = 0
    while (a != 0) & (steps < b % 5):
        a, steps = (a << 1) + (a >> 3) * 2, steps + 1
    return a


def facts_end_with_their_branch(a, b):
    total, steps = a, 0
    while steps < 2 + b % 2:
        steps += 1
        if 0 <= a < 100 or b == 7:
            total += a // 7
        if a == b:
            continue
        if b <= 0:
            break
        total += a % b
    return total + a // 3 + b % 3


def nested(a, b):
    total = a % 2
    for i in range(b % 4):
        j = i
        while j < 3:
            total, j, a, b = total + a // 5, j + 1, b, a - 1
    return total


def rotate(a, b):
    x = y = z = a % 2
    for _ in range(a % 7):
        x, y, z = y, z, b
    return x // 3


@pytest.mark.parametrize("dtype", ["i2", "i4", "u4", "i8", "u8"])
@pytest.mark.parametrize(
    "function",
    [gcd, digits, bisect, count_past, count_below, double, facts_end_with_their_branch, nested, rotate],
)
def test_integers_at_the_edges(backend, function, dtype):
    a, b = np.array([*product(edges(dtype), repeat=2)], dtype).T.copy()
    is_small_a, is_small_b = ((x >= 0) & (x <= min(2**31 - 1, np.iinfo(dtype).max)) for x in (a, b))
    # One large input sends its whole warp to the general version.
    for chosen in slice(None), is_small_a, is_small_b, is_small_a & is_small_b:
        check(function, a[chosen], b[chosen])


def escape(x, limit):
    steps = 0
    while steps < limit and abs(x) <= 1000:
        x, steps = x * 2, steps + 1
    return steps


def test_a_run_time_limit(backend):
    for limit in edges("i8").tolist():
        check(escape, np.float32([1, -3, 1e-9, 2000, np.nan, -np.inf]), others=[limit])


def lower_bound(x, table: ws.View):
    low, high = 0, table.shape[0]
    while low < high:
        middle = (low + high) // 2
        if table[middle] < x:
            low = middle + 1
        else:
            high = middle
    return low


def find(x, table: ws.View):
    low, high = 0, table.shape[0] - 1
    while low <= high:
        middle = (low + high) // 2
        if table[middle] == x:
            return middle
        if table[middle] < x:
            low = middle + 1
        else:
            high = middle - 1
    return -1


def from_the_end(x, table: ws.View):
    i = table.shape[0] - 1
    while i >= 0:
        if table[i] < x:
            break
        i -= 1
    return i


@pytest.mark.parametrize("function", [lower_bound, find, from_the_end])
def test_a_search_needs_no_range_check(backend, function):
    for size in 0, 1, 2, 7, 20:
        check(function, np.arange(-1, 23, 0.5, dtype=np.float32), others=[TABLE[:size]])
    (loop,) = loops_of(function, TABLE, TABLE)
    assert re.search(r"f32 \w+ = table_0\[", loop)


def closed_interval(x, table: ws.View):
    low, high = 0, table.shape[0]
    while low <= high:
        middle = (low + high) // 2
        if table[middle] < x:
            low = middle + 1
        else:
            high = middle - 1
    return low


def rounds_up(x, table: ws.View):
    low, high = 0, table.shape[0]
    while low < high:
        middle = (low + high + 1) // 2
        if table[middle] < x:
            low = middle
        else:
            high = middle - 1
    return low


def runs_off_the_end(x, table: ws.View):
    i = table.shape[0] - 1
    while table[i] < x:
        i += 1
    return i


@pytest.mark.parametrize("function", [closed_interval, rounds_up, runs_off_the_end])
def test_a_search_that_is_off_by_one_keeps_its_check(function):
    with ws.backend("lowered"), pytest.raises(KernelFault, match="index 20"):
        ws.elementwise(function)(np.float32([3, 99]), TABLE)
    assert all(re.search(r"if \(.*\) \w+ = table_0\[", x) for x in loops_of(function, TABLE, TABLE))


def test_a_second_version_is_made_only_where_it_pays():
    def collatz(n):
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
        return n

    whole = np.arange(1, 9)
    general, special = loops_of(gcd, whole, whole)
    assert "rem_trunc" in general
    assert not re.search("rem_trunc|[iu]64 ", special)
    general, special = loops_of(escape, TABLE, 9)
    assert "i64 steps" in general
    assert "i32 steps" in special
    assert len(loops_of(collatz, whole)) == 1
    assert len(loops_of(gcd, *[whole.astype(np.uint32)] * 2)) == 1


@pytest.mark.parametrize("width", [3, 32, 100, 5000])
def test_rows_choose_their_versions(backend, width):
    inlined = ws.elementwise(gcd)

    @ws.jit
    def rows(a, b):
        return inlined(a, b)

    a, b = np.random.default_rng(0).integers(0, 50, (2, 5, width))
    a[1, -1], b[3, 0], b[4, 1] = 3 * 2**32, -6, 2**31
    assert_same_bits(rows(a, b), np.vectorize(gcd)(a, b))


def test_an_analysis_that_does_not_settle_is_dropped(monkeypatch):
    monkeypatch.setattr(ranges, "MOST_PASSES", 1)
    with ws.backend("lowered"):
        check(rotate, np.arange(14), np.full(14, -(2**40)))
