"""Convolution, pooling and resampling, over any number of axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._array import namespace as nb
from ..._array.devices import ANYWHERE
from ..._array.operands import as_node
from ..._tracing import Tensor, record
from ...compiler import primitives as p
from ...compiler.ir.dtypes import kind_of
from ...nn import functional
from ...nn._pooling import overlaps_much, window_layout
from ...nn._resampling import resized
from .table import Operands, pulled_back, translate, translates, zeros_of

Sizes = Sequence[int]


@translates("convolution")
def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    stride, padding, dilation, is_transposed, extra, groups = options
    if is_transposed:
        return getattr(functional, f"conv_transpose{x.ndim - 2}d")(
            x, weight, bias, stride, padding, extra, groups, dilation
        )
    return getattr(functional, f"conv{x.ndim - 2}d")(x, weight, bias, stride, padding, dilation, groups)


@translates("convolution_backward")
def _convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, _: Any, *options: Any) -> Any:
    found = pulled_back(gradient, lambda x, weight: _convolution(x, weight, None, *options[:-1]), x, weight)
    return *found, gradient.sum((0, *range(2, gradient.ndim)))


def _max_pool(rank: int, x: Tensor, sizes: Sizes, stride: Sizes = (), *options: Any) -> tuple[Tensor, Tensor]:
    """The values alone may have a cheaper way, and the indices are dead code in inference."""
    pool = functools.partial(getattr(functional, f"max_pool{rank}d"), x, sizes, stride or None, *options)
    return pool(), pool(return_indices=True)[1]


def _sent_to(rank: int, gradient: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    planes = zeros_of((*x.shape[:-rank], math.prod(x.shape[-rank:])), gradient)
    return nb.scatter_add(planes, -1, indices.flatten(-rank), gradient.flatten(-rank)).view(x.shape)


def _max_pool_backward(rank: int, gradient: Tensor, x: Tensor, sizes: Sizes, stride: Sizes, *rest: Any) -> Any:
    """Where each element is in few windows, it asks those whether they chose it, which beats a scatter."""
    (*options, indices), space = rest, x.shape[-rank:]
    sizes, layout = window_layout("max_pool", space, sizes, stride or None, *options)
    if overlaps_much(sizes, layout):
        return _sent_to(rank, gradient, x, indices)
    positions = nb.arange(math.prod(space), dtype="int32" if math.prod(space) < 2**31 else "int64", device=ANYWHERE)
    spaced = (*indices.shape[:-rank], *(n for length in indices.shape[-rank:] for n in (length, 1)))
    is_chosen = record(p.sliding(as_node(positions.view(space)), sizes, **layout)) == indices.astype(
        positions.dtype
    ).view(spaced)
    shares = nb.where(is_chosen, gradient.view(spaced), 0)
    return pulled_back(shares, lambda x: record(p.sliding(as_node(x), sizes, **layout)), zeros_of(x.shape, gradient))


def _avg_pool(rank: int, x: Tensor, sizes: Sizes, stride: Sizes = (), *options: Any) -> Any:
    """The mean of integers is truncated, when it is converted back."""
    return getattr(functional, f"avg_pool{rank}d")(
        x if kind_of(x.dtype) == "f" else x.double(), sizes, stride or None, *options
    )


def _linear_backward(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda gradient, x, *args: pulled_back(gradient, lambda x: forward(x, *args), zeros_of(x.shape, gradient))


def _pooling(rank: int) -> dict[str, Callable[..., Any]]:
    average, adaptive = functools.partial(_avg_pool, rank), getattr(functional, f"adaptive_avg_pool{rank}d")
    return {
        f"max_pool{rank}d_with_indices": functools.partial(_max_pool, rank),
        f"max_pool{rank}d_with_indices_backward": functools.partial(_max_pool_backward, rank),
        f"adaptive_max_pool{rank}d": functools.partial(
            getattr(functional, f"adaptive_max_pool{rank}d"), return_indices=True
        ),
        f"adaptive_max_pool{rank}d_backward": functools.partial(_sent_to, rank),
        f"avg_pool{rank}d": average,
        f"avg_pool{rank}d_backward": _linear_backward(average),
        f"_adaptive_avg_pool{rank}d": adaptive,
        f"_adaptive_avg_pool{rank}d_backward": lambda g, x: _linear_backward(adaptive)(g, x, g.shape[-rank:]),
    }


def _upsampling(name: str, mode: str) -> None:
    is_weighted, smooths = not mode.startswith("nearest"), name.endswith("_aa")

    def forward(x: Tensor, size: Sizes, *rest: Any) -> Tensor:
        scales = [*rest[is_weighted:], *[None] * len(size)][: len(size)]
        return resized(x, tuple(size), scales, mode, is_weighted and rest[0], smooths)

    def by_either(x: Tensor, size: Sizes | None, *rest: Any) -> Tensor:
        return functional.interpolate(x, size, rest[-1], mode, rest[0] if is_weighted else None, antialias=smooths)

    def backward(gradient: Tensor, size: Sizes, shape: Sizes, *rest: Any) -> Any:
        return pulled_back(gradient, lambda x: forward(x, size, *rest), zeros_of(shape, gradient))

    for names, function in ((name, forward), (f"{name}.vec", by_either), (f"{name}_backward", backward)):
        translates(names, accepts=lambda x, *_: x.is_floating_point() or not is_weighted)(function)


def _grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool) -> Tensor:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return functional.grid_sample(x, grid, modes[mode], paddings[padding], aligns)


translate(
    Operands.WIDENED,
    {
        **_pooling(2),
        **_pooling(3),
        "avg_pool1d": functools.partial(_avg_pool, 1),
        "adaptive_avg_pool1d": functional.adaptive_avg_pool1d,
        "grid_sampler_2d grid_sampler_3d": _grid_sample,
        "grid_sampler_2d_backward grid_sampler_3d_backward": lambda gradient, x, grid, *options: pulled_back(
            gradient, lambda x, grid: _grid_sample(x, grid, *options[:-1]), x, grid
        ),
        "im2col": functional.unfold,
        "col2im": functional.fold,
    },
)
for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), start=1):
    _upsampling(f"upsample_nearest{_rank}d", "nearest")
    _upsampling(f"_upsample_nearest_exact{_rank}d", "nearest-exact")
    _upsampling(f"upsample_{_linear}{_rank}d", _linear)
_upsampling("upsample_bicubic2d", "bicubic")
_upsampling("_upsample_bilinear2d_aa", "bilinear")
_upsampling("_upsample_bicubic2d_aa", "bicubic")
