"""Primitives that compute each element from the operands' elements at the same index."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ..ir import BOOL, Array, DType, Elementwise, Kind, Node, Primitive, Type, full_like, require, require_real
from ..ir.dtypes import float_info
from ..ir.graph import IRError
from ..llvm import arithmetic, casts, exponential, trigonometric
from ..llvm.values import Value, select
from ..loops.elements import Element, Indices
from ..loops.ir import Apply
from .sources import or_zeros

Partial = Callable[..., Node]  # (one operand's tangent, result, *operands) -> its share of the result's tangent


def _element(node: Node, index: Indices) -> Element:
    operands = []
    for operand in node.inputs:
        operands.append((yield operand, index))  # noqa: PERF401 - a comprehension cannot yield
    assert isinstance(node.op, Elementwise)
    return Apply(node.op, tuple(operands), node.dtype, node.params)


def define(
    name: str,
    kinds: str,
    numpy: Callable[..., Any],
    emit: Callable[..., Value],
    *partials: Partial,
    transpose: Callable[[Node, Node, int], Node] | None = None,
    result: DType | None = None,
    cost: int = 1,
) -> Elementwise:
    """A primitive over operands of one type, whose dtype is of one of NumPy's `kinds`."""

    def infer(first: Node, *others: Node, **params: Any) -> Type:
        if first.dtype.kind not in kinds:
            require_real(name, first)
            raise IRError("not defined for this dtype")
        require(all(other.type == first.type for other in others), "the operands differ in type")
        return first.type if result is None else Type(first.shape, result)

    def jvp(node: Node, *tangents: Node | None) -> Node:
        shares = (rule(t, node, *node.inputs) for rule, t in zip(partials, tangents, strict=True) if t is not None)
        return reduce(add, shares)

    return Elementwise(name, Kind.MAP, infer, numpy, jvp if partials else None, transpose, _element, cost, emit=emit)


def _same(tangent: Node, *_: Node) -> Node:
    return tangent


def _negated(tangent: Node, *_: Node) -> Node:
    return negative(tangent)


add: Elementwise = define("add", "iufc", np.add, operator.add, _same, _same, transpose=lambda node, g, position: g)

# Gives a value memory of its own.
copy = define("copy", "biufc", np.copy, lambda x: x)

negative: Elementwise = define(
    "negative", "iufc", np.negative, operator.neg, _negated, transpose=lambda node, g, position: negative(g)
)

subtract: Elementwise = define(
    "subtract",
    "iufc",
    np.subtract,
    operator.sub,
    _same,
    _negated,
    transpose=lambda node, g, position: negative(g) if position else g,
)

multiply: Elementwise = define(
    "multiply",
    "iufc",
    np.multiply,
    operator.mul,
    lambda dx, out, x, y: multiply(dx, y),
    lambda dy, out, x, y: multiply(dy, x),
    transpose=lambda node, g, position: multiply(g, conjugate(node.inputs[1 - position])),
)

divide: Elementwise = define(
    "divide",
    "fc",
    np.divide,
    operator.truediv,
    lambda dx, out, x, y: divide(dx, y),
    lambda dy, out, x, y: multiply(negative(dy), divide(out, y)),
    transpose=lambda node, g, position: divide(g, conjugate(node.inputs[1])),
    cost=6,
)

floor_divide = define("floor_divide", "iuf", np.floor_divide, arithmetic.floor_divide, cost=40)

remainder = define(
    "remainder",
    "iuf",
    np.remainder,
    arithmetic.remainder,
    _same,
    lambda dy, out, x, y: multiply(negative(dy), floor_divide(x, y)),
    cost=40,
)


def _sign(x: Node) -> Node:
    return subtract(cast(less(0, x), dtype=x.dtype), cast(less(x, 0), dtype=x.dtype))


absolute = define("abs", "iuf", np.abs, abs, lambda dx, out, x: multiply(dx, _sign(x)))


def _unless_less(tangent: Node, x: Node, y: Node) -> Node:
    """Nothing where x < y, and half at a tie."""
    return where(less(x, y), 0, where(equal(x, y), multiply(tangent, 0.5), tangent))


maximum = define(
    "maximum",
    "biuf",
    np.maximum,
    arithmetic.maximum,
    lambda dx, out, x, y: _unless_less(dx, x, y),
    lambda dy, out, x, y: _unless_less(dy, y, x),
)

minimum = define(
    "minimum",
    "biuf",
    np.minimum,
    arithmetic.minimum,
    lambda dx, out, x, y: _unless_less(dx, y, x),
    lambda dy, out, x, y: _unless_less(dy, x, y),
)

equal = define("equal", "biufc", np.equal, Value.equals, result=BOOL)
not_equal = define("not_equal", "biufc", np.not_equal, Value.differs, result=BOOL)
less = define("less", "biuf", np.less, operator.lt, result=BOOL)
less_equal = define("less_equal", "biuf", np.less_equal, operator.le, result=BOOL)

bitwise_and = define("and", "biu", np.bitwise_and, operator.and_)
bitwise_or = define("or", "biu", np.bitwise_or, operator.or_)
bitwise_xor = define("xor", "biu", np.bitwise_xor, operator.xor)
bitwise_not = define("not", "biu", np.invert, operator.invert)


def _numpy_erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[x.dtype])(x))


