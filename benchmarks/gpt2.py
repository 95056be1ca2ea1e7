"""GPT-2 on nabla_lite beside the transformers library: the logits, the greedy tokens, and tokens a second.

Both use their key-value caches and the same number of threads. They take turns for several rounds after a warm-up,
and the best round of each counts. nabla_lite starts from an empty compile cache.
"""

import argparse
import copy
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import gpt2_files
from generation import Generator

import nabla_lite as nb

TOLERANCE = 1e-3  # on each logit
PROMPT = "A compiler reads a whole program before it runs any of it, and so it can"


def timed(function: Callable[[], list[int]]) -> tuple[list[int], float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start


@nb.no_grad()
@torch.no_grad()
def compare_logits(name: str, model: nb.nn.Module, peer: torch.nn.Module, tokens: list[int]) -> tuple[float, float]:
    """The largest differences from the peer, and from the peer in float64, which shows whose rounding it is."""
    batch = np.array([tokens])
    ours, theirs = nb.jit(model)(batch).numpy(), peer(torch.tensor(batch)).logits.numpy()
    exact = copy.deepcopy(peer).double()(torch.tensor(batch)).logits.numpy()
    between, own, other = (np.abs(a - b).max() for a, b in ((ours, theirs), (ours, exact), (theirs, exact)))
    print(f"largest difference in the logits of {len(tokens)} tokens of {name}: {between:.1e}")
    print(f"  from float64: nabla_lite {own:.1e}, transformers {other:.1e}")
    return between, own


def compare(options: argparse.Namespace) -> None:
    nb.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    tokenizer = gpt2_files.load_tokenizer(options.model)
    prompt = tokenizer.encode(options.prompt).ids
    model, peer = gpt2_files.load_model(options.model), transformers.GPT2LMHeadModel.from_pretrained(options.model)
    if not 0 < len(prompt) <= model.config.context - options.tokens:
        sys.exit(f"the prompt must not be empty, and with --tokens it must fit in {model.config.context} tokens")
    generator = Generator(model, len(prompt) + options.tokens)
    peer.generation_config.eos_token_id = None  # so that both write every token

    def ours() -> list[int]:
        return list(generator.generate(prompt, options.tokens))

    @torch.inference_mode()
    def theirs() -> list[int]:
        given = torch.tensor([prompt])
        written = peer.generate(
            given, attention_mask=torch.ones_like(given), max_new_tokens=options.tokens, do_sample=False, use_cache=True
        )
        return written[0, len(prompt) :].tolist()

    _, first_call = timed(lambda: list(generator.generate(prompt, 2)))
    print(f"first two tokens, compiling {nb.stats().compiled} kernels: {first_call:.1f} s")
    expected = theirs()
    rounds = [(timed(ours), timed(theirs)) for _ in range(options.rounds)]
    are_same = all(tokens == expected for both in rounds for tokens, _ in both)

    prose = tokenizer.encode(" ".join(topics["objects"].split())).ids[: min(256, model.config.context)]
    on_prose = compare_logits("prose", model, peer, prose)
    # Greedy text repeats itself, and there the peer's own rounding comes near the limit.
    _, on_greedy_text = compare_logits("greedy text", model, peer, prompt + expected)
    difference = max(*on_prose, on_greedy_text)
    print(f"the {options.tokens} greedy tokens are {'the same' if are_same else 'DIFFERENT'}")

    print(f"tokens a second on {options.threads} threads, reading the {len(prompt)}-token prompt included:")
    rates = np.array([[options.tokens / seconds for _, seconds in both] for both in rounds]).T
    for name, row in zip(["nabla_lite", "transformers"], rates, strict=True):
        print(f"  {name:13}{row.max():6.1f}   (rounds: {', '.join(f'{rate:.1f}' for rate in row)})")
    print(f"  ours / theirs{rates[0].max() / rates[1].max():6.2f}")
    if not (difference < TOLERANCE and are_same):
        sys.exit(f"the logits must be within {TOLERANCE}, and the tokens the same")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="a folder, or a name on the Hugging Face Hub")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=100, help="to generate in each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    if min(options.tokens, options.rounds, options.threads) < 1:
        parser.error("--tokens, --rounds and --threads must be at least 1")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NABLA_LITE_CACHE_DIR"] = folder
        compare(options)


if __name__ == "__main__":
    main()
