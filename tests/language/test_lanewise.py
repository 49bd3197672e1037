import operator
from decimal import Decimal

import ml_dtypes
import numpy as np
import pytest

import warpsimd as ws
from tests.support import (
    FLOATS,
    INTEGERS,
    as_kernel,
    assert_same_bits,
    check,
    combinations,
    each_dtype,
    each_width,
    mixed,
    references,
    specials,
)
from tests.support.references import on_ints
from warpsimd import Simd

COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]


def arithmetic(dtype, *operators):
    return {op.__name__: (op, on_ints(op) if dtype in INTEGERS else op) for op in operators}


def shared_cases(dtype):
    return {
        **arithmetic(dtype, operator.add, operator.sub, operator.mul),
        **{op.__name__: (op, op) for op in COMPARISONS},
        **{
            f"simd_{op.__name__}": (lambda a, b, op=op: getattr(a, f"simd_{op.__name__}")(b), op)
            for op in COMPARISONS
        },
        "min": (lambda a, b: a.simd_min(b), references.minimum),
        "max": (lambda a, b: a.simd_max(b), references.maximum),
        "to_bits": (lambda a, b: a.to_bits(), lambda a, b: a.view(f"u{dtype.itemsize}")),
        "from_bits": (lambda a, b: type(a).from_bits(a.to_bits()), lambda a, b: a),
    }


@each_dtype()
@each_width
def test_every_type_at_every_width(backend, dtype, width):
    a, b = mixed(np.random.default_rng(width), dtype, (2, 5, width))
    other = np.dtype(np.int16 if dtype in FLOATS else np.float32)
    cases = {
        "arithmetic": (lambda a, b: a * b - a + 3, lambda a, b: a * b - a + dtype.type(3)),
        "select": (
            lambda a, b: (a < b).select(a.simd_max(2), b),
            lambda a, b: np.where(a < b, references.maximum(a, np.full_like(a, 2)), b),
        ),
        "cast": (lambda a, b: a.cast(other), lambda a, b: references.cast(a, other)),
    }
    check(cases, a, b)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@each_dtype(INTEGERS)
