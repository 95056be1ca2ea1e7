"""Algebraic simplification: peephole rules that are safe in floating point, constant folding, and merging of views.

    before:  y = (x * 1) ** 2 / 4      z = x.T.T
    after:   y = x * x * 0.25          z = x

No rule loses a NaN, an infinity or the sign of a zero: `x * 0`, `x - x` and `x + 0.0` all stay. Only a power with a
literal exponent may change by a rounding.
"""

import math
from collections.abc import Callable

import numpy as np

from .. import primitives as p
from ..backend import Job
from ..ir import FLOAT32, HALVES, Graph, Kind, Lengths, Node, Primitive, rewrite
from .folding import fold


def simplify(graph: Graph, job: Job) -> Graph:
    return rewrite(graph, _simplified)


def _simplified(node: Node) -> Node:
    while simpler := fold(node) or _RULES.get(node.op, _nothing)(node) or _before_broadcasting(node):
        node = simpler
    return node


def _nothing(node: Node) -> None:
    return None


def _is(node: Node, number: float) -> bool:
    """Whether `node` is this literal. In floating point, 0.0 and -0.0 are different ones."""
    held = p.constant(node)
    return held is not None and held == number and (node.dtype.kind != "f" or np.signbit(held) == np.signbit(number))


def _add(node: Node) -> Node | None:
    for x, y in (node.inputs, node.inputs[::-1]):
        if _is(y, -0.0):
            return x
        if y.op is p.negative:
            return p.subtract(x, y.inputs[0])
    return None


def _subtract(node: Node) -> Node | None:
    x, y = node.inputs
    return x if _is(y, 0.0) else None


def _multiply(node: Node) -> Node | None:
    x, y = node.inputs
    return x if _is(y, 1) else y if _is(x, 1) else None


def _divide(node: Node) -> Node | None:
    x, y = node.inputs
    divisor = p.constant(y)
    is_power_of_two = divisor is not None and abs(math.frexp(divisor)[0]) == 0.5 and 2.0**-100 < abs(divisor) < 2.0**100
    return p.multiply(x, 1 / divisor) if is_power_of_two else None


def _negative(node: Node) -> Node | None:
    (x,) = node.inputs
    return x.inputs[0] if x.op is p.negative else None


def _power(node: Node) -> Node | None:
    x, exponent = node.inputs[0], p.constant(node.inputs[1])
    if exponent in (0, 1):
        return x if exponent else p.full_like(x, 1)
    if exponent in (2, 3, 4):
        square = p.multiply(x, x)
        return square if exponent == 2 else p.multiply(square, x if exponent == 3 else square)
    if node.dtype.kind == "f" and exponent == -1:
        return p.divide(1, x)
    if exponent in (0.5, -0.5):
        root = p.where(p.equal(x, -math.inf), math.inf, p.absolute(p.sqrt(x)))  # as pow does at -inf and -0
        return root if exponent > 0 else p.divide(1, root)
    return None


def _where(node: Node) -> Node | None:
    condition, x, y = node.inputs
    if condition.op is p.literal:
        return x if p.constant(condition) else y
    return x if x is y else None


def _logic(node: Node) -> Node | None:
    """`and` or `or` of a bool with a literal is one of the two."""
    for x, y in (node.inputs, node.inputs[::-1]) if node.dtype.kind == "b" else ():
        if y.op is p.literal:
            return x if p.constant(y) == (node.op is p.bitwise_and) else y
    return None


def _cast(node: Node) -> Node | None:
    (x,) = node.inputs
    if x.op is p.cast and x.inputs[0].dtype == node.dtype in HALVES and x.dtype == FLOAT32:  # there and back
        return x.inputs[0]
    return x if x.dtype == node.dtype else None


def _reshape_or_broadcast(node: Node) -> Node | None:
    (x,) = node.inputs
    if x.shape == node.shape:
        return x
    if x.op is node.op:
        return node.op(x.inputs[0], shape=node.shape)
    return p.reshape(x, shape=node.shape) if node.op is p.broadcast and x.size == node.size else None


def _permute(node: Node) -> Node | None:
    (x,), axes = node.inputs, node.params["axes"]
    if x.op is p.permute:
        return p.permute(x.inputs[0], axes=tuple(x.params["axes"][axis] for axis in axes))
    moved = [axis for axis in axes if x.shape[axis] != 1]
    return p.reshape(x, shape=node.shape) if moved == sorted(moved) else None


def _covers(whole: Node, part: Node, steps: tuple[int, ...]) -> bool:
    return whole.shape == part.shape and all(step == 1 for step in steps)


def _slice(node: Node) -> Node | None:
    """All of its operand, or one whole part of a concat."""
    (x, *starts), steps = node.inputs, node.params["steps"]
    if x.op is p.concat:
        for part, start in zip(x.inputs, x.params["starts"], strict=True):
            if _covers(part, node, steps) and type(start) is int and p.constant(starts[x.params["axis"]]) == start:
                return part
    return x if _covers(x, node, steps) else None


def _reduction(node: Node) -> Node | None:
    (x,) = node.inputs
    if x.size != node.size:
        return None
    return p.add(x, 0) if node.op is p.reduce_sum else x


def _before_broadcasting(node: Node) -> Node | None:
    """Work on operands that are all broadcast from one shape is done in that shape."""
    if node.op.kind is not Kind.MAP:
        return None
    varying = [x for x in node.inputs if x.op is not p.literal]
    shapes: set[Lengths | None] = {x.inputs[0].shape if x.op is p.broadcast else None for x in varying} or {()}
    shape = shapes.pop()
    if shape is None or shapes or shape == node.shape:
        return None
    small = (p.full(shape, p.constant(x), x.dtype) if x.op is p.literal else x.inputs[0] for x in node.inputs)
    return p.broadcast(_simplified(node.op(*small, **node.params)), shape=node.shape)


_RULES: dict[Primitive, Callable[[Node], Node | None]] = {
    p.add: _add,
    p.subtract: _subtract,
    p.multiply: _multiply,
    p.divide: _divide,
    p.negative: _negative,
    p.power: _power,
    p.where: _where,
    p.bitwise_and: _logic,
    p.bitwise_or: _logic,
    p.cast: _cast,
    p.reshape: _reshape_or_broadcast,
    p.broadcast: _reshape_or_broadcast,
    p.permute: _permute,
    p.slice_: _slice,
    p.update_slice: lambda node: node.inputs[1] if _covers(node, node.inputs[1], node.params["steps"]) else None,
    p.concat: lambda node: node.inputs[0] if len(node.inputs) == 1 else None,
    p.reduce_sum: _reduction,
    p.reduce_max: _reduction,
    p.reduce_min: _reduction,
}
