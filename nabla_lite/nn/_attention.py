"""Attention: each query takes a mean of the values, weighted by how well it matches their keys."""

import math

import numpy as np

from .._array.creation import arange, zeros
from .._array.devices import ANYWHERE, DeviceLike
from .._array.dtypes import DTypeLike
from .._array.elementwise import where
from .._array.manipulation import concat
from .._array.mixed_precision import autocast_dtype, full_precision
from .._array.operands import TensorLike, as_node, common_shape, stretched
from .._array.repetition import repeat
from .._tracing import Tensor, record
from .._tracing.composites import marked
from .._tracing.modes import modes
from ..compiler import primitives as p
from ..compiler.ir import typical
from ..compiler.ir.dtypes import kind_of
from ._dropout import dropout
from ._initializers import xavier_normal_, xavier_uniform_, zeros_
from ._layer import new_parameter
from ._linear import Linear, linear
from ._module import Module
from ._operands import as_tensor, narrowed, require_fraction, shaped, widened
from ._shapes import pad


def causal_mask(queries: int, keys: int) -> Tensor:
    """True where the key comes no later than the query."""
    return arange(keys, dtype="int32", device=ANYWHERE) <= arange(queries, dtype="int32", device=ANYWHERE)[:, None]


def _checked_mask(name: str, mask: TensorLike) -> Tensor:
    checked = as_tensor(mask)
    if kind_of(checked.dtype) not in "bf":
        raise TypeError(f"{name}: a mask must be bool or floating-point, not {checked.dtype} (shape {checked.shape})")
    return checked


@full_precision
def attention_scores(q: Tensor, k: Tensor, masks: list[Tensor], scale: float | None) -> Tensor:
    """A bool mask is True where attention is allowed, and a float mask is added."""
    scores = widened(q) @ widened(k).mT * (1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale)
    for mask in masks:
        scores = where(mask, scores, -math.inf) if mask.dtype.kind == "b" else scores + mask.astype(scores.dtype)
    return scores


def attention_weights(gaps: Tensor) -> Tensor:
    """Their exponentials, with 0 for the subnormal ones, which slow a matmul thirty times on Intel's CPUs."""
    smallest = np.finfo(np.float64 if gaps.dtype == np.float64 else np.float32).smallest_normal
    return where(gaps < math.log(smallest), -math.inf, gaps).exp()


def softmax_parts(scores: Tensor, axis: int = -1) -> tuple[Tensor, Tensor, Tensor]:
    """The shift, the exponentials and their total, such that a row with nothing to attend to gives zeros."""
    peak = record(p.reduce_max(as_node(scores.detach()), axes=(axis % scores.ndim,)))
    shift = where(is_empty := peak == -math.inf, 0, peak)
    weights = attention_weights(scores - shift)
    return shift, weights, where(is_empty, 1, weights.sum(axis, keepdims=True))


def _attend(
    q: Tensor, k: Tensor, v: Tensor, masks: list[Tensor], dropout_p: float, scale: float | None
) -> tuple[Tensor, Tensor]:
    """The result and the weights."""
    if dtype := autocast_dtype([as_node(x) for x in (q, k, v)]):
        q, k, v = (x.astype(dtype, copy=False) for x in (q, k, v))
    scores = attention_scores(q, k, masks, scale)
    _, weights, total = softmax_parts(scores)
    if modes.marks_composites and not dropout_p:
        is_empty = (scores.detach() == -math.inf).all(-1, keepdims=True) if masks else False
        weights = where(is_empty, 0, marked(weights / total, "Softmax", scores, axis=-1))
        return narrowed(weights @ widened(v), q, k, v), narrowed(weights, q, k, v)
    share, weights = 1 / total, dropout(weights, dropout_p)
    # Scaling after the product touches fewer elements, and so does its gradient.
    return narrowed(weights @ widened(v) * share, q, k, v), narrowed(weights * share, q, k, v)


