import contextlib
import math
import subprocess
import sys
import types

import numpy as np
import pytest

import warpsimd as ws
from tests.support import raises_at
from warpsimd import Mask, Simd, f32, i32
from warpsimd.runtime import gpu

X = np.ones((2, 8), np.float32)


def mistakes(*cases):
    return pytest.mark.parametrize(("match", "mistake"), cases, ids=[match for match, _ in cases])


@mistakes(
    (r"Simd\[f32, 8\] and Simd\[i32, 8\] have different types.*cast", lambda x: x + x.cast(i32)),
    (r"f64 and Simd\[f32, 8\] have different types", lambda x: np.float64(2) * x),
    (r"Simd\[f32, 8\] and Simd\[f32, 4\] have different widths", lambda x: x * x.extract(0, 4)),
    (r"Mask\[4\] and Simd\[f32, 8\] have different widths", lambda x: Mask[4].splat(True).select(x, 0)),
    ("different types", lambda x: x.copysign(x.cast(ws.f16))),
    ("a float does not adapt to i32", lambda x: x.cast(i32) * 0.5),
    ("300 is out of range for u8", lambda x: x.cast(ws.u8) + 300),
    ("-1 is out of range for u32", lambda x: x.cast(ws.u32) & -1),
    ("out of range for f32", lambda x: x + 1e40),
    ("out of range for f32", lambda x: x + 10**400),
    ("`/` does not divide integers", lambda x: x.cast(i32) / 2),
    ("takes integers, not Simd", lambda x: x << 1),
    ("takes floats, not Simd", lambda x: x.cast(i32).exp()),
    ("takes floats, not Simd", lambda x: x.cast(i32).mul_add(1, 1)),
    (r"reduce_or\(\) takes integers", lambda x: x.reduce_or()),
    ("wrapping_neg", lambda x: -x.cast(ws.u8)),
    ("negative power -1", lambda x: x.cast(i32) ** -1),
    (r"neither true nor false.*select.*any\(\).*all\(\)", lambda x: x if x > 0 else -x),
    ("neither true nor false", lambda x: 0 < x < 1),
    ("no arithmetic and no order", lambda x: (x > 0) < (x > 1)),
    ("no arithmetic", lambda x: (x > 0) * x),
    ("combines with masks", lambda x: (x > 0) & 1),
    ("holds 64 elements", lambda x: Mask[65].splat(True).to_bitmask()),
    ("from 1 to 8192 elements, not 0", lambda x: Simd[f32, 0]),
    ("not 1048577.*up to 1048576", lambda x: Mask[2**20 + 1]),
    ("up to 8192 elements", lambda x: x.swizzle(range(10**12))),
    ("not an element type", lambda x: x.cast(np.complex64)),
    ("not an element type", lambda x: Simd[bool, 4]),
    ("not an element type", lambda x: Simd["i8", 4]),
    (r"splat\(\) repeats", lambda x: Simd[f32, 8](3)),
    (r"Mask\[N\].splat", lambda x: (x > 0).any().select(x, 0)),
    ("needs its parameters", lambda x: Simd.splat(1)),
    ("takes 8 values, not 2", lambda x: Simd[f32, 8].from_array([1, 2])),
    ("a float does not adapt", lambda x: Simd[i32, 8].from_array(X[0])),
    ("from_array", lambda x: x + X[0]),
    ("not str", lambda x: x + "1"),
    ("index 8 is outside the 8 elements", lambda x: x.swizzle([0, 8])),
    ("index -1 is outside", lambda x: x.swizzle([-1])),
    ("outside the 8 elements", lambda x: x.extract(6, 3)),
    ("has no lane 8", lambda x: x[8]),
    ("must be a constant int", lambda x: x.rotate_elements_left(x.cast(i32).reduce_sum())),
    ("sequence of constant ints", lambda x: x.swizzle(x.cast(i32))),
    (r"from_bits takes Simd\[u32, 8\]", lambda x: Simd[f32, 8].from_bits(x)),
    ("takes a scalar", lambda x: f32(x)),
    (r"has no method exp\(\)", lambda x: (x > 0).count().exp()),
    (r"has no method item\(\)", lambda x: (x > 0).count().item()),
    ("gives -1 or -2", lambda x: ~(x > 0).any()),
    ("only inside a launched ws.kernel", lambda x: x + ws.warp_id()),
    ("pass the array to the kernel", lambda x: x.store(X[0])),
    ("flat tuple of them, but it returns None", lambda x: None),
    ("write 0 for a result that is not needed", lambda x: (None, x)),
)
def test_mistakes_in_a_function_name_their_line(backend, match, mistake):
    with raises_at(ws.CompileError, match, "lambda x:"):
        ws.jit(mistake)(X)


V, RAMP = Simd[f32, 8], Simd[f32, 256].iota()


