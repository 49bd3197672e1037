"""The verifier, the builder's simplifications, and the emulator, on IR that is built by hand."""

import random
from dataclasses import replace

import numpy as np
import pytest

from warpsimd.codegen.cuda.spelling import is_one_call
from warpsimd.emulator.batches import Emulator
from warpsimd.errors import KernelFault, Where
from warpsimd.ir.builder import Builder
from warpsimd.ir.dtypes import BOOL, F32, I8, I32, I64, U8, U64, limits
from warpsimd.ir.function import Body, Function, Op
from warpsimd.ir.nodes import Bounds, Constant, Grid, Type, Value
from warpsimd.ir.ops import compute
from warpsimd.ir.semantics.memory import Memory
from warpsimd.ir.verify import InvalidIR, verify

WHERE = Where("example.py", 1)


def test_only_one_whole_call_goes_without_parentheses():
    calls = ["f()", "f({0}, {1}, 32)", "u8(f({0}) - 24)", "f<i8>({0})", "f(g({0}), g({1}))"]
    others = ["{0}", "{0} * f({1})", "f({0}) + f({1})", "-f({0})", "f({0} * 2)", "f(-{0})", "f({0}, 2 * {1})"]
    assert list(filter(is_one_call, calls + others)) == calls


def test_an_op_that_lowering_should_replace_cannot_be_left():
    x, total = Value(Type(F32, 32)), Value(Type(F32))
    reduce = Op("reduce", (x, Constant.scalar(0, F32)), {"fold": "add"}, (total,), WHERE)
    function = Function("f", WHERE, (x,), Body([reduce]))
    with pytest.raises(InvalidIR, match="reduce is left"):
        verify(function, lowered=True)


def test_the_verifier_refuses_broken_ir():
    x, wide, y = Value(Type(F32, 32)), Value(Type(F32, 33)), Value(Type(F32, 32))
    flag, good = Value(Type(BOOL)), Op("add", (x, x), {}, (y,), WHERE)

    def check(*ops, lowered=False):
        verify(Function("f", WHERE, (x, wide, flag), Body(list(ops))), lowered=lowered)

    def branch(*bodies, results=()):
        return Op("if", (flag,), {}, results, WHERE, bodies)

    check(good, lowered=True)
    for message, ops in [
        ("not defined", [replace(good, operands=(x, y))]),
        ("not defined", [branch(Body([good]), Body()), Op("sqrt", (y,), {}, (Value(y.type),), WHERE)]),
        ("yields a value", [branch(Body([], (y,)), Body([], (x,)), results=(y,))]),
        ("do not agree on their types", [branch(Body([], (x,)), Body([], (wide,)), results=(y,))]),
        ("defines a value again", [good, good]),
        ("breaks its type rule", [replace(good, operands=(x, wide))]),
        ("1 operands do not fit the names", [replace(good, operands=(x,))]),
        ("2 operands do not fit the names", [replace(branch(Body(), Body()), operands=(flag, flag))]),
        ("there is no op if of this form", [branch(Body())]),
        ("wrong type", [replace(good, name="lt")]),
        ("there is no op", [replace(good, name="frobnicate")]),
    ]:
        with pytest.raises(InvalidIR, match=message):
            check(*ops)
    with pytest.raises(InvalidIR, match="one element per lane"):
        check(Op("sqrt", (wide,), {}, (Value(wide.type),), WHERE), lowered=True)


def test_warps_of_one_batch_take_their_own_side_of_a_branch():
    grid, out, builder = Grid.unknown(1, None), Value(Type(I64, is_buffer=True)), Builder(WHERE)
    warp, number, always = grid.block_id[0], Constant.scalar, Constant.scalar(True, BOOL)

    def even():
        builder.emit_all("fault", builder.emit("le", number(5), warp), warp, message="warp {}")
        builder.emit_all("scatter", always, out, builder.emit("add", warp, number(8)), number(1))
        return [number(-1)]

    is_even = builder.emit("eq", builder.emit("and", warp, number(1)), number(0))
    builder.emit_all("scatter", always, out, warp, *builder.branch(is_even, even, lambda: [warp]))
    emulator = Emulator(verify(Function("f", WHERE, (out,), builder.finish(), grid)))
    memory = Memory(np.zeros(16, np.int64), 0)
    emulator.run((6,), [memory])
    assert memory.elements.tolist() == [-1, 1, -1, 3, -1, 5, 0, 0, 1, 0, 1, 0, 1, 0, 0, 0]
    with pytest.raises(KernelFault, match=r"example\.py:1: warp 6"):
        emulator.run((8,), [memory])


BINARY = "add sub mul mul_hi div_trunc rem_trunc min max and or xor shl shr eq ne lt le".split()  # noqa: SIM905


@pytest.mark.parametrize("seed", range(20))
@np.errstate(all="ignore")
def test_simplifying_keeps_values_and_bounds_hold(seed):
    """Bounds remove safety checks, so a wrong one would let a kernel leave its array."""
    rng, builder, types = random.Random(seed), Builder(WHERE), [I8, U8, I32, I64, U64]
    data = {}  # what each value should be, computed with no simplification

    def leaf(dtype):
        least, greatest = limits(dtype)
        points = [x for x in (least, -9, -1, 0, 1, 2, 7, 8, 32, 100, greatest) if least <= x <= greatest]
        (low, high), multiple = sorted(rng.choices(points, k=2)), rng.choice([1, 1, 4])
        samples = [
            low,
            high,
            *(rng.choice([rng.randint(low, high), max(low, min(high, 0))]) for _ in range(62)),
        ]
        column = np.array(rng.sample([x // multiple * multiple for x in samples], 64), dtype)[:, None]
        bounds = Bounds(int(column.min()), int(column.max()), multiple)
        value = (
            Constant.scalar(bounds.low, dtype)
            if bounds.low == bounds.high
            else Value(Type(dtype), "", bounds)
        )
        data[value] = column
        return value

    def pick(dtype):
        known = [value for value in data if value.type.dtype == dtype]
        return rng.choice(known[-8:]) if known and (dtype == BOOL or rng.random() < 0.6) else leaf(dtype)

    for _ in range(400):
        dtype, attrs = rng.choice(types), {}
        name = rng.choice([*BINARY, "select", "cast", "not", "logic"])
        if name == "cast":
            operands, attrs = [pick(rng.choice([*types, BOOL]))], {"dtype": dtype}
        elif name == "logic":
            name, operands = rng.choice(["and", "or", "xor"]), [pick(BOOL), pick(BOOL)]
        else:
            operands = [
                pick(x) for x in {"select": [BOOL, dtype, dtype], "not": [BOOL]}.get(name, [dtype] * 2)
            ]
        (expected,) = compute(name, [data[x] for x in operands], attrs)
        result = builder.emit(name, *operands, **attrs)
        assert (
            expected == (result.data if isinstance(result, Constant) else data.get(result, expected))
        ).all()
        low, high, multiple = result.bounds
        assert all(low <= x <= high and x % multiple == 0 for x in expected.ravel().tolist()), name
        data[result] = expected


@pytest.mark.parametrize(("low", "high", "is_dropped"), [(0, 767, True), (0, 768, False), (-768, 5, False)])
def test_a_remainder_is_dropped_where_the_dividend_is_below_the_divisor(low, high, is_dropped):
    index = Value(Type(I32), "", Bounds(low, high))
    remainder = Builder(WHERE).emit("rem_trunc", index, Constant.scalar(768, I32))
    assert (remainder is index) == is_dropped
