"""GEMV as a reduction: writes a matmul that has an axis of length 1 as a product and a sum.

    before:  y[n, 1] = a[n, k] @ v[k, 1]
    after:   y = sum(a * broadcast(v.T), axis=1)

It uses each element of its larger operand once, so a register tile would gain nothing, and as a sum it fuses further.
Where matmuls go to a library, very small ones are written this way too, as are a few rows times a narrow format.
"""

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel, at_most
from ..ir import Graph, Node, rewrite, typical
from ..primitives.decoding import decoding
from .half import as_half


def unfold_thin_matmuls(graph: Graph, job: Job) -> Graph:
    def is_chosen(node: Node) -> bool:
        if job.backend.calls_blas:  # which has no integers
            return _is_thin(node) or (
                node.op is p.matmul
                and (node.dtype.kind != "f" or _is_small(node, job.costs) or _decodes_for_few_rows(node, job.costs))
            )
        return _is_thin(node) and not (_goes_down_columns(node, job.costs.long_columns) or _decodes(node, job.costs))

    return rewrite(graph, lambda x: _unfold(x) if is_chosen(x) else x) if any(map(is_chosen, graph.nodes)) else graph


def _is_thin(node: Node) -> bool:
    return node.op is p.matmul and 1 in (*node.shape[-2:], node.inputs[0].shape[-1])


def _is_small(product: Node, costs: CostModel) -> bool:
    return at_most(product.size * product.inputs[0].shape[-1]) <= costs.fused_matmul


def _decodes_for_few_rows(product: Node, costs: CostModel) -> bool:
    """Decoding it for each row moves fewer bytes than storing it for the library, which reads only a pair of halves."""
    if at_most(product.shape[-2]) > costs.few_decoding_rows or not decoding(product.inputs[1]):
        return False
    left, right = map(as_half, product.inputs)
    return not (left and right and left.dtype == right.dtype)


def _goes_down_columns(node: Node, length: int) -> bool:
    """A CPU's matmul reads a large matrix a few rows at a time, which is faster than its column sum does."""
    right = node.inputs[1]
    return min(map(typical, right.shape[-2:])) >= length and not _is_transposed(right)


def _decodes(node: Node, costs: CostModel) -> bool:
    """And only a matmul unrolls its loop to suit a narrow format."""
    depth, columns = map(typical, node.inputs[1].shape[-2:])
    return depth >= costs.dot_depths[0] and columns >= costs.smallest_matmul_tile[1] and bool(decoding(node.inputs[1]))


def _is_transposed(x: Node) -> bool:
    while x.op in (p.reshape, p.broadcast, p.cast) and x.inputs[0].shape[-2:] == x.shape[-2:]:
        x = x.inputs[0]
    return x.op is p.permute and x.params["axes"][-1] != x.ndim - 1


def _unfold(node: Node) -> Node:
    """The axes of the product are in the order that the larger operand has them in memory."""
    left, right = node.inputs
    *batch, rows, inner = left.shape
    columns, first = right.shape[-1], len(batch)
    shape = (*batch, rows, inner, columns)
    factors = [
        p.broadcast_to(p.reshape_to(left, (*batch, rows, inner, 1)), shape),
        p.broadcast_to(p.reshape_to(right, (*batch, 1, inner, columns)), shape),
    ]
    order = (0, 1, 2)
    if inner != 1 and _is_transposed(right if rows == 1 else left):
        order = (0, 2, 1) if rows == 1 else (1, 0, 2)
        factors = [p.permute(x, axes=(*range(first), *(first + axis for axis in order))) for x in factors]
    return p.reshape_to(p.reduce_sum(p.multiply(*factors), axes=(first + order.index(1),)), node.shape)
