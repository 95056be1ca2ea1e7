"""Expands linear algebra, by size.

    before:  x = solve(a[n, 2, 2], b)      l = cholesky(c[500, 500])
    after:   x = stack(arithmetic on a[:, 0, 0], a[:, 0, 1], ...)      l = lapack(c, "spotrf")

A product of many tiny matrices is written out too, since a matmul's register tile would be nearly empty.
"""

import math
from collections import defaultdict

from .. import primitives as p
from ..backend import Job
from ..costs import CostModel
from ..ir import Graph, Node, rewrite, typical
from ..linalg import small
from ..linalg.ops import MatrixOp
from ..primitives.formulas import Formula


def expand_linear_algebra(graph: Graph, job: Job) -> Graph:
    if not any(isinstance(node.op, MatrixOp) or _is_tiny_product(node, job.costs) for node in graph.nodes):
        return graph
    wanted: defaultdict[Node, set[int]] = defaultdict(set)
    for node in (node for node in graph.nodes if node.op is p.result):
        wanted[node.inputs[0]].add(node.params["index"])
    originals, results = iter(graph.nodes), dict[Node, list[Node]]()

    def rule(node: Node) -> Node:
        op, original = node.op, next(originals)
        if op is p.result and node.inputs[0] in results:
            return results[node.inputs[0]][int(node.params["index"])]
        if _is_tiny_product(node, job.costs):
            return small.matmul(*map(Formula, node.inputs)).node
        if not isinstance(op, MatrixOp):
            return node
        if op.small is None:
            results[node] = op.expanded(node, op.large, wanted=wanted[original])
        else:
            sides = (node.params["rows"],) if "rows" in node.params else node.inputs[0].shape[-2:]
            most = job.costs.small_complex_matrix if node.inputs[0].dtype.kind == "c" else job.costs.small_matrix
            is_small = all(side in range(most + 1) for side in sides)
            results[node] = op.expanded(node, op.small if is_small else op.large)
        return node if isinstance(op, p.Region) else results[node][0]

    return rewrite(graph, rule)


def _is_tiny_product(node: Node, costs: CostModel) -> bool:
    if node.op is not p.matmul or node.dtype.real.name not in ("float32", "float64") or node.ndim < 3:
        return False
    sides = (*node.shape[-2:], node.inputs[0].shape[-1])
    return typical(math.prod(node.shape[:-2])) >= costs.many_matrices and all(n in costs.tiny_sides for n in sides)
