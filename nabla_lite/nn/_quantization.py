"""Weights in 8 or 4 bits. It is all ordinary tensor code: the compiler knows nothing of this format."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .._array import namespace as xp
from .._array.axes import checked_integer
from .._array.devices import ANYWHERE
from .._array.mixed_precision import autocast_dtype, full_precision
from .._array.operands import TensorLike, as_node
from .._tracing import Tensor, lazy, no_grad, record, require_untraced
from .._transforms.region import Pytree, RegionBuilder, recorded
from ..compiler import primitives as p
from ..compiler.ir import FLOAT32, Graph, Node, Type
from ..compiler.regions.calls import call
from ._embedding import Embedding
from ._layer import listed, settings
from ._linear import Linear, linear
from ._module import Module
from ._operands import checked_ids, shared_dtype, widened

Model = TypeVar("Model", bound=Module)

_TRIALS = 24  # scales for each group, at 4 bits
_COST_OF_GAIN = 20  # see `_error`. From 10 to 40, SmolLM2 does about equally well.
_LARGEST_ACTIVATION = 2**15 - 1


def encoded(weight: Tensor, bits: int, group_size: int) -> tuple[Tensor, Tensor]:
    """The codes, of shape (rows, groups, bytes), and the scales, of shape (rows, groups, 1). Zeros pad each row."""
    (rows, columns), most = weight.shape, 2 ** (bits - 1)
    padded = xp.pad(weight.astype("float32"), ((0, 0), (0, -columns % group_size)))
    groups = padded.reshape(rows, -(-columns // group_size), group_size)
    scales = _scales(groups, bits)
    codes = _codes(groups, scales, most).astype("int8")
    if bits == 4:  # the first half of a group goes in the low bits of its bytes, and the second half in the high ones
        codes = (codes[..., : group_size // 2] & 15) | (codes[..., group_size // 2 :] << 4)
    return codes, scales


def _codes(groups: Tensor, scales: Tensor, most: int) -> Tensor:
    return xp.clip(xp.round(groups / xp.where(scales == 0, 1, scales.float())), -most, most - 1)


def _scales(groups: Tensor, bits: int) -> Tensor:
    """In bfloat16, which has float32's range."""
    low, high, most = groups.min(-1, keepdims=True), groups.max(-1, keepdims=True), 2 ** (bits - 1)
    if bits == 8:
        return _away_from_zero(xp.maximum(-low, high) / (most - 1))
    # There is one more code below 0 than above it, so the scale's sign turns the largest weight that way. Of the scales
    # that leave every weight within half a step, the one with the least error wins. The last always does.
    peak = xp.where(-low >= high, low, high)
    places = xp.linspace(-most - 0.45, -most + 1, _TRIALS, dtype="float32", device=ANYWHERE)
    scales = _away_from_zero(peak / places)[..., None]
    misses = groups[..., None, :] - _codes(groups[..., None, :], scales, most) * scales.float()
    is_clipped = xp.minimum(-low, high) > (most - 0.5) * abs(scales[..., 0].float())
    unit = xp.where(peak == 0, 1, peak)[..., None]
    errors = xp.where(is_clipped, xp.inf, _error(misses / unit, groups[..., None, :] / unit))
    return xp.take_along_axis(scales[..., 0], errors.argmin(-1, keepdims=True), axis=-1)


def _error(misses: Tensor, weights: Tensor) -> Tensor:
    """Misses along the weights change the layer's gain. Those add up over the groups, where others cancel."""
    along = (misses * weights).sum(-1).square() / xp.maximum(weights.square().sum(-1), 1)
    return misses.square().sum(-1) + _COST_OF_GAIN * along


def _away_from_zero(scales: Tensor) -> Tensor:
    near = scales.bfloat16()
    return xp.where(abs(near) < abs(scales), xp.nextafter(near, xp.copysign(xp.inf, near)), near)


