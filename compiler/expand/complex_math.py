"""Functions of a complex number x + iy, in real arithmetic. Each gives the real and the imaginary part.

The formulas are Kahan's, which neither overflow nor cancel on the way. The sign of a zero picks the side of a cut, and
infinities and NaN give what C99 asks for.
"""

import math
from collections.abc import Callable

import numpy as np

from .. import primitives as p
from ..ir import Primitive
from ..primitives import formulas as f
from ..primitives import special
from ..primitives.formulas import Formula, select

Parts = tuple[Formula, Formula]


def _limits(x: Formula) -> tuple[float, float]:
    """The dtype's precision, and its greatest number."""
    limits = np.finfo(x.dtype.dtype)
    return float(limits.eps), float(limits.max)


def multiply(a: Formula, b: Formula, c: Formula, d: Formula) -> Parts:
    return a * c - b * d, a * d + b * c


def divide(a: Formula, b: Formula, c: Formula, d: Formula) -> Parts:
    """Smith's method, which never squares the divisor."""
    is_wide = abs(c) >= abs(d)
    larger, smaller = select(is_wide, c, d), select(is_wide, d, c)
    ratio = select(larger.equals(0), 0, smaller / larger)
    scale = select(larger.equals(0), 0, larger + smaller * ratio)
    real = select(is_wide, a + b * ratio, a * ratio + b)
    return real / scale, select(is_wide, b - a * ratio, b * ratio - a) / scale


def _times(x: Formula, y: Formula) -> Formula:
    """A product in which a zero wins over an infinity and over NaN."""
    return select(x.equals(0) | y.equals(0), x.like(0).with_sign_of(x) * x.like(1).with_sign_of(y), x * y)


def _may_overflow(x: Formula) -> Formula:
    """Whether exp(x) may be out of range, though its product with a sine is not."""
    return x > math.log(_limits(x)[1]) - 1


def _cosine(x: Formula, y: Formula) -> Formula:
    """Of y. An infinite x makes an infinite result, even if its direction is unknown."""
    return select(x.is_infinite() & ~y.is_finite(), 1, f.cos(y))


def exp(x: Formula, y: Formula) -> Parts:
    first = f.exp(select(_may_overflow(x), x * 0.5, x))
    second = select(_may_overflow(x), first, 1)
    sine = select(x.equals(-math.inf) & ~y.is_finite(), 0, f.sin(y))
    return first * _cosine(x, y) * second, select(y.equals(0), y, first * sine * second)


def expm1(x: Formula, y: Formula) -> Parts:
    (real, imag), half_sine = exp(x, y), f.sin(y * 0.5)
    near_zero = f.function(special.expm1)(x) * f.cos(y) + (0 - 2 * half_sine * half_sine)
    return select(abs(x) < 1, near_zero, real - 1), imag


def _log_magnitude(x: Formula, y: Formula) -> Formula:
    larger, smaller = f.maximum(abs(x), abs(y)), f.minimum(abs(x), abs(y))
    is_near_one, ratio = (larger > 0.5) & (larger < 2), select(larger.equals(0), 0, smaller / larger)
    excess = select(is_near_one, (larger - 1) * (larger + 1) + smaller * smaller, ratio * ratio)
    total = select(is_near_one, 0, f.log(larger)) + 0.5 * f.log1p(excess)
    return select(x.is_infinite() | y.is_infinite(), math.inf, total)


def log(x: Formula, y: Formula) -> Parts:
    return _log_magnitude(x, y), f.atan2(y, x)


def _log_to(base: float) -> Callable[..., Parts]:
    def logarithm(x: Formula, y: Formula) -> Parts:
        real, imag = log(x, y)
        return real / math.log(base), imag / math.log(base)

    return logarithm


def log1p(x: Formula, y: Formula) -> Parts:
    real, imag = log(x + 1, y)
    return select((abs(x) < 0.5) & (abs(y) < 1), 0.5 * f.log1p(x * (x + 2) + y * y), real), imag


def sqrt(x: Formula, y: Formula) -> Parts:
    size = f.maximum(abs(x), abs(y))
    root_of_scale = select(size <= 1, 2.0**32, size.like(0.5))  # keeps the sum in range, and normal
    scale = root_of_scale * root_of_scale
    larger = f.sqrt((abs(x) * scale + f.hypot(x * scale, y * scale)) * 0.5) / root_of_scale
    smaller = select(larger.equals(0), 0, abs(y) / (larger + larger))
    real, imag = select(x < 0, smaller, larger), select(x < 0, larger, smaller).with_sign_of(y)
    return select(y.is_infinite(), math.inf, real), select(y.is_infinite(), y, imag)


def power(a: Formula, b: Formula, c: Formula, d: Formula) -> Parts:
    real, imag = exp(*multiply(c, d, *log(a, b)))
    is_one, is_zero = c.equals(0) & d.equals(0), a.equals(0) & b.equals(0) & (c > 0)
    return select(is_one, 1, select(is_zero, 0, real)), select(is_one | is_zero, 0, imag)


