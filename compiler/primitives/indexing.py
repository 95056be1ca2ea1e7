"""Primitives that take their indices from data.

`gather` and `scatter` have one index operand for each leading axis, all of one shape. They trust those to be in range,
so indices reach them through `check_index`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import (
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    Array,
    Kind,
    Lengths,
    Node,
    Primitive,
    Type,
    full,
    full_like,
    literal,
    require,
    require_real,
    typical,
)
from ..ir.dtypes import HALVES
from ..loops.elements import Element, Indices
from ..loops.ir import as_index
from .elementwise import add, bitwise_or, convert, divide, equal, multiply, not_equal, where
from .shapes import broadcast_to, lifted, linear_jvp, reshape_to
from .sources import iota, or_zeros

_MANY_PARTS, _LARGE_WHOLE = 8, 256


def index_error(index: int, axis: int, length: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def _check_type(indices: Node, axis: int, length: int, wraps: bool = True) -> Type:
    require(indices.dtype == INT64 and length != 0, "needs int64 indices into an axis that is not empty")
    return indices.type


def _numpy_check(indices: Array, axis: int, length: int, wraps: bool = True) -> Any:
    if indices.size:
        for extreme in (int(indices.max()), int(indices.min())):
            if not -length * wraps <= extreme < length:
                raise index_error(extreme, axis, length)
    return np.where(indices < 0, indices + length, indices)


# Counts negative indices from the end if it `wraps`, and fails if any is out of range.
check_index = Primitive("check_index", Kind.EFFECT, infer=_check_type, numpy=_numpy_check)


def _fail_type(offender: Node, axis: int, length: int) -> Type:
    require(offender.size == 1 and offender.dtype == UINT64, "needs one uint64")
    return offender.type


# What is left of `check_index` after `expand/checks.py`: the program stops here unless the operand is 0.
fail_if_nonzero = Primitive(
    "fail_if_nonzero",
    Kind.EFFECT,
    infer=_fail_type,
    numpy=lambda offender, axis, length: _numpy_check(offender.astype(INT64), axis, length, False).astype(UINT64),
)


def _picked_shape(x: Node, indices: Sequence[Node]) -> Lengths:
    require(1 <= len(indices) <= x.ndim, "needs an index for one or more leading axes")
    require(all(index.type == (indices[0].shape, INT64) for index in indices), "indices must be int64 of one shape")
    return indices[0].shape + x.shape[len(indices) :]


def _gather_transpose(node: Node, g: Node, position: int) -> Node:
    x, *indices = node.inputs
    return scatter(full_like(x, 0), g, *indices, accumulate=True)


def _gather_element(node: Node, index: Indices) -> Element:
    x, *indices = node.inputs
    rank, picked = indices[0].ndim, []
    for operand, length in zip(indices, x.shape, strict=False):
        picked.append(as_index((yield operand, index[:rank]), 0, length - 1))
    return (yield x, (*picked, *index[rank:]))


def _with_lanes(indices: Sequence[Node]) -> list[Node]:
    """Batched indices, after one more that picks each lane's own part."""
    size, *shape = indices[0].shape
    return [broadcast_to(reshape_to(iota(shape=(size,)), (size,) + (1,) * len(shape)), indices[0].shape), *indices]


def _gather_batch(node: Node, x: Node, *indices: Node) -> Node:
    batched = lifted(node, (x, *indices))[1:]
    return gather(x, *(batched if x.ndim == node.inputs[0].ndim else _with_lanes(batched)))


gather: Primitive = Primitive(
    "gather",
    Kind.SELECT,
    infer=lambda x, *indices: Type(_picked_shape(x, indices), x.dtype),
    numpy=lambda x, *indices: x[indices],
    jvp=linear_jvp,
    transpose=_gather_transpose,
    element=_gather_element,
    batch=_gather_batch,
    cost=4,
)


def _scatter_type(x: Node, updates: Node, *indices: Node, accumulate: bool | str) -> Type:
    if accumulate == "max":
        require_real("max", x)
    require(updates.type == (_picked_shape(x, indices), x.dtype), "the updates do not match the indices")
    return x.type


def _numpy_scatter(x: Array, updates: Array, *indices: Array, accumulate: bool | str) -> Array:
    updated = np.array(x, FLOAT32 if x.dtype in HALVES else x.dtype)
    if accumulate:
        (np.maximum if accumulate == "max" else np.add).at(updated, indices, updates)
    else:
        updated[indices] = updates
    return updated.astype(x.dtype, copy=False)


