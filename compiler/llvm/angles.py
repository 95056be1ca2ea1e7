"""The angle and the length of a point in the plane. Each inverse trigonometric function is the angle of some point."""

import math

from . import coefficients
from .floats import HALF_PI, exponent_bias, polynomial, sign_bit, split_constant
from .values import Value, select


def atan2(y: Value, x: Value) -> Value:
    """The angle from the nearest axis is at most an eighth of a turn, where a polynomial is accurate."""
    across, up = abs(x), abs(y)
    steep, leftwards = up > across, sign_bit(x)
    ratio = select(steep, across, up) / select(steep, up, across)
    ratio = select(up.equals(across), select(up.equals(0), up, 1), ratio)  # for 0 / 0 and inf / inf
    square = ratio * ratio
    from_axis = polynomial(square, coefficients.ATAN).fma(square * ratio, ratio)

    quarter_turns = select(steep, 1, select(leftwards, x.like(2), 0))
    high, low = split_constant(HALF_PI, x, 2)
    signed = select(steep ^ leftwards, -from_axis, from_axis)
    return quarter_turns.fma(high, quarter_turns.fma(low, signed)).with_sign_of(y)


def atan(x: Value) -> Value:
    return atan2(x, x.like(1))


def _other_side(x: Value) -> Value:
    """Of a right triangle whose hypotenuse is 1."""
    return (-x).fma(x, 1).sqrt()


def asin(x: Value) -> Value:
    return atan2(x, _other_side(x))


def acos(x: Value) -> Value:
    return atan2(_other_side(x), x)


def hypot(x: Value, y: Value) -> Value:
    """Scaled by a power of two where the squares would overflow or underflow."""
    a, b = abs(x), abs(y)
    longer, step = a.at_least(b), 2.0 ** (3 * exponent_bias(x) // 4)
    huge, tiny = longer > math.sqrt(step), longer < 1 / math.sqrt(step)
    scale, back = (select(huge, factor, select(tiny, x.like(1 / factor), 1)) for factor in (1 / step, step))
    across, up = a * scale, b * scale
    return select(a.equals(math.inf) | b.equals(math.inf), math.inf, across.fma(across, up * up).sqrt() * back)
