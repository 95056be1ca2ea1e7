"""Primitives that rearrange, repeat or reduce whole axes. Repeating and summing are each other's transpose."""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..ir import (
    Kind,
    Lengths,
    Node,
    Primitive,
    Reduction,
    Type,
    literal,
    require,
    require_real,
)
from ..ir.dtypes import FLOAT32, FLOAT64, Array, extremes, widest
from ..loops.elements import Element, Indices
from ..loops.index import ZERO, Index, flatten, unflatten
from .elementwise import add, bitwise_or, cast, convert, divide, equal, maximum, minimum, not_equal, where


def linear_jvp(node: Node, tangent: Node, *_: None) -> Node:
    """The derivative of a primitive that is linear in its first operand is that primitive."""
    return node.op(tangent, *node.inputs[1:], **node.params)


def batch_size(node: Node, operands: Sequence[Node]) -> int:
    return next(new.shape[0] for new, old in zip(operands, node.inputs, strict=True) if new.ndim > old.ndim)


def lift(new: Node, old: Node, size: int) -> Node:
    """`new` with the batch axis, whether or not it has that already."""
    return broadcast_to(new, (size, *old.shape))


def lifted(node: Node, operands: Sequence[Node]) -> list[Node]:
    size = batch_size(node, operands)
    return [lift(new, old, size) for new, old in zip(operands, node.inputs, strict=True)]


def _shifted(node: Node) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in node.params["axes"])


def _reshape_type(x: Node, shape: Lengths) -> Type:
    require(math.prod(shape) == x.size, "the size changes")
    return Type(shape, x.dtype)


def _reshape_element(node: Node, index: Indices) -> Element:
    """Each run of axes is reshaped on its own, so an axis that the reshape leaves alone keeps its index as it is."""
    (x,), found, start = node.inputs, list[Index](), 0
    ends = {size: end for end, size in enumerate(itertools.accumulate(x.shape, operator.mul, initial=1))}
    for stop, size in enumerate(itertools.accumulate(node.shape, operator.mul, initial=1)):
        if ends.get(size, 0) > len(found):
            lengths = x.shape[len(found) : ends[size]]
            found += _spread_over(flatten(index[start:stop], node.shape[start:stop]), lengths)
            start = stop
    return (yield x, tuple(found))


def _spread_over(offset: Index, lengths: Lengths) -> list[Index]:
    parts = iter(unflatten(offset, tuple(length for length in lengths if length != 1)))
    return [next(parts) if length != 1 else ZERO for length in lengths]


reshape: Primitive = Primitive(
    "reshape",
    Kind.VIEW,
    infer=_reshape_type,
    numpy=lambda x, shape: np.reshape(x, shape),
    jvp=linear_jvp,
    transpose=lambda node, g, position: reshape(g, shape=node.inputs[0].shape),
    element=_reshape_element,
    batch=lambda node, x: reshape(x, shape=(x.shape[0], *node.shape)),
)


def reshape_to(x: Node, shape: Lengths) -> Node:
    return x if x.shape == shape else reshape(x, shape=shape)


def _permute_type(x: Node, axes: tuple[int, ...]) -> Type:
    require(sorted(axes) == list(range(x.ndim)), "not a permutation of the axes")
    return Type(tuple(x.shape[axis] for axis in axes), x.dtype)


