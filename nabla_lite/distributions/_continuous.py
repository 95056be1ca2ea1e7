"""Distributions over numbers whose quantiles have a closed form."""

import math
from collections.abc import Sequence
from typing import ClassVar

from .._array import namespace as xp
from .._array.operands import TensorLike
from .._array.special import ndtr, ndtri
from .._tracing import Tensor
from ._distribution import LOG_TAU
from ._family import POSITIVE, REAL, Family, parameter


class _LocationScale(Family):
    loc, scale = parameter("loc"), parameter("scale")
    _constraints: ClassVar = {"loc": REAL, "scale": POSITIVE}

    def __init__(self, loc: TensorLike, scale: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)

    def _standard(self, x: Tensor) -> Tensor:
        return (x - self.loc) / self.scale

    mean = mode = parameter("loc")


class Normal(_LocationScale):
    """The Gaussian distribution, with mean `loc` and standard deviation `scale`.

    >>> nb.distributions.Normal(0.0, 2.0).cdf(0.0).item()
    0.5
    """

    stddev = parameter("scale")
    variance = property(lambda self: self.scale**2)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._standard_normal(self._extended_shape(sample_shape)) * self.scale + self.loc

    def _log_prob(self, x: Tensor) -> Tensor:
        return -0.5 * self._standard(x) ** 2 - (xp.log(self.scale) + LOG_TAU / 2)

    def _cdf(self, x: Tensor) -> Tensor:
        return ndtr(self._standard(x))

    def _icdf(self, p: Tensor) -> Tensor:
        return ndtri(p) * self.scale + self.loc

    def entropy(self) -> Tensor:
        return xp.log(self.scale) + (1 + LOG_TAU) / 2


