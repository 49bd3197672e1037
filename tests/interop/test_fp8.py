"""Other libraries' arrays of fp8."""

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits
from tests.support.fp8 import assert_same_bytes, decoded, each_fp8, encoded, every
from warpsimd import kernels
from warpsimd.experimental import as_array, empty, replayed_operation, to_gpu, to_host

convert = ws.elementwise(lambda x, T: x.cast(T))


class OnlyDLPack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


@each_fp8
def test_torch(torch, device, dtype):
    T, x = getattr(torch, dtype.name), np.linspace(-500, 500, 64, dtype=np.float32)
    for _ in range(3):  # On the GPU the later rounds are replays.
        narrow = kernels.astype(torch.from_numpy(x).to(device), T)
        assert narrow.dtype == T
        assert_same_bytes(to_host(narrow), encoded(x, dtype))
        assert_same_bits(to_host(convert(narrow[::2], ws.f64)), decoded(encoded(x[::2], dtype)))


@each_fp8
def test_dlpack_and_jax(torch, dtype):
    tensor = torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype.name))
    for x in OnlyDLPack(tensor), pytest.importorskip("jax.numpy").asarray(every(dtype)):
        assert_same_bytes(to_host(as_array(x)), every(dtype))
        assert_same_bits(to_host(convert(x, ws.f64)), decoded(every(dtype)))


@each_fp8
@pytest.mark.parametrize("launcher", [ws.elementwise, ws.jit])
def test_the_gradient_of_a_broadcast_argument_is_summed_in_f32(torch, dtype, launcher):
    from warpsimd.torch import custom_op

    def scale(s, x):
        return s.cast(ws.f32) * x

    def backward(grad, s, x):
        return (grad * x).cast(s.dtype), 0

    s = torch.ones(()).to(getattr(torch, dtype.name)).requires_grad_()
    custom_op(launcher(scale), backward=launcher(backward))(s, torch.full((4, 32), 0.5)).sum().backward()
    assert (s.grad.dtype, s.grad.item()) == (s.dtype, 64)


def test_other_8_bit_floats_are_refused(torch):
    for x in (tensor := torch.zeros(4, dtype=torch.float8_e4m3fnuz)), OnlyDLPack(tensor):
        with pytest.raises(TypeError, match="float8_e4m3fn or float8_e5m2"):
            convert(x, ws.f32)


@each_fp8
@pytest.mark.gpu
def test_cupy_holds_fp8_as_a_view_of_bytes(cupy, dtype):
    @replayed_operation
    def through_scratch(x):
        """Only a view keeps the first array alive, and the second must not get its memory."""
        narrow = convert(x, dtype, out=empty(x, x.shape, dtype)[:])
        other = convert(x[::-1], dtype, out=empty(x, x.shape, dtype))
        return convert(narrow, ws.f32), other

    x = np.linspace(-500, 500, 64, dtype=np.float32)
    for _ in range(3):
        wide, reverse = through_scratch(cupy.asarray(x))
        assert_same_bits(wide.get(), decoded(encoded(x, dtype)).astype(np.float32))
        assert_same_bytes(to_host(reverse), encoded(x[::-1], dtype))
    assert_same_bytes(to_host(to_gpu(every(dtype)[::2])), every(dtype)[::2])
