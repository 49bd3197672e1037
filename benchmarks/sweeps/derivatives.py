"""Forward and backward together, of ops with no backward written, against torch and torch.compile."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import warpsimd as ws
from benchmarks.sweeps import jit_rows
from benchmarks.sweeps.harness import Family, Targets, Trial, log_uniform
from benchmarks.sweeps.jit_rows import DTYPES, Function
from warpsimd import Simd, f32
from warpsimd.torch import custom_op

# The greatest error of a gradient, over its greatest magnitude or 1.
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2**-7}


def swiglu(gate: Simd, up: Simd) -> Simd:
    x = gate.cast(f32)
    return (x * x.sigmoid() * up.cast(f32)).cast(gate.dtype)


def scaled_tanh(x: Simd, scale: Simd, shift: Simd) -> Simd:
    return (x.cast(f32).tanh() * scale.cast(f32) + shift.cast(f32)).cast(x.dtype)


ELEMENTWISE = {
    "swiglu": Function(swiglu, lambda gate, up: functional.silu(gate) * up),
    "scaled_tanh": Function(scaled_tanh, lambda x, scale, shift: x.tanh() * scale + shift, parameters=2),
}
FUNCTIONS = jit_rows.FUNCTIONS | ELEMENTWISE


def _gradients(function: Callable[..., Any], inputs: Sequence[Any], seeds: dict[Any, Any]) -> Any:
    """`seeds` has the result's gradient in each dtype, since our cross-entropy is f32 and torch's is not."""
    result = function(*inputs)
    return torch.autograd.grad(result, [x for x in inputs if x.requires_grad], seeds[result.dtype])


class Shape(jit_rows.Shape):
    def has_right_gradients(self, inputs: list[Any], seed: Any, gradients: Sequence[Any]) -> bool:
        """Compares with torch's gradients in f32, or for f32 in f64."""
        wide = torch.float64 if self.dtype == "f32" else torch.float32
        inputs = [x.detach().to(wide).requires_grad_() if x.requires_grad else x for x in inputs]
        expected = _gradients(FUNCTIONS[self.function].torch, inputs, {wide: seed.to(wide)})
        return all(
            (x - y).abs().max() <= TOLERANCES[x.dtype] * max(y.abs().max(), 1)
            for x, y in zip(gradients, expected, strict=True)
        )

    def prepare(self) -> Trial:
        torch.compiler.reset()  # Otherwise it stops compiling after a few shapes of one function.
        function, dtype = FUNCTIONS[self.function], DTYPES[self.dtype]
        inputs = function.inputs(dtype, self.rows, self.width)
        inputs += [torch.randn_like(inputs[0])] if self.function == "swiglu" else []
        inputs = [x.requires_grad_(x.is_floating_point()) for x in inputs]
        seed = torch.randn_like(inputs[0][:, 0] if function.has_labels else inputs[0])
        seeds = {dtype: seed, torch.float32: seed.float() if function.has_labels else seed}
        ours = custom_op((ws.elementwise if self.function in ELEMENTWISE else ws.jit)(function.ours))
        compiled = torch.compile(function.torch, dynamic=False, fullgraph=True)
        run = partial(partial, _gradients, inputs=inputs, seeds=seeds)
        peers = {"torch": run(function.torch), "torch.compile": run(compiled)}
        return Trial(run(ours), partial(self.has_right_gradients, inputs, seed), peers)


NAMED_TARGETS: dict[Shape, float | None] = {
    **{Shape(name, "bf16", 32768, 4096): 0.95 for name in ("rms_norm", "layer_norm", "swiglu")},
    Shape("cross_entropy", "bf16", 4096, 128256): 1.0,
}


def _draw(generator: random.Random, multiple: int) -> Shape:
    width = log_uniform(generator, 4, 2**17, multiple)
    rows = max(1, log_uniform(generator, 2**18, 2**26) // width)
    return Shape(generator.choice(list(FUNCTIONS)), generator.choice(list(DTYPES)), rows, width)


DERIVATIVES = Family("derivatives", _draw, Targets(), NAMED_TARGETS, "width")
