"""How a `Tensor` is made, viewed and indexed, against NumPy."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits
from tests.support.tensors import (
    BF16,
    F16,
    F32,
    any_array,
    any_indices,
    any_shape,
    each_seed,
    in_any_layout,
    normal,
)
from warpsimd import kernels
from warpsimd.kernels import Tensor

pytestmark = pytest.mark.sanitized

X = normal((4, 6))


def any_key(rng, shape):
    """Returns a key that NumPy takes for this shape, with at least one array or list in it."""
    while True:
        entries, axis, index_shape = [], 0, any_shape(rng, 0, 2, (1, 2, 3))
        while axis < len(shape) and rng.random() < 0.9:
            kind, size = rng.choice(list("aaaalmmissne")), shape[axis]
            taken = {"m": rng.integers(3), "n": 0, "e": rng.integers(3)}.get(kind, 1)
            own_shape = [1 if rng.random() < 0.3 else n for n in index_shape[rng.integers(2) :]]
            entries.append(
                {
                    "a": any_indices(rng, own_shape, size),
                    "l": any_indices(rng, index_shape[-1:], size).tolist(),
                    "m": in_any_layout(rng, np.asarray(rng.random(shape[axis : axis + taken]) < 0.6)),
                    "i": int(rng.integers(-size, max(size, 1))),
                    "s": slice(rng.choice([None, 1, -2]), None, rng.choice([None, None, 2, -1])),
                    "n": None,
                    "e": ...,
                }[kind]
            )
            axis += taken
        try:
            np.empty(shape, bool)[tuple(entries)]
        except (IndexError, DeprecationWarning):
            continue
        if any(isinstance(entry, np.ndarray | list) for entry in entries):
            return tuple(entries)


def assigned(x, key, value):
    """NumPy's own order among duplicate indices depends on their strides, so this goes one by one."""
    result, places = x.flatten(), np.arange(x.size).reshape(x.shape)[key]
    for place, element in zip(places.flat, np.broadcast_to(value, places.shape).flat, strict=True):
        result[place] = element
    return result.reshape(x.shape)


