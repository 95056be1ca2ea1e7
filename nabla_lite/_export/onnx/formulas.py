"""Primitives that ONNX lacks, or has with other edges, in terms of those that it has. None leaves a node as it is."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from ...compiler import primitives as p
from ...compiler.ir import INT64, UINT64, Graph, Node, Type
from ...compiler.primitives import special
from ...compiler.primitives.indexing import picked_along
from ...compiler.regions.scan import scan


def _is_nan(x: Node) -> Node:
    return p.not_equal(x, x)


def _signbit(x: Node) -> Node:
    """That of a NaN cannot be seen."""
    return p.bitwise_or(p.less(x, 0), p.less(p.divide(1, x), 0))


def _copysign(x: Node, y: Node) -> Node:
    return p.multiply(p.absolute(x), p.where(_signbit(y), p.full_like(x, -1), 1))


def _log1p(x: Node) -> Node:
    """The quotient makes up for the rounding of 1 + x."""
    u = p.add(x, 1)
    return p.where(
        p.bitwise_or(p.equal(u, 1), p.equal(u, math.inf)), x, p.multiply(p.log(u), p.divide(x, p.subtract(u, 1)))
    )


def _expm1(x: Node) -> Node:
    t = p.tanh(p.multiply(x, 0.5))
    return p.where(p.less(p.absolute(x), 0.5), p.divide(p.add(t, t), p.subtract(1, t)), p.subtract(p.exp(x), 1))


def _hypot(x: Node, y: Node) -> Node:
    a, b = p.absolute(x), p.absolute(y)
    large = p.maximum(a, b)
    ratio = p.divide(p.minimum(a, b), p.where(p.equal(large, 0), 1, large))
    length = p.multiply(large, p.sqrt(p.add(p.multiply(ratio, ratio), 1)))
    return p.where(p.bitwise_or(p.equal(a, math.inf), p.equal(b, math.inf)), math.inf, length)


def _atan2(y: Node, x: Node) -> Node:
    a, b = p.absolute(y), p.absolute(x)
    angle = special.atan(p.where(p.equal(a, b), special.sign(a), p.divide(a, b)))
    return _copysign(p.where(_signbit(x), p.subtract(math.pi, angle), angle), y)


def _logaddexp(x: Node, y: Node) -> Node:
    gap = p.where(p.equal(x, y), 0, p.absolute(p.subtract(x, y)))
    return p.add(p.maximum(x, y), _log1p(p.exp(p.negative(gap))))


def _sigmoid(x: Node) -> Node:
    """ONNX Runtime's own loses the small values."""
    small = p.exp(p.negative(p.absolute(x)))
    return p.divide(p.where(p.less(x, 0), small, 1), p.add(small, 1))


def _multiply_absorbing(x: Node, y: Node) -> Node:
    product = p.multiply(x, y)
    is_lost = p.bitwise_and(_is_nan(product), p.bitwise_not(p.bitwise_or(_is_nan(x), _is_nan(y))))
    return p.where(is_lost, 0, product)


def _power(base: Node, exponent: Node) -> Node | None:
    """By squaring, since ONNX Runtime takes integers through float64."""
    if base.dtype.kind == "f":
        return None
    total, square = p.full_like(base, 1), base
    for bit in range(63):
        total = p.where(p.equal(p.bitwise_and(exponent, 2**bit), 0), total, p.multiply(total, square))
        square = p.multiply(square, square)
    return p.where(p.bitwise_and(p.less(exponent, 0), p.not_equal(p.absolute(base), 1)), 0, total)


def _keeping_nan(reduction: Any) -> Callable[..., Node | None]:
    def formula(x: Node, axes: tuple[int, ...]) -> Node | None:
        if x.dtype.kind != "f":
            return None
        has_nan = p.less(0, p.reduce_max(p.convert(_is_nan(x), x.dtype), axes=axes))
        return p.where(has_nan, math.nan, reduction(x, axes=axes))

    return formula


def _sum(x: Node, axes: tuple[int, ...]) -> Node | None:
    """ONNX Runtime reduces integers through float64 too, but its running sum is exact."""
    if x.dtype.kind == "f":
        return None
    for axis in axes:
        x = p.framed(p.cumsum(x, axis=axis), axis, [1 - x.shape[axis]], [1])
    return x


