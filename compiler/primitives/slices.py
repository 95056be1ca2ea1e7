"""Primitives that cut out, replace and join rectangular parts.

A part has a start and a step on each axis. The starts are operands, so they can change from run to run without a new
program; whoever builds the node keeps them in range.
"""

from collections.abc import Generator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..ir import (
    BOOL,
    INT64,
    Array,
    Kind,
    Lengths,
    Node,
    Primitive,
    Type,
    full,
    full_like,
    greatest,
    possibly,
    require,
    surely,
    typical,
)
from ..loops.elements import Element, Indices, Request
from ..loops.index import Expr, Index, flatten
from ..loops.ir import Apply, Within, as_index
from .elementwise import bitwise_and, where
from .shapes import lifted, linear_jvp
from .sources import or_zeros

_SHORT = 8


def offset(number: int) -> Node:
    return full((), number, INT64)


def _check_part(whole: Node, starts: Sequence[Node], shape: Lengths, steps: Lengths) -> None:
    require(len(starts) == len(shape) == len(steps) == whole.ndim, "needs a start, length and step for each axis")
    require(all(start.type == ((), INT64) for start in starts), "starts must be int64 scalars")
    for length, count, step in zip(whole.shape, shape, steps, strict=True):
        require(step and (count == 0 or possibly((count - 1) * abs(step) < length)), "the part does not fit")


def _numpy_key(starts: Sequence[Array], shape: Lengths, steps: Lengths) -> tuple[Any, ...]:
    bounds = [(int(start), int(start) + n * step, step) for start, n, step in zip(starts, shape, steps, strict=True)]
    return (*(slice(start, None if stop < 0 else stop, step) for start, stop, step in bounds), ...)


def _start_indices(
    whole: Node, starts: Sequence[Node], part: Lengths, steps: Lengths
) -> Generator[Request, Expr, Indices]:
    found = []
    for start, length, count, step in zip(starts, whole.shape, part, steps, strict=True):
        reach = (count - 1) * step
        found.append(as_index((yield start, ()), greatest(-reach, 0), length - 1 - greatest(reach, 0)))
    return tuple(found)


def _slice_type(x: Node, *starts: Node, shape: Lengths, steps: Lengths) -> Type:
    _check_part(x, starts, shape, steps)
    return Type(shape, x.dtype)


def _slice_transpose(node: Node, g: Node, position: int) -> Node:
    x, *starts = node.inputs
    return update_slice(full_like(x, 0), g, *starts, steps=node.params["steps"])


def _slice_element(node: Node, index: Indices) -> Element:
    (x, *starts), steps = node.inputs, node.params["steps"]
    origin = yield from _start_indices(x, starts, node.shape, steps)
    return (yield x, tuple(start + i * step for start, i, step in zip(origin, index, steps, strict=True)))


slice_: Primitive = Primitive(
    "slice",
    Kind.VIEW,
    infer=_slice_type,
    numpy=lambda x, *starts, shape, steps: np.asarray(x)[_numpy_key(starts, shape, steps)],
    jvp=linear_jvp,
    transpose=_slice_transpose,
    element=_slice_element,
    batch=lambda node, x, *starts: slice_(
        x, offset(0), *starts, shape=(x.shape[0], *node.shape), steps=(1, *node.params["steps"])
    ),
)


def _update_type(x: Node, part: Node, *starts: Node, steps: Lengths) -> Type:
    require(x.dtype == part.dtype, "the operands differ in dtype")
    _check_part(x, starts, part.shape, steps)
    return x.type


def _numpy_update(x: Array, part: Array, *starts: Array, steps: Lengths) -> Array:
    updated = np.array(x)
    updated[_numpy_key(starts, part.shape, steps)] = part
    return updated


def _update_jvp(node: Node, dx: Node | None, dpart: Node | None, *_: None) -> Node:
    x, part, *starts = node.inputs
    return update_slice(or_zeros(dx, x), or_zeros(dpart, part), *starts, **node.params)


