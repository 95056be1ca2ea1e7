"""Exact samplers that need a loop. They work in float64.

Each element has a stream of its own, from one draw of the generator. So a loop changes no state, and no element's
result depends on how long the others take.
"""

import math
from collections.abc import Callable
from typing import Any

from .._array import namespace as xp
from .._array.special import ndtri
from .._random import streams
from .._tracing import Tensor
from .._transforms.control import while_loop

_MOST_TRIES = 200  # each succeeds more often than not, unless a parameter is NaN
_SMALL_MEAN = 10  # below which a count is found by inversion

Uniform = Callable[[Any], Tensor]  # from the number of a draw


def _by_rejection(
    propose: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], uniform: Uniform, is_wanted: Tensor
) -> Tensor:
    """`propose` takes two uniform draws, and gives a candidate and whether it is accepted. NaN where none is wanted."""

    def again(state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        turn, found, is_open = state
        candidate, is_accepted = propose(uniform(turn), uniform(turn + 1))
        return turn + 2, xp.where(is_open & is_accepted, candidate, found), is_open & ~is_accepted

    start = 1, xp.full_like(is_wanted, math.nan, dtype=xp.float64), is_wanted
    found: Tensor = while_loop(lambda state: state[2].any(), again, start, max_steps=_MOST_TRIES)[1]
    return found


def log_gamma(shape: Tensor) -> Tensor:
    """The logarithm of a standard gamma variable, which does not underflow. By Marsaglia and Tsang's method (2000)."""
    uniform, middle = streams(shape.shape), xp.where(shape < 1, shape + 1, shape) - 1 / 3

    def propose(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        normal = ndtri(first)
        logarithm = 3 * xp.log1p(normal / xp.sqrt(9 * middle))
        return logarithm, xp.log(second) < normal**2 / 2 + middle * (logarithm - xp.expm1(logarithm))

    found = _by_rejection(propose, uniform, (shape > 0) & (shape < math.inf)) + xp.log(middle)
    return found + xp.where(shape < 1, xp.log(uniform(0)) / shape, 0)


def _by_inversion(first: Tensor, ratio: Callable[[Tensor], Tensor], draw: Tensor) -> Tensor:
    """Takes the probabilities of 0, 1, 2 and so on from `draw` until it runs out. `ratio(k)` leads from k - 1 to k."""

    def goes_on(state: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        count, chance, left = state
        return (left > chance) & (chance * ratio(count + 1) > 0)

    def step(state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        (count, chance, left), moves = state, goes_on(state)
        return count + moves, xp.where(moves, chance * ratio(count + 1), chance), xp.where(moves, left - chance, left)

    found: Tensor = while_loop(lambda state: goes_on(state).any(), step, (first * 0, first, draw))[0]
    return found


def _from_hat(centre: Tensor, a: Tensor, b: Tensor, height: Tensor, log_chance: Callable[[Tensor], Tensor]) -> Any:
    """Hörmann's transformed rejection (1993), whose constants these are."""

    def propose(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        gap = 0.5 - abs(first - 0.5)
        count = xp.floor((2 * a / gap + b) * (first - 0.5) + centre)
        return count, xp.log(second * height / (a / gap**2 + b)) <= log_chance(count)  # lgamma's poles refuse the rest

    return propose


def poisson(rate: Tensor) -> Tensor:
    uniform, is_large = streams(rate.shape), (rate >= _SMALL_MEAN) & (rate < math.inf)
    b = 0.931 + 2.53 * xp.sqrt(rate)
    hat = rate + 0.43, 0.02483 * b - 0.059, b, 1.1239 + 1.1328 / (b - 3.4)
    large = _by_rejection(_from_hat(*hat, lambda k: k * xp.log(rate) - rate - xp.lgamma(k + 1)), uniform, is_large)
    small = _by_inversion(xp.exp(-rate), lambda k: rate / k, xp.where(is_large, 0, uniform(0)))
    return xp.where((rate >= 0) & (rate < _SMALL_MEAN), small, large)


def binomial(trials: Tensor, chance: Tensor) -> Tensor:
    """For a `chance` up to a half."""
    uniform, mean, odds = streams(trials.shape), trials * chance, chance / (1 - chance)
    spread, peak, is_large = xp.sqrt(mean * (1 - chance)), xp.floor((trials + 1) * chance), mean >= _SMALL_MEAN
    b = 1.15 + 2.53 * spread

    def log_chance(k: Tensor) -> Tensor:
        return k * xp.log(odds) - xp.lgamma(k + 1) - xp.lgamma(trials - k + 1)

    hat, at_peak = (mean + 0.5, 0.0248 * b + 0.01 * chance - 0.0873, b, (2.83 + 5.1 / b) * spread), log_chance(peak)
    large = _by_rejection(_from_hat(*hat, lambda k: log_chance(k) - at_peak), uniform, is_large)
    none = xp.exp(trials * xp.log1p(-chance))
    small = _by_inversion(none, lambda k: odds * (trials - k + 1) / k, xp.where(is_large, 0, uniform(0)))
    return xp.where((mean >= 0) & (mean < _SMALL_MEAN), small, large)
