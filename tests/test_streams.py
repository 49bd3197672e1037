"""Each launch goes on the current stream of its arrays' library."""

import numpy as np
import pytest
from test_interop import DLPack, Interface

import warpsimd as ws
from warpsimd import kernels

pytestmark = pytest.mark.gpu

N = 4099
increment = ws.elementwise(lambda x: x + 1)
checked_increment = ws.elementwise(lambda x: x // x + x, checked=True)


@ws.kernel
def slow_fill(delay, value, out):

    count = ws.f32(0)
    for _ in range(delay):
        count += 1
    ws.Simd[ws.f32, 256].splat(count - delay + value).store(out[ws.warp_id() * 256 :])


@pytest.fixture
def fill(request):
    delay = 1 if "simulated_card" in request.fixturenames else 200_000
    return lambda out, value: slow_fill[ws.cdiv(N, 256)](delay, value, out)


@pytest.mark.parametrize("function", [increment, lambda x: kernels.cumsum(x)[:1] + 1], ids=["jit", "scratch"])
def test_after_a_slow_op_and_a_fill_on_a_side_stream_of_torch(torch, function):
    x, streams = torch.zeros(N, device="cuda"), [torch.cuda.Stream() for _ in range(3)]
    torch.cuda.synchronize()
    for turn in range(100):
        with torch.cuda.stream(streams[turn % 3]):
            torch.cuda._sleep(10**6)
            assert function(x.fill_(turn))[0].item() == turn + 1


def test_on_a_side_stream_of_cupy(cupy, fill):
    x, streams = cupy.zeros(N, np.float32), [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
    ws.synchronize()
    for turn in range(10):
        with streams[turn % 3]:
            fill(x, turn)
            assert kernels.sum(increment(x)).item() == (turn + 1) * N


def test_torch_tensors_take_only_torch_memory(torch, cupy):
    x, pool = torch.ones((1, 33_000), device="cuda"), cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        for _ in range(3):
            assert kernels.cumsum(kernels.softmax(x))[-1].item() == pytest.approx(1)
    assert pool.total_bytes() == 0


def test_a_call_that_mixes_the_two_joins_their_streams(torch, cupy, fill):
    x, out, zeros = *cupy.zeros((2, N), np.float32), torch.zeros(N, device="cuda")
    ws.synchronize()
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        for turn in range(5):
            fill(x, turn)
            torch.cuda._sleep(10**6)
            assert kernels.add(x, zeros, out=out).get()[-1] == turn


@pytest.mark.parametrize("producer", [DLPack, Interface])
def test_another_library_can_read_at_once_on_a_stream_of_its_own(cupy, fill, producer):
    x, theirs, ours = cupy.zeros(N, np.float32), *(cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    ws.synchronize()
    for turn in range(3):
        with ours:
            fill(producer(x), turn)
        assert x.get(theirs)[-1] == turn


def test_a_tensor_comes_after_what_torch_had_queued(torch, fill):
    x = torch.zeros(N, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        fill(x, 5)
        assert kernels.Tensor(x).numpy()[-1] == 5


def test_a_named_backend_copies_on_the_stream_too(torch, fill):
    x = torch.zeros(N, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        fill(x, 5)
        with ws.backend("emulator"):
            assert increment(x)[-1].item() == 6


@pytest.mark.real_gpu
def test_a_checked_kernel_reports_on_the_stream_too(torch, fill):
    x = torch.ones(N, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), pytest.raises(ws.KernelFault, match="by zero"):
        fill(x, 0)
        checked_increment(x.int())
