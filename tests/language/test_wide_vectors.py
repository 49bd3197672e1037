"""What the language can do with a vector that is too wide for one warp, and what it refuses."""

import pickle

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, numbered
from warpsimd import Mask, Simd, f32, i32, i64, u8

WIDEST = 2**20
Wide = Simd[i32, WIDEST]
CAPTURED = Wide.iota()


def test_what_works(backend):
    width = 9001

    @ws.jit
    def row(x, i):
        mask = x % 1000 == 0
        found = mask.count() + mask.first_set() + mask.last_set() + mask.any() + mask.all()
        head = Mask[x.shape].first_n(i).select(type(x).iota(), type(x).splat(-1))
        return head + x.replace(i, 0).reshape(-1).T, x.cast(f32).bitcast(i32), x[i], i64(found)

    x = numbered(width)
    mixed, bits, lane, found = row(x, 8500)
    lanes = np.arange(width, dtype=np.int32)
    assert_same_bits(mixed, np.where(lanes < 8500, lanes, -1) + x * (lanes != 8500))
    assert_same_bits(bits, x.astype(np.float32).view(np.int32))
    assert (lane, found) == (8501, 9 + 999 + 8999 + 1)


@pytest.mark.parametrize("backend_name", ["python", "emulator"])
def test_printing_shows_the_ends(backend_name, capsys):
    with ws.backend(backend_name):
        ws.jit(lambda x: print(x) or 0)(numbered(9001))
    assert capsys.readouterr().out == "Simd[i32, 9001]([1, 2, 3, ..., 8999, 9000, 9001])\n"


def test_outside_a_call():
    x = Wide.load(np.arange(WIDEST, dtype=np.int32), -1, at=-1)
    assert_same_bits(pickle.loads(pickle.dumps(x)), CAPTURED - 1)
    assert next(reversed(x)) == WIDEST - 2
    with pytest.raises(ws.CompileError, match=f"not {WIDEST + 1}.*up to {WIDEST}"):
        Mask[WIDEST + 1]


def first_line(caught, mistake):
    message = str(caught.value).splitlines()[0]
    assert message.startswith(f"{__file__}:{mistake.__code__.co_firstlineno}:")
    return message


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x[:8],
        lambda x: x[:, None],
        lambda x: x.swizzle(range(WIDEST)),
        lambda x: x.swizzle_dyn(Simd[i32, 4].iota()),
        lambda x: Simd[i32, 4].iota().resize(WIDEST, 0),
        lambda x: ws.concat_swizzle(x, x, [0]),
        lambda x: ws.concat([x, x]),
        lambda x: x.reverse(),
        lambda x: x.rotate_elements_left(1),
        lambda x: x.shift_elements_right(1, 0),
        lambda x: x.extract(0, 8),
        lambda x: x.interleave(x),
        lambda x: x.shuffle_xor(1),
        lambda x: x.compress(x > 0),
        lambda x: x.expand(x > 0),
        lambda x: x.match_any(),
        lambda x: x.bitcast(u8),
        lambda x: x.bitcast(i64),
        lambda x: ws.sort(x),
        lambda x: Wide(range(WIDEST)),
        lambda x: sum(x),
        lambda x: sum(reversed(x)),
    ],
)
def test_other_ops_across_lanes_are_refused(backend, mistake):
    with pytest.raises(ws.CompileError) as caught:
        ws.jit(mistake)(np.zeros(WIDEST, np.int32))
    assert "takes vectors of up to 8192 elements" in first_line(caught, mistake)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: Wide.load(x),
        lambda x: Wide.splat(0),
        lambda x: Wide.iota(),
        lambda x: Mask[8193].first_n(3),
        lambda x: CAPTURED.store(x),
    ],
)
def test_a_kernel_has_no_wide_vectors(backend, mistake):
    with pytest.raises(ws.CompileError) as caught:
        ws.kernel(mistake)[1](numbered(8))
    assert "use ws.jit" in first_line(caught, mistake)


def test_a_wide_table_cannot_be_captured():
    with ws.backend("emulator"), pytest.raises(ws.CompileError, match="pass a wider row as an argument"):
        ws.jit(lambda x: x + CAPTURED)(np.zeros(WIDEST, np.int32))
