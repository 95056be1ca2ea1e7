"""Draws an outline with Graphviz: a cluster for each kernel, and a box for the operations of each line."""

import html
import os
import shutil
import sys
import tempfile
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ..compiler.ir import Node, ancestry
from ..compiler.loops.summary import working
from . import wording
from .outline import AFTER, BACKWARD, FORWARD, Entry, Outline, Value, folded
from .rows import Row
from .subjects import Subject

PathLike: TypeAlias = str | os.PathLike[str] | None

_FORMATS = ("svg", "png", "pdf", "dot", "gv")
_FILLS = {FORWARD: "#dcebfa", BACKWARD: "#fbe5d6", AFTER: "#e0f2dc"}
_GREY = "#555555"
_LONGEST_TEXT = 40
_NEAR = 3  # kernels back, in a long program


def plot(subject: Subject, is_full: Any, path: PathLike) -> Any:
    """Returns the `graphviz.Digraph`, which a notebook shows. Elsewhere, with no path, it goes to a temporary file."""
    if isinstance(is_full, str | os.PathLike):
        raise TypeError(f"plot_dag: the first argument is full_graph. Write path={os.fspath(is_full)!r}")
    format = "svg" if path is None else Path(path).suffix[1:].lower()
    if format not in _FORMATS:
        raise ValueError(f"plot_dag: the path must end in .svg, .png, .pdf or .dot, and is {os.fspath(path or '')!r}")
    is_source = format in ("dot", "gv")
    if not is_source and shutil.which("dot") is None:
        raise RuntimeError(
            "plot_dag needs Graphviz's `dot` program. Install it with `apt install graphviz`, `brew install graphviz` "
            "or `conda install graphviz`, or from graphviz.org/download. A path that ends in .dot needs no program."
        )

    picture = draw(subject, is_full)
    if path is not None:
        Path(path).write_bytes(picture.source.encode() if is_source else picture.pipe(format))
    elif "ipykernel" not in sys.modules:
        with tempfile.NamedTemporaryFile(prefix="nabla_lite_", suffix=".svg", delete=False) as file:
            file.write(picture.pipe(format))
        print(f"plot_dag wrote {file.name}")
    return picture


def draw(subject: Subject, is_full: bool) -> Any:
    try:
        import graphviz  # noqa: PLC0415 - an extra
    except ImportError:
        raise ImportError(
            "plot_dag needs the graphviz package: pip install graphviz. nb.show_graph prints the same without it."
        ) from None
    return _Picture(graphviz.Digraph("program"), Outline(subject), is_full).graph


def _label(lines: Iterable[str], notes: Iterable[str] = ()) -> str:
    """Graphviz reads backslashes even in HTML, and a line's text is the user's."""

    def escaped(text: str) -> str:
        return html.escape(wording.shortened(text, 3 * _LONGEST_TEXT).replace("\\", "\\\\"))

    small = (f'<font point-size="9" color="{_GREY}">{escaped(note)}</font>' for note in notes)
    return f"<{'<br/>'.join([*map(escaped, lines), *small])}>"


