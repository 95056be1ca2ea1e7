"""PyTorch's functions that read and write at indices along one axis. In these, a negative index is out of bounds."""

import math
from collections.abc import Sequence
from typing import Any

from .._tracing import Tensor, record
from .._tracing.modes import modes
from ..compiler import primitives as p
from ..compiler.ir import BOOL, INT64, Lengths, Node
from .axes import checked_axis, checked_integer, with_length
from .dtypes import floating
from .indexing import Accumulate, checked_indices
from .operands import TensorLike, as_node, python_type

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def order_reversed(x: Node) -> Node:
    """Its own inverse, through which a maximum is a minimum."""
    return p.negative(x) if x.dtype.kind in "fc" else p.bitwise_not(x)


def _with_an_axis(x: Node) -> Node:
    return p.reshape_to(x, x.shape or (1,))


def _indices(name: str, index: TensorLike) -> Node:
    node = _with_an_axis(as_node(index))
    if node.dtype.kind not in "iu" and node.size:
        raise IndexError(f"{name}: indices must be integers, not {node.dtype} (shape {node.shape})")
    return node


def _corner(x: Node, shape: Lengths) -> Node:
    return p.framed(x, 0, [0] * x.ndim, shape)


def coordinates_along(x: Node, axis: int, index: Node, wraps: bool = False) -> list[Node]:
    """Where each element of `index` points in `x`. A row that is one index, expanded, is one place."""
    source, rank = index, index.ndim
    while source.op is p.broadcast and source.inputs:
        source = source.inputs[0]
    own = (1,) * (index.ndim - source.ndim) + source.shape
    while rank > axis + 1 and own[rank - 1] == 1 and index.shape[rank - 1] == x.shape[rank - 1]:
        rank -= 1
    picks = checked_indices(p.reshape_to(source, own[:rank]), axis, x.shape[axis], wraps) if index.size else None
    shape = index.shape[:rank]
    counters = [p.reshape_to(p.iota(shape=(n,)), (n,) + (1,) * (rank - at - 1)) for at, n in enumerate(shape)]
    return [p.broadcast_to(picks if at == axis and picks else counters[at], shape) for at in range(rank)]


class _Scatter:
    """A scatter's arguments, checked."""

    def __init__(self, name: str, input: TensorLike, dim: int, index: TensorLike, src: TensorLike) -> None:
        given, picks = as_node(input), _indices(name, index)
        self.shape, self.x = given.shape, _with_an_axis(given)
        axis, source = checked_axis(name, dim, self.x.shape), _with_an_axis(as_node(src, given.dtype))
        picks = picks if picks.size else p.full(with_length((0,) * self.x.ndim, axis, 0), 0, INT64)
        source = p.full(picks.shape, 0, given.dtype) if not picks.size else source
        source = p.broadcast_to(source, picks.shape) if python_type(src) else source
        room = with_length(self.x.shape, axis, picks.shape[min(axis, picks.ndim - 1)])
        if any(len(x) != picks.ndim or any(map(_exceeds, picks.shape, x)) for x in (room, source.shape)):
            raise ValueError(
                f"{name}: an index of shape {picks.shape} must fit in src, of shape {source.shape}, and off axis "
                f"{axis} in shape {self.shape}"
            )
        self.updates, self.places = _corner(source, picks.shape), coordinates_along(self.x, axis, picks)

    def onto(self, x: Node, updates: Node, accumulate: Accumulate) -> Node:
        accumulate = "max" if accumulate and x.dtype == BOOL else accumulate
        return p.scatter(x, updates, *self.places, accumulate=accumulate) if updates.size else x

    def result(self, x: Node) -> Tensor:
        return record(p.reshape_to(x, self.shape))


def _exceeds(length: int, room: int) -> bool:
    return length != room and length > room


def scatter(input: TensorLike, dim: int, index: TensorLike, src: TensorLike = None, *, value: Any = None) -> Tensor:
    """`input` with each element of `src` written at its `index` along `dim`. Of several at a place, the last stays."""
    request = _Scatter("scatter", input, dim, index, value if src is None else src)
    return request.result(request.onto(request.x, request.updates, False))


def scatter_add(input: TensorLike, dim: int, index: TensorLike, src: TensorLike) -> Tensor:
    """As `scatter`, but each element is added."""
    request = _Scatter("scatter_add", input, dim, index, src)
    return request.result(request.onto(request.x, request.updates, True))


