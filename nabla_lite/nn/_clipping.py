"""Limits on gradients, applied in place between `backward()` and the optimiser's step."""

import math
from collections.abc import Iterable
from functools import reduce

from .._array.creation import zeros
from .._array.elementwise import add, maximum
from .._tracing import Tensor, no_grad, read, record
from ..compiler.primitives.formulas import Formula
from ._operands import narrowed, widened


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    tensors = [parameters] if isinstance(parameters, Tensor) else parameters
    return [gradient for tensor in tensors if (gradient := tensor.grad) is not None]


def _total_norm(parts: list[Tensor], order: float) -> Tensor:
    if order == math.inf:
        return reduce(maximum, (part.norm(order) for part in parts))
    if order == 2:
        return reduce(add, (record(Formula(read(part)).squared_size().node).sum() for part in parts)).sqrt()
    return reduce(add, ((part.abs() ** order).sum() for part in parts)) ** (1 / order)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their norm, as one vector, is at most `max_norm`. Returns the norm that they had.

    Only `error_if_nonfinite` reads a value, so without it this can be traced. `foreach` changes nothing.
    """
    gradients, order = _gradients(parameters), float(norm_type)
    if not order > 0:
        raise ValueError(f"clip_grad_norm_: norm_type must be positive, not {norm_type}")
    if not gradients:
        return zeros(())
    with no_grad():
        norm = _total_norm(list(map(widened, gradients)), order)
        if error_if_nonfinite and not norm.isfinite():
            raise RuntimeError(f"clip_grad_norm_: the norm of the gradients is {norm.item()}, which cannot be clipped")
        scale = (max_norm / (norm + 1e-6)).clip(max=1)
        for gradient in gradients:
            gradient.mul_(scale)
        return narrowed(norm, *gradients)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of each gradient to within `clip_value` of 0. `foreach` changes nothing."""
    with no_grad():
        for gradient in _gradients(parameters):
            gradient.clamp_(-clip_value, clip_value)
