"""Arithmetic whose NumPy meaning differs from the machine's instruction."""

import math

from . import exponential
from .values import Value, Variable, count, select


def maximum(a: Value, b: Value) -> Value:
    larger = select(a > b, a, b)
    return select(a.is_nan(), a, larger) if a.dtype.kind == "f" else larger


def minimum(a: Value, b: Value) -> Value:
    smaller = select(a < b, a, b)
    return select(a.is_nan(), a, smaller) if a.dtype.kind == "f" else smaller


def floor_divide(a: Value, b: Value) -> Value:
    return _divmod(a, b)[0]


def remainder(a: Value, b: Value) -> Value:
    return _divmod(a, b)[1]


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    return _float_divmod(a, b) if a.dtype.kind == "f" else _integer_divmod(a, b)


def _overshot(rest: Value, divisor: Value) -> Value:
    """Whether rounding the quotient to zero rounded it up."""
    return rest.differs(0) & (rest < 0).differs(divisor < 0)


def _integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    # The machine traps on 0, and on -1 under the least integer, so it never sees either.
    by_zero = b.equals(0)
    by_minus_one = b.equals(-1) if a.dtype.kind == "i" else by_zero
    divisor = select(by_zero | by_minus_one, 1, b)
    quotient = a / divisor
    rest = a - quotient * divisor
    overshot = _overshot(rest, divisor)
    quotient = select(by_minus_one, -a, select(overshot, quotient - 1, quotient))
    return select(by_zero, 0, quotient), select(overshot, rest + divisor, rest)


def fmod(a: Value, b: Value) -> Value:
    """Exact, by long division with 20 bits at a time. A GPU's `frem` is not exact, and a CPU's is a library call."""
    a, b = a.align(b)
    divisor, chunk = abs(b), 2.0**20
    rest = Variable(select((abs(a) < math.inf) & (divisor > 0), abs(a), math.nan))
    scaled = Variable(divisor)
    with a.code.forever() as leave:
        r, d = rest.get(), scaled.get()
        with a.code.when(~(r >= divisor).any()):
            a.code.leave(leave)
        is_far = r > d * chunk
        less = (-(r / d).floor()).fma(d, r)  # the quotient may have been rounded up to a whole number
        rest.set(select(is_far | ~(r >= divisor), r, select(less < 0, less + d, less)))
        scaled.set(select(is_far, d * chunk, (d * (1 / chunk)).at_least(divisor)))
    return rest.get().with_sign_of(a)


def _float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    rest = fmod(a, b)
    overshot = _overshot(rest, b)
    near = (a - rest) / b  # a whole number, but for rounding
    near = select(overshot, near - 1, near)
    whole = select(near - near.floor() > 0.5, near.floor() + 1, near.floor())
    quotient = select(b.equals(0), a / b, select(near.equals(0), near.with_sign_of(a / b), whole))
    return quotient, select(overshot, rest + b, rest).with_sign_of(b)


def power(base: Value, exponent: Value) -> Value:
    if base.dtype.kind == "f":
        return exponential.power(base, exponent)
    base, exponent, one = base.align(exponent, 1)
    product, square, bits = Variable(one), Variable(base), Variable(exponent)
    with count(base.code, 8 * base.dtype.itemsize):
        product.set(select((bits.get() & 1).equals(1), product.get() * square.get(), product.get()))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return select((exponent < 0) & abs(base).differs(1), 0, product.get())
