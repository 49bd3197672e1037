"""The library on arrays of fp8."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits, random_bits
from tests.support.fp8 import E4M3, E5M2, assert_same_bytes, decoded, each_fp8, encoded, every
from warpsimd import kernels
from warpsimd.kernels import Tensor

pytestmark = pytest.mark.sanitized


@each_fp8
def test_astype(backend, dtype):
    x = np.float64([0.3, -1e9, np.inf, np.nan, 17.0000001, -0.0, 2**-10])
    assert_same_bytes(kernels.astype(x, dtype), encoded(x, dtype))
    assert_same_bytes(kernels.astype(x > 0, dtype), encoded(x > 0, dtype))
    assert_same_bits(kernels.astype(every(dtype), np.float64), decoded(every(dtype)))
    assert_same_bits(kernels.astype(every(dtype), bool), decoded(every(dtype)) != 0)


@each_fp8
def test_moves_keep_the_bits(device, dtype):
    x = random_bits(np.random.default_rng(0), dtype, (40, 33))
    t, index = Tensor(x).to(device), np.array([[3, 0, -1]] * 40)
    on_device = Tensor(index).to(device)
    for _ in range(3):  # On the GPU the later rounds are replays.
        for actual, expected in [
            (t.T.contiguous(), x.T),
            (t[::2, 1:].copy(), x[::2, 1:]),
            (t.T.reshape(-1), x.T.reshape(-1)),
            (t[3, 4], x[3, 4, ...]),
            (t[[5, 1], 2:], x[[5, 1], 2:]),
            (t.take(on_device, 0), x.take(index, 0)),
            (t.take_along_axis(on_device), np.take_along_axis(x, index, -1)),
            (t[Tensor(decoded(x) > 1).to(device)], x[decoded(x) > 1]),
            (kernels.concatenate([t, t[:3]]), np.concatenate([x, x[:3]])),
            (kernels.stack([t[0]] * 20, 1), np.stack([x[0]] * 20, 1)),
            (t.split(2)[1], x[20:]),
            (t.to(ws.f32)[:0].to(dtype), x[:0]),
            (Tensor.zeros(3, dtype, device=device), np.zeros(3, dtype)),
        ]:
            assert_same_bytes(actual.numpy(), expected)


@each_fp8
def test_assignments_saturate(device, dtype):
    t = Tensor.zeros(9, dtype, device=device)
    t[0], t[1:3], t[[3, 4]], t[5] = 1e6, [-(10**6), 0.3], np.float32(1e6), E5M2.type(-1024)
    t[Tensor(np.arange(9) == 6).to(device)] = -np.inf
    t[7:] = Tensor(np.int32([19, 10**9])).to(device)
    expected = encoded([1e6, -1e6, 0.3, 1e6, 1e6, -1024, -np.inf, 19, 1e9], dtype)
    assert_same_bytes(t.numpy(), expected)
    assert t.tolist() == decoded(expected).tolist()
    assert str(dtype) in repr(t)


@each_fp8
def test_a_tensor_is_pickled_and_copied(device, dtype):
    t = Tensor(every(dtype)).to(device)
    t.label = "weights"
    loaded, shallow = pickle.loads(pickle.dumps(t)), copy.copy(t)
    t[0] = 1
    assert_same_bytes(loaded.numpy(), every(dtype))
    assert_same_bytes(shallow.numpy(), t.numpy())
    for other in loaded, shallow:
        assert (type(other), other.device, other.label) == (Tensor, device, "weights")


@each_fp8
def test_a_deep_copy_has_its_own_memory(device, dtype):
    deep = copy.deepcopy(t := Tensor(every(dtype)).to(device))
    t[0] = 1
    assert_same_bytes(deep.numpy(), every(dtype))


TAKE_FP8 = "astype compress concatenate contiguous masked_fill matmul split stack take take_along_axis Tensor"


@each_fp8
def test_all_other_functions_refuse(dtype):
    x, plain = np.zeros((2, 2), dtype), np.zeros((2, 2), np.float32)
    others = {"axis": 0, "k": 1, "index": np.zeros((2, 2), int), "condition": plain > 0}
    for name in sorted({*kernels.__all__} - {*TAKE_FP8.split(), "Linear"}):
        parameters = inspect.signature(function := getattr(kernels, name)).parameters.values()
        with pytest.raises(TypeError, match=f"holds {dtype}, which has no arithmetic: .* astype"):
            function(*(others.get(p.name, x) for p in parameters if p.default is p.empty))
    for call in (
        lambda: kernels.sum(plain, dtype=dtype),
        lambda: kernels.cumsum(plain, dtype=dtype),
        lambda: kernels.add(plain, dtype.type(1)),
        lambda: kernels.concatenate([x, plain]),
        lambda: kernels.stack([x.view(E4M3), x.view(E5M2)]),
        lambda: Tensor.arange(3, dtype=dtype),
        lambda: ~Tensor(x),
        lambda: Tensor(x) // 2,
        lambda: Tensor(x) == 0,
    ):
        with pytest.raises(TypeError, match=str(dtype)):
            call()
    with pytest.raises(BufferError, match="view"):
        Tensor(x).__dlpack__()
