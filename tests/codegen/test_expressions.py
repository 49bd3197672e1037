"""Random nested expressions. The CUDA printer inlines them, which exposes C's promotions and precedence."""

import operator as op
import random

import numpy as np
import pytest

import warpsimd as ws
from tests.support import FLOATS, INTEGERS, assert_same_bits, check, mixed, random_bits, references, specials

TYPES = INTEGERS + FLOATS


def expression(rng, dtype, depth):
    """Returns a random function of one vector of each type, and its reference on NumPy arrays."""
    if depth == 0:
        return (lambda xs: xs[TYPES.index(dtype)],) * 2

    def operand(dtype=dtype):
        return expression(rng, dtype, rng.choice([0, depth - 1, depth - 1]))

    def node(ours, reference, *operands):
        return tuple(
            lambda xs, f=f, side=side: f(*(pair[side](xs) for pair in operands))
            for side, f in enumerate([ours, reference])
        )

    def constant():
        number = rng.choice([1, 3, 15, 127] + ([] if dtype.kind == "u" else [-1, -128]))
        return lambda xs: number, lambda xs: np.full(xs[0].shape, number, dtype)

    kind, other, last_bit = rng.random(), rng.choice(TYPES), 8 * dtype.itemsize - 1
    if kind < 0.15:
        return node(lambda x: x.cast(dtype), lambda x: references.cast(x, dtype), operand(other))
    if kind < 0.35:
        compare = rng.choice([op.lt, op.ge, op.eq, lambda a, b: ~(a > b) ^ (a != b)])
        condition = node(compare, compare, operand(other), operand(other))
        if kind < 0.25:
            return node(lambda m: m.cast(dtype), lambda m: m.astype(dtype), condition)
        return node(lambda m, a, b: m.select(a, b), np.where, condition, operand(), constant())
    if kind < 0.45:
        return node(
            lambda a, b: a.simd_min(b), references.minimum, operand(), rng.choice([operand, constant])()
        )
    if kind < 0.5 and dtype in INTEGERS:
        return node(op.invert, op.invert, operand())
    choices = [(f, f) for f in (op.add, op.sub, op.mul)]
    if dtype in INTEGERS:
        choices += [
            (f, f) for f in (op.and_, op.or_, op.xor, lambda a, b: a // (b | 1), lambda a, b: a % (b | 1))
        ]
        choices += [(f, lambda a, b, f=f: f(a, b & last_bit)) for f in (op.lshift, op.rshift)]
    operands = rng.choice([(operand, operand), (constant, operand), (operand, constant)])
    return node(*rng.choice(choices), *(make() for make in operands))


@pytest.mark.parametrize("seed", range(24))
def test_random_expressions(backend, seed):
    rng = random.Random(seed)
    inputs = [mixed(np.random.default_rng(seed), dtype, (4, 31)) for dtype in TYPES]
    cases = {}
    for dtype in TYPES:
        for copy in range(2):
            ours, reference = expression(rng, dtype, 4)
            cases[f"{dtype} {copy}"] = lambda *xs, f=ours: f(xs), lambda *xs, f=reference: f(xs)
    check(cases, *inputs)


def test_a_narrow_operation_stays_narrow_inside_another(backend):
    def formula(x, y):
        return ((127 & x) >> (15 & y)) + ((15 & y) + 250) + (y > 3).cast(ws.u8) * 2

    assert ws.elementwise(formula)(np.uint8([100]), np.uint8([9])).tolist() == [50 + 3 + 2]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint32, np.int32])
def test_bit_fields_become_floats(backend, dtype):
    x = random_bits(np.random.default_rng(0), np.dtype(dtype), (3, 50))
    cases = [(first, mask) for first in (0, 3, 4, 15, 16, 27, 28, 31) for mask in (1, 10, 15, 127)]
    cases = [(first % (8 * x.itemsize), mask, zero) for first, mask in cases for zero in (0, 8, 0.5, 255)]
    results = ws.jit(lambda x: tuple((x >> k & mask).cast(ws.f32) - zero for k, mask, zero in cases))(x)
    for result, (first, mask, zero) in zip(results, cases, strict=True):
        assert_same_bits(result, (x >> first & mask).astype(np.float32) - zero, f"{first}, {mask}, {zero}")


def test_division_by_a_shared_divisor_is_exact_on_ties_and_next_to_them(backend):
    rng = np.random.default_rng(0)
    odd = rng.integers(2**23, 2**24, 200) | 1
    # Each of these quotients is as near to a tie as one can be without being on it.
    near = [[(side * pow(b, -1, 2**25) % 2**25 * b - side) >> 25 for side in (1, -1)] for b in odd.tolist()]
    small = rng.integers(1, 4096, 200)
    ties = small[:, None] * (2 * rng.integers(0, 2048, (200, 256)) + 1) * 2.0**-140  # Only subnormals tie.
    edges = specials(np.dtype(np.float32))
    each_edge = np.resize(edges, (1, 256)).repeat(len(edges), 0)
    a = np.vstack([np.tile(near, 128), ties, each_edge], dtype=np.float32, casting="unsafe")
    b = np.concatenate([odd, small * 1024, edges], dtype=np.float32, casting="unsafe")

    @ws.jit
    def divide(a, b: ws.f32):
        return a / b

    with np.errstate(all="ignore"):
        assert_same_bits(divide(a, b), a / b[:, None])
