"""For a GPU: cut a few long rows into many short ones, since one block of threads takes a whole row.

A reduction becomes two. A running sum runs within each piece, and then adds the running sum of the pieces before.
"""

from .. import primitives as p
from ..graph import Graph, Node
from ..primitives.windows import along
from ..rewrite import rewrite
from .definitions import Reduce

_FEW_REDUCED_ROWS, _LONG_REDUCTION, _REDUCED_PIECE = 128, 2**16, 2**13
_FEW_RUNNING_ROWS, _RUNNING_PIECE = 4096, 1024  # a running sum has only a warp for each row


def split_long_axes(graph: Graph) -> Graph:
    return rewrite(graph, _split)


def _split(node: Node) -> Node:
    if isinstance(node.op, p.Reduction) and 0 < node.size < _FEW_REDUCED_ROWS:
        is_long = node.inputs[0].size > _LONG_REDUCTION * node.size
        return _in_two_steps(node, node.op) if is_long and not Reduce(node).split else node
    if node.op is p.cumsum and 0 < node.size < _FEW_RUNNING_ROWS * (length := node.shape[node.params["axis"]]):
        return _piece_by_piece(node) if length > 2 * _RUNNING_PIECE else node
    return node


def _pieces(x: Node, axis: int, size: int, fill: object) -> Node:
    count = -(-x.shape[axis] // size)
    return p.reshape_to(p.framed(x, axis, [0], [count * size], fill), along(x.shape, axis, count, size))


def _in_two_steps(node: Node, reduction: p.Reduction) -> Node:
    (x,) = node.inputs
    first, *others = (axis for axis in node.params["axes"] if x.shape[axis] > 1)
    if others:
        return _split(reduction(_split(reduction(x, axes=tuple(others))), axes=(first,)))
    sizes = (size for size in range(2 * _REDUCED_PIECE, _REDUCED_PIECE // 4, -4) if x.shape[first] % size == 0)
    pieces = _pieces(x, first, next(sizes, _REDUCED_PIECE), reduction.initial(x.dtype))
    return p.reshape_to(_split(reduction(reduction(pieces, axes=(first + 1,)), axes=(first,))), node.shape)


def _piece_by_piece(node: Node) -> Node:
    (x,), axis = node.inputs, node.params["axis"]
    within = p.cumsum(_pieces(x, axis, _RUNNING_PIECE, 0), axis=axis + 1)
    totals = _split(p.cumsum(p.framed(within, axis + 1, [1 - _RUNNING_PIECE], [1]), axis=axis))
    before = p.framed(totals, axis, [1], [totals.shape[axis]])
    sums = p.add(p.broadcast_to(before, within.shape), within)
    return p.framed(
        p.reshape_to(sums, along(x.shape, axis, sums.shape[axis] * _RUNNING_PIECE)), axis, [0], x.shape[axis:]
    )