@mistakes(
    ("`x` holds f32, not i32", lambda x: Simd[i32, 8].load(x[0])),
    ("`x` holds f32, not f64", lambda x: V.splat(0).cast(ws.f64).store(x[0])),
    ("1-D view, but `x` has 2 axes", lambda x: V.load(x)),
    ("too many indices for `x`", lambda x: x[0, 0, 0]),
    ("integer scalar, not f64", lambda x: x[0.5]),
    (r"integer scalar, not Simd\[i32, 8\]", lambda x: x[Simd[i32, 8].iota()]),
    ("integer scalar, not list", lambda x: x[[0, 1]]),
    ("different widths", lambda x: V.load(x[0], mask=Mask[4].splat(True))),
    ("mask= takes a mask", lambda x: V.load(x[0], mask=1)),
    ("the fill of a load", lambda x: V.load(x[0], fill=i32(1))),
    (r"v.store\(view\)", lambda x: x.__setitem__(0, V.splat(0))),
    (r"use .shape\[0\]", lambda x: len(x)),
    ("cannot be iterated", lambda x: [*x]),
    ("not View", lambda x: V.splat(0) + x),
    ("axis is 0, 1 or 2", lambda x: ws.block_id(3)),
    ("returns nothing", lambda x: x[0, 0]),
    ("cannot launch another", lambda x: ws.kernel(print)[1]()),
)
def test_mistakes_in_a_kernel_name_their_line(backend, match, mistake):
    with raises_at(ws.CompileError, match, "lambda x:"):
        ws.kernel(mistake)[1](X.copy())


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.reduce_sum(),
        lambda x: x.reverse(),
        lambda x: (x > 0).count(),
        lambda x: x + type(x).iota(),
        lambda x: x + type(x).from_array(range(256)),
        lambda x: x / len(x),
        lambda x: x + RAMP,
    ],
)
def test_elementwise_refuses_cross_lane_operations(backend, mistake):
    with raises_at(ws.CompileError, "sees each element alone", "lambda x:"):
        ws.elementwise(mistake)(X)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x, n: sum(x for i in range(3) if n > i),
        lambda x, n: sum(x for _ in range(n)),
        lambda x, n: x * math.factorial(n),
        lambda x, n: np.asarray(x),
        lambda x, n: np.sum(x),
    ],
)
def test_a_run_time_value_cannot_steer_the_trace(mistake):
    with raises_at(ws.CompileError, "known only when the kernel runs", "lambda x, n:"):
        ws.jit(mistake)(X, 2)


def test_catching_the_refusal_does_not_hide_it():
    def lookup(x, n):
        with contextlib.suppress(Exception):
            return x * [1, 2][n]
        return x

    with raises_at(ws.CompileError, "known only when the kernel runs", "[1, 2][n]"):
        ws.jit(lookup)(X, 1)


def test_a_value_cannot_outlive_its_trace():
    kept = []
    ws.jit(lambda x: kept.append(x) or x)(X)
    for use in (
        lambda: kept[0] + 1,
        lambda: ws.jit(lambda x: x + kept[0])(X),
        lambda: ws.jit(lambda x: kept[0])(X),
    ):
        with pytest.raises(ws.CompileError, match="belongs to another trace"):
            use()


@ws.jit
def add(a: Simd[f32, 8], b):
    return a + b


@ws.kernel
def fill(out, value: f32):
    V.splat(value).store(out)


class Layer:
    @ws.jit
    def forward(self, x, scale=1):
        return x * scale


