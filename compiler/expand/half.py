"""Type promotion: computes float16 and bfloat16 operations in float32, rounding after each.

    before:  z: f16 = x * y
    after:   z = f16(f32(x) * f32(y))

Afterwards halves are only moved or converted, so no back end needs arithmetic for them.
"""

from .. import primitives as p
from ..backend import Job
from ..ir import FLOAT32, HALVES, Graph, Kind, Node, rewrite

COMPUTES = (Kind.MAP, Kind.REDUCE, Kind.ORDERED, Kind.MATMUL, Kind.SCATTER)


def widen_half(graph: Graph, job: Job) -> Graph:
    return rewrite(graph, _widen) if _has_halves(graph) else graph


def _has_halves(graph: Graph) -> bool:
    return any(node.dtype in HALVES for node in (*graph.inputs, *graph.nodes))


def _widen(node: Node) -> Node:
    only_moves = node.op in (p.cast, p.where, p.copy) or (node.op is p.scatter and not node.params["accumulate"])
    if node.op.kind not in COMPUTES or only_moves or all(x.dtype not in HALVES for x in node.inputs):
        return node
    operands = (p.cast(x, dtype=FLOAT32) if x.dtype in HALVES else x for x in node.inputs)
    return p.convert(node.op(*operands, **node.params), node.dtype)


def widen_last(graph: Graph, job: Job) -> Graph:
    """Moves a matmul's conversions after its operands' views. A library can then read the halves, and convert them."""
    return rewrite(graph, _widened_last) if _has_halves(graph) else graph


def _widened_last(node: Node) -> Node:
    halves = list(filter(None, map(as_half, node.inputs))) if node.op is p.matmul and node.dtype == FLOAT32 else []
    return p.matmul(*(p.cast(half, dtype=FLOAT32) for half in halves)) if len(halves) == 2 else node


def as_half(node: Node) -> Node | None:
    """The same value in 16 bits, if it is only a view of a conversion from them."""
    if node.op is p.cast:
        return node.inputs[0] if node.inputs[0].dtype in HALVES else None
    half = as_half(node.inputs[0]) if node.op.kind is Kind.VIEW else None
    return half and node.op(half, *node.inputs[1:], **node.params)
