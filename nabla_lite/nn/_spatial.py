"""The arguments that convolutions and pooling share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._array.axes import checked_integer
from .._array.operands import TensorLike
from .._tracing import Tensor
from ..compiler.ir import Lengths
from ._operands import as_tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Size = int | Sequence[int]  # one for each axis, or one for them all


def per_axis(name: str, argument: str, value: Size, rank: int, least: int = 1, is_size: bool = False) -> Lengths:
    values = tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else (value,)
    if len(values) not in (1, rank):
        raise ValueError(f"{name}: {argument} must be one integer or {rank}, not {value!r}")
    return tuple(checked_integer(name, argument, n, least, is_size) for n in values) * (rank // len(values))


def images(name: str, x: TensorLike, rank: int) -> Tensor:
    """`x` as a tensor, which has channels and `rank` more axes, with or without a batch axis."""
    checked = as_tensor(x)
    if checked.ndim not in (rank + 1, rank + 2):
        axes = ("L", "H, W", "D, H, W")[rank - 1]
        raise ValueError(f"{name}: needs an input of shape (N, C, {axes}) or (C, {axes}), not {checked.shape}")
    return checked


def named(name: str, function: Function) -> Function:
    """For one that is made once for each rank."""
    function.__name__ = function.__qualname__ = name
    return function
