"""Random programs give the bits of plain Python. Each commit draws its own. `__main__.py` runs thousands."""

from itertools import islice

import pytest

from tests.random_programs.generator import PROGRAMS_PER_KERNEL
from tests.random_programs.kinds import KINDS, seeds_of_kind
from tests.random_programs.runner import batches
from tests.random_programs.seeds import VARIABLE, first_seed

PROGRAMS_PER_KIND = 5


@pytest.fixture(scope="module", params=KINDS)
def drawn(request):
    start = first_seed() // PROGRAMS_PER_KERNEL * PROGRAMS_PER_KERNEL
    seeds = [*islice(seeds_of_kind(request.param, start), PROGRAMS_PER_KIND)]
    return (request.param, f"{seeds[0]}-{seeds[-1]}"), batches(seeds)


@pytest.mark.parametrize(
    "backend", ["emulator", "lowered", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_random_programs_agree_with_plain_python(drawn, backend, record_property):
    description, launches = drawn
    record_property("random_programs", description)
    if reports := [report for batch in launches for report in batch.failures(backend)]:
        pytest.fail("\n".join([*reports, f"{VARIABLE}={first_seed()} repeats this"]), pytrace=False)
