"""A published model's files, from a local folder or the Hugging Face Hub."""

import json
from pathlib import Path
from typing import Any

import huggingface_hub
from tokenizers import Tokenizer

import nabla_lite as nb

WEIGHTS = "model.safetensors"


def model_file(model: str, name: str) -> Path:
    """`model` is a folder, or else a name on the hub, whose files are downloaded once and then kept."""
    if Path(model).is_dir():
        if not Path(model, name).is_file():
            raise FileNotFoundError(f"the folder {model} has no {name}")
        return Path(model, name)
    try:
        return Path(huggingface_hub.hf_hub_download(model, name))
    except (OSError, ValueError) as error:
        raise OSError(f"{model} is not a folder, and the Hugging Face Hub gave no {name} for it:\n{error}") from None


def optional_file(model: str, name: str) -> Path | None:
    try:
        return model_file(model, name)
    except OSError:
        return None


def read_config(model: str) -> dict[str, Any]:
    path = model_file(model, "config.json")
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


def read_weights(model: str, widen: bool = True) -> dict[str, nb.Tensor]:
    """From one file, or from the shards that an index names."""
    index = None if optional_file(model, WEIGHTS) else optional_file(model, f"{WEIGHTS}.index.json")
    for shard in set(json.loads(index.read_bytes())["weight_map"].values()) if index else ():
        model_file(model, shard)
    return nb.load(index or model_file(model, WEIGHTS), widen=widen)


def read_tokenizer(model: str) -> Tokenizer:
    path = model_file(model, "tokenizer.json")
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"{path} is not a tokenizer: {error}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def load_weights(network: nb.nn.Module, weights: dict[str, nb.Tensor], model: str) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"the weights in {model} do not match its config.json. {error}") from None
