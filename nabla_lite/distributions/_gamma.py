"""The gamma distribution, and those whose draws are made from its draws."""

import math
from collections.abc import Sequence
from typing import ClassVar

from .._array import namespace as xp
from .._array.operands import TensorLike
from .._array.special import xlog1py, xlogy
from .._tracing import Tensor
from ..compiler.ir import Lengths
from ._family import POSITIVE, REAL, Constraint, Family, in_float64, parameter
from ._incomplete_gamma import gamma_cdf, moving_with_shape
from ._samplers import log_gamma


def _log_draw(concentration: Tensor, shape: Lengths) -> Tensor:
    wide = xp.broadcast_to(in_float64(concentration), shape)
    log_x: Tensor = moving_with_shape(wide, log_gamma(wide.detach()))
    return log_x


def _inside(x: Tensor, like: Tensor, high: float | None = None) -> Tensor:
    """In the dtype of `like`, and off the ends, where a density may be infinite."""
    limits = xp.finfo(like)
    return xp.clip(x.astype(like.dtype), limits.smallest_normal, high and high - limits.eps / 2)


def log_beta(concentrations: Tensor) -> Tensor:
    return xp.lgamma(concentrations).sum(-1) - xp.lgamma(concentrations.sum(-1))


class Gamma(Family):
    """With shape `concentration`, and mean `concentration / rate`."""

    concentration, rate = parameter("concentration"), parameter("rate")
    mean = property(lambda self: self.concentration / self.rate)
    mode = property(lambda self: xp.clip((self.concentration - 1) / self.rate, 0))
    variance = property(lambda self: self.mean / self.rate)
    _constraints: ClassVar = {"concentration": POSITIVE, "rate": POSITIVE}

    def __init__(self, concentration: TensorLike, rate: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, concentration=concentration, rate=rate)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draw = xp.exp(_log_draw(self.concentration, self._extended_shape(sample_shape)))
        return _inside(draw / in_float64(self.rate), self.rate)

    def _possible(self, x: Tensor) -> Tensor:
        return (x >= 0) & (x < math.inf)

    def _log_prob(self, x: Tensor) -> Tensor:
        a, rate = self.concentration, self.rate
        return xlogy(a - 1, x) - x * rate + (xp.log(rate) * a - xp.lgamma(a))

    def _cdf(self, x: Tensor) -> Tensor:
        a, scaled = xp.broadcast_arrays(in_float64(self.concentration), in_float64(x) * in_float64(self.rate))
        return gamma_cdf(a, scaled).astype(x.dtype)

    def entropy(self) -> Tensor:
        a = self.concentration
        return xp.lgamma(a) + a - xp.log(self.rate) + (1 - a) * xp.digamma(a)


class Dirichlet(Family):
    """Over vectors of shares that add up to 1, along the last axis of `concentration`."""

    concentration = parameter("concentration")
    mean = property(lambda self: self.concentration / self.concentration.sum(-1, keepdims=True))
    variance = property(lambda self: self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdims=True) + 1))
    _constraints: ClassVar = {"concentration": Constraint("above 0", lambda x: (x > 0).all(-1), axes=1)}

    def __init__(self, concentration: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, 1, concentration=concentration)

    @property
    def mode(self) -> Tensor:
        excess = xp.clip(self.concentration - 1, 0)
        corner = xp.arange(self.event_shape[0], device=excess.device) == self.concentration.argmax(-1, keepdims=True)
        return xp.where((self.concentration < 1).all(-1, keepdims=True), corner, excess / excess.sum(-1, keepdims=True))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shares = xp.softmax(_log_draw(self.concentration, self._extended_shape(sample_shape)), -1)
        return _inside(shares, self.concentration, 1)

    def _possible(self, x: Tensor) -> Tensor:
        return (x >= 0).all(-1) & (abs(x.sum(-1) - 1) < max(1e-5, 4 * xp.finfo(x).eps))

    def _log_prob(self, x: Tensor) -> Tensor:
        return xlogy(self.concentration - 1, x).sum(-1) - log_beta(self.concentration)

    def entropy(self) -> Tensor:
        a = self.concentration
        return log_beta(a) - ((a - 1) * (xp.digamma(a) - xp.digamma(a.sum(-1, keepdims=True)))).sum(-1)


class Beta(Family):
    """From 0 to 1, with mean `concentration1 / (concentration1 + concentration0)`."""

    concentration1, concentration0 = parameter("concentration1"), parameter("concentration0")
    mean = property(lambda self: self._dirichlet.mean[..., 0])
    mode = property(lambda self: self._dirichlet.mode[..., 0])
    variance = property(lambda self: self._dirichlet.variance[..., 0])
    _harmless = 0.5
    _constraints: ClassVar = {"concentration1": POSITIVE, "concentration0": POSITIVE}

    def __init__(
        self, concentration1: TensorLike, concentration0: TensorLike, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args, concentration1=concentration1, concentration0=concentration0)

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(xp.stack([self.concentration1, self.concentration0], -1), validate_args=False)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0].clone()

    def _possible(self, x: Tensor) -> Tensor:
        return (x >= 0) & (x <= 1)

    def _log_prob(self, x: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return xlogy(a - 1, x) + xlog1py(b - 1, -x) - (xp.lgamma(a) + xp.lgamma(b) - xp.lgamma(a + b))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class StudentT(Family):
    """With `df` degrees of freedom, moved to `loc` and stretched by `scale`."""

    df, loc, scale, mode = parameter("df"), parameter("loc"), parameter("scale"), parameter("loc")
    mean = property(lambda self: xp.where(self.df > 1, self.loc, math.nan))
    _constraints: ClassVar = {"df": POSITIVE, "loc": REAL, "scale": POSITIVE}

    def __init__(
        self, df: TensorLike, loc: TensorLike = 0.0, scale: TensorLike = 1.0, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args, df=df, loc=loc, scale=scale)

    @property
    def variance(self) -> Tensor:
        finite = self.scale**2 * self.df / xp.where(self.df > 2, self.df - 2, 1)
        return xp.where(self.df > 1, xp.where(self.df > 2, finite, math.inf), math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, half = self._extended_shape(sample_shape), self.df / 2
        stretch = xp.exp(-0.5 * _log_draw(half, shape)).astype(half.dtype) * xp.sqrt(half)
        return self._standard_normal(shape) * stretch * self.scale + self.loc

    @property
    def _log_width(self) -> Tensor:
        """In float64, since the two lgammas nearly cancel for a large `df`."""
        half = in_float64(self.df) / 2
        standard = xp.log(math.tau * half) / 2 + xp.lgamma(half) - xp.lgamma(half + 0.5)
        return standard.astype(self._dtype) + xp.log(self.scale)

    def _log_prob(self, x: Tensor) -> Tensor:
        return xp.log1p(((x - self.loc) / self.scale) ** 2 / self.df) * (self.df + 1) / -2 - self._log_width

    def entropy(self) -> Tensor:
        half = in_float64(self.df) / 2
        return self._log_width + ((half + 0.5) * (xp.digamma(half + 0.5) - xp.digamma(half))).astype(self._dtype)
