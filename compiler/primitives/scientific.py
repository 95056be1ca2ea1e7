"""The special functions of statistics and physics. Their NumPy meanings are SciPy's, in float64."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import Array, Elementwise, Node
from ..llvm import gamma, tails
from . import formulas as f
from .elementwise import define, multiply
from .formulas import Formula, select
from .special import sign, smooth

MOST_DERIVATIVES = 100  # of digamma
_DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)


def _scipy(name: str) -> Callable[..., Any]:
    def numpy(x: Array, **params: int) -> Any:
        function = getattr(importlib.import_module("scipy.special"), name)
        return np.asarray(function(*params.values(), x.astype(np.float64))).astype(x.dtype)

    return numpy


def _numpy_lgamma(x: Array) -> Any:
    """SciPy's overflows for a subnormal number, is negative at minus infinity, and loses digits near the roots."""
    with np.errstate(divide="ignore"):
        ordinary = _scipy("gammaln")(np.where(np.isinf(x), abs(x), x))
        is_near = (x > 0.5) & (x < 2.5)
        near = _lgamma_near_its_roots(np.where(is_near, x, 1).astype(np.float64))
        ordinary = np.where(is_near, near.astype(x.dtype), ordinary)
        return np.where(abs(x.astype(np.float64)) < 1e-300, -np.log(abs(x)), ordinary)


def _lgamma_near_its_roots(x: Array) -> Any:
    """By Taylor's series about 2, and the recurrence from there down to 1."""
    powers, gap = np.arange(2, 32), x - np.where(x < 1.5, 1, 2)
    series = [0, np.euler_gamma - 1, *(_scipy("zetac")(powers.astype(np.float64)) / powers)]
    return np.polynomial.polynomial.polyval(-gap, series) - np.where(x < 1.5, np.log1p(gap), 0)


def _numpy_odd(name: str) -> Callable[..., Any]:
    """SciPy's give 0 for -0."""
    return lambda x: np.where(x == 0, x, _scipy(name)(x))


_MEANINGS = {"lgamma": _numpy_lgamma, "erfinv": _numpy_odd("erfinv"), "i1e": _numpy_odd("i1e")}


def _define(
    name: str, emit: Callable[..., Any], cost: int, slope: Callable[[Formula, Formula], Formula]
) -> Elementwise:
    meaning = _MEANINGS.get(name) or _scipy(name)
    return smooth(name, meaning, emit, cost, lambda x, out: slope(Formula(x), Formula(out)).node)


def _polygamma_share(dx: Node, out: Node, x: Node) -> Node:
    return multiply(dx, polygamma(x, n=out.params["n"] + 1))


polygamma: Elementwise = define("polygamma", "f", _scipy("polygamma"), gamma.polygamma, _polygamma_share, cost=100)
digamma = _define("digamma", gamma.digamma, 100, lambda x, out: f.function(polygamma)(x, n=1))
lgamma = _define("lgamma", gamma.lgamma, 90, lambda x, out: f.function(digamma)(x))

erfc = _define("erfc", tails.erfc, 55, lambda x, out: f.exp(-(x * x)) * (-2 / math.sqrt(math.pi)))
erfinv = _define("erfinv", tails.erfinv, 80, lambda x, out: f.exp(out * out) * (math.sqrt(math.pi) / 2))
ndtr = _define("ndtr", tails.ndtr, 55, lambda x, out: f.exp(x * x * -0.5) * _DENSITY_AT_ZERO)
ndtri = _define("ndtri", tails.ndtri, 80, lambda x, out: f.exp(out * out * 0.5) / _DENSITY_AT_ZERO)

# Only for x >= 0
erfcx = _define("erfcx", tails.erfcx, 30, lambda x, out: 2 * x * out - 2 / math.sqrt(math.pi))


def _log_ndtr_slope(x: Formula, out: Formula) -> Formula:
    """The density over the probability. Far to the left both underflow, and their ratio does not."""
    left, right = select(x < 0, x, 0), select(x < 0, 0, x)
    ratio = 2 * _DENSITY_AT_ZERO / f.function(erfcx)(left * -math.sqrt(0.5))
    return select(x < 0, ratio, f.exp(right * right * -0.5) * _DENSITY_AT_ZERO / f.function(ndtr)(right))


log_ndtr = _define("log_ndtr", tails.log_ndtr, 100, _log_ndtr_slope)


def _i1e_slope(x: Formula, out: Formula) -> Formula:
    over_x = select(x.equals(0), 0.5, out / select(x.equals(0), 1, x))
    return f.function(i0e)(x) - over_x - f.function(sign)(x) * out


i0e: Elementwise = _define("i0e", tails.i0e, 45, lambda x, out: f.function(i1e)(x) - f.function(sign)(x) * out)
i1e: Elementwise = _define("i1e", tails.i1e, 50, _i1e_slope)
