"""sin, cos and tan, accurate over the whole range of float32 and float64.

The argument is split into quarter turns and a remainder. Three floats hold enough of pi for ordinary arguments. A huge
one takes a slow path, lane by lane, which multiplies by as many bits of 2/pi as its exponent calls for (Payne-Hanek).
"""

import math

import numpy as np

from ..ir import INT64, UINT64
from . import coefficients
from .builder import Function, Module
from .casts import cast
from .floats import (
    HALF_PI,
    exact_product,
    exact_sum,
    exponent_bias,
    integer_dtype,
    mantissa_bits,
    nearest_integer,
    polynomial,
    split_constant,
)
from .values import Value, Variable, count, select

_HUGE = {4: 2.0**15, 8: 2.0**30}


def sin(x: Value) -> Value:
    return select(x.equals(0), x, _sine(x, quarter_turns=0))  # keeps the sign of zero


def cos(x: Value) -> Value:
    return _sine(x, quarter_turns=1)


def tan(x: Value) -> Value:
    """The slope is up to 2 and the reciprocal doubles an error again, so the remainder's own error is put back."""
    quadrant, r, error = _reduce(x)
    square = r * r
    tangent = r + polynomial(square, coefficients.TAN).fma(square * r, error.fma(square, error))
    return select(x.equals(0), x, select((quadrant & 1).equals(0), tangent, x.like(-1) / tangent))


def _sine(x: Value, quarter_turns: int) -> Value:
    quadrant, r, _ = _reduce(x)
    quadrant += quarter_turns
    square = r * r
    sine = polynomial(square, coefficients.SIN).fma(square * r, r)
    cosine = polynomial(square, coefficients.COS).fma(square, 1)
    magnitude = select((quadrant & 1).equals(0), sine, cosine)
    return select((quadrant & 2).equals(0), magnitude, -magnitude)


def _reduce(x: Value) -> tuple[Value, ...]:
    """The integer n (right modulo 4) and the r within pi/4 of 0 with x = n pi/2 + r, and what rounding r lost."""
    n, integer = nearest_integer(x, 2 / math.pi)
    high, middle, low = split_constant(HALF_PI, x, 3)
    coarse = n.fma(-high, x)
    r = n.fma(-low, n.fma(-middle, coarse))
    step, step_error = exact_product(n, -middle)
    fine, fine_error = exact_sum(coarse, step)
    results = [Variable(value) for value in (integer, r, (fine - r) + n.fma(-low, fine_error + step_error))]
    with x.code.when(_is_huge(x).any()), count(x.code, x.lanes) as lane:
        one = x.lane(lane)
        with x.code.when(_is_huge(one)):
            for result, value in zip(results, _reduce_huge(one), strict=True):
                result.set(result.get().with_lane(lane, value))
    return tuple(result.get() for result in results)


def _is_huge(x: Value) -> Value:
    return (abs(x) > _HUGE[x.dtype.itemsize]) & (abs(x) < math.inf)


def _reduce_huge(x: Value) -> tuple[Value, ...]:
    code, width = x.code, mantissa_bits(x)
    bits = cast(abs(x).bits_as(integer_dtype(x)), INT64)
    mantissa = (bits & (2**width - 1)) | 2**width
    exponent = (bits >> width) - (exponent_bias(x) + width)
    _define_turns(code.module)
    words = code.call("{i64, i64}", "quarter_turns", str(mantissa), str(exponent))
    high, low = (Value(code, code.let(f"extractvalue {{i64, i64}} {words}, {n}"), UINT64) for n in range(2))

    # The top two bits count quarter turns. Past half of one, count up and measure the remainder backwards.
    backwards = ((high >> 61) & 1).equals(1)
    quadrant = cast((high >> 62) + cast(backwards, UINT64), integer_dtype(x))
    high, low = select(backwards, ~high, high) & (2**61 - 1), select(backwards, ~low, low)
    head = cast(high, x.dtype)
    tail = cast(low, x.dtype).fma(2.0**-64, cast(high.bits_as(INT64) - cast(head, INT64), x.dtype))
    leading, trailing = split_constant(HALF_PI / 2**62, x, 2)
    product, product_error = exact_product(head, leading)
    remainder = exact_sum(product, tail.fma(leading, head.fma(trailing, product_error)))
    return select(x < 0, -quadrant, quadrant), *(select(backwards.differs(x < 0), -part, part) for part in remainder)


def _define_turns(module: Module) -> None:
    """quarter_turns(m, e): m 2**e 2/pi modulo 4, as 2 whole bits and 126 of fraction, in two words."""
    if "quarter_turns" in module.functions:
        return
    precision, table = coefficients.TWO_OVER_PI_BITS, coefficients.TWO_OVER_PI
    words = np.frombuffer(table.to_bytes(precision // 8 + 32, "little"), "<i8")
    listed = ", ".join(f"i64 {word}" for word in words)
    module.globals["two_over_pi"] = f"@two_over_pi = private constant [{len(words)} x i64] [{listed}]"

    # Bits above the 192 taken here only add whole turns, and bits below them are too small to matter.
    code = Function(module, "quarter_turns", "internal {i64, i64}", "i64 %mantissa, i64 %exponent", "noinline")
    lowest = (precision - 190) - Value(code, "%exponent", INT64)
    address = code.let(f"getelementptr i64, ptr @two_over_pi, {lowest >> 6}")
    loaded = code.let(f"load i256, ptr {address}, align 8")
    window = code.let(f"lshr i256 {loaded}, {code.let(f'zext {lowest & 63} to i256')}")
    product = code.let(f"mul i256 {window}, {code.let('zext i64 %mantissa to i256')}")
    pair = "poison"
    for position, shift in enumerate((128, 64)):
        word = code.let(f"trunc i256 {code.let(f'lshr i256 {product}, {shift}')} to i64")
        pair = code.let(f"insertvalue {{i64, i64}} {pair}, i64 {word}, {position}")
    code.do(f"ret {{i64, i64}} {pair}")
