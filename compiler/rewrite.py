"""Copy a graph, changing it on the way. Every graph pass is one of these."""

from collections.abc import Callable, Sequence

from .graph import Graph, Node, stamp
from .primitives import parameter

# Gets a node whose operands have already been rewritten, and returns it or a node to take its place.
Rule = Callable[[Node], Node]


def _unchanged(node: Node) -> Node:
    return node


def substitute(graph: Graph, arguments: Sequence[Node], rule: Rule = _unchanged) -> dict[Node, Node]:
    """Build `graph` anew on top of `arguments`, and map each of its nodes to the new one."""
    copies = dict(zip(graph.inputs, arguments, strict=True))
    for node in graph.nodes:
        copies[node] = stamp(rule(node.with_inputs(map(copies.__getitem__, node.inputs))), node.origin)
    return copies


def rewrite(graph: Graph, rule: Rule = _unchanged) -> Graph:
    """A copy of `graph` that shares no node with it, with `rule` applied to each node in order."""
    inputs = tuple(parameter(type=node.type) for node in graph.inputs)
    copies = substitute(graph, inputs, rule)
    return Graph(inputs, tuple(copies[node] for node in graph.outputs), tuple(copies[node] for node in graph.effects))
