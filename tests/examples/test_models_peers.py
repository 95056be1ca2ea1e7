"""The model examples against the transformers library's own GPT-2 and ResNet, on random weights."""

import json
import re
import sys

import numpy as np
import pytest
import tiny_gpt2
from helpers import ROOT, assert_same, typical
from PIL import Image

pytest.importorskip("torch")
pytest.importorskip("transformers")

sys.path.append(str(ROOT / "examples"))
import gpt2_files
import resnet
import torch
import transformers
from generation import Generator

import nabla_lite as nb


@torch.no_grad()
def test_gpt2_has_the_same_logits_and_greedy_tokens(tmp_path, rng):
    folder = tiny_gpt2.write(tmp_path, prefix="transformer.")
    model, peer = gpt2_files.load_model(folder), transformers.GPT2LMHeadModel.from_pretrained(folder)
    tokens = rng.integers(tiny_gpt2.END, size=(2, 9))
    expected = peer(torch.tensor(tokens)).logits
    with nb.no_grad():
        assert_same(nb.jit(model)(tokens), expected, slack=10, terms=typical(expected))

    written = peer.generate(torch.tensor(tokens[:1]), max_new_tokens=20, do_sample=False, eos_token_id=None)
    assert list(Generator(model, 29).generate(tokens[0].tolist(), 20)) == written[0, 9:].tolist()

    (copy := tmp_path / "copy").mkdir()
    gpt2_files.save(model, gpt2_files.load_tokenizer(folder), copy)
    assert_same(transformers.GPT2LMHeadModel.from_pretrained(copy)(torch.tensor(tokens)).logits, expected)


# From the names in transformers' ResNet to those in timm's files.
RENAMINGS = [
    (r"resnet.embedder.embedder", "layer.0"),
    (r"resnet.encoder.stages.(\d).layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"layer\.(\d).convolution", lambda found: f"conv{int(found[1]) + 1}"),
    (r"layer\.(\d).normalization", lambda found: f"bn{int(found[1]) + 1}"),
    ("shortcut.convolution", "downsample.0"),
    ("shortcut.normalization", "downsample.1"),
    ("classifier.1", "fc"),
]


@torch.no_grad()
def test_resnet_has_the_same_logits_and_names_the_classes(tmp_path, rng, capsys):
    torch.manual_seed(0)
    sizes = {"hidden_sizes": [64, 128, 256, 512], "depths": [2] * 4, "layer_type": "basic", "num_labels": 7}
    peer = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes)).eval()
    weights = {}
    for name, weight in peer.state_dict().items():
        if weight.ndim == 1:  # batch norms begin as the identity, which would hide a mix-up
            weight += torch.rand_like(weight) / 4
        for pattern, replacement in RENAMINGS:
            name = re.sub(pattern, replacement, name)
        weights[name] = weight.numpy()
    nb.save({name: nb.tensor(weight) for name, weight in weights.items()}, tmp_path / "model.safetensors")
    settings = {"input_size": [3, 64, 64], "crop_pct": 1, "interpolation": "bicubic", "mean": 0.5, "std": 0.25}
    config = {"architecture": "resnet18", "num_classes": 7, "pretrained_cfg": settings}
    (tmp_path / "config.json").write_text(json.dumps(config | {"id2label": dict(enumerate("abcdefg"))}))
    picture = rng.integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(picture).save(tmp_path / "noise.png")

    pixels = (torch.tensor(picture).permute(2, 0, 1)[None] / 255 - 0.5) / 0.25
    expected = peer(pixels).logits
    assert_same(resnet.load_model(str(tmp_path))[0](pixels.numpy()), expected, slack=10)

    resnet.main([str(tmp_path / "noise.png"), "--model", str(tmp_path), "--class-names", str(tmp_path), "--top", "3"])
    chances, classes = expected[0].softmax(0).topk(3)
    lines = [f"{chance:8.1%}  {'abcdefg'[index]}" for chance, index in zip(chances, classes, strict=True)]
    assert capsys.readouterr().out.splitlines()[1:] == lines
