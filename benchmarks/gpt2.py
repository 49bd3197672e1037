"""Tokens a second of examples/gpt2.py and of transformers' `generate`, both greedy, in f16, at batch 1."""

import statistics
import sys
import time

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from examples.gpt2 import GPT2

# transformers imports any package named `kernels`, and in a checkout it would find our folder.
sys.modules["kernels"] = None  # type: ignore[assignment]

from transformers import GPT2Config, GPT2LMHeadModel  # noqa: E402

CONFIG = GPT2Config(eos_token_id=None)  # The defaults are GPT-2 small's. With no end token, no run is short.
PROMPT, COUNT, ROUNDS = [100], 128, 3  # A longer prompt would need more kernels compiled.
PEER_DEVICE = "cuda"
# cuDNN's attention is left out, since it builds a plan for each new number of keys.
PEER_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def measure() -> dict[str, str]:
    """Times whole generations, the prompt included. Both sides wait for the GPU after each token."""
    torch.manual_seed(0)
    with torch.device(PEER_DEVICE):
        peer, prompt = GPT2LMHeadModel(CONFIG).half().eval(), torch.tensor([PROMPT])
    weights = {name: x.cpu().numpy() for name, x in peer.transformer.state_dict().items()}
    model, text = GPT2(CONFIG.to_dict(), weights, "cuda"), list[int]()

    def ours(count: int) -> None:
        text.clear()
        model.generate(PROMPT, count, text.append)

    def theirs(count: int) -> None:
        peer.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=count, do_sample=False)

    seconds: dict[object, list[float]] = {ours: [], theirs: []}
    with torch.inference_mode(), sdpa_kernel(PEER_ATTENTION):
        for count in [4, *[COUNT] * ROUNDS]:  # The short run compiles the kernels and captures the graph.
            for run in ours, theirs:
                start = time.perf_counter()
                run(count)
                seconds[run].append(time.perf_counter() - start)
        # Random weights give near ties, so the texts may differ. The logits after our text may not.
        expected = peer(torch.tensor([text], device=PEER_DEVICE)).logits[0, -1].float().cpu().numpy()
    if not abs(model.step().numpy() - expected).max() <= 0.01 * abs(expected).max():
        raise SystemExit("gpt2: the logits differ from transformers'")

    our_rate, their_rate = (COUNT / statistics.median(times[1:]) for times in seconds.values())
    return {
        "Workload": f"GPT-2 small, f16, {COUNT} tokens after {len(PROMPT)}",
        "warpsimd tokens/s": f"{our_rate:,.0f}",
        "transformers tokens/s": f"{their_rate:,.0f}",
        "Ratio": f"{our_rate / their_rate:.2f}",
    }
