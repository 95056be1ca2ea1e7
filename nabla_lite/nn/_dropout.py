"""Zeroing at random, with the rest scaled up so that the mean stays as it was."""

from collections.abc import Callable

from .._array.devices import ANYWHERE
from .._array.elementwise import where
from .._array.operands import TensorLike
from .._random import rand
from .._tracing import Tensor
from ..compiler.ir import Lengths
from ._layer import settings
from ._module import Module
from ._operands import as_tensor, narrowed, require_fraction, updated_if, widened
from ._spatial import images


def _dropped(name: str, input: TensorLike, draws: Lengths, p: float, training: bool, inplace: bool) -> Tensor:
    """One draw for each element of shape `draws`, which broadcasts to the input."""
    require_fraction(name, "p", p)
    if not training or p == 0:
        return as_tensor(input)
    scaled = widened(input) * (1 / (1 - p) if p < 1 else 0)
    return updated_if(inplace, input, narrowed(where(rand(draws, device=ANYWHERE) < p, 0, scaled), input))


def dropout(input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In `training`, zero each element with the chance `p`, and scale the rest by `1 / (1 - p)`."""
    return _dropped("dropout", input, as_tensor(input).shape, p, training, inplace)


def dropout2d(input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Drops whole channels, which are on axis 1."""
    shape = as_tensor(input).shape
    if len(shape) not in (3, 4):
        raise ValueError(f"dropout2d: the input must have shape (N, C, H, W) or (N, C, L), not {shape}")
    return _dropped("dropout2d", input, shape[:2] + (1,) * (len(shape) - 2), p, training, inplace)


def dropout3d(input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Drops whole channels, which come before the last three axes."""
    return _dropped("dropout3d", input, images("dropout3d", input, 3).shape[:-3] + (1,) * 3, p, training, inplace)


class _Dropout(Module):
    _function: Callable[..., Tensor]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        require_fraction(type(self).__name__, "p", p)
        self.p, self.inplace = p, inplace

    def forward(self, input: TensorLike) -> Tensor:
        """Drop parts of `input` in training, and pass it on as it is in evaluation."""
        return self._function(input, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return settings(self, "p", "inplace")


class Dropout(_Dropout):
    """`dropout` as a layer."""

    _function = staticmethod(dropout)


class Dropout2d(_Dropout):
    """`dropout2d` as a layer."""

    _function = staticmethod(dropout2d)


class Dropout3d(_Dropout):
    """`dropout3d` as a layer."""

    _function = staticmethod(dropout3d)
