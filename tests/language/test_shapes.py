"""Values with two axes, against NumPy: making, indexing, reshaping, joining and broadcasting them."""

import copy
import operator
import pickle
from typing import Any, Literal, get_args

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, numbered, placed, raises_at
from warpsimd import Mask, Simd, f16, f32, i32, i64, u8, u16, u32

each_shape = pytest.mark.parametrize("shape", [(3, 5), (16, 8), (5, 44)], ids=str)


def results_of(function, x, like, *numbers):
    """Runs `function` on `x` as one value in a kernel. `like` has the shapes and types of its results."""

    @ws.kernel
    def run(source, numbers, *outputs):
        results = function(Simd[x.dtype, x.shape].load(source), *(numbers[i] for i in range(count)))
        for result, out, wanted in zip(results, outputs, like, strict=True):
            if np.ndim(wanted):
                assert result.shape == wanted.shape
                result.store(out)
            else:
                out[0] = result

    count, outputs = len(numbers), [placed(np.full_like(np.atleast_1d(y), 77)) for y in like]
    run[1](placed(x), np.array([*numbers, 0]), *outputs)
    return [out.reshape(np.shape(y)) for out, y in zip(outputs, like, strict=True)]


def agrees(function, x, *numbers, reference=None):
    """Checks a function that returns several results. Without a `reference`, NumPy runs the same code."""
    expected = (reference or function)(x, *numbers)
    actual = results_of(function, x, expected, *numbers)
    for position, pair in enumerate(zip(actual, expected, strict=True)):
        assert_same_bits(*pair, f"result {position}")


def test_the_spellings_of_a_type():
    tile = Simd[f32, (16, 64)]
    assert tile is Simd[f32, tuple[Literal[16], Literal[64]]] is Simd[np.float32, [16, 64]]
    assert tile not in (Simd[f32, 1024], Simd[f32, (64, 16)])
    assert Mask[(2, 3)] is Mask[2, 3] is Mask[tuple[Literal[2], Literal[3]]]
    assert Simd[f32, (8,)] is Simd[f32, 8]
    assert get_args(Simd[f32, tuple[Any, Any]])[0] is Simd
    assert (tile.__name__, tile.LEN) == ("Simd[f32, (16, 64)]", 1024)
    x = tile.default()
    assert (x.shape, x.ndim, len(x), x[0].shape, x[0].ndim) == ((16, 64), 2, 16, (64,), 1)


@each_shape
def test_making(backend, shape):
    table = numbered(*shape) * 3
    V, M = Simd[i32, shape], Mask[shape]
    captured = V(table)

    def ours(x):
        mixed = Simd[i32, (2, 3)]([[1, x[0, 0], 3], x[1, :3]])
        bits = Simd[f32, shape].from_bits(x.cast(f32).to_bits())
        return V.iota(), V.splat(x[1, 1]), M.default(), V(table.tolist()), x + captured, mixed, bits

    def numpys(x):
        mixed = np.array([[1, x[0, 0], 3], x[1, :3]], np.int32)
        return x - 1, np.full_like(x, x[1, 1]), x < 0, table, x + table, mixed, x.astype(np.float32)

    agrees(ours, numbered(*shape), reference=numpys)


@each_shape
def test_reshaping(backend, shape):
    def body(x):
        rows, columns = x.shape
        flat = x.reshape(-1)
        return flat, x.T, x.T.T, (x > 4).T, flat.T, x.reshape(columns, rows), flat.reshape((-1, rows)).T

    agrees(body, numbered(*shape))


@each_shape
def test_constant_indices(backend, shape):
    def body(x):
        lines = x[1], x[-1], x[:, 2], x[..., -2], x[2, 1::2], x[::-1, 0], (x > 7)[1]
        blocks = x[1:], x[:2, 3:99], x[::-2, 1::3], x[...], x[-2:, :: -(2**70)]
        new_axes = x[0][:, None], x[0][None], x[None, 1], x[:, None, 1], x[1, 2, None], x[None, 1, 2, None]
        return x[2, 3], x[-1][-1], *lines, *blocks, *new_axes, *[*x][:2], next(reversed(x))

    agrees(body, numbered(*shape))


