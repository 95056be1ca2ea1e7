"""Norms, attention and losses. They stay whole, since our own forms fuse better than PyTorch's decompositions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._array import namespace as nb
from ..._array.statistics import moments
from ..._tracing import Tensor, read, record
from ...nn import functional
from ...nn._attention import attention_scores, attention_weights, causal_mask, softmax_parts
from .table import pulled_back, translates, zeros_of

_REDUCTIONS = "none", "mean", "sum"


class _Norm:
    """`axes` share a mean and a variance. The weight and the bias meet the data in the shape `laid_out`."""

    def __init__(self, x: Tensor, axes: Sequence[int], laid_out: Sequence[int]) -> None:
        self.x, self.axes, self.laid_out = x, tuple(axes), (1,) * (x.ndim - len(laid_out)) + tuple(laid_out)
        self.count = math.prod(x.shape[axis] for axis in axes)
        self.statistics = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))

    def moments(self) -> tuple[Tensor, Tensor, Tensor]:
        mean, centred, squares = map(record, moments(read(self.x), self.axes, max(self.count, 1)))
        return mean, centred, squares / max(self.count, 1)

    def rescaled(self, centred: Tensor, scale: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        scaled = centred * (scale if weight is None else scale * weight.view(self.laid_out))
        return scaled if bias is None else scaled + bias.view(self.laid_out)

    def forward(self, weight: Tensor | None, bias: Tensor | None, eps: float) -> tuple[Tensor, Tensor, Tensor]:
        mean, centred, variance = self.moments()
        scale = (variance + eps).rsqrt()
        return self.rescaled(centred, scale, weight, bias), mean, scale

    def backward(
        self, gradient: Tensor, mean: Tensor, scale: Tensor, weight: Tensor | None, is_training: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Of the input, the weight and the bias."""
        gradient, scale = gradient.view(self.x.shape), scale.view(self.statistics)
        normal = (self.x - mean.view(self.statistics)) * scale
        shared = [axis for axis, length in enumerate(self.laid_out) if type(length) is int and length == 1]
        of_weight, of_bias = (gradient * normal).sum(shared), gradient.sum(shared)
        if weight is not None and set(self.axes) <= set(shared):  # it is then a factor of the sums, which serve twice
            scale = scale * weight.view(self.laid_out)
        elif weight is not None:
            gradient = gradient * weight.view(self.laid_out)
        if is_training:
            level, tilt = (x.sum(self.axes, keepdims=True) / max(self.count, 1) for x in (gradient, gradient * normal))
            gradient = gradient - level - normal * tilt
        return gradient * scale, of_weight, of_bias


def _layer(x: Tensor, shape: Sequence[int]) -> _Norm:
    return _Norm(x, range(x.ndim - len(shape), x.ndim), shape)