def _hyperbolic(x: Formula) -> tuple[Formula, Formula, Formula]:
    """sinh and cosh, and a factor that has been left out of both."""
    is_large, factor = _may_overflow(abs(x)), f.exp(abs(x) * 0.5)
    sine, cosine = f.function(special.sinh)(x), f.function(special.cosh)(x)
    sine, cosine = select(is_large, (factor * 0.5).with_sign_of(x), sine), select(is_large, factor * 0.5, cosine)
    return sine, cosine, select(is_large, factor, 1)


def sinh(x: Formula, y: Formula) -> Parts:
    sine, cosine, factor = _hyperbolic(x)
    return _times(sine, _cosine(x, y)) * factor, _times(_times(cosine, f.sin(y)), factor)


def cosh(x: Formula, y: Formula) -> Parts:
    sine, cosine, factor = _hyperbolic(x)
    return cosine * _cosine(x, y) * factor, _times(_times(sine, f.sin(y)), factor)


def tanh(x: Formula, y: Formula) -> Parts:
    tangent, sine = f.function(special.tan)(y), f.function(special.sinh)(x)
    secant_squared = tangent * tangent + 1
    divisor = secant_squared * sine * sine + 1
    real = select(x.equals(0), x, secant_squared * f.sqrt(sine * sine + 1) * sine / divisor)
    is_far = (abs(x) > -math.log(_limits(x)[0]) / 2 + 2) & (y.is_finite() | x.is_infinite())
    far = select(y.is_finite(), 4 * tangent / secant_squared * f.exp(abs(x) * -2), 0)
    return select(is_far, x.like(1).with_sign_of(x), real), select(
        y.equals(0), y, select(is_far, far, tangent / divisor)
    )


def _is_far(x: Formula, y: Formula) -> Formula:
    """Whether 1 is nothing beside it."""
    return (abs(x) > 1 / _limits(x)[0]) | (abs(y) > 1 / _limits(x)[0])


def _arcs(x: Formula, y: Formula) -> tuple[Formula, Formula, Formula]:
    """The real parts of asin and of acos, and the size of the imaginary part, which they share."""
    (a, b), (c, d), is_far = sqrt(1 - x, -y), sqrt(1 + x, y), _is_far(x, y)
    of_sine = f.atan2(x, select(is_far, abs(y), a * c - b * d))
    of_cosine = select(is_far, f.atan2(abs(y), x), 2 * f.atan2(a, c))
    size = select(is_far, _log_magnitude(x, y) + math.log(2), f.function(special.asinh)(abs(a * d - b * c)))
    return select(x.equals(0), x, of_sine), select(x.equals(0), math.pi / 2, of_cosine), size


def asin(x: Formula, y: Formula) -> Parts:
    angle, _, size = _arcs(x, y)
    return angle, size.with_sign_of(y)


def acos(x: Formula, y: Formula) -> Parts:
    _, angle, size = _arcs(x, y)
    return angle, -size.with_sign_of(y)


def acosh(x: Formula, y: Formula) -> Parts:
    _, angle, size = _arcs(x, y)
    return size, angle.with_sign_of(y)


def atanh(x: Formula, y: Formula) -> Parts:
    gap, length, is_far = 1 - abs(x), f.hypot(x, y), _is_far(x, y)
    real = 0.25 * f.log1p(4 * abs(x) / (gap * gap + y * y))
    real = select(gap.equals(0) & (abs(y) < 1), 0.5 * (f.log(f.hypot(y, 2)) - f.log(abs(y))), real)
    real = select(x.equals(0) | length.is_infinite(), 0, select(is_far, abs(x) / length / length, real))
    is_edge = is_far & ~y.is_nan() & (~x.is_nan() | y.is_infinite())
    imag = select(is_edge, math.pi / 2, 0.5 * f.atan2(2 * abs(y), gap * (1 + abs(x)) - y * y))
    return real.with_sign_of(x), imag.with_sign_of(y)


def _mirrored(function: Callable[..., Parts]) -> Callable[..., Parts]:
    """sin from sinh, and so on: an odd function with the two axes swapped."""
    return lambda x, y: function(y, x)[::-1]


FUNCTIONS: dict[Primitive, Callable[..., Parts]] = {
    p.multiply: multiply,
    p.divide: divide,
    p.power: power,
    p.sqrt: sqrt,
    p.exp: exp,
    p.log: log,
    p.sin: _mirrored(sinh),
    p.cos: lambda x, y: cosh(-y, x),
    p.tanh: tanh,
    special.expm1: expm1,
    special.log1p: log1p,
    special.log2: _log_to(2),
    special.log10: _log_to(10),
    special.sinh: sinh,
    special.cosh: cosh,
    special.tan: _mirrored(tanh),
    special.asin: asin,
    special.acos: acos,
    special.atan: _mirrored(atanh),
    special.asinh: _mirrored(asin),
    special.acosh: acosh,
    special.atanh: atanh,
}
