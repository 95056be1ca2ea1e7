"""Bitonic sort: writes each sort as a loop of one kernel that every element can run at once, as a GPU needs.

    before:  order = argsort(x)
    after:   for mask in masks: position i compares with i ^ mask, and the lower position keeps the lesser

Missing positions, up to a power of two, count as greatest, so they never move. Ties go by first position, which makes
it stable.
"""

from .. import primitives as p
from ..backend import Job
from ..ir import FLOAT32, INT32, INT64, Graph, Node, Type, rewrite, surely
from ..primitives import special
from ..primitives.indexing import picked_along
from ..regions.scan import scan


def expand_sorts(graph: Graph, job: Job) -> Graph:
    return rewrite(graph, _expand) if any(node.op in (p.sort, p.argsort) for node in graph.nodes) else graph


def _masks(levels: int) -> Node:
    """Level n has n + 1 steps. The first mirrors each run of 2**(n + 1), and each later one halves the distance."""
    step = p.iota(shape=(levels * (levels + 1) // 2,))
    level = p.convert(p.multiply(p.subtract(p.sqrt(p.convert(p.add(p.multiply(step, 8), 1), FLOAT32)), 1), 0.5), INT64)
    taken = p.subtract(step, special.shift_right(p.multiply(level, p.add(level, 1)), 1))
    distance = special.shift_left(1, p.subtract(level, taken))
    return p.where(p.equal(taken, 0), p.subtract(p.multiply(distance, 2), 1), distance)


def _greater(a: Node, b: Node) -> Node:
    return p.bitwise_or(p.less(b, a), p.bitwise_and(p.not_equal(a, a), p.equal(b, b)))


def _expand(node: Node) -> Node:
    if node.op is p.sort:
        (x,), axis = node.inputs, node.params["axis"]
        return picked_along(x, _expand(p.argsort(x, **node.params)), axis)
    if node.op is not p.argsort:
        return node
    (x,), axis = node.inputs, node.params["axis"]
    length = x.shape[axis]
    if length == 1 or not x.size:
        return p.full_like(node, 0)
    order = (*(other for other in range(x.ndim) if other != axis), axis)
    last = p.permute(x, axes=order)
    shape, narrow = (x.size // length, length), INT32 if surely(length < 2**31) else INT64

    def grid() -> list[Node]:
        rows = p.reshape_to(p.iota(shape=shape[:1]), (shape[0], 1))
        return [p.broadcast_to(rows, shape), p.broadcast_to(p.iota(shape=(length,)), shape)]

    keys, origins, mask = (
        p.parameter(type=type) for type in (Type(shape, x.dtype), Type(shape, narrow), Type((), INT64))
    )
    row, own = grid()
    partner = p.bitwise_xor(own, p.broadcast_to(mask, shape))
    partner = p.where(p.less(partner, length), partner, own)
    other_keys, other_origins = p.gather(keys, row, partner), p.gather(origins, row, partner)
    a, b = (other_keys, keys) if node.params["descending"] else (keys, other_keys)
    is_later = p.bitwise_or(
        _greater(a, b), p.bitwise_and(p.bitwise_not(_greater(b, a)), p.less(other_origins, origins))
    )
    swaps = p.equal(is_later, p.less(own, partner))
    body = Graph((keys, origins, mask), (p.where(swaps, other_keys, keys), p.where(swaps, other_origins, origins)))

    masks = _masks((length - 1).bit_length())
    start = p.reshape_to(last, shape), p.convert(grid()[1], narrow)
    _, found = p.results(scan(*start, masks, body=body, carries=2, xs=1, length=masks.size, reverse=False))
    return p.permute(p.reshape_to(p.convert(found, INT64), last.shape), axes=p.inverse_order(order))