def inverse_order(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def _permute_element(node: Node, index: Indices) -> Element:
    return (yield node.inputs[0], tuple(index[axis] for axis in inverse_order(node.params["axes"])))


permute: Primitive = Primitive(
    "permute",
    Kind.VIEW,
    infer=_permute_type,
    numpy=lambda x, axes: np.transpose(x, axes),
    jvp=linear_jvp,
    transpose=lambda node, g, position: permute(g, axes=inverse_order(node.params["axes"])),
    element=_permute_element,
    batch=lambda node, x: permute(x, axes=(0, *_shifted(node))),
)


def _broadcast_type(x: Node, shape: Lengths) -> Type:
    added = len(shape) - x.ndim
    require(added >= 0 and all(n in (1, m) for n, m in zip(x.shape, shape[added:], strict=True)), "does not broadcast")
    return Type(shape, x.dtype)


def _broadcast_transpose(node: Node, g: Node, position: int) -> Node:
    (x,) = node.inputs
    padded = (1,) * (node.ndim - x.ndim) + x.shape
    axes = tuple(axis for axis, length in enumerate(node.shape) if length != padded[axis])
    return reshape_to(reduce_sum(g, axes=axes) if axes else g, x.shape)


def _broadcast_element(node: Node, index: Indices) -> Element:
    (x,) = node.inputs
    return (yield x, tuple(ZERO if n == 1 else i for n, i in zip(x.shape, index[node.ndim - x.ndim :], strict=True)))


def _broadcast_batch(node: Node, x: Node) -> Node:
    size, *shape = x.shape
    return broadcast_to(reshape_to(x, (size, *(1,) * (node.ndim - len(shape)), *shape)), (size, *node.shape))


broadcast = Primitive(
    "broadcast",
    Kind.VIEW,
    infer=_broadcast_type,
    numpy=lambda x, shape: np.broadcast_to(x, shape),
    jvp=linear_jvp,
    transpose=_broadcast_transpose,
    element=_broadcast_element,
    batch=_broadcast_batch,
)


def broadcast_to(x: Node, shape: Lengths) -> Node:
    if x.shape == shape:
        return x
    return literal(bits=x.params["bits"], type=Type(shape, x.dtype)) if x.op is literal else broadcast(x, shape=shape)


def _reduced_type(x: Node, axes: tuple[int, ...]) -> Type:
    require(list(axes) == sorted(set(axes) & set(range(x.ndim))), "axes must be in range, in order and distinct")
    return Type(tuple(1 if axis in axes else length for axis, length in enumerate(x.shape)), x.dtype)


def _numpy_sum(x: Array, axes: tuple[int, ...]) -> Any:
    # Along any axis but the last, NumPy adds one by one, and a float32 total stops growing at 2**24.
    return np.sum(x, axes, widest(x.dtype), keepdims=True).astype(x.dtype)


reduce_sum: Reduction = Reduction(
    "sum",
    Kind.REDUCE,
    infer=_reduced_type,
    numpy=_numpy_sum,
    jvp=linear_jvp,
    transpose=lambda node, g, position: broadcast_to(g, node.inputs[0].shape),
    combine=add,
    initial=lambda dtype: 0,
)


def _extreme_type(name: str, x: Node, axes: tuple[int, ...]) -> Type:
    require_real(name, x)
    return _reduced_type(x, axes)


def _extreme_jvp(node: Node, dx: Node) -> Node:
    """The mean of the tangents at the elements that tie for the extreme."""
    (x,), axes = node.inputs, node.params["axes"]
    chosen = bitwise_or(equal(x, broadcast_to(node, x.shape)), not_equal(x, x))
    ties = reduce_sum(cast(chosen, dtype=FLOAT64 if x.dtype == FLOAT64 else FLOAT32), axes=axes)
    total = reduce_sum(where(chosen, dx, 0), axes=axes)
    return convert(divide(convert(total, ties.dtype), ties), x.dtype)


reduce_max = Reduction(
    "max",
    Kind.REDUCE,
    infer=partial(_extreme_type, "max"),
    numpy=lambda x, axes: np.max(x, axes, keepdims=True, initial=extremes(x.dtype)[0]),
    jvp=_extreme_jvp,
    combine=maximum,
    initial=lambda dtype: extremes(dtype)[0],
)

reduce_min = Reduction(
    "min",
    Kind.REDUCE,
    infer=partial(_extreme_type, "min"),
    numpy=lambda x, axes: np.min(x, axes, keepdims=True, initial=extremes(x.dtype)[1]),
    jvp=_extreme_jvp,
    combine=minimum,
    initial=lambda dtype: extremes(dtype)[1],
)


def behind_reshapes(node: Node) -> Node:
    """The node whose buffer `node` can share."""
    while node.op is reshape:
        node = node.inputs[0]
    return node
