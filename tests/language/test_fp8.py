"""The element types f8e4m3 and f8e5m2, which are converted and moved but have no arithmetic."""

import math
import pickle

import numpy as np
import pytest

import warpsimd as ws
from tests.support import (
    FLOATS,
    INTEGERS,
    assert_same_bits,
    check,
    each_launcher,
    placed,
    raises_at,
    random_bits,
    specials,
)
from tests.support.fp8 import (
    E4M3,
    E5M2,
    FP8,
    assert_same_bytes,
    decoded,
    each_fp8,
    encoded,
    every,
    magnitudes,
)
from warpsimd import Simd, f8e4m3, f8e5m2, f32, i32
from warpsimd.codegen.cuda.nvrtc import has_nvrtc
from warpsimd.experimental import copy_async, copy_wait, mbarrier, shared

convert = ws.elementwise(lambda x, T: x.cast(T))


@np.errstate(all="ignore")
def around_the_ties(source, target):
    """Returns each fp8 and each tie between two of them, with their neighbours in the source type."""
    exact = np.array([*map(float, magnitudes(target))])
    exact = np.append(exact, 2 * exact[-1] - exact[-2])
    points = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2])
    if source in INTEGERS:
        points = points[points <= np.iinfo(source).max].astype(np.int64)
    bits = np.concatenate([points, -points]).astype(source).view(f"u{source.itemsize}")
    x = np.concatenate([*(y.view(source) for y in (bits - 1, bits, bits + 1)), specials(source)])
    return np.resize(x, ws.cdiv(x.size, 16) * 16)


@each_fp8
@pytest.mark.parametrize("step", [1, 2], ids=["in_pairs", "singly"])
def test_casts_to_fp8_round_once_and_saturate(backend, dtype, step):
    for source in *FLOATS, *INTEGERS:
        x = around_the_ties(source, dtype)
        rows = placed(x).reshape(-1, 16) if step == 1 else x.reshape(-1, 1)
        if step == 2 and backend == "python":
            rows = rows[::17]
        assert_same_bytes(ws.jit(lambda x, T: x.cast(T))(rows, dtype), encoded(rows, dtype))


@each_fp8
@pytest.mark.parametrize("capability", [90, 75])
def test_every_half_converts_alike_on_every_card(backend, pretend, dtype, capability):
    pretend(capability)
    for source in FLOATS[:2]:
        x = np.arange(2**16, dtype=np.uint16)[:: 1 if backend == "cuda" else 13].view(source)
        assert_same_bytes(convert(x, dtype), encoded(x, dtype))
    assert_same_bytes(convert(x := around_the_ties(np.dtype(np.float32), dtype), dtype), encoded(x, dtype))
    assert_same_bits(convert(every(dtype), f32), decoded(every(dtype)).astype(np.float32))


@each_fp8
@each_launcher
@pytest.mark.parametrize("width", [1, 256])
def test_all_256_values_convert_to_every_type(backend, dtype, launcher, width):
    def reference(T):
        if T in FP8:
            return lambda x: x if dtype == T else encoded(decoded(x), T)
        if T in FLOATS:
            return lambda x: decoded(x).astype(T)
        low, high = np.iinfo(T).min, np.iinfo(T).max

        def saturated(number):
            return 0 if number != number else int(min(max(number, low), high))

        return lambda x: np.array([[*map(saturated, row)] for row in decoded(x).tolist()], T)

    cases = {str(T): (lambda x, T=T: x.cast(T), reference(T)) for T in (*FP8, *FLOATS, *INTEGERS)}
    check(cases, every(dtype).reshape(-1, width), launcher=launcher)


@each_fp8
@each_launcher
@pytest.mark.parametrize("width", [32, 33, 512])
def test_moves_keep_the_bits(backend, dtype, launcher, width):
    a, b = random_bits(np.random.default_rng(0), dtype, (2, 4, width))
    lanes, table = np.arange(width), np.resize(every(dtype)[::7], width)
    V, Index = Simd[dtype, width], Simd[i32, width]

    def compressed(a, _):
        return np.pad(a.view(np.uint8)[:, ::3], [(0, 0), (0, width - len(lanes[::3]))]).view(dtype)

    cases = {
        "select": (lambda a, b: (Index.iota() % 3 == 0).select(a, b), lambda a, b: np.where(lanes % 3, b, a)),
        "number": (
            lambda a, _: (Index.iota() < 5).select(-1e9, a),
            lambda a, _: np.where(lanes < 5, encoded(-1e9, dtype), a),
        ),
        "table": (lambda *_: V.from_array(table), lambda a, _: np.broadcast_to(table, a.shape)),
        "reverse": (lambda a, _: a.reverse(), lambda a, _: a[:, ::-1]),
        "lookup": (
            lambda a, b: a.swizzle_dyn(b.to_bits() % 32),
            lambda a, b: np.take_along_axis(a, b.view("u1") % 32, 1),
        ),
        "lane": (lambda a, _: V.splat(a[7]), lambda a, _: a[:, [7] * width]),
        "compress": (lambda a, _: a.compress(Index.iota() % 3 == 0), compressed),
        "bits": (
            lambda a, _: V.from_bits(a.to_bits() ^ 0x80),
            lambda a, _: (a.view("u1") ^ 0x80).view(dtype),
        ),
        "mask": (lambda *_: (Index.iota() < 5).cast(dtype), lambda a, _: encoded([lanes < 5] * 4, dtype)),
    }
    check(cases, a, b, launcher=launcher)


