import json
import sys

import numpy as np
import pytest

import warpsimd as ws
from tests.support import assert_same_bits
from warpsimd.kernels import Tensor

sys.modules["kernels"] = None  # transformers imports any package of that name, and would find our folder.
torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

from safetensors.torch import load_file, save_file  # noqa: E402
from tokenizers import ByteLevelBPETokenizer, Tokenizer  # noqa: E402

from examples import gpt2  # noqa: E402

WORDS, POSITIONS = 256, 12
TEXT = [7, 200, 31, 31, 0, 255, 98, 64, 5, 120, 77, 13]

pytestmark = pytest.mark.filterwarnings("error:.* does not run as a graph")


def save_tiny_model(folder, **options):
    """Saves a random model, with a token for each byte. No bias is 0 and no gain is 1, so each one counts."""
    sizes = {"vocab_size": WORDS, "n_positions": POSITIONS, "n_embd": 32, "n_head": 2, "n_layer": 2}
    defaults = {"bos_token_id": None, "eos_token_id": None, "layer_norm_epsilon": 0.01}
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes | defaults | options)).eval()
    for parameter in model.requires_grad_(False).parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([], show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    def download(name, file):
        raise FileNotFoundError("404")

    monkeypatch.setattr(gpt2, "hf_hub_download", download)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "tiny"


@pytest.fixture
def peer(folder):
    return save_tiny_model(folder)


@pytest.fixture
def run(monkeypatch, folder, capsys):
    def run(*arguments):
        monkeypatch.setattr(ws, "has_gpu", lambda: False)
        monkeypatch.setattr("sys.argv", ["gpt2.py", "--model", str(folder), "--tokens", "3", *arguments])
        capsys.readouterr()
        gpt2.main()
        return capsys.readouterr().out

    return run


def configure(folder, **options):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | options))


def change_weights(folder, change):
    path = folder / "model.safetensors"
    save_file(change({name: x.clone() for name, x in load_file(path).items()}), path)


def feed(model, start, stop):
    device = model.token.device
    tokens, positions = Tensor(TEXT[start:stop]).to(device), Tensor.arange(start, stop, device=device)
    return model.feed(tokens, positions).numpy()


def assert_logits(ours, peer, text):
    expected = peer(torch.tensor([text])).logits[0, -1].numpy()
    np.testing.assert_allclose(ours, expected, rtol=0, atol=4e-3 * abs(expected).max())


def generated(model, prompt, count):
    model.generate(prompt, count, (text := []).append)
    return text


def greedy(peer, prompt, count):
    mask = torch.ones(1, len(prompt), dtype=torch.int64)
    return peer.generate(torch.tensor([prompt]), attention_mask=mask, max_new_tokens=count)[0].tolist()


@pytest.mark.slow
@pytest.mark.sanitized
def test_the_logits_are_those_of_transformers(backend, folder, peer):
    model, _ = gpt2.load(str(folder), "cuda" if backend == "cuda" else "cpu")
    for start, stop in (0, 5), (5, 6), (6, 11), (11, POSITIONS):
        assert_logits(feed(model, start, stop), peer, TEXT[:stop])


def test_the_text_is_that_of_transformers(device, folder, peer):
    """The second text must not see what the first left in the caches."""
    model, _ = gpt2.load(str(folder), device)
    for prompt, count in (TEXT[:4], POSITIONS - 4), (TEXT[5:6], 3):
        assert generated(model, prompt, count) == greedy(peer, prompt, count)


@pytest.mark.gpu
def test_a_step_is_a_graph_with_the_bits_of_the_emulator(folder, peer):
    on_gpu, on_cpu = (gpt2.load(str(folder), device)[0] for device in ("cuda", "cpu"))
    assert generated(on_gpu, TEXT[:3], 3) == generated(on_cpu, TEXT[:3], 3)
    ran_in_python = []
    sys.setprofile(lambda frame, *_: frame.f_code is gpt2.GPT2.feed.__code__ and ran_in_python.append(frame))
    try:
        replayed = [on_gpu.step().numpy() for _ in range(3)]
    finally:
        sys.setprofile(None)
    assert not ran_in_python
    for logits in replayed:
        assert_same_bits(logits, on_cpu.step().numpy())


