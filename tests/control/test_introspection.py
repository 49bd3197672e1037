"""Questions about types, identity and variables get the answer that Python gives, a refusal or a warning.

A comment "lambda n" marks the line that a warning must name.
"""

import contextlib
import numbers
import operator
import typing
from collections import defaultdict

import pytest

import warpsimd as ws
from tests.control.support import assert_as_in_python, assert_warns, each, run
from tests.support import raises_at

# Numbers


@each(
    lambda n: hasattr(n, "bit_length"),
    lambda n: hasattr(n / 2, "bit_length"),
    lambda n: hasattr(n / 2, "__index__"),
    lambda n: hasattr(n, "__array__"),
    lambda n: "is_integer" in dir(n / 2),
    lambda n: getattr(n, "numerator", 7) + n.denominator + getattr(n, "shape", 7),
    lambda n: n.bit_length() + 100 * (n > 0).bit_length() + 1000 * (n // 99 << 63).bit_length(),
    lambda n: n.bit_count(),
    lambda n: (n / 2).is_integer() or (n * float("inf")).is_integer(),
    lambda n: (n / 2).real + (n / 2).imag + n.conjugate() + (n > 0).real,
    lambda n: isinstance(n, numbers.Integral) and not isinstance(n / 2, numbers.Rational),
    lambda n: isinstance(n / 2, typing.SupportsIndex),
)
def test_a_number_has_the_attributes_of_its_class(function):
    assert_as_in_python(function)


@each(lambda n: n.to_bytes(1, "big")[0], lambda n: (n / 2).as_integer_ratio()[1], lambda n: round(n / 2, 1))
def test_what_a_number_cannot_tell(function):
    with raises_at(ws.CompileError, "known only when the kernel runs", "lambda n"):
        run(function)


# Variables and identity


def names_its_locals(n):
    scale = 2
    if n:
        scale = 3
    with contextlib.nullcontext():
        return len(locals()) + len(dir()) + (vars()["scale"] if n else eval("scale * 5"))


@each(
    names_its_locals,
    lambda n: isinstance(range(n), range) and type(range(n)) is range,
    lambda n: len(frozenset([1]) if n else frozenset((1, 1))),
)
def test_tracing_does_not_show(function):
    assert_as_in_python(function)


class Tagged(int):
    pass


def tagged(tag):
    (number := Tagged(1)).tag = tag
    return number


FIRST, SECOND = (1, 2), (1, 3)


@each(
    lambda n: (FIRST if n else SECOND) is FIRST,
    lambda n: id(FIRST if n else SECOND) == id(FIRST),
    lambda n: operator.is_(n > 0, True),
    lambda n: range(n) == range(5),
    lambda n: (tagged(1) if n else tagged(2)).tag,
    lambda n: (range(0) if n else range(5, 5)).start,
    lambda n: (defaultdict(int) if n else defaultdict(lambda: 4))[3],
    lambda n: isinstance(next(iter({1: 0} if n else {1.0: 0})), int),
)
def test_objects_that_are_only_equal_are_not_taken_for_one(function):
    with raises_at(ws.CompileError, "known only|a different one", "lambda n"):
        run(function)


def test_a_flag_deep_in_a_pattern():
    def match_flag(n):
        match {"flag": n > 0}:
            case {"flag": True}:
                return 1
        return 0

    with raises_at(ws.CompileError, "`match` takes only constants", "match"):
        run(match_flag)


class Typed:
    def __init__(self, n):
        self.is_int = type(n) is int  # lambda n


def leaves_a_generator(n):
    def counting():
        with contextlib.nullcontext():
            yield from (1, 2)

    for _ in counting():  # lambda n
        if n:
            break
    return n


def lists_a_variable_of_one_path(n):
    if n:
        found = 1
    return "found" in locals()  # lambda n


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (lambda n: Typed(n).is_int, "use isinstance"),
        (leaves_a_generator, "skips the `finally` or `with`"),
        (lists_a_variable_of_one_path, "leaves out `found`"),
    ],
)
def test_what_may_differ_gives_a_warning(function, match):
    assert_warns(function, match)
