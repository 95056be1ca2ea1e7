"""Block skipping, as in causal FlashAttention: finds the mask that lets a tile stop short of its last columns.

    before:  for column < n
    after:   for column < the last that the mask shows to any row of this tile

Past that column, scores are -inf, so weights and their gradients are 0, and no exit would change. A tile finds it from
the mask as it runs, so a causal mask, a padding mask and a stored one are all alike. What is skipped cannot spread a
NaN or an infinity.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import primitives as p
from ..ir import (
    INT32,
    Kind,
    Node,
    ancestry,
    possibly,
    typical,
)
from ..schedule.flash_attention import Attention

COLUMNS = 32  # are skipped or not together


def blocks_in_reach(attention: Attention) -> Node | None:
    """A node of the attention's shape whose greatest element in some rows is how many blocks of columns they need."""
    values = sorted(attention.values, key=lambda node: node.serial)
    for mask, hiding in _masks(values, attention):
        columns = mask.shape[-1]
        if (
            possibly(columns > COLUMNS)
            and typical(columns) < 2**31
            and _exits_ignore(attention, _hidden_values(values, {mask: hiding}))
        ):
            block = p.add(p.floor_divide(p.cast(p.iota(shape=(columns,)), dtype=INT32), COLUMNS), 1)
            return p.where(p.equal(mask, hiding), 1, p.broadcast(block, shape=mask.shape))
    return None


def _masks(values: list[Node], attention: Attention) -> Iterator[tuple[Node, Any]]:
    """Operands from outside the attention that can make a value -inf, each with the element that does."""
    hiding: bool | float
    for node in values:
        for position, operand in enumerate(node.inputs):
            if operand.op is p.literal and node.op is p.where and p.constant(operand) == -math.inf:
                mask, hiding = node.inputs[0], position == 1
            elif node.op is p.add and node.dtype.kind == "f" and operand.op is not p.literal:
                mask, hiding = operand, -math.inf
            else:
                continue
            if mask not in attention.values and not _reads_an_exit(mask, attention):
                yield mask, mask.dtype.scalar(hiding)


def _reads_an_exit(mask: Node, attention: Attention) -> bool:
    first = min(node.serial for node in attention.exits)
    return not attention.exits.isdisjoint(ancestry([mask], lambda node: node.serial < first)[0])


def _hidden_values(values: list[Node], known: dict[Node, Any]) -> dict[Node, Any]:
    """What each value holds in the hidden columns, where that is one number."""
    for node in values:
        operands = [known.get(operand, p.constant(operand)) for operand in node.inputs]
        if (found := _hidden_value(node, operands)) is not None:
            known[node] = found
    return known


def _hidden_value(node: Node, operands: list[Any]) -> Any:
    if node.op.kind is Kind.VIEW:
        return operands[0]
    if node.op is p.where:
        condition, x, y = operands
        return (x if x == y else None) if condition is None else x if condition else y
    if node.dtype.kind != "f" or (isinstance(node.op, p.Elementwise) and not node.op.accepts_filler):
        return None  # in a row that is all hidden the true value may be NaN, which this could tell apart
    if node.op.kind is Kind.MAP and all(operand is not None for operand in operands):
        with np.errstate(all="ignore"):
            return np.asarray(node.op.numpy(*map(np.asarray, operands), **node.params), node.dtype)[()]
    absorbing = {p.add: -math.inf, p.subtract: -math.inf, p.multiply: 0, p.divide: 0}
    candidates = operands if node.op in (p.add, p.multiply) else operands[:1]
    return next((x for x in candidates if node.op in absorbing and x == absorbing[node.op]), None)


def _exits_ignore(attention: Attention, hidden: dict[Node, Any]) -> bool:
    return all(
        hidden.get(node.inputs[0]) == (node.op.initial(node.dtype) if isinstance(node.op, p.Reduction) else 0)
        for node in attention.exits
    )
