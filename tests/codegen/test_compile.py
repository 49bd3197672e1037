"""What `.compile()` gives, with no GPU."""

import itertools
import re

import numpy as np
import pytest

import warpsimd as ws
from tests.language.test_first_functions import bias_relu, relu_dot, saxpy, softmax
from tests.support import each_dtype, placed
from tests.support.compiler import known
from warpsimd import Simd, f32
from warpsimd.codegen.cuda.nvrtc import compile_cuda


def zeros(*shape, dtype=np.float32, offset=0):
    return placed(np.zeros(shape, dtype), offset)


def access_sizes(ptx, kind):
    """Returns the bytes that each load or store in the PTX moves."""
    found = re.findall(rf"\b{kind}\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", ptx)
    return [int(count or 1) * int(bits) // 8 for count, bits in found]


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90", "sm_120"])
def test_all_three_decorators_compile(arch):
    known(arch)
    for compiled in (
        softmax.compile(zeros(4, 100, dtype=ws.bf16), arch=arch),
        bias_relu.compile(zeros(4, 100), zeros(100), arch=arch),
        saxpy[4].compile(2.0, zeros(9), zeros(9), zeros(9), arch=arch),
    ):
        assert "load(" in compiled.ir
        assert "gather(" in compiled.lowered
        assert "__global__" in compiled.cuda
        assert f".target {arch}" in compiled.ptx
        assert compiled.cubin.startswith(b"\x7fELF")
        assert 8 <= compiled.registers <= 64
        assert compiled.spilled_bytes == 0


def test_an_unknown_architecture():
    with pytest.raises(ValueError, match=r"arch is one of .*sm_90.*, not 'hopper'"):
        softmax.compile(zeros(8), arch="hopper")


def test_the_ir_and_the_cuda_point_at_the_python_source():
    compiled, line = ws.jit(relu_dot).compile(zeros(32), zeros(32)), relu_dot.__code__.co_firstlineno + 1
    assert re.search(rf"%products: Simd\[f32, 32\] = mul\(.* # test_first_functions.py:{line}\n", compiled.ir)
    assert f'"{relu_dot.__code__.co_filename}"' in compiled.cuda
    assert f"// products = a * b\n#line {line}\n    f32 products_0 = " in compiled.cuda
    assert re.search(rf"\.loc\s+\d+ {line} ", compiled.ptx)


def test_the_readme_quotes_the_real_cuda(pytestconfig):
    quoted = re.search(
        r"```cuda\n(.*?)```", (pytestconfig.rootpath / "README.md").read_text("utf-8"), re.DOTALL
    )
    cuda = ws.jit(relu_dot).compile(zeros(9, 32), zeros(9, 32)).cuda
    assert set(quoted[1].splitlines()) - set(map(str.strip, cuda.splitlines())) == {"..."}


@each_dtype()
def test_aligned_accesses_are_16_bytes_wide(dtype):
    function = ws.jit(lambda a, b: a + b)
    a, b = zeros(4, 512, dtype=dtype), zeros(4, 512, dtype=dtype)
    for out in None, a:
        ptx = function.compile(a, b, out=out).ptx
        assert {*access_sizes(ptx, "ld"), *access_sizes(ptx, "st")} == {16}
    ptx = function.compile(a, zeros(4, 512, dtype=dtype, offset=1)).ptx
    assert {*access_sizes(ptx, "ld"), *access_sizes(ptx, "st")} == {dtype.itemsize}


def test_a_run_time_length_keeps_a_path_of_wide_accesses():
    ptx = saxpy[1].compile(2.0, zeros(9), zeros(9), zeros(9)).ptx
    assert (access_sizes(ptx, "ld").count(16), access_sizes(ptx, "st").count(16)) == (4, 2)


def test_element_i_of_a_32_wide_vector_is_in_lane_i():
    compiled = ws.kernel(lambda x: Simd[f32, 32].load(x).shuffle_xor(1).store(x))[1].compile(zeros(32))
    assert re.findall(r"shuffle\w*\(.*distance=(\d+)", compiled.lowered) == ["1"]
    assert access_sizes(compiled.ptx, "ld") == [4]


def test_mask_queries_are_votes_and_ballots():
    @ws.kernel
    def query(x, out):
        mask = Simd[f32, 32].load(x) > 0
        out[0] = mask.any() + mask.count() + mask.first_set()

    cuda = query[1].compile(zeros(32), zeros(1, dtype=np.int64)).cuda
    assert [cuda.count(name) for name in ("__any_sync", "__ballot_sync", "__shfl")] == [1, 1, 0]


def test_overlap_swaps_restrict_for_syncwarp():
    x, y, out = zeros(9), zeros(9), zeros(9)
    apart, in_place = (saxpy[1].compile(2.0, x, y, target).cuda for target in (out, y))
    assert (apart.count("__restrict__"), apart.count("__syncwarp")) == (2, 0)
    assert (in_place.count("__restrict__"), in_place.count("__syncwarp")) == (0, 1)


@pytest.mark.parametrize(
    ("accesses", "syncs"),
    [
        ("La La", 0),
        ("La Sa", 1),
        ("Sa La", 1),
        ("Sa Sa", 1),
        ("Sa Lb", 0),
        ("La Sb La Sb Sa", 1),
        ("Sa La Sa", 2),
    ],
)
@pytest.mark.parametrize("overlap", [False, True])
def test_conflicting_accesses_are_separated_by_syncwarp(accesses, syncs, overlap):
    """This reads the CUDA, since lanes usually run in step, and results would not show a missing sync."""

    @ws.kernel
    def touch(a, b, out):
        v = Simd[f32, 32].splat(1)
        for kind, name in accesses.split():
            view = {"a": a, "b": b}[name]
            if kind == "L":
                v += Simd[f32, 32].load(view)
            else:
                v.reverse().store(view)
        v.store(out)

    a = zeros(32)
    cuda = touch[1].compile(a, a[1:] if overlap else zeros(32), zeros(32)).cuda
    if overlap and "S" in accesses:  # then any two accesses conflict, unless both are loads
        kinds = [kind for kind, _ in accesses.split()] + ["S"]
        syncs = sum("S" in pair for pair in itertools.pairwise(kinds))
    assert cuda.count("__syncwarp") == syncs


def test_checks_that_can_be_proved_are_removed():
    assert "fault" not in saxpy[1].compile(2.0, zeros(9), zeros(9), zeros(9)).ir
    assert "fault" not in ws.jit(lambda x: x // 3).compile(zeros(9, dtype=np.int32)).ir
    assert "fault" in ws.jit(lambda x: 3 // x).compile(zeros(9, dtype=np.int32)).ir


def test_ten_elementwise_inputs_fit_in_registers():
    assert ws.elementwise(lambda *xs: sum(xs)).compile(*zeros(10, 4096)).spilled_bytes == 0


def test_costly_math_on_a_transposed_array_fits_in_registers():
    rotate = ws.elementwise(lambda a, b, t: (a * t.cos() - b * t.sin(), a * t.sin() + b * t.cos()))
    x = zeros(256, 256)
    assert rotate.compile(x, x.T, x).registers <= 128


@pytest.mark.filterwarnings("error")
def test_a_spread_row_that_just_fills_the_registers_does_not_warn():
    @ws.jit
    def log_softmax(x):
        shifted = x - x.reduce_max()
        return shifted - shifted.exp().reduce_sum().ln()

    assert log_softmax.compile(zeros(1024, 32000), arch="sm_80").spilled_bytes <= 64


def test_spilling_registers_warns():
    with pytest.warns(UserWarning, match=r"spills \d+ bytes of registers") as caught:
        compiled = ws.jit(lambda x: x.reverse() - x.reduce_sum()).compile(zeros(8192, dtype=np.float64))
    assert compiled.spilled_bytes > 0
    assert caught[0].filename == __file__


@pytest.mark.parametrize("arch", ["sm_52", "sm_61", "sm_70", "sm_72"])
def test_a_card_before_turing_is_too_old(arch):
    with pytest.raises(ValueError, match=f"one of sm_75, .*{arch} is too old.*sm_75"):
        softmax.compile(zeros(8), arch=arch)
    with pytest.raises(ws.Error, match=f"{arch} is too old.*sm_75.*WARPSIMD_BACKEND=emulator"):
        compile_cuda("", arch)  # as a launch does


def test_a_card_that_the_compiler_does_not_know():
    with pytest.raises(ws.Error, match=r"NVRTC \d+\.\d+ cannot compile for sm_990: `python -m warpsimd`"):
        compile_cuda("", "sm_990")