@each_shape
def test_run_time_indices(backend, shape):
    def body(x, i, j):
        return x[i, j], x[i], x[:, j], x[i, ::-2], x[1:, j, None], x[1, j], x[i, -1], (x > 6)[i]

    for i, j in (2, 3), (-3, -1):
        agrees(body, numbered(*shape), i, j)


def test_replace(backend):
    def numpys(x, i, j):
        changed = x.copy()
        changed[i, j], changed[0, -1] = -5, -6
        return [changed]

    agrees(
        lambda x, i, j: [x.replace((i, j), -5).replace((0, -1), -6)], numbered(3, 5), -2, 3, reference=numpys
    )


@pytest.mark.parametrize(
    ("i", "j", "match"),
    [(3, 0, "no row 3"), (0, 5, "no column 5"), (1, -6, "no column -6"), (2**32, 0, "row")],
)
def test_an_index_out_of_range_is_a_fault(cpu_backend, i, j, match):
    x = numbered(3, 5)
    with raises_at(ws.KernelFault, match, "v[i, j]"):
        results_of(lambda v, i, j: [v[i, j]], x, [x[0, 0]], i, j)
    with raises_at(ws.KernelFault, match, "v[i]"):
        results_of(lambda v, i, j: [v[i], v[:, j]], x, [x[0], x[:, 0]], i, j)


@each_shape
def test_concat(backend, shape):
    def body(x, join):
        lines = join([x[0], x[:, 1], x[1, :1]]), join([x[0] > 2, x[1] > 8], -1), join([x[0]])
        return *lines, join([x, x[:1], -x]), join((x[:, 1:], x[:, :2]), axis=1)

    agrees(lambda x: body(x, ws.concat), numbered(*shape), reference=lambda x: body(x, np.concatenate))


@each_shape
def test_operators_broadcast(backend, shape):
    def body(x):
        row, column, one = x[1] - 9, x[:, 2][:, None], x[1:2, 1:2]
        sums = x + row, row - x, x * column, column - row, row[None] + column, row[None] + row
        ones = x + one, x + one[0], one - row, one + one[0]
        return *sums, *ones, *divmod(row, column), column % (one * 0 + 4), (row < column) & (x[0] > 1)

    agrees(body, numbered(*shape))


