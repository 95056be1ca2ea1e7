"""The batched matrix product."""

from functools import reduce

from ..ir import FLOAT32, HALVES, Array, Kind, Node, Primitive, Type, require
from .elementwise import add, conjugate
from .shapes import lifted, permute, reshape


def _type(a: Node, b: Node) -> Type:
    require(a.dtype == b.dtype and a.dtype.kind in "iufc", "the operands must be numbers of one dtype")
    require(a.ndim == b.ndim >= 2 and a.shape[:-2] == b.shape[:-2], "the batch axes differ")
    require(a.shape[-1] == b.shape[-2], "the inner lengths differ")
    return Type((*a.shape[:-1], b.shape[-1]), a.dtype)


def _numpy(a: Array, b: Array) -> Array:
    wide = FLOAT32 if a.dtype in HALVES else a.dtype
    product: Array = a.astype(wide, copy=False) @ b.astype(wide, copy=False)
    return product.astype(a.dtype, copy=False)


def swapped(x: Node) -> Node:
    return permute(x, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _jvp(node: Node, da: Node | None, db: Node | None) -> Node:
    a, b = node.inputs
    return reduce(add, filter(None, [da and matmul(da, b), db and matmul(a, db)]))


def _transpose(node: Node, g: Node, position: int) -> Node:
    a, b = node.inputs
    return matmul(g, swapped(conjugate(b))) if position == 0 else matmul(swapped(conjugate(a)), g)


def _batch(node: Node, a: Node, b: Node) -> Node:
    """Where one matrix serves every lane, the lanes become more rows of one product."""
    if b.ndim == 2:
        size, rows, inner = a.shape
        return reshape(matmul(reshape(a, shape=(size * rows, inner)), b), shape=(size, *node.shape))
    if a.ndim == 2:
        size, inner, columns = b.shape
        product = matmul(reshape(swapped(b), shape=(size * columns, inner)), swapped(a))
        return swapped(reshape(product, shape=(size, columns, a.shape[0])))
    return matmul(*lifted(node, (a, b)))


matmul: Primitive = Primitive("matmul", Kind.MATMUL, _type, _numpy, _jvp, _transpose, batch=_batch)
