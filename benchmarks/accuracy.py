"""The worst error of each math function in f32, against CUDA's f64, and its speed.

A function of one argument gets all 2**32 inputs. One of two gets 2**30 pairs, and every special value with
every other and with random ones. Samples in f32 and f64 must also have the emulator's bits.

python -m benchmarks.accuracy [function ...]
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import cupy as cp
import numpy as np
from tabulate import tabulate

import warpsimd as ws
from benchmarks.gpu_timing import card_name, time_in_turn

NAME = "math: {}"
LIMIT = 3
PIECE, PAIRS = 2**28, 2**30
SAMPLES_PER_PIECE = 2**12
TIMED_ELEMENTS = 2**27
THREADS = 256

SAME_IN_C = "exp exp2 log2 log10 sin cos tan asin acos atan sinh cosh tanh erf erfc rsqrt cbrt"
OF_TWO = {"powf": "pow(x, y)", "atan2": "atan2(x, y)", "hypot": "hypot(x, y)"}
REFERENCES = {
    **{name: f"{name}(x)" for name in SAME_IN_C.split()},
    "exp_m1": "expm1(x)",
    "ln": "log(x)",
    "ln_1p": "log1p(x)",
    "sigmoid": "1 / (1 + exp(-x))",
    **OF_TWO,
}

CUDA = r"""
// CuPy compiles with f32 subnormals flushed to zero, which this instruction escapes.
__device__ double widen(float x) { double y; asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x)); return y; }

// Infinity counts as the step after the greatest f32. NaN, signs, zeros and infinities must be right.
__device__ double ulps(double ours, double exact) {
  const double wrong = 1e30, top = 0x1p128;
  if (ours != ours || exact != exact) return ours != ours && exact != exact ? 0 : wrong;
  if (copysign(1.0, ours) != copysign(1.0, exact)) return wrong;
  if (exact == 0 || isinf(exact)) return ours == exact ? 0 : wrong;
  ours = fmin(fabs(ours), top), exact = fmin(fabs(exact), top);
  return fmin(ldexp(fabs(ours - exact), 23 - ilogb(fmax(exact, 0x1p-126))), wrong);
}

// `worst` holds an error's bits above its index, so that one maximum finds both.
#define KERNELS(name, reference) \
  extern "C" __global__ void check_##name( \
      const float* xs, const float* ys, const float* ours, unsigned count, unsigned long long* worst) { \
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x; \
    if (i >= count) return; \
    double x = widen(xs[i]), y = widen(ys[i]); \
    unsigned long long found = __float_as_uint(float(ulps(widen(ours[i]), reference))); \
    if (found > *(volatile unsigned long long*)worst >> 32) atomicMax(worst, found << 32 | i); \
  } \
  __device__ double reference_##name(double x, double y) { return reference; } \
  extern "C" __global__ void cuda_##name(const double2* xs, const double2* ys, double2* out) { \
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x; \
    double2 x = xs[i], y = ys[i]; \
    out[i] = make_double2(reference_##name(x.x, y.x), reference_##name(x.y, y.y)); \
  }
""" + "".join(f"KERNELS({name}, {reference})\n" for name, reference in REFERENCES.items())


@cache
def cuda_module() -> Any:
    return cp.RawModule(code=CUDA, options=("--std=c++17",))


@cache
def ours(function: str, fast_math: bool = False) -> Callable[..., Any]:
    if function in OF_TWO:
        return ws.elementwise(lambda x, y: getattr(x, function)(y), fast_math=fast_math)
    return ws.elementwise(lambda x: getattr(x, function)(), fast_math=fast_math)


@ws.elementwise
def counted(index: Any, first: int) -> Any:

    return index + first


def scrambled(x: Any) -> Any:
    for odd in (0x9E3779B1, 0x7F4A7C15, 0x6A09E667):
        x = (x ^ (x >> 15)) * odd
    return x ^ (x >> 16)


@ws.elementwise
def pairs(index: Any, first: int, is_power: bool) -> tuple[Any, Any]:
    """Gives pairs in four kinds, of which the last three have results that are not trivial."""
    x_bits, y_bits = (scrambled((index + first) * 2 + half) for half in (0, 1))
    x, y = (type(index.cast(ws.f32)).from_bits(bits) for bits in (x_bits, y_bits))
    u, v = (bits.cast(ws.i32).cast(ws.f32) * 2.0**-31 for bits in (x_bits, y_bits))  # in [-1, 1]
    scale = (-(scrambled(x_bits) % 24).cast(ws.f32)).exp2()
    if is_power:  # The exponents spread the results from underflow to overflow.
        near_one = (1 + u * scale).copysign(y)
        whole = (scrambled(y_bits).cast(ws.i32).cast(ws.f32) * 2.0**-31 * 152 / near_one.abs().log2()).round()
        kinds = [(u.abs() * 10, v * 30), (x.abs(), v * 152 / x.abs().log2()), (near_one, whole)]
    else:
        kinds = [(u * 4, v * 4), (x, x * v * 2), (u, v * scale)]
    for number, (other_x, other_y) in enumerate(kinds):
        x, y = (index % 4 == number).select(other_x, x), (index % 4 == number).select(other_y, y)
    return x, y


def special_pairs() -> list[Any]:
    """Pairs each special value and its neighbours with all the others, and with random values."""
    centres = [
        0,
        2.0**-126,
        1 / 3,
        0.5,
        1,
        1.5,
        2,
        3,
        4,
        10,
        127,
        128,
        149,
        150,
        2**23,
        2**24,
        2**31,
        math.inf,
    ]
    bits = (np.array(centres, np.float32).view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)).ravel()
    specials = np.concatenate([bits.view(np.uint32), bits.view(np.uint32) ^ np.uint32(2**31)])
    others = np.concatenate([specials, np.random.default_rng(0).integers(0, 2**32, 2**13, np.uint32)])
    a, b = (grid.ravel() for grid in np.meshgrid(specials, others))
    return [cp.asarray(np.concatenate(halves).view(np.float32)) for halves in ((a, b), (b, a))]


def pieces(function: str) -> Iterator[Sequence[Any]]:
    index = cp.arange(PIECE, dtype=cp.uint32)
    if function in OF_TWO:
        yield special_pairs()
        yield from (pairs(index, first, function == "powf") for first in range(0, PAIRS, PIECE))
    else:
        yield from ([counted(index, first).view(cp.float32)] for first in range(0, 2**32, PIECE))


def sample(x: Any) -> Any:
    """Copies some elements of an f32 array to the host. The step is odd, to meet every kind of pair."""
    return x.view(cp.uint32)[:: len(x) // SAMPLES_PER_PIECE | 1].copy().get().view(np.float32)


def differences(function: str, arguments: Sequence[Any], result: Any) -> int:
    """Counts the results that do not have the emulator's bits. All NaNs count as equal."""
    with ws.backend("emulator"):
        expected, bits = ours(function)(*arguments), f"u{result.itemsize}"
    return int(((result.view(bits) != expected.view(bits)) & ~(np.isnan(result) & np.isnan(expected))).sum())


