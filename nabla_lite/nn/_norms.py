"""Normalisation. The kinds differ in which axes share a mean and a variance, and in which axes have weights."""

import math
from collections.abc import Sequence

import numpy as np

from .._array.axes import Axes, ShapeLike, checked_shape
from .._array.creation import full
from .._array.devices import ANYWHERE
from .._array.manipulation import broadcast_arrays
from .._array.operands import TensorLike, common_shape
from .._array.statistics import moments
from .._tracing import Tensor, no_grad, read, record
from .._tracing.composites import marked
from .._tracing.modes import modes
from ..compiler.ir import Lengths, typical
from ._operands import as_tensor, narrowed_unless_autocast, shaped, warn_if_widening, widened


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less the mean, and the variance."""
    counted = tuple(sorted(axis % x.ndim for axis in axes))
    count = max(1, math.prod(x.shape[axis] for axis in counted))  # the mean of nothing would make gradients NaN
    mean, centred, squares = map(record, moments(read(x), counted, count))
    return mean, centred, squares / count


def _rescaled(
    name: str, centred: Tensor, variance: Tensor, weight: TensorLike, bias: TensorLike, own: Lengths, laid_out: Lengths
) -> Tensor:
    """The weight and the bias come in their `own` shape, and meet the data in the shape `laid_out`."""
    scale = variance.rsqrt()
    if weight is not None:
        weight = shaped(name, "the weight", weight, own)
        warn_if_widening(name, centred, weight)
        scale = scale * weight.view(laid_out)
    return centred * scale if bias is None else centred * scale + shaped(name, "the bias", bias, own).view(laid_out)


def _last_axes(name: str, x: Tensor, normalized_shape: ShapeLike) -> tuple[Lengths, range]:
    shape = checked_shape(name, normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{name}: the input's shape must end with normalized_shape {shape}, and is {x.shape}")
    return shape, range(-len(shape), 0)


def layer_norm(
    input: TensorLike,
    normalized_shape: ShapeLike,
    weight: TensorLike = None,
    bias: TensorLike = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last axes, of `normalized_shape`, a mean of 0 and a variance of 1, then apply `weight` and `bias`.

    `eps` is added to the variance.
    """
    x = widened(input)
    shape, axes = _last_axes("layer_norm", x, normalized_shape)
    _, centred, variance = _moments(x, axes)
    result = _rescaled("layer_norm", centred, variance + eps, weight, bias, shape, shape)
    if modes.marks_composites:
        result = marked(
            result, "LayerNormalization", x, *_affine(weight, bias, shape), axis=axes[0], epsilon=float(eps)
        )
    return narrowed_unless_autocast(result, input, weight, bias)


def _affine(weight: TensorLike, bias: TensorLike, shape: Lengths) -> list[Tensor]:
    pairs = (weight, 1), (bias, 0)
    return [full(shape, default, dtype="float32", device=ANYWHERE) if x is None else widened(x) for x, default in pairs]


def rms_norm(
    input: TensorLike, normalized_shape: ShapeLike, weight: TensorLike = None, eps: float | None = None
) -> Tensor:
    """Divide the last axes, of `normalized_shape`, by the root of their mean square plus `eps`, and apply `weight`.

    `eps` is by default the machine epsilon of float64 for float64 input, and else that of float32.
    """
    x = widened(input)
    shape, axes = _last_axes("rms_norm", x, normalized_shape)
    power = x.square().mean(axes, keepdims=True) + (float(np.finfo(x.dtype).eps) if eps is None else eps)
    return narrowed_unless_autocast(_rescaled("rms_norm", x, power, weight, None, shape, shape), input, weight)


def _channels(name: str, x: Tensor) -> int:
    if x.ndim < 2:
        raise ValueError(f"{name}: the input must have shape (N, C, ...), not {x.shape}")
    return x.shape[1]


