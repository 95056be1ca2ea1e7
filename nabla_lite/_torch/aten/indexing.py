"""Operators that take their indices from data."""

from collections.abc import Sequence
from typing import Any

import torch

from ..._array import namespace as nb
from ..._array.indexing import assigned
from ..._array.operands import as_node
from ..._array.scattering import coordinates_along
from ..._tracing import Tensor, record
from ...compiler import primitives as p
from ...nn import functional
from ...nn._embedding_bag import bag_numbers, first_greatest
from .table import Operands, pulled_back, translate, translates, zeros_of

_BAG_MODES = "sum", "mean", "max"
Indices = Sequence[Tensor | None]


def _key(indices: Indices) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _has_no_mask(x: Any, indices: Sequence[Any], *_: Any) -> bool:
    """How much a mask picks depends on data."""
    return not any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in indices)


def _has_a_fixed_shape(x: Any, indices: Sequence[Any], values: Any, *_: Any) -> bool:
    """One number can go under a mask whatever that picks."""
    masks = [index.dtype == torch.bool and index.ndim > 0 for index in indices if index is not None]
    return _has_no_mask(x, indices) or (masks == [True] and all(type(n) is int and n == 1 for n in values.shape))


translates("index.Tensor _unsafe_index.Tensor", Operands.UNCHANGED, _has_no_mask)(lambda x, indices: x[_key(indices)])


@translates("index_put _unsafe_index_put", Operands.UNCHANGED, _has_a_fixed_shape)
def _index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    """Indexed axes that are adjacent go first, so that each index stands for a whole row."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    arrays, how = (
        [index for index in indices if index is not None],
        "max" if accumulate and x.dtype == "bool" else accumulate,
    )
    if not axes or axes[0] == 0 or axes[-1] - axes[0] >= len(axes) or arrays[0].dtype == "bool":
        return record(assigned(x, _key(indices), values, how))  # type: ignore[arg-type]
    leading, shape = range(axes[0]), x[_key(indices)].shape
    rank = len(shape) - x.ndim + len(axes)
    rows = nb.moveaxis(values.view(values.shape[-len(shape) :]).expand(shape), leading, range(rank, rank + axes[0]))
    turned = nb.moveaxis(x, leading, places := range(len(axes), len(axes) + axes[0]))
    return nb.moveaxis(record(assigned(turned, tuple(arrays), rows, how)), places, leading)  # type: ignore[arg-type]


def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if index.size == 0:
        return zeros_of(index.shape, x)
    source, picks = (as_node(each if each.ndim else each.view(1)) for each in (x, index))
    return record(p.gather(source, *coordinates_along(source, dim % source.ndim, picks)))


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = nb.broadcast_arrays(x, mask)
    turns = nb.where(mask.flatten(), nb.cumsum(mask) - 1, 0)
    return nb.where(mask, nb.take(source, turns).view(x.shape), x) if source.size else x


def _scatter_with(x: Tensor, dim: int, index: Tensor, src: Any, reduce: str) -> Tensor:
    return nb.scatter_reduce(x, dim, index, src, "sum" if reduce == "add" else "prod")


translates("take", Operands.UNCHANGED)(lambda x, index: x.flatten()[index])
translate(Operands.UNCHANGED, {"gather": _gather, "index_select": nb.index_select, "masked_scatter": _masked_scatter})
translate(
    Operands.WIDENED,
    {
        "scatter.src,value": nb.scatter,
        "scatter.reduce,value_reduce": _scatter_with,
        "scatter_add": nb.scatter_add,
        "scatter_reduce.two": nb.scatter_reduce,
        "index_add": nb.index_add,
    },
)


@translates("embedding", Operands.UNCHANGED, lambda weight, ids, padding=-1, scales=False, *_: not scales)
def _embedding(weight: Tensor, ids: Tensor, padding: int = -1, *_: bool) -> Tensor:
    return functional.embedding(ids, weight, None if padding < 0 else padding)


@translates("embedding_dense_backward")
def _embedding_backward(gradient: Tensor, ids: Tensor, count: int, padding: int, scales: bool) -> Tensor:
    ids, rows = ids.flatten(), gradient.view(ids.size, gradient.shape[-1])
    rows = rows / nb.bincount(ids, minlength=count)[ids][:, None] if scales else rows
    rows = rows if padding < 0 else nb.where(ids[:, None] == padding, 0, rows)
    return nb.index_add(zeros_of((count, rows.shape[1]), rows), 0, ids, rows)


def _bags(weight: Tensor, ids: Tensor, offsets: Tensor, mode: int, shares: Any, count: int, padding: int) -> Tensor:
    """The first `count` of them."""
    options = {"mode": _BAG_MODES[mode], "per_sample_weights": shares, "padding_idx": None if padding < 0 else padding}
    return functional.embedding_bag(ids, weight, offsets, **options)[:count]


def _is_dense(
    weight: Any, ids: Any, offsets: Any, scales: bool = False, mode: int = 0, sparse: bool = False, *_: Any
) -> bool:
    return not (scales or sparse)


@translates("_embedding_bag _embedding_bag_forward_only", accepts=_is_dense)
def _embedding_bag(
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scales: bool = False,
    mode: int = 0,
    sparse: bool = False,
    shares: Tensor | None = None,
    include_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Any, ...]:
    """And, for the gradient: each id's bag, each bag's size, and the ids of the maxima."""
    count, bags = offsets.shape[0] - include_last_offset, bag_numbers(offsets, ids.size)
    counted = nb.where(ids == padding, offsets.shape[0], bags)
    sizes = nb.bincount(counted, minlength=offsets.shape[0] + 1)[:count]
    greatest = sizes
    if _BAG_MODES[mode] == "max":
        turns = first_greatest(functional.embedding(ids, weight), counted, offsets.shape[0] + 1)[:count]
        greatest = nb.where(sizes[:, None] > 0, ids[turns], 0) if ids.size else turns
    return _bags(weight, ids, offsets, mode, shares, count, padding), bags, sizes, greatest


@translates("_embedding_bag_backward", accepts=lambda *args: not (args[7] or args[9]))
def _embedding_bag_backward(
    gradient: Tensor,
    ids: Tensor,
    offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    greatest: Tensor,
    rows: int,
    scales: bool,
    mode: int,
    sparse: bool,
    shares: Tensor | None,
    padding: int = -1,
) -> Any:
    table, count = zeros_of((rows, gradient.shape[1]), gradient), gradient.shape[0]
    if _BAG_MODES[mode] == "max":
        return nb.scatter_add(table, 0, greatest, nb.where(sizes[:count, None] > 0, gradient, 0))
    return pulled_back(gradient, lambda weight: _bags(weight, ids, offsets, mode, shares, count, padding), table)


@translates("_embedding_bag_per_sample_weights_backward")
def _shares_backward(
    gradient: Tensor, weight: Tensor, ids: Tensor, offsets: Tensor, _: Tensor, mode: int, padding: int = -1
) -> Any:
    count = gradient.shape[0]
    return pulled_back(
        gradient, lambda shares: _bags(weight, ids, offsets, mode, shares, count, padding), zeros_of(ids.shape, weight)
    )