def sweep(function: str) -> tuple[float, list[float], int]:
    """Gives the worst error in ulp, the arguments at which it occurs, and the sample's `differences`."""
    check, worst, at, samples = cuda_module().get_function(f"check_{function}"), -1.0, [], []
    for arguments in pieces(function):
        result, found = ours(function)(*arguments), cp.zeros(1, cp.uint64)
        grid, count = (ws.cdiv(len(result), THREADS),), np.uint32(len(result))
        check(grid, (THREADS,), (arguments[0], arguments[-1], result, count, found))
        index, error_bits = found.get().view(np.uint32)
        if (error := float(error_bits.view(np.float32))) > worst:
            worst, at = error, [float(x[int(index) :][:1].get()[0]) for x in arguments]
        samples.append([sample(x) for x in (*arguments, result)])
    *sampled_arguments, sampled_result = map(np.concatenate, zip(*samples, strict=True))
    return worst, at, differences(function, sampled_arguments, sampled_result)


def f64_differences(function: str) -> int:
    rng, shape = np.random.default_rng(0), (1 + (function in OF_TWO), 2**12)
    spread = [rng.uniform(-scale, scale, shape) for scale in (1, 6, 30, 750)]
    arguments = np.hstack([rng.integers(0, 2**64, shape, np.uint64).view(np.float64), *spread])
    return differences(function, [*arguments], ours(function)(*map(cp.asarray, arguments)).get())


def speeds(function: str) -> dict[str, float]:
    """Gives GB/s, read and written. The inputs are from 0 to 1, where every function is defined."""
    rng, count = cp.random.default_rng(0), 1 + (function in OF_TWO)
    narrow = [rng.random(TIMED_ELEMENTS, cp.float32) for _ in range(count)]
    wide = [rng.random(TIMED_ELEMENTS // 2, cp.float64) for _ in range(count)]
    exact, fast, cuda = ours(function), ours(function, True), cuda_module().get_function(f"cuda_{function}")
    if not np.allclose(sample(fast(*narrow)), sample(exact(*narrow)), rtol=1e-3, atol=1e-5):
        raise SystemExit(f"{NAME.format(function)}: fast_math gives a wrong result")
    grid, out = (TIMED_ELEMENTS // 4 // THREADS,), cp.empty_like(wide[0])
    contenders = {
        "GB/s": lambda: exact(*narrow),
        "fast_math GB/s": lambda: fast(*narrow),
        "f64 GB/s": lambda: exact(*wide),
        "CUDA's f64 GB/s": lambda: cuda(grid, (THREADS,), (wide[0], wide[-1], out)),
    }
    seconds = time_in_turn(contenders, rounds=5, calls=5)
    return {column: (count + 1) * out.nbytes / time / 1e9 for column, time in seconds.items()}


def measure(function: str) -> dict[str, str]:
    worst, at, different = sweep(function)
    different += f64_differences(function)
    return {
        "Workload": NAME.format(function),
        "Worst error, ulp": f"{worst:.4g}",
        "At": ", ".join(f"{x:.9g}" for x in at),
        "Unlike the emulator": str(different),
        **{column: f"{speed:,.0f}" for column, speed in speeds(function).items()},
        "Met": "yes" if worst <= LIMIT and not different else "NO",
    }


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(REFERENCES):
        raise SystemExit(f"{', '.join(sorted(unknown))}: the functions are {', '.join(REFERENCES)}")
    print(card_name())
    rows = []
    try:
        for function in sys.argv[1:] or REFERENCES:
            rows.append(measure(function))
    finally:  # A run that fails still shows what it measured.
        print(tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True))
    sys.exit(any(row["Met"] == "NO" for row in rows))


if __name__ == "__main__":
    main()
