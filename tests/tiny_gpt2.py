"""A GPT-2 that is small enough for tests, written in the published layout without the examples' help."""

import json

import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

WIDTH, CONTEXT, LAYERS = 16, 32, 2
END = 256  # after a token for each byte


def write(folder, prefix="", **settings):
    tokenizer = Tokenizer(
        models.BPE({byte: n for n, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, [])
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))

    config = {"model_type": "gpt2", "vocab_size": END + 1, "bos_token_id": END, "eos_token_id": END}
    config |= {"n_positions": CONTEXT, "n_embd": WIDTH, "n_layer": LAYERS, "n_head": 2}
    (folder / "config.json").write_text(
        json.dumps(config | {"resid_pdrop": 0.1, "layer_norm_epsilon": 1e-3} | settings)
    )

    block = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, 4 * WIDTH),
        "mlp.c_proj": (4 * WIDTH, WIDTH),
    }
    layers = {"ln_f": (WIDTH,)} | {f"h.{n}.{name}": shape for n in range(LAYERS) for name, shape in block.items()}
    shapes = {"wte.weight": (END + 1, WIDTH), "wpe.weight": (CONTEXT, WIDTH), "h.0.attn.bias": (1, 1, CONTEXT, CONTEXT)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    weights = {prefix + name: rng.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}
    for name in weights:
        if "ln_" in name and name.endswith("weight"):  # near 1, so that the tokens chosen depend on those before
            weights[name] += 1.5
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return str(folder)