def unaligned(length):
    return np.zeros(4 * length + 1, np.uint8)[1:].view(np.float32)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("error", "match", "call"),
    [
        (TypeError, r"add\(a, b\): missing a required argument: 'b'", lambda: add(X)),
        (TypeError, "too many positional", lambda: fill[1](X[0], 1, 2)),
        (TypeError, "unexpected keyword", lambda: add(X, X, c=1)),
        (TypeError, r"`a` takes Simd\[f32, 8\], but it holds f64", lambda: add(X.astype(float), X)),
        (TypeError, r"`a` takes Simd\[f32, 8\] or an array, not int", lambda: add(1, X)),
        (TypeError, "`value` takes f32, not i32", lambda: fill[1](X[0], i32(1))),
        (TypeError, "`b` has dtype complex64", lambda: add(X, X.astype(np.complex64))),
        (TypeError, "native byte order", lambda: add(X, X.astype(">f4"))),
        (TypeError, "`b` cannot be list", lambda: add(X, [1.0] * 8)),
        (TypeError, "`b` cannot be numpy.ndarray", lambda: add(X, (X,))),
        (TypeError, "no vector arguments", lambda: fill[1](V.splat(0), 1)),
        (TypeError, "needs a grid", lambda: fill(X[0], 1)),
        (TypeError, "needs a grid", lambda: fill.compile(X[0], 1)),
        (TypeError, r"a grid is \[warps\] or", lambda: fill[2.5]),
        (TypeError, r"a grid is \[warps\] or", lambda: fill[1, 2, 3]),
        (TypeError, "`out` holds f64, but the result is f32", lambda: add(X, X, out=np.ones((2, 8)))),
        (TypeError, "must be an array", lambda: add(X, X, out=[])),
        (TypeError, "cannot have a parameter `out`", lambda: ws.jit(lambda x, out: x)),
        (TypeError, "forward is a method", lambda: Layer().forward(X, 2)),
        (TypeError, "masked array", lambda: add(X, np.ma.masked_array(X))),
        (TypeError, "must be an array, not tuple", lambda: add(X, X, out=())),
        (ValueError, "overlaps another", lambda: ws.jit(lambda x: (x, x))(X, out=(X, X[::-1]))),
        (ValueError, "`a` overlaps `b`, and", lambda: ws.kernel(lambda a, b: None)[1](*[unaligned(8)] * 2)),
        (ValueError, "it is a broadcast array", lambda: fill[1](np.broadcast_to(unaligned(1), 8), 1)),
        (TypeError, "expected a function", lambda: ws.kernel(3)),
        (ValueError, r"takes rows of Simd\[f32, 8\], but it has shape \(8, 2\)", lambda: add(X.T, X)),
        (ValueError, r"but it has shape \(\)", lambda: add(X[0, 0, ...], X)),
        (ValueError, r"`a` \(2, 8\), `b` \(3, 8\) do not broadcast", lambda: add(X, np.ones((3, 8), "f4"))),
        (ValueError, "from 1 to 1048576 elements", lambda: add(X, np.ones(2**20 + 1, np.float32))),
        (ValueError, "from 1 to 1048576 elements", lambda: add(X, X[:, :0])),
        (ValueError, "an int has 64 bits", lambda: add(X, 2**63)),
        (ValueError, r"shape \(8,\), but the arguments broadcast", lambda: add(X, X, out=X[0])),
        (ValueError, r"shape \(2, 4\), but the result has \(2, 8\)", lambda: add(X, X, out=X[:, :4])),
        (ValueError, "out= has 2 arrays", lambda: add(X, X, out=(X.copy(), X.copy()))),
        (ValueError, "`out` is written to, but it is read-only", lambda: add(X, X, out=read_only(X.copy()))),
        (ValueError, "`out` is written to, but it is read-only", lambda: fill[1](read_only(X[0].copy()), 1)),
        (ValueError, "it is a broadcast array", lambda: fill[1](np.broadcast_to(X[0, :1], 8), 1)),
        (ValueError, "none of them negative", lambda: fill[-1]),
        (ValueError, "1 to 3 sizes", lambda: fill[(1, 1, 1, 1), 1]),
        (ValueError, "from 1 to 32 warps, not 33", lambda: fill[1, 33]),
        (ValueError, "at most .* blocks", lambda: fill[(1, 65536), 1]),
        (ValueError, r"at most 2\*\*32 warps", lambda: fill[2**40]),
    ],
)
def test_bad_calls(backend, error, match, call):
    with pytest.raises(error, match=match):
        call()
    assert (X == 1).all()


def test_an_unknown_backend(monkeypatch):
    with pytest.raises(ValueError, match="'gpu', which is not one of 'python'"), ws.backend("gpu"):
        pass
    monkeypatch.setenv("WARPSIMD_BACKEND", "gpu")
    with pytest.raises(ValueError, match="WARPSIMD_BACKEND is 'gpu'"):
        add(X, X)


@pytest.mark.gpu
def test_host_and_device_arrays_do_not_mix(cupy):
    with pytest.raises(TypeError, match="`a` is a host array but `b` is on the GPU"):
        add(X, cupy.asarray(X))
    with pytest.raises(TypeError, match="`out` is a host array"):
        add(cupy.asarray(X), 1, out=X.copy())


@pytest.mark.skipif(ws.has_gpu(), reason="needs a machine with no GPU")
def test_cuda_with_cupy_but_no_gpu(monkeypatch):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    runtime = types.SimpleNamespace(getDeviceCount=no_driver)
    monkeypatch.setitem(
        sys.modules, "cupy", types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=runtime))
    )
    with pytest.raises(ws.Error, match=r"needs an NVIDIA GPU.*InsufficientDriver"):
        gpu.current_device()


WITHOUT_EXTRAS = """
import sys
sys.modules["cupy"] = sys.modules["cuda"] = None
import numpy as np, warpsimd as ws
double, x = ws.jit(lambda v: v * 2), np.ones(3)
for backend in "emulator", "lowered", "cuda":
    try:
        with ws.backend(backend):
            print(double(x))
    except ws.Error as error:
        print(error)
try:
    double.compile(x)
except ws.Error as error:
    print(error)
"""


def test_without_the_extras_the_emulator_works_and_the_rest_says_what_to_install(pytestconfig):
    command = [sys.executable, "-c", WITHOUT_EXTRAS]
    emulated, lowered, cuda, compiled = subprocess.check_output(
        command, cwd=pytestconfig.rootpath, text=True
    ).splitlines()
    assert emulated == lowered == "[2. 2. 2.]"
    assert "needs CuPy: install warpsimd with its cuda13 or cuda12 extra" in cuda
    assert "needs NVRTC: install warpsimd with" in compiled
