"""Reads an image between its pixels: at even steps, or anywhere. Each result is a weighted sum of a few *taps*."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from .._array.creation import arange, ones_like
from .._array.devices import ANYWHERE
from .._array.elementwise import where
from .._array.manipulation import broadcast_arrays, moveaxis, stack
from .._array.mixed_precision import full_precision
from .._array.operands import TensorLike, as_node
from .._array.repetition import repeat
from .._array.rounding import nan_to_num
from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import Lengths, divides, is_symbolic
from . import _pooling
from ._layer import FunctionLayer, settings
from ._operands import as_tensor, narrowed, require_choice, shaped, widened
from ._spatial import Size, per_axis

Taps = list[tuple[Tensor, Tensor | None]]  # positions along one axis, as floats, each with its weight if that is not 1
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_UNWEIGHTED = ("nearest", "nearest-exact", "area")


def _cubic(distance: Tensor, a: float = -0.75) -> Tensor:
    """Keys's kernel."""
    near, far = (
        ((a + 2) * distance - (a + 3)) * distance * distance + 1,
        ((distance - 5) * distance + 8) * distance * a - 4 * a,
    )
    return where(distance <= 1, near, where(distance < 2, far, 0))


def _taps_around(place: Tensor, is_cubic: bool) -> Taps:
    left = place.detach().floor()
    past = place - left
    if is_cubic:
        return [(left + n, _cubic(past - n if n < 1 else n - past)) for n in (-1, 0, 1, 2)]
    return [(left, 1 - past), (left + 1, past)]


def _weighted_sum(terms: Sequence[tuple[Tensor, Tensor | None]]) -> Tensor:
    return functools.reduce(operator.add, (value if weight is None else value * weight for value, weight in terms))


def _inside(position: Tensor, length: int) -> Tensor:
    """As an index that is sure to be in range."""
    return nan_to_num(position.detach()).clip(0, length).long().clip(0, length - 1)


def _picked(x: Tensor, *indices: Tensor) -> Tensor:
    return record(p.gather(as_node(x), *map(as_node, broadcast_arrays(*indices))))


def _smoothing_taps(centres: Tensor, length: int, ratio: float, is_cubic: bool) -> Taps:
    """When an image shrinks, the kernel widens to take in every pixel."""
    stretch = max(float(ratio), 1.0)
    reach = stretch * (1 + is_cubic)
    positions = [(centres - reach + 0.5).floor().clip(0) + n for n in range(2 * math.ceil(reach) + 1)]
    distances = [((position - centres + 0.5) / stretch).abs() for position in positions]
    weights = [_cubic(distance, -0.5) if is_cubic else (1 - distance).clip(0) for distance in distances]
    weights = [where(position < length, weight, 0) for position, weight in zip(positions, weights, strict=True)]
    total = functools.reduce(operator.add, weights)
    return [
        (position, weight / where(total == 0, 1, total)) for position, weight in zip(positions, weights, strict=True)
    ]


