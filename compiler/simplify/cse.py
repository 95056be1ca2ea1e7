"""Common subexpressions: nodes with the same primitive, operands and parameters become one.

Like every rewrite, this also leaves dead code behind, since a graph is only what its outputs and effects reach.
"""

from collections.abc import Hashable

from ..backend import Job
from ..ir.graph import Graph, Node
from ..ir.rewrite import rewrite


def merge_common_subexpressions(graph: Graph, job: Job) -> Graph:
    first: dict[Hashable, Node] = {}
    merged = rewrite(graph, lambda node: first.setdefault((node.op, node.inputs, *node.params.items()), node))
    return Graph(merged.inputs, merged.outputs, tuple(dict.fromkeys(merged.effects)))
