"""Common subexpression elimination: nodes with the same primitive, operands and parameters become one.

    before:  a = exp(x)      b = exp(x)      y = a + b
    after:   a = exp(x)      y = a + a

Like every rewrite, this also removes dead code, since a graph is only what its outputs and effects reach.
"""

from collections.abc import Hashable

from ..backend import Job
from ..ir import Graph, Node, rewrite


def merge_common_subexpressions(graph: Graph, job: Job) -> Graph:
    first: dict[Hashable, Node] = {}
    merged = rewrite(graph, lambda node: first.setdefault((node.op, node.inputs, *node.params.items()), node))
    return Graph(merged.inputs, merged.outputs, tuple(dict.fromkeys(merged.effects)))
