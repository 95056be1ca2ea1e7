"""Scalar replacement: writes out a loop's body element by element, if its tensors are too small to fill vectors.

    before:  s' = s + 0.01 * stack([s[1], -sin(s[0])])
    after:   s'[0] = s[0] + 0.01 * s[1]      s'[1] = s[1] + 0.01 * -sin(s[0])

All of it is then one stage with no loop, whose values never leave the registers.
"""

import itertools
from collections.abc import Mapping

import numpy as np

from .. import primitives as p
from ..costs import CostModel
from ..ir import Graph, Kind, Node, is_symbolic
from ..loops.elements import Element, Elements, Indices
from ..loops.index import Expr, Index, flatten
from ..loops.ir import Apply, Buffer, Constant, Kernel, Load, Nest, Store


def is_tiny(body: Graph, costs: CostModel) -> bool:
    """Whether scalars would take less work than vectors, with their stages."""
    scalar = vector = 0
    for node in body.nodes:
        has_a_rule = node.op.element or node.op.kind in (Kind.SOURCE, Kind.REDUCE) or node.op is p.matmul
        if not (has_a_rule and getattr(node.op, "accepts_filler", True)) or not node.size:
            return False
        steps = node.size * node.inputs[0].shape[-1] if node.op is p.matmul else node.size
        steps = node.inputs[0].size if node.op.kind is Kind.REDUCE else steps
        if is_symbolic(steps):
            return False
        is_a_stage = node.op.kind in (Kind.REDUCE, Kind.MATMUL, Kind.SELECT) or node in body.outputs
        cost = max(1, node.op.cost) if node.op.kind is Kind.MAP else int(is_a_stage)
        scalar += cost * steps
        vector += cost * -(-steps // costs.vector_axis) + costs.stage_work * is_a_stage
    return bool(body.outputs) and scalar <= min(2 * vector, costs.most_scalar_work)


def scalar_kernel(body: Graph, memory: Mapping[Node, Buffer]) -> Kernel:
    elements = _Unrolled(set(body.inputs), lambda node, offset: Load(memory[node], offset))
    stores = [
        Store(memory[node], flatten(index, node.shape), elements.read(node, index))
        for node in body.outputs
        for index in (tuple(map(Index.of, at)) for at in np.ndindex(*node.shape))
    ]
    return Kernel((), (Nest((), tuple(stores)),), tuple(body.nodes))


class _Unrolled(Elements):
    def _inline(self, node: Node, index: Indices) -> Element:
        if node.op is p.matmul:
            (left, right), (*batch, row, column) = node.inputs, index
            total: Expr = Constant(node.dtype.scalar(0))
            for inner in map(Index.of, range(left.shape[-1])):
                factors = (yield left, (*batch, row, inner)), (yield right, (*batch, inner, column))
                total = Apply(p.add, (total, Apply(p.multiply, factors, node.dtype)), node.dtype)
            return total
        if isinstance(node.op, p.Reduction):
            (x,), total = node.inputs, Constant(node.dtype.scalar(node.op.initial(node.dtype)))
            along = (
                map(Index.of, range(n)) if n != m else [i] for i, n, m in zip(index, x.shape, node.shape, strict=True)
            )
            for at in itertools.product(*along):
                total = Apply(node.op.combine, (total, (yield x, at)), node.dtype)
            return total
        return (yield from super()._inline(node, index))
