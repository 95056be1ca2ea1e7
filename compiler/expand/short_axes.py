"""Unrolling: writes out the short last axis of a large reduction, such as the x, y and z of a set of points.

    before:  r = sum(d[n, 3], axis=1)
    after:   r = d[:, 0] + d[:, 1] + d[:, 2]

Those additions fuse like any map. A reduction that keeps a short last axis becomes one for each component, and each of
those can then run along a long axis in vectors.
"""

from functools import reduce

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel
from ..ir import (
    Graph,
    Kind,
    Node,
    rewrite,
    stamp,
    typical,
)
from ..primitives.windows import along

_DEEPEST = 12  # how far back a component is followed


def unroll_short_axes(graph: Graph, job: Job) -> Graph:
    if not any(_has_a_short_last_axis(node, job.costs) for node in graph.nodes):
        return graph
    components = _Components()

    def rule(node: Node) -> Node:
        if not _has_a_short_last_axis(node, job.costs):
            return node
        assert isinstance(node.op, p.Reduction)
        (x,), axes, last = node.inputs, node.params["axes"], node.ndim - 1
        parts = [components.of(x, n) for n in range(x.shape[last])]
        if last not in axes:
            return p.concat(*(node.op(part, axes=axes) for part in parts), axis=last, starts=tuple(range(len(parts))))
        return node.op(reduce(node.op.combine, parts), axes=axes)

    return rewrite(graph, rule)


def _has_a_short_last_axis(node: Node, costs: CostModel) -> bool:
    if not isinstance(node.op, p.Reduction) or typical(node.inputs[0].size) < costs.large or node.dtype.kind == "b":
        return False
    (x,), axes = node.inputs, node.params["axes"]
    is_short = x.shape[-1] in range(2, costs.short_axis + 1)
    return is_short and (x.ndim - 1 in axes or typical(x.size) >= 2 * costs.short_axis * typical(node.size))


class _Components:
    """`x[..., n : n + 1]`, with the slice moved back through maps and broadcasts to where the data is small."""

    def __init__(self) -> None:
        self._known: dict[tuple[Node, int], Node] = {}

    def of(self, x: Node, n: int, depth: int = 0) -> Node:
        if x.shape[-1:] in ((), (1,)):
            return x
        if (x, n) not in self._known:
            self._known[x, n] = stamp(self._made(x, n, depth), x.origin)
        return self._known[x, n]

    def _made(self, x: Node, n: int, depth: int) -> Node:
        shape = along(x.shape, x.ndim - 1, 1)
        if x.op is p.literal:
            return p.full(shape, p.constant(x), x.dtype)
        keeps_the_axis = x.op is p.broadcast or (x.op is p.reshape and x.inputs[0].shape[-1:] == x.shape[-1:])
        if depth < _DEEPEST and (x.op.kind is Kind.MAP or keeps_the_axis):
            operands = [self.of(operand, n, depth + 1) for operand in x.inputs]
            return x.op(*operands, **(x.params if x.op.kind is Kind.MAP else {"shape": shape}))
        return p.framed(x, x.ndim - 1, [-n], [1])
