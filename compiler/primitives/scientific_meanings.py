"""The NumPy meanings of the special functions: SciPy's, in float64, mended where those are less exact than a kernel."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import Array


def numpy_meaning(name: str) -> Callable[..., Any]:
    def numpy(x: Array, **params: int) -> Any:
        with np.errstate(all="ignore"):
            function = _MENDED.get(name) or _scipy(name)
            return np.asarray(function(*params.values(), x.astype(np.float64))).astype(x.dtype)

    return numpy


def _scipy(name: str) -> Any:
    return getattr(importlib.import_module("scipy.special"), name)


def _lgamma(x: Array) -> Any:
    """SciPy's overflows for a subnormal number, is negative at minus infinity, and loses digits near the roots."""
    ordinary = _scipy("gammaln")(np.where(np.isinf(x), abs(x), x))
    ordinary = np.where((x > 0.5) & (x < 2.5), _lgamma_near_its_roots(x), ordinary)
    return np.where(abs(x) < 1e-300, -np.log(abs(x)), ordinary)


def _lgamma_near_its_roots(x: Array) -> Any:
    """By Taylor's series about 2, and the recurrence from there down to 1."""
    powers, gap = np.arange(2.0, 32), x - np.where(x < 1.5, 1, 2)
    series = [0, np.euler_gamma - 1, *(_scipy("zetac")(powers) / powers)]
    return np.polynomial.polynomial.polyval(-gap, series) - np.where(x < 1.5, np.log1p(gap), 0)


def _tail(x: Array, scale: float) -> Any:
    """erfc(x * sqrt(scale)). SciPy rounds the square in the exponent, which costs as many ulps as that is large."""
    x = np.minimum(x, 40)  # all is 0 from there
    head = x.astype(np.float32).astype(np.float64)  # whose square is exact
    rest = np.exp(-scale * (x - head) * (x + head))
    return _scipy("erfcx")(x * math.sqrt(scale)) * rest * np.exp(-scale * head * head)


def _odd(name: str) -> Callable[..., Any]:
    """SciPy's give 0 for -0."""
    return lambda x: np.where(x == 0, x, _scipy(name)(x))


_MENDED: dict[str, Callable[..., Any]] = {
    "lgamma": _lgamma,
    "erfc": lambda x: np.where(x > 1, _tail(x, 1), _scipy("erfc")(x)),
    "ndtr": lambda x: np.where(x < -1, _tail(-x, 0.5) / 2, _scipy("ndtr")(x)),
    "log_ndtr": lambda x: np.where(x > 1, np.log1p(-_tail(x, 0.5) / 2), _scipy("log_ndtr")(x)),
    "erfinv": _odd("erfinv"),
    "i1e": _odd("i1e"),
}
