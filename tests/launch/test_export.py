"""Saved kernels: nvcc builds them, C calls them, and a mock of the CUDA runtime shows what they launch."""

import ctypes
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import warpsimd as ws
from tests.launch import export_calls
from tests.launch.export_calls import (
    INVALID_VALUE,
    STREAM,
    SUCCESS,
    array,
    axpy,
    axpy_in_place,
    biased,
    columns,
    imagined,
    looked_up,
    matrices,
    odd_names,
    permuted,
    rows,
    tensor_cores,
    tiles,
    transposed,
)
from tests.support import assert_same_bits
from warpsimd.codegen.cuda.printer import to_cuda
from warpsimd.emulator.batches import Emulator
from warpsimd.launch import program
from warpsimd.runtime import cards
from warpsimd.runtime.tensor_maps import TensorMap

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

# For each C function, calls that it must accept. The first is the example that it is compiled for.
ACCEPTED = {
    "axpy": lambda: [axpy(), axpy(1), axpy(100_003)],
    "axpy_in_place": lambda: [axpy_in_place(), axpy_in_place(77)],
    "columns": lambda: [columns(), columns(301, lambda x: (x[::-1, 0], x[:, 0], x[::-1, 4]))],
    "rows": lambda: [rows(3, 5), rows(70, 9), rows(1, 2), rows(2, 1)],
    "wide_rows": lambda: [rows(2, width=20_000), rows(3, width=20_000)],
    "biased": lambda: [biased(3, 5, 20), biased(41, 2, 32)],
    "transposed": lambda: [transposed(300, 7), transposed(1000, 3)],
    "permuted": lambda: [permuted(60, 3, 92), permuted(124, 5, 56)],
    "looked_up": lambda: [looked_up(300, 7, 5), looked_up(1000, 3, 90)],
    "matrices": lambda: [matrices(3, 5), matrices(70, 2)],
    "tiles": lambda: [tiles(200, 136), tiles(5, 400)],
    "odd_names": lambda: [odd_names(), odd_names((1, 5))],
    "tensor_cores": lambda: [tensor_cores()],
}
each_function = pytest.mark.parametrize("name", ACCEPTED)


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")  # not even a warning
    return done.stdout


