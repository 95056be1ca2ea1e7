"""Continuing a sequence with a Llama, one token for each native call."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from llama import Cache, Llama

import nabla_lite as nb

LONGEST_PIECE = 256  # of a prompt, which bounds the memory of its activations
FEWEST_ROWS = 64


@dataclasses.dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0  # 0 takes the likeliest token
    top_k: int = 0  # draw from the k likeliest; 0 is all
    top_p: float = 1.0  # and from the fewest whose probabilities reach this


class Generator:
    """Keeps the keys and values of the last sequence, so the next turn of a chat costs only its new tokens."""

    def __init__(self, model: Llama, capacity: int) -> None:
        self.model, self.capacity = model, min(capacity, model.config.context)
        self.caches = nb.nn.ModuleList(Cache(model.config, self.capacity) for _ in model.layers).to(model.device)
        self.cached: list[int] = []

    def generate(self, prompt: Sequence[int], sampling: Sampling) -> Iterator[int]:
        """Until the caches are full."""
        if not 0 < len(prompt) <= self.capacity:
            raise ValueError(f"the prompt has {len(prompt)} tokens, and there is room for 1 to {self.capacity}")
        shared = next(
            (n for n, (a, b) in enumerate(zip(self.cached, prompt, strict=False)) if a != b), len(self.cached)
        )
        del self.cached[min(shared, len(prompt) - 1) :]
        fresh = list(prompt[len(self.cached) :])
        while len(self.cached) < self.capacity:
            piece, fresh = fresh[:LONGEST_PIECE], fresh[LONGEST_PIECE:]
            start, stop = len(self.cached), len(self.cached) + len(piece)
            # A call at a shape that it has seen before is the quickest, so the rows grow in a few large steps.
            rows = np.arange(min(max(FEWEST_ROWS, 1 << (stop - 1).bit_length()), self.capacity))
            logits = self.step(np.array(piece), np.arange(start, stop), rows)
            self.cached += piece
            if not fresh:
                fresh = [choose(logits, sampling.temperature, sampling.top_k, sampling.top_p).item()]
                yield fresh[0]

    @nb.jit(dynamic=True)
    @nb.no_grad()
    def step(self, piece: nb.Tensor, positions: nb.Tensor, rows: nb.Tensor) -> nb.Tensor:
        """Put `piece` in the caches, and give the logits of the token after it."""
        inputs = (x.to(self.model.device) for x in (piece[None], positions, rows))
        features = self.model.features(*inputs, self.caches)
        return self.model.logits(features[0, -1])


@nb.jit
def choose(logits: nb.Tensor, temperature: float, top_k: int, top_p: float) -> nb.Tensor:
    if temperature == 0:
        return logits.argmax()
    best, tokens = nb.topk(logits, min(top_k or len(logits), len(logits)))
    chances = nb.softmax(best / temperature, -1)
    is_needed = nb.cumulative_sum(chances, include_initial=True)[:-1] <= top_p  # the likelier ones fall short
    return tokens[nb.multinomial(nb.where(is_needed, chances, 0), 1)[0]]
