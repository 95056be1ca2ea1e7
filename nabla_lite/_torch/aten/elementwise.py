"""Operators that work element by element."""

import functools
from collections.abc import Callable
from typing import Any

from ..._array import namespace as nb
from ..._tracing import Tensor
from ...compiler.ir.dtypes import kind_of
from ...nn import functional
from .table import Operands, pulled_back, translate, translates

_SAME_NAME = (
    "abs acos acosh asin asinh atan atan2 atanh ceil cos cosh erf exp expm1 floor hypot log log10 log1p log2 logaddexp "
    "maximum minimum reciprocal relu rsqrt sigmoid sin sinh sqrt tan tanh trunc round"
)
_ACTIVATIONS = "gelu silu mish hardswish hardsigmoid leaky_relu softplus"


def _scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


def _truncated_quotient(x: Tensor, y: Any) -> Any:
    if kind_of(x.dtype) == "f":
        return nb.trunc(x / y)
    return x // y + ((x % y != 0) & ((x < 0) != (y < 0)))


def _divide(x: Tensor, y: Any, rounding_mode: str | None = None) -> Any:
    return x / y if rounding_mode is None else x // y if rounding_mode == "floor" else _truncated_quotient(x, y)


def _fmod(x: Tensor, y: Any) -> Any:
    if kind_of(x.dtype) != "f":
        return x - _truncated_quotient(x, y) * y
    return nb.where(nb.signbit(x), -1, 1) * (nb.where(nb.signbit(x), -x, x) % abs(y))


def _power(x: Any, y: Any) -> Tensor:
    """PyTorch takes a square root where it can, which differs at -inf."""
    if not isinstance(y, Tensor) and abs(y) == 0.5:
        return nb.sqrt(x) if y > 0 else nb.rsqrt(x)
    return nb.logical_or(x, not y) if getattr(x, "dtype", None) == "bool" else nb.pow(x, y)


def _round(x: Tensor, decimals: int) -> Tensor:
    power = 10.0 ** abs(decimals)
    return nb.round(x * power) / power if decimals >= 0 else nb.round(x / power) * power


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return nb.where(x > 0, x * scale, nb.expm1(nb.where(x > 0, 0, x) * input_scale) * (alpha * scale))


def _derivative(activation: Callable[..., Tensor], gradient: Tensor, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    return pulled_back(gradient, lambda x: activation(x, *args, **kwargs), x)


translate(
    Operands.PROMOTED,
    {
        **{name: getattr(nb, name) for name in _SAME_NAME.split()},
        **{name: getattr(functional, name) for name in _ACTIVATIONS.split()},
        **{
            f"{name}_backward": functools.partial(_derivative, getattr(functional, name))
            for name in ("gelu", "silu", "mish", "hardswish", "hardsigmoid", "softplus")
        },
        "add.Tensor,Scalar": lambda x, y, alpha=1: nb.add(x, _scaled(y, alpha)),
        "sub.Tensor,Scalar": lambda x, y, alpha=1: nb.subtract(x, _scaled(y, alpha)),
        "rsub.Tensor,Scalar": lambda x, y, alpha=1: nb.subtract(y, _scaled(x, alpha)),
        "mul.Tensor,Scalar": nb.multiply,
        "div.Tensor,Scalar,Tensor_mode,Scalar_mode": _divide,
        "remainder.Tensor,Scalar,Scalar_Tensor": nb.remainder,
        "fmod.Tensor,Scalar": _fmod,
        "pow.Scalar,Tensor_Scalar,Tensor_Tensor": _power,
        "exp2": lambda x: nb.pow(2.0, x),
        "neg": nb.negative,
        "sign sgn": lambda x: x if x.dtype == "bool" else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype),
        "copysign.Tensor,Scalar": nb.copysign,
        "round.decimals": _round,
        "clamp.default,Tensor": nb.clip,
        "fmax": lambda x, y: nb.where((x >= y) | (y != y), x, y),
        "fmin": lambda x, y: nb.where((x <= y) | (y != y), x, y),
        "hardtanh": lambda x, low=-1, high=1: (
            functional.hardtanh(x, low, high) if low <= high else nb.clip(x, low, high)
        ),
        "elu": _elu,
        "bitwise_not": nb.bitwise_invert,
        **{f"bitwise_{name}.Tensor,Scalar": getattr(nb, f"bitwise_{name}") for name in ("and", "or", "xor")},
        "bitwise_left_shift.Tensor,Tensor_Scalar __lshift__.Tensor,Scalar": nb.bitwise_left_shift,
        "bitwise_right_shift.Tensor,Tensor_Scalar __rshift__.Tensor,Scalar": nb.bitwise_right_shift,
        "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
        "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
        "threshold_backward": lambda gradient, x, threshold: nb.where(x <= threshold, 0, gradient),
        "hardtanh_backward": lambda gradient, x, low, high: nb.where((x <= low) | (x >= high), 0, gradient),
    },
)
translate(
    Operands.COMPARED,
    {
        **{"eq.Tensor,Scalar": nb.equal, "ne.Tensor,Scalar": nb.not_equal},
        **{"lt.Tensor,Scalar": nb.less, "le.Tensor,Scalar": nb.less_equal},
        **{"gt.Tensor,Scalar": nb.greater, "ge.Tensor,Scalar": nb.greater_equal},
    },
)
translate(
    Operands.UNCHANGED,
    {
        **{name: getattr(nb, name) for name in ("isnan", "isinf", "signbit", "nan_to_num", "nextafter")},
        **{f"logical_{name}": getattr(nb, f"logical_{name}") for name in ("and", "or", "xor", "not")},
        "where.self": lambda mask, x, y, *, dtype: nb.where(mask, x.astype(dtype), y.astype(dtype)),
        "masked_fill.Scalar,Tensor": lambda x, mask, value: nb.where(mask, nb.astype(value, x.dtype), x),
    },
)


@translates("native_dropout_backward")
def _dropout_backward(gradient: Tensor, mask: Tensor, scale: float) -> Tensor:
    """A product, as in PyTorch, where a dropped infinity is NaN."""
    return gradient * (mask.astype(gradient.dtype) * scale)