def _numpy_power(x: Array, y: Array) -> Any:
    """NumPy refuses a negative integer exponent. A kernel cannot, and gives the whole part of the result."""
    if x.dtype.kind != "i":
        return np.power(x, np.array(y, ndmin=1)).reshape(x.shape)
    return np.where(y < 0, np.power(x, y & 1) * ((x == 1) | (x == -1)), np.power(x, np.maximum(y, 0)))


sqrt = define("sqrt", "fc", np.sqrt, Value.sqrt, lambda dx, out, x: divide(dx, add(out, out)), cost=8)
exp = define("exp", "fc", np.exp, exponential.exp, lambda dx, out, x: multiply(dx, out), cost=20)
log = define("log", "fc", np.log, exponential.log, lambda dx, out, x: divide(dx, x), cost=30)

tanh = define(
    "tanh", "fc", np.tanh, exponential.tanh, lambda dx, out, x: multiply(dx, subtract(1, multiply(out, out))), cost=25
)

erf = define(
    "erf",
    "f",
    _numpy_erf,
    exponential.erf,
    lambda dx, out, x: multiply(dx, multiply(exp(negative(multiply(x, x))), 2 / math.sqrt(math.pi))),
    cost=35,
)

sin: Elementwise = define("sin", "fc", np.sin, trigonometric.sin, lambda dx, out, x: multiply(dx, cos(x)), cost=30)

cos: Elementwise = define(
    "cos", "fc", np.cos, trigonometric.cos, lambda dx, out, x: multiply(dx, negative(sin(x))), cost=30
)


def _has_no_reciprocal(x: Node) -> Node:
    if x.dtype.kind == "c":
        return equal(x, 0)
    return bitwise_not(less_equal(float(float_info(x.dtype).tiny), absolute(x)))


def _power_by_base(dx: Node, out: Node, x: Node, y: Node) -> Node:
    # The slope of x**0 is 0 even at 0. Choosing the exponent, not the product, keeps higher derivatives finite too.
    lowered = where(bitwise_and(equal(y, 0), _has_no_reciprocal(x)), 0, subtract(y, 1))
    return multiply(dx, multiply(y, power(x, lowered)))


def _power_by_exponent(dy: Node, out: Node, x: Node, y: Node) -> Node:
    flat = bitwise_and(equal(x, 0), less_equal(0, real(y) if y.dtype.kind == "c" else y))
    return multiply(dy, multiply(out, log(where(flat, 1, x))))


power: Elementwise = define("pow", "iufc", _numpy_power, arithmetic.power, _power_by_base, _power_by_exponent, cost=90)


def _where_type(condition: Node, x: Node, y: Node) -> Type:
    require(condition.type == (x.shape, BOOL) and x.type == y.type, "the operands differ in type")
    return x.type


where: Elementwise = Elementwise(
    "where",
    Kind.MAP,
    infer=_where_type,
    numpy=np.where,
    jvp=lambda node, _, dx, dy: where(node.inputs[0], or_zeros(dx, node), or_zeros(dy, node)),
    transpose=lambda node, g, position: where(node.inputs[0], *((g, 0) if position == 1 else (0, g))),
    element=_element,
    cost=1,
    emit=select,
)


def _cast_type(x: Node, dtype: DType) -> Type:
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        raise TypeError(f"{x.dtype} (shape {x.shape}) cannot become {dtype}: take its real, imag or abs first")
    return Type(x.shape, dtype)


def _cast_transpose(node: Node, g: Node, position: int) -> Node:
    dtype = node.inputs[0].dtype
    return cast(real(g) if g.dtype.kind == "c" != dtype.kind else g, dtype=dtype)


cast: Elementwise = Elementwise(
    "cast",
    Kind.MAP,
    infer=_cast_type,
    numpy=lambda x, dtype: x.astype(dtype),
    jvp=lambda node, dx: cast(dx, dtype=node.dtype),
    transpose=_cast_transpose,
    element=_element,
    cost=1,
    emit=casts.cast,
)


def convert(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else cast(x, dtype=DType.of(dtype))


# To autodiff a complex number is two reals, so a cotangent holds the gradients of the two parts, as in PyTorch.
# `expand/complex_parts.py` takes these three away again.


def _numpy_from_parts(x: Array, y: Array) -> Array:
    return np.stack([x, y], axis=-1).view(DType.of(x.dtype).complex.dtype)[..., 0]


from_parts: Primitive = Primitive(
    "complex",
    Kind.MAP,
    infer=lambda x, y: Type(x.shape, x.dtype.complex),
    numpy=_numpy_from_parts,
    jvp=lambda node, *tangents: from_parts(*map(or_zeros, tangents, node.inputs)),
    transpose=lambda node, g, position: (real, imag)[position](g),
)

real: Primitive = Primitive(
    "real",
    Kind.MAP,
    infer=lambda z: Type(z.shape, z.dtype.real),
    numpy=np.real,
    jvp=lambda node, dz: real(dz),
    transpose=lambda node, g, position: from_parts(g, full_like(g, 0)),
)

imag: Primitive = Primitive(
    "imag",
    Kind.MAP,
    infer=real.infer,
    numpy=np.imag,
    jvp=lambda node, dz: imag(dz),
    transpose=lambda node, g, position: from_parts(full_like(g, 0), g),
)


def conjugate(z: Node) -> Node:
    return from_parts(real(z), negative(imag(z))) if z.dtype.kind == "c" else z
