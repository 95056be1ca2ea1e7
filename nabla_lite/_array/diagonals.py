"""Diagonals, and products that sum over nothing. The arguments are NumPy's, and PyTorch's names for them work too."""

from typing import Any

from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import greatest
from ..compiler.linalg import matrices
from ..compiler.primitives.formulas import Formula, select
from . import reductions
from .axes import checked_axes, checked_axis, checked_integer, no_more, one_spelling
from .dtypes import DTypeLike
from .manipulation import moveaxis, stack
from .operands import TensorLike, as_node, common_shape, promoted
from .shifting import unstack


def diagonal(x: TensorLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1, **spellings: Any) -> Tensor:
    """The elements `offset` above the diagonal of two axes, along a new last axis."""
    pair = one_spelling("diagonal", axis1, 0, spellings, "dim1"), one_spelling("diagonal", axis2, 1, spellings, "dim2")
    no_more("diagonal", spellings)
    node, k = as_node(x), checked_integer("diagonal", "offset", offset)
    if node.ndim < 2:
        raise ValueError(f"diagonal: shape {node.shape} has fewer than the two axes of a matrix")
    a = Formula(as_node(moveaxis(record(node), checked_axes("diagonal", pair, node.shape), (-2, -1))))
    top, left = max(-k, 0), max(k, 0)
    if top >= a.shape[-2] or left >= a.shape[-1]:
        return record(matrices.corner(a, 0, 0).reshape(*a.shape[:-2], 0).node)
    return record(matrices.diagonal(matrices.corner(a, a.shape[-2] - top, a.shape[-1] - left, top, left)).node)


def trace(
    x: TensorLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None, **spellings: Any
) -> Tensor:
    """The sum of `diagonal`."""
    return reductions.sum(diagonal(x, offset, axis1, axis2, **spellings), -1, dtype=dtype)


def diag(x: TensorLike, /, k: int = 0, **spellings: Any) -> Tensor:
    """The `k`th diagonal of a matrix, or the square matrix that has a vector there."""
    k = checked_integer("diag", "k", one_spelling("diag", k, 0, spellings, "diagonal"))
    no_more("diag", spellings)
    node = as_node(x)
    if node.ndim not in (1, 2):
        raise ValueError(f"diag: needs a vector or a matrix, not shape {node.shape}")
    if node.ndim == 2:
        return diagonal(record(node), k)
    side = node.size + abs(k)
    row = Formula(p.framed(node, 0, [greatest(k, 0)], [side]))
    return record(select(matrices.past_diagonal((side, side)).equals(k), row, 0).node)


def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Each element of `x1` times each of `x2`. As in NumPy, both are flattened first."""
    a, b = map(record, promoted([x1, x2]))
    return a.reshape(a.size, 1) * b.reshape(1, b.size)


def kron(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The Kronecker product: `x1`, with a multiple of `x2` in place of each element."""
    a, b = map(record, promoted([x1, x2]))
    first, second = ((1,) * (max(a.ndim, b.ndim) - x.ndim) + x.shape for x in (a, b))
    product = a.reshape([n for m in first for n in (m, 1)]) * b.reshape([n for m in second for n in (1, m)])
    return product.reshape([m * n for m, n in zip(first, second, strict=True)])


def cross(x1: TensorLike, x2: TensorLike, /, axis: int = -1, **spellings: Any) -> Tensor:
    """The cross products of the vectors of length 3 along `axis`. The other axes broadcast."""
    axis = one_spelling("cross", axis, -1, spellings, "dim")
    no_more("cross", spellings)
    nodes = promoted([x1, x2])
    axes = [checked_axis("cross", axis, node.shape) for node in nodes]
    if any(node.shape[at] != 3 for node, at in zip(nodes, axes, strict=True)):
        raise ValueError(f"cross: axis {axis} of shapes {nodes[0].shape} and {nodes[1].shape} must have length 3")
    a, b = (unstack(record(node), at) for node, at in zip(nodes, axes, strict=True))
    common_shape("cross", [a[0].shape, b[0].shape], [node.shape for node in nodes])
    return stack([a[n - 2] * b[n - 1] - a[n - 1] * b[n - 2] for n in range(3)], axis)
