"""What the "cpu" backend compiles, for this CPU and for others. The `backend` fixture checks its results."""

import ctypes
import mmap
import platform
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

import warpsimd as ws
from examples.mandelbrot import escape_time
from examples.softmax import softmax
from tests.random_programs.kinds import seeds_of_kind
from tests.random_programs.runner import Batch
from tests.support import FLOATS, ROOT, assert_same_bits, each_dtype, mixed
from warpsimd import Simd, f32, i32
from warpsimd.codegen.cpu import llvm
from warpsimd.codegen.cpu.target import Target
from warpsimd.experimental import copy_async, mbarrier, mma, shared
from warpsimd.language.operands import wrap
from warpsimd.language.tracing import apply

ARM = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma,+f16c")
AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx2,+avx512f,+fma,+f16c")
ROWS = np.zeros((3, 1000), np.float32)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with ws.backend("cpu"):
        yield


@pytest.fixture
def oldest_cpu(monkeypatch):
    """Compiles for the first x86-64, which has no fma, no f16 and no rounding instructions."""
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86 CPU")
    target = Target(llvm.host().triple, "x86-64")
    monkeypatch.setattr(llvm, "host", lambda: target)


def on_emulator(function, *arrays):
    with ws.backend("emulator"):
        return function(*arrays)


@pytest.mark.parametrize(
    ("target", "fma", "product"),
    [
        (AVX2, r"vfmadd\w+ps\s.*%ymm", r"vmulps\s.*%ymm"),
        (AVX512, r"vfmadd\w+ps\s.*%zmm", r"vmulps\s.*%zmm"),
        (ARM, r"fmla\s+v\d+\.4s", r"fmul\s+v\d+\.4s"),
    ],
    ids=["avx2", "avx512", "aarch64"],
)
def test_rows_and_the_loops_of_elements_become_vector_instructions(monkeypatch, target, fma, product):
    monkeypatch.setattr(llvm, "host", lambda: target)
    compiled = softmax.compile(ROWS, arch="cpu")
    assert "math(" in compiled.ir
    assert f"<{target.lanes} x float>" in compiled.llvm
    assert re.search(fma, compiled.assembly)
    assert re.search(product, escape_time.compile(ROWS, ROWS, arch="cpu").assembly)


@pytest.mark.parametrize("target", [ARM, Target(AVX2.triple, "x86-64")], ids=["aarch64", "oldest x86"])
def test_no_cpu_needs_a_function_that_libc_lacks(monkeypatch, target):
    @ws.kernel
    def mixture(x, counts):
        v = Simd[f32, 40].load(x[ws.warp_id()])
        for T in ws.f16, ws.bf16, ws.f64, ws.u64:
            v = (v.cast(T) * v.reverse().cast(T)).cast(ws.f8e4m3).cast(f32).exp2(fast=True)
        ws.barrier()
        ws.atomic_add(counts, v.cast(i32), 1)
        ws.atomic_max(x, (0, 0), v.reduce_sum())
        tile, full = shared(ws.f16, (16, 16)), mbarrier(2)
        copy_async(tile, x.view(ws.f16), full)
        full.arrive()
        full.wait(0)
        mma(tile, tile, Simd[f32, (16, 16)].splat(0)).store(x)

    monkeypatch.setattr(llvm, "host", lambda: target)
    assembly = mixture[1, 2].compile(ROWS, np.zeros(9, np.int32), arch="cpu").assembly
    assert "kernel:" in assembly
    assert not re.findall(r"\b__\w+", assembly)


def test_the_code_hardly_grows_with_the_width():
    narrow, wide = (softmax.compile(np.zeros((2, n), np.float32), arch="cpu").llvm for n in (2**12, 2**20))
    assert len(wide) < 2 * len(narrow)


def test_the_widest_row_needs_no_stack():
    def run():
        with ws.backend("cpu"):
            return function(x)

    function = ws.jit(lambda x: (x - x.reduce_max()).scan_sum() if x[0] > 0 else x / x.reduce_sum())
    x = abs(np.random.default_rng(0).standard_normal((2, 2**20))) * [[1], [-1]]
    usual = threading.stack_size(2**20)
    try:
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(run).result()
    finally:
        threading.stack_size(usual)
    assert_same_bits(result, on_emulator(function, x))


def test_vectors_that_are_never_alive_at_once_share_their_memory():
    def normalised(x, times):
        for _ in range(times):
            x = x / x.reduce_sum()
        return x

    def bytes_for(times):
        text = ws.jit(lambda x: normalised(x, times)).compile(ROWS, arch="cpu").llvm
        return max(map(int, re.findall(r"ptr %frame, i64 (\d+)", text)))

    assert bytes_for(30) == bytes_for(3)


