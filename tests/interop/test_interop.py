"""Other libraries' arrays go in with no copy, and torch's come back as torch's."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits
from tests.support.tensors import BF16, normal
from warpsimd import Simd, kernels
from warpsimd.experimental import as_array
from warpsimd.ir.dtypes import NAMES
from warpsimd.kernels import Tensor

X = normal((5, 37))
add = ws.elementwise(lambda a, b: a + b)
extremes = ws.jit(lambda row: (row.reduce_min(), row.reduce_argmax()))


@ws.kernel
def double(x, out):
    (2 * Simd[x.dtype, 64].load(x[ws.warp_id()])).store(out[ws.warp_id()])


def on_host(x):
    return Tensor(x).numpy()


def placed(x, device):
    return Tensor(x.copy()).to(device).array


class DLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDLPack:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class Interface:
    def __init__(self, array, read_only=False):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"data": (array.data.ptr, read_only)}


@pytest.mark.parametrize("dtype", sorted(NAMES, key=str), ids=str)
def test_torch_tensors_of_every_type_and_layout(torch, device, dtype):
    x = (np.arange(60).reshape(3, 4, 5) % 7).astype(dtype)
    tensor = torch.from_numpy(x.view(f"i{x.itemsize}")).view(getattr(torch, dtype.name)).to(device)
    copy = ws.elementwise(lambda v: v)
    for view in (
        lambda y: y,
        lambda y: y[1:, ::2, 1],
        lambda y: y[0].T,
        lambda y: y[1, 2, 3, ...],
        lambda y: y[:0],
    ):
        for _ in range(2):  # on the GPU, the second is a replay
            result = copy(view(tensor))
            assert (type(result), result.dtype, result.device) == (torch.Tensor, tensor.dtype, tensor.device)
            assert_same_bits(on_host(result), view(x))


@pytest.mark.filterwarnings("ignore:a tensor requires a gradient")
def test_torch_tensors_in_all_three_decorators(torch, device, backend):
    x = torch.nn.Parameter(torch.from_numpy(X).to(device))
    out = torch.zeros((37, 5), device=device).T
    double[5](x, out=out)
    assert_same_bits(on_host(out), 2 * X)
    assert add(x, x[0].expand(5, 37), out=out) is out
    assert_same_bits(on_host(out), X + X[0])
    least, place = extremes(x)
    assert (least.tolist(), place.tolist()) == (X.min(1).tolist(), X.argmax(1).tolist())
    assert (least.device, least.requires_grad) == (x.device, False)


def test_the_results_are_the_kind_of_the_first_tensor(torch, device):
    plain, tensor = placed(X, device), torch.from_numpy(X).to(device)
    for _ in range(3):
        for function in add, kernels.add:
            for a, b, kind in (
                (plain, tensor, tensor),
                (tensor, Tensor(plain), tensor),
                (Tensor(plain), tensor, None),
            ):
                result = function(a, b)
                assert type(result) is type(a if kind is None else kind)
                assert_same_bits(on_host(result), X + X)
            assert function(tensor, tensor, out=(out := placed(X, device))) is out


def test_a_result_outlives_its_inputs_and_is_an_ordinary_tensor(torch, device):
    result = add(torch.ones(9, device=device), 1).requires_grad_()
    (result * result).sum().backward()
    assert (result.tolist(), result.grad.tolist()) == ([2] * 9, [4] * 9)


def test_tensors_that_are_refused(torch):
    x = torch.ones(3, 3)
    for message, tensor in {
        "`b` has dtype torch.complex64": x.cfloat(),
        "`b` has dtype torch.float8_e4m3fnuz": x.to(torch.float8_e4m3fnuz),
        "`b` is on meta": x.to("meta"),
        "`b` has no strided memory": x.to_sparse(),
        "`b` is a negated view": x.cfloat().conj().imag,
    }.items():
        with pytest.raises(TypeError, match=message):
            add(x, tensor)
    with pytest.raises(TypeError, match="custom_op"):
        torch.vmap(lambda row: add(row, 1))(x)
    with pytest.raises(ValueError, match="`out` is written to, but it is a broadcast array"):
        double[3](x, x[0].expand(3, 3))


@pytest.mark.parametrize("producer", [DLPack, OldDLPack])
def test_any_dlpack_producer(producer, device):
    x, out = placed(X, device), placed(np.zeros((5, 74), np.float32), device)
    double[5](producer(x[::-1]), producer(out[:, 1::2]))
    assert_same_bits(on_host(out)[:, 1::2], 2 * X[::-1])
    assert add(producer(x), 1, out=(given := producer(x))) is given
    result = kernels.negative(producer(x))
    assert type(result) is type(x)
    assert_same_bits(on_host(result), -(X + 1))


def test_dlpack_carries_bf16_bool_and_an_offset(torch):
    x = torch.arange(9, dtype=torch.bfloat16)[3:]
    assert_same_bits(add(DLPack(x), 1), np.arange(4, 10).astype(BF16))
    assert as_array(DLPack(x > 4)).tolist() == [False, False, True, True, True, True]
    assert as_array(DLPack(x[:0])).shape == (0,)


def test_a_view_keeps_its_producer_alive():
    view = as_array(DLPack(np.arange(2**20)))
    np.ones(2**20, np.int64)
    assert view[-1] == 2**20 - 1


def test_dlpack_that_is_refused():
    frozen = np.broadcast_to(X, X.shape)
    assert_same_bits(add(DLPack(frozen), 1), X + 1)
    with pytest.raises(ValueError, match="`out` is written to, but it is read-only"):
        double[5](X, DLPack(frozen))
    with pytest.raises(TypeError, match="`a` has dtype"):
        add(DLPack(X.astype(complex)), 1)
    (elsewhere := DLPack(X)).__dlpack_device__ = lambda: (8, 0)
    with pytest.raises(TypeError, match="`a` is neither on the host nor on an NVIDIA GPU"):
        add(elsewhere, 1)


@pytest.mark.gpu
def test_any_producer_of_the_cuda_array_interface(cupy):
    x, out = cupy.asarray(X), cupy.zeros((37, 5), np.float32)
    double[5](Interface(x, read_only=True), Interface(out.T))
    assert_same_bits(out.get().T, 2 * X)
    for _ in range(3):  # so that a writable array of this layout has a replay
        kernels.softmax(x, out=Tensor(Interface(cupy.asarray(X))))
    for frozen in Interface(x, read_only=True), Tensor(Interface(cupy.asarray(X), read_only=True)):
        with pytest.raises(ValueError, match="is written to, but it is read-only"):
            kernels.softmax(x, out=frozen)


@pytest.mark.parametrize("dtype", [np.float32, BF16], ids=str)
@pytest.mark.parametrize("platform", ["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)])
def test_jax_arrays_are_inputs(platform, dtype, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if platform == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("needs JAX's CUDA plugin")
    x = jax.device_put(X.astype(dtype), jax.devices(platform)[0])
    assert kernels.arrays.address(as_array(x)) == x.unsafe_buffer_pointer()
    assert_same_bits(on_host(add(x * 2, x)), add(2 * X.astype(dtype), X.astype(dtype)))
    assert_same_bits(on_host(kernels.softmax(x)), kernels.softmax(X.astype(dtype)))
    for write in lambda: add(x, 1, out=x), lambda: double[5](x + 1, x), lambda: kernels.sort(x + 1, out=x):
        with pytest.raises(ValueError, match="is written to, but it is read-only"):
            write()
    with pytest.raises(TypeError, match=r"`a` is being traced by JAX"):
        jax.jit(lambda y: add(y, 1))(x)


@pytest.mark.gpu
def test_host_and_device_tensors_do_not_mix(torch):
    with pytest.raises(TypeError, match="`b` is a host array but `a` is on the GPU"):
        add(torch.ones(3, device="cuda"), torch.ones(3))


@pytest.mark.gpu
def test_a_kernel_runs_on_the_device_of_its_arrays(torch, cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        second = cupy.asarray(X)
    for x in second, torch.from_numpy(X).to("cuda:1"):
        for _ in range(3):
            result = as_array(kernels.cumsum(add(x, x), 1))
            assert (result.device.id, cupy.cuda.Device().id) == (1, 0)
            assert_same_bits(result.get(), kernels.cumsum(X + X, 1))
        with pytest.raises(ValueError, match="`a` is on GPU 0 and `b` is on GPU 1"):
            add(cupy.asarray(X), x)


@pytest.mark.gpu
def test_the_cuda_array_interface_on_a_gpu_that_is_not_current(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        x, out = cupy.asarray(X), cupy.zeros(X.shape, np.float32)
    double[5](Interface(x), Interface(out))
    assert cupy.cuda.Device().id == 0
    assert_same_bits(out.get(), 2 * X)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [lambda x: x, Tensor, Interface], ids=["CuPy", "Tensor", "Interface"])
def test_a_user_of_the_second_gpu_makes_no_context_on_the_first(request, cupy, monkeypatch, kind):
    if "simulated_card" not in request.fixturenames:
        pytest.skip("other tests have made that context, and only the simulated GPU can forget it")
    with cupy.cuda.Device(1):
        x = kind(cupy.asarray(X))
    monkeypatch.setattr(card := request.getfixturevalue("simulated_card"), "contexts", {1})
    for work in ws.synchronize, *[lambda: on_host(kernels.cumsum(add(x, x), 1))] * 3:
        with ThreadPoolExecutor(1) as new_thread:
            result = new_thread.submit(work).result()
    assert card.contexts == {1}
    assert_same_bits(result, kernels.cumsum(X + X, 1))


def test_the_tools_take_tensors_too(torch, device):
    x, out = torch.from_numpy(X).to(device).bfloat16(), Tensor(np.zeros(X.shape, BF16)).to(device)
    assert ws.compare(double[5], x, out, backends=("python", "lowered"))
    assert ws.compare(lambda a, b: (a.softmax(1), b.T.relu()), out, x, backends=("python", "lowered"))
    assert "load" in str(ws.explain(double[5], x, out))
    assert not out.numpy().any()
    assert double[5].compile(x, out).cubin and add.compile(x, 1, out=out).cubin


def test_importing_loads_no_other_library():
    """cuda-bindings 12 makes an empty module `cuda` whenever Python starts."""
    script = (
        "import sys; before = {*sys.modules} & {'cuda'}; import warpsimd.kernels; "
        "sys.exit(bool({'cupy', 'torch', 'jax', 'cuda', 'cuda.bindings'} & {*sys.modules} - before))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
