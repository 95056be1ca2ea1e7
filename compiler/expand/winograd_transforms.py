"""The algebra of Winograd's F(2x2, 3x3), on images that have the channels last and are padded to whole patches.

    y  = A' (sum over channels of (G w G') * (B' x B)) A           for each 4 x 4 patch of x, and 2 x 2 block of y
    dw = G' (sum over patches of (A dy A') * (B' x B)) G

Each sum is 16 matmuls. The transforms only add, subtract and halve, so the error is about that of a matmul.
"""

import itertools
import math
from collections.abc import Sequence

from .. import primitives as p
from ..ir import FLOAT32, INT64, Node
from ..primitives.matmul import swapped
from ..primitives.special import shift_right

# Row n of B' x is x[FIRST[n]] + SIGNS[n] * x[SECOND[n]]
_FIRST, _SECOND, _SIGNS = (0, 1, 2, 1), (2, 2, 1, 3), (-1, 1, -1, -1)
_TWICE_G = (2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)
_A = (1, 0), (1, 1), (1, -1), (0, -1)
_A_BANDS = (1, 1, 1), (1, -1, -1)  # row n of A', from column n on


def _table(values: Sequence[int]) -> Node:
    """Of a few numbers from -1 to 6, as the octal digits of one literal."""
    digits = p.full((len(values),), sum((value + 1) << 3 * n for n, value in enumerate(values)), INT64)
    return p.subtract(p.bitwise_and(shift_right(digits, p.multiply(p.iota(shape=digits.shape), 3)), 7), 1)


def _on_both_axes(matrix: Sequence[Sequence[int]], scale: float = 1) -> Node:
    """Its Kronecker product with itself."""
    rows, columns = len(matrix), len(matrix[0])
    entries = p.multiply(p.convert(_table([*itertools.chain(*matrix)]), FLOAT32), scale)
    down, across = (p.reshape(entries, shape=shape) for shape in ((rows, 1, columns, 1), (1, rows, 1, columns)))
    product = p.multiply(*(p.broadcast_to(each, (rows, rows, columns, columns)) for each in (down, across)))
    return p.reshape(p.copy(product), shape=(rows * rows, columns * columns))


def _leading(table: Node, like: Node) -> Node:
    return p.broadcast_to(p.reshape_to(table, table.shape + (1,) * (like.ndim - table.ndim)), like.shape)


def _transformed_image(image: Node) -> Node:
    """B' x B in one pass, as [16, patches, channels]."""
    patches = p.windows(p.windows(image, axis=2, size=4, step=2), axis=1, size=4, step=2)
    patches = p.permute(patches, axes=(2, 4, 0, 1, 3, 5))

    def picked(rows: Sequence[int], columns: Sequence[int]) -> Node:
        pairs = zip(*itertools.product(rows, columns), strict=True)
        return p.gather(patches, *(p.copy(_table(picks)) for picks in pairs))

    def combined(first: Node, signs: Sequence[int], second: Node) -> Node:
        return p.add(first, p.multiply(_leading(p.copy(p.convert(_table(signs), FLOAT32)), first), second))

    down, across = zip(*itertools.product(_SIGNS, repeat=2), strict=True)
    upper, lower = (combined(picked(rows, _FIRST), across, picked(rows, _SECOND)) for rows in (_FIRST, _SECOND))
    return p.reshape(combined(upper, down, lower), shape=(16, math.prod(patches.shape[2:5]), image.shape[3]))


def transformed_kernel(w: Node) -> Node:
    """G w G', from [outputs, channels, 3, 3] to [16, outputs, channels]."""
    taps = p.reshape(w, shape=(w.shape[0] * w.shape[1], 9))
    return p.reshape(p.matmul(_on_both_axes(_TWICE_G, 0.5), swapped(taps)), shape=(16, *w.shape[:2]))


def kernel_gradient(transformed: Node) -> Node:
    """The transpose of `transformed_kernel`."""
    sums = p.reshape(transformed, shape=(16, transformed.size // 16))
    return p.reshape(p.matmul(swapped(sums), _on_both_axes(_TWICE_G, 0.5)), shape=(*transformed.shape[1:], 3, 3))


def convolved(image: Node, kernel: Node) -> Node:
    """With a transformed kernel."""
    examples, rows, columns, outputs = image.shape[0], image.shape[1] // 2 - 1, image.shape[2] // 2 - 1, kernel.shape[1]
    products = p.matmul(_transformed_image(image), swapped(kernel))
    products = p.reshape(products, shape=(4, 4, examples, rows, columns, outputs))
    terms = p.windows(p.windows(products, axis=1, size=3, step=1), axis=0, size=3, step=1)
    signs = p.permute(p.reshape(_on_both_axes(_A_BANDS), shape=(2, 2, 3, 3)), axes=(0, 2, 1, 3))
    order = 4, 5, 0, 6, 2, 1, 3, 7  # example, row, row in the patch, column, column in the patch, the terms, channel
    weighted = p.multiply(*(p.permute(each, axes=order) for each in (terms, _leading(signs, terms))))
    return p.reshape(p.reduce_sum(weighted, axes=(5, 6)), shape=(examples, 2 * rows, 2 * columns, outputs))


def correlated(image: Node, dy: Node) -> Node:
    """The gradient of the transformed kernel."""
    examples, rows, columns, outputs = dy.shape[0], dy.shape[1] // 2, dy.shape[2] // 2, dy.shape[3]
    blocks = p.permute(p.reshape(dy, shape=(examples, rows, 2, columns, 2, outputs)), axes=(2, 4, 0, 1, 3, 5))
    terms = p.broadcast_to(blocks, (16, *blocks.shape))
    weighted = p.multiply(terms, _leading(p.reshape(_on_both_axes(_A), shape=(16, 2, 2)), terms))
    spread = p.reshape(p.reduce_sum(weighted, axes=(1, 2)), shape=(16, examples * rows * columns, outputs))
    return p.matmul(swapped(spread), _transformed_image(image))
