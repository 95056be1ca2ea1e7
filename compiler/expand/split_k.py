"""Split-K: divides the inner axis of a matmul whose result is too small to share among threads.

    before:  c[m, n] = a[m, 8k] @ b[8k, n]
    after:   c = sum(a[8, m, k] @ b[8, k, n], axis=0)

The gradient of a layer's weights is often such a matmul.
"""

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel
from ..ir import Graph, Node, divides, is_symbolic, rewrite, typical
from ..primitives.decoding import decoding

_PIECES = range(16, 1, -1)


def split_k(graph: Graph, job: Job) -> Graph:
    return rewrite(graph, lambda x: _split(x, job.costs)) if any(_pieces(x, job.costs) for x in graph.nodes) else graph


def _pieces(node: Node, costs: CostModel) -> int | None:
    if node.op is not p.matmul or not 0 < typical(node.size) <= costs.split_k_result or costs.sums_rows(node):
        return None
    if typical(node.shape[-1]) >= costs.long_columns and decoding(node.inputs[1]):  # its columns are shared out instead
        return None
    inner = node.inputs[0].shape[-1]
    counts = [n for n in _PIECES if typical(inner) >= n * costs.split_k_piece]
    even = next((n for n in counts if divides(n, inner)), None)
    return even if is_symbolic(inner) or not counts or (even and 2 * even > counts[0]) else counts[0]


def _split(node: Node, costs: CostModel) -> Node:
    if not (count := _pieces(node, costs)):
        return node
    (left, right), (*batch, rows, columns), axis = node.inputs, node.shape, node.ndim - 2
    length, rest = left.shape[-1] // count, left.shape[-1] % count
    if rest:  # the few steps that are left over make a product of their own
        cuts = (0, count * length), (-count * length, rest)
        whole, last = (
            p.matmul(p.framed(left, axis + 1, [at], [n]), p.framed(right, axis, [at], [n])) for at, n in cuts
        )
        return p.add(_split(whole, costs), last)
    left = p.permute(
        p.reshape(left, shape=(*batch, rows, count, length)), axes=(*range(axis), axis + 1, axis, axis + 2)
    )
    products = p.matmul(left, p.reshape(right, shape=(*batch, count, length, columns)))
    return p.reshape_to(p.reduce_sum(products, axes=(axis,)), node.shape)