def test_a_cpu_with_no_fma_rounds_once(oldest_cpu):
    a, b = np.random.default_rng(0).standard_normal((2, 100))
    fused = ws.elementwise(lambda a, b: a.mul_add(b, -(a * b)))
    assert "vfmadd" not in fused.compile(a, b, arch="cpu").assembly
    for x, y in (a, b), (a.astype(np.float32), b.astype(np.float32)):
        errors = [
            Fraction(float(p)) * Fraction(float(q)) - Fraction(float(p * q))
            for p, q in zip(x, y, strict=True)
        ]
        assert fused(x, y).tolist() == errors


@each_dtype(FLOATS)
def test_the_oldest_cpu_has_the_same_bits(oldest_cpu, dtype):
    @ws.elementwise
    def several(a, b):
        casts = (a.cast(T) for T in (ws.f16, ws.bf16, f32, ws.u64, i32))
        return a.mul_add(b, a), a.floor(), a.round_ties_even(), a % b, a.simd_max(b), a.exp(), *casts

    a, b = mixed(np.random.default_rng(0), dtype, (2, 3001))
    for ours, expected in zip(several(a, b), on_emulator(several, a, b), strict=True):
        assert_same_bits(ours, expected)


def test_the_oldest_cpu_converts_every_f16_and_every_tie_between_two(oldest_cpu):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_same_bits(ws.elementwise(lambda x: x.cast(f32))(halves), halves.astype(np.float32))
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = np.float32([*(finite[1:] + finite[:-1]) / 2, 65520, -65520])
    near = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    with np.errstate(over="ignore"):
        assert_same_bits(ws.elementwise(lambda x: x.cast(ws.f16))(near), near.astype(np.float16))


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [8, 32])
@pytest.mark.parametrize("kind", ["vectors", "matrices", "products", "narrow_rows", "own_paths"])
def test_the_width_of_the_machine_changes_no_bit(monkeypatch, lanes, kind):
    monkeypatch.setattr(Target, "lanes", lanes)
    assert Batch([next(seeds_of_kind(kind, 1000 * lanes))]).failures("cpu") == []


@pytest.mark.parametrize(
    ("width", "lines"), [(5, {}), (301, {}), (120, {"columns": 40}), (120, {"columns": 5, "axis": 0})]
)
def test_a_scan_in_reverse_keeps_the_order_of_its_sums(width, lines):
    @ws.jit
    def scans(x):
        operands, attrs = (x._value, f32(-0.0)._value), {"fold": "add", "reverse": True, **lines}
        return tuple(wrap(apply("scan", *operands, **attrs, exclusive=flag)) for flag in (False, True))

    x = np.random.default_rng(0).standard_normal((3, width), np.float32)
    assert_same_bits(scans(x), on_emulator(scans, x))


@pytest.mark.parametrize(("step", "is_one_load"), [(4, True), (8, False)])
def test_a_gather_of_adjacent_runs_is_one_load(step, is_one_load):
    @ws.kernel
    def totals(x, out):
        index = ws.warp_id() * 64 * step + Simd[i32, 64].iota() * step
        sum(Simd[f32, 64].gather(x, index, run=4)).store(out)

    text = totals[1].compile(np.zeros(512, np.float32), np.zeros(64, np.float32), arch="cpu").llvm
    assert (f"load <{4 * llvm.host().lanes} x float>" in text) == is_one_load


@pytest.mark.skipif(sys.platform != "linux", reason="needs a sparse file")
def test_adjacent_indices_may_wrap_within_an_array(tmp_path):
    @ws.kernel
    def increment(x, first):
        index = Simd[ws.u32, 32].iota() + first
        (Simd[ws.u8, 32].gather(x, index) + 1).scatter(x, index)

    x = np.asarray(np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=2**32 + 64))
    x[:32] = 7
    increment[1](x, np.uint32(2**32 - 3))
    assert x[:32].tolist() == [8] * 29 + [7] * 3
    assert x[2**32 - 4 :].tolist() == [0, 1, 1, 1] + [0] * 64


@pytest.mark.parametrize("shift", [-17, -1, 1, 17])
def test_a_vector_is_loaded_whole_before_an_overlapping_store(shift):
    copy = ws.kernel(lambda source, target: (Simd[i32, 100].load(source) + 1).store(target))
    x, expected = np.arange(200, dtype=np.int32), np.arange(200, dtype=np.int32)
    copy[1](x[50:].copy(), x[50 + shift :].copy())  # The code for arrays that are apart must not serve.
    copy[1](x[50:], x[50 + shift :])
    expected[50 + shift : 150 + shift] = expected[50:150] + 1
    assert_same_bits(x, expected)


