"""PyTorch's dtypes and strides, and how its tensors and our buffers share memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..compiler.ir import Array, Lengths
from ..compiler.ir.dtypes import BFLOAT16, REAL
from ..compiler.primitives.windows import span_of
from ..runtime import dlpack
from ..runtime.buffers import Buffer

DTYPES = {getattr(torch, dtype.name): dtype for dtype in REAL}
_LARGE = 2**13


def estimate(size: Any) -> int:
    """Of a symbolic size, without the guard that `int` would add."""
    if isinstance(size, int):
        return size
    expression = size.node.expr
    return size.node.hint or int(expression.xreplace(dict.fromkeys(expression.free_symbols, _LARGE)))


def memory_order(strides: Sequence[Any]) -> tuple[int, ...]:
    """The axes, outermost first."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -estimate(strides[axis])))


def dense_strides(shape: Sequence[Any], order: Sequence[int]) -> Lengths:
    return tuple(math.prod(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape)))


def fills_its_storage(fake: torch.Tensor) -> bool:
    dense = dense_strides(fake.shape, memory_order(fake.stride()))
    facts = [(length == 1) | (a == b) for length, a, b in zip(fake.shape, dense, fake.stride(), strict=True)]
    facts += [fake.storage_offset() == 0, fake.untyped_storage().nbytes() == fake.numel() * fake.element_size()]
    return all(map(statically_known_true, facts))


class Borrowed(Buffer):
    """The memory of a PyTorch tensor, from its first element to its last."""

    __slots__ = ("_tensor",)
    is_exposed = True

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self.address = tensor, tensor.data_ptr()

    @property
    def memory(self) -> Array:  # type: ignore[override]
        tensor = self._tensor
        size = tensor.element_size() * (tensor.numel() and span_of(tensor.shape, tensor.stride()))
        return np.frombuffer((ctypes.c_char * size).from_address(self.address), np.uint8)


class _Lent(np.ndarray[Any, Any]):
    """PyTorch holds the array that it was given, and so the buffer, which nothing of ours reads again."""

    __slots__ = ("buffer",)
    buffer: Buffer


def lent(buffer: Buffer, shape: Lengths, dtype: np.dtype[Any], byte_strides: Lengths) -> Any:
    """A PyTorch tensor, whose memory goes back to our pool when it dies."""
    if dtype == BFLOAT16:  # which PyTorch does not take from NumPy
        return torch.from_dlpack(dlpack.with_dtype(_array(buffer, shape, "u2", byte_strides).__dlpack__(), dtype))
    return torch.from_numpy(_array(buffer, shape, dtype, byte_strides))


def _array(buffer: Buffer, shape: Lengths, dtype: Any, byte_strides: Lengths) -> Array:
    array = _Lent(shape, dtype, buffer.memory, 0, byte_strides)
    array.buffer = buffer
    return array