def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale) @ value`, for inputs of shape (..., length, features).

    A bool `attn_mask` is True where attention is allowed, and a float one is added to the scores.

    With `enable_gqa`, each head of the keys and values, on axis -3, serves several adjacent heads of the queries.

    `scale` is by default 1 over the root of the features. With `is_causal`, no query sees a later key.
    """
    name = "scaled_dot_product_attention"
    q, k, v = as_tensor(query), as_tensor(key), as_tensor(value)
    shapes = [q.shape, k.shape, v.shape]
    given = "not {}, {} and {}".format(*(tuple(map(typical, shape)) for shape in shapes))
    require_fraction(name, "dropout_p", dropout_p)
    if min(map(len, shapes)) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"{name}: query, key and value must have shapes (..., L, E), (..., S, E) and (..., S, V), {given}"
        )
    if enable_gqa:
        if min(map(len, shapes)) < 3 or any(x.shape[-3] == 0 or q.shape[-3] % x.shape[-3] for x in (k, v)):
            raise ValueError(
                f"{name}: enable_gqa needs heads on axis -3, and the query's a multiple of the others', {given}"
            )
        k, v = (repeat(x, q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
    batch = common_shape(name, [x.shape[:-2] for x in (q, k, v)], shapes)

    lengths = q.shape[-2], k.shape[-2]
    masks = [causal_mask(*lengths)] if is_causal else []
    if attn_mask is not None:
        masks.append(record(stretched(f"{name}, attn_mask", as_node(_checked_mask(name, attn_mask)), batch + lengths)))
    return _attend(q, k, v, masks, dropout_p, scale)[0]


class MultiheadAttention(Module):
    """Attention in `num_heads` heads, with projections before and after.

    Here a bool mask is True where attention is not allowed: the reverse of `scaled_dot_product_attention`.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: embed_dim {embed_dim} does not divide into {num_heads} heads")
        require_fraction("MultiheadAttention", "dropout", dropout)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if width is None else width for width in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        is_packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = new_parameter((3 * embed_dim, embed_dim), device, dtype) if is_packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if is_packed else new_parameter((embed_dim, width), device, dtype)
            for width in (embed_dim, self.kdim, self.vdim)
        )
        self.in_proj_bias = new_parameter(3 * embed_dim, device, dtype) if bias else None
        self.bias_k, self.bias_v = (
            new_parameter((1, 1, embed_dim), device, dtype) if add_bias_kv else None for _ in "kv"
        )
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for fill, parameters in (
            (xavier_uniform_, [self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]),
            (zeros_, [self.in_proj_bias, self.out_proj.bias]),
            (xavier_normal_, [self.bias_k, self.bias_v]),
        ):
            for parameter in parameters:
                if parameter is not None:
                    fill(parameter)

    def forward(
        self,
        query: TensorLike,
        key: TensorLike,
        value: TensorLike,
        key_padding_mask: TensorLike = None,
        need_weights: bool = True,
        attn_mask: TensorLike = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output for each query, and with `need_weights` its weights over the keys, or else None.

        The inputs are (length, N, features), or (N, length, features) with `batch_first`. `key_padding_mask` hides some
        of each example's keys, and `attn_mask` hides pairs. The weights are averaged over the heads if
        `average_attn_weights`.
        """
        inputs = [as_tensor(query), as_tensor(key), as_tensor(value)]
        self._check(*inputs)
        swaps = inputs[0].ndim == 3 and not self.batch_first
        q, k, v = (x.swapdims(0, 1) if swaps else x for x in self._projected(inputs, query is key is value))

        masks = self._masks(q, k, attn_mask, key_padding_mask, is_causal)
        extras = [] if self.bias_k is None or self.bias_v is None else [(self.bias_k, self.bias_v)]
        for pair in extras + [(zeros(self.embed_dim, dtype=k.dtype, device=ANYWHERE),) * 2] * self.add_zero_attn:
            k, v = (
                concat([x, row.view(-1).expand(*x.shape[:-2], 1, -1)], -2) for x, row in zip((k, v), pair, strict=True)
            )
            masks = [pad(mask, (0, 1), value=mask.dtype.kind == "b") for mask in masks]  # every query sees the new key

        q, k, v = (x.unflatten(-1, (self.num_heads, self.head_dim)).swapdims(-3, -2) for x in (q, k, v))
        mixed, weights = _attend(q, k, v, masks, self.dropout if self.training else 0.0, None)
        mixed = mixed.swapdims(-3, -2).flatten(-2)
        output = self.out_proj(mixed.swapdims(0, 1) if swaps else mixed)
        return output, (weights.mean(-3) if average_attn_weights else weights) if need_weights else None

    def _check(self, q: Tensor, k: Tensor, v: Tensor) -> None:
        batch_axis = 0 if self.batch_first else 1
        fits = q.ndim in (2, 3) and q.ndim == k.ndim and k.shape[:-1] == v.shape[:-1]
        fits = fits and (q.shape[-1], k.shape[-1], v.shape[-1]) == (self.embed_dim, self.kdim, self.vdim)
        if not fits or (q.ndim == 3 and q.shape[batch_axis] != k.shape[batch_axis]):
            queries, keys = ("N, L", "N, S") if self.batch_first else ("L, N", "S, N")
            raise ValueError(
                f"MultiheadAttention: query, key and value must have shapes ({queries}, {self.embed_dim}), "
                f"({keys}, {self.kdim}) and ({keys}, {self.vdim}), or those without N, "
                f"not {q.shape}, {k.shape} and {v.shape}"
            )

    def _projected(self, inputs: list[Tensor], are_one: bool) -> tuple[Tensor, ...]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and are_one:
            return linear(inputs[0], packed, bias).chunk(3, -1)
        weights = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if packed is None else packed.chunk(3)
        return tuple(map(linear, inputs, weights, [None] * 3 if bias is None else bias.chunk(3)))

    def _masks(self, q: Tensor, k: Tensor, attn_mask: TensorLike, padding: TensorLike, is_causal: bool) -> list[Tensor]:
        """As `_attend` takes them, for scores of shape (N, heads, L, S). Beside `attn_mask`, `is_causal` is a hint."""
        name, batch, lengths = "MultiheadAttention", q.shape[:-2], (q.shape[-2], k.shape[-2])
        masks = []
        if attn_mask is not None:
            mask = shaped(name, "attn_mask", attn_mask, lengths, (math.prod(batch) * self.num_heads, *lengths))
            masks.append(mask if mask.ndim == 2 else mask.view(*batch, self.num_heads, *lengths))
        elif is_causal:
            masks.append(~causal_mask(*lengths))
        if padding is not None:
            masks.append(shaped(name, "key_padding_mask", padding, k.shape[:-1])[..., None, None, :])
        return [~mask if _checked_mask(name, mask).dtype.kind == "b" else mask for mask in masks]
