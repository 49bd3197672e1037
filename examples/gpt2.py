"""Continues a text with GPT-2 in f16, taking the likeliest token each time. All of it is `warpsimd.kernels`.

On a GPU each token is one launch of a CUDA graph. With none, the emulator computes the same bits, slowly.
`pip install ".[examples]"` gives all that this needs.
"""

import argparse
import json
import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import warpsimd as ws
from warpsimd import Simd, f16, f32, i64
from warpsimd.kernels import Tensor, attention, gelu, layer_norm, linear, matmul

# The network

tanh_gelu = partial(gelu, approximate="tanh")


def add_residual(product: Simd, bias: Simd, residual: Simd) -> Simd:
    return product + bias + residual


def finite_or_nan(logit: Simd) -> Simd:
    return logit.is_finite().select(logit, math.nan)


class Block:
    def __init__(self, parameter: Callable[[str], Tensor], heads: int, eps: float, positions: int) -> None:
        def pair(name: str) -> tuple[Tensor, Tensor]:
            return parameter(f"{name}.weight"), parameter(f"{name}.bias")

        self.norm_1, self.qkv, self.merge = pair("ln_1"), pair("attn.c_attn"), pair("attn.c_proj")
        self.norm_2, self.widen, self.narrow = pair("ln_2"), pair("mlp.c_fc"), pair("mlp.c_proj")
        self.heads, self.eps = heads, eps
        like = self.norm_1[0]
        self.cache = Tensor.zeros((positions, 2, heads, len(like) // heads), f16, device=like.device)

    def __call__(self, x: Tensor, positions: Tensor, length: Tensor) -> Tensor:
        qkv = linear(layer_norm(x, *self.norm_1, self.eps), *self.qkv).reshape(len(x), 3, self.heads, -1)
        self.cache[positions] = qkv[:, 1:]
        keys, values = self.cache.permute(1, 2, 0, 3)  # Each is a view of [head, position, size].
        mixed = attention(qkv[:, 0].transpose(0, 1), keys, values, causal=True, lengths=length)
        weight, bias = self.merge
        x = matmul(mixed.transpose(0, 1).reshape(x.shape), weight, epilogue=add_residual, extras=(bias, x))

        hidden = linear(layer_norm(x, *self.norm_2, self.eps), *self.widen, tanh_gelu)
        weight, bias = self.narrow
        return matmul(hidden, weight, epilogue=add_residual, extras=(bias, x))


class GPT2:
    def __init__(self, config: dict[str, Any], weights: dict[str, NDArray[Any]], device: str) -> None:
        weights = {name.removeprefix("transformer."): x for name, x in weights.items()}

        def parameter(name: str, prefix: str = "") -> Tensor:
            return Tensor(weights[prefix + name]).to(device).to(f16)

        self.words, self.places = parameter("wte.weight"), parameter("wpe.weight")
        self.eps, ends = config["layer_norm_epsilon"], config.get("eos_token_id")
        self.blocks = [
            Block(partial(parameter, prefix=f"h.{i}."), config["n_head"], self.eps, len(self.places))
            for i in range(config["n_layer"])
        ]
        self.norm = parameter("ln_f.weight"), parameter("ln_f.bias")
        is_tied = config.get("tie_word_embeddings", True) and "lm_head.weight" not in weights
        self.head = self.words if is_tied else parameter("lm_head.weight")
        self.ends = ends if isinstance(ends, list) else [ends]

        # The next token and its position stay on the device, so that one graph serves every step.
        self.token, self.position = Tensor.zeros((2, 1), i64, device=device)
        self.step = ws.graph(partial(self.feed, self.token, self.position), dependent=True)

    def feed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Adds the tokens to the caches, and chooses the next one. Returns the logits that chose it."""
        x, length = self.words[tokens] + self.places[positions], positions[-1] + 1
        for block in self.blocks:
            x = block(x, positions, length)
        logits = matmul(self.head, layer_norm(x[-1], *self.norm, self.eps), dtype=f32, epilogue=finite_or_nan)
        logits.argmax(keepdims=True, out=self.token)
        self.position[...] = length
        return logits

    def generate(self, prompt: list[int], count: int, show: Callable[[int], None]) -> None:
        """Calls `show` with each token of the prompt, and then with `count` more unless the text ends."""
        if not prompt:
            raise ValueError("the prompt is empty")
        if not all(0 <= token < len(self.words) for token in prompt):
            raise ValueError(f"the prompt has a token that is not among the model's {len(self.words)}")
        if len(prompt) + count > len(self.places):
            raise ValueError(f"{len(prompt)} + {count} tokens do not fit in {len(self.places)} positions")
        for token in prompt:
            show(token)
        device = self.token.device
        logits = self.feed(Tensor(prompt).to(device), Tensor.arange(len(prompt), device=device))
        for left in reversed(range(count)):
            token = int(self.token)
            if token == 0 and logits.isnan().any():  # An overflow makes every logit NaN, so the first wins.
                raise ValueError("the model's values do not fit in f16")
            if token in self.ends:
                return
            show(token)
            if left:
                logits = self.step()


# Loading

# A config may leave these options out. Any other value would need another network than the one above.
IMPLEMENTED = {
    "activation_function": "gelu_new",
    "add_cross_attention": False,
    "auto_map": None,
    "is_causal": True,
    "pruned_heads": {},
    "quantization_config": None,
    "scale_attn_by_inverse_layer_idx": False,
    "scale_attn_weights": True,
}


def fetch(model: str, file: str) -> str:
    if Path(model).is_dir():
        return str(Path(model, file).resolve(strict=True))
    try:
        return hf_hub_download(model, file)
    except (OSError, ValueError) as error:
        raise OSError(f"there is no such folder, and Hugging Face gave no {file}: {error}") from error


def load(model: str, device: str) -> tuple[GPT2, Tokenizer]:
    config = json.loads(Path(fetch(model, "config.json")).read_bytes())
    if config.get("model_type") != "gpt2":
        raise ValueError(f"its model_type is {config.get('model_type')!r}, not 'gpt2'")
    for option, value in IMPLEMENTED.items():
        if config.get(option, value) != value:
            raise ValueError(f"its {option} is {config[option]!r}, and only {value!r} is implemented")
    tokenizer = Tokenizer.from_file(fetch(model, "tokenizer.json"))
    tokenizer.no_padding()  # Training can leave these two on, and they would change the prompt.
    tokenizer.no_truncation()
    try:
        return GPT2(config, load_file(fetch(model, "model.safetensors")), device), tokenizer
    except KeyError as error:
        raise ValueError(f"it has no {error}") from error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The meaning of life is", help="default: %(default)s")
    parser.add_argument("--tokens", type=int, default=20, help="how many to add; default: %(default)s")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a Hugging Face name, or a folder")
    arguments = parser.parse_args()
    if arguments.tokens < 1:
        parser.error("--tokens must be at least 1")
    try:
        model, tokenizer = load(arguments.model, "cuda" if ws.has_gpu() else "cpu")
    except Exception as error:  # For a damaged file, tokenizers raises nothing narrower.
        sys.exit(f"cannot load {arguments.model}: {error}")

    stream = DecodeStream(skip_special_tokens=False)  # It waits for the rest of a character that is split.

    def show(token: int) -> None:
        print(stream.step(tokenizer, token) or "", end="", flush=True)

    try:
        model.generate(tokenizer.encode(arguments.prompt).ids, arguments.tokens, show)
    except ValueError as error:
        sys.exit(f"cannot continue the text: {error}")
    print()


if __name__ == "__main__":
    main()
