"""`==` gives the comparison or is refused. It is False for other objects only where that is the answer."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, raises_at
from warpsimd import Simd, f32, i32, u8
from warpsimd.experimental import mbarrier

V = Simd[u8, 4]

REFUSED = [
    ("1-D view of `x`, not a number", lambda x: x[0] == 0),
    ("not a number", lambda x: x[0] != 0),
    ("not a number", lambda x: 0 == x[0]),  # noqa: SIM300
    ("not a number", lambda x: np.uint8(0) == x[0]),
    ("not a number", lambda x: x[0] < 1),
    ("not a number", lambda x: x[0] == x[1]),
    ("not a number", lambda x: x[0] == [0, 0, 0, 0]),
    ("not a number", lambda x: x[0] == ws.warp_id()),
    ("not a number", lambda x: x[0] in (0, 1)),
    ("not a number.*a set or a dict", lambda x: x[0] in {0, 1}),
    ("not a number.*a set or a dict", lambda x: {0: 1}.get(x[0])),
    ("not a number.*is None", lambda x: 1 if x[0] else 0),
    ("not View", lambda x: ws.warp_id() == x[0]),
    ("not View", lambda x: V.load(x[0]) == x[1]),
    (r"write ord\(b','\)", lambda x: V.load(x[0]) == b","),
    (r"write ord\(b','\)", lambda x: b"," != V.load(x[0])),  # noqa: SIM300
    (r"write ord\(','\)", lambda x: V.load(x[0]) == ","),
    (r"write ord\(','\)", lambda x: x[0, 0] in (",", ";")),
    ("not bytes", lambda x: V.load(x[0]) == b"abcd"),
    ("not list.*from_array", lambda x: V.load(x[0]) == [0, 0, 0, 0]),
    ("not tuple", lambda x: (V.load(x[0]) > 0) != (True,) * 4),
    ("not range", lambda x: V.load(x[0]) == range(4)),
    ("not Fraction", lambda x: x[0, 0] == Fraction(0)),
    ("not Fraction", lambda x: Fraction(0) == x[0, 0]),
    ("not Decimal", lambda x: ws.warp_id() == Decimal(0)),
    ("a Fraction or a Decimal", lambda x: Decimal(0) == ws.warp_id()),
    ("not complex", lambda x: ws.warp_id() != 0j),
    ("not NoneType", lambda x: V.load(x[0]).simd_eq(None)),
    ("an mbarrier cannot be compared", lambda x: mbarrier(1) == 0),
    ("an mbarrier cannot be compared", lambda x: (row := mbarrier(1, 2))[0] != row[0]),
]


@pytest.mark.parametrize(("match", "body"), REFUSED)
def test_what_has_no_sure_answer_is_refused(backend, match, body):
    with raises_at(ws.CompileError, match, "lambda x"):
        ws.kernel(lambda x: (body(x), None)[1])[1, 1](np.zeros((2, 4), np.uint8))


def test_a_tensor_is_refused(backend, torch):
    zero = torch.tensor(0)
    for compare in (lambda v: v == zero, lambda v: zero != v):
        with raises_at(ws.CompileError, "not Tensor", "zero"):
            ws.jit(compare)(np.zeros(4, np.int64))


def test_a_vote_of_an_elementwise_function_compares_as_a_bool(backend):
    @ws.elementwise
    def halve(x):
        while (x > 1).any() == True:  # noqa: E712
            x = (x > 1).select(x / 2, x)
        return x

    assert halve(np.arange(4, dtype=np.float32)).tolist() == [0, 1, 1, 0.75]


def test_none_and_mode_strings_are_unequal(backend):
    @ws.kernel
    def ask(x, n, out):
        answers = []
        for thing in (x, x[0], V.load(x[0]), V.load(x[0]).cast(f32) > 0, x[0, 0], n):
            answers += [thing == None, thing != None, thing == "auto", thing != "auto"]  # noqa: E711
        answers += [x in (None, "auto"), x in (x, out), {x: False, out: True}[out], n == (3,), n == "3"]
        for place, answer in enumerate(answers):
            out[place] = answer

    ask[1](np.zeros((2, 4), np.uint8), 3, out := np.zeros(29, bool))
    assert out.tolist() == [False, True] * 12 + [False, True, True, False, False]


def test_a_value_is_not_among_none_and_mode_strings(backend):
    scale = ws.jit(lambda v, by: v if by in (None, "auto") else v * by)
    x = np.arange(4, dtype=np.float32)
    for by in (2.0, np.float32(2), np.full(4, 2, np.float32)):
        assert_same_bits(scale(x, by), x * 2)


def test_another_object_may_still_answer():
    assert i32(3) == pytest.approx(3)
