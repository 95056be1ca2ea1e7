"""sinh, cosh and the inverse hyperbolic functions, from exp and log1p, arranged so that nothing cancels."""

import math

from . import coefficients
from .exponential import exp, log1p
from .floats import mantissa_bits, polynomial
from .values import Value, select


def sinh(x: Value) -> Value:
    square, half = x * x, exp(abs(x), halved=True)
    near_zero = polynomial(square, coefficients.SINH).fma(square * x, x)
    return select(square < 1, near_zero, half - x.like(0.25) / half).with_sign_of(x)


def cosh(x: Value) -> Value:
    half = exp(abs(x), halved=True)
    return half + x.like(0.25) / half


def _log1p_of_sum(first: Value, second: Value) -> Value:
    """For two terms that come to be equal as they grow. By then only `first` is used, as `second` may overflow."""
    equal = first > 2.0 ** mantissa_bits(first)
    return log1p(select(equal, first, first + second)) + select(equal, first.like(math.log(2)), 0)


def asinh(x: Value) -> Value:
    return _log1p_of_sum(abs(x), x * x / (x.fma(x, 1).sqrt() + 1)).with_sign_of(x)


def acosh(x: Value) -> Value:
    excess = x - 1
    return select(x < 1, math.nan, _log1p_of_sum(excess, excess.fma(excess, excess + excess).sqrt()))


def atanh(x: Value) -> Value:
    """Half of log1p(2x / (1 - x)). Near 0 the exact 2x is taken out of the quotient, which is rounded twice."""
    magnitude = abs(x)
    twice = magnitude + magnitude
    quotient = twice / (1 - magnitude)
    return (log1p(select(magnitude < 0.5, quotient.fma(magnitude, twice), quotient)) * 0.5).with_sign_of(x)
