"""Winograd's F(2x2, 3x3): a convolution with a constant 3 x 3 kernel, in 16 products for each 2 x 2 pixels, not 36.

    before:  y = conv(x, w)
    after:   y = A' (sum over channels of (G w G') * (B' x B)) A        for each 4 x 4 patch of x

`G w G'` is constant, and the sum is 16 matmuls. The transforms only add and subtract, so the error is about that of a
matmul, and an infinite pixel reaches only the results that it would have. But there it may give NaN, and not infinity.
"""

import itertools
import math
from collections.abc import Sequence

from .. import primitives as p
from ..costs import CostModel
from ..ir import FLOAT32, FLOAT64, INT64, DType, Node, is_symbolic, typical
from ..primitives.convolution import SPACE

# Row n of B' x is x[FIRST[n]] + SIGNS[n] * x[SECOND[n]]
_FIRST, _SECOND, _SIGNS = (0, 1, 2, 1), (2, 2, 1, 3), (-1, 1, -1, -1)
_G = (1, 0, 0, 0.5, 0.5, 0.5, 0.5, -0.5, 0.5, 0, 0, 1)
_A = (1, 1, 1, 1, -1, -1)  # result n combines the products n, n + 1 and n + 2


def suits_winograd(node: Node, costs: CostModel) -> bool:
    (groups, examples, outputs, *lengths), kernel = node.shape, node.inputs[1]
    is_plain = kernel.shape[SPACE:] == (3, 3) and node.params["steps"] == node.params["dilations"] == (1, 1)
    if not is_plain or groups != 1 or node.dtype != FLOAT32 or any(map(is_symbolic, lengths)):
        return False
    patches = typical(examples) * math.prod(-(-length // 2) for length in lengths)
    stays_in_cache = 16 * patches * outputs * node.dtype.itemsize <= costs.last_cache
    return patches >= costs.few_rows and min(outputs, kernel.shape[2]) >= costs.winograd_channels * (2 - stays_in_cache)


def _table(values: Sequence[float], dtype: DType) -> Node:
    positions = p.iota(shape=(len(values),))
    table = p.full(positions.shape, values[0], dtype)
    for position, value in enumerate(values):
        table = p.where(p.equal(positions, position), value, table)
    return p.copy(table)


def _leading(vector: Node, like: Node) -> Node:
    return p.broadcast_to(p.reshape_to(vector, vector.shape + (1,) * (like.ndim - vector.ndim)), like.shape)


def _swapped(x: Node) -> Node:
    return p.permute(x, axes=(1, 0, *range(2, x.ndim)))


def _transformed(patches: Node) -> Node:
    """B' x B, in one pass. Its first two axes become one."""

    def picked(rows: Sequence[int], columns: Sequence[int]) -> Node:
        pairs = zip(*itertools.product(rows, columns), strict=True)
        return p.gather(patches, *(_table(picks, INT64) for picks in pairs))

    def combined(first: Node, signs: Sequence[int], second: Node) -> Node:
        return p.add(first, p.multiply(_leading(_table(signs, first.dtype), first), second))

    down, across = zip(*itertools.product(_SIGNS, repeat=2), strict=True)
    upper, lower = (combined(picked(rows, _FIRST), across, picked(rows, _SECOND)) for rows in (_FIRST, _SECOND))
    return combined(upper, down, lower)


def _times_g(w: Node) -> Node:
    terms = p.broadcast_to(w, (4, *w.shape))
    factors = _leading(p.reshape(_table(_G, w.dtype), shape=(4, 3)), terms)
    return p.reshape(p.reduce_sum(p.multiply(factors, terms), axes=(1,)), shape=(4, *w.shape[1:]))


def winograd(node: Node) -> Node:
    (x, w), (_, examples, outputs, height, width) = node.inputs, node.shape
    channels, rows, columns = w.shape[2], -(-height // 2), -(-width // 2)
    layout = {"steps": (2, 2), "dilations": (1, 1), "before": node.params["before"], "lengths": (rows, columns)}
    patches = p.permute(p.sliding(p.reshape(x, shape=x.shape[1:]), (4, 4), **layout), axes=(3, 5, 0, 2, 4, 1))
    left = p.reshape(_transformed(patches), shape=(16, examples * rows * columns, channels))
    kernel = p.convert(p.permute(p.reshape(w, shape=w.shape[1:]), axes=(2, 3, 1, 0)), FLOAT64)
    right = p.reshape(p.convert(_swapped(_times_g(_swapped(_times_g(kernel)))), w.dtype), shape=(16, channels, outputs))

    products = p.reshape(p.matmul(left, right), shape=(4, 4, examples, rows, columns, outputs))
    terms = p.windows(p.windows(products, axis=1, size=3, step=1), axis=0, size=3, step=1)
    signs = p.reshape(_table(_A, x.dtype), shape=(2, 3))
    signs = p.multiply(*(p.broadcast_to(each, (2, 3, 2, 3)) for each in (p.reshape(signs, shape=(2, 3, 1, 1)), signs)))
    order = 4, 5, 0, 6, 2, 1, 3, 7  # example, row, row in the patch, column, column in the patch, the terms, channel
    weighted = p.multiply(*(p.permute(each, axes=order) for each in (terms, _leading(p.copy(signs), terms))))
    pixels = p.reshape(p.reduce_sum(weighted, axes=(5, 6)), shape=(1, examples, 2 * rows, 2 * columns, outputs))
    return p.permute(p.framed(pixels, 2, [0, 0], [height, width]), axes=(0, 1, 4, 2, 3))
