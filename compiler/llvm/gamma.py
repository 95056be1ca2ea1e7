"""The logarithm of the gamma function, and its derivatives.

From 8 on, each has an asymptotic series. A smaller argument is moved by whole steps to where a polynomial fits, and a
negative one is reflected. A vector that has no negative lane skips that.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from ..ir import FLOAT64
from . import coefficients, special_coefficients
from .casts import cast
from .exponential import log
from .floats import polynomial, split_constant
from .values import Value, Variable, count, select

_LARGE = 8
_TERMS = {4: 5, 8: 10}  # of polygamma's sum, and then of its series


def _where_any(condition: Value, special: Callable[[], Value], ordinary: Value) -> Value:
    result = Variable(ordinary)
    with ordinary.code.when(condition.any()):
        result.set(select(condition, special(), ordinary))
    return result.get()


def _sine_of_half_turns(r: Value) -> Value:
    """sin(pi r), for r from 0 to a half"""
    angle = select(r > 0.25, 0.5 - r, r) * math.pi
    square = angle * angle
    sine = polynomial(square, coefficients.SIN).fma(square * angle, angle)
    return select(r > 0.25, polynomial(square, coefficients.COS).fma(square, 1), sine)


def _past_whole(x: Value) -> Value:
    return x - x.intrinsic("rint")


def _cotangent_of_half_turns(x: Value) -> Value:
    r = _past_whole(x)
    return (_sine_of_half_turns(0.5 - abs(r)) / _sine_of_half_turns(abs(r))).with_sign_of(r)


def lgamma(x: Value) -> Value:
    z = select(x < -0.5, -x, x)
    t, product = _past_whole(z), z.like(1)
    for k in range(1, _LARGE - 1):  # gamma(z) is this product times gamma(2 + t)
        product = select(z - t > k + 1.5, product * (z - k), product)
    is_low, is_large = z - t < 1.5, z >= _LARGE
    divisor = select(z - t < 0.5, abs(z).fma(z, abs(z)), z)  # or else gamma(2 + t) over this
    logarithm = log(select(is_large, z, select(is_low, divisor, product)))
    near = polynomial(t, special_coefficients.LGAMMA).fma(t, select(is_low, 0 - logarithm, logarithm))
    inverse = z.like(1) / z
    rest = polynomial(inverse * inverse, special_coefficients.STIRLING).fma(inverse, (math.log(2 * math.pi) - 1) / 2)
    positive = select(is_large, (z - 0.5).fma(logarithm - 1, rest), near)

    def reflected() -> Value:
        return select(
            t.equals(0) | z.equals(math.inf), math.inf, 0 - log(_sine_of_half_turns(abs(t)) * z / math.pi) - positive
        )

    return _where_any(x < -0.5, reflected, positive)


def digamma(x: Value) -> Value:
    z = select(x < 0, 1 - x, x)
    steps = z.floor() - 1  # down to between 1 and 2
    above, below = z.like(0), z.like(1)
    for k in range(1, _LARGE - 1):  # the sum of 1 / (z - k), as one fraction
        above, below = select(steps >= k, above.fma(z - k, below), above), select(steps >= k, below * (z - k), below)
    is_small, is_large = z < 1, z >= _LARGE
    fraction = select(is_large, 1, select(is_small, -1, above)) / select(is_small | is_large, z, below)
    high, low = split_constant(Fraction(special_coefficients.DIGAMMA_ZERO), z, 2)
    gap = (z - (steps + 1)) - (high - 1) - low
    near = polynomial(z - (steps + 1.5), special_coefficients.DIGAMMA).fma(gap, fraction)
    tail = polynomial(fraction * fraction, special_coefficients.DIGAMMA_TAIL).fma(fraction, 0.5)
    positive = select(is_large, (-fraction).fma(tail, log(z)), near)

    def reflected() -> Value:
        return select(x.floor().equals(x), math.nan, _cotangent_of_half_turns(x).fma(-math.pi, positive))

    return _where_any(x < 0, reflected, positive)


@functools.cache
def _bernoulli(n: int) -> Fraction:
    return -sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction(0)) / (n + 1) if n else Fraction(1)


def _to_the(x: Value, n: int) -> Value:
    if n == 1:
        return x
    root = _to_the(x, n // 2)
    return root * root * x if n % 2 else root * root


def polygamma(x: Value, n: int) -> Value:
    """n! times the sum of (x + k)**-(n + 1) over all k, whose tail is Euler and Maclaurin's series."""
    z, terms, sign = select(x < 0, 1 - x, x), _TERMS[x.dtype.itemsize], (-1) ** (n + 1)
    scale = 2.0 ** round(math.lgamma(n + 1) / (n + 1) / math.log(2))  # takes in most of n!, which may overflow
    inverse = z.like(1) / (z + terms)
    series = [_bernoulli(2 * k) / math.factorial(2 * k) * math.perm(n + 2 * k - 1, 2 * k) for k in range(1, terms + 1)]
    tail = (
        polynomial(inverse * inverse, {z.dtype.itemsize: list(map(float, series))}).fma(inverse, n / 2).fma(inverse, 1)
    )
    total = Variable(_to_the(inverse * scale, n) * tail * (scale / n))
    place = Variable(z.like(terms))
    with count(z.code, terms):
        place.set(place.get() - 1)
        total.set(total.get() + _to_the(z.like(scale) / (z + place.get()), n + 1))
    positive = total.get() * (sign * math.factorial(n) / scale ** (n + 1))

    def reflected() -> Value:
        derivative = np.polynomial.Polynomial([0, math.pi])  # of pi cot(pi x), as a polynomial in the cotangent
        for _ in range(n):
            derivative = derivative.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
        cotangent = cast(_cotangent_of_half_turns(x), FLOAT64)  # in which the coefficients do not overflow
        even = polynomial(cotangent * cotangent, {8: derivative.coef[1 - n % 2 :: 2].tolist()})
        return select(
            x.floor().equals(x), sign * math.inf, positive * -sign - cast(even if n % 2 else even * cotangent, x.dtype)
        )

    return _where_any(x < 0, reflected, positive)
