"""Python's numbers in an elementwise function: conversions, and values that are typed on some paths."""

import math

import numpy as np
import pytest

import warpsimd as ws
from tests.control.elements import (
    REAL,
    WHOLE,
    assert_trace_refuses,
    each_alone,
    on_arrays_and_in_a_kernel,
)
from tests.support import assert_same_bits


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


def saturated(n):
    tripled = int(n) * 9
    return min(tripled if tripled < 256 else n, 1000 - int(n))


def rounded(x):
    return round(x * 2) + round(float(x)) + round(int(x))


def roots_of_ints(n):
    return int(math.sqrt(n)) + math.floor(n)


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


def in_a_generator(x):
    y, z = x if x > 0 else 0.1, 0.5 if x > 1 else 1
    return (
        (y in (0.1000000001, 2.5))
        + 2 * any(y * 3 > limit for limit in (3, 0.3))
        + all(z < c for c in (2, 0.7))
    )


@on_arrays_and_in_a_kernel(
    (numbers_that_round_otherwise, [REAL], np.float32),
    (escape_time, [REAL], np.int64),
    (mean_of_halves, [REAL], np.float32),
    (conversions, [REAL], np.float64),
    (saturated, [WHOLE.astype(np.uint8)], np.uint8),
    (rounded, [REAL.round(2)], np.int64),
    (roots_of_ints, [WHOLE], np.int64),
    (ints_and_floats, [REAL], np.float32),
    (harmonic, [WHOLE], np.float64),
    (known_for_every_element, [WHOLE], np.int32),
    (asks_for_its_class, [REAL], np.int64),
    (in_a_generator, [REAL], np.int64),
)
def test_each_element_gives_what_python_does(backend, check, function, arrays, dtype):
    check(function, arrays, dtype)


@pytest.mark.parametrize("count", [0, 3])
def test_a_sum_may_start_as_a_number_in_a_loop_that_all_elements_share(backend, count):
    def repeated(x, count):
        total = 0
        for _ in range(count):
            total += x
        return total * 0.5

    expected = each_alone(lambda x: repeated(x, count), REAL, dtype=np.float32)
    assert_same_bits(ws.elementwise(repeated)(REAL, count), expected)


def distance(x):
    best = math.inf
    for centre in (-1, 1.5):
        if abs(x - centre) < min(best, 1):
            best = abs(x - centre)
    return np.minimum(np.sqrt(best), 7) * x


def where_of_numbers(x):
    y = x if x > 0 else 0.3
    return np.where(y > 1, y, 0.1) * 7 + np.where(x > 1, 1.0, max(x, 0.1)) * 3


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


def _through_math(x):
    total = 0.0
    while abs(x) > 0.3:
        x /= 2
        total += x * x
    fraction = x * 9 - math.floor(x * 9)
    return math.sqrt(total) + math.exp(max(x, 0)) + math.sin(float(x)) + fraction**2


def _powers(x):
    return float(abs(x)) ** 0.3


@pytest.mark.parametrize("function", [_through_math, _powers])
def test_math_has_the_same_bits_whichever_path_a_number_took(backend, function):
    found = ws.elementwise(function)(REAL)
    np.testing.assert_allclose(found, each_alone(function, REAL, dtype=float), rtol=1e-6)
    with ws.backend("emulator"):
        assert_same_bits(found, ws.elementwise(function)(REAL))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda n: {0: 5}.get(n if n > 9 else 0, 7), "cannot be a key"),
        (lambda n: (0.5 if n > 9 else 0) in {0, 3}, "cannot be a key"),
        (lambda n: (0.5 if n > 9 else 0).real, "depends on the path"),
        (lambda n: type(0.5 if n > 9 else 0) is int, "use isinstance"),
        (lambda n: (np.sqrt(2) if n > 9 else np.sqrt(3)) ** 7, "only NumPy's scalars"),
        (lambda n: (np.int32(2) if n > 9 else np.int32(3)) << 33, "only NumPy's scalars"),
    ],
)
def test_what_a_trace_cannot_repeat_is_refused(function, message):
    assert_trace_refuses(function, message)
