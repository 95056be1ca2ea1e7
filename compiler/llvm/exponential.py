"""Exponentials, logarithms, tanh, erf and pow without a branch or a call, so that they work on whole vectors.

Each moves its argument into a short range, where a polynomial is accurate, and puts the result back by its exponent.
"""

import math
from fractions import Fraction

from ..ir import FLOAT32, INT32
from . import coefficients
from .casts import cast
from .floats import (
    LN2,
    LN10,
    Pair,
    exact_product,
    exact_sum,
    exponent_bias,
    integer_dtype,
    mantissa_bits,
    nearest_integer,
    polynomial,
    power_of_two,
    split_constant,
)
from .values import Value, select


def _reduce_by_ln2(x: Value) -> tuple[Value, Value]:
    """The integer n and the small r with x = n ln 2 + r."""
    n, exponent = nearest_integer(x, 1 / math.log(2))
    high, low = split_constant(LN2, x, 2)
    return exponent, n.fma(-low, n.fma(-high, x))


def exp(x: Value, correction: Value | None = None, halved: bool = False) -> Value:
    """e to the x, or to the `x + correction` for a correction too small to add to x.

    If `halved`, half of that, which may be in range when the whole is not.
    """
    limit = (exponent_bias(x) + mantissa_bits(x) + 2) * math.log(2)  # past this the result is 0 or inf
    # Intel's CPUs take a hundred cycles over a product that underflows. Here a factor is 0, so masks cost nothing.
    floor = (halved - 2 * exponent_bias(x)) * math.log(2)
    exponent, r = _reduce_by_ln2(x.at_most(limit).at_least(floor))
    if correction is not None:
        r += select(abs(x) < limit, correction, 0)
    if halved:
        exponent -= 1
    near_one = polynomial(r, coefficients.EXP).fma(r, 1).fma(r, 1)
    half = exponent >> 1  # in two steps, since 2**n alone can be out of range when the result is not
    return near_one * power_of_two(half, x) * power_of_two(exponent - half, x)


def expm1(x: Value) -> Value:
    """2**n (exp(r) - 1) + (2**n - 1), worked out at half the size because 2**n alone can overflow."""
    exponent, r = _reduce_by_ln2(x.at_most((exponent_bias(x) + 1.25) * math.log(2)).at_least(-40))
    near_zero = polynomial(r, coefficients.EXP).fma(r * r, r)
    scale = power_of_two(exponent - 1, x)
    return select(exponent.equals(0), near_zero, near_zero.fma(scale, scale - 0.5) * 2).with_sign_of(x)


def sigmoid(x: Value) -> Value:
    """From exp(-|x|), which cannot overflow, and so needs less care than `exp` takes."""
    lift = mantissa_bits(x) + 4  # makes the power of two a normal number
    floor = -(exponent_bias(x) + lift) * math.log(2)  # where that power is 0, as in `exp`
    exponent, r = _reduce_by_ln2((-abs(x)).at_least(floor))
    small = polynomial(r, coefficients.EXP).fma(r, 1).fma(r, 1) * power_of_two(exponent + lift, x) * 2.0**-lift
    return select(x < 0, small, 1) / (small + 1)


def tanh(x: Value) -> Value:
    """t / (t + 2) for t = exp(2|x|) - 1, which is computed without cancellation near 0."""
    magnitude = abs(x).at_most(20)
    exponent, r = _reduce_by_ln2(magnitude + magnitude)
    scale = power_of_two(exponent, x)
    t = polynomial(r, coefficients.EXP).fma(r * r, r).fma(scale, scale - 1)
    return (t / (t + 2)).with_sign_of(x)


def erf(x: Value) -> Value:
    magnitude = abs(x).at_most(coefficients.ERF_SATURATES[x.dtype.itemsize])
    near_zero = polynomial(x * x, coefficients.ERF_NEAR_ZERO).fma(magnitude, magnitude)
    exponent, r = _reduce_by_ln2(polynomial(magnitude - 1, coefficients.LOG_ERFC))
    complement = polynomial(r, coefficients.EXP).fma(r, 1).fma(r, 1) * power_of_two(exponent, x)
    return select(magnitude >= 1, 1 - complement, near_zero).with_sign_of(x)


def normal_cdf(x: Value) -> Value:
    """(1 + erf(x / sqrt 2)) / 2, to a small absolute error. That needs no second series near 0, so it is quicker."""
    if x.dtype != FLOAT32:
        return erf(x * math.sqrt(0.5)).fma(0.5, 0.5)
    power = polynomial(abs(x), coefficients.LOG2_NORMAL_TAIL).fma(abs(x), -1).at_least(-exponent_bias(x))
    n, exponent = nearest_integer(power, 1)
    tail = polynomial(power - n, coefficients.EXP2).fma(power - n, 1) * power_of_two(exponent, x)  # 0 at the limit
    return select(x < 0, tail, 1 - tail)


