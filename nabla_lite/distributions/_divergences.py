"""The Kullback-Leibler divergence, for the pairs of distributions that have a closed form."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import linalg
from .._array import namespace as xp
from .._array.special import xlogy
from .._tracing import Tensor
from ._continuous import Cauchy, Exponential, HalfNormal, Laplace, LogNormal, Normal, Uniform
from ._discrete import Bernoulli, Binomial, Categorical, Poisson, weighted
from ._distribution import Distribution, Independent
from ._family import Family
from ._gamma import Beta, Dirichlet, Gamma, log_beta
from ._multivariate import MultivariateNormal, half_log_det, squared_distance

Rule = Callable[[Any, Any], Tensor]
_RULES: dict[tuple[type, type], Rule] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """Decorates a function of `p` and `q`, which `kl_divergence` then uses for these classes and their subclasses."""

    def register(rule: Rule) -> Rule:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over draws from `p`, for each pair of the two batches."""
    pairs = ((first, second) for first in type(p).__mro__ for second in type(q).__mro__)
    if (rule := next(filter(None, map(_RULES.get, pairs)), None)) is None:
        raise NotImplementedError(
            f"kl_divergence: there is no closed form from {type(p).__name__} to {type(q).__name__}. Average "
            "p.log_prob(x) - q.log_prob(x) over x = p.rsample(...), or give one with register_kl."
        )
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the event shapes {p.event_shape} and {q.event_shape} differ")
    if not (isinstance(p, Family) and isinstance(q, Family)):
        return rule(p, q)
    first, second = p._beside(q._dtype), q._beside(p._dtype)
    return first._if_valid(second._if_valid(rule(first, second)))


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return 0.5 * (q._standard(p.loc) ** 2 + (ratio**2 - 1)) - xp.log(ratio)


@register_kl(LogNormal, LogNormal)
@register_kl(HalfNormal, HalfNormal)
def _of_normals(p: LogNormal, q: LogNormal) -> Tensor:
    return _normal(p.base_dist, q.base_dist)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    return p._summed(kl_divergence(p.base_dist, q.base_dist))


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    spread = (linalg.solve_triangular(q._factor, p._factor, upper=False) ** 2).sum((-2, -1)) - p.event_shape[0]
    return (
        0.5 * (spread + squared_distance(q._factor, p.loc - q.loc)) + half_log_det(q._factor) - half_log_det(p._factor)
    )


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return xp.log1p(((p.scale - q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale))


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * (xp.digamma(a) - xp.digamma(a.sum(-1, keepdims=True)))).sum(-1)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(Bernoulli, Bernoulli)
def _trial(p: Bernoulli, q: Bernoulli) -> Tensor:
    return p._log_chance(p.probs, p._failure) - q._log_chance(p.probs, p._failure)


@register_kl(Binomial, Binomial)
def _binomial(p: Any, q: Any) -> Tensor:
    """NaN for fewer trials in `p`, which has no closed form."""
    uneven = xp.where(p.total_count > q.total_count, math.inf, xp.full_like(p.total_count, math.nan))
    return xp.where(p.total_count == q.total_count, _trial(p, q) * p.total_count, uneven)


@register_kl(Bernoulli, Poisson)
def _trial_to_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return -p.entropy() - xlogy(p.probs, q.rate) + q.rate


@register_kl(Poisson, Bernoulli)
@register_kl(Poisson, Binomial)
def _unbounded_to_bounded(p: Poisson, q: Bernoulli) -> Tensor:
    return xp.full_like(p.rate * q.probs, math.inf)


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return (weighted(p.probs, p.logits) - weighted(p.probs, q.logits)).sum(-1)


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return xlogy(p.rate, p.rate) - xlogy(p.rate, q.rate) - p.rate + q.rate


# The rest are the entropy of p, and the mean of a log density of q that needs only a few moments of p.

_ENDS: dict[type, Callable[[Any], tuple[Any, Any]]] = {
    **dict.fromkeys([Normal, Laplace], lambda p: (-math.inf, math.inf)),
    **dict.fromkeys([Exponential, Gamma], lambda p: (0, math.inf)),
    Beta: lambda p: (0, 1),
    Uniform: lambda p: (p.low, p.high),
}


def _entry(table: dict[type, Any], p: Distribution) -> Any:
    return next(table[kind] for kind in type(p).__mro__ if kind in table)(p)


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (xlogy(high, high) - xlogy(low, low)) / (high - low) - 1


_MEAN_LOGS: dict[type, Callable[[Any], Any]] = {
    Exponential: lambda p: -xp.log(p.rate) - np.euler_gamma,
    Gamma: lambda p: xp.digamma(p.concentration) - xp.log(p.rate),
    Beta: lambda p: xp.digamma(p.concentration1) - xp.digamma(p.concentration1 + p.concentration0),
    Uniform: lambda p: _mean_log_between(p.low, p.high),
    object: lambda p: 0,  # it goes below 0, so the divergence is infinite anyway
}


def _cross_entropy(p: Any, q: Any) -> Any:
    if isinstance(q, Normal):
        return p.variance / q.scale**2 / 2 - q._log_prob(p.mean)
    if isinstance(q, Gamma):
        a = q.concentration
        return q.rate * p.mean - (a - 1) * _entry(_MEAN_LOGS, p) - a * xp.log(q.rate) + xp.lgamma(a)
    if isinstance(q, Beta):
        of_rest = _mean_log_between(1 - p.high, 1 - p.low) if isinstance(p, Uniform) else 0
        a, b = q.concentration1, q.concentration0
        return log_beta(q._dirichlet.concentration) - (a - 1) * _entry(_MEAN_LOGS, p) - (b - 1) * of_rest
    return -q._log_prob(p.mean)  # which is linear


def _from_moments(p: Distribution, q: Distribution) -> Tensor:
    (low, high), (least, most) = _entry(_ENDS, p), _entry(_ENDS, q)
    return xp.where(xp.logical_or(low < least, high > most), math.inf, _cross_entropy(p, q) - p.entropy())


_RULES = {(p, q): _from_moments for p in _ENDS for q in _ENDS if q is not Laplace} | _RULES


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    distance, ratio = abs(p.loc - q.loc), p.scale / q.scale
    return distance / q.scale + ratio * xp.exp(-distance / p.scale) - xp.log(ratio) - 1


@register_kl(Normal, Laplace)
def _normal_to_laplace(p: Normal, q: Laplace) -> Tensor:
    z = p._standard(q.loc) * math.sqrt(0.5)
    distance = (xp.exp(-(z**2)) / math.sqrt(math.pi) + z * xp.erf(z)) * p.scale * math.sqrt(2)
    return distance / q.scale + xp.log(2 * q.scale) - p.entropy()
