"""Activation functions. At a kink, each has the gradient that PyTorch gives it."""

import math

from .._array import activations, elementwise
from .._array.axes import checked_axis
from .._array.dtypes import DTypeLike
from .._array.elementwise import where
from .._array.operands import TensorLike
from .._array.transcendental import expm1
from .._tracing import Tensor
from .._tracing.composites import marked
from ._operands import as_tensor, narrowed, require_choice, updated_if, warn_if_widening, widened

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _finish(input: TensorLike, result: Tensor, inplace: bool = False) -> Tensor:
    return updated_if(inplace, input, narrowed(result, input))


def relu(input: TensorLike, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and 0 elsewhere. With `inplace`, `input` itself is updated."""
    return updated_if(inplace, input, activations.relu(input))


def leaky_relu(input: TensorLike, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    x = widened(input)
    return _finish(input, where(x > 0, x, x * negative_slope), inplace)


def prelu(input: TensorLike, weight: TensorLike) -> Tensor:
    """`leaky_relu` with one slope in all, or one for each channel, which is axis 1."""
    x, slopes = as_tensor(input), as_tensor(weight)
    if slopes.ndim > 1 or (slopes.size != 1 and slopes.shape != x.shape[1:2]):
        raise ValueError(f"prelu: needs one weight, or one for each channel of shape {x.shape}, not {slopes.shape}")
    warn_if_widening("prelu", x, slopes)
    return where(x > 0, x, x * slopes.view(() if slopes.size == 1 else (slopes.size, *[1] * (x.ndim - 2))))


def hardtanh(input: TensorLike, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """As `clip`, but the gradient on a bound is 0."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}")
    x = as_tensor(input)
    raised = where(x <= min_val, min_val, x)
    return updated_if(inplace, input, where(raised >= max_val, max_val, raised))


def relu6(input: TensorLike, inplace: bool = False) -> Tensor:
    """`input`, clipped to between 0 and 6."""
    return hardtanh(input, 0, 6, inplace)


def hardsigmoid(input: TensorLike, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`: a sigmoid made of straight lines."""
    return _finish(input, relu6(widened(input) + 3) / 6, inplace)


def hardswish(input: TensorLike, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    x = widened(input)
    return _finish(input, x * hardsigmoid(x), inplace)


def elu(input: TensorLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    x = widened(input)
    # An overflow in the branch that is not taken would still make the gradient NaN.
    return _finish(input, where(x > 0, x, alpha * expm1(where(x > 0, 0, x))), inplace)


def selu(input: TensorLike, inplace: bool = False) -> Tensor:
    """`elu`, with the scale and the `alpha` that keep a mean of 0 and a variance of 1."""
    return _finish(input, _SELU_SCALE * elu(widened(input), _SELU_ALPHA), inplace)


def gelu(input: TensorLike, approximate: str = "none") -> Tensor:
    """`input` times the standard normal's probability of being below it. `approximate` is "none" or "tanh"."""
    require_choice("gelu", "approximate", approximate, ("none", "tanh"))
    x = widened(input)
    if approximate == "none":
        return _finish(input, marked(x * activations.normal_cdf(x), "Gelu", x))
    # (1 + tanh(u)) / 2 is sigmoid(2u), which takes fewer steps and does not cancel where x is negative.
    slope = 2 * math.sqrt(2 / math.pi)
    return _finish(input, x * (x * (slope + slope * 0.044715 * (x * x))).sigmoid())


def sigmoid(input: TensorLike) -> Tensor:
    """The logistic function, `1 / (1 + exp(-input))`."""
    return activations.sigmoid(input)


def tanh(input: TensorLike) -> Tensor:
    """The hyperbolic tangent of each element."""
    return elementwise.tanh(input)


def silu(input: TensorLike, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    x = widened(input)
    return _finish(input, x * x.sigmoid(), inplace)


def mish(input: TensorLike, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    x = widened(input)
    return _finish(input, x * activations.softplus(x).tanh(), inplace)


def softplus(input: TensorLike, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` itself where `beta * input` is above `threshold`."""
    x = widened(input)
    return _finish(input, where(x * beta > threshold, x, activations.softplus(x * beta) / beta))


def logsigmoid(input: TensorLike) -> Tensor:
    """`log(sigmoid(input))`, which stays finite where the sigmoid underflows."""
    return _finish(input, -activations.softplus(-widened(input)))


def glu(input: TensorLike, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    x = widened(input)
    axis = checked_axis("glu", dim, x.shape)
    if x.shape[axis] % 2:
        raise ValueError(f"glu: axis {dim} of shape {x.shape} must have an even length")
    values, gates = x.unflatten(axis, (2, -1)).unbind(axis)
    return _finish(input, values * gates.sigmoid())


def _softmax_operands(name: str, input: TensorLike, dim: int | None, dtype: DTypeLike) -> tuple[Tensor, int]:
    x = as_tensor(input)
    if dim is None and x.ndim > 2:  # up to two axes, PyTorch's guess is the last one too
        raise TypeError(f"{name}: needs dim= for shape {x.shape}")
    return x if dtype is None else x.astype(dtype), -1 if dim is None else dim


def softmax(input: TensorLike, dim: int | None = None, *, dtype: DTypeLike = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`. The input is first converted to `dtype`, if there is one."""
    return activations.softmax(*_softmax_operands("softmax", input, dim, dtype))


def log_softmax(input: TensorLike, dim: int | None = None, *, dtype: DTypeLike = None) -> Tensor:
    """`log(softmax(input, dim))`, which stays finite where the softmax underflows."""
    return activations.log_softmax(*_softmax_operands("log_softmax", input, dim, dtype))