class _Picture:
    def __init__(self, graph: Any, outline: Outline, is_full: bool) -> None:
        self.graph, self._is_full, self._count = graph, is_full, 0
        self._boxes: dict[Entry, dict[Node | None, str]] = {}  # for each node that is drawn; None has the last box
        self._edges: dict[tuple[str, str], list[str]] = {}
        self._latest, self._is_long = "", outline.is_long and not is_full
        self._results = set(outline.results)
        first, second = wording.totals(outline)
        minor = sum(entry.is_minor for entry in outline.entries) * (not is_full)
        notes = [second, *[f"{wording.counted(minor, 'small kernel')} not drawn"] * bool(minor)]
        graph.attr(label=_label([first], notes), labelloc="t", fontname="Helvetica", ranksep="0.15", nodesep="0.25")
        graph.attr("node", shape="box", style="rounded,filled", fillcolor="white", fontname="Helvetica", fontsize="11")
        graph.attr("node", height="0.3", margin="0.1,0.05")
        graph.attr("edge", color=_GREY, fontcolor=_GREY, fontname="Helvetica", fontsize="9", arrowsize="0.6")
        self._draw(graph, outline.entries)
        for (tail, head), notes in self._edges.items():
            graph.edge(
                tail, head, _label([f" {notes[0]}" if len(notes) == 1 else f" {len(notes)} tensors"]) if notes else None
            )

    def _box(self, graph: Any, label: str, **style: str) -> str:
        self._count += 1
        graph.node(f"n{self._count}", label, **style)
        return f"n{self._count}"

    def _stack(self, cluster: Any, boxes: Iterable[int]) -> None:
        """Put a cluster below all that is drawn, by unseen points over and under its boxes."""
        top, bottom = (self._box(cluster, "", shape="point", height="0", style="invis") for _ in range(2))
        for box in boxes:
            cluster.edge(top, f"n{box}", style="invis")
            cluster.edge(f"n{box}", bottom, style="invis")
        if self._latest:
            self.graph.edge(self._latest, top, style="invis", weight="100")
        self._latest = bottom

    def _draw(self, graph: Any, entries: list[Entry]) -> None:
        for item in entries if self._is_full else folded(entries):
            if isinstance(item, list):
                self._repeats(graph, [entry for entry in item if entry.original])
                continue
            self._count += 1
            with graph.subgraph(name=f"cluster{self._count}") as cluster:
                cluster.attr(label=_label([item.title], [wording.facts(item)]), labeljust="l", fontsize="12")
                cluster.attr(style="rounded,filled", fillcolor=_FILLS[item.phases[0]], color="#999999")
                first = self._count + 1
                self._operations(cluster, item)
                self._values(cluster, item)
                if self._is_long:  # a column in running order is easier to follow than a wide web
                    self._stack(cluster, range(first, self._count + 1))
                else:
                    self._latest = f"n{self._count}"
                self._draw(cluster, item.inner)

    def _repeats(self, graph: Any, run: list[Entry]) -> None:
        """One box, which hangs from the step before it. Its own edges would hide the picture."""
        if not all(entry.is_minor for entry in run):
            lines = textwrap.wrap(wording.repeats(run), _LONGEST_TEXT)
            box = self._box(graph, _label(lines), shape="box3d", style="filled", fillcolor="#eeeeee")
            self.graph.edge(self._latest, box, style="dotted", arrowhead="none", weight="100")
            self._latest = box

    def _operations(self, cluster: Any, entry: Entry) -> None:
        rows = entry.rows
        if self._is_full:
            rows = [Row(node.origin, (node.op.name,), node.type, (node,)) for node in working(entry.nodes)]
        boxes = self._boxes[entry] = {}
        for row in rows:
            lines = textwrap.wrap(", ".join(text.partition(" (")[0] for text in row.operations), _LONGEST_TEXT)
            note = wording.source(row.line) + f", {row.type}" * (entry.number is not None)
            boxes.update(dict.fromkeys([*row.nodes, None], self._box(cluster, _label(lines, [note]))))
        for node in working(entry.nodes):
            for operand in self._sources(node, entry):
                if boxes.get(operand, boxes[node]) != boxes[node]:
                    self._edges.setdefault((boxes[operand], boxes[node]), [])

    def _sources(self, node: Node, entry: Entry) -> Sequence[Node]:
        """Its operands, looking through the views, which are not drawn."""
        views = set(entry.nodes) - self._boxes[entry].keys()
        return sorted(ancestry(node.inputs, lambda x: x not in views)[1], key=lambda x: x.serial)

    def _values(self, graph: Any, entry: Entry) -> None:
        """Each kernel gets its own notes for inputs and for values from far back, since edges to those would tangle."""
        boxes, nodes = self._boxes[entry], working(entry.nodes)
        readers = {x: boxes[node] for node in reversed(nodes) for x in self._sources(node, entry)}
        near = list(self._boxes)[-_NEAR:] if self._is_long else self._boxes
        notes: dict[str, list[Value]] = {}
        for value in entry.reads:
            reader = readers.get(value.node, boxes[nodes[0]]) if value.node else boxes[nodes[0]]
            if value.writer and value.writer in near:
                tail = self._boxes[value.writer].get(value.node, self._boxes[value.writer][None])
                self._edges.setdefault((tail, reader), []).append(f"{value.name}: {value.type}")
            elif value.type.shape or (value.name and not value.writer):
                name = f"{value.name} from {value.writer.title}" if value.writer else value.name
                notes.setdefault(reader, []).append(value._replace(name=name))
        for reader, values in notes.items():
            self._edges[self._box(graph, _label([], wording.listed(values, 3)), shape="plain", style=""), reader] = []
        if results := [value for value in entry.writes if value in self._results]:
            box = self._box(
                graph, _label(wording.listed(results, 3)), style="filled", fillcolor="#fff8d6", fontsize="9"
            )
            self._edges.update(((boxes.get(value.node, boxes[None]), box), []) for value in results)
