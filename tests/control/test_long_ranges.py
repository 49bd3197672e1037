"""A long constant range that each element leaves in its own time stays a loop, if that changes no result."""

import numpy as np
import pytest

import warpsimd as ws
from tests.control.elements import REAL, WHOLE, assert_trace_refuses, on_arrays_and_in_a_kernel

WEIGHTS = [*range(50, 0, -1)]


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


@on_arrays_and_in_a_kernel(
    (long_range, [REAL], np.int64),
    (long_range_with_else, [WHOLE], np.int32),
    (long_range_that_indexes_a_list, [WHOLE], np.int64),
    (long_range_with_huge_ints, [REAL], np.float32),
    (long_range_beyond_floats, [WHOLE], np.float64),
    (long_range_beyond_ints, [WHOLE], np.int64),
)
def test_each_element_gives_what_python_does(backend, check, function, arrays, dtype):
    check(function, arrays, dtype)


def test_a_long_range_stays_a_loop():
    assert ws.elementwise(long_range).compile(REAL).cuda.count("while (true)") == 1


def _never_leaves(count):
    def function(n):
        for _ in range(count):
            n += 1
        return n

    return function


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (_never_leaves(10**6), "would unroll to more than"),
        (_never_leaves(2**70), "would unroll to more than"),
    ],
)
def test_one_that_no_element_leaves_is_too_long_to_unroll(function, message):
    assert_trace_refuses(function, message)
