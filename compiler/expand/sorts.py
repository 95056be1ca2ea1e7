"""Algorithm selection for a CPU's sorts, which are radix sorts unless something faster applies.

    before:  i = argsort(x)[:k]              y = sort(x)
    after:   i = partial_argsort(x, k)       y = merge_sort(x), unless x has a NaN or a -0

Without those two, elements that compare equal have equal bits, so a sort need not be stable and can run in vectors.
"""

import math

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel
from ..ir import Graph, Node, rewrite, typical
from ..ir.dtypes import extremes
from ..primitives import special
from ..primitives.indexing import picked_along
from ..primitives.ordered import MERGE_BLOCK, flipped, merge_sort, partial_argsort
from ..primitives.windows import along
from ..regions.branches import cond

_FEW = 4  # a selection takes no more than one in so many
_PIECES = 16, 2  # into which a lone row is cut, for threads to share


def choose_sorts(graph: Graph, job: Job) -> Graph:
    if not any(node.op in (p.sort, p.argsort) for node in graph.nodes):
        return graph
    return rewrite(rewrite(graph, as_selection), lambda node: _in_vectors(node, job.costs))


def as_selection(node: Node) -> Node:
    if node.op is not p.slice_ or (whole := node.inputs[0]).op not in (p.sort, p.argsort):
        return node
    (x,), axis, descending = whole.inputs, whole.params["axis"], whole.params["descending"]
    count, length = node.shape[axis], x.shape[axis]
    is_a_start = all(p.constant(start) == 0 for start in node.inputs[1:]) and set(node.params["steps"]) == {1}
    if not (
        is_a_start
        and node.size
        and node.shape == along(x.shape, axis, count)
        and _FEW * typical(count) <= typical(length)
    ):
        return node
    first = partial_argsort(x, axis=axis, descending=descending, count=count)
    return first if whole.op is p.argsort else picked_along(x, first, axis)


def _in_vectors(node: Node, costs: CostModel) -> Node:
    if node.op is not p.sort or node.dtype.itemsize < 4 or typical(node.size) < costs.large // 16:
        return node
    if node.shape[node.params["axis"]] == 1 or not node.size:
        return node.inputs[0]
    if node.dtype.kind != "f":  # a radix sort skips the digits that 64-bit integers mostly leave unused
        is_long = node.dtype.itemsize == 8 and typical(node.shape[node.params["axis"]]) >= costs.large
        return node if is_long else _merged(node, node.inputs[0], costs)
    (x,), formal = node.inputs, p.parameter(type=node.type)
    is_odd = p.bitwise_or(p.not_equal(x, x), p.bitwise_and(p.equal(x, 0), special.signbit(x)))
    stable = picked_along(formal, p.argsort(formal, **node.params), node.params["axis"])
    bodies = {"if_true": Graph((formal,), (stable,)), "if_false": Graph((formal,), (_merged(node, formal, costs),))}
    return p.results(cond(p.reshape_to(p.reduce_max(is_odd, axes=tuple(range(x.ndim))), ()), x, **bodies))[0]


def _merged(like: Node, x: Node, costs: CostModel) -> Node:
    axis = like.params["axis"]
    length, run = x.shape[axis], 1
    if typical(x.size) < costs.several_rows * typical(length) and typical(length) >= 2 * costs.large:
        before, after, unit = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :]), _PIECES[0] * MERGE_BLOCK
        padded = -(-length // unit) * unit
        greatest = math.inf if x.dtype.kind == "f" else extremes(x.dtype)[1]
        x = p.framed(x, axis, [0], [padded], greatest)
        for pieces in _PIECES:
            x = merge_sort(p.reshape_to(x, (before * pieces, padded // pieces, after)), axis=1, run=run)
            run = padded // pieces
        x = p.reshape_to(x, along(like.shape, axis, padded))
    x = p.framed(merge_sort(x, axis=axis, run=run), axis, [0], [length])
    return flipped(x, axis) if like.params["descending"] else x