def header_of(path):
    """The nvcc command and the prototype."""
    header = re.sub("(?m)^//", "", path.read_text().partition("#include")[0])
    return shlex.split(re.search("nvcc .*", header)[0]), re.search(r"int \w+\([^)]*\);", header)[0]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Each file is built by the command that it gives."""
    folder, compiled = tmp_path_factory.mktemp("saved"), {}
    for name, calls in ACCEPTED.items():
        compiled[name] = calls()[0].apply("compile")
        compiled[name].save(folder / f"{name}.cu", name=name)
        run(*header_of(folder / f"{name}.cu")[0], "-Xcompiler=-fPIC,-Wall", cwd=folder)
    shutil.copy(Path(__file__).with_name("mock_cudart.c"), folder)
    run("nvcc", "-c", "-Xcompiler=-fPIC", "mock_cudart.c", cwd=folder)
    return SimpleNamespace(folder=folder, compiled=compiled, objects=[f"{name}.o" for name in ACCEPTED])


def link(built, output, *arguments):
    run("nvcc", "--no-device-link", "-o", output, *arguments, *built.objects, cwd=built.folder)
    return built.folder / output


@pytest.fixture(scope="module")
def mocked(built):
    options = "-shared", "-cudart=none", "-Xlinker=-Bsymbolic"  # the real runtime may be loaded too
    return ctypes.CDLL(link(built, "mocked.so", *options, "mock_cudart.o"))


@pytest.fixture
def launch(mocked):
    """Calls a C function, and gives its status and its launches, with parameters of the given sizes."""

    def launch(name, values, sizes=(), status=SUCCESS, ptx_version=90, shared_limit=227 * 1024, card=90):
        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(ctypes.c_void_p))
        def record(settings, parameters):
            launches.append((settings[:9], [ctypes.string_at(parameters[i], n) for i, n in enumerate(sizes)]))
            return status

        launches = []
        ctypes.c_void_p.in_dll(mocked, "on_launch").value = ctypes.cast(record, ctypes.c_void_p).value
        ctypes.c_int.in_dll(mocked, "capability").value = card
        ctypes.c_int.in_dll(mocked, "ptx_version").value = ptx_version
        ctypes.c_int.in_dll(mocked, "shared_limit").value = shared_limit
        return getattr(mocked, name)(*values), launches

    return launch


@pytest.fixture
def from_python(monkeypatch):
    """Gives the settings and the parameters with which Python would launch a lowered kernel for a call."""
    seen, maps, flatten = SimpleNamespace(), [], program._flatten

    def encode_as_the_mock_does(*arguments):
        numbers = [int(y) % 2**32 for x in arguments for y in (x if isinstance(x, list) else [x])]
        maps.append((ctypes.c_uint32 * 32)(*numbers))
        maps[-1][2], maps[-1][31] = numbers[2] | 1 << 21, numbers[2]
        return 0, SimpleNamespace(getPtr=lambda: ctypes.addressof(maps[-1]))

    def from_python(call, lowered):
        with ws.backend("lowered"):
            call.apply("__call__")
        source, flat = to_cuda(lowered), seen.flat + seen.values[len(seen.flat) :]
        parameters = [flat[i] for i in source.params]
        parameters += [TensorMap(flat[x.param], x, cards.card_of(None)) for x in source.boxes]
        settings = [*(*seen.blocks, 1, 1)[:3], source.threads, 1, 1, source.shared_bytes, STREAM]
        return [*settings, lowered.function.dependent], [*map(program.as_bytes, parameters)]

    monkeypatch.setattr("cuda.bindings.driver.cuTensorMapEncodeTiled", encode_as_the_mock_does)
    monkeypatch.setattr(program, "_flatten", lambda x: vars(seen).update(flat=flatten(x)) or seen.flat)
    monkeypatch.setattr(Emulator, "run", lambda _, blocks, x, *__: vars(seen).update(blocks=blocks, values=x))
    return from_python


@needs_nvcc
@each_function
@pytest.mark.slow
def test_the_launch_is_the_one_that_python_makes(built, launch, from_python, name):
    for call in ACCEPTED[name]():
        settings, parameters = from_python(call, built.compiled[name]._kernel)
        assert launch(name, call.in_c(), [*map(len, parameters)]) == (SUCCESS, [(settings, parameters)])


@needs_nvcc
@pytest.mark.parametrize("card", [90, 100, 103, 110, 120, 121, 130])
@pytest.mark.parametrize(
    ("shape", "strides", "is_small"),
    [
        ([2, 200, 256], [0, 256, 1], True),
        ([2, 200, 256], [8, 8, 1], True),
        ([2, 200, 256], [200 * 256, 256, 1], False),
        ([2, 256, 256], [0, 256, 1], False),  # exactly 128 KB
        ([2, 256, 248], [0, 256, 1], True),
    ],
)
def test_a_small_arrays_map_is_mended_on_blackwell_alone(
    built, launch, from_python, pretend, card, shape, strides, is_small
):
    """The mocks set the bit in every map. A kernel for sm_90 reaches a later card as PTX."""
    pretend(cards.H100._replace(capability=card))
    call = tiles(*shape[1:], imagined(array(2**17, dtype=np.float16), shape, strides))
    settings, parameters = from_python(call, built.compiled["tiles"]._kernel)
    assert launch("tiles", call.in_c(), [*map(len, parameters)], card=card)[1] == [(settings, parameters)]
    boxes = to_cuda(built.compiled["tiles"]._kernel).boxes
    (map_of_x,) = (x for x, box in zip(parameters[-len(boxes) :], boxes, strict=True) if box.param == 0)
    assert int.from_bytes(map_of_x, "little") >> 85 & 1 == (not is_small or card in (90, 130))


@needs_nvcc
def test_the_examples_cover_what_a_launcher_must_mind(built):
    sources = {name: to_cuda(x._kernel) for name, x in built.compiled.items()}
    assert len(sources["tiles"].boxes) == 4
    assert sources["tiles"].shared_bytes > 48 * 1024
    assert sources["tensor_cores"].uses_wgmma
    assert sources["axpy"].entry == sources["axpy_in_place"].entry
    assert all(text in sources["odd_names"].text for text in ("M_PI_2", "table0", "printf"))


def overlapping(n):
    memory = array(2 * n)
    return axpy(n, x=memory[:n], out=memory[n - 4 :][:n])


REFUSED = {
    "a misaligned pointer": ("axpy", lambda: axpy(x=array(1000, offset=2))),
    "a stride that is not 1": ("axpy", lambda: axpy(y=array(2000)[::2])),
    "a size of 2^31": ("axpy_in_place", lambda: axpy(out=imagined(array(4), [2**31]))),
    "a stride of 2^31": ("columns", lambda: columns(1, lambda x: (imagined(x, [1], [2**31]), *x.T[1:3]))),
    "in place": ("axpy", lambda: axpy(y=(y := array(1000)), out=y)),
    "an overlap at the end": ("axpy", lambda: overlapping(1000)),
    "one column twice": ("columns", lambda: columns(9, lambda x: (x[:, 0], x[:, 2], x[::-2, 2]))),
    "a diagonal through a column": (
        "columns",
        lambda: columns(9, lambda x: (x[:, 0], x[:, 3], x[:, 2:].diagonal())),
    ),
    "a broadcast result": ("columns", lambda: columns(9, lambda x: (*x.T[:2], imagined(array(1), [9], [0])))),
    "a negative grid": ("axpy", lambda: axpy(warps=-1)),
    "too many warps": ("axpy", lambda: axpy(warps=2**32 + 1)),
    "too many blocks on an axis": ("odd_names", lambda: odd_names((1, 65536))),
    "too many warps in blocks": ("odd_names", lambda: odd_names((2**30, 3))),
    "a narrower row": ("rows", lambda: rows(3, 5, width=16)),
    "a narrower result": ("rows", lambda: rows(3, 5, out=array(3, 5, 20)[..., :16])),
    "unequal shapes": ("rows", lambda: rows(3, 5, scale=array(2, 5))),
    "axes that do not merge": ("rows", lambda: rows(3, 5, scale=array(3, 6)[:, :5])),
    "gaps between rows": ("rows", lambda: rows(3, 5, x=array(3, 5, 24)[..., :20])),
    "results that overlap": (
        "rows",
        lambda: rows(3, 5, out=(x := array(3, 5, 20)), peak=x.reshape(-1, 5)[4:7]),
    ),
    "a misaligned stride": ("biased", lambda: biased(3, 5, 22)),
    "a row beyond its vector": ("biased", lambda: biased(3, 5, 36)),
    "a result in a table": ("looked_up", lambda: looked_up(300, 7, 5, lambda i: i.T.reshape(-1, 4))),
    "a short bias": ("biased", lambda: biased(3, 5, 20, bias=array(1))),
    "an overlap that is not in place": ("transposed", lambda: transposed(300, 7, shift=4)),
    "a tile that is not transposed": ("permuted", lambda: permuted(60, 3, 92, x=array(60, 3, 92))),
    "rows of a tile that differ": (
        "permuted",
        lambda: permuted(60, 3, 92, factor=imagined(array(60, 92), [60, 3, 92], [92, 0, 1])),
    ),
    "rows of a matrix that differ": ("matrices", lambda: matrices(3, 5, bias=array(4, 12))),
    "a shorter matrix": ("matrices", lambda: matrices(3, 5, m=array(3, 5, 4, 12)[:, :, :3])),
    "a stride that TMA lacks": ("tiles", lambda: tiles(5, 8, array(2, 5, 8, dtype=np.float16)[::-1])),
    "a size that TMA lacks": (
        "tiles",
        lambda: tiles(5, 8, imagined(array(8, dtype=np.float16), [2, 2**31 - 9, 8], [0, 0, 1])),
    ),
}


@needs_nvcc
@pytest.mark.parametrize("cause", REFUSED)
def test_a_broken_assumption_is_refused(launch, cause):
    name, call = REFUSED[cause]
    assert launch(name, call().in_c()) == (INVALID_VALUE, [])


@needs_nvcc
@pytest.mark.parametrize(
    ("name", "place", "number"),
    [("axpy", 3, 0), ("axpy", 4, -1), ("transposed", 3, 2), ("transposed", 10, 7), ("transposed", 11, 7)],
    ids=["a null pointer", "a negative size", "an axis that was 1", "another", "an axis that was broadcast"],
)
@pytest.mark.slow
def test_one_wrong_number_is_refused(launch, name, place, number):
    call = ACCEPTED[name]()[0]
    values = call.in_c()
    values[place].value = number
    assert launch(name, values) == (INVALID_VALUE, [])


@needs_nvcc
def test_an_empty_grid_does_nothing(launch):
    for name, call in [
        ("axpy", axpy(warps=0)),
        ("odd_names", odd_names((3, 0))),
        ("rows", rows(0, 5)),
        ("biased", biased(3, 5, 0)),
    ]:
        assert launch(name, call.in_c()) == (SUCCESS, [])


@needs_nvcc
def test_only_code_that_waits_may_start_early(launch):
    """Code for sm_80 lacks the wait, even on a card that has it."""
    call = transposed(300, 7)
    for ptx_version, is_early in (80, False), (90, True), (120, True):
        _, [(settings, _)] = launch("transposed", call.in_c(), ptx_version=ptx_version)
        assert settings[-1] == is_early


@needs_nvcc
def test_the_errors_of_the_runtime_are_returned(launch):
    call = tiles(200, 136)
    assert launch("tiles", call.in_c(), status=209)[0] == 209
    assert launch("tiles", call.in_c(), shared_limit=48 * 1024) == (INVALID_VALUE, [])


C_PROGRAM = """
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
%s
int main(void) {
  _Alignas(16) static float x[8], y[8], out[8];
  int empty = axpy(NULL, 0, 2.0, x, 8, 1, y, 8, 1, out, 8, 1);
  int stepped = axpy_in_place(NULL, 1, 2.0, x, 4, 2, y, 8, 1, y, 8, 1);
  printf("%%d %%d", empty, stepped);
}
"""


@needs_nvcc
def test_a_c_program_links_with_all_the_files_and_the_real_runtime(built):
    prototypes = [header_of(built.folder / f"{name}.cu")[1] for name in ACCEPTED]
    (built.folder / "main.c").write_text(C_PROGRAM % "\n".join(prototypes))
    executable = link(built, "main", "-Xcompiler=-Wall,-pedantic", "main.c")
    assert run(executable, cwd=built.folder) == f"{SUCCESS} {INVALID_VALUE}"


@needs_nvcc
def test_the_command_gives_the_arithmetic_of_nvrtc_and_a_plain_one_fails(tmp_path):
    x, y = array(64), array(64, dtype=np.float64)
    compiled = ws.jit(lambda x, y: (x * x + 1, (1 / x).sqrt(), y * y - y, x.mul_add(x, x))).compile(x, y)
    compiled.save(path := tmp_path / "sums.cu")
    run(*("-ptx" if word == "-c" else word for word in header_of(path)[0]), cwd=tmp_path)
    arithmetic = re.compile(r"\b(?:fma|add|sub|mul|div|rcp|sqrt)\.(?:\w+\.)*f\d\d").findall
    assert {"fma.rn.f32", "mul.rn.f32", "sub.rn.f64"} < {*arithmetic(compiled.ptx)}
    assert sorted(arithmetic(path.with_suffix(".ptx").read_text())) == sorted(arithmetic(compiled.ptx))
    plain = subprocess.run(["nvcc", "-c", path], cwd=tmp_path, capture_output=True, text=True)
    assert plain.returncode
    assert "pass --fmad=false" in plain.stderr


def test_the_file_gives_its_command_and_prototype(tmp_path):
    odd_names().apply("compile").save(path := tmp_path / "two words.cu")
    command, prototype = header_of(path)
    assert command[-3:] == ["-arch=sm_90", "-c", "two words.cu"]
    assert " ".join(prototype.split()) == (
        "int launch_gr_xf6_xdfe( void* stream, int64_t blocks0, int64_t blocks1, int8_t double_value, "
        "bool stream_value, float gr_xf6_xdfe_value, const float* x_data, int64_t x_size0, "
        "int64_t x_stride0, float* x_2_data, int64_t x_2_size0, int64_t x_2_size1, int64_t x_2_size2, "
        "int64_t x_2_stride0, int64_t x_2_stride1, int64_t x_2_stride2, const uint16_t* unused_data, "
        "int64_t unused_size0, int64_t unused_stride0, const float* warps_0_data);"
    )
    assert "//   are_apart(x_array, x_2_array)\n" in path.read_text()
    assert Path(export_calls.__file__).name not in path.read_text()


@pytest.mark.parametrize(
    "name", ["", "2d", "größe", "a b", "f();//", 7, "double", "class", "restrict", "exp"]
)
def test_a_name_that_c_cannot_have_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match=f"`name` .*{re.escape(repr(name))}"):
        axpy().apply("compile").save(tmp_path / "saxpy.cu", name=name)
    assert not any(tmp_path.iterdir())


def test_a_checked_kernel_is_refused(tmp_path):
    with pytest.raises(ValueError, match="checked=True"):
        ws.jit(lambda x: x // x, checked=True).compile(array(8, dtype=np.int32)).save(tmp_path / "checked.cu")


@pytest.fixture(scope="module")
def library(built):
    return ctypes.CDLL(link(built, "real.so", "-shared"))


@needs_nvcc
@pytest.mark.real_gpu
@each_function
def test_the_gpu_gives_the_bits_of_the_emulator(cupy, library, name):
    if cupy.cuda.Device().compute_capability != "90":
        pytest.skip("the files are built for sm_90")
    stream, copies = cupy.cuda.Stream(non_blocking=True), {}

    def address_on_gpu(x):
        """In a copy of all the bytes that `placed` made, so that alignment and overlaps carry over."""
        whole = x
        while whole.base is not None:
            whole = whole.base
        if id(whole) not in copies:
            copy = cupy.empty(whole.size + 16, np.uint8)[whole.ctypes.data % 16 :][: whole.size]
            copy.set(whole)
            copies[id(whole)] = whole, copy
        return copies[id(whole)][1].data.ptr + x.ctypes.data - whole.ctypes.data

    for call in ACCEPTED[name]():
        values = call.in_c(stream.ptr, address_on_gpu)
        cupy.cuda.Device().synchronize()
        assert getattr(library, name)(*values) == SUCCESS
        call.apply("__call__")
    stream.synchronize()
    for on_host, on_gpu in copies.values():
        assert_same_bits(on_gpu.get(), on_host)
