"""Token threading: makes each collective depend on the one that was recorded before it.

    before:  a = all_reduce(x)      b = all_reduce(y)
    after:   a, token = all_reduce(x)      b = all_reduce(y, token)

Ranks may compute different things in between, and still have to meet in the same order. Afterwards no pass can reorder
collectives or merge two. A region that holds one counts as one.
"""

from dataclasses import replace

from .. import primitives as p
from ..backend import Job
from ..ir import Graph, Node, rewrite
from ..regions.collective import communicates


def chain_collectives(graph: Graph, job: Job) -> Graph:
    if not any(map(communicates, graph.nodes)):
        return graph
    latest: list[Node] = []

    def rule(node: Node) -> Node:
        if not communicates(node):
            return node
        if latest:
            node = node.op(*node.inputs, *latest, **{key: _taking(latest[0], x) for key, x in node.params.items()})
        latest[:] = p.results(node)[-1:]
        return node

    return rewrite(graph, rule)


def _taking(operand: Node, parameter: object) -> object:
    """A body gets one more input, which it ignores."""
    if not isinstance(parameter, Graph):
        return parameter
    return replace(parameter, inputs=(*parameter.inputs, p.parameter(type=operand.type)))
