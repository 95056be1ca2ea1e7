"""Reductions that take several steps. Integers give the default float, and float16 is rounded only at the end."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

from .._tracing import Tensor
from .._tracing.floats import TracedFloat
from ..compiler import primitives as p
from ..compiler.ir import BOOL, INT64, Node
from ..compiler.ir.dtypes import float_info
from ..compiler.primitives.formulas import Formula
from .axes import Axes
from .operands import TensorLike, number
from .reductions import Request


def _except_at_zero(function: Callable[[Node], Node], x: Node, at_zero: float = 0) -> Node:
    """`function(x)`, with a gradient of 0 at 0, where its slope is infinite. It is never given a 0."""
    is_zero = p.equal(x, 0)
    return p.where(is_zero, at_zero, function(p.where(is_zero, 1, x)))


def _real_number(request: Request, what: str, given: Any) -> float:
    if not isinstance(given, numbers.Real):
        raise TypeError(f"{request.name}: {what} must be a number, not {given!r} (shape {request.x.shape})")
    return float(given)


def _correction(name: str, correction: float, spellings: dict[str, Any]) -> float:
    """PyTorch's `unbiased=True` is a correction of 1. Takes that out of `spellings`."""
    if "unbiased" not in spellings:
        return correction
    if correction != 0:
        raise TypeError(f"{name}: pass correction or unbiased, not both")
    return int(bool(spellings.pop("unbiased")))


def moments(x: Node, axes: tuple[int, ...], count: int) -> tuple[Node, Node, Node]:
    """The mean, the deviations from it, and the sum of their squares, by the corrected two-pass algorithm.

    One pass would cancel when the mean is large. The second also sums the deviations, which gives the rounding error of
    the mean: left in, that would be all that a constant row has, and normalising would blow it up.
    """
    mean = p.divide(p.reduce_sum(x, axes=axes), count)
    deviations = p.subtract(x, p.broadcast_to(mean, x.shape))
    error = p.divide(p.reduce_sum(p.stop_gradient(deviations), axes=axes), count)
    excess = p.minimum(p.multiply(p.multiply(error, error), count), float(float_info(x.dtype).max))
    squares = p.subtract(p.reduce_sum(p.multiply(deviations, deviations), axes=axes), excess)
    return mean, p.subtract(deviations, p.broadcast_to(error, x.shape)), p.where(p.less(squares, 0), 0, squares)


def _variance(request: Request, correction: float) -> Node:
    x = request.widened()
    parts = [p.real(x), p.imag(x)] if x.dtype.kind == "c" else [x]
    squares = functools.reduce(p.add, (moments(part, request.axes, max(1, request.count))[2] for part in parts))
    freedom: Any = max(request.count - _real_number(request, "correction", correction), 0)
    if type(freedom) is TracedFloat:  # from a symbolic count
        return p.divide(squares, p.broadcast_to(number(freedom, squares.dtype), squares.shape))
    return p.divide(squares, freedom)


def var(
    x: TensorLike, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False, **spellings: Any
) -> Tensor:
    """The sum of the squared deviations from the mean, over their number less `correction`."""
    correction = _correction("var", correction, spellings)
    request = Request("var", x, axis, keepdims, spellings)
    return request.float_result(_variance(request, correction))


def std(
    x: TensorLike, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False, **spellings: Any
) -> Tensor:
    """The standard deviation: the root of `var`, with the same arguments. Where it is 0, so is the gradient."""
    correction = _correction("std", correction, spellings)
    request = Request("std", x, axis, keepdims, spellings)
    return request.float_result(_except_at_zero(p.sqrt, _variance(request, correction)))


def logsumexp(x: TensorLike, /, axis: Axes = None, keepdims: bool = False, **spellings: Any) -> Tensor:
    """`log(sum(exp(x)))`, without overflow. -inf if every element is, or there is none."""
    request = Request("logsumexp", x, axis, keepdims, spellings)
    values = request.widened()
    peak = p.reduce_max(p.stop_gradient(values), axes=request.axes)  # the result does not depend on the shift
    shift = p.where(p.less(p.absolute(peak), math.inf), peak, 0)
    total = p.reduce_sum(p.exp(p.subtract(values, p.broadcast_to(shift, values.shape))), axes=request.axes)
    return request.float_result(p.add(p.log(total), shift))


def _power(x: Node, exponent: float) -> Node:
    if exponent >= 1:
        return p.power(x, exponent)
    return _except_at_zero(lambda x: p.power(x, exponent), x, 0 if exponent > 0 else math.inf)


def vector_norm(
    x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2, **spellings: Any
) -> Tensor:
    """`sum(abs(x)**ord)**(1 / ord)`, or its limit for an infinite `ord`. With `ord=0`, the number of nonzero elements.

    Where the norm is 0, so is the gradient.
    """
    request = Request("vector_norm", x, axis, keepdims, spellings)
    values, axes, order = request.widened(), request.axes, _real_number(request, "ord", ord)
    if values.dtype.kind == "c" and order != 2:
        values = abs(Formula(values)).node
    if order == 0:
        norm = p.reduce_sum(p.convert(p.convert(values, BOOL), INT64), axes=axes)
    elif order == 2:  # without `abs`, whose kink would spoil second derivatives at 0
        norm = _except_at_zero(p.sqrt, p.reduce_sum(Formula(values).squared_size().node, axes=axes))
    elif order == math.inf:
        norm = (p.reduce_max if request.count else p.reduce_sum)(p.absolute(values), axes=axes)  # 0 for no elements
    elif order == -math.inf:
        norm = p.reduce_min(p.absolute(values), axes=axes)
    else:
        norm = _power(p.reduce_sum(_power(p.absolute(values), order), axes=axes), 1 / order)
    return request.float_result(norm)
