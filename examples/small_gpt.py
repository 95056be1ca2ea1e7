"""Train a small GPT from scratch, one character at a time, and print what it writes.

Stop it at any time. The same command goes on from the last checkpoint, with the losses that an unbroken run has.
Under `mpiexec -n 2`, each rank takes half of every batch, and rank 0 does the printing and the saving.
"""

import argparse
import contextlib
import hashlib
import pydoc_data.topics
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from command_line import Parser, bounded, positive, read_text, short_errors
from generation import Generator
from gpt import GPT, Config
from matplotlib.figure import Figure
from tqdm import tqdm
from training import Plan, Trainer

import nabla_lite as nb
from nabla_lite import distributed

# The options that decide the losses, so a run cannot change them half way.
RECIPE = ["layers", "heads", "width", "context", "dropout", "steps", "batch_size", "learning_rate", "seed"]


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = Parser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="a text file; without one, Python's language reference")
    parser.add_argument("--encoding", default="utf-8", help="of the file, such as utf-16 or cp1252")
    parser.add_argument("--out", type=Path, default="small_gpt_run", help="the folder for the checkpoint and the plot")
    parser.add_argument("--layers", type=positive, default=3, help="transformer blocks")
    parser.add_argument("--heads", type=positive, default=4, help="attention heads in a block")
    parser.add_argument("--width", type=positive, default=128, help="numbers that stand for a character")
    parser.add_argument("--context", type=positive, default=64, help="characters in a sequence")
    parser.add_argument("--dropout", type=bounded(float, 0, 1), default=0.05, help="the share of values dropped")
    parser.add_argument("--steps", type=positive, default=2000, help="updates of the weights, in the whole run")
    parser.add_argument("--batch-size", type=positive, default=16, help="sequences in a step, over all ranks")
    parser.add_argument("--learning-rate", type=bounded(float, 0), default=3e-3, help="at its peak")
    parser.add_argument("--seed", type=int, default=0, help="for the weights, dropout and the order of the batches")
    parser.add_argument("--save-every", type=positive, default=200, help="steps between checkpoints")
    parser.add_argument("--stop-after", type=positive, help="take at most this many steps now, and the rest later")
    parser.add_argument("--prompt", default="", help="how the samples begin")
    parser.add_argument("--samples", type=bounded(int, 0), default=2, help="how many to print at the end")
    parser.add_argument("--sample-length", type=positive, default=400, help="in characters")
    parser.add_argument("--temperature", type=bounded(float, 0), default=0.7, help="0 takes the likeliest character")
    parser.add_device()
    options = parser.parse_args(arguments)
    if options.width % options.heads:
        parser.error(f"--width {options.width} must be a multiple of --heads {options.heads}")
    if len(options.prompt) > options.context:
        parser.error(f"--prompt has {len(options.prompt)} characters, which is more than --context {options.context}")
    return options


def say(text: str) -> None:
    if distributed.rank() == 0:
        tqdm.write(text)


def python_reference() -> str:
    """The text behind `help()`. Its topics overlap, and a repeat would put held-out text into the training."""
    paragraphs = "\n\n".join(pydoc_data.topics.topics.values()).split("\n\n")
    return "\n\n".join(dict.fromkeys(paragraph.strip("\n") for paragraph in paragraphs))


def resume(trainer: Trainer, recipe: dict[str, Any], checkpoint: Path) -> None:
    saved, way_out = nb.load(checkpoint), "To start a new run, give another --out"
    if not isinstance(saved, dict) or saved.keys() != {"recipe", "trainer"}:
        raise ValueError(f"{checkpoint} was not written by this example. {way_out}")
    if saved["recipe"]["text"] != recipe["text"]:
        raise ValueError(f"{checkpoint} was trained on another text. {way_out}")
    if changed := [name for name in RECIPE if saved["recipe"][name] != recipe[name]]:
        earlier = " ".join(f"--{name.replace('_', '-')} {saved['recipe'][name]}" for name in changed)
        raise ValueError(f"{checkpoint} was trained with other options. To go on with it, give {earlier}. {way_out}")
    trainer.load_state_dict(saved["trainer"])
    say(f"resuming from {checkpoint}, after step {len(trainer.losses)}")


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C and `kill` set this event instead of ending the process, so that it can stop between two steps."""
    event = threading.Event()
    earlier = {number: signal.signal(number, lambda *_: event.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield event
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def train(trainer: Trainer, recipe: dict[str, Any], checkpoint: Path, options: argparse.Namespace) -> None:
    with stop_requests() as stop:
        for taken, done in enumerate(trainer.train(), 1):
            is_due = done % options.save_every == 0 or done == options.steps
            stops = distributed.all_reduce(stop.is_set(), "max").item() or taken == options.stop_after  # all together
            if is_due:
                say(f"step {done}: held-out loss {trainer.evaluate():.3f}")
            if (is_due or stops) and distributed.rank() == 0:
                nb.save({"recipe": recipe, "trainer": trainer.state_dict()}, checkpoint)
            if stops:
                break


def plot(trainer: Trainer, path: Path) -> None:
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(range(1, len(trainer.losses) + 1), trainer.losses, linewidth=0.6, label="training batch")
    axes.plot(list(trainer.held_out_losses), list(trainer.held_out_losses.values()), "o-", label="held out")
    axes.set(xlabel="step", ylabel="loss, in nats a character", title="A small GPT, trained from scratch")
    axes.legend()
    figure.savefig(path, dpi=120)
    print(f"wrote {path}")


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    checkpoint = options.out / "checkpoint.safetensors"
    with short_errors():
        text = read_text(options.text, options.encoding) if options.text else python_reference()
        alphabet = sorted(set(text))
        token_of = {character: token for token, character in enumerate(alphabet)}
        if unknown := set(options.prompt) - set(alphabet):
            raise ValueError(f"--prompt has {min(unknown)!r}, which is nowhere in the text")

        nb.manual_seed(options.seed)
        model = GPT(
            Config(len(alphabet), options.context, options.width, options.layers, options.heads, options.dropout)
        ).to(options.device)
        plan = Plan(options.steps, options.batch_size, options.context, options.learning_rate, held_out_batches=20)
        trainer = Trainer(model, [token_of[character] for character in text], plan)
        recipe = {name: getattr(options, name) for name in RECIPE} | {"text": hashlib.sha256(text.encode()).hexdigest()}
        options.out.mkdir(parents=True, exist_ok=True)
        if checkpoint.exists():
            resume(trainer, recipe, checkpoint)

    say(f"{sum(parameter.size for parameter in model.parameters()):,} parameters, {len(text):,} characters")
    with short_errors():
        train(trainer, recipe, checkpoint, options)
        if distributed.rank() > 0:
            return
        plot(trainer, options.out / "loss.png")
    if len(trainer.losses) < options.steps:
        print(f"stopped after step {len(trainer.losses)} of {options.steps}; run it again to go on")
        return

    generator, prompt = Generator(model, options.context), options.prompt or text[0]
    for number in range(1, options.samples + 1):
        tokens = generator.generate([token_of[c] for c in prompt], options.sample_length, options.temperature)
        print(f"\n--- sample {number} ---\n{prompt}{''.join(alphabet[token] for token in tokens)}")


if __name__ == "__main__":
    main()
