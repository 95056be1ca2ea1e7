"""The special functions of statistics and physics."""

import math
from collections.abc import Callable
from typing import Any

from ..ir import Elementwise, Node
from ..llvm import gamma, tails
from . import formulas as f
from .elementwise import define, multiply
from .formulas import Formula, select
from .scientific_meanings import numpy_meaning
from .special import sign, smooth

MOST_DERIVATIVES = 100  # of digamma
_DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)


def _define(
    name: str, emit: Callable[..., Any], cost: int, slope: Callable[[Formula, Formula], Formula]
) -> Elementwise:
    return smooth(name, numpy_meaning(name), emit, cost, lambda x, out: slope(Formula(x), Formula(out)).node)


def _polygamma_share(dx: Node, out: Node, x: Node) -> Node:
    return multiply(dx, polygamma(x, n=out.params["n"] + 1))


polygamma: Elementwise = define(
    "polygamma", "f", numpy_meaning("polygamma"), gamma.polygamma, _polygamma_share, cost=100
)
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