@pytest.mark.parametrize("options", [{"tie_word_embeddings": False}, {"n_inner": 40, "n_head": 4}], ids=str)
def test_other_models_that_it_implements(folder, options):
    peer = save_tiny_model(folder, **options)
    assert_logits(feed(gpt2.load(str(folder), "cpu")[0], 0, 3), peer, TEXT[:3])


def test_weights_in_bf16_with_no_prefix_and_a_stored_mask(folder, peer):
    weights = peer.bfloat16().transformer.state_dict()
    change_weights(folder, lambda _: {**weights, "h.0.attn.bias": torch.ones(1, 1, 4, 4, dtype=torch.bool)})
    assert_logits(feed(gpt2.load(str(folder), "cpu")[0], 0, 3), peer.float(), TEXT[:3])


@pytest.mark.parametrize("as_given", [int, lambda token: [token]], ids=["one", "a list"])
def test_it_stops_at_the_end_token(folder, peer, as_given):
    text = greedy(peer, TEXT[:2], 6)
    end = next(token for token in text[2:] if token != text[2])
    configure(folder, eos_token_id=as_given(end))
    assert generated(gpt2.load(str(folder), "cpu")[0], TEXT[:2], 6) == text[: text.index(end, 2)]


def test_the_command_by_name_and_with_a_tokenizer_left_from_training(run, folder, peer, monkeypatch):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = tokenizer.decode(greedy(peer, tokenizer.encode("né 1").ids, 3))
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=8)
    tokenizer.save(str(folder / "tokenizer.json"))
    monkeypatch.setattr(gpt2, "hf_hub_download", lambda name, file: str({"a/b": folder}[name] / file))
    assert run("né 1", "--model", "a/b") == text.rstrip("\ufffd") + "\n"  # Half a character is not shown.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([""], "the prompt is empty"),
        (["0123456789"], r"10 \+ 3 tokens do not fit in 12 positions"),
        (["a", "--model", "no/folder"], "cannot load no/folder: there is no such folder, and .* 404"),
        (["a", "--tokens", "0"], "2"),
    ],
)
def test_bad_arguments(run, peer, capsys, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run(*arguments)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_type": "llama"}, "its model_type is 'llama', not 'gpt2'"),
        ({"activation_function": "relu"}, "its activation_function is 'relu', and only 'gelu_new'"),
        ({"scale_attn_weights": False}, "its scale_attn_weights is False"),
        ({"scale_attn_by_inverse_layer_idx": True}, "its scale_attn_by_inverse_layer_idx is True"),
        ({"add_cross_attention": True}, "its add_cross_attention is True"),
        ({"tie_word_embeddings": False}, "it has no 'lm_head.weight'"),
        ({"n_layer": 3}, "it has no 'h.2.ln_1.weight'"),
    ],
)
def test_configs_that_it_does_not_implement(run, folder, peer, options, message):
    configure(folder, **options)
    with pytest.raises(SystemExit, match=message):
        run("a")


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_damaged_or_missing_file(run, folder, peer, file):
    (folder / file).write_bytes((folder / file).read_bytes()[:100])
    with pytest.raises(SystemExit, match="cannot load"):
        run("a")
    (folder / file).unlink()
    with pytest.raises(SystemExit, match=file):
        run("a")


def test_a_tokenizer_with_more_tokens_than_the_model(run, folder):
    save_tiny_model(folder, vocab_size=50)
    with pytest.raises(SystemExit, match="a token that is not among the model's 50"):
        run("z")


@pytest.mark.parametrize("layer", ["h.0.attn.c_attn", "h.0.mlp.c_fc", "h.1.mlp.c_proj"])
def test_an_overflow_of_f16_is_an_error(run, folder, peer, layer):
    name = f"transformer.{layer}.weight"
    change_weights(folder, lambda weights: weights | {name: weights[name] * 6e4})
    with pytest.raises(SystemExit, match="do not fit in f16"):
        run("abc")


def test_an_overflow_in_the_last_norm_is_an_error(folder, peer):
    """One infinity among its results gives logits that are infinite, and none that is NaN."""
    peer.transformer.ln_f.weight[3] = peer.transformer.ln_f.bias[3] = 6.5e4
    peer.transformer.wpe.weight[:, 3] = 100
    peer.lm_head.weight[:2, 3] = torch.tensor([-1, 0.01])
    peer.save_pretrained(folder)
    with pytest.raises(ValueError, match="do not fit in f16"):
        generated(gpt2.load(str(folder), "cpu")[0], TEXT[:2], 1)
