"""Norms of matrices."""

import math
from typing import Any

from .._array.axes import Axes, checked_axes
from .._array.dtypes import DTypeLike
from .._array.elementwise import astype
from .._array.manipulation import expand_dims, moveaxis
from .._array.operands import TensorLike, as_node
from .._array.reductions import Request
from .._array.statistics import vector_norm
from .._tracing import Tensor, record
from .factorizations import svdvals

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _of_matrices(request: Request, axes: tuple[int, ...], order: float | str) -> Tensor:
    if len(axes) != 2 or order not in _ORDERS:
        raise ValueError(f"{request.name}: needs two axes and an ord among {_ORDERS}, not axes {axes} and {order!r}")
    x = moveaxis(record(request.x), axes, (-2, -1))
    if order == "fro":
        found = vector_norm(x, axis=(-2, -1))
    elif isinstance(order, str):
        found = svdvals(x).sum(-1)
    else:
        sizes = svdvals(x) if abs(order) == 2 else vector_norm(x, axis=-2 if abs(order) == 1 else -1, ord=1)
        found = vector_norm(sizes, axis=-1, ord=math.copysign(math.inf, order))
    return expand_dims(found, request.axes) if request.keepdims else found


def matrix_norm(
    x: TensorLike, /, ord: float | str = "fro", dim: Axes = (-2, -1), keepdims: bool = False, **spellings: Any
) -> Tensor:
    """The Frobenius norm; the sum of the singular values ("nuc"); or the greatest singular value (2), column sum (1) or
    row sum (inf). A negative `ord` takes the least."""
    request = Request("matrix_norm", x, dim, keepdims, spellings)
    return _of_matrices(request, checked_axes("matrix_norm", dim, request.x.shape), ord)


def norm(
    x: TensorLike,
    /,
    ord: float | str | None = None,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    dtype: DTypeLike = None,
    **spellings: Any,
) -> Tensor:
    """`vector_norm` over one axis, and `matrix_norm` over two. With no `ord`, the 2-norm of the elements, over any."""
    given = record(as_node(x)) if dtype is None else astype(x, dtype)
    asked = spellings.get("dim", axis)
    request = Request("norm", given, axis, keepdims, spellings)
    if ord is None or (len(request.axes) == 1 and not isinstance(ord, str)):
        return vector_norm(given, axis=request.axes, keepdims=request.keepdims, ord=2 if ord is None else ord)
    return _of_matrices(request, request.axes if asked is None else checked_axes("norm", asked, given.shape), ord)
