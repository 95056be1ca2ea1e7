"""Describes each stored node as Halide does a function: a domain to loop over, and what to write at each point.

Fusion and tiling see a domain as flat. A *cut* divides it into equal *rows*, and is named by their number. A domain of
shape (8, 16, 32) has the cuts 1, 8, 128 and 4096. So reshapes come between no two definitions.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from operator import mul

from .. import primitives as p
from ..backend import Job
from ..ir import (
    Kind,
    Lengths,
    Node,
    divides,
    typical,
)
from ..loops.elements import Elements, Indices, probe
from ..loops.index import ZERO, Expr, Index, flatten, unflatten
from ..loops.ir import Order, as_index
from ..primitives.shapes import behind_reshapes
from .flash_attention import Attention

Body = tuple[list[Expr], Index]  # the values computed at a point, and the offset in the node that they go to

_MOST_INLINED_PARTS, _MOST_STACKED_PARTS = 4, 72


def is_assembled(node: Node) -> bool:
    """Whether `node` is written part by part, instead of element by element."""
    return node.op is p.scatter or (node.op is p.concat and len(node.inputs) > _MOST_INLINED_PARTS)


def is_stack(node: Node) -> bool:
    """Whether it joins single elements along its last axis."""
    is_fine = node.op is p.concat and node.params["axis"] == node.ndim - 1 and node.shape[-1] == len(node.inputs)
    return is_fine and len(node.inputs) <= _MOST_STACKED_PARTS


def is_packed(right: Node) -> bool:
    """Whether it is a matmul's operand as `freezing/packing.py` leaves it."""
    source = right
    while source.op.kind is Kind.VIEW and all(start.op is p.literal for start in source.inputs[1:]):
        source = source.inputs[0]
    if source.op is not p.parameter or source is right or right.inputs[0] is source:
        return False
    (*_, row, column), _, ((_, offset),) = probe(right, {source})
    return offset.panel_width(column, row) is not None


def cuts(shape: Lengths) -> list[int]:
    return [1, *itertools.accumulate(shape, mul)]


def coarsest(chain: Iterable[int]) -> int:
    """Cuts of one domain divide one another, which orders them even if they are symbolic."""
    return functools.reduce(lambda a, b: a if divides(a, b) else b, chain)


def finest(chain: Iterable[int]) -> int:
    return functools.reduce(lambda a, b: b if divides(a, b) else a, chain)


class Definition:
    """Computes `node` element by element. The domain is `shape` with its axes in the order of `axes`."""

    fuses = True
    split = False  # the rows of the domain each hold a part of every element, so it is complete only after the kernel
    is_partial = False  # other definitions write the rest of the node
    attention: Attention | None = None
    kept: tuple[int, int] | None = None  # for a reduction, the two cuts between which the result's axes lie

    def __init__(self, node: Node, shape: Lengths, axes: Sequence[int] | None = None) -> None:
        self.node, self.shape, self.size = node, shape, math.prod(shape)
        self.axes = list(range(len(shape)) if axes is None else axes)
        self.domain = tuple(shape[axis] for axis in self.axes)
        self.rows = set(cuts(self.domain))  # the cuts at which rows are independent of one another

    def body(self, elements: Elements, index: Indices) -> Body:
        at = self.in_shape(index)
        return [elements.compute(self.node, at)], flatten(at, self.shape)

    def in_shape(self, index: Indices) -> Indices:
        return tuple(index[self.axes.index(axis)] for axis in range(len(index)))

    @property
    def is_transposed(self) -> bool:
        """Whether the node's elements are made in another order than they lie in memory."""
        return type(self) is Definition and self.axes != sorted(self.axes)

    def turn_of(self, offset: Index) -> Index:
        """Where the node's element at `offset` comes in the order that they are made."""
        if not self.is_transposed:
            return offset
        at = unflatten(offset, self.shape)
        return flatten([at[axis] for axis in self.axes], self.domain)

    def order(self, cut: int) -> Order:
        """That of the loop which ends at `cut`."""
        is_kept = self.kept is None or (divides(cut, self.kept[1]) and not divides(cut, self.kept[0]))
        return Order.FREE if is_kept else Order.REDUCING


class Reduce(Definition):
    """The domain is the operand with the reduced axes moved last.

    Long leading axes stay first instead, so that memory is read in order and every thread has work. Such a reduction
    is `split`: each tile writes a partial result, and a second kernel combines those.
    """

    def __init__(self, node: Node, split_axes: Sequence[int] = ()) -> None:
        shape, reduced = node.inputs[0].shape, node.params["axes"]
        self.split, length = bool(split_axes), math.prod(shape[axis] for axis in split_axes)
        axes = sorted(range(node.ndim), key=lambda axis: -1 if axis in split_axes else axis in reduced)
        super().__init__(node, shape, axes)
        self.kept = (length, length * node.size) if self.split else (1, node.size)
        self.rows = {cut for cut in self.rows if divides(cut, length if self.split else node.size)}

    def body(self, elements: Elements, index: Indices) -> Body:
        at = self.in_shape(index)
        place = flatten([i * (n != 1) for i, n in zip(at, self.node.shape, strict=True)], self.node.shape)
        return [elements.read(self.node.inputs[0], at)], place


