"""The standard gamma distribution's cdf, and how a draw moves with the shape when its quantile stays.

That is its implicit reparameterisation (Figurnov, Mohamed and Mnih, 2018). Both are integrals of the density over one
tail: a series for a small x, and otherwise Gauss's quadrature in log x. They work in float64.
"""

import math
from typing import Any

import numpy as np

from .._array import namespace as xp
from .._array.devices import ANYWHERE
from .._tracing import Tensor
from .._transforms.custom_jvp import custom_jvp

_SERIES_UP_TO, _TERMS, _NODES = 2, 24, 32
_DEPTH = 37  # the quadrature stops where the density has fallen by this many powers of e


def _series(a: Tensor, log_x: Tensor) -> tuple[Tensor, Tensor]:
    x, term, weight = xp.exp(log_x), 1 / a, xp.digamma(a + 1) - log_x
    mass, moment = term, term * weight
    for k in range(1, _TERMS):
        term, weight = term * x / (a + k), weight + 1 / (a + k)
        mass, moment = mass + term, moment + term * weight
    return mass, moment


def _quadrature(a: Tensor, log_x: Tensor) -> tuple[Tensor, Tensor]:
    """Away from the peak. Both are negative for the upper tail."""
    x, peak = xp.exp(log_x).detach(), a.detach()
    reach = xp.minimum(_DEPTH / abs(x - peak), xp.sqrt(2 * _DEPTH / x) + _DEPTH / x)
    reach = xp.where(x > peak, xp.log1p((_DEPTH + peak * reach) / x), (x * xp.expm1(-reach) - _DEPTH) / peak)
    nodes, weights = (xp.tensor(x / 2, device=ANYWHERE) for x in np.polynomial.legendre.leggauss(_NODES))
    u = reach[..., None] * (nodes + 0.5)
    density = weights * xp.exp(a[..., None] * u - xp.exp(log_x)[..., None] * xp.expm1(u))
    mass = density.sum(-1)
    return -reach * mass, reach * ((density * u).sum(-1) + mass * (log_x - xp.digamma(a)))


def _tail(a: Tensor, log_x: Tensor) -> tuple[Tensor, Tensor]:
    """Its mass over x times the density, and the slope of log x."""
    is_small = log_x < math.log(_SERIES_UP_TO)
    near, far = _series(a, xp.where(is_small, log_x, 0)), _quadrature(a, xp.where(is_small, 1, log_x))
    return xp.where(is_small, near[0], far[0]), xp.where(is_small, near[1], far[1])


def gamma_cdf(a: Tensor, x: Tensor) -> Tensor:
    is_edge = (x <= 0) | (x == math.inf)
    inside = xp.where(is_edge, 1, x)
    mass = _tail(a, xp.log(inside))[0]
    return xp.where(is_edge, x > 0, mass * xp.exp(a * xp.log(inside) - inside - xp.lgamma(a)) + (mass < 0))


@custom_jvp
def moving_with_shape(a: Tensor, log_x: Tensor) -> Tensor:
    """`log_x`, a draw that has no history."""
    return log_x


@moving_with_shape.defjvp
def _(primals: Any, tangents: Any) -> tuple[Tensor, Tensor]:
    log_x = moving_with_shape(*primals)
    return log_x, _tail(primals[0], log_x)[1] * tangents[0]
