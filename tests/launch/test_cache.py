"""The caches never change a result, and stay bounded. test_captures.py has the ways to rebind a variable."""

import gc
import keyword
import os
import re
import signal
import subprocess
import sys
import time
import weakref

import numpy as np
import pytest

import warpsimd as ws
from tests.language.test_first_functions import softmax
from tests.support import ROOT, assert_same_bits, placed
from warpsimd.codegen import disk_cache
from warpsimd.codegen.cuda import nvrtc
from warpsimd.control import calls
from warpsimd.launch import decorated

X = placed(np.arange(8, dtype=np.float32))
KB = 1024
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and file modes")


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("WARPSIMD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("WARPSIMD_CACHE_MB", raising=False)
    nvrtc.compile_cuda.cache_clear()
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch, folder):
    """Counts NVRTC's runs, with an empty cache."""
    runs, run = [], nvrtc._run
    monkeypatch.setattr(nvrtc, "_run", lambda *args: runs.append(None) or run(*args))
    return runs


def start(script, *arguments, **settings):
    return subprocess.Popen(
        [sys.executable, "-c", script, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | settings,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return output


# What is compiled

FACTOR = 2


def helper(x):
    return x + 1


def test_rebinding_gives_new_machine_code_and_undoing_it_gives_the_old(monkeypatch, compiles):
    offset = 5
    function = ws.jit(lambda x: helper(x) * FACTOR + offset)
    cubins = [function.compile(X).cubin]
    with monkeypatch.context() as patch:
        for name, value in ("FACTOR", 3), ("helper", lambda x: x * x):
            patch.setitem(globals(), name, value)
            cubins.append(function.compile(X).cubin)
        offset = 6
        cubins.append(function.compile(X).cubin)
        assert_same_bits(function(X), X * X * 3 + 6)
    offset = 5
    assert function.compile(X).cubin == cubins[0]
    assert len(set(cubins)) == len(compiles) == 4


DEMANDING_KERNELS = """
import hashlib, numpy as np, warpsimd as ws
from warpsimd import kernels
from warpsimd.ir.text import format_function
from warpsimd.launch.program import Program
from warpsimd.runtime.cards import H100

def print_source(program, backend, blocks, arguments):
    for capability in 80, 90:
        lowered = program.lowered_for(arguments, H100._replace(capability=capability), blocks[0])
        texts = *map(format_function, (program.function, lowered.lowered.function)), lowered.source.text
        print(program.function.name, hashlib.sha256(repr(texts).encode()).hexdigest())

Program.run = print_source

@ws.jit
def branches(x, n):
    low, high, state, pair = x, -x, {"sum": x, "count": 0, "last": x}, [x, x]
    for i in range(n):
        if low.reduce_sum() > i:
            low, high, state["last"] = high * 2, low.reverse(), low
            continue
        while (high < 9).any():
            high, pair[1] = high + 1, pair[0] - high
            state["count"] += 1
            if state["count"] > n:
                break
        state["sum"] += pair[1]
    return low + high + state["sum"] + state["last"], state["count"]

def zeros(*shape, dtype=np.float32):
    raw = np.zeros(np.prod(shape) * np.dtype(dtype).itemsize + 16, np.uint8)
    return raw[-raw.ctypes.data % 16 :][: raw.size - 16].view(dtype).reshape(shape)

branches(zeros(3, 40), 4)
for dtype in np.float32, ws.bf16:
    kernels.matmul(zeros(512, 256, dtype=dtype), zeros(256, 512, dtype=dtype))
for width in 33, 20_000:
    kernels.softmax(zeros(3, width, dtype=np.float16))
kernels.sort(zeros(3, 300))
kernels.topk(zeros(3, 256), 8)
kernels.cumsum(zeros(20_000), 0)
"""


@pytest.mark.slow
def test_the_source_does_not_depend_on_the_hash_seed():
    processes = [start(DEMANDING_KERNELS, PYTHONHASHSEED=seed) for seed in "012"]
    first, *others = (output_of(process).splitlines() for process in processes)
    assert len(first) >= 16
    assert others == [first, first]


AWKWARD_NAMES = """
def größe(int, lane, float, __syncwarp, 名前, _1, t0):  # */ " ??/ \\\\
    template = int + lane * float  # \\\\
    f16 = template - __syncwarp + 名前 + _1 + t0
    return f16 * f16
"""


def test_names_and_paths_stay_text(backend, tmp_path):
    path = tmp_path / 'a "b" \\ é\n#error ??/.py'.replace("/", "")
    path.write_text(AWKWARD_NAMES, encoding="utf-8")
    namespace = {}
    exec(compile(AWKWARD_NAMES, str(path), "exec"), namespace)
    function, x = ws.jit(namespace["größe"]), np.arange(5.0)
    assert_same_bits(function(*[x] * 7), (x * x + 3 * x) ** 2)
    assert function.compile(*[x] * 7).cuda.isascii()


RESERVED_WORDS = """
alignas alignof and_eq asm auto bitand bitor bool case catch char char16_t compl const const_cast constexpr
decltype default delete do double enum explicit export extern false float friend goto inline int long main
mutable namespace new noexcept not_eq nullptr operator private protected public register short signed sizeof
static static_assert struct switch template this thread_local throw true typedef typeid typename union
unsigned using virtual void volatile wchar_t xor NULL threadIdx blockIdx warpSize printf dim3 float4 size_t
__global__ __shared__ __CUDA_ARCH__ ALL_LANES Run f32 load_run _ __ é è 名前 Δt
"""


@pytest.mark.parametrize("entry", ["main", "template", "printf", "load_run", "_", "名前"])
def test_any_name_serves_for_a_kernel_an_array_or_a_variable(entry, tmp_path):
    names = [name for name in RESERVED_WORDS.split() if not keyword.iskeyword(name)]
    lines = [f"def {entry}({', '.join(names)}):", "    total = 0"]
    for name in names:
        lines += [f"    {name} = {name}[0] + total", f"    total = {name} + 1"]
    lines += ["    shared = ws.shared(ws.f32, 1)", "    shared[0] = total", "    out[0] = shared[0]"]
    lines[0] = lines[0].replace("(", "(out, ")
    (path := tmp_path / "names.py").write_text("\n".join(lines), encoding="utf-8")
    exec(compile(path.read_text("utf-8"), str(path), "exec"), namespace := {"ws": ws})
    launch, out = ws.kernel(namespace[entry])[1, 1], np.zeros(1, np.float32)
    launch(out, *[X[2:]] * len(names))
    assert out[0] == 3 * len(names)
    compiled = launch.compile(out, *[X[2:]] * len(names))
    assert compiled.cuda.isascii()
    assert compiled.cubin.startswith(b"\x7fELF")


# Damage and other processes


def test_a_damaged_entry_is_made_again(compiles, folder):
    first = softmax.compile(X)
    (entry,) = folder.glob("*.zip")
    good = entry.read_bytes()
    entry.unlink()
    assert (softmax.compile(X), len(compiles)) == (first, 1)  # from memory
    damaged = good[:100], good[:-1], good[:200] + b"damage" + good[206:], bytes(len(good)), b""
    for runs, content in enumerate([good, *damaged], 1):
        entry.write_bytes(content)
        for _ in range(2):  # the second time it has been mended
            nvrtc.compile_cuda.cache_clear()
            assert (softmax.compile(X), len(compiles)) == (first, runs)


def test_the_architecture_the_options_and_the_compiler_are_in_the_key(compiles, monkeypatch):
    assert softmax.compile(X, arch="sm_80").cubin != softmax.compile(X).cubin
    module, version = nvrtc._nvrtc()
    other = module, (version[0], version[1] - 1)  # a later one could take options that this one lacks
    for name, value in ("OPTIONS", (*nvrtc.OPTIONS, "-DUNUSED")), ("_nvrtc", lambda: other):
        monkeypatch.setattr(nvrtc, name, value)
        nvrtc.compile_cuda.cache_clear()
        softmax.compile(X)
    assert len(compiles) == 4


# Prints a digest of each of some kernels, and then how many of them NVRTC compiled.
COMPILER = """
import hashlib, sys, numpy as np, warpsimd as ws
from warpsimd.codegen.cuda import nvrtc
runs, run = [], nvrtc._run
nvrtc._run = lambda *args: runs.append(None) or run(*args)
function = ws.jit(lambda x: x * x)
exec({!r})
for width in sys.argv[1:]:
    compiled = function.compile(np.zeros(int(width), np.float32))
    print(hashlib.sha256(compiled.cubin + compiled.ptx.encode()).hexdigest())
print(len(runs))
"""


def compile_elsewhere(*widths, first="", **settings):
    *digests, runs = output_of(start(COMPILER.format(first), *widths, **settings)).split()
    return digests, int(runs)


@pytest.mark.parametrize("megabytes", ["1024", "0.015"], ids=["roomy", "evicting"])
@pytest.mark.slow
def test_eight_processes_compile_into_one_folder(folder, tmp_path, megabytes):
    widths = [3, 5, 7]
    expected, _ = compile_elsewhere(*widths, WARPSIMD_CACHE_DIR=str(tmp_path / "alone"))
    script = COMPILER.format("print(nvrtc.has_nvrtc(), flush=True); input()")
    processes = [start(script, *widths, WARPSIMD_CACHE_MB=megabytes) for _ in range(8)]
    assert [process.stdout.readline() for process in processes] == ["True\n"] * 8
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [output_of(process).split()[:-1] for process in processes] == [expected] * 8
    assert not list(folder.glob("*.tmp"))
    assert 0 < stored(folder) <= float(megabytes) * 2**20
    digests, runs = compile_elsewhere(*widths)
    assert (digests, runs > 0) == (expected, megabytes == "0.015")


# The system ends a process whose write passes this limit, with no chance to tidy up.
DIE_WHILE_WRITING = """
import resource, signal
sys.dont_write_bytecode = True
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
"""


@posix_only
@pytest.mark.slow
def test_a_process_killed_while_writing(folder, tmp_path):
    victim = start(COMPILER.format(DIE_WHILE_WRITING), 3)
    victim.communicate()
    assert victim.returncode == -signal.SIGXFSZ
    (draft,) = folder.iterdir()
    assert (draft.suffix, draft.stat().st_size) == (".tmp", 2000)
    expected, _ = compile_elsewhere(3, WARPSIMD_CACHE_DIR=str(tmp_path / "alone"))
    age(draft, 2 * disk_cache.STALE_SECONDS)
    assert [compile_elsewhere(3) for _ in range(2)] == [(expected, 1), (expected, 0)]
    assert not draft.exists()


@posix_only
def test_a_full_disk_only_costs_time(folder):
    digests, _ = compile_elsewhere(3, first=DIE_WHILE_WRITING.replace("SIG_DFL", "SIG_IGN"))
    assert not list(folder.iterdir())
    assert compile_elsewhere(3) == (digests, 1)


# File modes do not bind root, so it becomes another user for as long as it is in the cache.
WITHOUT_PRIVILEGE = """
import encodings.cp437, os
from warpsimd.codegen import disk_cache
os.chdir(os.environ["WARPSIMD_CACHE_DIR"])
os.environ["WARPSIMD_CACHE_DIR"], fetch, user = ".", disk_cache.fetch, os.geteuid()
def fetch_without_privilege(*args):
    os.seteuid(user or 65534)
    outputs = fetch(*args)
    os.seteuid(user)
    return outputs
nvrtc._run(nvrtc._nvrtc()[0], "", ("-arch=sm_90",))  # loads the rest of NVRTC
disk_cache.fetch = fetch_without_privilege
runs.clear()
"""


@posix_only
@pytest.mark.slow
def test_a_read_only_folder_is_read_and_not_written(folder):
    compile_elsewhere(3)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for path in folder, *before:
        path.chmod(0o555)
    digests, runs = compile_elsewhere(3, 5, first=WITHOUT_PRIVILEGE)
    assert (runs, {path: path.read_bytes() for path in folder.iterdir()}) == (1, before)
    folder.chmod(0o777)
    assert compile_elsewhere(3, 5, first=WITHOUT_PRIVILEGE) == (digests, 1)
    assert len([*folder.glob("*.zip")]) == 2


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.write_text("a file is in the way")
    assert softmax.compile(X).cubin.startswith(b"\x7fELF")


# The size of the folder


def is_hit(key, size=10 * KB):
    made, content = [], str(key).encode().ljust(size)
    assert disk_cache.fetch(str(key), ["part"], lambda: made.append(None) or [content]) == [content]
    return not made


def stored(folder):
    return sum(path.stat().st_size for path in folder.glob("warpsimd-*.zip"))


def age(path, seconds):
    os.utime(path, (path.stat().st_mtime - seconds,) * 2, follow_symlinks=False)


@pytest.fixture
def listings(monkeypatch):
    calls, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: calls.append(path) or scandir(path))
    return calls


def test_the_least_recently_used_entries_go(folder, monkeypatch):
    monkeypatch.setenv("WARPSIMD_CACHE_MB", "0.1")
    is_hit("favourite")
    for key in range(30):
        assert not is_hit(key)
        assert stored(folder) <= 0.1 * 2**20
        for path in folder.iterdir():  # a file system's clock may be coarse
            age(path, 10)
        assert is_hit("favourite")
    assert [is_hit(key) for key in (29, 28, 27, 26, 25, 24, 23, 0)] == [True] * 7 + [False]


def test_the_default_limit_is_one_gibibyte(folder):
    folder.mkdir()
    for digit in "012":
        with (path := folder / f"warpsimd-{digit * 64}.zip").open("wb") as file:
            file.truncate(400 * 2**20)  # with no blocks behind it
        age(path, 100 - 10 * int(digit))
    is_hit("new")
    assert stored(folder) // 2**20 == 800
    assert not (folder / f"warpsimd-{'0' * 64}.zip").exists()


def test_a_lowered_limit_holds_from_the_next_write(folder, monkeypatch):
    for key in range(20):
        is_hit(key)
    monkeypatch.setenv("WARPSIMD_CACHE_MB", "0.05")
    is_hit("new")
    assert 0 < stored(folder) <= 0.05 * 2**20
    monkeypatch.setenv("WARPSIMD_CACHE_MB", "0")
    assert [is_hit("newer"), is_hit("newer"), stored(folder)] == [False, False, 0]


@pytest.mark.parametrize("value", ["1GB", "-1", "nan", "inf", "1,5", " "])
def test_a_bad_limit(folder, monkeypatch, value):
    monkeypatch.setenv("WARPSIMD_CACHE_MB", value)
    with pytest.raises(ValueError, match=re.escape(f"WARPSIMD_CACHE_MB is {value!r}, but it takes a number")):
        softmax.compile(X)


@pytest.mark.parametrize("tally", [None, b"", b"12\n", b"0 at 0\n", b"\xff\0", b"0 at"])
def test_a_lost_damaged_or_old_tally_is_counted_again(folder, monkeypatch, tally):
    for key in range(20):
        is_hit(key)
    (folder / disk_cache.TALLY).unlink()
    if tally is not None:
        (folder / disk_cache.TALLY).write_bytes(tally)
    monkeypatch.setenv("WARPSIMD_CACHE_MB", "0.1")
    is_hit("new")
    assert 0 < stored(folder) <= 0.1 * 2**20


def test_only_our_own_files_are_removed(folder, monkeypatch, tmp_path):
    ours = f"warpsimd-{'a' * 64}"
    (folder / f"warpsimd-{'b' * 64}.zip").mkdir(parents=True)
    (tmp_path / "target").write_text("linked")
    (folder / f"warpsimd-{'c' * 64}.zip").symlink_to(tmp_path / "target")
    names = "thesis.zip", "x.tmp", f"{'a' * 64}.zip", "warpsimd-0.1.zip", f"{ours}.zip.bak", f"my-{ours}.zip"
    for name in (*names, f"warpsimd-{'b' * 64}.zip/{ours}.zip"):
        (folder / name).write_text("not ours")
    others = set(folder.rglob("*"))
    abandoned, in_progress = (folder / f"{ours}.{digit * 32}.tmp" for digit in "01")
    abandoned.touch()
    for path in abandoned, *others:
        age(path, 2 * disk_cache.STALE_SECONDS)
    in_progress.touch()
    monkeypatch.setenv("WARPSIMD_CACHE_MB", "0")
    is_hit("new")
    assert set(folder.rglob("*")) == {*others, in_progress, folder / disk_cache.TALLY}


def test_a_large_folder_is_seldom_listed(folder, monkeypatch, listings):
    monkeypatch.setenv("WARPSIMD_CACHE_MB", "1")
    for key in range(800):
        is_hit(key, KB)
    assert listings == [folder]
    for key in range(800, 1500):  # it is full after about 930
        is_hit(key, KB)
    assert 2 <= len(listings) <= 10
    later = time.time() + 2 * disk_cache.STALE_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    listings.clear()
    assert (is_hit("later", 0), is_hit("still later", 0), listings) == (False, False, [folder])


# The size of what is kept in memory


def test_old_traces_are_released(monkeypatch):
    monkeypatch.setattr(decorated, "MAX_REMEMBERED", 4)
    function, references = ws.jit(lambda x, step: step(x)), []
    for i in range(10):
        references.append(weakref.ref(step := lambda x, i=i: x + i))
        assert_same_bits(function(X, step), X + i)
    gc.collect()
    assert [reference() is not None for reference in references] == [False] * 6 + [True] * 4


def test_a_dropped_function_is_released():
    def make(table):
        return ws.jit(lambda x: x * len(table) if x.reduce_sum() > 0 else x)

    function, reference = make(table := np.zeros(3)), weakref.ref(table)
    assert_same_bits(function(X), X * 3)
    function.compile(X)
    del function, table
    gc.collect()
    assert reference() is None


def test_rewritten_code_is_bounded(monkeypatch):
    monkeypatch.setattr(calls, "_MAX_REMEMBERED", 4)
    for i in range(10):
        assert_same_bits(ws.jit(eval(f"lambda x: x + {i}"))(X), X + i)
        assert len(calls._rewritten) <= 4


def test_binaries_are_bounded(monkeypatch, folder):
    binary = [b"", b"", b"Used 8 registers"]
    monkeypatch.setattr(disk_cache, "fetch", lambda *_: binary)
    for i in range(300):
        nvrtc.compile_cuda(f"// {i}", "sm_90")
    assert nvrtc.compile_cuda.cache_info().currsize == 256


def test_the_folder_may_begin_with_a_tilde(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WARPSIMD_CACHE_DIR", "~/kernels")
    disk_cache.fetch("key", ["name"], lambda: [b""])
    assert len(list(tmp_path.glob("kernels/*.zip"))) == 1