def _whole_numbers(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row as 16-bit integers, held in float32, and its scale. The gradient ignores the rounding."""
    peak = abs(x.detach()).max(-1, keepdims=True)
    scale = xp.maximum(peak / _LARGEST_ACTIVATION, xp.finfo(x).smallest_normal)
    exact = x / scale
    rounded = xp.round(exact.detach()).astype("int16").float()
    return record(p.overwrite(as_node(rounded), as_node(exact))), scale


def decoded(codes: Tensor, scales: Tensor, bits: int, columns: int) -> Tensor:
    """The weights, in float32."""
    numbers = codes.astype("int16")
    if bits == 4:  # a shift to the right keeps the sign
        numbers = xp.concat([numbers << 12 >> 12, numbers >> 4], axis=-1)
    weights: Tensor = (numbers.float() * scales.float()).flatten(-2)[..., :columns]
    return weights


class _Quantized(Module):
    """Holds `weight_codes` and `weight_scales` in place of a weight."""

    bits: int
    group_size: int
    weight_codes: Tensor
    weight_scales: Tensor
    _columns: int
    _like: Tensor  # empty, with the dtype that the weight would have

    @property
    def weight(self) -> Tensor:
        """The weight, decoded. It costs nothing until it is used, and cannot be trained."""
        return decoded(self.weight_codes, self.weight_scales, self.bits, self._columns).astype(self._like.dtype)

    def extra_repr(self) -> str:
        return listed(super().extra_repr(), settings(self, "bits", "group_size"))


class QuantizedLinear(_Quantized, Linear):  # type: ignore[misc]
    """What `quantize` makes of a `Linear`."""

    def forward(self, input: TensorLike) -> Tensor:
        x, weight = widened(input), decoded(self.weight_codes, self.weight_scales, self.bits, self._columns)
        numbers, scale = _whole_numbers(x) if x.dtype == FLOAT32 and x.shape[-1:] > (0,) else (x, 1)
        with full_precision:
            product = linear(numbers, weight) * scale
        result = product if self.bias is None else product + self.bias
        return result.astype(autocast_dtype([as_node(x)]) or shared_dtype(input, self.bias), copy=False)


class QuantizedEmbedding(_Quantized, Embedding):  # type: ignore[misc]
    """What `quantize` makes of an `Embedding`."""

    def forward(self, input: TensorLike) -> Tensor:
        ids = checked_ids("embedding", "id", input, self.num_embeddings)
        return decoded(self.weight_codes[ids], self.weight_scales[ids], self.bits, self._columns).astype(
            self._like.dtype
        )


_QUANTIZED: dict[type, type] = {Linear: QuantizedLinear, Embedding: QuantizedEmbedding}


def quantize(model: Model, bits: int = 8, group_size: int = 32) -> Model:
    """Change the weights of the model's `Linear` and `Embedding` layers to 8 or 4 bits, in place, and return it.

    Each `group_size` weights of a row share a scale. Tied weights stay tied. Subclasses of those layers are left alone.
    """
    require_untraced("nn.quantize()")
    if not isinstance(model, Module):
        raise TypeError(f"quantize: needs a module, not {type(model).__name__}")
    if bits not in (4, 8):
        raise ValueError(f"quantize: bits must be 8 or 4, not {bits!r}")
    if checked_integer("quantize", "group_size", group_size, least=1) * bits % 8:
        raise ValueError(f"quantize: at 4 bits group_size must be even, not {group_size}")
    users: dict[int, list[Any]] = {}
    for name, layer in model.named_modules():
        if type(layer) in _QUANTIZED:
            _check(name, layer.weight)
            users.setdefault(id(layer.weight), []).append(layer)
    encode = _encoder(bits, group_size)
    for layers in users.values():  # one weight at a time, so that each is freed before the next is encoded
        _replace_weight(layers, encode, bits, group_size)
    return model


def _encoder(bits: int, group_size: int) -> Callable[[Tensor], list[Tensor]]:
    """`encoded`, recorded once for each shape. Pending weights would otherwise each hold hundreds of operations."""
    bodies: dict[tuple[Type, int], tuple[Graph, list[Node]]] = {}

    def encode(weight: Tensor) -> list[Tensor]:
        node = as_node(weight)
        if (key := (node.type, node.devices)) not in bodies:
            builder = RegionBuilder("quantize")
            builder.run(lambda formal: encoded(formal, bits, group_size), Pytree.of((weight,)))
            builder.close()
            bodies[key] = builder.body(), builder.constants
        body, constants = bodies[key]
        return recorded(p.results(call(node, *constants, body=body)))

    return encode


def _has_data(weight: Tensor) -> bool:
    """A new layer's random weights are still pending. They stay so, and cost nothing if others are loaded over them."""
    return any(node.ndim == 2 for node in lazy.recorded_graph([as_node(weight)]).inputs)


def _check(name: str, weight: Tensor) -> None:
    if not xp.isdtype(weight.dtype, "real floating"):
        raise TypeError(f"quantize: the weight of {name!r} is {weight.dtype}, not floating-point")
    if _has_data(weight) and not xp.isfinite(weight.detach().float()).all():
        raise ValueError(f"quantize: the weight of {name!r} has a NaN or an infinity")


@no_grad()
def _replace_weight(layers: list[Any], encode: Callable[[Tensor], list[Tensor]], bits: int, group_size: int) -> None:
    weight = layers[0].weight
    codes, scales = encode(weight)
    if _has_data(weight):
        codes.realize()
    for layer in layers:
        del layer.weight
        layer.__class__ = _QUANTIZED[type(layer)]
        layer.bits, layer.group_size, layer._columns = bits, group_size, weight.shape[1]
        layer.register_buffer("weight_codes", codes)
        layer.register_buffer("weight_scales", scales)
        layer.register_buffer("_like", xp.zeros(0, dtype=weight.dtype, device=weight.device), persistent=False)
