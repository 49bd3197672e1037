"""In an elementwise function each element takes its own path. The reference calls it on NumPy's scalars."""

import math

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits
from warpsimd import CompileError, KernelFault, Simd, f32, i32, kernels

RANDOM = np.random.default_rng(0)
WHOLE, OTHER = RANDOM.integers(1, 40, (2, 301)).astype(np.int32)
REAL = RANDOM.uniform(-2, 2, 301).astype(np.float32)


def each_alone(function, *arrays, dtype):
    arrays = np.broadcast_arrays(*arrays)
    results = [function(*elements) for elements in zip(*(x.flat for x in arrays), strict=True)]
    return np.array(results, dtype).reshape(arrays[0].shape)


def collatz(n):
    steps = 0
    while n != 1:
        n, steps = (n // 2 if n % 2 == 0 else 3 * n + 1), steps + 1
    return steps


def euclid(a, b):
    while b:
        a, b = b, a % b
    return a


def least_factor(n):
    for divisor in range(2, n):
        if divisor * divisor > n:
            break
        if n % divisor:
            continue
        return divisor
    else:
        return -1
    return n


def unrolled_search(n):
    for bit in range(12):
        if n >> bit == 0:
            return bit
    return 99


def nested_loops(a, b):
    total = 0
    for i in range(a % 4, a % 9, 1 + b % 2):
        j = i
        while True:
            j += 3
            if j > b:
                break
            total += j
    return total


def backwards(a):
    digits = 0
    for i in reversed(range(a % 5)):
        digits = 10 * digits + i
    return digits


def logic(a, b):
    if not 10 < a <= 30 or (a in (12, 13) and b > 20):
        return min(a, b, 17)
    return max(a - b, 0) if any(x % 2 == 0 for x in (a, b)) else abs(b - a)


def flags(a, b):
    found = False
    if a > 20:
        found = b > a
    return found or a == 3


def through_a_list(a, b):
    def swap(pair):
        pair[0], pair[1] = pair[1], pair[0]

    pair = [a, b]
    if pair[0] > pair[1]:
        swap(pair)
    return pair[1] - pair[0]


def piecewise(x):
    if x < -1:
        return 0
    if x > 1:
        return 1
    return x * x


def numbers_that_round_otherwise(x):
    y = x if x > 0 else 0.1
    return y * 3 * 7 + 1e-9 + x


def escape_time(real):
    x = y = 0.0
    steps = 0
    while x * x + y * y <= 4 and steps < 20:
        x, y, steps = x * x - y * y + real, 2 * x * y + real / 2, steps + 1
    return steps


def mean_of_halves(x):
    total, count = 0.0, 0
    while abs(x) > 0.5:
        x /= 2
        total += x
        count += 1
    return total / count if count else x


def conversions(x):
    whole = int(x * 4)
    return float(x) / 3 + whole // 2 if whole else 0.25


def long_range(real):
    x, count = real, 0
    for step in range(1, 10**6):
        if abs(x) > 4 or step > 60:
            break
        x, count = x * x + real, count + step
    return count


def long_range_with_else(n):
    for divisor in range(99, 25, -2):
        if n > divisor:
            return n % divisor
    else:
        n += divisor
    return n


WEIGHTS = [*range(50, 0, -1)]


def long_range_that_indexes_a_list(n):
    total = 0
    for i in range(50):
        if n <= i:
            break
        total += WEIGHTS[i]
    return total


def long_range_with_huge_ints(x):
    total, factorial = x, 1
    for k in range(1, 40):
        if total > k / 20:
            break
        factorial *= k if k < 30 else 1
        total += abs(x) * (2**k / factorial)
    return total


def saturated(n):
    tripled = int(n) * 9
    return min(tripled if tripled < 256 else n, 1000 - int(n))


def rounded(x):
    return round(x * 2) + round(float(x)) + round(int(x))


def roots_of_ints(n):
    return int(math.sqrt(n)) + math.floor(n)


def distance(x):
    best = math.inf
    for centre in (-1, 1.5):
        if abs(x - centre) < min(best, 1):
            best = abs(x - centre)
    return np.minimum(np.sqrt(best), 7) * x


def where_of_numbers(x):
    y = x if x > 0 else 0.3
    return np.where(y > 1, y, 0.1) * 7 + np.where(x > 1, 1.0, max(x, 0.1)) * 3


def ints_and_floats(x):
    y = 0 if x < -1 else 0.5 if x < 0 else x
    return min(max(-y, -1), -0.25) * x + (-y if x < -1.5 else 3 / (y + 1))


def harmonic(n):
    total = 0
    for k in range(1, n % 7):
        total += 1 / k
    return -total if n % 2 else total // 2 + math.sqrt(total)


def known_for_every_element(n):
    zero = (int(n) << 4) & 7
    return n + (10, 20)[zero] + round(zero / 2, 1).is_integer() if zero in (0, 3) else n


def asks_for_its_class(x):
    number, either = 0.5 if x > 0 else 0, x if x > 1 else 2 if x > -1 else 0.5
    return isinstance(number, int) + 2 * isinstance(either, int)


def long_range_beyond_floats(n):
    for i in range(100):
        total = (10**17 + i * 7) / 3 - 10**17 / 3
        if i >= n % 4:
            break
    return total


def long_range_beyond_ints(n):
    total = 0
    for i in range(50):
        total += int(1e18 * i) % 7
        if i >= n:
            break
    return total


def in_a_generator(x):
    y, z = x if x > 0 else 0.1, 0.5 if x > 1 else 1
    return (
        (y in (0.1000000001, 2.5))
        + 2 * any(y * 3 > limit for limit in (3, 0.3))
        + all(z < c for c in (2, 0.7))
    )


CASES = [
    (in_a_generator, [REAL], np.int64),
    (asks_for_its_class, [REAL], np.int64),
    (long_range_beyond_floats, [WHOLE], np.float64),
    (long_range_beyond_ints, [WHOLE], np.int64),
    (known_for_every_element, [WHOLE], np.int32),
    (ints_and_floats, [REAL], np.float32),
    (harmonic, [WHOLE], np.float64),
    (long_range, [REAL], np.int64),
    (long_range_with_else, [WHOLE], np.int32),
    (long_range_that_indexes_a_list, [WHOLE], np.int64),
    (long_range_with_huge_ints, [REAL], np.float32),
    (saturated, [WHOLE.astype(np.uint8)], np.uint8),
    (rounded, [REAL.round(2)], np.int64),
    (roots_of_ints, [WHOLE], np.int64),
    (collatz, [WHOLE], np.int64),
    (euclid, [WHOLE, OTHER - 1], np.int32),
    (least_factor, [WHOLE], np.int32),
    (unrolled_search, [WHOLE], np.int64),
    (nested_loops, [WHOLE, OTHER], np.int64),
    (backwards, [WHOLE], np.int64),
    (logic, [WHOLE, OTHER], np.int32),
    (flags, [WHOLE, OTHER], bool),
    (through_a_list, [WHOLE, OTHER], np.int32),
    (piecewise, [REAL], np.float32),
    (numbers_that_round_otherwise, [REAL], np.float32),
    (escape_time, [REAL], np.int64),
    (mean_of_halves, [REAL], np.float32),
    (conversions, [REAL], np.float64),
]
every_case = pytest.mark.parametrize(
    ("function", "arrays", "dtype"), CASES, ids=[x[0].__name__ for x in CASES]
)


@every_case
def test_on_arrays(backend, function, arrays, dtype):
    assert_same_bits(ws.elementwise(function)(*arrays), each_alone(function, *arrays, dtype=dtype))


@every_case
def test_called_from_a_kernel(backend, function, arrays, dtype):
    @ws.kernel
    def kernel(out, *views):
        vectors = [Simd[x.dtype, 43].load(x[43 * ws.warp_id() :]) for x in views]
        ws.elementwise(function)(*vectors).store(out[43 * ws.warp_id() :])

    kernel[2](out := np.zeros(86, dtype), *arrays)
    assert_same_bits(out, each_alone(function, *arrays, dtype=dtype)[:86])


@pytest.mark.parametrize("width", [1, 5, 43, 1100])
def test_called_from_jit(backend, width):
    steps, x = ws.elementwise(collatz), np.resize(WHOLE % 9 + 1, (3, width))
    shares = ws.jit(lambda row: (counts := steps(row)) - counts.reduce_max())(x)
    expected = each_alone(collatz, x, dtype=np.int64)
    assert_same_bits(shares, expected - expected.max(axis=1, keepdims=True))


@pytest.mark.parametrize("function", [euclid, logic])
@pytest.mark.parametrize("shape", [(), (1,), (7, 3), (9, 33), (20, 20)])
def test_any_layout_gives_the_same(backend, function, shape):
    a, b = np.resize(WHOLE % 9 + 8, shape[::-1]).T, np.resize(OTHER % 4, shape[-1:])
    assert_same_bits(ws.elementwise(function)(a, b), each_alone(function, a, b, dtype=np.int32))


def test_a_result_has_its_type_even_if_no_element_takes_that_path(backend):
    x, inlined = np.full(5, 7, np.float32), ws.elementwise(piecewise)
    assert_same_bits(inlined(x), np.ones(5, np.float32))
    assert_same_bits(ws.jit(lambda row: inlined(row))(x), np.ones(5, np.float32))


@pytest.mark.parametrize("count", [0, 3])
def test_a_sum_may_start_as_a_number_in_a_loop_that_all_elements_share(backend, count):
    def repeated(x, count):
        total = 0
        for _ in range(count):
            total += x
        return total * 0.5

    expected = each_alone(lambda x: repeated(x, count), REAL, dtype=np.float32)
    assert_same_bits(ws.elementwise(repeated)(REAL, count), expected)


def test_scalars_and_splats_of_a_counter(backend):
    @ws.elementwise
    def converted(n):
        scale, steps = f32(1), collatz(n)
        if n > 9:
            scale = f32(2)
        return f32(steps) * scale, type(n).splat(steps), i32(n)

    scaled, steps, same = converted(WHOLE)
    assert_same_bits(steps, each_alone(collatz, WHOLE, dtype=np.int32))
    assert_same_bits(scaled, (steps * np.where(WHOLE > 9, 2, 1)).astype(np.float32))
    assert_same_bits(same, WHOLE)


def test_a_table_under_a_branch(backend):
    def hops(i, following: ws.View):
        count = 0
        while i < following.shape[0]:
            i, count = following[i], count + following[count % 3]
        return count

    following = np.arange(4, 34, dtype=np.int32)
    expected = each_alone(lambda i: hops(i, following), WHOLE, dtype=np.int32)
    assert_same_bits(ws.elementwise(hops)(WHOLE, following), expected)


def test_a_run_of_a_table_under_a_branch(backend):
    @ws.elementwise
    def difference(i, table: ws.View):
        if i < 30:
            low, high = type(i).gather(table, i, run=2)
            return high - low
        return 0

    @ws.jit
    def in_rows(row, table: ws.View):
        return difference(row, table)

    squares = np.arange(32, dtype=np.int32) ** 2
    expected = np.where(WHOLE < 30, 2 * WHOLE + 1, 0)
    assert_same_bits(difference(WHOLE, squares), expected)
    assert_same_bits(in_rows(WHOLE, squares), expected)


def _through_math(x):
    total = 0.0
    while abs(x) > 0.3:
        x /= 2
        total += x * x
    fraction = x * 9 - math.floor(x * 9)
    return math.sqrt(total) + math.exp(max(x, 0)) + math.sin(float(x)) + fraction**2


def _powers(x):
    return float(abs(x)) ** 0.3


def _numpy_of_a_number(x):
    return np.log1p(np.exp(x if x > 0 else 0.3)) ** 3


def _selects_numbers(x):
    return (x < -1).select(0.2, x if x > 0 else 0.1) * 7


@pytest.mark.parametrize("x", [REAL[:50], -abs(REAL[:50]), REAL[:50].astype(float)])
@pytest.mark.parametrize("function", [distance, where_of_numbers, _numpy_of_a_number, _selects_numbers])
def test_numpy_keeps_the_type_of_a_value_that_may_be_a_number(backend, function, x):
    found = ws.elementwise(function)(x)
    if function is _selects_numbers:
        expected = np.where(x < -1, 0.2, np.where(x > 0, x, 0.1)) * 7
    else:
        expected = each_alone(function, x, dtype=float)
    assert found.dtype == x.dtype
    np.testing.assert_allclose(found, expected, rtol=2e-6)
    with ws.backend("emulator"):
        assert_same_bits(found, ws.elementwise(function)(x))


def test_a_choice_of_numbers_has_the_type_of_the_path_not_taken(backend):
    chosen = ws.elementwise(lambda x, flag: np.where(x > 0, 2, 0.3 if flag else x) % 3)(REAL, 1)
    assert_same_bits(chosen, np.where(REAL > 0, 2, 0.3).astype(np.float32))


def _never_leaves(count):
    def function(n):
        for _ in range(count):
            n += 1
        return n

    return function


def test_a_long_range_stays_a_loop():
    assert ws.elementwise(long_range).compile(REAL).cuda.count("while (true)") == 1


def test_an_int_exponent_multiplies_on_its_path(backend):
    cubes = REAL * REAL * REAL
    assert_same_bits(ws.elementwise(lambda x: x ** (x if x > 9 else 3))(REAL), cubes)
    assert_same_bits(ws.elementwise(lambda x: np.power(x, x if x > 9 else 3))(REAL), cubes)


def test_math_keeps_the_type_of_an_element_that_a_counter_has_read(backend):
    @ws.elementwise
    def sums(start, table: ws.View):
        total = 0.0
        for i in range(start, start + 3):
            total += math.exp(table[i])
        return total

    powers = ws.elementwise(lambda x: x.exp())(REAL)
    assert_same_bits(sums(WHOLE, REAL), powers[WHOLE] + powers[WHOLE + 1] + powers[WHOLE + 2])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda n: (1.5, 2.5)[n % 2], r"ws\.View"),
        (lambda n: REAL[n], r"ws\.View"),
        (_never_leaves(10**6), "would unroll to more than"),
        (_never_leaves(2**70), "would unroll to more than"),
        (lambda n: {0: 5}.get(n if n > 9 else 0, 7), "cannot be a key"),
        (lambda n: (0.5 if n > 9 else 0) in {0, 3}, "cannot be a key"),
        (lambda n: (0.5 if n > 9 else 0).real, "depends on the path"),
        (lambda n: type(0.5 if n > 9 else 0) is int, "use isinstance"),
        (lambda n: (np.sqrt(2) if n > 9 else np.sqrt(3)) ** 7, "only NumPy's scalars"),
        (lambda n: (np.int32(2) if n > 9 else np.int32(3)) << 33, "only NumPy's scalars"),
    ],
)
def test_what_a_trace_cannot_repeat_is_refused(function, message):
    with ws.backend("emulator"), pytest.raises(CompileError, match=message):
        ws.elementwise(function)(WHOLE)


