"""Prints an outline: what `show_graph` shows by default."""

import itertools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..compiler.ir.text import source_code
from . import wording
from .outline import AFTER, BACKWARD, FORWARD, Entry, Outline, folded

Paint = Callable[..., str]

_WIDTH = 110
_COLOURS = {FORWARD: "blue", BACKWARD: "magenta", AFTER: "green"}


def format_outline(outline: Outline, may_colour: bool) -> str:
    from termcolor import colored  # noqa: PLC0415 - few programs print a graph

    def paint(text: str, colour: Any = None, *attributes: Any) -> str:
        return colored(text, colour, attrs=attributes, no_color=not may_colour or None)

    first, second = wording.totals(outline)
    if not outline.operations:
        second = "Nothing is left to compute. Show a tensor before it is read, or show a function and its arguments."
    return "\n".join([paint(first, None, "bold"), second, *_entries(outline.entries, paint)])


def _entries(entries: list[Entry], paint: Paint) -> Iterator[str]:
    for entry in folded(entries):
        yield ""
        yield from _run(entry, paint) if isinstance(entry, list) else _entry(entry, paint)


def _run(run: list[Entry], paint: Paint) -> Iterator[str]:
    """A line for each minor kernel, and one for consecutive repeats."""
    for is_repeat, group in itertools.groupby(run, key=lambda entry: entry.original is not None):
        entries = list(group)
        if is_repeat:
            yield paint(textwrap.fill(wording.repeats(entries), _WIDTH, subsequent_indent="  "), None, "bold")
        else:
            yield from (_in_brief(entry, paint) for entry in entries)


def _in_brief(entry: Entry, paint: Paint) -> str:
    row, phase = entry.rows[-1], entry.phases[-1]
    work = f"{wording.source(row.line)}  {wording.shortened(row.operations[-1], 48)} -> {row.type}"
    return paint(f"{entry.title}: {phase}, {wording.amount(entry.bytes, 'B')}", _COLOURS[phase]) + f"; {work}"


def _entry(entry: Entry, paint: Paint) -> Iterator[str]:
    yield paint(f"{entry.title}: {wording.facts(entry)}", _COLOURS[entry.phases[0]], "bold")
    yield from _wrapped("  reads  ", wording.listed(entry.reads))
    for line, rows in itertools.groupby(entry.rows, key=lambda row: row.line):
        code = f"  {source_code(line)}" if line else ""
        yield paint(wording.shortened(f"  {wording.source(line)}{code}".rstrip(), _WIDTH), "cyan")
        for row in rows:
            *others, last = row.operations
            yield from _wrapped("         ", [*others, last if entry.number is None else f"{last} -> {row.type}"])
    yield from _wrapped("  writes ", wording.listed(entry.writes))
    if entry.apart:
        yield paint(f"  not fused with {entry.apart}", "yellow")
    yield from (f"  | {line}".rstrip() for line in _entries(entry.inner, paint))


def _wrapped(label: str, items: Sequence[str]) -> Iterator[str]:
    """Lines break only between items."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) + 3 <= _WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append((" " * len(label) if lines else label) + item)
    return (line + "," * (n < len(lines)) for n, line in enumerate(lines, 1))