class LogNormal(_LocationScale):
    """The distribution of `exp(x)`, for an `x` that is `Normal(loc, scale)`."""

    mean = property(lambda self: xp.exp(self.loc + self.scale**2 / 2))
    mode = property(lambda self: xp.exp(self.loc - self.scale**2))
    variance = property(lambda self: xp.expm1(self.scale**2) * self.mean**2)

    @property
    def base_dist(self) -> Normal:
        """The distribution of the logarithm."""
        return Normal(self.loc, self.scale, validate_args=False)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return xp.exp(self.base_dist.rsample(sample_shape))

    def _possible(self, x: Tensor) -> Tensor:
        return x > 0

    def _log_prob(self, x: Tensor) -> Tensor:
        return self.base_dist.log_prob(xp.log(x)) - xp.log(x)

    def _cdf(self, x: Tensor) -> Tensor:
        return xp.where(x <= 0, 0, self.base_dist.cdf(xp.log(xp.where(x <= 0, 1, x))))

    def _icdf(self, p: Tensor) -> Tensor:
        return xp.exp(self.base_dist.icdf(p))

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class HalfNormal(Family):
    """The distribution of `abs(x)`, for an `x` that is `Normal(0, scale)`."""

    scale = parameter("scale")
    mean = property(lambda self: self.scale * math.sqrt(2 / math.pi))
    mode = property(lambda self: self._everywhere(0))
    variance = property(lambda self: self.scale**2 * (1 - 2 / math.pi))
    _constraints: ClassVar = {"scale": POSITIVE}

    def __init__(self, scale: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, scale=scale)

    @property
    def base_dist(self) -> Normal:
        """The normal distribution of which this is the positive half."""
        return Normal(0, self.scale, validate_args=False)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return abs(self.base_dist.rsample(sample_shape))

    def _possible(self, x: Tensor) -> Tensor:
        return x >= 0

    def _log_prob(self, x: Tensor) -> Tensor:
        return self.base_dist.log_prob(x) + math.log(2)

    def _cdf(self, x: Tensor) -> Tensor:
        return xp.erf(xp.clip(x, 0) / self.scale * math.sqrt(0.5))

    def _icdf(self, p: Tensor) -> Tensor:
        return xp.erfinv(p) * self.scale * math.sqrt(2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class Laplace(_LocationScale):
    """Falls off as `exp(-abs(x - loc) / scale)`."""

    variance = property(lambda self: 2 * self.scale**2)

    def _log_prob(self, x: Tensor) -> Tensor:
        return -abs(self._standard(x)) - xp.log(2 * self.scale)

    def _cdf(self, x: Tensor) -> Tensor:
        z = self._standard(x)
        tail = xp.exp(xp.where(z < 0, z, -z)) / 2
        return xp.where(z < 0, tail, 1 - tail)

    def _icdf(self, p: Tensor) -> Tensor:
        distance = xp.log(2 * xp.where(p < 0.5, p, 1 - p))
        return xp.where(p < 0.5, distance, -distance) * self.scale + self.loc

    def entropy(self) -> Tensor:
        return 1 + xp.log(2 * self.scale)


class Cauchy(_LocationScale):
    """With median `loc`, and quartiles `scale` away from it. It has no mean."""

    mean = property(lambda self: self._everywhere(math.nan))
    variance = property(lambda self: self._everywhere(math.inf))

    def _log_prob(self, x: Tensor) -> Tensor:
        return -2 * xp.log(xp.hypot(self._standard(x), 1)) - xp.log(math.pi * self.scale)

    def _cdf(self, x: Tensor) -> Tensor:
        return xp.atan2(1, -self._standard(x)) / math.pi

    def _icdf(self, p: Tensor) -> Tensor:
        angle = xp.where(p < 0.5, -p, 1 - p) * math.pi  # from the nearer end, where the tangent is steep
        return xp.cos(angle) / xp.sin(angle) * self.scale + self.loc

    def entropy(self) -> Tensor:
        return xp.log(4 * math.pi * self.scale)


class Exponential(Family):
    """The wait for an event that comes at `rate`."""

    rate = parameter("rate")
    mean = stddev = property(lambda self: 1 / self.rate)
    mode = property(lambda self: self._everywhere(0))
    variance = property(lambda self: self.mean**2)
    _constraints: ClassVar = {"rate": POSITIVE}

    def __init__(self, rate: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, rate=rate)

    def _possible(self, x: Tensor) -> Tensor:
        return x >= 0

    def _log_prob(self, x: Tensor) -> Tensor:
        return xp.log(self.rate) - x * self.rate

    def _cdf(self, x: Tensor) -> Tensor:
        return -xp.expm1(-xp.clip(x, 0) * self.rate)

    def _icdf(self, p: Tensor) -> Tensor:
        return -xp.log1p(-p) / self.rate

    def entropy(self) -> Tensor:
        return 1 - xp.log(self.rate)


class Uniform(Family):
    """From `low` up to but not including `high`."""

    low, high = parameter("low"), parameter("high")
    mean = property(lambda self: (self.low + self.high) / 2)
    mode = property(lambda self: self._everywhere(math.nan))
    variance = property(lambda self: (self.high - self.low) ** 2 / 12)
    _constraints: ClassVar = {"low": REAL, "high": REAL}

    def __init__(self, low: TensorLike, high: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, low=low, high=high)

    def _requirements(self) -> list[tuple[str, Tensor]]:
        return [("low must be below high", self.low < self.high)]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        x = super().rsample(sample_shape)
        return xp.where(x < self.high, x, xp.nextafter(self.high, self.low))  # rounding may have reached it

    def _possible(self, x: Tensor) -> Tensor:
        return (x >= self.low) & (x < self.high)

    def _log_prob(self, x: Tensor) -> Tensor:
        return xp.where(xp.isnan(x), x, -self.entropy())

    def _cdf(self, x: Tensor) -> Tensor:
        return xp.clip((x - self.low) / (self.high - self.low), 0, 1)

    def _icdf(self, p: Tensor) -> Tensor:
        return p * (self.high - self.low) + self.low

    def entropy(self) -> Tensor:
        return xp.log(self.high - self.low)