def _decompose(x: Value) -> tuple[Value, Value]:
    """n and f with x = 2**n (1 + f), and 1 + f from sqrt(1/2) to sqrt(2). For positive, finite x."""
    integer, width = integer_dtype(x), mantissa_bits(x)
    subnormal = x < 2.0 ** (1 - exponent_bias(x))
    bits = select(subnormal, x * 2.0**width, x).bits_as(integer)
    exponent = (bits - x.like(math.sqrt(0.5)).bits_as(integer)) >> width
    n = cast(cast(exponent, INT32), x.dtype)  # AVX2 cannot convert from int64
    return select(subnormal, n - width, n), (bits - (exponent << width)).bits_as(x.dtype) - 1


def _log_at_the_edges(x: Value, ordinary: Value) -> Value:
    edge = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), ordinary, edge)


def log(x: Value) -> Value:
    """log(1 + f) is 2 atanh(s) for s = f / (2 + f), and 2s is f - sf."""
    n, f = _decompose(x)
    s = f / (f + 2)
    square = s * s
    series = polynomial(square, coefficients.ATANH).fma(square, 2 / 3) * square
    high, low = split_constant(LN2, x, 2)
    return _log_at_the_edges(x, n.fma(high, s.fma(series - f, n.fma(low, f))))


def log1p(x: Value) -> Value:
    """The logarithm of 1 + x as rounded, plus the slope there times what the rounding lost."""
    rounded = x + 1
    correction = select((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return (log(rounded) + correction).with_sign_of(x)


def logaddexp(x: Value, y: Value) -> Value:
    """Where the larger is near 0, the exponential would magnify the rounding of the gap, so that is kept."""
    larger, smaller = select(x > y, x, y), select(x > y, y, x)
    gap, error = (select(x.equals(y), 0, part) for part in exact_sum(smaller, -larger))  # inf - inf is no gap
    return larger + log1p(exp(gap, error))


def _precise_log(x: Value) -> Pair:
    """n ln 2 + 2s + 2/3 s**3 + ..., with the rounding errors of the first three terms kept."""
    n, f = _decompose(x)
    denominator, denominator_error = exact_sum(f.like(2), f)
    s = f / denominator
    s_error = (-s).fma(denominator_error, (-s).fma(denominator, f)) / denominator
    square, square_error = exact_product(s, s)
    cube, cube_error = exact_product(square, s)
    cube_error = square_error.fma(s, cube_error)

    two_thirds, two_thirds_error = split_constant(Fraction(2, 3), x, 2)
    second, second_error = exact_product(cube, two_thirds)
    second_error += cube_error.fma(two_thirds, cube * two_thirds_error)
    high, low = split_constant(LN2, x, 2)
    whole, whole_error = exact_product(n, high)

    total, first_lost = exact_sum(whole, s + s)
    total, second_lost = exact_sum(total, second)
    through_s_error = (s_error + s_error).fma(square.fma(square, square), s_error + s_error)  # d/ds is 2 / (1 - s*s)
    small = first_lost + second_lost + second_error + n.fma(low, whole_error) + through_s_error
    return exact_sum(total, polynomial(square, coefficients.ATANH).fma(cube * square, small))


def _log_over(x: Value, log_of_base: Fraction) -> Value:
    """Rounded only once, so that a power of the base gives a whole number."""
    logarithm, error = _precise_log(x)
    high, low = split_constant(1 / log_of_base, x, 2)
    return _log_at_the_edges(x, logarithm.fma(high, logarithm.fma(low, error * high)))


def log2(x: Value) -> Value:
    return _log_over(x, LN2)


def log10(x: Value) -> Value:
    return _log_over(x, LN10)


def power(x: Value, y: Value) -> Value:
    """exp(y log|x|). The exponential multiplies the logarithm's error by up to 745, hence the extra precision."""
    x, y = x.align(y)
    logarithm, logarithm_error = _precise_log(abs(x))
    product, product_error = exact_product(y, _log_at_the_edges(abs(x), logarithm))
    magnitude = exp(product, y.fma(logarithm_error, product_error))

    whole = y.floor().equals(y)
    odd = whole & (y * 0.5).floor().differs(y * 0.5)
    signed = select(odd, magnitude.with_sign_of(x), magnitude)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf))
    return select(is_one, 1, select(undefined, math.nan, signed))
