"""PyTorch's top-level functions that the array API has under other names, or not at all."""

from typing import TypeGuard

from .._array.devices import DeviceLike
from .._array.dtypes import DTypeLike
from .._array.interchange import asarray
from .._array.operands import TensorLike
from .._tracing import Tensor


def as_tensor(data: TensorLike, dtype: DTypeLike = None, device: DeviceLike = None) -> Tensor:
    """`asarray`: it shares memory and history where it can."""
    return asarray(data, dtype, device=device)


def is_tensor(obj: object) -> TypeGuard[Tensor]:
    return isinstance(obj, Tensor)