def test_integer_operations(backend, dtype):
    bits, unsigned = 8 * dtype.itemsize, f"u{dtype.itemsize}"

    def nonzero(b):
        return (b == 0).select(1, b)

    def pattern(x):
        return format(x % 2**bits, f"0{bits}b")

    cases = {
        **shared_cases(dtype),
        **arithmetic(dtype, operator.and_, operator.or_, operator.xor),
        "invert": (lambda a, b: ~a, on_ints(lambda a, b: ~a)),
        "shift left": (operator.lshift, on_ints(lambda a, b: a << b % bits)),
        "shift right": (operator.rshift, on_ints(lambda a, b: a >> b % bits)),
        "constant shifts": (lambda a, b: (a << 3) >> 2, lambda a, b: (a << 3) >> 2),
        "floordiv": (lambda a, b: a // nonzero(b), on_ints(lambda a, b: a // (b or 1))),
        "mod": (lambda a, b: a % nonzero(b), on_ints(lambda a, b: a % (b or 1))),
        "by constants": (lambda a, b: a // 7 + b % 8, on_ints(lambda a, b: a // 7 + b % 8)),
        "div_trunc": (lambda a, b: a.div_trunc(nonzero(b)), on_ints(lambda a, b: truncated(a, b or 1))),
        "rem_trunc": (
            lambda a, b: a.rem_trunc(nonzero(b)),
            on_ints(lambda a, b: a - b * truncated(a, b) if b else 0),
        ),
        "mul_hi": (lambda a, b: a.mul_hi(b), on_ints(lambda a, b: a * b >> bits)),
        "mul_hi by a constant": (lambda a, b: a.mul_hi(101), on_ints(lambda a, b: a * 101 >> bits)),
        "power": (lambda a, b: a**5, on_ints(lambda a, b: a**5)),
        "overflow is not undefined": (lambda a, b: a + 1 > a, lambda a, b: a != np.iinfo(dtype).max),
        "wrapping_neg": (lambda a, b: a.wrapping_neg(), on_ints(lambda a, b: -a)),
        "count_ones": (lambda a, b: a.count_ones(), on_ints(lambda a, b: pattern(a).count("1"), unsigned)),
        "leading_zeros": (
            lambda a, b: a.leading_zeros(),
            on_ints(lambda a, b: bits - len(pattern(a).lstrip("0")), unsigned),
        ),
        "trailing_zeros": (
            lambda a, b: a.trailing_zeros(),
            on_ints(lambda a, b: bits - len(pattern(a).rstrip("0")), unsigned),
        ),
    }
    if dtype.kind == "i":
        cases["neg"] = lambda a, b: -a, on_ints(lambda a, b: -a)
        cases["abs"] = lambda a, b: abs(a), on_ints(lambda a, b: abs(a))
    check(cases, *combinations(np.random.default_rng(1), dtype, 2))


@each_dtype(FLOATS)
def test_float_operations(backend, dtype):
    bits, sign = f"u{dtype.itemsize}", 1 << 8 * dtype.itemsize - 1

    def rounded_from_f64(function):
        return lambda a, b: references.cast(function(a.astype(float), b.astype(float)), dtype)

    cases = {
        **shared_cases(dtype),
        "div": (operator.truediv, rounded_from_f64(np.divide)),
        "sqrt": (lambda a, b: a.sqrt(), rounded_from_f64(lambda a, b: np.sqrt(a))),
        "floor": (lambda a, b: a.floor(), rounded_from_f64(lambda a, b: np.floor(a))),
        "rem_trunc": (lambda a, b: a.rem_trunc(b), rounded_from_f64(np.fmod)),
        "mod": (operator.mod, rounded_from_f64(np.remainder)),
        "never fused": (lambda a, b: a * b + a, lambda a, b: a * b + a),
        "is_nan": (lambda a, b: a.is_nan(), lambda a, b: np.isnan(a)),
        "neg": (lambda a, b: (-a).to_bits(), lambda a, b: a.view(bits) ^ sign),
        "abs": (lambda a, b: a.abs().to_bits(), lambda a, b: a.view(bits) % sign),
        "copysign": (lambda a, b: a.copysign(b), np.copysign),
        "floordiv": (operator.floordiv, np.floor_divide),
    }
    check(cases, *combinations(np.random.default_rng(2), dtype, 2))


@each_dtype(FLOATS)
def test_division_by_a_scalar(backend, dtype):
    rng, tiniest = np.random.default_rng(7), float(ml_dtypes.finfo(dtype).smallest_subnormal)
    # Odd multiples of half the divisor fall on ties between subnormals, which no reciprocal hits exactly.
    divisors = np.concatenate(
        [np.arange(2, 130, 2).astype(dtype), specials(dtype), mixed(rng, dtype, (200,))]
    )
    x = mixed(rng, dtype, (len(divisors), 256))
    x[:64, :128] = (np.arange(1, 65)[:, None] * np.arange(1, 256, 2) * tiniest).astype(dtype)
    x[:, -len(specials(dtype)) :] = specials(dtype)

    @ws.jit
    def divide(x, divisor: float):
        return x / divisor

    with np.errstate(all="ignore"):
        assert_same_bits(divide(x, divisors), x / divisors[:, None])


@each_dtype(FLOATS)
def test_floor_division_of_floats_follows_python(backend, dtype):
    a, b = np.meshgrid([-7.5, -4, -0.0, 0.0, 0.25, 5.5, 96, 147], [-3, -0.5, 0.8515625, 2, 8])
    check(
        {"floordiv": (operator.floordiv, references.on_floats(operator.floordiv))},
        a.astype(dtype),
        b.astype(dtype),
    )


@each_dtype(FLOATS)
def test_mul_add_rounds_once(backend, dtype):
    rng, info = np.random.default_rng(3), ml_dtypes.finfo(dtype)
    a, b, c = combinations(rng, dtype, 3)
    # Products that fall on a tie, or that cancel, with an addend that only an exact sum can see.
    shape, half = (30, 33), (info.nmant + 1) // 2
    ties = [
        (1 + (2 * rng.integers(0, 4, shape) + 1) * 2.0**-bits).astype(dtype)
        for bits in (half, info.nmant + 1 - half)
    ]
    nudges = rng.choice([-1, 1], shape) * np.exp2(rng.integers(info.minexp - info.nmant, -info.nmant, shape))
    x, y = rng.standard_normal((2, *shape)).astype(dtype)
    tiny = np.sqrt(float(info.smallest_normal))
    small = [
        (rng.standard_normal(shape) * scale).astype(dtype) for scale in (tiny / 4, tiny, tiny * tiny / 8)
    ]
    inputs = zip((a, b, c), (*ties, nudges.astype(dtype)), (x, y, -(x * y)), small, strict=True)
    check({"mul_add": (lambda a, b, c: a.mul_add(b, c), references.fma)}, *map(np.concatenate, inputs))


@each_dtype()
def test_casts_to_every_type(backend, dtype):
    rng = np.random.default_rng(4)
    # Around each power of two: the limits of the integer types, and ties of each float type.
    powers = 7, 8, 15, 16, 24, 31, 32, 53, 60, 63, 64
    halfway = [2**k + (i << k >> bits) for k in powers for bits in (8, 11, 24, 53) for i in (0, 1, 3)]
    near = [x + step for x in halfway for step in (-1, 0, 1)]
    near = np.array([*near, *(-x for x in near), 127, 128, 255, 256, -129, 65504, 65519, 65520], object)
    with np.errstate(all="ignore"):
        edges = references.wrapped(near, dtype) if dtype in INTEGERS else near.astype(float).astype(dtype)
    ties = [1 + 2.0**-8 + 2.0**-40, 1 + 2.0**-11 + 2.0**-40, 2.0**-25 + 2.0**-70, 2.0**-134 + 2.0**-180, 0.99]
    values = np.concatenate([specials(dtype), edges, np.array(ties).astype(dtype), mixed(rng, dtype, (500,))])
    cases = {
        str(to): (lambda x, to=to: x.cast(to), lambda x, to=to: references.cast(x, to))
        for to in INTEGERS + FLOATS
    }
    check(cases, np.resize(values, (len(values) // 33 + 1, 33)))


@each_dtype(FLOATS)
def test_exp_is_accurate_and_has_the_same_bits_as_plain_python(backend, dtype):
    rng, info = np.random.default_rng(5), ml_dtypes.finfo(dtype)
    limit = 1.1 * np.log(2) * (info.nmant - info.minexp)
    x = np.concatenate([mixed(rng, dtype, (2, 1000)), rng.uniform(-limit, limit, (3, 1000)).astype(dtype)])
    x[0, : len(specials(dtype))] = specials(dtype)
    result = ws.jit(lambda v: v.exp())(x)
    assert_same_bits(result, np.stack([np.asarray(Simd[dtype, 1000].from_array(row).exp()) for row in x]))

    with np.errstate(all="ignore"):
        exact = references.on_floats(lambda v: float(Decimal(np.clip(v, -999, 999)).exp()))(x.astype(float))
        expected = references.cast(exact, dtype)
    bits, is_number = f"i{dtype.itemsize}", ~np.isnan(exact)
    assert np.isnan(result[~is_number]).all()
    assert np.abs(result.view(bits)[is_number] - expected.view(bits)[is_number]).max() <= 1
    assert_same_bits(result[exact == 1], expected[exact == 1])


@each_dtype()
def test_constants_keep_their_bits(backend, dtype):
    values = specials(dtype)
    V = Simd[dtype, len(values)]
    cases = {"table": (lambda x: V.from_array(values), lambda x: np.tile(values, (len(x), 1)))}
    for value in values:
        cases[f"{value!r}"] = (
            lambda x, value=value: V.splat(value),
            lambda x, value=value: np.full_like(x, value),
        )
    check(cases, np.zeros((2, len(values)), dtype), launcher=as_kernel)


@each_dtype()
def test_scalars_compute_as_lanes_do(backend, dtype):
    T = Simd[dtype, 1].splat(0).dtype

    @ws.jit
    def formula(a: T, b: T):
        return (a < b).select(a * b, 1 - a), a.simd_min(b), ~(a == b), ws.f64(a)

    a, b = (x.ravel()[:300] for x in combinations(np.random.default_rng(6), dtype, 2))
    with np.errstate(all="ignore"):
        selected = np.where(a < b, a * b, dtype.type(1) - a)
        expected = selected, references.minimum(a, b), a != b, references.cast(a, np.dtype(float))
    for result, wanted in zip(formula(a, b), expected, strict=True):
        assert_same_bits(result, wanted)


@pytest.mark.parametrize(
    ("dtype", "number", "expected"),
    [
        (np.float32, 0.1, np.float32(0.1)),
        (np.float32, 2**60 + 2**36 + 1, 2.0**60 + 2.0**37),  # rounding through a double gives 2**60
        (ml_dtypes.bfloat16, 1 + 2.0**-8 + 2.0**-40, 1 + 2.0**-7),
        (np.float16, True, 1),
        (np.int8, -128, -128),
        (np.uint64, 2**63 - 1, 2**63 - 1),
    ],
)
def test_python_numbers_adapt_alike_as_constants_and_as_arguments(backend, dtype, number, expected):
    results = ws.jit(lambda x, argument: (x + number, argument + x))(np.zeros(3, dtype), number)
    for result in results:
        assert_same_bits(result, np.full(3, expected, dtype))
