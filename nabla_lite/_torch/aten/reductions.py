"""Operators that combine elements: reductions, sorts and products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._array import namespace as nb
from ..._array.operands import as_node, common_shape
from ..._array.statistics import vector_norm
from ..._tracing import Tensor, record
from ...compiler import primitives as p
from ...nn._attention import softmax_parts
from .table import Operands, pulled_back, translate, translates


def _axes(dim: Any) -> Any:
    """To PyTorch, an empty list of them means all."""
    return None if dim == [] else dim


def _over(reduction: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dim=None, keepdim=False: reduction(x, _axes(dim), keepdim)


def _with_position(extreme: Callable[..., Tensor], position: Callable[..., Tensor]) -> Callable[..., Any]:
    def function(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
        """All of the gradient goes to that position."""
        x = x.view(x.shape or 1)
        values, indices = extreme(x.detach(), dim, True), position(x, dim, True)
        if x.requires_grad:
            values = record(p.overwrite(as_node(values), as_node(nb.take_along_axis(x, indices, dim))))
        return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))

    return function


def _variance(x: Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False) -> Tensor:
    return nb.var(x, _axes(dim), correction=1 if correction is None else correction, keepdims=keepdim)


def _sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> tuple[Tensor, Tensor]:
    return nb.sort(x, dim, descending=descending), nb.argsort(x, dim, descending=descending)


def _safe_softmax(x: Tensor, dim: int, _: Any = None) -> Tensor:
    _, weights, total = softmax_parts(x.view(x.shape or 1), dim)
    return weights * (1 / total)


def _addmm(x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """With a `beta` of 0, not even a NaN of `x` counts."""
    product = a @ b if alpha == 1 else a @ b * alpha
    return product if beta == 0 else product + (x if beta == 1 else x * beta)


def _cdist(a: Tensor, b: Tensor, p: float, mode: int | None = None) -> Tensor:
    modes = "use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"
    return nb.cdist(a, b, p, modes[mode or 0])


def _cdist_backward(gradient: Tensor, a: Tensor, b: Tensor, p: float, _: Tensor) -> Any:
    if 0 in (gradient.size, a.size):  # PyTorch then leaves out the batch axes that `a` lacks
        return nb.zeros_like(a)
    batch = common_shape("cdist", [a.shape[:-2], b.shape[:-2]])
    return pulled_back(gradient, lambda a: _cdist(a, b, p, 2), a.expand(*batch, -1, -1))


def _pdist(x: Tensor, p: float = 2) -> Tensor:
    first, second = np.triu_indices(int(x.shape[0]), 1)
    return vector_norm(x[first] - x[second], axis=-1, ord=p)


def _search(table: Tensor, x: Any, right: bool) -> Tensor:
    return nb.searchsorted(table, x, side="right" if right else "left")


translate(
    Operands.PROMOTED,
    {
        "sum.default,dim_IntList": _over(nb.sum),
        "mean.default,dim": _over(nb.mean),
        "prod.default,dim_int": _over(nb.prod),
        "cumsum": nb.cumsum,
        "cumprod": lambda x, dim: nb.cumulative_prod(x, axis=dim),
        "var.correction": _variance,
        "var.dim": lambda x, dim, unbiased=True, keepdim=False: _variance(
            x, dim, correction=int(unbiased), keepdim=keepdim
        ),
        "var_mean.correction": lambda x, dim=None, correction=None, keepdim=False: (
            _variance(x, dim, correction=correction, keepdim=keepdim),
            nb.mean(x, _axes(dim), keepdim),
        ),
        "logsumexp": _over(nb.logsumexp),
        "linalg_vector_norm": lambda x, ord=2, dim=None, keepdim=False: vector_norm(
            x, axis=_axes(dim), keepdims=keepdim, ord=ord
        ),
        "_softmax": lambda x, dim, _: nb.softmax(x, dim),
        "_log_softmax": lambda x, dim, _: nb.log_softmax(x, dim),
        "_safe_softmax": _safe_softmax,
        "_softmax_backward_data": lambda g, y, dim, _: y * (g - (g * y).sum(dim, keepdims=True)),
        "_log_softmax_backward_data": lambda g, y, dim, _: g - y.exp() * g.sum(dim, keepdims=True),
        "mm bmm mv dot": nb.matmul,
        "addmm baddbmm addmv": _addmm,
        "_cdist_forward": _cdist,
        "_cdist_backward": _cdist_backward,
        "_pdist_forward": _pdist,
        "_pdist_backward": lambda g, x, p, _: pulled_back(g, lambda x: _pdist(x, p), x),
    },
)
translate(
    Operands.UNCHANGED,
    {
        "amax max": _over(nb.max),
        "amin min": _over(nb.min),
        "argmax": _over(nb.argmax),
        "argmin": _over(nb.argmin),
        "max.dim": _with_position(nb.max, nb.argmax),
        "min.dim": _with_position(nb.min, nb.argmin),
        "any.default,dim,dims": nb.any,
        "all.default,dim,dims": nb.all,
        "sort.default,stable": _sort,
        "topk": nb.topk,
        "bucketize.Tensor": lambda x, table, out_int32=False, right=False: _search(table, x, right),
    },
)


@translates(
    "searchsorted.Tensor",
    Operands.COMPARED,
    lambda table, x, **options: table.ndim == 1 and options.get("sorter") is None,
)
def _searchsorted(table: Tensor, x: Tensor, right: bool = False, side: str | None = None, **_: Any) -> Tensor:
    return _search(table, x, right or side == "right")
