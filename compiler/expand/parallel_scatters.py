"""Conflict resolution: makes each scatter right in any order, so that a GPU can apply all of its updates at once.

    before:  y = scatter(x, values, indices)
    after:   last = scatter_max(0, iota, indices)[indices]      y = scatter(x, values[last], indices)

Of several writes to one place the last must win, so all of them write its value. Sums and maxima become atomic instead,
which needs 32 bits.
"""

import math
from functools import reduce

from .. import primitives as p
from ..backend import Job
from ..costs import at_most
from ..ir import INT32, INT64, Graph, Node, rewrite, typical


def parallelize_scatters(graph: Graph, job: Job) -> Graph:
    return rewrite(graph, _unordered) if any(node.op is p.scatter for node in graph.nodes) else graph


def _unordered(node: Node) -> Node:
    if node.op is not p.scatter:
        return node
    x, updates, *indices = node.inputs
    if accumulate := node.params["accumulate"]:
        operands = [p.convert(each, x.dtype if x.dtype.itemsize >= 4 else INT32) for each in (x, updates)]
        if (
            accumulate == "max" and x.dtype.kind == "f"
        ):  # floats are compared by their bits, where a NaN must be positive
            operands = [p.where(p.equal(each, each), each, math.nan) for each in operands]
        return p.convert(p.scatter(*operands, *indices, accumulate=accumulate), x.dtype)
    count, places = indices[0].size, x.shape[: len(indices)]
    if count in (0, 1):
        return node
    turns = p.reshape_to(p.iota(shape=(count,)), indices[0].shape)
    if at_most(count) ** 2 <= typical(math.prod(places)):
        last = p.reshape_to(_last_among_pairs([p.reshape_to(index, (count,)) for index in indices]), turns.shape)
    else:
        last = p.gather(p.scatter(p.full(places, 0, INT64), turns, *indices, accumulate="max"), *indices)
    winners = p.gather(p.reshape_to(updates, (count, *x.shape[len(places) :])), last)
    return p.scatter(x, winners, *indices, accumulate=False)


def _last_among_pairs(indices: list[Node]) -> Node:
    """For a few writes to a large tensor, comparing every two of them costs less than a table of its places."""
    square = (count := indices[0].size, count)
    equals = (
        p.equal(p.broadcast(p.reshape(x, shape=(count, 1)), shape=square), p.broadcast(x, shape=square))
        for x in indices
    )
    turns = p.broadcast(p.iota(shape=(count,)), shape=square)
    return p.reduce_max(p.where(reduce(p.bitwise_and, equals), turns, 0), axes=(1,))
