"""The matrix product."""

import math

from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import BOOL, INT64
from .mixed_precision import autocasted
from .operands import TensorLike, common_shape, promoted


def matmul(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The matrix product, `x1 @ x2`.

    As in NumPy: a vector is a row on the left and a column on the right, and leading axes broadcast.
    """
    a, b = autocasted(promoted([x1, x2]))
    shapes, dtype = [a.shape, b.shape], a.dtype
    if not (a.ndim and b.ndim):
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} include a scalar; use * to scale")
    *left_batch, rows, inner = a.shape if a.ndim > 1 else (1, *a.shape)
    *right_batch, other_inner, columns = b.shape if b.ndim > 1 else (*b.shape, 1)
    if inner != other_inner:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} do not align, because {inner} meets {other_inner}")
    batch = common_shape("matmul", [tuple(left_batch), tuple(right_batch)], shapes)
    shape = batch + (rows,) * (a.ndim > 1) + (columns,) * (b.ndim > 1)

    if dtype == BOOL:
        a, b = p.convert(a, INT64), p.convert(b, INT64)
    if math.prod(right_batch) == 1:  # one tall product, whose gradient needs no sum over the batch
        a, b = p.reshape_to(a, (math.prod(batch) * rows, inner)), p.reshape_to(b, (inner, columns))
    else:
        a, b = p.broadcast_to(a, (*batch, rows, inner)), p.broadcast_to(b, (*batch, inner, columns))
    return record(p.convert(p.reshape_to(p.matmul(a, b), shape), dtype))
