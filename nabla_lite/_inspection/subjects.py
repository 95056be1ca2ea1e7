"""What is to be shown: a graph, with the names that the user has for its inputs and outputs."""

from __future__ import annotations

import itertools
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._jit.trace import follow
from .._recording import lazy
from .._recording.cell import Cell, here
from .._recording.modes import modes
from .._recording.origins import PACKAGE
from .._recording.placement import gpu_of
from ..compiler.backend import Backend
from ..compiler.backends.cpu.backend import host
from ..compiler.backends.cuda.backend import Cuda
from ..compiler.ir.graph import Graph, Node, ancestry
from ..compiler.loops.program import Update
from .names import Names, variables_of

if TYPE_CHECKING:
    from .._jit.arguments import Arguments
    from .._jit.replay import Replay

_CALLERS = 2  # whose variables give names: a comprehension has a frame of its own


class Subject(NamedTuple):
    graph: Graph
    names: dict[Node, str | None]
    updates: Sequence[Update] = ()

    @property
    def backend(self) -> Backend:
        return host() if gpu_of((*self.graph.inputs, *self.graph.nodes)) is None else Cuda()


def of_tensors(tensors: Sequence[Cell], with_gradients: bool = False) -> Subject:
    """The program that would compute them. If they are computed already, what their history remembers of it."""
    nodes = [here(tensor)._node for tensor in tensors]
    if modes.trace is not None:
        return Subject(Graph(tuple(ancestry(nodes, modes.trace.is_input)[1]), tuple(nodes)), {})
    if with_gradients:
        owners = (node.owner and node.owner() for node in ancestry(nodes, lambda node: node.is_leaf)[1])
        nodes += [owner._grad._node for owner in owners if owner is not None and owner._grad is not None]
    return of_nodes(nodes)


def of_nodes(nodes: Sequence[Node]) -> Subject:
    if all(node.value is not None for node in nodes):
        graph = lazy.recorded_graph(nodes)
    else:
        pending = lazy.pending_graph(nodes)
        graph = Graph(pending.inputs, tuple(dict.fromkeys((*nodes, *pending.outputs))))
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    callers = list(itertools.islice((x for x in stack if not x.f_code.co_filename.startswith(PACKAGE)), _CALLERS))
    names = Names(*(caller.f_locals for caller in callers), *(caller.f_globals for caller in callers[:1]))
    return Subject(graph, {node: names.of(node) for node in (*graph.inputs, *graph.outputs)})


def of_call(function: Callable[..., Any], call: Arguments, replay: Replay) -> Subject:
    found, graph = Names(call.named(function) | variables_of(function)), replay.graph
    tensors = {n: found.of(x._node) for n, x in enumerate(follow(replay.routes, call.cells)) if x is not None}
    tensors |= {new: f"{tensors[old]}.grad" for old, new in replay.gradients if new is not None and tensors.get(old)}
    results = [target for target, _ in replay.returned[: replay.result_count] if target is not None]
    tensors = {target: f"result[{n}]" if results[1:] else "result" for n, target in enumerate(results)} | tensors

    names = {node: tensors[position] for node, position in zip(graph.inputs, replay.read, strict=False)}
    names |= {node: tensors.get(target) for target, node in replay.outputs.items() if node not in names}
    names |= {graph.outputs[new]: names.get(graph.inputs[old]) for old, new, _ in replay.updates}
    return Subject(graph, names, replay.updates)
