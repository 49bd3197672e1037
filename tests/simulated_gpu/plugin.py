"""`pytest -p simulated_gpu.plugin` runs the tests that need a GPU on the simulated one."""

import pytest

from simulated_gpu import under_cupy, under_torch
from simulated_gpu.card import Card

CARD = Card()
under_cupy.install(CARD)
CUDA_TENSORS = under_torch.install(CARD)


@pytest.fixture(autouse=True)
def simulated_card():
    CARD.errors.clear()
    CARD.launches.clear()
    with CUDA_TENSORS:
        yield CARD
    CARD.deviceSynchronize()
    if CARD.errors:
        raise CARD.errors[0]