def _groups(x: Tensor, examples: int, channels: int, area: int, groups: int) -> _Norm:
    return _Norm(x.view(examples, groups, channels // groups, area), (2, 3), (groups, channels // groups, 1))


def _batch(x: Tensor) -> _Norm:
    return _Norm(x, (0, *range(2, x.ndim)), (x.shape[1], *[1] * (x.ndim - 2)))


@translates("native_layer_norm")
def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    return _layer(x, shape).forward(weight, bias, eps)


@translates("native_layer_norm_backward")
def _layer_norm_backward(
    gradient: Tensor, x: Tensor, shape: Any, mean: Tensor, scale: Tensor, weight: Any, *_: Any
) -> Any:
    return _layer(x, shape).backward(gradient, mean, scale, weight)


@translates("native_group_norm")
def _group_norm(
    x: Tensor, weight: Any, bias: Any, examples: int, channels: int, area: int, groups: int, eps: float
) -> Any:
    result, mean, scale = _groups(x, examples, channels, area, groups).forward(weight, bias, eps)
    return result.view(x.shape), mean.view(examples, groups), scale.view(examples, groups)


@translates("native_group_norm_backward")
def _group_norm_backward(gradient: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Any, *sizes: Any) -> Any:
    of_input, *others = _groups(x, *sizes[:4]).backward(gradient, mean, scale, weight)
    return of_input.view(x.shape), *(each.flatten() for each in others)


@translates("_native_batch_norm_legit_no_training")
def _batch_norm_in_eval(x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, _: float, eps: float) -> Any:
    norm, scale = _batch(x), (variance + eps).rsqrt()
    return norm.rescaled(x - mean.view(norm.laid_out), scale.view(norm.laid_out), weight, bias), mean, scale


@translates("_native_batch_norm_legit.no_stats")
def _batch_norm_without_state(x: Tensor, weight: Any, bias: Any, is_training: bool, _: float, eps: float) -> Any:
    result, mean, scale = _batch(x).forward(weight, bias, eps)
    return result, mean.flatten(), scale.flatten()


@translates("_native_batch_norm_legit_functional")
def _batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, is_training: bool, momentum: float, eps: float
) -> Any:
    """Last come the running statistics."""
    if not is_training:
        return *_batch_norm_in_eval(x, weight, bias, mean, variance, momentum, eps), mean, variance
    norm = _batch(x)
    own_mean, _, own_variance = norm.moments()
    pairs = (mean, own_mean), (variance, own_variance * norm.count / (norm.count - 1))
    running = (old * (1 - momentum) + new.flatten().detach() * momentum for old, new in pairs)
    return *_batch_norm_without_state(x, weight, bias, True, momentum, eps), *running


@translates("native_batch_norm_backward")
def _batch_norm_backward(gradient: Tensor, x: Tensor, weight: Any, *rest: Any) -> Any:
    running_mean, running_variance, mean, scale, is_training, eps, _ = rest
    mean, scale = (mean, scale) if is_training else (running_mean, (running_variance + eps).rsqrt())
    return _batch(x).backward(gradient, mean, scale, weight, is_training)


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """Under grouped-query attention, several heads of the queries share one of the keys and values."""
    return x if x.shape[1] == q.shape[1] else nb.repeat(x, q.shape[1] // x.shape[1], 1)


def _scores(
    q: Tensor, k: Tensor, is_causal: bool, attn_mask: Tensor | None = None, scale: float | None = None
) -> Tensor:
    masks = [causal_mask(q.shape[-2], k.shape[-2])] if is_causal else []
    return attention_scores(q, _for_each_head(k, q), masks if attn_mask is None else [*masks, attn_mask], scale)


@translates("_scaled_dot_product_flash_attention_for_cpu")
def _attention(q: Tensor, k: Tensor, v: Tensor, _: float = 0, is_causal: bool = False, **options: Any) -> Any:
    shift, weights, total = softmax_parts(_scores(q, k, is_causal, **options))
    return weights @ _for_each_head(v, q) * (1 / total), (shift + total.log())[..., 0]


@translates("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(gradient: Tensor, q: Tensor, k: Tensor, v: Tensor, *rest: Any, **options: Any) -> Any:
    """FlashAttention's: the saved logarithm of each row's total gives the weights again, with no reduction."""
    result, log_total, _, is_causal = rest
    weights = attention_weights(_scores(q, k, is_causal, **options) - log_total[..., None])
    scale = 1 / math.sqrt(q.shape[-1]) if options.get("scale") is None else options["scale"]
    expected = (gradient * result).sum(-1, keepdims=True)
    of_scores = weights * (gradient @ _for_each_head(v, q).mT - expected) * scale
    shared = (x.unflatten(1, (k.shape[1], -1)).sum(2) for x in (of_scores.mT @ q, weights.mT @ gradient))
    return of_scores @ _for_each_head(k, q), *shared


@translates("nll_loss_forward nll_loss2d_forward")
def _nll_loss(x: Tensor, labels: Tensor, weight: Tensor | None, reduction: int, ignored: int) -> tuple[Tensor, Tensor]:
    """And the total weight, which is the divisor of a mean."""
    labels = labels.view(x.shape[:1] + x.shape[2:] if x.ndim > 1 else ())
    loss = functional.nll_loss(x, labels, weight, ignore_index=ignored, reduction=_REDUCTIONS[reduction])
    shares = 1 if weight is None else weight[nb.where(labels == ignored, 0, labels)]
    return loss, nb.where(labels == ignored, 0, shares).sum() * (reduction != 0 or x.ndim == 1)


@translates("nll_loss_backward nll_loss2d_backward")
def _nll_loss_backward(gradient: Tensor, x: Tensor, *args: Any) -> Any:
    return pulled_back(gradient, lambda x: _nll_loss(x, *args[:-1])[0], zeros_of(x.shape, gradient))


@translates("_native_multi_head_attention")
def _multi_head_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    width: int,
    heads: int,
    packed_weight: Tensor,
    packed_bias: Tensor,
    weight: Tensor,
    bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """This and the next are what PyTorch's layers call in `eval()`. A mask of type 1 is for padding."""
    projected = map(functional.linear, (q, k, v), packed_weight.chunk(3), packed_bias.chunk(3))
    q, k, v = (x.unflatten(-1, (heads, width // heads)).swapdims(1, 2) for x in projected)
    masks = [] if mask is None else [(mask[:, None, None] if mask_type == 1 and mask.ndim == 2 else mask) == 0]
    _, weights, total = softmax_parts(attention_scores(q, k, masks, None))
    result = functional.linear((weights @ v * (1 / total)).swapdims(1, 2).flatten(2), weight, bias)
    return result, (weights / total).mean(1) if averages else weights / total


@translates("_transformer_encoder_layer_fwd")
def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (is_gelu, norm_first, eps), norms, linears = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]
    activation = functional.gelu if is_gelu else functional.relu
    blocks: tuple[Callable[[Tensor], Tensor], ...] = (
        lambda x: _multi_head_attention(x, x, x, width, heads, *projections, mask=mask, mask_type=mask_type)[0],  # type: ignore[misc]
        lambda x: functional.linear(activation(functional.linear(x, *linears[:2])), *linears[2:]),
    )
    for block, affine in zip(blocks, (norms[:2], norms[2:]), strict=True):
        norm = functools.partial(
            functional.layer_norm, normalized_shape=width, weight=affine[0], bias=affine[1], eps=eps
        )
        x = x + block(norm(x)) if norm_first else norm(x + block(x))
    return x
