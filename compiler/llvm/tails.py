"""Functions that fall off like exp(-x**2) or exp(-x), to a small relative error however far out, and their inverses.

What is left without the exponential is smooth, and one polynomial in (x - k) / (x + k) covers it from 0 to infinity.
"""

import math

from . import special_coefficients as coefficients
from .exponential import exp, log, log1p
from .floats import exact_product, polynomial
from .values import Value, select


def _folded(x: Value, middle: int) -> Value:
    bounded = x.at_most(2.0**60)
    return (bounded - middle) / (bounded + middle)


def erfcx(x: Value) -> Value:
    """exp(x**2) erfc(x), of the size of x"""
    return polynomial(_folded(abs(x), 3), coefficients.ERFCX) / (abs(x) + 0.5)


def _gaussian(x: Value, factor: float) -> Value:
    """exp(factor x**2), for a power of two. The exponential would magnify the rounding of the square."""
    return exp(*exact_product(x * factor, x))


def erfc(x: Value) -> Value:
    tail = erfcx(x) * _gaussian(x, -1)
    return select(x < 0, 2 - tail, select(x.equals(0), 1, tail))


def ndtr(x: Value) -> Value:
    tail = erfcx(x * math.sqrt(0.5)) * 0.5 * _gaussian(x, -0.5)
    return select(x > 0, 1 - tail, select(x.equals(0), 0.5, tail))


def log_ndtr(x: Value) -> Value:
    scaled = erfcx(x * math.sqrt(0.5)) * 0.5
    return select(x > 0, log1p(-(scaled * _gaussian(x, -0.5))), (x * -0.5).fma(x, log(scaled)))


def _inverse(x: Value, one_minus_square: Value) -> Value:
    """erfinv(x). Near 1, the second has digits that x has lost."""
    w = -log(one_minus_square)
    root = w.sqrt()
    tail = polynomial(x.like(5) / root.sqrt() - 2, coefficients.ERFINV_TAIL) * root
    return select(w > 6.25, tail.with_sign_of(x), polynomial(w - 3.125, coefficients.ERFINV) * x)


def erfinv(x: Value) -> Value:
    return _inverse(x, (-x).fma(x, 1))


def ndtri(p: Value) -> Value:
    return _inverse(p.fma(2, -1), p * 4 * (1 - p)) * math.sqrt(2)


def i0e(x: Value) -> Value:
    return select(x.equals(0), 1, polynomial(_folded(abs(x), 6), coefficients.I0E) / (abs(x) + 2).sqrt())


def i1e(x: Value) -> Value:
    bounded = abs(x).at_most(2.0**60)
    size = polynomial(_folded(abs(x), 6), coefficients.I1E) * (bounded / (bounded + 2)) / (abs(x) + 2).sqrt()
    return size.with_sign_of(x)
