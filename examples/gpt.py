"""The GPT-2 architecture (Radford et al., 2019), for `gpt2.py` and `small_gpt.py`.

The layers have the names that the published weights use, so those load by name.
"""

import dataclasses
import math

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite.nn import functional


@dataclasses.dataclass(frozen=True)
class Config:
    vocabulary: int
    context: int  # the most tokens that the model sees at once
    width: int
    layers: int
    heads: int
    dropout: float = 0.0
    norm_epsilon: float = 1e-5


class Cache(nn.Module):
    """One layer's keys and values for the tokens so far. Its shape is fixed, so one program serves every position."""

    def __init__(self, config: Config, capacity: int) -> None:
        super().__init__()
        shape = (1, config.heads, capacity, config.width // config.heads)
        self.register_buffer("keys", nb.zeros(shape))
        self.register_buffer("values", nb.zeros(shape))

    def attend(self, queries: nb.Tensor, keys: nb.Tensor, values: nb.Tensor, positions: nb.Tensor) -> nb.Tensor:
        self.keys[:, :, positions] = keys  # in place: only these rows are written
        self.values[:, :, positions] = values
        rows = nb.arange(self.keys.shape[2], device=self.keys.device)
        is_visible = rows <= positions[:, None]  # later rows are empty or stale
        return functional.scaled_dot_product_attention(queries, self.keys, self.values, attn_mask=is_visible)


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads, self.dropout = config.heads, config.dropout
        self.c_attn = nn.Linear(config.width, 3 * config.width)  # queries, keys and values in one product
        self.c_proj = nn.Linear(config.width, config.width)

    def forward(self, x: nb.Tensor, positions: nb.Tensor, cache: Cache | None) -> nb.Tensor:
        batch, length, width = x.shape
        queries, keys, values = self.c_attn(x).reshape(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        if cache is None:
            dropout = self.dropout if self.training else 0.0
            mixed = functional.scaled_dot_product_attention(queries, keys, values, dropout_p=dropout, is_causal=True)
        else:
            mixed = cache.attend(queries, keys, values, positions)
        return self.c_proj(mixed.permute(0, 2, 1, 3).reshape(batch, length, width))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.c_fc = nn.Linear(config.width, 4 * config.width)
        self.c_proj = nn.Linear(4 * config.width, config.width)

    def forward(self, x: nb.Tensor) -> nb.Tensor:
        return self.c_proj(functional.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(config.width, config.norm_epsilon)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(config.width, config.norm_epsilon)
        self.mlp = FeedForward(config)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: nb.Tensor, positions: nb.Tensor, cache: Cache | None) -> nb.Tensor:
        x = x + self.dropout(self.attn(self.ln_1(x), positions, cache))
        return x + self.dropout(self.mlp(self.ln_2(x)))


class GPT(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.wte = nn.Embedding(config.vocabulary, config.width)  # a vector for each token
        self.wpe = nn.Embedding(config.context, config.width)  # and for each position
        self.dropout = nn.Dropout(config.dropout)
        self.h = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.ln_f = nn.LayerNorm(config.width, config.norm_epsilon)

        # These draws are lazy. If weights are loaded over them, they are never computed.
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            elif name.endswith("c_proj.weight"):  # 2 * layers of these add to one sum, which should not grow with depth
                nn.init.normal_(parameter, std=0.02 / math.sqrt(2 * config.layers))
            elif parameter.ndim == 2:
                nn.init.normal_(parameter, std=0.02)

    @property
    def device(self) -> nb.Device:
        return self.wte.weight.device

    def forward(self, tokens: nb.Tensor) -> nb.Tensor:
        """From tokens of shape (batch, length), the logits of the token after each."""
        return self.logits(self.features(tokens, nb.arange(tokens.shape[1], device=self.device)))

    def features(self, tokens: nb.Tensor, positions: nb.Tensor, caches: nn.ModuleList | None = None) -> nb.Tensor:
        """With a `Cache` for each layer, the tokens also see those that earlier calls put at earlier positions."""
        x = self.dropout(self.wte(tokens) + self.wpe(positions))
        for layer, block in enumerate(self.h):
            x = block(x, positions, None if caches is None else caches[layer])
        return x

    def logits(self, features: nb.Tensor) -> nb.Tensor:
        return functional.linear(self.ln_f(features), self.wte.weight)  # the embedding is the output layer too
