"""Gathers a kernel's primitives back into the calls that the user wrote."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..compiler.ir import Node, Origin, Type, typical
from ..compiler.ir.text import called, printable
from ..compiler.loops.summary import working

_FEW_CALLS = 3


class Row(NamedTuple):
    """Consecutive operations from one line, with results of one type."""

    line: Origin | None
    operations: tuple[str, ...]
    type: Type
    nodes: tuple[Node, ...]


def own_name(node: Node) -> str | None:
    return node.origin and node.origin.name and printable(node.origin.name)


def rows_of(nodes: Sequence[Node]) -> list[Row]:
    """One place in the code can make several calls: a few in a `Sequential`, and many alike in an optimiser."""
    calls: defaultdict[Origin | None, defaultdict[Type, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for origin, run in itertools.groupby(working(nodes), lambda node: node.origin and node.origin._replace(name=None)):
        own = list(run)
        calls[origin][own[-1].type] += own
    by_line: defaultdict[Origin | None, list[list[Node]]] = defaultdict(list)
    for origin, by_type in calls.items():
        each = list(by_type.values())
        merged = sorted(itertools.chain(*each), key=lambda node: typical(node.size))
        by_line[origin and origin._replace(instruction=0, call="")] += each if len(each) <= _FEW_CALLS else [merged]
    for operations in by_line.values():
        operations.sort(key=lambda own: own[-1].serial)
    rows = []
    for line, operations in by_line.items():
        for type, group in itertools.groupby(
            operations, key=lambda own: own[-1].params.get("types", [own[-1].type])[0]
        ):
            alike = list(group)
            counted = Counter(map(_operation, alike)).items()
            texts = tuple(f"{count} x {text}" if count > 1 else text for text, count in counted)
            rows.append(Row(line, texts, type, tuple(itertools.chain(*alike))))
    return rows


def _operation(nodes: list[Node]) -> str:
    """The user's call, with the primitives from it that are here."""
    name, primitives = called(nodes[-1]), ", ".join(dict.fromkeys(node.op.name for node in nodes))
    given = next(filter(None, map(own_name, nodes)), None)
    return f"{given} = " * bool(given) + (name if primitives in (name, f"reduce_{name}") else f"{name} ({primitives})")
