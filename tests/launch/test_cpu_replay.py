"""A later call on the "cpu" backend skips its checks, but only where they would have the same outcome."""

import pickle
import weakref

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, numbered, placed, raises_at
from warpsimd import Simd, i32
from warpsimd.experimental import as_array, empty, replayed_operation
from warpsimd.kernels import Tensor
from warpsimd.launch.replay import Replayer, every_slot


@pytest.fixture(autouse=True)
def on_the_cpu():
    with ws.backend("cpu"):
        yield


def both(x, k):
    return x + k, x * k


def test_other_arrays_of_the_same_layout_are_replayed_into_new_results(full_calls):
    function, inputs = ws.elementwise(both), [placed(numbered(5, 7) * i).T for i in (1, 2, 3)]
    results = [function(x, 3) for x in inputs]
    for x, (total, product) in zip(inputs, results, strict=True):
        assert_same_bits(total, x + 3)
        assert_same_bits(product, x * 3)
        assert total.strides == x.strides
    assert len(full_calls) == 1


def test_out_is_returned_and_no_array_is_kept(full_calls):
    function = ws.elementwise(both)
    for _ in range(2):
        x, outs = numbered(9), (numbered(9), numbered(9))
        assert [*map(id, function(x, 2, out=outs))] == [*map(id, outs)]
        assert_same_bits(outs[1], 2 * x)
    assert len(full_calls) == 1
    references = [*map(weakref.ref, (x, *outs))]
    del x, outs
    assert all(reference() is None for reference in references)


def test_other_numbers_layouts_and_captured_state_are_noticed():
    state = {"scale": 1}
    function, x = ws.elementwise(lambda x, k: x * k * state["scale"]), numbered(6, 6).astype(np.float32)
    for view in 2 * [x, x.T, x[1:], x[:5], x[::-1], x.astype(np.float64)]:
        for k, state["scale"] in (0.0, 1), (-0.0, 1), (2, 1), (2, 5), (2, 5):
            assert_same_bits(function(view, k), view * k * state["scale"])


def test_overlap_is_noticed():
    double = ws.elementwise(lambda x: 2 * x)
    for start in 2 * [2000, 0, 4, 2000, 8, 996]:
        x, expected = numbered(3000), numbered(3000)
        double(x[:1000], out=x[start : start + 1000])
        expected[start : start + 1000] = 2 * expected[:1000]
        assert_same_bits(x, expected)


def test_an_array_that_is_given_twice_is_not_confused_with_another():
    @ws.kernel
    def copy(source, target):
        (Simd[i32, 4].load(source) + 1).store(target)

    x, y = numbered(4), numbered(4)
    copy[1](x, x), copy[1](x, y), copy[1](y, y), copy[1](y, x)
    assert (x.tolist(), y.tolist()) == ([5, 6, 7, 8], [4, 5, 6, 7])


def test_misaligned_read_only_and_default_arrays():
    table = numbered(8)
    add = ws.elementwise(lambda x, y=table: x + y)
    for _ in range(2):
        packed = np.zeros(8, [("flag", "u1"), ("number", "i4")])["number"]
        add(table, table, out=packed)
        assert_same_bits(packed, 2 * table)
        assert_same_bits(add(table), 2 * table)
        assert_same_bits(add(placed(5 * table)), 6 * table)
    add(table, table, out=(out := numbered(8)))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        add(table, table, out=out)