def _product(x: Node, axes: tuple[int, ...]) -> Node | None:
    if x.dtype.kind == "f":
        return None
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    moved = p.permute(x, axes=(*axes, *(axis for axis in range(x.ndim) if axis not in axes)))
    factors = p.reshape_to(moved, (math.prod(x.shape[axis] for axis in axes), *shape))
    pair = tuple(p.parameter(type=Type(shape, x.dtype)) for _ in range(2))
    layout = {"carries": 1, "xs": 1, "length": factors.shape[0], "reverse": False}
    return p.results(scan(p.full(shape, 1, x.dtype), factors, body=Graph(pair, (p.multiply(*pair),)), **layout))[0]


def with_one_index(node: Node) -> Node:
    return p.gather(*_flat_index(node.inputs[0], node.inputs[1:])) if node.op is p.gather else node


def _argsort(x: Node, axis: int, descending: bool) -> Node | None:
    """A second stable sort parts NaN from infinity."""
    if x.dtype.kind != "f":
        return None
    order = p.argsort(p.where(_is_nan(x), math.inf, x), axis=axis, descending=descending)
    flags = picked_along(p.convert(_is_nan(x), INT64), order, axis)
    return picked_along(order, p.argsort(flags, axis=axis, descending=descending), axis)


def _sort(x: Node, axis: int, descending: bool) -> Node:
    return picked_along(x, _argsort(x, axis, descending) or p.argsort(x, axis=axis, descending=descending), axis)


def _flat_index(x: Node, indices: tuple[Node, ...]) -> tuple[Node, Node]:
    """`x` with one axis for those that are indexed, and the index into that."""
    pairs = zip(indices[1:], x.shape[1:], strict=False)
    index = reduce(lambda total, pair: p.add(p.multiply(total, pair[1]), pair[0]), pairs, indices[0])
    return p.reshape_to(x, (math.prod(x.shape[: len(indices)]), *x.shape[len(indices) :])), index


def _scatter(x: Node, updates: Node, *indices: Node, accumulate: bool | str) -> Node:
    """With one flat index. ONNX does not say which of several writes stays, so all are given the last one's value."""
    rows, index = _flat_index(x, indices)
    index = p.reshape_to(index, (index.size,))
    updates = p.reshape_to(updates, (index.size, *rows.shape[1:]))
    if not accumulate:
        last = p.scatter(p.full(rows.shape[:1], 0, INT64), p.iota(shape=index.shape), index, accumulate="max")
        updates = p.gather(updates, p.gather(last, index))
    return p.reshape_to(p.scatter(rows, updates, index, accumulate=accumulate), x.shape)


def _update_slice(x: Node, part: Node, *starts: Node, steps: tuple[int, ...]) -> Node | None:
    if x.op is p.literal and set(steps) == {1}:  # padding
        return None
    places = p.slice_(p.reshape_to(p.iota(shape=(x.size,)), x.shape), *starts, shape=part.shape, steps=steps)
    flat = (p.reshape_to(each, (each.size,)) for each in (x, part, places))
    return p.reshape_to(p.scatter(*flat, accumulate=False), x.shape)


def _shift_right(x: Node, places: Node) -> Node | None:
    """ONNX shifts only unsigned numbers."""
    if x.dtype == UINT64:
        return None
    sign = p.where(p.less(x, 0), p.full_like(x, -1), 0)
    moved = special.shift_right(p.convert(p.bitwise_xor(x, sign), UINT64), p.convert(places, UINT64))
    return p.bitwise_xor(p.convert(moved, INT64), sign)


FORMULAS: dict[str, Callable[..., Node | None]] = {
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": lambda x: p.divide(p.log(x), math.log(2)),
    "log10": lambda x: p.divide(p.log(x), math.log(10)),
    "sigmoid": _sigmoid,
    "normal_cdf": lambda x: p.multiply(p.add(p.erf(p.multiply(x, math.sqrt(0.5))), 1), 0.5),
    "logaddexp": _logaddexp,
    "hypot": _hypot,
    "atan2": _atan2,
    "trunc": lambda x: _copysign(special.floor(p.absolute(x)), x),
    "signbit": _signbit,
    "copysign": _copysign,
    "multiply_absorbing": _multiply_absorbing,
    "pow": _power,
    "shift_right": _shift_right,
    "max": _keeping_nan(p.reduce_max),
    "min": _keeping_nan(p.reduce_min),
    "argsort": _argsort,
    "sort": _sort,
    "sum": _sum,
    "prod": _product,
    "scatter": _scatter,
    "update_slice": _update_slice,
}
