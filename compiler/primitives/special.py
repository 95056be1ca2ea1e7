"""Primitives beyond the core that the passes know by name: further math, rounding, bits and the product."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..ir import BOOL, HALVES, Array, DType, Elementwise, Kind, Node, Reduction, full
from ..llvm import angles, bits, exponential, floats, hyperbolic, trigonometric
from ..llvm.values import Value, select
from .elementwise import add, define, divide, equal, exp, multiply, negative, sqrt, subtract, where
from .shapes import reduce_sum


def smooth(
    name: str,
    numpy: Callable[..., Any],
    emit: Callable[..., Value],
    cost: int,
    slope: Callable[[Node, Node], Node],
    kinds: str = "f",
) -> Elementwise:
    """A function of one float, whose derivative is `slope(x, result)`."""
    return define(name, kinds, numpy, emit, lambda dx, out, x: multiply(dx, slope(x, out)), cost=cost)


_analytic = partial(smooth, kinds="fc")


def _flat(tangent: Node, *_: Node) -> Node:
    """A gradient of zeros, where having no rule would give no gradient."""
    return where(full(tangent.shape, False, BOOL), tangent, 0)


def _one_minus_square(x: Node) -> Node:
    return multiply(subtract(1, x), add(1, x))


def _numpy_normal_cdf(x: Array) -> Array:
    return np.asarray(np.vectorize(lambda x: math.erfc(-x * math.sqrt(0.5)) / 2, otypes=[x.dtype])(x))


def _numpy_sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


expm1 = _analytic("expm1", np.expm1, exponential.expm1, 25, lambda x, out: exp(x))
log1p = _analytic("log1p", np.log1p, exponential.log1p, 40, lambda x, out: divide(1, add(x, 1)))
log2 = _analytic("log2", np.log2, exponential.log2, 60, lambda x, out: divide(1 / math.log(2), x))
log10 = _analytic("log10", np.log10, exponential.log10, 60, lambda x, out: divide(1 / math.log(10), x))
sigmoid = smooth("sigmoid", _numpy_sigmoid, exponential.sigmoid, 30, lambda x, out: multiply(out, subtract(1, out)))
normal_cdf = smooth(
    "normal_cdf",
    _numpy_normal_cdf,
    exponential.normal_cdf,
    28,
    lambda x, out: multiply(exp(multiply(multiply(x, x), -0.5)), 1 / math.sqrt(2 * math.pi)),
)

logaddexp = define(
    "logaddexp",
    "f",
    np.logaddexp,
    exponential.logaddexp,
    lambda dx, out, x, y: multiply(dx, sigmoid(subtract(x, y))),
    lambda dy, out, x, y: multiply(dy, sigmoid(subtract(y, x))),
    cost=65,
)

tan = _analytic("tan", np.tan, trigonometric.tan, 40, lambda x, out: add(multiply(out, out), 1))
asin = _analytic("asin", np.arcsin, angles.asin, 45, lambda x, out: divide(1, sqrt(_one_minus_square(x))))
acos = _analytic("acos", np.arccos, angles.acos, 45, lambda x, out: divide(-1, sqrt(_one_minus_square(x))))
atan = _analytic("atan", np.arctan, angles.atan, 35, lambda x, out: divide(1, add(multiply(x, x), 1)))


def _over_length(x: Node, length: Node) -> Node:
    """At the origin, where `x` is 0 too, this is 0."""
    return divide(x, where(equal(length, 0), 1, length))


hypot = define(
    "hypot",
    "f",
    np.hypot,
    angles.hypot,
    lambda dx, out, x, y: multiply(dx, _over_length(x, out)),
    lambda dy, out, x, y: multiply(dy, _over_length(y, out)),
    cost=25,
)


def _over_squared_length(x: Node, y: Node) -> Node:
    length = hypot(x, y)
    return _over_length(_over_length(x, length), length)


atan2 = define(
    "atan2",
    "f",
    np.arctan2,
    angles.atan2,
    lambda dy, out, y, x: multiply(dy, _over_squared_length(x, y)),
    lambda dx, out, y, x: multiply(dx, negative(_over_squared_length(y, x))),
    cost=35,
)


def _beside_one(x: Node) -> Node:
    """sqrt(1 + x * x)"""
    return sqrt(add(multiply(x, x), 1)) if x.dtype.kind == "c" else hypot(x, 1)


sinh: Elementwise = _analytic("sinh", np.sinh, hyperbolic.sinh, 35, lambda x, out: cosh(x))
cosh: Elementwise = _analytic("cosh", np.cosh, hyperbolic.cosh, 30, lambda x, out: sinh(x))
asinh = _analytic("asinh", np.arcsinh, hyperbolic.asinh, 60, lambda x, out: divide(1, _beside_one(x)))
atanh = _analytic("atanh", np.arctanh, hyperbolic.atanh, 55, lambda x, out: divide(1, _one_minus_square(x)))

acosh = _analytic(
    "acosh", np.arccosh, hyperbolic.acosh, 55, lambda x, out: divide(1, multiply(sqrt(subtract(x, 1)), sqrt(add(x, 1))))
)

floor = define("floor", "f", np.floor, Value.floor, _flat)
ceil = define("ceil", "f", np.ceil, lambda x: x.intrinsic("ceil"), _flat)
trunc = define("trunc", "f", np.trunc, lambda x: x.intrinsic("trunc"), _flat)
round_ = define("round", "f", np.rint, lambda x: x.intrinsic("rint"), _flat)
sign = define("sign", "iuf", np.sign, bits.sign, _flat, cost=4)
signbit = define("signbit", "f", np.signbit, floats.sign_bit, result=BOOL)

copysign = define(
    "copysign",
    "f",
    np.copysign,
    Value.with_sign_of,
    lambda dx, out, x, y: multiply(dx, multiply(sign(x), sign(out))),
    _flat,
    cost=2,
)


def _unless_arrived(dx: Node, out: Node, x: Node, towards: Node) -> Node:
    return where(equal(x, towards), 0, dx)


nextafter = define("nextafter", "f", np.nextafter, bits.next_after, _unless_arrived, _flat, cost=10)


def _nextafter_among(half: DType) -> Elementwise:
    """A half is computed in float32, where a step is so short that rounding would undo it."""
    return define(
        f"nextafter_{half}",
        "f",
        lambda x, towards: np.nextafter(x.astype(half), towards.astype(half)).astype(x.dtype),
        partial(bits.next_after, among=half),
        _unless_arrived,
        _flat,
        cost=40,
    )


nextafter_in_halves = {half: _nextafter_among(half) for half in HALVES}

shift_left = define("shift_left", "iu", np.left_shift, bits.shift_left, cost=3)
shift_right = define("shift_right", "iu", np.right_shift, bits.shift_right, cost=3)


def _numpy_absorbing(x: Array, y: Array) -> Any:
    return np.where(np.isinf(x) & (y == 0), np.sign(x), x) * np.where(np.isinf(y) & (x == 0), np.sign(y), y)


def _emit_absorbing(x: Value, y: Value) -> Value:
    def tamed(factor: Value, other: Value) -> Value:
        return select(abs(factor).equals(math.inf) & other.equals(0), bits.sign(factor), factor)

    return tamed(x, y) * tamed(y, x)


# A product in which 0 wins over an infinity. In a long product, that infinity is only a partial one that overflowed.
multiply_absorbing: Elementwise = define(
    "multiply_absorbing",
    "f",
    _numpy_absorbing,
    _emit_absorbing,
    lambda dx, out, x, y: multiply_absorbing(dx, y),
    lambda dy, out, x, y: multiply_absorbing(dy, x),
    transpose=lambda node, g, position: multiply_absorbing(g, node.inputs[1 - position]),
    cost=8,
)

# For integers, whose order does not matter. See `_array/products.py` for floats.
reduce_prod = Reduction(
    "prod",
    Kind.REDUCE,
    infer=reduce_sum.infer,
    numpy=lambda x, axes: np.prod(x, axes, x.dtype, keepdims=True),
    combine=multiply,
    initial=lambda dtype: 1,
)
