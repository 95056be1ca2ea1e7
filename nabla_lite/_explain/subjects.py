"""What is to be shown: a graph, with the names that the user has for its inputs and outputs."""

import itertools
import sys
import traceback
from collections.abc import Sequence
from typing import NamedTuple

from .._tracing import Tensor, here, lazy
from .._tracing.modes import modes
from .._tracing.origins import PACKAGE
from .._tracing.placement import gpu_of
from ..compiler.backend import Backend
from ..compiler.backends.cpu.backend import host
from ..compiler.backends.cuda.backend import Cuda
from ..compiler.ir import Graph, Node, ancestry, typical
from ..compiler.ir.resizing import Resizer
from ..compiler.loops.program import Update
from .names import Names

_CALLERS = 2  # whose variables give names: a comprehension has a frame of its own


class Subject(NamedTuple):
    graph: Graph
    names: dict[Node, str | None]
    gpu: int | None
    updates: Sequence[Update] = ()
    sizes: Sequence[int] = ()  # of the graph's symbols, in the call at hand

    @property
    def backend(self) -> Backend:
        return host() if self.gpu is None else Cuda()


def of_tensors(tensors: Sequence[Tensor], with_gradients: bool = False) -> Subject:
    """The program that would compute them. If they are computed already, what their history remembers of it."""
    nodes = [here(tensor)._node for tensor in tensors]
    if modes.trace is not None:
        graph = Graph(tuple(ancestry(nodes, modes.trace.is_input)[1]), tuple(nodes))
        return Subject(Resizer(typical).graph(graph), {}, gpu_of((*graph.inputs, *graph.nodes)))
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
    named = {node: names.of(node) for node in (*graph.inputs, *graph.outputs)}
    return Subject(graph, named, gpu_of((*graph.inputs, *graph.nodes)))