@pytest.mark.parametrize("width", [33, 300, 1025])
@pytest.mark.parametrize("overwritten", ["the same view", "another view", "another array"])
def test_a_vector_outlives_the_elements_that_it_was_loaded_from(width, overwritten):
    V = Simd[i32, width]

    @ws.kernel
    def centre(x, other, out):
        v = V.load(x)
        total = v.reduce_sum()
        V.splat(-1).store(x if overwritten == "the same view" else other)
        (v - total).store(out)

    x, out = np.arange(width - 2, dtype=np.int32), np.zeros(width, np.int32)
    expected = np.pad(x, (0, 2)) - x.sum(dtype=np.int32)
    centre[1](x, x[:] if overwritten == "another view" else x.copy(), out)
    assert_same_bits(out, expected)


def test_a_masked_load_is_the_same_before_and_after_a_reduction():
    V = Simd[i32, 700]

    @ws.kernel
    def centre(x, out):
        v = V.load(x, fill=V.iota() * 2, mask=V.iota() % 3 == 0)
        (v - v.reduce_max()).store(out)

    x, out, places = -np.arange(700, dtype=np.int32), np.zeros(700, np.int32), np.arange(700, dtype=np.int32)
    centre[1](x, out)
    assert_same_bits(out, np.where(places % 3 == 0, x, places * 2) - 2 * 698)


def test_a_reduction_reports_the_first_bad_index_among_its_terms():
    def total(indices, table: ws.View):
        return table[indices].reduce_sum()

    indices = np.zeros(1000, np.int32)
    indices[[200, 260]] = 50, 60  # The order of the sum comes to the second one sooner.
    with pytest.raises(ws.KernelFault, match="index 50 "):
        ws.jit(total)(indices, np.ones(10, np.float32))


@pytest.mark.skipif(sys.platform != "linux", reason="needs mprotect")
@pytest.mark.parametrize("width", [96, 129, 160, 1000, 1056, 4100])
def test_a_row_is_not_read_past_its_end(width):
    size = 8 * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.float32)
    guard = ctypes.c_void_p(pages.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    row = pages[size // 4 - width : size // 4]
    row[:] = np.random.default_rng(0).standard_normal(width)
    assert_same_bits(softmax(row), on_emulator(softmax, row))


def test_the_disk_cache_is_keyed_by_the_cpu(monkeypatch, tmp_path, request):
    def call():
        assert ws.elementwise(lambda x: x * 3)(np.arange(3)).tolist() == [0, 3, 6]
        return len(compiles)

    compiles, compiled = [], llvm._compiled
    monkeypatch.setenv("WARPSIMD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(llvm, "_compiled", lambda *args: compiles.append(args) or compiled(*args))
    assert (call(), call()) == (1, 1)
    (entry,) = tmp_path.glob("*.zip")
    entry.write_bytes(entry.read_bytes()[:-99])
    assert (call(), call()) == (2, 2)
    renamed = llvm.host()._replace(name="generic")
    monkeypatch.setattr(llvm, "host", lambda: renamed)
    assert (call(), call()) == (3, 3)


def test_another_kernels_cache_entry_is_not_run(monkeypatch, tmp_path):
    monkeypatch.setenv("WARPSIMD_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        assert ws.elementwise(lambda x: x * 3)(np.arange(3)).tolist() == [0, 3, 6]
        assert ws.elementwise(lambda x: x + 3)(np.arange(3)).tolist() == [3, 4, 5]
        first, second = entries = [*tmp_path.glob("*.zip")]
        for entry, content in zip(entries, [second.read_bytes(), first.read_bytes()], strict=True):
            entry.write_bytes(content)


def test_an_interrupted_compile_leaves_nothing_that_crashes_the_garbage_collector(tmp_path):
    script = """if True:
        import gc, os, sys
        os.environ["WARPSIMD_CACHE_DIR"] = sys.argv[1]
        import llvmlite.binding, numpy as np, warpsimd as ws
        from unittest.mock import patch
        def interrupted():
            try:
                double(np.arange(2))
            except KeyboardInterrupt as error:
                cycle = error
        double = ws.elementwise(lambda x: 2 * x)
        with ws.backend("cpu"):
            with patch.object(llvmlite.binding.TargetMachine, "emit_object", side_effect=KeyboardInterrupt):
                interrupted()
            gc.collect()
            print(double(np.arange(2)))
    """
    command = [sys.executable, "-c", script, tmp_path]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "[0 2]\n"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vectors", "matrices", "products"])
def test_the_oldest_cpu_gathers_and_multiplies_with_the_same_bits(oldest_cpu, kind):
    assert Batch([next(seeds_of_kind(kind, 5000))]).failures("cpu") == []


def test_without_llvmlite_only_this_backend_is_missing():
    script = """if True:
        import sys
        sys.modules["llvmlite"] = None
        import numpy as np, warpsimd as ws
        double = ws.elementwise(lambda x: 2 * x)
        print(double(np.arange(2)))
        with ws.backend("cpu"):
            double(np.arange(2))
    """
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert result.stdout == "[0 2]\n"
    assert re.search(r"Error: .*needs llvmlite.*pip install 'warpsimd\[cpu\]'", result.stderr)
