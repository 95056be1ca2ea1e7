"""The chat and LoRA examples, on tiny models that the transformers library writes."""

import itertools
import json
import re
import sys

import numpy as np
import pytest
import tiny_gpt2
from helpers import ROOT

sys.path.append(str(ROOT / "examples"))
import chat
import llama_files
import lora
from llama_generation import Generator, Sampling, choose

import nabla_lite as nb

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

SIZES = {
    "vocab_size": 257,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "initializer_range": 0.3,
}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128}
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
KINDS = {
    "llama": {"tie_word_embeddings": True, "rope_parameters": LLAMA_3 | {"original_max_position_embeddings": 32}},
    "qwen2": {"head_dim": 16},
}


def written(folder, kind="llama", dtype=torch.float32, **saving):
    torch.manual_seed(0)
    peer = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **SIZES, **KINDS[kind])
    )
    for parameter in peer.parameters():
        parameter.data += torch.randn_like(parameter) * 0.2 * (parameter.ndim == 1)
    tiny_gpt2.write(folder)  # for its tokenizer
    (folder / "model.safetensors").unlink()
    peer.to(dtype).save_pretrained(folder, **saving)
    template = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}a:"
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|endoftext|>", "chat_template": template}))
    return peer.eval()


@pytest.mark.parametrize("kind", KINDS)
def test_the_logits_are_the_peers_and_shards_load(kind, tmp_path, rng):
    peer, tokens = written(tmp_path, kind, max_shard_size="20kB"), rng.integers(0, 257, (2, 40))
    got = nb.jit(llama_files.load_model(str(tmp_path)))(tokens)
    np.testing.assert_allclose(got, peer(torch.tensor(tokens)).logits.detach(), atol=2e-4)


@pytest.mark.long
def test_the_cache_gives_the_peers_tokens_and_is_reused(tmp_path):
    peer = written(tmp_path)
    generator = Generator(llama_files.load_model(str(tmp_path)), 100)
    for prompt in ([5, 6, 7, 8], [5, 6, 9, 1, 2, 3], [5, 6], [4]):
        expected = peer.generate(torch.tensor([prompt]), max_new_tokens=8, do_sample=False, eos_token_id=None)
        assert list(itertools.islice(generator.generate(prompt, Sampling()), 8)) == expected[0, len(prompt) :].tolist()
    assert len(list(generator.generate([1] * 98, Sampling()))) == 3


@pytest.mark.parametrize(
    ("top_k", "top_p", "expected"), [(0, 1.0, {0, 1, 2, 3}), (3, 1.0, {0, 2, 3}), (0, 0.6, {2, 3}), (9, 0.0, {2})]
)
def test_top_k_and_top_p(top_k, top_p, expected):
    nb.manual_seed(0)
    logits = nb.log(nb.tensor([0.2, 0.1, 0.4, 0.3]))
    assert {choose(logits, 1.0, top_k, top_p).item() for _ in range(200)} == expected


@pytest.mark.long
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_quantising_saving_tuning_and_chatting(device, tmp_path, capsys):
    written(tmp_path, dtype=torch.bfloat16)
    (tmp_path / "text").write_text("one two three four. " * 40)
    saved, adapters = str(tmp_path / "saved"), str(tmp_path / "adapters")
    chat.main(["--model", str(tmp_path), "--bits", "4", "--save", saved])
    tuning = f"--steps 6 --context 8 --batch-size 1 --learning-rate 0.02 --device {device}".split()
    lora.main([str(tmp_path / "text"), "--model", saved, "--out", adapters, *tuning])
    before, after = map(float, re.findall(r"held-out loss \w+: ([\d.]+)", capsys.readouterr().out))
    assert after < before

    def answers(*arguments):
        chat.main(["hi", "é", *f"--tokens 12 --temperature 0 --device {device}".split(), *arguments])
        return capsys.readouterr().out

    assert answers("--model", saved) == answers("--model", str(tmp_path), "--bits", "4")
    assert answers("--model", saved, "--adapters", adapters) != answers("--model", saved)


def test_other_models_are_refused(tmp_path):
    tiny_gpt2.write(tmp_path)
    with pytest.raises(SystemExit, match="the model is a 'gpt2'"):
        chat.main(["hi", "--model", str(tmp_path)])
