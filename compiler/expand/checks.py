"""Bounds-check lowering: splits each index check into arithmetic that makes the index safe, and one test.

    before:  j = check_index(i, length=n)
    after:   j = where(0 <= i < n, i, 0)      fail_if_nonzero(max(where(0 <= i < n, 0, i)))

A bad index then touches no memory that it should not. The arithmetic is pure, so it fuses like any other, and the only
effects left are the `fail_if_nonzero` nodes.
"""

from .. import primitives as p
from ..backend import Job
from ..ir import UINT64, Graph, Kind, Node, rewrite, stamp, surely


def expand_checks(graph: Graph, job: Job) -> Graph:
    failures: list[Node] = []

    def rule(node: Node) -> Node:
        if node.op is not p.check_index:
            failures.extend([node] * (node.op is p.fail_if_nonzero))
            return node
        (indices,), length = node.inputs, node.params["length"]
        if _known_to_fit(indices, length):
            return indices
        wraps = node.params.get("wraps", True)
        wrapped = p.where(p.less(indices, 0), p.add(indices, length), indices) if wraps else indices
        fits = p.less(p.cast(wrapped, dtype=UINT64), length)
        # 0 is never a bad index, so it can stand for "none".
        offenders = p.cast(p.where(fits, 0, indices), dtype=UINT64)
        offender = p.reduce_max(offenders, axes=tuple(range(indices.ndim)))
        failures.append(stamp(p.fail_if_nonzero(offender, axis=node.params["axis"], length=length), node.origin))
        return p.where(fits, wrapped, 0)

    expanded = rewrite(graph, rule)
    return Graph(expanded.inputs, expanded.outputs, tuple(failures))


def _known_to_fit(indices: Node, length: int) -> bool:
    while indices.op.kind is Kind.VIEW:
        indices = indices.inputs[0]
    if indices.op is p.literal:
        return bool(p.constant(indices) >= 0) and surely(int(p.constant(indices)) < length)
    return indices.op is p.iota and surely(indices.size <= length)
