"""`ws.View` parameters of `jit` and `elementwise` functions, and vectors as the indices of a view."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import INTEGERS, assert_same_bits, each_dtype, numbered, placed, raises_at
from warpsimd import CompileError, KernelFault, Simd, i32
from warpsimd.kernels import Tensor


@ws.elementwise
def lookup(i, table: ws.View):
    return table[i]


@ws.jit
def lookup_in_rows(i, table: ws.View):
    return table[i]


@ws.kernel
def lookup_in_kernel(i, table, out):
    start = ws.warp_id() * 64
    lookup(Simd[i.dtype, 64].load(i[start:]), table).store(out[start:])


def indices(size, shape, dtype=np.int32):
    return placed(np.random.default_rng(size).integers(-size, size, shape).astype(dtype))


@each_dtype(INTEGERS)
def test_indices_of_any_type(backend, dtype):
    table, i = np.linspace(1, 2, 100, dtype=np.float32), indices(100, (7, 45))
    i = (i % 100 if dtype.kind == "u" else i).astype(dtype)
    assert_same_bits(lookup(i, table), table[i])


@each_dtype([bool, np.int8, np.float16, np.float64])
def test_tables_of_any_type_and_stride(backend, dtype):
    table, i = (numbered(300, 2) % 5).astype(dtype)[::-3, 1], indices(100, 333)
    assert_same_bits(lookup(i, table), table[i])
    lookup_in_kernel[6](i, table, out := np.empty(333, dtype))
    assert_same_bits(out, table[i])


def test_several_axes_with_scalars_among_the_indices(backend):
    @ws.elementwise
    def pick(i, table: ws.View, j, k, scale: ws.View, absent: ws.View | None = None):
        return table[i, k, j] * scale[()] + table[1:, -1].T[j, 0] + table.shape[0] + (absent is None)

    table, i, j = numbered(9, 4, 5).transpose(2, 1, 0), indices(5, (40, 1)), indices(9, 37)
    expected = table[i, -3, j] * 3 + table[1, -1, j] + 6
    assert_same_bits(pick(i, table, j, -3, np.array(3, np.int32)), expected)


def test_a_broadcast_table_with_tiles(backend):
    table, i, j = np.broadcast_to(numbered(9), (4, 9)), indices(4, (40, 70)), indices(9, (70, 40)).T
    assert_same_bits(ws.elementwise(_two_indices)(i, j, table), table[i, j])


def _two_indices(i, j, table: "ws.View"):
    return table[i, j]


def test_indices_with_two_axes_broadcast(backend):
    @ws.jit
    def crossed(rows, columns, table: ws.View):
        return table[rows[:, None], columns]

    table, rows, columns = numbered(11, 13), indices(11, (3, 5)), indices(13, (3, 12))
    assert_same_bits(crossed(rows, columns, table), table[rows[:, :, None], columns[:, None]])


@pytest.mark.parametrize("width", [1, 5, 100, 3001, 20_001])
def test_rows_of_any_width(backend, width):
    @ws.jit
    def centred(i, table: ws.View):
        x = table[i]
        return x - x.reduce_max() + x[-1]

    table, i = numbered(77) ** 2, indices(77, (3, width))
    assert_same_bits(centred(i, table), table[i] - table[i].max(1, keepdims=True) + table[i][:, -1:])


@pytest.mark.parametrize("width", [3, 24, 3001, 20_001])
def test_a_row_loads_a_row_of_a_table(backend, width):
    @ws.jit
    def embed(token: int, table: ws.View):
        V = Simd[i32, width]
        row = V.load(table[token]) if token != 2 else V.load(table[0], fill=7, at=-1)
        return row + row.reduce_min() + table[token, 0]

    table, tokens = numbered(5, width), np.array([4, -5, 2, 1, 1])
    rows = np.where(tokens[:, None] != 2, table[tokens], np.r_[np.int32(7), table[0, :-1]])
    assert_same_bits(embed(tokens, table), rows + rows.min(1, keepdims=True) + table[tokens, :1])


@pytest.mark.parametrize("width", [77, 9001])
def test_padding_lanes_read_nothing(backend, width):
    """They hold 0, from which these indices would be far out of range, and misaligned."""

    def far(i, table: ws.View):
        pair = type(i).gather(table, i - 10**6 - 1, run=2, unchecked=True)
        return table[i - 10**6] + pair[0] + pair[1]

    table, i = numbered(52), indices(25, width) // 2 * 2 + 10**6 + 27
    expected = 2 * table[i - 10**6] + table[i - 10**6 - 1]
    for decorate in ws.elementwise, ws.jit:
        assert_same_bits(decorate(far)(i, table), expected)


def test_a_loop_over_a_table(backend):
    @ws.elementwise
    def horner(x, terms: ws.View):
        total = x * 0
        for k in range(terms.shape[0]):
            total = total * x + terms[k]
        return total

    x, terms = indices(4, 300), numbered(5)
    assert_same_bits(horner(x, terms), np.polyval(terms, x).astype(np.int32))


@pytest.mark.parametrize("bad", [10, -11, 2**40, -(2**63)])
def test_an_index_out_of_range_is_a_fault(backend, bad):
    i = indices(10, (3, 100), np.int64)
    i[2, 41] = bad
    message = rf"(?s)index {bad} is out of bounds for axis 0 of `table`, which has size 10.*\[2, 41\]"
    with raises_at(KernelFault, message, "table[i]"):
        ws.elementwise(lookup._function, checked=True)(i, numbered(10))


def test_a_wide_row_names_its_fault(backend):
    i = np.zeros((2, 9000), np.uint64)
    i[1, 8999] = 2**64 - 1
    with raises_at(KernelFault, r"row \[1\] of \(2,\), lane 8999", "table[i]"):
        ws.jit(lookup_in_rows._function, checked=True)(i, numbered(10))


def test_an_empty_table(backend):
    assert lookup(np.zeros(0, int), np.zeros(0)).shape == (0,)
    with pytest.raises(KernelFault, match="which has size 0"):
        ws.elementwise(lookup._function, checked=True)(np.zeros(3, int), np.zeros(0))


@pytest.mark.real_gpu
def test_the_gpu_contains_a_bad_index(cupy):
    i = cupy.asarray([3, 10, -11, 2**40, -(2**63), -1])
    assert lookup(i, cupy.asarray(numbered(30))[10:20]).tolist() == [14, 0, 0, 0, 0, 20]


@pytest.mark.parametrize("function", [lookup, lookup_in_rows])
def test_out_may_be_the_table(backend, function):
    table, i = numbered(3000), np.arange(3000, dtype=np.int32)[::-1].reshape(-1, 30)
    function(i, table, out=table.reshape(-1, 30))
    assert_same_bits(table, numbered(3000)[::-1])
    table -= 1
    function(table.reshape(-1, 30), table, out=table.reshape(-1, 30))
    assert_same_bits(table, numbered(3000) - 1)


def test_tables_of_other_kinds(backend, torch):
    i = indices(4, 9)
    assert lookup(torch.from_numpy(i), torch.arange(4)).tolist() == (i % 4).tolist()
    assert_same_bits(lookup(i, Tensor(numbered(4))).array, i % 4 + 1)
    assert_same_bits(lookup(i, Simd[i32, 4].iota()), i % 4)
    assert_same_bits(lookup(-1, numbered(4)), np.int32(4))


def test_assignment_scatters(backend):
    @ws.kernel(checked=True)
    def assign(i, out):
        lanes = Simd[i32, 70].load(i)
        out[0, lanes] = lanes.iota()
        out[-2, lanes] += 5
        out[lanes * 0 + 2, 3] = 9

    i, out, expected = indices(50, 70), numbered(3, 50), numbered(3, 50)
    assign[1](i, out)
    expected[0, i], expected[2, 3] = np.arange(70), 9
    expected[1, i] += 5
    assert_same_bits(out, expected)
    with raises_at(KernelFault, "out of bounds for axis 1 of `out`", "out[0, lanes] ="):
        assign[1](i + 50, out)


def _assigns(i, table: ws.View):
    table[i] = i


def _adds(i, table: ws.View):
    return ws.atomic_add(table[1:], i, 1)


def _loads(i, table: ws.View):
    return type(i).load(table)


def _takes_rows(i, table: ws.View):
    return table[None][:, i]


def _masks(i, table: ws.View):
    return table[i > 0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (_assigns, "`table` is read-only"),
        (_adds, "`table` is read-only"),
        (_loads, "sees each element alone"),
        (_takes_rows, "give each of the 2 axes of `table` an integer or a vector"),
        (_masks, "indices are integers, not Mask"),
    ],
)
def test_refusals(cpu_backend, function, message):
    with raises_at(CompileError, message, "table"):
        ws.elementwise(function)(indices(3, 5), numbered(9))


def test_a_view_takes_no_number():
    with pytest.raises(TypeError, match=r"`table` is a ws\.View, so it takes an array"):
        lookup(indices(3, 5), 2.0)


@pytest.mark.gpu
def test_new_lengths_of_a_table_are_replayed(cupy, full_calls):
    @ws.elementwise
    def numbered_lookup(i, table: ws.View):
        return lookup(i, table) + ws.element_id().cast(i32)

    for n in 68, 76, 92:
        table, i = numbered(n + 4), indices(n, (n, 12))
        result = numbered_lookup(cupy.asarray(i), cupy.asarray(table))
        assert_same_bits(result.get(), table[i] + numbered(n, 12) - 1)
    assert len(full_calls) == 1
