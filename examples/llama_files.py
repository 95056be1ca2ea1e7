"""A Llama-style model from its published files, at the width that is asked for, and its adapters."""

import json
import math
import shutil
from pathlib import Path

import hub
from llama import Config, Llama

import nabla_lite as nb
from nabla_lite import nn

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BITS_KEY = "nabla_lite_bits"  # in the config.json of a model that `save` wrote
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


def load_model(name: str, bits: int | None = None) -> Llama:
    """With no `bits`, as it is stored."""
    settings = hub.read_config(name)
    model, stored_bits = Llama(Config.from_json(settings)), settings.get(BITS_KEY)
    if stored_bits and bits not in (None, stored_bits):
        raise ValueError(f"{name} holds {stored_bits}-bit weights. For --bits {bits}, start from the published model")
    weights = {key.removeprefix("model."): value for key, value in hub.read_weights(name, widen=bits == 32).items()}
    model.to(weights.get("norm.weight", model.norm.weight).dtype)
    if stored_bits:
        quantize(model, stored_bits)
    hub.load_weights(model, {key: value for key, value in weights.items() if "rotary_emb" not in key}, name)
    weights.clear()  # so that each weight is freed as it is converted
    if bits in (4, 8) and not stored_bits:
        quantize(model, bits)
    elif bits == 32 or (bits == 16 and model.norm.weight.dtype == nb.float32):
        for parameter in model.to(nb.float32 if bits == 32 else nb.bfloat16).parameters():
            parameter.realize()
    return model.requires_grad_(False).eval()


def quantize(model: Llama, bits: int) -> None:
    """The embedding and the output layer keep 8 bits, since errors there cost the most."""
    nn.quantize(model.layers, bits)
    nn.quantize(model, 8)


def save(model: Llama, name: str, folder: Path) -> None:
    """A quantised model, which then loads without its wide weights ever being in memory."""
    folder.mkdir(parents=True)
    weights = model.state_dict()
    is_copy = [key for key in weights if model.config.is_tied and key.startswith("lm_head")]
    nb.save({key: value for key, value in weights.items() if key not in is_copy}, folder / "model.safetensors")
    for path in filter(None, (hub.optional_file(name, file) for file in TOKENIZER_FILES)):
        shutil.copyfile(path, folder / path.name)
    settings = hub.read_config(name) | {BITS_KEY: model.layers[0].mlp.up_proj.bits}
    (folder / "config.json").write_text(json.dumps(settings, indent=2))


class Adapted(nn.Module):
    """LoRA: a frozen layer, plus a product of two thin matrices that starts as zero."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.layer = layer
        self.down = nn.Parameter(nb.randn(rank, layer.in_features) / math.sqrt(layer.in_features))
        self.up = nn.Parameter(nb.zeros((layer.out_features, rank)))

    def forward(self, x: nb.Tensor) -> nb.Tensor:
        return self.layer(x) + x @ self.down.T @ self.up.T


def add_adapters(model: Llama, rank: int) -> None:
    for block in model.layers:
        attention = block.self_attn
        attention.q_proj, attention.v_proj = Adapted(attention.q_proj, rank), Adapted(attention.v_proj, rank)


def adapters_of(model: Llama) -> dict[str, nb.Tensor]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def load_adapters(model: Llama, path: Path) -> None:
    weights = nb.load(path)
    first = weights.get("layers.0.self_attn.q_proj.down") if isinstance(weights, dict) else None
    if first is None:
        raise ValueError(f"{path} does not hold adapters from lora.py")
    add_adapters(model, rank=len(first))
    if {name: x.shape for name, x in adapters_of(model).items()} != {name: x.shape for name, x in weights.items()}:
        raise ValueError(f"the adapters in {path} are for a model of other sizes")
    model.load_state_dict(weights, strict=False)
