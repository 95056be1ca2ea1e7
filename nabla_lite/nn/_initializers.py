"""Functions that fill a tensor in place, unseen by autodiff, and return it."""

import math

import numpy as np

from .._array.creation import zeros
from .._tracing import Tensor, no_grad
from .._tracing.lost_writes import warns_if_lost
from ._operands import require_choice

_UNIT_GAIN = ["linear", "sigmoid", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))]
_GAINS = dict.fromkeys(_UNIT_GAIN, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}
_FARTHEST_TAIL = 6  # in standard deviations: past it, float64 cannot tell the values of `erf` apart


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's spread that makes up for what this function does to a variance."""
    require_choice("calculate_gain", "nonlinearity", nonlinearity, [*_GAINS, "leaky_relu"])
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    return _GAINS[nonlinearity]


@warns_if_lost
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill `tensor` with `val`, unseen by autodiff."""
    with no_grad():
        return tensor.fill_(val)


@warns_if_lost
def zeros_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with zeros, unseen by autodiff."""
    return constant_(tensor, 0)


@warns_if_lost
def ones_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with ones, unseen by autodiff."""
    return constant_(tensor, 1)


@warns_if_lost
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Fill `tensor` with uniform random numbers from `a` to `b`."""
    with no_grad():
        return tensor.uniform_(a, b)


@warns_if_lost
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fill `tensor` with normal random numbers of that `mean` and `std`."""
    with no_grad():
        return tensor.normal_(mean, std)


def _inverse_erf(y: Tensor) -> Tensor:
    """Winitzki's approximation, which is good to three digits, refined by Newton's method."""
    y = y.clip(-1 + 2**-53, 1 - 2**-53)
    log = (-y * y).log1p()
    middle = 2 / (math.pi * 0.147) + log / 2
    x = y.sign() * ((middle * middle - log / 0.147).sqrt() - middle).clip(0).sqrt()
    for _ in range(3):
        x = x - (x.erf() - y) * (x * x).exp() * (math.sqrt(math.pi) / 2)
    return x


@warns_if_lost
def trunc_normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Tensor:
    """Fill `tensor` from a normal distribution without its parts below `a` and above `b`."""
    if not (std > 0 and a <= b and max(a - mean, mean - b) <= _FARTHEST_TAIL * std):
        raise ValueError(
            f"trunc_normal_: needs std > 0, and a <= b that come within {_FARTHEST_TAIL} std of the mean, "
            f"not mean={mean}, std={std}, a={a}, b={b}"
        )
    width = std * math.sqrt(2)
    levels = zeros(tensor.shape, dtype="float64").uniform_(*(math.erf((end - mean) / width) for end in (a, b)))
    with no_grad():
        return tensor.copy_((_inverse_erf(levels) * width + mean).clip(a, b))


def _fans(name: str, tensor: Tensor) -> dict[str, int]:
    """How many inputs reach one output, and the reverse. An empty tensor's count as 1."""
    if tensor.ndim < 2:
        raise ValueError(f"{name}: needs a tensor with at least two axes, not shape {tensor.shape}")
    outputs, inputs, *window = tensor.shape
    return {"fan_in": max(1, inputs * math.prod(window)), "fan_out": max(1, outputs * math.prod(window))}


def _xavier_std(name: str, tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(name, tensor).values()))


def _kaiming_std(name: str, tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(name, tensor)
    require_choice(name, "mode", mode, fans)
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def _uniform_with_std(tensor: Tensor, std: float) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


@warns_if_lost
def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Fill `tensor` uniformly, with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    return _uniform_with_std(tensor, _xavier_std("xavier_uniform_", tensor, gain))


@warns_if_lost
def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Fill `tensor` from a normal with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, std=_xavier_std("xavier_normal_", tensor, gain))


@warns_if_lost
def kaiming_uniform_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """Fill `tensor` uniformly, with the standard deviation of `kaiming_normal_`."""
    return _uniform_with_std(tensor, _kaiming_std("kaiming_uniform_", tensor, a, mode, nonlinearity))


@warns_if_lost
def kaiming_normal_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """Fill `tensor` from a normal with a standard deviation of `calculate_gain(nonlinearity, a) / sqrt(fan)`.

    `mode` is "fan_in" or "fan_out".
    """
    return normal_(tensor, std=_kaiming_std("kaiming_normal_", tensor, a, mode, nonlinearity))


@warns_if_lost
def orthogonal_(tensor: Tensor, gain: float = 1) -> Tensor:
    """Fill `tensor` with orthonormal rows or columns, whichever are fewer, times `gain`.

    NumPy does the factoring, so this cannot be traced.
    """
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_: needs a tensor with at least two axes, not shape {tensor.shape}")
    rows, columns = len(tensor), math.prod(tensor.shape[1:])
    q, r = np.linalg.qr(zeros(max(rows, columns), min(rows, columns), dtype="float64").normal_().numpy())
    q = q * np.sign(np.diagonal(r))  # without this, QR's choice of signs would bias the draw
    with no_grad():
        return tensor.copy_(gain * (q.T if rows < columns else q).reshape(tensor.shape))