def scatter_reduce(
    input: TensorLike, dim: int, index: TensorLike, src: TensorLike, reduce: str, *, include_self: bool = True
) -> Tensor:
    """As `scatter`, but those at one place are combined by "sum", "prod", "mean", "amax" or "amin".

    What was there takes part if `include_self`. A place that no index names keeps it either way.
    """
    if reduce not in _REDUCTIONS:
        raise ValueError(f"scatter_reduce: reduce must be one of {', '.join(_REDUCTIONS)}, not {reduce!r}")
    request = _Scatter("scatter_reduce", input, dim, index, src)
    x, updates = request.x, request.updates
    if not updates.size:
        return request.result(x)
    if reduce in ("amax", "amin"):
        x, updates = (x, updates) if reduce == "amax" else map(order_reversed, (x, updates))
        start = x if include_self else request.onto(x, p.full_like(updates, p.reduce_max.initial(x.dtype)), False)
        peaks = request.onto(start, updates, "max")
        return request.result(peaks if reduce == "amax" else order_reversed(peaks))
    start = x if include_self else request.onto(x, p.full_like(updates, int(reduce == "prod")), False)
    if reduce == "prod":
        return request.result(_times(start, _products_by_place(x, updates, request.places)))
    totals = request.onto(start, updates, True)
    if reduce == "sum":
        return request.result(totals)
    rows = x.shape[: len(request.places)]
    counts = request.onto(p.full(rows, int(include_self), INT64), p.full_like(request.places[0], 1), True)
    counts = p.reshape_to(p.convert(p.maximum(counts, 1), x.dtype), rows + (1,) * (x.ndim - len(rows)))
    return request.result(
        (p.divide if x.dtype.kind in "fc" else p.floor_divide)(totals, p.broadcast_to(counts, x.shape))
    )


def _times(a: Node, b: Node) -> Node:
    return (p.bitwise_and if a.dtype == BOOL else p.multiply)(a, b)


def _products_by_place(x: Node, updates: Node, places: Sequence[Node]) -> Node:
    """A segmented scan: sorted by place, each takes in its earlier neighbours, and the last is written last."""
    count, rows = places[0].size, x.shape[: len(places)]
    keys = p.full_like(places[0], 0)
    for place, length in zip(places, rows, strict=True):
        keys = p.add(p.multiply(keys, length), place)
    order = p.argsort(keys := p.reshape_to(keys, (count,)), axis=0, descending=False)
    keys, factors = p.gather(keys, order), p.gather(p.reshape_to(updates, (count, updates.size // count)), order)
    for distance in (2**k for k in range((count - 1).bit_length())):
        is_same = p.reshape(p.equal(keys, p.framed(keys, 0, [distance], [count], -1)), shape=(count, 1))
        earlier = p.framed(factors, 0, [distance], [count], 1)
        factors = _times(factors, p.where(p.broadcast_to(is_same, factors.shape), earlier, 1))
    ones = p.full((math.prod(rows), factors.shape[1]), 1, x.dtype)
    return p.reshape_to(p.scatter(ones, factors, keys, accumulate=False), x.shape)


def _by_rows(name: str, input: TensorLike, dim: int, index: TensorLike) -> tuple[Node, tuple[int, ...], Node]:
    """`input`, the order that puts `dim` first, and the indices."""
    x, picks = _with_an_axis(as_node(input)), _indices(name, index)
    axis = checked_axis(name, dim, x.shape)
    if picks.ndim != 1:
        raise ValueError(f"{name}: the index must be a vector, not of shape {picks.shape}")
    order = (axis, *(other for other in range(x.ndim) if other != axis))
    return x, order, checked_indices(picks, axis, x.shape[axis], wraps=False)


def index_select(input: TensorLike, dim: int, index: TensorLike) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    x, order, picks = _by_rows("index_select", input, dim, index)
    picked = p.permute(p.gather(p.permute(x, axes=order), picks), axes=p.inverse_order(order))
    return record(picked if as_node(input).shape or picked.size != 1 else p.reshape_to(picked, ()))


def index_add(input: TensorLike, dim: int, index: TensorLike, source: TensorLike, *, alpha: Any = None) -> Tensor:
    """`input` with each slice of `source` along `dim`, times `alpha`, added to the slice at its index."""
    x, order, picks = _by_rows("index_add", input, dim, index)
    rows = _with_an_axis(as_node(source, x.dtype))
    if rows.shape != (wanted := with_length(x.shape, order[0], picks.size)):
        raise ValueError(f"index_add: the source must have shape {wanted}, not {rows.shape}")
    rows = rows if alpha is None else _times(rows, p.broadcast_to(as_node(alpha, x.dtype), rows.shape))
    moved = (p.permute(each, axes=order) for each in (x, rows))
    total = p.scatter(*moved, picks, accumulate="max" if x.dtype == BOOL else True)
    return record(p.reshape_to(p.permute(total, axes=p.inverse_order(order)), as_node(input).shape))


def bincount(input: TensorLike, weights: TensorLike = None, minlength: int = 0) -> Tensor:
    """How often each number from 0 up occurs in a vector, or the sum of its `weights`.

    A traced function cannot read the greatest, so there `minlength` is the length, and a number past it raises.
    """
    values, length = as_node(input), checked_integer("bincount", "minlength", minlength, least=0, is_size=True)
    added = p.full(values.shape, 1, INT64) if weights is None else as_node(weights)
    if values.ndim != 1 or added.shape != values.shape:
        raise ValueError(f"bincount: needs a vector, and weights like it, not shapes {values.shape} and {added.shape}")
    values = _indices("bincount", input)
    if values.size and modes.trace is None:
        length = max(length, int(record(values).max().item()) + 1, 1)
    elif values.size and length == 0:
        raise RuntimeError("bincount: the length depends on data, so a traced function must give it as minlength")
    added = added if weights is None else p.convert(added, floating(added.dtype))
    places = checked_indices(values, 0, length, wraps=False)
    return record(p.scatter(p.full((length,), 0, added.dtype), added, places, accumulate=True))
