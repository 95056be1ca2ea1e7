"""Distributions over counts and classes. As in PyTorch, a count is drawn as a float, and a class as an int64."""

import math
from collections.abc import Sequence
from typing import ClassVar

from .._array import namespace as xp
from .._array.activations import softplus
from .._array.devices import ANYWHERE
from .._array.operands import TensorLike
from .._array.special import logit, xlog1py, xlogy
from .._random import rand
from .._sampling import multinomial
from .._tracing import Tensor
from . import _samplers
from ._distribution import Distribution
from ._family import COUNT, FRACTION, NONNEGATIVE, REAL, Constraint, Family, in_float64, one_of, parameter


def weighted(weight: Tensor, logarithm: Tensor) -> Tensor:
    """Their product, in which a weight of 0 wins over an infinity."""
    return weight * xp.where((weight == 0) & xp.isinf(logarithm), 0, logarithm)


class _Discrete(Family):
    has_rsample = False
    _harmless = 0
    rsample = Distribution.rsample

    def _for_drawing(self, x: Tensor, sample_shape: Sequence[int]) -> Tensor:
        return xp.broadcast_to(in_float64(x.detach()), self._extended_shape(sample_shape))


class _Trials(_Discrete):
    """Has a chance of success, which is given as `probs` or as `logits`."""

    _constraints: ClassVar = {"probs": FRACTION, "logits": REAL, "total_count": COUNT}

    def __init__(self, probs: TensorLike, logits: TensorLike, validate_args: bool | None, **more: TensorLike) -> None:
        name, given = one_of(self, probs=probs, logits=logits)
        super().__init__(validate_args, 0, **more, **{name: given})

    @property
    def probs(self) -> Tensor:
        """The chance of a success."""
        return self._parameter("probs") if "probs" in self._given else xp.sigmoid(self.logits)

    @property
    def logits(self) -> Tensor:
        """The logarithm of the odds of a success."""
        return self._parameter("logits") if "logits" in self._given else logit(self.probs)

    @property
    def _failure(self) -> Tensor:
        return 1 - self.probs if "probs" in self._given else xp.sigmoid(-self.logits)

    def _log_chance(self, successes: Tensor, failures: Tensor) -> Tensor:
        """Of one sequence with so many of each."""
        if "probs" in self._given:
            return xlogy(successes, self.probs) + xlog1py(failures, -self.probs)
        return -weighted(successes, softplus(-self.logits)) - weighted(failures, softplus(self.logits))


class Bernoulli(_Trials):
    """1 with the chance `probs`, and else 0."""

    mean = property(lambda self: self.probs)
    mode = property(lambda self: xp.where(self.probs == 0.5, math.nan, xp.round(self.probs.detach())))
    variance = property(lambda self: self.probs * self._failure)

    def __init__(self, probs: TensorLike = None, logits: TensorLike = None, validate_args: bool | None = None) -> None:
        super().__init__(probs, logits, validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draw = rand(self._extended_shape(sample_shape), dtype=xp.float64, device=ANYWHERE)
        return (draw < in_float64(self.probs)).astype(self._dtype)

    def _possible(self, x: Tensor) -> Tensor | None:
        """Unchecked, it takes soft targets, as PyTorch's does."""
        return (x == 0) | (x == 1) if self._validates else None

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._log_chance(x, 1 - x)

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, self._failure)


