"""Sums of products over labelled axes, which einsum, tensordot and vecdot all are.

The operands are multiplied two at a time. Each such step is a matmul, between permutations and reshapes.
"""

import functools
import math
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import opt_einsum  # type: ignore[import-untyped]

from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import BOOL, FLOAT32, INT64, Lengths, Node, typical
from ..compiler.ir.dtypes import HALVES
from .axes import ShapeLike, checked_axes, checked_axis, checked_integer, checked_shape
from .mixed_precision import autocasted
from .operands import TensorLike, common_shape, promoted
from .shifting import sliced

Labels: TypeAlias = tuple[Hashable, ...]


class Term(NamedTuple):
    """A node with a label for each axis."""

    node: Node
    labels: Labels

    def lengths(self, labels: Labels) -> Lengths:
        return tuple(self.node.shape[self.labels.index(label)] for label in labels)

    def grouped(self, *groups: Labels) -> Node:
        """With one axis for each group of labels."""
        order = tuple(self.labels.index(label) for group in groups for label in group)
        node = self.node if order == tuple(sorted(order)) else p.permute(self.node, axes=order)
        return p.reshape_to(node, tuple(math.prod(self.lengths(group)) for group in groups))


def _without_ones(term: Term) -> Term:
    """An axis of length 1 broadcasts, and so does an axis that is not there."""
    kept = [axis for axis, length in enumerate(term.node.shape) if length != 1]
    node = p.reshape_to(term.node, tuple(term.node.shape[axis] for axis in kept))
    return Term(node, tuple(term.labels[axis] for axis in kept))


def _diagonal(term: Term) -> Term:
    """With each label once. In a square that has been flattened, the diagonal is every (n + 1)th element."""
    node, labels = term
    while repeated := [axis for axis, label in enumerate(labels) if label in labels[:axis]]:
        first, second = labels.index(labels[repeated[0]]), repeated[0]
        others = [axis for axis in range(node.ndim) if axis not in (first, second)]
        squares = Term(node, tuple(range(node.ndim))).grouped(*((axis,) for axis in others), (first, second))
        node = sliced(squares, len(others), slice(None, None, node.shape[first] + 1))
        labels = tuple(labels[axis] for axis in (*others, first))
    return Term(node, labels)


def _summed(term: Term, needed: Collection[Hashable]) -> Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    kept = tuple(label for label in term.labels if label in needed)
    return Term(p.reshape_to(p.reduce_sum(term.node, axes=axes), term.lengths(kept)), kept) if axes else term


def _product(name: str, a: Term, b: Term, needed: Collection[Hashable]) -> Term:
    """Summed over every label that is not `needed`."""
    a, b = _summed(a, {*needed, *b.labels}), _summed(b, {*needed, *a.labels})
    batch = tuple(label for label in a.labels if label in b.labels and label in needed)
    inner = tuple(label for label in a.labels if label not in needed)
    rows = tuple(label for label in a.labels if label not in b.labels)
    columns = tuple(label for label in b.labels if label not in a.labels)
    shape = checked_shape(name, a.lengths(batch + rows) + b.lengths(columns))
    if inner:
        leading = [batch] if batch else []
        product = p.matmul(a.grouped(*leading, rows, inner), b.grouped(*leading, inner, columns))
    else:
        left, right = a.grouped(batch, rows, ()), b.grouped(batch, (), columns)
        product = p.multiply(*(p.broadcast_to(x, (*left.shape[:2], right.shape[2])) for x in (left, right)))
    return Term(p.reshape_to(product, shape), batch + rows + columns)


@functools.lru_cache(maxsize=1024)
def _path(inputs: tuple[Labels, ...], output: Labels, shapes: tuple[Lengths, ...]) -> Sequence[Sequence[int]]:
    """Each step has the positions of the terms to take out of the list. Their product goes on its end."""
    if len(inputs) <= 2:
        return [range(len(inputs))]
    distinct = dict.fromkeys(label for labels in inputs for label in labels)
    symbols = {label: opt_einsum.get_symbol(number) for number, label in enumerate(distinct)}
    *operands, result = ("".join(symbols[label] for label in labels) for labels in (*inputs, output))
    path: Sequence[Sequence[int]] = opt_einsum.contract_path(f"{','.join(operands)}->{result}", *shapes, shapes=True)[0]
    return path


def contract(name: str, operands: Sequence[Term], output: Labels) -> Tensor:
    """The operands have one dtype, and the axes with one label have one length, or length 1."""
    nodes = [term.node for term in operands]
    nodes = autocasted(nodes) if len(nodes) > 1 else nodes
    dtype = nodes[0].dtype
    working = INT64 if dtype == BOOL else FLOAT32 if dtype in HALVES else dtype
    terms = [
        _diagonal(_without_ones(Term(p.convert(node, working), x.labels)))
        for node, x in zip(nodes, operands, strict=True)
    ]
    kept = tuple(label for label in output if any(label in term.labels for term in terms))
    for step in _path(
        tuple(term.labels for term in terms), kept, tuple(tuple(map(typical, x.node.shape)) for x in terms)
    ):
        product, *factors = (terms[position] for position in sorted(step))
        terms = [term for position, term in enumerate(terms) if position not in step]
        while factors:
            factor = factors.pop(0)
            needed = {*kept, *(label for term in terms + factors for label in term.labels)}
            product = _product(name, product, factor, needed)
        terms.append(product)
    result = _summed(terms[0], kept)
    return record(p.convert(result.grouped(*((label,) if label in kept else () for label in output)), dtype))


def tensordot(x1: TensorLike, x2: TensorLike, /, axes: int | Sequence[ShapeLike] = 2) -> Tensor:
    """Sum products over the last `axes` axes of `x1` and the first of `x2`, or over two paired lists of axes."""
    a, b = promoted([x1, x2])
    if not isinstance(axes, Sequence):
        count = checked_integer("tensordot", "axes", axes, least=0)
        if count > min(a.ndim, b.ndim):
            raise ValueError(f"tensordot: shapes {a.shape} and {b.shape} do not both have {count} axes")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ValueError(f"tensordot: axes must be a count or a pair, not {axes!r} (shapes {a.shape} and {b.shape})")
    left, right = checked_axes("tensordot", axes[0], a.shape), checked_axes("tensordot", axes[1], b.shape)
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise ValueError(f"tensordot: axes {left} of shape {a.shape} do not match axes {right} of shape {b.shape}")
    first = tuple(range(a.ndim))
    second = tuple(left[right.index(axis)] if axis in right else a.ndim + axis for axis in range(b.ndim))
    output = tuple(label for label in first + second if label not in left)
    return contract("tensordot", [Term(a, first), Term(b, second)], output)


def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along `axis`, with `x1` conjugated. The other axes broadcast."""
    first, second = promoted([x1, x2])
    nodes = [p.conjugate(first), second]
    shapes, terms, others, lengths = [node.shape for node in nodes], [], [], []
    for node in nodes:
        at = checked_axis("vecdot", axis, node.shape)
        from_the_end = range(1 - node.ndim, 0)
        terms.append(Term(node, (*from_the_end[:at], "inner", *from_the_end[at:])))
        others.append(node.shape[:at] + node.shape[at + 1 :])
        lengths.append(node.shape[at])
    if lengths[0] != lengths[1]:
        raise ValueError(f"vecdot: shapes {shapes[0]} and {shapes[1]} differ in length on axis {axis}")
    return contract("vecdot", terms, tuple(range(-len(common_shape("vecdot", others, shapes)), 0)))
