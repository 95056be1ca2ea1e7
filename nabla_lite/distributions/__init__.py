"""Probability distributions, with PyTorch's names, parameters and methods. They work under `jit` and the transforms."""

from ._continuous import Cauchy, Exponential, HalfNormal, Laplace, LogNormal, Normal, Uniform
from ._discrete import Bernoulli, Binomial, Categorical, Poisson
from ._distribution import Distribution, Independent
from ._divergences import kl_divergence, register_kl
from ._gamma import Beta, Dirichlet, Gamma, StudentT
from ._multivariate import MultivariateNormal

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Dirichlet", "Distribution", "Exponential", "Gamma",
    "HalfNormal", "Independent", "Laplace", "LogNormal", "MultivariateNormal", "Normal", "Poisson", "StudentT",
    "Uniform", "kl_divergence", "register_kl",
]  # fmt: skip
