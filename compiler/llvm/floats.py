"""Building blocks of the math functions, for float32 and float64 alike."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from ..ir import DType
from .values import Operand, Value

Pair = tuple[Value, Value]  # a rounded number and what the rounding lost: together, twice the precision

LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")
LN10 = Fraction("2.30258509299404568401799145468436420760110148862877297603333")
HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747")


def integer_dtype(x: Value) -> DType:
    return DType.of(f"i{x.dtype.itemsize}")


def mantissa_bits(x: Value) -> int:
    return int(np.finfo(x.dtype).nmant)


def exponent_bias(x: Value) -> int:
    return int(np.finfo(x.dtype).maxexp) - 1


def split_constant(exact: Fraction, like: Value, parts: int) -> list[float]:
    """Floats whose sum is `exact`, to `parts` times the precision."""
    pieces = []
    for _ in range(parts):
        pieces.append(float(like.dtype.scalar(float(exact))))
        exact -= Fraction(pieces[-1])
    return pieces


def polynomial(x: Value, tables: Mapping[int, Sequence[float]]) -> Value:
    """By Horner's rule. `tables` has the coefficients for each width in bytes, the constant first."""
    *rest, last = tables[x.dtype.itemsize]
    total = x.like(last)
    for coefficient in reversed(rest):
        total = total.fma(x, coefficient)
    return total


def nearest_integer(x: Value, factor: float) -> tuple[Value, Value]:
    """`round(x * factor)` as a float and as an integer. Adding a large number pushes the fraction out of the bits."""
    large = x.like(1.5 * 2 ** mantissa_bits(x))
    shifted = x.fma(factor, large)
    return shifted - large, shifted.bits_as(integer_dtype(x)) - large.bits_as(integer_dtype(x))


def power_of_two(exponent: Value, like: Value) -> Value:
    return ((exponent + exponent_bias(like)) << mantissa_bits(like)).bits_as(like.dtype)


def exact_product(a: Value, b: Operand) -> Pair:
    product = a * b
    return product, a.fma(b, -product)


def exact_sum(larger: Value, smaller: Value) -> Pair:
    total = larger + smaller
    return total, smaller - (total - larger)


def sign_bit(x: Value) -> Value:
    return x.bits_as(integer_dtype(x)) < 0