@each_seed(16)
@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_advanced_indexing(backend, seed):
    rng = np.random.default_rng(seed)
    x = any_array(rng, any_shape(rng, 1))
    key = any_key(rng, x.shape)
    assert_same_bits(Tensor(x)[key], selected := x[key], key)
    value_shape = [1 if rng.random() < 0.2 else size for size in selected.shape[rng.integers(3) // 2 :]]
    value = [1, any_array(rng, value_shape, x.dtype), any_array(rng, value_shape, np.uint8)][seed % 3]
    expected = assigned(x, key, value)
    Tensor(x)[key] = value
    assert_same_bits(x, expected, key)


CUBE = np.arange(3 * 4 * 40, dtype=np.int16).reshape(3, 4, 40)
KEYS = {
    "a list": np.s_[[2, -1, 0]],
    "an empty list": np.s_[:, []],
    "rows of two indices": np.s_[[[0], [2]], [1, 1, -4]],
    "an integer apart": np.s_[1, :, range(3)],
    "an empty ellipsis between": np.s_[:, [0, 1], ..., [2, 3]],
    "a new axis between": np.s_[:, (0, 1), None, 5],
    "a mask of rows": np.s_[CUBE[..., 0] % 80 == 0],
    "a mask of the last axes": np.s_[1:, CUBE[0] % 7 == 0],
    "a mask and a list": np.s_[[True, False, True], :, [5, 5]],
    "true": np.s_[0, True],
    "false": np.s_[..., False],
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_keys(device, key):
    t, entries = Tensor(CUBE.copy()).to(device), key if isinstance(key, tuple) else (key,)
    moved = tuple(Tensor(entry).to(device) if isinstance(entry, np.ndarray) else entry for entry in entries)
    assert_same_bits(t[moved], CUBE[key])
    t[moved] += 1000
    assert_same_bits(t, expected := assigned(CUBE, key, CUBE[key] + 1000))
    t[moved] = -1.5
    assert_same_bits(t, assigned(expected, key, -1))


def test_the_last_of_duplicate_indices_wins(backend):
    x, index = np.zeros(7, np.int32), np.random.default_rng(0).integers(-5, 5, (3, 300))
    expected = assigned(x, index, values := np.arange(900, dtype=np.int32).reshape(3, 300))
    Tensor(x)[index.T.copy().T] = values
    assert_same_bits(x, expected)


def test_the_value_and_the_index_may_overlap_the_target(backend):
    x = np.random.default_rng(0).permutation(600)
    expected = assigned(x, x.copy(), x[::-1].copy())
    Tensor(x)[x] = x[::-1]
    assert_same_bits(x, expected)


@pytest.mark.parametrize("key", [slice(1), [0], np.array([True, False])], ids=str)
def test_a_numpy_float_saturates_as_an_array_does(backend, key):
    t = Tensor(np.int16([7, 7]))
    for value, expected in (np.float64(1e5), 32767), (np.float32("nan"), 0), (BF16.type(-4e4), -32768):
        t[key] = value
        assert t.tolist() == [expected, 7]


def test_an_index_out_of_range_in_an_array(backend):
    t, key = Tensor(CUBE.copy()), np.s_[np.array([0, 1, 1]), np.array([4, 2, -5])]
    if backend == "cuda":
        assert_same_bits(t[key], CUBE[1, 2] * np.int16([[0], [1], [0]]))
        t[key] = 7
        assert_same_bits(t, assigned(CUBE, np.s_[1, 2], 7))
    else:
        for call in lambda: t[key], lambda: t[(*key, 0)], lambda: t.__setitem__(key, 7):
            with pytest.raises(ws.KernelFault, match="out of range for 4 elements"):
                call()


def test_torch_tensors_as_indices_and_values(device, torch):
    t, index = Tensor(X.copy()).to(device), torch.from_numpy(np.array([5, 0])).to(device)
    t[1:, index] = index
    assert type(result := t[[3], index]) is Tensor
    assert result.tolist() == [5, 0]


@pytest.mark.parametrize(
    "arguments",
    [(5,), (0,), (3, -700, -2), (5, 1), (0.1, 40.0, 0.13), (1, 300, 0.7, F32), (0, 9, 0.1, F16),
     (300, None, 1, "u1"), (9, 0, -1, "u2"), (-3, 3, 0.5, int), (2**62, 2**62 + 3),
     (np.int8(3), np.float32(6.5)), (0, 1, np.inf), (2**63 - 2, 2**63 + 1, 1, "u8")],
    ids=str,
)  # fmt: skip
def test_arange(backend, arguments):
    assert_same_bits(Tensor.arange(*arguments), np.arange(*arguments))


def test_new_tensors(device):
    for t, expected in (
        (Tensor.zeros(3, device=device), np.zeros(3)),
        (Tensor.zeros((), bool, device=device), np.zeros((), bool)),
        (Tensor.zeros([2, 0], ws.bf16, device=device), np.zeros((2, 0), BF16)),
        (Tensor.arange(4, dtype=BF16, device=device), np.arange(4).astype(BF16)),
    ):
        assert (t.device, t.tolist()) == (device, expected.tolist())
        assert_same_bits(t, expected)


def test_squeeze_and_unsqueeze_give_views_and_copy_does_not(device):
    t = Tensor(X.copy()).to(device)
    padded, copy = t.unsqueeze(-1).unsqueeze(1).unsqueeze(-5), t.T.copy()
    assert [padded.squeeze(axis).shape for axis in (None, 0, (2, -1))] == [(4, 6), (4, 1, 6, 1), (1, 4, 6)]
    padded.squeeze(2)[...] = 0
    t[:1, :1].squeeze()[...] = 1
    assert t.tolist() == np.eye(1, 24).reshape(4, 6).tolist()
    assert copy.array.flags.c_contiguous and copy.tolist() == X.T.tolist()


def test_in_looks_at_every_element(device):
    x = np.arange(6).reshape(2, 3)
    t = Tensor(x).to(device)
    assert [value in t for value in (4, 4.5, 6, None)] == [value in x for value in (4, 4.5, 6, None)]
    assert t[1] in t and 4 in t[1, 1] and 0 not in t[:0]


def test_the_functions_are_methods():
    others = {"Linear", "Tensor", "attention", "compress", "concatenate", "gelu_backward", "linear", "stack"}
    others |= {"where"}
    operators = {"add", "subtract", "multiply", "divide", "negative", "equal", "not_equal"}
    operators |= {"less", "less_equal", "greater", "greater_equal"}
    for name in set(kernels.__all__) - others - operators:
        assert getattr(Tensor, name) is getattr(kernels, name)


T = Tensor(X)


@pytest.mark.parametrize(
    ("error", "match", "call"),
    [
        (IndexError, r"index 6 is out of bounds for axis 1.*\(4, 6\)", lambda: T[:, [0, 6]]),
        (IndexError, "index -5 is out of bounds for axis 0", lambda: T[-5, [0]]),
        (IndexError, r"too many indices.*\(4, 6\)", lambda: T[0, X > 0]),
        (IndexError, "single ellipsis", lambda: T[..., [0], ...]),
        (IndexError, r"\(2,\), \(3,\) do not broadcast", lambda: T[[0, 1], [0, 1, 2]]),
        (IndexError, "nothing to index", lambda: T[:, :0][:, np.array([0])]),
        (ValueError, r"mask of shape \(4,\) does not fit.*at axis 1", lambda: T[:, X[:, 0] > 0]),
        (ValueError, r"mask of shape \(4, 6\) does not fit", lambda: T[0][X > 0]),
        (ValueError, r"mask of shape \(4, 6\) does not fit", lambda: T[0].__setitem__(X > 0, 1)),
        (TypeError, "holds float64, not integers", lambda: T[:, [0.5]]),
        (TypeError, "holds object, not integers", lambda: T[[0, None]]),
        (TypeError, "an index is made of.*not str", lambda: T[[0], "a"]),
        (
            ValueError,
            r"\(3,\) does not broadcast to the shape \(4, 2\)",
            lambda: T.__setitem__(np.s_[:, [0, 1]], [1] * 3),
        ),
        (ValueError, "broadcast array", lambda: T[0].expand(2, 6).__setitem__([0], 1)),
        (ValueError, "broadcast array", lambda: T[0].expand(2, 6).__setitem__(np.s_[:, [0]], 1)),
        (OverflowError, "300", lambda: Tensor.zeros(2, "u1").__setitem__([0], 300)),
        (ValueError, r"axes of length 1 in the shape \(4, 6\)", lambda: T.squeeze(0)),
        (ValueError, "distinct axes", lambda: T[:1].squeeze((0, -2))),
        (ValueError, "axis 3 is out of range", lambda: T.unsqueeze(3)),
        (TypeError, "and a dtype, not 2 and 3", lambda: Tensor.zeros(2, 3)),
        (ValueError, "negative size", lambda: Tensor.zeros((2, -1))),
        (ValueError, "\"cuda\", not 'gpu'", lambda: Tensor.zeros(2, device="gpu")),
        (TypeError, "complex128 is not", lambda: Tensor.zeros(2, complex)),
        (ValueError, "no range from 0 to 3 in steps of 0", lambda: Tensor.arange(0, 3, 0)),
        (ValueError, "no range from 0.0 to inf", lambda: Tensor.arange(np.inf)),
        (TypeError, "real numbers, not str", lambda: Tensor.arange("3")),
        (OverflowError, "-1", lambda: Tensor.arange(-1, 3, dtype="u1")),
        (OverflowError, f"reaches {2**63}", lambda: Tensor.arange(2**63 - 2, 2**63 + 1)),
    ],
)
def test_bad_input(error, match, call):
    with pytest.raises(error, match=match):
        call()
