"""`kernels.matmul` on any shape, against cuBLAS through torch with TF32 off."""

import random
from functools import partial
from typing import Any, NamedTuple

import torch

from benchmarks.sweeps.harness import Family, Targets, Trial, log_uniform
from warpsimd import kernels

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
DTYPES["fp8"] = torch.float8_e4m3fn  # Only the cost model's timings use it.
MOST_ROWS, MOST_SIDE, MOST_BATCHES = 16_384, 32_768, 1024
MOST_BATCHED_ELEMENTS = 2**28  # This limits the operands and the result together.
CHECKED_LINES = 200


def some_positions(length: int) -> Any:
    """Returns some positions along an axis, with the first and the last among them."""
    return torch.linspace(0, length - 1, min(length, CHECKED_LINES), dtype=torch.float64).long().cuda()


class Product(NamedTuple):
    dtype: str  # a key of DTYPES
    m: int
    k: int
    n: int
    transposed: str = ""  # This names the operands that are column-major: "", "A", "B" or "AB".
    batches: int = 1

    @property
    def name(self) -> str:
        batches = f"{self.batches} x " if self.batches > 1 else ""
        form = f", {' and '.join(self.transposed)} transposed" if self.transposed else ""
        return f"{self.dtype} {batches}{self.m}x{self.k}x{self.n}{form}"

    @property
    def scale(self) -> float:
        return self.batches * self.m * self.k * self.n

    def operands(self) -> list[Any]:
        batch = [self.batches] if self.batches > 1 else []
        dtype = DTYPES[self.dtype]

        def normal(*shape: int) -> Any:
            drawn_as = dtype if dtype.itemsize > 1 else torch.bfloat16  # Torch cannot draw fp8.
            return torch.randn(*batch, *shape, dtype=drawn_as, device="cuda").to(dtype)

        shapes = {"A": (self.m, self.k), "B": (self.k, self.n)}
        return [normal(*x[::-1]).mT if name in self.transposed else normal(*x) for name, x in shapes.items()]

    def prepare(self) -> Trial:
        torch.set_float32_matmul_precision("highest")
        a, b = self.operands()

        def is_right(result: Any) -> bool:
            rows, columns = some_positions(self.m), some_positions(self.n)
            expected = a[..., rows, :].double() @ b[..., columns].double()
            error = (result[..., rows, :][..., columns] - expected).abs()
            # The tensor cores truncate, so their error grows with K itself, and not with its root.
            accumulated = torch.finfo(torch.promote_types(a.dtype, torch.float32)).eps * 40 * self.k
            return bool((error <= accumulated + expected.abs() * torch.finfo(a.dtype).eps).all())

        return Trial(partial(kernels.matmul, a, b), is_right, {"cuBLAS": partial(torch.matmul, a, b)})


def _draw(dtypes: list[str], least_side: int, generator: random.Random, multiple: int) -> Product:
    m = log_uniform(generator, 1, MOST_ROWS)
    m = round(m / multiple) * multiple if m > multiple else m  # A few rows on round weights are common.
    k, n = (log_uniform(generator, least_side, MOST_SIDE, multiple) for _ in "kn")
    most_batches = min(MOST_BATCHED_ELEMENTS // (m * k + k * n + m * n), MOST_BATCHES)
    is_batched = generator.random() < 0.25 and most_batches >= 2
    batches = log_uniform(generator, 2, most_batches) if is_batched else 1
    return Product(generator.choice(dtypes), m, k, n, generator.choice(["", "A", "B", "AB"]), batches)


HALVES = Family(
    "matmul f16 and bf16",
    partial(_draw, ["f16", "bf16"], 64),
    Targets(worst=0.7, share=0.8, mean=0.97),
    {
        Product("bf16", 1, 128, 4096, batches=512): 0.7,
        Product("bf16", 8, 3584, 4608, "B"): 0.7,
        Product("bf16", 320, 18944, 3584, "B"): 0.7,
        Product("bf16", 1024, 3584, 4608, "B"): 0.7,
    },
    "multiply-adds",
)
SINGLES = Family(
    "matmul f32",
    partial(_draw, ["f32"], 1),
    Targets(worst=0.65, share=0.7, mean=0.95),
    {
        Product("f32", 96, 3072, 768, "B"): 0.65,
        Product("f32", 5000, 5000, 5): 0.65,
        Product("f64", 2048, 2048, 2048): 0.8,
    },
    "multiply-adds",
)
