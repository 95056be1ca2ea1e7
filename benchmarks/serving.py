"""MiniLM on requests of mixed sizes, beside the transformers library on PyTorch eager. We start from an empty cache.

The two take turns, a request at a time, and our time includes tracing and compiling. Neither's includes tokenizing.
"""

import os
import random
import re
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from embeddings import MODEL, Embedder

import nabla_lite as nb

REQUESTS = 200
SENTENCES = [1, 1, 2, 3, 4, 6, 8, 12, 16, 24]  # in a request
REST = 0.02  # seconds before each turn, in which the other's threads stop spinning


def requests(count: int) -> list[list[str]]:
    """Sentences of Python's own manual."""
    text = " ".join(" ".join(topics.values()).split())
    sentences, rng = [x for x in re.split(r"(?<=\.) ", text) if 10 < len(x) < 500], random.Random(0)
    return [rng.sample(sentences, rng.choice(SENTENCES)) for _ in range(count)]


def main() -> None:
    embedder, peer = Embedder(), transformers.AutoModel.from_pretrained(MODEL).eval()

    @torch.inference_mode()
    def theirs(tokens: np.ndarray, is_token: np.ndarray) -> np.ndarray:
        mask = torch.from_numpy(is_token)
        states = peer(torch.from_numpy(tokens), attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1)).numpy()

    def ours(tokens: np.ndarray, is_token: np.ndarray) -> np.ndarray:
        return embedder.pooled(tokens, is_token).numpy()

    batches = list(map(embedder.tokenize, requests(2 * REQUESTS)))
    for name, chosen in (("first", batches[:REQUESTS]), ("next", batches[REQUESTS:])):
        before, seconds, error = nb.stats(), {ours: 0.0, theirs: 0.0}, 0.0
        for batch in chosen:
            vectors = []
            for embed in seconds:
                time.sleep(REST)
                start = time.perf_counter()
                vectors.append(embed(*batch))
                seconds[embed] += time.perf_counter() - start
            error = max(error, np.abs(vectors[0] - vectors[1]).max())
        print(
            f"{name} {REQUESTS} requests, of {len({x.shape for x, _ in chosen})} shapes: {seconds[ours]:.1f} s, "
            f"{seconds[ours] / seconds[theirs]:.2f} times PyTorch eager's {seconds[theirs]:.1f} s; "
            f"{nb.stats().traces - before.traces} traces, {nb.stats().compiled - before.compiled} kernels compiled; "
            f"vectors differ by at most {error:.0e}",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["NABLA_LITE_CACHE_DIR"]:
        main()