def group_norm(
    input: TensorLike, num_groups: int, weight: TensorLike = None, bias: TensorLike = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each of `num_groups` groups of an example's channels, then apply each channel's `weight` and `bias`."""
    x = widened(input)
    channels = _channels("group_norm", x)
    if num_groups < 1 or channels % num_groups:
        raise ValueError(
            f"group_norm: the {channels} channels of shape {x.shape} do not make {num_groups} equal groups"
        )
    groups = num_groups, channels // num_groups
    _, centred, variance = _moments(x.view(x.shape[0], *groups, math.prod(x.shape[2:])), (2, 3))
    result = _rescaled("group_norm", centred, variance + eps, weight, bias, (channels,), (*groups, 1))
    return narrowed_unless_autocast(result.view(x.shape), input, weight, bias)


def batch_norm(
    input: TensorLike,
    running_mean: TensorLike,
    running_var: TensorLike,
    weight: TensorLike = None,
    bias: TensorLike = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel, on axis 1, over the batch, then apply its `weight` and `bias`.

    In `training` it uses the batch's statistics, and moves the running ones `momentum` of the way towards them.
    Otherwise it uses the running ones.
    """
    x = widened(input)
    channels, count = _channels("batch_norm", x), math.prod(x.shape[:1] + x.shape[2:])
    laid_out = (channels,) + (1,) * (x.ndim - 2)
    shown = tuple(map(typical, x.shape))  # to print a symbolic size would fix it
    running = [
        widened(shaped("batch_norm", f"{what}, for an input of shape {shown},", given, (channels,))).view(laid_out)
        for what, given in (("running_mean", running_mean), ("running_var", running_var))
        if given is not None
    ]
    if len(running) == 1 or not (running or training):
        raise ValueError("batch_norm: needs both running_mean and running_var, or in training neither")
    if training and count == 1:
        raise ValueError(
            f"batch_norm: training needs more than one value for each channel, and shape {x.shape} has one"
        )

    if training:
        mean, centred, variance = _moments(x, (0, *range(2, x.ndim)))
    else:
        centred, variance = x - running[0].detach(), running[1].detach()
    result = _rescaled("batch_norm", centred, variance + eps, weight, bias, (channels,), laid_out)
    if modes.marks_composites and not training:
        operands = *_affine(weight, bias, (channels,)), *(each.view(channels) for each in running)
        result = marked(result, "BatchNormalization", x, *operands, epsilon=float(eps))

    if training and running and count:
        with no_grad():
            unbiased = variance * (count / (count - 1))
            for kept, old, new in zip((running_mean, running_var), running, (mean, unbiased), strict=True):
                kept[...] = (old * (1 - momentum) + new * momentum).view(channels)
    return narrowed_unless_autocast(result, input, weight, bias)


def instance_norm(
    input: TensorLike,
    running_mean: TensorLike = None,
    running_var: TensorLike = None,
    weight: TensorLike = None,
    bias: TensorLike = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel of each example. The running statistics follow the mean over the examples."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    x = widened(input)
    channels, count = _channels("instance_norm", x), math.prod(x.shape[2:])
    if count == 1:
        raise ValueError(f"instance_norm: needs more than one value in each channel, and shape {x.shape} has one")
    mean, centred, variance = _moments(x, range(2, x.ndim))
    laid_out = (channels,) + (1,) * (x.ndim - 2)
    result = _rescaled("instance_norm", centred, variance + eps, weight, bias, (channels,), laid_out)
    with no_grad():
        for kept, new in ((running_mean, mean), (running_var, variance * (count / (count - 1)))):
            if kept is not None and x.size:
                old = widened(shaped("instance_norm", "a running statistic", kept, (channels,)))
                kept[...] = old * (1 - momentum) + new.mean(0).view(channels) * momentum
    return narrowed_unless_autocast(result, input, weight, bias)


def _unit(x: Tensor, p: float, dim: Axes, eps: float) -> Tensor:
    return x / x.norm(p, dim, keepdim=True).clip(eps)


def normalize(input: TensorLike, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12) -> Tensor:
    """`input` over its `p`-norm along `dim`, or over `eps` if that is greater."""
    return narrowed_unless_autocast(_unit(widened(input), p, dim, eps), input)


def cosine_similarity(x1: TensorLike, x2: TensorLike, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `dim`. Each one's length counts as at least `eps`."""
    common_shape("cosine_similarity", [as_tensor(x1).shape, as_tensor(x2).shape])
    a, b = (_unit(x, 2, dim, eps) for x in broadcast_arrays(widened(x1), widened(x2)))
    return narrowed_unless_autocast(((a.conj() if a.is_complex() else a) * b).sum(dim), x1, x2)
