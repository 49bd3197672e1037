"""A small language model whose RMSNorm, SwiGLU and cross-entropy train with no backward written."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

import warpsimd as ws
from warpsimd import Simd, f32, i64
from warpsimd.torch import custom_op

VOCABULARY, WIDTH, HIDDEN, EPSILON, STEPS = 53, 48, 100, 1e-5, 30


@custom_op
@ws.jit
def rms_norm(x: Simd, weight: Simd) -> Simd:
    return x * ((x * x).reduce_sum() / len(x) + EPSILON).rsqrt() * weight


@custom_op
@ws.elementwise
def swiglu(gate: Simd, up: Simd) -> Simd:
    return gate * gate.sigmoid() * up


@custom_op
@ws.jit
def cross_entropy(logits: Simd, label: i64) -> f32:
    shifted = logits - logits.reduce_max()
    return shifted.exp().reduce_sum().ln() - shifted[label]


class Ops(NamedTuple):
    rms_norm: Callable[[Tensor, Tensor], Tensor]
    swiglu: Callable[[Tensor, Tensor], Tensor]
    cross_entropy: Callable[[Tensor, Tensor], Tensor]


OURS = Ops(rms_norm, swiglu, cross_entropy)
TORCHS = Ops(
    lambda x, weight: functional.rms_norm(x, weight.shape, weight, EPSILON),
    lambda gate, up: functional.silu(gate) * up,
    lambda logits, labels: functional.cross_entropy(logits, labels, reduction="none"),
)


class Model(nn.Module):  # type: ignore[misc]
    """Predicts each token from the one before it."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.norms = nn.Embedding(VOCABULARY, WIDTH), nn.Parameter(torch.ones(2, WIDTH))
        self.gate, self.up = nn.Linear(WIDTH, HIDDEN), nn.Linear(WIDTH, HIDDEN)
        self.down, self.head = nn.Linear(HIDDEN, WIDTH), nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ops: Ops, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens[:-1])
        normed = ops.rms_norm(x, self.norms[0])
        x = x + self.down(ops.swiglu(self.gate(normed), self.up(normed)))
        return ops.cross_entropy(self.head(ops.rms_norm(x, self.norms[1])), tokens[1:]).mean()


def train(model: nn.Module, ops: Ops, tokens: Tensor) -> list[float]:
    # The default backend works too, but takes longer to compile than this takes to train.
    loss_of = torch.compile(lambda: model(ops, tokens), fullgraph=True, backend="aot_eager")
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.3), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        (loss := loss_of()).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    torch.manual_seed(0)
    device = "cuda" if ws.has_gpu() and torch.cuda.is_available() else "cpu"
    tokens, model = torch.arange(302, device=device) * 7 % VOCABULARY, Model().to(device)
    ours, theirs = train(copy.deepcopy(model), OURS, tokens), train(model, TORCHS, tokens)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)
    assert ours[-1] < ours[0] / 4
    print(f"on {device}, the loss fell from {ours[0]:.3f} to {ours[-1]:.3f}, and torch's to {theirs[-1]:.3f}")


if __name__ == "__main__":
    main()