def test_a_fault_in_a_replay_names_its_element(full_calls):
    divide, x = ws.elementwise(lambda x: 12 // x), numbered(3, 4)
    divide(x), divide(x)
    assert len(full_calls) == 1
    x[2, 1] = 0
    with raises_at(ws.KernelFault, r"element \[2, 1\] of \(3, 4\)", "12 // x"):
        divide(x)


def test_a_kernel_that_updates_an_array_runs_only_once_before_its_fault():
    @ws.kernel
    def count(counts, places):
        counts[0] += 1
        counts[places[0]] = 7

    counts, places = placed(np.zeros(2, np.int32)), numbered(1)
    count[1](counts, places), count[1](counts, places)
    places[0] = 2
    with pytest.raises(ws.KernelFault):
        count[1](counts, places)
    assert counts.tolist() == [3, 7]


def test_a_fault_in_a_later_launch_names_its_own_line_and_repeats_no_work(full_calls):
    count, divide = ws.elementwise(lambda x: x + 1), ws.elementwise(lambda x: 12 // x)

    def both_launches(counts, x):
        count(counts, out=counts)
        return divide(x)

    replayer = Replayer(both_launches, ["counts", "x"], every_slot)
    counts, x = numbered(1), numbered(5)
    replayer.call((counts, x), {}), replayer.call((counts, x), {})
    assert len(full_calls) == 2
    x[3] = 0
    with raises_at(ws.KernelFault, r"element \[3\] of \(5,\)", "12 // x"):
        replayer.call((counts, x), {})
    assert counts.tolist() == [4]


def test_an_operation_may_catch_a_fault():
    divide = ws.elementwise(lambda x: 12 // x)

    @replayed_operation
    def or_zeros(x):
        try:
            return divide(x)
        except ws.KernelFault:
            return empty(x, x.shape, x.dtype, zeroed=True)

    assert [or_zeros(np.array([k, 4])).tolist() for k in (2, 3, 0, 1)] == [[6, 3], [4, 3], [0, 0], [12, 3]]


increment = ws.elementwise(lambda x: x + 1)


def _on_the_emulator(x):
    with ws.backend("emulator"):
        return increment(x, out=x)


def _partly_by_numpy(x):
    return np.subtract(increment(increment(x, out=x), out=x), 1, out=x)


def _by_an_element(x):
    x[1] = x[0] + 1
    return increment(x[:1], out=x[:1])


@pytest.mark.parametrize("function", [_on_the_emulator, _partly_by_numpy, _by_an_element])
def test_work_that_is_not_a_compiled_launch_is_neither_skipped_nor_repeated(function):
    replayed, x = replayed_operation(function), np.zeros(2, np.int32)
    for turn in range(1, 4):
        replayed(x)
        assert x.tolist() == [turn, turn]


def test_an_operation_may_branch_on_an_element():
    function = replayed_operation(lambda x: increment(x) if x[0] > 0 else increment(increment(x)))
    assert [function(np.array([k, 0])).tolist() for k in (1, 1, -1, 1)] == [[2, 1], [2, 1], [1, 2], [2, 1]]


def test_results_have_the_type_of_the_arguments(torch, full_calls):
    function = ws.elementwise(both)
    for make in Tensor, torch.from_numpy, np.asarray:
        for length in 5, 9:
            total, _ = function(x := make(numbered(length)), 2)
            assert type(total) is type(x)
            assert total.tolist() == [*range(3, length + 3)]
    assert len(full_calls) == 3


def test_a_view_of_a_tensor_is_not_taken_for_numpys_own_memory(torch):
    function, tensor = ws.elementwise(lambda x: x + 1), torch.zeros(8)
    for x in np.zeros(8, np.float32), tensor.numpy(), tensor.numpy()[:]:
        function(x, out=x)
    assert tensor._version == 2
    function(view := as_array(other := torch.zeros(8)))
    other.untyped_storage().resize_(0)
    for stale, message in (view, "freed"), (other, "no strided memory"):
        function(torch.zeros(8))
        with pytest.raises(TypeError, match=message):
            function(stale)


def test_autograd_hears_of_each_write(torch, full_calls):
    double, x, out = ws.elementwise(lambda x: 2 * x), torch.ones(8), torch.zeros(8)
    versions = [double(x, out=out)._version for _ in range(3)]
    assert versions[0] < versions[1] < versions[2]
    assert out.tolist() == [2] * 8
    assert len(full_calls) == 1


def test_another_backend_is_not_replayed_and_a_pickle_holds_no_replay(full_calls):
    function, x = ws.elementwise(both), numbered(4)
    function(x, 1)
    with ws.backend("emulator"):
        function(x, 1)
    assert len(full_calls) == 2
    assert_same_bits(pickle.loads(pickle.dumps(function))(x, 1)[0], x + 1)
