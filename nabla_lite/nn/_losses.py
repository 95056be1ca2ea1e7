"""Losses that compare each element of a prediction with the same element of a target."""

from .._array.activations import softplus
from .._array.elementwise import where
from .._array.operands import TensorLike, as_node, common_shape, stretched
from .._tracing import Tensor, record, warn
from ..compiler.ir import require_real
from ._operands import narrowed_unless_autocast, require_choice, shaped, widened

_LEAST_LOG = -100  # these two keep `binary_cross_entropy` and its gradient finite at 0 and 1
_LEAST_VARIANCE = 1e-12


def reduced(name: str, losses: Tensor, reduction: str, count: Tensor | None = None) -> Tensor:
    """`count` is what the mean divides by, if not the number of losses."""
    require_choice(name, "reduction", reduction, ("none", "mean", "sum"))
    if reduction == "mean":
        return losses.mean() if count is None else losses.sum() / count
    return losses.sum() if reduction == "sum" else losses


def _error(name: str, input: TensorLike, target: TensorLike) -> Tensor:
    x, y = widened(input), widened(target)
    if x.shape != y.shape:
        shape = common_shape(name, [x.shape, y.shape])
        warn(f"{name}: the input's shape {x.shape} is not the target's {y.shape}, so both broadcast to {shape}")
    error = x - y
    if name != "l1_loss":  # the others would square a complex number, and not its size
        require_real(name, as_node(error))
    return error


def mse_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The squared difference of `input` and `target`. `reduction` is "mean", "sum" or "none"."""
    error = _error("mse_loss", input, target)
    return narrowed_unless_autocast(reduced("mse_loss", error.square(), reduction), input, target)


def l1_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The absolute difference of `input` and `target`. `reduction` is "mean", "sum" or "none"."""
    error = _error("l1_loss", input, target)
    return narrowed_unless_autocast(reduced("l1_loss", error.abs(), reduction), input, target)


def _rounded_abs(error: Tensor, width: float) -> Tensor:
    """A parabola within `width` of 0, and lines of slope 1 outside."""
    is_near = error.abs() < width
    return where(is_near, where(is_near, error, 0).square() * (0.5 / width), error.abs() - 0.5 * width)


def smooth_l1_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """`l1_loss` less `beta / 2`, rounded off by a parabola where the difference is below `beta`."""
    if beta < 0:
        raise ValueError(f"smooth_l1_loss: beta must not be negative, and is {beta}")
    error = _error("smooth_l1_loss", input, target)
    losses = _rounded_abs(error, beta) if beta > 0 else error.abs()
    return narrowed_unless_autocast(reduced("smooth_l1_loss", losses, reduction), input, target)


def huber_loss(input: TensorLike, target: TensorLike, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared difference up to `delta`, and linear beyond. `reduction` is "mean", "sum" or "none"."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, and is {delta}")
    losses = delta * _rounded_abs(_error("huber_loss", input, target), delta)
    return narrowed_unless_autocast(reduced("huber_loss", losses, reduction), input, target)


def _alike(name: str, input: TensorLike, target: TensorLike) -> tuple[Tensor, Tensor]:
    x = widened(input)
    return x, widened(shaped(name, "the target, like the input,", target, x.shape))


def _weighted(name: str, losses: Tensor, weight: TensorLike) -> Tensor:
    return losses if weight is None else losses * record(stretched(name, as_node(weight, losses.dtype), losses.shape))


def binary_cross_entropy(
    input: TensorLike, target: TensorLike, weight: TensorLike = None, *, reduction: str = "mean"
) -> Tensor:
    """`-(target * log(input) + (1 - target) * log(1 - input))`, times `weight`.

    `input` holds probabilities. One outside [0, 1] gives NaN.
    """
    name = "binary_cross_entropy"
    x, y = _alike(name, input, target)
    fixed = x.detach()
    at_edge = fixed * (1 - fixed) < _LEAST_VARIANCE
    inner = where(at_edge, fixed, x)
    losses = (y - 1) * (-inner).log1p().clip(_LEAST_LOG) - y * inner.log().clip(_LEAST_LOG)
    # This adds 0, and gives the edges the slope (x - y) / (x (1 - x)) with a floor under the divisor.
    losses = losses + where(at_edge, (x - fixed) * (fixed - y) / _LEAST_VARIANCE, 0)
    return narrowed_unless_autocast(reduced(name, _weighted(name, losses, weight), reduction), input, target)


def binary_cross_entropy_with_logits(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    reduction: str = "mean",
    pos_weight: TensorLike = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, computed stably.

    `weight` scales each element's loss, and `pos_weight` the part of it for a target of 1.
    """
    name = "binary_cross_entropy_with_logits"
    x, y = _alike(name, input, target)
    # The loss is softplus(x) for a target of 0 and softplus(-x) for 1. They share a tail, and nothing is subtracted.
    is_negative = x < 0
    tail = softplus(where(is_negative, x, -x))
    if_zero, if_one = tail + where(is_negative, 0, x), tail + where(is_negative, -x, 0)
    losses = (1 - y) * if_zero + _weighted(name, y, pos_weight) * if_one
    return narrowed_unless_autocast(reduced(name, _weighted(name, losses, weight), reduction), input, target)


def kl_div(input: TensorLike, target: TensorLike, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """`target * (log(target) - input)`. With `log_target`, the target is a logarithm too.

    `input` holds log-probabilities. "batchmean" gives the divergence for each sample, and "mean" does not.
    """
    require_choice("kl_div", "reduction", reduction, ("none", "mean", "sum", "batchmean"))
    x, y = widened(input), widened(target)
    common_shape("kl_div", [x.shape, y.shape])
    losses = y.exp() * (y - x) if log_target else y * (where(y == 0, 1, y).log() - x)
    if reduction == "batchmean":
        return narrowed_unless_autocast(losses.sum() / (x.shape[0] if x.ndim else 1), input, target)
    return narrowed_unless_autocast(reduced("kl_div", losses, reduction), input, target)
