"""Recognises a matmul's operand that is *decoded* from fewer bytes than it has, as a quantised weight is.

    w = f32(q) * broadcast(scale)      y = x @ w

Such a matmul is bound by reading `q`, so every pass leaves `w` unstored, and the matmul decodes it in registers. No
format is known by name. Any short expression will do, if what it reads is narrow.
"""

from collections import Counter
from collections.abc import Container

from ..ir import Graph, Kind, Node, ancestry, parameter, typical
from .elementwise import cast, copy
from .indexing import gather
from .matmul import matmul
from .slices import concat
from .windows import windows

_MOST_NODES, _MOST_WORK = 64, 48
_MOST_BYTES = 0.6  # of those that it would take


def decoding(operand: Node, stored: Container[Node] = ()) -> list[Node]:
    """The nodes that decode it, itself included. Empty if it is not decoded."""
    seen: set[Node] = set()

    def is_source(node: Node) -> bool:
        seen.add(node)
        return len(seen) > _MOST_NODES or node in stored or not _is_a_step(node)

    steps, sources = ancestry([operand], is_source)
    is_widened = any(node.op in (cast, gather) and node.dtype == operand.dtype for node in steps)
    if not is_widened or len(seen) > _MOST_NODES or operand.dtype.kind != "f":
        return []
    reads = Counter({operand: typical(operand.size)})  # how many distinct elements of each
    for node in reversed(steps):
        for x in node.inputs:
            reads[x] = min(typical(x.size), reads[x] + reads[node])
    size = max(reads[node] for node in steps if node.op.kind is not Kind.VIEW)
    nbytes = sum(reads[node] * node.dtype.itemsize for node in sources if node.inputs or node.op is parameter)
    work = sum(node.op.cost for node in steps if 8 * reads[node] >= size)
    return steps if size / 8 <= nbytes <= _MOST_BYTES * size * operand.dtype.itemsize and work <= _MOST_WORK else []


def decodings(graph: Graph, stored: Container[Node] = ()) -> set[Node]:
    """All such nodes."""
    operands = {operand for node in graph.nodes if node.op is matmul for operand in node.inputs}
    return {step for operand in operands for step in decoding(operand, stored)}


def is_narrowing(node: Node) -> bool:
    """Whether it rounds floats to a dtype of 16 bits or fewer. That is the place to store them."""
    return node.op is cast and node.inputs[0].dtype.kind == "f" and node.dtype.itemsize <= 2


def _is_a_step(node: Node) -> bool:
    if node.op.kind is Kind.MAP:
        return getattr(node.op, "accepts_filler", False) and node.op is not copy and not is_narrowing(node)
    return (node.op.kind is Kind.VIEW and node.op is not windows) or node.op in (concat, gather)
