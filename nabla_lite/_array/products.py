"""Products of many floats, which must not be spoilt by a partial product that is out of range.

`0 * 1 * ... * 63` is 0 from left to right, but in another order it is `0 * inf`. So only neighbours are multiplied,
in float64, and a 0 wins over an overflow. Nothing divides, so the derivatives are right at zeros too, to every order.
"""

import math
from functools import reduce

from ..compiler import primitives as p
from ..compiler.costs import at_most
from ..compiler.ir import FLOAT64, INEXACT, INT64, DType, Node, is_symbolic
from ..compiler.ir.dtypes import widest
from ..compiler.primitives.special import multiply_absorbing, reduce_prod
from .shifting import sliced

_RUN = 8  # factors that one round multiplies together. No more of float32 are sure to fit in float64.


def _with_real_infinities(result: Node, has_infinity: Node) -> Node:
    """An infinity among the factors is no overflow, and with a 0 it gives NaN."""
    return p.where(p.bitwise_and(has_infinity, p.equal(result, 0)), math.nan, result)


def _widened(x: Node) -> Node:
    return p.convert(x, DType.of(widest(x.dtype)))


def _is_infinite(x: Node) -> Node:
    return p.equal(p.absolute(x), math.inf)


def product(x: Node, axes: tuple[int, ...]) -> Node:
    """The `axes` stay in the shape, with length 1."""
    if x.dtype.kind not in INEXACT:
        return reduce_prod(x, axes=axes)
    if x.size == 0:
        return p.add(p.reduce_sum(x, axes=axes), 1)
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    order = (*axes, *(axis for axis in range(x.ndim) if axis not in axes))
    rows = p.reshape_to(p.permute(_widened(x), axes=order), (x.size // math.prod(shape), math.prod(shape)))
    may_overflow = x.dtype.kind == "f" and (at_most(rows.shape[0]) > _RUN or x.dtype == FLOAT64)
    while (count := rows.shape[0]) > 1:
        run = _RUN if is_symbolic(count) else min(_RUN, count)
        left = 1 if count <= run else -(-count // run)
        rows = p.framed(rows, 0, [0], [left * run], 1)
        factors = (sliced(rows, 0, slice(start, None, run)) for start in range(run))
        rows = reduce(multiply_absorbing if may_overflow else p.multiply, factors)
    total = p.reshape_to(rows, shape)
    if may_overflow:
        total = _with_real_infinities(total, p.reduce_max(_is_infinite(x), axes=axes))
    return p.convert(total, x.dtype)


def running_product(x: Node, axis: int) -> Node:
    """By doubling: round k multiplies in the product that ends 2**k places back."""
    length, is_float = x.shape[axis], x.dtype.kind == "f"
    totals = _widened(x)
    for distance in (2**k for k in range(max(0, length - 1).bit_length())):
        earlier = p.framed(totals, axis, [distance], [length], 1)
        totals = (multiply_absorbing if is_float else p.multiply)(totals, earlier)
    if not is_float:
        return p.convert(totals, x.dtype)
    has_infinity = p.less(0, p.cumsum(p.convert(_is_infinite(x), INT64), axis=axis))
    return p.convert(_with_real_infinities(totals, has_infinity), x.dtype)
