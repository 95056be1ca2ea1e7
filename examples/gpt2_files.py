"""Reading and writing GPT-2 in the layout that it is published in, which the transformers library shares."""

import json
from pathlib import Path

import hub
from gpt import GPT, Config
from tokenizers import Tokenizer

import nabla_lite as nb

END_OF_TEXT = "<|endoftext|>"

# `Config`'s fields, as config.json spells them.
CONFIG_KEYS = {
    "vocabulary": "vocab_size",
    "context": "n_positions",
    "width": "n_embd",
    "layers": "n_layer",
    "heads": "n_head",
    "dropout": "resid_pdrop",
    "norm_epsilon": "layer_norm_epsilon",
}
# With any other value of these, the weights would load and then give wrong numbers.
FIXED_SETTINGS = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
# Some files also hold causal masks, and a second copy of the embedding.
UNUSED_WEIGHTS = (".attn.bias", ".attn.masked_bias", "lm_head.weight")
# These are stored as (inputs, outputs), and `Linear` has (outputs, inputs).
TRANSPOSED_WEIGHTS = ("c_attn.weight", "c_proj.weight", "c_fc.weight")


def load_config(source: str) -> Config:
    settings = hub.read_config(source)
    for key, needed in FIXED_SETTINGS.items():
        if settings.get(key, needed) != needed:
            raise ValueError(f"{source} has {key}={settings[key]!r}, and this example runs only {key}={needed!r}")
    if missing := [key for key in CONFIG_KEYS.values() if key not in settings]:
        raise ValueError(f"{source} is not a GPT-2: its config.json has no {missing[0]}")
    return Config(**{field: settings[key] for field, key in CONFIG_KEYS.items()})


def load_model(source: str) -> GPT:
    model, stored, state = GPT(load_config(source)), hub.read_weights(source), {}
    while stored:  # one at a time, so that each original is freed as soon as it is transposed
        name, weight = stored.popitem()
        if not name.endswith(UNUSED_WEIGHTS):
            state[name.removeprefix("transformer.")] = _in_other_layout(name, weight).realize()
    hub.load_weights(model, state, source)
    return model.eval()


def load_tokenizer(source: str) -> Tokenizer:
    return hub.read_tokenizer(source)


def save(model: GPT, tokenizer: Tokenizer, folder: Path) -> None:
    end = tokenizer.token_to_id(END_OF_TEXT)
    settings = FIXED_SETTINGS | {key: getattr(model.config, field) for field, key in CONFIG_KEYS.items()}
    weights = {name: _in_other_layout(name, weight) for name, weight in model.state_dict().items()}
    nb.save(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(settings | {"bos_token_id": end, "eos_token_id": end}, indent=2))
    tokenizer.save(str(folder / "tokenizer.json"))


def _in_other_layout(name: str, weight: nb.Tensor) -> nb.Tensor:
    return weight.T if name.endswith(TRANSPOSED_WEIGHTS) else weight
