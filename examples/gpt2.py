"""GPT-2 from its published weights: continue a prompt, or fine-tune on a text file."""

import argparse
import itertools
import sys
import time
from pathlib import Path

import gpt2_files
from command_line import Parser, bounded, positive, read_text, short_errors
from generation import Generator
from gpt import GPT
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream
from training import Plan, Trainer

import nabla_lite as nb


def load(options: argparse.Namespace) -> tuple[Tokenizer, GPT]:
    return gpt2_files.load_tokenizer(options.model), gpt2_files.load_model(options.model).to(options.device)


def generate(options: argparse.Namespace) -> None:
    with short_errors():
        tokenizer, model = load(options)
        end = tokenizer.token_to_id(gpt2_files.END_OF_TEXT)
        options.prompt.encode()  # raises on bytes that the shell passed in another encoding
        # In training, each document came after the end of another.
        prompt = tokenizer.encode(options.prompt or gpt2_files.END_OF_TEXT).ids
        if len(prompt) > model.config.context:
            raise ValueError(f"the prompt has {len(prompt)} tokens, and the model takes at most {model.config.context}")

    if options.seed is not None:
        nb.manual_seed(options.seed)
    generator = Generator(model, len(prompt) + options.tokens)
    tokens = generator.generate(prompt, options.tokens, options.temperature, options.top_k)
    stream, times = DecodeStream(), []  # a character can span tokens, so the stream holds back its first bytes
    print(options.prompt, end="", flush=True)
    for token in itertools.takewhile(lambda token: token != end, tokens):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
        times.append(time.perf_counter())
    print()
    if len(times) > 2:  # the first two include compiling
        print(f"{len(times)} tokens, {(len(times) - 2) / (times[-1] - times[1]):.1f} a second", file=sys.stderr)


def finetune(options: argparse.Namespace) -> None:
    with short_errors():
        text = read_text(options.text, options.encoding)
        tokenizer, model = load(options)
        if options.context > model.config.context:
            raise ValueError(f"--context is {options.context}, and the model takes at most {model.config.context}")
        nb.manual_seed(options.seed)
        plan = Plan(options.steps, options.batch_size, options.context, options.learning_rate, held_out_batches=4)
        trainer = Trainer(model, tokenizer.encode(text).ids, plan)
        options.out.mkdir(parents=True, exist_ok=True)  # a bad path should fail before the work, not after it

    print(f"held-out loss before: {trainer.evaluate():.3f}")
    with short_errors():
        for done in trainer.train():
            if done % options.save_every == 0 or done == options.steps:
                gpt2_files.save(model, tokenizer, options.out)
    print(f"held-out loss after: {trainer.evaluate():.3f}")
    print(f"wrote {options.out}, for `generate --model {options.out}`")


def main(arguments: list[str] | None = None) -> None:
    parser = Parser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    shared = Parser(add_help=False)
    shared.add_argument("--model", default="openai-community/gpt2", help="a folder, or a name on the Hugging Face Hub")
    shared.add_device()

    command = commands.add_parser("generate", parents=[shared], help="continue a prompt")
    command.set_defaults(run=generate)
    command.add_argument("prompt", nargs="?", default="", help="without one, it begins a document")
    command.add_argument("--tokens", type=positive, default=100, help="the most to add")
    command.add_argument("--temperature", type=bounded(float, 0), default=0.8, help="0 takes the likeliest token")
    command.add_argument("--top-k", type=bounded(int, 0), default=40, help="draw from the k likeliest; 0 is all")
    command.add_argument("--seed", type=int, help="the same seed gives the same text")

    command = commands.add_parser("finetune", parents=[shared], help="train on a text file")
    command.set_defaults(run=finetune)
    command.add_argument("text", type=Path, help="the file")
    command.add_argument("--encoding", default="utf-8", help="of the file, such as utf-16 or cp1252")
    command.add_argument("--out", type=Path, default="gpt2_finetuned", help="the folder to write the model to")
    command.add_argument("--steps", type=positive, default=50, help="updates of the weights")
    command.add_argument("--batch-size", type=positive, default=2, help="sequences in a step")
    command.add_argument("--context", type=positive, default=128, help="tokens in a sequence")
    command.add_argument("--learning-rate", type=bounded(float, 0), default=1e-4, help="at its peak")
    command.add_argument("--save-every", type=positive, default=25, help="steps between writes of the model")
    command.add_argument("--seed", type=int, default=0, help="for dropout and the order of the batches")

    options = parser.parse_args(arguments)
    options.run(options)


if __name__ == "__main__":
    main()