class Along(Definition):
    """A running sum or a sort. The domain is the operand with that axis moved last."""

    fuses = False

    def __init__(self, node: Node) -> None:
        axes = sorted(range(node.ndim), key=lambda axis: axis == node.params["axis"])
        super().__init__(node, node.inputs[0].shape, axes)
        self.kept = (1, self.size // self.domain[-1])
        self.rows = {cut for cut in self.rows if divides(cut, self.kept[1])}

    def body(self, elements: Elements, index: Indices) -> Body:
        at = self.in_shape(index)
        place = [i if n == m else i.bounded(0, n - 1) for i, n, m in zip(at, self.node.shape, self.shape, strict=True)]
        return [elements.read(self.node.inputs[0], at)], flatten(place, self.node.shape)

    def order(self, cut: int) -> Order:
        return Order.FREE if super().order(cut) is Order.FREE else Order.RUNNING


class Product(Definition):
    """A matmul. The domain is (batch..., row, column, inner), and the values are the two factors.

    One that sums over the rows of an attention, or of tall matrices, is `split`, and has the inner axis before the row.
    """

    def __init__(self, node: Node, job: Job, attention: Attention | None) -> None:
        self.fuses = not job.backend.calls_blas
        self.split = attention.is_column_exit(node) if attention else self.fuses and job.costs.sums_rows(node)
        *batch, rows, columns = node.shape
        inner, first = node.inputs[0].shape[-1], len(batch)
        axes = (*range(first), first + 2, first, first + 1) if self.split else None
        super().__init__(node, (*node.shape, inner), axes)
        self.matrices, self.height = math.prod(batch), inner if self.split else rows
        is_tall = self.matrices == 1 and typical(self.height) >= job.costs.tall
        self.is_tiny = is_tall and typical(node.size if self.split else inner * columns) <= job.costs.tiny_operand
        has_whole_rows = attention or self.split or typical(inner * columns) <= job.costs.small_operand
        self.rows = {self.matrices * self.height} if has_whole_rows else set()
        if not (attention or self.split):
            self.rows.add(node.size)

    def factors(self, elements: Elements, at: Indices) -> list[Expr]:
        (left, right), (*batch, row, column, inner) = self.node.inputs, at
        return [elements.read(left, (*batch, row, inner)), elements.read(right, (*batch, inner, column))]

    def body(self, elements: Elements, index: Indices) -> Body:
        at = self.in_shape(index)
        return self.factors(elements, at), flatten(at[:-1], self.node.shape)


class Copy(Definition):
    """Copies `source` into the part of `node` that begins at the offset `start`."""

    fuses = False

    def __init__(self, node: Node, source: Node, start: int = 0) -> None:
        super().__init__(node, source.shape)
        self.source, self.start = source, start

    def body(self, elements: Elements, index: Indices) -> Body:
        return [elements.read(self.source, index)], flatten(index, self.node.shape) + self.start


class Stack(Definition):
    """Writes a whole row at each point, such as both parts of a complex number, so that they share their arithmetic."""

    def __init__(self, node: Node) -> None:
        super().__init__(node, node.shape[:-1])

    def body(self, elements: Elements, index: Indices) -> Body:
        return [elements.read(part, (*index, ZERO)) for part in self.node.inputs], flatten(
            (*index, ZERO), self.node.shape
        )


class Scatter(Definition):
    """Applies the updates. Any two may go to the same place, so on a CPU one thread takes them in order."""

    fuses = False

    def __init__(self, node: Node, is_parallel: bool) -> None:
        super().__init__(node, node.inputs[1].shape)
        self.rows = self.rows if is_parallel else {1}
        self.kept = (node.inputs[2].size, self.size)

    def body(self, elements: Elements, index: Indices) -> Body:
        _, updates, *indices = self.node.inputs
        rank = indices[0].ndim
        picked = [
            as_index(elements.read(operand, index[:rank]), 0, length - 1)
            for operand, length in zip(indices, self.node.shape, strict=False)
        ]
        return [elements.read(updates, index)], flatten((*picked, *index[rank:]), self.node.shape)

    def order(self, cut: int) -> Order:
        return Order.FREE if super().order(cut) is Order.FREE else Order.SERIAL


class Opaque(Definition):
    """A region, or one of its results. To fusion it is only something that must come after its operands."""

    fuses = False

    def __init__(self, node: Node) -> None:
        super().__init__(node, ())

    def body(self, elements: Elements, index: Indices) -> Body:
        operands = map(behind_reshapes, self.node.inputs)
        return [elements.read(x, (ZERO,) * x.ndim) for x in operands], ZERO
