"""Bitonic sort in shared memory, of rows whose length is a power of two.

Level n merges runs of 2**n. Its first step compares each element with its mirror image, and each later one with the
element at half the last distance. A thread takes three steps at a time, on eight elements that it holds in registers.
"""

import math
from collections.abc import Iterator

from ... import primitives as p
from ...loops.index import Expr, Index, Var, flatten
from ...loops.ir import Apply, Buffer, Load, Loop, Nest, Order, Sort, Store

_STEPS_AT_ONCE = 3
_RUN = 2**_STEPS_AT_ONCE  # a gap after each puts the threads' elements in different banks


def sorting_network(stage: Sort) -> tuple[Buffer, list[Nest]]:
    """The scratch that it sorts in, and the stages."""
    length, extents = stage.along.var.extent, [loop.var.extent for loop in stage.rows]
    size = math.prod(extents) * length
    tile = Buffer(stage.key.dtype, size + size // _RUN, is_scratch=True)
    row = flatten([Index.of(loop.var) for loop in stage.rows], extents)

    def place(position: Index) -> Index:
        offset: Index = row.times_plus(length, position)
        return offset.times_plus(1, offset // _RUN)

    def nest(loops: list[Loop], stores: list[Store]) -> Nest:
        return Nest(tuple(loop for loop in (*stage.rows, *loops) if loop.var.extent != 1), tuple(stores))

    def exchanges(span: int, steps: int, mirrors: bool) -> Nest:
        """The first steps within each `span` of elements."""
        count, apart = 2**steps, span >> steps
        part, offset = Var(length // span), Var(apart)
        offsets = [Index.of(offset), Index.of(offset) * -1 + (apart - 1) if mirrors else Index.of(offset)]
        places = [place(Index.of(part) * span + offsets[2 * n // count] + n * apart) for n in range(count)]
        values: list[Expr] = [Load(tile, index) for index in places]
        for step in range(steps):
            mask = count - 1 if mirrors and not step else count >> step + 1
            for low in (n for n in range(count) if n < n ^ mask):
                pair = values[low], values[low ^ mask]
                values[low], values[low ^ mask] = (Apply(op, pair, tile.dtype) for op in (p.minimum, p.maximum))
        return nest([Loop(part), Loop(offset)], [Store(tile, *pair) for pair in zip(places, values, strict=True)])

    def levels() -> Iterator[Nest]:
        for level in range(1, length.bit_length()):
            for left in range(level, 0, -_STEPS_AT_ONCE):
                yield exchanges(2**left, min(left, _STEPS_AT_ONCE), mirrors=left == level)

    along, own = [Loop(stage.along.var, order=Order.FREE)], place(Index.of(stage.along.var))
    first, last = Store(tile, own, stage.key), Store(stage.result, stage.index, Load(tile, own))
    return tile, [nest(along, [first]), *levels(), nest(along, [last])]
