"""Primitives that go along one axis in order."""

from typing import Any

import numpy as np

from ..ir import (
    INT64,
    UINT64,
    Array,
    Kind,
    Node,
    Primitive,
    Type,
    require,
    require_real,
)
from ..ir.dtypes import widest
from ..llvm.bits import in_unsigned_order
from ..llvm.casts import cast
from .elementwise import define
from .indexing import picked_along
from .shapes import linear_jvp
from .slices import offset, slice_


def flipped(x: Node, axis: int) -> Node:
    starts = [offset(length - 1 if other == axis and length else 0) for other, length in enumerate(x.shape)]
    return slice_(x, *starts, shape=x.shape, steps=tuple(-1 if other == axis else 1 for other in range(x.ndim)))


def _cumsum_type(x: Node, axis: int) -> Type:
    require(0 <= axis < x.ndim and x.dtype.kind in "iufc", "needs an axis of numbers")
    return x.type


def _cumsum_transpose(node: Node, g: Node, position: int) -> Node:
    axis = node.params["axis"]
    return flipped(cumsum(flipped(g, axis), axis=axis), axis)


def _along_next_axis(node: Node, x: Node) -> Node:
    return node.op(x, **{**node.params, "axis": node.params["axis"] + 1})


cumsum: Primitive = Primitive(
    "cumsum",
    Kind.ORDERED,
    infer=_cumsum_type,
    numpy=lambda x, axis: np.cumsum(x, axis, widest(x.dtype)).astype(x.dtype),
    jvp=linear_jvp,
    transpose=_cumsum_transpose,
    batch=_along_next_axis,
)


def _numpy_argsort(x: Array, axis: int, descending: bool) -> Any:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def _order_type(x: Node, axis: int, descending: bool) -> Type:
    require_real("sort", x)
    return Type(x.shape, INT64)


# Equal elements keep their order, and NaN counts as the greatest.
argsort = Primitive(
    "argsort",
    Kind.ORDERED,
    infer=_order_type,
    numpy=_numpy_argsort,
    batch=_along_next_axis,
)

# The elements in that order, which a CPU finds faster by themselves.
sort = Primitive(
    "sort",
    Kind.ORDERED,
    infer=lambda x, axis, descending: x.type,
    numpy=lambda x, axis, descending: np.take_along_axis(x, _numpy_argsort(x, axis, descending), axis),
    jvp=lambda node, dx: picked_along(dx, argsort(*node.inputs, **node.params), node.params["axis"]),
    batch=_along_next_axis,
)

# The first `count` of an argsort. Only the passes in `expand/` make this and the rest.
partial_argsort = Primitive(
    "partial_argsort",
    Kind.ORDERED,
    infer=lambda x, axis, descending, count: Type((*x.shape[:axis], count, *x.shape[axis + 1 :]), INT64),
    numpy=lambda x, axis, descending, count: _numpy_argsort(x, axis, descending).take(range(count), axis),
)

# For numbers with no NaN and no -0. Each `run` of them is sorted already: that is 1, or a multiple of `MERGE_BLOCK`.
merge_sort = Primitive(
    "merge_sort", Kind.ORDERED, infer=lambda x, axis, run: x.type, numpy=lambda x, axis, run: np.sort(x, axis)
)
MERGE_BLOCK = 64


def _numpy_sort_key(x: Array, descending: bool) -> Any:
    unsigned = np.dtype(f"u{x.itemsize}").type
    top, key = unsigned(1 << 8 * x.itemsize - 1), (x + 0 if x.dtype.kind == "f" else x).view(unsigned)
    if x.dtype.kind == "f":
        key = np.where(np.isnan(x), ~unsigned(0), np.where(key & top, ~key, key | top))
    elif x.dtype.kind == "i":
        key = key ^ top
    return (~key if descending else key).astype(np.uint64)


# A number of as many bits as the operand has, which rises in the order that a sort puts the operand.
sort_key = define(
    "sort_key",
    "biuf",
    _numpy_sort_key,
    lambda x, descending: cast(in_unsigned_order(x, descending), UINT64),
    result=UINT64,
    cost=6,
)
