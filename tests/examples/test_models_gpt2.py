"""`examples/gpt2.py`, on a tiny model with random weights."""

import re
import sys
from unittest import mock

import numpy as np
import pytest
import tiny_gpt2
from helpers import ROOT, counting, numpy_backend

sys.path.append(str(ROOT / "examples"))
import gpt2
import gpt2_files
from generation import Generator, choose

import nabla_lite as nb


@pytest.fixture
def folder(tmp_path):
    return tiny_gpt2.write(tmp_path)


def uncached_choice(model, tokens):
    with numpy_backend(), nb.no_grad():
        return model(nb.tensor([tokens]))[0, -1].argmax().item()


def test_the_cache_changes_no_token_and_two_programs_serve_every_position(folder):
    generator = Generator(gpt2_files.load_model(folder), tiny_gpt2.CONTEXT)
    list(generator.generate([1, 2, 3], 2))
    for prompt in ([*range(40, 56)], [7]):  # the second finds stale rows in the caches
        with counting() as grown:
            tokens = prompt + list(generator.generate(prompt, 12))
        assert (grown["traces"], grown["compiled"], grown["loaded"]) == (0, 0, 0)
        assert len(set(tokens[len(prompt) :])) > 3
        for length in range(len(prompt), len(tokens)):
            assert tokens[length] == uncached_choice(generator.model, tokens[:length])


def test_full_caches_go_on_from_their_later_half(folder):
    generator = Generator(gpt2_files.load_model(folder), 16)
    with numpy_backend():
        tokens = [*range(15), *generator.generate(range(15), 4)]
    windows = [tokens[:15], tokens[:16], tokens[8:17], tokens[8:18]]
    assert tokens[15:] == [uncached_choice(generator.model, window) for window in windows]


def test_loading_computes_no_random_weights(folder):
    with counting() as grown:
        model = gpt2_files.load_model(folder)
        nb.realize(*model.parameters())
    assert grown["launched"] == 4 * tiny_gpt2.LAYERS  # the transposes


@pytest.mark.parametrize(("top_k", "weights"), [(0, [1, 16, 4, 9]), (2, [0, 16, 0, 9])])
def test_draws_follow_the_temperature_and_top_k(top_k, weights):
    nb.manual_seed(0)
    with numpy_backend():
        draws = nb.vmap(lambda logits: choose(logits, 0.5, top_k))(nb.log(nb.tensor([[1.0, 4, 2, 3]] * 4000))).numpy()
    np.testing.assert_allclose(np.bincount(draws) / 4000, np.divide(weights, sum(weights)), rtol=0.25)


def test_a_seed_fixes_the_text(folder, capsys):
    def written(seed):
        with numpy_backend():
            gpt2.main(["generate", "--model", folder, "--tokens", "12", "--temperature", "3", "--seed", seed])
        return capsys.readouterr().out

    assert written("1") == written("1") != written("2")


def test_characters_that_span_tokens_stream_whole_until_the_end_of_text(folder, capsys):
    tokens = gpt2_files.load_tokenizer(folder).encode(" é 日本 🙂<|endoftext|>more").ids
    with mock.patch.object(Generator, "generate", return_value=iter(tokens)):
        gpt2.main(["generate", "Zoë:", "--model", folder])
    assert capsys.readouterr().out == "Zoë: é 日本 🙂\n"


def test_fine_tuning_learns_a_text_and_generate_loads_the_result(folder, tmp_path, capsys):
    text, out = tmp_path / "text.txt", str(tmp_path / "tuned")
    text.write_text("abcdefg " * 40)
    options = "--context 16 --batch-size 2 --steps 100 --learning-rate 0.02"
    with numpy_backend():
        gpt2.main(["finetune", str(text), "--model", folder, "--out", out, *options.split()])
        before, after = map(float, re.findall(r"held-out loss \w+: ([\d.]+)", capsys.readouterr().out))
        gpt2.main(["generate", "abc", "--model", out, "--tokens", "10", "--temperature", "0"])
    assert after < before / 10
    assert capsys.readouterr().out == "abcdefg abcde\n"


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["generate", "x" * 33], {}, "the prompt has 33 tokens, and the model takes at most 32"),
        (["generate", "caf\udce9"], {}, "can't encode character"),
        (["generate"], {"activation_function": "relu"}, "activation_function='relu'"),
        (["generate"], {"n_layer": 3}, "do not match its config.json"),
        (["finetune", "missing.txt"], {}, "No such file.*missing.txt"),
        (["finetune", "config.json"], {}, "--context is 128, and the model takes at most 32"),
        (["finetune", "config.json", "--context", "32", "--batch-size", "9"], {}, "take 577. Give a longer text"),
    ],
)
def test_mistakes_get_a_short_message(arguments, settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        gpt2.main([*arguments, "--model", tiny_gpt2.write(tmp_path, **settings)])
