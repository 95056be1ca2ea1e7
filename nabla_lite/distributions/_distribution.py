"""What every distribution has."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

from .._array import namespace as xp
from .._array.axes import checked_shape
from .._array.operands import TensorLike
from .._tracing import Tensor, no_grad
from ..compiler.ir import Lengths


class Distribution:
    """A batch of distributions, each over values of `event_shape`. A subclass gives `log_prob` and a sampler."""

    has_rsample = False

    def __init_subclass__(cls, **options: Any) -> None:
        """A property that is one formula takes its docstring from the one that it overrides."""
        super().__init_subclass__(**options)
        for name, member in vars(cls).items():
            if type(member) is property and not member.__doc__ and hasattr(Distribution, name):
                member.__doc__ = getattr(Distribution, name).__doc__

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self.batch_shape: Lengths = tuple(batch_shape)
        self.event_shape: Lengths = tuple(event_shape)
        self._validates = validate_args is not False

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}")

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Lengths:
        return (*checked_shape("sample", sample_shape), *self.batch_shape, *self.event_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A draw of shape `sample_shape + batch_shape + event_shape`, with no history."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A draw through which gradients reach the parameters."""
        raise self._lacks("rsample: its draws have no derivative")

    def log_prob(self, value: TensorLike) -> Tensor:
        """The logarithm of the density, or of the probability. It is -inf for a value that cannot occur."""
        raise self._lacks("log_prob")

    def cdf(self, value: TensorLike) -> Tensor:
        """The probability of a draw up to `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: TensorLike) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """`exp(entropy())`"""
        return xp.exp(self.entropy())

    @property
    def mean(self) -> Tensor:
        """The expected value of a draw."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value of a draw."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element of a draw."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation: the root of `variance`."""
        return xp.sqrt(self.variance)

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """The same, broadcast to a larger batch."""
        wider, shape = copy.copy(self), checked_shape("expand", batch_shape)
        wider.batch_shape = xp.broadcast_to(xp.zeros(self.batch_shape), shape).shape
        return wider

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape}, event_shape={self.event_shape})"


class Independent(Distribution):
    """Counts the last `reinterpreted_batch_ndims` batch axes of a distribution as parts of one event."""

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        base, kept = base_distribution, len(base_distribution.batch_shape) - reinterpreted_batch_ndims
        if not 0 <= kept <= len(base.batch_shape):
            raise ValueError(
                f"Independent: cannot take {reinterpreted_batch_ndims} axes from a batch of {base.batch_shape}"
            )
        super().__init__(base.batch_shape[:kept], base.batch_shape[kept:] + base.event_shape, validate_args)
        self.base_dist, self.reinterpreted_batch_ndims = base, reinterpreted_batch_ndims
        self.has_rsample = base.has_rsample

    def _summed(self, x: Tensor) -> Tensor:
        return x.sum(tuple(range(-self.reinterpreted_batch_ndims, 0)))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: TensorLike) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())

    def expand(self, batch_shape: Sequence[int]) -> Self:
        wider = super().expand(batch_shape)
        wider.base_dist = self.base_dist.expand(wider.batch_shape + self.event_shape[: self.reinterpreted_batch_ndims])
        return wider

    mean: Any = property(lambda self: self.base_dist.mean)
    mode: Any = property(lambda self: self.base_dist.mode)
    variance: Any = property(lambda self: self.base_dist.variance)


LOG_TAU = math.log(math.tau)
