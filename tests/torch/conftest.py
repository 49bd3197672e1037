import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)])
def device(request, torch):
    """Autograd and the compiler run torch's own CUDA code, which the simulated GPU cannot."""
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def randn(device, torch):
    def make(*shape, dtype=torch.float64, requires_grad=True):
        return torch.randn(shape, dtype=dtype).to(device).requires_grad_(requires_grad)

    return make


@pytest.fixture(params=["eager", "compiled", "dynamic"])
def run(request):
    from tests.torch.support import compiled  # Without torch, that module skips its importer.

    if request.param == "eager":
        return lambda function: function
    return lambda function: compiled(function, dynamic=request.param == "dynamic")
