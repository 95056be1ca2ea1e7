"""SmolLM2 at 16, 8 and 4 bits beside llama.cpp: tokens a second, peak memory and perplexity. Then single large layers.

Each measurement has a process of its own, the two take turns, and the best round counts. Both load files that were
quantised beforehand, and get the text as tokens. `pip install llama-cpp-python gguf` builds the peer for this CPU.
"""

import argparse
import itertools
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import hub
import llama_files
from llama_generation import Generator, Sampling

import nabla_lite as nb

PROMPT, DECODED, WINDOW, CAPACITY = 256, 64, 512, 512  # tokens


def best_seconds(function: Callable[[], object], times: int = 3) -> float:
    durations = []
    for _ in range(times + 1):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations[1:])


class Ours:
    def __init__(self, path: str, bits: int) -> None:
        self.model = llama_files.load_model(path, bits)
        self.generator = Generator(self.model, CAPACITY)

    def generate(self, prompt: list[int], count: int) -> None:
        self.generator.cached.clear()
        list(itertools.islice(self.generator.generate(prompt, Sampling()), count))

    def logits(self, tokens: list[int]) -> np.ndarray:
        return self.forward(np.array([tokens])).numpy()[0]

    @nb.jit
    def forward(self, tokens: nb.Tensor) -> nb.Tensor:
        return self.model(tokens)


def peer(path: str, bits: int) -> object:
    import llama_peer  # noqa: PLC0415 - only in the peer's own process

    return llama_peer.Peer(path, CAPACITY, len(os.sched_getaffinity(0)))


def measure(framework: str, path: str, bits: int, tokens: list[int], windows: int) -> dict[str, float]:
    runner = (Ours if framework == "nabla_lite" else peer)(path, bits)
    for length in (7, 12):  # so that every program has been compiled
        runner.generate(tokens[:length], 6)
    reading = best_seconds(lambda: runner.generate(tokens[:PROMPT], 1))
    one, many = (best_seconds(lambda n=n: runner.generate(tokens[:16], n), 2) for n in (1, 1 + DECODED))
    found = {"prompt": PROMPT / reading, "decoding": DECODED / (many - one)}
    found["memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    losses = []
    for window in np.reshape(tokens[: windows * WINDOW], (windows, WINDOW)):
        with nb.no_grad():
            losses.append(nb.nn.functional.cross_entropy(runner.logits(window.tolist())[:-1], window[1:]).item())
    return found | ({"perplexity": math.exp(np.mean(losses))} if windows else {})


def prepare(model: str, folder: Path) -> None:
    """The files for each framework and width."""
    import llama_peer  # noqa: PLC0415

    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "4.gguf").exists():
        llama_peer.convert(llama_files.load_model(model), folder)
    for bits in (bits for bits in (8, 4) if not (folder / str(bits)).exists()):
        llama_files.save(llama_files.load_model(model, bits), model, folder / str(bits))


def in_a_process(*arguments: object) -> dict[str, float]:
    command = [sys.executable, __file__, *sys.argv[1:], "--worker", json.dumps(arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout or "{}")


def compare(options: argparse.Namespace, folder: Path) -> None:
    in_a_process("prepare", str(folder))
    published = hub.model_file(options.model, "config.json").parent
    print("| bits | framework | decoding, tokens/s | prompt, tokens/s | peak MB | perplexity |")
    for bits in options.bits:
        paths = {"nabla_lite": published if bits > 8 else folder / str(bits), "llama.cpp": folder / f"{bits}.gguf"}
        rounds = {framework: [] for framework in list(paths)[: 1 if bits == 32 else 2]}
        for turn, framework in itertools.product(range(options.rounds), rounds):
            windows = options.windows if turn == 0 else 0
            rounds[framework].append(in_a_process(framework, str(paths[framework]), bits, windows, str(folder)))
        for framework, found in rounds.items():
            decoding, prompt = (max(x[name] for x in found) for name in ("decoding", "prompt"))
            memory, perplexity = min(x["memory"] for x in found), found[0].get("perplexity", math.nan)
            print(
                f"| {bits} | {framework} | {decoding:.0f} | {prompt:.0f} | {memory:.0f} | {perplexity:.2f} |",
                flush=True,
            )


def large_layers(count: int = 8, width: int = 4096) -> None:
    """Enough of them that even at 4 bits they do not fit in a cache."""
    x, seconds = nb.randn(1, width).realize(), {}
    for bits in (32, 16, 8, 4):
        layers = nb.nn.Sequential(*(nb.nn.Linear(width, width, bias=False) for _ in range(count)))
        layers = layers.bfloat16() if bits == 16 else layers if bits == 32 else nb.nn.quantize(layers, bits)
        forward = nb.jit(layers.requires_grad_(False))
        seconds[bits] = best_seconds(lambda forward=forward: forward(x), 30)
    ratios = ", ".join(f"{seconds[32] / seconds[bits]:.2f} at {bits} bits" for bits in (16, 8, 4))
    print(f"one token through {count} layers of {width} x {width}, float32's time over ours: {ratios}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file, for the prompts and the perplexity")
    parser.add_argument("--model", default=llama_files.DEFAULT_MODEL)
    parser.add_argument("--bits", type=int, nargs="*", default=[32, 16, 8, 4], choices=[32, 16, 8, 4])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--windows", type=int, default=32, help=f"of {WINDOW} tokens, for the perplexity")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the converted models")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    match json.loads(options.worker or "null"):
        case ["prepare", folder]:
            prepare(options.model, Path(folder))
            text = options.text.read_text("utf-8")[: 8 * WINDOW * max(1, options.windows)]
            Path(folder, "tokens.json").write_text(json.dumps(hub.read_tokenizer(options.model).encode(text).ids))
        case [framework, path, bits, windows, folder]:
            tokens = json.loads(Path(folder, "tokens.json").read_text())
            print(json.dumps(measure(framework, path, bits, tokens, windows)))
        case _:
            with tempfile.TemporaryDirectory() as folder:
                compare(options, options.keep or Path(folder))
            large_layers()


if __name__ == "__main__":
    main()
