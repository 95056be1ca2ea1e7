"""The Llama architecture, for `chat.py` and `lora.py`. SmolLM2, TinyLlama, Mistral and Qwen2 have it too.

The layers have the names that the published weights use, so those load by name. Activations are float32, whatever the
weights are stored in.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite.nn import functional


@dataclasses.dataclass(frozen=True)
class Config:
    vocabulary: int
    context: int
    width: int
    inner_width: int
    layers: int
    heads: int
    key_heads: int  # each serves several heads of the queries
    head_width: int
    norm_epsilon: float
    rope: dict[str, Any]
    is_tied: bool
    biased: frozenset[str]  # the names of the layers that have a bias

    @staticmethod
    def from_json(json: dict[str, Any]) -> "Config":
        kind, heads = json.get("model_type"), json.get("num_attention_heads")
        if kind not in ("llama", "mistral", "qwen2") or json.get("hidden_act", "silu") != "silu":
            raise ValueError(f"the model is a {kind!r}, and this runs 'llama', 'mistral' and 'qwen2' models with SiLU")
        biased = {"q_proj", "k_proj", "v_proj"} if kind == "qwen2" else set()
        biased |= {"q_proj", "k_proj", "v_proj", "o_proj"} if json.get("attention_bias") else set()
        biased |= {"gate_proj", "up_proj", "down_proj"} if json.get("mlp_bias") else set()
        window = json.get("use_sliding_window", True) and json.get("sliding_window")
        rope = json.get("rope_parameters") or json.get("rope_scaling") or {}
        try:
            return Config(
                vocabulary=json["vocab_size"],
                context=min(json["max_position_embeddings"], window or math.inf),  # within it, a window hides nothing
                width=json["hidden_size"],
                inner_width=json["intermediate_size"],
                layers=json["num_hidden_layers"],
                heads=json["num_attention_heads"],
                key_heads=json.get("num_key_value_heads") or heads,
                head_width=json.get("head_dim") or json["hidden_size"] // heads,
                norm_epsilon=json["rms_norm_eps"],
                rope={"rope_theta": json.get("rope_theta", 10000.0), **rope},
                is_tied=json.get("tie_word_embeddings", False),
                biased=frozenset(biased),
            )
        except KeyError as missing:
            raise ValueError(f"the model's config.json has no {missing}") from None

    def linear(self, name: str, inputs: int, outputs: int) -> nn.Linear:
        return nn.Linear(inputs, outputs, bias=name in self.biased)

    def frequencies(self) -> np.ndarray:
        """In radians a token, for each pair of a head's coordinates."""
        plain = self.rope["rope_theta"] ** -(np.arange(0, self.head_width, 2) / self.head_width)
        kind = self.rope.get("rope_type", self.rope.get("type", "default"))
        if kind == "llama3":  # which slows down only the long waves
            turns = plain * self.rope["original_max_position_embeddings"] / (2 * math.pi)
            bounds = self.rope["low_freq_factor"], self.rope["high_freq_factor"]
            return plain * np.interp(turns, bounds, (1 / self.rope["factor"], 1))
        if kind not in ("default", "linear"):
            raise ValueError(f"the model's rotary embedding is of type {kind!r}, which this does not have")
        return plain / self.rope["factor"] if kind == "linear" else plain


class View(NamedTuple):
    """Where the tokens stand, and what each of them sees."""

    positions: nb.Tensor
    angles: nb.Tensor
    is_visible: nb.Tensor


def rotated(x: nb.Tensor, angles: nb.Tensor) -> nb.Tensor:
    """Rotary embedding. Coordinate i of the first half turns with coordinate i of the second."""
    first, second = x.chunk(2, -1)
    cos, sin = nb.cos(angles), nb.sin(angles)
    return nb.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Cache(nn.Module):
    """One layer's keys and values for the tokens so far."""

    def __init__(self, config: Config, capacity: int) -> None:
        super().__init__()
        for name in ("keys", "values"):
            self.register_buffer(name, nb.zeros((1, config.key_heads, capacity, config.head_width), dtype=nb.float16))

    def extended(self, keys: nb.Tensor, values: nb.Tensor, view: View) -> tuple[nb.Tensor, nb.Tensor]:
        self.keys[:, :, view.positions] = keys  # in place: only these rows are written
        self.values[:, :, view.positions] = values
        rows = view.is_visible.shape[1]
        return self.keys[:, :, :rows], self.values[:, :, :rows]


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.key_heads, self.head_width = config.key_heads, config.head_width
        self.q_proj = config.linear("q_proj", config.width, config.heads * config.head_width)
        self.k_proj = config.linear("k_proj", config.width, config.key_heads * config.head_width)
        self.v_proj = config.linear("v_proj", config.width, config.key_heads * config.head_width)
        self.o_proj = config.linear("o_proj", config.heads * config.head_width, config.width)

    def forward(self, x: nb.Tensor, view: View, cache: Cache | None) -> nb.Tensor:
        batch, length, _ = x.shape
        queries, keys, values = (
            layer(x).unflatten(-1, (-1, self.head_width)).permute(0, 2, 1, 3)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        queries, keys = rotated(queries, view.angles), rotated(keys, view.angles)
        if cache is not None:
            keys, values = cache.extended(keys, values, view)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, view.is_visible, enable_gqa=True)
        return self.o_proj(mixed.permute(0, 2, 1, 3).reshape(batch, length, -1))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.gate_proj = config.linear("gate_proj", config.width, config.inner_width)
        self.up_proj = config.linear("up_proj", config.width, config.inner_width)
        self.down_proj = config.linear("down_proj", config.inner_width, config.width)

    def forward(self, x: nb.Tensor) -> nb.Tensor:
        return self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.width, config.norm_epsilon)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.width, config.norm_epsilon)
        self.mlp = FeedForward(config)

    def forward(self, x: nb.Tensor, view: View, cache: Cache | None) -> nb.Tensor:
        x = x + self.self_attn(self.input_layernorm(x), view, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocabulary, config.width)
        self.layers = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.RMSNorm(config.width, config.norm_epsilon)
        self.lm_head = nn.Linear(config.width, config.vocabulary, bias=False)
        if config.is_tied:
            self.lm_head.weight = self.embed_tokens.weight
        self.frequencies = config.frequencies().astype(np.float32)  # not a buffer, which `to` would round

    @property
    def device(self) -> nb.Device:
        return self.norm.weight.device

    def forward(self, tokens: nb.Tensor) -> nb.Tensor:
        """From tokens of shape (batch, length), the logits of the token after each."""
        positions = nb.arange(tokens.shape[1], device=self.device)
        return self.logits(self.features(tokens, positions, positions))

    def features(
        self, tokens: nb.Tensor, positions: nb.Tensor, rows: nb.Tensor, caches: nn.ModuleList | None = None
    ) -> nb.Tensor:
        """`rows` are the positions to attend to, from 0 up. The caches have those of earlier calls."""
        angles = positions[:, None] * nb.tensor(self.frequencies, device=self.device)
        view = View(positions, angles, rows <= positions[:, None])
        x = self.embed_tokens(tokens).float()
        for layer, block in enumerate(self.layers):
            x = block(x, view, None if caches is None else caches[layer])
        return x

    def logits(self, features: nb.Tensor) -> nb.Tensor:
        return self.lm_head(self.norm(features))