@pytest.mark.parametrize("function", [_through_math, _powers])
def test_math_has_the_same_bits_whichever_path_a_number_took(backend, function):
    found = ws.elementwise(function)(REAL)
    np.testing.assert_allclose(found, each_alone(function, REAL, dtype=float), rtol=1e-6)
    with ws.backend("emulator"):
        assert_same_bits(found, ws.elementwise(function)(REAL))


def newton(a):
    guess = a
    while (abs(guess * guess - a) > 0.01).any():
        guess = (guess + a / guess) / 2
    return guess if (a > 1).all() else -guess


def test_any_and_all_see_one_element(backend):
    a = abs(REAL) * 50
    assert_same_bits(ws.elementwise(newton)(a), each_alone(newton, a, dtype=np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("m", "k", "n"), [(3, 2, 5), (19, 8, 1), (20, 16, 24), (3, 0, 5)])
def test_so_they_do_in_an_epilogue(backend, dtype, m, k, n):
    a, b = np.resize(WHOLE % 2, (m, k)).astype(dtype), np.resize(OTHER % 2, (k, n)).astype(dtype)
    for epilogue in (lambda x: newton(x + 1)), (lambda x: piecewise(x - 2)), (lambda x: x if x else 3):
        expected = each_alone(epilogue, (a @ b).astype(np.float32), dtype=np.float32).astype(dtype)
        assert_same_bits(kernels.matmul(a, b, epilogue=epilogue), expected)


def test_in_a_row_any_and_reductions_see_every_lane(backend):
    def clipped(x, top):
        while x > top / 4:
            x /= 2
        return x

    @ws.elementwise
    def function(x):
        y = clipped(x, x.reduce_max())
        while (y > 0.1).any():
            y = y * 0.5 if y > 0 else y
        return y - y.reduce_max()

    def by_numpy(x):
        y = each_alone(clipped, x, x.max(), dtype=np.float32)
        while (y > 0.1).any():
            y = np.where(y > 0, y * 0.5, y)
        return y - y.max()

    rows = REAL[:60].reshape(3, 20)
    assert_same_bits(ws.jit(lambda row: function(row))(rows), np.stack([*map(by_numpy, rows)]))


def test_arguments_that_broadcast_to_a_matrix(backend):
    def function(x, bias):
        if bias > 0:
            while x < 1:
                x += bias * 2 + 0.5
        return x

    @ws.jit
    def tiles(x: Simd[f32, (6, 5)], bias):
        return ws.elementwise(function)(x, bias)

    x, bias = REAL[:90].reshape(3, 6, 5), REAL[100:105]
    assert_same_bits(tiles(x, bias), each_alone(function, x, bias, dtype=np.float32))


def _divides(n):
    return 100 // (n - 20) if n > 5 else 0


def _raises(n):
    while n > 0:
        if n == 20:
            raise ValueError(f"found {n:3d}")
        n -= 50
    return n


def _asserts(n):
    if n > 5:
        assert n != 20, f"found {n}"
    return n


def _divides_numbers(n):
    return 1 / (0 if n == 20 else 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [(_divides, "by zero"), (_raises, "found  20"), (_asserts, "found 20"), (_divides_numbers, "by zero")],
)
def test_only_an_element_on_the_path_faults(backend, function, message):
    checked, x = ws.elementwise(function, checked=True), np.resize(np.int32([3, 9, 0]), 270)
    assert checked(x).tolist() == [*map(function, x)]
    x[263] = 20
    with pytest.raises(KernelFault, match=rf"(?s){message}.*element \[263\]"):
        checked(x)


@pytest.mark.parametrize("width", [6, 1100])
def test_a_fault_in_a_row_names_its_lane(backend, width):
    inlined, x = ws.elementwise(_raises), np.ones((3, width), np.int32)
    x[2, width - 2] = 20
    with pytest.raises(KernelFault, match=rf"(?s)found  20.*row \[2\].*lane {width - 2}"):
        ws.jit(lambda row: inlined(row).reduce_sum(), checked=True)(x)


@pytest.mark.parametrize("name", ["emulator", "lowered"])
def test_an_endless_loop_is_reported(name):
    with ws.backend(name), pytest.raises(KernelFault, match=r"(?s)never ends.*element \[2\]"):
        ws.elementwise(collatz)(np.int32([5, 6, -5, 7]))


def test_each_element_prints_its_own_line(backend, capfd):
    @ws.elementwise
    def report(n):
        if n % 2:
            print("odd", n, f"{n * 2:3d}")
        return n

    report(np.int32([1, 2, 3, 4, 3]))
    ws.synchronize()
    if backend != "cuda":  # C's own buffer holds the GPU's output.
        assert sorted(capfd.readouterr().out.splitlines()) == ["odd 1   2", "odd 3   6", "odd 3   6"]


def _reduces_under_a_branch(x, view, state):
    return x - x.reduce_sum() if x > 0 else x


def _stores(x, view, state):
    if x > 0:
        x.store(view)


def _loads_under_a_branch(x, view, state):
    return type(x).load(view) if x > 0 else x


def _changes_an_argument(x, view, state):
    if x > 0:
        state[0] = 1


def _chooses_a_view(x, view, state):
    return (view[1:] if x > 0 else view[2:])[0]


def _has_two_types(x, view, state):
    return x if x > 0 else x.cast(i32)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (_reduces_under_a_branch, "looks at other elements"),
        (_stores, "can only compute"),
        (_loads_under_a_branch, "needs a whole vector"),
        (_changes_an_argument, "cannot change its caller's"),
        (_chooses_a_view, "another view for each element"),
        (_has_two_types, "on one path and"),
    ],
)
@pytest.mark.parametrize("name", ["python", "emulator"])
def test_what_one_element_cannot_do_is_refused(name, function, message):
    if name == "python" and function in (_loads_under_a_branch, _changes_an_argument, _chooses_a_view):
        pytest.skip("plain Python can run it")

    @ws.kernel
    def kernel(x, out):
        state = [0]
        ws.elementwise(function)(Simd[f32, 32].load(x), out, state)

    with ws.backend(name), pytest.raises(CompileError, match=message):
        kernel[1](REAL, np.zeros(32, np.float32))


def test_anywhere_else_the_error_points_to_elementwise(backend):
    with pytest.raises(CompileError, match=r"call a function that has @ws\.elementwise"):
        ws.jit(piecewise)(REAL)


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
