"""Type promotion: computes float16 operations in float32, rounding after each.

    before:  z: f16 = x * y
    after:   z = f16(f32(x) * f32(y))

Afterwards float16 is only moved or converted, so no back end needs arithmetic for it.
"""

from .. import primitives as p
from ..backend import Job
from ..ir import FLOAT16, FLOAT32, Graph, Kind, Node, rewrite

_COMPUTES = (Kind.MAP, Kind.REDUCE, Kind.ORDERED, Kind.MATMUL, Kind.SCATTER)


def widen_half(graph: Graph, job: Job) -> Graph:
    return rewrite(graph, _widen) if any(node.dtype == FLOAT16 for node in (*graph.inputs, *graph.nodes)) else graph


def _widen(node: Node) -> Node:
    if node.op.kind not in _COMPUTES or node.op in (p.cast, p.where) or all(x.dtype != FLOAT16 for x in node.inputs):
        return node
    operands = (p.cast(x, dtype=FLOAT32) if x.dtype == FLOAT16 else x for x in node.inputs)
    return p.convert(node.op(*operands, **node.params), node.dtype)
