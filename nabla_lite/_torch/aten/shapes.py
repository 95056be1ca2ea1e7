"""Operators that make tensors, or move their elements. Strides are the business of `stages.py`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ... import _random
from ..._array import namespace as nb
from ..._array.axes import with_length
from ..._array.devices import ANYWHERE
from ..._array.indexing import assigned
from ..._array.operands import as_node
from ..._tracing import Tensor, record
from ...compiler import primitives as p
from ...compiler.ir.dtypes import kind_of
from ...compiler.primitives.windows import span_of, strided
from ...nn import functional
from ..layouts import fills_its_storage
from .table import Operands, pulled_back, translate, translates, zeros_of

_NO_END = 2**62


def _full(shape: Sequence[int], value: Any = 0, *, dtype: Any) -> Tensor:
    return nb.full(tuple(shape), value, dtype=dtype, device=ANYWHERE)


def _arange(*bounds: Any, dtype: Any) -> Tensor:
    """To count in integers, PyTorch rounds the start and the step. For int64, it does so before it finds the length."""
    if kind_of(dtype) == "f" or not any(isinstance(x, float) for x in bounds):
        return nb.arange(*bounds, dtype=dtype, device=ANYWHERE)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    count = len(range(int(start), int(stop), int(step))) if dtype == "int64" else math.ceil((stop - start) / step)
    return nb.arange(count, device=ANYWHERE) * int(step) + int(start)


def _along(x: Tensor, dim: int, index: Any) -> tuple[Any, ...]:
    return *[slice(None)] * (dim % x.ndim), index


def _slice(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> tuple[Any, ...]:
    return _along(x, dim, slice(start, None if type(end) is int and end >= _NO_END else end, step))


def _split(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    return [x[_slice(x, dim, *ends)] for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def _squeeze(x: Tensor, dims: Any = None) -> Tensor:
    named = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    return nb.squeeze(x, [dim for dim in named if x.ndim and x.shape[dim] == 1])


def _cat(tensors: Sequence[Tensor], dim: int = 0, *, dtype: Any) -> Tensor:
    """An empty vector goes with any shape."""
    parts = [x.astype(dtype) for x in tensors if x.ndim != 1 or x.shape[0] != 0]
    return nb.concat(parts, dim) if parts else tensors[0]


def _diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> tuple[Tensor, tuple[Any, ...]]:
    """The matrices last, and the index of their diagonals."""
    above, below = max(offset, 0), max(-offset, 0)
    steps = nb.arange(max(min(x.shape[dim1] - below, x.shape[dim2] - above), 0), device=ANYWHERE)
    return nb.moveaxis(x, (dim1, dim2), (-2, -1)), (..., steps + below, steps + above)


def _diagonal_scatter(x: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return nb.moveaxis(record(assigned(*_diagonal(x, offset, dim1, dim2), src)), (-2, -1), (dim1, dim2))


def _unfold(x: Tensor, dim: int, size: int, step: int) -> Any:
    if x.ndim and size:
        return x.unfold(dim, size, step)
    return (
        zeros_of((*with_length(x.shape, dim % x.ndim, x.shape[dim] // step + 1), 0), x) if x.ndim else x.view(1)[:size]
    )


def _padding(mode: str, rank: int) -> dict[str, Any]:
    name = f"{mode.replace('reflect', 'reflection').replace('replicate', 'replication')}_pad{rank}d"
    return {
        name: lambda x, widths: functional.pad(x, widths, mode),
        f"{name}_backward": lambda gradient, x, widths: pulled_back(
            gradient, lambda x: functional.pad(x, widths, mode), x
        ),
    }


def _constant_pad(x: Tensor, widths: Sequence[int], value: Any = 0) -> Tensor:
    """It may crop more on one side than there is, if it pads the other."""
    before, after, first = widths[-2::-2], widths[::-2], x.ndim - len(widths) // 2
    lengths = [n + ahead + behind for n, ahead, behind in zip(x.shape[first:], before, after, strict=True)]
    return record(p.framed(as_node(x), first, before, lengths, value))


translate(
    Operands.UNCHANGED,
    {
        "alias clone _to_copy lift_fresh lift_fresh_copy": lambda x: x,
        "prims::convert_element_type": lambda x, _: x,
        "detach": lambda x: x.detach(),
        "copy": lambda x, src, non_blocking=False: src.view(src.shape[max(src.ndim - x.ndim, 0) :]).expand(x.shape),
        "view _unsafe_view": nb.reshape,
        "permute": nb.permute_dims,
        "t": lambda x: x.t(),
        "transpose.int": lambda x, dim0, dim1: x.swapdims(dim0, dim1),
        "expand": lambda x, shape, implicit=False: x.expand(shape),
        "unsqueeze": nb.expand_dims,
        "squeeze.default,dim,dims": _squeeze,
        "select.int": lambda x, dim, index: x[_along(x, dim, index)],
        "slice.Tensor": lambda x, *args: x[_slice(x, *args)],
        "select_scatter": lambda x, src, dim, index: record(assigned(x, _along(x, dim, index), src)),
        "slice_scatter": lambda x, src, *args: record(assigned(x, _slice(x, *args), src)),
        "split_with_sizes": _split,
        "unbind.int": nb.unstack,
        "cat": _cat,
        "flip": nb.flip,
        "repeat": nb.tile,
        "tril": nb.tril,
        "triu": nb.triu,
        "diagonal": lambda x, *args: Tensor.__getitem__(*_diagonal(x, *args)),
        "diagonal_scatter": _diagonal_scatter,
        "unfold": _unfold,
        "unfold_backward": lambda gradient, shape, *args: pulled_back(
            gradient, lambda x: _unfold(x, *args), zeros_of(shape, gradient)
        ),
        "constant_pad_nd": _constant_pad,
        **{
            name: f
            for mode in ("reflect", "replicate")
            for rank in (1, 2, 3)
            for name, f in _padding(mode, rank).items()
        },
        "full": _full,
        "empty.memory_format empty_strided empty_permuted": lambda shape, *_, dtype: _full(shape, dtype=dtype),
        "new_empty_strided": lambda x, shape, strides, *, dtype: _full(shape, dtype=dtype),
        "full_like fill.Scalar,Tensor": lambda x, value, *, dtype: _full(x.shape, value, dtype=dtype),
        "scalar_tensor": lambda value, *, dtype: _full((), value, dtype=dtype),
        "arange.default,start,start_step": _arange,
        # Under `torch.compile` these stay with PyTorch's generator. They are for `from_torch`.
        "rand": lambda shape, *, dtype: _random.rand(shape, dtype=dtype, device=ANYWHERE),
        "randn": lambda shape, *, dtype: _random.randn(shape, dtype=dtype, device=ANYWHERE),
        "rand_like": lambda x, *, dtype: _random.rand_like(x, dtype=dtype),
        "randn_like": lambda x, *, dtype: _random.randn_like(x, dtype=dtype),
        "randperm": lambda count: _random.randperm(count, device=ANYWHERE),
        "bernoulli.default,p": lambda x, p=None: _random.rand(x.shape, device=ANYWHERE) < (x if p is None else p),
    },
)


@translates("as_strided", Operands.UNCHANGED, lambda x, *_: fills_its_storage(x) and x.is_contiguous())
def _as_strided(x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None) -> Tensor:
    if math.prod(shape) == 0:
        return zeros_of(shape, x)
    part = x.view(-1)[offset or 0 :][: span_of(tuple(shape), tuple(strides))]
    return record(strided(as_node(part), tuple(shape), tuple(strides)))
