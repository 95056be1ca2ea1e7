"""Write a matmul that has an axis of length 1 as a product and a sum.

It uses each element of its larger operand once, so a register tile would gain nothing, and as a sum it fuses further.
"""

from .. import primitives as p
from ..graph import Graph, Node
from ..rewrite import rewrite


def unfold_thin_matmuls(graph: Graph) -> Graph:
    return rewrite(graph, _unfold) if any(map(_is_thin, graph.nodes)) else graph


def _is_thin(node: Node) -> bool:
    return node.op is p.matmul and 1 in (*node.shape[-2:], node.inputs[0].shape[-1])


def _unfold(node: Node) -> Node:
    if not _is_thin(node):
        return node
    left, right = node.inputs
    *batch, rows, inner = left.shape
    columns = right.shape[-1]
    shape = (*batch, rows, inner, columns)
    products = p.multiply(
        p.broadcast_to(p.reshape_to(left, (*batch, rows, inner, 1)), shape),
        p.broadcast_to(p.reshape_to(right, (*batch, 1, inner, columns)), shape),
    )
    return p.reshape_to(p.reduce_sum(products, axes=(len(batch) + 1,)), node.shape)