@each_fp8
@pytest.mark.sanitized
def test_shared_memory_gathers_and_copies(backend, dtype):
    @ws.kernel
    def through_tiles(x, transposed, copied, gathered, number):
        tile, landed = shared(x.dtype, (16, 128), swizzle=128), mbarrier(1)
        copy_async(tile, x, landed)
        landed.arrive()
        landed.wait(0)
        Simd[x.dtype, (16, 128)].load(tile).T.store(transposed)
        copy_async(copied, tile)
        copy_wait()
        index = Simd[i32, 32].iota()
        Simd[x.dtype, 32].gather(x[3], 5 * index, fill=number).scatter(gathered, 31 - index)

    x = placed(random_bits(np.random.default_rng(0), dtype, (16, 128)))
    outs = [placed(np.zeros(shape, dtype)) for shape in ((128, 16), (16, 128), 32)]
    through_tiles[1, 1](x, *outs, 1e6)
    gathered = np.concatenate([x[3, ::5], encoded([1e6] * 6, dtype)])[::-1]
    for actual, expected in zip(outs, (x.T, x, gathered), strict=True):
        assert_same_bytes(actual, expected)


@each_fp8
def test_scalars_pass_through_parameters_and_branches(backend, dtype):
    @ws.kernel
    def last_large(x, out, first):
        found = first
        for i in range(x.shape[0]):
            if x[i].cast(f32) > 2:
                found = x[i]
        out[0], out[1], out[2] = found, first, 0.3

    last_large[1](encoded([3, 5, 1], dtype), out := np.zeros(3, dtype), dtype.type(-1.5))
    assert_same_bytes(out, encoded([5, -1.5, 0.3], dtype))


@each_fp8
@pytest.mark.parametrize("is_elementwise", [False, True])
def test_a_scalar_converts_to_the_types_of_python(backend, dtype, is_elementwise):
    def converted(x):
        if math.isnan(float(x)):
            return 1 if x else 0, 0, 0, 0
        return int(bool(x)), round(x), math.floor(x), math.ceil(x)

    x = encoded([0, -0.0, 2**-9, 0.5, 2.5, 3.5, -2.5, -448, np.nan], dtype)
    if is_elementwise:
        results = ws.elementwise(converted)(x)
    else:
        results = ws.jit(lambda row: converted(row[0]))(x[:, None])
    assert [*zip(*results, strict=True)] == [*map(converted, decoded(x).tolist())]


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x + x,
        lambda x: 2 * x,
        lambda x: x // x,
        lambda x: -x,
        lambda x: x**2,
        lambda x: x**0.5,
        lambda x: x < 1,
        lambda x: x.abs(),
        lambda x: x.exp(),
        lambda x: x.is_nan(),
        lambda x: x.mul_add(x, x),
        lambda x: x.simd_max(0),
        lambda x: x.reduce_sum(),
        lambda x: x.reduce_max(),
        lambda x: x.scan_sum(),
        lambda x: ws.sort(x),
        lambda x: np.sqrt(x),
        lambda x: x[0] + 1,
    ],
)
def test_arithmetic_is_refused_with_the_cast(cpu_backend, use):
    with raises_at(ws.CompileError, r"f8e4m3 has no arithmetic.*\.cast\(f32\)", "lambda x"):
        ws.jit(use)(np.zeros((1, 32), E4M3))


def test_names_text_and_pickles(backend, capfd):
    assert (f8e4m3, f8e5m2) == (E4M3, E5M2) == (np.dtype(f8e4m3), np.dtype(f8e5m2))
    assert (f8e4m3, f8e5m2) == ("float8_e4m3fn", "float8_e5m2")
    assert (repr(f8e4m3(1000)), f8e5m2(-0.3).item(), f"{f8e4m3(1.5):.2f}") == ("f8e4m3(448)", -0.3125, "1.50")
    for value in Simd[f8e5m2, 256].from_array(every(E5M2)), f8e4m3.from_bits(0xFF):
        copy = pickle.loads(pickle.dumps(value))
        assert type(copy) is type(value)
        assert_same_bytes(np.asarray(copy), np.asarray(value))

    ws.kernel(lambda x: print(Simd[f8e4m3, 2].load(x), f"{x[1]:.1f}"))[1](encoded([1.5, -0.25], E4M3))
    ws.synchronize()
    if backend != "cuda":  # C's own buffer holds the GPU's output.
        assert capfd.readouterr().out == "Simd[f8e4m3, 2]([1.5, -0.25]) -0.2\n"


def test_the_sanitizer_passes_on_a_nan_that_it_was_given():
    with ws.sanitize():
        assert np.isnan(convert(every(E4M3), f32)).sum() == 2


@pytest.mark.skipif(not has_nvrtc(), reason="needs NVRTC")
@pytest.mark.parametrize(("source", "target"), [(np.float32, E4M3), (E4M3, np.float32)])
def test_one_instruction_converts_two_elements(source, target):
    @ws.kernel
    def converted(x, out):
        Simd[x.dtype, 512].load(x).cast(out.dtype).store(out)

    compiled = converted[1].compile(*(placed(np.zeros(512, T)) for T in (source, target)), arch="sm_90")
    assert compiled.ptx.count(".e4m3x2") == 512 // 32 // 2