def test_methods_broadcast(backend):
    def ours(x):
        row, column = x[1], x[:, 2][:, None]
        floats = row.cast(f32), column.cast(f32)
        return (
            (row > 7).select(column, x[0, :1]),
            x.simd_clamp(x[0], x[2, 1:2]),
            row.abs_diff(column),
            column.saturating_add(row),
            floats[0].mul_add(floats[1], 1),
            floats[1].copysign(floats[0] - 8),
            ws.cdiv(row, column),
        )

    def numpys(x):
        row, column = x[1], x[:, 2][:, None]
        return (
            np.where(row > 7, column, x[0, :1]),
            np.clip(x, x[0], x[2, 1:2]),
            abs(row - column).astype(np.uint32),
            column + row,
            (row * column + 1).astype(np.float32),
            np.copysign(column, row - 8).astype(np.float32),
            -(-row // column),
        )

    agrees(ours, numbered(3, 5), reference=numpys)


def test_a_fault_in_a_broadcast_operand(cpu_backend):
    x = numbered(3, 5)
    with raises_at(ws.KernelFault, "but they are 4 and 3", "simd_clamp"):
        results_of(lambda v: [v.simd_clamp(v[0], v[:, 2:3])], x, [x])


@pytest.mark.parametrize("divide", [lambda a, b: a // b, lambda a, b: a % b, lambda a, b: a.simd_clamp(1, b)])
@pytest.mark.parametrize(("pick", "lane"), [(np.s_[:, :1], 5), (np.s_[1], 0), (np.s_[2], 3)])
def test_such_a_fault_names_a_lane_of_the_result(cpu_backend, divide, pick, lane):
    x = numbered(3, 5)
    x[1, 0] = x[2, 3] = 0
    with pytest.raises(ws.KernelFault) as caught:
        results_of(lambda v: [divide(v, v[pick])], x, [x])
    assert caught.value.lane == lane


def test_a_matrix_product_is_pointed_to_mma():
    with pytest.raises(TypeError, match=r"for matrices ws\.experimental\.mma"):
        Simd[f32, (4, 6)].iota() @ Simd[f32, (6, 4)].iota()


def test_a_row_that_is_taken_for_a_matrix_is_explained():
    for function in lambda m: m.reduce_sum(axis=1), lambda m: m[:, :2]:
        with ws.backend("emulator"), pytest.raises(ws.CompileError, match="only if it is annotated"):
            ws.jit(function)(numbered(3, 5))


def test_a_position_must_be_given_by_name():
    tile, x = Simd[i32, (2, 2)], numbered(3, 5)
    for access in tile.load, tile.iota().store:
        with pytest.raises(ws.CompileError, match=r"as in at=\(row, column\)"):
            access(x, (1, 1))
    with pytest.raises(ws.CompileError, match="makes it a column"):
        Simd[i32, (3, 5)].load(x, mask=Mask[3].splat(True))


def test_bitcast_changes_the_last_axis(backend):
    types = f32, u8, f16, i64
    x = numbered(3, 6) * 0x01020304
    agrees(lambda x: [x.bitcast(T) for T in types], x, reference=lambda x: [x.view(T) for T in types])


def test_sort_and_swizzle_dyn(backend):
    def ours(x):
        keys = x * 7 % 5
        return ws.sort(keys), *ws.sort(keys.cast(f32), x), x[0].swizzle_dyn(keys)

    def numpys(x):
        keys = x * 7 % 5
        order = np.argsort(keys, kind="stable")
        return np.sort(keys), np.sort(keys).astype(f32), np.take_along_axis(x, order, 1), x[0][keys]

    agrees(ours, numbered(3, 11), reference=numpys)


@each_shape
def test_votes_and_counts(backend, shape):
    options = [{"axis": 0}, {"axis": 1}, {"axis": -1, "keepdims": True}, {"keepdims": True}]

    def ours(x):
        mask = (x % 7 < 5) | (x < 7)
        whole = i32(mask.count()), i32(mask.any()), i32(mask.all()), i32(mask[0].count(axis=0))
        return *whole, *(f(**each) for each in options for f in (mask.count, (~mask).any, mask.all))

    def numpys(x):
        mask = (x % 7 < 5) | (x < 7)
        whole = map(np.int32, (mask.sum(), mask.any(), mask.all(), mask[0].sum()))
        functions = lambda **each: mask.sum(**each, dtype=np.int32), (~mask).any, mask.all
        return *whole, *(f(**each) for each in options for f in functions)

    agrees(ours, numbered(*shape), reference=numpys)


def test_matrices_pass_through_branches_and_loops(backend):
    def body(x, count, flag):
        total = x * 0
        for i in range(count):
            total = total + x[i]
            if i == flag:
                total = total * x[:, :1]
        return total, x.T if flag > 0 else -x.T

    for flag in 1, -1:
        agrees(body, numbered(3, 5), 3, flag)


def test_paths_must_agree_on_the_shape():
    def body(x, flag):
        y = x.reshape(5, 3) if flag > 0 else x
        return [y]

    x = numbered(3, 5)
    with ws.backend("emulator"), pytest.raises(ws.CompileError, match=r"\(5, 3\)\] on one path.*\(3, 5\)"):
        results_of(body, x, [x], 1)


SHAPE = tuple[Literal[3], Literal[5]]
TABLE = Simd[i32, (3, 5)].iota()


def test_a_captured_matrix_is_guarded(backend, monkeypatch):
    @ws.kernel
    def corner(out):
        (Simd[i32, SHAPE].splat(1) + TABLE)[:1, :3].store(out)

    out = np.zeros((1, 3), np.int32)
    corner[1](out)
    assert out.tolist() == [[1, 2, 3]]
    monkeypatch.setitem(globals(), "TABLE", TABLE[::-1])
    corner[1](out)
    assert out.tolist() == [[11, 12, 13]]


def test_a_constant_argument_is_keyed_by_its_shape(backend):
    @ws.kernel
    def last_of_first_row(out, table: ws.Const):
        out[0] = table[0, -1]

    out = np.zeros(1, np.int32)
    for shape in (3, 5), (5, 3):
        last_of_first_row[1](out, Simd[i32, shape].iota())
        assert out[0] == shape[1] - 1


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_copies_keep_the_shape(protocol):
    x = Simd[u16, (2, 3)].iota()
    for value in x, x > 2, x[:1], x[:, :1]:
        for other in pickle.loads(pickle.dumps(value, protocol)), copy.deepcopy(value):
            assert type(other) is type(value)
            assert_same_bits(other.to_array(), value)
        assert np.asarray(value).shape == value.shape


SMALL = "Simd[i32, (2, 3)]([\n    [1, 2, 3],\n    [4, 5, 6],\n])\n"
LARGE = """Simd[i32, (50, 3)]([
    [1, 2, 3],
    [4, 5, 6],
    [7, 8, 9],
    ...,
    [142, 143, 144],
    [145, 146, 147],
    [148, 149, 150],
])
Simd[i32, (2, 75)]([
    [1, 2, 3, ..., 73, 74, 75],
    [76, 77, 78, ..., 148, 149, 150],
])
"""


def test_printing(cpu_backend, capsys):
    @ws.kernel
    def printer(x):
        tall = Simd[i32, (50, 3)].load(x)
        print(tall[:2], tall, tall.reshape(2, -1), sep="\n")

    printer[1](numbered(50, 3))
    assert capsys.readouterr().out == SMALL + LARGE


def test_show(capsys):
    x = Simd[u32, (2, 10)].iota()
    ws.show(x[:, 7:])
    ws.show(x % 3 == 0)
    assert capsys.readouterr().out.splitlines() == [
        "Simd[u32, (2, 3)]",
        "   0 |  7  8  9",
        "   1 | 17 18 19",
        "Mask[(2, 10)], 7 true",
        "   0 | 1..1..1. .1",
        "   1 | ..1..1.. 1.",
    ]


def refused(match, mistake):
    """Runs `mistake` on a 3x5 matrix. The message is searched without the line that it quotes."""
    x = numbered(3, 5)
    with pytest.raises(ws.CompileError) as caught:
        results_of(mistake, x, [x])
    assert str(caught.value).startswith(f"{__file__}:{mistake.__code__.co_firstlineno}:")
    assert match in str(caught.value).splitlines()[0]


MISTAKES = {
    "one or two axes, not 3": lambda x: Simd[f32, (2, 3, 4)],
    "two axes, not 3": lambda x: x[None],
    "axes, not 3": lambda x: x.reshape(1, 3, 5),
    "as in Simd[f32, (16, 64)]": lambda x: Simd[f32, 2, 3],
    "at most 8192 elements, but (128, 65)": lambda x: Mask[128, 65],
    "broadcast to (3, 4096)": lambda x: x[:, :1] + Simd[i32, 4096].iota(),
    "do not make the shape (2, -1)": lambda x: x.reshape(2, -1),
    "do not make the shape (-1, -1)": lambda x: x.reshape(-1, -1),
    "do not make the shape (-3, -5)": lambda x: x.reshape(-3, -5),
    "a size must be a constant": lambda x: x.reshape(x[0, 2], -1),
    "too many indices": lambda x: x[0, 0, 0],
    "which has one axis": lambda x: x[0][0, 0],
    "has no row 3": lambda x: x[3],
    "has no column -6": lambda x: x[:, -6],
    "not 0": lambda x: x[:, 5:],
    "a bound must be a constant": lambda x: x[: x[0, 0]],
    "an integer scalar, not Simd": lambda x: x[x[0]],
    "not list: pick elements": lambda x: x[:, [0, 1]],
    "apply a mask with select()": lambda x: x[x > 0],
    "give a scalar, or let an operator broadcast": lambda x: type(x).splat(x[0]),
    "leave it out to combine all": lambda x: x.reduce_sum(axis=(0, 1)),
    "a pair (row, column)": lambda x: x.replace(1, 0),
    "Simd[i32, (3, 5)] and Simd[i32, (5, 3)] do not broadcast": lambda x: x + x.T,
    "v[:, None] makes it a column": lambda x: x - x[:, 0],
    "Mask[3] and Simd[i32, (3, 5)]": lambda x: (x[:, 0] > 0).select(x, 0),
    "different widths": lambda x: x[0] + x[0, :1],
    "different types": lambda x: x.simd_clamp(x[0].cast(f32), 9),
    "3 rows of 5 values, not 15 rows": lambda x: type(x)(range(15)),
    "not a row of 4": lambda x: type(x)([range(4)] * 3),
    "pass a list of rows": lambda x: type(x)([1, 2, 3]),
    "not an array of shape (5, 3)": lambda x: type(x)(np.ones((5, 3), np.int32)),
    "from_bits takes Simd[u32, (3, 5)]": lambda x: type(x).from_bits(x.T.to_bits()),
    "each row of Simd[i32, (2, 5)]": lambda x: x[:2].bitcast(i64),
    "a sequence of vectors": lambda x: ws.concat(x),
    "or masks, as in": lambda x: ws.concat([]),
    "has no axis 2": lambda x: ws.concat([x, x], 2),
    "cannot be joined along axis 0": lambda x: ws.concat([x, x.T]),
    "the same number of axes": lambda x: ws.concat([x, x[0]]),
    "convert one with .cast(T)": lambda x: ws.concat([x, x > 0]),
    "concat takes vectors of up to 8192": lambda x: ws.concat([x] * 600),
    "the same shape": lambda x: ws.sort(x, x.T),
    "have different widths": lambda x: x[0].interleave(x[0, 1:]),
    "make a Mask[15]": lambda x: Mask[3, 5].first_n(2),
    "from_bitmask() makes a 1-D mask": lambda x: Mask[3, 5].from_bitmask(2),
}


@pytest.mark.parametrize("match", MISTAKES)
def test_mistakes_name_their_line(backend, match):
    refused(match, MISTAKES[match])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.swizzle([0]),
        lambda x: x.swizzle_dyn(x),
        lambda x: ws.concat_swizzle(x, x, [0]),
        lambda x: x.reverse(),
        lambda x: x.rotate_elements_left(1),
        lambda x: x.rotate_elements_right(1),
        lambda x: x.shift_elements_left(1, 0),
        lambda x: x.shift_elements_right(1, 0),
        lambda x: x.resize(4, 0),
        lambda x: x.extract(0, 2),
        lambda x: x.interleave(x),
        lambda x: x[0].deinterleave(x[:1]),
        lambda x: x.shuffle_xor(1),
        lambda x: x.compress(x > 0),
        lambda x: x.expand(x > 0),
        lambda x: x[0].compress(x[0] > 0, x),
        lambda x: x.match_any(),
        lambda x: ws.sort(x, group=5),
        lambda x: (x > 0).to_bitmask(),
        lambda x: (x > 0).test(0),
        lambda x: (x > 0).first_set(),
        lambda x: (x > 0).last_set(),
    ],
)
def test_ops_on_the_order_of_lanes_take_one_axis(backend, mistake):
    refused("reshape(-1) first", mistake)


@pytest.mark.parametrize(
    "look", [operator.attrgetter("shape"), lambda x: x[:, None], lambda x: x.reshape(-1)]
)
def test_an_elementwise_function_has_no_shape(backend, look):
    with pytest.raises(ws.CompileError, match="sees each element alone"):
        ws.elementwise(lambda x: look(x))(numbered(8))
