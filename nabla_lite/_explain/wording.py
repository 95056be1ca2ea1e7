"""The phrases that the printed graph, its picture and the profile share."""

import itertools
from collections.abc import Iterable, Sequence

from ..compiler.ir import Origin
from ..compiler.ir.text import place
from .outline import Entry, Outline, Value


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def amount(number: float, unit: str) -> str:
    power = sum(number >= 999.5 * 1000**n for n in range(4))
    return f"{number / 1000**power:.3g} {' kMGT'[power].strip()}{unit}"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def totals(outline: Outline) -> list[str]:
    work = f"{amount(outline.bytes, 'B')} moved, {amount(outline.flops, 'FLOP')}"
    memory = (
        f"peak memory {amount(outline.peak_bytes, 'B')}, with {amount(outline.temporary_bytes, 'B')} of temporaries"
    )
    if outline.updated_in_place:
        memory += f"; {counted(outline.updated_in_place, 'tensor')} updated in place"
    return [f"{counted(outline.operations, 'op')} in {counted(outline.kernels, 'kernel')}: {work}", memory]


def facts(entry: Entry) -> str:
    cost = f", {amount(entry.bytes, 'B')}" * bool(entry.bytes) + f", {amount(entry.flops, 'FLOP')}" * bool(entry.flops)
    return " and ".join(entry.phases) + cost + f"; {entry.repeats} more like it below" * bool(entry.repeats)


def source(origin: Origin | None) -> str:
    return f"{'gradient of ' * origin.backward}{place(origin)}" if origin else "added by the compiler"


def listed(values: Sequence[Value], most: int = 8) -> list[str]:
    """An optimiser's kernel has dozens, so the rest are only counted."""
    named = [value for value in values if value.name or value.type.shape]
    shown = sorted(named, key=lambda value: not value.type.shape)[: most + (len(named) == most + 1)]
    texts = [f"{value.name or 'data'}: {value.type}" for value in shown]
    texts += [f"{len(named) - len(shown)} more"] * (len(shown) < len(named))
    return texts + [counted(len(values) - len(named), "number")] * (len(named) < len(values))


def repeats(run: Sequence[Entry]) -> str:
    originals = (entry.original for entry in run if entry.original)
    return f"{kernels(run)}: like {kernels(originals)}, on other tensors"


def kernels(entries: Iterable[Entry]) -> str:
    """As in "kernels 3-5, 9"."""
    numbers = sorted({entry.number or 0 for entry in entries})
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    ranges = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    return f"kernel{'s' * (len(numbers) > 1)} {', '.join(ranges)}"