def _resized_axis(
    x: Tensor, axis: int, count: int, scale: float | None, mode: str, aligns: bool, smooths: bool
) -> Tensor:
    length, places = (
        x.shape[axis],
        arange(count, dtype="float64" if x.dtype == "float64" else "float32", device=ANYWHERE),
    )
    is_regular = scale is None or (not is_symbolic(length) and scale * length == count) or scale % 1 == 0
    if mode in _UNWEIGHTED and is_regular and divides(length, count):
        return repeat(x, count // length, axis)
    if mode not in (*_UNWEIGHTED, "bicubic") and not is_symbolic(count - length) and count == length:
        return x
    ratio = ((length - 1) / (count - 1) if count > 1 else 0.0) if aligns else 1 / scale if scale else length / count
    if mode in _UNWEIGHTED:
        taps: Taps = [(((places + 0.5 * (mode != "nearest")) * ratio).float().floor(), None)]
    elif smooths:
        taps = _smoothing_taps((places + 0.5) * ratio, length, ratio, mode == "bicubic")
    else:
        places = places * ratio if aligns else (places + 0.5) * ratio - 0.5
        taps = _taps_around(places if mode == "bicubic" else places.clip(0), mode == "bicubic")
    rows, column = moveaxis(x, axis, 0), (count, *[1] * (x.ndim - 1))
    terms = [
        (_picked(rows, _inside(at, length)), None if weight is None else weight.view(column)) for at, weight in taps
    ]
    return moveaxis(_weighted_sum(terms), 0, axis)


def resized(
    x: Tensor, counts: Lengths, scales: Sequence[float | None], mode: str, aligns: bool = False, smooths: bool = False
) -> Tensor:
    """A scale, where there is one, places the samples, and otherwise the ratio of the lengths does."""
    result = x if mode in _UNWEIGHTED else widened(x)
    for axis, count, scale in reversed(list(zip(range(2, x.ndim), counts, scales, strict=True))):
        result = _resized_axis(result, axis, count, scale, mode, aligns, smooths)
    return result.clone() if mode in _UNWEIGHTED else narrowed(result, x)


def interpolate(
    input: TensorLike,
    size: Size | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the axes after (N, C), to `size` or by `scale_factor`.

    The modes are "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" and "trilinear".
    """
    x = as_tensor(input)
    require_choice("interpolate", "mode", mode, (*_UNWEIGHTED, *_RANKS))
    if not 1 <= (rank := x.ndim - 2) <= 3 or _RANKS.get(mode, rank) != rank or 0 in x.shape[2:]:
        raise ValueError(f"interpolate: mode {mode!r} cannot resize the axes after (N, C) of shape {x.shape}")
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: needs either size or scale_factor")
    if (align_corners is not None and mode in _UNWEIGHTED) or (antialias and _RANKS.get(mode) != 2):
        raise ValueError(f"interpolate: mode {mode!r} has no {'antialias' if antialias else 'align_corners'}")
    scales: list[Any] = list(scale_factor) if isinstance(scale_factor, Sequence) else [scale_factor] * rank
    if len(scales) != rank:
        raise ValueError(f"interpolate: scale_factor must be one number or {rank}, not {scale_factor}")
    if size is None:
        size = [n * int(s) if s % 1 == 0 else math.floor(n * s) for n, s in zip(x.shape[2:], scales, strict=True)]
    counts = per_axis("interpolate", "the output size", size, rank, is_size=True)
    if mode == "area":
        pooled: Tensor = getattr(_pooling, f"adaptive_avg_pool{rank}d")(x, counts)
        return pooled
    return resized(x, counts, [None] * rank if recompute_scale_factor else scales, mode, bool(align_corners), antialias)


def _reflected(place: Tensor, length: int, aligns: bool) -> Tensor:
    low, span = (0, length - 1) if aligns else (-0.5, length)
    if span == 0:
        return place * 0
    beyond = (place - low).abs()
    return where((beyond.detach() / span).floor() % 2 == 0, beyond % span, span - beyond % span) + low


def _padded(place: Tensor, length: int, padding_mode: str, aligns: bool) -> Tensor:
    """The place in the image that stands for one outside it. On the border, the gradient is 0."""
    if padding_mode == "zeros":
        return place
    place = _reflected(place, length, aligns) if padding_mode == "reflection" else place
    return where(place > 0, where(place < length - 1, place, length - 1), 0)


def grid_sample(
    input: TensorLike,
    grid: TensorLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Reads (N, C, H, W) at the (x, y) of a grid (N, H', W', 2), or a volume at (x, y, z). The image spans -1 to 1."""
    x, points, aligns = widened(input), widened(grid), bool(align_corners)
    rank = x.ndim - 2
    require_choice("grid_sample", "mode", mode, ("bilinear", "nearest", "bicubic")[: 3 if rank == 2 else 2])
    require_choice("grid_sample", "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    fits = points.ndim == x.ndim and (points.shape[0], points.shape[-1]) == (x.shape[0], rank)
    if rank not in (2, 3) or not fits or 0 in x.shape[2:]:
        raise ValueError(
            "grid_sample: needs shapes (N, C, H, W) and (N, H', W', 2), or (N, C, D, H, W) and (N, D', H', W', 3), "
            f"not {x.shape} and {points.shape}"
        )

    def taps_along(coordinate: Tensor, length: int) -> Taps:
        place = (coordinate + 1) / 2 * (length - 1) if aligns else ((coordinate + 1) * length - 1) / 2
        if mode == "bicubic":
            return [(_padded(at, length, padding_mode, aligns), weight) for at, weight in _taps_around(place, True)]
        place = _padded(place, length, padding_mode, aligns)
        return [(place.round(), None)] if mode == "nearest" else _taps_around(place, False)

    pixels, terms = moveaxis(x, 1, -1), []
    examples = arange(x.shape[0], device=ANYWHERE).view(x.shape[0], *[1] * rank)
    for corner in itertools.product(*map(taps_along, points.unbind(-1)[::-1], x.shape[2:])):
        places = [(at, length) for (at, _), length in zip(corner, x.shape[2:], strict=True)]
        is_inside = functools.reduce(operator.and_, ((at >= 0) & (at <= length - 1) for at, length in places))
        value = where(is_inside[..., None], _picked(pixels, examples, *itertools.starmap(_inside, places)), 0)
        weights = [weight[..., None] for _, weight in corner if weight is not None]
        terms.append((value, functools.reduce(operator.mul, weights) if weights else None))
    return narrowed(moveaxis(_weighted_sum(terms), -1, 1), input, grid)


@full_precision
def affine_grid(theta: TensorLike, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that maps an output of shape `size` through each matrix of `theta`."""
    if (rank := len(size) - 2) not in (2, 3):
        raise ValueError(f"affine_grid: size must be (N, C, H, W) or (N, C, D, H, W), not {tuple(size)}")
    matrices, axes = widened(shaped("affine_grid", "theta", theta, (size[0], rank, rank + 1))), []
    for axis, length in enumerate(size[2:]):
        steps = 2 * arange(length, dtype=matrices.dtype, device=ANYWHERE) - (length - 1)
        axes.append((steps / (max(length - 1, 1) if align_corners else length)).view(length, *[1] * (rank - 1 - axis)))
    points = stack(broadcast_arrays(*axes[::-1], ones_like(axes[0])), -1)
    return narrowed((points.view(math.prod(size[2:]), rank + 1) @ matrices.mT).view(size[0], *size[2:], rank), theta)


class Upsample(FunctionLayer):
    """`interpolate` as a layer."""

    _function = staticmethod(interpolate)

    def __init__(
        self,
        size: Size | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        scales = (
            tuple(map(float, scale_factor))
            if isinstance(scale_factor, Sequence)
            else scale_factor and float(scale_factor)
        )
        options = {"mode": mode, "align_corners": align_corners, "recompute_scale_factor": recompute_scale_factor}
        super().__init__(size=size, scale_factor=scales, **options)

    def extra_repr(self) -> str:
        return settings(self, "size" if self.scale_factor is None else "scale_factor", "mode")
