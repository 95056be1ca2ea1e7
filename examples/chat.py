"""Chat with a Llama-style model, from its published files."""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NoReturn

import hub
import llama_files
from command_line import Parser, bounded, positive, short_errors
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from llama_generation import Generator, Sampling
from tokenizers.decoders import DecodeStream

import nabla_lite as nb

Messages = list[dict[str, str]]


def chat_format(model: str) -> tuple[Callable[[Messages], str], str]:
    """The model's own way of writing a conversation, and the text that ends a turn."""
    settings = json.loads(hub.model_file(model, "tokenizer_config.json").read_bytes())
    file = hub.optional_file(model, "chat_template.jinja") if "chat_template" not in settings else None
    source = file.read_text("utf-8") if file else settings.get("chat_template")
    if not isinstance(source, str):
        raise ValueError(f"{model} has no chat template, so it is not a model for chatting")
    marks = {name: settings.get(name) or "" for name in ("bos_token", "eos_token")}
    marks = {name: mark["content"] if isinstance(mark, dict) else mark for name, mark in marks.items()}

    def refuse(message: str) -> NoReturn:
        raise TemplateError(message)

    def written(messages: Messages) -> str:
        try:
            template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)
            functions = {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
            return template.render(messages=messages, add_generation_prompt=True, **marks, **functions)
        except TemplateError as error:
            raise ValueError(f"the chat template of {model} failed: {error}") from None

    return written, marks["eos_token"]


def typed_lines() -> Iterator[str]:
    try:
        while True:
            if line := input("> " * sys.stdin.isatty()).strip():
                yield line
    except (EOFError, KeyboardInterrupt):
        return


def main(arguments: list[str] | None = None) -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("messages", nargs="*", help="what you say, in turn. Without any, it reads lines until Ctrl-D")
    parser.add_argument(
        "--model", default=llama_files.DEFAULT_MODEL, help="a folder, or a name on the Hugging Face Hub"
    )
    parser.add_argument("--bits", type=int, choices=[4, 8, 16, 32], help="for each weight; by default, as it is stored")
    parser.add_argument("--save", type=Path, help="write the quantised model to this new folder, for --model, and stop")
    parser.add_argument("--adapters", type=Path, help="a file from lora.py")
    parser.add_argument("--system", help="instructions that come before the conversation")
    parser.add_argument("--tokens", type=positive, default=256, help="the most in one answer")
    parser.add_argument("--context", type=positive, default=2048, help="the most in the conversation")
    parser.add_argument("--temperature", type=bounded(float, 0), default=0.6, help="0 takes the likeliest token")
    parser.add_argument("--top-k", type=bounded(int, 0), default=40, help="draw from the k likeliest; 0 is all")
    parser.add_argument("--top-p", type=bounded(float, 0), default=0.9, help="and from the fewest that add up to this")
    parser.add_argument("--seed", type=int, help="the same seed gives the same text")
    parser.add_device()
    options = parser.parse_args(arguments)
    if options.save and options.bits not in (4, 8):
        parser.error("--save needs --bits 8 or --bits 4")

    with short_errors():
        model = llama_files.load_model(options.model, options.bits)
        if options.save:
            llama_files.save(model, options.model, options.save)
            return
        if options.adapters:
            llama_files.load_adapters(model, options.adapters)
        tokenizer, (written, end) = hub.read_tokenizer(options.model), chat_format(options.model)
    if options.seed is not None:
        nb.manual_seed(options.seed)
    generator = Generator(model.to(options.device), options.context)
    sampling, end_token = Sampling(options.temperature, options.top_k, options.top_p), tokenizer.token_to_id(end)
    system, turns = [{"role": "system", "content": options.system}] if options.system else [], []

    for message in options.messages or typed_lines():
        turns.append({"role": "user", "content": message})
        with short_errors():
            message.encode()  # raises on bytes that came in another encoding
            while True:  # forget the oldest exchanges, until there is room for an answer
                prompt = tokenizer.encode(written(system + turns), add_special_tokens=False).ids
                if len(prompt) + options.tokens <= generator.capacity or len(turns) == 1:
                    break
                del turns[:2]
            tokens = itertools.islice(generator.generate(prompt, sampling), options.tokens)
            stream, answer, times = DecodeStream(), "", []  # a character can span tokens
            for token in itertools.takewhile(lambda token: token != end_token, tokens):
                print(text := stream.step(tokenizer, token) or "", end="", flush=True)
                answer += text
                times.append(time.perf_counter())
        print()
        turns.append({"role": "assistant", "content": answer})
        if len(times) > 4:  # the median leaves out those that waited for the compiler
            gap = statistics.median(later - earlier for earlier, later in itertools.pairwise(times))
            print(f"{len(times)} tokens, typically {1 / gap:.1f} a second", file=sys.stderr)


if __name__ == "__main__":
    main()
