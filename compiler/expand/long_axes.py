"""Two-level reductions and scans: cuts a few long rows into many short ones, where a block of threads takes a row.

    before:  s = sum(x[n])
    after:   s = sum(sum(x[n / 8192, 8192], axis=1))

A running sum runs within each piece, and then adds the running sum of the pieces before.
"""

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel
from ..ir import Graph, Node, known_factor, rewrite, typical
from ..primitives.windows import along


def split_long_axes(graph: Graph, job: Job) -> Graph:
    return rewrite(graph, lambda node: _split(node, job.costs))


def _split(node: Node, costs: CostModel) -> Node:
    size = typical(node.size)
    if isinstance(node.op, p.Reduction) and 0 < size < costs.few_reduced_rows:
        is_long = typical(node.inputs[0].size) > costs.long_reduced_row * size
        return _in_two_steps(node, node.op, costs) if is_long and not costs.split_axes(node) else node
    if node.op is p.cumsum and 0 < size < costs.few_running_rows * (length := typical(node.shape[node.params["axis"]])):
        return _piece_by_piece(node, costs) if length > 2 * costs.running_piece else node
    return node


def _pieces(x: Node, axis: int, size: int, fill: object) -> Node:
    count = -(-x.shape[axis] // size)
    return p.reshape_to(p.framed(x, axis, [0], [count * size], fill), along(x.shape, axis, count, size))


def _in_two_steps(node: Node, reduction: p.Reduction, costs: CostModel) -> Node:
    (x,) = node.inputs
    first, *others = (axis for axis in node.params["axes"] if x.shape[axis] != 1)
    if others:
        return _split(reduction(_split(reduction(x, axes=tuple(others)), costs), axes=(first,)), costs)
    sizes = (
        size
        for size in range(2 * costs.reduced_piece, costs.reduced_piece // 4, -4)
        if known_factor(x.shape[first]) % size == 0
    )
    pieces = _pieces(x, first, next(sizes, costs.reduced_piece), reduction.initial(x.dtype))
    return p.reshape_to(_split(reduction(reduction(pieces, axes=(first + 1,)), axes=(first,)), costs), node.shape)


def _piece_by_piece(node: Node, costs: CostModel) -> Node:
    (x,), axis = node.inputs, node.params["axis"]
    within = p.cumsum(_pieces(x, axis, costs.running_piece, 0), axis=axis + 1)
    totals = _split(p.cumsum(p.framed(within, axis + 1, [1 - costs.running_piece], [1]), axis=axis), costs)
    before = p.framed(totals, axis, [1], [totals.shape[axis]])
    sums = p.add(p.broadcast_to(before, within.shape), within)
    return p.framed(
        p.reshape_to(sums, along(x.shape, axis, sums.shape[axis] * costs.running_piece)), axis, [0], x.shape[axis:]
    )
