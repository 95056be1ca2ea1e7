"""Horizontal fusion of matmuls: spares the work that one matrix repeats in the steps of an unrolled recurrence.

    before:  dw = h1.T @ g1 + h2.T @ g2 + ...
    after:   dw = concat(h1, h2, ...).T @ concat(g1, g2, ...)

Each of those products is as large as the matrix, and their sum is one deep product. A transpose that many steps read is
also written out once.
"""

import itertools
from collections import Counter
from functools import reduce

from .. import primitives as p
from ..backend import Job
from ..ir import Graph, Node, stamp, typical
from ..primitives.decoding import decoding
from ..primitives.matmul import swapped


def share_weights(graph: Graph, job: Job) -> Graph:
    many = job.costs.many_products
    if sum(node.op is p.matmul for node in graph.nodes) < many:
        return graph
    readers = Counter(itertools.chain(graph.outputs, *(node.inputs for node in graph.nodes)))
    turned = Counter(node.inputs[1] for node in graph.nodes if _is_thin(node) and node.inputs[1].op is p.permute)
    turned = Counter({node: count for node, count in turned.items() if not decoding(node)})
    sums = _sums_of_shallow_products(graph, readers, many)
    if not sums and max(turned.values(), default=0) < many:
        return graph

    copies = {node: node for node in graph.inputs}
    for node in graph.nodes:
        copy = node.with_inputs(map(copies.__getitem__, node.inputs))
        if node in sums:
            products = [copies[term].inputs for term in sums[node] if _is_shallow(term, readers)]
            left = swapped(_stacked([swapped(left) for left, _ in products]))
            others = (copies[term] for term in sums[node] if not _is_shallow(term, readers))
            copy = reduce(p.add, others, p.matmul(left, _stacked([right for _, right in products])))
        copies[node] = stamp(p.copy(copy) if turned[node] >= many else copy, node.origin)
    return graph.copied_as(copies)


def _is_thin(node: Node) -> bool:
    return node.op is p.matmul and 2 * typical(node.shape[-2]) <= typical(node.inputs[0].shape[-1])


def _is_shallow(node: Node, readers: Counter[Node]) -> bool:
    """Whether it is a product whose operands are smaller than itself."""
    return (
        node.op is p.matmul
        and readers[node] == 1
        and 0 < sum(typical(x.size) for x in node.inputs) <= typical(node.size)
    )


def _sums_of_shallow_products(graph: Graph, readers: Counter[Node], many: int) -> dict[Node, list[Node]]:
    """The last addition of each, with all of its terms."""
    sums: dict[Node, list[Node]] = {}
    for node in (node for node in graph.nodes if node.op is p.add):
        shorter, terms = sorted((sums.pop(x, [x]) if readers[x] == 1 else [x] for x in node.inputs), key=len)
        terms += shorter
        sums[node] = terms
    return {node: terms for node, terms in sums.items() if sum(_is_shallow(x, readers) for x in terms) >= many}


def _stacked(matrices: list[Node]) -> Node:
    starts = tuple(itertools.accumulate((x.shape[-2] for x in matrices[:-1]), initial=0))
    return p.concat(*matrices, axis=matrices[0].ndim - 2, starts=starts)
