"""`kernels.attention`, and the short example, against cuDNN and FlashAttention-2 through torch."""

import random
import warnings
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.sweeps.harness import Family, Targets, Trial, log_uniform
from benchmarks.sweeps.matmul import DTYPES, some_positions
from examples.attention import attend
from warpsimd import kernels

PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
SIZES = [32, 40, 64, 64, 72, 80, 96, 128, 128, 128, 160, 192, 256]
MOST_LENGTH, MOST_BATCHES, MOST_ELEMENTS, MOST_MULTIPLY_ADDS = 32_768, 256, 2**28, 2**39


def _through_torch(backend: SDPBackend, q: Any, k: Any, v: Any, causal: bool) -> Any:
    with sdpa_kernel(backend):
        attention = torch.nn.functional.scaled_dot_product_attention
        return attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def _by_the_example(*operands: Any) -> Any:
    out = torch.empty_like(operands[0])
    attend(*(x.flatten(0, 1) for x in (*operands, out)))
    return out


def _runs(peer: Any) -> bool:
    """Torch raises if the backend that it is held to does not take the shapes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            peer()
    except RuntimeError:
        return False
    return True


class Attention(NamedTuple):
    batches: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False  # Torch's mask is ours only if there are as many queries as keys.
    dtype: str = "bf16"
    is_interleaved: bool = False  # In memory, the heads come after the positions.
    is_example: bool = False

    @property
    def name(self) -> str:
        heads = f"{self.heads}{f' on {self.key_heads}' * (self.heads != self.key_heads)} heads of {self.size}"
        flags = {"causal": self.causal, "interleaved": self.is_interleaved, "the example": self.is_example}
        form = "".join(f", {flag}" for flag, is_set in flags.items() if is_set)
        return f"{self.dtype} {self.batches} x {heads}, {self.queries}x{self.keys}{form}"

    @property
    def scale(self) -> float:
        return 2 * self.batches * self.heads * self.queries * self.keys * self.size / (1 + self.causal)

    def operands(self) -> list[Any]:
        normal = partial(torch.randn, dtype=DTYPES[self.dtype], device="cuda")
        return [
            normal(self.batches, length, heads, self.size).swapaxes(1, 2)
            if self.is_interleaved
            else normal(self.batches, heads, length, self.size)
            for heads, length in [(self.heads, self.queries), *[(self.key_heads, self.keys)] * 2]
        ]

    def prepare(self) -> Trial:
        q, k, v = self.operands()

        def is_right(result: Any) -> bool:
            rows, group = some_positions(self.queries), self.heads // self.key_heads
            is_hidden = (torch.arange(self.keys, device="cuda") > rows[:, None]) & self.causal
            for batch, head in (0, 0), (self.batches // 2, self.heads // 2), (-1, self.heads - 1):
                keys, values = (x[batch, head // group].double() for x in (k, v))
                scores = q[batch, head, rows].double() @ keys.T / self.size**0.5
                weights = scores.masked_fill(is_hidden, -torch.inf).softmax(-1)
                error = (result[batch, head, rows] - weights @ values).abs()
                if not (error <= torch.finfo(q.dtype).eps * (weights @ values.abs())).all():
                    return False
            return True

        peers = {name: partial(_through_torch, x, q, k, v, self.causal) for name, x in PEERS.items()}
        ours: Any = partial(kernels.attention, q, k, v, causal=self.causal)
        if self.is_example:
            ours = partial(_by_the_example, q, k, v)
            del peers["cuDNN"]
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".* spills ")
            ours()
        return Trial(ours, is_right, {name: peer for name, peer in peers.items() if _runs(peer)})


def _draw(generator: random.Random, multiple: int) -> Attention:
    """A third are a prompt's own attention, a third have one query or a few, and a third any lengths."""
    while True:
        keys, other = (log_uniform(generator, 16, MOST_LENGTH, multiple) for _ in range(2))
        queries = generator.choice([keys, generator.choice([1, 1, 1, 4, 16]), other])
        key_heads, group = generator.choice([1, 2, 4, 8, 8, 12, 16, 32]), generator.choice([1, 1, 4, 8])
        shape = log_uniform(generator, 1, MOST_BATCHES), key_heads * group, key_heads, queries, keys
        causal, dtype = queries == keys and generator.random() < 0.5, generator.choice(["f16", "bf16"])
        x = Attention(*shape, generator.choice(SIZES), causal, dtype, generator.random() < 0.5)
        elements = x.batches * x.size * (x.heads * queries + key_heads * keys)
        if x.heads <= 128 and elements <= MOST_ELEMENTS and x.scale <= MOST_MULTIPLY_ADDS:
            return x


ATTENTION = Family(
    "attention",
    _draw,
    Targets(),
    {
        **{Attention(2, 16, 16, 8192, 8192, 128, causal): 0.95 for causal in (False, True)},
        **{Attention(8, 16, 16, 2048, 2048, 128, causal): 0.92 for causal in (False, True)},
        Attention(2, 32, 32, 8192, 8192, 64): 0.92,
        Attention(16, 32, 32, 1024, 1024, 64, causal=True): 0.8,
        **{
            Attention(count, 32, 8, 1, keys, 128): 0.92
            for count, keys in [(16, 8192), (1, 65536), (128, 1024)]
        },
        Attention(2, 16, 16, 8192, 8192, 128, is_example=True): 0.85,
    },
    "multiply-adds",
)
