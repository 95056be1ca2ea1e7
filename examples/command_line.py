"""What the examples share at the command line: checked numbers, the device, text files and short errors."""

import argparse
import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import nabla_lite as nb


class Parser(argparse.ArgumentParser):
    """Its help shows the defaults."""

    def __init__(self, **options: object) -> None:
        super().__init__(formatter_class=argparse.ArgumentDefaultsHelpFormatter, **options)

    def add_device(self) -> None:
        self.add_argument("--device", type=usable_device, default="cpu", help="cpu, cuda, or cuda:1 for another GPU")


def bounded(kind: type, least: float, below: float = math.inf) -> Callable[[str], float]:
    """The `type` of an option that takes a number from `least` up to but not including `below`."""

    def number(text: str) -> float:
        if not least <= kind(text) < below:
            limit = f" and below {below}" if below < math.inf else ""
            raise argparse.ArgumentTypeError(f"must be at least {least}{limit}, not {text}")
        return kind(text)

    return number


positive = bounded(int, 1)


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    """Around code that fails only for the user's files or options, where a traceback would only hide the message."""
    try:
        yield
    except (OSError, ValueError, FloatingPointError, nb.GPUDisabledException) as error:
        sys.exit(f"error: {error}")


def usable_device(name: str) -> nb.Device:
    with short_errors():
        return nb.empty(0, device=name).device


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """With no byte order mark, and `\\n` at the ends of lines. A guessed encoding could be wrong without a sign."""
    way_out = "Name its encoding, as in --encoding utf-16, or --encoding cp1252 for Latin-1 and Windows' ANSI"
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"cannot read {path} as {encoding}: {error}. {way_out}") from None
    if "\0" in text:
        raise ValueError(f"{path} has NUL characters when read as {encoding}, so it is not such text. {way_out}")
    if not text.strip():
        raise ValueError(f"{path} has no text in it")
    return text
