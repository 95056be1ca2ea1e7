"""The layers of "Attention Is All You Need"."""

import copy
import math
from collections.abc import Callable
from typing import Any

from .._array.creation import full
from .._array.devices import DeviceLike
from .._array.dtypes import DTypeLike
from .._array.operands import TensorLike
from .._tracing import Tensor
from ._activations import gelu, relu
from ._attention import MultiheadAttention
from ._containers import ModuleList
from ._dropout import Dropout
from ._initializers import xavier_uniform_
from ._linear import Linear
from ._module import Module
from ._norm_layers import LayerNorm
from ._operands import as_tensor, require_choice

Activation = str | Callable[[Tensor], Tensor]


class _Layer(Module):
    """Residual blocks: one for each attention, and then a feed-forward network."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            self.add_module(name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **shared))
        self.linear1, self.dropout = Linear(d_model, dim_feedforward, **shared), Dropout(dropout)
        self.linear2, self.norm_first = Linear(dim_feedforward, d_model, **shared), norm_first
        blocks = range(1, len(self._attentions) + 2)
        for number in blocks:
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, **shared))
        for number in blocks:
            self.add_module(f"dropout{number}", Dropout(dropout))
        if isinstance(activation, str):
            require_choice(type(self).__name__, "activation", activation, ("relu", "gelu"))
            activation = relu if activation == "relu" else gelu
        self.activation = activation

    def _through(self, x: Tensor, *attentions: Callable[[Tensor], Tensor]) -> Tensor:
        for number, block in enumerate((*attentions, self._feed_forward), start=1):
            norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))
        return x

    def _feed_forward(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))

    def _attending(
        self, name: str, memory: TensorLike, mask: TensorLike, padding: TensorLike, is_causal: bool
    ) -> Callable[[Tensor], Any]:
        """To `memory`, or else to the sequence itself."""
        attention = getattr(self, name)
        return lambda x: attention(
            x, *[x if memory is None else memory] * 2, padding, False, mask, is_causal=is_causal
        )[0]


class TransformerEncoderLayer(_Layer):
    """Self-attention and a feed-forward network."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: TensorLike,
        src_mask: TensorLike = None,
        src_key_padding_mask: TensorLike = None,
        is_causal: bool = False,
    ) -> Tensor:
        """`src` after the layer. The masks are those of `MultiheadAttention`."""
        return self._through(
            as_tensor(src), self._attending("self_attn", None, src_mask, src_key_padding_mask, is_causal)
        )


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's `memory`, and a feed-forward network."""

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: TensorLike,
        memory: TensorLike,
        tgt_mask: TensorLike = None,
        memory_mask: TensorLike = None,
        tgt_key_padding_mask: TensorLike = None,
        memory_key_padding_mask: TensorLike = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """`tgt` after the layer. The `tgt_` masks are for its self-attention, and the `memory_` ones for the other."""
        return self._through(
            as_tensor(tgt),
            self._attending("self_attn", None, tgt_mask, tgt_key_padding_mask, tgt_is_causal),
            self._attending("multihead_attn", memory, memory_mask, memory_key_padding_mask, memory_is_causal),
        )


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList([copy.deepcopy(layer) for _ in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of a layer, and then a norm. `enable_nested_tensor` and `mask_check` change nothing."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: TensorLike,
        mask: TensorLike = None,
        src_key_padding_mask: TensorLike = None,
        is_causal: bool | None = None,
    ) -> Any:
        """`src` after every layer, each of which gets the masks."""
        return self._through(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))


class TransformerDecoder(_Stack):
    """Copies of a layer, and then a norm."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(self, tgt: TensorLike, memory: TensorLike, *masks: Any, **named_masks: Any) -> Any:
        """It takes the arguments of `TransformerDecoderLayer`."""
        return self._through(tgt, memory, *masks, **named_masks)


class Transformer(Module):
    """An encoder and a decoder."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()

        def made(stack: Callable[..., Module], layer: Callable[..., Module], count: int) -> Module:
            options = dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, bias, device, dtype
            return stack(
                layer(d_model, nhead, *options), count, LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            )

        self.encoder = (
            made(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
            if custom_encoder is None
            else custom_encoder
        )
        self.decoder = (
            made(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
            if custom_decoder is None
            else custom_decoder
        )
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        for parameter in self.parameters():
            if parameter.ndim > 1:
                xavier_uniform_(parameter)

    def forward(
        self,
        src: TensorLike,
        tgt: TensorLike,
        src_mask: TensorLike = None,
        tgt_mask: TensorLike = None,
        memory_mask: TensorLike = None,
        src_key_padding_mask: TensorLike = None,
        tgt_key_padding_mask: TensorLike = None,
        memory_key_padding_mask: TensorLike = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        """Encode `src`, and decode `tgt` against that. Each mask goes to the attention over what it names."""
        return self.decoder(
            tgt,
            self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal),
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: DeviceLike = None, dtype: DTypeLike = None) -> Any:
        """A causal mask to add to the scores: -inf above the diagonal, and else 0."""
        return full((sz, sz), -math.inf, dtype=dtype, device=device).triu(1)
