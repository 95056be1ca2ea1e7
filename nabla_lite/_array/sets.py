"""Functions whose result has a shape that depends on data. They raise inside a traced function."""

from typing import NamedTuple

from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import BOOL, INT64
from .manipulation import concat, reshape
from .masks import true_coordinates, true_positions
from .operands import TensorLike, as_node
from .ordering import argsort, cumsum


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """The indices of the elements that are not zero, as one vector for each axis."""
    mask = as_node(x, BOOL)
    if not mask.shape:
        raise ValueError("nonzero: needs at least one axis, not shape ()")
    return tuple(map(record, true_coordinates("nonzero", mask)))


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_all(x: TensorLike, /) -> UniqueAll:
    """The distinct values in order, where each first occurs, which of them each element is, and how many there are.

    Every NaN is distinct.
    """
    node = as_node(x)
    flat = reshape(x, (node.size,))
    if node.dtype.kind == "c":  # by the real part, and among equals by the other
        order = argsort(flat.imag)
        order = order[argsort(flat.real[order])]
    else:
        order = argsort(flat)
    ascending = flat[order]
    is_first = concat([record(p.full((min(1, node.size),), True, BOOL)), ascending[1:] != ascending[:-1]])
    starts = record(true_positions("unique", as_node(is_first)))
    inverse = record(p.full((node.size,), 0, INT64))
    inverse[order] = cumsum(is_first) - 1
    ends = concat([starts, record(p.full((1,), node.size, INT64))])[1:]
    return UniqueAll(ascending[starts], order[starts], reshape(inverse, node.shape), ends - starts)


def unique_counts(x: TensorLike, /) -> UniqueCounts:
    """The distinct values in order, and how often each occurs. It reads the values, so it cannot be traced."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: TensorLike, /) -> UniqueInverse:
    """The distinct values in order, and which of them each element is. It cannot be traced."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct values in order. It reads the values, so it cannot be traced."""
    return unique_all(x).values
