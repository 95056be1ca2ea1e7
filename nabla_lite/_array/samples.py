"""Summaries of samples, and interpolation between them. Values and arguments are NumPy's."""

import math
from typing import Any

import numpy as np

from .._tracing import Tensor, record
from ..compiler import primitives as p
from ..compiler.ir import FLOAT64, INT64
from .axes import Axes, one_spelling
from .dtypes import at_least_float32, floating
from .elementwise import clip, isnan, where
from .manipulation import concat, moveaxis
from .mixed_precision import full_precision
from .operands import TensorLike, as_node, promoted, python_type
from .ordering import argsort, searchsorted, sort
from .reductions import Request
from .rounding import ceil, floor, round

_METHODS = {"linear": None, "midpoint": None, "lower": floor, "higher": ceil, "nearest": round}


def _between(low: Tensor, high: Tensor, share: Tensor) -> Tensor:
    """Measured from the nearer end, so that both are exact. An infinite end counts only if it has a share."""
    is_tame = low.isfinite() & high.isfinite()
    gap, tame_share = where(is_tame, high - low, 0), where(is_tame, share, 0)
    mixed = where(share < 0.5, low + gap * tame_share, high - gap * (1 - tame_share))
    return where(is_tame, mixed, where(share == 0, low, where(share == 1, high, low + high)))


def _quantile(request: Request, q: TensorLike, method: str) -> Tensor:
    name, shape, count = request.name, request.x.shape, request.count
    if method not in _METHODS:
        raise ValueError(f"{name}: method must be one of {', '.join(map(repr, _METHODS))}, not {method!r}")
    if not isinstance(q, Tensor) and not (
        0 <= q <= 1 if python_type(q) else np.all(np.abs(np.subtract(q, 0.5)) <= 0.5)
    ):
        raise ValueError(f"{name}: q must be from 0 to 1, not {q}")
    if count == 0:
        raise ValueError(f"{name}: axes {request.axes} of shape {shape} hold no elements")
    kept = [length for axis, length in enumerate(shape) if axis not in request.axes]
    rows = moveaxis(record(request.widened()), request.axes, range(-len(request.axes), 0)).reshape(*kept, count)
    ordered, levels = (
        moveaxis(sort(rows), -1, 0),
        record(p.convert(as_node(q, None if isinstance(q, Tensor) else FLOAT64), FLOAT64)),
    )
    is_valid = (levels >= 0) & (levels <= 1)
    place = where(is_valid, levels, 0) * (count - 1)
    place = rounding(place) if (rounding := _METHODS[method]) else place
    low, high = (ordered[end(place).astype(INT64)] for end in (floor, ceil))
    share = (place - floor(place)).reshape(*levels.shape, *[1] * len(kept)).astype(ordered.dtype)
    found = _between(low, high, where(share > 0, 0.5, share) if method == "midpoint" else share)
    found = where(isnan(ordered[-1]) | ~is_valid.reshape(share.shape), math.nan, found).astype(
        floating(request.x.dtype)
    )
    whole = [1 if axis in request.axes else length for axis, length in enumerate(shape)]
    return found.reshape(*levels.shape, *whole) if request.keepdims else found


def quantile(
    x: TensorLike,
    /,
    q: TensorLike,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    method: str = "linear",
    **spellings: Any,
) -> Tensor:
    """The value below which the share `q` of the elements lie. The axes of `q` come first. NaN if any element is.

    Between two elements, `method` is "linear", "lower", "higher", "nearest" or "midpoint".
    """
    method = one_spelling("quantile", method, "linear", spellings, "interpolation")
    return _quantile(Request("quantile", x, axis, keepdims, spellings), q, method)


def median(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, **spellings: Any) -> Tensor:
    """The middle value along `axis`.

    Of an even number of elements, the mean of the middle two, where PyTorch's is the lower.
    """
    return _quantile(Request("median", x, axis, keepdims, spellings), 0.5, "linear")


@full_precision
def cov(
    m: TensorLike,
    /,
    y: TensorLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
    fweights: TensorLike = None,
    aweights: TensorLike = None,
    *,
    correction: float | None = None,
) -> Tensor:
    """The covariance matrix. Each row is a variable, or without `rowvar` each column. `y` holds more of them.

    `ddof`, or PyTorch's `correction`, is 1 by default, and 0 with `bias`. `fweights` count repeats of each observation,
    and `aweights` weigh them.
    """
    parts = list(map(record, promoted([m] if y is None else [m, y], floating)))
    if any(part.ndim > 2 for part in parts):
        raise ValueError(f"cov: needs vectors or matrices, not shape {max((x.shape for x in parts), key=len)}")
    x = concat([part.reshape(1, part.size) if part.ndim < 2 else part if rowvar else part.mT for part in parts])
    x = x.astype(at_least_float32(x.dtype))
    lost = next((given for given in (ddof, correction) if given is not None), int(not bias))
    repeats, worth = (
        x.real.new_ones(x.shape[1]) if w is None else record(as_node(w, x.real.dtype)) for w in (fweights, aweights)
    )
    if not repeats.shape == worth.shape == x.shape[1:]:
        raise ValueError(
            f"cov: {x.shape[1]} observations do not fit weights of shapes {repeats.shape} and {worth.shape}"
        )
    weights = repeats * worth
    centred = x - (x * weights).sum(1, keepdims=True) / weights.sum()
    freedom = clip(weights.sum() - lost * ((weights * worth).sum() / weights.sum()), 0)
    return ((centred * weights) @ centred.mH / freedom).astype(parts[0].dtype).squeeze()


def interp(
    x: TensorLike,
    xp: TensorLike,
    fp: TensorLike,
    left: TensorLike = None,
    right: TensorLike = None,
    period: TensorLike = None,
) -> Tensor:
    """At `x`, the broken line through the points (`xp`, `fp`), with `xp` rising.

    Beyond its ends it is `left` and `right`, or by default level. With a `period` it goes round, and `xp` may be in any
    order.
    """
    at, knots, values = map(record, promoted([x, xp, fp], floating))
    at, knots = at.real, knots.real
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(
            f"interp: xp and fp must be vectors of one length above 0, not {knots.shape} and {values.shape}"
        )
    if period is not None:
        at, order, left, right = at % abs(period), argsort(knots % abs(period)), None, None
        knots, values = (knots % abs(period))[order], values[order]
        knots = concat([knots[-1:] - abs(period), knots, knots[:1] + abs(period)])
        values = concat([values[-1:], values, values[:1]])
    after = clip(searchsorted(knots, at, side="right"), 1, knots.size - 1)
    start, stop, low, high = (table[end] for table in (knots, values) for end in (after - 1, after))
    is_step = start == stop
    share = where(is_step, 1, (clip(at, start, stop) - start) / where(is_step, 1, stop - start))
    inside = where(at > knots[-1], values[-1] if right is None else right, _between(low, high, share))
    return where(at < knots[0], values[0] if left is None else left, where(isnan(at), math.nan, inside))
