"""Layers and functions that move elements and compute nothing."""

from collections.abc import Sequence
from typing import Any

from .._array import repetition
from .._array.axes import integers
from .._array.operands import TensorLike
from .._tracing import Tensor
from ._layer import settings
from ._module import Module
from ._operands import as_tensor, require_choice

_NUMPY_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def pad(input: TensorLike, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """`pad` is (before, after) for the last axis, then for the one before it, and so on. A negative width crops."""
    x, widths = as_tensor(input), integers("pad", "the widths", pad)
    require_choice("pad", "mode", mode, _NUMPY_MODES)
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ValueError(f"pad: needs two widths for each of the last axes of shape {x.shape}, not {widths}")
    if value and mode != "constant":
        raise ValueError(f"pad: mode {mode!r} takes no value")
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[-2::-2], widths[::-2], strict=True))
    kept = [slice(max(-before, 0), n - max(-after, 0)) for n, (before, after) in zip(x.shape, pairs, strict=True)]
    if any(part.start > part.stop for part in kept):
        raise ValueError(f"pad: widths {widths} crop more than there is of shape {x.shape}")
    if not widths:
        return x.clone()
    added = [(max(before, 0), max(after, 0)) for before, after in pairs]
    if mode == "circular":  # what wraps round is what the crop has left
        return repetition.pad(x[tuple(kept)], added, "wrap")
    padded = repetition.pad(x, added, _NUMPY_MODES[mode], constant_values=0 if value is None else value)
    return padded[tuple(slice(part.start, part.stop + sum(pair)) for part, pair in zip(kept, added, strict=True))]


class Identity(Module):
    """Takes any arguments and ignores them, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        """`input` itself."""
        return input


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`, by default all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: TensorLike) -> Tensor:
        """`input`, with those axes merged."""
        return as_tensor(input).flatten(self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return settings(self, "start_dim", "end_dim")


class Unflatten(Module):
    """Splits the axis `dim` into axes of `unflattened_size`."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: TensorLike) -> Tensor:
        """`input`, with that axis split."""
        return as_tensor(input).unflatten(self.dim, self.unflattened_size)

    def extra_repr(self) -> str:
        return settings(self, "dim", "unflattened_size")
