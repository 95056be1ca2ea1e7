"""Follows a marked batch axis through the operations on a tensor, for `is_batched`.

A mark says where the axis lies in row-major order, so it outlasts a reshape that merges it with its neighbours, as a
matmul of a stack of matrices does.
"""

import math
from typing import NamedTuple

from ..compiler.ir import Kind, Node


class BatchMark(NamedTuple):
    before: int  # the product of the lengths of the axes before it
    length: int


def inherited_mark(node: Node) -> BatchMark | None:
    """Of the operands' marked axes that are still there in `node`, the outermost."""
    operands = node.inputs[:1] if node.op.kind is Kind.ALIAS else node.inputs
    marks = (_moved(node, position, x.batch_mark) for position, x in enumerate(operands) if x.batch_mark)
    return min(filter(None, marks), default=None)


def _moved(node: Node, position: int, mark: BatchMark) -> BatchMark | None:
    old = node.inputs[position].shape
    if node.op.name == "result":  # what a region does with the axis is not known
        return mark if node.shape[:1] == (mark.length,) else None
    if node.op.name == "reshape" or node.op.kind in (Kind.MAP, Kind.ALIAS, Kind.REGION):
        return mark
    before = 1
    for axis, length in enumerate(old):
        if before and mark.length and mark.before % before == 0 == length % (mark.before // before * mark.length):
            new = _new_axis(node, position, axis)
            if new is None or node.shape[new : new + 1] != (length,):
                return None
            return BatchMark(math.prod(node.shape[:new]) * (mark.before // before), mark.length)
        before *= length
    return mark if not mark.length and node.shape[:1] == old[:1] else None


def _new_axis(node: Node, position: int, axis: int) -> int | None:
    rank = node.inputs[position].ndim
    match node.op.name:
        case "permute":
            return int(node.params["axes"].index(axis))
        case "broadcast":
            return axis + node.ndim - rank
        case "matmul":
            return None if axis == rank - 1 - position else axis + node.ndim - rank
        case "gather" if position == 0 and axis >= len(node.inputs) - 1:
            return axis + node.ndim - rank
    return None if axis in node.params.get("axes", ()) and node.op.kind is Kind.REDUCE else axis
