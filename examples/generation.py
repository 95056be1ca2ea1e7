"""Continuing a sequence with a GPT, one token for each native call."""

from collections.abc import Iterator, Sequence

import numpy as np
from gpt import GPT, Cache

import nabla_lite as nb

SMALLEST_BUCKET = 16


class Generator:
    """Holds key-value caches for `length` tokens, or for the model's whole context if that is less."""

    def __init__(self, model: GPT, length: int) -> None:
        self.model = model.eval()
        self.capacity = bucket(length, model.config.context)
        self.caches = nb.nn.ModuleList(Cache(model.config, self.capacity) for _ in model.h).to(model.device)

    def generate(self, prompt: Sequence[int], count: int, temperature: float = 0.0, top_k: int = 0) -> Iterator[int]:
        """`count` more tokens. When the caches are full, it goes on from the later half of what they hold."""
        if not 0 < len(prompt) <= self.capacity:
            raise ValueError(f"the prompt has {len(prompt)} tokens, and there is room for 1 to {self.capacity}")
        tokens, cached = list(prompt), 0
        for _ in range(count):
            if len(tokens) > self.capacity:
                tokens, cached = tokens[len(tokens) // 2 :], 0
            fresh = tokens[cached:]
            # No token sees the padding that follows it, and later tokens overwrite that in the caches.
            padded = np.zeros(1 if cached else bucket(len(fresh), self.capacity), np.int64)
            padded[: len(fresh)] = fresh
            # Positions go in as arrays: each new Python int would be a new trace.
            token = self.step(padded, np.array(cached), np.array(len(fresh) - 1), temperature, top_k).item()
            cached = len(tokens)
            tokens.append(token)
            yield token

    @nb.jit
    @nb.no_grad()
    def step(self, tokens: nb.Tensor, start: nb.Tensor, last: nb.Tensor, temperature: float, top_k: int) -> nb.Tensor:
        """Put `tokens` in the caches from position `start`, and choose what follows `tokens[last]`."""
        positions = start + nb.arange(len(tokens), device=self.model.device)
        features = self.model.features(tokens[None], positions, self.caches)
        return choose(self.model.logits(features[0, last]), temperature, top_k)


def choose(logits: nb.Tensor, temperature: float, top_k: int) -> nb.Tensor:
    """The likeliest token at temperature 0. Otherwise a draw, from the `top_k` likeliest unless that is 0."""
    if temperature == 0:
        return logits.argmax()
    if 0 < top_k < len(logits):
        best, tokens = nb.topk(logits, top_k)
        return tokens[choose(best, temperature, 0)]
    return nb.multinomial(nb.softmax(logits / temperature, -1), 1)[0]


def bucket(length: int, limit: int) -> int:
    """Each shape is compiled once, so lengths are rounded up to a power of two."""
    return min(max(SMALLEST_BUCKET, 1 << (length - 1).bit_length()), limit)
