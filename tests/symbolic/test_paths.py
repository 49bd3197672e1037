"""Code that is generated from one run on symbols gives what Python gives, for any inputs it accepts."""

import math
import operator
import random

import numpy as np
import pytest

from warpsimd.experimental import recomputed
from warpsimd.reflection.function_builder import FunctionBuilder
from warpsimd.symbolic.numbers import pinned, symbol
from warpsimd.symbolic.paths import Path, Unrepeatable
from warpsimd.symbolic.source import PathWriter

REFUSED = object()


def generated_from(function, *examples):
    path, names = Path(), [f"x{i}" for i in range(len(examples))]
    result = function(*(symbol(path, name, (), x) for name, x in zip(names, examples, strict=True)))
    writer = PathWriter(path, code := FunctionBuilder(", ".join(names)))
    code.add("try:")
    code.add(" pass")
    writer.add_checks(f"return {code.name_for(REFUSED)}")
    code.add("except Exception: return {}", REFUSED)
    code.add("if True:")
    code.add(f" return {writer.source(result)}")
    return code.function()


COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
STEPS = [
    *[operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod] * 3,
    *COMPARISONS,
    min,
    max,
    operator.truediv,
    lambda a, b: abs(a - b),
    lambda a, b: abs(a),
    lambda a, b: -(-a // b),
    lambda a, b: a * b // a,
    lambda a, b: a if b else -a,
    lambda a, b: a.bit_length() if isinstance(a, int) else a,
    lambda a, b: recomputed(math.hypot, a, b),
    lambda a, b: recomputed(round, a),
]


def random_function(rng):
    steps = [(rng.choice(STEPS), rng.random(), rng.random()) for _ in range(rng.randint(1, 8))]
    constants = [rng.choice([-4, -1, 0, 1, 2, 3, 4, 6, 16, 0.5]) for _ in range(2)]

    def function(*inputs):
        values = [*constants, *inputs]
        for step, i, j in steps:
            values.append(step(values[int(i**0.5 * len(values))], values[int(j * len(values))]))
        return tuple(values[len(constants) :])

    return function


@pytest.mark.parametrize("seed", range(4))
def test_random_functions(seed):
    rng, accepted, refused = random.Random(seed), 0, 0

    def draw():
        return [rng.randint(-6, 12), rng.randint(0, 40), rng.choice([1, 2, 3, 5, 8])]

    for _ in range(300):
        function, examples = random_function(rng), draw()
        try:
            expected = function(*examples)
        except ZeroDivisionError:
            continue
        generated = generated_from(function, *examples)
        assert repr(generated(*examples)) == repr(expected)
        for inputs in (draw() for _ in range(40)):
            if (result := generated(*inputs)) is REFUSED:
                refused += 1
            else:
                accepted += 1
                assert repr(result) == repr(function(*inputs))
    assert accepted > refused > 0


@pytest.mark.parametrize(
    "use",
    [
        int,
        float,
        str,
        round,
        math.sqrt,
        np.float32,
        np.sqrt,
        np.array,
        lambda x: f"{x:.1f}",
        lambda x: {4: "four"}.get(x),
        lambda x: x**2,
        lambda x: 2**x,
        lambda x: x // 1.5,
        lambda x: x.real,
        lambda x: np.float32(2) * x,
        lambda x: pinned(((x,),)),
    ],
)
@pytest.mark.parametrize("kind", [int, float, np.float32, np.int16])
def test_any_other_use_holds_for_one_value_only(use, kind):
    generated = generated_from(lambda x: (use(x),), kind(4))
    assert repr(generated(kind(4))) == repr((use(kind(4)),))
    assert (result := generated(kind(9))) is REFUSED or repr(result) == repr((use(kind(9)),))


def test_a_pin_tells_the_zeros_apart_and_accepts_nan():
    assert generated_from(str, 0.0)(-0.0) is REFUSED
    assert generated_from(str, math.nan)(math.nan) == "nan"


def test_a_recomputed_number_must_keep_its_type_and_may_raise():
    generated = generated_from(lambda x: recomputed(lambda y: 1 / y if y < 9 else np.float32(y), x), 2)
    assert [generated(x) for x in (4, 0, 9)] == [0.25, REFUSED, REFUSED]


@pytest.mark.parametrize("function", [lambda a, b: b * a, lambda a, b: int(a < b), lambda a, b: (a, a)])
def test_a_recomputed_function_that_reads_another_symbol_or_gives_no_number(function):
    with pytest.raises(Unrepeatable):
        generated_from(lambda x, y: recomputed(lambda z: function(z, y), x), 2, 3)


def test_an_int_beyond_the_bounds_that_the_checks_assume():
    generated = generated_from(lambda x: x < 2**70, 5)
    assert [generated(x) for x in (2**64, 2**71)] == [True, REFUSED]


def test_a_symbol_that_outlives_its_run_is_a_plain_number():
    old = symbol(path := Path(), "x0", (), 7)
    path.is_open = False
    assert generated_from(lambda x: (x + old, old * x, old + 1), 2)(3) == (10, 21, 8)