def _update_transpose(node: Node, g: Node, position: int) -> Node:
    _, part, *starts = node.inputs
    if position == 0:
        return update_slice(g, full_like(part, 0), *starts, **node.params)
    return slice_(g, *starts, shape=part.shape, **node.params)


def _choose(ranges: Sequence[tuple[Index, int]], inside: Expr, outside: Expr) -> Expr:
    """`inside` where every index lies in its range. Both are evaluated, and loads guard themselves."""
    if any(surely(index.high < 0) or surely(index.low >= length) for index, length in ranges):
        return outside
    tests: list[Expr] = [Within(index, length) for index, length in ranges if not index.lies_within(length)]
    if not tests:
        return inside
    return Apply(where, (reduce(lambda a, b: Apply(bitwise_and, (a, b), BOOL), tests), inside, outside), inside.dtype)


def _ranges(index: Sequence[Index], shape: Lengths) -> list[tuple[Index, int]]:
    """For `_choose`. A short last axis joins the one before it, so that a single loop can run along both."""
    ranges = list(zip(index, shape, strict=True))
    if len(shape) > 1 and shape[-1] in range(1, _SHORT) and index[-1].lies_within(shape[-1]):
        ranges[-2:] = [(flatten(index[-2:], shape[-2:]), shape[-2] * shape[-1])]
    return ranges


def _update_element(node: Node, index: Indices) -> Element:
    (x, part, *starts), steps = node.inputs, node.params["steps"]
    origin = yield from _start_indices(x, starts, part.shape, steps)
    inner, ranges = [], []
    for i, start, step in zip(index, origin, steps, strict=True):
        distance = i - start if typical(step) > 0 else start - i
        inner.append(distance // abs(step))
        ranges.append((distance % abs(step), 1))
    ranges += _ranges(inner, part.shape)
    return _choose(ranges, (yield part, tuple(inner)), (yield x, index))


update_slice: Primitive = Primitive(
    "update_slice",
    Kind.SELECT,
    infer=_update_type,
    numpy=_numpy_update,
    jvp=_update_jvp,
    transpose=_update_transpose,
    element=_update_element,
    batch=lambda node, *operands: update_slice(
        *lifted(node, operands)[:2], offset(0), *operands[2:], steps=(1, *node.params["steps"])
    ),
    cost=4,
)


def _concat_type(*parts: Node, axis: int, starts: Lengths) -> Type:
    before, after, end = parts[0].shape[:axis], parts[0].shape[axis + 1 :], 0
    for part, start in zip(parts, starts, strict=True):
        require(start == end and part.type == ((*before, part.shape[axis], *after), parts[0].dtype), "parts differ")
        end += part.shape[axis]
    return Type((*before, end, *after), parts[0].dtype)


def _concat_transpose(node: Node, g: Node, position: int) -> Node:
    axis, start = node.params["axis"], node.params["starts"][position]
    starts = [offset(start if other == axis else 0) for other in range(node.ndim)]
    return slice_(g, *starts, shape=node.inputs[position].shape, steps=(1,) * node.ndim)


def _concat_element(node: Node, index: Indices) -> Element:
    axis, chosen = node.params["axis"], None
    for part, start in zip(node.inputs, node.params["starts"], strict=True):
        along = index[axis] - start
        value = yield part, (*index[:axis], along, *index[axis + 1 :])
        chosen = value if chosen is None else _choose([(along, part.shape[axis])], value, chosen)
    assert chosen is not None
    return chosen


# `starts` is where each part begins along `axis`.
concat: Primitive = Primitive(
    "concat",
    Kind.SELECT,
    infer=_concat_type,
    numpy=lambda *parts, axis, starts: np.concatenate(parts, axis),
    jvp=lambda node, *tangents: concat(*map(or_zeros, tangents, node.inputs), **node.params),
    transpose=_concat_transpose,
    element=_concat_element,
    batch=lambda node, *parts: concat(*lifted(node, parts), axis=node.params["axis"] + 1, starts=node.params["starts"]),
    cost=4,
)
