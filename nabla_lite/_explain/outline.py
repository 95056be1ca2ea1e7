"""A compiled program in the user's terms. `outline_text.py` prints it, and `picture.py` draws it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..compiler import primitives as p
from ..compiler.ir import Graph, Node, Origin, Type, typical
from ..compiler.ir.sizes import value_at
from ..compiler.loops import ir
from ..compiler.loops.ir import Buffer, Kernel
from ..compiler.loops.program import Branch, Callback, Gemm, Loop, Step
from ..compiler.loops.refusals import Refusal
from ..compiler.loops.summary import summarize, working
from ..compiler.pipeline import build_program
from ..compiler.regions.callback import callback
from ..compiler.regions.routines import Routine
from .rows import Row, own_name, rows_of
from .subjects import Subject

FORWARD, BACKWARD, AFTER = "forward", "backward", "after backward"
_SHORT = 20  # kernels; a longer program shows less of those that move under 1 / _MINOR of the average
_MINOR = 4


class Value(NamedTuple):
    """One that is in memory between steps."""

    name: str | None  # None for a number or a constant from Python
    type: Type
    node: Node | None
    writer: Entry | None  # None for an input


@dataclass(eq=False)
class Entry:
    """A kernel, or a step that steers kernels."""

    title: str
    nodes: Sequence[Node]
    number: int | None = None
    phases: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    reads: list[Value] = field(default_factory=list)
    writes: list[Value] = field(default_factory=list)
    bytes: int = 0
    flops: int = 0
    apart: str = ""  # why it is not a part of its neighbour
    inner: list[Entry] = field(default_factory=list)
    original: Entry | None = None  # an earlier one that does the same to other tensors
    repeats: int = 0
    is_minor: bool = False  # too small to matter in a long program


class Outline:
    def __init__(self, subject: Subject) -> None:
        graph, self._sizes = subject.graph, subject.sizes
        self._program = program = build_program(graph, subject.backend, subject.updates)
        pairs = list(zip((*program.inputs, *program.outputs), (*graph.inputs, *graph.outputs), strict=True))[::-1]
        self._names = {buffer: name for buffer, node in pairs if (name := subject.names.get(node))}
        self._types = {buffer: node.type for buffer, node in pairs}
        self._numbers, self._temporaries = program.numbers, itertools.count()
        self._values = {x: Value(self._names.get(x), self._types[x], x.holds, None) for x in program.inputs}
        self._after_backward = _sites_after_backward(graph)
        self._seen: set[Origin | None] = set()
        self._originals: dict[Hashable, Entry] = {}

        self.entries = list(self._entries(program.steps))
        self.operations = sum(node.op is not p.literal for node in graph.nodes)
        self.kernels = len(self._numbers)
        self.bytes, self.flops = sum(x.bytes for x in self.entries), sum(x.flops for x in self.entries)
        self.is_long = self.kernels > _SHORT
        if self.is_long:
            kernels = [entry for entry in self.entries if entry.number is not None]
            major = {x.original or x for x in kernels if x.bytes * _MINOR >= self.bytes / self.kernels}
            for entry in kernels:
                entry.is_minor = (entry.original or entry) not in major
        self.results = [self._values[x] for x in dict.fromkeys(program.outputs) if x in self._values]
        self.updated_in_place = len(program.overwrites)
        self.temporary_bytes = value_at(program.arena_bytes, self._sizes)
        held = {*program.inputs, *program.outputs} - program.overwrites.keys()
        self.peak_bytes = self.temporary_bytes + sum(value_at(buffer.nbytes, self._sizes) for buffer in held)

    def _entries(self, steps: Sequence[Step]) -> Iterator[Entry]:
        previous = None
        for step in steps:
            if isinstance(step, Kernel | Gemm):
                entry = self._kernel(step, previous)
            elif isinstance(step, Loop | Branch | Callback):
                entry = self._region(step)
            else:
                continue
            yield (previous := entry)

    def _kernel(self, step: Kernel | Gemm, previous: Entry | None) -> Entry:
        number, summary = self._numbers[step], summarize(step).at(self._sizes)
        if isinstance(step, Gemm):
            entry = Entry(f"kernel {number}, cuBLAS", [step.node], number)
            read, written = step.arguments[:2], [step.result]
            refusals = dict.fromkeys(read, Refusal.LIBRARY)
        else:
            routines = (f", {_routine_name(node)}" for node in step.nodes if isinstance(node.op, Routine))
            entry = Entry(f"kernel {number}{''.join(routines)}", step.nodes, number)
            read, written = ([x for stage in step.stages for x in side(stage)] for side in (ir.reads, ir.writes))
            refusals = dict(step.refusals)
        refused = [(self._values[x.whole].writer, why) for x, why in refusals.items() if x.whole in self._values]
        self._connect(entry, [x for x in read if x not in written], written)
        entry.bytes, entry.flops, entry.apart = summary.bytes, summary.flops, _why_apart(entry, previous, refused)

        # Layers of different widths are worth telling apart, and an optimiser's updates of different tensors are not.
        operations = frozenset((node.origin, node.op, node.params.get("name")) for node in working(entry.nodes))
        products = tuple((node.type, node.inputs[0].type) for node in entry.nodes if node.op is p.matmul)
        first = self._originals.setdefault((operations, products), entry)
        if first is not entry:
            entry.original, first.repeats = first, first.repeats + 1
        return entry

    def _region(self, step: Loop | Branch | Callback) -> Entry:
        times = (isinstance(step, Loop) and value_at(step.times, self._sizes)) or 1
        title = "Python" if step.node.op is callback else step.node.op.name
        if isinstance(step.node.op, Routine):
            title = f"{_routine_name(step.node)}, by way of the host"
        entry = Entry(f"{title}, {times:,} steps" if times > 1 else title, [step.node])
        buffers = [x.whole for x in step.arguments if x.whole.holds and not x.whole.is_cursor]
        results = [x for x in buffers if x.holds and x.holds.op is p.result and x.holds.inputs[0] is step.node]
        self._connect(entry, [x for x in buffers if x in self._values], results)
        if isinstance(step, Loop):
            repeated, last = list(self._entries((*step.test, *step.body))), list(self._entries(step.finish))
            entry.inner = repeated + last
            entry.bytes = times * sum(x.bytes for x in repeated) + sum(x.bytes for x in last)
            entry.flops = times * sum(x.flops for x in repeated)
        elif isinstance(step, Branch):
            sides = list(self._entries(step.if_true)), list(self._entries(step.if_false))
            entry.inner = sides[0] + sides[1]
            entry.bytes, entry.flops = max((sum(x.bytes for x in side), sum(x.flops for x in side)) for side in sides)
        return entry

    def _connect(self, entry: Entry, read: Iterable[Buffer], written: Iterable[Buffer]) -> None:
        """Fill in its values, its rows and its phase."""
        entry.reads = [self._values.get(x) or self._define(x, None) for x in _wholes(read)]
        entry.writes = [self._define(x, entry) for x in _wholes(written)]
        entry.rows = rows_of(entry.nodes)
        # A forward op that is only computed again for the backward pass does not count.
        nodes, written_nodes = working(entry.nodes), {value.node for value in entry.writes}
        again = {node for node in nodes if node.origin in self._seen and node not in written_nodes}
        phases = {self._phase(x) for x in nodes if x not in again or self._phase(x) != FORWARD} or {FORWARD}
        self._seen.update(node.origin for node in nodes)
        entry.phases = [phase for phase in (FORWARD, BACKWARD, AFTER) if phase in phases]

    def _phase(self, node: Node) -> str:
        if node.origin and node.origin.backward:
            return BACKWARD
        return AFTER if node.origin and node.origin.site in self._after_backward else FORWARD

    def _define(self, buffer: Buffer, writer: Entry | None) -> Value:
        node = buffer.holds
        if buffer not in self._names:
            self._names[buffer] = (node and own_name(node)) or f"%{next(self._temporaries)}"
        type = self._types.get(buffer) or (node.type if node else Type((buffer.size,), buffer.dtype))
        self._values[buffer] = Value(self._names[buffer], type, node, writer)
        return self._values[buffer]


def _wholes(buffers: Iterable[Buffer]) -> Iterable[Buffer]:
    return dict.fromkeys(buffer.whole for buffer in buffers if not buffer.is_scratch)


def _origins(graph: Graph) -> Iterator[Origin]:
    """In the order that they were recorded."""
    for node in graph.nodes:
        for body in node.bodies:
            yield from _origins(body)
        yield from [node.origin] if node.origin else []


def _sites_after_backward(graph: Graph) -> set[tuple[str, int, int]]:
    """The places in the code that ran only after a derivative was taken, such as an optimiser's step."""
    origins = list(_origins(graph))
    before = itertools.takewhile(lambda origin: not origin.backward, origins)
    return {origin.site for origin in origins} - {x.site for x in before} - {x.site for x in origins if x.backward}


def _why_apart(entry: Entry, previous: Entry | None, refused: list[tuple[Entry | None, Refusal]]) -> str:
    """From the step that hands it the most, since that is the fusion which would have saved the most."""
    handed = Counter[Entry]()
    for value in entry.reads:
        if value.writer:
            handed[value.writer] += typical(value.type.nbytes)
    if not handed:
        return f"{previous.title}: it reads nothing that an earlier kernel writes" if previous else ""
    neighbour = max(handed, key=lambda writer: (handed[writer], writer.number or 0))
    reasons = (why for writer, why in refused if writer is neighbour and why is not Refusal.JOINED_ANOTHER)
    return f"{neighbour.title}: {next(reasons, Refusal.JOINED_ANOTHER)}"


def folded(entries: list[Entry]) -> Iterator[Entry | list[Entry]]:
    """A run of kernels that are all minor, or repeat earlier ones, comes as one list."""
    for is_repeat, run in itertools.groupby(entries, key=lambda entry: bool(entry.original or entry.is_minor)):
        together = list(run)
        yield from [together] if is_repeat else together


def _routine_name(node: Node) -> str:
    return f"LAPACK's {node.params['name']}" if "name" in node.params else "FFT"