def _scatter_transpose(node: Node, g: Node, position: int) -> Node:
    x, updates, *indices = node.inputs
    if node.params["accumulate"]:
        return g if position == 0 else gather(g, *indices)
    if position == 0:
        return scatter(g, full_like(updates, 0), *indices, accumulate=False)
    # Of several writes to one place only the last is seen, so only it gets a gradient.
    shape = indices[0].shape
    turns = reshape_to(iota(shape=(math.prod(shape),)), shape)
    last = gather(scatter(full(x.shape[: len(indices)], 0, INT64), turns, *indices, accumulate=False), *indices)
    seen = reshape_to(equal(turns, last), shape + (1,) * (updates.ndim - len(shape)))
    return where(broadcast_to(seen, updates.shape), gather(g, *indices), 0)


def _scatter_jvp(node: Node, dx: Node | None, dupdates: Node | None, *_: None) -> Node:
    x, updates, *indices = node.inputs
    tangents = or_zeros(dx, x), or_zeros(dupdates, updates)
    if node.params["accumulate"] != "max":
        return scatter(*tangents, *indices, **node.params)
    # As for a reduction: the mean of the tangents of those that tie for the maximum.
    pairs = (x, node), (updates, gather(node, *indices))
    chosen = [bitwise_or(equal(value, peak), not_equal(value, value)) for value, peak in pairs]
    wide = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    ties = scatter(*(convert(mask, wide) for mask in chosen), *indices, accumulate=True)
    total = scatter(*map(where, chosen, tangents, (0, 0)), *indices, accumulate=True)
    return convert(divide(convert(total, wide), ties), x.dtype)


def _scatter_batch(node: Node, *operands: Node) -> Node:
    x, updates, *indices = lifted(node, operands)
    return scatter(x, updates, *_with_lanes(indices), **node.params)


# A copy of `x` with each update added, or written, at its index, in order. With `accumulate="max"` the larger stays.
scatter: Primitive = Primitive(
    "scatter",
    Kind.SCATTER,
    infer=_scatter_type,
    numpy=_numpy_scatter,
    jvp=_scatter_jvp,
    transpose=_scatter_transpose,
    batch=_scatter_batch,
)


def picked_along(x: Node, picks: Node, axis: int) -> Node:
    """NumPy's `take_along_axis`. The picks must be in range."""
    coordinates = [
        picks if at == axis else reshape_to(iota(shape=(length,)), (length,) + (1,) * (x.ndim - at - 1))
        for at, length in enumerate(x.shape)
    ]
    shape = tuple(picks.shape[at] if at == axis or length == 1 else length for at, length in enumerate(x.shape))
    return gather(x, *(broadcast_to(coordinate, shape) for coordinate in coordinates))


def is_small_part(part: Node, whole: Node) -> bool:
    """Whether it pays to reach it by index, and not by a pass over the whole."""
    return 0 < _MANY_PARTS * typical(part.size) <= typical(whole.size) >= _LARGE_WHOLE


def as_scatter(update: Node, accumulate: bool) -> Node:
    """From an `update_slice`."""
    (x, part, *starts), steps = update.inputs, update.params["steps"]
    rank = 1 + max((n for n, step in enumerate(steps) if step != 1 or part.shape[n] != x.shape[n]), default=0)
    indices = []
    for axis, length in enumerate(part.shape[:rank]):
        along = add(multiply(iota(shape=(length,)), steps[axis]), broadcast_to(starts[axis], (length,)))
        indices.append(broadcast_to(reshape_to(along, (length,) + (1,) * (rank - axis - 1)), part.shape[:rank]))
    return scatter(x, part, *indices, accumulate=accumulate)


def sparse_terms(node: Node) -> list[tuple[Node, ...]]:
    """If it is zeros with a few rows added: the updates and the indices of each scatter, in order."""
    terms: list[tuple[Node, ...]] = []
    while node.op is scatter and node.params["accumulate"] is True and node.inputs:
        terms.insert(0, node.inputs[1:])
        node = node.inputs[0]
    is_zero = node.op is literal and not any(node.params["bits"])
    return terms if is_zero and _MANY_PARTS * sum(typical(x[0].size) for x in terms) <= typical(node.size) else []