class Binomial(_Trials):
    """The successes in `total_count` trials."""

    total_count = parameter("total_count")
    mean = property(lambda self: self.total_count * self.probs)
    mode = property(lambda self: xp.minimum(xp.floor((self.total_count + 1) * self.probs), self.total_count))
    variance = property(lambda self: self.mean * self._failure)

    def __init__(
        self,
        total_count: TensorLike = 1,
        probs: TensorLike = None,
        logits: TensorLike = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args, total_count=total_count)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        trials, success, failure = (
            self._for_drawing(x, sample_shape) for x in (self.total_count, self.probs, self._failure)
        )
        rarer = _samplers.binomial(trials, xp.minimum(success, failure))
        return xp.where(success > failure, trials - rarer, rarer).astype(self._dtype)

    def _possible(self, x: Tensor) -> Tensor:
        return COUNT.holds(x) & (x <= self.total_count)

    def _log_prob(self, x: Tensor) -> Tensor:
        rest = self.total_count - x
        return xp.lgamma(self.total_count + 1) - xp.lgamma(x + 1) - xp.lgamma(rest + 1) + self._log_chance(x, rest)

    def entropy(self) -> Tensor:
        """In nats. It sums over every count, so it reads the largest `total_count` if that is a tensor."""
        given = self._given["total_count"]
        most = int(given.max() if isinstance(given, Tensor) else given)
        counts = xp.arange(most + 1, device=ANYWHERE).reshape(-1, *[1] * len(self.batch_shape))
        logarithms = self.log_prob(counts)
        return -weighted(xp.exp(logarithms), logarithms).sum(0)


class Poisson(_Discrete):
    """The number of events, of which `rate` are expected."""

    rate = mean = variance = parameter("rate")
    mode = property(lambda self: xp.floor(self.rate))
    _constraints: ClassVar = {"rate": NONNEGATIVE}

    def __init__(self, rate: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, rate=rate)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return _samplers.poisson(self._for_drawing(self.rate, sample_shape)).astype(self._dtype)

    def _possible(self, x: Tensor) -> Tensor:
        return COUNT.holds(x) & (x < math.inf)

    def _log_prob(self, x: Tensor) -> Tensor:
        return xlogy(x, self.rate) - self.rate - xp.lgamma(x + 1)


_WEIGHTS = {
    "probs": Constraint(
        "at least 0, with a finite sum above 0", lambda x: (x >= 0).all(-1) & xp.isfinite(xp.log(x.sum(-1))), 1
    ),
    "logits": Constraint("numbers, of which the largest is finite", lambda x: xp.isfinite(x.max(-1)), 1),
}


class Categorical(_Discrete):
    """An index into the last axis of `probs` or `logits`. Neither has to be normalised."""

    mean = variance = property(lambda self: self._everywhere(math.nan))
    mode = property(lambda self: self.probs.argmax(-1))
    _constraints = _WEIGHTS

    def __init__(self, probs: TensorLike = None, logits: TensorLike = None, validate_args: bool | None = None) -> None:
        name, given = one_of(self, probs=probs, logits=logits)
        super().__init__(validate_args, 0, **{name: given})

    @property
    def probs(self) -> Tensor:
        """The chance of each index, along the last axis."""
        if "logits" in self._given:
            return xp.softmax(self._parameter("logits"), -1)
        return self._parameter("probs") / self._parameter("probs").sum(-1, keepdims=True)

    @property
    def logits(self) -> Tensor:
        """The logarithms of `probs`."""
        if "logits" in self._given:
            return xp.log_softmax(self._parameter("logits"), -1)
        return xp.where(self.probs == 0, -math.inf, xp.log(xp.where(self.probs == 0, 1, self.probs)))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        count = math.prod(shape[: len(shape) - len(self.batch_shape)])
        picks = multinomial(self.probs.detach(), max(count, 1), replacement=True)[..., :count]
        return xp.moveaxis(picks, -1, 0).reshape(shape)

    def log_prob(self, value: TensorLike) -> Tensor:
        x, logits = xp.asarray(value), self.logits
        is_class = COUNT.holds(x) & (x < logits.shape[-1])
        picks, _ = xp.broadcast_arrays(xp.where(is_class, x, 0).astype(xp.int64), logits[..., 0])
        picked = xp.take_along_axis(xp.broadcast_to(logits, (*picks.shape, logits.shape[-1])), picks[..., None], -1)
        return self._if_valid(xp.where(is_class, picked[..., 0], -math.inf))

    def entropy(self) -> Tensor:
        return -weighted(self.probs, self.logits).sum(-1)
