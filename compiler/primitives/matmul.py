"""The batched matrix product."""

from functools import reduce

import numpy as np

from ..graph import Kind, Node, Primitive, Type, require
from .elementwise import add
from .shapes import permute


def _type(a: Node, b: Node) -> Type:
    require(a.dtype == b.dtype and a.dtype.kind in "iuf", "the operands must be numbers of one dtype")
    require(a.ndim == b.ndim >= 2 and a.shape[:-2] == b.shape[:-2], "the batch axes differ")
    require(a.shape[-1] == b.shape[-2], "the inner lengths differ")
    return Type((*a.shape[:-1], b.shape[-1]), a.dtype)


def _swapped(x: Node) -> Node:
    return permute(x, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _jvp(node: Node, da: Node | None, db: Node | None) -> Node:
    a, b = node.inputs
    return reduce(add, filter(None, [da and matmul(da, b), db and matmul(a, db)]))


def _transpose(node: Node, g: Node, position: int) -> Node:
    a, b = node.inputs
    return matmul(g, _swapped(b)) if position == 0 else matmul(_swapped(a), g)


matmul: Primitive = Primitive("matmul", Kind.MATMUL, infer=_type, numpy=np.matmul, jvp=_jvp, transpose=_transpose)
