"""Constant folding: replaces a node whose elements are all one known number by a literal. `algebra.py` applies it.

    before:  y = broadcast(2.0) * 3.0      s = sum(x[0])
    after:   y = 6.0                       s = 0.0

Afterwards no operation has an empty result or an empty operand, so no generated loop is empty.
"""

import numpy as np

from .. import primitives as p
from ..ir import Kind, Node

_MATH_FUNCTION = 20  # the least that one costs


def fold(node: Node) -> Node | None:
    op, inputs = node.op, node.inputs
    if op is p.literal or op.kind in (Kind.EFFECT, Kind.REGION):
        return None
    if node.size == 0:
        return p.full_like(node, 0)
    if any(operand.size == 0 for operand in inputs):
        return _without_empty_operands(node)
    if op.kind is Kind.VIEW or op is p.gather:
        return p.full_like(node, p.constant(inputs[0])) if inputs[0].op is p.literal else None
    if op.kind is Kind.MAP and all(operand.op is p.literal for operand in inputs) and _is_exact(node):
        with np.errstate(all="ignore"):
            return p.full_like(node, op.numpy(*(np.array(p.constant(x)) for x in inputs), **node.params))
    return None


def _is_exact(node: Node) -> bool:
    """Whether NumPy and a kernel give the same bits. If not, `exp(c) - exp(x)` at x = c would not be 0."""
    return node.op.cost < _MATH_FUNCTION


def _without_empty_operands(node: Node) -> Node:
    if isinstance(node.op, p.Reduction):
        return p.full_like(node, node.op.initial(node.dtype))
    if node.op is p.matmul:
        return p.full_like(node, 0)
    if node.op is p.concat:
        parts, starts = zip(
            *(pair for pair in zip(node.inputs, node.params["starts"], strict=True) if pair[0].size), strict=True
        )
        return p.concat(*parts, axis=node.params["axis"], starts=starts)
    return node.inputs[0]  # an update of no elements
