"""Copy a graph, changing it on the way. Every graph pass is one of these."""

from collections.abc import Callable, Sequence

from .graph import Graph, Node, stamp
from .sources import parameter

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


def rewrite(graph: Graph, rule: Rule = _unchanged, kind: type[Node] | None = None) -> Graph:
    """A copy of `graph` that shares no node with it, with `rule` applied to each node in order, on inputs of `kind`."""
    inputs = [(kind or type(node))(parameter, (), {"type": node.type}, node.type) for node in graph.inputs]
    return graph.copied_as(substitute(graph, inputs, rule))
