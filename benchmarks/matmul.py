"""`kernels.matmul` against cuBLAS, through torch with TF32 off. The reference is torch's product in f64."""

import math
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from matplotlib.figure import Figure

from benchmarks.gpu_timing import samples_in_turn
from warpsimd import kernels
from warpsimd.experimental import as_array

F32, BF16, FP8 = torch.float32, torch.bfloat16, torch.float8_e4m3fn
NAMES = {F32: "f32", BF16: "bf16", FP8: "fp8"}
SQUARE_DTYPES = F32, BF16
SQUARES = "matmul: squares"
SIDES = sorted(
    [384, 768, 1000, 1536, 3001, 3072, 6144, 64, *(2**p - odd for p in range(7, 14) for odd in (0, 1))]
)


class Case(NamedTuple):
    dtype: Any
    shape: tuple[int, ...]  # the batch size if there is one, then M, K and N
    target: float | None = None
    form: str = ""

    @property
    def name(self) -> str:
        *batch, m, k, n = self.shape
        return f"{NAMES[self.dtype]} {''.join(f'{x} x ' for x in batch)}{m}x{k}x{n} {self.form}".strip()


CASES = [
    Case(F32, (4096, 4096, 4096), 0.9),
    Case(F32, (1000, 1000, 1000), 0.75),
    Case(F32, (60000, 784, 128), 0.85),
    Case(F32, (65536, 16, 16, 16), 2),
    Case(BF16, (4096, 4096, 4096), 0.95),
    Case(BF16, (8192, 8192, 8192), 0.97),
    Case(BF16, (4096, 768, 50257), 2.5),
    Case(BF16, (384, 512, 64, 512), 0.85),
    Case(BF16, (1, 8192, 28672), 0.95),
    Case(BF16, (4096, 4096, 4096), form="with B transposed"),
    Case(BF16, (1, 8192, 28672), form="with B transposed"),
    Case(BF16, (16, 8192, 28672)),
    Case(BF16, (4096, 4096, 4096), form="with bias and gelu (two calls of torch)"),
    Case(F32, (784, 60000, 128)),
    Case(FP8, (4096, 4096, 4096), 0.85),
    Case(FP8, (8192, 8192, 8192), 0.85),
]


def _scaled(total: Any, scale: float) -> Any:
    return total * scale


def _fp8_contenders(case: Case) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """cuBLAS takes only a transposed B. By default it adds its sums up in f32, as we do. Both give bf16."""
    m, k, n = case.shape
    a, b = torch.randn(m, k, device="cuda").to(FP8), torch.randn(n, k, device="cuda").to(FP8).T
    ours, half = partial(kernels.matmul, epilogue=_scaled, extras=(0.25,)), torch.tensor(0.5, device="cuda")
    # The tensor cores keep 13 bits of each sum.
    _check(case, partial(ours, a, b), a.double() @ b.double() / 4, 1e-3 * k**0.5, BF16)
    return partial(ours, as_array(a), as_array(b)), partial(
        torch._scaled_mm, a, b, half, half, out_dtype=BF16
    )


def _check(case: Case, ours: Callable[[], Any], expected: Any, error_of_sums: float, dtype: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".* spills ")
        result = ours()
    tolerance = error_of_sums + expected.abs() * torch.finfo(dtype).eps
    if result.shape != expected.shape or not ((result - expected).abs() <= tolerance).all():
        raise SystemExit(f"{case.name}: warpsimd gives a wrong result")


def _contenders(case: Case) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Checks our result, then gives our call and cuBLAS's, both ready to time."""
    if case.dtype == FP8:
        return _fp8_contenders(case)
    *batch, m, k, n = case.shape
    a, b, bias = (
        torch.randn(x, dtype=case.dtype, device="cuda") for x in [(*batch, m, k), (*batch, k, n), n]
    )
    b = b.T.contiguous().T if "transposed" in case.form else b
    ours: Callable[..., Any]
    operands, ours, theirs = [a, b], kernels.matmul, torch.matmul
    if "gelu" in case.form:
        operands, ours, theirs = [a, b, bias], partial(kernels.linear, activation="gelu"), _linear_then_gelu
    contenders = partial(ours, *map(as_array, operands)), partial(theirs, *operands)
    expected = theirs(*(x.double() for x in operands))
    _check(case, partial(ours, *operands), expected, 1e-4 * k**0.5, case.dtype)
    return contenders


def _linear_then_gelu(x: Any, weight: Any, bias: Any) -> Any:
    return torch.nn.functional.gelu(torch.addmm(bias, x, weight))


def _timed(case: Case, rounds: int) -> tuple[float, float, float]:
    """Gives our seconds, cuBLAS's, and the median of the rounds' ratios, since a hot GPU slows both."""
    torch.set_float32_matmul_precision("highest")
    ours, theirs = samples_in_turn(dict(zip("ab", _contenders(case), strict=True)), rounds, calls=5).values()
    ratios = (y / x for x, y in zip(ours, theirs, strict=True))
    return statistics.median(ours), statistics.median(theirs), statistics.median(ratios)


def _teraflops(case: Case, seconds: float) -> str:
    speed = 2 * math.prod(case.shape) / seconds / 1e12
    return f"{speed:.3g}" if speed < 999 else f"{speed:.0f}"


def measure(case: Case) -> dict[str, str]:
    ours, theirs, ratio = _timed(case, rounds=25)
    return {
        "Workload": case.name,
        "warpsimd µs": f"{ours * 1e6:.0f}",
        "TFLOP/s": _teraflops(case, ours),
        "cuBLAS µs": f"{theirs * 1e6:.0f}",
        "Ratio": f"{ratio:.3f}",
        "Target": f"{case.target} {'met' if ratio >= case.target else 'MISSED'}" if case.target else "",
    }


def squares() -> list[dict[str, str]]:
    rows = [{"Side": str(side)} for side in SIDES]
    for dtype in SQUARE_DTYPES:
        name = NAMES[dtype]
        for side, row in zip(SIDES, rows, strict=True):
            ours, theirs, _ = _timed(Case(dtype, (side,) * 3), rounds=5)
            row |= {
                f"{name}, {who} µs": f"{x * 1e6:.1f}" for who, x in (("warpsimd", ours), ("cuBLAS", theirs))
            }
    return rows


def plot(rows: list[dict[str, str]], path: Path) -> None:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), (NAMES[x] for x in SQUARE_DTYPES), strict=True):
        for who, color, width in (("warpsimd", "C0", 2.5), ("cuBLAS", "C1", 1)):
            speeds = {
                side: 2 * side**3 / float(row[f"{name}, {who} µs"]) / 1e6
                for side, row in zip(SIDES, rows, strict=True)
            }
            for parity, style in ((0, "-"), (1, ":")):
                sides = [side for side in SIDES if side % 2 == parity]
                label = f"{who}, {('even', 'odd')[parity]} sides"
                axes.plot(
                    sides,
                    [speeds[x] for x in sides],
                    style,
                    marker=".",
                    color=color,
                    linewidth=width,
                    label=label,
                )
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:.0f}")
        axes.set(title=name, xlabel="side of the square matrices", ylabel="TFLOP/s", ylim=0)
        axes.legend(loc="upper left")
    figure.savefig(path, dpi=100)
