"""Tensor methods that PyTorch's users reach for. Where one would clash with the array API, it is left out."""

from __future__ import annotations

import builtins
import math
from typing import TYPE_CHECKING, Any, Self

from .._array import activations, elementwise, grids, manipulation, ordering, reductions, shifting, statistics
from .._array.axes import checked_axis, checked_integer, integers
from .._array.devices import Device
from .._array.matmul import matmul
from .._array.operands import TensorLike
from .._core import CoreTensor

if TYPE_CHECKING:
    from .._tensor import Tensor

Int = builtins.int  # the class below has a method called `int`


class PyTorchHabits(CoreTensor):
    all = reductions.all
    any = reductions.any
    prod = reductions.prod
    logsumexp = statistics.logsumexp
    std = statistics.std
    var = statistics.var
    cumsum = ordering.cumsum
    argsort = ordering.argsort
    topk = ordering.topk
    clamp = clip = elementwise.clip
    relu = activations.relu
    sigmoid = activations.sigmoid
    square = elementwise.square
    tril = grids.tril
    triu = grids.triu

    def matmul(self, other: TensorLike) -> Tensor:
        return matmul(self, other)

    def masked_fill(self, mask: TensorLike, value: TensorLike) -> Tensor:
        return elementwise.where(mask, value, self).astype(self.dtype)

    # Shapes

    def dim(self) -> Int:
        return self.ndim

    def numel(self) -> Int:
        return self.size

    def contiguous(self) -> Self:
        return self

    def view(self, *shape: Any) -> Tensor:
        """As `reshape`: the result is a value, and an update of it does not reach this tensor."""
        return manipulation.reshape(self, shape)

    def flatten(self, start_dim: Int = 0, end_dim: Int = -1) -> Tensor:
        shape = self.shape or (1,)
        start, end = (checked_axis("flatten", axis, shape) for axis in (start_dim, end_dim))
        if start > end:
            raise ValueError(f"flatten: axis {start_dim} comes after axis {end_dim} in shape {shape}")
        return self.view(*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])

    def expand(self, *sizes: Any) -> Tensor:
        """Broadcast. A length of -1 keeps that axis as it is."""
        asked = integers("expand", "a shape", sizes)
        own = (-1,) * (len(asked) - self.ndim) + self.shape
        return manipulation.broadcast_to(self, [n if m == -1 else m for n, m in zip(own, asked, strict=False)])

    def squeeze(self, *axes: Any, dim: Any = None, axis: Any = None) -> Tensor:
        """Remove those axes, which must have length 1, or else all that do."""
        return manipulation.squeeze(self, axes or (axis if dim is None else dim))

    def unsqueeze(self, *axes: Int, dim: Any = 0) -> Tensor:
        """Add axes of length 1 at those positions of the result."""
        return manipulation.expand_dims(self, integers("unsqueeze", "axes", axes or dim))

    def swapdims(self, dim1: Int, dim2: Int) -> Tensor:
        return manipulation.swap_axes("swapdims", self, (dim1, dim2))

    swapaxes = swapdims

    def flip(self, *dims: Any) -> Tensor:
        return shifting.flip(self, axis=integers("flip", "axes", dims) if dims else None)

    def unbind(self, dim: Int = 0) -> tuple[Tensor, ...]:
        return shifting.unstack(self, axis=dim)

    def chunk(self, chunks: Int, dim: Int = 0) -> tuple[Tensor, ...]:
        """At most that many parts, of equal size but for the last."""
        axis = checked_axis("chunk", dim, self.shape)
        size = max(1, -(-self.shape[axis] // checked_integer("chunk", "chunks", chunks, least=1)))
        starts = range(0, max(1, self.shape[axis]), size)
        return tuple(self[(*[slice(None)] * axis, slice(start, start + size))] for start in starts)

    # Updates

    def copy_(self, source: TensorLike) -> Self:
        self[...] = source
        return self

    fill_ = copy_

    def zero_(self) -> Self:
        return self.copy_(0)

    def add_(self, other: TensorLike, *, alpha: Any = None) -> Tensor:
        return self.__iadd__(other if alpha is None else other * alpha)

    def sub_(self, other: TensorLike, *, alpha: Any = None) -> Tensor:
        return self.__isub__(other if alpha is None else other * alpha)

    mul_ = CoreTensor.__imul__
    div_ = CoreTensor.__itruediv__

    # Dtypes and devices

    def to(self, target: Any = None, /, dtype: Any = None, *, device: Any = None) -> Self | Tensor:
        """Takes a device, a dtype or both."""
        names_device = isinstance(target, Device) or (isinstance(target, str) and target.startswith(("cpu", "cuda")))
        device, dtype = (target, dtype) if names_device else (device, dtype if target is None else target)
        moved = self.to_device(device)
        return moved if dtype is None else moved.astype(dtype, copy=False)

    def cpu(self) -> Self:
        return self.to_device("cpu")

    def half(self) -> Tensor:
        return self.astype("float16")

    def float(self) -> Tensor:
        return self.astype("float32")

    def double(self) -> Tensor:
        return self.astype("float64")

    def int(self) -> Tensor:
        return self.astype("int32")

    def long(self) -> Tensor:
        return self.astype("int64")

    def bool(self) -> Tensor:
        return self.astype("bool")
