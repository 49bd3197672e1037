"""A pytest plugin for `--compile-for`, which checks with no GPU that the tests' kernels are valid CUDA."""

import re
from collections import defaultdict

import pytest

from warpsimd.codegen.cuda.nvrtc import capability_of
from warpsimd.ir.dtypes import FP8
from warpsimd.launch.program import Program
from warpsimd.runtime.cards import H100

# Only these can be missing on an older card: CUDA's intrinsics, and the first instruction of inline PTX.
CARD_FEATURES = re.compile(r'\b(?:__\w+|atomic\w+)(?=\()|\basm(?: volatile)?\(\s*"[^%"]*')
compiled_features = defaultdict(set)  # by architecture


def pytest_addoption(parser):
    parser.addoption(
        "--compile-for",
        default="",
        metavar="sm_90,sm_80",
        help='compile each kernel that runs on the "lowered" backend for the first of these, '
        "and for the others if it could differ there",
    )


def could_differ(program, arguments, arch, warps):
    """Whether a kernel that compiles for one card could fail for `arch`, given what has compiled for that."""
    if any(op.name == "mma" and op.attrs["dtype"] in FP8 for op in program.function.body.walk()):
        return False  # Other cards refuse it.
    if program.function.depends_on_card:
        return True
    source = program.lowered_for(arguments, H100._replace(capability=capability_of(arch)), warps).source.text
    features = set(CARD_FEATURES.findall(source))
    has_new_feature = not features <= compiled_features[arch]
    compiled_features[arch] |= features
    return has_new_feature or "__CUDA_ARCH__" in source


@pytest.fixture(autouse=True)
def compile_lowered_launches(monkeypatch, pytestconfig):
    first, *others = pytestconfig.getoption("--compile-for").split(",")
    run = Program.run

    def compile_and_run(program, backend, blocks, arguments):
        if backend.name == "lowered":
            for arch in (first, *(x for x in others if could_differ(program, arguments, x, blocks[0]))):
                assert program.compile(arguments, arch, warps=blocks[0]).cubin
        return run(program, backend, blocks, arguments)

    if first:
        monkeypatch.setattr(Program, "run", compile_and_run)
