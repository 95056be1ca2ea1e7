"""Activation functions that stay finite, and have the right gradient at 0 and far from it."""

from typing import Any

from .._tracing import Tensor, record
from .._tracing.composites import marked
from .._tracing.modes import modes
from ..compiler import primitives as p
from ..compiler.ir import Node
from ..compiler.primitives import special
from .axes import Axes, one_spelling
from .dtypes import floating
from .elementwise import aligned, on_floats
from .operands import TensorLike
from .reductions import Request


def sigmoid(x: TensorLike, /) -> Tensor:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return on_floats(special.sigmoid, x)


def normal_cdf(x: TensorLike, /) -> Tensor:
    """For GELU. Its error is small beside 1, but not beside its own far tail."""
    return on_floats(special.normal_cdf, x)


def softplus(x: TensorLike, /) -> Tensor:
    return record(special.logaddexp(*aligned("softplus", x, adjust=floating), 0))


def relu(x: TensorLike, /) -> Tensor:
    """`x` where it is positive, and 0 elsewhere.

    NaN stays NaN. The gradient at 0 is 0, where that of `maximum(x, 0)` is a half.
    """
    (node,) = aligned("relu", x, kinds="iuf")
    return record(p.where(p.less_equal(node, 0), 0, node))


def _shifted(name: str, x: TensorLike, axis: Axes, spellings: dict[str, Any]) -> tuple[Request, Node]:
    """`x` less its maximum, so that `exp` cannot overflow. The shift cancels, so it needs no gradient."""
    axis = one_spelling(name, axis, None, spellings, "dim")
    request = Request(name, x, -1 if axis is None else axis, True, spellings)
    values = request.widened()
    peak = p.reduce_max(p.stop_gradient(values), axes=request.axes)
    return request, p.subtract(values, p.broadcast_to(peak, values.shape))


def _result(operator: str, request: Request, values: Node) -> Tensor:
    result = request.float_result(values)
    is_plain = modes.marks_composites and len(request.axes) == 1 and result.shape == values.shape
    return marked(result, operator, record(request.x), axis=request.axes[0]) if is_plain else result


def softmax(x: TensorLike, /, axis: Axes = None, **spellings: Any) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`, which is the last by default."""
    request, shifted = _shifted("softmax", x, axis, spellings)
    weights = p.exp(shifted)
    scale = p.divide(1, p.reduce_sum(weights, axes=request.axes))
    return _result("Softmax", request, p.multiply(weights, p.broadcast_to(scale, weights.shape)))


def log_softmax(x: TensorLike, /, axis: Axes = None, **spellings: Any) -> Tensor:
    """`log(softmax(x))`, which stays finite where the softmax underflows."""
    request, shifted = _shifted("log_softmax", x, axis, spellings)
    log_total = p.log(p.reduce_sum(p.exp(shifted), axes=request.axes))
    return _result("LogSoftmax", request, p.subtract(shifted, p.broadcast_to(log_total, shifted.shape)))
