"""Products of many floats, which must not be spoilt by a partial product that is out of range.

`0 * 1 * ... * 63` is 0 from left to right, but in another order it is `0 * inf`. So only neighbours are multiplied,
in float64, and a 0 wins over an overflow. Nothing divides, so the derivatives are right at zeros too, to every order.
"""

import math
from functools import reduce

from ..compiler import primitives as p
from ..compiler.ir import FLOAT64, INT64, Node
from ..compiler.primitives.special import multiply_absorbing, reduce_prod
from .axes import with_length
from .manipulation import joined
from .shifting import sliced

_RUN = 8  # factors that one round multiplies together. No more of float32 are sure to fit in float64.


def _ones(like: Node, axis: int, count: int) -> Node:
    return p.full(with_length(like.shape, axis, count), 1, like.dtype)


def _with_real_infinities(result: Node, has_infinity: Node) -> Node:
    """An infinity among the factors is no overflow, and with a 0 it gives NaN."""
    return p.where(p.bitwise_and(has_infinity, p.equal(result, 0)), math.nan, result)


def _is_infinite(x: Node) -> Node:
    return p.equal(p.absolute(x), math.inf)


def product(x: Node, axes: tuple[int, ...]) -> Node:
    """The `axes` stay in the shape, with length 1."""
    if x.dtype.kind != "f":
        return reduce_prod(x, axes=axes)
    if x.size == 0:
        return p.add(p.reduce_sum(x, axes=axes), 1)
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    order = (*axes, *(axis for axis in range(x.ndim) if axis not in axes))
    rows = p.reshape_to(p.permute(p.convert(x, FLOAT64), axes=order), (x.size // math.prod(shape), math.prod(shape)))
    may_overflow = rows.shape[0] > _RUN or x.dtype == FLOAT64
    while len(run := range(min(_RUN, rows.shape[0]))) > 1:
        if missing := -rows.shape[0] % len(run):
            rows = joined([rows, _ones(rows, 0, missing)], 0)
        factors = (sliced(rows, 0, slice(start, None, len(run))) for start in run)
        rows = reduce(multiply_absorbing if may_overflow else p.multiply, factors)
    total = p.reshape_to(rows, shape)
    if may_overflow:
        total = _with_real_infinities(total, p.reduce_max(_is_infinite(x), axes=axes))
    return p.convert(total, x.dtype)


def running_product(x: Node, axis: int) -> Node:
    """By doubling: round k multiplies in the product that ends 2**k places back."""
    length, is_float = x.shape[axis], x.dtype.kind == "f"
    totals = p.convert(x, FLOAT64) if is_float else x
    for distance in (2**k for k in range(max(0, length - 1).bit_length())):
        earlier = sliced(totals, axis, slice(length - distance))
        totals = (multiply_absorbing if is_float else p.multiply)(
            totals, joined([_ones(totals, axis, distance), earlier], axis)
        )
    if not is_float:
        return totals
    has_infinity = p.less(0, p.cumsum(p.convert(_is_infinite(x), INT64), axis=axis))
    return p.convert(_with_real_infinities(totals, has_infinity), x.dtype)
